use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::{SessionId, is_default, micros};
use crate::{Error, limits};

/// Names a run within its namespace. Ids sort by the time the run was recorded.
///
/// `Display`, `FromStr` and serde use one text, which should not be taken apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RunId {
    /// Microseconds on the store's clock, made unique within the job.
    #[doc(hidden)]
    pub sequence: i64,
    #[doc(hidden)]
    pub job_key: i64,
}

impl RunId {
    #[doc(hidden)]
    pub fn new(job: &str, sequence: i64) -> Self {
        Self {
            sequence,
            job_key: Self::job_key(job),
        }
    }

    /// A fixed-width stand-in for a job's name. Part of the stored format.
    #[doc(hidden)]
    pub fn job_key(job: &str) -> i64 {
        (xxh3_64(job.as_bytes()) >> 1) as i64
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:014x}-{:016x}", self.sequence, self.job_key)
    }
}

impl FromStr for RunId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let number = |hex| i64::from_str_radix(hex, 16).ok();
        let parse = || {
            let (sequence, job_key) = text.trim().split_once('-')?;
            Some(Self {
                sequence: number(sequence)?,
                job_key: number(job_key)?,
            })
        };
        parse().ok_or_else(|| {
            Error::invalid(format_args!(
                "{text:?} is not a run id; one looks like 065e1f0a9c3b40-1f9c07d2a4e6b358"
            ))
        })
    }
}

impl Serialize for RunId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for RunId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(serde::de::Error::custom)
    }
}

/// Where a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunState {
    /// Due, and waiting for an earlier run, a backoff, its lane, its lock, a worker or the end of a pause.
    Pending,
    /// Started on a node.
    Running,
    /// Told to stop, and still running after its grace.
    Stuck,
    /// The handler returned `Ok`.
    Succeeded,
    /// The handler returned an error or panicked.
    Failed,
    /// Stopped by its timeout.
    TimedOut,
    /// Stopped on purpose: cancelled by a person, or replaced by a later firing.
    Cancelled,
    /// Its node stopped answering, so its effects are unknown. If the node
    /// comes back with the outcome, that takes this state's place.
    Lost,
    /// Never started.
    Skipped,
    /// Its own node had to stop it: for a shutdown, or for the loss of the lease or of its lock.
    Interrupted,
}

impl RunState {
    /// Whether the run is over, so that its state will not change again unless it is [lost](Self::Lost).
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running | Self::Stuck)
    }
}

/// Reads what `Display` gives, such as `timed_out`.
impl FromStr for RunState {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let word = text.trim().to_ascii_lowercase().replace('-', "_");
        Self::deserialize(Value::from(word)).map_err(|_| {
            Error::invalid(
                "a run's state is pending, running, stuck, succeeded, failed, timed_out, interrupted, cancelled, lost or skipped",
            )
        })
    }
}

impl fmt::Display for RunState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why a run is told to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Timeout,
    Deadline,
    Replaced,
    Cancelled,
    Shutdown,
    LeaseLost,
    LockLost,
    LockAtMost,
}

impl Stop {
    pub fn outcome(self) -> Outcome {
        let (state, reason) = match self {
            Self::Timeout => (RunState::TimedOut, "it ran past its timeout"),
            Self::Deadline => (RunState::TimedOut, "it ran past its deadline"),
            Self::Replaced => (RunState::Cancelled, "a later firing replaced it"),
            Self::Cancelled => (RunState::Cancelled, "it was cancelled"),
            Self::Shutdown => (RunState::Interrupted, "its node shut down"),
            Self::LeaseLost => (RunState::Interrupted, "its node lost the lease"),
            Self::LockLost => (RunState::Interrupted, "its lock was lost"),
            Self::LockAtMost => (RunState::Interrupted, "its lock reached at_most"),
        };
        Outcome::new(state, reason)
    }
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub state: RunState,
    pub reason: Option<Arc<str>>,
    pub permanent: bool,
    /// It did not start, since it was another's turn with its lock.
    pub lock_busy: bool,
}

