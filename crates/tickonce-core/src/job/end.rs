//! The end of a run. Every run ends here, so its retry, its trouble, its firing's
//! success and a fixed delay's cursor are always in the same commit.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64;

use super::health::trouble_of;
use super::presumed_lost::{self, PresumedLost};
use super::undone::Work;
use super::{
    Change, Entry, Outcome, Reason, Record, RunState, Stop, Successes, TroubleKind, firing, later,
    lock_wait, put_back, task,
};
use crate::safeguard::Safeguard;

/// What a node reports of a run that it had.
#[derive(Clone, Debug)]
pub struct Ending {
    /// As it was claimed, with its latest checkpoint.
    pub run: Arc<Entry>,
    pub outcome: Outcome,
    /// It may be well before the commit.
    pub at: Timestamp,
    /// By the node's steady clock.
    pub took: Duration,
    /// All of it, if it is small enough for the run's row.
    pub output: Option<Arc<[u8]>>,
}

/// How sure an outcome is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Certainty {
    Final,
    /// The run's node is silent, and may yet report.
    Presumed,
    /// It takes the place of a presumed one, which has been a trouble since then if no retry was to follow.
    Corrected(Option<Timestamp>),
}

pub(super) fn finish(change: &mut Change, ending: &Ending, now: Timestamp) {
    let (outcome, token) = (&ending.outcome, ending.run.token().unwrap_or_default());
    let Some(run) = change.record.claimed(token) else {
        if change.record.awaits_outcome(token) {
            presumed_lost::correct(change, ending);
            (change.record.state.runs.health).on_late_ending(ending.at, now);
        }
        return;
    };
    let (sequence, success) = (run.sequence, run.success_despite(outcome));
    let outcome = success.as_ref().unwrap_or(outcome);
    if let Some(Reason::LockBusy { lock }) = &outcome.reason {
        return lock_wait::on_busy(change, sequence, lock, now);
    }
    if outcome.put_back.is_some() {
        return put_back::on_ending(change, sequence, ending, now);
    }
    // A run that was cut off has not done the work of the firings that met it.
    let was_cut_off = matches!(outcome.state, RunState::Interrupted | RunState::Lost);
    if !(was_cut_off && Safeguard::LiveOverlap.is_on()) {
        firing::settle_overlapped(change, ending.at, now);
    }
    if outcome.state == RunState::Succeeded {
        change
            .record
            .state
            .runs
            .health
            .on_duration(ending.took, now);
    }
    change.end(sequence, outcome, ending.at, ending.output.as_ref());
    (change.record.state.runs.health).on_late_ending(ending.at, now);
}

/// Ends a run that was claimed and is pending again, if nobody should start it now.
pub(super) fn end_if_unwanted(change: &mut Change, sequence: i64, now: Timestamp) {
    let is_removed = change.record.state.rare.removed;
    let outcome = change.live_mut(sequence).and_then(|run| {
        let stop = run.stop().or(is_removed.then_some(Stop::Cancelled));
        let replaced = || Outcome::from(Reason::OtherWork);
        (stop.map(Stop::outcome)).or_else(|| run.live().last_attempt.then(replaced))
    });
    if let Some(outcome) = outcome {
        change.end(sequence, &outcome, now, None);
    }
}

