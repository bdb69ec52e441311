//! The last that a node knew of the jobs that it no longer holds, and how its latest runs ended. Pure.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::Name;
use crate::host::Moment;
use crate::job::{Ending, Entry, Outcome, Record};

/// The cap on each of the two generations: some thousands of jobs.
const GENERATION_BYTES: usize = 8 << 20;
/// What a record takes besides its spec, and each of its live runs besides its payload.
const OVERHEAD_BYTES: usize = 1000;
const MOST_ENDS: usize = 4096;
/// For how long a job is remembered once it is over: deleted, or finished and soon to be.
/// Redis's default snapshots lose up to five minutes.
const OVER_FOR: Duration = Duration::from_secs(360);
/// No more of the time between two of those counts towards that, since the store may have been down.
const LONGEST_STEP: Duration = Duration::from_secs(2);
const MOST_OVER: usize = 2 * GENERATION_BYTES / OVERHEAD_BYTES;

/// An [`Ending`] without what is large.
struct End {
    job: Name,
    token: Option<u64>,
    outcome: Outcome,
    at: Timestamp,
    took: Duration,
}

/// When the newer generation is full, the older one is forgotten.
#[derive(Default)]
pub(super) struct Memory {
    newer: FxHashMap<Name, Arc<Record>>,
    older: FxHashMap<Name, Arc<Record>>,
    newer_bytes: usize,
    ends: VecDeque<End>,
    /// The jobs that are over, each with the `age` at which it came. The oldest first.
    over: VecDeque<(Duration, Name, Weak<Record>)>,
    age: Duration,
    last_over: Moment,
}

fn size(record: &Record) -> usize {
    let run = |run: &Entry| OVERHEAD_BYTES + run.payload_bytes();
    OVERHEAD_BYTES + record.spec().json().len() + record.live().iter().map(run).sum::<usize>()
}

impl Memory {
    pub(super) fn keep(&mut self, name: &Name, record: Arc<Record>, now: Moment) {
        // Another node may delete one that expires, and this one would not hear of that.
        if record.is_deleted() || record.expiry().is_some() {
            self.on_job_over(name, &record, now);
        }
        self.take(name);
        if self.newer_bytes >= GENERATION_BYTES {
            (self.older, self.newer_bytes) = (std::mem::take(&mut self.newer), 0);
        }
        self.newer_bytes += size(&record);
        self.newer.insert(name.clone(), record);
    }

    /// Forgets the jobs that have long been over. A node that sees many would fill its memory with them.
    fn on_job_over(&mut self, name: &Name, record: &Arc<Record>, now: Moment) {
        self.age += now.saturating_sub(self.last_over).min(LONGEST_STEP);
        self.last_over = now;
        while let Some((came, ..)) = self.over.front()
            && (*came + OVER_FOR < self.age || self.over.len() >= MOST_OVER)
            && let Some((_, old, which)) = self.over.pop_front()
        {
            let record = self.newer.get(&old).or_else(|| self.older.get(&old));
            // The name may have been used again since.
            if record.is_some_and(|record| Weak::as_ptr(&which) == Arc::as_ptr(record)) {
                self.take(&old);
            }
        }
        self.over
            .push_back((self.age, name.clone(), Arc::downgrade(record)));
    }

    pub(super) fn has(&self, name: &Name) -> bool {
        self.newer.contains_key(name) || self.older.contains_key(name)
    }

    pub(super) fn take(&mut self, name: &Name) -> Option<Arc<Record>> {
        let newer = self.newer.remove(name);
        self.newer_bytes -= newer.as_deref().map_or(0, size);
        newer.or_else(|| self.older.remove(name))
    }

    pub(super) fn keep_ending(&mut self, name: &Name, ending: &Ending) {
        if self.ends.len() == MOST_ENDS {
            self.ends.pop_front();
        }
        self.ends.push_back(End {
            job: name.clone(),
            token: ending.run.token(),
            outcome: ending.outcome.clone(),
            at: ending.at,
            took: ending.took,
        });
    }

    pub(super) fn ending_of(&self, name: &Name, run: &Entry) -> Option<Ending> {
        let end = (self.ends.iter()).rfind(|end| end.token == run.token() && end.job == *name)?;
        Some(Ending {
            run: run.clone().into(),
            outcome: end.outcome.clone(),
            at: end.at,
            took: end.took,
            output: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Spec;
    use crate::{Job, Schedule};

    #[test]
    fn the_oldest_are_forgotten_and_a_job_that_comes_and_goes_takes_no_more_room() {
        let spec = Spec::new(Job::new("job", Schedule::on_demand()));
        let record = Arc::new(Record::new(spec, jiff::Timestamp::UNIX_EPOCH));
        let (mut memory, count) = (Memory::default(), 3 * GENERATION_BYTES / OVERHEAD_BYTES);
        memory.keep(&"first".into(), record.clone(), Moment::ZERO);
        (0..count).for_each(|_| memory.keep(&"same".into(), record.clone(), Moment::ZERO));
        assert!(memory.has(&"first".into()));
        (0..count).for_each(|n| memory.keep(&n.to_string().into(), record.clone(), Moment::ZERO));
        assert!(!memory.has(&"first".into()));
        assert!(memory.has(&(count - 5000).to_string().into()));
    }

    #[test]
    fn a_deleted_job_is_forgotten_after_some_minutes_in_which_the_store_worked() {
        let spec = Spec::new(Job::new("job", Schedule::on_demand()));
        let record = Record::new(spec, Timestamp::UNIX_EPOCH);
        let mut memory = Memory::default();
        let mut delete = |name: &str, second: u64| {
            let deleted = record.after_removal(Timestamp::UNIX_EPOCH);
            let now = Moment::ZERO + Duration::from_secs(second);
            memory.keep(&name.into(), deleted.into(), now);
            ["first", "again"].map(|name| memory.has(&name.into()))
        };
        delete("first", 0);
        for second in (0..300).chain(9000..9050) {
            assert_eq!(delete("again", second), [true, true]);
        }
        let remembered = (9050..9100).map(|second| delete(&second.to_string(), second));
        assert_eq!(remembered.last(), Some([false, true]));
    }

    #[test]
    fn a_finished_job_that_will_expire_is_forgotten_too() {
        let mut job = Job::new("job", Schedule::at(Timestamp::UNIX_EPOCH));
        job.terms.forget_after = Some(Duration::from_secs(30));
        let waiting = Record::new(Spec::new(job.clone()), Timestamp::UNIX_EPOCH);
        let finished = Record::new(Spec::new(job.end(Timestamp::MIN)), Timestamp::UNIX_EPOCH);
        let mut memory = Memory::default();
        memory.keep(&"waiting".into(), waiting.into(), Moment::ZERO);
        for second in 0..400 {
            let now = Moment::ZERO + Duration::from_secs(second);
            memory.keep(&second.to_string().into(), finished.clone().into(), now);
        }
        let has = ["waiting", "0", "399"].map(|name| memory.has(&name.into()));
        assert_eq!(has, [true, false, true]);
    }
}
