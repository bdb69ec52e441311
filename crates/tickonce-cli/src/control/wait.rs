//! Waiting for a firing's outcome, or for nodes to have nothing running.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;
use tickonce::RunState;
use tickonce::limits::PAGE;

use crate::api::answers::{Job, Node, Run, RunDetail};
use crate::api::{self, Api, Call, Refusal};
use crate::common::Common;
use crate::failure::Failure;
use crate::inspect::output::{Printer, Reader};
use crate::text;

const POLL: Duration = Duration::from_millis(250);
/// How long an outage is waited out.
const PATIENCE: Duration = Duration::from_secs(600);

/// Calls `look` until it gives something.
pub(crate) async fn poll<T>(
    mut look: impl AsyncFnMut() -> Result<Option<T>, Refusal>,
) -> Result<T, Failure> {
    let mut outage = None;
    loop {
        match look().await {
            Ok(Some(found)) => return Ok(found),
            Ok(None) => outage = None,
            // A proxy answers in its own way while the node behind it is away.
            Err(refusal) if !refusal.is("unavailable") && !refusal.is("foreign") => {
                return Err(refusal.into());
            }
            Err(refusal) => {
                let began: &Instant = outage.get_or_insert_with(|| {
                    text::note(&format!(
                        "warning: {}; trying again for up to 10 minutes",
                        refusal.message
                    ));
                    Instant::now()
                });
                if began.elapsed() > PATIENCE {
                    return Err(Failure::Failed(format!(
                        "{}; the outcome is not known",
                        refusal.message
                    )));
                }
            }
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Prints the output of a firing's runs, one run after another.
struct Follower {
    printer: Printer,
    readers: HashMap<String, Reader>,
    /// The last cause of a wait that was printed.
    told: Option<&'static str>,
}

impl Follower {
    /// Says why the firing waits, once for each cause.
    async fn explain_wait(&mut self, api: &Api, firing: &RunDetail) {
        let in_state = |state| firing.attempts.iter().find(|run| run.state == state);
        if let (Some(run), None) = (in_state(RunState::Pending), in_state(RunState::Running))
            && let Some(job) = &firing.present_job
            && let Ok(job) = api.job::<Job>(job).await
            && let Some(cause) = held_by(&job, run)
            && self.told.replace(cause) != Some(cause)
        {
            self.printer
                .note(&format!("Run {} waits: {cause}.", run.id));
        }
    }

    /// Says whether all that they have written is printed.
    async fn catch_up(&mut self, api: &Api, runs: &[Run]) -> Result<bool, Refusal> {
        for (at, run) in runs
            .iter()
            .enumerate()
            .filter(|(_, run)| run.started.is_some())
        {
            let reader = self.readers.entry(run.id.clone()).or_insert_with(|| {
                if let Some(before) = runs[..at]
                    .iter()
                    .rfind(|other| other.shard() == run.shard())
                {
                    self.printer.note(&format!(
                        "Attempt {} follows one that ended as {}",
                        run.attempt,
                        before.state_and_reason()
                    ));
                }
                run.shard()
                    .into_iter()
                    .for_each(|shard| self.printer.note(&format!("Shard {shard}:")));
                Reader::new(&run.id)
            });
            if !reader.catch_up(api, &mut self.printer).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// What keeps a pending run from starting, if it may be for long.
fn held_by(job: &Job, run: &Run) -> Option<&'static str> {
    let causes = [
        (job.in_maintenance, "a maintenance holds all runs"),
        (
            job.paused && run.attempt > 1,
            "a paused job is not retried until it is resumed",
        ),
        (job.unattended, "no live node can run the job"),
        (
            job.running > 0 && run.due < Timestamp::now() - Duration::from_secs(2),
            "another run of the job has not ended",
        ),
    ];
    causes
        .into_iter()
        .find_map(|(holds, cause)| holds.then_some(cause))
}

/// A reader that has seen enough, as `head` has, changes nothing: the status is the firing's.
pub(super) async fn for_firing(common: &Common, api: &Api, id: &str) -> Result<(), Failure> {
    let printer = if common.json {
        Printer::new(io::stderr())
    } else {
        Printer::new(io::stdout())
    };
    let mut follower = Follower {
        printer,
        readers: HashMap::new(),
        told: None,
    };
    let (answer, outcome) = poll(async || {
        let answer: Value = api.run(id).await?;
        let firing: RunDetail = api::read(&answer)?;
        // A task that is retried keeps its earlier attempts.
        let own = firing
            .attempts
            .iter()
            .position(|run| run.id == id)
            .unwrap_or(0);
        let is_printed = follower.catch_up(api, &firing.attempts[own..]).await?;
        follower.explain_wait(api, &firing).await;
        Ok(firing
            .outcome
            .filter(|_| is_printed)
            .map(|outcome| (answer, outcome)))
    })
    .await?;
    let mut printed = follower.printer.finish();
    if common.json {
        printed = text::print_json(&answer["outcome"]);
    }
    if outcome.state != RunState::Succeeded {
        let own = outcome
            .exit_status
            .filter(|_| outcome.state == RunState::Failed);
        let status = own
            .and_then(|status| u8::try_from(status).ok())
            .unwrap_or(1)
            .max(1);
        return Err(Failure::Run(
            status,
            format!(
                "run {} ended as {}{}",
                outcome.id,
                outcome.state_and_reason(),
                outcome
                    .cancel_note
                    .as_ref()
                    .map(|note| format!(", {note}"))
                    .unwrap_or_default()
            ),
        ));
    }
    Ok(printed?)
}

/// Until the nodes of this name, or else all, have said that they start nothing, and have nothing running.
pub(crate) async fn until_idle(api: &Api, name: Option<&str>) -> Result<(), Failure> {
    let mut told = None;
    let is_ordered = poll(async || {
        let is_ordered = match name {
            Some(name) => api
                .items(Call::get("drains"))
                .await?
                .iter()
                .any(|drain| drain["node"] == name),
            None => !api.call::<Value>(Call::get("maintenance")).await?["maintenance"].is_null(),
        };
        if !is_ordered {
            return Ok(Some(false));
        }
        // The nodes first: once one has said so, its runs only become fewer.
        let nodes: Vec<Node> =
            api::read(&api.list(Call::get("nodes"), usize::MAX).await?.0.into())?;
        let unheld = nodes
            .iter()
            .find(|node| !node.held && name.is_none_or(|name| name == node.name));
        let mut obstacle = unheld.map(|node| format!("node {:?} to stop starting runs", node.name));
        for (state, tasks) in [
            ("running", false),
            ("running", true),
            ("stuck", false),
            ("stuck", true),
        ] {
            if obstacle.is_some() {
                break;
            }
            let call = Call::get("runs")
                .with("state", Some(state))
                .with("tasks", Some(tasks))
                .with("node", name);
            let runs: Vec<Run> = api::read(&api.list(call, PAGE).await?.0.into())?;
            // With no node left, nobody would record a dead node's run as lost.
            let mut of_live_nodes = runs.iter().filter(|run| {
                nodes
                    .iter()
                    .any(|node| Some(&node.name) == run.node.as_ref())
            });
            obstacle = of_live_nodes
                .next()
                .map(|run| format!("run {} of {:?}", run.id, run.job));
        }
        if let Some(obstacle) = obstacle.as_ref().filter(|_| obstacle != told) {
            text::note(&format!("Waiting for {obstacle}."));
        }
        told = obstacle;
        Ok(told.is_none().then_some(true))
    })
    .await?;
    match is_ordered {
        true => Ok(()),
        false => Err(Failure::Failed(
            "runs may start again, since the drain or the maintenance has ended meanwhile".into(),
        )),
    }
}
