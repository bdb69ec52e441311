use std::cmp::Reverse;

use jiff::Timestamp;
use serde::Serialize;

use super::nodes::Nodes;
use crate::cluster::members::Manifest;
use crate::cluster::session;
use crate::job::{Attendance, Event, Override, Record, SessionId, task};
use crate::store::Version;
use crate::{Job, Lane, Note, Run, RunState, Silence, Trouble};

/// A stored job, as it stood when it was read.
#[derive(Clone, Debug)]
pub struct JobStatus {
    record: Record,
    last: Option<Run>,
    nodes: Attendance,
    read: Timestamp,
    /// The present one, or one that has lately ended.
    pub(crate) last_silence: Option<Silence>,
    #[cfg(feature = "alerts")]
    hold: Option<crate::job::Hold>,
}

impl JobStatus {
    pub(super) fn new(record: Record, nodes: &Nodes, read: Timestamp) -> Self {
        Self {
            nodes: nodes.attendance(&record),
            last: record.last(),
            #[cfg(feature = "alerts")]
            hold: nodes.orders.hold(nodes.read),
            last_silence: nodes.orders.silences.get(&*record.terms().name).cloned(),
            record,
            read,
        }
    }

    /// The names that it has had, or is said to have had, and the one that it is to take over from.
    #[cfg(feature = "alerts")]
    pub(crate) fn former_names(&self) -> impl Iterator<Item = &crate::Name> {
        let had = self.record.former().iter().map(|former| &former.name);
        (had.chain(self.record.stands_by_for())).chain(&self.record.terms().renamed_from)
    }

    /// Whether nothing but a trigger can fire it again.
    pub fn is_finished(&self) -> bool {
        self.record.is_done()
    }

    /// Whether a firing of its schedule is yet to start.
    pub fn is_scheduled(&self) -> bool {
        self.record.is_scheduled()
    }

    /// Whether it is paused.
    pub fn is_paused(&self) -> bool {
        self.record.is_paused()
    }

    /// Who paused it and why, if a client did that was told either.
    pub fn pause_note(&self) -> Option<&Note> {
        self.record.pause_note()
    }

    /// Whether a [maintenance](crate::Client::start_maintenance) holds its runs.
    pub fn is_in_maintenance(&self) -> bool {
        self.nodes.is_in_maintenance
    }

    /// While no alert tells of its troubles: until when, and why.
    pub fn silence(&self) -> Option<&Silence> {
        self.last_silence
            .as_ref()
            .filter(|silence| self.read < silence.until())
    }

    /// For how long the last maintenance has held it since `time`.
    #[cfg(feature = "alerts")]
    pub(crate) fn held_since(&self, time: Timestamp) -> std::time::Duration {
        let held = self
            .hold
            .map(|hold| hold.until.duration_since(hold.from.max(time)));
        held.and_then(|held| held.try_into().ok())
            .unwrap_or_default()
    }

    /// Whether nodes declare or declared it, rather than a client having put it.
    pub fn is_declared(&self) -> bool {
        !self.record.terms().undeclared
    }

    /// Whether the last node that declared it was [given](crate::Scheduler::redeclare) jobs without
    /// it. It does not fire and is no trouble, and goes on as it was if it is declared again.
    pub fn is_retired(&self) -> bool {
        self.record.is_retired() && self.nodes.since.is_none()
    }

    /// The other name of a [renamed](Job::renamed_from) job, for as long as it is at work under that one.
    pub fn stands_by_for(&self) -> Option<&str> {
        Some(self.record.stands_by_for()?)
    }

    /// Whether a live node can run it.
    #[doc(hidden)]
    pub fn has_node(&self) -> bool {
        self.nodes.since.is_some()
    }

    /// Whether it is only a name of a renamed job that no live node uses.
    pub(super) fn is_unused_name(&self) -> bool {
        match self.is_declared() {
            true => self.stands_by_for().is_some() && self.nodes.since.is_none(),
            false => self.record.has_handed_over(),
        }
    }

