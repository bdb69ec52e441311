//! The relay's TLS settings, from `sslmode` and the files that go with it.

use std::io;

use sqlx::postgres::PgSslMode;
use tokio_rustls::rustls::ClientConfig;

use super::options::Host;
use crate::tls::{Identity, Trust};

pub(super) fn config(host: &Host) -> io::Result<ClientConfig> {
    let unusable = |what, cause| io::Error::other(format!("cannot use {what}: {cause}"));
    let mut trust = match (host.options.get_ssl_mode(), &host.root) {
        (PgSslMode::VerifyCa | PgSslMode::VerifyFull, Some(root)) => {
            Trust::from_pem(&read("sslrootcert", root)?)
                .map_err(|cause| unusable("sslrootcert", cause))?
        }
        (PgSslMode::VerifyCa | PgSslMode::VerifyFull, None) => Trust::system(),
        _ => Trust::anybody(),
    };
    if matches!(host.options.get_ssl_mode(), PgSslMode::VerifyCa) {
        trust = trust.under_any_name();
    } else if !host.asks_for_name {
        trust = trust.own_under_any_name();
    }
    let identity = match &host.identity {
        Some((cert, key)) => Some(
            Identity::from_pem(&read("sslcert", cert)?, &read("sslkey", key)?)
                .map_err(|cause| unusable("sslcert and sslkey", cause))?,
        ),
        None => None,
    };
    Ok(trust.given_as("sslrootcert").config(identity))
}

/// sqlx lets a `PGSSL*` variable hold the text in place of a path.
fn read(key: &str, setting: &str) -> io::Result<String> {
    match setting.trim().starts_with("-----BEGIN") {
        true => Ok(setting.into()),
        false => std::fs::read(setting)
            .map(|bytes| String::from_utf8_lossy(&bytes).into())
            .map_err(|error| io::Error::other(format!("cannot read the file of {key}: {error}"))),
    }
}
