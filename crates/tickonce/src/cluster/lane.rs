use serde::{Deserialize, Serialize};

use crate::limits::{LOCK_HOLDERS, check_name};
use crate::{Error, Result};

const QUEUE: usize = 1000;

/// A cap on how many runs of the jobs [in it](crate::Job::lane) go on at once.
/// The others wait, in order of priority and then of due time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Lane {
    pub(crate) name: String,
    pub(crate) limit: u32,
    pub(crate) cluster: bool,
    pub(crate) queue: usize,
    pub(crate) when_full: WhenFull,
}

/// What happens when more jobs wait for a [`Lane`] than its queue holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum WhenFull {
    /// They stay pending until there is room.
    #[default]
    Wait,
    /// The run that was due last is recorded as skipped.
    RefuseNewest,
    /// The run that was due first is recorded as skipped.
    DropOldest,
}

impl Lane {
    /// At most `limit` runs at once on each node.
    pub fn node(name: impl Into<String>, limit: u32) -> Self {
        Self {
            name: name.into(),
            limit,
            cluster: false,
            queue: QUEUE,
            when_full: WhenFull::default(),
        }
    }

    /// At most `limit` runs at once in the whole cluster, up to 256. A dead
    /// node's places are free again after its lease.
    pub fn cluster(name: impl Into<String>, limit: u32) -> Self {
        Self {
            cluster: true,
            ..Self::node(name, limit)
        }
    }

    /// How many jobs may wait. Default: 1,000.
    pub fn queue(mut self, jobs: usize) -> Self {
        self.queue = jobs;
        self
    }

    /// What happens to more than that. Default: they wait too.
    pub fn when_full(mut self, rule: WhenFull) -> Self {
        self.when_full = rule;
        self
    }

    /// Checks the name and the limit.
    pub fn validate(&self) -> Result<()> {
        check_name("lane", &self.name)?;
        let most = if self.cluster {
            LOCK_HOLDERS
        } else {
            1_000_000
        };
        if (1..=most).contains(&self.limit) {
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "lane {:?}: limit is {}; it must be between 1 and {most}",
            self.name, self.limit
        )))
    }
}
