//! The verdict on a server's certificate.
//!
//! It is rustls's own, with one addition. `openssl req -x509` makes a certificate that is marked
//! as an authority's and names its host only in its subject, and rustls refuses it for either.
//! As with curl, such a one is taken if it is itself among the trusted, byte for byte.

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, SignatureScheme,
};

use super::certificate::Certificate;
use super::{Leniency, Trust, advice};

static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| aws_lc_rs::default_provider().signature_verification_algorithms);

/// What is wrong with a certificate, and what to do about it.
#[derive(Debug)]
pub(super) struct Objection(String);

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Objection {}

fn object(reason: String) -> Error {
    CertificateError::Other(OtherError(Arc::new(Objection(reason)))).into()
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.leniency == Leniency::Everything {
            return Ok(ServerCertVerified::assertion());
        }
        let Err(error) = self.check_chain(shown, intermediates, host, now) else {
            return Ok(ServerCertVerified::assertion());
        };
        let Some(certificate) = Certificate::parse(shown) else {
            return Err(error);
        };
        if certificate.is_version_1 || !self.certificates.iter().any(|one| one == shown) {
            return Err(self.explain(error, &certificate, host));
        }
        let parsed = ParsedCertificate::try_from(shown)?;
        check_fitness(&certificate, now)?;
        if self.leniency == Leniency::None {
            check_name(&parsed, &certificate, host)?;
        }
        match self.strict_client {
            None => Ok(ServerCertVerified::assertion()),
            Some(client) => Err(object(format!(
                "{client} takes only one that has a subjectAltName, is not marked CA:TRUE, and has \
                 its issuer in ca; reissue it with `openssl req -x509 -addext {} -addext \
                 basicConstraints=CA:FALSE`",
                alt_name(host)
            ))),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, shown, signature, &ALGORITHMS)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // rustls cannot read the key of version 1, which gets this far only if any certificate does.
        match Certificate::parse(shown).filter(|certificate| certificate.is_version_1) {
            Some(Certificate { key, .. }) => {
                let key = key.into();
                crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &ALGORITHMS)
            }
            None => crypto::verify_tls13_signature(message, shown, signature, &ALGORITHMS),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ALGORITHMS.supported_schemes()
    }
}

impl Trust {
    fn check_chain(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let (shown, roots) = (ParsedCertificate::try_from(shown)?, &self.authorities);
        verify_server_cert_signed_by_trust_anchor(
            &shown,
            roots,
            intermediates,
            now,
            ALGORITHMS.all,
        )?;
        match self.leniency {
            Leniency::Name => Ok(()),
            _ => verify_server_name(&shown, host),
        }
    }

    /// Puts a refusal in words, where rustls gives only its name.
    fn explain(&self, error: Error, certificate: &Certificate, host: &ServerName<'_>) -> Error {
        use CertificateError::{BadSignature, NotValidForNameContext, Other, UnknownIssuer};
        let Error::InvalidCertificate(fault) = &error else {
            return error;
        };
        let (name, ca) = (alt_name(host), self.setting);
        object(match fault {
            _ if certificate.is_version_1 => advice::version_1(&name),
            UnknownIssuer | Other(_) if self.certificates.is_empty() => {
                format!(
                    "this system has no root certificates; install them, or give the server's \
                 authority as {ca}"
                )
            }
            UnknownIssuer | BadSignature | Other(_) if certificate.is_self_issued => {
                format!("it is self-signed and not trusted; give this very certificate as {ca}")
            }
            UnknownIssuer => advice::unknown_issuer(ca),
            Other(_) if certificate.is_authority => advice::marked_as_authority(&name),
            NotValidForNameContext { .. } if !certificate.lists_hosts => {
                format!("it has no subjectAltName for a host; reissue it with `{name}`")
            }
            _ => return error,
        })
    }
}

/// The dates and purpose of a certificate that is trusted itself. Its signature needs
/// no check, and the handshake proves that the server has its key.
fn check_fitness(certificate: &Certificate, time: UnixTime) -> Result<(), Error> {
    let not_before = UnixTime::since_unix_epoch(certificate.not_before);
    let not_after = UnixTime::since_unix_epoch(certificate.not_after);
    if time < not_before {
        return Err(CertificateError::NotValidYetContext { time, not_before }.into());
    }
    if time > not_after {
        return Err(CertificateError::ExpiredContext { time, not_after }.into());
    }
    if !certificate.is_for_servers {
        return Err(object(
            "it is not for servers; reissue it with `extendedKeyUsage=serverAuth`".into(),
        ));
    }
    Ok(())
}

/// The common name counts if the certificate lists no host.
fn check_name(
    parsed: &ParsedCertificate<'_>,
    certificate: &Certificate,
    host: &ServerName<'_>,
) -> Result<(), Error> {
    if certificate.lists_hosts {
        return verify_server_name(parsed, host);
    }
    let name = certificate.common_name.as_deref().unwrap_or_default();
    match is_name_of(name, host) {
        true => Ok(()),
        false => Err(object(format!(
            "it is for {name:?}, and not for {:?}; use that name, or reissue it with `-addext {}`",
            host.to_str(),
            alt_name(host)
        ))),
    }
}

/// A star stands for the first label alone, and needs two more after it.
fn is_name_of(common_name: &str, host: &ServerName<'_>) -> bool {
    if let ServerName::IpAddress(address) = host {
        return common_name.parse() == Ok(IpAddr::from(*address));
    }
    let host = host.to_str();
    let (name, host) = (
        common_name.trim_end_matches('.'),
        host.trim_end_matches('.'),
    );
    match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => {
            domain.contains('.') && domain.eq_ignore_ascii_case(rest)
        }
        _ => name.eq_ignore_ascii_case(host),
    }
}

/// The extension that names `host`, as OpenSSL takes it.
fn alt_name(host: &ServerName<'_>) -> String {
    let kind = match host {
        ServerName::IpAddress(_) => "IP",
        _ => "DNS",
    };
    format!("subjectAltName={kind}:{}", host.to_str())
}
