//! A node's alerts, each in a task of its own, so that none can hold up another or a job.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{broadcast, watch};

use super::look::Looks;
use super::{Alert, Kind, Notice, SendFailure, book, output, watcher, wording};
use crate::{Client, Run, RunFeed, Store, locked};

/// How long an alert that is told to stop may go on sending.
const WIND_UP: Duration = Duration::from_secs(3);
/// The first and the longest pause after sends that failed.
const BACKOFF: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(60));
const ERROR_BYTES: usize = 500;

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
}

/// What one alert's task works with.
pub(super) struct Context {
    pub(super) node: Arc<Node>,
    pub(super) alert: Alert,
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
            store,
            name,
            lease,
            interval,
        };
        Self {
            node: Arc::new(node),
            feed: feed.downgrade(),
            running: Mutex::default(),
        }
    }

    /// Runs just these, which are valid. Says no if the scheduler has stopped.
    pub(crate) fn replace(&self, alerts: Vec<Alert>) -> bool {
        let mut running = locked(&self.running);
        let Some(feed) = self.feed.upgrade() else {
            return false;
        };
        let named = |alert: Alert| (alert.name.clone(), alert);
        let mut new: BTreeMap<String, Alert> = alerts.into_iter().map(named).collect();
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
                stage,
            };
            tokio::spawn(cx.run(alert.wants(Kind::Output).then(|| RunFeed::new(&feed))));
            running.push((alert, sender));
        }
        true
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
        let work = async { tokio::join!(watcher::watch(&self), output::relay(&self, feed)) };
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

    /// Sends, and logs how that went.
    pub(super) async fn send(&self, notice: &Notice) -> Sent {
        let (alert, subject) = (&self.alert.name, notice.subject());
        let (arrived, error) = match self.alert.send(notice).await {
            Ok(refused) => (true, refused),
            Err(error) => (false, Some(error)),
        };
        let error = error.map(|error| wording::start(&error, ERROR_BYTES));
        match (&error, arrived) {
            (None, _) => tracing::info!("alert {alert:?} sent: {subject}"),
            (Some(error), true) => tracing::warn!("alert {alert:?} sent: {subject}; but {error}"),
            (Some(error), false) => {
                tracing::error!("alert {alert:?} failed to send ({subject}): {error}");
            }
        }
        Sent { arrived, error }
    }

    /// Notes in the store how a send went, for whoever lists the alerts.
    pub(super) async fn record(&self, sent: &Sent) {
        let recorded = async {
            let time = self.node.client.now().await?;
            let note = |head: &mut book::Head| {
                let before = (head.failure.as_ref()).filter(|last| Some(last.time) >= head.sent);
                let failure = sent.error.clone().map(|error| SendFailure {
                    time,
                    count: before.map_or(0, |last| last.count) + 1,
                    node: self.node.name.to_string(),
                    error,
                });
                head.failure = failure.or(head.failure.take());
                head.sent = sent.arrived.then_some(time).or(head.sent);
            };
            book::change_head(&self.node.store, &self.alert.name, note).await
        };
        if let Err(error) = recorded.await {
            tracing::debug!("alert {:?}: {error}", self.alert.name);
        }
    }
}

pub(super) struct Sent {
    /// Whether anyone has it.
    pub(super) arrived: bool,
    error: Option<String>,
}

/// The pause after this many sends in a row have failed.
pub(super) fn backoff(failures: u32) -> Duration {
    (BACKOFF.0 * (1 << failures.saturating_sub(1).min(8))).min(BACKOFF.1)
}
