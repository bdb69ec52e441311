//! A record on its way to the store, and the few ways in which its runs change.

use std::sync::Arc;

use jiff::Timestamp;

use super::end::{self, Certainty};
use super::entry::Span;
use super::record::CLOSE_AHEAD;
use super::{Entry, Outcome, Reason, Record};

/// The latest form of a run that changed, and its output if that did.
type Changed = (Arc<Entry>, Option<Arc<[u8]>>);

#[derive(Clone, Debug)]
pub struct Change<R = Record> {
    pub record: R,
    /// The history rows that are written with the record.
    pub history: Vec<Changed>,
    /// How many runs the claimant must start if the commit applies.
    pub claimed: usize,
}

/// A change that is complete, and shares its record with the write that stores it.
pub type Sealed = Change<Arc<Record>>;

impl Change {
    /// No change yet.
    pub fn to(record: Record) -> Self {
        Self {
            record,
            history: Vec::new(),
            claimed: 0,
        }
    }

    pub fn seal(mut self) -> Sealed {
        let state = &mut self.record.state;
        state.revision += 1;
        if state.rare.has_outdated_spec {
            state.rare.has_outdated_spec = false;
            state.shrink();
        }
        Change {
            record: Arc::new(self.record),
            history: self.history,
            claimed: self.claimed,
        }
    }

    /// The same change, in one commit with the `earlier` one that led to the record it began with.
    pub fn after(mut self, earlier: Self) -> Self {
        let is_rewritten = |run: &Entry| {
            self.history
                .iter()
                .any(|(row, _)| row.sequence == run.sequence)
        };
        let kept = Vec::from_iter(
            earlier
                .history
                .into_iter()
                .filter(|(row, _)| !is_rewritten(row)),
        );
        self.history.splice(..0, kept);
        self
    }

    pub fn differs_from(&self, record: &Record) -> bool {
        !self.history.is_empty() || !self.record.is_same(record)
    }

    pub(super) fn position(&self, sequence: i64) -> Option<usize> {
        let mut live = self.record.state.runs.live.iter();
        live.position(|run| run.sequence == sequence)
    }

    /// For changes that the history does not show.
    pub(super) fn live_mut(&mut self, sequence: i64) -> Option<&mut Entry> {
        let at = self.position(sequence)?;
        Some(&mut self.record.state.runs.live[at])
    }

    /// Records a firing, or a span of them, that does not run.
    pub(super) fn skip(&mut self, run: Entry, span: Option<Span>, reason: Reason, now: Timestamp) {
        let sequence = self.enqueue_behind(run, now);
        self.end(
            sequence,
            &Outcome {
                span,
                ..reason.into()
            },
            now,
            None,
        );
    }

    pub(super) fn next_sequence(&mut self, now: Timestamp) -> i64 {
        let has_backlog = !self.record.state.rare.backlog.is_empty();
        let (runs, micros) = (&mut *self.record.state.runs, now.as_microsecond());
        // Unlike a token, a sequence follows a clock that steps back: history is pruned by it.
        // But a backlog is in the order of its sequences.
        runs.sequence = match runs.sequence - micros {
            0..CLOSE_AHEAD => runs.sequence + 1,
            CLOSE_AHEAD.. if has_backlog => runs.sequence + 1,
            _ => micros,
        };
        runs.sequence
    }

    /// Adds `run` under a new sequence: behind the run whose sequence it has, or last.
    pub(super) fn enqueue_behind(&mut self, mut run: Entry, now: Timestamp) -> i64 {
        let behind = self.position(run.sequence).filter(|_| run.firing.is_some());
        run.sequence = self.next_sequence(now);
        let runs = &mut *self.record.state.runs;
        self.history.push((Arc::new(run.clone()), None));
        // Most records have one at a time, and room for four is over a kilobyte.
        runs.live.reserve_exact(usize::from(runs.live.is_empty()));
        runs.live
            .insert(behind.map_or(runs.live.len(), |at| at + 1), run);
        runs.sequence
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
        let run = &mut self.record.state.runs.live[at];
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

    /// Writes a run that is no longer live to the history.
    pub(super) fn rewrite(&mut self, run: Entry, output: Option<&Arc<[u8]>>) {
        self.history.retain(|(row, _)| row.sequence != run.sequence);
        self.history.push((Arc::new(run), output.cloned()));
    }

    /// Gives a live run its final state.
    pub(super) fn end(
        &mut self,
        sequence: i64,
        outcome: &Outcome,
        at: Timestamp,
        output: Option<&Arc<[u8]>>,
    ) {
        end::conclude(self, sequence, (outcome, Certainty::Final), at, output);
    }

    pub(super) fn end_all(
        &mut self,
        chosen: impl Fn(&Entry) -> bool,
        outcome: &Outcome,
        at: Timestamp,
    ) {
        while let Some(run) = self.record.state.runs.live.iter().find(|run| chosen(run)) {
            self.end(run.sequence, outcome, at, None);
        }
    }
}
