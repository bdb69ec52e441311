//! Hiding known secrets in what another program says, since it may repeat what it was sent.

/// What is shown for a secret.
pub const HIDDEN: &str = "[hidden]";
/// To hide a shorter text, such as `1`, `true` or `send`, would garble what is around it.
pub const SHORTEST_PART: usize = 6;
/// `\u0026` for `&`.
const LONGEST_ESCAPE: usize = 6;

/// The values to hide. It has no `Debug`.
#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Hides `secret`, and any word of it that looks like a key: that gives it away too,
    /// however what is between its words was escaped, and wherever it was cut.
    ///
    /// Its plain words stay, or a token such as `default_token` would garble a whole log.
    pub fn add(&mut self, secret: &str) {
        let is_key =
            |word: &&str| word.contains(char::is_numeric) && word.contains(char::is_alphabetic);
        self.extend(long_words(secret).filter(is_key).chain([secret]));
    }

    /// Hides `secret` and all its longer words. For the cause of an error, which is only read by people.
    pub fn add_with_words(&mut self, secret: &str) {
        self.extend(long_words(secret).chain([secret]));
    }

    fn extend<'a>(&mut self, parts: impl Iterator<Item = &'a str>) {
        for part in parts {
            if !part.is_empty() && !self.0.iter().any(|known| known == part) {
                self.0.push(part.into());
            }
        }
    }

    /// The most bytes that one secret can take up. Read so far past a cut, to see a secret that lies across it.
    pub fn reach(&self) -> usize {
        self.0.iter().map(String::len).max().unwrap_or(0) * LONGEST_ESCAPE
    }

    /// `text` without the secrets.
    pub fn hide(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.hide_up_to(text.as_bytes(), text.len())).into()
    }

    /// The first `limit` bytes of `text`, without any secret that begins in them.
    pub fn hide_up_to(&self, text: &[u8], limit: usize) -> Vec<u8> {
        let (mut shown, mut hidden_until) = (Vec::new(), 0);
        for (at, byte) in text.iter().enumerate().take(limit) {
            // Every offset is tried, since secrets may overlap.
            let length_of = |secret: &String| spelled(&text[at..], secret.as_bytes());
            let length = self.0.iter().filter_map(length_of).max();
            if at >= hidden_until {
                shown.extend(length.map_or(std::slice::from_ref(byte), |_| HIDDEN.as_bytes()));
            }
            hidden_until = hidden_until.max(at + length.unwrap_or(0));
        }
        shown
    }
}

fn long_words(secret: &str) -> impl Iterator<Item = &str> {
    let words = secret.split(|c: char| !c.is_alphanumeric());
    words.filter(|word| word.len() >= SHORTEST_PART)
}

/// The length of `secret` at the start of `text`, in either case, as it is or escaped for a URL or for JSON.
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

    fn secrets(values: &[&str]) -> Secrets {
        let mut secrets = Secrets::default();
        values.iter().for_each(|value| secrets.add(value));
        secrets
    }

    #[test]
    fn a_secret_is_hidden_escaped_overlapping_or_across_the_cut() {
        for text in ["<a/b \"&>", "<a%2fb+%22%26>", r#"<a\/b \"\u0026>"#] {
            assert_eq!(secrets(&["a/b \"&", ""]).hide(text), "<[hidden]>", "{text}");
        }
        assert_eq!(secrets(&["abc", "cde"]).hide("<abcde>"), "<[hidden]>");
        assert_eq!(
            secrets(&["密码"]).hide("<密码 %E5%AF%86%E7%A0%81>"),
            "<[hidden] [hidden]>"
        );
        let cut = secrets(&["secret"]).hide_up_to(b"a secret.", 5);
        assert_eq!(cut, b"a [hidden]");
    }

    #[test]
    fn a_word_that_gives_a_secret_away_is_hidden_alone() {
        let (secret, text) = ("default&k3y4abc", "default&amp;k3y4abc");
        assert_eq!(secrets(&[secret]).hide(text), "default&amp;[hidden]");
        let mut all_words = Secrets::default();
        all_words.add_with_words(secret);
        assert_eq!(all_words.hide(text), "[hidden]&amp;[hidden]");
    }
}
