//! Sends plans to the store in batches.
//!
//! Every batch is answered once, and no new one is begun while an answer waits to be taken in.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;

use super::calls::{Calls, Reply};
use super::jobs::Jobs;
use crate::host::Moment;
use crate::job::{Change, Event, Sealed};
use crate::store::{Head, Kind, Version, Write};
use crate::{Name, Result, Store};

const BATCH: usize = 500;
const BATCH_BYTES: usize = 4 << 20;
/// Batches are prepared and applied while the store makes another durable.
const IN_FLIGHT: usize = 3;
/// While a batch is in flight, the next has this long to fill, or two of a slow store's round trips.
/// Else the first few jobs to fall due or end would each cost the store a transaction.
const LINGER: Duration = Duration::from_millis(25);
/// A batch with this many plans is worth a transaction, and need not fill any further.
const WORTHWHILE: usize = 128;
/// The end of the line for a worker goes in one batch if it is no longer than this. A short rest would linger.
const END_OF_LINE: usize = 300;
/// After an answer that starts this many runs, the next batch waits a little for those that end at once.
const MANY_RUNS: usize = 32;
const FOR_OUTCOMES: Duration = Duration::from_millis(2);
/// Outcomes that wait are lost in a crash. Batches are kept small only while all are stored within about this long.
const OUTCOMES_WITHIN: Duration = Duration::from_millis(200);

/// How batches are made, which depends on what a round trip costs.
#[derive(Clone, Copy)]
struct Batching {
    jobs: usize,
    /// A batch ends once it has claimed this many runs. If those in flight leave workers free, then a job
    /// that is due again by the time that its outcome is planned has both in one write.
    claims: usize,
    /// For how many of them the jobs that have waited for a worker go first.
    starts_first: usize,
    /// How many jobs are committed in the node's own task before a task is spawned, so that others get to run.
    inline: usize,
}

/// For every store but the memory store. A crash loses the outcomes that wait, so they get half of each batch.
const REMOTE: Batching = Batching {
    jobs: BATCH,
    claims: usize::MAX,
    starts_first: BATCH / 2,
    inline: 0,
};
/// For the memory store. There is no round trip to share, and a small batch reuses memory that is still in the cache.
/// Outcomes get most of it, since a run takes several KB until its own is stored.
const IMMEDIATE: Batching = Batching {
    jobs: 32,
    claims: usize::MAX,
    starts_first: 8,
    inline: 128,
};

/// A plan on its way, with the events that must be tried again if it fails.
pub(super) struct Sent {
    pub(super) name: Name,
    pub(super) change: Sealed,
    /// `None` if it leaves nothing in the store.
    pub(super) version: Option<Version>,
    pub(super) head: Option<Head>,
    pub(super) events: Vec<Event>,
}

pub(super) struct Answer {
    pub(super) batch: Vec<Sent>,
    /// For each of its writes.
    pub(super) applied: Result<Vec<bool>>,
    pub(super) sent_at: Moment,
}

pub(super) struct Batch {
    batching: Batching,
    sent: Vec<Sent>,
    writes: Vec<Write>,
    bytes: usize,
    claimed: usize,
    /// Each job in the line for a worker gets at most one turn.
    turns_left: usize,
}

impl Batch {
    /// The next job to plan, while there is room.
    pub(super) fn next_job(&mut self, jobs: &mut Jobs, has_worker: bool) -> Option<Name> {
        if self.sent.len() >= self.batching.jobs
            || self.claimed >= self.batching.claims
            || self.bytes >= BATCH_BYTES
        {
            return None;
        }
        let mut waiting =
            |jobs: &mut Jobs| has_worker.then(|| jobs.pop_worker_line(&mut self.turns_left))?;
        match self.sent.len() < self.batching.starts_first {
            true => waiting(jobs).or_else(|| jobs.pop_to_plan()),
            false => jobs.pop_to_plan().or_else(|| waiting(jobs)),
        }
    }

    pub(super) fn add(
        &mut self,
        name: Name,
        change: Change,
        jobs: &mut Jobs,
        store: &Store,
        now: Timestamp,
    ) {
        let (change, slot) = (change.seal(), jobs.slot(&name));
        let old = slot.record().map(|record| &**record);
        let (write, version) = store.write((slot.version(), old), &change, now);
        let (head, events) = (
            write.body.as_ref().map(|body| body.head),
            jobs.begin_commit(&name),
        );
        self.bytes += write.size();
        self.claimed += change.claimed;
        self.writes.push(write);
        self.sent.push(Sent {
            name,
            change,
            version,
            head,
            events,
        });
    }
}

