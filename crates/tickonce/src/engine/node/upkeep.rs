//! A node's chores: its session and manifest, pruning, and rereading its declarations.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::request::Reply;
use super::shutdown::Phase;
use super::{Name, Node};
use crate::engine::cluster::Manifest;
use crate::engine::session::{self, Session};
use crate::engine::subscribers;
use crate::host::Moment;
use crate::job::{SessionId, Spec, Stop, earlier};
use crate::lock::Held;
use crate::store::{Head, documents};
use crate::{Result, Store};

const OLD_SESSIONS: usize = 16;
/// Finds records that were deleted or replaced behind the node's back.
const RECHECK_INTERVAL: Duration = Duration::from_secs(600);
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const PRUNE_BATCH: usize = 1000;
/// A free lock's row keeps its token growing through a step of the clock this large.
const LOCK_MEMORY: Duration = Duration::from_secs(86_400);

#[derive(Default)]
pub(super) struct Upkeep {
    opening: bool,
    /// The last lease that was lost.
    lost: Option<Held>,
    manifest_changed: bool,
    /// Of the last manifest that was sent.
    edition: u64,
    publishing: bool,
    next_publish: Moment,
    tidying: bool,
    clearing: bool,
    next_prune: Moment,
    /// Sessions whose manifests are left over.
    dead: Vec<SessionId>,
    /// How far the store's clock has jumped ahead. That much history is not old.
    stepped: SignedDuration,
    next_recheck: Moment,
    /// A client that did not yet know of this node's declarations may remove one until about then.
    late_recheck: Option<Moment>,
    /// The same for each job that was added since, the earliest first.
    added: VecDeque<(Moment, Name)>,
    /// When the index entries of the declarations are next seen to.
    next_entering: Moment,
    next_clock_check: Moment,
    next_starved_warning: Moment,
}

impl Upkeep {
    pub(super) fn new(now: Moment) -> Self {
        Self {
            manifest_changed: true,
            next_recheck: now + RECHECK_INTERVAL,
            next_entering: now + RECHECK_INTERVAL,
            ..Self::default()
        }
    }

    pub(super) fn republish(&mut self) {
        self.manifest_changed = true;
    }

    pub(super) fn recheck_soon(&mut self) {
        self.next_recheck = Moment::ZERO;
    }

    pub(super) fn on_poll(&mut self, dead: Vec<SessionId>, unpublished: bool) {
        self.dead = dead;
        self.manifest_changed |= unpublished && !self.publishing;
    }

    pub(super) fn on_clock_step(&mut self, by: SignedDuration) {
        self.stepped += by;
        self.next_entering = Moment::ZERO;
        self.recheck_soon();
    }

    pub(super) fn on_clock_check(&mut self, now: Moment) {
        self.next_clock_check = now + CLOCK_CHECK_INTERVAL;
    }

    /// The edition that will show the present declarations, unless one does already.
    pub(super) fn coming_edition(&self) -> Option<u64> {
        (self.manifest_changed || self.publishing)
            .then(|| self.edition + u64::from(self.manifest_changed))
    }

    pub(super) fn is_publishing(&self) -> bool {
        self.publishing
    }
}

impl Node {
    /// A session is never revived: its runs are stopped, and a new one is opened.
    pub(super) fn check_session(&mut self) {
        if let Some(lost) = self.session.take_if(|ours| ours.lease.held().is_lost()) {
            tracing::warn!("this node has lost its lease; stopping its runs");
            self.runner.stop_all(Stop::LeaseLost);
            self.upkeep.lost = Some(lost.lease.held().clone());
            self.old_sessions.push_front(lost.id);
            self.old_sessions.truncate(OLD_SESSIONS);
        }
    }

    pub(super) fn on_session(&mut self, session: Option<Session>) {
        self.upkeep.opening = false;
        self.session = session;
        if self.session.is_some() {
            tracing::info!("this node has a lease again");
            self.upkeep.republish();
            self.upkeep.recheck_soon();
            self.recheck_after_a_lease();
            self.upkeep.next_entering = Moment::ZERO;
            self.upkeep.next_prune = Moment::ZERO;
            // Jobs that were put to rest while there was no session have no timer.
            let names: Vec<Name> = self.slots.keys().cloned().collect();
            names.iter().for_each(|name| self.touch(name));
        }
    }

    pub(super) fn take_manifest(&mut self) -> Option<(SessionId, Manifest)> {
        let session = self.session.as_ref()?.id;
        self.upkeep.manifest_changed = false;
        self.upkeep.edition += 1;
        let routes = self.declarations.values().map(|ours| ours.spec.route);
        let starts = self
            .declarations
            .keys()
            .filter(|name| self.declares_start(name));
        let routes = routes.chain(starts.map(|name| Spec::route_of_start(name)));
        let manifest = Manifest {
            session: Some(session),
            edition: self.upkeep.edition,
            node: self.settings.node.to_string(),
            labels: self.settings.labels.clone(),
            routes: routes.chain(self.open_routes.iter().copied()).collect(),
            lanes: self.lanes.all().cloned().collect(),
            draining: self.phase != Phase::Working,
        };
        Some((session, manifest))
    }

    pub(super) fn on_published(&mut self, published: bool) {
        self.upkeep.publishing = false;
        self.upkeep.manifest_changed |= !published;
    }

    pub(super) fn on_tidied(&mut self, tidied: Result<()>) {
        self.upkeep.tidying = false;
        if let Err(error) = tidied {
            self.upkeep.next_entering = Moment::ZERO;
            tracing::warn!("cannot prune: {error}");
        }
    }

