//! The firing of an `@reboot` job for a node that has just started.

use jiff::Timestamp;

use super::entry::Reservation;
use super::firing::{jittered, room};
use super::{Cause, Change, Entry, Reason, SessionId};

pub(super) fn on_node_start(change: &mut Change, session: SessionId, now: Timestamp) {
    let record = &change.record;
    if !record.terms().schedule.is_at_start()
        || record.state.rare.removed
        || record
            .state
            .runs
            .live
            .iter()
            .any(|run| run.is_for_start_of(session))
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
    if let Some(reason) = obstacle {
        change.end(sequence, &reason.into(), now, None);
    }
}
