//! Takes as many due tasks from their handlers' lines as the node has room for.
//!
//! A task is planned only while it has a ticket, which it keeps until its run ends or it rests with none. So
//! the node holds a bounded number of tasks however many wait, and they never take all its workers.
//! Nodes deal the tasks among themselves by rank. When two take the same, that costs a compare-and-set.

mod feed;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::calls::{Calls, Reply};
use super::gates::Gates;
use super::jobs::Jobs;
use super::membership::Membership;
use super::roster::Roster;
use super::store_clock::{Now, StoreClock};
use crate::Name;
use crate::cluster::members::{self, Manifest};
use crate::host::Moment;
use crate::job::task::{self, Stage};
use crate::job::{Group, Record, SessionId, Terms, later};
use crate::store::{Bucket, InLine};
use feed::{FAR_AHEAD, Feed, Part, Purpose};

/// How many tasks are being sorted into their groups at a time.
const SORTED_AT_ONCE: usize = 500;
/// How many may wait at the gates.
const MOST_ASKERS: usize = 100_000;
/// The least time between two readings of a store that others share.
const SPACING: Duration = Duration::from_millis(5);
/// How long a handler's tasks wait for room before the node says so.
const STARVED_AFTER: Duration = Duration::from_secs(5);

/// What a ticket is counted against.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Start,
    /// It takes no worker.
    Sort,
}

struct Ticket {
    used_to: Use,
    has_moved: bool,
}

/// The parts of one reading, each with its handler.
pub(super) struct Reading(Vec<(Name, Part)>);

/// Who shares the work, and how long a due task is left to its owner.
#[derive(Clone, Copy)]
pub(super) struct Sharing<'a> {
    roster: &'a Roster,
    membership: &'a Membership,
    head_start: Duration,
}

/// The nodes that can be counted on for one handler's tasks.
struct Sharers {
    me: SessionId,
    others: Vec<SessionId>,
    /// In a deploy, the node that sorts the tasks may not group them as this one does.
    is_left_out: bool,
}

impl<'a> Sharing<'a> {
    pub(super) fn new(roster: &'a Roster, membership: &'a Membership, calls: &Calls) -> Self {
        Self {
            roster,
            membership,
            head_start: calls.delays.head_start(),
        }
    }

    /// `None` unless this node takes work.
    fn of(self, policy: &Terms) -> Option<Sharers> {
        let (me, handler) = (self.roster.me()?, &policy.name);
        let is_able = |(id, peer): &(SessionId, &Manifest)| {
            let has_room = !(peer.saturated || peer.starved_handlers.contains_key(handler));
            peer.handlers.contains_key(handler)
                && has_room
                && peer.write_fault.is_none()
                && !self.membership.is_silent(*id)
        };
        let able = Vec::from_iter(self.roster.peers().working().filter(is_able));
        let is_alike = |peer: &Manifest| peer.handlers[handler].as_deref() == policy.group_by();
        let rank = |id| members::rank(handler.as_bytes(), id);
        let first = able.iter().max_by_key(|(id, _)| rank(*id));
        let others = able
            .iter()
            .filter(|(_, peer)| !policy.is_limited() || is_alike(peer));
        Some(Sharers {
            me,
            others: others.map(|(id, _)| *id).collect(),
            is_left_out: policy.is_limited()
                && first.is_some_and(|(id, peer)| rank(*id) > rank(me) && !is_alike(peer)),
        })
    }
}

impl Sharers {
    fn is_mine(&self, key: &[u8]) -> bool {
        let own = members::rank(key, self.me);
        !self.is_left_out
            && self
                .others
                .iter()
                .all(|other| members::rank(key, *other) <= own)
    }
}

pub(super) struct Feeder {
    feeds: indexmap::IndexMap<Name, Feed, rustc_hash::FxBuildHasher>,
    tickets: FxHashMap<Name, Ticket>,
    /// How many there are for each [`Use`].
    counts: [usize; 2],
    /// The most tasks that may have workers.
    most: usize,
    spacing: Duration,
    /// `None` while a reading is on its way.
    next_reading: Option<Moment>,
    /// The index of the handler that is next to get a ticket.
    turn: usize,
}

