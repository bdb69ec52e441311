//! What a node holds of one job while it has something to do with it.

use std::sync::Arc;

use jiff::Timestamp;

use super::commands::Callers;
use super::roster::Roster;
use crate::RunId;
use crate::host::Moment;
use crate::job::{Event, Record, Sealed, SessionId};
use crate::store::{Head, Version};

/// What the store was last seen to hold.
pub(super) enum Known {
    /// With the version of its tombstone, if it has one.
    Absent(Option<Version>),
    Record(Version, Arc<Record>),
    /// From a newer version, or not valid here. It is left alone.
    Unreadable(Version),
}

impl Known {
    pub(super) fn record(&self) -> Option<&Arc<Record>> {
        match self {
            Self::Record(_, record) => Some(record),
            Self::Absent(_) | Self::Unreadable(_) => None,
        }
    }

    pub(super) fn version(&self) -> Option<Version> {
        match self {
            Self::Record(version, _) | Self::Unreadable(version) => Some(*version),
            Self::Absent(tombstone) => *tombstone,
        }
    }

    /// Whether the store held just this when the record had `head`.
    pub(super) fn matches(&self, head: &Head) -> bool {
        self.version() == Some(head.version)
            || (matches!(self, Self::Absent(None)) && head.is_tombstone())
    }
}

/// Polls are numbered, to tell whether one is newer than what a slot knows.
#[derive(Clone, Copy, Default)]
pub(super) struct PollMarks {
    /// The last poll that was sent before the record was last read or written, and before its route was first seen.
    pub(super) learnt: u64,
    pub(super) route_learnt: u64,
    /// The last poll that showed the job.
    pub(super) shown: u64,
}

/// How far this node acts for the job's owner.
#[derive(Clone, Copy, Default)]
pub(super) struct StandIn {
    /// The last poll showed it overdue or long busy, though it is another node's.
    pub(super) is_watching: bool,
    /// The next plan may start what is overdue.
    pub(super) may_act: bool,
    /// The owner that failed to act. This node stands in until that renews its lease, or the peers change.
    pub(super) replaced: Option<SessionId>,
}

/// What a change of this node's declarations still has to bring about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Duty {
    /// The node has started with the job, and the record is yet to hear of that.
    TellOfStart,
    /// The job has been left out. It is retired if the other nodes drop it too before then.
    Retire(Moment),
}

#[derive(Default)]
pub(super) struct Slot {
    /// `None` until it has been read.
    pub(super) known: Option<Known>,
    /// Not yet known to be stored.
    pub(super) events: Vec<Event>,
    /// The id and token of each run that is on this node.
    pub(super) runs: Vec<(RunId, u64)>,
    /// The highest token seen in the record. A run of this node's with a higher
    /// one has not been started; no other ever is.
    pub(super) token: Option<u64>,
    /// How many writes in a row the store has refused, though the version was right.
    pub(super) refusals: u8,
    /// The version that an unanswered claim expected. While the store has that, the claim may yet apply.
    pub(super) claimed_on: Option<Version>,
    /// When this node first saw the record's present `shown_until`.
    pub(super) shown_since: Option<Timestamp>,
    pub(super) polls: PollMarks,
    pub(super) stand_in: StandIn,
    pub(super) duty: Option<Duty>,
    pub(super) callers: Callers,
}

impl Slot {
    pub(super) fn record(&self) -> Option<&Arc<Record>> {
        self.known.as_ref()?.record()
    }

    pub(super) fn version(&self) -> Option<Version> {
        self.known.as_ref()?.version()
    }

    pub(super) fn has_parents(&self) -> bool {
        (self.record()).is_some_and(|record| !record.terms().after.is_empty())
    }

    pub(super) fn is_absent(&self) -> bool {
        matches!(self.known, Some(Known::Absent(_)))
    }

    pub(super) fn is_unreadable(&self) -> bool {
        matches!(self.known, Some(Known::Unreadable(_)))
    }

    /// Whether another transaction seems to keep the record locked.
    pub(super) fn is_held_up(&self) -> bool {
        self.refusals > 1
    }

