//! Ends a round, and has the history checker judge it.

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tickonce::limits::PAGE;
use tickonce::{Client, Job, Run, RunFilter, Store, TaskState, Timestamp};
use tickonce_testkit::history::{
    self, Attempt, History, Lane, Lock, Observed, Recorded, Rule, Scope, State, Time,
};

use crate::duty;
use crate::journal::name_of;
use crate::node::ENOUGH;
use crate::round::{PATIENCE, POLL, Round};
use crate::tally::Tally;
use crate::workload::{Declared, LANE, NODES, WORKERS, subject};

/// How many jobs are asked about at once.
const AT_ONCE: usize = 4;
/// For the store of a round that broke off, which may be down.
const LAST_LOOK: Duration = Duration::from_secs(15);

fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.expect("cannot make a runtime").block_on(work)
}

/// Lets all runs end and the alert tell of them, and shuts the workers and nodes down.
pub(crate) fn finish(round: &mut Round) {
    let (ended, workload) = (round.clock.now(), round.workload);
    if workload.setup.holds_jobs() {
        std::fs::write(round.folder.join(ENOUGH), "").expect("cannot make a file");
        round.wait("the last tasks to be added", |round| {
            round.nodes[..NODES.len()]
                .iter()
                .all(|node| node.has_added_all())
        });
        let (url, _proxies) = round.site.route();
        let runs = block_on(async {
            let client = connect(&url).await;
            wind_up(&client, &workload.jobs(), ended).await;
            all_runs(&client).await
        });
        let undone = duty::undone(&runs, &workload.alerted());
        // What is still untold then is found again when the round is judged.
        round.holds_in_time(|round| {
            workload.setup.is_lossy() || duty::untold(&undone, &round.seen.told).next().is_none()
        });
    }
    round.ended = Some(ended);
    round.note("all runs are final");
    for node in round.nodes.iter_mut().rev() {
        node.shut_down(&mut round.seen);
    }
}

/// Only a round that has ended can be held to the second promise.
fn judge_duty(round: &mut Round, runs: &[Run]) {
    let undone = duty::undone(runs, &round.workload.alerted());
    round.tally.undone = undone.len() as u64;
    for violation in
        duty::untold(&undone, &round.seen.told).chain(duty::dropped(&round.seen.added, runs))
    {
        round.tally.add_violation(&violation);
    }
}

/// Judges all that there is, however far the round got.
pub(crate) fn conclude(mut round: Round) -> Tally {
    for node in round.nodes.iter_mut().filter(|node| node.has_lived()) {
        node.abandon(&mut round.seen);
        round.tally.losses_told += node.logged("the store has lost") as u64;
    }
    if let Some(calm) = round.calm.last_mut() {
        calm.end = calm.end.min(round.clock.now());
    }
    let runs = read_history(&mut round);
    if let Some(runs) = runs.as_ref().filter(|_| round.ended.is_some()) {
        judge_duty(&mut round, runs);
    }
    round.tally.tasks = round.seen.added.len() as u64;
    let recorded = runs.map(|runs| Vec::from_iter(runs.iter().map(record)));
    let (jobs, has_history) = (round.workload.jobs(), recorded.is_some());
    let began = round.calm.first().map_or(Time::MAX, |calm| calm.start);

    let mut spans = HashMap::<&str, (Time, Time)>::new();
    for Recorded { attempt, span, .. } in recorded.iter().flatten() {
        let last = span.map_or(attempt.due, |span| span.1);
        let span = spans.entry(&attempt.job).or_insert((attempt.due, last));
        *span = (span.0.min(attempt.due), span.1.max(last));
    }
    let dues = |declared: &Declared| {
        let period = declared.period.filter(|_| has_history)?.as_micros() as Time;
        let span = spans.get(subject(declared.job.name()));
        // Of a round that broke off, only a gap in what is on record can be known.
        let last = round.ended.or(span.map(|span| span.1))?;
        // A job is stored before any node is up, so it is due within a period of that.
        let latest = match declared.is_cron {
            true => (began / period).saturating_add(1).saturating_mul(period),
            false => began.saturating_add(period),
        };
        let first = span.map_or(latest, |span| span.0.min(latest));
        Some((first..=last).step_by(period as usize))
    };
    let job = |declared: &Declared| history::Job {
        name: subject(declared.job.name()).into(),
        dues: dues(declared).into_iter().flatten().collect(),
        exclusive: Some(Scope::Cluster),
        prompt: false,
    };
    let locks = round.workload.contests().into_iter().map(|contest| Lock {
        name: contest.lock,
        limit: contest.limit as usize,
    });
    let mut history = History {
        jobs: jobs.iter().map(job).collect(),
        lanes: vec![Lane {
            name: LANE.0.into(),
            limit: LANE.1 as usize,
            scope: Scope::Cluster,
        }],
        locks: locks.collect(),
        observed: round.seen.runs,
        recorded: recorded.unwrap_or_default(),
        holds: round.seen.holds,
        calm: round.calm,
        bound: PATIENCE.as_micros() as Time,
        unfinished: round.ended.is_none(),
        ..History::default()
    };
    let in_lane = jobs.iter().filter(|declared| declared.in_lane);
    let in_lane: HashSet<&str> = in_lane.map(|declared| declared.job.name()).collect();
    for run in &mut history.observed {
        run.lane = in_lane.contains(&*run.attempt.job).then(|| LANE.0.into());
        if !round.workload.setup.holds_jobs() {
            // Each node numbers its runs by itself.
            run.run.push_str(&run.node);
        }
    }
    let takeovers = (round.absences.iter())
        .filter_map(|absence| absence.takeover(&history, &round.seen.pulses, round.workload));
    round.tally.takeovers = takeovers.collect();
    count(&history, has_history, round.tally)
}

