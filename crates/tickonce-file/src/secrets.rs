//! Keeping the values that may be secret out of what is shown, and putting them back.

use std::ops::Range;

use serde_json::Value;
use tickonce_core::keys::{Key, all, fold};

use super::{Finding, Keys, suspect};

const HIDDEN: &str = "[hidden]";
const COMMAND: &str = "command";
/// Each hidden word of a list is looked for in the whole stored list.
const MOVED_WORDS: usize = 100;
/// A URL's parameter is hidden if its name holds one of these.
const PARAMETERS: [&str; 8] = [
    "auth", "code", "cred", "key", "pass", "secret", "sig", "token",
];

/// The keys, with `[hidden]` for the values of variables and headers, the credentials in URLs, and what seem to be secrets in a command.
pub fn hide(keys: &Keys) -> Keys {
    let entry = |(key, value): (&String, &Value)| match value.as_object() {
        Some(table) if is_secret(&fold(key), all()) => {
            let names = table.keys().map(|name| (name.clone(), HIDDEN.into()));
            (key.clone(), Value::Object(names.collect()))
        }
        _ if fold(key) == COMMAND => (key.clone(), hide_in_command(&hide_value(value))),
        _ => (key.clone(), hide_value(value)),
    };
    keys.iter().map(entry).collect()
}

/// Puts `[hidden]` in `value`, that of the job's `key`, for the data that the job is given.
pub fn hide_data(key: &str, value: &mut Value) {
    hide_data_among(all(), key, value);
}

fn hide_data_among(keys: &[Key], name: &str, value: &mut Value) {
    let Some(key) = keys.iter().find(|key| key.name == name) else {
        return;
    };
    match value {
        Value::Null => {}
        _ if key.is_data => *value = HIDDEN.into(),
        Value::Object(table) => {
            (table.iter_mut()).for_each(|(name, value)| hide_data_among(&key.keys, name, value))
        }
        // The audit log has cut a long table to text.
        _ if key.keys.iter().any(|key| key.is_data) => *value = HIDDEN.into(),
        _ => {}
    }
}

/// Whether a secret table has this name. One of that name is hidden at any depth, in a payload too.
fn is_secret(name: &str, keys: &[Key]) -> bool {
    (keys.iter()).any(|key| (key.is_secret && key.name == name) || is_secret(name, &key.keys))
}

fn hide_in_command(command: &Value) -> Value {
    let words = command
        .as_array()
        .and_then(|words| words.iter().map(Value::as_str).collect::<Option<Vec<_>>>());
    match (command, words) {
        (Value::String(line), _) => suspect::replace_in(&[line], HIDDEN).concat().into(),
        (_, Some(words)) => suspect::replace_in(&words, HIDDEN).into(),
        _ => command.clone(),
    }
}

fn hide_value(value: &Value) -> Value {
    match value {
        Value::String(text) => {
            let mut shown = text.clone();
            for (_, range) in credentials(text).into_iter().rev() {
                shown.replace_range(range, HIDDEN);
            }
            shown.into()
        }
        Value::Array(items) => items.iter().map(hide_value).collect(),
        Value::Object(table) => hide(table).into(),
        _ => value.clone(),
    }
}

/// The keys that were sent, with the stored value for each `[hidden]`.
/// A URL's credentials are kept only while its host stays the same.
pub fn unhide(sent: &Keys, stored: &Keys) -> Result<Keys, Vec<Finding>> {
    let (mut keys, mut findings) = (sent.clone(), Vec::new());
    restore_table(&mut keys, Some(stored), "", &mut findings);
    match findings.is_empty() {
        true => Ok(keys),
        false => Err(findings),
    }
}

fn restore_table(sent: &mut Keys, stored: Option<&Keys>, path: &str, findings: &mut Vec<Finding>) {
    for (key, value) in sent {
        let stored = stored.and_then(|stored| stored.get(key));
        let path = format!("{path}{key}");
        let stored = stored.unwrap_or(&Value::Null);
        match fold(key) == COMMAND {
            true => restore_command(value, stored, &path, findings),
            false => restore(value, stored, &path, findings),
        }
    }
}

/// Unlike a URL's, its other secrets have nothing that says which is which.
fn restore_command(sent: &mut Value, stored: &Value, path: &str, findings: &mut Vec<Finding>) {
    let (without_urls, before) = (hide_value(stored), findings.len());
    let shown = hide_in_command(&without_urls);
    if *sent == shown {
        return sent.clone_from(stored);
    } else if shown == without_urls {
        restore(sent, stored, path, findings);
    }
    if findings.len() == before && sent != stored && sent.to_string().contains(HIDDEN) {
        let cause = "a new or changed command cannot keep this \"[hidden]\" value; give the value, or take it from `env`";
        findings.push(Finding::at(path, cause));
    }
}

