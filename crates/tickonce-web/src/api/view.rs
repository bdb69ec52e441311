//! What several routes answer with.

use serde::{Deserialize, Serialize};
use tickonce::limits::PAGE;
use tickonce::{FiredBy, JobStatus, NodeTroubleKind, Reason, RunState, TroubleCause, TroubleKind};
use utoipa::ToSchema;

use super::input::Paging;
use crate::error::Result;
use crate::time::Time;

/// How many of a trouble's undone runs a list gives.
const UNDONE_IN_LISTS: usize = 5;

/// `viewer`, `operator`, `admin` or, for a token, `worker`.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String, examples("viewer"))]
pub(super) struct Role(pub(super) crate::Role);

/// `pending`, `running`, `stuck`, `succeeded`, `failed`, `timed_out`, `interrupted`, `cancelled`, `lost` or `skipped`.
#[derive(Serialize, ToSchema)]
#[schema(value_type = String, examples("succeeded"))]
pub(super) struct State(RunState);

/// A short list, whole.
#[derive(Serialize, ToSchema)]
pub(super) struct List<T> {
    items: Vec<T>,
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self {
            items: items.into_iter().collect(),
        }
    }
}

/// A part of a list.
#[derive(Serialize, ToSchema)]
pub(super) struct Page<T> {
    pub(super) items: Vec<T>,
    /// Pass it as `after` for the next page. Null on the last; any other may still be short or empty.
    pub(super) next: Option<String>,
}

impl<T> Page<T> {
    /// `items` is the answer to a request for one more than `limit`.
    pub(super) fn new(mut items: Vec<T>, limit: usize, cursor: impl Fn(&T) -> String) -> Self {
        // The library gives no more than the longest page, so there it is a guess.
        let more = items.len() > limit || items.len() == PAGE;
        items.truncate(limit);
        let next = items.last().filter(|_| more).map(cursor);
        Self { items, next }
    }

    /// For a list that is read whole. `cursor` must differ for each item.
    pub(super) fn of_all(
        mut items: Vec<T>,
        paging: &Paging,
        cursor: impl Fn(&T) -> String,
    ) -> Result<Self> {
        let after: String = paging.after()?.unwrap_or_default();
        items.retain(|item| cursor(item) > after);
        items.sort_by_cached_key(&cursor);
        Ok(Self::new(items, paging.limit()?, cursor))
    }
}

/// Who did something, when and why.
#[derive(Serialize, ToSchema)]
pub(super) struct Note {
    by: Option<String>,
    at: Time,
    reason: Option<String>,
}

impl From<&tickonce::Note> for Note {
    fn from(note: &tickonce::Note) -> Self {
        Self {
            by: note.by().map(Into::into),
            at: Time(note.at()),
            reason: note.reason().map(Into::into),
        }
    }
}

/// A time in which no alert tells of a job's or a handler's troubles.
#[derive(Serialize, ToSchema)]
pub(super) struct Silence {
    #[serde(flatten)]
    note: Note,
    until: Time,
}

impl From<&tickonce::Silence> for Silence {
    fn from(silence: &tickonce::Silence) -> Self {
        Self {
            note: silence.note().into(),
            until: Time(silence.until()),
        }
    }
}

/// A lock that was freed by force.
#[derive(Serialize, ToSchema)]
pub(super) struct Release {
    lock: String,
    holders: Vec<String>,
    #[serde(flatten)]
    note: Note,
}

impl From<&tickonce::Release> for Release {
    fn from(release: &tickonce::Release) -> Self {
        Self {
            lock: release.lock().into(),
            holders: release.holders().into(),
            note: release.note().into(),
        }
    }
}