    /// Takes `known` for what the store holds. `sent` is the number of the latest poll that was sent.
    /// Gives the highest token that had been seen before.
    pub(super) fn learn(
        &mut self,
        known: Known,
        sent: u64,
        me: Option<SessionId>,
        now: Timestamp,
    ) -> Option<u64> {
        let seen = self.token;
        self.polls.learnt = sent;
        self.claimed_on
            .take_if(|version| Some(*version) != known.version());
        let record = known.record();
        let shown_until = |record: &Arc<Record>| record.shown_until();
        if record.and_then(shown_until) != self.record().and_then(shown_until) {
            self.shown_since = Some(now);
        }
        (self.stand_in.replaced)
            .take_if(|_| record.is_none_or(|record| record.is_done() || record.wake().is_none()));
        match &known {
            Known::Record(_, record) => {
                if self
                    .record()
                    .is_none_or(|old| old.spec().route != record.spec().route)
                {
                    self.polls.route_learnt = sent;
                }
                self.token = seen.max(Some(record.token()));
                let is_told = me.is_some_and(|me| record.has_answered_start(me));
                (self.duty).take_if(|duty| *duty == Duty::TellOfStart && is_told);
            }
            Known::Absent(_) => {
                self.token = Some(0);
                // They were about the record that has gone, and must not meet its successor.
                self.events.clear();
            }
            Known::Unreadable(_) => {}
        }
        self.known = Some(known);
        seen
    }

    /// This node is about to claim runs of the job. Noting that at the answer would undo what it has heard
    /// of the owner meanwhile, and a job that always has a claim on its way would never go back.
    pub(super) fn on_claim(&mut self, record: &Record, roster: &Roster) {
        if !record.is_task() && !roster.owns(record) {
            self.stand_in.replaced = roster.owner(record);
        }
    }

    /// This node's `change` has been applied.
    pub(super) fn on_stored(&mut self, change: &Sealed, roster: &Roster) {
        let record = &change.record;
        self.refusals = 0;

        // Also here, since a job that falls due faster than the store commits never rests.
        if !record.is_removed() && !self.is_removing() && roster.is_current(record) {
            self.callers.sign_receipts();
        }
        if record.is_deleted() {
            self.callers.last_of_deleted = record.last_entry().cloned();
        }
    }

    /// Keeps only a run's latest checkpoint, so that an outage does not pile them up.
    pub(super) fn push(&mut self, event: Event) {
        self.events.retain(|old| match (old, &event) {
            (Event::Checkpoint { token: old, .. }, Event::Checkpoint { token, .. }) => old != token,
            (Event::MissingParent(_), Event::MissingParent(_)) => false,
            _ => true,
        });
        if let Some(token) = event.ended_token() {
            self.runs.retain(|run| run.1 != token);
        }
        // Most jobs have one at a time, and room for four is slow to allocate.
        self.events
            .reserve_exact(usize::from(self.events.is_empty()));
        self.events.push(event);
    }

    /// Whether the run with this token is here, or its end is yet to be stored.
    pub(super) fn accounts_for(&self, token: u64) -> bool {
        let ends_it = |event: &Event| event.ended_token() == Some(token);
        self.runs.iter().any(|run| run.1 == token) || self.events.iter().any(ends_it)
    }

    /// The sessions of the record's running runs, except runs that this node [accounts for](Self::accounts_for).
    pub(super) fn unaccounted_sessions(&self) -> impl Iterator<Item = SessionId> {
        let runs = self
            .record()
            .into_iter()
            .flat_map(|record| record.running());
        runs.filter(|run| !run.token().is_some_and(|token| self.accounts_for(token)))
            .filter_map(|run| run.session())
    }

    /// Whether the job was cancelled here, and the record does not show it yet.
    pub(super) fn is_removing(&self) -> bool {
        (self.events.iter()).any(|event| matches!(event, Event::Remove))
    }

    /// Whether its next plan admits runs from the backlog.
    pub(super) fn is_admitting(&self) -> bool {
        (self.events.iter()).any(|event| matches!(event, Event::Admit(_)))
    }

    /// Whether `record` lacks writes that this node is about to restore.
    pub(super) fn is_restoring(&self, record: &Record) -> bool {
        (self.events.iter())
            .any(|event| matches!(event, Event::Restore(known) if record.is_behind(known)))
    }

    /// Whether this node has to follow the job, whoever owns it.
    pub(super) fn is_involved(&self) -> bool {
        self.duty.is_some()
            || self.claimed_on.is_some()
            || self.stand_in.replaced.is_some()
            || !(self.runs.is_empty() && self.callers.is_empty())
    }
}
