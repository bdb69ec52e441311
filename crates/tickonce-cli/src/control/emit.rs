//! `tickonce emit`.

use serde_json::Value;

use super::parse_json;
use crate::api::answers::NewRun;
use crate::api::{self, Call, Refusal, segment};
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
    /// For a day, the same user's emit with this key fires no job twice [default: a new one, which a failure prints]
    #[arg(long, value_name = "KEY", value_parser = key)]
    idempotency_key: Option<String>,
}

fn key(text: &str) -> Result<String, &'static str> {
    match text.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(text.into()),
        false => Err("a key is printable ASCII, with no space"),
    }
}

pub(crate) async fn run(common: &Common, args: Args) -> Result<(), Failure> {
    let (topic, key) = (
        args.topic,
        args.idempotency_key.unwrap_or_else(api::new_key),
    );
    let again = format!("emit it again with --idempotency-key {key}, and no job gets it twice");
    // After these two the event may have been stored.
    let advise = |refusal| {
        Refusal::advise("foreign", &again)(Refusal::advise("unavailable", &again)(refusal))
    };
    let call = Call::post(format!("events/{}", segment(&topic)), args.payload).with_key(key);
    let (answer, refusal) = (common.api().await?.answer(&call).await).map_err(advise)?;
    // Some jobs may have got it although others have not.
    if let Some(refusal) = refusal.filter(|_| answer["runs"].is_null()) {
        return Err(advise(refusal).into());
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
        return Err(Failure::Failed(format!(
            "{missed} did not get the event; {again}"
        )));
    }
    if runs.is_empty() {
        text::note(&format!("No job wants this event of the topic {topic:?}."));
    }
    Ok(printed?)
}
