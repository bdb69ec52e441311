use jiff::Timestamp;
use serde::Serialize;

use crate::engine::cluster::Manifest;
use crate::job::{Record, SessionId};
use crate::{Job, Run};

/// A stored job, as it stood when it was read.
#[derive(Clone, Debug)]
pub struct JobStatus {
    record: Record,
    last: Option<Run>,
    unattended: bool,
}

impl JobStatus {
    pub(super) fn new(record: Record, nodes: &[Manifest]) -> Self {
        let able = |node: &Manifest| node.can_run(record.spec.route, Some(record.terms()));
        Self {
            unattended: !record.is_done() && !nodes.iter().any(able),
            last: record.last(),
            record,
        }
    }

    /// Whether nothing but a trigger can fire it again.
    pub fn finished(&self) -> bool {
        self.record.is_done()
    }

    /// Whether it is paused.
    pub fn paused(&self) -> bool {
        self.record.is_paused()
    }

    /// Whether nodes declare or declared it, rather than a client having put it.
    pub fn declared(&self) -> bool {
        !self.record.terms().undeclared
    }

    /// Whether a client's edit overrides its declaration.
    pub fn edited(&self) -> bool {
        self.record.terms().overrides.is_some()
    }

    /// The job as it is stored.
    pub fn job(&self) -> &Job {
        &self.record.spec.job
    }

    /// Its next due time; `None` if it is paused, the schedule has ended, or a fixed delay is running.
    pub fn next(&self) -> Option<Timestamp> {
        self.record.state.cursor.filter(|_| !self.paused())
    }

    /// How many of its runs are running or stuck.
    pub fn running(&self) -> usize {
        self.record.running().count()
    }

    /// How many of its runs wait to start.
    pub fn pending(&self) -> usize {
        self.record.state.live.len() - self.running()
    }

    /// The run that ended last, or a shard of its firing that did not succeed.
    /// It outlives the retention.
    pub fn last(&self) -> Option<&Run> {
        self.last.as_ref()
    }

    /// Whether it has firings to come and no live node can run it.
    pub fn unattended(&self) -> bool {
        self.unattended
    }
}

/// A live node, as it stood when it was read.
#[derive(Clone, Debug, Serialize)]
pub struct NodeStatus {
    name: String,
    session: String,
    labels: Vec<String>,
    draining: bool,
    expires: Timestamp,
}

impl NodeStatus {
    pub(super) fn new(session: SessionId, manifest: Manifest, expires: Timestamp) -> Self {
        Self {
            name: manifest.node,
            session: session.to_string(),
            labels: manifest.labels,
            draining: manifest.draining,
            expires,
        }
    }

    /// The name that its runs are recorded under.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Tells apart nodes of one name.
    pub fn session(&self) -> &str {
        &self.session
    }

    /// Each as `KEY=VALUE`.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// Whether it is shutting down.
    pub fn draining(&self) -> bool {
        self.draining
    }

    /// When its lease runs out unless it is renewed.
    pub fn expires(&self) -> Timestamp {
        self.expires
    }
}
