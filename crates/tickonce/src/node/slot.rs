//! What a node holds of one job.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::watch;

use super::lanes::{Permit, Turn};
use super::{Name, Receipt};
use crate::host::Moment;
use crate::job::{Entry, Event, Record, SessionId};
use crate::node::declaration::Origin;
use crate::node::timer;
use crate::store::Version;
use crate::{Run, RunId};

/// At most one request is about a job at any time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Place {
    #[default]
    Resting,
    Ready,
    Loading,
    Committing,
}

/// What the store was last seen to hold.
pub(super) enum Known {
    /// With the version of its tombstone, if it has one.
    Absent(Option<Version>),
    Record(Version, Arc<Record>),
    /// From a newer version, and left alone.
    Unreadable(Version),
}

/// Someone who waits for the job to be over.
pub(super) struct Waiter {
    pub(super) id: Origin,
    pub(super) outcome: watch::Sender<Option<Option<Run>>>,
    /// The job was cancelled here, so only this node's runs up to this token
    /// matter. Later ones belong to the next job of that name.
    pub(super) withdrawn: Option<u64>,
}

#[derive(Default)]
pub(super) struct Slot {
    pub(super) place: Place,
    pub(super) known: Option<Known>,
    /// The last poll that was sent before `known` was learnt, and before its route was.
    pub(super) learnt: u64,
    pub(super) route_learnt: u64,
    /// The last poll that showed the job.
    pub(super) polled: u64,

    /// Not yet known to be stored.
    pub(super) events: Vec<Event>,
    /// The id and token of each run that is on this node.
    pub(super) runs: Vec<(RunId, u64)>,
    /// The highest token seen in the record. A run of this node's with a higher
    /// one has not been started; no other ever is.
    pub(super) token: Option<u64>,
    /// A claim may have applied unheard, and the record has not been read since.
    pub(super) in_doubt: bool,
    /// How many writes in a row the store has refused, though the version was right.
    pub(super) refusals: u8,
    /// The node started with this job, and the record is yet to hear of that.
    pub(super) owes_start: bool,
    /// New declarations have left the job out. It is retired if the other nodes drop it too by then.
    pub(super) retires_until: Option<Moment>,

    pub(super) timer: Option<timer::Key>,
    /// When its time comes, there is nothing to do for it without a worker.
    pub(super) only_starts: bool,
    pub(super) starved: bool,
    /// Its lane and its place in the queue, or its leave to start one run.
    pub(super) turn: Option<(usize, Turn)>,
    pub(super) permit: Option<Permit>,
    /// It has been logged that another declaration holds.
    pub(super) held_back: bool,
    /// It is planned again when the next poll has shown who declares it.
    pub(super) awaits_poll: bool,
    /// Overdue or long busy in the last poll, though another node's.
    pub(super) watched: bool,
    /// The next plan may act for the owner.
    pub(super) summoned: bool,
    /// The owner that failed to act. This node stands in until it shows a sign of life.
    pub(super) taken_from: Option<SessionId>,

    pub(super) receipts: Vec<Receipt>,
    pub(super) waiters: Vec<Waiter>,
    /// The last run of a record that has been deleted.
    pub(super) last: Option<Arc<Entry>>,
}

impl Slot {
    pub(super) fn record(&self) -> Option<&Record> {
        self.base().map(|(_, record)| record)
    }

    pub(super) fn shared_record(&self) -> Option<Arc<Record>> {
        match self.known.as_ref()? {
            Known::Record(_, record) => Some(record.clone()),
            Known::Absent(_) | Known::Unreadable(_) => None,
        }
    }

    /// Whether `record` lacks writes that this node is about to restore.
    pub(super) fn is_restoring(&self, record: &Record) -> bool {
        (self.events.iter())
            .any(|event| matches!(event, Event::Restore(known) if record.is_behind(known)))
    }

    pub(super) fn base(&self) -> Option<(Version, &Record)> {
        match self.known.as_ref()? {
            Known::Record(version, record) => Some((*version, record)),
            Known::Absent(_) | Known::Unreadable(_) => None,
        }
    }

    pub(super) fn version(&self) -> Option<Version> {
        match self.known.as_ref()? {
            Known::Record(version, _) | Known::Unreadable(version) => Some(*version),
            Known::Absent(tombstone) => *tombstone,
        }
    }

    pub(super) fn is_absent(&self) -> bool {
        matches!(self.known, Some(Known::Absent(_)))
    }

    pub(super) fn is_held_up(&self) -> bool {
        self.refusals > 1
    }

    /// Joins the line, unless it stands there already.
    pub(super) fn wait_for_worker(&mut self, name: Name, starved: &mut VecDeque<Name>) {
        if !std::mem::replace(&mut self.starved, true) {
            starved.push_back(name);
        }
    }

    /// Keeps only the latest of what repeats, so that an outage does not pile it up.
    pub(super) fn push(&mut self, event: Event) {
        self.events.retain(|old| match (old, &event) {
            (Event::Output { token: old, .. }, Event::Output { token, .. }) => old != token,
            (Event::Parents(_), Event::Parents(_)) => false,
            (Event::MissingParent(_), Event::MissingParent(_)) => false,
            _ => true,
        });
        self.events.push(event);
    }

    /// Notes that the start of node `me` is on record, if it is among these stored runs.
    pub(super) fn settle_start<'a>(
        &mut self,
        me: Option<SessionId>,
        mut runs: impl Iterator<Item = &'a Entry>,
    ) {
        if let Some(me) = me.filter(|_| self.owes_start) {
            self.owes_start = !runs.any(|run| run.is_for_start_of(me));
        }
    }

    /// Whether the run with this token is here, or its end is yet to be stored.
    pub(super) fn accounts_for(&self, token: u64) -> bool {
        let ends_it = |event: &Event| event.ended_token() == Some(token);
        self.runs.iter().any(|run| run.1 == token) || self.events.iter().any(ends_it)
    }

    /// Whether the job was cancelled here, and the record does not show it yet.
    pub(super) fn is_removing(&self) -> bool {
        (self.events.iter()).any(|event| matches!(event, Event::Remove))
    }

    /// Whether this node has to hold the job, whoever owns it.
    pub(super) fn is_involved(&self) -> bool {
        self.owes_start
            || self.retires_until.is_some()
            || !(self.runs.is_empty() && self.waiters.is_empty() && self.receipts.is_empty())
    }
}
