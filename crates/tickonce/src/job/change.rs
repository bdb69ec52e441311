//! A record on its way to the store, and the few ways in which its runs change.

use std::sync::Arc;

use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64;

use super::record::CLOSE_AHEAD;
use super::{Entry, Outcome, Record, RunState, Successes, later};

/// The latest form of a run that changed, and its output if that did.
type Changed = (Arc<Entry>, Option<Arc<[u8]>>);

#[derive(Clone, Debug)]
pub(crate) struct Change<R = Record> {
    pub(crate) record: R,
    pub(crate) history: Vec<Changed>,
    /// How many runs the claimant must start if the commit applies.
    pub(crate) claimed: usize,
}

/// A change that is complete, and shares its record with the write that stores it.
pub(crate) type Sealed = Change<Arc<Record>>;

impl Change {
    /// No change yet.
    pub(crate) fn to(record: Record) -> Self {
        Self {
            record,
            history: Vec::new(),
            claimed: 0,
        }
    }

    pub(crate) fn seal(self) -> Sealed {
        Change {
            record: Arc::new(self.record),
            history: self.history,
            claimed: self.claimed,
        }
    }

    pub(crate) fn differs_from(&self, record: &Record) -> bool {
        !self.history.is_empty()
            || !self.record.spec.is_same(&record.spec)
            || self.record.state != record.state
    }

    fn position(&self, sequence: i64) -> Option<usize> {
        let mut live = self.record.state.live.iter();
        live.position(|run| run.sequence == sequence)
    }

    /// For changes that the history does not show.
    pub(super) fn live_mut(&mut self, sequence: i64) -> Option<&mut Entry> {
        let at = self.position(sequence)?;
        Some(&mut self.record.state.live[at])
    }

    /// Adds a pending run for `due` and returns its sequence.
    pub(super) fn enqueue(&mut self, due: Timestamp, now: Timestamp) -> i64 {
        self.enqueue_behind(Entry::pending(0, due), now)
    }

    /// Adds `run` under a new sequence: behind the run whose sequence it has, or last.
    pub(super) fn enqueue_behind(&mut self, mut run: Entry, now: Timestamp) -> i64 {
        let behind = self.position(run.sequence).filter(|_| run.firing.is_some());
        let state = &mut self.record.state;
        let micros = now.as_microsecond();
        // Unlike a token, a sequence follows a clock that steps back: history is pruned by it.
        state.sequence = match state.sequence - micros {
            0..CLOSE_AHEAD => state.sequence + 1,
            _ => micros,
        };
        run.sequence = state.sequence;
        self.history.push((Arc::new(run.clone()), None));
        // Most records have one at a time, and room for four is over a kilobyte.
        state.live.reserve_exact(usize::from(state.live.is_empty()));
        state
            .live
            .insert(behind.map_or(state.live.len(), |at| at + 1), run);
        state.sequence
    }

    /// Edits a run, if it is still live, and writes it to the history.
    pub(super) fn update(
        &mut self,
        sequence: i64,
        output: Option<&Arc<[u8]>>,
        edit: impl FnOnce(&mut Entry),
    ) {
        let Some(at) = self.position(sequence) else {
            return;
        };
        let run = &mut self.record.state.live[at];
        edit(run);
        let mut history = self.history.iter_mut();
        match history.find(|(row, _)| row.sequence == sequence) {
            Some((row, kept)) => {
                Arc::make_mut(row).clone_from(run);
                *kept = output.cloned().or(kept.take());
            }
            None => self.history.push((Arc::new(run.clone()), output.cloned())),
        }
    }

    /// Gives a live run its final state. Every run ends here, so its retry, its
    /// firing's success and a fixed delay's cursor are always in the same commit.
    pub(super) fn end(
        &mut self,
        sequence: i64,
        outcome: &Outcome,
        at: Timestamp,
        output: Option<&Arc<[u8]>>,
    ) {
        let Some(position) = self.position(sequence) else {
            return;
        };
        let retry = self.retry_of(&self.record.state.live[position], outcome, at);
        // An end that is stored late must not take the sequence back, or one would be issued twice.
        let latest = Timestamp::from_microsecond(self.record.state.sequence).unwrap_or(at);
        let retried = (retry.map(|retry| self.enqueue_behind(retry, at.max(latest)))).is_some();
        self.update(sequence, output, |run| {
            run.state = outcome.state;
            run.reason.clone_from(&outcome.reason);
            run.finished = Some(at);
            if outcome.state == RunState::Skipped {
                (run.started, run.token) = (None, None);
            }
            (run.session, run.stop, run.pin, run.not_before) = (None, None, None, None);
            (run.catching_up, run.resumable) = (false, false);
        });

        let run = self.record.state.live.remove(position);
        self.record.state.live.shrink_to_fit();
        let runs_left = self.record.runs_left();
        let Record { spec, state } = &mut self.record;
        let succeeded = outcome.state == RunState::Succeeded;
        let mut is_last = true;
        for sibling in (state.live.iter_mut()).filter(|other| other.firing() == run.firing()) {
            sibling.spoilt |= !succeeded && !retried;
            is_last = false;
        }
        state.health.on_end(&run, retried, at);
        if is_last && succeeded && !run.spoilt {
            state.health.on_success(at);
            state.successes = Some(Successes::one_more(state.successes, at));
        }
        // A shard that ended badly speaks for its firing, whichever ends last.
        let outspoken = succeeded && run.spoilt;
        if !outspoken && (run.started.is_some() || run.shard.is_some() || state.live.is_empty()) {
            let row = self
                .history
                .iter()
                .find(|(row, _)| row.sequence == sequence);
            state.last = Some(match row.filter(|_| run.payload.is_none()) {
                Some((row, _)) => row.clone(),
                None => Arc::new(Entry {
                    payload: None,
                    ..run
                }),
            });
        }
        if spec.job.schedule().is_delay() && state.live.is_empty() && !state.removed {
            // A run on request must not bring the schedule's start forward.
            let next = spec.terms().after_run(at).filter(|_| runs_left > 0);
            state.cursor = next.max(state.cursor);
        }
    }

    pub(super) fn end_all(
        &mut self,
        chosen: impl Fn(&Entry) -> bool,
        outcome: &Outcome,
        at: Timestamp,
    ) {
        while let Some(run) = self.record.state.live.iter().find(|run| chosen(run)) {
            self.end(run.sequence, outcome, at, None);
        }
    }

    fn retry_of(&self, run: &Entry, outcome: &Outcome, at: Timestamp) -> Option<Entry> {
        let record = &self.record;
        let retry = record.terms().retry.as_ref()?;
        let wanted = run.stop.is_none() && !record.state.removed;
        let random = xxh3_64(&run.token.filter(|_| wanted)?.to_le_bytes());
        let not_before = later(at, retry.wait(run.retries + 1, outcome, random)?);
        let in_time = record.deadline_of(run).is_none_or(|end| not_before < end);
        in_time.then(|| Entry {
            firing: Some(run.firing()),
            retries: run.retries + 1,
            not_before: Some(not_before),
            pin: (run.pin.filter(|_| record.terms().is_per_node())).map(|pin| (pin.0, not_before)),
            ..run.unclaimed()
        })
    }
}
