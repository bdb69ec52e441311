//! The one function through which a job record changes.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{
    Change, Claimant, Ending, Entry, Outcome, Record, Request, RunState, SessionId, Spec, Stop,
    Successes, clock_step, edit, end, firing, node_start, parents, recall, rename, request, start,
    unheard,
};

/// Something that happens to a job.
///
/// When the reply to a commit is lost, its events are applied again to
/// whatever is stored by then, so all but `ClockStep` and `Request` are
/// idempotent. A running run is named by its token, so an event never touches a
/// later claim on the same run.
#[derive(Clone, Debug)]
pub enum Event {
    /// A node that can run the job looks at it.
    Due(Claimant),
    /// No live node can run the job, or it is over.
    Unattended,
    /// The latest that is known of its parents.
    Parents(Vec<(Arc<str>, Successes)>),
    /// One of its parents that has been removed or retired, if any has.
    MissingParent(Option<Arc<str>>),
    /// A client or an event fires it.
    Request(Request),
    /// A node that declares it has started.
    NodeStart(SessionId),

    /// A declaration takes the place of the stored one.
    Declare(Arc<Spec>),
    /// A client asks for this job, whatever is stored.
    Put(Arc<Spec>),
    /// A client changes some of its keys.
    Edit(Arc<Spec>),
    /// These keys, or all, follow the declaration again.
    Reset(Option<Vec<String>>),
    Pause(bool),
    /// A person has seen to the troubles of the firing with this first sequence, or of all.
    Dismiss(Option<i64>),
    /// The last node that declared it has been given new declarations without it.
    Retire,
    /// The record of its new name, which has seen this many handovers, is to have the job.
    HandOver {
        heir: Arc<str>,
        created: Timestamp,
        handovers: u64,
    },
    /// The record of its former name has handed the job over.
    TakeOver(Arc<Record>),
    /// After this many handovers, it has no record to take over from.
    GoAlone {
        handovers: u64,
    },
    /// The job is cancelled for good. Running runs may finish.
    Remove,

    /// A client cancels one run.
    Cancel {
        sequence: i64,
    },
    /// There is no room for a pending run in its lane's queue.
    Crowded {
        sequence: i64,
        reason: Arc<str>,
    },
    /// The node that claimed a run could not start it, or leaves a resumable one to another.
    Unclaim {
        token: u64,
    },
    /// A run began `at` this time, long after it was claimed.
    BeganLate {
        token: u64,
        at: Timestamp,
    },
    /// A node has had the lock that a pending run waits for.
    LockFree {
        sequence: i64,
    },
    /// A run that carries on has outlived its node's session, and hangs on the next one.
    Adopt {
        token: u64,
        session: SessionId,
    },
    /// A run's handler says how many shards its firing has.
    Split {
        token: u64,
        shards: u32,
    },
    /// A run's output so far.
    Output {
        token: u64,
        output: Arc<[u8]>,
    },
    /// A run has outlasted its grace.
    Stuck {
        token: u64,
        stop: Stop,
    },
    /// A run has ended.
    Finish(Ending),
    /// A session is known to be dead.
    Reap(SessionId),
    /// The store has lost writes, and this is the record as a node last knew it.
    Recall(Arc<Record>),
    /// The store's clock moved by this much since the record was written.
    ClockStep(SignedDuration),
}

impl Event {
    /// The token of the run that its node no longer has, if the event says so.
    pub fn ended_token(&self) -> Option<u64> {
        match self {
            Self::Finish(ending) => ending.run.token,
            Self::Unclaim { token } => Some(*token),
            _ => None,
        }
    }
}

