use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::{Cause, Entry, FiredBy, Note, Reason, task};
use crate::Error;

/// What is added to the sequence in the id of a task's run. The history thus has those apart from the runs of jobs.
pub const TASK_RUNS: i64 = 1 << 60;

/// Names a run within its namespace. The ids of jobs' runs sort by the time the run was recorded, and so do those of tasks' runs.
///
/// `Display`, `FromStr` and serde use one text, which should not be taken apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RunId {
    /// Microseconds on the store's clock, made unique within the job; for a task, from `TASK_RUNS` on.
    #[doc(hidden)]
    pub sequence: i64,
    #[doc(hidden)]
    pub job_key: i64,
}

impl RunId {
    /// Above that of every run.
    #[doc(hidden)]
    pub const LAST: Self = Self {
        sequence: i64::MAX,
        job_key: 0,
    };

    #[doc(hidden)]
    pub fn new(job: &str, sequence: i64) -> Self {
        Self {
            sequence: sequence + if task::is_task(job) { TASK_RUNS } else { 0 },
            job_key: Self::job_key(job),
        }
    }

    /// The sequence that the run has in its record.
    #[doc(hidden)]
    pub fn micros(self) -> i64 {
        self.sequence % TASK_RUNS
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
        // A negative number would not be read again as it is written.
        let number = |hex| i64::try_from(u64::from_str_radix(hex, 16).ok()?).ok();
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
    /// Due, and waiting for an earlier run, a backoff, a postponement, its lane, a limit, its lock, a worker or the end of a pause.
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

/// One attempt at a firing, or one span of skipped firings. Times are the store's.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    #[doc(hidden)]
    pub job: Arc<str>,
    #[doc(hidden)]
    pub entry: Entry,
    reason_in_words: Option<Box<str>>,
}

impl Run {
    #[doc(hidden)]
    pub fn new(job: Arc<str>, entry: Entry) -> Self {
        Self {
            job,
            reason_in_words: entry.reason().map(|reason| reason.to_string().into()),
            entry,
        }
    }

    /// The run's id.
    pub fn id(&self) -> RunId {
        RunId::new(&self.job, self.entry.sequence)
    }

    /// The id of its firing's first run, which all of the firing's attempts and shards share.
    pub fn firing(&self) -> RunId {
        RunId::new(&self.job, self.entry.firing())
    }

    /// The name of its job, or of its task's handler.
    pub fn job(&self) -> &str {
        task::label(&self.job)
    }

    /// The key of its task, if it is a task's.
    pub fn task(&self) -> Option<&str> {
        Some(task::split(&self.job)?.1)
    }

    /// When the firing was due; for a span, the first one.
    pub fn due(&self) -> Timestamp {
        self.entry.due
    }

    /// The last due time of a span; otherwise the same as [`due`](Self::due).
    pub fn last_due(&self) -> Timestamp {
        self.entry.span().map_or(self.entry.due, |(_, last)| last)
    }

    /// How many firings this stands for: more than one only for a skipped span.
    pub fn firings(&self) -> u64 {
        self.entry.span().map_or(1, |(firings, _)| firings)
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
        self.entry.state()
    }

    /// Why it failed, was stopped, was skipped or is pending again, in words for people.
    pub fn reason(&self) -> Option<&str> {
        self.reason_in_words.as_deref()
    }

    /// The same for programs: a value to match on, with a stable code.
    pub fn why(&self) -> Option<Reason> {
        self.entry.reason()
    }

    /// The payload of its task, or of the trigger or event that fired it if that had one.
    /// A run from a [trouble](crate::Trouble::run) or `JobStatus::last` comes without.
    pub fn payload(&self) -> Option<&Value> {
        self.entry.payload.as_ref().map(|payload| &payload[0])
    }

    /// What its handler gave as its result, if it has succeeded. Like the payload, it is only in the history.
    pub fn result(&self) -> Option<&Value> {
        self.entry.result()
    }

    /// What started its firing.
    pub fn fired_by(&self) -> FiredBy {
        match (&self.entry.fired_by, self.entry.cause) {
            (Some(fired_by), _) => FiredBy::clone(fired_by),
            _ if self.task().is_some() => FiredBy::Task,
            (None, Cause::Schedule) => FiredBy::Schedule,
            (None, Cause::Parents) => FiredBy::Parents,
            (None, Cause::NodeStart(_)) => FiredBy::NodeStart,
            (None, Cause::Request(_)) => FiredBy::Request,
        }
    }

    /// Who cancelled it and why, from the moment that it is told to stop.
    pub fn cancel_note(&self) -> Option<&Note> {
        self.entry.cancel_note.as_deref()
    }

    /// That of its command, or 128 plus the signal that killed that.
    pub fn exit_status(&self) -> Option<i32> {
        self.entry.exit_status()
    }

    /// The node that started it.
    pub fn node(&self) -> Option<&str> {
        self.entry.node()
    }

    /// Its fencing token: higher than that of every earlier run of the job.
    pub fn token(&self) -> Option<u64> {
        self.entry.token()
    }

    /// The session of its node, as `NodeStatus::session` gives it, while it is running.
    pub fn session(&self) -> Option<String> {
        self.entry.session().map(|session| session.to_string())
    }

    /// When it was put on record. For a backfill or a retry that is long after it was due.
    pub fn queued(&self) -> Timestamp {
        Timestamp::from_microsecond(self.entry.sequence).unwrap_or(self.due())
    }

    /// When it started.
    pub fn started(&self) -> Option<Timestamp> {
        self.entry.started()
    }

    /// When it reached a final state.
    pub fn finished(&self) -> Option<Timestamp> {
        self.entry.finished()
    }
}

/// As `tickonce runs list --json` gives it.
impl Serialize for Run {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut run = serializer.serialize_struct("Run", 22)?;
        run.serialize_field("id", &self.id())?;
        run.serialize_field("job", self.job())?;
        run.serialize_field("due", &self.due())?;
        run.serialize_field("attempt", &self.attempt())?;
        run.serialize_field("state", &self.state())?;
        run.serialize_field("reason", &self.reason())?;
        run.serialize_field("why", &self.why())?;
        run.serialize_field("node", &self.node())?;
        // Tokens can pass 2^53, which many JSON readers would round.
        run.serialize_field("token", &self.token().map(|token| token.to_string()))?;
        run.serialize_field("session", &self.session())?;
        run.serialize_field("queued", &self.queued())?;
        run.serialize_field("started", &self.started())?;
        run.serialize_field("finished", &self.finished())?;
        run.serialize_field("firings", &self.firings())?;
        run.serialize_field("last_due", &self.last_due())?;
        run.serialize_field("shard", &self.shard())?;
        run.serialize_field("shards", &self.shards())?;
        run.serialize_field("result", &self.result())?;
        run.serialize_field("task", &self.task())?;
        run.serialize_field("fired_by", &self.fired_by())?;
        run.serialize_field("exit_status", &self.exit_status())?;
        run.serialize_field("cancel_note", &self.cancel_note())?;
        run.end()
    }
}
