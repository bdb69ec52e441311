//! The jobs and locks that every node works on.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tickonce::{Job, JobLock, Misfire, Overlap, Retry, Schedule};

use crate::setup::Setup;

pub(crate) const NODES: [&str; 3] = ["a", "b", "c"];
/// In leases: more than one, so that such work ends in time only if it is stopped.
const LONG: f64 = 2.5;
pub(crate) const LANE: (&str, u32) = ("narrow", 2);
/// How the names begin of the jobs that time a takeover.
pub(crate) const PROBE: &str = "probe-";
/// Enough for each node to be running one, most of the time.
const PROBES: u32 = 6;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Workload {
    pub(crate) setup: Setup,
    /// How many jobs fire each second beside the others.
    pub(crate) load: u32,
    /// All other times are in proportion to it.
    pub(crate) lease: Duration,
}

pub(crate) struct Task {
    pub(crate) job: Job,
    /// Between its due times, unless it has a fixed delay.
    pub(crate) period: Option<Duration>,
    /// Whether they are the clock's whole periods, rather than counted from its creation.
    pub(crate) is_cron: bool,
    pub(crate) lasts: Duration,
    /// The one node that declares it, if not all do.
    pub(crate) node: Option<&'static str>,
    pub(crate) in_lane: bool,
    /// Whether a round waits for it to go on after each fault.
    pub(crate) is_watched: bool,
}

pub(crate) struct Contest {
    pub(crate) lock: String,
    pub(crate) limit: u32,
    pub(crate) lasts: Duration,
    /// The one node that asks for it, if not all do.
    pub(crate) node: Option<&'static str>,
    /// Whether to stand in line, or else to try now and then.
    pub(crate) waits: bool,
    pub(crate) shedlock: bool,
}

/// The lock that jobs take around their runs.
pub(crate) const JOBS_LOCK: &str = "lock/jobs";

/// The lock that a node never lets go of, so that its loss shows a fault at work.
pub(crate) fn own_lock(node: &str) -> String {
    format!("lock/own-{node}")
}

impl Workload {
    /// So many leases, in whole milliseconds.
    pub(crate) fn leases(&self, count: f64) -> Duration {
        Duration::from_millis(self.lease.mul_f64(count).as_millis() as u64)
    }

    /// How often the architecture says that a node polls.
    pub(crate) fn poll(&self) -> Duration {
        (self.lease / 8).min(SECOND / 2)
    }

    /// How long a node rests between two pulses.
    pub(crate) fn pulse(&self) -> Duration {
        self.poll() / 2
    }

    pub(crate) fn tasks(&self) -> Vec<Task> {
        let mut tasks = vec![self.task("long", 0.5, LONG, |job| job)];
        tasks.extend(NODES.map(|node| Task {
            node: Some(node),
            ..self.task(&format!("own-{node}"), 0.5, 0.0, |job| job)
        }));
        let lock = |job: Job| job.lock(JobLock::new(JOBS_LOCK).ttl(self.lease));
        tasks.extend((0..2).map(|n| Task {
            is_watched: false,
            ..self.task(&format!("locked-{n}"), 1.0, 0.2, lock)
        }));
        if !self.setup.holds_jobs() {
            return tasks;
        }
        tasks.extend(self.load());
        // The next firing is always waiting, so it starts as soon as the job is free.
        let queue = |job: Job| job.overlap(Overlap::Queue);
        tasks.extend((0..PROBES).map(|n| self.task(&format!("{PROBE}{n}"), 0.5, 1.0, queue)));
        let retry = Retry::attempts(3).backoff(self.leases(0.05)).lost(true);
        tasks.extend([
            self.task("queue", 0.5, 0.6, queue),
            self.task("replace", 1.0, LONG, |job| job.overlap(Overlap::Replace)),
            self.task("catch-up", 0.5, 0.0, |job| job.misfire(Misfire::CatchUp)),
            self.task("retry", 1.0, 0.1, |job| job.retry(retry)),
            self.task("shards", 1.0, 0.1, |job| job.shards(3)),
        ]);
        tasks.extend((0..=LANE.1).map(|n| Task {
            in_lane: true,
            ..self.task(&format!("lane-{n}"), 1.0, 0.3, |job| job.lane(LANE.0))
        }));
        tasks
    }

    /// Cron jobs, rates and a few delays. Half of them catch up on what a fault has cost.
    fn load(&self) -> impl Iterator<Item = Task> {
        let cron = Schedule::cron("* * * * * *").expect("it is well formed");
        (0..self.load).map(move |n| {
            // A commit costs far more than a firing in it, and two cores must carry every store.
            let phase = SECOND * (n % 4) / 4;
            let (kind, schedule) = match n % 9 {
                0..4 => ("cron", cron.clone()),
                4..8 => ("rate", Schedule::every(SECOND).initial_delay(phase)),
                _ => ("delay", Schedule::delay(SECOND)),
            };
            let job = Job::new(format!("{kind}-{n}"), schedule);
            Task {
                job: match n % 2 {
                    0 => job.misfire(Misfire::CatchUp).catch_up_limit(100),
                    _ => job,
                },
                period: (kind != "delay").then_some(SECOND),
                is_cron: kind == "cron",
                lasts: Duration::ZERO,
                node: None,
                in_lane: false,
                is_watched: false,
            }
        })
    }

    fn task(&self, name: &str, period: f64, lasts: f64, with: impl FnOnce(Job) -> Job) -> Task {
        let period = self.leases(period);
        Task {
            job: with(Job::new(name, Schedule::every(period)).grace(self.leases(0.25))),
            period: Some(period),
            is_cron: false,
            lasts: self.leases(lasts),
            node: None,
            in_lane: false,
            is_watched: true,
        }
    }

    pub(crate) fn contests(&self) -> Vec<Contest> {
        let contest = |lock: &str, lasts| Contest {
            lock: format!("lock/{lock}"),
            limit: 1,
            lasts: self.leases(lasts),
            node: None,
            waits: false,
            shedlock: false,
        };
        let mut contests = vec![
            contest("long", LONG),
            Contest {
                waits: true,
                ..contest("brief", 0.15)
            },
            Contest {
                limit: 2,
                ..contest("pair", LONG)
            },
        ];
        contests.extend(NODES.map(|node| Contest {
            lock: own_lock(node),
            node: Some(node),
            ..contest("", 1e6)
        }));
        // SQLite has no such layout, and ZooKeeper's goes by the clients' clocks.
        if !matches!(self.setup, Setup::Sqlite | Setup::Zookeeper) {
            contests.push(Contest {
                shedlock: true,
                ..contest("shedlock", LONG)
            });
        }
        contests
    }

    /// The jobs and locks that must go on while these nodes are well.
    pub(crate) fn watched(&self, is_well: impl Fn(&str) -> bool) -> Vec<String> {
        let tasks = self.tasks().into_iter().filter(|task| task.is_watched);
        let jobs = tasks.map(|task| (task.job.name().to_owned(), task.node));
        let locks = self.contests().into_iter();
        jobs.chain(locks.map(|contest| (contest.lock, contest.node)))
            .filter(|(_, node)| node.is_none_or(&is_well))
            .map(|(name, _)| name)
            .chain([JOBS_LOCK.into()])
            .collect()
    }
}
