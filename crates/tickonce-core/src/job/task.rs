//! A task: one piece of work for a handler, in a record that lasts until it is done.
//!
//! Its run is like a job's. But no poll shows it while it waits: it has a [`Position`] in its
//! handler's line, from which nodes take as many as they have room for.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::SessionId;
use super::entry::{Phase, Running};
use super::sparse::Sparse;
use super::{
    Cause, Change, Claimant, Entry, Group, Job, Overlap, Predecessor, Reason, Record, Spec, Stop,
    Terms, is_default, presumed_lost,
};
use crate::limits::{TASK_NAME_BYTES, check_name};
use crate::safeguard::Safeguard;
use crate::{Error, Result, Schedule, keys};

/// Stands before a task's handler and before its key, in its record's name. No job's name can hold it.
const MARK: char = '\u{1}';
/// Sorts after the names of all tasks, and before those of all jobs.
pub const LAST_NAME: &str = "\u{2}";
/// The keys of a job that a handler of tasks can have too.
pub const KEYS: [&str; 8] = [
    "output_mib",
    "timeout",
    "grace",
    "carry_on",
    "retry",
    "hand_over",
    "limit",
    "rate_limit",
];
/// The binary's own handlers. They take no tasks, or whoever may add one could run any command or request.
const FOR_JOBS_ONLY: [&str; 3] = ["command", "http", EXECUTES_PAYLOADS];
/// Its executors may take a payload for a command.
const EXECUTES_PAYLOADS: &str = "xxl-job";

/// The handler that every node has, whose tasks fire a job.
pub const TRIGGER: &str = "tickonce.trigger";

const ADDITIONS_KEPT: usize = 8;

/// Refuses a job to which a task may not pass a payload.
pub fn check_takes_payload(job: &Job) -> Result<()> {
    match job.handler_name() == Some(EXECUTES_PAYLOADS) {
        true => Err(Error::invalid(format_args!(
            "job {:?} runs on an xxl-job executor, which a task may not give a payload; leave that out",
            job.name()
        ))),
        false => Ok(()),
    }
}

/// Refuses a handler that can have no tasks.
pub fn check_handler(handler: &str) -> Result<()> {
    check_name("handler", handler)?;
    match FOR_JOBS_ONLY.contains(&handler) {
        true => Err(Error::invalid(format_args!(
            "handler {handler:?} is only for jobs; define a job with it, and add a task for that job"
        ))),
        false => Ok(()),
    }
}

/// The name of a task's record.
pub fn name(handler: &str, key: &str) -> Result<Arc<str>> {
    check_handler(handler)?;
    check_name("key", key)?;
    if handler.len() + key.len() > TASK_NAME_BYTES {
        return Err(Error::invalid(format_args!(
            "a task's handler and key may have {TASK_NAME_BYTES} bytes together; shorten the key"
        )));
    }
    Ok(unchecked_name(handler, key))
}

/// To look a task up by.
pub fn unchecked_name(handler: &str, key: &str) -> Arc<str> {
    format!("{MARK}{handler}{MARK}{key}").into()
}

/// The handler and the key, if this is a task's name.
pub fn split(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix(MARK)?.split_once(MARK)
}

pub fn is_task(name: &str) -> bool {
    name.starts_with(MARK)
}

/// What people know a record by: a job's name, or a task's handler.
pub fn label(name: &str) -> &str {
    split(name).map_or(name, |(handler, _)| handler)
}

