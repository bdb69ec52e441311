//! The end of a run. Every run ends here, so its retry, its trouble, its firing's
//! success and a fixed delay's cursor are always in the same commit.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64;

use super::health::trouble_of;
use super::reason::{NEEDLESS, NODE_LEFT, OTHER_WORK};
use super::undone::Work;
use super::unheard::{self, Unheard};
use super::{
    Change, Entry, Outcome, Record, RunState, Stop, Successes, TroubleKind, firing, later,
    lock_wait,
};
use crate::safeguard::Safeguard;

/// What a node reports of a run that it had.
#[derive(Clone, Debug)]
pub struct Ending {
    /// As it was claimed.
    pub run: Arc<Entry>,
    pub outcome: Outcome,
    /// It may be well before the commit.
    pub at: Timestamp,
    /// By the node's steady clock.
    pub took: Duration,
    pub output: Option<Arc<[u8]>>,
}

/// How sure an outcome is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Final,
    /// The run's node is silent, and may yet report.
    Presumed,
    /// It takes the place of a presumed one.
    Corrected,
}

pub(super) fn finish(change: &mut Change, ending: &Ending, now: Timestamp) {
    let (outcome, token) = (&ending.outcome, ending.run.token.unwrap_or_default());
    let Some(sequence) = change.record.claimed(token).map(|run| run.sequence) else {
        return unheard::hear(change, ending);
    };
    if outcome.lock_busy {
        return lock_wait::on_busy(change, sequence, outcome, now);
    }
    // A run that was cut off has not done the work of the firings that met it.
    let was_cut_off = matches!(outcome.state, RunState::Interrupted | RunState::Lost);
    if !(was_cut_off && Safeguard::LiveOverlap.is_on()) {
        firing::settle_overlapped(change, ending.at, now);
    }
    if outcome.state == RunState::Succeeded {
        change.record.state.health.on_duration(ending.took, now);
    }
    change.end(sequence, outcome, ending.at, ending.output.as_ref());
}

/// Ends a run that was claimed and is pending again, if nobody should start it now.
pub(super) fn end_if_unwanted(change: &mut Change, sequence: i64, now: Timestamp) {
    let is_removed = change.record.state.removed;
    let outcome = change.live_mut(sequence).and_then(|run| {
        let stop = run.stop.or(is_removed.then_some(Stop::Cancelled));
        let replaced = || Outcome::new(RunState::Cancelled, OTHER_WORK);
        (stop.map(Stop::outcome)).or_else(|| run.last_attempt.then(replaced))
    });
    if let Some(outcome) = outcome {
        change.end(sequence, &outcome, now, None);
    }
}

pub(super) fn conclude(
    change: &mut Change,
    sequence: i64,
    (outcome, verdict): (&Outcome, Verdict),
    at: Timestamp,
    output: Option<&Arc<[u8]>>,
) {
    let Some(position) = change.position(sequence) else {
        return;
    };
    let live = &change.record.state.live[position];
    let (work, retry) = (Work::of(live), retry_of(&change.record, live, outcome, at));
    let mut unheard = (verdict == Verdict::Presumed).then(|| Unheard::of(live));
    // An end that is stored late must not take the sequence back, or one would be issued twice.
    let latest = Timestamp::from_microsecond(change.record.state.sequence).unwrap_or(at);
    let retry = retry.map(|retry| change.enqueue_behind(retry, at.max(latest)));
    change.update(sequence, output, |run| close(run, outcome, at));

    let state = &mut change.record.state;
    let run = state.live.remove(position);
    state.live.shrink_to_fit();
    let share = match (outcome.state, outcome.reason.as_deref()) {
        (RunState::Succeeded, _) => Share::Done,
        _ if retry.is_some() || unheard.is_some() => Share::Open,
        (RunState::Skipped, Some(NEEDLESS)) => Share::Void,
        (RunState::Skipped, Some(NODE_LEFT)) if run.retries == 0 => Share::Void,
        _ => Share::Undone,
    };
    let is_last = tell_siblings(&mut change.record, run.firing(), share);
    let is_whole = is_last && !run.spoilt;
    let succeeded = is_whole && (share == Share::Done || (share == Share::Void && run.partly_done));
    let trouble = match share {
        // Every node that the firing was for has left.
        Share::Void if is_whole && !succeeded => Some(TroubleKind::Missed),
        Share::Void => None,
        _ if retry.is_some() => None,
        _ if outcome.lock_busy => Safeguard::LockTrouble
            .is_on()
            .then_some(TroubleKind::LockBusy),
        _ => trouble_of(&run),
    };

    let state = &mut change.record.state;
    let is_its_own = |last: &Arc<Entry>| last.firing() == run.firing();
    let is_latest = verdict != Verdict::Corrected || state.last.iter().all(is_its_own);
    let is_news = match verdict {
        // Until the retry has succeeded, nothing has recovered.
        Verdict::Corrected if retry.is_some() => false,
        Verdict::Corrected => state.health.take_back(&run, work),
        _ => true,
    };
    if is_latest {
        (state.health).on_end(run.state, verdict == Verdict::Corrected);
    }
    if let Some(kind) = trouble.filter(|_| is_news) {
        state.health.on_trouble(kind, &run, work, at);
    }
    if succeeded {
        if is_news {
            state.health.on_success(&run, work, at);
        }
        state.successes = Some(Successes::one_more(state.successes, at));
    }
    // A shard that ended badly speaks for its firing, whichever ends last.
    let has_bad_sibling = run.spoilt || state.unheard.iter().any(|other| other.owes(run.firing()));
    let speaks = match share {
        Share::Done => !has_bad_sibling,
        Share::Void => trouble.is_some(),
        _ => run.started.is_some() || run.shard.is_some() || state.live.is_empty(),
    };
    if speaks && is_latest {
        keep_as_last(change, run);
    }
    if let Some(unheard) = &mut unheard {
        unheard.retry = retry;
    }
    unheard::keep(&mut change.record, unheard, at);
    continue_delay(&mut change.record, at);
}

