//! `tickonce check`.

use jiff::Timestamp;
use serde_json::json;

use crate::common::Common;
use crate::failure::Failure;
use crate::{source, text};
use tickonce_file::time;

pub(crate) fn run(common: &Common, args: &source::Args) -> Result<(), Failure> {
    let now = Timestamp::now();
    let loaded = args.load()?;
    loaded
        .warnings
        .iter()
        .for_each(|warning| text::note(warning));
    let jobs = loaded
        .jobs
        .iter()
        .map(|job| (job.name(), job.describe(), job.upcoming(now).next()));
    if common.json {
        let jobs = jobs.map(
            |(name, schedule, next)| json!({ "name": name, "schedule": schedule, "next": next }),
        );
        return Ok(text::print_json(&jobs.collect::<Vec<_>>())?);
    }
    text::print_table(jobs.map(|(name, schedule, next)| {
        let next = next.map(|next| format!("next {}", time::show(next)));
        [name.to_owned(), schedule, next.unwrap_or_default()]
    }))?;
    let jobs = text::count(loaded.jobs.len(), "job");
    Ok(text::print_table([[format!(
        "{}: {jobs}, no mistakes",
        args.path().display()
    )]])?)
}
