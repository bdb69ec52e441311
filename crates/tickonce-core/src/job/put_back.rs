//! A run that has begun, and is pending again as the same attempt: its handler has put it off,
//! or its node has handed it over or could not start it.

use jiff::Timestamp;

use super::entry::{Checkpoint, Pending, Phase};
use super::{Change, Ending, Reason, end, later};

/// Makes the run with this token pending. One whose work goes on elsewhere still counts as begun.
pub(super) fn unclaim(change: &mut Change, token: u64, now: Timestamp) {
    let Some(run) = change.record.claimed(token) else {
        return;
    };
    let is_resumed = run.resumable() && !change.record.state.rare.removed;
    let (sequence, began) = (run.sequence, run.started().filter(|_| is_resumed));
    change.update(sequence, None, |run| {
        run.unclaim(Pending {
            began,
            ..Pending::default()
        })
    });
    if !is_resumed {
        end::end_if_unwanted(change, sequence, now);
    }
}

/// For a claim whose handler was never called. Only work from before that claim counts as begun.
pub(super) fn never_started(change: &mut Change, token: u64, now: Timestamp) {
    let sequence = change.record.claimed(token).map(|run| run.sequence);
    if let Some(Phase::Running(running)) =
        sequence.and_then(|sequence| Some(&mut change.live_mut(sequence)?.phase))
    {
        running.resumable &= running.resumes;
    }
    unclaim(change, token, now);
}

/// For an outcome that leaves the run to start again.
pub(super) fn on_ending(change: &mut Change, sequence: i64, ending: &Ending, now: Timestamp) {
    let (outcome, terms) = (&ending.outcome, change.record.terms());
    if ending.run.resumable() && !outcome.is_postponed() {
        return unclaim(change, ending.run.token().unwrap_or_default(), now);
    }
    // Any sooner, it would be refused the lock that it keeps taken itself.
    let wait = outcome.put_back.unwrap_or_default().max(terms.lock_hold());
    let (from, is_per_node) = (later(ending.at, wait), terms.is_per_node());
    let reason = match outcome.is_postponed() {
        true => Reason::Postponed { until: Some(from) },
        false => Reason::HandedOver,
    };
    // Such a handler writes its output from the beginning again.
    let written = if ending.run.resumable() {
        0
    } else {
        outcome.written
    };
    change.update(sequence, None, |run| {
        run.unclaim(Pending {
            reason: Some(reason),
            ..Pending::default()
        });
        run.edit_live(|live| {
            live.wait_until(from, is_per_node);
            (live.put_back, live.written) = (Some(wait), written);
        });
    });
    end::end_if_unwanted(change, sequence, now);
}

/// The token fences it: a run that was given up can save nothing for its successor.
pub(super) fn save(change: &mut Change, token: u64, checkpoint: &Checkpoint) {
    let sequence = change.record.claimed(token).map(|run| run.sequence);
    if let Some(run) = sequence.and_then(|sequence| change.live_mut(sequence))
        && run.checkpoint().is_none_or(|saved| saved.0 < checkpoint.0)
    {
        run.edit_live(|live| live.checkpoint = Some(checkpoint.clone()));
    }
}
