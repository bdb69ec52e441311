//! The live nodes, and what is wrong with nodes.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{Client, NodeStatus};
use crate::cluster::deaths;
use crate::cluster::lost_writes;
use crate::cluster::members::Manifest;
use crate::cluster::orders::{self, Orders};
use crate::cluster::session;
use crate::cluster::session::LEASE;
use crate::job::{Attendance, Record, earlier, patience};
use crate::{Result, TroubleCause};

/// The live nodes, as one look found them.
pub(super) struct Nodes {
    pub(super) all: Vec<Manifest>,
    pub(super) read: Timestamp,
    pub(super) orders: Orders,
}

impl Nodes {
    /// The least that any job has.
    pub(super) fn patience(&self) -> Duration {
        patience(
            self.all
                .iter()
                .map(|node| node.lease)
                .min()
                .unwrap_or(LEASE),
        )
    }

    pub(super) fn undrained(&self) -> impl Iterator<Item = &Manifest> {
        // One that has been resumed is about to say so.
        self.all
            .iter()
            .filter(|node| !(node.drained && self.orders.drained.contains_key(&node.node)))
    }

    pub(super) fn is_in_maintenance(&self) -> bool {
        self.orders.maintenance(self.read).is_some()
    }

    pub(super) fn held_until(&self) -> Option<Timestamp> {
        self.orders.hold(self.read).map(|hold| hold.until)
    }

    /// The one that declares the job as it is stored, if any does.
    pub(super) fn declarer(&self, record: &Record) -> Option<&Manifest> {
        (self.all.iter()).find(|node| !record.terms().undeclared && node.serves(record))
    }

    pub(super) fn attendance(&self, record: &Record) -> Attendance {
        let can_run = |node: &&Manifest| node.can_run(record.spec().route, Some(record.terms()));
        let able = || self.undrained().filter(can_run);
        Attendance {
            held_until: self.held_until(),
            is_in_maintenance: self.is_in_maintenance(),
            since: able().map(|node| node.joined).min(),
            is_running: (record.running())
                .any(|run| self.all.iter().any(|node| node.session == run.session())),
            saturated: able()
                .find(|node| node.saturated)
                .map(|node| node.node.as_str().into()),
            patience: able()
                .map(|node| node.lease)
                .max()
                .map_or_else(|| self.patience(), patience),
        }
    }
}

/// What is wrong with a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NodeTroubleKind {
    /// Its loop has stood still for a lease, so it has given up its session.
    Stalled,
    /// Its writes to the store keep failing, so it starts and records nothing.
    CannotWrite,
    /// It has not answered for a lease, and did not shut down.
    Died,
    /// It has [refused](crate::Scheduler::note_refused_reload) its new jobs, and runs the old ones.
    NotReloaded,
    /// It has found that the store has gone back in time, as after a failover or a restore, or has damaged a job.
    LostWrites,
    /// For an hour, another live node has declared one of its jobs differently.
    DeclaredDifferently,
}

/// Something that is wrong with a node, or lately was.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NodeTrouble {
    node: String,
    kind: NodeTroubleKind,
    since: Timestamp,
    ended: Option<Timestamp>,
    cause: String,
    #[serde(skip)]
    why: TroubleCause,
}

impl NodeTrouble {
    /// The node's name.
    pub fn node(&self) -> &str {
        &self.node
    }

    /// What is wrong.
    pub fn kind(&self) -> NodeTroubleKind {
        self.kind
    }

    /// When it was noticed.
    pub fn since(&self) -> Timestamp {
        self.since
    }

    /// For a death: when a node of that name was back, or it was [dismissed](Client::dismiss_node).
    /// It is listed for five minutes more. One that does not end lapses after a day.
    pub fn ended(&self) -> Option<Timestamp> {
        self.ended
    }

    /// Why, in words.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The same for programs: a value to match on, with a stable code.
    pub fn why(&self) -> &TroubleCause {
        &self.why
    }

    fn open(node: &str, kind: NodeTroubleKind, since: Timestamp, why: TroubleCause) -> Self {
        Self {
            node: node.into(),
            kind,
            since,
            ended: None,
            cause: why.to_string(),
            why,
        }
    }
}