fn read_history(round: &mut Round) -> Option<Vec<Run>> {
    if !round.workload.setup.holds_jobs() {
        return None;
    }
    let patience = if round.tally.broke_off {
        LAST_LOOK
    } else {
        PATIENCE
    };
    let read = catch_unwind(AssertUnwindSafe(|| {
        let (url, _proxies) = round.site.route();
        block_on(async {
            let client = tokio::time::timeout(patience, connect(&url)).await;
            all_runs(&client.expect("the store does not answer")).await
        })
    }));
    round.tally.broke_off |= read.is_err();
    round.note(
        read.as_ref()
            .map_or("the history cannot be read", |_| "the history is read"),
    );
    read.ok()
}

fn count(history: &History, has_history: bool, mut tally: Tally) -> Tally {
    let mut starts = HashMap::<&Attempt, u64>::new();
    for Observed { attempt, .. } in &history.observed {
        *starts.entry(attempt).or_default() += 1;
    }
    let is_first = |attempt: &&&Attempt| {
        (attempt.shard, attempt.number) == (0, 1) && !attempt.job.contains('/')
    };
    tally.firings = starts.keys().filter(is_first).count() as u64;
    let known = history.jobs.iter().filter(|job| !job.dues.is_empty());
    let known: HashSet<&str> = known.map(|job| &*job.name).collect();
    let is_checked = |attempt: &&&Attempt| known.contains(&*attempt.job);
    tally.checked = starts.keys().filter(is_first).filter(is_checked).count() as u64;
    tally.repeated = starts.values().filter(|starts| **starts > 1).count() as u64;
    let in_workers = history
        .observed
        .iter()
        .filter(|run| WORKERS.contains(&&*run.node));
    tally.runs_in_workers = in_workers.count() as u64;
    tally.grants = history.holds.len() as u64;
    for run in &history.recorded {
        tally.lost += u64::from(run.state == State::Lost);
        if run.state == State::Skipped {
            tally.skipped += run.span.map_or(1, |span| span.0);
        }
    }
    for violation in history.check() {
        if has_history || violation.rule != Rule::Agreement {
            tally.add_violation(&violation);
        }
    }
    tally
}

async fn connect(url: &str) -> Client {
    Client::new(eventually("the store", async || Store::connect(url).await.ok()).await)
}

/// Ends every schedule at `end`, and waits until no run is left.
async fn wind_up(client: &Client, jobs: &[Declared], end: Time) {
    let end = Timestamp::from_microsecond(end).expect("a time of today");
    let names = || stream::iter(jobs).map(|declared| declared.job.name());
    let finish = async |name: &str| {
        let edit = async || client.edit(name, |job: Job| Ok(job.end(end))).await.ok();
        eventually(&format!("the edit of {name}"), edit).await;
    };
    names().for_each_concurrent(AT_ONCE, finish).await;
    let settle = async |name: &str| {
        let idle = async || {
            let job = client.job(name).await.ok()??;
            (job.next().is_none() && job.running() + job.pending() == 0).then_some(())
        };
        eventually(&format!("the last run of {name}"), idle).await;
    };
    names().for_each_concurrent(AT_ONCE, settle).await;
    let is_idle = async || {
        let handlers = client.task_handlers().await.ok()?;
        let live = [TaskState::Scheduled, TaskState::Pending, TaskState::Running];
        (handlers
            .iter()
            .all(|handler| live.iter().all(|state| handler.count(*state) == 0)))
        .then_some(())
    };
    eventually("the last task", is_idle).await;
}

/// Asks until there is an answer: a starved store may time out.
async fn eventually<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let asking = async {
        loop {
            match ask().await {
                Some(answer) => return answer,
                None => tokio::time::sleep(POLL).await,
            }
        }
    };
    let answer = tokio::time::timeout(PATIENCE, asking).await;
    answer.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

async fn all_runs(client: &Client) -> Vec<Run> {
    let mut all = Vec::new();
    for filter in [RunFilter::new(), RunFilter::new().tasks()] {
        let mut filter = filter.limit(PAGE);
        loop {
            let page = eventually("the history", async || client.runs(&filter).await.ok()).await;
            let Some(last) = page.last() else { break };
            filter = filter.before(last.id());
            all.extend(page);
        }
    }
    all
}

fn record(run: &Run) -> Recorded {
    let micros = |time: Timestamp| time.as_microsecond();
    Recorded {
        run: run.id().to_string(),
        attempt: Attempt {
            job: name_of(run.job(), run.task()),
            request: None,
            due: micros(run.due()),
            shard: run.shard(),
            number: run.attempt(),
        },
        span: (run.firings() > 1).then(|| (run.firings(), micros(run.last_due()))),
        shards: run.shards(),
        state: State::named(&run.state().to_string()).expect("a state that the checker knows"),
        reason: run.reason().map(String::from),
        node: run.node().map(String::from),
        token: run.token(),
        started: run.started().map(micros),
        finished: run.finished().map(micros),
    }
}
