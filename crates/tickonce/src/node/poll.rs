//! Finds out what the other nodes have done, and what is due soon.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::parents::{self, Parents};
use super::request::{Reply, sampled};
use super::slot::Place;
use super::{Name, Node};
use crate::Result;
use crate::cluster::members::Manifest;
use crate::cluster::session;
use crate::host::Moment;
use crate::job::{Record, SessionId, Spec, earlier, later};
use crate::limits::POLLED_HEADS;
use crate::node::store_clock::Sample;
use crate::store::{Flag, Head, Kind, Version};

/// How far ahead a poll looks.
const HORIZON: Duration = Duration::from_secs(2);
/// After a step of the clock, owners need this long to move their cursors. No job is taken from them meanwhile.
const SETTLING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Polls {
    /// Polls are numbered, to tell whether one is newer than what a slot knows.
    pub(super) sent: u64,
    pub(super) answered: u64,
    pub(super) in_flight: bool,
    next: Moment,
    /// The sessions' expiries in the last poll.
    sessions: BTreeMap<SessionId, Timestamp>,
    /// This node's session, if the last poll showed its manifest.
    published: Option<SessionId>,
    /// When the store's clock last stepped.
    stepped: Option<Moment>,

    /// A local store is polled only on request, or when someone else has written.
    wanted: bool,
    pub(super) own_writes: u64,
    other_writes: u64,
}

impl Polls {
    pub(super) fn want(&mut self) {
        self.wanted = true;
    }

    pub(super) fn hurry(&mut self) {
        (self.wanted, self.next) = (true, Moment::ZERO);
    }

    pub(super) fn on_clock_step(&mut self, at: Moment) {
        self.stepped = Some(at);
    }

    pub(super) fn has_seen_step(&self) -> bool {
        self.stepped.is_some()
    }

    fn has_stepped_within(&self, time: Duration, now: Moment) -> bool {
        self.stepped.is_some_and(|at| now < at + time)
    }
}

pub(super) struct Poll {
    number: u64,
    /// Runs' sessions that were known before it was sent.
    referenced: BTreeSet<SessionId>,
    sessions: BTreeMap<SessionId, Timestamp>,
    /// From before the sessions were listed to after the manifests were.
    listing: Sample,
    versions: BTreeMap<SessionId, Version>,
    manifests: BTreeMap<SessionId, (Version, Manifest)>,
    sample: Sample,
    /// Every record that wakes before this is in `heads`.
    until: Timestamp,
    heads: Vec<(Name, Head)>,
    parents: Parents,
}

impl Node {
    pub(super) fn horizon(&self, now: Timestamp) -> Timestamp {
        match self.store.is_local() {
            true => Timestamp::MAX,
            false => later(now, HORIZON),
        }
    }

    fn other_writes(&self) -> Option<u64> {
        let writes = *self.store.backend().writes.as_ref()?.borrow();
        Some(writes.saturating_sub(self.polls.own_writes))
    }

    pub(super) fn next_poll(&self) -> Option<Moment> {
        let polls = &self.polls;
        let news = self.other_writes().is_none_or(|n| n > polls.other_writes);
        ((news || polls.wanted) && !polls.in_flight).then(|| polls.next.max(self.reads.until))
    }

    pub(super) fn send_poll(&mut self) {
        if self.next_poll().is_some_and(|at| at <= self.host.now()) {
            self.polls.in_flight = true;
            let poll = self.poll();
            self.request(async { Reply::Polled(poll.await) });
        }
    }

    pub(super) fn poll(&mut self) -> impl Future<Output = Result<Poll>> + use<> {
        self.polls.other_writes = self.other_writes().unwrap_or_default();
        self.polls.next = self.host.now() + self.settings.poll_interval();
        self.polls.wanted = false;
        self.polls.sent += 1;

        let (store, number) = (self.store.clone(), self.polls.sent);
        let mut until = self.horizon(self.now());
        let records = self.slots.values().filter_map(|slot| slot.record());
        let referenced = records
            .flat_map(Record::running)
            .filter_map(|run| run.session());
        let referenced = referenced.collect();
        let me = self.session.as_ref().map(|session| session.id);
        let peers = self.cluster.peers.iter();
        let known: BTreeMap<SessionId, Version> = peers.map(|(id, peer)| (*id, peer.0)).collect();

        let mut parents = self.parents_to_read();

        async move {
            let (listing, (sessions, versions)) = sampled(store.host(), async {
                let sessions = session::list(&store).await?;
                let (now, versions) = session::manifests(&store).await?;
                Ok((now, (sessions, versions)))
            })
            .await?;
            let changed = (sessions.keys().copied())
                .filter(|id| Some(*id) != me && versions.get(id) != known.get(id));
            let manifests = session::load(&store, changed).await?;

            let limit = if store.is_local() {
                usize::MAX
            } else {
                POLLED_HEADS
            };
            let heads = store.call(store.jobs().poll(Kind::Job, until, limit));
            let (sample, heads) = sampled(store.host(), heads).await?;
            if heads.len() == limit {
                let wakes = heads.iter().filter_map(|(_, head)| head.wake);
                until = wakes.max().unwrap_or(until);
            }
            parents::read(&store, &mut parents).await?;
            Ok(Poll {
                number,
                referenced,
                sessions,
                listing,
                versions,
                manifests,
                sample,
                until,
                heads,
                parents,
            })
        }
    }

