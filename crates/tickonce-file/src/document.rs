//! A whole file, or a folder of them: its sections, and what only all of them together can tell.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use jiff::Timestamp;
use tickonce::Job;
use tickonce_core::keys::{self, Entry, Fields, Report, Value, fold};
use toml::de::DeTable;

use super::defaults::Defaults;
use super::input::SHARED_DEFAULTS;
use super::limits::{JOBS_MEMORY, OTHER_TABLES, memory_of};
use super::links::Defined;
use super::outline::{Origins, Outline, Part};
use super::report::Text;
use super::toml_value::Source;
use super::{Files, Loaded, Mistakes, Needs, alert, environment, job, lane, report, xxl_job};

use crate::work::xxl_job::Settings;

/// In a larger file only the first syntax error is reported: the parser keeps every
/// one, which for a file that is not TOML at all takes 200 times its size.
const RECOVER_BYTES: usize = 256 << 10;
/// With more pairs of an alert and a job than this, looking for misspelt names takes too long.
const SLIP_PAIRS: usize = 20_000;
/// A large file is written by a program, so a job is much like one of this many before it.
const ALIKE: usize = 8;

pub fn load(path: &Path, now: Timestamp) -> Result<Loaded, Mistakes> {
    parse_within(JOBS_MEMORY, &Files::read(path)?, now)
}

/// `now` serves only to warn of times that have passed.
pub fn parse(path: &Path, bytes: &[u8], now: Timestamp) -> Result<Loaded, Mistakes> {
    parse_within(JOBS_MEMORY, &Files::one(path, bytes), now)
}

/// Like `parse`, for a node that has only this much `memory` left for the jobs.
pub fn parse_within(memory: usize, files: &Files, now: Timestamp) -> Result<Loaded, Mistakes> {
    let memory = memory.min(JOBS_MEMORY);
    parse_as(
        Reading {
            partial: false,
            memory,
            now,
        },
        files,
    )
}

/// Like `parse`, for jobs whose lanes, parents and handlers may be defined elsewhere.
pub fn parse_partial(files: &Files, now: Timestamp) -> Result<Loaded, Mistakes> {
    parse_as(
        Reading {
            partial: true,
            memory: JOBS_MEMORY,
            now,
        },
        files,
    )
}

/// The file and line of a job's key in files that have been accepted, or else those of its heading.
pub fn place_of<'f>(files: &'f Files, job: &str, key: &str) -> Option<(&'f Path, usize)> {
    files
        .0
        .iter()
        .find_map(|(path, bytes)| Some((&**path, line_of(bytes, job, key)?)))
}

fn line_of(bytes: &[u8], job: &str, key: &str) -> Option<usize> {
    fn entry<'a>(table: &'a Value, key: &str) -> Option<&'a Entry> {
        table.table().ok()?.find(|entry| fold(&entry.name) == key)
    }
    let file = str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}');
    let outline = Outline::of(file, &[]);
    let own = outline.jobs.iter().find(|(name, _)| name == job);
    let root = parse_part((file, 0), own.map_or(&outline.rest, |(_, part)| part)).ok()?;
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

fn parse_as(reading: Reading, files: &Files) -> Result<Loaded, Mistakes> {
    let (mut report, mut texts, mut base) = (Report::default(), Vec::new(), 0);
    for (path, bytes) in &files.0 {
        let text = match str::from_utf8(bytes).map(|text| text.trim_start_matches('\u{feff}')) {
            // TOML keeps a carriage return inside a multi-line string, where it breaks a script.
            Ok(text) if text.contains('\r') => Cow::Owned(text.replace("\r\n", "\n")),
            Ok(text) => Cow::Borrowed(text),
            Err(error) => {
                let at = error.valid_up_to();
                report.mistake(base + at, "this is not UTF-8 text; save the file as UTF-8");
                String::from_utf8_lossy(&bytes[..at])
            }
        };
        let next = base + text.len() + 1;
        texts.push(Text { path, text, base });
        base = next;
    }
    let loaded = match report.mistakes.is_empty() {
        true => document(&texts, reading, &mut report),
        false => Loaded::default(),
    };
    let warnings = report::finish(report, &texts)?;
    Ok(Loaded { warnings, ..loaded })
}