/// The terms of a handler's tasks, from a job that has the handler's name and only the [`KEYS`].
pub fn policy(job: &Job) -> Result<Arc<Terms>> {
    let about = |error: Error| error.about(format_args!("handler {:?}", job.name()));
    check_handler(job.name())?;
    let written = keys::write(job);
    let is_refused = |key: &&String| *key != "on_demand" && !KEYS.contains(&key.as_str());
    if let Some(key) = written.keys().find(is_refused) {
        return Err(about(Error::invalid(format_args!(
            "`{key}` is not for tasks, which can have {}",
            KEYS.join(", ")
        ))));
    }
    let mut terms = job.terms.settings();
    (terms.handler, terms.payload) = (Some(job.name().into()), Default::default());
    // A task has one run at a time by itself, and is kept from others only by a limit.
    (terms.undeclared, terms.overlap) = (true, Overlap::Allow);
    terms.validate().map_err(about)?;
    Ok(terms.into())
}

/// The policy of a handler that has none of its own.
pub fn plain_policy(handler: &str) -> Terms {
    let mut terms = Terms::new(handler.into(), Schedule::on_demand());
    (terms.handler, terms.overlap) = (Some(handler.into()), Overlap::Allow);
    terms.undeclared = true;
    terms
}

/// The running first attempt at a task, for a handler's test.
pub fn example(now: Timestamp) -> (Arc<Spec>, Entry) {
    let phase = Phase::Running(Running {
        node: "test".into(),
        session: SessionId::new(0, None),
        token: now.as_microsecond().max(0) as u64,
        started: now,
        resumable: false,
        resumes: false,
        stuck: None,
        live: Sparse::default(),
    });
    let run = Entry {
        phase,
        ..Entry::pending(Cause::Request(0), now)
    };
    (
        spec_of(unchecked_name("test", "test"), plain_policy("test")),
        run,
    )
}

fn spec_of(name: Arc<str>, mut policy: Terms) -> Arc<Spec> {
    policy.name = name;
    Spec::new(Job::from_terms(policy))
}

/// What a task's record holds besides its live run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TaskState {
    /// The ids of the latest additions, the one in force first. One whose reply was lost must be recognised.
    additions: Vec<u64>,
    /// Puts tasks that are due together in the order in which they were added.
    order: i64,
    /// The run that is to come. It gets its sequence and its row in the history when it is claimed.
    #[serde(skip_serializing_if = "is_default")]
    next: Option<Arc<Entry>>,
    /// The last attempt as it was before it ended badly, for a person to retry.
    #[serde(skip_serializing_if = "is_default")]
    failed: Option<Arc<Entry>>,
    /// It is due, and waits for this group's turn under its handler's limits.
    #[serde(skip_serializing_if = "is_default")]
    group: Option<Group>,
}

/// A caller's request for a task.
#[derive(Clone, Debug)]
pub struct Addition {
    pub id: u64,
    pub order: i64,
    pub due: Timestamp,
    pub payload: Arc<[Value; 1]>,
    /// It takes the place of one that has its key, and does not give way to it.
    pub replaces: bool,
    /// Known if the caller knows the handler's limits. It saves a node the write.
    pub group: Option<Group>,
}

/// What became of a task that was added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Added {
    /// No task with its key was waiting or running.
    New,
    /// One with its key is waiting or running, and stays as it is.
    Kept,
    /// It has taken the place of one with its key. If that is running, this one follows it.
    Replaced,
}

/// The parts of a handler's line, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Due, and sorted into its group.
    Grouped(Group),
    /// By the time from which it can start.
    Waiting,
    Running,
    Failed,
}

/// Where a task stands in its handler's line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub stage: Stage,
    pub time: Timestamp,
    pub order: i64,
}

/// Tasks.
impl Record {
    /// The record under a task's name while there is no such task. `additions` are the last that the name has had.
    pub fn no_task(
        name: Arc<str>,
        additions: Vec<u64>,
        predecessor: Predecessor,
        now: Timestamp,
    ) -> Self {
        let spec = spec_of(name.clone(), plain_policy(label(&name)));
        let mut record = Self::after(predecessor, spec, now);
        let rare = &mut *record.state.rare;
        rare.task = Some(Box::new(TaskState {
            additions,
            ..TaskState::default()
        }));
        rare.removed = true;
        record
    }

