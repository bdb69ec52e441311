use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Outcome, RunState};
use crate::limits::check_duration;
use crate::safeguard::Safeguard;
use crate::schedule::{millis, whole_millis};
use crate::{Error, Result};

/// How a run that failed, timed out or was interrupted is [tried again](crate::Job::retry), on any node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Retry {
    pub(crate) attempts: u32,
    #[serde(with = "millis")]
    pub(crate) backoff: Duration,
    #[serde(with = "millis")]
    pub(crate) max_backoff: Duration,
    pub(crate) lost: bool,
}

impl Retry {
    /// Long enough for a restarting service to be back.
    pub(crate) const BACKOFF: Duration = Duration::from_secs(10);
    pub(crate) const MAX_BACKOFF: Duration = Duration::from_secs(3600);

    /// At most this many attempts, the first included.
    pub fn attempts(attempts: u32) -> Self {
        Self {
            attempts,
            backoff: Self::BACKOFF,
            max_backoff: Self::MAX_BACKOFF,
            lost: false,
        }
    }

    /// The wait before the second attempt. It doubles for each further one, and
    /// up to a quarter is added at random. Default: 10 s.
    pub fn backoff(mut self, backoff: Duration) -> Self {
        self.backoff = whole_millis(backoff);
        self
    }

    /// Where the doubling stops. Default: an hour, or the backoff if that is longer.
    pub fn max_backoff(mut self, max_backoff: Duration) -> Self {
        self.max_backoff = whole_millis(max_backoff);
        self
    }

    /// Also tries a lost run again, though it may have had its effects. Default: no.
    pub fn lost(mut self, lost: bool) -> Self {
        self.lost = lost;
        self
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.attempts == 0 {
            return Err(Error::invalid(
                "attempts counts the first, so it must be at least 1",
            ));
        }
        check_duration("backoff", self.backoff, Duration::ZERO)?;
        check_duration("max_backoff", self.max_backoff, Duration::ZERO)
    }

    /// No wait between two attempts is longer.
    pub(super) fn longest_wait(&self) -> Duration {
        let last = self.delay(self.attempts.saturating_sub(1).max(1));
        last + last / 4
    }

    fn delay(&self, attempt: u32) -> Duration {
        let doubled = (self.backoff).saturating_mul(2u32.saturating_pow(attempt - 1));
        doubled.min(self.max_backoff).max(self.backoff)
    }

    /// How long after `attempt` ended so the next one starts, if there is one.
    pub(super) fn wait(&self, attempt: u32, outcome: &Outcome, random: u64) -> Option<Duration> {
        let worth_it = match outcome.state {
            RunState::Failed | RunState::TimedOut => !outcome.permanent,
            RunState::Interrupted => Safeguard::InterruptedRetry.is_on(),
            RunState::Lost => self.lost,
            _ => false,
        };
        let wait = self.delay(attempt);
        let jitter = whole_millis(wait / 1024 * (random % 256) as u32);
        (worth_it && attempt < self.attempts).then(|| wait + jitter)
    }
}
