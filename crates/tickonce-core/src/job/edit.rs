//! Changes to a job as a whole: its spec, pausing, retiring, parking and removal.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Cause, Change, Entry, Job, Outcome, Reason, Record, Spec, Stop, TICK, Terms, earlier, firing,
    later, overrides, parents, rename, whole_millisecond,
};
use crate::safeguard::Safeguard;

/// An unattended job is looked at ever less often, within these bounds. A node
/// that declares it looks when it starts. No node does so for a job that was put, which keeps to the lower bound.
const PARKED: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(3600));

/// The most by which a clock change moves a local time.
const CLOCK_CHANGE: Duration = Duration::from_secs(3 * 3600);

const EDITS_KEPT: usize = 8;

/// How many edits clients have made, and the ids of the latest. An edit cannot
/// be made twice, so one whose reply was lost must be recognised.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Edits(u64, Vec<u32>);

impl Edits {
    pub fn count(&self) -> u64 {
        self.0
    }

    fn add(&mut self, id: u32) {
        self.0 += 1;
        self.1.insert(0, id);
        self.1.truncate(EDITS_KEPT);
    }

    /// Whether `id` was made after the first `since`; `None` if that is forgotten.
    pub fn holds(&self, id: u32, since: u64) -> Option<bool> {
        let holds = self.1.contains(&id);
        (holds || self.0 <= since + EDITS_KEPT as u64).then_some(holds)
    }
}

/// Makes a client's edit unless it has been made, and notes its `id` if it changes anything.
pub(super) fn once(change: &mut Change, id: u32, edit: impl FnOnce(&mut Change)) {
    if change.record.state.rare.edits.1.contains(&id) {
        return;
    }
    let before = change.record.clone();
    edit(change);
    if !change.record.is_same(&before) {
        change.record.state.rare.edits.add(id);
    }
}

/// A client asks for `job`. In a declared one, the keys that differ become overrides.
pub(super) fn put_job(change: &mut Change, job: &Job, now: Timestamp) {
    let record = &mut change.record;
    let spec = Spec::edited(job, record.is_in_use().then_some(&record.spec));
    if record.has_handed_over() {
        rename::start_afresh(record, now);
        (record.state.rare.removed, record.state.cursor) = (true, None);
    }
    put(change, spec, now);
}

/// A client changes the keys in which `job` differs from the stored one.
pub(super) fn edit_job(change: &mut Change, job: &Job, now: Timestamp) {
    edit(change, Spec::edited(job, Some(&change.record.spec)), now);
}

/// Clients' edits stay in force, over the new declaration.
pub(super) fn declare(change: &mut Change, declared: &Arc<Spec>, now: Timestamp) {
    let stored = &change.record.spec;
    let is_whole = stored.terms().undeclared
        || (stored.terms().overrides.is_some() && !Safeguard::KeyOverrides.is_on());
    let edits = match is_whole {
        _ if change.record.state.rare.removed => Vec::new(),
        true => overrides::between(declared.terms(), stored.terms()),
        false => stored.edits(),
    };
    if std::mem::take(&mut change.record.state.rare.retired) {
        parents::merge_missed(&mut change.record);
    }
    let spec = Spec::with_edits(declared, edits);
    // A closure that is added while running is asked for as a client's job is. A deploy asks for no run.
    match declared.terms().forget_after {
        Some(_) => put(change, spec, now),
        None => edit(change, spec, now),
    }
}

/// Ends the overrides of these keys, or of all. A pause stays unless its key is named.
pub(super) fn reset(change: &mut Change, keys: Option<&[String]>, now: Timestamp) {
    let Some(declared) = change.record.spec.overridden() else {
        return;
    };
    let was_paused = change.record.is_paused();
    let mut edits = change.record.spec.edits();
    edits.retain(|edit| keys.is_some_and(|keys| !keys.iter().any(|key| edit.is_within(key))));
    let old = change.record.spec.clone();
    edit(change, Spec::with_edits(&declared, edits), now);
    let Record { spec, state } = &mut change.record;
    let (old, new) = (old.terms(), spec.terms());
    // A delay would count from now, though the one firing that it stands for has been.
    let is_delayed_once = new.is_one_shot() && new.schedule.longest_wait().is_some();
    if is_delayed_once
        && old.is_one_shot()
        && old.schedule != new.schedule
        && state.progress.has_fired(state.created)
    {
        state.cursor = None;
    }
    let is_named = keys.is_some_and(|keys| keys.iter().any(|key| key == "paused"));
    if !Safeguard::ResetKeepsPause.is_on() {
        pause(change, None, now);
    } else if !is_named && was_paused != change.record.is_paused() {
        // Not through `pause`, which would skip a firing that the reset has made due.
        change.record.state.rare.paused = Some(was_paused);
    }
}

