//! The job record: the only unit of consistency.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::edit::Edits;
use super::rename::Former;
use super::{
    Entry, Note, Overlap, Run, SessionId, Spec, State, Successes, TICK, Terms, later, lock_wait,
};
use crate::safeguard::Safeguard;

/// While a fast job is blocked, its skipped firings are written this often, as one span.
pub(super) const SKIP_INTERVAL: Duration = Duration::from_secs(1);

/// However short its retention, a job that ended in trouble stays long enough for every alert to see that.
const SHORTEST_TROUBLE: Duration = Duration::from_secs(600);

/// In microseconds. A sequence that is further ahead of the clock was left there by a step.
pub const CLOSE_AHEAD: i64 = 1_000_000;

/// The wake of a record that every poll shows. It is no due time.
pub const ALWAYS: Timestamp = Timestamp::UNIX_EPOCH;

/// A job as it is stored. Only `step` changes one, and a clone copies nothing on the heap.
#[derive(Clone, Debug)]
pub struct Record {
    pub(super) spec: Arc<Spec>,
    pub(super) state: State,
}

/// What is stored. `State` says what each of these means.
impl Record {
    pub fn spec(&self) -> &Arc<Spec> {
        &self.spec
    }

    pub fn terms(&self) -> &Terms {
        self.spec.terms()
    }

    /// To encode it.
    pub fn stored_state(&self) -> &State {
        &self.state
    }

    pub fn has_outdated_spec(&self) -> bool {
        self.state.rare.has_outdated_spec
    }

    pub fn cursor(&self) -> Option<Timestamp> {
        self.state.cursor
    }

    pub fn created(&self) -> Timestamp {
        self.state.created
    }

    pub fn live(&self) -> &[Entry] {
        &self.state.runs.live
    }

    pub fn last_entry(&self) -> Option<&Arc<Entry>> {
        self.state.runs.last.as_ref()
    }

    pub fn sequence(&self) -> i64 {
        self.state.runs.sequence
    }

    pub fn token(&self) -> u64 {
        self.state.runs.token
    }

    pub fn successes(&self) -> Option<Successes> {
        self.state.runs.successes
    }

    pub fn parked(&self) -> Option<Timestamp> {
        self.state.rare.parked
    }

    pub fn shown_until(&self) -> Option<Timestamp> {
        self.state.rare.shown_until
    }

    pub fn declarer(&self) -> Option<(SessionId, u64)> {
        self.state.declarer.as_deref().copied()
    }

    pub fn edits(&self) -> &Edits {
        &self.state.rare.edits
    }

    pub fn former(&self) -> &[Former] {
        &self.state.rare.former
    }

    pub fn pause_note(&self) -> Option<&Note> {
        self.state.rare.pause_note.as_deref()
    }

    pub fn is_retired(&self) -> bool {
        self.state.rare.retired
    }

    pub fn is_removed(&self) -> bool {
        self.state.rare.removed
    }

    /// The name under which the job goes on for now, if that is another.
    pub fn stands_by_for(&self) -> Option<&Arc<str>> {
        Some(&self.state.rare.standby.as_ref()?.other)
    }
}