impl Outcome {
    pub const SUCCEEDED: Self = Self {
        state: RunState::Succeeded,
        reason: None,
        permanent: false,
        lock_busy: false,
    };

    pub fn new(state: RunState, reason: &str) -> Self {
        let kept = &reason[..reason.floor_char_boundary(limits::REASON_BYTES)];
        Self {
            state,
            reason: Some(kept.into()),
            ..Self::SUCCEEDED
        }
    }
}

/// The stored form of a run, in its job's record and in the history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub sequence: i64,
    #[serde(with = "micros")]
    pub due: Timestamp,
    pub state: RunState,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<Arc<str>>,
    /// For a skipped span: how many firings it covers, and the last one.
    #[serde(default, skip_serializing_if = "is_default", with = "micros")]
    pub span: Option<(u64, Timestamp)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub node: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub token: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default", with = "micros")]
    pub started: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default", with = "micros")]
    pub finished: Option<Timestamp>,
    /// Set exactly while the run is running or stuck.
    #[serde(default, skip_serializing_if = "is_default")]
    pub session: Option<SessionId>,
    /// A request to the node that has the run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop: Option<Stop>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub catching_up: bool,
    /// Its work outlives its node, so without one it is pending again, with `started` kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resumable: bool,
    /// The sequence of the firing's first run, if that is another one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) firing: Option<i64>,
    /// How many attempts came before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// Which shard of how many, once the firing has been split.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shard: Option<(u32, u32)>,
    /// The node that a shard is meant for, and until when others leave it alone.
    #[serde(default, skip_serializing_if = "is_default", with = "micros")]
    pub(super) pin: Option<(SessionId, Timestamp)>,
    /// Another shard of the firing has ended badly.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) spoilt: bool,
    /// Another shard of the firing has succeeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) partly_done: bool,
    /// A person asked for it while the job was paused, so that pause does not hold it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) despite_pause: bool,
    /// The job has been given other work since it began, so it is not retried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) last_attempt: bool,
    /// When it first found its lock busy.
    #[serde(default, skip_serializing_if = "is_default", with = "micros")]
    pub(super) refused: Option<Timestamp>,
    /// It is not started again until a node has seen its lock free.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits_lock: bool,
    /// In a record that took it over from another: the name under which it is in the history.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) former_job: Option<Arc<str>>,
    /// If its job has been renamed since the firing began: the key of the name that it had then.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_job_key: Option<i64>,
    /// The end of a backoff or of jitter.
    #[serde(default, skip_serializing_if = "is_default", with = "micros")]
    pub not_before: Option<Timestamp>,
    /// Set if a client, an event or the parents fired it: an id that is unique to that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub request: Option<u64>,
    /// In a list of one, so that a payload of `null` is still a payload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub payload: Option<Arc<[Value; 1]>>,
}

impl Entry {
    pub(super) fn pending(sequence: i64, due: Timestamp) -> Self {
        Self {
            sequence,
            due,
            state: RunState::Pending,
            reason: None,
            span: None,
            node: None,
            token: None,
            started: None,
            finished: None,
            session: None,
            stop: None,
            catching_up: false,
            resumable: false,
            firing: None,
            retries: 0,
            shard: None,
            pin: None,
            spoilt: false,
            partly_done: false,
            despite_pause: false,
            last_attempt: false,
            refused: None,
            awaits_lock: false,
            former_job: None,
            first_job_key: None,
            not_before: None,
            request: None,
            payload: None,
        }
    }

    /// The same run before it was claimed.
    pub(super) fn unclaimed(&self) -> Self {
        Self {
            state: RunState::Pending,
            reason: None,
            node: None,
            token: None,
            started: None,
            session: None,
            resumable: false,
            ..self.clone()
        }
    }

    /// Whether it is the schedule's, and waits. Others are never skipped for an overlap.
    pub(super) fn is_replaceable(&self) -> bool {
        !self.has_begun() && self.request.is_none()
    }

    /// Whether it is a scheduled firing of which nothing has run yet.
    pub(super) fn is_untouched(&self) -> bool {
        self.is_replaceable() && self.retries == 0 && self.shard.is_none()
    }

