//! The queues of the lanes, and the permits that let a job start one run.
//!
//! A job is in one queue or has one permit, or neither. Its run is pending in
//! its record all the while, so nothing here needs to outlive the node.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::calls::{Calls, Reply};
use super::jobs::Jobs;
use super::planner::LaneWait;
use super::settings::Settings;
use super::waits::Answer;
use crate::host::Moment;
use crate::job::{Event, LaneQueue, Record, SessionId, Shed, Turn};
use crate::lock::{Held, Lock};
use crate::{Lane, Lease, Name, WhenFull};

/// A wait for a cluster-wide permit is begun again this often, if it is still wanted.
const WAIT: Duration = Duration::from_secs(30);

/// Leave for one run of a lane. Dropping it frees that.
pub(crate) struct Permit {
    here: OwnedSemaphorePermit,
    in_cluster: Option<Lease>,
}

impl Permit {
    pub(crate) fn held(&self) -> Option<&Held> {
        self.in_cluster.as_ref().map(Lease::held)
    }

    pub(crate) fn take_lease(&mut self) -> Option<Lease> {
        self.in_cluster.take()
    }
}

struct Gate {
    lane: Lane,
    free: Arc<Semaphore>,
    queue: LaneQueue,
    is_asking: bool,
    next_ask: Moment,
}

pub(super) struct Lanes {
    gates: Vec<Gate>,
    /// With the index of the lane.
    queued: FxHashMap<Name, (usize, Turn)>,
    permits: FxHashMap<Name, Permit>,
    lease: Duration,
    retry_after: Duration,
}

