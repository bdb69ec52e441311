//! What a seed decides before anything happens: the cluster, its jobs, and what may befall it.
//!
//! Each trial has only some kinds of trouble, since all at once would hide each other.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

use super::link::Fault;
use super::{ms, one_in, pick, up_to};
use crate::{Job, JobLock, Lane, Misfire, Overlap, Retry, Schedule, Subscription, WhenFull};

pub(super) const HANDLER: &str = "work";
pub(super) const TOPICS: [&str; 2] = ["t0", "t1"];
/// Their names and limits.
pub(super) const LOCKS: [(&str, u32); 2] = [("one", 1), ("two", 2)];
pub(super) const LONGEST_AT_LEAST: Duration = Duration::from_millis(700);
/// Cron jobs fire at the multiples of one of these, in seconds.
pub(super) const CRON_STEPS: [i64; 4] = [1, 2, 3, 5];
/// The first jobs are in every version, so that others can depend on them.
pub(super) const PARENTS: [&str; 2] = ["j0", "j1"];
/// What a rename adds to a name.
const RENAMED: char = '+';
pub(super) const ATTEMPTS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trouble {
    Crash,
    Freeze,
    Shutdown,
    Deploy,
    /// Between one machine and the store.
    Link,
    /// Between all machines and the store.
    Outage,
    ClockStep,
    Calls,
    Adding,
    LockUsers,
    /// Tasks are added, and run under limits.
    Tasks,
    /// Workers run jobs and take locks too, through the nodes.
    Workers,
    /// Releases rename jobs, and rollbacks name them back.
    Rename,
    /// Releases declare what does not go with the edits that calls make.
    Clash,
    /// One run goes on for far longer than any other.
    Hang,
    /// The store's clock jumps ahead twice and is then put right. It comes with no other trouble.
    ClockJumps,
}

pub(super) struct Cast {
    pub(super) start: Timestamp,
    pub(super) seats: usize,
    pub(super) lease: Duration,
    pub(super) latency: Duration,
    pub(super) workers: usize,
    pub(super) retention: Duration,
    /// How long the troubles last.
    pub(super) length: Duration,
    pub(super) troubles: Vec<Trouble>,
    pub(super) faults: Vec<Fault>,
    pub(super) shuffles: bool,
    /// Whether the store passes announcements on.
    pub(super) announces: bool,
    pub(super) lanes: Vec<Lane>,
    /// How rare each policy is.
    plainness: u32,
    /// The jobs that a node declares if it starts now, and how often that has changed.
    pub(super) jobs: Vec<Job>,
    pub(super) version: u32,
    /// The forms that jobs had in earlier versions.
    pub(super) earlier: Vec<Job>,
}

/// The name that a job had first.
pub(super) fn family(name: &str) -> &str {
    name.trim_end_matches(RENAMED)
}

fn some_of<T: Copy>(all: &[T], rarity: u32) -> Vec<T> {
    all.iter().copied().filter(|_| one_in(rarity)).collect()
}

pub(super) fn cron(step: i64) -> Schedule {
    Schedule::cron(&format!("*/{step} * * * * *")).unwrap()
}

