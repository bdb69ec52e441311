//! Says why rustls has refused a certificate that the databases' own clients take.
//!
//! sqlx passes the cause on only as text.

use super::failure;
use crate::Error;
use crate::tls::advice;

pub(in crate::store) const IS_AN_AUTHORITY: &str = "CaUsedAsEndEntity";
pub(in crate::store) const IS_VERSION_1: &str = "UnsupportedCertVersion";
const LACKS_THE_NAME: &str = "certificate not valid for name";
const ALT_NAME: &str = "subjectAltName=DNS:HOST";

/// `verify_ca` is the setting that checks the authority but not the host's name.
pub(in crate::store) fn explain(error: sqlx::Error, verify_ca: &str) -> Error {
    let text = error.to_string();
    let advice = if text.contains(IS_AN_AUTHORITY) {
        advice::marked_as_authority(ALT_NAME)
    } else if text.contains(IS_VERSION_1) {
        advice::version_1(ALT_NAME)
    } else if text.contains(LACKS_THE_NAME) {
        format!(
            "connect by a name that it has, reissue it with this one in subjectAltName, or use {verify_ca}"
        )
    } else if text.contains("UnknownIssuer") {
        advice::unknown_issuer(
            "sslrootcert (PostgreSQL) or ca (MySQL), or this very certificate if it signed itself",
        )
    } else {
        return failure(error);
    };
    Error::unavailable(format_args!("{}: {advice}", failure(error)))
}
