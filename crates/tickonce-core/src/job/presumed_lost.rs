//! Runs that were given up as lost. A node that was only cut off still reports how they ended.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::end::{self, Certainty, Contribution};
use super::entry::Checkpoint;
use super::{
    Change, Ending, Entry, Outcome, Reason, Record, RunState, SessionId, is_default, later, micros,
};
use crate::limits::LIVE_RUNS;
use crate::safeguard::Safeguard;

/// How long an outcome is waited for. Every write of the record carries these, so it is not for ever.
const AWAITED: Duration = Duration::from_secs(7 * 86_400);

/// What the record has learnt of a run since it was claimed. Its node has the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct PresumedLost {
    token: u64,
    pub(super) firing: i64,
    /// When it was given up.
    #[serde(with = "micros::required")]
    since: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    shard: Option<(u32, u32)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) sibling_failed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) last_attempt: bool,
    /// A person has retried or dismissed its firing, or the job has been handed over.
    #[serde(default, skip_serializing_if = "is_default")]
    dealt_with: bool,
    /// The sequence of the attempt that took its place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) retry: Option<i64>,
    /// If no such attempt has it. A worker does not send again what has been stored.
    #[serde(default, skip_serializing_if = "is_default")]
    checkpoint: Option<Checkpoint>,
}

impl PresumedLost {
    pub(super) fn of(run: &Entry) -> Self {
        Self {
            token: run.token().unwrap_or_default(),
            firing: run.firing(),
            since: Timestamp::UNIX_EPOCH,
            shard: run.shard,
            sibling_failed: run.live().sibling_failed,
            last_attempt: run.live().last_attempt || run.stop().is_some(),
            dealt_with: false,
            retry: None,
            checkpoint: run.checkpoint().cloned(),
        }
    }

    /// Whether the firing cannot succeed unless this run turns out to have.
    pub(super) fn owes(&self, firing: i64) -> bool {
        self.firing == firing && self.retry.is_none()
    }
}

impl Record {
    /// Whether the run with this token was given up as lost, and its outcome would still count.
    pub fn awaits_outcome(&self, token: u64) -> bool {
        self.state
            .runs
            .presumed_lost
            .iter()
            .any(|one| one.token == token)
    }
}

/// Gives up the runs of a session that is dead.
pub(super) fn presume_lost(change: &mut Change, session: SessionId, now: Timestamp) {
    let lost = Outcome::from(Reason::NodeSilent);
    let runs = (change.record.running()).filter(|run| run.session() == Some(session));
    for (sequence, success) in
        Vec::from_iter(runs.map(|run| (run.sequence, run.success_despite(&lost))))
    {
        match success {
            Some(success) => change.end(sequence, &success, now, None),
            None => end::conclude(change, sequence, (&lost, Certainty::Presumed), now, None),
        }
    }
}

/// Adds `new`, and stops waiting for those that are too old or too many.
pub(super) fn keep(record: &mut Record, new: Option<PresumedLost>, now: Timestamp) {
    (record.state.runs.presumed_lost).extend(new.map(|new| PresumedLost {
        since: now,
        checkpoint: new.checkpoint.filter(|_| new.retry.is_none()),
        ..new
    }));
    while let Some(oldest) = record.state.runs.presumed_lost.first()
        && (record.state.runs.presumed_lost.len() > LIVE_RUNS || later(oldest.since, AWAITED) < now)
    {
        let oldest = record.state.runs.presumed_lost.remove(0);
        abandon(record, &oldest);
    }
}

/// No late failure of this firing's, or of any, is to bring a retry or a trouble.
pub(super) fn mark_dealt_with(record: &mut Record, firing: Option<i64>) {
    for one in &mut record.state.runs.presumed_lost {
        one.dealt_with |= firing.is_none_or(|firing| one.firing == firing);
    }
}

/// The job goes on in another record, so a late outcome can only correct the history.
pub(super) fn leave_behind(record: &mut Record) {
    for one in record.state.runs.presumed_lost.clone() {
        abandon(record, &one);
    }
    for one in &mut record.state.runs.presumed_lost {
        (one.dealt_with, one.sibling_failed) = (true, true);
    }
}

fn abandon(record: &mut Record, presumed: &PresumedLost) {
    if presumed.retry.is_none() {
        end::tell_siblings(record, presumed.firing, Contribution::Undone);
    }
}

/// Records the true outcome of a run that is no longer live, if it is still waited for.
pub(super) fn correct(change: &mut Change, ending: &Ending) {
    let all = &mut change.record.state.runs.presumed_lost;
    let index = all
        .iter()
        .position(|one| Some(one.token) == ending.run.token());
    let Some(presumed) = index.map(|index| all.remove(index)) else {
        return;
    };
    let (mut outcome, at, output) = (ending.outcome.clone(), ending.at, ending.output.as_ref());
    // A run that was refused its lock has no outcome, and its trouble is still owed.
    if matches!(outcome.state, RunState::Lost | RunState::Skipped)
        || !Safeguard::LateOutcome.is_on()
    {
        return abandon(&mut change.record, &presumed);
    }
    outcome.reason.get_or_insert(Reason::LateOutcome);
    let mut run = Entry {
        shard: presumed.shard,
        ..Entry::clone(&ending.run)
    };
    run.edit_live(|live| {
        (live.sibling_failed, live.last_attempt) = (presumed.sibling_failed, presumed.last_attempt);
        let saved = [live.checkpoint.take(), presumed.checkpoint.clone()];
        live.checkpoint = saved.into_iter().flatten().max_by_key(|saved| saved.0);
    });
    let live = &mut change.record.state.runs.live;
    let is_needless = |retry: &Entry| {
        Some(retry.sequence) == presumed.retry
            && !retry.has_begun()
            && outcome.state == RunState::Succeeded
    };
    let is_superseded = presumed.retry.is_some() && !live.iter().any(is_needless);
    let can_succeed = outcome.state == RunState::Succeeded && !presumed.sibling_failed;
    if is_superseded || (presumed.dealt_with && !can_succeed) {
        abandon(&mut change.record, &presumed);
        run.close(&outcome, at);
        return change.rewrite(run, output);
    }
    let sequence = run.sequence;
    live.push(run);
    if let Some(retry) = presumed.retry {
        change.end(retry, &Outcome::from(Reason::RetryNotNeeded), at, None);
    }
    if outcome.state == RunState::Succeeded {
        change.record.state.runs.health.on_duration(ending.took, at);
    }
    let given_up = presumed.retry.is_none().then_some(presumed.since);
    end::conclude(
        change,
        sequence,
        (&outcome, Certainty::Corrected(given_up)),
        at,
        output,
    );
}