    /// Whether it is running, or waits to be resumed. Only its handler can stop it then.
    pub fn has_begun(&self) -> bool {
        !self.is_pending() || self.resumable
    }

    pub fn payload_bytes(&self) -> usize {
        (self.payload.as_ref()).map_or(0, |payload| payload[0].to_string().len())
    }

    pub fn firing(&self) -> i64 {
        self.firing.unwrap_or(self.sequence)
    }

    /// Which shard of how many.
    pub fn shard(&self) -> (u32, u32) {
        self.shard.unwrap_or((0, 1))
    }

    pub fn is_pending(&self) -> bool {
        self.state == RunState::Pending
    }
}

/// One attempt at a firing, or one span of skipped firings. Times are the store's.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    #[doc(hidden)]
    pub job: Arc<str>,
    #[doc(hidden)]
    pub entry: Entry,
}

impl Run {
    /// The run's id.
    pub fn id(&self) -> RunId {
        RunId::new(&self.job, self.entry.sequence)
    }

    /// The id of its firing's first run, which all of the firing's attempts and shards share.
    pub fn firing(&self) -> RunId {
        RunId::new(&self.job, self.entry.firing())
    }

    /// The name of its job.
    pub fn job(&self) -> &str {
        &self.job
    }

    /// When the firing was due; for a span, the first one.
    pub fn due(&self) -> Timestamp {
        self.entry.due
    }

    /// The last due time of a span; otherwise the same as [`due`](Self::due).
    pub fn last_due(&self) -> Timestamp {
        self.entry.span.map_or(self.entry.due, |(_, last)| last)
    }

    /// How many firings this stands for: more than one only for a skipped span.
    pub fn firings(&self) -> u64 {
        self.entry.span.map_or(1, |(firings, _)| firings)
    }

    /// Which attempt at the firing this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.entry.retries + 1
    }

    /// Which shard of the firing this is, from 0.
    pub fn shard(&self) -> u32 {
        self.entry.shard().0
    }

    /// How many shards the firing has.
    pub fn shards(&self) -> u32 {
        self.entry.shard().1
    }

    /// Where the run stands.
    pub fn state(&self) -> RunState {
        self.entry.state
    }

    /// Why it failed, was stopped or was skipped.
    pub fn reason(&self) -> Option<&str> {
        self.entry.reason.as_deref()
    }

    /// The payload of the trigger or event that fired it, if that had one.
    /// A run from a [trouble](crate::Trouble::run) or `JobStatus::last` comes without.
    pub fn payload(&self) -> Option<&Value> {
        self.entry.payload.as_ref().map(|payload| &payload[0])
    }

    /// The node that started it.
    pub fn node(&self) -> Option<&str> {
        self.entry.node.as_deref()
    }

    /// Its fencing token: higher than that of every earlier run of the job.
    pub fn token(&self) -> Option<u64> {
        self.entry.token
    }

    /// When it started.
    pub fn started(&self) -> Option<Timestamp> {
        self.entry.started
    }

    /// When it reached a final state.
    pub fn finished(&self) -> Option<Timestamp> {
        self.entry.finished
    }
}

/// As `tickonce runs list --json` and the HTTP API give it.
impl Serialize for Run {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut run = serializer.serialize_struct("Run", 14)?;
        run.serialize_field("id", &self.id())?;
        run.serialize_field("job", self.job())?;
        run.serialize_field("due", &self.due())?;
        run.serialize_field("attempt", &self.attempt())?;
        run.serialize_field("state", &self.state())?;
        run.serialize_field("reason", &self.reason())?;
        run.serialize_field("node", &self.node())?;
        // Tokens can pass 2^53, which many JSON readers would round.
        run.serialize_field("token", &self.token().map(|token| token.to_string()))?;
        run.serialize_field("started", &self.started())?;
        run.serialize_field("finished", &self.finished())?;
        run.serialize_field("firings", &self.firings())?;
        run.serialize_field("last_due", &self.last_due())?;
        run.serialize_field("shard", &self.shard())?;
        run.serialize_field("shards", &self.shards())?;
        run.end()
    }
}
