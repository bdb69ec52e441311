//! What is wrong with a job: what its runs have left in the record, and what
//! shows only against the time and the live nodes.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::firing::room;
use super::{Entry, Reason, Record, Run, RunState, TroubleCause, later, lock_wait};
use crate::safeguard::Safeguard;

/// A node's restart takes some seconds, however short its lease is.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(10);
/// A run may take this many times as long as any has lately.
const HUNG_FACTOR: u32 = 3;
/// For a run with no success to compare it with.
const LONG: Duration = Duration::from_secs(3600);
/// For how long nodes may declare a job differently, or under two names, before that is a trouble.
pub const LONGEST_DEPLOY: Duration = Duration::from_secs(3600);

/// How long something that a restart or a failover would explain may last before it is a trouble.
pub fn patience(lease: Duration) -> Duration {
    (lease * 2).max(SHORTEST_PATIENCE)
}

/// What is wrong with a job. The patience that some kinds have is two leases, and at least 10 s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TroubleKind {
    /// A run was told to stop, and has not.
    Stuck,
    /// A run with no timeout or deadline has taken three times as long as any that lately
    /// succeeded, and the patience longer. With no success to go by, it has taken an hour.
    Hung,
    /// A firing's last attempt failed.
    Failed,
    /// A firing's last attempt ran past its timeout, or the firing past its deadline.
    TimedOut,
    /// A firing's last attempt was lost with its node.
    Lost,
    /// A firing's last attempt was stopped by its own node.
    Interrupted,
    /// It is not paused, and no live node can run it. For a retired job, only while it has runs that wait.
    Unattended,
    /// It has been due for the patience, and the nodes that can run it have not started it.
    Late,
    /// Firings were skipped because no node took them in time, or there was no room for them to wait.
    Missed,
    /// A busy lock has kept it from running for the patience.
    LockBusy,
    /// One of its parents has been removed or retired.
    NoParent,
    /// An edited key does not go with its declaration any more, and is left out.
    InvalidEdit,
    /// Its next due time fired while the store's clock was ahead, and will not fire again.
    Clock,
    /// Firings were skipped because an earlier run had not ended.
    Overlapped,
}

/// Something that is wrong with a job or with a handler's tasks, or lately was.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Trouble {
    kind: TroubleKind,
    since: Timestamp,
    count: u64,
    ended: Option<Timestamp>,
    cause: String,
    #[serde(skip)]
    why: TroubleCause,
    run: Option<Run>,
    undone: Vec<Run>,
}

impl Trouble {
    #[doc(hidden)]
    pub fn new(kind: TroubleKind, since: Timestamp, why: TroubleCause) -> Self {
        Self {
            kind,
            since,
            count: 1,
            ended: None,
            cause: why.to_string(),
            why,
            run: None,
            undone: Vec::new(),
        }
    }

    /// One whose cause is the run's reason.
    #[doc(hidden)]
    pub fn of_run(kind: TroubleKind, since: Timestamp, run: Run) -> Self {
        let reason = run
            .why()
            .unwrap_or_else(|| Reason::Error { text: "".into() });
        Self::new(kind, since, TroubleCause::Run(reason)).hitting(run)
    }

    #[doc(hidden)]
    pub fn times(self, count: u64) -> Self {
        Self { count, ..self }
    }

    fn hitting(mut self, run: Run) -> Self {
        self.run = Some(run);
        self
    }

    /// What is wrong. Where firings have ended badly in several ways, the latest counts.
    pub fn kind(&self) -> TroubleKind {
        self.kind
    }

    /// When it began. For a stuck or hung run, when that started.
    pub fn since(&self) -> Timestamp {
        self.since
    }

    /// How many firings, shards or tasks it has hit.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// When a firing next succeeded, or it was dismissed (`Client::dismiss`).
    /// The trouble is listed for at least five minutes more.
    pub fn ended(&self) -> Option<Timestamp> {
        self.ended
    }

    /// Why, in words.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The same for programs: a value to match on, with a stable code.
    pub fn why(&self) -> &TroubleCause {
        &self.why
    }

    /// The latest run that it hit.
    pub fn run(&self) -> Option<&Run> {
        self.run.as_ref()
    }

