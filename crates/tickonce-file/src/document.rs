//! A whole file: its sections, and what only all of them together can tell.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;
use tickonce::Job;
use tickonce_core::keys::{self, Entry, Fields, Report, Value, fold};
use toml::de::DeTable;

use super::limits::{JOBS_MEMORY, OTHER_TABLES, memory_of};
use super::links::Defined;
use super::outline::{Origins, Outline, Part};
use super::toml_value::Source;
use super::{Loaded, Mistakes, Needs, alert, environment, job, lane, read, report, xxl_job};

/// In a larger file only the first syntax error is reported: the parser keeps every
/// one, which for a file that is not TOML at all takes 200 times its size.
const RECOVER_BYTES: usize = 256 << 10;
/// With more pairs of an alert and a job than this, looking for misspelt names takes too long.
const SLIP_PAIRS: usize = 20_000;
/// A large file is written by a program, so a job is much like one of this many before it.
const ALIKE: usize = 8;

pub fn load(path: &Path, now: Timestamp) -> Result<Loaded, Mistakes> {
    parse(path, &read(path)?, now)
}

/// `now` serves only to warn of times that have passed.
pub fn parse(path: &Path, bytes: &[u8], now: Timestamp) -> Result<Loaded, Mistakes> {
    parse_within(JOBS_MEMORY, path, bytes, now)
}

/// Like `parse`, for a node that has only this much `memory` left for the jobs.
pub fn parse_within(
    memory: usize,
    path: &Path,
    bytes: &[u8],
    now: Timestamp,
) -> Result<Loaded, Mistakes> {
    let memory = memory.min(JOBS_MEMORY);
    parse_as(
        Reading {
            partial: false,
            memory,
            now,
        },
        path,
        bytes,
    )
}

/// Like `parse`, for jobs whose lanes, parents and handlers may be defined elsewhere.
pub fn parse_partial(path: &Path, bytes: &[u8], now: Timestamp) -> Result<Loaded, Mistakes> {
    parse_as(
        Reading {
            partial: true,
            memory: JOBS_MEMORY,
            now,
        },
        path,
        bytes,
    )
}

/// The line of a job's key in a file that `parse` has accepted, or else that of its heading.
pub fn line_of(bytes: &[u8], job: &str, key: &str) -> Option<usize> {
    fn entry<'a>(table: &'a Value, key: &str) -> Option<&'a Entry> {
        table.table().ok()?.find(|entry| fold(&entry.name) == key)
    }
    let file = str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}');
    let outline = Outline::of(file);
    let own = outline.jobs.iter().find(|(name, _)| name == job);
    let root = parse_part(file, own.map_or(&outline.rest, |(_, part)| part)).ok()?;
    let own = (entry(&root, "jobs")?.value.table().ok()?).find(|entry| entry.name == job)?;
    let at = entry(&own.value, key).unwrap_or(own).at;
    Some(file[..at].matches('\n').count() + 1)
}

#[derive(Clone, Copy)]
struct Reading {
    partial: bool,
    /// The most that the jobs may take.
    memory: usize,
    now: Timestamp,
}

fn parse_as(reading: Reading, path: &Path, bytes: &[u8]) -> Result<Loaded, Mistakes> {
    let mut report = Report::default();
    let (text, loaded) = match str::from_utf8(bytes) {
        Ok(text) => {
            // TOML keeps a carriage return inside a multi-line string, where it breaks a script.
            let text = match text.trim_start_matches('\u{feff}') {
                text if text.contains('\r') => Cow::Owned(text.replace("\r\n", "\n")),
                text => Cow::Borrowed(text),
            };
            let loaded = document(&text, reading, &mut report);
            (text, loaded)
        }
        Err(error) => {
            let at = error.valid_up_to();
            report.mistake(at, "this is not UTF-8 text; save the file as UTF-8");
            (String::from_utf8_lossy(&bytes[..at]), Loaded::default())
        }
    };
    let warnings = report::finish(report, path, &text)?;
    Ok(Loaded { warnings, ..loaded })
}

