//! Keeps this node's manifest in the store up to date.
//!
//! One write is on its way at a time, and each edition is higher than the last.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::brake::Brake;
use super::calls::{Calls, REMINDER, Reply};
use super::membership::Membership;
use super::parents::Parents;
use super::roster::Roster;
use super::settings::Settings;
use super::shutdown::Phase;
use super::store_clock::StoreClock;
use crate::cluster::members::Manifest;
use crate::cluster::session;
use crate::host::Moment;
use crate::job::{DeclaredBy, SessionId};
use crate::store::Version;
use crate::{Lane, Name};

/// How long due jobs wait for a worker before the node says so.
const SATURATED_AFTER: Duration = Duration::from_secs(5);
/// The pause after a manifest grows with it, so that adding jobs one by one costs the same for each.
const PAUSE_FOR_EACH_ROUTE: Duration = Duration::from_micros(5);

pub(super) struct Publisher {
    settings: Settings,
    lanes: Vec<Lane>,
    /// Tells this node's sessions from those of others with its name.
    process: u64,
    /// When the session was opened.
    joined: Moment,
    /// The session and edition of the last manifest that was sent, and of the next.
    last: DeclaredBy,
    next: DeclaredBy,
    is_outdated: bool,
    is_sending: bool,
    /// It sends nothing more.
    is_silent: bool,
    next_send: Moment,
    /// Since when due jobs have waited, with no worker free.
    starved_since: Option<Moment>,
    next_warning: Moment,
    saturated: bool,
    held_by: Option<Version>,
    starved_handlers: BTreeMap<Name, Timestamp>,
    write_fault: Option<Arc<str>>,
    refused_reload: Option<(Timestamp, Arc<str>)>,
    difference: Option<(Timestamp, Arc<str>)>,
}

impl Publisher {
    pub(super) fn new(
        settings: Settings,
        lanes: Vec<Lane>,
        process: u64,
        session: SessionId,
        joined: Moment,
    ) -> Self {
        // A worker is one process in all its sessions, and each later session's editions are higher.
        let (process, edition) = settings.worker.as_ref().map_or((process, 0), |relay| {
            (relay.session.worker, u64::from(relay.session.number) << 32)
        });
        Self {
            settings,
            lanes,
            process,
            joined,
            last: (session, edition).into(),
            next: (session, edition + 1).into(),
            is_outdated: true,
            is_sending: false,
            is_silent: false,
            next_send: Moment::ZERO,
            starved_since: None,
            next_warning: Moment::ZERO,
            saturated: false,
            held_by: None,
            starved_handlers: BTreeMap::new(),
            write_fault: None,
            refused_reload: None,
            difference: None,
        }
    }

    pub(super) fn republish(&mut self) {
        self.is_outdated = true;
    }

    pub(super) fn fall_silent(&mut self) {
        self.is_silent = true;
    }

    pub(super) fn on_new_session(&mut self, session: SessionId, now: Moment) {
        self.next = (session, self.next.1).into();
        (self.joined, self.is_outdated) = (now, true);
    }

    /// A poll has not found the manifest.
    pub(super) fn on_missing(&mut self) {
        self.is_outdated |= !self.is_sending;
    }

    pub(super) fn set_refused_reload(&mut self, refusal: Option<(Timestamp, Arc<str>)>) {
        self.is_outdated |= refusal != self.refused_reload;
        self.refused_reload = refusal;
    }

    pub(super) fn set_difference(&mut self, difference: Option<(Timestamp, Arc<str>)>) {
        self.is_outdated |= difference != self.difference;
        self.difference = difference;
    }

    pub(super) fn set_held_by(&mut self, orders: Option<Version>) {
        self.is_outdated |= orders != self.held_by;
        self.held_by = orders;
    }

    pub(super) fn set_starved_handlers(&mut self, handlers: BTreeMap<Name, Timestamp>) {
        self.is_outdated |= handlers != self.starved_handlers;
        self.starved_handlers = handlers;
    }

