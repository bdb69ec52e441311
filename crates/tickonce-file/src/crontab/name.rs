//! A job's name, from its command.

/// Programs that run the word after their own options.
#[rustfmt::skip]
const WRAPPERS: [&str; 22] = [
    "bash", "chronic", "command", "dash", "do", "else", "env", "exec", "flock", "ionice", "nice",
    "node", "nohup", "perl", "php", "python", "ruby", "sh", "sudo", "then", "time", "timeout",
];
/// Commands that only prepare for the real one, or guard it.
#[rustfmt::skip]
const PRELUDES: [&str; 13] = [
    ".", "[", "[[", "cd", "done", "export", "fi", "for", "if", "set", "sleep", "source", "test",
];
const WORDS: usize = 4;

/// The program that does the work, and a few of the plain words after it.
pub(super) fn subject(command: &str) -> String {
    let command = without_values(command);
    let mut steps = command.split(['&', '|', ';']);
    let first = || {
        command
            .split([' ', '\t', '='])
            .next()
            .map(stem)
            .map(String::from)
    };
    steps.find_map(step).or_else(first).unwrap_or_default()
}

/// Leaves out what is quoted or escaped in a value, where a piece of a password could pass for a program.
fn without_values(command: &str) -> String {
    let (mut kept, mut in_value) = (String::new(), false);
    let mut characters = command.chars();
    while let Some(c) = characters.next() {
        match c {
            '\\' if in_value => drop(characters.next()),
            '\'' | '"' if in_value => drop(characters.find(|end| *end == c)),
            _ => {
                in_value = (in_value || c == '=') && !c.is_whitespace();
                kept.push(c);
            }
        }
    }
    kept
}

fn step(text: &str) -> Option<String> {
    let text = text.split(['>', '<', '#']).next()?;
    let words = text.split_whitespace();
    let mut words = words.map(|word| word.trim_matches(['(', ')', '{', '}', '"', '\'']));
    let program = words.find(|word| !is_preamble(word))?;
    if PRELUDES.contains(&stem(program)) || PRELUDES.contains(&program) {
        return None;
    }
    // Names are shown widely, so one never holds an option's value or a URL, where passwords are.
    let is_plain = |word: &&str| {
        let plain = |c: char| c.is_alphabetic() || "/._-:".contains(c);
        !word.starts_with('-') && !word.contains("://") && word.chars().all(plain)
    };
    let arguments = words.clone().take_while(is_plain).take(WORDS - 1);
    let mut name = Vec::from_iter([program].into_iter().chain(arguments).map(stem));
    if name.len() == 1 {
        let path = words.find(|word| word.starts_with('/') && is_plain(word));
        name.extend(path.and_then(|path| path.rsplit('/').find(|part| !part.is_empty())));
    }
    Some(name.join(" "))
}

fn is_preamble(word: &str) -> bool {
    let program = stem(word).trim_end_matches(|c: char| c.is_ascii_digit());
    word.is_empty()
        || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        || word.contains('=')
        || word.ends_with(".lock")
        || word.contains("/lock/")
        || WRAPPERS.contains(&program)
}

/// A file's name, without its directory or extension.
fn stem(path: &str) -> &str {
    let file = path.trim_end_matches('/').rsplit('/').next();
    let mut parts = file.unwrap_or_default().split('.');
    parts.find(|part| !part.is_empty()).unwrap_or_default()
}
