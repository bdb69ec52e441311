//! Turns due times into pending runs or skipped spans: the overlap and misfire policies.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::entry::Span;
use super::record::SKIP_INTERVAL;
use super::undone::Work;
use super::{
    Cause, Change, Entry, Hold, Misfire, Overlap, Reason, Record, SessionId, Stop, Terms, later,
};
use crate::limits::LIVE_RUNS;

/// More firings than this at once have misfired, however short the period.
const MOST_ON_TIME: u64 = 10;
/// Jitter leaves this long before a job's end, for a node to claim and start the run.
const TIME_TO_START: Duration = Duration::from_secs(1);

/// The due times from the cursor on that have been reached.
struct Overdue {
    first: Timestamp,
    last: Timestamp,
    count: u64,
}

/// Which overdue firings run, by their index, and why the others do not.
struct Decision {
    run: Range<u64>,
    reason: Reason,
    catching_up: bool,
    replaces: bool,
}

impl Decision {
    fn first(keep: u64, overdue: &Overdue, reason: Reason) -> Self {
        Self {
            run: 0..keep.min(overdue.count),
            reason,
            catching_up: false,
            replaces: false,
        }
    }

    fn last(keep: u64, overdue: &Overdue, reason: Reason) -> Self {
        Self {
            run: overdue.count.saturating_sub(keep)..overdue.count,
            ..Self::first(0, overdue, reason)
        }
    }
}

/// Turns every due time up to `now` into a pending run or a skip. It stops at one
/// that overlaps a run on another node than `node`, since that run may be dead.
pub(super) fn settle(change: &mut Change, node: Option<SessionId>, now: Timestamp) {
    settle_with(change, node, None, now);
}

/// Like [`settle`], for a job that `hold` may have kept from firing.
pub(super) fn settle_held(change: &mut Change, hold: Hold, now: Timestamp) {
    settle_with(change, None, Some(hold), now);
}

fn settle_with(change: &mut Change, node: Option<SessionId>, hold: Option<Hold>, now: Timestamp) {
    while !change.record.overlap_is_in_doubt(node)
        && let Some(overdue) = overdue(&change.record, now)
    {
        let record = &change.record;
        // A run that has been pending since before a misfire has waited for a node
        // too, so it is no reason to drop the firing as an overlap.
        let decision = if has_misfired(record, &overdue, now) && !record.overlaps_on(node) {
            let mut decision = on_misfire(record, &overdue, now);
            // A job that catches up wants every firing, so one past its limit is lost work, whatever held it.
            if !decision.catching_up
                && hold.is_some_and(|hold| hold.explains(overdue.first, overdue.last))
            {
                decision.reason = Reason::Maintenance;
            }
            decision
        } else if record.is_blocked() {
            on_overlap(record, &overdue)
        } else {
            Decision::first(room(record), &overdue, Reason::TooManyRuns)
        };
        apply(change, &overdue, &decision, now);
    }
}

/// Accounts for what is overdue before the job changes. A paused one-shot is
/// not skipped but waits, and meets the misfire policy when it is resumed.
pub(super) fn settle_for_edit(change: &mut Change, now: Timestamp) {
    settle(change, None, now);
    // These have met a run that may be dead, and cannot stay due until that is known.
    while let Some(overdue) = overdue(&change.record, now) {
        let record = &change.record;
        let is_needed = pending(record) == 0 || !record.terms().is_recurring();
        let keep = u64::from(is_needed).min(room(record));
        apply(
            change,
            &overdue,
            &Decision::last(keep, &overdue, Reason::Overlap),
            now,
        );
    }
    while change.record.is_paused()
        && change.record.state.rare.standby.is_none()
        && change.record.terms().is_recurring()
        && let Some(overdue) = reached(&change.record, now)
    {
        apply(
            change,
            &overdue,
            &Decision::first(0, &overdue, Reason::Paused),
            now,
        );
    }
}

