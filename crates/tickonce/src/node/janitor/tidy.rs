//! Deletes what is over: old runs, free locks and tombstones.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{Done, recheck};
use crate::cluster::retention::{self, Expired, ExpiredJobs, InUse, PRUNE_BATCH, Scope};
use crate::cluster::unmarked;
use crate::host::Moment;
use crate::job::{Record, earlier};
use crate::node::calls::{Calls, REMINDER, Reply};
use crate::node::roster::Roster;
use crate::node::settings::Settings;
use crate::node::store_clock::Now;
use crate::store::subscribers;
use crate::store::{Head, LOCK_MEMORY, documents, tombstone};
use crate::{Error, Name, Result, Store};

/// A pass over the jobs is followed by a rest this many times as long as it took.
const REST_AFTER_PASS: u32 = 20;

pub(in crate::node) enum Tidied {
    /// With the retentions in use.
    Round(Result<InUse>),
    /// A pass over the jobs, and how long it took.
    Pass(Result<()>, Duration),
    Tombstones(Result<()>),
}

impl From<Tidied> for Reply {
    fn from(tidied: Tidied) -> Self {
        Self::Chore(Done::Tidying(tidied))
    }
}

/// What a round needs to prune.
struct Pruning {
    /// The store's time, less its steps ahead.
    now: Timestamp,
    /// Tasks' tombstones that have ended by this time are deleted.
    tombstones: Timestamp,
    /// This node's retention, and now and then those of its declarations.
    retentions: BTreeSet<Duration>,
    expired: Vec<Expired>,
    /// No round has succeeded yet.
    is_first: bool,
}

pub(super) struct Tidying {
    settings: Settings,
    /// The memory store forgets an added job early, but its runs stay for the node's retention.
    forgets_early: bool,
    is_in_round: bool,
    has_had_round: bool,
    is_clearing: bool,
    next_round: Moment,
    /// How far the store's clock has jumped ahead. That much history is not old.
    stepped: SignedDuration,
    /// When it last did, or the node joined.
    steady_since: Moment,
    /// When the declarations' retentions are next listed, and their entries in the index renewed.
    next_listing: Moment,
    next_entering: Moment,
    /// No pass over the jobs begins before this. `Moment::MAX` while one is under way.
    next_pass: Moment,
    expired: ExpiredJobs,
    next_warning: Moment,
}

impl Tidying {
    pub(super) fn new(settings: Settings, is_private: bool, now: Moment) -> Self {
        Self {
            settings,
            forgets_early: is_private,
            is_in_round: false,
            has_had_round: false,
            is_clearing: false,
            next_round: Moment::ZERO,
            stepped: SignedDuration::ZERO,
            steady_since: now,
            next_listing: now + recheck::SHORTEST_INTERVAL,
            next_entering: now + recheck::SHORTEST_INTERVAL,
            next_pass: Moment::ZERO,
            expired: ExpiredJobs::default(),
            next_warning: Moment::ZERO,
        }
    }

    pub(super) fn soon(&mut self) {
        self.next_round = Moment::ZERO;
        self.renew_with_next_round();
    }

    fn renew_with_next_round(&mut self) {
        (self.next_listing, self.next_entering) = (Moment::ZERO, Moment::ZERO);
    }

    pub(super) fn on_clock_step(&mut self, by: SignedDuration, now: Moment) {
        self.stepped += by;
        if by.is_positive() {
            self.steady_since = now;
        }
        self.renew_with_next_round();
    }

    /// No pass will find this job any more. If it has expired, its runs go with the next round.
    pub(super) fn on_deleted(&mut self, record: &Record, now: Timestamp) {
        let terms = record.terms();
        let is_early = self.forgets_early
            && terms.retention.is_none()
            && (terms.forget_after).is_some_and(|keep| keep < self.settings.retention);
        if !is_early && Expired::of(record, now).is_some_and(|job| self.expired.push(job)) {
            self.next_round = Moment::ZERO;
        }
    }

    /// The time by which the age of history is judged.
    fn pruning_time(&self, now: Timestamp) -> Timestamp {
        earlier(now, self.stepped.max(SignedDuration::ZERO).unsigned_abs())
    }

    /// Apart from the pruning, which can take long: until they are gone they take up room in every poll.
    pub(super) fn clear_tombstones(
        &mut self,
        heads: Vec<(Name, Head)>,
        calls: &mut Calls,
        now: Timestamp,
    ) {
        let over = heads.into_iter().filter(|(_, head)| head.wake <= Some(now));
        let over: Vec<_> = over.map(|(name, head)| (name, head.version)).collect();
        if !over.is_empty() && !std::mem::replace(&mut self.is_clearing, true) {
            calls.spawn(|store| async move {
                Tidied::Tombstones(store.clear_tombstones(&over).await).into()
            });
        }
    }

