//! The firing of an `@reboot` job for a node that has just started.

use jiff::Timestamp;

use super::entry::Reservation;
use super::firing::{jittered, room};
use super::{Cause, Change, Entry, Reason, Record, SessionId};
use crate::limits::LIVE_RUNS;

impl Record {
    /// Whether the start of this node has had its firing, even one that was skipped at once.
    pub fn has_answered_start(&self, session: SessionId) -> bool {
        // A handover or a restoration can bring a run without its entry in the list.
        self.state.rare.node_starts.contains(&session.random())
            || self.live().iter().any(|run| run.is_for_start_of(session))
    }
}

pub(super) fn on_node_start(change: &mut Change, session: SessionId, now: Timestamp) {
    let record = &change.record;
    if !record.terms().schedule.is_at_start()
        || record.state.rare.removed
        || record.has_answered_start(session)
    {
        return;
    }
    let obstacle = match record.is_paused() {
        true => Some(Reason::Paused),
        false => (room(record) == 0).then_some(Reason::TooManyRuns),
    };
    let due = super::whole_millisecond(now);
    let run = Entry::pending(Cause::NodeStart(session.random()), due).with(|live| {
        live.reservation = Some(Reservation::new(session, now));
        live.not_before = jittered(record, due);
    });
    let sequence = change.enqueue_behind(run, now);
    change.record.state.unpark();
    let starts = &mut change.record.state.rare.node_starts;
    starts.push(session.random());
    starts.drain(..starts.len().saturating_sub(LIVE_RUNS));
    if let Some(reason) = obstacle {
        change.end(sequence, &reason.into(), now, None);
    }
}