fn restore(sent: &mut Value, stored: &Value, path: &str, findings: &mut Vec<Finding>) {
    let mut missing = || {
        let cause = "there is no stored value for \"[hidden]\" to stand for here; give the value";
        findings.push(Finding::at(path, cause));
    };
    if sent.as_str().is_some_and(|text| !text.contains(HIDDEN)) {
        return;
    }
    if sent == stored || *sent == hide_value(stored) {
        return sent.clone_from(stored);
    }
    match sent {
        Value::String(text) if text == HIDDEN && stored.is_null() => missing(),
        Value::String(text) if text == HIDDEN => sent.clone_from(stored),
        Value::String(text) => {
            let known = stored
                .as_array()
                .map_or(std::slice::from_ref(stored), |items| items);
            let (sent, known) = (text.clone(), known.iter().filter_map(Value::as_str));
            let known: Vec<_> = known
                .flat_map(|text| {
                    credentials(text)
                        .into_iter()
                        .map(|(owner, at)| (owner, &text[at]))
                })
                .collect();
            let hidden = credentials(&sent).into_iter().rev();
            for (owner, range) in hidden.filter(|(_, range)| sent[range.clone()] == *HIDDEN) {
                let mut values = known
                    .iter()
                    .filter(|known| known.0 == owner)
                    .map(|known| known.1);
                match values
                    .next()
                    .filter(|first| values.all(|other| other == *first))
                {
                    Some(value) => text.replace_range(range, value),
                    None => return missing(),
                }
            }
        }
        Value::Array(items)
            if items.iter().filter(|item| holds_hidden(item)).count() > MOVED_WORDS =>
        {
            let cause = format!(
                "a changed list may have \"[hidden]\" in at most {MOVED_WORDS} items; give the values"
            );
            findings.push(Finding::at(path, cause));
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                // A word of a command may have moved, so it is looked for in the whole list.
                let moves = item.as_str().is_some_and(|text| text != HIDDEN);
                restore(
                    item,
                    if moves { stored } else { &stored[index] },
                    path,
                    findings,
                );
            }
        }
        Value::Object(table) => {
            restore_table(table, stored.as_object(), &format!("{path}."), findings)
        }
        _ => {}
    }
}

fn holds_hidden(item: &Value) -> bool {
    item.as_str().is_some_and(|text| text.contains(HIDDEN))
}

/// The parts of the URLs in `text` that [`hide`] hides.
pub fn credentials_in(text: &str) -> impl Iterator<Item = &str> {
    credentials(text).into_iter().map(|(_, range)| &text[range])
}

/// A host, and the name of a parameter or else nothing for the account.
type Owner<'a> = (&'a str, &'a str);

/// Where the URLs in `text` have credentials, in order.
fn credentials(text: &str) -> Vec<(Owner<'_>, Range<usize>)> {
    let (mut found, mut from) = (Vec::new(), 0);
    let quotes = ['"', '\''].map(|quote| (quote, text.find(quote)));
    while let Some(start) = text[from..].find("://").map(|at| from + at + 3) {
        // A quote that closes nothing may be part of a password.
        let closes = |c| (quotes.iter()).any(|&(quote, first)| c == quote && first < Some(start));
        let ends = |c: char| c.is_whitespace() || closes(c);
        // Another URL may follow with no space between.
        let rest = text[start..].split("://").next().unwrap_or_default();
        let url = rest.split(ends).next().unwrap_or_default();
        from = start + rest.len();
        let authority = url.split(['/', '?', '#']).next().unwrap_or_default();
        let (account, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        if !account.is_empty() {
            found.push(((host, ""), start..start + account.len()));
        }
        // With no `?`, this URL is a parameter of another, whose parameters go on.
        let query = url[account.len()..].find(['?', '&']);
        let Some(query) = query.map(|at| account.len() + at) else {
            continue;
        };
        let mut at = start + query + 1;
        for parameter in url[query + 1..].split('&') {
            if let Some((name, value)) = parameter.split_once('=')
                && !value.is_empty()
                && PARAMETERS.iter().any(|word| fold(name).contains(word))
            {
                found.push(((host, name), at + name.len() + 1..at + parameter.len()));
            }
            at += parameter.len() + 1;
        }
    }
    found
}
