//! Firings that come from a client, an event or a job's parents.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::entry::Span;
use super::firing::{room, settle};
use super::{Cause, Change, Entry, Reason, Record, earlier, presumed_lost, whole_millisecond};
use crate::limits::{LIVE_PAYLOAD_BYTES, LIVE_RUNS};

/// Firings that the schedule did not ask for. They wait their turn, whatever
/// the overlap policy, since each stands for something that happened.
#[derive(Clone, Debug)]
pub struct Request {
    pub id: u64,
    pub payload: Option<Arc<[Value; 1]>>,
    pub asked: Asked,
}

/// What a request stands for, which decides what a pause does to it.
#[derive(Clone, Debug, PartialEq)]
pub enum Asked {
    /// One firing now, even if the job is paused.
    Trigger,
    /// One firing now, which a pause holds.
    Event,
    /// A firing for each of these due times, which a pause holds.
    Backfill(Vec<Timestamp>),
    /// The firing with this first sequence once more, even if the job is paused.
    Retry { firing: i64, due: Timestamp },
}

impl Request {
    fn dues(&self, now: Timestamp) -> Vec<Timestamp> {
        match &self.asked {
            Asked::Trigger | Asked::Event => vec![whole_millisecond(now)],
            Asked::Backfill(dues) => dues.clone(),
            Asked::Retry { due, .. } => vec![*due],
        }
    }

    pub fn fits(&self, record: &Record, now: Timestamp) -> bool {
        // What is overdue comes first, and takes room too.
        let mut settled = Change::to(record.clone());
        settle(&mut settled, None, now);
        let record = &settled.record;
        let bytes = |payload: &Arc<[Value; 1]>| payload[0].to_string().len();
        // Each shard has a copy.
        let copies = record.terms().shards.unwrap_or(1) as usize;
        let live = record.state.runs.live.iter().map(Entry::payload_bytes);
        let added = self.payload.as_ref().map_or(0, bytes) * copies;
        self.dues(now).len() as u64 <= room(record)
            && (added == 0 || live.sum::<usize>() + added <= LIVE_PAYLOAD_BYTES)
    }
}

impl Record {
    /// The schedule's due times in `from..=to`; one more than fit, at most.
    pub fn due_times(&self, from: Timestamp, to: Timestamp) -> Option<Vec<Timestamp>> {
        let terms = self.terms();
        let from = terms.start.map_or(from, |start| start.max(from));
        let first = match terms
            .schedule
            .period()
            .filter(|_| !terms.schedule.is_delay())
        {
            Some(_) => {
                let beat = self.state.cursor.unwrap_or(self.state.progress.settled);
                let from = crate::schedule::round_up(from)?;
                (terms.on_beat(from, beat)).and_then(|due| terms.allowed_from(due))
            }
            None if terms.schedule.is_cron() => {
                terms.next_after(earlier(from, Duration::from_nanos(1)))
            }
            None => return None,
        };
        let dues = std::iter::successors(first, |due| terms.next_after(*due));
        Some(
            dues.take_while(|due| *due <= to)
                .take(LIVE_RUNS + 1)
                .collect(),
        )
    }
}

pub(super) fn on_request(change: &mut Change, request: &Request, now: Timestamp) {
    // Its sender has made sure that a node declares the job.
    if change.record.is_retired() {
        change.record.state.rare.retired = false;
    }
    // So that the schedule's own firing is not taken for an overlap with this one.
    settle(change, None, now);
    if let Asked::Retry { firing, .. } = request.asked {
        presumed_lost::mark_dealt_with(&mut change.record, Some(firing));
    }
    let (asked, is_paused) = (&request.asked, change.record.is_paused());
    let despite_pause = is_paused && matches!(asked, Asked::Trigger | Asked::Retry { .. });
    for due in request.dues(now) {
        let run = Entry {
            payload: request.payload.clone(),
            catching_up: matches!(asked, Asked::Backfill(_) | Asked::Retry { .. })
                && request.payload.is_none(),
            ..Entry::pending(Cause::Request(request.id), due)
        };
        change.enqueue_behind(run.with(|live| live.despite_pause = despite_pause), now);
    }
    change.record.state.unpark();
}

pub(super) fn after_parents(change: &mut Change, firings: u64, now: Timestamp) {
    let (kept, reason) = match change.record.is_paused() {
        true => (0, Reason::Paused),
        false => (firings.min(room(&change.record)), Reason::TooManyRuns),
    };
    let due = whole_millisecond(now);
    for _ in 0..kept {
        change.enqueue_behind(Entry::pending(Cause::Parents, due), now);
    }
    if firings > kept {
        change.skip(
            (Cause::Parents, due),
            Some(Span(firings - kept, due)),
            reason,
            now,
        );
    }
}
