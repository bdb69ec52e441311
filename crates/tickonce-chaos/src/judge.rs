//! Ends a round, and has the history checker judge it.

use std::collections::{HashMap, HashSet};

use futures_util::{StreamExt, stream};
use tickonce::{Client, Job, Run, RunFilter, Store, Timestamp};
use tickonce_testkit::history::{
    self, Attempt, History, Lane, Lock, Observed, Recorded, Rule, Scope, State, Time,
};

use crate::round::{PATIENCE, POLL, Round};
use crate::tally::Tally;
use crate::workload::{LANE, Task};

const PAGE: usize = 1000;
/// How many jobs are asked about at once.
const AT_ONCE: usize = 4;

pub(crate) fn conclude(mut round: Round) -> Tally {
    let (tasks, holds_jobs) = (round.workload.tasks(), round.workload.setup.holds_jobs());
    let (began, ended) = (round.calm[0].start, round.clock.now());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime.expect("cannot make a runtime");
    let (url, _proxies) = round.site.route();

    let client = holds_jobs.then(|| runtime.block_on(wind_up(&url, &tasks, ended)));
    round.note("all runs are final");
    for node in &mut round.nodes {
        node.shut_down(&mut round.seen);
    }
    let recorded = client.map(|client| runtime.block_on(recorded(&client)));
    round.note("the history is read");

    let mut first = HashMap::<&str, Time>::new();
    for Recorded { attempt, .. } in recorded.iter().flatten() {
        let first = first.entry(&attempt.job).or_insert(attempt.due);
        *first = attempt.due.min(*first);
    }
    let job = |task: &Task| {
        // A rate begins when it is first stored, which is before any node is up.
        let first = first
            .get(task.job.name())
            .map_or(began, |first| began.min(*first));
        let period = task.period.filter(|_| holds_jobs);
        let dues = period.map(|period| (first..=ended).step_by(period.as_micros() as usize));
        history::Job {
            name: task.job.name().into(),
            dues: dues.into_iter().flatten().collect(),
            exclusive: Some(Scope::Cluster),
            prompt: false,
        }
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
        ..History::default()
    };
    let in_lane = tasks.iter().filter(|task| task.in_lane);
    let in_lane: HashSet<&str> = in_lane.map(|task| task.job.name()).collect();
    for run in &mut history.observed {
        run.lane = in_lane.contains(&*run.attempt.job).then(|| LANE.0.into());
        if !holds_jobs {
            // Each node numbers its runs by itself.
            run.run.push_str(&run.node);
        }
    }
    count(&history, holds_jobs, round.tally)
}

fn count(history: &History, holds_jobs: bool, mut tally: Tally) -> Tally {
    let mut starts = HashMap::<&Attempt, u64>::new();
    for Observed { attempt, .. } in &history.observed {
        *starts.entry(attempt).or_default() += 1;
    }
    let is_first = |attempt: &&&Attempt| (attempt.shard, attempt.number) == (0, 1);
    tally.firings = starts.keys().filter(is_first).count() as u64;
    tally.repeated = starts.values().filter(|starts| **starts > 1).count() as u64;
    tally.grants = history.holds.len() as u64;
    for run in &history.recorded {
        tally.lost += u64::from(run.state == State::Lost);
        if run.state == State::Skipped {
            tally.skipped += run.span.map_or(1, |span| span.0);
        }
    }
    for violation in history.check() {
        // A store that holds locks only has no history to agree with.
        if holds_jobs || violation.rule != Rule::Agreement {
            tally.add_violation(&violation);
        }
    }
    tally.rounds = 1;
    tally
}

/// Ends every schedule at `end`, and waits until no run is left.
async fn wind_up(url: &str, tasks: &[Task], end: Time) -> Client {
    let store = eventually("the store", async || Store::connect(url).await.ok()).await;
    let client = Client::new(store);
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
    client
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
