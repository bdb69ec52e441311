//! What looks like a secret, in a variable or in a command.

use std::ops::Range;

use crate::credentials_in;
use crate::crontab::KEPT;
use crate::shell::first_word;

/// A word of a secret's name ends in one of these.
#[rustfmt::skip]
const ENDINGS: [&str; 12] = [
    "PASSWORD", "PASSWD", "PASSPHRASE", "PASS", "PWD", "SECRET", "TOKEN", "KEY", "CREDENTIALS",
    "AUTH", "AUTHORIZATION", "WEBHOOK",
];
const NO_SECRETS: [&str; 4] = ["PWD", "OLDPWD", "BYPASS", "COMPASS"];
/// A name that ends in one of these words says where a secret is, or whose.
#[rustfmt::skip]
const POINTERS: [&str; 10] = [
    "FILE", "PATH", "DIR", "SOCK", "COMMAND", "ID", "USER", "NAME", "TYPE", "METHOD",
];

/// The start of a program's name, and its option that takes a password without being called so.
#[rustfmt::skip]
const OPTIONS: [(&str, &str); 8] = [
    ("curl", "-u"), ("curl", "--user"), ("curl", "--proxy-user"), ("mysql", "-p"), ("mariadb", "-p"),
    ("mongo", "-p"), ("sshpass", "-p"), ("redis-cli", "-a"),
];
/// How many commands deep, as in `ssh host "sh -c '…'"`, secrets are looked for.
const DEPTH: usize = 3;

pub(super) fn is_secret(name: &str, value: &str) -> bool {
    let is_path = value.starts_with(['/', '~']) && value.contains('.');
    credentials_in(value).next().is_some()
        || (names_a_secret(name) && !value.is_empty() && !is_path)
}

/// For a variable, an option or a URL's parameter.
pub(super) fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words = || {
        name.split(|c: char| !c.is_ascii_alphabetic())
            .filter(|word| !word.is_empty())
    };
    let is_secret = |word: &str| ENDINGS.iter().any(|ending| word.ends_with(ending));
    let is_harmless = |word: &str| NO_SECRETS.contains(&word) && (word != "PWD" || name == word);
    words().any(|word| is_secret(word) && !is_harmless(word))
        && words()
            .next_back()
            .is_some_and(|last| !POINTERS.contains(&last))
}

/// The parts of a command, which is one line for a shell or a program and its arguments, with `mark` for each secret.
pub(super) fn replace_in(command: &[&str], mark: &str) -> Vec<String> {
    // One text, so that a secret's place in it says which part it is of.
    let (text, mut places) = (command.concat(), Vec::<Range<usize>>::new());
    for part in command {
        let start = places.last().map_or(0, |last| last.end);
        places.push(start..start + part.len());
    }
    let parts = Vec::from_iter(places.iter().map(|place| &text[place.clone()]));
    let mut secrets = Vec::from_iter(
        parts
            .iter()
            .flat_map(|part| in_urls(part).chain(assigned(part))),
    );
    in_words(&parts, DEPTH, &mut secrets);

    let mut is_hidden = vec![false; text.len()];
    for secret in secrets
        .into_iter()
        .filter(|secret| ![mark, KEPT].iter().any(|mark| secret.starts_with(mark)))
    {
        let at = secret.as_ptr().addr() - text.as_ptr().addr();
        is_hidden[at..at + secret.len()].fill(true);
    }
    let replace = |place: Range<usize>| {
        let (is_hidden, mut shown) = (&is_hidden[place.clone()], String::new());
        for (at, c) in text[place].char_indices() {
            if !is_hidden[at] {
                shown.push(c);
            } else if at == 0 || !is_hidden[at - 1] {
                shown.push_str(mark);
            }
        }
        shown
    };
    places.into_iter().map(replace).collect()
}

/// What the shell expands only says where the secret is.
fn is_literal(text: &str) -> bool {
    !text.trim_start_matches('"').starts_with(['$', '`'])
}

fn unquoted(word: &str) -> &str {
    let inside = |quote| word.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or(inside('\'')).unwrap_or(word)
}

fn in_urls(text: &str) -> impl Iterator<Item = &str> {
    credentials_in(text)
        .filter(|part| is_literal(part.split_once(':').map_or(part, |(_, password)| password)))
}

/// As in `PGPASSWORD=x` and `--token=x`.
fn assigned(text: &str) -> Vec<&str> {
    let (mut found, mut value_end, mut quote_end) = (Vec::new(), 0, None);
    for (at, sign) in text.match_indices(['=', '"', '\'']) {
        quote_end = quote_end.filter(|end| at <= *end);
        if at < value_end {
            continue;
        } else if sign != "=" {
            quote_end = quote_end.or_else(|| Some(at + 1 + text[at + 1..].find(sign)?));
            continue;
        }
        let mut name = text[..at].rsplit(|c: char| !c.is_alphanumeric() && !"_-.".contains(c));
        let Some(name) = name.next().filter(|name| names_a_secret(name)) else {
            continue;
        };
        let value = first_word(&text[at + 1..quote_end.unwrap_or(text.len())]);
        if is_literal(value) && is_secret(name, value.trim_matches(['"', '\''])) {
            found.push(value);
        }
        value_end = at + 1 + value.len();
    }
    found
}

