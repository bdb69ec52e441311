//! The job record: the only unit of consistency.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::clock_step::Ledger;
use super::edit::Edits;
use super::health::Health;
use super::rename::{Former, Standby};
use super::unheard::Unheard;
use super::{
    Entry, Overlap, Run, SessionId, Spec, Successes, Terms, is_default, later, lock_wait, micros,
    parents,
};
use crate::safeguard::Safeguard;
use crate::schedule::millis;

/// While a fast job is blocked, its skipped firings are written this often, as one span.
pub(super) const SKIP_INTERVAL: Duration = Duration::from_secs(1);

/// However short its retention, a job that ended in trouble stays long enough for every alert to see that.
const SHORTEST_TROUBLE: Duration = Duration::from_secs(600);

/// In microseconds. A sequence that is further ahead of the clock was left there by a step.
pub const CLOSE_AHEAD: i64 = 1_000_000;

/// The wake of a record that every poll shows. It is no due time.
pub const ALWAYS: Timestamp = Timestamp::UNIX_EPOCH;

/// The part of a record that changes with every firing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The next due time. `None` when the schedule has ended, or a fixed delay is running.
    #[serde(with = "micros")]
    pub cursor: Option<Timestamp>,
    pub(super) ledger: Ledger,
    /// Runs that are not final, oldest firing first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub live: Vec<Entry>,
    /// The last ones issued.
    pub sequence: i64,
    pub token: u64,
    /// How often the record has been written. It falls only if the store loses writes.
    #[serde(default)]
    pub(super) revision: u64,
    // A claim leaves the rest alone, and PostgreSQL does not log the unchanged end of a row.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) health: Health,
    /// Runs that were given up as lost, and whose nodes may yet say how they ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) unheard: Vec<Unheard>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub last: Option<Arc<Entry>>,
    /// Scheduled firings that count towards `max_runs`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) fired: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub successes: Option<Successes>,
    #[serde(with = "micros")]
    pub created: Timestamp,
    /// When its spec was last replaced, or it was retired.
    #[serde(default, skip_serializing_if = "is_default", with = "micros")]
    pub(super) changed: Option<Timestamp>,
    /// Each parent's successes that have been answered.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) parents: BTreeMap<Arc<str>, Successes>,
    /// A client's word, which beats the spec's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) paused: Option<bool>,
    /// For a job that nobody declares: the retention of the node that last had it.
    #[serde(default, skip_serializing_if = "is_default", with = "millis")]
    pub(super) retention: Option<Duration>,
    /// Nobody could run the job when it fell due; it is not looked at before this.
    #[serde(default, skip_serializing_if = "is_default", with = "micros")]
    pub parked: Option<Timestamp>,
    /// The node that stored the declaration before its manifest showed it, and the edition that will.
    #[serde(default, skip_serializing_if = "is_default")]
    pub declarer: Option<(SessionId, u64)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub edits: Edits,
    /// The last node that declared it was given new declarations without it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retired: bool,
    /// The job goes on under another name, for now.
    #[serde(default, skip_serializing_if = "is_default")]
    pub standby: Option<Box<Standby>>,
    /// The names that the job has had, the oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former: Vec<Former>,
    /// How often the job has passed from one name to another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) handovers: u64,
    /// It was made where a removed job had been, so no write of that one's is missing from it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follows_removal: bool,
    /// The record goes as soon as it has no live run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removed: bool,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub spec: Arc<Spec>,
    pub state: State,
}

impl Record {
    pub fn new(spec: Arc<Spec>, now: Timestamp) -> Self {
        let state = State {
            cursor: spec.terms().first(now),
            ledger: Ledger::new(spec.job.schedule(), now),
            created: now,
            changed: None,
            health: Health::default(),
            unheard: Vec::new(),
            live: Vec::new(),
            last: None,
            sequence: 0,
            token: 0,
            revision: 0,
            fired: 0,
            successes: None,
            parents: BTreeMap::new(),
            paused: None,
            retention: None,
            parked: None,
            declarer: None,
            edits: Edits::default(),
            retired: false,
            standby: Standby::for_former_name(spec.terms(), now),
            former: Vec::new(),
            handovers: 0,
            follows_removal: false,
            removed: false,
        };
        let mut record = Self { spec, state };
        parents::follow(&mut record, now);
        record
    }