    pub(super) fn send(&mut self, calls: &mut Calls, roster: &Roster, now: Now) {
        if self.is_in_round || now.moment < self.next_round {
            return;
        }
        (self.is_in_round, self.next_round) = (true, now.moment + self.settings.prune_interval());
        // A declaration can be held back for longer than what is listed for it lives.
        let declared = || roster.declarations().map(|ours| ours.spec.terms());
        let (mut entries, mut retentions) = (Vec::new(), BTreeSet::from([self.settings.retention]));
        if now.moment >= self.next_listing {
            self.next_listing = now.moment + recheck::SHORTEST_INTERVAL;
            retentions.extend(declared().filter_map(|job| job.retention));
        }
        if now.moment >= self.next_entering {
            entries.extend(declared().flat_map(subscribers::entries));
            self.next_entering = now.moment + recheck::interval(entries.len());
        }
        let time = self.pruning_time(now.time);
        let pruning = Pruning {
            now: time,
            tombstones: tombstone::ended_by(time, now.moment.saturating_sub(self.steady_since)),
            retentions,
            expired: self.expired.take_due(time),
            is_first: !self.has_had_round,
        };
        calls.spawn(
            |store| async move { Tidied::Round(tidy(&store, entries, pruning).await).into() },
        );
    }

    pub(super) fn on_done(&mut self, tidied: Tidied, calls: &mut Calls, roster: &Roster, now: Now) {
        match tidied {
            Tidied::Round(round) => {
                self.is_in_round = false;
                self.has_had_round |= round.is_ok();
                match round {
                    Ok(in_use) if in_use.differ() => {
                        self.send_pass(in_use.longest(), calls, roster, now)
                    }
                    Ok(_) => {}
                    Err(error) => {
                        self.renew_with_next_round();
                        self.warn(&error, now.moment);
                    }
                }
            }
            Tidied::Pass(pass, took) => {
                self.next_pass = now.moment + took * REST_AFTER_PASS;
                pass.unwrap_or_else(|error| self.warn(&error, now.moment));
            }
            Tidied::Tombstones(cleared) => {
                self.is_clearing = false;
                calls.after_write(cleared);
            }
        }
    }

    fn warn(&mut self, error: &Error, now: Moment) {
        if now >= self.next_warning {
            self.next_warning = now + REMINDER;
            tracing::warn!("cannot prune: {error}");
        }
    }

    /// Apart from the rounds, which it would hold up when there are many jobs.
    fn send_pass(&mut self, longest: Duration, calls: &mut Calls, roster: &Roster, now: Now) {
        if now.moment < self.next_pass || roster.me().is_none() {
            return;
        }
        self.next_pass = Moment::MAX;
        let declared = roster
            .declarations()
            .map(|ours| (ours.name().clone(), ours.spec.route));
        let scope = Scope {
            retention: self.settings.retention,
            node: self.settings.node.clone(),
            labels: self.settings.labels.clone(),
            declared: declared.collect(),
            open_routes: roster.open_routes().to_vec(),
        };
        let time = self.pruning_time(now.time);
        calls.spawn(|store| async move {
            let pass = retention::pass(&store, &scope, time, longest).await;
            Tidied::Pass(pass, store.host().now() - now.moment).into()
        });
    }
}

async fn tidy(store: &Store, entries: Vec<Name>, pruning: Pruning) -> Result<InUse> {
    subscribers::enter(store, &entries).await?;
    let Pruning {
        now,
        tombstones,
        retentions,
        expired,
        is_first,
    } = pruning;
    // Read after `now` was taken, so a retention that it lacks has no run that is old by then.
    let (in_use, refreshed) = retention::refresh(store, &retentions).await?;
    prune_all(store, (now, tombstones), in_use.longest()).await?;
    retention::prune_expired(store, &expired, now, in_use.longest()).await?;
    if is_first {
        unmarked::note(store).await?;
    }
    refreshed.map(|()| in_use)
}

/// Deletes what is older than `retention`, whoever it belongs to, and what has expired.
async fn prune_all(
    store: &Store,
    (now, tombstones): (Timestamp, Timestamp),
    retention: Duration,
) -> Result<()> {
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
        let tasks = store.clear_task_tombstones(tombstones, PRUNE_BATCH).await?;
        if runs.max(locks).max(documents).max(entries).max(tasks) < PRUNE_BATCH {
            return Ok(());
        }
        // Resting as long as a batch took leaves the store to the firings.
        tokio::time::sleep(store.host().now() - began).await;
    }
}