/// One attempt at a firing, or one span of skipped firings.
#[derive(Serialize, ToSchema)]
pub(super) struct Run {
    pub(super) id: String,
    /// Or the handler, for a task's run.
    job: String,
    /// The key, for a task's run.
    task: Option<String>,
    /// That of its node, while it is running.
    session: Option<String>,
    /// When it was put on record.
    queued: Time,
    /// What its handler gave, if it has succeeded: any JSON.
    result: Option<serde_json::Value>,
    due: Time,
    /// From 1.
    attempt: u32,
    state: State,
    /// Why it failed, was stopped, was skipped or is pending again.
    reason: Option<String>,
    /// The same for programs: a stable `code`, and its parameters.
    #[schema(value_type = Option<Object>)]
    why: Option<Reason>,
    node: Option<String>,
    /// The fencing token: a decimal integer that may pass 2^53.
    token: Option<String>,
    started: Option<Time>,
    finished: Option<Time>,
    /// More than one only for a skipped span, which ends at `last_due`.
    firings: u64,
    last_due: Time,
    /// From 0.
    shard: u32,
    shards: u32,
    /// What started its firing: a `code` of `schedule`, `parents`, `node_start`, `task`, `trigger`, `event`, `backfill`,
    /// `retry` or `request`, with `by`, `topic` and `of` where they apply.
    #[schema(value_type = Object)]
    fired_by: FiredBy,
    /// That of its command, or 128 plus the signal that killed that.
    exit_status: Option<i32>,
    /// From the moment that it is told to stop.
    cancel_note: Option<Note>,
}

impl From<&tickonce::Run> for Run {
    fn from(run: &tickonce::Run) -> Self {
        Self {
            id: run.id().to_string(),
            job: run.job().into(),
            result: run.result().cloned(),
            task: run.task().map(Into::into),
            session: run.session(),
            queued: Time(run.queued()),
            due: Time(run.due()),
            attempt: run.attempt(),
            state: State(run.state()),
            reason: run.reason().map(Into::into),
            why: run.why(),
            node: run.node().map(Into::into),
            token: run.token().map(|token| token.to_string()),
            started: run.started().map(Time),
            finished: run.finished().map(Time),
            firings: run.firings(),
            last_due: Time(run.last_due()),
            shard: run.shard(),
            shards: run.shards(),
            fired_by: run.fired_by(),
            exit_status: run.exit_status(),
            cancel_note: run.cancel_note().map(Note::from),
        }
    }
}

pub(super) fn runs(runs: &[tickonce::Run]) -> Vec<Run> {
    runs.iter().map(Run::from).collect()
}

/// Something that is wrong with a job, or lately was.
#[derive(Serialize, ToSchema)]
pub(super) struct Trouble {
    /// `stuck`, `hung`, `failed`, `timed_out`, `lost`, `interrupted`, `unattended`, `late`, `missed`,
    /// `lock_busy`, `no_parent`, `invalid_edit`, `clock` or `overlapped`.
    #[schema(value_type = String)]
    kind: TroubleKind,
    since: Time,
    count: u64,
    ended: Option<Time>,
    /// Why, in words.
    cause: String,
    /// The same for programs: a stable `code`, and its parameters.
    #[schema(value_type = Object)]
    why: TroubleCause,
    /// The latest that it concerns.
    run: Option<Run>,
    /// The last run of each firing whose work no other does, oldest first. Each stays until it is
    /// retried with success, or dismissed. A list of jobs gives the latest five.
    undone: Vec<Run>,
}

impl Trouble {
    fn new(trouble: &tickonce::Trouble, most_undone: usize) -> Self {
        Self {
            kind: trouble.kind(),
            since: Time(trouble.since()),
            count: trouble.count(),
            ended: trouble.ended().map(Time),
            cause: trouble.cause().into(),
            why: trouble.why().clone(),
            run: trouble.run().map(Run::from),
            undone: runs(
                trouble
                    .undone()
                    .rchunks(most_undone)
                    .next()
                    .unwrap_or_default(),
            ),
        }
    }
}

/// Something that is wrong with a handler's tasks. `count` is how many it hits.
#[derive(Serialize, ToSchema)]
pub(super) struct TaskTrouble {
    /// `tickonce_inbox` for the rows of that table.
    handler: String,
    #[serde(flatten)]
    trouble: Trouble,
    silence: Option<Silence>,
}

