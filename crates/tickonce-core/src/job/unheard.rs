//! Runs that were given up as lost. A node that was only cut off still reports how they ended.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::end::{self, Share, Verdict};
use super::reason::{HEARD_LATE, NEEDLESS};
use super::{
    Change, Ending, Entry, Outcome, Record, RunState, SessionId, is_default, later, micros,
};
use crate::limits::LIVE_RUNS;
use crate::safeguard::Safeguard;

/// How long an outcome is waited for. Every write of the record carries these, so it is not for ever.
const AWAITED: Duration = Duration::from_secs(7 * 86_400);

/// What the record has learnt of a run since it was claimed. Its node has the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Unheard {
    token: u64,
    pub(super) firing: i64,
    /// When it was given up.
    #[serde(with = "micros")]
    since: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    shard: Option<(u32, u32)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) spoilt: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) last_attempt: bool,
    /// A person has retried or dismissed its firing, or the job has been handed over.
    #[serde(default, skip_serializing_if = "is_default")]
    seen_to: bool,
    /// The sequence of the attempt that took its place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) retry: Option<i64>,
}

impl Unheard {
    pub(super) fn of(run: &Entry) -> Self {
        Self {
            token: run.token.unwrap_or_default(),
            firing: run.firing(),
            since: Timestamp::UNIX_EPOCH,
            shard: run.shard,
            spoilt: run.spoilt,
            last_attempt: run.last_attempt || run.stop.is_some(),
            seen_to: false,
            retry: None,
        }
    }

    /// Whether the firing cannot succeed unless this run turns out to have.
    pub(super) fn owes(&self, firing: i64) -> bool {
        self.firing == firing && self.retry.is_none()
    }
}

/// Gives up the runs of a session that is dead.
pub(super) fn presume_lost(change: &mut Change, session: SessionId, now: Timestamp) {
    let lost = Outcome::new(RunState::Lost, "its node stopped answering");
    let runs = (change.record.running()).filter(|run| run.session == Some(session));
    for sequence in Vec::from_iter(runs.map(|run| run.sequence)) {
        end::conclude(change, sequence, (&lost, Verdict::Presumed), now, None);
    }
}

/// Adds `new`, and stops waiting for those that are too old or too many.
pub(super) fn keep(record: &mut Record, new: Option<Unheard>, now: Timestamp) {
    (record.state.unheard).extend(new.map(|new| Unheard { since: now, ..new }));
    while let Some(oldest) = record.state.unheard.first()
        && (record.state.unheard.len() > LIVE_RUNS || later(oldest.since, AWAITED) < now)
    {
        let oldest = record.state.unheard.remove(0);
        abandon(record, &oldest);
    }
}

/// No late failure of this firing's, or of any, is to bring a retry or a trouble.
pub(super) fn see_to(record: &mut Record, firing: Option<i64>) {
    for one in &mut record.state.unheard {
        one.seen_to |= firing.is_none_or(|firing| one.firing == firing);
    }
}

/// The job goes on in another record, so a late outcome can only correct the history.
pub(super) fn leave_behind(record: &mut Record) {
    for one in record.state.unheard.clone() {
        abandon(record, &one);
    }
    for one in &mut record.state.unheard {
        (one.seen_to, one.spoilt) = (true, true);
    }
}

fn abandon(record: &mut Record, unheard: &Unheard) {
    if unheard.retry.is_none() {
        end::tell_siblings(record, unheard.firing, Share::Undone);
    }
}

/// Records the true outcome of a run that is no longer live, if it is still waited for.
pub(super) fn hear(change: &mut Change, ending: &Ending) {
    let all = &mut change.record.state.unheard;
    let place = all
        .iter()
        .position(|one| Some(one.token) == ending.run.token);
    let Some(unheard) = place.map(|place| all.remove(place)) else {
        return;
    };
    let (mut outcome, at, output) = (ending.outcome.clone(), ending.at, ending.output.as_ref());
    // A run that was refused its lock has no outcome, and its trouble is still owed.
    if matches!(outcome.state, RunState::Lost | RunState::Skipped)
        || !Safeguard::LateOutcome.is_on()
    {
        return abandon(&mut change.record, &unheard);
    }
    outcome.reason.get_or_insert_with(|| HEARD_LATE.into());
    let mut run = Entry {
        shard: unheard.shard,
        spoilt: unheard.spoilt,
        last_attempt: unheard.last_attempt,
        ..Entry::clone(&ending.run)
    };
    let live = &mut change.record.state.live;
    let is_needless = |retry: &Entry| {
        Some(retry.sequence) == unheard.retry
            && !retry.has_begun()
            && outcome.state == RunState::Succeeded
    };
    let is_superseded = unheard.retry.is_some() && !live.iter().any(is_needless);
    let can_succeed = outcome.state == RunState::Succeeded && !unheard.spoilt;
    if is_superseded || (unheard.seen_to && !can_succeed) {
        abandon(&mut change.record, &unheard);
        end::close(&mut run, &outcome, at);
        return change.rewrite(run, output);
    }
    let sequence = run.sequence;
    live.push(run);
    if let Some(retry) = unheard.retry {
        change.end(retry, &Outcome::new(RunState::Skipped, NEEDLESS), at, None);
    }
    if outcome.state == RunState::Succeeded {
        change.record.state.health.on_duration(ending.took, at);
    }
    end::conclude(change, sequence, (&outcome, Verdict::Corrected), at, output);
}