/// Gives the run its outcome, and drops what only a live run needs.
pub(super) fn close(run: &mut Entry, outcome: &Outcome, at: Timestamp) {
    run.state = outcome.state;
    run.reason.clone_from(&outcome.reason);
    run.finished = Some(at);
    if outcome.state == RunState::Skipped {
        (run.started, run.token) = (None, None);
    }
    (run.session, run.stop, run.pin, run.not_before) = (None, None, None, None);
    (run.catching_up, run.resumable, run.despite_pause) = (false, false, false);
    (run.last_attempt, run.refused, run.awaits_lock) = (false, None, false);
}

/// What a run's end means for its firing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Share {
    Done,
    /// A retry or a late outcome may still do it.
    Open,
    /// There was nothing for it to do.
    Void,
    Undone,
}

/// Has the firing's other runs remember the share, and says whether there are none.
pub(super) fn tell_siblings(record: &mut Record, firing: i64, share: Share) -> bool {
    let state = &mut record.state;
    let live = (state.live.iter_mut()).filter(|other| other.firing() == firing);
    let unheard = (state.unheard.iter_mut()).filter(|other| other.firing == firing);
    let mut is_last = true;
    for other in live {
        other.spoilt |= share == Share::Undone;
        other.partly_done |= share == Share::Done;
        is_last = false;
    }
    for other in unheard {
        other.spoilt |= share == Share::Undone;
        is_last &= !other.owes(firing);
    }
    is_last
}

fn keep_as_last(change: &mut Change, run: Entry) {
    let row = (change.history.iter()).find(|(row, _)| row.sequence == run.sequence);
    change.record.state.last = Some(match row.filter(|_| run.payload.is_none()) {
        Some((row, _)) => row.clone(),
        None => Arc::new(Entry {
            payload: None,
            ..run
        }),
    });
}

fn continue_delay(record: &mut Record, ended: Timestamp) {
    let runs_left = record.runs_left();
    let Record { spec, state } = record;
    if spec.job.schedule().is_delay() && state.live.is_empty() && !state.removed {
        // A run on request must not bring the schedule's start forward.
        let next = spec.terms().after_run(ended).filter(|_| runs_left > 0);
        state.cursor = next.max(state.cursor);
    }
}

fn retry_of(record: &Record, run: &Entry, outcome: &Outcome, at: Timestamp) -> Option<Entry> {
    let terms = record.terms();
    let retry = terms.retry.as_ref()?;
    let wanted = run.stop.is_none() && !run.last_attempt && !record.state.removed;
    let random = xxh3_64(&run.token.filter(|_| wanted)?.to_le_bytes());
    let wait = retry.wait(run.retries + 1, outcome, random)?;
    // Any sooner, it would be refused the lock that this very attempt keeps taken.
    let not_before = later(at, wait.max(terms.lock_hold()));
    let in_time = record.deadline_of(run).is_none_or(|end| not_before < end);
    in_time.then(|| Entry {
        firing: Some(run.firing()),
        retries: run.retries + 1,
        not_before: Some(not_before),
        pin: (run.pin.filter(|_| terms.is_per_node())).map(|pin| (pin.0, not_before)),
        despite_pause: false,
        refused: None,
        ..run.unclaimed()
    })
}
