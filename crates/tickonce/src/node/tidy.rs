//! Deletes what is over: old runs, free locks and tombstones.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::request::Reply;
use super::{Name, Node, recheck};
use crate::cluster::retention::{self, Expired, ExpiredJobs, InUse, PRUNE_BATCH, Scope};
use crate::cluster::subscribers;
use crate::host::Moment;
use crate::job::{Record, earlier};
use crate::store::{Head, LOCK_MEMORY, documents};
use crate::{Error, Result, Store};

/// A pass over the jobs is followed by a rest this many times as long as it took.
const REST_AFTER_PASS: u32 = 20;
const REMINDER: Duration = Duration::from_secs(60);

/// A chore that has ended.
pub(super) enum Tidied {
    /// With the retentions in use.
    Round(Result<InUse>),
    /// A pass over the jobs, and how long it took.
    Pass(Result<()>, Duration),
}

/// What a round needs to prune.
struct Pruning {
    /// The store's time, less its steps ahead.
    now: Timestamp,
    /// This node's retention, and now and then those of its declarations.
    retentions: BTreeSet<Duration>,
    expired: Vec<Expired>,
}

#[derive(Default)]
pub(super) struct Tidying {
    in_flight: bool,
    clearing: bool,
    next_prune: Moment,
    /// How far the store's clock has jumped ahead. That much history is not old.
    stepped: SignedDuration,
    /// When the index entries of the declarations are next seen to.
    next_entering: Moment,
    /// No pass over the jobs begins before this. `Moment::MAX` while one is under way.
    next_pass: Moment,
    expired: ExpiredJobs,
    next_warning: Moment,
}

impl Tidying {
    pub(super) fn new(now: Moment) -> Self {
        Self {
            next_entering: now + recheck::INTERVAL,
            ..Self::default()
        }
    }

    pub(super) fn soon(&mut self) {
        (self.next_prune, self.next_entering) = (Moment::ZERO, Moment::ZERO);
    }

    pub(super) fn on_clock_step(&mut self, by: SignedDuration) {
        self.stepped += by;
        self.next_entering = Moment::ZERO;
    }
}

impl Node {
    pub(super) fn on_tidied(&mut self, tidied: Tidied) {
        match tidied {
            Tidied::Round(round) => {
                self.tidying.in_flight = false;
                match round {
                    Ok(in_use) if in_use.differ() => self.send_pass(in_use.longest()),
                    Ok(_) => {}
                    Err(error) => {
                        self.tidying.next_entering = Moment::ZERO;
                        self.warn_of_pruning(&error);
                    }
                }
            }
            Tidied::Pass(pass, took) => {
                self.tidying.next_pass = self.host.now() + took * REST_AFTER_PASS;
                if let Err(error) = pass {
                    self.warn_of_pruning(&error);
                }
            }
        }
    }

    fn warn_of_pruning(&mut self, error: &Error) {
        let now = self.host.now();
        if now >= self.tidying.next_warning {
            self.tidying.next_warning = now + REMINDER;
            tracing::warn!("cannot prune: {error}");
        }
    }

    /// No pass will find this job any more. If it has expired, its runs go with the next round.
    pub(super) fn on_deleted(&mut self, record: &Record) {
        let Some(job) = Expired::of(record, self.now()) else {
            return;
        };
        // A memory store forgets an added job early, but its runs stay for the node's retention.
        let is_early = self.store.is_local()
            && record.terms().retention.is_none()
            && record
                .terms()
                .forget_after
                .is_some_and(|keep| keep < self.settings.retention);
        if !is_early && self.tidying.expired.push(job) {
            self.tidying.next_prune = Moment::ZERO;
        }
    }

    /// The time by which the age of history is judged.
    fn pruning_time(&self) -> Timestamp {
        let jumped = self.tidying.stepped.max(SignedDuration::ZERO);
        earlier(self.now(), jumped.unsigned_abs())
    }

