//! Whom TLS trusts, for every connection but those that sqlx secures by itself.
//!
//! It is public only for the binary's HTTP jobs, and may change in any release.

pub(crate) mod advice;
mod certificate;
#[cfg(test)]
mod tests;
mod verifier;

use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, RootCertStore};

use self::certificate::Certificate;
use self::verifier::Objection;

/// Some twenty times a system's whole bundle.
const FILE_BYTES: u64 = 4 << 20;
const NO_CERTIFICATES: &str = "it is not a list of certificates in PEM form";

/// The certificates that a client trusts. A server must show one of them, or one that they have signed.
#[derive(Debug)]
pub struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    authorities: RootCertStore,
    /// The name of a client that verifies by itself, and whose verdict is to be explained.
    strict_client: Option<&'static str>,
    leniency: Leniency,
    /// What users give the certificates as, for a refusal's advice.
    setting: &'static str,
}

/// What PostgreSQL's weaker modes leave unchecked. A server must always have its certificate's key.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Leniency {
    None,
    /// The name in a certificate that is trusted itself.
    OwnName,
    /// The name in any certificate.
    Name,
    Everything,
}

impl Trust {
    /// Trusts nobody, and reads no file: for a client that is to work without TLS.
    pub fn nobody() -> Self {
        Self::of(Vec::new())
    }

    /// Takes any certificate: the connection is encrypted, but may be to anybody.
    pub(crate) fn anybody() -> Self {
        Self {
            leniency: Leniency::Everything,
            ..Self::nobody()
        }
    }

    /// What the system trusts, or `SSL_CERT_FILE` and `SSL_CERT_DIR`. It blocks.
    pub fn system() -> Self {
        Self::of(rustls_native_certs::load_native_certs().certs)
    }

    /// Only the certificates in this PEM file. It blocks.
    pub fn read(path: &Path) -> Result<Self, String> {
        // Errors name the path, which must therefore not be a key.
        if path.to_string_lossy().contains("-----BEGIN") {
            return Err("ca must be a file's path, and not its text".into());
        }
        let bytes = read(path).map_err(|error| format!("cannot read ca {path:?}: {error}"))?;
        let text = String::from_utf8_lossy(&bytes);
        Self::from_pem(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| format!("cannot use ca {path:?}: {cause}"))
    }

    pub(crate) fn from_pem(text: &str) -> Result<Self, &'static str> {
        let trust = Self::of(certificates(text).ok_or(NO_CERTIFICATES)?);
        match trust.authorities.is_empty() {
            true => Err(NO_CERTIFICATES),
            false => Ok(trust),
        }
    }

    fn of(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(certificates.iter().cloned());
        Self {
            certificates,
            authorities,
            strict_client: None,
            leniency: Leniency::None,
            setting: "ca",
        }
    }

    /// Takes a certificate that is trusted itself for any host. One that is only signed still needs the name.
    pub(crate) fn own_under_any_name(mut self) -> Self {
        if self.leniency == Leniency::None {
            self.leniency = Leniency::OwnName;
        }
        self
    }

    /// Checks only who has signed a certificate.
    pub(crate) fn under_any_name(mut self) -> Self {
        self.leniency = Leniency::Name;
        self
    }

    pub(crate) fn given_as(mut self, setting: &'static str) -> Self {
        self.setting = setting;
        self
    }

    /// Refuses what `client` does, which has rustls's own verifier and takes no other.
    pub(crate) fn strict_like(mut self, client: &'static str) -> Self {
        self.strict_client = Some(client);
        self
    }

    /// A client's settings, with a provider of their own, since the process may have no default.
    pub(crate) fn config(self, identity: Option<Identity>) -> ClientConfig {
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .expect("the provider has the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self));
        match identity {
            Some(Identity(key)) => {
                config.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
            }
            None => config.with_no_client_auth(),
        }
    }

    /// The settings for reqwest's `tls_backend_preconfigured`.
    pub fn for_http(self, identity: Option<Identity>) -> ClientConfig {
        let mut config = self.config(identity);
        config.alpn_protocols = vec![b"http/1.1".into()];
        config
    }
}

/// A client's certificate and its key.
pub struct Identity(CertifiedKey);

impl Identity {
    /// No error quotes either text, as the parser's own can.
    pub(crate) fn from_pem(cert: &str, key: &str) -> Result<Self, &'static str> {
        let chain = certificates(cert).ok_or("cert is not a list of certificates in PEM form")?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| "key holds no private key in PEM form, or one with a passphrase")?;
        let key = (aws_lc_rs::default_provider().key_provider)
            .load_private_key(key)
            .map_err(|_| "key is not an RSA key of 2048 bits or more, nor ECDSA or Ed25519")?;
        // rustls cannot read version 1, but only the server needs to.
        let is_old = Certificate::parse(&chain[0]).is_some_and(|it| it.is_version_1);
        let identity = CertifiedKey::new(chain, key);
        match is_old || identity.keys_match().is_ok() {
            true => Ok(Self(identity)),
            false => Err("key is not that of the first certificate in cert"),
        }
    }
}

fn certificates(pem: &str) -> Option<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    found.ok().filter(|found| !found.is_empty())
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe could wait for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    match File::open(path)?
        .take(FILE_BYTES + 1)
        .read_to_end(&mut bytes)? as u64
    {
        ..=FILE_BYTES => Ok(bytes),
        _ => Err(io::Error::other("it is larger than 4 MiB")),
    }
}

/// Why a connection or a request failed: the last of the error's sources.
/// reqwest's own message says only that it did.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    // An I/O error's `source` passes over the error that it wraps.
    let wrapped = (error.downcast_ref::<io::Error>()).and_then(io::Error::get_ref);
    if let Some(next) = wrapped.map(|inner| inner as _).or(error.source()) {
        return root_cause(next);
    }
    if let Some(rustls::Error::InvalidCertificate(CertificateError::Other(other))) =
        error.downcast_ref()
        && let Some(objection) = other.0.downcast_ref::<Objection>()
    {
        return format!("invalid peer certificate: {objection}");
    }
    error.to_string()
}

/// The mode in which to connect to PostgreSQL, given whether the URL has `sslrootcert`.
/// sqlx would otherwise take any certificate, although it was told whom to trust.
#[cfg(feature = "postgres")]
pub fn postgres_mode(
    asked: sqlx::postgres::PgSslMode,
    has_root: bool,
) -> sqlx::postgres::PgSslMode {
    use sqlx::postgres::PgSslMode::{Allow, Prefer, Require, VerifyCa, VerifyFull};
    match asked {
        Allow | Prefer if has_root => VerifyFull,
        Require if has_root => VerifyCa,
        mode => mode,
    }
}
