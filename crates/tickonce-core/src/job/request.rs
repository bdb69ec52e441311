//! Firings that come from a client, an event or a job's parents.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::entry::Span;
use super::firing::{room, settle};
use super::{
    Answered, Cause, Change, Entry, FiredBy, Reason, Record, backlog, earlier, presumed_lost,
    whole_millisecond,
};
use crate::limits::{BACKFILL_RUNS, BACKLOG_BYTES, BACKLOG_RUNS, LIVE_PAYLOAD_BYTES};

/// Firings that the schedule did not ask for. They wait their turn, whatever
/// the overlap policy, since each stands for something that happened.
#[derive(Clone, Debug)]
pub struct Request {
    pub id: u64,
    pub payload: Option<Arc<[Value; 1]>>,
    /// Of the firing that it repeats.
    pub parents: Option<Arc<[Answered]>>,
    pub asked: Asked,
    pub fired_by: Option<Arc<FiredBy>>,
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

    /// A person asks for it during a pause, so it goes past the runs that the pause holds.
    fn is_despite_pause(&self, record: &Record) -> bool {
        record.is_paused() && matches!(self.asked, Asked::Trigger | Asked::Retry { .. })
    }

    /// Why the record has no room for it, if it has none.
    pub fn obstacle(&self, record: &Record, now: Timestamp) -> Option<String> {
        let bytes = (self.payload.as_ref()).map_or(0, |payload| payload[0].to_string().len());
        let (runs, live_bytes) = (self.dues(now).len(), record.bytes_for(bytes));
        let has_live_room = || {
            // What is overdue comes first, and takes room too.
            let mut settled = Change::to(record.clone());
            settle(&mut settled, None, now);
            room(&settled.record) > 0 && settled.record.has_bytes_for(live_bytes)
        };
        let remedy = match record.is_paused() {
            true => "it is paused, so resume it first",
            false => "try later",
        };
        Some(if runs > BACKFILL_RUNS {
            format!("a backfill may have {BACKFILL_RUNS} firings; take a shorter span")
        } else if live_bytes > LIVE_PAYLOAD_BYTES {
            "each of its shards has a copy of the payload, and those may take 256 KiB; send a smaller one".into()
        } else if self.is_despite_pause(record) {
            let full =
                format!("it has no room for another run to go past those that wait; {remedy}");
            (!has_live_room()).then_some(full)?
        } else if !record.state.rare.backlog.has_room_for(runs, bytes) {
            let mib = BACKLOG_BYTES >> 20;
            format!(
                "it may have {BACKLOG_RUNS} runs waiting, with {mib} MiB of payloads, and this would pass that; {remedy}"
            )
        } else {
            return None;
        })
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
                .take(BACKFILL_RUNS + 1)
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
    let despite_pause = request.is_despite_pause(&change.record);
    for due in request.dues(now) {
        let run = Entry {
            payload: request.payload.clone(),
            parents: request.parents.clone(),
            fired_by: request.fired_by.clone(),
            catching_up: matches!(request.asked, Asked::Backfill(_) | Asked::Retry { .. })
                && request.payload.is_none(),
            ..Entry::pending(Cause::Request(request.id), due)
        };
        if despite_pause {
            change.enqueue_behind(run.with(|live| live.despite_pause = true), now);
        } else {
            backlog::add(change, run, now);
        }
    }
    change.record.state.unpark();
}

/// `answers` has an item for each of the first of the `firings`.
pub(super) fn after_parents(
    change: &mut Change,
    firings: u64,
    answers: Vec<Arc<[Answered]>>,
    now: Timestamp,
) {
    let (kept, reason) = match change.record.is_paused() {
        true => (0, Reason::Paused),
        false => (firings.min(room(&change.record)), Reason::TooManyRuns),
    };
    let due = whole_millisecond(now);
    for parents in answers.into_iter().take(kept as usize) {
        let run = Entry {
            parents: Some(parents),
            ..Entry::pending(Cause::Parents, due)
        };
        change.enqueue_behind(run, now);
    }
    if firings > kept {
        change.skip(
            Entry::pending(Cause::Parents, due),
            Some(Span(firings - kept, due)),
            reason,
            now,
        );
    }
}