    /// The highest sequence or token that it has issued.
    pub fn last_id(&self) -> i64 {
        self.state.sequence.max(self.state.token as i64)
    }

    /// A new record that issues nothing up to `last_id`, in case it was its
    /// predecessor's. The clock alone sees to that once it has moved on.
    pub fn above(mut self, last_id: i64) -> Self {
        if (0..CLOSE_AHEAD).contains(&(last_id - self.state.created.as_microsecond())) {
            (self.state.sequence, self.state.token) = (last_id, last_id as u64);
        }
        self
    }

    pub fn terms(&self) -> &Terms {
        self.spec.terms()
    }

    pub fn run(&self, entry: &Entry) -> Run {
        Run {
            job: (entry.former_job.as_ref())
                .unwrap_or(&self.terms().name)
                .clone(),
            entry: entry.clone(),
        }
    }

    pub fn last(&self) -> Option<Run> {
        Some(self.run(self.state.last.as_ref()?))
    }

    pub fn upcoming(&self) -> impl Iterator<Item = Timestamp> {
        self.terms().due_from(self.state.cursor, self.runs_left())
    }

    pub fn running(&self) -> impl Iterator<Item = &Entry> {
        self.state.live.iter().filter(|run| !run.is_pending())
    }

    pub fn claimed(&self, token: u64) -> Option<&Entry> {
        self.running().find(|run| run.token == Some(token))
    }

    pub fn is_busy(&self) -> bool {
        self.running().next().is_some()
    }

    /// Whether a commit of it deletes it.
    pub fn is_deleted(&self) -> bool {
        self.state.removed && self.state.live.is_empty()
    }

    pub fn is_paused(&self) -> bool {
        self.state.paused.unwrap_or(self.terms().paused)
    }

    /// Whether the record is kept, though the job is not at work under it.
    pub fn is_dormant(&self) -> bool {
        self.state.retired || self.state.standby.is_some()
    }

    /// Whether the job has gone on under a new name.
    pub fn has_handed_over(&self) -> bool {
        (self.state.standby.as_ref()).is_some_and(|standby| standby.has_handed_over())
    }

    /// Whether a firing of its schedule is yet to start.
    pub fn is_scheduled(&self) -> bool {
        self.state.cursor.is_some() || self.state.live.iter().any(Entry::is_untouched)
    }

    /// Whether its schedule stands still.
    pub fn is_held(&self) -> bool {
        self.is_paused() || self.is_dormant()
    }

    /// Whether a run that has not begun must wait for a pause or a handover to end.
    pub(super) fn holds(&self, run: &Entry) -> bool {
        let is_paused = self.is_paused() && !run.despite_pause && Safeguard::PauseHolds.is_on();
        // Each node's start is its own, whatever the other nodes call the job.
        let stands_by = self.state.standby.is_some() && !self.terms().schedule.is_at_start();
        !run.has_begun() && (is_paused || stands_by || self.state.retired)
    }

    /// Whether the job will never run again as it stands.
    pub fn is_done(&self) -> bool {
        let terms = self.terms();
        let standing = (terms.is_standing() || terms.schedule.is_at_start()) && !self.state.removed;
        self.state.cursor.is_none() && self.state.live.is_empty() && !standing
    }

    /// Whether a firing would meet the overlap policy. One for every node meets it on each.
    pub(super) fn is_blocked(&self) -> bool {
        let terms = self.terms();
        terms.overlap != Overlap::Allow && !terms.is_per_node() && !self.state.live.is_empty()
    }

    /// Whether a firing would be skipped or queued for a running run, if that is alive.
    fn meets_running_run(&self) -> bool {
        self.is_blocked() && self.is_busy() && self.terms().overlap != Overlap::Replace
    }

    /// Whether a firing would meet a run that `node` has, and so knows to be alive.
    pub fn overlaps_on(&self, node: Option<SessionId>) -> bool {
        self.meets_running_run() && self.running().any(|run| run.session == node)
    }

