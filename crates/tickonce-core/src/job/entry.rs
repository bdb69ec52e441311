//! The stored form of a run, in its job's record and in the history.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::committed::Committed;
use super::sparse::{Empty, Sparse, empty};
use super::{
    Answered, FiredBy, Note, Outcome, Reason, RunState, SessionId, Stop, is_default, micros,
};
use crate::schedule::millis;

/// What fired a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    #[default]
    Schedule,
    /// A client or an event, with the id of its request.
    Request(u64),
    /// The success of the job's parents.
    Parents,
    /// The start of a node, with the random part of its session.
    NodeStart(u64),
}

/// What a run is, whatever its state, and then its phase.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The run's number within its job: about the time at which it was added, in microseconds.
    pub sequence: i64,
    #[serde(with = "micros::required")]
    pub due: Timestamp,
    #[serde(rename = "is")]
    pub(super) phase: Phase,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Cause,
    /// It stands for a due time that is caught up, filled in or repeated.
    #[serde(default, skip_serializing_if = "is_default")]
    pub catching_up: bool,
    /// The sequence of the firing's first run, if that is another one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) firing: Option<i64>,
    /// How many attempts came before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// Which shard of how many, once the firing has been split.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) shard: Option<(u32, u32)>,
    /// In a record that took it over from another: the name under which it is in the history.
    #[serde(default, skip_serializing_if = "is_default")]
    pub former_job: Option<Arc<str>>,
    /// If its job has been renamed since the firing began: the key of the name that it had then.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_job_key: Option<i64>,
    /// In a list of one, so that a payload of `null` is still a payload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub payload: Option<Arc<[Value; 1]>>,
    /// The successes that fired it, if its job is a dependent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parents: Option<Arc<[Answered]>>,
    /// What kind of request fired it, and whose.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) fired_by: Option<Arc<FiredBy>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) cancel_note: Option<Arc<Note>>,
}

/// How far a run has come: how many checkpoints its firing has saved, and the latest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint(pub u64, pub Arc<Value>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    Pending(Pending),
    Running(Running),
    Ended(Ended),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Pending {
    #[serde(skip_serializing_if = "is_default")]
    pub(super) live: Sparse<Live>,
    /// When its work began, if that has outlived its node and waits to be resumed.
    #[serde(skip_serializing_if = "is_default", with = "micros::optional")]
    pub(super) began: Option<Timestamp>,
    /// Why it is pending again after a claim.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) reason: Option<Reason>,
    /// It is only in the history, and its record has yet to admit it.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) in_backlog: bool,
    /// It is not started again until a node has seen its lock free.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) awaits_lock: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Running {
    pub(super) node: Arc<str>,
    pub(super) session: SessionId,
    pub(super) token: u64,
    #[serde(with = "micros::required")]
    pub(super) started: Timestamp,
    /// Its work outlives its node, so without one it is pending again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) resumable: bool,
    /// This claim took over work that had begun under another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) resumes: bool,
    /// Why it was told to stop, once it has outlasted its grace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) stuck: Option<Stop>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) live: Sparse<Live>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Ended {
    #[serde(rename = "as")]
    pub(super) state: RunState,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) reason: Option<Reason>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) span: Option<Span>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) node: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) token: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default", with = "micros::optional")]
    pub(super) started: Option<Timestamp>,
    #[serde(rename = "at", with = "micros::required")]
    pub(super) finished: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) result: Option<Arc<Value>>,
    /// If it completed a success: its sequence, less that of the run which completed the one before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) since_success: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) exit_status: Option<i32>,
    /// How long its output is, if that is in chunks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) written: u64,
}

