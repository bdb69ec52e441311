//! One-offs whose records have expired, and whose runs are yet to be pruned. Pure.

use std::time::Duration;

use jiff::Timestamp;

use crate::Name;
use crate::job::{Record, later};

/// So many are pruned without waiting for the next round.
const ENOUGH: usize = 10_000;
/// Past this cap, a job's runs are left to the longest retention.
const MOST: usize = 100_000;

#[derive(Debug, PartialEq)]
pub(crate) struct Expired {
    pub(super) name: Name,
    /// When its last run finished.
    ended: Timestamp,
    pub(super) retention: Duration,
}

impl Expired {
    /// `None` if the record had not expired by `now`, or has no runs.
    pub(crate) fn of(record: &Record, now: Timestamp) -> Option<Self> {
        let expiry = record.expiry().filter(|expiry| *expiry <= now)?;
        let ended = record.last_entry()?.finished()?;
        Some(Self {
            name: record.terms().name.clone(),
            ended,
            retention: expiry.duration_since(ended).unsigned_abs(),
        })
    }
}

#[derive(Default)]
pub(crate) struct ExpiredJobs(Vec<Expired>);

impl ExpiredJobs {
    /// Says whether enough have come together to prune them at once.
    pub(crate) fn push(&mut self, job: Expired) -> bool {
        let has_room = self.0.len() < MOST;
        if has_room {
            self.0.push(job);
        }
        has_room && self.0.len().is_multiple_of(ENOUGH)
    }

    /// Those whose runs are all old by `now`. One that a step of the clock has expired early stays.
    pub(crate) fn take_due(&mut self, now: Timestamp) -> Vec<Expired> {
        let is_due = |job: &mut Expired| later(job.ended, job.retention) < now;
        self.0.extract_if(.., is_due).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn ended(second: i64) -> Expired {
        Expired {
            name: "task".into(),
            ended: at(second),
            retention: Duration::from_secs(10),
        }
    }

    #[test]
    fn a_job_waits_until_its_last_run_is_old() {
        let mut jobs = ExpiredJobs(vec![ended(5), ended(0)]);
        assert_eq!(jobs.take_due(at(15)), [ended(0)]);
        assert_eq!(jobs.take_due(at(16)), [ended(5)]);
    }

    #[test]
    fn the_queue_asks_to_be_emptied_and_has_a_cap() {
        let mut jobs = ExpiredJobs::default();
        let asked = (0..MOST + ENOUGH).filter(|_| jobs.push(ended(0))).count();
        assert_eq!((asked, jobs.0.len()), (MOST / ENOUGH, MOST));
    }
}