    /// Whether a firing would meet a run that, for all `node` knows, is dead. It then stays
    /// due until the run's own node deals with it, or the run is given up.
    pub(super) fn overlap_is_in_doubt(&self, node: Option<SessionId>) -> bool {
        self.meets_running_run() && !self.overlaps_on(node) && Safeguard::LiveOverlap.is_on()
    }

    /// How many more scheduled firings `max_runs` allows.
    pub(super) fn runs_left(&self) -> u64 {
        (self.terms().max_runs).map_or(u64::MAX, |most| most.saturating_sub(self.state.fired))
    }

    /// When the next firing is to be started, queued or skipped.
    fn next_firing(&self, node: Option<SessionId>) -> Option<Timestamp> {
        if self.is_held() || (node.is_some() && self.overlap_is_in_doubt(node)) {
            return None;
        }
        let (terms, cursor) = (self.terms(), self.state.cursor?);
        let only_skips = self.is_blocked() && terms.overlap != Overlap::Replace;
        Some(match terms.schedule.period() {
            Some(period) if only_skips => later(cursor, SKIP_INTERVAL.saturating_sub(period)),
            _ => cursor,
        })
    }

    pub fn deadline_of(&self, run: &Entry) -> Option<Timestamp> {
        // A backfill is late by its nature, so it counts from when it was asked for.
        let asked = || Timestamp::from_microsecond(run.firing()).ok();
        let from = run.request.and_then(|_| asked()).unwrap_or(run.due);
        Some(later(from, self.terms().deadline?))
    }

    /// The runs that have not begun, and that nothing holds.
    pub(super) fn waiting(&self) -> impl Iterator<Item = &Entry> {
        (self.state.live.iter()).filter(|run| !run.has_begun() && !self.holds(run))
    }

    /// When `node`, or any node, next has something to do that needs no worker and no place in a lane.
    pub fn next_chore(&self, node: Option<SessionId>) -> Option<Timestamp> {
        let ends = |run| [self.deadline_of(run), lock_wait::end_of(self, run)];
        (self.waiting().flat_map(ends).flatten())
            .chain(self.next_firing(node))
            .chain(self.next_split())
            .min()
    }

    /// When `node`, or any node that can run the job, next has something to do for it.
    pub fn next_action(&self, node: Option<SessionId>) -> Option<Timestamp> {
        let start = self.next_start(node).map(|(time, _)| time);
        start.into_iter().chain(self.next_chore(node)).min()
    }

    /// When the record of a finished job that was added at run time is to be deleted.
    pub fn expiry(&self) -> Option<Timestamp> {
        let terms = self.terms();
        let keep = terms
            .forget_after
            .or(self.state.retention.filter(|_| terms.undeclared));
        let keep = keep.filter(|_| self.is_done())?;
        let mut keep = terms.retention.unwrap_or(keep);
        if self.state.health.has_open_trouble() {
            keep = keep.max(SHORTEST_TROUBLE);
        }
        let ended = self.state.last.as_ref().and_then(|run| run.finished);
        Some(later(ended.unwrap_or(self.state.ledger.settled), keep))
    }

    /// Whether a closure that was added at run time has been overdue for as long
    /// as it would be kept once done. It went with the nodes that added it.
    pub(super) fn is_abandoned(&self, now: Timestamp) -> bool {
        let due = self.state.cursor.unwrap_or(self.state.ledger.settled);
        (self.terms().forget_after).is_some_and(|keep| later(due, keep) <= now)
    }

    /// The time from which polls show the record. A busy record's is in the
    /// past, so that every node can watch over its runs. So is that of one whose
    /// owner has something else to watch: its parents, a busy lock, or its former name.
    pub fn wake(&self) -> Option<Timestamp> {
        let action = self.state.parked.or_else(|| self.next_action(None));
        let started = self.running().filter_map(|run| run.started);
        let watches = (!self.state.parents.is_empty() && !self.is_dormant())
            || self.waiting().any(|run| run.awaits_lock)
            || (self.state.standby.is_some() && !self.has_handed_over());
        started
            .chain(action)
            .chain(self.expiry())
            .chain(watches.then_some(ALWAYS))
            .min()
    }
}
