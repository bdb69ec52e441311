//! The last that a node knew of the jobs that it no longer holds, and how its latest runs ended. Pure.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::Name;
use crate::job::{Ending, Entry, Outcome, Record};

/// The cap on each of the two generations: some thousands of jobs.
const GENERATION_BYTES: usize = 8 << 20;
/// What a record takes besides its spec, and each of its live runs besides its payload.
const OVERHEAD_BYTES: usize = 1000;
const MOST_ENDS: usize = 4096;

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
}

fn size(record: &Record) -> usize {
    let run = |run: &Entry| OVERHEAD_BYTES + run.payload_bytes();
    OVERHEAD_BYTES + record.spec().json().len() + record.live().iter().map(run).sum::<usize>()
}

impl Memory {
    pub(super) fn keep(&mut self, name: &Name, record: Arc<Record>) {
        self.take(name);
        if self.newer_bytes >= GENERATION_BYTES {
            (self.older, self.newer_bytes) = (std::mem::take(&mut self.newer), 0);
        }
        self.newer_bytes += size(&record);
        self.newer.insert(name.clone(), record);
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
        memory.keep(&"first".into(), record.clone());
        (0..count).for_each(|_| memory.keep(&"same".into(), record.clone()));
        assert!(memory.has(&"first".into()));
        (0..count).for_each(|n| memory.keep(&n.to_string().into(), record.clone()));
        assert!(!memory.has(&"first".into()));
        assert!(memory.has(&(count - 5000).to_string().into()));
    }
}
