//! Changes to a job as a whole: its spec, pausing, parking and removal.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Change, Entry, Outcome, RunState, Spec, Stop, firing, later, parents};

/// An unattended job is looked at ever less often, within these bounds. A node
/// that declares it looks when it starts; for any other, only the first is safe.
const PARKED: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(3600));
const PASSED: &str = "rescheduled: the job has already had a later firing";

const EDITS_KEPT: usize = 8;

/// How many edits clients have made, and the ids of the latest. An edit cannot
/// be made twice, so one whose reply was lost must be recognised.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Edits(u64, Vec<u32>);

impl Edits {
    pub(crate) fn count(&self) -> u64 {
        self.0
    }

    pub(crate) fn add(&mut self, id: u32) {
        self.0 += 1;
        self.1.insert(0, id);
        self.1.truncate(EDITS_KEPT);
    }

    /// Whether `id` was made after the first `since`; `None` if that is forgotten.
    pub(crate) fn holds(&self, id: u32, since: u64) -> Option<bool> {
        let holds = self.1.contains(&id);
        (holds || self.0 <= since + EDITS_KEPT as u64).then_some(holds)
    }
}

/// A client's edit stays in force, over the new declaration.
pub(super) fn declare(change: &mut Change, declared: &Arc<Spec>, now: Timestamp) {
    let record = &change.record;
    let edited = record.terms().undeclared || record.terms().overrides.is_some();
    let spec = match edited && !record.state.removed {
        true => Spec::edited(record.spec.job.clone(), Some(declared)),
        false => declared.clone(),
    };
    replace(change, spec, now);
}

pub(super) fn reset(change: &mut Change, now: Timestamp) {
    let spec = change.record.spec.overridden();
    replace(change, spec.unwrap_or(change.record.spec.clone()), now);
    pause(change, None, now);
}

pub(super) fn replace(change: &mut Change, spec: Arc<Spec>, now: Timestamp) {
    let old = change.record.spec.clone();
    let (old, new) = (old.terms(), spec.terms());
    let same_rhythm =
        (&old.schedule, old.start, &old.except) == (&new.schedule, new.start, &new.except);
    let restarts = change.record.state.removed || old.fires_differently(new);
    // What the old schedule owes is settled under the old policies.
    if restarts || old.paused != new.paused {
        firing::settle_for_edit(change, now);
    }
    change.record.spec = spec.clone();
    parents::follow(&mut change.record, now);
    let state = &mut change.record.state;
    state.ledger.switch(old, new);
    if old.paused != new.paused || state.removed {
        state.paused = None;
    }
    if old.schedule != new.schedule || state.removed {
        state.fired = 0;
    }
    (state.removed, state.parked) = (false, None);
    if !restarts {
        return;
    }
    let waits_for_run = new.schedule.is_delay() && !state.live.is_empty();
    let goes_on = !waits_for_run && change.record.runs_left() > 0;
    let state = &mut change.record.state;
    let next = match state.cursor.filter(|_| same_rhythm) {
        Some(cursor) => new.allowed_from(cursor),
        None => state.ledger.restart(new, now),
    };
    state.cursor = next.filter(|_| goes_on);
    // Declarations can swap back and forth, and a one-shot may have had its turn.
    let passed = |due: &mut Timestamp| *due < state.ledger.settled && state.sequence > 0;
    if let Some(due) = state.cursor.take_if(passed) {
        let sequence = change.enqueue(due, now);
        change.end(
            sequence,
            &Outcome::new(RunState::Skipped, PASSED),
            now,
            None,
        );
    }
}

/// `None` leaves it to the spec.
pub(super) fn pause(change: &mut Change, paused: Option<bool>, now: Timestamp) {
    if paused.unwrap_or(change.record.terms().paused) != change.record.is_paused() {
        firing::settle_for_edit(change, now);
        change.record.state.parked = None;
    }
    change.record.state.paused = paused;
}

pub(super) fn remove(change: &mut Change, now: Timestamp) {
    firing::settle_for_edit(change, now);
    change.record.state.removed = true;
    change.record.state.cursor = None;
    change.end_all(Entry::is_pending, &Stop::Cancelled.outcome(), now);
}

/// Deletes a job whose time is up, or takes an overdue one out of the polls.
/// Its cursor stays, so the misfire policy decides once a node for it is back.
pub(super) fn park(change: &mut Change, now: Timestamp) {
    let record = &mut change.record;
    if record.expiry().is_some_and(|expiry| expiry <= now) {
        record.state.removed = true;
    } else if record.is_abandoned(now) {
        remove(change, now);
    } else if let Some(due) = record.next_action(None)
        && record.state.parked.unwrap_or(due) <= now
    {
        let longest = if record.terms().undeclared {
            PARKED.0
        } else {
            PARKED.1
        };
        let waited = now.duration_since(due).unsigned_abs();
        record.state.parked = Some(later(now, waited.clamp(PARKED.0, longest)));
    }
}