fn document(file: &str, reading: Reading, report: &mut Report) -> Loaded {
    let outline = Outline::of(file);
    sections(file, &outline, reading, report).unwrap_or_else(|broken| {
        // What could be salvaged from broken TOML would only give mistakes that are not there.
        *report = Report::default();
        let is_small = file.len() <= RECOVER_BYTES && outline.size.can_be_parsed();
        let errors = is_small.then(|| DeTable::parse_recoverable(file).1);
        match errors.filter(|errors| !errors.is_empty()) {
            Some(errors) => report::syntax(report, Source(file, &Origins::default()), &errors),
            None => report::syntax(
                report,
                Source(&broken.text, &broken.origins),
                &[broken.error],
            ),
        }
        Loaded::default()
    })
}

/// A part that is not TOML.
struct Broken {
    text: String,
    origins: Origins,
    error: toml::de::Error,
}

fn parse_part(file: &str, part: &Part) -> Result<Value, Box<Broken>> {
    let (text, origins) = part.text(file);
    let root = DeTable::parse(&text).map(|root| Source(&text, &origins).table(root.into_inner()));
    root.map_err(|error| {
        Box::new(Broken {
            text,
            origins,
            error,
        })
    })
}

fn top_level<'a, 'r>(root: &'a Value, report: &'r mut Report) -> Fields<'a, 'r> {
    report.about(String::new());
    let known = ["jobs", "lanes", "calendars", "alerts", "xxl_job"];
    Fields::new((0, root), &known, report, |key| {
        if keys::find(keys::all(), key).is_some() {
            "it belongs under a job's heading, such as [jobs.backup]"
        } else {
            "each job is a table under `jobs`, such as [jobs.backup]"
        }
        .into()
    })
}

fn sections(
    file: &str,
    outline: &Outline<'_>,
    reading: Reading,
    report: &mut Report,
) -> Result<Loaded, Box<Broken>> {
    let partial = reading.partial;
    let root = parse_part(file, &outline.rest)?;
    if let Some((at, cause)) = &outline.excess {
        report.mistake(*at, cause);
        return Ok(Loaded::default());
    }
    let mut sections = top_level(&root, report);
    let inline = section(&mut sections, "job", "backup");
    let lanes = section(&mut sections, "lane", "heavy");
    let calendars = section(&mut sections, "calendar", "holidays");
    let alerts = section(&mut sections, "alert", "ops");
    let xxl_job = xxl_job::settings(&mut sections);
    let executors = xxl_job::Across::new(!partial && !sections.is_meant("xxl_job"));

    let mut names = BTreeMap::from_iter(outline.jobs.iter().map(|job| (&*job.0, 0)));
    for Entry { name, at, .. } in &inline {
        if names.insert(name, 0).is_some() {
            let cause = format_args!("duplicate table `{name}`; rename or remove one of the two");
            report.mistake(*at, cause);
        }
    }
    let alerts = define("alert", alerts, &alert::KEYS, alert::read, report);
    let mut calendar_keys = keys::names(&keys::calendar_keys());
    calendar_keys.retain(|key| *key != "name");
    let defined = Defined {
        lanes: define(
            "lane",
            lanes,
            &keys::names(&lane::keys()),
            lane::read,
            report,
        ),
        calendars: define(
            "calendar",
            calendars,
            &calendar_keys,
            keys::read_calendar,
            report,
        ),
        jobs: names,
        secrets: environment::secrets(alerts.values().map(|(alert, _)| alert), xxl_job.as_ref()),
        partial,
        ..Defined::nothing(Needs::Work)
    };

    let mut jobs = Jobs {
        read: Vec::with_capacity(defined.jobs.len()),
        memory: 0,
        defined,
        executors,
        reading,
    };
    jobs.add(inline, report);
    for (_, part) in &outline.jobs {
        if jobs.is_over(report) {
            break;
        }
        let root = parse_part(file, part)?;
        let tables = section(&mut top_level(&root, report), "job", "backup");
        jobs.add(tables, report);
    }
    let Jobs {
        read: jobs,
        defined,
        ..
    } = jobs;

    if alerts.len() * jobs.len() <= SLIP_PAIRS {
        alert::warn_of_slips(&alerts, &jobs, report);
    }
    defined.refuse_cycles(report);
    report.about(String::new());
    if jobs.is_empty() {
        report.warning(
            0,
            "there are no jobs; each is a table, such as [jobs.backup]",
        );
    }
    Ok(Loaded {
        jobs,
        lanes: defined.lanes.into_values().collect(),
        alerts: alerts.into_values().map(|(alert, _)| alert).collect(),
        xxl_job,
        ..Loaded::default()
    })
}