    /// Apart from the pruning, which can take long: until they are gone they take up room in every poll.
    pub(super) fn clear_tombstones(&mut self, heads: Vec<(Name, Head)>) {
        let now = self.now();
        let over = heads.into_iter().filter(|(_, head)| head.wake <= Some(now));
        let over: Vec<_> = over.map(|(name, head)| (name, head.version)).collect();
        if over.is_empty() || std::mem::replace(&mut self.upkeep.clearing, true) {
            return;
        }
        let store = self.store.clone();
        self.request(async move { Reply::Cleared(store.clear_tombstones(&over).await) });
    }

    pub(super) fn on_cleared(&mut self, cleared: Result<()>) {
        self.upkeep.clearing = false;
        self.after_write(cleared);
    }

    /// With no polls to show the clock of a local store, an empty load does.
    fn next_clock_check(&self) -> Option<Moment> {
        let needed = self.store.is_local() && !self.host.is_virtual() && !self.loading;
        needed.then_some(self.upkeep.next_clock_check)
    }

    pub(super) fn wants_clock_check(&self) -> bool {
        (self.next_clock_check()).is_some_and(|at| at <= self.host.now())
    }

    /// At most once a poll, so that adding many jobs one by one stays cheap.
    fn next_publish(&self) -> Option<Moment> {
        let upkeep = &self.upkeep;
        let wanted = upkeep.manifest_changed && !upkeep.publishing && self.session.is_some();
        wanted.then(|| match self.phase {
            Phase::Working => upkeep.next_publish.max(self.writes.until),
            _ => self.writes.until,
        })
    }

    /// The other chores wait until something else wakes the node.
    pub(super) fn next_upkeep(&self) -> Option<Moment> {
        let wakes = [self.next_publish(), self.next_clock_check()];
        wakes.into_iter().flatten().min()
    }

    pub(super) fn send_upkeep(&mut self) {
        let now = self.host.now();
        let wants_session = self.session.is_none() && self.phase == Phase::Working;
        // To a job that runs on every node, a new session is another node, whose runs do not wait for these.
        let in_grace =
            |lost: &Held| !lost.expires_in().is_zero() && self.runner.runs().next().is_some();
        if wants_session
            && !self.upkeep.opening
            && !self.upkeep.lost.as_ref().is_some_and(in_grace)
            && now >= self.writes.until
        {
            self.upkeep.opening = true;
            let (store, settings) = (self.store.clone(), self.settings.clone());
            let open = async move { Reply::Opened(Session::open(&store, &settings).await) };
            self.request(open);
        }
        if self.next_publish().is_some_and(|at| at <= now)
            && let Some((id, manifest)) = self.take_manifest()
        {
            self.upkeep.publishing = true;
            self.upkeep.next_publish = now + self.settings.poll_interval();
            let store = self.store.clone();
            self.request(async move {
                Reply::Published(session::publish(&store, id, Some(manifest)).await)
            });
        }
        if self.phase == Phase::Working {
            self.send_tidy(now);
            self.recheck(now);
            self.warn_if_starved(now);
        }
    }

    pub(super) fn recheck_after_a_lease(&mut self) {
        let time = self.host.now() + self.settings.lease;
        self.upkeep.late_recheck = (!self.store.is_local()).then_some(time);
    }

    pub(super) fn recheck_added_after_a_lease(&mut self, name: Name) {
        if !self.store.is_local() {
            let time = self.host.now() + self.settings.lease;
            self.upkeep.added.push_back((time, name));
        }
    }

    fn recheck(&mut self, now: Moment) {
        while let Some((_, name)) = self.upkeep.added.pop_front_if(|added| added.0 <= now) {
            if self.declarations.contains_key(&name) {
                self.reload(&name);
            }
        }
        let late = self.upkeep.late_recheck.take_if(|time| now >= *time);
        if late.is_some() || now >= self.upkeep.next_recheck {
            // Nothing happens to a local store behind the node's back.
            self.upkeep.next_recheck = match self.store.is_local() {
                true => Moment::MAX,
                false => now + RECHECK_INTERVAL,
            };
            let names: Vec<Name> = self.declarations.keys().cloned().collect();
            names.iter().for_each(|name| self.reload(name));
        }
        self.send_load();
    }

    fn warn_if_starved(&mut self, now: Moment) {
        const PATIENCE: Duration = Duration::from_secs(5);
        const REMINDER: Duration = Duration::from_secs(60);
        let next = &mut self.upkeep.next_starved_warning;
        if self.starved.is_empty() {
            *next = (*next).max(now + PATIENCE);
        } else if now >= *next && self.runner.free() == 0 {
            *next = now + REMINDER;
            let (workers, jobs) = (self.settings.workers, self.starved.len());
            tracing::warn!("all {workers} workers are busy, and {jobs} due jobs wait for one");
        }
    }

    fn send_tidy(&mut self, now: Moment) {
        let prunes = now >= self.upkeep.next_prune;
        if self.upkeep.tidying || (!prunes && self.upkeep.dead.is_empty()) {
            return;
        }
        self.upkeep.tidying = true;
        if prunes {
            self.upkeep.next_prune = now + self.settings.prune_interval();
        }
        let jumped = self.upkeep.stepped.max(SignedDuration::ZERO).unsigned_abs();
        let (store, time) = (self.store.clone(), earlier(self.now(), jumped));
        let retention = prunes.then_some(self.settings.retention);
        let dead = std::mem::take(&mut self.upkeep.dead);
        // A declaration can be held back for longer than its entry lives.
        let mut entries = Vec::new();
        if prunes && now >= self.upkeep.next_entering {
            self.upkeep.next_entering = now + RECHECK_INTERVAL;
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