/// Like [`edit`], but a one-shot that is given other work or another time fires again.
fn put(change: &mut Change, spec: Arc<Spec>, now: Timestamp) {
    let (old, new) = (change.record.spec.clone(), spec.terms());
    let asks_again = old.terms().schedule != new.schedule
        || !(old.terms().does_the_same(new) || change.record.is_scheduled());
    if !(new.is_one_shot() && asks_again && Safeguard::ReplacedOneShot.is_on()) {
        return edit(change, spec, now);
    }
    firing::settle_for_edit(change, now);
    if old.terms().is_one_shot() {
        // What is left of the old firing would do the new work a second time.
        let replaced = Outcome::from(Reason::OtherWork);
        change.end_all(Entry::is_replaceable, &replaced, now);
        let state = &mut change.record.state;
        for run in state.runs.live.iter_mut().filter(|run| run.is_scheduled()) {
            run.edit_live(|live| live.last_attempt = true);
        }
        (state.runs.presumed_lost.iter_mut()).for_each(|lost| lost.last_attempt = true);
    }
    rename::follow(&mut change.record, new, now);
    install(&mut change.record, spec.clone(), now);
    let state = &mut change.record.state;
    // With a due time of its own, it has an idempotency key of its own.
    let unused = later(whole_millisecond(state.progress.settled), TICK);
    let has_fired = state.progress.has_fired(state.created);
    let due = |due| {
        if has_fired && due < unused {
            unused.max(whole_millisecond(now))
        } else {
            due
        }
    };
    (state.cursor, state.runs.fired) = (new.first(now).map(due), 0);
}

fn edit(change: &mut Change, spec: Arc<Spec>, now: Timestamp) {
    rename::follow(&mut change.record, spec.terms(), now);
    replace(change, spec, now);
}

/// Gives the record `spec`, and the cursor that follows from the change.
pub(super) fn replace(change: &mut Change, spec: Arc<Spec>, now: Timestamp) {
    let old = change.record.spec.clone();
    let (old, new) = (old.terms(), spec.terms());
    let same_rhythm =
        (&old.schedule, old.start, &old.except) == (&new.schedule, new.start, &new.except);
    let (was_removed, was_held) = (change.record.state.rare.removed, change.record.is_held());
    let restarts = was_removed || old.fires_differently(new);
    // What the old schedule owes is settled under the old policies.
    if restarts || old.paused != new.paused {
        firing::settle_for_edit(change, now);
    }
    install(&mut change.record, spec.clone(), now);
    if !restarts {
        return;
    }
    if old.end != new.end {
        firing::shorten_jitter(&mut change.record);
    }
    let record = &mut change.record;
    let waits_for_run = new.schedule.is_delay() && !record.state.runs.live.is_empty();
    let goes_on = !waits_for_run && record.runs_left() > 0;
    // A firing whose local time has just passed must still come, so it keeps its old time.
    let is_passed_over = |cursor: &Timestamp| {
        let local = || new.on_beat(earlier(*cursor, CLOCK_CHANGE), *cursor);
        old.is_rezoned_as(new) && local().is_some_and(|local| local <= now)
    };
    let kept = (record.state.cursor).filter(|cursor| same_rhythm || is_passed_over(cursor));
    let next = match kept {
        Some(cursor) => new.allowed_from(cursor),
        None if !was_removed && counts_from_last_firing(record, old) => {
            after_last_firing(record, old, now)
        }
        None => record.state.progress.restart(new, now),
    };
    let is_owed = goes_on
        && kept.is_none()
        && !was_removed
        && old.is_recurring()
        && !was_held
        && !record.is_held();
    let missed = is_owed
        .then(|| moved_into_the_past(record, next, now))
        .flatten();
    let state = &mut record.state;
    if let Some(due) = missed {
        state.progress.advance(new, due);
    }
    state.cursor = next.filter(|_| goes_on);
    // Declarations can swap back and forth, and a one-shot may have had its turn.
    let passed = |due: &mut Timestamp| *due < state.progress.settled && state.runs.sequence > 0;
    if let Some(due) = state.cursor.take_if(passed).or(missed) {
        change.skip(
            Entry::pending(Cause::Schedule, due),
            None,
            Reason::Rescheduled,
            now,
        );
    }
}

/// The time to which a new schedule has moved the firing at the record's cursor, if that has passed.
/// It is nearer to the cursor than the `next` due time is, and than it is to the last firing.
fn moved_into_the_past(
    record: &mut Record,
    next: Option<Timestamp>,
    now: Timestamp,
) -> Option<Timestamp> {
    let next = next.unwrap_or(Timestamp::MAX);
    let (new, state) = (record.spec.terms(), &mut record.state);
    let cursor = state.cursor.filter(|_| new.has_fixed_times())?;
    let mut reach = Duration::try_from(next.duration_since(cursor)).ok()?;
    if state.progress.has_fired(state.created) {
        reach =
            reach.min(Duration::try_from(cursor.duration_since(state.progress.settled) / 2).ok()?);
    }
    let due = state
        .progress
        .restart(new, later(earlier(cursor, reach), TICK))?;
    (due < next && due <= now).then_some(due)
}

