//! What the commands read of the API's answers. `--json` prints the answers themselves.

use std::fmt;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tickonce::RunState;
use tickonce_file::time;

#[derive(Deserialize)]
pub(crate) struct Note {
    by: Option<String>,
    at: Timestamp,
    reason: Option<String>,
    /// Of a maintenance or a silence.
    until: Option<Timestamp>,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(by) = &self.by {
            write!(f, "by {by} ")?;
        }
        write!(f, "at {:.0}", self.at)?;
        if let Some(until) = self.until {
            write!(f, ", until {until:.0}")?;
        }
        self.reason
            .iter()
            .try_for_each(|reason| write!(f, ": {reason}"))
    }
}

#[derive(Deserialize)]
pub(crate) struct FiredBy {
    code: String,
    by: Option<String>,
    topic: Option<String>,
    of: Option<String>,
}

impl fmt::Display for FiredBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.code.replace('_', " "))?;
        self.topic
            .iter()
            .try_for_each(|topic| write!(f, " {topic:?}"))?;
        self.of.iter().try_for_each(|run| write!(f, " of {run}"))?;
        self.by.iter().try_for_each(|name| write!(f, ", by {name}"))
    }
}

#[derive(Deserialize)]
pub(crate) struct Run {
    pub(crate) id: String,
    pub(crate) job: String,
    pub(crate) task: Option<String>,
    pub(crate) due: Timestamp,
    pub(crate) last_due: Timestamp,
    pub(crate) firings: u64,
    pub(crate) attempt: u32,
    shard: u32,
    shards: u32,
    pub(crate) state: RunState,
    pub(crate) reason: Option<String>,
    pub(crate) result: Option<Value>,
    pub(crate) node: Option<String>,
    pub(crate) token: Option<String>,
    pub(crate) started: Option<Timestamp>,
    pub(crate) finished: Option<Timestamp>,
    pub(crate) fired_by: FiredBy,
    pub(crate) exit_status: Option<i32>,
    pub(crate) cancel_note: Option<Note>,
}

impl Run {
    /// Counted from 0, as in `TICKONCE_SHARD`.
    pub(crate) fn shard(&self) -> Option<String> {
        (self.shards > 1).then(|| format!("{} of {}", self.shard, self.shards))
    }

    pub(crate) fn state_and_reason(&self) -> String {
        match &self.reason {
            Some(reason) => format!("{}: {reason}", self.state),
            None => self.state.to_string(),
        }
    }

    pub(crate) fn summary(&self) -> String {
        format!(
            "{}, due {}, {}",
            self.id,
            time::show(self.due),
            self.state_and_reason()
        )
    }
}

#[derive(Deserialize)]
pub(crate) struct RunDetail {
    #[serde(flatten)]
    pub(crate) run: Run,
    pub(crate) present_job: Option<String>,
    pub(crate) has_payload: bool,
    pub(crate) payload: Option<Value>,
    pub(crate) attempts: Vec<Run>,
    pub(crate) outcome: Option<Run>,
    pub(crate) release: Option<Note>,
}

#[derive(Deserialize)]
pub(crate) struct NewRun {
    pub(crate) id: String,
    pub(crate) job: String,
}

#[derive(Deserialize)]
pub(crate) struct Trouble {
    pub(crate) kind: String,
    pub(crate) since: Timestamp,
    pub(crate) count: u64,
    pub(crate) ended: Option<Timestamp>,
    pub(crate) cause: String,
    pub(crate) run: Option<Run>,
    pub(crate) undone: Vec<Run>,
}

#[derive(Deserialize)]
pub(crate) struct Job {
    pub(crate) name: String,
    pub(crate) state: String,
    pub(crate) schedule: String,
    pub(crate) work: String,
    pub(crate) next: Option<Timestamp>,
    pub(crate) running: usize,
    pub(crate) pending: usize,
    pub(crate) paused: bool,
    pub(crate) unattended: bool,
    pub(crate) in_maintenance: bool,
    pub(crate) edited: bool,
    pub(crate) declared: bool,
    pub(crate) stands_by_for: Option<String>,
    pub(crate) pause_note: Option<Note>,
    pub(crate) silence: Option<Note>,
    pub(crate) last: Option<Run>,
    pub(crate) troubles: Vec<Trouble>,
}

impl Job {
    pub(crate) fn open_troubles(&self) -> impl Iterator<Item = &Trouble> {
        self.troubles
            .iter()
            .filter(|trouble| trouble.ended.is_none())
    }
}

#[derive(Deserialize)]
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) session: String,
    pub(crate) labels: Vec<String>,
    #[serde(default)]
    pub(crate) worker: bool,
    pub(crate) draining: bool,
    pub(crate) drain: Option<Note>,
    pub(crate) held: bool,
    pub(crate) overdue: bool,
    pub(crate) expires: Timestamp,
}