    pub(super) fn on_poll(&mut self, mut poll: Poll) {
        self.polls.answered = poll.number;
        self.observe_clock(poll.sample);
        self.check_own_traces(&poll);
        let peers_changed = self.take_in_sessions(&mut poll);
        if peers_changed {
            self.sweep_for_peers();
        }
        let tombstones = poll.heads.extract_if(.., |(_, head)| head.is_tombstone());
        self.clear_tombstones(tombstones.collect());
        self.take_in_heads(&poll);
        self.review_slots(&poll, peers_changed);
        self.polls.sessions = poll.sessions;
        self.on_parents(poll.parents);
    }

    /// Others delete a node's manifest only once it has lost its lease, and a renewal only puts the expiry off.
    fn check_own_traces(&mut self, poll: &Poll) {
        let session = self.session.as_ref();
        let Some(me) = session
            .filter(|ours| !ours.lease.held().is_lost())
            .map(|ours| ours.id)
        else {
            return;
        };
        // Until it has been renewed again, a session's expiry is by the clock as it was.
        let has_stepped = self
            .polls
            .has_stepped_within(self.settings.lease, self.host.now());
        let is_published = poll.versions.contains_key(&me);
        let published = std::mem::replace(&mut self.polls.published, is_published.then_some(me));
        if published == Some(me) && !is_published {
            self.on_lost_writes(|| crate::Loss::Node);
        } else if poll.sessions.get(&me) < self.polls.sessions.get(&me) && !has_stepped {
            self.become_wary();
        }
    }

    fn take_in_sessions(&mut self, poll: &mut Poll) -> bool {
        let mut known = std::mem::take(&mut poll.referenced);
        known.extend(poll.versions.keys());
        self.reaper.observe(poll.listing, &poll.sessions, known);

        let peers = &mut self.cluster.peers;
        let before: Vec<_> = peers.iter().map(|(id, peer)| (*id, peer.0)).collect();
        peers.append(&mut poll.manifests);
        let me = self.session.as_ref().map(|session| session.id);
        peers.retain(|id, (version, peer)| {
            let ours = Some(*id) == me || self.old_sessions.contains(id);
            let listed = poll.sessions.contains_key(id) && poll.versions.contains_key(id);
            let is_live = listed && !self.reaper.is_dead(*id);
            // One that shuts down changes its manifest first, and then deletes it.
            let is_unchanged = poll.versions.get(id) == Some(version);
            if !(is_live || ours || peer.draining)
                && is_unchanged
                && before.contains(&(*id, *version))
            {
                tracing::warn!(node = peer.node, "another node has stopped answering");
            }
            is_live && !ours
        });
        // A renewal that the store held up can revive a session that its node has given up.
        let is_ghost = |old: &Manifest| peers.values().any(|(_, new)| new.supersedes(old));
        let is_new = peers
            .keys()
            .any(|id| before.iter().all(|known| known.0 != *id));
        let ghosts = peers
            .iter()
            .filter(|(_, (_, peer))| is_new && is_ghost(peer));
        for ghost in Vec::from_iter(ghosts.map(|(id, _)| *id)) {
            peers.remove(&ghost);
        }
        let changed = (peers.iter().map(|(id, peer)| (*id, peer.0))).ne(before.iter().copied());
        if before.iter().any(|(id, _)| !peers.contains_key(id)) {
            self.rechecks.soon();
        }

        let (own, others): (Vec<_>, Vec<_>) = poll
            .versions
            .keys()
            .partition(|id| self.old_sessions.contains(id));
        let dead = others.into_iter().filter(|id| self.reaper.is_dead(*id));
        self.burials.dead = dead.map(|id| (id, self.reaper.last_renewal(id))).collect();
        let unpublished = me.is_some_and(|me| !poll.versions.contains_key(&me));
        // Not before the new manifest is there, or the node would seem to have gone.
        self.burials.own = if unpublished { Vec::new() } else { own };
        self.upkeep.on_poll(unpublished);
        changed
    }

