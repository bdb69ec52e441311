//! `tickonce emit`.

use serde_json::Value;

use super::parse_json;
use crate::api::answers::NewRun;
use crate::api::{self, Call, segment};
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
    let (answer, refusal) = common
        .api()
        .await?
        .answer(&Call::fire(format!("events/{}", segment(&topic)), payload))
        .await?;
    // Some jobs may have got it although others have not.
    if let Some(refusal) = refusal.filter(|_| answer["runs"].is_null()) {
        return Err(refusal.into());
    }
    let (runs, errors): (Vec<NewRun>, Vec<String>) =
        (api::read(&answer["runs"])?, api::read(&answer["errors"])?);
    let printed = if common.json {
        text::print_json(&answer["runs"])
    } else if runs.is_empty() {
        Ok(())
    } else {
        text::print_table(runs.iter().map(|run| [run.job.clone(), run.id.clone()]))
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
