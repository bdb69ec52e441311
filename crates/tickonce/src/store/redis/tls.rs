//! TLS with a provider of our own, since the process may have no default.

use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::store::tls::{Pem, Tls};
use crate::{Error, Result};

/// `None` if nothing asks for TLS.
pub(super) fn connector(tls: Tls, by_scheme: bool) -> Result<Option<TlsConnector>> {
    match (tls.wanted, by_scheme) {
        (Some(false), true) => {
            return Err(Error::invalid(
                "tls=false contradicts rediss://; remove one side",
            ));
        }
        (Some(false) | None, false) => return Ok(None),
        _ => {}
    }
    let mut roots = RootCertStore::empty();
    if let Some(ca) = &tls.ca {
        for certificate in certificates(ca)? {
            roots.add(certificate).map_err(|error| ca.unusable(error))?;
        }
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    let config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(Error::invalid)?
        .with_root_certificates(roots);
    let config = match &tls.identity {
        None => config.with_no_client_auth(),
        Some((cert, key)) => {
            // The parser's errors can quote a line of the file.
            let private = PrivateKeyDer::from_pem_slice(key.text.as_bytes())
                .map_err(|_| key.unusable("it holds no private key in PEM form"))?;
            let config = config.with_client_auth_cert(certificates(cert)?, private);
            config.map_err(|error| key.unusable(error))?
        }
    };
    Ok(Some(Arc::new(config).into()))
}

fn certificates(file: &Pem) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(file.text.as_bytes()).collect::<Result<Vec<_>, _>>();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| file.unusable("it is not a list of certificates in PEM form"))
}