    /// The keys in which clients' edits override its declaration, such as `schedule`, `timezone`,
    /// `timeout`, `retry.attempts` or `payload.customer`. All others follow the declaration.
    pub fn overrides(&self) -> Vec<String> {
        self.record
            .spec()
            .edits()
            .iter()
            .map(Override::key)
            .collect()
    }

    /// Whether it has any [overrides](Self::overrides).
    pub fn is_edited(&self) -> bool {
        self.record.terms().overrides.is_some()
    }

    /// The job as it is stored.
    pub fn job(&self) -> &Job {
        &self.record.spec().job
    }

    /// Its next due time; `None` if it is paused, retired or standing by, the schedule has ended, or a fixed delay is running.
    pub fn next(&self) -> Option<Timestamp> {
        self.record.cursor().filter(|_| !self.record.is_held())
    }

    /// Its due times from the [next](Self::next) on, as if its runs took no time.
    pub fn upcoming(&self) -> impl Iterator<Item = Timestamp> {
        self.record
            .upcoming()
            .take_while(|_| !self.record.is_held())
    }

    /// How it would stand after an [edit](crate::Client::edit) into `job`. `None` if that would be refused, or it would not fire.
    #[doc(hidden)]
    pub fn edited_into(&self, job: &Job) -> Option<Self> {
        let mut job = job.clone();
        // A form's preview gives only the keys of the schedule.
        if let (None, Some(handler)) = (job.handler_name(), self.job().handler_name()) {
            job = job.handler(handler);
        }
        let edit = Event::Edit {
            job: job.into(),
            id: 0,
        };
        let change = self.record.try_step(&edit, self.read).ok()?;
        let record = change.map_or_else(|| self.record.clone(), |change| change.record);
        (!record.is_held()).then(|| Self {
            record,
            ..self.clone()
        })
    }

    /// The job as nodes declare it, whether or not it is [edited](Self::is_edited).
    pub fn declaration(&self) -> Option<Job> {
        Some(self.record.spec().declaration()?.job.clone())
    }

    /// When it was first stored.
    pub fn created(&self) -> Timestamp {
        self.record.created()
    }

    /// Its runs that have not ended, the oldest firing first.
    pub fn live(&self) -> Vec<Run> {
        let live = self.record.live().iter();
        live.map(|run| self.record.run(run)).collect()
    }

    /// How its latest runs ended, up to twelve, the oldest first.
    pub fn recent(&self) -> Vec<RunState> {
        self.record.recent()
    }

    /// When a firing last succeeded, in all its shards.
    pub fn last_success(&self) -> Option<Timestamp> {
        Some(self.record.successes()?.time())
    }

    /// What is wrong with it, the worst first, and then what lately was.
    pub fn troubles(&self) -> Vec<Trouble> {
        self.record.troubles(&self.nodes, self.read)
    }

    /// How many of its runs are running or stuck.
    pub fn running(&self) -> usize {
        self.record.running().count()
    }

    /// How many of its runs wait to start.
    pub fn pending(&self) -> usize {
        self.record.live().len() - self.running() + self.record.backlog() as usize
    }

    /// The run that ended last, or a shard of its firing that did not succeed.
    /// It outlives the retention.
    pub fn last(&self) -> Option<&Run> {
        self.last.as_ref()
    }

    /// Whether it has firings to come and no live node can run it, though it is not [retired](Self::is_retired).
    pub fn is_unattended(&self) -> bool {
        self.record.is_unattended(&self.nodes)
    }
}

/// A lane that a live node defines, as it stood when it was read.
#[derive(Clone, Debug)]
pub struct LaneStatus {
    lane: Lane,
    running: Vec<Run>,
    pending: Vec<Run>,
}