    /// Apart from the rounds, which it would hold up when there are many jobs.
    fn send_pass(&mut self, longest: Duration) {
        let began = self.host.now();
        if began < self.tidying.next_pass || self.me().is_none() {
            return;
        }
        self.tidying.next_pass = Moment::MAX;
        let declared = self.declarations.iter();
        let scope = Scope {
            retention: self.settings.retention,
            node: self.settings.node.clone(),
            labels: self.settings.labels.clone(),
            declared: declared
                .map(|(name, ours)| (name.clone(), ours.spec.route))
                .collect(),
            open_routes: self.open_routes.clone(),
        };
        let (store, now) = (self.store.clone(), self.pruning_time());
        self.request(async move {
            let pass = retention::pass(&store, &scope, now, longest).await;
            Reply::Tidied(Tidied::Pass(pass, store.host().now() - began))
        });
    }

    /// Apart from the pruning, which can take long: until they are gone they take up room in every poll.
    pub(super) fn clear_tombstones(&mut self, heads: Vec<(Name, Head)>) {
        let now = self.now();
        let over = heads.into_iter().filter(|(_, head)| head.wake <= Some(now));
        let over: Vec<_> = over.map(|(name, head)| (name, head.version)).collect();
        if over.is_empty() || std::mem::replace(&mut self.tidying.clearing, true) {
            return;
        }
        let store = self.store.clone();
        self.request(async move { Reply::Cleared(store.clear_tombstones(&over).await) });
    }

    pub(super) fn on_cleared(&mut self, cleared: Result<()>) {
        self.tidying.clearing = false;
        self.after_write(cleared);
    }

    pub(super) fn send_tidy(&mut self, now: Moment) {
        if self.tidying.in_flight || now < self.tidying.next_prune {
            return;
        }
        self.tidying.in_flight = true;
        self.tidying.next_prune = now + self.settings.prune_interval();
        // A declaration can be held back for longer than its entries live.
        let mut entries = Vec::new();
        let mut retentions = BTreeSet::from([self.settings.retention]);
        if now >= self.tidying.next_entering {
            self.tidying.next_entering = now + recheck::INTERVAL;
            let declared = || self.declarations.values().map(|ours| ours.spec.terms());
            entries.extend(declared().flat_map(subscribers::entries));
            retentions.extend(declared().filter_map(|job| job.retention));
        }
        let (store, time) = (self.store.clone(), self.pruning_time());
        let pruning = Pruning {
            now: time,
            retentions,
            expired: self.tidying.expired.take_due(time),
        };
        self.request(
            async move { Reply::Tidied(Tidied::Round(tidy(&store, entries, pruning).await)) },
        );
    }
}

async fn tidy(store: &Store, entries: Vec<Name>, pruning: Pruning) -> Result<InUse> {
    subscribers::enter(store, &entries).await?;
    let Pruning {
        now,
        retentions,
        expired,
    } = pruning;
    // Read after `now` was taken, so a retention that it lacks has no run that is old by then.
    let (in_use, refreshed) = retention::refresh(store, &retentions).await?;
    prune_all(store, now, in_use.longest()).await?;
    retention::prune_expired(store, &expired, now, in_use.longest()).await?;
    refreshed.map(|()| in_use)
}

/// Deletes what is older than `retention`, whoever it belongs to, and what has expired.
async fn prune_all(store: &Store, now: Timestamp, retention: Duration) -> Result<()> {
    loop {
        let began = store.host().now();
        let runs = store.jobs().prune(earlier(now, retention), PRUNE_BATCH);
        let runs = store.call(runs).await?;
        let locks = store
            .locks()
            .forget(earlier(now, LOCK_MEMORY.min(retention)), PRUNE_BATCH);
        let locks = store.call(locks).await?;
        let documents = documents::prune(store, now, PRUNE_BATCH).await?;
        let entries = subscribers::prune(store, now, PRUNE_BATCH).await?;
        if runs.max(locks).max(documents).max(entries) < PRUNE_BATCH {
            return Ok(());
        }
        // Resting as long as a batch took leaves the store to the firings.
        tokio::time::sleep(store.host().now() - began).await;
    }
}