    pub fn is_task(&self) -> bool {
        self.state.rare.task.is_some()
    }

    fn task(&self) -> Option<&TaskState> {
        self.state.rare.task.as_deref()
    }

    pub fn has_had(&self, addition: u64) -> bool {
        self.additions().contains(&addition) && Safeguard::KnownAdditions.is_on()
    }

    pub fn additions(&self) -> &[u64] {
        self.task().map_or(&[], |task| &task.additions)
    }

    /// The run that is to start next, whether or not it is on record yet.
    fn waiting_run(&self) -> Option<&Entry> {
        let pending = self.live().iter().find(|run| run.is_pending());
        pending.or(self.task()?.next.as_deref())
    }

    /// The run with the task's payload and due time: the one that is to come, or else the present or last one.
    pub fn task_run(&self) -> Option<&Entry> {
        (self.waiting_run().or(self.live().first())).or(self.task()?.failed.as_deref())
    }

    pub fn has_failed_task(&self) -> bool {
        self.task().is_some_and(|task| task.failed.is_some())
    }

    /// What an addition would do now.
    pub fn would_add(&self, replaces: bool) -> Added {
        // A run that has committed its work is done, though its end is not yet on record.
        let is_wanted = |run: &Entry| run.stop().is_none() && !run.has_committed();
        let is_there = !self.is_removed()
            && (self.waiting_run().is_some() || self.live().iter().any(is_wanted));
        match (is_there, replaces) {
            (false, _) => Added::New,
            (true, false) => Added::Kept,
            (true, true) => Added::Replaced,
        }
    }

    pub fn position(&self) -> Option<Position> {
        let task = self.task()?;
        let (stage, time) = if let Some(run) = self.running().next() {
            (Stage::Running, run.started()?)
        } else if let Some(run) = self.waiting_run() {
            (
                task.group.map_or(Stage::Waiting, Stage::Grouped),
                ready_from(run),
            )
        } else {
            (
                Stage::Failed,
                task.failed.as_ref().and(self.last_entry())?.finished()?,
            )
        };
        Some(Position {
            stage,
            time,
            order: task.order,
        })
    }
}

fn ready_from(run: &Entry) -> Timestamp {
    run.not_before().unwrap_or(run.due)
}

fn state(change: &mut Change) -> Option<&mut TaskState> {
    change.record.task()?;
    change.record.state.rare.task.as_deref_mut()
}

/// The task that is there has no further attempt, and no failure of it is a trouble.
fn withdraw(change: &mut Change, reason: Reason, now: Timestamp) {
    change.end_all(|run| !run.has_begun(), &reason.into(), now);
    for run in &mut change.record.state.runs.live {
        run.edit_live(|live| live.last_attempt = true);
    }
    presumed_lost::mark_dealt_with(&mut change.record, None);
    if let Some(task) = state(change) {
        (task.next, task.failed, task.group) = (None, None, None);
    }
}

pub(super) fn add(change: &mut Change, addition: &Addition, now: Timestamp) {
    let record = &change.record;
    if record.has_had(addition.id) || record.would_add(addition.replaces) == Added::Kept {
        return;
    }
    withdraw(change, Reason::OtherWork, now);
    let Some(task) = state(change) else { return };
    task.additions.insert(0, addition.id);
    task.additions.truncate(ADDITIONS_KEPT);
    task.next = Some(Arc::new(Entry {
        payload: Some(addition.payload.clone()),
        ..Entry::pending(Cause::Request(addition.id), addition.due)
    }));
    (task.order, task.group) = (
        addition.order,
        addition.group.filter(|_| addition.due <= now),
    );
    change.record.state.rare.removed = false;
}

/// Takes the task away, and tells its run to stop.
pub(super) fn discard(change: &mut Change, now: Timestamp) {
    withdraw(change, Reason::Cancelled, now);
    change.end_all(Entry::is_pending, &Reason::Cancelled.into(), now);
    for run in &mut change.record.state.runs.live {
        run.ask_to_stop(Some(Stop::Cancelled));
    }
    change.record.state.rare.removed = true;
}

