//! Names for imported jobs.

use std::collections::HashMap;

/// Leaves room for a tag and a number, and fits a terminal's line.
const NAME_BYTES: usize = 80;

/// Each name that is taken, and the last number that was tried after it.
#[derive(Default)]
pub struct Names(HashMap<String, usize>);

impl Names {
    /// A name like `wanted` that is easy to type, and has not been given before.
    pub fn take(&mut self, wanted: &str) -> String {
        self.number(&Self::plain(wanted))
    }

    /// `wanted`, made easy to type.
    pub(crate) fn plain(wanted: &str) -> String {
        let words = wanted.split(|c: char| !c.is_alphanumeric() && c != '_');
        let joined = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
        match joined[..joined.floor_char_boundary(NAME_BYTES)].trim_end_matches('-') {
            "" => "job".into(),
            stem => stem.into(),
        }
    }

    /// `stem`, with a number after it if it has been given before.
    pub(crate) fn number(&mut self, stem: &str) -> String {
        let mut name = stem.to_owned();
        while self.0.contains_key(&name) {
            let number = self.0.entry(stem.into()).or_default();
            *number += 1;
            name = format!("{stem}-{number}");
        }
        self.0.insert(name.clone(), 1);
        name
    }
}
