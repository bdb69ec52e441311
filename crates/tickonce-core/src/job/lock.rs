use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::error::Fault;
use crate::limits::{LOCK_HOLDERS, check_duration, check_name};
use crate::schedule::{millis, whole_millis};
use crate::{Error, Result};

/// How locks are written in a store. Locks in different layouts do not exclude each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Layout {
    /// tickonce's own.
    #[default]
    Native,
    /// ShedLock's rows, keys and nodes, so that Java services and these exclude each other.
    ShedLock,
}

/// A lock that each run of a job [takes](crate::Job::lock). The settings are
/// those of `Lock`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct JobLock {
    #[doc(hidden)]
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default", with = "millis")]
    pub(crate) ttl: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default", with = "millis")]
    #[doc(hidden)]
    pub at_least: Duration,
    #[serde(default, skip_serializing_if = "is_default", with = "millis")]
    #[doc(hidden)]
    pub at_most: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) limit: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub layout: Layout,
    #[serde(default, skip_serializing_if = "is_default", with = "millis")]
    #[doc(hidden)]
    pub wait: Duration,
}

impl JobLock {
    /// What Redisson's users expect.
    pub(crate) const TTL: Duration = Duration::from_secs(30);
    /// Anything shorter is over before a renewal can be answered.
    pub(crate) const SHORTEST_TTL: Duration = Duration::from_millis(100);

    /// The lock of this name, with the default settings.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ttl: None,
            at_least: Duration::ZERO,
            at_most: None,
            limit: None,
            layout: Layout::Native,
            wait: Duration::ZERO,
        }
    }

    /// See `Lock::ttl`.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(whole_millis(ttl));
        self
    }

    /// See `Lock::at_least`.
    pub fn at_least(mut self, at_least: Duration) -> Self {
        self.at_least = whole_millis(at_least);
        self
    }

    /// See `Lock::at_most`.
    pub fn at_most(mut self, at_most: Duration) -> Self {
        self.at_most = Some(whole_millis(at_most));
        self
    }

    /// See `Lock::limit`.
    pub fn limit(mut self, holders: u32) -> Self {
        self.limit = Some(holders);
        self
    }

    /// How the lock is written in the store. Default: native.
    pub fn layout(mut self, layout: Layout) -> Self {
        self.layout = layout;
        self
    }

    /// How long a firing of a recurring schedule waits for a busy lock.
    /// Default: it is skipped at once. Every other run waits for as long as it takes.
    ///
    /// It cannot go with `at_least` or ShedLock's layout, where a busy lock
    /// means that another has done the work.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = whole_millis(wait);
        self
    }

    /// Checks the name and the settings, as far as that needs no store.
    pub fn validate(&self) -> Result<()> {
        check_name("lock", &self.name)?;
        self.check_settings().map_err(|error| self.name_in(error))
    }

    #[doc(hidden)]
    pub fn name_in(&self, error: Error) -> Error {
        error.about(format_args!("lock {:?}", self.name))
    }

    #[doc(hidden)]
    pub fn time_to_live(&self) -> Duration {
        self.ttl.unwrap_or(Self::TTL)
    }

    /// Whether a busy lock means that another has done the work, rather than that it is another's turn.
    #[doc(hidden)]
    pub fn marks_work_done(&self) -> bool {
        !self.at_least.is_zero() || self.layout == Layout::ShedLock
    }

    #[doc(hidden)]
    pub fn holders(&self) -> u32 {
        self.limit.unwrap_or(1)
    }

    fn check_settings(&self) -> Result<()> {
        check_duration("ttl", self.time_to_live(), Self::SHORTEST_TTL)?;
        check_duration("at_least", self.at_least, Duration::ZERO)?;
        check_duration("wait", self.wait, Duration::ZERO)?;
        if let Some(at_most) = self.at_most {
            check_duration("at_most", at_most, Self::SHORTEST_TTL)?;
        }
        let (at_least, holders) = (self.at_least, self.holders());
        let fault = match self.at_most {
            Some(at_most) if at_least > at_most => {
                format!("at_least ({at_least:?}) is above at_most ({at_most:?})")
            }
            _ if !(1..=LOCK_HOLDERS).contains(&holders) => {
                format!("limit is {holders}; it must be between 1 and {LOCK_HOLDERS}")
            }
            _ if holders > 1 && self.layout == Layout::ShedLock => {
                "a lock in ShedLock's layout has one holder; leave out the limit".into()
            }
            _ if !self.wait.is_zero() && self.marks_work_done() => {
                "with at_least or ShedLock's layout, a firing that waited would repeat another's work; leave out the wait".into()
            }
            _ => return Ok(()),
        };
        Err(Fault::new("lock_settings", fault).into())
    }
}
