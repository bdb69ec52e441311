//! Workers: processes that run jobs, and reach the cluster only through the HTTP API.
//!
//! The process that serves one starts a node for it, so every policy is the same as for Rust code.
//! This module is for `tickonce-web` alone, and may change in any release.

#![allow(missing_docs, reason = "not for use outside tickonce")]

pub use crate::job::Stop;
pub use crate::node::relay::{
    Deadline, Ending, Heard, Relay, Report, Start, Status, Ticket, Verdict, Waited,
};

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::cluster::{links, session};
use crate::job::task;
use crate::node::relay::WorkerSession;
use crate::{Error, ErrorKind, Job, Lane, Name, Result, Scheduler, Store, locked};

const MOST_WORKERS: usize = 1000;

/// What a worker says of itself as it opens a session.
#[derive(Clone, Debug, Default)]
pub struct Worker {
    /// The same in all its sessions. It must look random.
    pub id: u64,
    /// One more in each.
    pub session: u32,
    /// It has had no session yet, as far as it knows.
    pub is_first: bool,
    pub is_leaving: bool,
    pub name: String,
    pub labels: Vec<(String, String)>,
    pub capacity: usize,
    pub lease: Option<Duration>,
    pub retention: Option<Duration>,
    /// Each names its handler.
    pub jobs: Vec<Job>,
    /// One for each handler of tasks.
    pub policies: Vec<Job>,
    pub lanes: Vec<Lane>,
    /// It may replace the stored jobs that have one of these.
    pub own_handlers: BTreeSet<String>,
    /// Of the runs that it brings along, each with whether it has ended.
    pub tickets: Vec<(Ticket, bool)>,
}

/// The workers that this process serves.
pub struct Workers {
    store: Store,
    locks: Store,
    /// On a store that holds locks only, each node has jobs of its own, and a worker's would fire on each.
    has_shared_jobs: bool,
    served: Mutex<FxHashMap<u64, Served>>,
}

struct Served {
    relay: Arc<Relay>,
    _closing: Closing,
    /// `None` while it is starting.
    node: Option<Scheduler>,
}

/// Closes a relay, unless it has been taken out. That must come before its node is dropped, which would stop the runs.
struct Closing(Option<Arc<Relay>>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.iter().for_each(|relay| relay.close());
    }
}

impl Workers {
    /// `locks` is where jobs' own locks are.
    pub fn new(store: &Store, locks: Store) -> Self {
        Self {
            has_shared_jobs: store.holds_jobs()
                && (locks.holds_jobs() || !store.capabilities().is_private),
            store: store.for_workers(),
            locks,
            served: Mutex::default(),
        }
    }

    /// Gives the time until the first heartbeat, and the lease.
    pub async fn open(&self, worker: Worker) -> Result<(Duration, Duration)> {
        if !self.has_shared_jobs {
            return Err(Error::invalid(
                "workers need a store that holds jobs, and this node's holds locks only",
            ));
        }
        let session = WorkerSession {
            worker: worker.id,
            number: worker.session,
            lease: worker.lease.unwrap_or(session::LEASE),
            is_first: worker.is_first,
            own_handlers: worker.own_handlers,
            tickets: worker.tickets,
        };
        let relay = Arc::new(Relay::new(session, self.store.host()));
        self.admit(&relay)?;
        let mut if_given_up = Closing(Some(relay.clone()));

        let mut builder = Scheduler::builder(self.store.clone())
            .locks(self.locks.clone())
            .node(worker.name)
            .workers(worker.capacity);
        builder = worker
            .labels
            .into_iter()
            .fold(builder, |builder, (key, value)| builder.label(key, value));
        builder = worker
            .lanes
            .into_iter()
            .fold(builder, |builder, lane| builder.lane(lane));
        builder = worker
            .retention
            .into_iter()
            .fold(builder, |builder, retention| builder.retention(retention));
        let node = builder
            .for_worker(relay.clone(), worker.jobs, worker.policies)
            .start()
            .await?;

        let overtaken =
            || Error::unavailable("the session has ended as it was opened; open another");
        let is_ours = |place: &&mut Served| Arc::ptr_eq(&place.relay, &relay);
        locked(&self.served)
            .get_mut(&worker.id)
            .filter(is_ours)
            .ok_or_else(overtaken)?
            .node = Some(node);
        if worker.session > 1 {
            session::end_earlier(&self.store, relay.session.id()).await?;
        }
        if_given_up.0 = None;
        let heard = relay
            .heartbeat(Vec::new(), worker.is_leaving)
            .ok_or_else(overtaken)?;
        Ok((heard.heartbeat, relay.session.lease))
    }

