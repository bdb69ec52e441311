//! Putting the node's variables into a request, and choosing which parts of it are secrets.

use percent_encoding::percent_decode_str;
use reqwest::Url;
use tickonce_core::secrets::{SHORTEST_PART, Secrets};
use tickonce_file::{credentials_in, work};

use crate::variables;

/// Their values are no secrets, and are common in responses.
const PLAIN_HEADERS: [&str; 5] = [
    "accept",
    "accept-encoding",
    "content-type",
    "host",
    "user-agent",
];

/// Replaces each `${NAME}`, and takes its value for a secret.
pub(super) fn expand(secrets: &mut Secrets, text: &str) -> Result<String, String> {
    work::variables::expand(text, |name| {
        let value = variables::read(name)?;
        add_variable(secrets, &value);
        Ok(value)
    })
}

fn add_variable(secrets: &mut Secrets, value: &str) {
    secrets.add(value.trim());
    // A server sees a URL in parts, and may repeat any of them.
    if let Some(url) = Url::parse(value).ok().filter(Url::has_host) {
        let path = Some(url.path().trim_matches('/'));
        let parts = [url.host_str(), path, url.query(), url.password()];
        parts
            .into_iter()
            .flatten()
            .for_each(|part| secrets.add(part));
    }
}

/// The API hides a header's value, so a server that repeats it must not show it.
pub(super) fn add_header(secrets: &mut Secrets, name: &str, value: &str) {
    let name = name.to_ascii_lowercase();
    if PLAIN_HEADERS.contains(&&*name) {
        return;
    }
    // What follows a scheme such as `Bearer` may be repeated alone.
    let credentials = match value.trim().split_once(' ') {
        Some((_, credentials)) if name.ends_with("authorization") => credentials,
        _ => value,
    };
    add_literal(secrets, credentials.trim());
}

pub(super) fn add_url(secrets: &mut Secrets, url: &str) {
    for value in credentials_in(url) {
        let password = value.split_once(':').map(|(_, password)| password);
        for part in [value].into_iter().chain(password) {
            add_literal(secrets, &percent_decode_str(part).decode_utf8_lossy());
        }
    }
}

/// For a value that the job spells out, which need not be a secret at all.
fn add_literal(secrets: &mut Secrets, value: &str) {
    if value.len() >= SHORTEST_PART {
        secrets.add(value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_url_from_a_variable_are_hidden() {
        let mut secrets = Secrets::default();
        add_variable(&mut secrets, "http://127.0.0.1/t0k");
        assert_eq!(secrets.hide("no /t0k"), "no /[hidden]");
    }
}