/// Gives a task that has failed one more attempt, from its last checkpoint.
pub(super) fn retry(change: &mut Change, now: Timestamp) {
    let Some(failed) = state(change).and_then(|task| task.failed.take()) else {
        return;
    };
    let firing = failed.firing();
    let run = Entry {
        firing: Some(firing),
        retries: failed.retries + 1,
        ..Arc::unwrap_or_clone(failed)
    };
    let run = run.with(|live| {
        (live.not_before, live.put_back, live.written) = (Some(now), None, 0);
        (live.stop, live.last_attempt) = (None, false);
    });
    let sequence = change.enqueue_behind(run, now);
    // A success that is heard of late then takes this attempt back.
    for lost in (change.record.state.runs.presumed_lost.iter_mut()).filter(|lost| lost.owes(firing))
    {
        lost.retry = Some(sequence);
    }
}

/// A node that has the handler gives the task that handler's policy, and its group if it is due.
pub(super) fn govern(change: &mut Change, policy: &Terms, now: Timestamp) {
    let record = &mut change.record;
    let Some(run) = record
        .waiting_run()
        .filter(|run| !record.is_busy() && ready_from(run) <= now)
    else {
        return;
    };
    let group = policy.is_limited().then(|| policy.group_of(run));
    if **record.terms() != **policy {
        record.spec = spec_of(record.terms().name.clone(), policy.clone());
    }
    // Without a limit it can start from wherever it stands.
    if group.is_some()
        && let Some(task) = state(change)
    {
        task.group = group;
    }
}

/// Puts the run that is to come on record, if `claimant` is about to start it.
pub(super) fn bring_up(change: &mut Change, claimant: &Claimant, now: Timestamp) {
    let record = &change.record;
    let can_start = |run: &Entry| {
        record.live().is_empty()
            && run.due <= now
            && claimant.workers > 0
            && record.terms().lets_pass(run, &claimant.passes)
    };
    if record
        .task()
        .is_some_and(|task| task.next.as_deref().is_some_and(can_start))
        && let Some(run) = state(change).and_then(|task| task.next.take())
    {
        change.enqueue_behind(Arc::unwrap_or_clone(run), now);
    }
}

/// A run has ended, and `failed` is how it was before that if it has left a trouble.
pub(super) fn on_end(change: &mut Change, cause: Cause, failed: Option<Entry>) {
    let is_wanted = !change.record.is_removed();
    if let Some(task) = state(change)
        && task.additions.first().map(|id| Cause::Request(*id)) == Some(cause)
    {
        task.failed = failed.filter(|_| is_wanted).map(Arc::new);
    }
}

/// The record has been restored in the place of `found`. A task that was added since the loss stays.
pub(super) fn keep_later_addition(change: &mut Change, found: &Record) {
    let (Some(theirs), Some(ours)) = (found.task(), state(change)) else {
        return;
    };
    let is_new = |id: &u64| !ours.additions.contains(id) && theirs.order > ours.order;
    if theirs.additions.first().is_some_and(is_new) {
        *ours = theirs.clone();
        change.record.state.rare.removed = found.is_removed();
    }
}

/// After every step. A record that has nothing left to do or to tell goes in the same commit.
pub(super) fn tidy(change: &mut Change) {
    if !change.record.is_task() {
        return;
    }
    let (record, is_busy) = (&change.record, change.record.is_busy());
    let is_over = record.live().is_empty() && record.task_run().is_none();
    // It looks first, since a change copies the state.
    let leaves_group = is_busy && record.task().is_some_and(|task| task.group.is_some());
    if is_over && !record.is_removed() {
        change.record.state.rare.removed = true;
    }
    if leaves_group && let Some(task) = state(change) {
        task.group = None;
    }
}
