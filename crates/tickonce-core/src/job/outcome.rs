//! How a run ended, judged from what its handler did and why it was told to stop.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::entry::Span;
use super::{Entry, JobError, Reason, RunState, Terms};
use crate::limits::REASON_BYTES;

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
    pub(super) fn reason(self, cause_of_loss: Option<Arc<str>>) -> Reason {
        let text = cause_of_loss;
        match self {
            Self::Timeout => Reason::Timeout,
            Self::Deadline => Reason::Deadline,
            Self::Replaced => Reason::Replaced,
            Self::Cancelled => Reason::Cancelled,
            Self::Shutdown => Reason::Shutdown,
            Self::LeaseLost => Reason::LeaseLost { text },
            Self::LockLost => Reason::LockLost { text },
            Self::LockAtMost => Reason::LockAtMost,
        }
    }

    pub(super) fn outcome(self) -> Outcome {
        self.reason(None).into()
    }

    /// Whether a handler that is stopped so may ask to outlast its grace.
    pub fn can_wait(self) -> bool {
        use Stop::*;
        matches!(self, Timeout | Deadline | Cancelled | Replaced)
    }
}

/// How a run ended. All but a success and a handler's error are made from their [`Reason`].
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub(super) state: RunState,
    pub(super) reason: Option<Reason>,
    /// No retry would help.
    pub(super) permanent: bool,
    pub(super) span: Option<Span>,
    pub(super) result: Option<Arc<Value>>,
    /// The run is not over, and is to start again after this long.
    pub(super) put_back: Option<Duration>,
    pub(super) exit_status: Option<i32>,
    /// How long its output is, if that is in chunks.
    pub(super) written: u64,
}

impl Outcome {
    pub const SUCCEEDED: Self = Self {
        state: RunState::Succeeded,
        reason: None,
        permanent: false,
        span: None,
        result: None,
        put_back: None,
        exit_status: None,
        written: 0,
    };

    pub fn state(&self) -> RunState {
        self.state
    }

    pub fn reason(&self) -> Option<&Reason> {
        self.reason.as_ref()
    }

    fn put_back(reason: Reason, wait: Duration) -> Self {
        Self {
            put_back: Some(wait),
            ..reason.into()
        }
    }

    /// With what the run has left behind, however it ended.
    pub fn leaving(self, exit_status: Option<i32>, written: u64) -> Self {
        Self {
            exit_status,
            written,
            ..self
        }
    }

    /// Whether the run is to start again as the same attempt.
    pub fn is_put_back(&self) -> bool {
        self.put_back.is_some()
    }

    pub fn is_postponed(&self) -> bool {
        matches!(self.reason, Some(Reason::Postponed { .. }))
    }

    /// Whether it did not start, since it was another's turn with its lock.
    pub fn is_lock_busy(&self) -> bool {
        matches!(self.reason, Some(Reason::LockBusy { .. }))
    }
}

impl From<Reason> for Outcome {
    fn from(mut reason: Reason) -> Self {
        reason.shorten(REASON_BYTES);
        Self {
            state: reason.state(),
            reason: Some(reason),
            ..Self::SUCCEEDED
        }
    }
}

/// What a handler did.
#[derive(Clone, Copy, Debug)]
pub enum Exit<'a> {
    Returned(&'a Result<(), JobError>),
    Panicked(&'a str),
    /// Its future was dropped before it returned.
    Dropped,
}

/// Which of its node's own stops leave a run to another node, and do not end it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum HandOver {
    #[default]
    Never,
    /// Its job says that it can start again.
    AtShutdown,
    /// It is resumable: its work outlives its node.
    Always,
}

impl HandOver {
    pub fn of(terms: &Terms, run: &Entry) -> Self {
        match (run.resumable(), terms.hand_over) {
            (true, _) => Self::Always,
            (false, true) => Self::AtShutdown,
            (false, false) => Self::Never,
        }
    }

    pub fn covers(self, stop: Stop) -> bool {
        match stop {
            Stop::Shutdown => self != Self::Never,
            Stop::LeaseLost => self == Self::Always,
            _ => false,
        }
    }
}

/// How things stood for a run when its handler ended.
#[derive(Clone, Debug, Default)]
pub struct Circumstances {
    pub stop: Option<Stop>,
    /// Why its lease or lock was lost, if it was.
    pub cause_of_loss: Option<Arc<str>>,
    /// The handler had asked whether it must stop.
    pub is_listening: bool,
    pub hand_over: HandOver,
    /// The handler was let outlast its grace.
    pub is_outlasting: bool,
    /// What the handler has given as its result.
    pub result: Option<Arc<Value>>,
}

impl Circumstances {
    pub fn verdict(self, exit: Exit<'_>) -> Outcome {
        // A handler that never looked has done its whole work, unless it took too long.
        let has_cut_short = |stop: &Stop| {
            matches!(stop, Stop::Timeout | Stop::Deadline)
                || self.is_listening
                || matches!(exit, Exit::Dropped)
        };
        let succeeded = || Outcome {
            result: self.result.clone(),
            ..Outcome::SUCCEEDED
        };
        // The work may have ended in time, while no node was watching.
        let is_elsewhere = self.hand_over == HandOver::Always || self.is_outlasting;
        match (self.stop.filter(has_cut_short), exit) {
            (stop, Exit::Returned(Ok(()))) if stop.is_none() || is_elsewhere => succeeded(),
            (
                None | Some(Stop::Shutdown),
                Exit::Returned(Err(JobError {
                    postponed: Some(wait),
                    ..
                })),
            ) => Outcome::put_back(Reason::Postponed { until: None }, *wait),
            (Some(stop), _) if self.hand_over.covers(stop) => {
                Outcome::put_back(Reason::HandedOver, Duration::ZERO)
            }
            (Some(stop), _) => stop.reason(self.cause_of_loss).into(),
            (None, Exit::Returned(Err(error))) => {
                let text = error.to_string().into();
                Outcome {
                    state: error.state,
                    permanent: error.permanent,
                    ..Reason::Error { text }.into()
                }
            }
            (None, Exit::Panicked(text)) => Reason::Panicked { text: text.into() }.into(),
            // Only a runtime that shuts down drops a handler unwarned.
            (None, _) => Reason::Shutdown.into(),
        }
    }
}
