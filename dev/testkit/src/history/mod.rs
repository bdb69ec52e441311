//! Checks a history against the promises.
//!
//! It knows nothing of the library: it takes what jobs and lock holders saw
//! for themselves, what the store recorded and what was asked for, as plain
//! data. Its time is that of sorting them.

mod agreement;
mod bound;
mod data;
mod due;
mod exclusion;
mod once;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::BTreeMap;
use std::fmt;

pub use data::{
    Attempt, History, Hold, Job, Lane, Lock, Observed, Recorded, Scope, State, Time, Wait,
};

/// What a history can do wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Rule {
    /// An attempt started twice, or is on record twice.
    Once,
    /// A due time is not on record, or is there without a reason, or was never due.
    Silent,
    /// What a job saw is not what the store recorded.
    Agreement,
    /// Two runs that must be apart went on at once.
    Overlap,
    /// A lane had more runs than its limit.
    Lane,
    /// A lock had more holders than its limit.
    Lock,
    /// A fencing token did not grow.
    Token,
    /// Something was not final, or not free again, within the bound.
    Bound,
    /// Due work was not done, by nobody's choice, and no trouble said so.
    Untold,
    /// Work was given up that was to wait, be retried, or be recorded as done.
    Dropped,
    /// A trouble was raised where nothing was wrong.
    FalseAlarm,
    /// An action did more or less than its name says.
    Surprise,
}

/// One broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which.
    pub rule: Rule,
    /// What happened, with all that is needed to find it in a log.
    pub message: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.message)
    }
}

#[derive(Default)]
struct Findings(Vec<Violation>);

impl Findings {
    fn add(&mut self, rule: Rule, message: String) {
        self.0.push(Violation { rule, message });
    }
}

impl History {
    /// Every broken promise, in an order that depends only on the history.
    ///
    /// Runs of a job that is not in `jobs` are checked as those of a default [`Job`].
    pub fn check(&self) -> Vec<Violation> {
        let mut found = Findings::default();
        let plans: BTreeMap<&str, &Job> = self.jobs.iter().map(|job| (&*job.name, job)).collect();
        let observed = grouped(&self.observed, |run| &*run.attempt.job);
        let recorded = grouped(&self.recorded, |run| &*run.attempt.job);
        let mut names: Vec<&str> = plans.keys().copied().collect();
        names.extend(observed.keys().chain(recorded.keys()));
        names.sort_unstable();
        names.dedup();

        let unplanned = Job::default();
        for name in names {
            let job = plans.get(name).copied().unwrap_or(&unplanned);
            let observed = observed.get(name).map_or(&[][..], Vec::as_slice);
            let recorded = recorded.get(name).map_or(&[][..], Vec::as_slice);
            once::check(observed, recorded, &mut found);
            due::check(job, recorded, &mut found);
            agreement::check(observed, recorded, &mut found);
            exclusion::overlap(job, observed, &mut found);
            tokens::of_runs(job, observed, &mut found);
            bound::of_runs(self, job, observed, recorded, &mut found);
        }
        exclusion::lanes(self, &mut found);

        let holds = grouped(&self.holds, |hold| &*hold.lock);
        let waits = grouped(&self.waits, |wait| &*wait.lock);
        let limit = |name: &str| {
            let lock = self.locks.iter().find(|lock| lock.name == name);
            lock.map_or(1, |lock| lock.limit)
        };
        for (name, holds) in &holds {
            exclusion::lock(name, limit(name), holds, &mut found);
            if limit(name) == 1 {
                tokens::of_holds(holds, &mut found);
            }
        }
        for (name, waits) in &waits {
            let holds = holds.get(name).map_or(&[][..], Vec::as_slice);
            bound::of_waits(self, waits, holds, &mut found);
        }
        found.0
    }
}

fn grouped<'a, T: 'a, K: Ord>(
    items: impl IntoIterator<Item = &'a T>,
    key: impl Fn(&'a T) -> K,
) -> BTreeMap<K, Vec<&'a T>> {
    let mut groups = BTreeMap::<K, Vec<&T>>::new();
    for item in items {
        groups.entry(key(item)).or_default().push(item);
    }
    groups
}

/// A time in seconds, for messages.
struct At(Time);

impl fmt::Display for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, micros) = (if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs());
        write!(f, "{sign}{}.{:06}", micros / 1_000_000, micros % 1_000_000)
    }
}
