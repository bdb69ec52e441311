//! Restores a record that the store has taken back to an earlier state, from a node's memory of it.
//!
//! A crash without a log, an asynchronous failover and a restored dump all do that.

use jiff::Timestamp;

use super::{Change, Entry, Reason, Record, Successes, edit, task};

impl Record {
    /// Whether writes that led to `remembered` are missing from it. If it has been
    /// written as often since the loss, and has started a run since, that cannot be told.
    pub fn is_behind(&self, remembered: &Self) -> bool {
        let (ours, theirs) = (&self.state, &remembered.state);
        ours.created == theirs.created
            && (ours.revision < theirs.revision || ours.runs.token < theirs.runs.token)
    }

    /// Whether it was made from nothing, for the declaration that `remembered` had.
    pub fn is_made_anew(&self, remembered: &Self) -> bool {
        self.state.created != remembered.state.created
            && self.spec.route == remembered.spec.route
            && self.state.rare.handovers == 0
            && !self.state.rare.follows_removal
            && !(self.terms().undeclared
                || remembered.state.rare.removed
                || remembered.is_dormant())
    }

    /// The record as its removal left it, some time before `now`.
    pub fn after_removal(&self, now: Timestamp) -> Self {
        let mut record = self.clone();
        let state = &mut record.state;
        (state.rare.removed, state.cursor, state.runs.live) = (true, None, Vec::new());
        // What was asked of the job until now has gone with it.
        state.rare.backlog.cancel_all();
        state.runs.sequence = state.runs.sequence.max(now.as_microsecond());
        state.rare.changed = state.rare.changed.max(Some(now));
        state.revision += 1;
        record
    }
}

pub(super) fn make_good(change: &mut Change, remembered: &Record, now: Timestamp) {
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
    state.runs.sequence = state.runs.sequence.max(found.state.runs.sequence);
    state.runs.token = state.runs.token.max(found.state.runs.token);
    (state.rare.backlog).restore(&found.state.rare.backlog, known.runs.sequence);
    // A pause may have been made since the loss, and of the two mistakes to overrule it is the worse.
    if found.is_paused() && !remembered.is_paused() {
        state.rare.paused = Some(true);
    }
    let is_further = has_fired_further(&found, remembered);
    if is_further {
        (state.cursor, state.progress) = (found.state.cursor, found.state.progress.clone());
        state.runs.fired = state.runs.fired.max(found.state.runs.fired);
    }
    let taken_up = drop_taken_up(&mut change.record, &found, known.runs.token);
    let is_new_work = |run: &Entry| {
        run.firing() > known.runs.sequence
            && (!run.is_scheduled() || (is_further && run.due > known.progress.settled))
    };

    let last = (known.runs.last.as_deref()).filter(|last| last.former_job.is_none());
    for run in change.record.state.runs.live.clone().iter().chain(last) {
        if !found.state.runs.live.contains(run) && found.state.runs.last.as_deref() != Some(run) {
            change.rewrite(run.clone(), None);
        }
    }
    for run in found.state.runs.live.clone() {
        let is_known = |other: &Entry| other.sequence == run.sequence;
        if let Some(ours) = change.live_mut(run.sequence) {
            ours.ask_to_stop(run.stop());
            // The mark shares its fate with the handler's own writes, so only the store knows of it.
            ours.edit_live(|live| live.committed.clone_from(&run.live().committed));
            if run.token() > Some(known.runs.token) {
                *ours = run.clone();
                change.rewrite(run, None);
            }
        } else if run.token() > Some(known.runs.token)
            || is_new_work(&run)
            || known.rare.backlog.has(&found.terms().name, run.sequence)
            || taken_up.iter().any(|waiting| run.stems_from(waiting))
        {
            change.record.state.runs.live.push(run);
        } else if !last.is_some_and(is_known) {
            let reason = match run.sequence > known.runs.sequence {
                true => Reason::DoneBeforeLoss,
                false => Reason::OutcomeLost,
            };
            let mut run = run;
            run.close(&reason.into(), now);
            change.rewrite(run, None);
        }
    }
    task::keep_later_addition(change, &found);
    if found.state.rare.changed > known.rare.changed {
        edit::replace(change, found.spec, now);
    }
}

/// Whether `found` has accounted for due times that `remembered` still has before it.
fn has_fired_further(found: &Record, remembered: &Record) -> bool {
    let (theirs, known) = (&found.state, &remembered.state);
    let goes_on = known.cursor.is_some() && !found.terms().fires_differently(remembered.terms());
    theirs.progress.settled > known.progress.settled
        && (goes_on || theirs.rare.changed > known.rare.changed)
}

/// Takes out the pending runs that `found` has started with a token above `token`, and returns them.
fn drop_taken_up(record: &mut Record, found: &Record, token: u64) -> Vec<Entry> {
    let (Record { spec, state }, found) = (record, &found.state);
    let starts =
        |run: &Entry, waiting: &Entry| run.token() > Some(token) && run.stems_from(waiting);
    let is_taken_up = |waiting: &mut Entry| {
        let mut runs = found.runs.live.iter().chain(found.runs.last.as_deref());
        waiting.is_pending() && runs.any(|run| starts(run, waiting))
    };
    let taken_up: Vec<Entry> = state.runs.live.extract_if(.., is_taken_up).collect();
    if let Some(last) = &found.runs.last
        && taken_up.iter().any(|waiting| starts(last, waiting))
    {
        state.runs.last = Some(last.clone());
        state.runs.successes = Successes::latest(state.runs.successes, found.runs.successes);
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
    if state.rare.standby.is_some() && known.progress.has_fired(known.created) {
        state.progress = known.progress.clone();
    }
    state.runs.fired = state.runs.fired.max(known.runs.fired);
    state.rare.paused = state.rare.paused.or(known.rare.paused);
}
