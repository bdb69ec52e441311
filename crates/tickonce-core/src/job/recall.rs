//! Mends a record that the store has taken back to an earlier state, from a node's memory of it.
//!
//! A crash without a log, an asynchronous failover and a restored dump all do that.

use jiff::Timestamp;

use super::reason::{FORGOTTEN, RAN_BEFORE_LOSS};
use super::{Change, Entry, Outcome, Record, RunState, Successes, edit, end};

impl Record {
    /// Whether writes that led to `remembered` are missing from it. If it has been
    /// written as often since the loss, and has started a run since, that cannot be told.
    pub fn is_behind(&self, remembered: &Self) -> bool {
        let (ours, theirs) = (&self.state, &remembered.state);
        ours.created == theirs.created
            && (ours.revision < theirs.revision || ours.token < theirs.token)
    }

    /// Whether it was made from nothing, for the declaration that `remembered` had.
    pub fn is_made_anew(&self, remembered: &Self) -> bool {
        self.state.created != remembered.state.created
            && self.spec.route == remembered.spec.route
            && self.state.handovers == 0
            && !self.state.follows_removal
            && !(self.terms().undeclared || remembered.state.removed || remembered.is_dormant())
    }

    /// The record as its removal left it, some time before `now`.
    pub fn after_removal(&self, now: Timestamp) -> Self {
        let mut record = self.clone();
        let state = &mut record.state;
        (state.removed, state.cursor, state.live) = (true, None, Vec::new());
        // What was asked of the job until now has gone with it.
        state.sequence = state.sequence.max(now.as_microsecond());
        state.changed = state.changed.max(Some(now));
        state.revision += 1;
        record
    }
}

pub(super) fn recall(change: &mut Change, remembered: &Record, now: Timestamp) {
    if change.record.is_behind(remembered) {
        restore(change, remembered, now);
    } else if change.record.is_made_anew(remembered) {
        skip_what_has_fired(&mut change.record, remembered);
    }
}

/// Goes on from `remembered`, and keeps what has been added since the loss.
fn restore(change: &mut Change, remembered: &Record, now: Timestamp) {
    let found = std::mem::replace(&mut change.record, remembered.clone());
    let (state, known) = (&mut change.record.state, &remembered.state);
    // The commit adds one. Any higher, a node that remembers one write more would not notice.
    state.revision = (found.state.revision).max(known.revision.saturating_sub(1));
    state.sequence = state.sequence.max(found.state.sequence);
    state.token = state.token.max(found.state.token);
    // A pause may have been made since the loss, and of the two mistakes to overrule it is the worse.
    if found.is_paused() && !remembered.is_paused() {
        state.paused = Some(true);
    }
    let is_further = has_fired_further(&found, remembered);
    if is_further {
        (state.cursor, state.ledger) = (found.state.cursor, found.state.ledger.clone());
        state.fired = state.fired.max(found.state.fired);
    }
    let taken_up = drop_taken_up(&mut change.record, &found, known.token);
    let is_new_work = |run: &Entry| {
        run.firing() > known.sequence
            && (run.request.is_some() || (is_further && run.due > known.ledger.settled))
    };

    let last = (known.last.as_deref()).filter(|last| last.former_job.is_none());
    for run in change.record.state.live.clone().iter().chain(last) {
        if !found.state.live.contains(run) && found.state.last.as_deref() != Some(run) {
            change.rewrite(run.clone(), None);
        }
    }
    for run in found.state.live {
        let is_known = |other: &Entry| other.sequence == run.sequence;
        if let Some(ours) = change.live_mut(run.sequence) {
            ours.stop = ours.stop.or(run.stop);
            if run.token > Some(known.token) {
                *ours = run.clone();
                change.rewrite(run, None);
            }
        } else if run.token > Some(known.token)
            || is_new_work(&run)
            || taken_up.iter().any(|waiting| run.stems_from(waiting))
        {
            change.record.state.live.push(run);
        } else if !last.is_some_and(is_known) {
            let outcome = match run.sequence > known.sequence {
                true => Outcome::new(RunState::Skipped, RAN_BEFORE_LOSS),
                false => Outcome::new(RunState::Lost, FORGOTTEN),
            };
            let mut run = run;
            end::close(&mut run, &outcome, now);
            change.rewrite(run, None);
        }
    }
    if found.state.changed > known.changed {
        edit::replace(change, found.spec, now);
    }
}

/// Whether `found` has accounted for due times that `remembered` still has before it.
fn has_fired_further(found: &Record, remembered: &Record) -> bool {
    let (theirs, known) = (&found.state, &remembered.state);
    let goes_on = known.cursor.is_some() && !found.terms().fires_differently(remembered.terms());
    theirs.ledger.settled > known.ledger.settled && (goes_on || theirs.changed > known.changed)
}

/// Takes out the pending runs that `found` has started with a token above `token`, and returns them.
fn drop_taken_up(record: &mut Record, found: &Record, token: u64) -> Vec<Entry> {
    let (Record { spec, state }, found) = (record, &found.state);
    let starts = |run: &Entry, waiting: &Entry| run.token > Some(token) && run.stems_from(waiting);
    let is_taken_up = |waiting: &mut Entry| {
        let mut runs = found.live.iter().chain(found.last.as_deref());
        waiting.is_pending() && runs.any(|run| starts(run, waiting))
    };
    let taken_up: Vec<Entry> = state.live.extract_if(.., is_taken_up).collect();
    if let Some(last) = &found.last
        && taken_up.iter().any(|waiting| starts(last, waiting))
    {
        state.last = Some(last.clone());
        state.successes = Successes::latest(state.successes, found.successes);
        // Only the end of its run gives a fixed delay its next due time.
        if spec.job.schedule().is_delay() {
            state.cursor = state.cursor.or(found.cursor);
        }
    }
    taken_up
}

impl Entry {
    /// Whether it is `other`, one of its shards, or a later attempt at one of those.
    fn stems_from(&self, other: &Self) -> bool {
        self.firing() == other.firing()
            && (other.shard.is_none() || self.shard == other.shard)
            && self.retries >= other.retries
    }
}

/// The job may have been removed on purpose while the node was cut off, so nothing is brought back to run.
fn skip_what_has_fired(record: &mut Record, remembered: &Record) {
    if record.terms().fires_differently(remembered.terms()) {
        return;
    }
    let (state, known) = (&mut record.state, &remembered.state);
    state.cursor = match known.cursor {
        Some(next) => state.cursor.map(|first| first.max(next)),
        // A fixed delay has no next due time while it runs. Any other schedule has ended.
        None if remembered.terms().schedule.is_delay() => state.cursor,
        None => None,
    };
    // Or it would take over the cursor of its former name, which has gone back too.
    if state.standby.is_some() && known.ledger.has_fired(known.created) {
        state.ledger = known.ledger.clone();
    }
    state.fired = state.fired.max(known.fired);
    state.paused = state.paused.or(known.paused);
}