impl Feeder {
    pub(super) fn new(
        policies: impl Iterator<Item = Arc<Terms>>,
        workers: usize,
        is_private: bool,
    ) -> Self {
        Self {
            feeds: policies
                .map(|policy| (policy.name.clone(), Feed::new(policy)))
                .collect(),
            tickets: FxHashMap::default(),
            counts: [0; 2],
            most: workers - workers / 4,
            spacing: if is_private { Duration::ZERO } else { SPACING },
            next_reading: Some(Moment::ZERO),
            turn: 0,
        }
    }

    /// The policy under which this task may be planned, if it has a ticket.
    pub(super) fn ticket_of(&self, name: &str) -> Option<&Arc<Terms>> {
        let feed = self
            .tickets
            .get(name)
            .and(self.feeds.get(task::label(name)))?;
        Some(&feed.policy)
    }

    pub(super) fn has_tickets(&self) -> bool {
        !self.tickets.is_empty()
    }

    /// How many more tasks may start, of some of which this many `have` tickets.
    /// The last eighth is for those that have few, so that a handler that hangs holds up no other.
    fn room_for(&self, have: usize) -> usize {
        let (kept, left) = (
            self.most / 8,
            self.most.saturating_sub(self.counts[Use::Start as usize]),
        );
        left.saturating_sub(kept)
            .max(left.min(kept.saturating_sub(have)))
    }

    /// How many more of this handler's tasks may start.
    pub(super) fn room_of(&self, handler: &str) -> usize {
        self.room_for(self.feeds[handler].tickets[Use::Start as usize])
    }

    /// Any line may have changed.
    pub(super) fn poke_all(&mut self) {
        self.feeds.values_mut().for_each(Feed::poke);
    }

    /// This task has been added or changed elsewhere. If no other was announced with it, which `sharing` says,
    /// and none is known to wait, it is taken without a look at its line. That follows a little later.
    pub(super) fn on_announcement(
        &mut self,
        name: &Name,
        sharing: Option<Sharing<'_>>,
        now: Moment,
    ) {
        let Some(feed) = self.feeds.get_mut(task::label(name)) else {
            return;
        };
        if let Some(next_reading) = &mut self.next_reading
            && *next_reading <= now
            && !self.spacing.is_zero()
            && feed.is_quiet()
            && let Some(sharers) = sharing.and_then(|sharing| sharing.of(&feed.policy))
            && sharers.is_mine(&Bucket::of_name(name).key())
        {
            feed.found.push_back(name.clone());
            *next_reading = now + self.spacing;
        }
        feed.poke();
    }

    fn poke_at(&mut self, name: &str, stage: Option<Stage>) {
        if let Some((feed, stage)) = self.feeds.get_mut(task::label(name)).zip(stage) {
            feed.poke_at(stage);
        }
    }

    /// This node has stored the task so.
    pub(super) fn on_stored(&mut self, name: &Name, record: &Record) {
        match self.tickets.get_mut(name) {
            Some(ticket) => ticket.has_moved = true,
            None => self.poke_at(name, record.position().map(|position| position.stage)),
        }
    }

    /// The task has no run here. With its `record`, it has nothing to store either.
    pub(super) fn take_ticket_back(&mut self, name: &Name, record: Option<&Record>) {
        let Some(ticket) = self.tickets.remove(name) else {
            return;
        };
        self.counts[ticket.used_to as usize] -= 1;
        self.feeds[task::label(name)].tickets[ticket.used_to as usize] -= 1;
        let position = record
            .and_then(Record::position)
            .filter(|_| ticket.has_moved);
        self.poke_at(name, position.map(|position| position.stage));
    }

    pub(super) fn on_pass(&mut self, name: &Name, group: Group, jobs: &mut Jobs) {
        self.give_ticket(name, Use::Start, jobs);
        self.poke_at(name, Some(Stage::Grouped(group)));
    }