/// Gives the record `spec`, and leaves its cursor to the caller.
fn install(record: &mut Record, spec: Arc<Spec>, now: Timestamp) {
    let was_paused = record.is_paused();
    let old = std::mem::replace(&mut record.spec, spec.clone());
    if !old.is_same(&spec) {
        record.state.rare.changed = Some(now);
    }
    let (old, new) = (old.terms(), spec.terms());
    parents::follow_renames(record, old);
    parents::follow(record, now);
    let state = &mut record.state;
    state.progress.switch(old, new);
    if old.paused != new.paused || state.rare.removed {
        state.rare.paused = None;
    }
    if !has_same_count(old, new) || state.rare.removed {
        state.runs.fired = 0;
    }
    (state.rare.removed, state.rare.parked) = (false, None);
    on_pause_or_resume(record, was_paused, now);
}

/// Whether the firings so far still count towards `max_runs`. A rate's zone only moves them by an hour.
fn has_same_count(old: &Terms, new: &Terms) -> bool {
    let elapsed = |terms: &Terms| terms.schedule.clone().in_zone("UTC").ok();
    old.schedule == new.schedule
        || (old.schedule.is_in_whole_days() && elapsed(old) == elapsed(new))
}

/// A rate that is given another `start` follows that instead.
fn counts_from_last_firing(record: &Record, old: &Terms) -> bool {
    let (state, new) = (&record.state, record.terms());
    let has_new_beat = new.start.is_some() && new.start != old.start && !new.schedule.is_delay();
    new.schedule.period().is_some()
        && !(new.anchored || has_new_beat)
        && state.progress.has_fired(state.created)
        && Safeguard::KeptRhythm.is_on()
}

fn after_last_firing(record: &Record, old: &Terms, now: Timestamp) -> Option<Timestamp> {
    let (state, new) = (&record.state, record.terms());
    let fired = state.progress.settled;
    let earliest = whole_millisecond(now.max(later(fired, TICK)));
    if new.schedule.is_delay() {
        let ended = state.runs.last.as_ref().and_then(|run| run.finished());
        return new.following(fired.max(ended.unwrap_or(fired).min(now)), earliest, None);
    }
    let is_same_rate = !old.schedule.is_delay() && old.schedule.period() == new.schedule.period();
    // The next local time can come a little before a whole period has elapsed, and must not be passed over.
    let is_local = old.schedule.is_local_rate() || new.schedule.is_local_rate();
    let last = match is_local && new.schedule.is_in_whole_days() && new.start.is_some() {
        true => earlier(fired, CLOCK_CHANGE),
        false => fired,
    };
    new.following(last, earliest, new.start.or(is_same_rate.then_some(fired)))
}

/// `None` leaves it to the spec.
pub(super) fn pause(change: &mut Change, paused: Option<bool>, now: Timestamp) {
    let was_paused = change.record.is_paused();
    if paused.unwrap_or(change.record.terms().paused) != was_paused {
        firing::settle_for_edit(change, now);
        change.record.state.rare.parked = None;
    }
    change.record.state.rare.paused = paused;
    on_pause_or_resume(&mut change.record, was_paused, now);
}

/// A run that may start despite one pause is held by the next. The time for which it was held is no lateness.
fn on_pause_or_resume(record: &mut Record, was_paused: bool, now: Timestamp) {
    if was_paused == record.is_paused() {
        return;
    }
    record.state.rare.pause_note = None;
    for run in &mut record.state.runs.live {
        run.edit_live(|live| live.despite_pause = false);
        if was_paused && !run.has_begun() {
            run.edit_live(|live| {
                (live.not_before, live.refused) = (live.not_before.max(Some(now)), None)
            });
            run.stop_awaiting_lock();
        }
    }
}

/// A retired job keeps all that it has, in case it is declared again.
pub(super) fn retire(record: &mut Record, now: Timestamp) {
    if !record.state.rare.retired && !record.terms().undeclared && Safeguard::Retirement.is_on() {
        (record.state.rare.retired, record.state.rare.parked) = (true, None);
        record.state.rare.changed = Some(now);
        record.state.runs.health.end_streaks(now, |_| true);
    }
}

pub(super) fn remove(change: &mut Change, now: Timestamp) {
    firing::settle_for_edit(change, now);
    change.record.state.rare.removed = true;
    change.record.state.cursor = None;
    change.record.state.rare.backlog.cancel_all();
    change.end_all(Entry::is_pending, &Stop::Cancelled.outcome(), now);
}

/// Deletes a job whose time is up, or takes an overdue one out of the polls.
/// Its cursor stays, so the misfire policy decides once a node for it is back.
pub(super) fn park(change: &mut Change, now: Timestamp) {
    let record = &mut change.record;
    if record.expiry().is_some_and(|expiry| expiry <= now) {
        record.state.rare.removed = true;
    } else if record.is_abandoned(now) {
        remove(change, now);
    } else if let Some(due) = record.next_action(None)
        && record.state.rare.parked.unwrap_or(due) <= now
    {
        let longest = if record.terms().undeclared {
            PARKED.0
        } else {
            PARKED.1
        };
        let waited = now.duration_since(due).unsigned_abs();
        record.state.rare.parked = Some(later(now, waited.clamp(PARKED.0, longest)));
    }
}