    fn admit(&self, relay: &Arc<Relay>) -> Result<()> {
        let (mut served, session) = (locked(&self.served), &relay.session);
        served.retain(|_, one| !one.relay.is_forgotten());
        match served.get(&session.worker) {
            Some(known) if known.relay.session.number >= session.number => {
                return Err(Error::unavailable(
                    "this session has been opened before; open the next",
                ));
            }
            None if served.len() >= MOST_WORKERS => {
                let fault =
                    format_args!("this node serves {MOST_WORKERS} workers already; ask another");
                return Err(Error::new(ErrorKind::Full, fault));
            }
            _ => {}
        }
        served.insert(
            session.worker,
            Served {
                relay: relay.clone(),
                _closing: Closing(Some(relay.clone())),
                node: None,
            },
        );
        Ok(())
    }

    /// `None` if that session is not at this node.
    pub fn find(&self, worker: u64, session: u32) -> Option<Arc<Relay>> {
        let served = locked(&self.served);
        let found = served
            .get(&worker)
            .filter(|one| one.relay.session.number == session && one.node.is_some());
        found.map(|one| one.relay.clone())
    }

    /// Those of these jobs that exist, each with its [`handler_of`](Self::handler_of), whatever has been edited.
    pub async fn stored_handlers(&self, jobs: &[&str]) -> Result<Vec<(Name, Option<String>)>> {
        let names = Vec::from_iter(BTreeSet::from_iter(
            jobs.iter().map(|name| Name::from(*name)),
        ));
        let records = links::records(&self.store, &names).await?;
        let existing = records.iter().filter(|record| !record.is_removed());
        Ok(existing
            .map(|record| (record.terms().name.clone(), record.spec().workers_handler()))
            .collect())
    }

    /// The handler whose owner has this stored job. A job that a node declares has none.
    pub fn handler_of(job: &Job) -> Option<&str> {
        job.terms.workers_handler()
    }

    /// Refuses the names of the built-in handlers.
    pub fn check_handler(name: &str) -> Result<()> {
        match name == task::TRIGGER {
            true => Err(Error::invalid(format_args!("handler {name:?} is built in"))),
            false => task::check_handler(name),
        }
    }
}

impl std::fmt::Debug for Workers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Workers").field(&self.store).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::faulty::Server;

    #[tokio::test(start_paused = true)]
    async fn a_worker_that_leaves_takes_along_a_manifest_that_its_last_node_published_again() {
        let server = Server::at(jiff::Timestamp::from_second(1_900_000_000).unwrap());
        let (store, _) = server.connect();
        let [first, second] = [(); 2].map(|()| Workers::new(&store, store.clone()));
        let worker = |session| Worker {
            id: 7,
            session,
            name: "worker".into(),
            capacity: 1,
            ..Worker::default()
        };
        let stored = async || session::manifests(&store).await.unwrap().1;
        first.open(worker(1)).await.unwrap();
        let mut old = session::load(&store, stored().await.into_keys())
            .await
            .unwrap();
        let (id, (_, manifest)) = old.pop_first().unwrap();
        second.open(worker(2)).await.unwrap();
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert!(
            first
                .find(7, 1)
                .is_none_or(|relay| relay.heartbeat(Vec::new(), false).is_none())
        );

        session::publish(&store, id, Some(manifest)).await.unwrap();
        second.find(7, 2).unwrap().heartbeat(Vec::new(), true);
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert!(stored().await.is_empty());
    }
}
