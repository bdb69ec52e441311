//! Reads what format 1 stored, as today's types. Nothing else knows that format.
//!
//! It had reasons in words, one flat shape for every run, a node's start as a
//! request with one shard, and an edit as the whole job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::clock_step::{Progress, Rewound, Stretch};
use super::edit::Edits;
use super::entry::{Ended, Live, Pending, Phase, Reservation, Running, Span};
use super::health::Streak;
use super::{
    Cause, Entry, Reason, Record, RunState, SessionId, Spec, State, Stop, Successes, micros,
    overrides,
};
use crate::schedule::millis;

/// A run's body.
#[derive(Deserialize)]
#[serde(try_from = "FlatRun")]
pub struct OldRun(pub Entry);

/// A record's state.
#[derive(Deserialize)]
#[serde(from = "FlatState")]
pub struct OldState(pub State);

/// A whole-job edit becomes the keys in which it differs from its declaration.
pub fn spec(stored: Arc<Spec>) -> Arc<Spec> {
    match stored.overridden() {
        Some(declared) if stored.terms().edits.is_empty() => {
            let edits = overrides::between(declared.terms(), stored.terms());
            Spec::with_edits(&declared, edits)
        }
        _ => stored,
    }
}

/// The record, whose next write carries its spec if that had to change.
pub fn record(stored: Arc<Spec>, OldState(mut state): OldState) -> Record {
    let spec = spec(stored.clone());
    if !spec.is_same(&stored) {
        state.rare.has_outdated_spec = true;
    }
    let mut record = Record { spec, state };
    let (is_paused, live) = (record.is_paused(), record.live().to_vec());
    for (index, old) in live.iter().enumerate() {
        // Format 1 ran what was asked for during a pause, and did not note how a firing's other shards had ended.
        let is_trigger =
            matches!(old.cause, Cause::Request(_)) && old.retries == 0 && !old.catching_up;
        let siblings = live
            .iter()
            .filter(|run| run.firing() == old.firing())
            .count();
        let has_ended_sibling = (old.shard).is_some_and(|(_, shards)| siblings < shards as usize);
        record.state.runs.live[index].edit_live(|run| {
            run.despite_pause = is_paused && is_trigger;
            run.sibling_succeeded = has_ended_sibling && !run.sibling_failed;
        });
    }
    record
}

