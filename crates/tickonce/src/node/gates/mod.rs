//! The queues before limits and rates, and the passes that let a run through.
//!
//! A limit is a lock with a place for each run, and a rate is a lock that stays taken
//! after each round of starts. So they hold across the cluster, whichever nodes ask.
//! Whoever waits is only a name here, so nothing needs to outlive the node.
//!
//! Each way with a queue is in one place: ready, being asked for, behind a lock
//! that this node has filled, or paused.

mod pass;

pub(super) use pass::{Freed, Granted, Refusal, Request};
pub(crate) use pass::{Pass, Round, Taken};

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::sync::mpsc;

use super::calls::{Calls, Reply};
use super::settings::Settings;
use crate::Name;
use crate::host::Moment;
use crate::job::{Gate, Group, Terms, task};
use pass::{LockId, Way, lock_of};

/// So that locks leave the store's connections to commits.
const REQUESTS_AT_ONCE: usize = 8;
/// How many ways may stand in line for other nodes' locks, and for how long at a time.
const MOST_IN_LINE: usize = 64;
const WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Queue {
    askers: VecDeque<(Name, Group)>,
    /// How many requests in a row have been refused.
    refusals: u32,
    last_refusal: Refusal,
}

struct Unused {
    way: Way,
    group: Group,
    until: Moment,
    pass: Pass,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timed {
    EndOfRest(LockId),
    EndOfPause(Way),
}

pub(super) struct Gates {
    lease: Duration,
    poll_interval: Duration,
    queues: FxHashMap<Way, Queue>,
    /// How many passes each waits for, or has unused.
    asked: FxHashMap<(Name, Group, Way), usize>,
    /// By who is first in the queue: a handler's task, or any job. They take turns.
    ready: VecDeque<(Option<Name>, VecDeque<Way>)>,
    crowded_out: Vec<Option<Name>>,
    behind: FxHashMap<LockId, VecDeque<Way>>,
    timers: BTreeSet<(Moment, Timed)>,
    taken: FxHashMap<LockId, BTreeSet<u32>>,
    freed: (mpsc::UnboundedSender<Freed>, mpsc::UnboundedReceiver<Freed>),
    unused: FxHashMap<Name, Vec<Unused>>,
    expiries: VecDeque<(Moment, Name)>,
    /// The jobs' passes that have been used or given back.
    spent: Vec<(Name, Group)>,
    /// The requests that are on their way: those that ask once, their passes, and those that stand in line.
    requests: usize,
    promised: usize,
    in_line: usize,
}

/// How many runs of a group can get past the gates at a time.
pub(super) fn width(terms: &Terms) -> usize {
    Way::of(terms, 0).width()
}

impl Gates {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            lease: settings.lease,
            poll_interval: settings.poll_interval(),
            queues: FxHashMap::default(),
            asked: FxHashMap::default(),
            ready: Default::default(),
            crowded_out: Vec::new(),
            behind: FxHashMap::default(),
            timers: BTreeSet::new(),
            taken: FxHashMap::default(),
            freed: mpsc::unbounded_channel(),
            unused: FxHashMap::default(),
            expiries: VecDeque::new(),
            spent: Vec::new(),
            requests: 0,
            promised: 0,
            in_line: 0,
        }
    }

    /// Sees to it that `name` has, or waits for, this many passes for the group.
    pub(super) fn ask(&mut self, name: &Name, terms: &Terms, group: Group, passes: usize) {
        let way = Way::of(terms, group);
        let asked = self.asked.entry((name.clone(), group, way)).or_default();
        let more = passes.saturating_sub(*asked);
        *asked += more;
        if more > 0 {
            let is_new = !self.queues.contains_key(&way);
            let queue = self.queues.entry(way).or_default();
            queue
                .askers
                .extend(std::iter::repeat_n((name.clone(), group), more));
            if is_new {
                self.make_ready(way);
            }
        }
    }

    /// How many jobs and tasks wait.
    pub(super) fn askers(&self) -> usize {
        self.asked.len()
    }

    /// Whether it has a pass for the group, or nothing is known to stand between it and one.
    pub(super) fn is_coming(&self, name: &Name, terms: &Terms, group: Group) -> bool {
        let way = Way::of(terms, group);
        let is_open = |queue: &Queue| queue.refusals == 0 && self.filled_lock(way).is_none();
        self.passes(name, terms).any(|has| has == group)
            || (self.asked.contains_key(&(name.clone(), group, way))
                && self.queues.get(&way).is_some_and(is_open))
    }

    pub(super) fn has_passes(&self) -> bool {
        !self.unused.is_empty()
    }

    /// The group of each unused pass that fits these terms, the oldest first.
    pub(super) fn passes<'a>(
        &'a self,
        name: &str,
        terms: &'a Terms,
    ) -> impl Iterator<Item = Group> + use<'a> {
        let all = self.unused.get(name).into_iter().flatten();
        all.filter(|one| one.way == Way::of(terms, one.group))
            .map(|one| one.group)
    }

    /// For a run that starts.
    pub(super) fn take(&mut self, name: &Name, terms: &Terms, group: Group) -> Option<Pass> {
        let (way, mut is_found) = (Way::of(terms, group), false);
        let is_first = |one: &Unused| {
            (one.way, one.group) == (way, group) && !std::mem::replace(&mut is_found, true)
        };
        self.remove(name, is_first).pop()?.pass.used()
    }

    /// Gives back the passes for the groups that are not `wanted`.
    pub(super) fn give_back(&mut self, name: &Name, wanted: &[Group]) {
        self.remove(name, |one| !wanted.contains(&one.group));
    }

    /// Gives back the passes that have lain unused for two polls, unless a call may be about to use them. Says whose they were.
    pub(super) fn expire(&mut self, is_in_call: impl Fn(&str) -> bool, now: Moment) -> Vec<Name> {
        let mut expired = Vec::new();
        while let Some((_, name)) = self.expiries.pop_front_if(|first| first.0 <= now) {
            if !self.unused.contains_key(&name) {
            } else if is_in_call(&name) {
                self.expiries
                    .push_back((now + self.poll_interval * 2, name));
            } else {
                let over = self.remove(&name, |one| one.until <= now);
                expired.extend((!over.is_empty()).then_some(name));
            }
        }
        expired
    }

    fn remove(&mut self, name: &Name, mut is_meant: impl FnMut(&Unused) -> bool) -> Vec<Unused> {
        let Some(all) = self.unused.get_mut(name) else {
            return Vec::new();
        };
        let removed = Vec::from_iter(all.extract_if(.., |one| is_meant(one)));
        if all.is_empty() {
            self.unused.remove(name);
        }
        for one in &removed {
            let key = (name.clone(), one.group, one.way);
            self.spent
                .extend((!task::is_task(name)).then(|| (name.clone(), one.group)));
            match self.asked.get_mut(&key) {
                Some(asked) if *asked > 1 => *asked -= 1,
                _ => drop(self.asked.remove(&key)),
            }
        }
        removed
    }

    /// Whoever else of the same job and group counted on such a pass must ask again.
    pub(super) fn take_spent(&mut self) -> Vec<(Name, Group)> {
        std::mem::take(&mut self.spent)
    }

    /// After [`send`](Self::send): the handlers whose tasks lack only room, and `None` if jobs do.
    pub(super) fn crowded_out(&self) -> impl Iterator<Item = Option<&Name>> {
        self.crowded_out.iter().map(Option::as_ref)
    }

    fn make_ready(&mut self, way: Way) {
        let Some((first, _)) = self.queues.get(&way).and_then(|queue| queue.askers.front()) else {
            self.queues.remove(&way);
            return;
        };
        let handler = task::split(first).map(|(handler, _)| handler);
        match self
            .ready
            .iter_mut()
            .find(|(other, _)| other.as_deref() == handler)
        {
            Some((_, ways)) => ways.push_back(way),
            None => self
                .ready
                .push_back((handler.map(Name::from), [way].into())),
        }
    }

    fn free_places(&self, gate: &Gate) -> impl Iterator<Item = u32> + use<'_> {
        let (taken, places) = (
            self.taken.get(&lock_of(gate)),
            if gate.rest.is_some() { 1 } else { gate.width },
        );
        (0..places).filter(move |place| taken.is_none_or(|taken| !taken.contains(place)))
    }

    fn filled_lock(&self, way: Way) -> Option<LockId> {
        let filled = way
            .gates()
            .find(|gate| self.free_places(gate).next().is_none());
        filled.as_ref().map(lock_of)
    }

    /// Waits until a run or a pass has let go of a lock.
    pub(super) async fn next_freed(&mut self) -> Option<Freed> {
        self.freed.1.recv().await
    }

    pub(super) fn on_freed(&mut self, Freed(lock, place, rest): Freed, now: Moment) {
        if !rest.is_zero() {
            self.timers.insert((now + rest, Timed::EndOfRest(lock)));
            return;
        }
        if self
            .taken
            .get_mut(&lock)
            .is_some_and(|taken| taken.remove(&place) && taken.is_empty())
        {
            self.taken.remove(&lock);
        }
        for way in self.behind.remove(&lock).unwrap_or_default() {
            self.make_ready(way);
        }
    }

    pub(super) fn next_wake(&self) -> Option<Moment> {
        let expiry = self
            .expiries
            .front()
            .filter(|_| self.has_passes())
            .map(|first| first.0);
        self.timers
            .first()
            .map(|first| first.0)
            .into_iter()
            .chain(expiry)
            .min()
    }

    /// Asks for no more passes than there is `room` for: that for a handler's tasks, or else that for jobs.
    pub(super) fn send(
        &mut self,
        room: impl Fn(Option<&str>) -> usize,
        calls: &mut Calls,
        now: Moment,
    ) {
        while let Ok(freed) = self.freed.1.try_recv() {
            self.on_freed(freed, now);
        }
        while let Some(&(_, timed)) = self.timers.first().filter(|first| first.0 <= now) {
            self.timers.pop_first();
            match timed {
                Timed::EndOfRest(lock) => self.on_freed(Freed(lock, 0, Duration::ZERO), now),
                Timed::EndOfPause(way) => self.make_ready(way),
            }
        }
        let mut passed_over = 0;
        while passed_over < self.ready.len()
            && self.requests < REQUESTS_AT_ONCE
            && now >= calls.next_write()
            && let Some((handler, mut ways)) = self.ready.pop_front()
        {
            let room = room(handler.as_deref()).saturating_sub(self.promised);
            let way = ways.pop_front_if(|way| room > 0 || self.filled_lock(*way).is_some());
            passed_over = if way.is_some() { 0 } else { passed_over + 1 };
            self.ready
                .extend((!ways.is_empty()).then_some((handler, ways)));
            match way.map(|way| (way, self.filled_lock(way))) {
                Some((way, Some(lock))) => self.behind.entry(lock).or_default().push_back(way),
                Some((way, None)) => self.request(way, room, calls),
                None => {}
            }
        }
        let ready = self.ready.iter().map(|(handler, _)| handler);
        self.crowded_out = ready
            .filter(|handler| room(handler.as_deref()) == 0)
            .cloned()
            .collect();
    }

    fn request(&mut self, way: Way, room: usize, calls: &mut Calls) {
        let queue = &self.queues[&way];
        let free = Vec::from_iter(way.limit.iter().flat_map(|limit| self.free_places(limit)));
        let stands_in_line = queue.refusals > 0 && self.in_line < MOST_IN_LINE;
        let rate_first = stands_in_line && queue.last_refusal == Refusal::Rate;
        let places = match way.limit {
            Some(_) if stands_in_line => 1,
            Some(_) => free.len().min(REQUESTS_AT_ONCE),
            None => usize::MAX,
        };
        let passes = queue.askers.len().min(way.width()).min(room).min(places);
        let wait = if stands_in_line { WAIT } else { Duration::ZERO };
        match stands_in_line {
            true => self.in_line += 1,
            false => (self.requests, self.promised) = (self.requests + 1, self.promised + passes),
        }
        let (request, ttl) = (
            Request {
                way,
                passes,
                wait,
                rate_first,
            },
            self.lease,
        );
        calls.spawn(|store| async move {
            Reply::Passes(Box::new((request, request.send(&store, free, ttl).await)))
        });
    }

    /// Says who has been given a pass.
    pub(super) fn on_answer(
        &mut self,
        request: Request,
        answer: Result<Granted, Refusal>,
        now: Moment,
    ) -> Vec<(Name, Group)> {
        let way = request.way;
        match request.wait.is_zero() {
            true => {
                (self.requests, self.promised) = (self.requests - 1, self.promised - request.passes)
            }
            false => self.in_line -= 1,
        }
        let mut queue = self.queues.remove(&way).unwrap_or_default();
        queue.last_refusal = answer.as_ref().err().copied().unwrap_or_default();
        let Ok(granted) = answer else {
            let pause = match self.in_line < MOST_IN_LINE && queue.refusals == 0 {
                true => Duration::ZERO,
                false => self.poll_interval * queue.refusals.clamp(1, 8),
            };
            queue.refusals += 1;
            self.queues.insert(way, queue);
            self.timers.insert((now + pause, Timed::EndOfPause(way)));
            return Vec::new();
        };
        let (passes, until) = (
            self.passes_of(request, granted),
            now + self.poll_interval * 2,
        );
        let askers = Vec::from_iter(queue.askers.drain(..passes.len()));
        for ((name, group), pass) in askers.iter().cloned().zip(passes) {
            self.expiries.push_back((until, name.clone()));
            self.unused.entry(name).or_default().push(Unused {
                way,
                group,
                until,
                pass,
            });
        }
        self.queues.insert(
            way,
            Queue {
                refusals: 0,
                ..queue
            },
        );
        self.make_ready(way);
        askers
    }

    fn passes_of(&mut self, Request { way, passes, .. }: Request, granted: Granted) -> Vec<Pass> {
        let mut note = |gate: &Gate, place| {
            self.taken.entry(lock_of(gate)).or_default().insert(place);
            Taken {
                place: (lock_of(gate), place),
                rest: Duration::ZERO,
                freed: self.freed.0.clone(),
            }
        };
        let round = way.rate.zip(granted.round).map(|(rate, lease)| {
            let (taken, rest) = (note(&rate, 0), rate.rest.unwrap_or_default());
            Arc::new(Round {
                lease,
                taken,
                rest,
                is_used: false.into(),
                expires: false.into(),
            })
        });
        let pass = |place| Pass {
            place,
            round: round.clone(),
        };
        let Some(limit) = way.limit else {
            return (0..passes).map(|_| pass(None)).collect();
        };
        let with_place = |lease: crate::Lease| {
            let taken = note(&limit, lease.place());
            pass(Some((lease, taken)))
        };
        granted.places.into_iter().map(with_place).collect()
    }
}
