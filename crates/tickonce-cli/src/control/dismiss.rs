//! `tickonce jobs dismiss`, `runs dismiss` and `nodes dismiss`.

use serde_json::{Value, json};
use tickonce::RunId;

use super::confirm;
use crate::api::answers::{Job, RunDetail};
use crate::api::{Api, Call, Refusal, segment};
use crate::common::Common;
use crate::failure::Failure;
use crate::text;

pub(super) async fn job(common: &Common, name: &str) -> Result<(), Failure> {
    let api = common.api().await?;
    let before: Job = api.job(name).await?;
    let after: Job = api
        .call(Call::post(format!("jobs/{}/dismiss", segment(name)), None))
        .await?;
    for trouble in after.open_troubles() {
        text::note(&format!(
            "warning: job {name:?} still has the trouble `{}`: {}",
            trouble.kind, trouble.cause
        ));
    }
    confirm(common, name, result(&before, &after))
}

pub(crate) async fn run(common: &Common, api: &Api, id: RunId) -> Result<(), Failure> {
    let run: RunDetail = api.run(id).await.map_err(Refusal::advise(
        "not_found",
        "`tickonce runs list` shows the ids",
    ))?;
    let before = match &run.present_job {
        Some(name) => Some(api.job::<Job>(name).await?),
        None => None,
    };
    api.call::<Value>(Call::post(format!("runs/{id}/dismiss"), None))
        .await?;
    let result = match before {
        Some(before) => result(&before, &api.job(&before.name).await?),
        None => "dismissed",
    };
    text::print_result(
        common.json,
        &json!({ "id": id, "result": result }),
        format!("{result} run {id}"),
    )
}

pub(crate) async fn node(common: &Common, api: &Api, name: &str) -> Result<(), Failure> {
    let answer: Value = api
        .call(Call::post(format!("nodes/{}/dismiss", segment(name)), None))
        .await?;
    if answer["dismissed"] != true {
        return Err(Failure::Failed(format!(
            "no node {name:?} has died or found writes lost; `tickonce nodes troubles` shows those that have"
        )));
    }
    text::print_result(
        common.json,
        &json!({ "name": name, "result": "dismissed" }),
        format!("dismissed the trouble of node {name:?}"),
    )
}

fn result(before: &Job, after: &Job) -> &'static str {
    let counts =
        |job: &Job| Vec::from_iter(job.open_troubles().map(|one| (one.kind.clone(), one.count)));
    match counts(before) == counts(after) {
        true => "unchanged",
        false => "dismissed",
    }
}