/// What is between a word's first quote and the last of that kind.
fn quoted_part(word: &str) -> Option<&str> {
    let (at, quote) = word.match_indices(['"', '\'']).next()?;
    Some(word[at + 1..].rsplit_once(quote)?.0)
}

/// Those that an option or a header introduces. A word with spaces may be a command itself.
fn in_words<'a>(words: &[&'a str], depth: usize, found: &mut Vec<&'a str>) {
    let (mut program, mut before) = ("", "");
    for &word in words {
        let name = word.rsplit('/').next().unwrap_or_default();
        if let Some((known, _)) = OPTIONS.iter().find(|(known, _)| {
            name.starts_with(known) && (program.is_empty() || !before.starts_with('-'))
        }) {
            program = known;
        }
        let secret = of_header(before, word).or(of_option(program, before, word));
        found.extend(secret.filter(|secret| is_literal(secret)));
        if depth > 0 && word.contains(char::is_whitespace) {
            let mut rest = if first_word(word) == word {
                quoted_part(word).unwrap_or(word)
            } else {
                word
            };
            let inner = std::iter::from_fn(|| {
                let word = first_word(rest.trim_start());
                rest = &rest.trim_start()[word.len()..];
                Some(word).filter(|word| !word.is_empty())
            });
            in_words(&Vec::from_iter(inner), depth - 1, found);
        }
        // The one password of sshpass comes before the command that it runs.
        if word.ends_with([';', '|', '&']) || (program == "sshpass" && secret.is_some()) {
            program = "";
        }
        before = word;
    }
}

fn of_header<'a>(before: &str, word: &'a str) -> Option<&'a str> {
    let header = ["-H", "--header"]
        .contains(&before)
        .then_some(word)
        .or(word.strip_prefix("--header="))
        .or(word.strip_prefix("-H"))?;
    let (name, value) = unquoted(header).split_once(':')?;
    let schemes = ["Bearer ", "Basic ", "Token ", "token "];
    let value = schemes
        .iter()
        .find_map(|scheme| value.trim().strip_prefix(scheme))
        .unwrap_or(value)
        .trim();
    (names_a_secret(name) || name.eq_ignore_ascii_case("cookie")).then_some(value)
}

fn of_option<'a>(program: &str, before: &str, word: &'a str) -> Option<&'a str> {
    let mut options = OPTIONS
        .iter()
        .filter(|(known, _)| *known == program)
        .map(|(_, option)| *option);
    // These ask for the password if a space follows, and take the next word for a database.
    let follows = !["mysql", "mariadb"].contains(&program)
        && !word.starts_with(['-', '<', '>', '|', '&', ';']);
    let attached = |option: &str| {
        word.strip_prefix(option)
            .filter(|value| (option.len() == 2 && !value.is_empty()) || value.starts_with('='))
    };
    let is_named = before.starts_with("--")
        && !before.starts_with("--no-")
        && !before.contains('=')
        && names_a_secret(before);
    let value = options.find_map(|option| {
        (before == option && follows)
            .then_some(word)
            .or(attached(option))
    });
    let value = value.map(|value| unquoted(value.trim_end_matches(';')));
    match value {
        Some(account) if program == "curl" => Some(account.split_once(':')?.1),
        Some(_) => value,
        None => Some(word.trim_end_matches(';'))
            .filter(|word| follows && is_named && is_secret(before, unquoted(word))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_as_programs_take_it() {
        for command in [
            r#"curl -fsS -H "Authorization: Bearer §" https://a.test/"#,
            "curl --header='X-Api-Key: §' -H 'Accept: */*' a.test",
            "cd /tmp && /usr/bin/mysqldump -uroot -p§ shop > m.sql",
            "curl -u admin:§ a.test; docker run -u 1000:1000 x",
            "curl --user=admin:§ a.test",
            "sshpass -p § ssh -p 22 host",
            r#"ssh db "sh -c 'redis-cli -a § ping'""#,
            "report --token § --out x",
            r#"curl -d "token=§" a.test && PGPASSWORD=§ psql"#,
            r#"ssh db "mysqldump -p§ shop"|gzip"#,
            "ionice -c3 mysqldump -p§ shop",
            "PGPASSWORD=§ psql https://§@a.test/",
        ] {
            assert_eq!(
                replace_in(&[&command.replace('§', "s3cr3t")], "§"),
                [command]
            );
        }
        let words = [
            "curl",
            "-H",
            "Authorization: Bearer s3cr3t",
            "--password",
            "s3cr3t",
        ];
        assert_eq!(
            replace_in(&words, "§"),
            words.map(|word| word.replace("s3cr3t", "§"))
        );
    }

    #[test]
    fn what_only_resembles_one_stays() {
        for command in [
            "mysql -p shop",
            "mysqldump shop | tar -pcf x; mkdir -p out",
            r#"curl -u "admin:$PASSWORD" -H "Authorization: Bearer $(cat token)" a.test"#,
            "curl -u admin --user-agent a:b --key /etc/client.pem a.test",
            "psql --no-password shop --token-file x",
            "report --token",
        ] {
            assert_eq!(replace_in(&[command], "§"), [command]);
        }
    }
}
