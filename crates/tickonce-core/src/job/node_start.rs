//! The firing of an `@reboot` job for a node that has just started.

use jiff::Timestamp;

use super::firing::{jittered, room};
use super::reason::{FULL, PAUSED};
use super::start::PINNED;
use super::{Change, Entry, Outcome, RunState, SessionId, later};

impl Entry {
    /// Whether this is a run for the start of the node that has `session`.
    pub fn greets(&self, session: SessionId) -> bool {
        self.request == Some(session.random())
    }
}

pub(super) fn on_node_start(change: &mut Change, session: SessionId, now: Timestamp) {
    let record = &change.record;
    if !record.terms().schedule.is_at_start()
        || record.state.removed
        || record.state.live.iter().any(|run| run.greets(session))
    {
        return;
    }
    let obstacle = match record.is_paused() {
        true => Some(PAUSED),
        false => (room(record) == 0).then_some(FULL),
    };
    let due = super::whole_millisecond(now);
    let run = Entry {
        request: Some(session.random()),
        // Already split, so that it goes to this node alone.
        shard: Some((0, 1)),
        pin: Some((session, later(now, PINNED))),
        not_before: jittered(record, due),
        ..Entry::pending(0, due)
    };
    let sequence = change.enqueue_behind(run, now);
    change.record.state.parked = None;
    if let Some(reason) = obstacle {
        let skipped = Outcome::new(RunState::Skipped, reason);
        change.end(sequence, &skipped, now, None);
    }
}
