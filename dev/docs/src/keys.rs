//! The tables of keys. A subject is a group of keys, or `TABLE.*` for those of one table.

use serde_json::{Value, json};
use tickonce_file::{Key, described_keys, described_lane_keys};

use crate::tables;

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

pub(crate) fn table(subjects: &str) -> String {
    HEAD.to_owned() + &String::from_iter(subjects.split_whitespace().map(rows))
}

#[test]
fn every_key_is_in_one_table() {
    let subjects = tables::subjects("keys").join(" ");
    let count = |subject: &str| {
        subjects
            .split(' ')
            .filter(|listed| *listed == subject)
            .count()
    };
    for key in described_keys() {
        assert_eq!(count(json!(key.group).as_str().unwrap()), 1, "{}", key.name);
    }
}
