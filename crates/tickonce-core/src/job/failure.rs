use std::error::Error;
use std::fmt;
use std::time::Duration;

use super::RunState;
use crate::limits::LONGEST;
use crate::schedule::whole_millis;

/// Why a run failed. Its text is recorded as the run's reason.
///
/// `?` converts any error into one, with the chain of its sources. That is why it
/// is no [`Error`] itself: it would have to convert into itself in two ways.
#[derive(Clone, Debug)]
pub struct JobError {
    message: String,
    pub(super) state: RunState,
    pub(super) permanent: bool,
    pub(super) postponed: Option<Duration>,
}

impl JobError {
    /// A failure with this text.
    pub fn new(message: impl fmt::Display) -> Self {
        Self {
            message: message.to_string(),
            state: RunState::Failed,
            permanent: false,
            postponed: None,
        }
    }

    /// No failure: the run is pending again, and starts after `wait` on any node, with its last
    /// checkpoint. It uses up no attempt, and the job's [deadline](crate::Job::deadline) still applies.
    pub fn postpone(wait: Duration) -> Self {
        Self {
            postponed: Some(whole_millis(wait.min(LONGEST))),
            ..Self::new("it has put itself off")
        }
    }

    /// A failure that trying again will not fix, so it is not [retried](crate::Job::retry).
    pub fn permanent(message: impl fmt::Display) -> Self {
        Self {
            permanent: true,
            ..Self::new(message)
        }
    }

    /// The work went on elsewhere and ran out of time there. The run is recorded as timed out.
    pub fn timed_out(message: impl fmt::Display) -> Self {
        Self {
            state: RunState::TimedOut,
            ..Self::new(message)
        }
    }

    /// The work was stopped for a cause that lies with this node, and not with
    /// the work. The run is recorded as interrupted.
    pub fn interrupted(message: impl fmt::Display) -> Self {
        Self {
            state: RunState::Interrupted,
            ..Self::new(message)
        }
    }

    /// Nobody knows what became of the work. The run is recorded as lost, and
    /// so is retried only if the job [asks for that](crate::Retry::lost).
    pub fn lost(message: impl fmt::Display) -> Self {
        Self {
            state: RunState::Lost,
            ..Self::new(message)
        }
    }
}

// This bound also admits boxed errors, `anyhow::Error` and plain strings.
impl<E: Into<Box<dyn Error>>> From<E> for JobError {
    fn from(error: E) -> Self {
        let error: Box<dyn Error> = error.into();
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| (*cause).source()) {
            let cause = cause.to_string();
            // Many errors already print their source.
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::new(message)
    }
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
