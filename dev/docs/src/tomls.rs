//! A TOML example is a piece of a `Cargo.toml`, a jobs file, or some keys of one job.

use std::path::Path;

use tickonce::Timestamp;
use toml::{Table, Value};

use crate::{page, schema};

const A_JOB: &str = "[jobs.example]\nevery = '1h'\ncommand = 'true'\n";

fn features(of: &str) -> Table {
    let manifest = std::fs::read_to_string(page::root().join(of).join("Cargo.toml")).unwrap();
    let features = manifest.parse::<Table>().unwrap().remove("features");
    features.map_or_else(Table::new, |features| features.try_into().unwrap())
}

fn check_dependencies(dependencies: &Value) {
    let all = dependencies.as_table().unwrap().iter();
    for (name, dependency) in all.filter(|(name, _)| name.starts_with("tickonce")) {
        let path = dependency["path"].as_str().unwrap();
        assert_eq!(path, format!("../tickonce/crates/{name}"));
        let known = features(&format!("crates/{name}"));
        let asked = dependency.get("features").and_then(Value::as_array);
        for feature in asked.into_iter().flatten() {
            assert!(known.contains_key(feature.as_str().unwrap()), "{feature}");
        }
    }
}

#[test]
fn every_toml_example_is_accepted() {
    let (mut jobs_files, fits_schema) = (0, schema::validator());
    for page in page::all() {
        for text in page.blocks("toml") {
            let table = text.parse::<Table>();
            let table = table.unwrap_or_else(|error| panic!("{}: {error}", page.name));
            if let Some(dependencies) = table.get("dependencies") {
                check_dependencies(dependencies);
                continue;
            }
            let job = if table.contains_key("jobs") {
                ""
            } else {
                A_JOB
            };
            let (path, file) = (Path::new(&page.name), format!("{job}{text}"));
            let read = tickonce_file::parse_partial(
                &tickonce_file::Files::one(path, file.as_bytes()),
                Timestamp::UNIX_EPOCH,
            );
            assert!(read.is_ok(), "{file}{:#?}", read.err());
            assert_eq!(fits_schema(&file), Ok(()), "{file}");
            jobs_files += 1;
        }
    }
    assert!(jobs_files > 10, "{jobs_files}");
}
