//! The one function through which a job record changes.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{Entry, Outcome, Record, RunState, SessionId, Spec, Stop, clock_step, firing, later};

/// An unattended job is looked at ever less often, within these bounds.
const PARKED: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(3600));
const PASSED: &str = "rescheduled: the job has already had a later firing";

/// Something that happens to a job.
///
/// When the reply to a commit is lost, its events are applied again to
/// whatever is stored by then, so all but `ClockStep` are idempotent. A run is
/// named by its token, so an event never touches a later claim on the same run.
#[derive(Clone, Debug)]
pub(crate) enum Event {
    /// A node that can run the job looks at it.
    Due(Claimant),
    /// No live node can run the job.
    Unattended,
    /// A declaration takes the place of the stored one.
    Declare(Arc<Spec>),
    /// The job is cancelled for good. Running runs may finish.
    Remove,
    /// The node that claimed a run could not start it.
    Unclaim { token: u64 },
    /// A run's output so far.
    Output { token: u64, output: Arc<[u8]> },
    /// A run has outlasted its grace.
    Stuck { token: u64, stop: Stop },
    /// A run ended `at` this time, which may be well before now.
    Finish {
        token: u64,
        outcome: Outcome,
        at: Timestamp,
        output: Option<Arc<[u8]>>,
    },
    /// A session is known to be dead.
    Reap(SessionId),
    /// The store's clock moved by this much since the record was written.
    ClockStep(SignedDuration),
}

/// A node that offers to start runs.
#[derive(Clone, Debug)]
pub(crate) struct Claimant {
    pub(crate) node: Arc<str>,
    pub(crate) session: SessionId,
    /// How many it has room for.
    pub(crate) workers: usize,
}

/// A record on its way to the store, with the history that goes with it.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub(crate) record: Record,
    /// The latest form of each run that changed, and its output if that did.
    pub(crate) history: Vec<(Entry, Option<Arc<[u8]>>)>,
    /// How many runs the claimant must start if the commit applies.
    pub(crate) claimed: usize,
}

/// Applies `event` at `now`, by the store's clock. Several steps may share one commit.
pub(crate) fn step(change: &mut Change, event: &Event, now: Timestamp) {
    match event {
        Event::Due(claimant) => {
            change.record.state.parked = None;
            clock_step::recover(&mut change.record, now);
            if change.record.next_action().is_some_and(|time| time <= now) {
                firing::settle(change, now);
                change.start(claimant, now);
            }
        }
        Event::Unattended => change.park(now),
        Event::Declare(spec) => change.declare(spec, now),
        Event::Remove => change.remove(now),
        Event::Unclaim { token } => change.unclaim(*token, now),
        Event::Output { token, output } => change.update_claimed(*token, Some(output), |_| {}),
        Event::Stuck { token, stop } => change.update_claimed(*token, None, |run| {
            let cause = stop.outcome().reason.unwrap_or_default();
            run.state = RunState::Stuck;
            run.reason = Some(format!("{cause}, and it has not stopped").into());
        }),
        Event::Finish {
            token,
            outcome,
            at,
            output,
        } => {
            if let Some(sequence) = change.record.claimed(*token).map(|run| run.sequence) {
                firing::settle_overlapped(change, *at, now);
                change.end(sequence, outcome, *at, output.as_ref());
            }
        }
        Event::Reap(session) => {
            let lost = Outcome::new(RunState::Lost, "its node stopped answering");
            change.end_all(|run| run.session == Some(*session), &lost, now);
        }
        Event::ClockStep(by) => clock_step::shift(&mut change.record, *by),
    }
}

impl Change {
    /// No change yet.
    pub(crate) fn to(record: Record) -> Self {
        Self {
            record,
            history: Vec::new(),
            claimed: 0,
        }
    }

    /// Whether the record is to be deleted.
    pub(crate) fn deletes(&self) -> bool {
        self.record.state.removed && self.record.state.live.is_empty()
    }

    pub(crate) fn differs_from(&self, record: &Record) -> bool {
        !self.history.is_empty()
            || self.record.spec.route != record.spec.route
            || self.record.state != record.state
    }

    fn start(&mut self, claimant: &Claimant, now: Timestamp) {
        for _ in 0..claimant.workers {
            let Some(at) = self.record.startable() else {
                break;
            };
            let state = &mut self.record.state;
            // The clock's floor keeps tokens growing even if the record was lost.
            state.token = (state.token + 1).max(now.as_microsecond().max(0) as u64);
            let (token, sequence) = (state.token, state.live[at].sequence);
            self.claimed += 1;
            self.update(sequence, None, |run| {
                run.state = RunState::Running;
                run.node = Some(claimant.node.clone());
                run.session = Some(claimant.session);
                run.token = Some(token);
                run.started = Some(now);
            });
        }
    }

    fn unclaim(&mut self, token: u64, now: Timestamp) {
        self.update_claimed(token, None, |run| {
            *run = Entry {
                catching_up: run.catching_up,
                ..Entry::pending(run.sequence, run.due)
            };
        });
        // Nobody would ever start it, and it would keep the record from going.
        if self.record.state.removed {
            self.remove(now);
        }
    }

