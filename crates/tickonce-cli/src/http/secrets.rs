//! Putting the node's variables into a request, and keeping its secrets out of what is recorded.

use percent_encoding::percent_decode_str;
use reqwest::Url;
use tickonce_file::credentials_in;
use tickonce_file::work::variables::expand;

use crate::variables;

const HIDDEN: &[u8] = b"[hidden]";
/// `\u0026` for `&`.
const LONGEST_ESCAPE: usize = 6;
/// To hide a shorter value that was written out, such as `1` or `true`, would garble the response.
const SHORTEST_LITERAL: usize = 6;
/// Their values are no secrets, and are common in responses.
const PLAIN_HEADERS: [&str; 5] = [
    "accept",
    "accept-encoding",
    "content-type",
    "host",
    "user-agent",
];

/// The values that have gone into one request.
#[derive(Default)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub(super) fn expand(&mut self, text: &str) -> Result<String, String> {
        expand(text, |name| {
            let value = variables::read(name)?;
            self.add(&value);
            Ok(value)
        })
    }

    /// The API hides a header's value, so a server that repeats it must not show it.
    pub(super) fn add_header(&mut self, name: &str, value: &str) {
        let name = name.to_ascii_lowercase();
        if PLAIN_HEADERS.contains(&&*name) {
            return;
        }
        // What follows a scheme such as `Bearer` may be repeated alone.
        let scheme = value
            .trim()
            .split_once(' ')
            .filter(|_| name.ends_with("authorization"));
        self.add_literal(scheme.map_or(value, |(_, credentials)| credentials).trim());
    }

    pub(super) fn add_url(&mut self, url: &str) {
        for value in credentials_in(url) {
            let password = value.split_once(':').map(|(_, password)| password);
            for part in [value].into_iter().chain(password) {
                self.add_literal(&percent_decode_str(part).decode_utf8_lossy());
            }
        }
    }

    fn add_literal(&mut self, value: &str) {
        if value.len() >= SHORTEST_LITERAL {
            self.0.push(value.into());
        }
    }

    pub(super) fn add(&mut self, value: &str) {
        let mut parts = vec![value.trim()];
        // A server sees a URL in parts, and may repeat any of them.
        let url = Url::parse(value).ok().filter(Url::has_host);
        if let Some(url) = &url {
            let path = Some(url.path().trim_matches('/'));
            parts.extend(
                [url.host_str(), path, url.query(), url.password()]
                    .into_iter()
                    .flatten(),
            );
        }
        parts.retain(|part| !part.is_empty());
        self.0.extend(parts.into_iter().map(String::from));
    }

    /// The most bytes that one secret can take up in a response.
    pub(super) fn reach(&self) -> usize {
        self.0.iter().map(String::len).max().unwrap_or(0) * LONGEST_ESCAPE
    }

    /// The first `limit` bytes of `text`, without any secret that begins in them.
    pub(super) fn hide(&self, text: &[u8], limit: usize) -> Vec<u8> {
        let (mut shown, mut hidden_until) = (Vec::new(), 0);
        for (at, byte) in text.iter().enumerate().take(limit) {
            // Every place is tried, since secrets may overlap.
            let lengths = self
                .0
                .iter()
                .filter_map(|secret| spelled(&text[at..], secret.as_bytes()));
            let length = lengths.max();
            if at >= hidden_until {
                shown.extend(length.map_or(std::slice::from_ref(byte), |_| HIDDEN));
            }
            hidden_until = hidden_until.max(at + length.unwrap_or(0));
        }
        shown
    }
}

/// The length of `secret` at the start of `text`, as it is or escaped for a URL or for JSON.
fn spelled(text: &[u8], secret: &[u8]) -> Option<usize> {
    let hex = |digits: [u8; 2]| u8::from_str_radix(str::from_utf8(&digits).ok()?, 16).ok();
    let escaped = secret.iter().try_fold(0, |at, &byte| {
        let length = match (&text[at..], byte) {
            (&[b'%', a, b, ..], _) if hex([a, b]) == Some(byte) => 3,
            (&[b'\\', b'u', b'0', b'0', a, b, ..], _) if hex([a, b]) == Some(byte) => 6,
            ([b'\\', b'n', ..], b'\n')
            | ([b'\\', b'r', ..], b'\r')
            | ([b'\\', b't', ..], b'\t') => 2,
            ([b'\\', next, ..], b'"' | b'\\' | b'/') if *next == byte => 2,
            ([b'+', ..], b' ') => 1,
            ([first, ..], _) if first.eq_ignore_ascii_case(&byte) => 1,
            _ => return None,
        };
        Some(at + length)
    });
    escaped.or_else(|| text.starts_with(secret).then_some(secret.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hide(values: &[&str], text: &str, limit: usize) -> String {
        let mut secrets = Secrets::default();
        values.iter().for_each(|value| secrets.add(value));
        String::from_utf8(secrets.hide(text.as_bytes(), limit)).unwrap()
    }

    #[test]
    fn a_secret_is_hidden_escaped_overlapping_or_across_the_cut() {
        for text in ["<a/b \"&>", "<a%2fb+%22%26>", r#"<a\/b \"\u0026>"#] {
            assert_eq!(hide(&["a/b \"&", ""], text, 99), "<[hidden]>", "{text}");
        }
        assert_eq!(hide(&["abc", "cde"], "<abcde>", 99), "<[hidden]>");
        assert_eq!(hide(&["secret"], "a secret.", 5), "a [hidden]");
        assert_eq!(
            hide(&["http://127.0.0.1/t0k"], "no /t0k", 99),
            "no /[hidden]"
        );
    }
}