impl Cast {
    pub(super) fn random(start: Timestamp, only: Option<&[Trouble]>) -> Self {
        use Trouble::*;
        let troubles = [
            Crash, Freeze, Shutdown, Deploy, Link, Outage, ClockStep, Calls, Adding, LockUsers,
        ];
        let mut troubles = some_of(&troubles, pick(&[2, 2, 3]));
        troubles.extend(some_of(&[Rename, Clash, Tasks, Workers], 4));
        troubles.extend(some_of(&[Hang], 12));
        if one_in(40) {
            troubles = vec![ClockJumps];
        }
        let lane = |lane: Lane| match one_in(3) {
            true => {
                (lane.queue(1)).when_full(pick(&[WhenFull::RefuseNewest, WhenFull::DropOldest]))
            }
            false => lane,
        };
        let limit = || pick(&[1, 1, 2]);
        let mut cast = Self {
            start,
            seats: pick(&[1, 2, 2, 2, 3, 3, 3, 4]),
            lease: ms(pick(&[2000, 3000, 4000, 4000])),
            latency: ms(pick(&[0, 0, 2, 10, 30])),
            workers: pick(&[1, 2, 4, 512, 512]),
            retention: Duration::from_secs(if one_in(6) { 10 } else { 30 * 86_400 }),
            length: ms(if one_in(100) {
                90_000
            } else {
                fastrand::u64(4000..14_000)
            }),
            troubles: only.map_or(troubles, Vec::from),
            faults: some_of(&Fault::ALL, 2),
            shuffles: one_in(2),
            announces: one_in(2),
            lanes: vec![
                lane(Lane::node("near", limit())),
                lane(Lane::cluster("far", limit())),
            ],
            plainness: pick(&[3, 6, 12]),
            jobs: Vec::new(),
            version: 0,
            earlier: Vec::new(),
        };
        // A job is late only if a hang takes the last worker, and chance seldom gives that.
        if cast.has(Hang) && one_in(4) {
            (cast.seats, cast.workers) = (1, 1);
        }
        cast.faults.push(pick(&Fault::ALL));
        for place in 0..fastrand::usize(2..=4) {
            cast.jobs.push(cast.job(&format!("j{place}")));
        }
        if only.is_none() && one_in(25) {
            cast.leave_jobs_plain();
        }
        cast
    }

    /// Only a plain cron job that nobody changes can be held to firing promptly, and chance seldom gives one.
    fn leave_jobs_plain(&mut self) {
        use Trouble::*;
        (self.troubles)
            .retain(|one| ![Deploy, ClockStep, Calls, Rename, Clash, Tasks].contains(one));
        self.workers = 512;
        for job in &mut self.jobs {
            *job = Job::new(job.name(), cron(pick(&CRON_STEPS))).handler(HANDLER);
        }
    }

    pub(super) fn has(&self, trouble: Trouble) -> bool {
        self.troubles.contains(&trouble)
    }

    /// The longest that a poll takes to come round.
    pub(super) fn poll(&self) -> Duration {
        (self.lease / 8).min(ms(500))
    }

    fn time(&self) -> Timestamp {
        Timestamp::from_millisecond((self.start + up_to(self.length)).as_millisecond()).unwrap()
    }

    pub(super) fn schedule(&self) -> Schedule {
        let period = || ms(pick(&[300, 700, 1000, 2000, 3100]));
        match fastrand::u32(..10) {
            0..=3 => cron(pick(&CRON_STEPS)),
            4..=5 => Schedule::every(period()),
            6 => Schedule::delay(period()),
            7 => Schedule::at(self.time()),
            8 => Schedule::once_after(period()),
            _ if one_in(3) => Schedule::cron("@reboot").unwrap(),
            _ => Schedule::on_demand(),
        }
    }

    pub(super) fn job(&self, name: &str) -> Job {
        let mut job = Job::new(name, self.schedule()).handler(HANDLER);
        if !PARENTS.contains(&name) && one_in(4) {
            let parents = &PARENTS[..pick(&[1, 1, 2])];
            job = job.reschedule(Schedule::on_demand()).after(parents);
        }
        for policy in (0..POLICIES).filter(|_| one_in(self.plainness)) {
            job = self.with_policy(job, policy);
        }
        job
    }

    /// The job with one thing changed.
    pub(super) fn vary(&self, job: Job) -> Job {
        match one_in(3) && job.terms.after.is_empty() {
            true => Some(job.clone().reschedule(self.schedule()))
                .filter(|new| new.validate().is_ok())
                .unwrap_or(job),
            false => self.with_policy(job, fastrand::u32(..POLICIES)),
        }
    }