/// What a run keeps from one claim to the next, until it ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Live {
    /// The end of a backoff, a postponement or jitter. `clock_step::recover` cuts any longer wait short.
    #[serde(skip_serializing_if = "is_default", with = "micros::optional")]
    pub(super) not_before: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) reservation: Option<Reservation>,
    /// A request to the node that has the run.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) stop: Option<Stop>,
    /// When it first found its lock busy.
    #[serde(skip_serializing_if = "is_default", with = "micros::optional")]
    pub(super) refused: Option<Timestamp>,
    /// A person asked for it while the job was paused, so that pause does not hold it.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) despite_pause: bool,
    /// The job has been given other work since it began, so it is not retried.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) last_attempt: bool,
    /// Another shard of the firing has ended badly.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) sibling_failed: bool,
    /// Another shard of the firing has succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) sibling_succeeded: bool,
    /// Its handler has been called and did not end it, and this is how long it then had to wait.
    #[serde(skip_serializing_if = "is_default", with = "millis")]
    pub(super) put_back: Option<Duration>,
    /// How much output it had written when it was put back.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) written: u64,
    /// Later attempts get it too.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) checkpoint: Option<Checkpoint>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) committed: Option<Committed>,
}

empty!(Live);

impl Live {
    /// For a run that is to start again. Only one that `is_per_node` stays with its node.
    pub(super) fn wait_until(&mut self, from: Timestamp, is_per_node: bool) {
        let reserved = self.reservation.filter(|_| is_per_node);
        self.reservation = reserved.map(|reserved| Reservation {
            until: from,
            ..reserved
        });
        (self.not_before, self.despite_pause, self.refused) = (Some(from), false, None);
    }
}

/// The node that a run is meant for, and until when others leave it alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Reservation {
    pub(super) node: SessionId,
    #[serde(with = "micros::required")]
    pub(super) until: Timestamp,
}

/// How many skipped firings one run stands for, and the last one's due time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Span(
    pub(super) u64,
    #[serde(with = "micros::required")] pub(super) Timestamp,
);

/// What it is, and where it stands.
impl Entry {
    pub fn state(&self) -> RunState {
        match &self.phase {
            Phase::Pending(_) => RunState::Pending,
            Phase::Running(Running { stuck: None, .. }) => RunState::Running,
            Phase::Running(_) => RunState::Stuck,
            Phase::Ended(ended) => ended.state,
        }
    }

    pub fn reason(&self) -> Option<Reason> {
        match &self.phase {
            Phase::Pending(pending) => pending.reason.clone(),
            Phase::Running(running) => running.stuck.map(|stop| Reason::Stuck {
                told: stop.reason(None).into(),
            }),
            Phase::Ended(ended) => ended.reason.clone(),
        }
    }

    pub fn node(&self) -> Option<&str> {
        match &self.phase {
            Phase::Pending(_) => None,
            Phase::Running(running) => Some(&running.node),
            Phase::Ended(ended) => ended.node.as_deref(),
        }
    }

    pub fn token(&self) -> Option<u64> {
        match &self.phase {
            Phase::Pending(_) => None,
            Phase::Running(running) => Some(running.token),
            Phase::Ended(ended) => ended.token,
        }
    }

    pub fn started(&self) -> Option<Timestamp> {
        match &self.phase {
            Phase::Pending(pending) => pending.began,
            Phase::Running(running) => Some(running.started),
            Phase::Ended(ended) => ended.started,
        }
    }

    /// Whether its work outlives its node.
    pub fn resumable(&self) -> bool {
        match &self.phase {
            Phase::Pending(pending) => pending.began.is_some(),
            Phase::Running(running) => running.resumable,
            Phase::Ended(_) => false,
        }
    }

    /// Set exactly while the run is running or stuck.
    pub fn session(&self) -> Option<SessionId> {
        match &self.phase {
            Phase::Running(running) => Some(running.session),
            _ => None,
        }
    }

    fn ended(&self) -> Option<&Ended> {
        match &self.phase {
            Phase::Ended(ended) => Some(ended),
            _ => None,
        }
    }

    pub fn finished(&self) -> Option<Timestamp> {
        Some(self.ended()?.finished)
    }

    /// For a skipped span: how many firings it covers, and the last one.
    pub fn span(&self) -> Option<(u64, Timestamp)> {
        self.ended()?.span.map(|Span(count, last)| (count, last))
    }

    pub fn result(&self) -> Option<&Value> {
        self.ended()?.result.as_deref()
    }

    /// The sequence of the run that completed the job's success before this run's.
    pub fn previous_success(&self) -> Option<i64> {
        Some(self.sequence - self.ended()?.since_success?)
    }

    pub fn exit_status(&self) -> Option<i32> {
        self.ended()?.exit_status
    }