#[derive(Clone, Copy, Deserialize)]
struct Time(#[serde(with = "micros::required")] Timestamp);

#[derive(Deserialize)]
struct FlatRun {
    sequence: i64,
    due: Time,
    state: RunState,
    reason: Option<Arc<str>>,
    span: Option<Span>,
    node: Option<Arc<str>>,
    token: Option<u64>,
    started: Option<Time>,
    finished: Option<Time>,
    session: Option<SessionId>,
    stop: Option<Stop>,
    #[serde(default)]
    catching_up: bool,
    #[serde(default)]
    resumable: bool,
    firing: Option<i64>,
    #[serde(default)]
    retries: u32,
    shard: Option<(u32, u32)>,
    pin: Option<(SessionId, Time)>,
    #[serde(default)]
    spoilt: bool,
    not_before: Option<Time>,
    request: Option<u64>,
    payload: Option<Arc<[Value; 1]>>,
}

impl FlatRun {
    /// Once it has ended, a node's start cannot be told from a trigger, and nothing depends on that.
    fn cause(&self) -> Cause {
        let is_of_its_node = |id| self.pin.is_some_and(|(node, _)| node.random() == id);
        match self.request {
            None => Cause::Schedule,
            Some(id) if is_of_its_node(id) => Cause::NodeStart(id),
            Some(id) if id == self.firing.unwrap_or(self.sequence) as u64 => Cause::Parents,
            Some(id) => Cause::Request(id),
        }
    }

    fn phase(&self) -> Option<Phase> {
        let live = Live {
            not_before: self.not_before.map(|time| time.0),
            reservation: (self.pin).map(|(node, Time(until))| Reservation { node, until }),
            stop: self.stop,
            sibling_failed: self.spoilt,
            ..Live::default()
        }
        .into();
        let started = self.started.map(|time| time.0);
        Some(match self.state {
            RunState::Pending => Phase::Pending(Pending {
                live,
                began: started.filter(|_| self.resumable),
                ..Pending::default()
            }),
            RunState::Running | RunState::Stuck => Phase::Running(Running {
                resumes: false,
                node: self.node.clone()?,
                session: self.session?,
                token: self.token?,
                started: started?,
                resumable: self.resumable,
                stuck: match self.state {
                    RunState::Stuck => Some(stop(self.reason.as_ref()?.split(", and ").next()?)?),
                    _ => None,
                },
                live,
            }),
            state => Phase::Ended(Ended {
                exit_status: None,
                written: 0,
                state,
                reason: self.reason.clone().map(|words| reason(state, words)),
                span: self.span,
                node: self.node.clone(),
                token: self.token,
                started,
                finished: self.finished?.0,
                result: None,
                since_success: None,
            }),
        })
    }
}

impl TryFrom<FlatRun> for OldRun {
    type Error = &'static str;

    fn try_from(run: FlatRun) -> Result<Self, Self::Error> {
        let cause = run.cause();
        Ok(Self(Entry {
            fired_by: None,
            cancel_note: None,
            sequence: run.sequence,
            phase: run.phase().ok_or("a run lacks a field of its state")?,
            catching_up: run.catching_up,
            firing: run.firing,
            retries: run.retries,
            shard: run.shard.filter(|_| !matches!(cause, Cause::NodeStart(_))),
            payload: run.payload,
            ..Entry::pending(cause, run.due.0)
        }))
    }
}

fn stop(words: &str) -> Option<Stop> {
    Some(match words {
        "it ran past its timeout" => Stop::Timeout,
        "it ran past its deadline" => Stop::Deadline,
        "a later firing replaced it" => Stop::Replaced,
        "it was cancelled" => Stop::Cancelled,
        "its node shut down" => Stop::Shutdown,
        "its node lost the lease" => Stop::LeaseLost,
        "its lock was lost" => Stop::LockLost,
        "its lock reached at_most" => Stop::LockAtMost,
        _ => return None,
    })
}

/// Format 1 stored a reason as words. Any that tickonce did not write are a handler's error.
fn reason(state: RunState, words: Arc<str>) -> Reason {
    let known = match state {
        RunState::Failed => failure(&words),
        _ => own_reason(&words),
    };
    known.unwrap_or(Reason::Error { text: words })
}

fn failure(words: &str) -> Option<Reason> {
    let (start, text) = words.split_once(": ")?;
    let text = text.into();
    Some(match start {
        "panicked" => Reason::Panicked { text },
        "not started" => Reason::LockFailed { text },
        "not started here, and perhaps on no other node" => Reason::ClaimFailed { text },
        _ => return None,
    })
}

fn own_reason(words: &str) -> Option<Reason> {
    let between = |start, end| words.strip_prefix(start)?.strip_suffix(end);
    let unquoted = |name: &str| serde_json::from_str(name).unwrap_or_else(|_| name.into());
    if let Some(lane) = between("the queue of lane ", " was full").map(unquoted) {
        return Some(Reason::LaneFull { lane });
    }
    if let Some(lock) = between("lock ", " is busy").map(unquoted) {
        return Some(Reason::LockBusy { lock });
    }
    let ahead = "a node has already run the firing of ";
    if let Some(due) = between(ahead, "; check the nodes' clocks") {
        return due.parse().ok().map(|due| Reason::ClockAhead { due });
    }
    Some(match words {
        "overlap: an earlier run had not ended" => Reason::Overlap,
        "overlap: an earlier run had not ended on another node" => Reason::OverlapElsewhere,
        "overlap: a later firing replaced it" => Reason::ReplacedBeforeStart,
        "overlap: the job had as many live runs as it may" => Reason::TooManyRuns,
        "misfire: no node took it in time" => Reason::Misfire,
        "the job was paused" => Reason::Paused,
        "rescheduled: the job has already had a later firing" => Reason::Rescheduled,
        "the node that it was for has left" => Reason::NodeLeft,
        "the job's filter refused the payload" => Reason::Filtered,
        "another node took it" => Reason::TakenElsewhere,
        "its deadline passed before it could start" => Reason::DeadlineBeforeStart,
        "its node stopped answering" => Reason::NodeSilent,
        "its node has no trace of it" => Reason::NoTrace,
        _ => match words.split_once(": ") {
            Some((loss, cause)) => {
                let stop =
                    stop(loss).filter(|stop| matches!(stop, Stop::LeaseLost | Stop::LockLost));
                stop?.reason(Some(cause.into()))
            }
            None => stop(words)?.reason(None),
        },
    })
}

#[derive(Deserialize)]
struct FlatState {
    cursor: Option<Time>,
    ledger: Ledger,
    #[serde(default)]
    live: Vec<OldRun>,
    sequence: i64,
    token: u64,
    #[serde(default)]
    health: Health,
    last: Option<OldRun>,
    #[serde(default)]
    fired: u64,
    successes: Option<Successes>,
    created: Time,
    #[serde(default)]
    parents: BTreeMap<Arc<str>, Successes>,
    paused: Option<bool>,
    #[serde(default, with = "millis")]
    retention: Option<Duration>,
    parked: Option<Time>,
    declarer: Option<(SessionId, u64)>,
    #[serde(default)]
    edits: Edits,
    #[serde(default)]
    removed: bool,
}

#[derive(Deserialize)]
struct Ledger {
    settled: Time,
    gap: Option<Stretch>,
    #[serde(default)]
    spent: Vec<Stretch>,
    rewound: Option<Rewound>,
    by_calendar: Option<Time>,
    by_elapsed: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Health {
    recent: u64,
    failed: Option<Spell>,
    missed: Option<Spell>,
    overlapped: Option<Spell>,
}

#[derive(Deserialize)]
struct Spell {
    since: Time,
    count: u64,
    ended: Option<Time>,
    run: OldRun,
}

impl From<Ledger> for Progress {
    fn from(old: Ledger) -> Self {
        let mut new = Self {
            settled: old.settled.0,
            gap: old.gap.unwrap_or_default().into(),
            steps: Default::default(),
        };
        let steps = &mut *new.steps;
        (steps.spent, steps.rewound) = (old.spent, old.rewound);
        steps.by_calendar = old.by_calendar.map(|time| time.0);
        steps.by_elapsed = old.by_elapsed.map(|time| time.0);
        new
    }
}

impl From<FlatState> for OldState {
    fn from(old: FlatState) -> Self {
        let mut state = State {
            cursor: old.cursor.map(|time| time.0),
            progress: old.ledger.into(),
            revision: 0,
            runs: Default::default(),
            created: old.created.0,
            declarer: old.declarer.map(Arc::new),
            rare: Default::default(),
        };
        let runs = &mut *state.runs;
        runs.live = old.live.into_iter().map(|run| run.0).collect();
        runs.last = old.last.map(|run| run.0.into());
        (runs.sequence, runs.token) = (old.sequence, old.token);
        (runs.fired, runs.successes) = (old.fired, old.successes);

        let streak = |old: Spell| {
            Arc::new(Streak {
                since: old.since.0,
                count: old.count,
                ended: old.ended.map(|time| time.0),
                run: old.run.0,
                displaced: None,
            })
        };
        runs.health.recent = old.health.recent;
        runs.health.failed = old.health.failed.map(streak);
        runs.health.missed = old.health.missed.map(streak);
        runs.health.overlapped = old.health.overlapped.map(streak);

        let rare = &mut *state.rare;
        rare.parents = old.parents.into_iter().collect();
        (rare.paused, rare.retention) = (old.paused, old.retention);
        (rare.edits, rare.removed) = (old.edits, old.removed);
        rare.parked = old.parked.map(|time| time.0);
        state.shrink();
        Self(state)
    }
}
