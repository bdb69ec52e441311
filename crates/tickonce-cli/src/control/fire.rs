//! `tickonce jobs run`, `jobs backfill` and `runs retry`.

use serde_json::{Value, json};
use tickonce::RunId;

use super::bulk::Jobs;
use super::{parse_json, wait, warn_if_held};
use crate::api::answers::NewRun;
use crate::api::{self, Api, Call, segment};
use crate::common::Common;
use crate::failure::Failure;
use crate::{text, when};

#[derive(clap::Args)]
pub(crate) struct WaitArg {
    /// Print the output as it comes, follow retries, and exit with the firing's outcome
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    jobs: Jobs,
    /// This run's payload, in the place of the job's
    #[arg(long, value_name = "JSON", value_parser = parse_json, allow_negative_numbers = true)]
    payload: Option<Value>,
    #[command(flatten)]
    wait: WaitArg,
}

#[derive(clap::Args)]
pub(crate) struct Backfill {
    /// The job's name
    name: String,
    /// The earliest due time to run; a date is its midnight
    #[arg(long, value_name = "TIME")]
    from: String,
    /// The latest due time to run; a date is its midnight
    #[arg(long, value_name = "TIME")]
    to: String,
    #[command(flatten)]
    zone: when::Zone,
}

pub(super) async fn run(
    common: &Common,
    Run {
        jobs,
        payload,
        wait,
    }: Run,
) -> Result<(), Failure> {
    if jobs.one().is_none() && (payload.is_some() || wait.wait) {
        return Err(Failure::bad_input(
            "--payload and --wait are for one job; give its name",
        ));
    }
    let api = common.api().await?;
    if let Some(name) = jobs.one() {
        let call = Call::fire(
            format!("jobs/{}/run", segment(name)),
            payload.map(|payload| json!({ "payload_json": payload.to_string() })),
        );
        return announce(common, &api, api.call(call).await?, wait).await;
    }
    let report = jobs.act(&api, "run", json!({})).await?;
    for name in report.done() {
        warn_if_held(&api, name).await;
    }
    report.print(common, |job, id| {
        (
            json!({ "id": id, "job": job }),
            format!("{}  {job}", id.unwrap_or_default()),
        )
    })
}

pub(crate) async fn retry(
    common: &Common,
    api: &Api,
    id: RunId,
    wait: WaitArg,
) -> Result<(), Failure> {
    announce(
        common,
        api,
        api.call(Call::fire(format!("runs/{id}/retry"), None))
            .await?,
        wait,
    )
    .await
}

async fn announce(
    common: &Common,
    api: &Api,
    NewRun { id, job }: NewRun,
    WaitArg { wait }: WaitArg,
) -> Result<(), Failure> {
    warn_if_held(api, &job).await;
    if !wait {
        return text::print_result(common.json, &json!({ "id": id, "job": job }), id.clone());
    }
    text::note(&format!(
        "Waiting for run {id}. It goes on if this command is stopped."
    ));
    wait::for_firing(common, api, &id).await
}

pub(super) async fn backfill(common: &Common, args: Backfill) -> Result<(), Failure> {
    let span = json!({ "from": args.zone.time("--from", &args.from)?, "to": args.zone.time("--to", &args.to)? });
    let api = common.api().await?;
    let answer: Value = api
        .call(Call::fire(
            format!("jobs/{}/backfill", segment(&args.name)),
            span,
        ))
        .await?;
    let runs: Vec<NewRun> = api::read(&answer["runs"])?;
    match runs.is_empty() {
        true => text::note(&format!(
            "Job {:?} has no due time in that range.",
            args.name
        )),
        false => warn_if_held(&api, &args.name).await,
    }
    if common.json {
        text::print_json(&answer["runs"])?;
    } else if !runs.is_empty() {
        text::print_table(runs.into_iter().map(|run| [run.id]))?;
    }
    Ok(())
}