    fn give_ticket(&mut self, name: &Name, used_to: Use, jobs: &mut Jobs) {
        self.take_ticket_back(name, None);
        self.tickets.insert(
            name.clone(),
            Ticket {
                used_to,
                has_moved: false,
            },
        );
        self.counts[used_to as usize] += 1;
        let feed = &mut self.feeds[task::label(name)];
        feed.tickets[used_to as usize] += 1;
        feed.was_served = true;
        feed.starved_since.take_if(|_| used_to == Use::Start);
        jobs.reload(name);
    }

    /// Gives out tickets, to one handler after the other, while there is room and one of `workers` is left.
    pub(super) fn deal(
        &mut self,
        mut workers: usize,
        (gates, jobs): (&Gates, &mut Jobs),
        now: Timestamp,
    ) {
        let mut passed = 0;
        while passed < self.feeds.len() {
            let at = (self.turn + passed) % self.feeds.len();
            let feed = &self.feeds[at];
            let (used_to, has_room) = match feed.has_groups() {
                true => (Use::Sort, self.counts[Use::Sort as usize] < SORTED_AT_ONCE),
                false => (
                    Use::Start,
                    workers > 0 && self.room_of(&feed.policy.name) > 0,
                ),
            };
            let feed = &mut self.feeds[at];
            let Some(name) = feed.found.pop_front_if(|_| has_room) else {
                let is_starved = (used_to == Use::Start && !feed.found.is_empty())
                    || gates
                        .crowded_out()
                        .any(|handler| handler == Some(&feed.policy.name));
                feed.starved_since = is_starved.then(|| feed.starved_since.unwrap_or(now));
                passed += 1;
                continue;
            };
            if !self.tickets.contains_key(&name) {
                workers -= usize::from(used_to == Use::Start);
                self.give_ticket(&name, used_to, jobs);
                (self.turn, passed) = (at + 1, 0);
            }
        }
    }

    /// The handlers whose due tasks have had no room for some time, and since when.
    pub(super) fn starved(&self, now: Timestamp) -> BTreeMap<Name, Timestamp> {
        let since = |(handler, feed): (&Name, &Feed)| {
            Some((
                handler.clone(),
                feed.starved_since
                    .filter(|since| later(*since, STARVED_AFTER) <= now)?,
            ))
        };
        self.feeds.iter().filter_map(since).collect()
    }

    pub(super) fn next_wake(
        &self,
        gates: &Gates,
        calls: &Calls,
        clock: &StoreClock,
    ) -> Option<Moment> {
        let earliest = self.next_reading?.max(calls.next_read());
        let wakes = |feed: &Feed| {
            [
                feed.next_reading(gates.askers() >= MOST_ASKERS),
                feed.alarm.map(|time| clock.moment_of(time)),
            ]
        };
        Some(
            self.feeds
                .values()
                .flat_map(wakes)
                .flatten()
                .min()?
                .max(earliest),
        )
    }

    pub(super) fn send(
        &mut self,
        sharing: Sharing<'_>,
        gates: &Gates,
        calls: &mut Calls,
        now: Now,
    ) {
        if self
            .next_reading
            .is_none_or(|next| now.moment < next.max(calls.next_read()))
        {
            return;
        }
        let (mut parts, is_crowded) = (Vec::new(), gates.askers() >= MOST_ASKERS);
        for (handler, feed) in &mut self.feeds {
            let is_due = feed.next_reading(is_crowded).is_some()
                || feed.alarm.is_some_and(|alarm| alarm <= now.time);
            let Some(sharers) = is_due.then(|| sharing.of(&feed.policy)).flatten() else {
                continue;
            };
            let count = match feed.policy.is_limited() {
                // One node sorts them, or has their one queue.
                true => sharers.is_mine(handler.as_bytes()).then_some(1),
                false => Some(sharers.others.len() + 1),
            };
            let of_feed = feed.parts(count, is_crowded, (now.moment, now.time));
            parts.extend(of_feed.into_iter().map(|part| (handler.clone(), part)));
        }
        if parts.is_empty() {
            return;
        }
        self.next_reading = None;
        calls.spawn(|store| async move {
            let stretches = Vec::from_iter(
                parts
                    .iter()
                    .map(|(_, (_, stretch, limit))| (stretch.clone(), *limit)),
            );
            let rows = store.polls().tasks(stretches).await;
            Reply::Tasks(Reading(parts), rows)
        });
    }