    fn with_policy(&self, old: Job, policy: u32) -> Job {
        let (job, some) = (old.clone(), || ms(50) + up_to(self.lease));
        let job = match policy {
            // What a dead holder or a waiter has left would stay for as long as the clock was ahead.
            8..=9 | 12 if self.has(Trouble::ClockJumps) => job,
            0..=1 => job.overlap(pick(&[
                Overlap::Skip,
                Overlap::Queue,
                Overlap::Replace,
                Overlap::Allow,
            ])),
            2 => job
                .misfire(pick(&[Misfire::Skip, Misfire::CatchUp]))
                .catch_up_limit(3),
            3 => job.misfire_after(some()),
            4..=5 => job.retry(
                Retry::attempts(ATTEMPTS)
                    .backoff(ms(pick(&[0, 100, 600])))
                    .lost(one_in(2)),
            ),
            6 => job.timeout(some()).grace(up_to(ms(1000))),
            7 => job.deadline(some()),
            8..=9 => job
                .lane(pick(&["near", "far", "far"]))
                .priority(fastrand::i32(0..2)),
            10 if one_in(2) => job.shards(fastrand::u32(2..=3)),
            10 => job.every_node(true),
            11 => job.event(Subscription::to(pick(&TOPICS))),
            12 => job.lock(self.lock()),
            13 => job.hand_over(true),
            _ => match fastrand::u32(..7) {
                0 => job.on([format!("seat={}", fastrand::usize(..self.seats))]),
                1 => job.jitter(up_to(ms(500))),
                2 => job.max_runs(fastrand::u64(1..8)),
                3 => job.start(self.time()),
                4 => job.end(self.time()),
                5 => job.paused(!old.terms.paused),
                _ => job.carry_on(true),
            },
        };
        if job.validate().is_ok() { job } else { old }
    }

    fn lock(&self) -> JobLock {
        let (name, limit) = pick(&LOCKS);
        let lock = JobLock::new(name)
            .limit(limit)
            .ttl(self.lease / pick(&[1, 2]));
        match fastrand::u32(..4) {
            0 => lock.at_least(up_to(LONGEST_AT_LEAST)),
            1 => lock.at_most(ms(1000) + up_to(self.lease)),
            2 => lock.wait(up_to(self.lease)),
            _ => lock,
        }
    }

    /// Changes, renames, adds or drops a job, or goes back to an earlier form of one.
    pub(super) fn release(&mut self, is_stored: impl Fn(&str) -> bool) {
        self.version += 1;
        let place = fastrand::usize(..self.jobs.len());
        let (job, is_parent) = (self.jobs[place].clone(), place < PARENTS.len());
        let may_rename = !is_parent && family(job.name()) == job.name() && is_stored(job.name());
        match fastrand::u32(..6) {
            3..=5 if self.has(Trouble::Rename) && may_rename => self.change(place, renamed(job)),
            4..=5 if self.has(Trouble::Clash) => {
                self.change(
                    1,
                    self.jobs[1]
                        .clone()
                        .hand_over(false)
                        .shards(1)
                        .every_node(true),
                );
            }
            0 if !is_parent => self.earlier.push(self.jobs.remove(place)),
            1 => self.jobs.push(self.job(&format!("v{}", self.version))),
            2 if !self.earlier.is_empty() => {
                let job = pick(&self.earlier);
                match (self.jobs.iter()).position(|one| family(one.name()) == family(job.name())) {
                    Some(present) => self.change(present, job),
                    None => self.jobs.push(job),
                }
            }
            _ => self.change(place, self.vary(job)),
        }
    }

    fn change(&mut self, place: usize, job: Job) {
        self.earlier
            .push(std::mem::replace(&mut self.jobs[place], job));
    }
}

fn renamed(mut job: Job) -> Job {
    let old = job.name().to_owned();
    job.terms.name = format!("{old}{RENAMED}").into();
    job.renamed_from(old)
}

const POLICIES: u32 = 16;

impl fmt::Display for Cast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} machines of {} workers, ", self.seats, self.workers)?;
        write!(f, "lease {:?}, latency {:?}, ", self.lease, self.latency)?;
        write!(f, "retention {:?}, {:?}; ", self.retention, self.lanes)?;
        write!(f, "for {:?}: {:?}", self.length, self.troubles)
    }
}
