//! A node's chores, none of which a firing waits for.

mod burials;
mod handovers;
mod recheck;
mod sweep;
mod tidy;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::calls::Calls;
use super::jobs::Jobs;
use super::membership::{News, PeerChange};
use super::roster::Roster;
use super::settings::Settings;
use super::shutdown::LAST_WORDS;
use super::store_clock::Now;
use crate::cluster::members::Manifest;
use crate::cluster::{deaths, session};
use crate::host::Moment;
use crate::job::{Record, SessionId};
use crate::store::Head;
use crate::{Error, Name, Result, Store};
use burials::Burials;
use handovers::Handovers;
use recheck::Rechecks;
use sweep::{Quarry, Sweep};
use tidy::{Tidied, Tidying};

/// A chore's call that has ended.
pub(super) enum Done {
    /// With whether it also ended the deaths on record under this node's name.
    Burials(bool, Result<()>),
    Handovers(BTreeSet<Name>, Result<()>),
    /// The page after this name.
    Sweep(Quarry, Name, Result<Vec<(Name, Head)>>),
    Tidying(Tidied),
}

pub(super) struct Janitor {
    burials: Burials,
    handovers: Handovers,
    tidying: Tidying,
    dependents: Sweep,
    /// `None` for the memory store: nothing happens to that behind the node's back.
    vigil: Option<Vigil>,
}

struct Vigil {
    rechecks: Rechecks,
    stranded: Sweep,
    /// Until then a node that turns out to be dead may have left its share of `stranded` undone.
    unsure_until: Moment,
    lease: std::time::Duration,
}

impl Vigil {
    fn on_step_back(&mut self, roster: &Roster, now: Moment) {
        if !roster.open_routes().is_empty() {
            self.stranded.restart();
            self.unsure_until = now + self.lease * 4;
        }
    }
}

impl Janitor {
    pub(super) fn new(settings: &Settings, is_private: bool, now: Moment) -> Self {
        let mut janitor = Self {
            burials: Burials::default(),
            handovers: Handovers::new(settings.poll_interval()),
            tidying: Tidying::new(settings.clone(), is_private, now),
            dependents: Sweep::new(Quarry::Dependents),
            vigil: (!is_private).then(|| Vigil {
                rechecks: Rechecks::new(settings.lease, now),
                stranded: Sweep::new(Quarry::Stranded),
                unsure_until: Moment::ZERO,
                lease: settings.lease,
            }),
        };
        janitor.on_joined(now);
        janitor
    }

    fn on_joined(&mut self, now: Moment) {
        self.dependents.request();
        if let Some(vigil) = &mut self.vigil {
            self.burials.on_join(now, vigil.lease);
            vigil.rechecks.all_after_a_lease(now);
        }
    }

    /// Runs that are on record for a time to come show a step back that no node may have seen.
    pub(super) async fn look_for_step_back(
        &mut self,
        store: &Store,
        roster: &Roster,
        horizon: Timestamp,
    ) -> Result<()> {
        if let Some(vigil) = self
            .vigil
            .as_mut()
            .filter(|_| !roster.open_routes().is_empty())
            && sweep::has_runs_after(store, horizon).await?
        {
            vigil.on_step_back(roster, store.host().now());
        }
        Ok(())
    }

    pub(super) fn on_new_session(&mut self, now: Moment) {
        self.on_joined(now);
        self.recheck_soon();
        self.tidying.soon();
    }

    /// A node that leaves must not be taken for dead. `moved` is the session of a worker that has had others.
    pub(super) async fn on_leaving(
        &self,
        store: Store,
        (me, moved): (Manifest, Option<SessionId>),
        now: Timestamp,
    ) {
        let chores = async {
            if let Some(session) = moved {
                // Its last node may have published the manifest again just as that was deleted.
                session::end_earlier(&store, session).await?;
            }
            if self.burials.owes_return() {
                deaths::end(&store, now, |death| death.is_made_good_by(&me)).await?;
            }
            Ok::<_, Error>(())
        };
        // If this fails, the death lapses by itself.
        tokio::time::timeout(LAST_WORDS, chores).await.ok();
    }

