//! The URL.

use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use crate::store::address::Address;
use crate::store::sql::shedlock;
use crate::{Error, Result};

const PORT: u16 = 3306;

/// The options for each host.
pub(super) fn parse(url: &str) -> Result<(Vec<MySqlConnectOptions>, shedlock::Settings)> {
    let address = Address::parse(url, PORT)?;
    let mut params = address.params;
    let [tls, ca, cert, key, socket] =
        ["tls", "ca", "cert", "key", "socket"].map(|k| params.take(k));
    let shedlock = shedlock::Settings::take(&mut params)?;
    // Only ShedLock's columns depend on it. Java's sessions get the server's unless they ask.
    let zone = params.take("shedlock_session_zone");
    params.finish()?;

    let (Some(user), false) = (address.user, address.path.is_empty()) else {
        return Err(Error::invalid(
            "name a user and a database, as in mysql://USER:PASSWORD@HOST/DATABASE",
        ));
    };
    if cert.is_some() != key.is_some() {
        return Err(Error::invalid("give cert and key together"));
    }
    let mut options = MySqlConnectOptions::new()
        .username(&user)
        .database(&address.path)
        .ssl_mode(mode(tls, ca.is_some() || cert.is_some())?)
        .timezone(zone)
        .pipes_as_concat(false)
        .no_engine_substitution(false)
        .disable_statement_logging();
    if let Some(password) = address.password {
        options = options.password(&password);
    }
    if let Some(ca) = ca {
        options = options.ssl_ca(ca);
    }
    if let Some((cert, key)) = cert.zip(key) {
        options = options.ssl_client_cert(cert).ssl_client_key(key);
    }
    if let Some(socket) = socket {
        options = options.socket(socket);
    }
    let hosts = address.hosts.iter();
    let hosts = hosts.map(|(host, port)| options.clone().host(host).port(*port));
    Ok((hosts.collect(), shedlock))
}

fn mode(tls: Option<String>, has_files: bool) -> Result<MySqlSslMode> {
    match (
        tls.map(|tls| tls.to_ascii_lowercase()).as_deref(),
        has_files,
    ) {
        (Some("true"), _) | (None, true) => Ok(MySqlSslMode::VerifyIdentity),
        (Some("false"), false) => Ok(MySqlSslMode::Disabled),
        // As MySQL's own clients do: a new server's certificate is self-signed.
        (None, false) => Ok(MySqlSslMode::Preferred),
        _ => Err(Error::invalid(
            "tls must be true or false, and cannot be false with ca or cert",
        )),
    }
}
