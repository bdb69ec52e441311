//! TLS with a provider of our own, since the process may have no default.

use std::fmt;
use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::store::address::Params;
use crate::{Error, Result};

pub(super) struct Options {
    tls: Option<String>,
    ca: Option<String>,
    cert: Option<String>,
    key: Option<String>,
}

impl Options {
    pub(super) fn take(params: &mut Params) -> Self {
        let [tls, ca, cert, key] = ["tls", "ca", "cert", "key"].map(|key| params.take(key));
        Self { tls, ca, cert, key }
    }

    /// `None` if nothing asks for TLS.
    pub(super) fn connector(self, by_scheme: bool) -> Result<Option<TlsConnector>> {
        let implied = by_scheme || self.ca.is_some() || self.cert.is_some() || self.key.is_some();
        let asked = self.tls.map(|text| text.to_ascii_lowercase().parse());
        match asked.unwrap_or(Ok(implied)) {
            Err(_) => return Err(Error::invalid("tls must be true or false")),
            Ok(false) if implied => {
                return Err(Error::invalid(
                    "tls=false contradicts rediss://, ca, cert and key; remove one side",
                ));
            }
            Ok(false) => return Ok(None),
            Ok(true) => {}
        }
        let mut roots = RootCertStore::empty();
        if let Some(path) = &self.ca {
            for certificate in certificates(path)? {
                roots.add(certificate).map_err(|e| unusable(path, e))?;
            }
        } else {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(Error::invalid)?
            .with_root_certificates(roots);
        let config = match (&self.cert, &self.key) {
            (None, None) => config.with_no_client_auth(),
            (Some(cert), Some(key)) => {
                // The parser's errors can quote a line of the file.
                let private = PrivateKeyDer::from_pem_file(key)
                    .map_err(|_| unusable(key, "no private key in PEM form can be read there"))?;
                let config = config.with_client_auth_cert(certificates(cert)?, private);
                config.map_err(|error| unusable(key, error))?
            }
            _ => return Err(Error::invalid("cert and key must be given together")),
        };
        Ok(Some(Arc::new(config).into()))
    }
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let text = std::fs::read(path).map_err(|error| unusable(path, error))?;
    let found = CertificateDer::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| unusable(path, "it is not a list of certificates in PEM form"))
}

fn unusable(path: &str, cause: impl fmt::Display) -> Error {
    Error::invalid(format_args!("cannot use {path}: {cause}"))
}