    /// `added` names the one job that is new, if no other has changed.
    pub(super) fn on_declared(&mut self, added: Option<&Name>, now: Moment) {
        match (&mut self.vigil, added) {
            (Some(vigil), Some(name)) => vigil.rechecks.one_after_a_lease(name.clone(), now),
            (Some(vigil), None) => vigil.rechecks.all_after_a_lease(now),
            (None, _) => {}
        }
    }

    /// The node may have jobs now that no poll shows: dependents, and those that others have parked.
    pub(super) fn on_new_share(&mut self) {
        self.dependents.request();
        self.recheck_soon();
    }

    /// Has the declared jobs read again.
    pub(super) fn recheck_soon(&mut self) {
        (self.vigil.iter_mut()).for_each(|vigil| vigil.rechecks.soon());
    }

    pub(super) fn on_clock_step(&mut self, by: SignedDuration, roster: &Roster, now: Moment) {
        self.tidying.on_clock_step(by, now);
        self.recheck_soon();
        // Until it is renewed, the session may look expired to a client, which would then remove declared jobs.
        self.on_declared(None, now);
        if let Some(vigil) = self.vigil.as_mut().filter(|_| by.is_negative()) {
            vigil.on_step_back(roster, now);
        }
    }

    /// If the poll came `late`, the node may have missed a dependent that has become its own.
    pub(super) fn on_poll(&mut self, news: &mut News, late: bool, now: Moment) {
        self.burials.set(
            std::mem::take(&mut news.dead),
            std::mem::take(&mut news.own_old),
        );
        if news.peers == PeerChange::Departure {
            self.recheck_soon();
        }
        let has_new_owners = news.peers >= PeerChange::Owners;
        if has_new_owners || late {
            self.dependents.request();
        }
        if let Some(vigil) = self
            .vigil
            .as_mut()
            .filter(|vigil| news.peers > PeerChange::None && now < vigil.unsure_until)
        {
            vigil.stranded.request();
        }
    }

    pub(super) fn on_tombstones(
        &mut self,
        heads: Vec<(Name, Head)>,
        calls: &mut Calls,
        now: Timestamp,
    ) {
        self.tidying.clear_tombstones(heads, calls, now);
    }

    pub(super) fn on_deleted(&mut self, record: &Record, now: Timestamp) {
        self.tidying.on_deleted(record, now);
    }

    pub(super) fn set_standing_by(&mut self, name: &Name, stands_by: bool) {
        self.handovers.set(name, stands_by);
    }

    /// The other chores wait until something else wakes the node.
    pub(super) fn next_wake(&self) -> Option<Moment> {
        self.handovers.next_try()
    }

    /// `me` says who this node is. One that is shutting down does no chores but handovers.
    pub(super) fn send(
        &mut self,
        calls: &mut Calls,
        (roster, jobs): (&Roster, &mut Jobs),
        me: Option<impl FnOnce() -> Manifest>,
        now: Now,
    ) {
        self.handovers.send(calls, (roster, jobs), now.moment);
        let Some(me) = me else { return };
        self.tidying.send(calls, roster, now);
        self.burials.send(calls, me, now);
        if let Some(vigil) = &mut self.vigil {
            if vigil.rechecks.work(roster, jobs, now.moment) {
                self.dependents.request();
            }
            vigil.stranded.send(calls, roster, jobs, now.moment);
        }
        self.dependents.send(calls, roster, jobs, now.moment);
    }

    pub(super) fn on_done(
        &mut self,
        done: Done,
        calls: &mut Calls,
        (roster, jobs): (&Roster, &mut Jobs),
        now: Now,
    ) {
        match done {
            Done::Burials(has_returned, buried) => {
                self.burials
                    .on_sent(calls.after_write(buried).is_some() && has_returned);
            }
            Done::Handovers(names, tried) => self.handovers.on_sent(names, tried, jobs, now.moment),
            Done::Sweep(quarry, after, heads) => {
                let sweep = match (quarry, &mut self.vigil) {
                    (Quarry::Stranded, Some(vigil)) => &mut vigil.stranded,
                    _ => &mut self.dependents,
                };
                sweep.on_page(after, calls.after_read(heads), roster, jobs, now.time);
            }
            Done::Tidying(tidied) => self.tidying.on_done(tidied, calls, roster, now),
        }
    }
}
