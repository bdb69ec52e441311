//! What the checker is told.

use std::fmt;
use std::ops::Range;

use super::At;

/// Microseconds, on one clock that all observers share. Due times alone are the store's.
pub type Time = i64;

/// All that is known of one trial.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// What was asked of each job.
    pub jobs: Vec<Job>,
    /// The lanes that runs name.
    pub lanes: Vec<Lane>,
    /// The locks that may have several holders. Any other may have one.
    pub locks: Vec<Lock>,
    /// Each call of a handler, as it saw itself.
    pub observed: Vec<Observed>,
    /// The store's history when the trial was over.
    pub recorded: Vec<Recorded>,
    /// Each grant of a lock, as its holder saw it.
    pub holds: Vec<Hold>,
    /// Each wait for a lock, granted or not.
    pub waits: Vec<Wait>,
    /// The stretches, in order, in which no fault began and some node could reach the store.
    pub calm: Vec<Range<Time>>,
    /// How much unbroken calm anything may take to be final or free again.
    pub bound: Time,
    /// Whether the trial ended with runs still allowed to be pending or running.
    pub unfinished: bool,
}

/// What was asked of a job.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// Its name.
    pub name: String,
    /// All its due times from the first of these to the last, in order. Empty if unknown.
    pub dues: Vec<Time>,
    /// Where its firings must be apart; `None` if they may overlap.
    pub exclusive: Option<Scope>,
    /// Whether nothing makes a firing wait, so that it starts or is skipped within the bound.
    pub prompt: bool,
}

/// Where a limit applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// On each node by itself.
    Node,
    /// On all together.
    Cluster,
}

impl Scope {
    pub(super) fn place(self, run: &Observed) -> &str {
        match self {
            Self::Node => &run.node,
            Self::Cluster => "",
        }
    }
}

/// A cap on runs at once.
#[derive(Clone, Debug)]
pub struct Lane {
    /// Its name.
    pub name: String,
    /// How many.
    pub limit: usize,
    /// Where.
    pub scope: Scope,
}

/// A cap on holders at once.
#[derive(Clone, Debug)]
pub struct Lock {
    /// Its name.
    pub name: String,
    /// How many.
    pub limit: usize,
}

/// Names an attempt at a firing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Attempt {
    /// The job's name.
    pub job: String,
    /// For a firing that the schedule did not ask for: anything unique to its request.
    pub request: Option<u64>,
    /// When it was due; for a span, the first.
    pub due: Time,
    /// From 0.
    pub shard: u32,
    /// From 1.
    pub number: u32,
}

impl Attempt {
    pub(super) fn firing(&self) -> (Option<u64>, Time) {
        (self.request, self.due)
    }
}

/// One call of a handler.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The run's id.
    pub run: String,
    /// What it was an attempt at.
    pub attempt: Attempt,
    /// Where it ran.
    pub node: String,
    /// Its fencing token.
    pub token: u64,
    /// The lane that it ran in.
    pub lane: Option<String>,
    /// When it began.
    pub start: Time,
    /// When it was last seen alive.
    pub end: Time,
    /// Whether it returned success; `None` if it never returned.
    pub succeeded: Option<bool>,
    /// No timer could have stopped it in time, so it may overlap others.
    pub excused: bool,
    /// It put itself off or was handed over, so the same attempt may start again.
    pub put_back: bool,
}

/// A run's state in the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum State {
    #[default]
    Pending,
    Running,
    Stuck,
    Succeeded,
    Failed,
    TimedOut,
    Cancelled,
    Lost,
    Interrupted,
    Skipped,
}

impl State {
    /// The state of this name, as the library prints it.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "pending" => Self::Pending,
            "running" => Self::Running,
            "stuck" => Self::Stuck,
            "succeeded" => Self::Succeeded,
            "failed" => Self::Failed,
            "timed_out" => Self::TimedOut,
            "cancelled" => Self::Cancelled,
            "lost" => Self::Lost,
            "interrupted" => Self::Interrupted,
            "skipped" => Self::Skipped,
            _ => return None,
        })
    }

    pub(super) fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running | Self::Stuck)
    }
}

/// One row of the store's history.
#[derive(Clone, Debug, Default)]
pub struct Recorded {
    /// The run's id.
    pub run: String,
    /// What it was an attempt at.
    pub attempt: Attempt,
    /// For a skipped span: how many firings it covers, and the last one.
    pub span: Option<(u64, Time)>,
    /// How many shards its firing has; 0 is taken for 1.
    pub shards: u32,
    /// Where it stands.
    pub state: State,
    /// Why it did not succeed.
    pub reason: Option<String>,
    /// The node that claimed it.
    pub node: Option<String>,
    /// Its fencing token.
    pub token: Option<u64>,
    /// When it was claimed.
    pub started: Option<Time>,
    /// When it became final.
    pub finished: Option<Time>,
}

/// One grant of a lock.
#[derive(Clone, Debug, Default)]
pub struct Hold {
    /// The lock's name.
    pub lock: String,
    /// Who had it.
    pub holder: String,
    /// Its fencing token.
    pub token: u64,
    /// When it was asked for.
    pub asked: Time,
    /// When the holder learnt that it had it.
    pub start: Time,
    /// The last time at which the holder believed so.
    pub end: Time,
    /// No timer could have stopped it in time, so it may overlap others.
    pub excused: bool,
}

/// A stretch in which somebody was asking for a lock.
#[derive(Clone, Debug, Default)]
pub struct Wait {
    /// The lock's name.
    pub lock: String,
    /// Who waited.
    pub waiter: String,
    /// From when.
    pub start: Time,
    /// Until when.
    pub end: Time,
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} due {}", self.job, At(self.due))?;
        if let Some(request) = self.request {
            write!(f, " request {request}")?;
        }
        write!(f, " shard {} attempt {}", self.shard, self.number)
    }
}

impl fmt::Display for Observed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, end) = (At(self.start), At(self.end));
        write!(f, "[run {} of {}, ", self.run, self.attempt)?;
        write!(f, "token {}, on {} ", self.token, self.node)?;
        write!(f, "from {start} to {end}]")
    }
}

impl fmt::Display for Recorded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[record {} of {}", self.run, self.attempt)?;
        if let Some((firings, last)) = self.span {
            write!(f, ", {firings} firings until {}", At(last))?;
        }
        if let (Some(token), Some(node)) = (self.token, &self.node) {
            write!(f, ", token {token}, on {node}")?;
        }
        write!(f, ": {:?}", self.state)?;
        if let Some(finished) = self.finished {
            write!(f, " at {}", At(finished))?;
        }
        match &self.reason {
            Some(reason) => write!(f, " ({reason})]"),
            None => write!(f, "]"),
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, end) = (At(self.start), At(self.end));
        write!(f, "[{} held by {}, ", self.lock, self.holder)?;
        write!(f, "token {}, from {start} to {end}]", self.token)
    }
}