/// Accounts for the due times that a run is known to have overlapped, before it ends.
pub(super) fn settle_overlapped(change: &mut Change, ended: Timestamp, now: Timestamp) {
    if !change.record.is_blocked() || change.record.terms().overlap == Overlap::Replace {
        return;
    }
    // A run that ends at the very moment of a firing has not overlapped it.
    let until = super::earlier(ended, Duration::from_micros(1));
    while let Some(overdue) = overdue(&change.record, until) {
        let decision = on_overlap(&change.record, &overdue);
        apply(change, &overdue, &decision, now);
    }
}

/// Accounts for the due times that passed while a run's claim was on its way to the store.
/// The run had not `began`, so they have not overlapped it.
pub(super) fn settle_before_start(change: &mut Change, began: Timestamp, now: Timestamp) {
    while let Some(overdue) = overdue(&change.record, began)
        && has_misfired(&change.record, &overdue, began)
    {
        let decision = on_misfire(&change.record, &overdue, began);
        apply(change, &overdue, &decision, now);
    }
}

fn overdue(record: &Record, until: Timestamp) -> Option<Overdue> {
    (!record.is_held()).then(|| reached(record, until))?
}

fn reached(record: &Record, until: Timestamp) -> Option<Overdue> {
    let first = record.state.cursor.filter(|cursor| *cursor <= until)?;
    let (progress, schedule) = (&record.state.progress, &record.terms().schedule);
    let until = progress.clear_until(schedule, first, until).max(first);
    let count = record.terms().count(first, until);
    let last = record.terms().nth(first, count - 1, until).unwrap_or(first);
    Some(Overdue { first, last, count })
}

fn has_misfired(record: &Record, overdue: &Overdue, now: Timestamp) -> bool {
    let limit = later(overdue.first, record.terms().misfire_after());
    if record.is_blocked() {
        now > later(limit, SKIP_INTERVAL)
    } else {
        now > limit || overdue.count > MOST_ON_TIME
    }
}

fn on_misfire(record: &Record, overdue: &Overdue, now: Timestamp) -> Decision {
    let terms = record.terms();
    let wanted = match terms.misfire {
        Misfire::RunOnce => 1,
        Misfire::CatchUp => terms.catch_up_limit(),
        Misfire::Skip => {
            let on_time = now <= later(overdue.last, terms.misfire_after());
            u64::from(on_time && !record.is_blocked())
        }
    };
    let waiting = pending(record) * u64::from(terms.is_recurring());
    let keep = wanted.saturating_sub(waiting).min(room(record));
    Decision {
        catching_up: terms.misfire == Misfire::CatchUp && terms.is_recurring(),
        ..Decision::last(keep, overdue, Reason::Misfire)
    }
}

fn on_overlap(record: &Record, overdue: &Overdue) -> Decision {
    let terms = record.terms();
    if !terms.is_recurring() && terms.overlap != Overlap::Replace {
        // No later firing would do its work.
        return Decision::first(room(record), overdue, Reason::TooManyRuns);
    }
    // Catching up must not itself cost firings, so they join the line.
    let waiting =
        if terms.is_recurring() && record.state.runs.live.iter().any(|run| run.catching_up) {
            terms.catch_up_limit()
        } else if terms.overlap == Overlap::Replace {
            let stays = |run: &&Entry| run.is_pending() && !run.is_replaceable();
            if record.state.runs.live.iter().filter(stays).count() >= LIVE_RUNS {
                return Decision::first(0, overdue, Reason::TooManyRuns);
            }
            return Decision {
                replaces: true,
                ..Decision::last(1, overdue, Reason::ReplacedBeforeStart)
            };
        } else {
            // The runs of events do not do the schedule's work.
            let has_own_work = |run: &Entry| Work::of(run) != Work::Usual;
            u64::from(
                terms.overlap == Overlap::Queue || record.state.runs.live.iter().all(has_own_work),
            )
        };
    match waiting.saturating_sub(pending(record)) {
        keep if keep > room(record) => Decision::first(room(record), overdue, Reason::TooManyRuns),
        keep => Decision::first(keep, overdue, Reason::Overlap),
    }
}