/// Applies `event` at `now`, by the store's clock. Several steps may share one commit.
pub fn step(change: &mut Change, event: &Event, now: Timestamp) {
    match event {
        Event::Due(claimant) => due(change, claimant, now),
        Event::Unattended => edit::park(change, now),
        Event::Parents(seen) => parents::answer(change, seen, now),
        Event::MissingParent(parent) => {
            parents::note_missing(&mut change.record, parent.as_ref(), now)
        }
        Event::Request(request) => request::on_request(change, request, now),
        Event::NodeStart(session) => node_start::on_node_start(change, *session, now),

        Event::Declare(spec) => edit::declare(change, spec, now),
        Event::Put(spec) => {
            if change.record.has_handed_over() {
                rename::start_afresh(&mut change.record, now);
                (change.record.state.removed, change.record.state.cursor) = (true, None);
            }
            edit::put(change, spec.clone(), now);
        }
        Event::Edit(spec) => edit::edit(change, spec.clone(), now),
        Event::Reset(keys) => edit::reset(change, keys.as_deref(), now),
        Event::Pause(paused) => edit::pause(change, Some(*paused), now),
        Event::Dismiss(firing) => {
            change.record.state.health.dismiss(*firing, now);
            unheard::see_to(&mut change.record, *firing);
        }
        Event::Retire => edit::retire(&mut change.record, now),
        Event::HandOver {
            heir,
            created,
            handovers,
        } => rename::hand_over(change, (heir, *created), *handovers, now),
        Event::TakeOver(from) => rename::take_over(change, from, now),
        Event::GoAlone { handovers } => rename::go_alone(&mut change.record, *handovers, now),
        Event::Remove => edit::remove(change, now),

        Event::Cancel { sequence } => {
            end_pending(change, *sequence, &Stop::Cancelled.outcome(), now);
            if let Some(run) = change.live_mut(*sequence) {
                run.stop.get_or_insert(Stop::Cancelled);
            }
        }
        Event::Crowded { sequence, reason } => {
            end_pending(
                change,
                *sequence,
                &Outcome::new(RunState::Skipped, reason),
                now,
            );
        }
        Event::Unclaim { token } => unclaim(change, *token, now),
        Event::BeganLate { token, at } => {
            if change.record.claimed(*token).is_some() {
                firing::settle_before_start(change, *at, now);
                update_claimed(change, *token, None, |run| run.started = Some(*at));
            }
        }
        Event::LockFree { sequence } => {
            if let Some(run) = change.live_mut(*sequence) {
                run.awaits_lock = false;
            }
        }
        Event::Adopt { token, session } => {
            update_claimed(change, *token, None, |run| run.session = Some(*session))
        }
        Event::Split { token, shards } => start::split_running(change, *token, *shards, now),
        Event::Output { token, output } => update_claimed(change, *token, Some(output), |_| {}),
        Event::Stuck { token, stop } => update_claimed(change, *token, None, |run| {
            let cause = stop.outcome().reason.unwrap_or_default();
            run.state = RunState::Stuck;
            run.reason = Some(format!("{cause}, and it has not stopped").into());
        }),
        Event::Finish(ending) => end::finish(change, ending, now),
        Event::Reap(session) => {
            let resumable = |run: &&Entry| run.resumable && run.session == Some(*session);
            let runs = change.record.running().filter(resumable);
            for token in Vec::from_iter(runs.filter_map(|run| run.token)) {
                unclaim(change, token, now);
            }
            unheard::presume_lost(change, *session, now);
        }
        Event::Recall(remembered) => recall::recall(change, remembered, now),
        Event::ClockStep(by) => clock_step::shift(&mut change.record, *by),
    }
}

fn due(change: &mut Change, claimant: &Claimant, now: Timestamp) {
    let record = &mut change.record;
    record.state.parked = None;
    clock_step::recover(record, now);
    if (record.next_action(Some(claimant.session))).is_some_and(|time| time <= now) {
        firing::settle(change, Some(claimant.session), now);
        start::start(change, claimant, now);
        let record = &mut change.record;
        if record.terms().undeclared && !record.terms().is_recurring() {
            record.state.retention = Some(claimant.retention);
        }
    }
}

fn end_pending(change: &mut Change, sequence: i64, outcome: &Outcome, now: Timestamp) {
    change.end_all(
        |run| run.sequence == sequence && !run.has_begun(),
        outcome,
        now,
    );
}

fn unclaim(change: &mut Change, token: u64, now: Timestamp) {
    let Some(&Entry {
        sequence,
        resumable,
        started,
        ..
    }) = change.record.claimed(token)
    else {
        return;
    };
    if resumable && !change.record.state.removed {
        return change.update(sequence, None, |run| {
            *run = Entry {
                resumable,
                started,
                ..run.unclaimed()
            };
        });
    }
    change.update(sequence, None, |run| *run = run.unclaimed());
    end::end_if_unwanted(change, sequence, now);
}

fn update_claimed(
    change: &mut Change,
    token: u64,
    output: Option<&Arc<[u8]>>,
    edit: impl FnOnce(&mut Entry),
) {
    if let Some(run) = change.record.claimed(token) {
        change.update(run.sequence, output, edit);
    }
}
