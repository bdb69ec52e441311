//! A node's chores: its session and its manifest, and when the others are due.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::request::Reply;
use super::shutdown::Phase;
use super::{Name, Node};
use crate::cluster::members::Manifest;
use crate::cluster::session::{self, Session};
use crate::host::Moment;
use crate::job::{Event, SessionId, Spec, Stop};
use crate::lock::Held;

const OLD_SESSIONS: usize = 16;
/// How long due jobs wait for a worker before the node says so.
const SATURATED_AFTER: Duration = Duration::from_secs(5);
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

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
    next_clock_check: Moment,
    /// Tells this node's sessions from those of others with its name.
    process: u64,
    /// When the session was opened.
    joined: Moment,
    /// Since when due jobs have waited, with no worker free.
    starved_since: Option<Moment>,
    next_starved_warning: Moment,
    /// As the manifest has them.
    saturated: bool,
    write_fault: Option<Arc<str>>,
    refused_reload: Option<(Timestamp, Arc<str>)>,
}

impl Upkeep {
    pub(super) fn new(process: u64, joined: Moment) -> Self {
        Self {
            process,
            joined,
            manifest_changed: true,
            ..Self::default()
        }
    }

    pub(super) fn republish(&mut self) {
        self.manifest_changed = true;
    }

    pub(super) fn set_refused_reload(&mut self, refusal: Option<(Timestamp, Arc<str>)>) {
        self.manifest_changed |= refusal != self.refused_reload;
        self.refused_reload = refusal;
    }

    pub(super) fn on_poll(&mut self, unpublished: bool) {
        self.manifest_changed |= unpublished && !self.publishing;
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
            self.runner.stop_all(Stop::LeaseLost);
            let cause = lost.lease.held().cause_of_loss().unwrap_or_default();
            tracing::warn!("this node has lost its lease; stopping its runs: {cause}");
            self.upkeep.lost = Some(lost.lease.held().clone());
            self.old_sessions.push_front(lost.id);
            self.old_sessions.truncate(OLD_SESSIONS);
        }
    }

    pub(super) fn on_session(&mut self, session: Option<Session>) {
        self.upkeep.opening = false;
        self.session = session;
        if let Some(session) = self.session.as_ref().map(|session| session.id) {
            tracing::info!("this node has a lease again");
            self.upkeep.joined = self.host.now();
            self.burials.on_join(self.host.now(), self.settings.lease);
            // Or the others would give them up with the old session.
            let carrying_on = self.runner.runs().filter(|cx| cx.held().is_none());
            let carrying_on: Vec<(Name, u64)> = carrying_on
                .map(|cx| (cx.job().into(), cx.claim()))
                .collect();
            for (name, token) in carrying_on {
                self.push(&name, Event::Adopt { token, session });
            }
            self.upkeep.republish();
            self.rechecks.soon();
            self.become_wary();
            self.recheck_after_a_lease();
            self.tidying.soon();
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
            labels: self.settings.labels.clone(),
            routes: routes.chain(self.open_routes.iter().copied()).collect(),
            lanes: self.lanes.all().cloned().collect(),
            draining: self.phase != Phase::Working,
            saturated: self.upkeep.saturated,
            refused_reload: self.upkeep.refused_reload.clone(),
            write_fault: self.upkeep.write_fault.clone(),
            ..self.introduction()
        };
        Some((session, manifest))
    }

    /// The part of the manifest that says who this node is.
    pub(super) fn introduction(&self) -> Manifest {
        Manifest {
            node: self.settings.node.to_string(),
            process: Some(self.upkeep.process),
            joined: self.clock.time_at(self.upkeep.joined),
            lease: self.settings.lease,
            ..Manifest::default()
        }
    }

    pub(super) fn on_published(&mut self, published: bool) {
        self.upkeep.publishing = false;
        self.upkeep.manifest_changed |= !published;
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
        let starved = self.upkeep.starved_since.filter(|_| !self.upkeep.saturated);
        let wakes = [
            self.next_publish(),
            self.next_clock_check(),
            starved.map(|since| since + SATURATED_AFTER),
        ];
        wakes.into_iter().flatten().min()
    }

    pub(super) fn send_upkeep(&mut self) {
        let now = self.host.now();
        self.watch_own_state(now);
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
            let (store, lease) = (self.store.clone(), self.settings.lease);
            let open = async move { Reply::Opened(Session::open(&store, lease).await) };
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
        self.send_lost_writes(now);
        if self.phase == Phase::Working {
            self.send_tidy(now);
            self.send_burials(now);
            self.recheck(now);
        }
    }

    /// Has the manifest say why this node does not start what is due.
    fn watch_own_state(&mut self, now: Moment) {
        const REMINDER: Duration = Duration::from_secs(60);
        let is_wanted = !self.starved.is_empty() || self.lanes.has_runs_to_start();
        let upkeep = &mut self.upkeep;
        let since = upkeep.starved_since.unwrap_or(now);
        upkeep.starved_since = (is_wanted && self.runner.free() == 0).then_some(since);
        let saturated = (upkeep.starved_since).is_some_and(|since| now >= since + SATURATED_AFTER);
        if saturated && now >= upkeep.next_starved_warning {
            upkeep.next_starved_warning = now + REMINDER;
            let (workers, jobs) = (self.settings.workers, self.starved.len().max(1));
            tracing::warn!("all {workers} workers are busy, and {jobs} due jobs wait for one");
        }
        let fault = self.pulse.write_fault().map(|(_, cause)| cause);
        if (saturated, fault.is_some()) != (upkeep.saturated, upkeep.write_fault.is_some()) {
            (upkeep.saturated, upkeep.write_fault) = (saturated, fault);
            upkeep.republish();
        }
    }
}