/// The jobs so far, and what the next is checked against.
struct Jobs<'a> {
    read: Vec<Job>,
    memory: usize,
    defined: Defined<'a>,
    executors: xxl_job::Across,
    reading: Reading,
}

impl Jobs<'_> {
    fn is_over(&self, report: &Report) -> bool {
        report.is_full() || self.memory > self.reading.memory
    }

    fn add(&mut self, tables: Vec<&Entry>, report: &mut Report) {
        for table in tables {
            if self.is_over(report) {
                break;
            }
            let Some(mut job) = job::read(table, &mut self.defined, self.reading.now, report)
            else {
                continue;
            };
            self.executors.check(&job, table.at, report);
            self.memory += memory_of(&job);
            for earlier in self.read.iter().rev().take(ALIKE) {
                job.terms.share_with(&earlier.terms);
            }
            self.read.push(job);
            if self.memory > self.reading.memory {
                report.mistake(table.at, too_much(self.reading.memory));
            }
        }
    }
}

fn too_much(memory: usize) -> String {
    let why = match memory < JOBS_MEMORY {
        true => {
            "which is what this node's cap leaves beside its old jobs; restart it, or raise the cap"
        }
        false => {
            "since each holds its own payload, variables and calendars; make those smaller, or split the file between nodes"
        }
    };
    format!(
        "with it the jobs would take more than {} MiB of memory, {why}",
        memory >> 20
    )
}

/// Every job, lane or calendar, in file order.
fn section<'a>(sections: &mut Fields<'a, '_>, what: &str, example: &str) -> Vec<&'a Entry> {
    let tables = sections.get(&format!("{what}s"), |section| {
        let tables = section.table().map_err(|_| {
            format!(
                "each {what} is a table with its name in the heading, such as [{what}s.{example}]"
            )
        })?;
        Ok(Vec::from_iter(tables))
    });
    let mut tables = tables.unwrap_or_default();
    tables.sort_by_key(|table| table.at);
    tables
}

fn define<'a, T>(
    what: &str,
    tables: Vec<&'a Entry>,
    keys: &[&'static str],
    read: fn(&str, &mut Fields<'_, '_>) -> T,
    report: &mut Report,
) -> BTreeMap<&'a str, T> {
    let a = if what == "alert" { "an" } else { "a" };
    let mut defined = BTreeMap::new();
    if let Some(Entry { at, .. }) = tables.get(OTHER_TABLES) {
        report.about(String::new());
        let cause =
            format_args!("a file may hold at most {OTHER_TABLES} {what}s; let jobs share them");
        report.mistake(*at, cause);
    }
    for Entry { name, at, value } in tables {
        report.about(format!("{what} {name:?}: "));
        if value.table().is_err() {
            let fix = format_args!(
                "{a} {what} is a table with its name in the heading, as in [{what}s.NAME]"
            );
            report.mistake(*at, fix);
            continue;
        }
        let advice = |_: &str| format!("{a} {what}'s keys are {}", keys.join(", "));
        let mut fields = Fields::new((*at, value), keys, report, advice);
        defined.insert(&**name, read(name, &mut fields));
    }
    defined
}
