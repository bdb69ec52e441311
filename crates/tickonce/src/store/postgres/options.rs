//! The URL. sqlx reads it, so that the `PG*` variables and `~/.pgpass` apply.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use crate::store::address::{ESCAPE, Params};
use crate::store::sql::{failure, shedlock};
use crate::{Error, Result};

/// sqlx is given no other: it would ignore it, after logging its value.
const PARAMETERS: [&str; 12] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];

/// The options for each host.
pub(super) fn parse(url: &str) -> Result<(Vec<PgConnectOptions>, shedlock::Settings)> {
    let (url, mut params) = Params::split(url)?;
    let (mut query, mut has_root) = (String::new(), false);
    for key in PARAMETERS {
        if let Some(value) = params.take(key) {
            query += &format!("{key}={}&", utf8_percent_encode(&value, NON_ALPHANUMERIC));
            has_root |= key == "sslrootcert";
        }
    }
    let shedlock = shedlock::Settings::take(&mut params)?;
    params.finish()?;

    let malformed = |cause: &str| Error::invalid(format_args!("{cause}; {ESCAPE}"));
    let parts = url.split_once("://");
    let (_, rest) = parts.ok_or_else(|| malformed("expected postgres://"))?;
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (account, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let host = |host: &str| {
        let url = format!("postgres://{account}{}{path}?{query}", host.trim());
        let options = (url.parse()).map_err(|error| malformed(&failure(error).to_string()))?;
        Ok(complete(options, has_root))
    };
    Ok((hosts.split(',').map(host).collect::<Result<_>>()?, shedlock))
}

fn complete(options: PgConnectOptions, has_root: bool) -> PgConnectOptions {
    // sqlx would otherwise take any certificate, although it was told whom to trust.
    let mode = match options.get_ssl_mode() {
        PgSslMode::Allow | PgSslMode::Prefer if has_root => PgSslMode::VerifyFull,
        PgSslMode::Require if has_root => PgSslMode::VerifyCa,
        mode => mode,
    };
    let name = options.get_application_name().unwrap_or("tickonce");
    let name = name.to_owned();
    options
        .application_name(&name)
        .ssl_mode(mode)
        // PgBouncer refuses a client that sends it.
        .extra_float_digits(None)
        .disable_statement_logging()
}
