//! `tickonce check`.

use jiff::Timestamp;
use serde_json::json;

use crate::args::{Common, FileArg};
use crate::failure::Failure;
use crate::{jobs_file, text};

pub(crate) fn run(common: &Common, FileArg { file }: &FileArg) -> Result<(), Failure> {
    let loaded = jobs_file::load(file, Timestamp::now())?;
    loaded
        .warnings
        .iter()
        .for_each(|warning| text::note(warning));
    let jobs = loaded
        .jobs
        .iter()
        .map(|job| (job.name(), job.schedule().to_string()));
    if common.json {
        let jobs = jobs.map(|(name, schedule)| json!({ "name": name, "schedule": schedule }));
        return Ok(text::print_json(&jobs.collect::<Vec<_>>())?);
    }
    text::print_table(jobs.map(|(name, schedule)| [name.to_owned(), schedule]))?;
    let jobs = text::count(loaded.jobs.len(), "job");
    Ok(text::print_table([[format!(
        "{}: {jobs}, no mistakes",
        file.display()
    )]])?)
}