/// The scheduled firings that have not begun.
fn pending(record: &Record) -> u64 {
    let live = record.state.runs.live.iter();
    live.filter(|run| run.is_untouched()).count() as u64
}

pub(super) fn room(record: &Record) -> u64 {
    LIVE_RUNS.saturating_sub(record.state.runs.live.len()) as u64
}

fn apply(change: &mut Change, overdue: &Overdue, decision: &Decision, now: Timestamp) {
    let spec = change.record.spec.clone();
    let schedule = spec.job.schedule();
    let distinct = (change.record.state.progress).distinguish(spec.terms(), overdue.first);
    let due = |index| {
        let due = spec.terms().nth(overdue.first, index, overdue.last);
        distinct(due.unwrap_or(overdue.last))
    };

    let skip = |change: &mut Change, indices: Range<u64>| {
        if indices.is_empty() {
            return;
        }
        let (first, last) = (due(indices.start), due(indices.end - 1));
        let span = (first != last).then_some(Span(indices.end - indices.start, last));
        if first != last || matches!(decision.reason, Reason::Misfire | Reason::Maintenance) {
            change.record.state.progress.skipped(schedule, first, last);
        }
        // No other firing does the work of those that are too many to catch up, so a success does not end their trouble.
        let skipped = Entry {
            catching_up: decision.catching_up,
            ..Entry::pending(Cause::Schedule, first)
        };
        change.skip(skipped, span, decision.reason.clone(), now);
    };

    // First, because a skip moves a fixed delay's cursor again.
    let state = &mut change.record.state;
    state.cursor = state.progress.advance(spec.terms(), overdue.last);

    if decision.replaces {
        change.end_all(Entry::is_replaceable, &decision.reason.clone().into(), now);
        for run in (change.record.state.runs.live.iter_mut()).filter(|run| run.has_begun()) {
            run.ask_to_stop(Some(Stop::Replaced));
        }
    }
    skip(change, 0..decision.run.start);
    for index in decision.run.clone() {
        if change.record.runs_left() == 0 {
            break;
        }
        let due = due(index);
        let mut run = Entry::pending(Cause::Schedule, due);
        run.catching_up = decision.catching_up;
        run.edit_live(|live| live.not_before = jittered(&change.record, due));
        change.enqueue_behind(run, now);
        change.record.state.runs.fired += u64::from(spec.terms().max_runs.is_some());
    }
    if change.record.runs_left() == 0 {
        change.record.state.cursor = None;
    } else {
        skip(change, decision.run.end..overdue.count);
    }
}

/// When the run for `due` may start, if the job has jitter. That never takes it past the job's end.
pub(super) fn jittered(record: &Record, due: Timestamp) -> Option<Timestamp> {
    let terms = record.terms();
    let random = || xxh3_64_with_seed(terms.name.as_bytes(), due.as_millisecond() as u64);
    let room = latest_start(terms).map(|latest| latest.duration_since(due));
    let room = room.map_or(Duration::MAX, |room| room.try_into().unwrap_or_default());
    let most = Some(terms.jitter.min(room).as_millis() as u64).filter(|most| *most > 0)?;
    Some(later(due, Duration::from_millis(random() % most)))
}

/// Brings forward the runs whose jitter would take them past an end that has been moved.
pub(super) fn shorten_jitter(record: &mut Record) {
    let Some(latest) = latest_start(record.terms()) else {
        return;
    };
    for run in (record.state.runs.live.iter_mut()).filter(|run| run.is_untouched()) {
        let latest = latest.max(run.due);
        run.edit_live(|live| live.not_before = live.not_before.map(|at| at.min(latest)));
    }
}

fn latest_start(terms: &Terms) -> Option<Timestamp> {
    terms.end.map(|end| super::earlier(end, TIME_TO_START))
}