    /// Has the manifest say why this node does not start what is due. `starved`
    /// is how many jobs wait while no worker is free.
    pub(super) fn set_health(
        &mut self,
        starved: usize,
        write_fault: Option<Arc<str>>,
        now: Moment,
    ) {
        self.starved_since = (starved > 0).then(|| self.starved_since.unwrap_or(now));
        let saturated = (self.starved_since).is_some_and(|since| now >= since + SATURATED_AFTER);
        if saturated && now >= self.next_warning {
            self.next_warning = now + REMINDER;
            let workers = self.settings.workers;
            tracing::warn!("all {workers} workers are busy, and {starved} due jobs wait for one");
        }
        if (saturated, write_fault.is_some()) != (self.saturated, self.write_fault.is_some()) {
            (self.saturated, self.write_fault, self.is_outdated) = (saturated, write_fault, true);
        }
    }

    /// The edition that will show the present declarations, unless one does already.
    pub(super) fn coming_edition(&self) -> Option<&DeclaredBy> {
        (self.is_outdated.then_some(&self.next)).or(self.is_sending.then_some(&self.last))
    }

    pub(super) fn is_sending(&self) -> bool {
        self.is_sending
    }

    /// The part of the manifest that says who this node is.
    pub(super) fn introduction(&self, clock: &StoreClock) -> Manifest {
        Manifest {
            node: self.settings.node.to_string(),
            process: Some(self.process),
            is_worker: self.settings.worker.is_some(),
            joined: clock.time_at(self.joined),
            lease: self.settings.lease,
            ..Manifest::default()
        }
    }

    pub(super) fn next_edition(
        &mut self,
        (roster, parents, clock): (&Roster, &Parents, &StoreClock),
    ) -> Manifest {
        let (session, edition) = *self.next;
        self.last = std::mem::replace(&mut self.next, (session, edition + 1).into());
        self.is_outdated = false;
        Manifest {
            session: Some(session),
            edition,
            labels: self.settings.labels.clone(),
            routes: Vec::from_iter(roster.routes()).into(),
            parents: parents.fingerprints().collect(),
            dependents: roster.dependents_digest(),
            lanes: self.lanes.clone(),
            handlers: roster.task_handlers().clone(),
            starved_handlers: self.starved_handlers.clone(),
            draining: !roster.declares(),
            drained: roster.brake() == Brake::Drained,
            held_by: self.held_by,
            saturated: self.saturated,
            refused_reload: self.refused_reload.clone(),
            difference: self.difference.clone(),
            write_fault: self.write_fault.clone(),
            ..self.introduction(clock)
        }
    }

    fn next_send(&self, membership: &Membership, calls: &Calls) -> Option<Moment> {
        let is_wanted =
            self.is_outdated && !self.is_sending && !self.is_silent && membership.id().is_some();
        is_wanted.then(|| match membership.phase {
            Phase::Working => self.next_send.max(calls.next_write()),
            _ => calls.next_write(),
        })
    }

    pub(super) fn next_wake(&self, membership: &Membership, calls: &Calls) -> Option<Moment> {
        let starved = self.starved_since.filter(|_| !self.saturated);
        let saturates = starved.map(|since| since + SATURATED_AFTER);
        self.next_send(membership, calls)
            .into_iter()
            .chain(saturates)
            .min()
    }

    /// Says whether it has sent a manifest.
    pub(super) fn send(
        &mut self,
        calls: &mut Calls,
        membership: &Membership,
        sources: (&Roster, &Parents, &StoreClock),
        now: Moment,
    ) -> bool {
        let is_due = self
            .next_send(membership, calls)
            .is_some_and(|at| at <= now);
        let Some(id) = membership.id().filter(|_| is_due) else {
            return false;
        };
        let manifest = self.next_edition(sources);
        let pause = PAUSE_FOR_EACH_ROUTE * manifest.routes.len() as u32;
        (self.is_sending, self.next_send) = (true, now + pause.max(self.settings.poll_interval()));
        calls.spawn(|store| async move {
            Reply::Manifest(session::publish(&store, id, Some(manifest)).await)
        });
        true
    }

    pub(super) fn on_sent(&mut self, is_stored: bool) {
        self.is_sending = false;
        self.is_outdated |= !is_stored;
    }
}