    /// Such a node takes nobody else's jobs. If it is the store that is slow, that would only add conflicts.
    fn is_behind(&self, poll: &Poll) -> bool {
        let late = earlier(poll.sample.time, self.settings.head_start());
        let is_unclaimed = |(name, head): &(Name, Head)| {
            let (route, placed) = Spec::split_route(head.route);
            head.wake.is_some_and(|wake| wake <= late)
                && !head.is_always_awake()
                && !placed
                && !([Flag::Busy, Flag::Waiting, Flag::Done].into_iter())
                    .any(|flag| head.flags.has(flag))
                && self.serves(name, route)
                && self.owner_by_route(name, route) == self.me()
                && self
                    .slots
                    .get(name)
                    .is_some_and(|slot| slot.record().is_some() && !slot.is_held_up())
        };
        self.lacks_workers() || poll.heads.iter().any(is_unclaimed)
    }

    fn take_in_heads(&mut self, poll: &Poll) {
        let (now, is_wary) = (self.now(), self.is_wary());
        let spare =
            !self.polls.has_stepped_within(SETTLING, self.host.now()) && !self.is_behind(poll);
        let mut spare = if spare { self.runner.free() } else { 0 };

        // A locked record stays the longest overdue, and would get the spare workers at every poll.
        let is_held_up = |name| self.slots.get(name).is_some_and(|slot| slot.is_held_up());
        let (held_up, others): (Vec<_>, Vec<_>) =
            poll.heads.iter().partition(|(name, _)| is_held_up(name));

        for (name, head) in others.into_iter().chain(held_up) {
            let (route, placed) = Spec::split_route(head.route);
            let ours = self.declarations.get(name).map(|ours| ours.spec.route);
            let known = self.slots.get(name).and_then(|slot| slot.base());
            let known = known.filter(|(version, _)| *version == head.version);
            // Only the record tells who owns a placed job, so all who might read it.
            let owned = match known {
                Some((_, record)) => self.owns(record),
                None if placed && self.serves(name, route) => true,
                None => self.me().is_some() && self.owner_by_route(name, route) == self.me(),
            };
            let busy = head.flags.has(Flag::Busy);
            let overdue = |wake| later(wake, self.settings.head_start()) <= now;
            let helps = (ours.is_some() || self.serves(name, route)) && spare > 0;
            let watched = !owned && head.wake.is_some_and(overdue) && (busy || helps);
            let idle = known.is_some_and(|(_, record)| record.next_action(None).is_none());
            spare -= usize::from(watched && !busy && !idle);
            let contested = ours.is_some_and(|ours| ours != route);
            let is_held = self.slots.contains_key(name);
            let is_suspect = is_wary && (is_held || self.recall.memory.has(name));
            if !(owned || watched || contested || is_held || is_suspect) {
                continue;
            }
            // Whether it is this node's is settled once it has been read.
            let watched = watched || (known.is_none() && placed && head.wake.is_some_and(overdue));

            let slot = self.slot(name);
            (slot.polled, slot.watched) = (poll.number, watched);
            let differs = slot.version() != Some(head.version) && slot.learnt < poll.number;
            let same_route = slot.record().is_some_and(|r| r.spec().route == route);
            let matters = owned || watched || slot.is_involved() || slot.taken_from.is_some();
            slot.summoned |= watched && helps;
            if differs && (matters || is_suspect || !same_route) {
                self.reload(name);
            } else if slot.summoned {
                self.touch(name);
            }
        }
    }

    /// Finds the jobs that the poll says something about by leaving them out,
    /// or by what it shows of the sessions.
    fn review_slots(&mut self, poll: &Poll, peers_changed: bool) {
        let (mut stale, mut touched, now) = (Vec::new(), Vec::new(), self.host.now());
        let stirred = |id: &mut SessionId| poll.sessions.get(id) != self.polls.sessions.get(id);
        for (name, slot) in &mut self.slots {
            let returned = slot.taken_from.take_if(|id| peers_changed || stirred(id));
            let unwatched = slot.polled != poll.number && std::mem::take(&mut slot.watched);
            let stays_declared = slot.retires_until.take_if(|until| *until <= now).is_some();
            if std::mem::take(&mut slot.awaits_poll)
                || returned.is_some()
                || unwatched
                || stays_declared
            {
                touched.push(name.clone());
            }
        }
        for (name, slot) in &self.slots {
            let Some(record) = slot.record().filter(|_| slot.place == Place::Resting) else {
                continue;
            };
            let expected = record.wake().is_some_and(|wake| wake < poll.until);
            if expected && slot.polled != poll.number && slot.learnt < poll.number {
                stale.push(name.clone());
            } else if peers_changed || self.dead_sessions(slot).next().is_some() {
                touched.push(name.clone());
            }
        }
        stale.iter().for_each(|name| self.reload(name));
        touched.iter().for_each(|name| self.touch(name));
    }
}
