//! A node's alerts, each in a task of its own, so that none can hold up another or a job.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, broadcast, watch};

use super::deferred::{self, Deferred};
use super::look::Looks;
use super::quota::Quotas;
use super::{Alert, Kind, Rename, output, watcher};
use crate::{Client, Result, Run, RunFeed, Store, locked};

/// How long an alert that is told to stop may go on sending.
const WIND_UP: Duration = Duration::from_secs(3);
/// How many of the alerts' names are looked up when a node starts.
const DOUBTS: usize = 10;
/// The first and the longest pause after sends that failed.
const BACKOFF: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(60));

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Running,
    /// Its node has stopped, so what that left untold is sent now.
    Leaving,
    /// It has been replaced or removed.
    Withdrawn,
}

pub(crate) struct Alerts {
    node: Arc<Node>,
    /// Weak, since feeds end when the scheduler drops its sender.
    feed: broadcast::WeakSender<Run>,
    running: Mutex<Vec<(Alert, watch::Sender<Stage>)>>,
    given: Mutex<Given>,
}

/// What the running alerts are made of.
#[derive(Default)]
struct Given {
    alerts: Vec<Alert>,
    renames: Vec<Rename>,
}

/// What a node's alerts share.
pub(super) struct Node {
    pub(super) store: Store,
    pub(super) client: Client,
    pub(super) name: Arc<str>,
    pub(super) lease: Duration,
    /// Between looks, unless they are slow.
    pub(super) interval: Duration,
    pub(super) looks: Looks,
    pub(super) quotas: Quotas,
}

/// What one alert's task works with.
pub(super) struct Context {
    pub(super) node: Arc<Node>,
    pub(super) alert: Alert,
    pub(super) deferred: Deferred,
    stage: watch::Receiver<Stage>,
}

impl Alerts {
    pub(crate) fn new(
        store: Store,
        name: Arc<str>,
        lease: Duration,
        feed: &broadcast::Sender<Run>,
    ) -> Self {
        let interval = (lease / 30).clamp(Duration::from_millis(250), Duration::from_secs(2));
        let node = Node {
            client: Client::new(store.clone()),
            looks: Looks::new(store.clone(), interval),
            quotas: Quotas::new(store.clone()),
            store,
            name,
            lease,
            interval,
        };
        Self {
            node: Arc::new(node),
            feed: feed.downgrade(),
            running: Mutex::default(),
            given: Mutex::default(),
        }
    }

    /// Runs just these, which are valid. Says no if the scheduler has stopped.
    pub(crate) fn replace(&self, alerts: Vec<Alert>) -> bool {
        let mut given = locked(&self.given);
        given.alerts = alerts;
        self.run(&given)
    }

    /// Has the alerts, now and later, cover these jobs under both their names.
    pub(crate) fn follow(&self, renames: Vec<Rename>) {
        let mut given = locked(&self.given);
        given.renames = renames;
        self.run(&given);
    }

    fn run(&self, given: &Given) -> bool {
        let mut running = locked(&self.running);
        let Some(feed) = self.feed.upgrade() else {
            return false;
        };
        let named = |alert: &Alert| (alert.name.clone(), alert.clone().following(&given.renames));
        let mut new: BTreeMap<String, Alert> = given.alerts.iter().map(named).collect();
        running.retain(|(alert, stage)| {
            let is_kept = new.get(&alert.name) == Some(alert);
            if is_kept {
                new.remove(&alert.name);
            } else {
                stage.send_replace(Stage::Withdrawn);
            }
            is_kept
        });
        for alert in new.into_values() {
            let (sender, stage) = watch::channel(Stage::Running);
            let cx = Context {
                node: self.node.clone(),
                alert: alert.clone(),
                deferred: Deferred::new(&self.node.store, &alert),
                stage,
            };
            tokio::spawn(cx.run(alert.wants(Kind::Output).then(|| RunFeed::new(&feed))));
            running.push((alert, sender));
        }
        true
    }

    /// The names that the alerts give and that are not among those `here`, each with one of its alerts.
    pub(crate) fn doubts<'a>(
        &self,
        here: impl Iterator<Item = &'a str>,
    ) -> BTreeMap<String, String> {
        let mut doubts = BTreeMap::<String, String>::new();
        for alert in &locked(&self.given).alerts {
            doubts.extend((alert.jobs.iter()).map(|job| (job.clone(), alert.name.clone())));
        }
        for name in here {
            if doubts.is_empty() {
                break;
            }
            doubts.remove(name);
        }
        doubts
    }

    /// Warns of those among the first few [doubts](Self::doubts) that the store does not know either.
    pub(crate) async fn warn_of_unknown_jobs(
        &self,
        doubts: BTreeMap<String, String>,
    ) -> Result<()> {
        for (job, alert) in doubts.iter().take(DOUBTS) {
            if self.node.client.job(job).await?.is_none() {
                tracing::warn!(
                    "alert {alert:?} names {job:?}, which is no job, and no handler of this node; check its spelling"
                );
            }
        }
        Ok(())
    }

    /// Sends what is left, for a short while at most, and hands the alerts over.
    pub(crate) async fn stop(&self) {
        let stages: Vec<_> = (locked(&self.running).iter())
            .map(|(_, stage)| stage.clone())
            .collect();
        for stage in &stages {
            stage.send_replace(Stage::Leaving);
        }
        for stage in &stages {
            stage.closed().await;
        }
    }
}

impl Drop for Alerts {
    fn drop(&mut self) {
        for (_, stage) in locked(&self.running).iter() {
            stage.send_replace(Stage::Withdrawn);
        }
    }
}

impl Context {
    async fn run(self, feed: Option<RunFeed>) {
        let finished = Notify::new();
        let tell = async {
            tokio::join!(watcher::watch(&self), output::relay(&self, feed));
            finished.notify_one();
        };
        let work = async { tokio::join!(tell, deferred::retry(&self, &finished)) };
        let deadline = async {
            self.reaches(|stage| stage != Stage::Running).await;
            tokio::time::sleep(WIND_UP).await;
        };
        tokio::select! {
            biased;
            _ = work => {}
            () = deadline => {}
        }
    }

    pub(super) fn stage(&self) -> Stage {
        *self.stage.borrow()
    }

    pub(super) async fn reaches(&self, wanted: impl Fn(Stage) -> bool) {
        // The stage is set before its sender is dropped.
        (self.stage.clone().wait_for(|stage| wanted(*stage)).await).ok();
    }

    /// Waits for this long, or until it is told to stop.
    pub(super) async fn pause(&self, time: Duration) {
        let stop = self.reaches(|stage| stage != Stage::Running);
        tokio::time::timeout(time, stop).await.ok();
    }
}

/// The pause after this many sends in a row have failed.
pub(super) fn backoff(failures: u32) -> Duration {
    (BACKOFF.0 * (1 << failures.saturating_sub(1).min(8))).min(BACKOFF.1)
}
