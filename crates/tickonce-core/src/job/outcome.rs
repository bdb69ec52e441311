//! How a run ended, judged from what its handler did and why it was told to stop.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::entry::Span;
use super::{JobError, Reason, RunState};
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

    /// Whether a resumable run that is stopped so goes on on another node.
    pub fn hands_over(self) -> bool {
        matches!(self, Self::Shutdown | Self::LeaseLost)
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
}

impl Outcome {
    pub const SUCCEEDED: Self = Self {
        state: RunState::Succeeded,
        reason: None,
        permanent: false,
        span: None,
    };

    pub fn state(&self) -> RunState {
        self.state
    }

    pub fn reason(&self) -> Option<&Reason> {
        self.reason.as_ref()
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

/// How things stood for a run when its handler ended.
#[derive(Clone, Debug, Default)]
pub struct Circumstances {
    pub stop: Option<Stop>,
    /// Why its lease or lock was lost, if it was.
    pub cause_of_loss: Option<Arc<str>>,
    /// The handler had asked whether it must stop.
    pub is_listening: bool,
    /// Its work outlives its node.
    pub is_resumable: bool,
    /// The handler was let outlast its grace.
    pub is_outlasting: bool,
}

/// What becomes of a run that its node no longer has.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Ended(Outcome),
    /// Another node is to go on with it.
    HandedOver,
}

impl Circumstances {
    pub fn verdict(self, exit: Exit<'_>) -> Verdict {
        // A handler that never looked has done its whole work, unless it took too long.
        let has_cut_short = |stop: &Stop| {
            matches!(stop, Stop::Timeout | Stop::Deadline)
                || self.is_listening
                || matches!(exit, Exit::Dropped)
        };
        Verdict::Ended(match (self.stop.filter(has_cut_short), exit) {
            // The work may have ended in time, while no node was watching.
            (_, Exit::Returned(Ok(()))) if self.is_resumable || self.is_outlasting => {
                Outcome::SUCCEEDED
            }
            (Some(stop), _) if self.is_resumable && stop.hands_over() => {
                return Verdict::HandedOver;
            }
            (Some(stop), _) => stop.reason(self.cause_of_loss).into(),
            (None, Exit::Returned(Ok(()))) => Outcome::SUCCEEDED,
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
            (None, Exit::Dropped) => Reason::Shutdown.into(),
        })
    }
}