    /// Takes an overdue job out of the polls. Its cursor stays, so the misfire
    /// policy decides once a node for it is back.
    fn park(&mut self, now: Timestamp) {
        let record = &mut self.record;
        if record.expiry().is_some_and(|expiry| expiry <= now) {
            record.state.removed = true;
        } else if record.is_abandoned(now) {
            firing::settle(self, now);
            self.remove(now);
        } else if let Some(due) = record.next_action()
            && record.state.parked.unwrap_or(due) <= now
        {
            let waited = now.duration_since(due).unsigned_abs();
            record.state.parked = Some(later(now, waited.clamp(PARKED.0, PARKED.1)));
        }
    }

    fn declare(&mut self, spec: &Arc<Spec>, now: Timestamp) {
        let schedule = spec.job.schedule();
        let restarts = self.record.state.removed || schedule != self.record.spec.job.schedule();
        if restarts {
            // What the old schedule owes is settled under the old policies.
            firing::settle(self, now);
            let state = &mut self.record.state;
            let waits_for_run = schedule.is_delay() && !state.live.is_empty();
            state.cursor = state
                .ledger
                .restart(spec.terms(), now)
                .filter(|_| !waits_for_run);
            // Declarations can swap back and forth, and a one-shot may have had its turn.
            let passed = |due: &mut Timestamp| *due < state.ledger.settled && state.sequence > 0;
            if let Some(due) = state.cursor.take_if(passed) {
                self.record.spec = spec.clone();
                let sequence = self.enqueue(due, now);
                let skipped = Outcome::new(RunState::Skipped, PASSED);
                self.end(sequence, &skipped, now, None);
            }
        }
        self.record.spec = spec.clone();
        self.record.state.removed = false;
        self.record.state.parked = None;
    }

    fn remove(&mut self, now: Timestamp) {
        self.record.state.removed = true;
        self.record.state.cursor = None;
        self.end_all(Entry::is_pending, &Stop::Cancelled.outcome(), now);
    }

    fn position(&self, sequence: i64) -> Option<usize> {
        let mut live = self.record.state.live.iter();
        live.position(|run| run.sequence == sequence)
    }

    /// Adds a pending run for `due` and returns its sequence.
    pub(super) fn enqueue(&mut self, due: Timestamp, now: Timestamp) -> i64 {
        let state = &mut self.record.state;
        let micros = now.as_microsecond();
        // Unlike a token, a sequence follows a clock that steps back: history is pruned by it.
        state.sequence = match state.sequence - micros {
            0..1_000_000 => state.sequence + 1,
            _ => micros,
        };
        let run = Entry::pending(state.sequence, due);
        self.history.push((run.clone(), None));
        state.live.push(run);
        state.sequence
    }

    fn update_claimed(
        &mut self,
        token: u64,
        output: Option<&Arc<[u8]>>,
        edit: impl FnOnce(&mut Entry),
    ) {
        if let Some(run) = self.record.claimed(token) {
            self.update(run.sequence, output, edit);
        }
    }

    /// Edits a run, if it is still live, and writes it to the history.
    pub(super) fn update(
        &mut self,
        sequence: i64,
        output: Option<&Arc<[u8]>>,
        edit: impl FnOnce(&mut Entry),
    ) {
        let Some(at) = self.position(sequence) else {
            return;
        };
        let run = &mut self.record.state.live[at];
        edit(run);
        let mut history = self.history.iter_mut();
        match history.find(|(row, _)| row.sequence == sequence) {
            Some((row, kept)) => {
                row.clone_from(run);
                *kept = output.cloned().or(kept.take());
            }
            None => self.history.push((run.clone(), output.cloned())),
        }
    }

    /// Gives a live run its final state. Every run ends here, so a fixed
    /// delay's cursor always moves in the same commit.
    pub(super) fn end(
        &mut self,
        sequence: i64,
        outcome: &Outcome,
        at: Timestamp,
        output: Option<&Arc<[u8]>>,
    ) {
        let Some(position) = self.position(sequence) else {
            return;
        };
        self.update(sequence, output, |run| {
            run.state = outcome.state;
            run.reason.clone_from(&outcome.reason);
            run.finished = Some(at);
            if outcome.state == RunState::Skipped {
                (run.started, run.token) = (None, None);
            }
            (run.session, run.stop, run.catching_up) = (None, None, false);
        });
        let Record { spec, state } = &mut self.record;
        let run = state.live.remove(position);
        if run.started.is_some() || state.live.is_empty() {
            state.last = Some(run);
        }
        if spec.job.schedule().is_delay() && state.live.is_empty() && !state.removed {
            state.cursor = spec.job.schedule().after_run(at);
        }
    }

    pub(super) fn end_all(
        &mut self,
        chosen: impl Fn(&Entry) -> bool,
        outcome: &Outcome,
        at: Timestamp,
    ) {
        while let Some(run) = self.record.state.live.iter().find(|run| chosen(run)) {
            self.end(run.sequence, outcome, at, None);
        }
    }
}
