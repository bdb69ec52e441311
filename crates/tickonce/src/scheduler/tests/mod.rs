//! Several real nodes over a faulty link, on virtual time.

mod announcements;
#[cfg(feature = "backup")]
mod backups;
mod bursts;
mod carrying_on;
mod clock_steps;
mod control;
mod cost;
mod deletion;
mod dependents;
mod deploys;
mod edits;
mod faults;
mod handles;
mod interleavings;
mod limits;
mod locking;
mod lost_writes;
mod maintenance;
mod meetings;
mod node_start;
mod notes;
mod output;
mod races;
mod renames;
mod results;
mod resuming;
mod retention;
mod scenarios;
mod searching;
mod sharing;
mod silence;
mod spreading;
mod tasks;
mod waiting;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::store::faulty::{Link, Server};
use crate::{
    Client, Job, JobError, JobStatus, Run, RunFilter, RunState, Schedule, Scheduler,
    SchedulerBuilder, Store, TroubleKind,
};

const LEASE: Duration = Duration::from_secs(6);

fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

fn each_second(name: &str) -> Job {
    Job::new(name, Schedule::cron("* * * * * *").unwrap())
}

fn every(name: &str, period: f64) -> Job {
    Job::new(name, Schedule::every(secs(period))).handler("work")
}

fn one_shot(name: &str, after: f64) -> Job {
    Job::new(name, Schedule::once_after(secs(after))).handler("work")
}

fn on_request(name: &str) -> Job {
    Job::new(name, Schedule::on_demand()).handler("work")
}

/// A run as its own handler saw it. Times are seconds since the test began.
#[derive(Clone, Debug)]
struct Seen {
    job: String,
    payload: serde_json::Value,
    node: String,
    due: Timestamp,
    idempotency_key: String,
    token: u64,
    began: f64,
    ended: Option<f64>,
}

struct Rig {
    server: Server,
    start: Timestamp,
    origin: Instant,
    seen: Arc<Mutex<Vec<Seen>>>,
}

struct Node {
    scheduler: Scheduler,
    link: Arc<Link>,
}

struct Ending(Arc<Mutex<Vec<Seen>>>, usize, Instant);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.lock().unwrap()[self.1].ended = Some(self.2.elapsed().as_secs_f64());
    }
}

impl Rig {
    fn new() -> Self {
        Self::seeded(0)
    }

    fn seeded(seed: u64) -> Self {
        fastrand::seed(seed);
        let start = "2030-01-01T00:00:00Z".parse().unwrap();
        Self {
            server: Server::at(start),
            start,
            origin: Instant::now(),
            seen: Arc::default(),
        }
    }

    fn builder(&self, store: Store, name: &str) -> SchedulerBuilder {
        let (seen, origin) = (self.seen.clone(), self.origin);
        let builder = Scheduler::builder(store).node(name).lease(LEASE);
        builder.handler("work", move |cx| {
            let mut all = seen.lock().unwrap();
            let ending = Ending(seen.clone(), all.len(), origin);
            all.push(Seen {
                job: cx.job().into(),
                payload: cx.payload().unwrap(),
                node: cx.node().into(),
                due: cx.due(),
                idempotency_key: cx.idempotency_key(),
                token: cx.token(),
                began: origin.elapsed().as_secs_f64(),
                ended: None,
            });
            async move {
                let _ending = ending;
                let payload: serde_json::Value = cx.payload()?;
                let seconds = payload
                    .get("seconds")
                    .unwrap_or(&payload)
                    .as_f64()
                    .unwrap_or(0.0);
                tokio::time::sleep(secs(seconds.abs())).await;
                match seconds < 0.0 {
                    true => Err(JobError::new("on purpose")),
                    false => Ok(()),
                }
            }
        })
    }