    /// How long its output in chunks was when it ended, or was last put back.
    pub fn written(&self) -> u64 {
        self.ended()
            .map_or(self.live().written, |ended| ended.written)
    }

    /// Whether it is a later attempt, a further shard, or was carried over from a former name.
    pub fn follows_another(&self) -> bool {
        self.firing.is_some()
    }

    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.live().checkpoint.as_ref()
    }

    /// Whether it was postponed or handed over, and goes on as the same attempt.
    pub fn was_put_back(&self) -> bool {
        self.live().put_back.is_some()
    }

    /// Whether a handler has been called for its firing and shard, before any present claim.
    pub fn has_run_before(&self) -> bool {
        self.retries > 0 || self.was_put_back()
    }

    pub fn is_in_backlog(&self) -> bool {
        matches!(&self.phase, Phase::Pending(pending) if pending.in_backlog)
    }

    pub fn awaits_lock(&self) -> bool {
        matches!(&self.phase, Phase::Pending(pending) if pending.awaits_lock)
    }

    pub(super) fn live(&self) -> &Live {
        match &self.phase {
            Phase::Pending(Pending { live, .. }) | Phase::Running(Running { live, .. }) => live,
            Phase::Ended(_) => Live::empty(),
        }
    }

    /// A request to the node that has the run.
    pub fn stop(&self) -> Option<Stop> {
        self.live().stop
    }

    /// The end of a backoff, a postponement or jitter.
    pub fn not_before(&self) -> Option<Timestamp> {
        self.live().not_before
    }

    /// The node that has the run, or that it is reserved for.
    pub(super) fn assignee(&self) -> Option<SessionId> {
        (self.session()).or(self.live().reservation.map(|reserved| reserved.node))
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.phase, Phase::Pending(_))
    }

    /// Whether it is running, or waits to be resumed. Only its handler can stop it then.
    pub fn has_begun(&self) -> bool {
        !self.is_pending() || self.resumable()
    }

    pub fn is_scheduled(&self) -> bool {
        self.cause == Cause::Schedule
    }

    /// Whether this is a run for the start of the node that has `session`.
    pub(super) fn is_for_start_of(&self, session: SessionId) -> bool {
        self.cause == Cause::NodeStart(session.random())
    }

    /// What tells its firing from others with the same due time. The schedule's need nothing.
    pub fn cause_id(&self) -> Option<u64> {
        match self.cause {
            Cause::Schedule => None,
            Cause::Request(id) | Cause::NodeStart(id) => Some(id),
            Cause::Parents => Some(self.firing() as u64),
        }
    }

    /// Whether it is the schedule's, and waits. Others are never skipped for an overlap.
    pub(super) fn is_replaceable(&self) -> bool {
        !self.has_begun() && self.is_scheduled()
    }

    /// Whether it is a scheduled firing of which nothing has run yet.
    pub(super) fn is_untouched(&self) -> bool {
        self.is_replaceable() && !self.has_run_before() && self.shard.is_none()
    }

    /// Whether it is a whole firing that can be split into shards. A node's start is for that node alone.
    pub fn can_be_split(&self) -> bool {
        self.shard.is_none() && !matches!(self.cause, Cause::NodeStart(_))
    }

    pub fn firing(&self) -> i64 {
        self.firing.unwrap_or(self.sequence)
    }

    /// Which shard of how many.
    pub fn shard(&self) -> (u32, u32) {
        self.shard.unwrap_or((0, 1))
    }

    pub fn payload_bytes(&self) -> usize {
        (self.payload.as_ref()).map_or(0, |payload| payload[0].to_string().len())
    }

    /// The bytes of all that can be long: its payload, its reason's text, and its result or checkpoint.
    pub fn variable_bytes(&self) -> usize {
        let text = |mut reason: Reason| reason.text_mut().map(|text| text.len());
        let own = self.result().or(self.checkpoint().map(|saved| &*saved.1));
        self.payload_bytes()
            + self.reason().and_then(text).unwrap_or(0)
            + own.map_or(0, |value| value.to_string().len())
    }
}

