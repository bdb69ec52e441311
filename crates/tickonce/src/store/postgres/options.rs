//! The URL. sqlx reads it, so that the `PG*` variables and `~/.pgpass` apply.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::sync::watch;

use super::foreign;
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

/// sqlx's other spellings.
const ALIASES: [(&str, &str); 5] = [
    ("ssl-ca", "sslrootcert"),
    ("ssl-cert", "sslcert"),
    ("ssl-key", "sslkey"),
    ("ssl-mode", "sslmode"),
    ("ssl-root-cert", "sslrootcert"),
];

/// The parameters that sqlx knows, under libpq's names.
fn take_known(params: &mut Params) -> Result<BTreeMap<String, String>> {
    let given = PARAMETERS.map(|key| Some((key.to_owned(), params.take(key)?)));
    let mut known: BTreeMap<_, _> = given.into_iter().flatten().collect();
    known.extend(params.take_indexed("options"));
    for (alias, key) in ALIASES {
        if let Some(value) = params.take_unlisted(alias)
            && known.insert(key.into(), value).is_some()
        {
            return Err(Error::invalid(format_args!(
                "{alias} is another name for {key}; give it once"
            )));
        }
    }
    Ok(known)
}

/// How to reach one server.
#[cfg_attr(not(unix), allow(dead_code, reason = "there is no relay"))]
pub(in crate::store) struct Host {
    pub(super) options: PgConnectOptions,
    /// The URL says that it is a pooler.
    pub(super) is_pooler: bool,
    /// Tells the listener that the server has refused a connection for lack of room.
    pub(super) make_room: watch::Sender<()>,
    /// sqlx refused its certificate last time. The rest is for the relay, since
    /// sqlx does not give these settings back.
    pub(super) needs_relay: AtomicBool,
    pub(super) address: Option<String>,
    pub(super) root: Option<String>,
    pub(super) identity: Option<(String, String)>,
    /// `verify-full` was given, and does not just follow from `sslrootcert`.
    pub(super) asks_for_name: bool,
}

pub(super) fn parse(url: &str) -> Result<(Vec<Arc<Host>>, shedlock::Settings)> {
    let (url, mut params) = Params::split(url)?;
    let mut known = take_known(&mut params)?;
    // As in libpq, this is no file, and goes with no weaker mode.
    if known
        .get("sslrootcert")
        .is_some_and(|root| root == "system")
    {
        known.remove("sslrootcert");
        let mode = known.insert("sslmode".into(), "verify-full".into());
        if mode.is_some_and(|mode| !mode.eq_ignore_ascii_case("verify-full")) {
            return Err(Error::invalid(
                "sslrootcert=system needs sslmode=verify-full",
            ));
        }
    }
    let has_root = known.contains_key("sslrootcert");
    let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
    let pairs = known
        .iter()
        .map(|(key, value)| format!("{}={}&", encode(key), encode(value)));
    let query = String::from_iter(pairs);
    let is_pooler = foreign::take_pooler(&mut params);
    foreign::take(&mut params)?;
    let shedlock = shedlock::Settings::take(&mut params)?;
    params.finish()?;

    let malformed = |cause: &str| Error::invalid(format_args!("{cause}; {ESCAPE}"));
    let parts = url.split_once("://");
    let (_, rest) = parts.ok_or_else(|| malformed("expected postgres://"))?;
    // sqlx would take the parameters for a fragment, and drop them.
    if rest.contains('#') {
        return Err(malformed("the URL has a #"));
    }
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (account, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let setting = |key: &str| {
        let variable = || std::env::var(format!("PG{}", key.to_uppercase())).ok();
        known.get(key).cloned().or_else(variable)
    };
    let host = |host: &str| {
        let url = format!("postgres://{account}{}{path}?{query}", host.trim());
        let options: PgConnectOptions =
            (url.parse()).map_err(|error| malformed(&failure(error).to_string()))?;
        if matches!(options.get_ssl_mode(), PgSslMode::VerifyCa) && setting("sslrootcert").is_none()
        {
            return Err(Error::invalid(
                "sslmode=verify-ca needs the authority's file as sslrootcert; for a public authority, use verify-full",
            ));
        }
        Ok(Arc::new(Host {
            make_room: watch::Sender::new(()),
            is_pooler,
            needs_relay: AtomicBool::new(false),
            address: setting("hostaddr"),
            root: setting("sslrootcert"),
            identity: setting("sslcert").zip(setting("sslkey")),
            asks_for_name: matches!(options.get_ssl_mode(), PgSslMode::VerifyFull),
            options: complete(options, has_root),
        }))
    };
    Ok((hosts.split(',').map(host).collect::<Result<_>>()?, shedlock))
}

fn complete(options: PgConnectOptions, has_root: bool) -> PgConnectOptions {
    let mode = crate::tls::postgres_mode(options.get_ssl_mode(), has_root);
    let name = options.get_application_name().unwrap_or("tickonce");
    let name = name.to_owned();
    options
        .application_name(&name)
        .ssl_mode(mode)
        // PgBouncer refuses a client that sends it.
        .extra_float_digits(None)
        .disable_statement_logging()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(query: &str) -> Result<PgConnectOptions> {
        Ok(parse(&format!("postgres://u:p@db/app?{query}"))?
            .0
            .remove(0)
            .options
            .clone())
    }

    #[test]
    fn an_applications_own_parameters_are_taken() {
        let harmless = "connect_timeout=5&statement-cache-capacity=0&keepalives=1\
            &target_session_attrs=read-write&channel_binding=prefer&gssencmode=disable";
        assert_eq!(read(harmless).unwrap().get_database(), Some("app"));
        let options = read("options[search_path]=shop").unwrap();
        assert_eq!(options.get_options(), Some("-c search_path=shop"));
        for query in [
            "ssl-mode=verify-full",
            "ssl-ca=ca.pem",
            "sslrootcert=system",
        ] {
            let mode = read(query).unwrap().get_ssl_mode();
            assert!(matches!(mode, PgSslMode::VerifyFull), "{query}: {mode:?}");
        }
    }

    #[test]
    fn a_hash_sign_does_not_hide_the_parameters() {
        let refusal = parse("postgres://u:p@db/app#1?sslmode=verify-full").err();
        assert!(refusal.unwrap().to_string().contains("%23"));
    }

    #[test]
    fn a_protection_that_cannot_be_given_is_refused_by_name() {
        for (query, fault) in [
            (
                "channel_binding=require",
                "channel_binding cannot be honoured unless it is disable or prefer; remove it, and use sslmode=verify-full",
            ),
            ("gssencmode=require", "gssencmode cannot"),
            ("sslnegotiation=direct", "sslnegotiation cannot"),
            ("target_session_attrs=standby", "needs the primary"),
            (
                "ssl_min_protocol_version=TLSv1.3",
                "ssl_min_protocol_version cannot",
            ),
            ("sslpassword=s3cret", "sslpassword cannot be honoured; "),
            ("sslmode=require&ssl-mode=disable", "give it once"),
            (
                "sslrootcert=system&sslmode=require",
                "needs sslmode=verify-full",
            ),
            ("sslmode=verify-ca", "needs the authority's file"),
            ("s3cret@db", "a parameter other than"),
        ] {
            let message = read(query).unwrap_err().to_string();
            assert!(
                message.contains(fault) && !message.contains("s3cret"),
                "{message}"
            );
        }
    }
}
