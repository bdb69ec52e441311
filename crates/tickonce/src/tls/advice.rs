//! What to do about a certificate that was refused. `alt_name` is like `subjectAltName=DNS:HOST`.

pub(crate) fn version_1(alt_name: &str) -> String {
    format!(
        "it is X.509 version 1, which the TLS library cannot check; reissue it as version \
         3: give `openssl req` the option `-addext {alt_name}`, and `openssl x509 -req` an \
         `-extfile` with the line `{alt_name}`"
    )
}

pub(crate) fn marked_as_authority(alt_name: &str) -> String {
    format!(
        "it is marked as an authority's; reissue it with `basicConstraints=CA:FALSE`, as in \
         `openssl req -x509 -addext basicConstraints=critical,CA:FALSE -addext {alt_name}`"
    )
}

/// `setting` is the one that names whom to trust.
pub(crate) fn unknown_issuer(setting: &str) -> String {
    format!("no trusted authority has signed it; give the one that has as {setting}")
}