/// From one phase to the next.
impl Entry {
    /// It gets its sequence when it is added to a record.
    pub(super) fn pending(cause: Cause, due: Timestamp) -> Self {
        Self {
            sequence: 0,
            due,
            phase: Phase::Pending(Pending::default()),
            cause,
            catching_up: false,
            firing: None,
            retries: 0,
            shard: None,
            former_job: None,
            first_job_key: None,
            payload: None,
            parents: None,
            fired_by: None,
            cancel_note: None,
        }
    }

    pub(super) fn set_in_backlog(&mut self, in_backlog: bool) {
        if let Phase::Pending(pending) = &mut self.phase {
            pending.in_backlog = in_backlog;
        }
    }

    /// Links the run, which has completed a success, to the one that did so before.
    pub(super) fn follow_success(&mut self, previous: i64) {
        if let Phase::Ended(ended) = &mut self.phase {
            ended.since_success = Some(self.sequence - previous);
        }
    }

    /// Does nothing to a run that has ended.
    pub(super) fn edit_live(&mut self, edit: impl FnOnce(&mut Live)) {
        if let Phase::Pending(Pending { live, .. }) | Phase::Running(Running { live, .. }) =
            &mut self.phase
        {
            live.edit(edit);
        }
    }

    pub(super) fn with(mut self, edit: impl FnOnce(&mut Live)) -> Self {
        self.edit_live(edit);
        self
    }

    pub fn with_checkpoint(self, checkpoint: Checkpoint) -> Self {
        self.with(|live| live.checkpoint = Some(checkpoint))
    }

    /// The first request stands.
    pub(super) fn ask_to_stop(&mut self, stop: Option<Stop>) {
        self.edit_live(|live| live.stop = live.stop.or(stop));
    }

    pub(super) fn stop_awaiting_lock(&mut self) {
        if let Phase::Pending(pending) = &mut self.phase {
            pending.awaits_lock = false;
        }
    }

    /// The same pending run, for the record that takes its job over from the name with this key.
    pub(super) fn carried_over(self, job_key: i64) -> Self {
        Self {
            sequence: 0,
            firing: Some(self.firing()),
            first_job_key: self.first_job_key.or(Some(job_key)),
            ..self
        }
        .with(|live| live.written = 0)
    }

    /// The same run before it was claimed.
    pub(super) fn unclaimed(&self) -> Self {
        let mut run = self.clone();
        run.unclaim(Pending::default());
        run
    }

    /// Makes it `pending`, with what it keeps between claims.
    pub(super) fn unclaim(&mut self, pending: Pending) {
        let live = self.live().clone().into();
        self.phase = Phase::Pending(Pending { live, ..pending });
    }

    pub(super) fn close(&mut self, outcome: &Outcome, at: Timestamp) {
        let has_run = outcome.state != RunState::Skipped;
        self.phase = Phase::Ended(Ended {
            state: outcome.state,
            reason: outcome.reason.clone(),
            span: outcome.span,
            node: match &self.phase {
                Phase::Running(running) => Some(running.node.clone()),
                _ => None,
            },
            token: self.token().filter(|_| has_run),
            started: self.started().filter(|_| has_run),
            finished: at,
            result: outcome.result.clone(),
            since_success: None,
            exit_status: outcome.exit_status,
            written: outcome.written.max(self.live().written),
        });
    }

    /// The same run before it was admitted.
    pub(super) fn back_in_backlog(&self) -> Self {
        Self {
            phase: Phase::Pending(Pending {
                in_backlog: true,
                ..Pending::default()
            }),
            shard: None,
            cancel_note: None,
            ..self.clone()
        }
    }

    /// For a row of a backup that its job's record there does not know.
    pub fn close_as_restored(&mut self, at: Timestamp) {
        self.close(&Reason::Restored.into(), at);
    }

    /// Whether it has nothing that only the history keeps.
    pub fn is_bare(&self) -> bool {
        self.payload.is_none() && self.parents.is_none() && self.result().is_none()
    }

    /// Without what can be large, and is in the history.
    pub fn bare(&self) -> Self {
        let mut run = self.clone();
        (run.payload, run.parents) = (None, None);
        if let Phase::Ended(ended) = &mut run.phase {
            ended.result = None;
        }
        run
    }
}