pub(super) fn conclude(
    change: &mut Change,
    sequence: i64,
    (outcome, certainty): (&Outcome, Certainty),
    at: Timestamp,
    output: Option<&Arc<[u8]>>,
) {
    let Some(position) = change.position(sequence) else {
        return;
    };
    let live = &change.record.state.runs.live[position];
    let (work, retry) = (Work::of(live), retry_of(&change.record, live, outcome, at));
    let (sibling_failed, sibling_succeeded) =
        (live.live().sibling_failed, live.live().sibling_succeeded);
    let has_run_before = live.has_run_before();
    let as_it_was = change.record.is_task().then(|| live.unclaimed());
    let mut presumed = (certainty == Certainty::Presumed).then(|| PresumedLost::of(live));
    // An end that is stored late must not take the sequence back, or one would be issued twice.
    let latest = Timestamp::from_microsecond(change.record.state.runs.sequence).unwrap_or(at);
    let retry = retry.map(|retry| change.enqueue_behind(retry, at.max(latest)));
    change.update(sequence, output, |run| run.close(outcome, at));

    let state = &mut change.record.state;
    let mut run = state.runs.live.remove(position);
    state.runs.live.shrink_to_fit();
    let part = match (outcome.state, &outcome.reason) {
        (RunState::Succeeded, _) => Contribution::Done,
        _ if retry.is_some() || presumed.is_some() => Contribution::Open,
        (RunState::Skipped, Some(Reason::RetryNotNeeded)) => Contribution::Void,
        (RunState::Skipped, Some(Reason::NodeLeft)) if !has_run_before => Contribution::Void,
        _ => Contribution::Undone,
    };
    let is_last = tell_siblings(&mut change.record, run.firing(), part);
    let is_whole = is_last && !sibling_failed;
    let succeeded = is_whole
        && (part == Contribution::Done || (part == Contribution::Void && sibling_succeeded));
    let trouble = match part {
        // Every node that the firing was for has left.
        Contribution::Void if is_whole && !succeeded => Some(TroubleKind::Missed),
        Contribution::Void => None,
        _ if retry.is_some() => None,
        _ if outcome.is_lock_busy() => Safeguard::LockTrouble
            .is_on()
            .then_some(TroubleKind::LockBusy),
        // Nothing of what it left to do has been done.
        _ if has_run_before && outcome.reason == Some(Reason::NodeLeft) => {
            Some(TroubleKind::Missed)
        }
        _ => trouble_of(&run),
    };

    task::on_end(change, run.cause, trouble.and(as_it_was));
    let state = &mut change.record.state;
    let is_its_own = |last: &Arc<Entry>| last.firing() == run.firing();
    let corrects = matches!(certainty, Certainty::Corrected(_));
    let is_latest = !corrects || state.runs.last.iter().all(is_its_own);
    let is_news = match certainty {
        // Until the retry has succeeded, nothing has recovered.
        Certainty::Corrected(_) if retry.is_some() => false,
        Certainty::Corrected(given_up) => state.runs.health.take_back(&run, work, given_up),
        _ => true,
    };
    if is_latest {
        (state.runs.health).on_end(run.state(), corrects);
    }
    if let Some(kind) = trouble.filter(|_| is_news) {
        state.runs.health.on_trouble(kind, &run, work, at);
    }
    if succeeded {
        if is_news {
            state.runs.health.on_success(&run, work, at);
        }
        let before = state.runs.successes;
        state.runs.successes = Some(Successes::one_more(before, sequence, at));
        if let Some(previous) = before.and_then(Successes::latest_run) {
            run.follow_success(previous);
            let row = (change.history.iter_mut()).find(|(row, _)| row.sequence == sequence);
            row.into_iter()
                .for_each(|(row, _)| Arc::make_mut(row).follow_success(previous));
        }
    }
    let state = &change.record.state;
    // A shard that ended badly speaks for its firing, whichever ends last.
    let has_bad_sibling = sibling_failed
        || state
            .runs
            .presumed_lost
            .iter()
            .any(|other| other.owes(run.firing()));
    let speaks = match part {
        Contribution::Done => !has_bad_sibling,
        Contribution::Void => trouble.is_some(),
        _ => run.started().is_some() || !run.can_be_split() || state.runs.live.is_empty(),
    };
    if speaks && is_latest {
        keep_as_last(change, run);
    }
    if let Some(presumed) = &mut presumed {
        presumed.retry = retry;
    }
    presumed_lost::keep(&mut change.record, presumed, at);
    continue_delay(&mut change.record, at);
}

/// What a run's end means for its firing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Contribution {
    Done,
    /// A retry or a late outcome may still do it.
    Open,
    /// There was nothing for it to do.
    Void,
    Undone,
}

/// Has the firing's other runs remember what this one did, and says whether there are none.
pub(super) fn tell_siblings(record: &mut Record, firing: i64, part: Contribution) -> bool {
    let runs = &mut *record.state.runs;
    let live = (runs.live.iter_mut()).filter(|other| other.firing() == firing);
    let presumed = (runs.presumed_lost.iter_mut()).filter(|other| other.firing == firing);
    let mut is_last = true;
    for other in live {
        other.edit_live(|live| {
            live.sibling_failed |= part == Contribution::Undone;
            live.sibling_succeeded |= part == Contribution::Done;
        });
        is_last = false;
    }
    for other in presumed {
        other.sibling_failed |= part == Contribution::Undone;
        is_last &= !other.owes(firing);
    }
    is_last
}

fn keep_as_last(change: &mut Change, run: Entry) {
    let row = (change.history.iter()).find(|(row, _)| row.sequence == run.sequence);
    change.record.state.runs.last = Some(match row.filter(|_| run.is_bare()) {
        Some((row, _)) => row.clone(),
        None => Arc::new(run.bare()),
    });
}

fn continue_delay(record: &mut Record, ended: Timestamp) {
    let runs_left = record.runs_left();
    let Record { spec, state } = record;
    if spec.job.schedule().is_delay() && state.runs.live.is_empty() && !state.rare.removed {
        // An end can be stored after that of a later firing.
        let ended = ended.max(state.progress.settled);
        // A run on request must not bring the schedule's start forward.
        let next = spec.terms().after_run(ended).filter(|_| runs_left > 0);
        state.cursor = next.max(state.cursor);
    }
}

fn retry_of(record: &Record, run: &Entry, outcome: &Outcome, at: Timestamp) -> Option<Entry> {
    let terms = record.terms();
    let retry = terms.retry.as_ref()?;
    let wanted = run.stop().is_none() && !run.live().last_attempt && !record.state.rare.removed;
    let random = xxh3_64(&run.token().filter(|_| wanted)?.to_le_bytes());
    let wait = retry.wait(run.retries + 1, outcome, random)?;
    // Any sooner, it would be refused the lock that this very attempt keeps taken.
    let not_before = later(at, wait.max(terms.lock_hold()));
    let in_time = record.deadline_of(run).is_none_or(|end| not_before < end);
    let retry = Entry {
        firing: Some(run.firing()),
        retries: run.retries + 1,
        ..run.unclaimed()
    };
    in_time.then_some(retry.with(|live| {
        live.wait_until(not_before, terms.is_per_node());
        (live.put_back, live.written) = (None, 0);
    }))
}
