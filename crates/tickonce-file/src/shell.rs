//! A command's words, as a shell would find them.

/// A character that is left when quotes and backslashes have been taken out.
struct Letter {
    /// Its offset in the text.
    at: usize,
    value: char,
    /// It is neither quoted nor escaped, so it can end a word.
    is_bare: bool,
}

fn letters(text: &str) -> impl Iterator<Item = Letter> {
    let (mut quote, mut is_escaped) = (None, false);
    text.char_indices().filter_map(move |(at, value)| {
        let was_escaped = std::mem::take(&mut is_escaped);
        match (value, quote) {
            ('\\', None | Some('"')) if !was_escaped => is_escaped = true,
            ('"' | '\'', None) if !was_escaped => quote = Some(value),
            (_, Some(open)) if value == open && !was_escaped => quote = None,
            _ => {
                let is_bare = quote.is_none() && !was_escaped;
                return Some(Letter { at, value, is_bare });
            }
        }
        None
    })
}

/// As it is written, up to the first space that is neither quoted nor escaped.
pub(super) fn first_word(text: &str) -> &str {
    let end = letters(text).find(|letter| letter.is_bare && letter.value.is_whitespace());
    &text[..end.map_or(text.len(), |letter| letter.at)]
}

/// Without their quotes. An empty word is left out, and so is one whose quote never closes.
pub(super) fn words(command: &str) -> Vec<String> {
    let (mut words, mut word) = (Vec::new(), String::new());
    for letter in letters(&format!("{command} ")) {
        if !letter.is_bare || !" \t;".contains(letter.value) {
            word.push(letter.value);
        } else if !word.is_empty() {
            words.push(std::mem::take(&mut word));
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_backslashes_hold_a_word_together() {
        let command = r#"a\ b'c \'"d \" e" f;g '' "h"#;
        assert_eq!(words(command), [r#"a bc \d " e"#, "f", "g"]);
        assert_eq!(first_word(command), r#"a\ b'c \'"d \" e""#);
        assert_eq!(first_word("a;'b c"), "a;'b c");
    }
}
