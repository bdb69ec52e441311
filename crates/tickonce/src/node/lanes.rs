//! The queues of the lanes, and the permits that let a job start one run.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::request::Reply;
use super::slot::Slot;
use super::{Name, Node};
use crate::host::Moment;
use crate::job::{Entry, Event, Record};
use crate::lock::{Held, Lock};
use crate::{Lane, Lease, Result, WhenFull};

/// A wait for a cluster-wide place is begun again this often, if it is still wanted.
const WAIT: Duration = Duration::from_secs(30);

/// A job's place in a queue: priority, then the due time and sequence of its next run.
pub(super) type Turn = (Reverse<i32>, Timestamp, i64, Name);

/// One of a lane's places. Dropping it frees that.
pub(crate) struct Permit {
    place: OwnedSemaphorePermit,
    lease: Option<Lease>,
}

impl Permit {
    pub(crate) fn held(&self) -> Option<&Held> {
        self.lease.as_ref().map(Lease::held)
    }
}

#[derive(Clone, Copy)]
struct Waiter {
    first_in_line: bool,
    /// Its run is to be resumed. The work goes on elsewhere, so it cannot be turned away.
    has_begun: bool,
}

struct Queue {
    lane: Lane,
    places: Arc<Semaphore>,
    waiting: BTreeMap<Turn, Waiter>,
    asking: bool,
    ask_again: Moment,
}

pub(super) struct Lanes(Vec<Queue>);

impl Lanes {
    pub(super) fn new<'a>(lanes: impl Iterator<Item = &'a Lane>) -> Self {
        let queue = |lane: &Lane| Queue {
            lane: lane.clone(),
            places: Arc::new(Semaphore::new(lane.limit as usize)),
            waiting: BTreeMap::new(),
            asking: false,
            ask_again: Moment::ZERO,
        };
        Self(lanes.map(queue).collect())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Lane> {
        self.0.iter().map(|queue| &queue.lane)
    }

    fn position(&self, record: &Record) -> Option<usize> {
        let name = record.terms().lane.as_ref()?;
        self.0.iter().position(|queue| queue.lane.name == *name)
    }

    pub(super) fn of(&self, record: &Record) -> Option<&Lane> {
        Some(&self.0[self.position(record)?].lane)
    }

    /// An edit may have moved the job since it was given the permit.
    pub(super) fn admits(&self, permit: &Permit, record: &Record) -> bool {
        (self.position(record))
            .is_some_and(|lane| Arc::ptr_eq(&self.0[lane].places, permit.place.semaphore()))
    }

    pub(super) fn join(
        &mut self,
        record: &Record,
        run: &Entry,
        first_in_line: bool,
    ) -> Option<(usize, Turn)> {
        let (lane, terms) = (self.position(record)?, record.terms());
        let turn = (
            Reverse(terms.priority),
            run.due,
            run.sequence,
            terms.name.clone(),
        );
        let waiter = Waiter {
            first_in_line,
            has_begun: run.has_begun(),
        };
        self.0[lane].waiting.insert(turn.clone(), waiter);
        Some((lane, turn))
    }

    pub(super) fn leave(&mut self, slot: &mut Slot) {
        if let Some((lane, turn)) = slot.turn.take() {
            self.0[lane].waiting.remove(&turn);
        }
    }

    /// Whether some job waits although its lane has a place for it.
    pub(super) fn has_runs_to_start(&self) -> bool {
        (self.0.iter())
            .any(|queue| !queue.waiting.is_empty() && queue.places.available_permits() > 0)
    }

    pub(super) fn next_ask(&self, now: Moment) -> Option<Moment> {
        let waiting = self.0.iter().filter(|queue| !queue.waiting.is_empty());
        waiting
            .map(|queue| queue.ask_again)
            .filter(|at| *at > now)
            .min()
    }
}

impl Node {
    /// Gives out a place for each of `workers`, at most.
    pub(super) fn dispatch_lanes(&mut self, workers: usize) {
        let mut workers = self.me().map_or(0, |_| workers);
        for lane in 0..self.lanes.0.len() {
            while workers > 0
                && let queue = &self.lanes.0[lane]
                && let Some((_, &Waiter { first_in_line, .. })) = queue.waiting.first_key_value()
                && !queue.asking
                && self.host.now() >= queue.ask_again
                && let Ok(place) = queue.places.clone().try_acquire_owned()
            {
                workers -= 1;
                match queue.lane.cluster {
                    true => self.ask_for_place(lane, place, first_in_line),
                    false => self.grant(lane, Permit { place, lease: None }),
                }
            }
            self.shed(lane);
        }
    }

    /// A node that only stands by asks once, and so gets a place only if the owner is not waiting for it.
    fn ask_for_place(&mut self, lane: usize, place: OwnedSemaphorePermit, waits: bool) {
        let queue = &mut self.lanes.0[lane];
        queue.asking = true;
        let lock = Lock::of_lane(self.store.clone(), &queue.lane.name).limit(queue.lane.limit);
        let lock = lock
            .ttl(self.settings.lease)
            .wait(if waits { WAIT } else { Duration::ZERO });
        self.request(async move {
            let permit = |lease| Permit {
                place,
                lease: Some(lease),
            };
            Reply::Placed(
                lane,
                lock.try_acquire().await.map(|lease| lease.map(permit)),
            )
        });
    }

    pub(super) fn on_place(&mut self, lane: usize, permit: Result<Option<Permit>>) {
        self.lanes.0[lane].asking = false;
        match self.after_write(permit).flatten() {
            Some(permit) => self.grant(lane, permit),
            None => self.lanes.0[lane].ask_again = self.host.now() + self.settings.poll_interval(),
        }
    }

    fn grant(&mut self, lane: usize, permit: Permit) {
        if let Some(((.., name), _)) = self.lanes.0[lane].waiting.pop_first() {
            let slot = self.slot(&name);
            (slot.permit, slot.turn, slot.summoned) = (Some(permit), None, true);
            self.touch(&name);
        }
    }

    /// Applies the rule for a full queue to the jobs that this node looks after.
    fn shed(&mut self, lane: usize) {
        loop {
            let queue = &mut self.lanes.0[lane];
            let about_to_start = queue.places.available_permits() + usize::from(queue.asking);
            let room = queue.lane.queue.saturating_add(about_to_start);
            let ours = || {
                queue
                    .waiting
                    .iter()
                    .filter(|(_, waiter)| waiter.first_in_line && !waiter.has_begun)
                    .map(|(turn, _)| turn)
            };
            let newest_wins = match queue.lane.when_full {
                WhenFull::Wait => return,
                _ if queue.waiting.len() <= room || ours().count() <= room => return,
                rule => rule == WhenFull::DropOldest,
            };
            // Among runs that were due together, the lowest priority goes.
            let victim = match newest_wins {
                true => ours().min_by_key(|turn| (turn.1, Reverse(turn.0), turn.2)),
                false => ours().max_by_key(|turn| (turn.1, turn.0, turn.2)),
            };
            let Some(victim) = victim.cloned() else {
                return;
            };
            queue.waiting.remove(&victim);
            let lane = (*queue.lane.name).into();
            let (_, _, sequence, name) = victim;
            self.push(&name, Event::Crowded { sequence, lane });
        }
    }
}
