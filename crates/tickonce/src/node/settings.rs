use std::sync::Arc;
use std::time::Duration;

use crate::cluster::retention::RETENTION;
use crate::cluster::session::LEASE;
use crate::limits::{check_duration, check_name};
use crate::node::relay::Relay;
use crate::{Error, Result};

const SHORTEST_LEASE: Duration = Duration::from_millis(500);
/// As many as tokio has threads for blocking work.
const WORKERS: usize = 512;
/// With a job's grace, runs have ended within Kubernetes' 30 s. A whole shutdown can take 37 s.
const DRAIN: Duration = Duration::from_secs(25);
const LONGEST_POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) node: Arc<str>,
    /// Each as `KEY=VALUE`.
    pub(crate) labels: Vec<String>,
    pub(crate) lease: Duration,
    pub(crate) workers: usize,
    pub(crate) retention: Duration,
    pub(crate) drain: Duration,
    /// `None` unless the node stands for a worker.
    pub(crate) worker: Option<Arc<Relay>>,
}

impl Settings {
    pub(crate) fn new() -> Self {
        Self {
            node: gethostname::gethostname().to_string_lossy().into(),
            labels: Vec::new(),
            lease: LEASE,
            workers: WORKERS,
            retention: RETENTION,
            drain: DRAIN,
            worker: None,
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        check_name("node", &self.node)?;
        (self.labels.iter()).try_for_each(|label| check_name("label", label))?;
        check_duration("the lease", self.lease, SHORTEST_LEASE)?;
        check_duration("the retention", self.retention, Duration::from_secs(1))?;
        check_duration("the drain", self.drain, Duration::ZERO)?;
        if self.workers == 0 {
            return Err(Error::invalid("a node needs at least one worker"));
        }
        Ok(())
    }

    /// Whether its process is starting, and is not a worker that comes from another node.
    pub(crate) fn is_starting(&self) -> bool {
        (self.worker.as_ref()).is_none_or(|relay| relay.session.is_first)
    }

    pub(crate) fn poll_interval(&self) -> Duration {
        (self.lease / 8).min(LONGEST_POLL)
    }

    /// A longer pause between two polls breaks contact with the store.
    pub(crate) fn longest_silence(&self) -> Duration {
        (self.lease / 3).max(Duration::from_secs(1))
    }

    /// A dead connection must not hold up recovery for longer than a lease.
    pub(crate) fn call_timeout(&self) -> Duration {
        (self.lease / 2).max(Duration::from_secs(2))
    }

    pub(crate) fn prune_interval(&self) -> Duration {
        (self.retention / 2).min(Duration::from_secs(60))
    }
}
