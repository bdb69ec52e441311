//! Reading a jobs file into jobs, or into every mistake in it.

mod fields;
mod job;
mod lock;
mod report;
mod schedule;
#[cfg(test)]
mod tests;
mod value;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use jiff::Timestamp;
use tickonce::Job;
use toml::de::DeTable;

use fields::Fields;
use report::Report;
use value::Value;

/// Room for 50,000 jobs of 300 bytes.
const FILE_BYTES: u64 = 16 << 20;
/// In a larger file only the first syntax error is reported: the parser keeps every
/// one, which for a file that is not TOML at all takes 200 times its size.
const RECOVER_BYTES: usize = 256 << 10;

pub(crate) struct Loaded {
    /// In file order.
    pub(crate) jobs: Vec<Job>,
    pub(crate) warnings: Vec<String>,
}

/// What is wrong with a file, one line for each mistake.
#[derive(Debug)]
pub(crate) struct Mistakes(pub(crate) Vec<String>);

pub(crate) fn load(path: &Path, now: Timestamp) -> Result<Loaded, Mistakes> {
    parse(path, &read(path)?, now)
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Mistakes> {
    let refuse = |cause: &str| Mistakes(vec![format!("{}: error: {cause}", path.display())]);
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 > FILE_BYTES => Err(refuse(&format!(
            "a jobs file may hold at most {} MiB; split it between nodes",
            FILE_BYTES >> 20
        ))),
        Ok(_) => Ok(bytes),
        // Not repeated, since it may hold a password.
        Err(_) if path.to_string_lossy().contains("://") => Err(Mistakes(vec![
            "error: the jobs file must be a path, not a URL; a store is given with --store".into(),
        ])),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(refuse(
            "there is no such jobs file; create it, or name another",
        )),
        Err(error) => Err(refuse(&format!("cannot read the jobs file: {error}"))),
    }
}

/// `now` serves only to warn of times that have passed.
pub(crate) fn parse(path: &Path, bytes: &[u8], now: Timestamp) -> Result<Loaded, Mistakes> {
    let mut report = Report::default();
    let (text, jobs) = match str::from_utf8(bytes) {
        Ok(text) => {
            // TOML keeps a carriage return inside a multi-line string, where it breaks a script.
            let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
            let jobs = document(&text, now, &mut report);
            (text, jobs)
        }
        Err(error) => {
            let at = error.valid_up_to();
            report.mistake(at, "this is not UTF-8 text; save the file as UTF-8");
            (
                String::from_utf8_lossy(&bytes[..at]).into_owned(),
                Vec::new(),
            )
        }
    };
    let warnings = report.finish(path, &text)?;
    Ok(Loaded { jobs, warnings })
}

fn document(text: &str, now: Timestamp, report: &mut Report) -> Vec<Job> {
    let root = match DeTable::parse(text) {
        Ok(root) => root,
        // What could be salvaged from broken TOML would only give mistakes that are not there.
        Err(first) => {
            let errors = match text.len() {
                ..=RECOVER_BYTES => DeTable::parse_recoverable(text).1,
                _ => vec![first],
            };
            report.syntax(text, &errors);
            return Vec::new();
        }
    };

    let mut sections = Fields::new(text, root.get_ref(), &["jobs"], report, |key| {
        if job::KEYS.contains(&key) {
            "it belongs under a job's heading, such as [jobs.backup]"
        } else {
            "each job is a table under `jobs`, such as [jobs.backup]"
        }
        .into()
    });
    let tables = sections.get("jobs", |jobs| {
        let expected = "each job is a table with its name in the heading, such as [jobs.backup]";
        jobs.table().map_err(|_| expected.into())
    });
    let mut tables: Vec<_> = tables.into_iter().flatten().collect();
    tables.sort_by_key(|(name, _)| name.span().start);

    let mut jobs = Vec::new();
    for (name, table) in tables {
        if report.is_full() {
            break;
        }
        jobs.extend(job::read(name, Value::new(text, table), now, report));
    }
    report.about(String::new());
    if jobs.is_empty() {
        report.warning(
            0,
            "there are no jobs; each is a table, such as [jobs.backup]",
        );
    }
    jobs
}