    /// If it is about work that no other firing does (an event, a trigger's payload, or a due
    /// time that was caught up or filled in): the last run of each such firing, up to 100 and
    /// the oldest first. Each stays until it is retried (`Client::retry`) with success,
    /// or dismissed (`Client::dismiss_run`).
    pub fn undone(&self) -> &[Run] {
        &self.undone
    }
}

/// What the live nodes mean for one job.
#[derive(Clone, Debug)]
pub struct Attendance {
    /// When the first of the nodes that can run it joined; `None` if there is none.
    pub since: Option<Timestamp>,
    /// Whether a live node has one of its runs, even if it no longer has the job.
    pub is_running: bool,
    /// One of them whose workers are all taken.
    pub saturated: Option<Arc<str>>,
    pub patience: Duration,
    /// The end of the last maintenance, or now while one lasts. Waiting until then is no trouble.
    pub held_until: Option<Timestamp>,
    pub is_in_maintenance: bool,
}

/// A record as it was read.
struct Reading<'a> {
    record: &'a Record,
    nodes: &'a Attendance,
    now: Timestamp,
}

impl Record {
    /// Whether the record alone gives reason to look for troubles.
    pub fn is_troubled(&self) -> bool {
        let health = &self.state.runs.health;
        health.streaks().next().is_some()
            || health.undone.is_some()
            || health.missing_parent.is_some()
            || self.running().any(|run| run.state() == RunState::Stuck)
            || self.terms().edits.iter().any(|edit| edit.fault.is_some())
            || self.state.progress.is_ahead()
    }

    /// How its latest runs ended, the oldest first.
    pub fn recent(&self) -> Vec<RunState> {
        self.state.runs.health.recent()
    }

    pub fn is_unattended(&self, nodes: &Attendance) -> bool {
        nodes.since.is_none() && !nodes.is_running && !self.is_done() && !self.is_dormant()
    }

    /// Those that have not ended come first, and among them the worst.
    pub fn troubles(&self, nodes: &Attendance, now: Timestamp) -> Vec<Trouble> {
        let reading = Reading {
            record: self,
            nodes,
            now,
        };
        let mut troubles: Vec<Trouble> = reading.streaks().collect();
        let of_runs = [
            reading.undone(false),
            reading.undone(true),
            reading.stuck(),
            reading.hung(),
            reading.lock_wait(),
        ];
        troubles.extend(of_runs.into_iter().flatten());
        troubles.extend(reading.late().or_else(|| reading.long_standby()));
        troubles.extend(reading.stranded_runs());
        if !self.is_dormant() {
            troubles.extend(reading.invalid_edit());
        }
        if !self.is_held() {
            let of_schedule = [reading.unattended(), reading.no_parent(), reading.clock()];
            troubles.extend(of_schedule.into_iter().flatten());
        }
        troubles.sort_by_key(|trouble| (trouble.ended.is_some(), trouble.kind));
        troubles
    }
}

