//! Store URLs in messages.

/// The name of every memory store, however its URL was spelled.
pub(super) const MEMORY: &str = "memory:";

/// The scheme, in lower case.
pub(super) fn scheme(url: &str) -> Option<String> {
    let (scheme, _) = url.split_once(':')?;
    let valid = scheme.chars().all(|c| c.is_ascii_alphabetic() || c == '+');
    valid.then(|| scheme.to_ascii_lowercase())
}

/// The URL without credentials or parameters.
///
/// No URL parser is used: the ones that matter most here are the malformed
/// ones, such as a password with an unescaped `/`, `?` or `@`.
pub(super) fn redact(url: &str) -> String {
    match scheme(url).as_deref() {
        Some("memory") => return MEMORY.to_owned(),
        Some("sqlite") => return url.to_owned(),
        _ => {}
    }
    let Some((scheme, rest)) = url.split_once("://") else {
        let is_path = !url.contains(['=', '@', ':']);
        return if is_path { url } else { "(hidden)" }.to_owned();
    };
    let parameter = rest.to_ascii_lowercase().find("password=");
    let rest = &rest[..parameter.unwrap_or(rest.len())];
    let address = rest.rsplit('@').next().unwrap_or_default();
    let address = address
        .split(['?', '&', ';', ' '])
        .next()
        .unwrap_or_default();
    // With the `@host` forgotten, what follows the colon is a password and not a port.
    let authority = address.split('/').next().unwrap_or_default();
    let is_port = |text: &str| text.len() <= 5 && text.bytes().all(|b| b.is_ascii_digit());
    let plain = authority.split(',').all(|host| {
        let after_address = host.rsplit(']').next().unwrap_or_default();
        after_address
            .split_once(':')
            .is_none_or(|(_, port)| is_port(port))
    });
    format!("{scheme}://{}", if plain { address } else { "(hidden)" })
}

#[cfg(test)]
mod tests {
    use super::redact;

    #[test]
    fn no_spelling_of_a_password_survives() {
        for (url, shown) in [
            ("postgres://u:s3cret@db:5432/app", "postgres://db:5432/app"),
            ("postgres://u:s3/c?r@et@db/app", "postgres://db/app"),
            ("postgres://db/app?password=s3@cret", "postgres://db/app"),
            ("postgres://db/app?a=b&sslPassword=s3", "postgres://db/app"),
            ("postgres://u:s3cret/app", "postgres://(hidden)"),
            ("postgres://[::1]:5432/app", "postgres://[::1]:5432/app"),
            ("host=db password=s3cret", "(hidden)"),
            ("u:s3cret@db/app", "(hidden)"),
            ("jobs.db", "jobs.db"),
            ("sqlite:/var/a@b.db", "sqlite:/var/a@b.db"),
        ] {
            assert_eq!(redact(url), shown);
        }
    }
}