    /// Each job works for as many seconds as its payload says, and then fails if that is negative.
    async fn node(&self, name: &str, jobs: &[Job]) -> Node {
        let (store, link) = self.server.connect();
        let jobs = jobs.iter().map(|job| job.clone().handler("work"));
        let builder = jobs.fold(self.builder(store, name), SchedulerBuilder::declare);
        let scheduler = builder.start().await.unwrap();
        Node { scheduler, link }
    }

    /// A node whose handler has the policy that `with` gives it, for its tasks.
    async fn task_node(&self, name: &str, workers: usize, with: impl Fn(Job) -> Job) -> Node {
        let (store, link) = self.server.connect();
        let builder = self.builder(store, name).workers(workers);
        let scheduler = builder
            .task_policy(with(Job::new("work", Schedule::on_demand())))
            .start()
            .await
            .unwrap();
        Node { scheduler, link }
    }

    async fn nodes<const N: usize>(&self, jobs: &[Job]) -> Vec<Node> {
        let mut nodes = Vec::new();
        for name in 0..N {
            nodes.push(self.node(&name.to_string(), jobs).await);
        }
        nodes
    }

    async fn until(&self, seconds: f64) {
        tokio::time::sleep_until(self.origin + secs(seconds)).await;
    }

    fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    /// The place among `nodes` of the one that had the latest run.
    fn last_runner(&self) -> usize {
        self.seen().last().unwrap().node.parse().unwrap()
    }

    /// The due times that ran, in seconds since the test began.
    fn dues(&self, job: &str) -> Vec<i64> {
        let seen = self.seen().into_iter().filter(|run| run.job == job);
        seen.map(|run| run.due.duration_since(self.start).as_secs())
            .collect()
    }

    fn client(&self) -> Client {
        Client::new(self.server.connect().0)
    }

    async fn status(&self, job: &str) -> JobStatus {
        self.client().job(job).await.unwrap().unwrap()
    }

    /// The job's troubles that have not ended, as the overview finds them.
    async fn troubles(&self, job: &str) -> Vec<TroubleKind> {
        let troubled = crate::JobFilter::new().only(crate::Condition::Troubled);
        let jobs = self.client().jobs(&troubled).await.unwrap();
        let ours = jobs.iter().filter(|status| status.job().name() == job);
        let open = ours
            .flat_map(JobStatus::troubles)
            .filter(|trouble| trouble.ended().is_none());
        open.map(|trouble| trouble.kind()).collect()
    }

    /// Oldest first.
    async fn history(&self, job: &str) -> Vec<Run> {
        let filter = RunFilter::new().job(job).limit(1000);
        let mut runs = self.client().runs(&filter).await.unwrap();
        runs.reverse();
        runs
    }

    async fn states(&self, job: &str) -> Vec<RunState> {
        self.history(job).await.iter().map(Run::state).collect()
    }

    /// For a job that is due each second: none started twice or beside
    /// another, tokens grew, and each second up to `last` is on record once.
    async fn assert_promises(&self, job: &str, last: i64) {
        let seen: Vec<Seen> = self
            .seen()
            .into_iter()
            .filter(|run| run.job == job)
            .collect();
        for pair in seen.windows(2) {
            assert!(
                pair[0].due < pair[1].due && pair[0].token < pair[1].token,
                "{pair:?}"
            );
            assert!(
                pair[0].ended.is_some_and(|ended| ended <= pair[1].began),
                "{pair:?}"
            );
        }
        let mut recorded = Vec::new();
        for run in self.history(job).await {
            let first = run.due().duration_since(self.start).as_secs();
            recorded.extend(first..first + run.firings() as i64);
            let ran = seen.iter().any(|seen| seen.due == run.due());
            match run.state() {
                RunState::Succeeded => assert!(ran, "{run:?}"),
                RunState::Skipped => assert!(!ran, "{run:?}"),
                state => assert!(state.is_final() || first > last, "{run:?}"),
            }
        }
        recorded.retain(|second| *second <= last);
        recorded.sort();
        assert_eq!(recorded, (1..=last).collect::<Vec<_>>());
    }
}