impl Reading<'_> {
    fn has_lasted(&self, since: Timestamp, time: Duration) -> bool {
        later(since, time) <= self.now
    }

    /// Whether nodes have had the patience to start what has waited `since` then.
    fn has_waited(&self, since: Timestamp) -> bool {
        let since = self.nodes.held_until.map_or(since, |end| end.max(since));
        self.has_lasted(since, self.nodes.patience)
    }

    fn streaks(&self) -> impl Iterator<Item = Trouble> {
        self.record
            .state
            .runs
            .health
            .streaks()
            // Those from before a handover have gone to the new name with the job.
            .filter(|(_, streak)| streak.run.former_job.is_none() || !self.record.has_handed_over())
            .filter_map(|(kind, streak)| {
                // The success that ended it can have been stored later than it came.
                let ended = streak.ended.map(|ended| ended.max(streak.since));
                // A frequent job that loses its lock now and then has its work done by the next firing.
                let is_brief = later(streak.since, self.nodes.patience) > ended.unwrap_or(self.now);
                (kind != TroubleKind::LockBusy || !is_brief).then(|| Trouble {
                    count: streak.count,
                    ended,
                    ..Trouble::of_run(kind, streak.since, self.record.run(&streak.run))
                })
            })
    }

    /// What was missed and what failed are two troubles. An alert would take a change of kind for the end of one.
    fn undone(&self, misses: bool) -> Option<Trouble> {
        let Record { state, .. } = self.record;
        let (kept, rest) = state.runs.health.undone.as_ref()?.part(misses);
        let since = (rest.map(|rest| rest.first)).or(kept.first().map(|one| one.at))?;
        let last = (kept.last().map(|one| one.at)).or(rest.map(|rest| rest.last));
        // Whoever took the job away knew of these. They are back if it is.
        let is_known = state.rare.retired && last <= state.rare.changed;
        if is_known || self.record.has_handed_over() {
            return None;
        }
        let trouble = match kept.last() {
            Some(latest) => Trouble::of_run(latest.kind, since, self.record.run(&latest.run)),
            None => Trouble::new(rest?.kind, since, TroubleCause::UnlistedWork),
        };
        let firings = (kept.iter().map(|one| one.firings())).chain(rest.map(|rest| rest.firings));
        Some(Trouble {
            count: firings.fold(0, u64::saturating_add),
            undone: kept.iter().map(|one| self.record.run(&one.run)).collect(),
            ..trouble
        })
    }

    fn stuck(&self) -> Option<Trouble> {
        let mut stuck = (self.record.running()).filter(|run| run.state() == RunState::Stuck);
        let run = stuck.next()?;
        let since = run.started().unwrap_or(self.now);
        Some(Trouble {
            count: 1 + stuck.count() as u64,
            ..Trouble::of_run(TroubleKind::Stuck, since, self.record.run(run))
        })
    }

    fn hung(&self) -> Option<Trouble> {
        let (record, patience) = (self.record, self.nodes.patience);
        let terms = record.terms();
        let limit = terms.timeout.into_iter().chain(terms.deadline).min();
        let usual = record.state.runs.health.usual_length();
        let allowed = match (limit, usual) {
            (Some(limit), _) => limit + terms.grace() + patience,
            (None, Some(usual)) => (usual * HUNG_FACTOR).max(usual + patience),
            (None, None) => LONG,
        };
        // Nodes that have only just come have yet to find out whether the run's node is dead.
        let watched = match self.nodes.since {
            Some(since) => self.has_lasted(since, patience),
            None => self.nodes.is_running,
        };
        let is_hung = |run: &&Entry| {
            run.state() == RunState::Running
                && run.started().is_some_and(|at| self.has_lasted(at, allowed))
        };
        let mut hung = record.running().filter(is_hung);
        let run = (hung.next()).filter(|_| watched && Safeguard::HungTrouble.is_on())?;
        let cause = match (limit, usual) {
            (Some(_), _) => TroubleCause::EndNotRecorded,
            (None, Some(usual)) => TroubleCause::LongerThanUsual {
                seconds: usual.as_secs().max(1),
            },
            (None, None) => TroubleCause::LongerThanAnHour,
        };
        Some(Trouble {
            count: 1 + hung.count() as u64,
            ..Trouble::new(TroubleKind::Hung, run.started()?, cause).hitting(record.run(run))
        })
    }

    fn lock_wait(&self) -> Option<Trouble> {
        let is_long = |run: &&Entry| {
            run.awaits_lock()
                && !lock_wait::is_one_of_many(self.record.terms(), run)
                && (run.live().refused).is_some_and(|since| self.has_waited(since))
        };
        let run = self.record.waiting().find(is_long)?;
        let since = run
            .live()
            .refused
            .filter(|_| Safeguard::LockTrouble.is_on())?;
        Some(Trouble::of_run(
            TroubleKind::LockBusy,
            since,
            self.record.run(run),
        ))
    }

    fn late(&self) -> Option<Trouble> {
        let (record, nodes) = (self.record, self.nodes);
        let firing = (record.state.cursor).filter(|_| !record.is_held() && !record.is_blocked());
        // To wait in a lane or for a limit is the job's own choice.
        let chooses_to_wait = record.terms().lane.is_some() || record.terms().is_limited();
        let should_start = !chooses_to_wait || nodes.saturated.is_some();
        let ready = |run: &Entry| {
            let recorded = Timestamp::from_microsecond(run.sequence).ok();
            recorded
                .max(run.not_before())
                .filter(|_| should_start && !run.awaits_lock())
        };
        // Runs that wait for a backoff can fill the record, and that is no limit's doing.
        let is_kept_out = !record.is_held()
            && (should_start || room(record) == 0)
            && record.terms().group_by().is_some();
        let backlog = record.backlog_since().filter(|_| is_kept_out);
        let due = (record
            .eligible()
            .filter_map(ready)
            .chain(firing)
            .chain(backlog))
        .min()?;
        // A job that works off a backlog is not late.
        let progress = record
            .state
            .runs
            .last
            .as_ref()
            .filter(|run| run.started().is_some());
        let since = Some(due)
            .max(progress.and_then(|run| run.finished()))?
            .max(nodes.since?);
        if !self.has_waited(since) || !Safeguard::LateTrouble.is_on() {
            return None;
        }
        let cause = match &nodes.saturated {
            Some(node) => TroubleCause::WorkersTaken { node: node.clone() },
            None => TroubleCause::NotStarted,
        };
        Some(Trouble::new(TroubleKind::Late, due, cause))
    }

    fn long_standby(&self) -> Option<Trouble> {
        let standby = self.record.state.rare.standby.as_ref()?;
        let since = standby.since.max(self.nodes.since?);
        let cause = TroubleCause::AwaitsHandover {
            job: standby.other.clone(),
        };
        (self.has_lasted(since, LONGEST_DEPLOY))
            .then(|| Trouble::new(TroubleKind::Late, since, cause))
    }

    fn unattended(&self) -> Option<Trouble> {
        let state = &self.record.state;
        let dues = (state.runs.live.iter().map(|run| run.due)).chain(state.cursor);
        let cause = TroubleCause::NoNode;
        (self.record.is_unattended(self.nodes) && !self.nodes.is_in_maintenance).then(|| {
            let since = dues.fold(self.now, Timestamp::min);
            let mut trouble = Trouble::new(TroubleKind::Unattended, since, cause);
            // A slip in its name looks like nodes that are down.
            let terms = self.record.terms();
            if let Some(handler) = terms.handler.as_ref().filter(|_| terms.undeclared) {
                trouble.cause += &format!(" (its handler is {handler:?})");
            }
            trouble
        })
    }

    /// To retire a job is to end its schedule, and says nothing of the work that it has accepted.
    fn stranded_runs(&self) -> Option<Trouble> {
        let state = &self.record.state;
        let is_accepted = |run: &&Entry| run.is_pending() && !run.is_untouched();
        let count =
            state.runs.live.iter().filter(is_accepted).count() as u64 + self.record.backlog();
        let is_stranded = state.rare.retired
            && count > 0
            && self.nodes.since.is_none()
            && !self.record.is_paused();
        let cause = TroubleCause::RetiredWithRuns;
        is_stranded.then(|| Trouble {
            count,
            ..Trouble::new(
                TroubleKind::Unattended,
                state.rare.changed.unwrap_or(self.now),
                cause,
            )
        })
    }

    fn no_parent(&self) -> Option<Trouble> {
        let missing = self.record.state.runs.health.missing_parent.as_ref()?;
        let cause = TroubleCause::ParentGone {
            parent: missing.name.clone(),
        };
        // A deploy that takes both away does not do so in one instant.
        (self.has_lasted(missing.since, SHORTEST_PATIENCE) && Safeguard::NoParentTrouble.is_on())
            .then(|| Trouble::new(TroubleKind::NoParent, missing.since, cause))
    }

    fn invalid_edit(&self) -> Option<Trouble> {
        let mut edits = self.record.terms().edits.iter();
        let (edit, fault) = edits.find_map(|edit| Some((edit, edit.fault.as_ref()?)))?;
        let cause = TroubleCause::InvalidEdit {
            key: edit.key(),
            text: fault.clone(),
        };
        let since = self
            .record
            .state
            .rare
            .changed
            .unwrap_or(self.record.state.created);
        (Safeguard::InvalidEditTrouble.is_on())
            .then(|| Trouble::new(TroubleKind::InvalidEdit, since, cause))
    }

    fn clock(&self) -> Option<Trouble> {
        let (state, terms) = (&self.record.state, self.record.terms());
        let since = state
            .progress
            .put_right()
            .filter(|_| terms.schedule.follows_calendar())?;
        let (due, next) = (terms.next_after(self.now)?, state.cursor?);
        (due < next && later(self.now, self.nodes.patience) < next).then(|| {
            let cause = TroubleCause::FiredEarly { due, next };
            Trouble::new(TroubleKind::Clock, since, cause)
        })
    }
}