    /// `spare` is how many workers the node can lend to other nodes' tasks.
    pub(super) fn on_answer(
        &mut self,
        (Reading(parts), rows): (Reading, Option<Vec<Vec<InLine>>>),
        (sharing, spare): (Sharing<'_>, usize),
        (gates, jobs): (&mut Gates, &Jobs),
        now: Now,
    ) {
        self.next_reading = Some(now.moment + self.spacing);
        if rows.is_none() {
            self.poke_all();
        }
        for ((handler, part), rows) in parts.into_iter().zip(rows.unwrap_or_default()) {
            let Some(sharers) = sharing.of(&self.feeds[&handler].policy) else {
                continue;
            };
            let spare = spare.min(self.room_of(&handler));
            let is_unreadable = |row: &InLine| {
                jobs.get(&row.name)
                    .is_some_and(|slot| slot.is_unreadable() && slot.version() == Some(row.version))
            };
            let untaken = (rows.iter())
                .filter(|row| !self.tickets.contains_key(&row.name) && !is_unreadable(row));
            let feed = &mut self.feeds[&handler];
            match part.0 {
                Purpose::Next => {}
                Purpose::Due if feed.has_groups() => {
                    feed.found = untaken.map(|row| row.name.clone()).collect()
                }
                Purpose::Due if !feed.policy.is_limited() => share_out(
                    feed,
                    untaken,
                    &sharers,
                    (sharing.head_start, spare),
                    now.time,
                ),
                _ => queue_up(feed, untaken, &sharers, gates, now.time),
            }
            feed.on_part(part, &rows);
        }
        self.feeds
            .values_mut()
            .for_each(|feed| feed.on_read(now.moment));
    }
}

/// Keeps this node's own `rows`, and as many as it can `spare` of those that their owners have left waiting.
fn share_out<'a>(
    feed: &mut Feed,
    rows: impl Iterator<Item = &'a InLine>,
    sharers: &Sharers,
    (head_start, spare): (Duration, usize),
    now: Timestamp,
) {
    let (own, others): (Vec<_>, Vec<_>) =
        rows.partition(|row| sharers.is_mine(&Bucket::of_name(&row.name).key()));
    let (overdue, left): (Vec<_>, Vec<_>) = others
        .into_iter()
        .partition(|row| later(row.time(), head_start) <= now);
    // From the back, since their owners begin at the front.
    let helped = overdue
        .into_iter()
        .rev()
        .take(spare.saturating_sub(own.len()));
    feed.found = own
        .into_iter()
        .chain(helped)
        .take(FAR_AHEAD)
        .map(|row| row.name.clone())
        .collect();
    left.first()
        .into_iter()
        .for_each(|row| feed.wake_by(later(row.time(), head_start)));
}

/// Has the first `rows` of each of this node's groups wait at the gates.
fn queue_up<'a>(
    feed: &mut Feed,
    rows: impl Iterator<Item = &'a InLine>,
    sharers: &Sharers,
    gates: &mut Gates,
    now: Timestamp,
) {
    let (depth, mut counts) = (feed.depth(), FxHashMap::<Group, usize>::default());
    for row in rows {
        let group = row.group().filter(|_| feed.has_groups());
        let count = counts.entry(group.unwrap_or_default()).or_default();
        if row.time() > now {
            // The clock has stepped back since it was sorted.
            feed.wake_by(row.time());
        } else if *count < depth && group.is_none_or(|group| sharers.is_mine(&group.to_le_bytes()))
        {
            *count += 1;
            gates.ask(&row.name, &feed.policy, group.unwrap_or_default(), 1);
        }
    }
}
