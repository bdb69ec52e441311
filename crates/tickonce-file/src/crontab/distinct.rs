//! The words of a command that may go into a name, to tell it from others that run the same program.
//!
//! Names are shown widely, so whatever could be a secret is left out.

use crate::shell;
use crate::suspect::names_a_secret;

/// Bounds the work for one line.
const MOST_WORDS: usize = 32;
/// Short options that many programs follow with an account, a password or a header.
const SECRET_OPTIONS: [char; 11] = ['p', 'P', 'u', 'U', 'a', 'w', 'W', 'k', 'H', 'b', 'x'];
const EXTENSIONS: [&str; 8] = ["sh", "py", "php", "rb", "pl", "js", "jar", "www"];

/// In order, and none twice.
pub(super) fn words(command: &str) -> Vec<String> {
    let mut words = Vec::new();
    collect(command, true, &mut words);
    words
}

fn collect(command: &str, is_outermost: bool, words: &mut Vec<String>) {
    let arguments = shell::words(command);
    let previous = [""].into_iter().chain(arguments.iter().map(String::as_str));
    for (previous, argument) in previous.zip(&arguments) {
        if argument.starts_with('#') {
            break;
        } else if previous == "-c" && is_outermost && argument.contains(' ') {
            collect(argument, false, words);
        } else if argument.contains("://") || !hides_the_next(previous) {
            for word in telling_parts(argument).into_iter().flat_map(plain_words) {
                if words.len() < MOST_WORDS && !words.iter().any(|known| known == word) {
                    words.push(word.into());
                }
            }
        }
    }
}

fn hides_the_next(argument: &str) -> bool {
    let is_short_option = argument.starts_with('-') && !argument.starts_with("--");
    argument.ends_with(['>', '<'])
        || argument == "--user"
        || (is_short_option && argument.ends_with(SECRET_OPTIONS))
        || (names_a_secret(argument) && !argument.contains('='))
}

fn telling_parts(argument: &str) -> Vec<&str> {
    // Only the values of long options and parameters: a variable's name says too little.
    let value = |(name, value)| (!names_a_secret(name) && !name.ends_with("user")).then_some(value);
    if let Some((_, url)) = argument.split_once("://") {
        let url = url.rsplit('@').next().unwrap_or(url);
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let parameters = query.split('&').filter_map(|pair| pair.split_once('='));
        return [address]
            .into_iter()
            .chain(parameters.filter_map(value))
            .collect();
    }
    match (argument.strip_prefix("--"), argument.split_once('=')) {
        (Some(_), Some(option)) => Vec::from_iter(value(option)),
        (Some(option), None) => vec![option],
        (None, None) if !argument.starts_with('-') => Vec::from_iter(argument.rsplit('@').next()),
        (None, _) => Vec::new(),
    }
}

/// The parts of a path, a module or a host that read as words, and not as a key.
fn plain_words(text: &str) -> impl Iterator<Item = &str> {
    let is_plain = text
        .chars()
        .all(|c| c.is_alphanumeric() || "/.:_-~".contains(c));
    let is_word = |word: &str| {
        let most = if word.contains(|c: char| c.is_ascii_digit()) {
            7
        } else {
            20
        };
        word.chars().count() <= most && word.chars().filter(|c| c.is_uppercase()).count() <= 3
    };
    let parts = text.split(['/', '.', ':', '~']);
    let parts = parts.filter(move |part| is_plain && part.split(['-', '_']).all(is_word));
    parts.filter(|part| !part.is_empty() && !EXTENSIONS.contains(part))
}