fn document(files: &[Text<'_>], reading: Reading, report: &mut Report) -> Loaded {
    let mut outlines = Vec::new();
    for file in files {
        outlines.push(Outline::of(&file.text, &outlines));
    }
    sections(files, &outlines, reading, report).unwrap_or_else(|broken| {
        // What could be salvaged from broken TOML would only give mistakes that are not there.
        *report = Report::default();
        let index = files.partition_point(|file| file.base < broken.base);
        let Text {
            text: file, base, ..
        } = &files[index];
        let is_small = file.len() <= RECOVER_BYTES && outlines[index].size.can_be_parsed();
        let errors = is_small.then(|| DeTable::parse_recoverable(file).1);
        match errors.filter(|errors| !errors.is_empty()) {
            Some(errors) => report::syntax(report, Source(file, &Origins::from(*base)), &errors),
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
    /// That of its file.
    base: usize,
    text: String,
    origins: Origins,
    error: toml::de::Error,
}

fn parse_part((file, base): (&str, usize), part: &Part) -> Result<Value, Box<Broken>> {
    let (text, origins) = part.text(file, base);
    let root = DeTable::parse(&text).map(|root| Source(&text, &origins).table(root.into_inner()));
    root.map_err(|error| {
        Box::new(Broken {
            base,
            text,
            origins,
            error,
        })
    })
}

fn top_level<'a, 'r>(root: &'a Value, report: &'r mut Report) -> Fields<'a, 'r> {
    report.about(String::new());
    let known = [
        "defaults",
        "jobs",
        "lanes",
        "calendars",
        "alerts",
        "xxl_job",
    ];
    Fields::new((0, root), &known, report, |key| {
        if keys::find(keys::all(), key).is_some() {
            "it belongs under a job's heading, such as [jobs.backup], or under [defaults]"
        } else {
            "each job is a table under `jobs`, such as [jobs.backup]"
        }
        .into()
    })
}

/// What the files have outside their jobs' own headings.
#[derive(Default)]
struct Shared<'a> {
    /// For each file, its jobs that are written inline, and its defaults.
    files: Vec<(Vec<&'a Entry>, Defaults)>,
    lanes: Vec<&'a Entry>,
    calendars: Vec<&'a Entry>,
    alerts: Vec<&'a Entry>,
    xxl_job: Option<Settings>,
    means_xxl_job: bool,
}

impl<'a> Shared<'a> {
    fn read(
        files: &[Text<'_>],
        outlines: &[Outline<'_>],
        roots: &'a [Value],
        report: &mut Report,
    ) -> Self {
        let is_for_all = |file: &Text<'_>| {
            file.path
                .file_name()
                .is_some_and(|name| name.eq_ignore_ascii_case(SHARED_DEFAULTS))
        };
        let (mut shared, mut of_folder) = (Self::default(), Defaults::default());
        shared.files.resize_with(files.len(), Default::default);
        let mut order = Vec::from_iter(0..files.len());
        order.sort_by_key(|index| !is_for_all(&files[*index]));
        for index in order {
            let mut sections = top_level(&roots[index], report);
            let inline = section(&mut sections, "job", "backup");
            let first_job = outlines[index]
                .jobs
                .first()
                .and_then(|(_, part)| part.start());
            // Or a file that is appended to another would change the other's jobs.
            if first_job
                .zip(sections.place("defaults"))
                .is_some_and(|(job, at)| files[index].base + job < at)
            {
                sections.refuse("defaults", "they must come before the file's jobs; move them up, or keep the jobs that they are for in a file of their own, and serve the folder");
            }
            let defaults = Defaults::read(&mut sections, &of_folder);
            if is_for_all(&files[index]) {
                of_folder = defaults.clone();
            }
            shared.files[index] = (inline, defaults);
            shared.lanes.extend(section(&mut sections, "lane", "heavy"));
            shared
                .calendars
                .extend(section(&mut sections, "calendar", "holidays"));
            shared.alerts.extend(section(&mut sections, "alert", "ops"));
            if shared.means_xxl_job {
                sections.refuse("xxl_job", "another file of the folder has it too; keep one");
            }
            shared.xxl_job = shared.xxl_job.or(xxl_job::settings(&mut sections));
            shared.means_xxl_job |= sections.is_meant("xxl_job");
        }
        shared
    }
}

fn duplicate(name: &str) -> String {
    format!("duplicate table `{name}`; rename or remove one of the two")
}

fn sections(
    files: &[Text<'_>],
    outlines: &[Outline<'_>],
    reading: Reading,
    report: &mut Report,
) -> Result<Loaded, Box<Broken>> {
    let (partial, mut roots) = (reading.partial, Vec::new());
    for (file, outline) in files.iter().zip(outlines) {
        roots.push(parse_part((&file.text, file.base), &outline.rest)?);
        if let Some((at, cause)) = &outline.excess {
            report.mistake(file.base + at, cause);
            return Ok(Loaded::default());
        }
    }
    let Shared {
        files: own,
        lanes,
        calendars,
        alerts,
        xxl_job,
        means_xxl_job,
    } = Shared::read(files, outlines, &roots, report);
    let executors = xxl_job::Across::new(!partial && !means_xxl_job);
    let mut names = BTreeMap::new();
    for (index, ((file, outline), (inline, _))) in files.iter().zip(outlines).zip(&own).enumerate()
    {
        let headed = outline
            .jobs
            .iter()
            .map(|(name, part)| (&**name, file.base + part.start().unwrap_or(0)));
        for (name, at) in headed.chain(inline.iter().map(|entry| (&*entry.name, entry.at))) {
            match names.insert(name, index) {
                Some(other) if other != index => report.mistake(
                    at,
                    format!(
                        "{}; the other is in {}",
                        duplicate(name),
                        files[other].path.display()
                    ),
                ),
                Some(_) => report.mistake(at, duplicate(name)),
                None => {}
            }
        }
    }
    names.values_mut().for_each(|value| *value = 0);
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
        warned_defaults: HashSet::new(),
        has_wrong_default: false,
    };
    for ((file, outline), (inline, defaults)) in files.iter().zip(outlines).zip(own) {
        jobs.add(inline, &defaults, report);
        for (_, part) in &outline.jobs {
            if jobs.is_over(report) {
                break;
            }
            let root = parse_part((&file.text, file.base), part)?;
            let tables = section(&mut top_level(&root, report), "job", "backup");
            jobs.add(tables, &defaults, report);
        }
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
    // A node that serves only workers has just their alerts.
    if jobs.is_empty() && alerts.is_empty() {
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
    /// What is to be said of a default is said for the first job only.
    warned_defaults: HashSet<usize>,
    has_wrong_default: bool,
}

impl Jobs<'_> {
    fn is_over(&self, report: &Report) -> bool {
        report.is_full() || self.has_wrong_default || self.memory > self.reading.memory
    }

    fn add(&mut self, tables: Vec<&Entry>, defaults: &Defaults, report: &mut Report) {
        for table in tables {
            if self.is_over(report) {
                break;
            }
            let (mistakes, warnings) = (report.mistakes.len(), report.warnings.len());
            let whole = defaults.apply(table, report);
            let job = job::read(
                whole.as_ref().unwrap_or(table),
                &mut self.defined,
                self.reading.now,
                report,
            );
            self.has_wrong_default = report.mistakes[mistakes..]
                .iter()
                .any(|note| defaults.hold(note.at));
            let new = report.warnings.split_off(warnings).into_iter();
            report.warnings.extend(
                new.filter(|note| !defaults.hold(note.at) || self.warned_defaults.insert(note.at)),
            );
            let Some(mut job) = job else {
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

pub(super) fn define<'a, T>(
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
        if defined.insert(&**name, read(name, &mut fields)).is_some() {
            report.mistake(*at, duplicate(name));
        }
    }
    defined
}