impl Lanes {
    pub(super) fn new<'a>(lanes: impl Iterator<Item = &'a Lane>, settings: &Settings) -> Self {
        let gate = |lane: &Lane| Gate {
            lane: lane.clone(),
            free: Arc::new(Semaphore::new(lane.limit as usize)),
            queue: LaneQueue::default(),
            is_asking: false,
            next_ask: Moment::ZERO,
        };
        Self {
            gates: lanes.map(gate).collect(),
            queued: FxHashMap::default(),
            permits: FxHashMap::default(),
            lease: settings.lease,
            retry_after: settings.poll_interval(),
        }
    }

    fn index(&self, record: &Record) -> Option<usize> {
        let name = record.terms().lane.as_ref()?;
        self.gates.iter().position(|gate| gate.lane.name == *name)
    }

    pub(super) fn has_lane_of(&self, record: &Record) -> bool {
        self.index(record).is_some()
    }

    /// How many runs of the job may start, as far as its lane is concerned.
    pub(super) fn runs_allowed(&self, record: &Record) -> usize {
        match self.has_lane_of(record) {
            true => self.permits.contains_key(&record.terms().name).into(),
            false => usize::MAX,
        }
    }

    /// Takes the job's permit back if an edit has moved it to another lane.
    pub(super) fn check_permit(&mut self, record: &Record) {
        let (name, lane) = (&record.terms().name, self.index(record));
        let fits = |permit: &Permit| {
            lane.is_some_and(|lane| Arc::ptr_eq(&self.gates[lane].free, permit.here.semaphore()))
        };
        if self.permits.get(name).is_some_and(|permit| !fits(permit)) {
            self.permits.remove(name);
        }
    }

    /// This node's part of a permit, for a run that is under way already.
    pub(super) fn room_for(&self, record: &Record) -> Option<Permit> {
        let here = self.gates[self.index(record)?]
            .free
            .clone()
            .try_acquire_owned()
            .ok()?;
        Some(Permit {
            here,
            in_cluster: None,
        })
    }

    pub(super) fn has_permits(&self) -> bool {
        !self.permits.is_empty()
    }

    pub(super) fn take_permit(&mut self, name: &str) -> Option<Permit> {
        (self.permits.remove(name)).filter(|permit| !permit.held().is_some_and(Held::is_lost))
    }

    /// Has a job that rests wait as the planner says.
    pub(super) fn set(
        &mut self,
        name: &Name,
        record: Option<&Record>,
        me: Option<SessionId>,
        wait: LaneWait,
    ) {
        if let Some((lane, turn)) = self.queued.remove(name) {
            self.gates[lane].queue.leave(&turn);
        }
        if wait != LaneWait::Admitted {
            self.permits.remove(name);
        }
        if let (LaneWait::Queued { as_owner }, Some(record)) = (wait, record)
            && let (Some(lane), Some((_, run))) = (self.index(record), record.next_start(me))
        {
            let turn = self.gates[lane].queue.join(record, run, as_owner);
            self.queued.insert(name.clone(), (lane, turn));
        }
    }

    /// Whether some job waits although its lane has room for it.
    pub(super) fn has_runs_to_start(&self) -> bool {
        (self.gates.iter()).any(|gate| !gate.queue.is_empty() && gate.free.available_permits() > 0)
    }

    pub(super) fn next_wake(&self, now: Moment) -> Option<Moment> {
        let waiting = self.gates.iter().filter(|gate| !gate.queue.is_empty());
        waiting
            .map(|gate| gate.next_ask)
            .filter(|at| *at > now)
            .min()
    }

    /// Gives out a permit for each of `workers`, at most, and turns away what overfills a queue.
    pub(super) fn admit(
        &mut self,
        mut workers: usize,
        jobs: &mut Jobs,
        calls: &mut Calls,
        now: Moment,
    ) {
        for lane in 0..self.gates.len() {
            while workers > 0
                && let gate = &mut self.gates[lane]
                && let Some(as_owner) = gate.queue.owns_first()
                && !gate.is_asking
                && now >= gate.next_ask
                && let Ok(here) = gate.free.clone().try_acquire_owned()
            {
                workers -= 1;
                if !gate.lane.cluster {
                    self.grant(
                        lane,
                        Permit {
                            here,
                            in_cluster: None,
                        },
                        jobs,
                    );
                    continue;
                }
                gate.is_asking = true;
                let lock =
                    Lock::of_lane(calls.store().clone(), &gate.lane.name).limit(gate.lane.limit);
                // A node that only stands in asks once, and so gets a permit only if the owner is not waiting for it.
                let lock =
                    (lock.ttl(self.lease)).wait(if as_owner { WAIT } else { Duration::ZERO });
                calls.spawn(|_| async move {
                    let permit = |lease| Permit {
                        here,
                        in_cluster: Some(lease),
                    };
                    let granted = lock.try_acquire().await.map(|lease| lease.map(permit));
                    Reply::Wait(Answer::Permit(lane, granted))
                });
            }
            self.shed(lane, jobs);
        }
    }

    pub(super) fn on_answer(
        &mut self,
        lane: usize,
        permit: Option<Permit>,
        jobs: &mut Jobs,
        now: Moment,
    ) {
        self.gates[lane].is_asking = false;
        match permit {
            Some(permit) => self.grant(lane, permit, jobs),
            None => self.gates[lane].next_ask = now + self.retry_after,
        }
    }

    fn grant(&mut self, lane: usize, permit: Permit, jobs: &mut Jobs) {
        if let Some(Turn { job, .. }) = self.gates[lane].queue.pop_first() {
            self.queued.remove(&job);
            jobs.slot(&job).stand_in.may_act = true;
            jobs.wake(&job);
            self.permits.insert(job, permit);
        }
    }

    fn shed(&mut self, lane: usize, jobs: &mut Jobs) {
        let gate = &mut self.gates[lane];
        let rule = match gate.lane.when_full {
            WhenFull::Wait => return,
            WhenFull::RefuseNewest => Shed::Newest,
            WhenFull::DropOldest => Shed::Oldest,
        };
        let about_to_start = gate.free.available_permits() + usize::from(gate.is_asking);
        for Turn { job, sequence, .. } in gate
            .queue
            .shed(gate.lane.queue.saturating_add(about_to_start), rule)
        {
            self.queued.remove(&job);
            let lane = (*gate.lane.name).into();
            jobs.push(&job, Event::Crowded { sequence, lane });
        }
    }
}
