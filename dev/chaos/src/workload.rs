//! The jobs, tasks and locks that the nodes and workers work on.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tickonce::{Job, JobLock, Misfire, Overlap, Retry, Schedule};

use crate::setup::Setup;

pub(crate) const NODES: [&str; 3] = ["a", "b", "c"];
pub(crate) const WORKERS: [&str; 2] = ["x", "y"];
/// In leases: more than one, so that such work ends in time only if it is stopped.
const LONG: f64 = 2.5;
pub(crate) const LANE: (&str, u32) = ("narrow", 2);
/// How the names begin of the jobs that time a takeover.
pub(crate) const PROBE: &str = "probe-";
/// Enough for each node to be running one, most of the time.
const PROBES: u32 = 6;
const SECOND: Duration = Duration::from_secs(1);
/// How the name of the job begins that each deploy renames.
const RENAMED: &str = "renamed";
/// The handler of tasks that fail every other time, and are retried when lost too.
pub(crate) const RETRIED: &str = "retried";
/// The handler of tasks that have one attempt.
pub(crate) const SINGLE: &str = "single";
/// The workers' handler of tasks.
pub(crate) const REMOTE: &str = "remote";

/// What the checker calls a job, whatever its version.
pub(crate) fn subject(job: &str) -> &str {
    if job.starts_with(RENAMED) {
        RENAMED
    } else {
        job
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Workload {
    pub(crate) setup: Setup,
    /// How many jobs fire each second beside the others.
    pub(crate) load: u32,
    /// All other times are in proportion to it.
    pub(crate) lease: Duration,
    /// How many deploys there have been.
    pub(crate) version: u32,
    pub(crate) has_workers: bool,
}

/// Who declares a job.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Nodes,
    Node(&'static str),
    Workers,
}

pub(crate) struct Declared {
    pub(crate) job: Job,
    /// Between its due times, unless it has a fixed delay or deploys change it.
    pub(crate) period: Option<Duration>,
    /// Whether they are the clock's whole periods, rather than counted from its creation.
    pub(crate) is_cron: bool,
    pub(crate) lasts: Duration,
    pub(crate) place: Place,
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

    pub(crate) fn jobs(&self) -> Vec<Declared> {
        let mut jobs = vec![self.job("long", 0.5, LONG, |job| job)];
        jobs.extend(NODES.map(|node| Declared {
            place: Place::Node(node),
            ..self.job(&format!("own-{node}"), 0.5, 0.0, |job| job)
        }));
        let lock = |job: Job| job.lock(JobLock::new(JOBS_LOCK).ttl(self.lease));
        jobs.extend((0..2).map(|n| Declared {
            is_watched: false,
            ..self.job(&format!("locked-{n}"), 1.0, 0.2, lock)
        }));
        if !self.setup.holds_jobs() {
            return jobs;
        }
        jobs.extend(self.load());
        // The next firing is always waiting, so it starts as soon as the job is free.
        let queue = |job: Job| job.overlap(Overlap::Queue);
        jobs.extend((0..PROBES).map(|n| self.job(&format!("{PROBE}{n}"), 0.5, 1.0, queue)));
        let retry = Retry::attempts(3).backoff(self.leases(0.05)).lost(true);
        jobs.extend([
            self.job("queue", 0.5, 0.6, queue),
            self.job("replace", 1.0, LONG, |job| job.overlap(Overlap::Replace)),
            self.job("catch-up", 0.5, 0.0, |job| job.misfire(Misfire::CatchUp)),
            self.job("retry", 1.0, 0.1, |job| job.retry(retry)),
            self.job("shards", 1.0, 0.1, |job| job.shards(3)),
        ]);
        jobs.extend((0..=LANE.1).map(|n| Declared {
            in_lane: true,
            ..self.job(&format!("lane-{n}"), 1.0, 0.3, |job| job.lane(LANE.0))
        }));
        jobs.extend(self.deployed());
        if self.has_workers {
            jobs.extend(
                [("remote-long", LONG), ("remote-brief", 0.1)].map(|(name, lasts)| Declared {
                    place: Place::Workers,
                    ..self.job(name, 0.5, lasts, |job| job)
                }),
            );
        }
        jobs
    }

    /// Each deploy gives one job another name, one another policy, and one another schedule.
    fn deployed(&self) -> [Declared; 3] {
        let (name, is_odd) = (
            |version: u32| format!("{RENAMED}-{version}"),
            self.version % 2 == 1,
        );
        let rename = |job: Job| match self.version {
            0 => job,
            version => job.renamed_from(name(version - 1)),
        };
        let timeout = self.leases(100.0 + f64::from(self.version));
        [
            self.job(&name(self.version), 0.5, 0.1, rename),
            self.job("new-policy", 0.5, 0.3, |job| job.timeout(timeout)),
            Declared {
                period: None,
                ..self.job("new-schedule", if is_odd { 0.7 } else { 0.4 }, 0.3, |job| {
                    job
                })
            },
        ]
    }

    /// Those that the nodes add tasks for.
    pub(crate) fn handlers(&self) -> &'static [&'static str] {
        match (self.setup.holds_jobs(), self.has_workers) {
            (false, _) => &[],
            (true, false) => &[RETRIED, SINGLE],
            (true, true) => &[RETRIED, SINGLE, REMOTE],
        }
    }

    /// The jobs and handlers that the alert covers: all but the load, which would fill each notice.
    pub(crate) fn alerted(&self) -> Vec<String> {
        let jobs = Self { load: 0, ..*self }.jobs();
        let jobs = jobs.iter().map(|declared| subject(declared.job.name()));
        jobs.chain(self.handlers().iter().copied())
            .map(String::from)
            .collect()
    }

    /// Cron jobs, rates and a few delays. Half of them catch up on what a fault has cost.
    fn load(&self) -> impl Iterator<Item = Declared> {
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
            Declared {
                job: match n % 2 {
                    0 => job.misfire(Misfire::CatchUp).catch_up_limit(100),
                    _ => job,
                },
                period: (kind != "delay").then_some(SECOND),
                is_cron: kind == "cron",
                lasts: Duration::ZERO,
                place: Place::Nodes,
                in_lane: false,
                is_watched: false,
            }
        })
    }

    fn job(&self, name: &str, period: f64, lasts: f64, with: impl FnOnce(Job) -> Job) -> Declared {
        let period = self.leases(period);
        Declared {
            job: with(Job::new(name, Schedule::every(period)).grace(self.leases(0.25))),
            period: Some(period),
            is_cron: false,
            lasts: self.leases(lasts),
            place: Place::Nodes,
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

    /// The jobs, handlers and locks that must go on while these nodes are well.
    pub(crate) fn watched(&self, is_well: impl Fn(&str) -> bool) -> Vec<String> {
        let jobs = self
            .jobs()
            .into_iter()
            .filter(|declared| declared.is_watched);
        let jobs = jobs.map(|Declared { job, place, .. }| match place {
            Place::Node(node) => (job.name().to_owned(), Some(node)),
            _ => (subject(job.name()).to_owned(), None),
        });
        let locks = self.contests().into_iter();
        jobs.chain(locks.map(|contest| (contest.lock, contest.node)))
            .filter(|(_, node)| node.is_none_or(&is_well))
            .map(|(name, _)| name)
            .chain(self.handlers().iter().map(|name| (*name).into()))
            .chain([JOBS_LOCK.into()])
            .collect()
    }
}
