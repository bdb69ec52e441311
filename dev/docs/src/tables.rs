//! Tables that are written from the one description of their subject. `UPDATE_DOCS=1` rewrites them.
//!
//! A line such as `<!-- keys: schedule calendar -->` or `<!-- flags: serve -->` says what the rows below it describe.

use crate::{flags, keys, page};

/// The kind of table that the line asks for, and its subject.
fn marker(line: &str) -> Option<(&str, &str)> {
    let words = line
        .trim()
        .strip_prefix("<!--")?
        .strip_suffix("-->")?
        .trim();
    Some(
        words
            .split_once(':')
            .map_or((words, ""), |(kind, subject)| (kind, subject.trim())),
    )
}

/// The subjects of all tables of this kind.
pub(crate) fn subjects(kind: &str) -> Vec<String> {
    let pages = page::all();
    let markers = pages
        .iter()
        .flat_map(|page| page.text.lines().filter_map(marker));
    markers
        .filter(|found| found.0 == kind)
        .map(|found| found.1.to_owned())
        .collect()
}

fn with_tables(text: &str) -> String {
    let (mut new, mut lines) = (String::new(), text.split_inclusive('\n').peekable());
    while let Some(line) = lines.next() {
        new += line;
        let Some((kind, subject)) = marker(line) else {
            continue;
        };
        while lines.next_if(|line| line.starts_with('|')).is_some() {}
        new += &match kind {
            "keys" => keys::table(subject),
            "flags" => flags::table(subject),
            "commands" => flags::commands(),
            _ => panic!("no such table: {line}"),
        };
    }
    new
}

#[test]
fn the_tables_say_what_their_descriptions_say() {
    for page in page::all() {
        let new = with_tables(&page.text);
        if new != page.text {
            let advice = "is out of date; run UPDATE_DOCS=1 cargo test -p tickonce-docs --lib";
            assert!(
                std::env::var_os("UPDATE_DOCS").is_some(),
                "{} {advice}",
                page.name
            );
            std::fs::write(page::root().join(&page.name), new).unwrap();
        }
    }
}
