//! Ends a round, and has the history checker judge it.

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tickonce::limits::PAGE;
use tickonce::{Client, Job, Run, RunFilter, Store, Timestamp};
use tickonce_testkit::history::{
    self, Attempt, History, Lane, Lock, Observed, Recorded, Rule, Scope, State, Time,
};

use crate::round::{PATIENCE, POLL, Round};
use crate::tally::Tally;
use crate::workload::{LANE, Task};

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

/// Lets all runs end, and shuts the nodes down.
pub(crate) fn finish(round: &mut Round) {
    let ended = round.clock.now();
    if round.workload.setup.holds_jobs() {
        let (url, _proxies) = round.site.route();
        block_on(wind_up(&url, &round.workload.tasks(), ended));
    }
    round.ended = Some(ended);
    round.note("all runs are final");
    for node in &mut round.nodes {
        node.shut_down(&mut round.seen);
    }
}

/// Judges all that there is, however far the round got.
pub(crate) fn conclude(mut round: Round) -> Tally {
    for node in &mut round.nodes {
        node.abandon(&mut round.seen);
        round.tally.losses_told += node.logged("the store has lost") as u64;
    }
    if let Some(calm) = round.calm.last_mut() {
        calm.end = calm.end.min(round.clock.now());
    }
    let recorded = read_history(&mut round);
    let (tasks, has_history) = (round.workload.tasks(), recorded.is_some());
    let began = round.calm.first().map_or(Time::MAX, |calm| calm.start);

    let mut spans = HashMap::<&str, (Time, Time)>::new();
    for Recorded { attempt, span, .. } in recorded.iter().flatten() {
        let last = span.map_or(attempt.due, |span| span.1);
        let span = spans.entry(&attempt.job).or_insert((attempt.due, last));
        *span = (span.0.min(attempt.due), span.1.max(last));
    }
    let dues = |task: &Task| {
        let period = task.period.filter(|_| has_history)?.as_micros() as Time;
        let span = spans.get(task.job.name());
        // Of a round that broke off, only a gap in what is on record can be known.
        let last = round.ended.or(span.map(|span| span.1))?;
        // A job is stored before any node is up, so it is due within a period of that.
        let latest = match task.is_cron {
            true => (began / period).saturating_add(1).saturating_mul(period),
            false => began.saturating_add(period),
        };
        let first = span.map_or(latest, |span| span.0.min(latest));
        Some((first..=last).step_by(period as usize))
    };
    let job = |task: &Task| history::Job {
        name: task.job.name().into(),
        dues: dues(task).into_iter().flatten().collect(),
        exclusive: Some(Scope::Cluster),
        prompt: false,
    };
    let locks = round.workload.contests().into_iter().map(|contest| Lock {
        name: contest.lock,
        limit: contest.limit as usize,
    });
    let mut history = History {
        jobs: tasks.iter().map(job).collect(),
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
    let in_lane = tasks.iter().filter(|task| task.in_lane);
    let in_lane: HashSet<&str> = in_lane.map(|task| task.job.name()).collect();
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

fn read_history(round: &mut Round) -> Option<Vec<Recorded>> {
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
            recorded(&client.expect("the store does not answer")).await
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
    let is_first = |attempt: &&&Attempt| (attempt.shard, attempt.number) == (0, 1);
    tally.firings = starts.keys().filter(is_first).count() as u64;
    let known = history.jobs.iter().filter(|job| !job.dues.is_empty());
    let known: HashSet<&str> = known.map(|job| &*job.name).collect();
    let is_checked = |attempt: &&&Attempt| known.contains(&*attempt.job);
    tally.checked = starts.keys().filter(is_first).filter(is_checked).count() as u64;
    tally.repeated = starts.values().filter(|starts| **starts > 1).count() as u64;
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
async fn wind_up(url: &str, tasks: &[Task], end: Time) {
    let client = connect(url).await;
    let end = Timestamp::from_microsecond(end).expect("a time of today");
    let names = || stream::iter(tasks).map(|task| task.job.name());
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

async fn recorded(client: &Client) -> Vec<Recorded> {
    let (mut all, mut filter) = (Vec::new(), RunFilter::new().limit(PAGE));
    loop {
        let page = eventually("the history", async || client.runs(&filter).await.ok()).await;
        let Some(last) = page.last() else { return all };
        filter = filter.before(last.id());
        all.extend(page.iter().map(record));
    }
}

fn record(run: &Run) -> Recorded {
    let micros = |time: Timestamp| time.as_microsecond();
    Recorded {
        run: run.id().to_string(),
        attempt: Attempt {
            job: run.job().into(),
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
