//! `tickonce emit`.

use serde_json::Value;

use super::{fire, parse_json};
use crate::common::Common;
use crate::failure::Failure;
use crate::text;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The topic that jobs subscribe to with `event`
    topic: String,
    /// The event's payload [default: null]
    #[arg(value_name = "JSON", value_parser = parse_json, allow_negative_numbers = true)]
    payload: Option<Value>,
}

pub(crate) async fn run(common: &Common, Args { topic, payload }: Args) -> Result<(), Failure> {
    let emitted = common.client().await?.emit(&topic, payload).await?;
    let (runs, errors) = (emitted.runs(), emitted.errors());
    let printed = if common.json {
        let runs: Vec<_> = runs.iter().map(|(job, id)| fire::view(job, *id)).collect();
        text::print_json(&runs)
    } else if runs.is_empty() {
        Ok(())
    } else {
        text::print_table(runs.iter().map(|(job, id)| [job.clone(), id.to_string()]))
    };
    // Before `printed` is judged: a closed pipe must not hide a job that was missed.
    if !errors.is_empty() {
        errors
            .iter()
            .for_each(|error| text::note(&format!("error: {error}")));
        let missed = text::count(errors.len(), "job");
        return Err(Failure::Failed(format!("{missed} did not get the event")));
    }
    if runs.is_empty() {
        text::note(&format!("No job wants this event of the topic {topic:?}."));
    }
    Ok(printed?)
}