impl Client {
    /// The live nodes, by name.
    pub async fn nodes(&self) -> Result<Vec<NodeStatus>> {
        let (now, live) = session::live(&self.store).await?;
        let (_, (version, orders)) = orders::load(&self.store).await?;
        let status = |(expires, node): (_, Manifest)| {
            let drain = orders.drained.get(&node.node).cloned();
            Some(NodeStatus::new(
                node.session?,
                expires,
                node,
                (version, drain),
                now,
            ))
        };
        let mut nodes: Vec<NodeStatus> = live.into_iter().filter_map(status).collect();
        nodes.sort_by(|a, b| (a.name(), a.session()).cmp(&(b.name(), b.session())));
        Ok(nodes)
    }

    pub(super) async fn live_nodes(&self) -> Result<Nodes> {
        let ((read, live), (_, (_, orders))) =
            tokio::try_join!(biased; session::live(&self.store), orders::load(&self.store))?;
        let all = live.into_iter().map(|(_, node)| node).collect();
        Ok(Nodes { all, read, orders })
    }

    /// What is wrong with any node, the worst first, and then what lately was.
    pub async fn node_troubles(&self) -> Result<Vec<NodeTrouble>> {
        let (nodes, mut troubles) = (self.live_nodes().await?, self.local_troubles());
        for node in &nodes.all {
            let is_known = |known: &NodeTrouble| known.node == node.node;
            if let Some(cause) = node
                .write_fault
                .as_ref()
                .filter(|_| !troubles.iter().any(is_known))
            {
                let kind = NodeTroubleKind::CannotWrite;
                troubles.push(NodeTrouble::open(
                    &node.node,
                    kind,
                    nodes.read,
                    TroubleCause::CannotWrite {
                        text: cause.to_string(),
                    },
                ));
            }
        }
        for node in &nodes.all {
            if let Some((since, job)) = &node.difference {
                let cause = TroubleCause::DeclaredDifferently { job: job.clone() };
                let kind = NodeTroubleKind::DeclaredDifferently;
                troubles.push(NodeTrouble::open(&node.node, kind, *since, cause));
            }
            if let Some((since, cause)) = &node.refused_reload {
                troubles.push(NodeTrouble::open(
                    &node.node,
                    NodeTroubleKind::NotReloaded,
                    *since,
                    TroubleCause::NotReloaded {
                        text: cause.to_string(),
                    },
                ));
            }
        }
        for death in deaths::list(&self.store).await? {
            let heir = nodes.all.iter().find(|node| death.is_made_good_by(node));
            let cause = TroubleCause::Died;
            troubles.push(NodeTrouble {
                ended: (death.ended).or(heir.map(|node| node.joined.max(death.noticed))),
                ..NodeTrouble::open(&death.node, NodeTroubleKind::Died, death.noticed, cause)
            });
        }
        for loss in lost_writes::list(&self.store).await? {
            let kind = NodeTroubleKind::LostWrites;
            troubles.push(NodeTrouble::open(
                &loss.node,
                kind,
                loss.noticed,
                loss.cause(),
            ));
        }
        troubles.sort_by_key(|trouble| (trouble.ended.is_some(), trouble.kind, trouble.since));
        Ok(troubles)
    }

    /// What is wrong with the nodes that this process runs on the store. It does
    /// not use the store, so it serves a health probe whatever has happened to that.
    pub fn local_troubles(&self) -> Vec<NodeTrouble> {
        let (now, mut troubles) = (Timestamp::now(), Vec::new());
        for pulse in self.store.pulses().all() {
            let mut add = |kind, lasted, cause| {
                troubles.push(NodeTrouble::open(
                    &pulse.node,
                    kind,
                    earlier(now, lasted),
                    cause,
                ));
            };
            if let Some(lasted) = pulse.stall() {
                add(NodeTroubleKind::Stalled, lasted, TroubleCause::Stalled);
            } else if let Some((lasted, cause)) = pulse.write_fault() {
                add(
                    NodeTroubleKind::CannotWrite,
                    lasted,
                    TroubleCause::CannotWrite {
                        text: cause.to_string(),
                    },
                );
            }
        }
        troubles
    }

    /// Ends the [deaths](NodeTroubleKind::Died) and the [lost writes](NodeTroubleKind::LostWrites)
    /// of the nodes of that name, and says whether there were any.
    pub async fn dismiss_node(&self, name: &str) -> Result<bool> {
        let died = deaths::end(&self.store, self.now().await?, |death| death.node == name).await?;
        Ok(lost_writes::dismiss(&self.store, name).await? || died)
    }
}