impl LaneStatus {
    pub(super) fn new(lane: &Lane, jobs: &[JobStatus]) -> Self {
        let is_in = |job: &&JobStatus| job.job().terms.lane.as_ref() == Some(&lane.name);
        let ranked = |job: &JobStatus| {
            let priority = Reverse(job.job().terms.priority);
            job.live().into_iter().map(move |run| (priority, run))
        };
        let mut runs: Vec<_> = jobs.iter().filter(is_in).flat_map(ranked).collect();
        runs.sort_by_key(|(priority, run)| (*priority, run.due(), run.id()));
        let runs = runs.into_iter().map(|(_, run)| run);
        let (pending, running) = runs.partition(|run| run.state() == RunState::Pending);
        Self {
            lane: lane.clone(),
            running,
            pending,
        }
    }

    /// Its definition.
    pub fn lane(&self) -> &Lane {
        &self.lane
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.lane.name
    }

    /// How many runs it takes at once.
    pub fn limit(&self) -> u32 {
        self.lane.limit
    }

    /// Whether the limit is for the whole cluster, rather than for each node.
    pub fn is_cluster(&self) -> bool {
        self.lane.cluster
    }

    /// The runs that have a place.
    pub fn running(&self) -> &[Run] {
        &self.running
    }

    /// The pending runs of its jobs, the next in turn first.
    pub fn pending(&self) -> &[Run] {
        &self.pending
    }
}

/// A live node, as it stood when it was read.
#[derive(Clone, Debug, Serialize)]
pub struct NodeStatus {
    name: String,
    session: String,
    labels: Vec<String>,
    handlers: Vec<String>,
    lanes: Vec<String>,
    worker: bool,
    draining: bool,
    drain: Option<Note>,
    held: bool,
    overdue: bool,
    expires: Timestamp,
}

impl NodeStatus {
    pub(super) fn new(
        id: SessionId,
        expires: Timestamp,
        manifest: Manifest,
        (orders, drain): (Option<Version>, Option<Note>),
        read: Timestamp,
    ) -> Self {
        Self {
            name: manifest.node,
            session: id.to_string(),
            labels: manifest.labels,
            lanes: manifest
                .lanes
                .iter()
                .map(|lane| lane.name.to_string())
                .collect(),
            handlers: (manifest.handlers.keys())
                .filter(|name| ***name != *task::TRIGGER)
                .map(ToString::to_string)
                .collect(),
            worker: manifest.is_worker,
            draining: manifest.draining,
            drain,
            held: manifest.held_by.is_some() && manifest.held_by == orders,
            overdue: session::is_overdue(id, expires, read),
            expires,
        }
    }

    /// Whether it is a worker, such as a Java or Python program, that runs jobs through the HTTP API.
    pub fn is_worker(&self) -> bool {
        self.worker
    }

    /// The name that its runs are recorded under.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Tells apart nodes of one name.
    pub fn session(&self) -> &str {
        &self.session
    }

    /// Each as `KEY=VALUE`.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// The names of the lanes that it defines.
    pub fn lanes(&self) -> &[String] {
        &self.lanes
    }

    /// The handlers whose tasks it takes.
    pub fn handlers(&self) -> &[String] {
        &self.handlers
    }

    /// Whether it is shutting down.
    pub fn is_draining(&self) -> bool {
        self.draining
    }

    /// Who has [drained](crate::Client::drain_node) it and why, until it is resumed.
    pub fn drain(&self) -> Option<&Note> {
        self.drain.as_ref()
    }

    /// Whether it has itself said that it starts no runs, for the present drain or maintenance.
    pub fn is_held(&self) -> bool {
        self.held
    }

    /// Whether it has not renewed its lease for a third of it, and so has missed two renewals.
    /// It is dead, frozen or cut off from the store, and stays listed until it [expires](Self::expires).
    pub fn is_overdue(&self) -> bool {
        self.overdue
    }

    /// When its lease runs out unless it is renewed.
    pub fn expires(&self) -> Timestamp {
        self.expires
    }
}
