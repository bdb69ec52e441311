//! Deletes what is over: old runs, free locks, tombstones, and dead nodes' manifests.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::request::Reply;
use super::{Name, Node, recheck};
use crate::engine::{session, subscribers};
use crate::host::Moment;
use crate::job::{SessionId, earlier};
use crate::store::{Head, LOCK_MEMORY, documents};
use crate::{Result, Store};

const PRUNE_BATCH: usize = 1000;

#[derive(Default)]
pub(super) struct Tidying {
    in_flight: bool,
    clearing: bool,
    next_prune: Moment,
    /// Sessions whose manifests are left over.
    pub(super) dead: Vec<SessionId>,
    /// How far the store's clock has jumped ahead. That much history is not old.
    stepped: SignedDuration,
    /// When the index entries of the declarations are next seen to.
    next_entering: Moment,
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
    pub(super) fn on_tidied(&mut self, tidied: Result<()>) {
        self.tidying.in_flight = false;
        if let Err(error) = tidied {
            self.tidying.next_entering = Moment::ZERO;
            tracing::warn!("cannot prune: {error}");
        }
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
        let prunes = now >= self.tidying.next_prune;
        if self.tidying.in_flight || (!prunes && self.tidying.dead.is_empty()) {
            return;
        }
        self.tidying.in_flight = true;
        if prunes {
            self.tidying.next_prune = now + self.settings.prune_interval();
        }
        let jumped = self
            .tidying
            .stepped
            .max(SignedDuration::ZERO)
            .unsigned_abs();
        let (store, time) = (self.store.clone(), earlier(self.now(), jumped));
        let retention = prunes.then_some(self.settings.retention);
        let dead = std::mem::take(&mut self.tidying.dead);
        // A declaration can be held back for longer than its entry lives.
        let mut entries = Vec::new();
        if prunes && now >= self.tidying.next_entering {
            self.tidying.next_entering = now + recheck::INTERVAL;
            let declared = self.declarations.values();
            entries.extend(declared.filter_map(|ours| subscribers::entry(ours.spec.terms())));
        }
        let tidy = async move { Reply::Tidied(tidy(&store, dead, entries, time, retention).await) };
        self.request(tidy);
    }
}

async fn tidy(
    store: &Store,
    dead: Vec<SessionId>,
    entries: Vec<Name>,
    now: Timestamp,
    retention: Option<Duration>,
) -> Result<()> {
    subscribers::enter(store, &entries).await?;
    for session in dead {
        session::publish(store, session, None).await?;
    }
    let Some(retention) = retention else {
        return Ok(());
    };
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
