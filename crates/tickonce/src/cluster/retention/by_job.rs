//! Prunes job by job, where a retention is shorter than the namespace's longest.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::in_use::MOST_RETENTIONS;
use super::scope::Verdict;
use super::{Expired, PRUNE_BATCH, Scope, document};
use crate::Name;
use crate::job::{Spec, earlier};
use crate::limits::PAGE;
use crate::store::{Kind, PRUNED_JOBS};
use crate::{Result, RunId, Store};

/// How many records are read at once. Each can have a large payload.
const LOAD_BATCH: usize = 100;

/// Makes calls to the store, and rests before each for as long as the last one
/// took. That leaves the store to the firings.
struct Pruner<'a> {
    store: &'a Store,
    now: Timestamp,
    /// What is older has been pruned in bulk.
    longest: Duration,
    rest: Duration,
    /// The keys of the jobs that are yet to be pruned, by their retention.
    queued: BTreeMap<Duration, Vec<i64>>,
}

impl<'a> Pruner<'a> {
    fn new(store: &'a Store, now: Timestamp, longest: Duration) -> Self {
        Self {
            store,
            now,
            longest,
            rest: Duration::ZERO,
            queued: BTreeMap::new(),
        }
    }

    async fn paced<T>(&mut self, call: impl Future<Output = T>) -> T {
        if !self.rest.is_zero() {
            tokio::time::sleep(self.rest).await;
        }
        let began = self.store.host().now();
        let answer = call.await;
        self.rest = self.store.host().now() - began;
        answer
    }

    /// Deletes until a batch is not full, and says how many rows went.
    async fn in_batches<F: Future<Output = Result<usize>>>(
        &mut self,
        delete: impl Fn() -> F,
    ) -> Result<usize> {
        let mut deleted = 0;
        loop {
            let batch = self.paced(delete()).await?;
            deleted += batch;
            if batch < PRUNE_BATCH {
                return Ok(deleted);
            }
        }
    }

    fn queue(&mut self, job: &str, retention: Duration) {
        if retention < self.longest {
            self.queued
                .entry(retention)
                .or_default()
                .push(RunId::job_key(job));
        }
    }

    async fn prune_queued(&mut self) -> Result<()> {
        let store = self.store;
        while let Some((retention, job_keys)) = self.queued.pop_first() {
            let before = earlier(self.now, retention);
            for job_keys in job_keys.chunks(PRUNED_JOBS) {
                let prune = || store.call(store.jobs().prune_jobs(job_keys, before, PRUNE_BATCH));
                self.in_batches(prune).await?;
            }
        }
        Ok(())
    }
}

/// Deletes the runs of all jobs that finished more than `age` ago, and says how many.
pub(crate) async fn prune_runs(store: &Store, now: Timestamp, age: Duration) -> Result<usize> {
    let prune = || store.call(store.jobs().prune(earlier(now, age), PRUNE_BATCH));
    Pruner::new(store, now, age).in_batches(prune).await
}

/// Goes through all jobs, and prunes each by its own retention or, if the node
/// can run it, by the node's. Then it brings the list of retentions up to date.
pub(crate) async fn pass(
    store: &Store,
    scope: &Scope,
    now: Timestamp,
    longest: Duration,
) -> Result<()> {
    let mut pruner = Pruner::new(store, now, longest);
    let mut in_use = BTreeSet::from([scope.retention]);
    let mut has_read_all = true;
    let mut next_page = Some(Name::from(crate::job::task::LAST_NAME));
    while let Some(after) = next_page {
        let heads = store.call(store.jobs().heads(Kind::Job, &after, PAGE));
        let heads = pruner.paced(heads).await?;
        next_page = heads.get(PAGE - 1).map(|(name, _)| name.clone());

        let mut to_read = Vec::new();
        for (name, head) in heads {
            match scope.judge_head(&name, &head) {
                Verdict::Leave => {}
                Verdict::KeepFor(retention) => pruner.queue(&name, retention),
                Verdict::ReadSpec => to_read.push(name),
            }
        }
        for names in to_read.chunks(LOAD_BATCH) {
            for stored in pruner.paced(store.load_jobs(names)).await?.1 {
                let Ok(spec) = Spec::parse(stored.spec) else {
                    has_read_all = false;
                    continue;
                };
                if let Some(retention) = scope.judge_spec(&spec) {
                    pruner.queue(&stored.name, retention);
                    in_use.insert(retention);
                }
            }
        }
        while in_use.len() > MOST_RETENTIONS {
            in_use.pop_first();
        }
        pruner.prune_queued().await?;
    }
    // A job that cannot be read may have any of the listed retentions as its own.
    document::update(store, &in_use, has_read_all.then_some(now)).await
}

/// Prunes the runs of jobs whose records have expired, and which no pass can therefore find.
pub(crate) async fn prune_expired(
    store: &Store,
    expired: &[Expired],
    now: Timestamp,
    longest: Duration,
) -> Result<()> {
    let mut pruner = Pruner::new(store, now, longest);
    let shorter = expired.iter().filter(|job| job.retention < longest);
    // Of two jobs that had one name, the later counts.
    let mut retentions: BTreeMap<Name, Duration> = BTreeMap::new();
    retentions.extend(shorter.map(|job| (job.name.clone(), job.retention)));
    let names: Vec<Name> = retentions.keys().cloned().collect();
    for names in names.chunks(PRUNED_JOBS) {
        // A job that has taken the name since has the say over its history.
        for successor in pruner.paced(store.load_jobs(names)).await?.1 {
            retentions.remove(&successor.name);
        }
    }
    for (name, retention) in retentions {
        pruner.queue(&name, retention);
    }
    pruner.prune_queued().await
}
