//! The manual's tables of keys are written from the description of the keys.
//!
//! A line such as `<!-- keys: schedule calendar -->` names the groups, or the one
//! table, that the rows below it describe. `UPDATE_DOCS=1` rewrites those rows.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tickonce_file::{Key, described_keys, described_lane_keys};

use crate::page;

const PAGE: &str = "docs/jobs-file.md";
const HEAD: &str = "| Key | Default | Example | Meaning |\n|---|---|---|---|\n";

fn code(value: &Value) -> Option<String> {
    Some(format!("`{}`", toml::Value::try_from(value).ok()?))
}

fn row(key: &Key) -> String {
    let words = (key.is_required.then_some("Required")).or(key.otherwise);
    let default = code(&key.default).or(words.map(String::from));
    let [default, example] = [default, code(&key.example)].map(Option::unwrap_or_default);
    let meaning = key.help.trim_end_matches('.');
    format!("| `{}` | {default} | {example} | {meaning} |\n", key.name)
}

fn rows(subject: &str) -> String {
    let all = described_keys().iter();
    match subject.strip_suffix(".*") {
        Some("lanes") => described_lane_keys().iter().map(row).collect(),
        Some(table) => {
            let table = all.filter(|key| key.name == table);
            table.flat_map(|key| &key.keys).map(row).collect()
        }
        None => (all.filter(|key| json!(key.group) == subject).map(row)).collect(),
    }
}

#[test]
fn the_tables_of_keys_say_what_the_description_says() {
    let path = page::root().join(PAGE);
    let old = std::fs::read_to_string(&path).unwrap();
    let (mut new, mut listed) = (String::new(), BTreeSet::new());
    let mut lines = old.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        new += line;
        if let Some(subjects) = line.strip_prefix("<!-- keys:") {
            while lines.next_if(|line| line.starts_with('|')).is_some() {}
            new += HEAD;
            for subject in subjects.split_whitespace().filter(|word| *word != "-->") {
                new += &rows(subject);
                listed.insert(subject);
            }
        }
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &new).unwrap();
    } else {
        assert!(
            new == old,
            "{PAGE} is out of date; run UPDATE_DOCS=1 cargo test -p tickonce-docs --lib"
        );
    }
    for key in described_keys() {
        assert!(
            listed.contains(json!(key.group).as_str().unwrap()),
            "no table has `{}`",
            key.name
        );
    }
}