impl From<&tickonce::TaskTrouble> for TaskTrouble {
    fn from(trouble: &tickonce::TaskTrouble) -> Self {
        Self {
            handler: trouble.handler().into(),
            trouble: Trouble::new(trouble.trouble(), UNDONE_IN_LISTS),
            silence: trouble.silence().map(Silence::from),
        }
    }
}

/// Something that is wrong with a node, or lately was.
#[derive(Serialize, ToSchema)]
pub(super) struct NodeTrouble {
    node: String,
    /// `stalled`, `cannot_write`, `died`, `not_reloaded`, `lost_writes` or `declared_differently`.
    #[schema(value_type = String)]
    kind: NodeTroubleKind,
    since: Time,
    ended: Option<Time>,
    /// Why, in words.
    cause: String,
    /// The same for programs: a stable `code`, and its parameters.
    #[schema(value_type = Object)]
    why: TroubleCause,
}

impl From<&tickonce::NodeTrouble> for NodeTrouble {
    fn from(trouble: &tickonce::NodeTrouble) -> Self {
        Self {
            node: trouble.node().into(),
            kind: trouble.kind(),
            since: Time(trouble.since()),
            ended: trouble.ended().map(Time),
            cause: trouble.cause().into(),
            why: trouble.why().clone(),
        }
    }
}

/// Where a job stands.
#[derive(Serialize, ToSchema)]
pub(super) struct JobSummary {
    pub(super) name: String,
    /// The first that applies of `hung`, `late`, `running`, `standby`, `retired`, `paused`, `unattended`,
    /// `maintenance`, `pending`, `scheduled`, `on_demand` and `finished`.
    state: &'static str,
    /// In plain words.
    schedule: String,
    /// The same for programs: each has a `code`, such as `cron`, `every` or `after`, and its parameters.
    #[schema(value_type = Vec<Object>)]
    schedule_parts: Vec<serde_json::Value>,
    /// `command`, `http`, `xxl_job`, `handler`, or `code` for a Rust closure.
    work: &'static str,
    next: Option<Time>,
    paused: bool,
    pause_note: Option<Note>,
    silence: Option<Silence>,
    /// A maintenance holds its runs.
    in_maintenance: bool,
    /// Only a request can fire it again.
    finished: bool,
    /// Nodes declare it, in a jobs file or in code.
    declared: bool,
    /// An edit overrides its declaration.
    edited: bool,
    /// No live node can run it.
    unattended: bool,
    /// A reload took it out of the last node that declared it. It does not fire.
    retired: bool,
    /// The other name of a renamed job, for as long as it is at work under that one.
    stands_by_for: Option<String>,
    running: usize,
    pending: usize,
    /// How its latest runs ended, oldest first.
    recent: Vec<State>,
    last: Option<Run>,
    last_success: Option<Time>,
    troubles: Vec<Trouble>,
}

impl From<&JobStatus> for JobSummary {
    fn from(status: &JobStatus) -> Self {
        Self::new(status, UNDONE_IN_LISTS)
    }
}

impl JobSummary {
    pub(super) fn new(status: &JobStatus, most_undone: usize) -> Self {
        let job = status.job();
        let work = |handler| tickonce_file::work::key_of(handler).unwrap_or("handler");
        let trouble = |trouble: &tickonce::Trouble| Trouble::new(trouble, most_undone);
        Self {
            name: job.name().into(),
            state: tickonce_file::state(status),
            schedule: job.describe(),
            schedule_parts: job.described_parts(),
            work: job.handler_name().map_or("code", work),
            next: status.next().map(Time),
            paused: status.is_paused(),
            pause_note: status.pause_note().map(Note::from),
            silence: status.silence().map(Silence::from),
            in_maintenance: status.is_in_maintenance(),
            finished: status.is_finished(),
            declared: status.is_declared(),
            edited: status.is_edited(),
            unattended: status.is_unattended(),
            retired: status.is_retired(),
            stands_by_for: status.stands_by_for().map(Into::into),
            running: status.running(),
            pending: status.pending(),
            recent: status.recent().into_iter().map(State).collect(),
            last: status.last().map(Run::from),
            last_success: status.last_success().map(Time),
            troubles: status.troubles().iter().map(trouble).collect(),
        }
    }
}