/// What follows from the stored state.
impl Record {
    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.spec.is_same(&other.spec) && self.state == other.state
    }

    /// The highest sequence or token that it has issued.
    pub fn last_id(&self) -> i64 {
        self.sequence().max(self.token() as i64)
    }

    pub fn run(&self, entry: &Entry) -> Run {
        let job = entry.former_job.as_ref().unwrap_or(&self.terms().name);
        Run::new(job.clone(), entry.clone())
    }

    pub fn last(&self) -> Option<Run> {
        Some(self.run(self.last_entry()?))
    }

    pub fn upcoming(&self) -> impl Iterator<Item = Timestamp> {
        self.terms().due_from(self.state.cursor, self.runs_left())
    }

    pub fn running(&self) -> impl Iterator<Item = &Entry> {
        self.state.runs.live.iter().filter(|run| !run.is_pending())
    }

    pub fn claimed(&self, token: u64) -> Option<&Entry> {
        self.running().find(|run| run.token() == Some(token))
    }

    pub fn is_busy(&self) -> bool {
        self.running().next().is_some()
    }

    /// Whether a commit of it deletes it.
    pub fn is_deleted(&self) -> bool {
        self.state.rare.removed && !self.has_runs_left()
    }

    fn has_runs_left(&self) -> bool {
        !(self.state.runs.live.is_empty() && self.state.rare.backlog.is_empty())
    }

    pub fn is_paused(&self) -> bool {
        self.state.rare.paused.unwrap_or(self.terms().paused)
    }

    /// Whether the record is kept, though the job is not at work under it.
    pub fn is_dormant(&self) -> bool {
        self.state.rare.retired || self.state.rare.standby.is_some()
    }

    /// Whether the job has gone on under a new name.
    pub fn has_handed_over(&self) -> bool {
        (self.state.rare.standby.as_ref()).is_some_and(|standby| standby.has_handed_over())
    }

    /// Whether a firing of its schedule is yet to start.
    pub fn is_scheduled(&self) -> bool {
        self.state.cursor.is_some() || self.state.runs.live.iter().any(Entry::is_untouched)
    }

    /// Whether its schedule stands still.
    pub fn is_held(&self) -> bool {
        self.is_paused() || self.is_dormant()
    }

    /// Whether a run that has not begun must wait for a pause or a handover to end.
    pub(super) fn holds(&self, run: &Entry) -> bool {
        let is_paused =
            self.is_paused() && !run.live().despite_pause && Safeguard::PauseHolds.is_on();
        // Each node's start is its own, whatever the other nodes call the job.
        let stands_by = self.state.rare.standby.is_some() && !self.terms().schedule.is_at_start();
        !run.has_begun() && (is_paused || stands_by || self.state.rare.retired)
    }

    /// Whether the job will never run again as it stands.
    pub fn is_done(&self) -> bool {
        let terms = self.terms();
        let standing =
            (terms.is_standing() || terms.schedule.is_at_start()) && !self.state.rare.removed;
        self.state.cursor.is_none() && !self.has_runs_left() && !standing
    }

    /// Whether a firing would meet the overlap policy. With `every_node`, that is checked on each node separately.
    pub(super) fn is_blocked(&self) -> bool {
        let terms = self.terms();
        terms.overlap != Overlap::Allow && !terms.is_per_node() && !self.state.runs.live.is_empty()
    }

    /// Whether a firing would be skipped or queued for a running run, if that is alive.
    fn meets_running_run(&self) -> bool {
        self.is_blocked() && self.is_busy() && self.terms().overlap != Overlap::Replace
    }

    /// Whether a firing would meet a run that `node` has, and so knows to be alive.
    pub fn overlaps_on(&self, node: Option<SessionId>) -> bool {
        self.meets_running_run() && self.running().any(|run| run.session() == node)
    }

    /// Whether a firing would meet a run that, for all `node` knows, is dead. It then stays
    /// due until the run's own node deals with it, or the run is given up.
    pub(super) fn overlap_is_in_doubt(&self, node: Option<SessionId>) -> bool {
        self.meets_running_run() && !self.overlaps_on(node) && Safeguard::LiveOverlap.is_on()
    }

    /// How many more scheduled firings `max_runs` allows.
    pub(super) fn runs_left(&self) -> u64 {
        (self.terms().max_runs).map_or(u64::MAX, |most| most.saturating_sub(self.state.runs.fired))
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
        let from = asked().filter(|_| !run.is_scheduled()).unwrap_or(run.due);
        Some(later(from, self.terms().deadline?))
    }

    /// The runs that have not begun, and that nothing holds.
    pub(super) fn waiting(&self) -> impl Iterator<Item = &Entry> {
        (self.state.runs.live.iter()).filter(|run| !run.has_begun() && !self.holds(run))
    }

    /// When `node`, or any node, next has something to do that needs no worker and no permit of a lane.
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
            .or(self.state.rare.retention.filter(|_| terms.undeclared));
        let keep = keep.filter(|_| self.is_done())?;
        let mut keep = terms.retention.unwrap_or(keep);
        if self.state.runs.health.has_open_trouble() {
            keep = keep.max(SHORTEST_TROUBLE);
        }
        let ended = self.state.runs.last.as_ref().and_then(|run| run.finished());
        Some(later(ended.unwrap_or(self.state.progress.settled), keep))
            .max(self.state.runs.health.listed_until())
    }

    /// Whether a closure that was added at run time has been overdue for as long
    /// as it would be kept once done. It went with the nodes that added it.
    pub(super) fn is_abandoned(&self, now: Timestamp) -> bool {
        let due = self.state.cursor.unwrap_or(self.state.progress.settled);
        (self.terms().forget_after).is_some_and(|keep| later(due, keep) <= now)
    }

    /// The time from which polls show the record. A busy record's is in the
    /// past, so that its runs are watched over. So is that of one that is shown, or whose
    /// owner has something else to watch: a new parent, a busy lock, its former name, or its backlog.
    pub fn wake(&self) -> Option<Timestamp> {
        if self.is_task() {
            // While it waits, its position in its line stands in for this.
            return self.running().filter_map(|run| run.started()).min();
        }
        let action = self.state.rare.parked.or_else(|| self.next_action(None));
        // A run that can start at any time is overdue, which `ALWAYS` would not say.
        let action = action.map(|time| {
            if time == ALWAYS {
                later(time, TICK)
            } else {
                time
            }
        });
        let started = self.running().filter_map(|run| run.started());
        let watches_parents = self.has_new_parents() && !self.is_dormant();
        let watches_lock = self.waiting().any(Entry::awaits_lock);
        let watches_former_name = self.state.rare.standby.is_some() && !self.has_handed_over();
        let is_always_shown = watches_parents
            || watches_lock
            || watches_former_name
            || self.shown_until().is_some()
            || self.wanted_from_backlog().is_some();
        started
            .chain(action)
            .chain(self.expiry())
            .chain(is_always_shown.then_some(ALWAYS))
            .min()
    }
}