pub(super) struct Committer {
    batching: Batching,
    workers: usize,
    inline_left: usize,
    in_flight: usize,
    lingers_until: Moment,
    /// Outcomes are waited for until then, even with no batch in flight.
    gathers_until: Moment,
    /// The last batch did not reach the end of the line for a worker.
    has_left_starts: bool,
    answers: VecDeque<Answer>,
}

impl Committer {
    pub(super) fn new(is_immediate: bool, workers: usize) -> Self {
        Self {
            workers,
            gathers_until: Moment::ZERO,
            has_left_starts: false,
            batching: if is_immediate { IMMEDIATE } else { REMOTE },
            inline_left: 0,
            in_flight: 0,
            lingers_until: Moment::ZERO,
            answers: VecDeque::new(),
        }
    }

    fn is_remote(&self) -> bool {
        self.batching.inline == 0
    }

    /// The node's task has let others run.
    pub(super) fn on_wake(&mut self) {
        self.inline_left = self.batching.inline;
    }

    /// Has the next batch go without filling, since a shutdown, a lane or a lock's other waiters wait for it.
    pub(super) fn hurry(&mut self) {
        self.lingers_until = Moment::ZERO;
    }

    /// No batch is sent before this.
    pub(super) fn next_send(&self, calls: &Calls, jobs: &Jobs, free_workers: usize) -> Moment {
        let could_send = jobs.waiting_for_plan() + jobs.waiting_for_worker().min(free_workers);
        let earliest = calls.next_write().max(self.gathers_until);
        match self.in_flight > 0 && could_send < WORTHWHILE {
            true => earliest.max(self.lingers_until),
            false => earliest,
        }
    }

    /// How the next batch is made.
    fn batching(&self, calls: &Calls, jobs: &Jobs, free_workers: usize) -> Batching {
        let (mut batching, claims) = (self.batching, (self.workers / IN_FLIGHT).max(WORTHWHILE));
        let round_trips = jobs.waiting_for_plan() as f64 / (claims * IN_FLIGHT) as f64;
        if claims < batching.jobs
            && calls.delays.round_trip().mul_f64(round_trips) <= OUTCOMES_WITHIN
        {
            (batching.claims, batching.starts_first) = (claims, claims / 2);
        }
        let starts = jobs.waiting_for_worker();
        if self.is_remote() && (1..=END_OF_LINE.min(free_workers)).contains(&starts) {
            (batching.claims, batching.starts_first) = (batching.claims.max(starts), starts);
            // The last starts of a burst do not wait for the outcomes of its first, which get the next batch.
            if self.has_left_starts && jobs.waiting_for_plan() >= WORTHWHILE {
                batching.jobs = starts;
            }
        }
        batching
    }

    /// An empty batch, if one may be sent now.
    pub(super) fn begin(
        &self,
        calls: &Calls,
        jobs: &Jobs,
        free_workers: usize,
        now: Moment,
    ) -> Option<Batch> {
        let is_free = self.in_flight < IN_FLIGHT && self.answers.is_empty();
        (is_free && now >= self.next_send(calls, jobs, free_workers)).then(|| Batch {
            batching: self.batching(calls, jobs, free_workers),
            sent: Vec::new(),
            writes: Vec::new(),
            bytes: 0,
            claimed: 0,
            turns_left: jobs.waiting_for_worker(),
        })
    }

    /// Says whether the batch had anything to send.
    pub(super) fn send(
        &mut self,
        Batch {
            sent,
            writes,
            turns_left,
            ..
        }: Batch,
        calls: &mut Calls,
        now: Moment,
    ) -> bool {
        if sent.is_empty() {
            return false;
        }
        self.in_flight += 1;
        self.has_left_starts = turns_left > 0;
        self.lingers_until = now + LINGER.max(calls.delays.round_trip() * 2);
        let is_inline = self.inline_left > 0;
        self.inline_left = self.inline_left.saturating_sub(sent.len());
        let store = calls.store().clone();
        let mut commit = Box::pin(async move {
            let applied = store.call(store.jobs().commit(Kind::Job, &writes)).await;
            Answer {
                batch: sent,
                applied,
                sent_at: now,
            }
        });
        match is_inline.then(|| commit.as_mut().now_or_never()).flatten() {
            Some(answer) => self.on_answer(answer, now),
            None => calls.spawn(|_| commit.map(Reply::Commit)),
        }
        true
    }

    pub(super) fn on_answer(&mut self, answer: Answer, now: Moment) {
        self.in_flight -= 1;
        let claimed: usize = answer.batch.iter().map(|sent| sent.change.claimed).sum();
        if claimed >= MANY_RUNS && self.is_remote() {
            self.gathers_until = now + FOR_OUTCOMES;
        }
        self.answers.push_back(answer);
    }

    pub(super) fn take_answer(&mut self) -> Option<Answer> {
        self.answers.pop_front()
    }
}
