//! The one function through which a job record changes.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use serde_json::Value;

use super::entry::{Checkpoint, Phase, Running};
use super::task::{self, Addition};
use super::{
    Admission, Cause, Change, Claimant, DeclaredBy, Ending, Entry, Hold, Job, Note, Others, Reason,
    Record, Request, Run, SessionId, Spec, Stop, Successes, Terms, backlog, clock_step, committed,
    deploy, edit, end, firing, lost_writes, maintenance, node_start, note, parents, presumed_lost,
    put_back, rename, request, start,
};

/// Something that happens to a job.
///
/// When the reply to a commit is lost, its events are applied again to
/// whatever is stored by then, so they are idempotent. The exceptions are
/// `ClockStep` and `Request`, which a sender must not repeat unseen, and `Due` and
/// `NodeStart`, which a node decides on anew from what it reads. A running run is
/// named by its token, so an event never touches a later claim on the same run.
#[derive(Clone, Debug)]
pub enum Event {
    /// A node that can run the job looks at it, due or not. Due times become runs, and the node claims those that may start.
    Due(Claimant),
    /// No live node can run the job, or it is over.
    Unattended,
    /// The latest that is known of its parents.
    Parents(Vec<(Arc<str>, Successes)>),
    /// A first reading of its new parents, from which their successes count. It fires nothing.
    CountParents(Vec<(Arc<str>, Successes)>),
    /// One of its parents that has been removed or retired, if any has.
    MissingParent(Option<Arc<str>>),
    /// A client or an event fires it.
    Request(Request),
    /// A node that declares it has started.
    NodeStart(SessionId),
    /// Every poll is to show the job until this time. A time that has come ends the showing.
    Show {
        until: Timestamp,
    },

    /// A node declares the job with this spec, which replaces the stored one unless other nodes still declare that.
    Declare(Arc<Spec>, Others),
    /// The node that has stored the declaration, and the edition of its manifest that will show
    /// that. `None` if its manifest does already.
    DeclaredBy(Option<DeclaredBy>),
    /// A client asks for this job, whatever is stored.
    Put(Arc<Job>),
    /// A client changes the keys in which `job` differs. By `id` it knows its edit, should the reply be lost.
    Edit {
        job: Arc<Job>,
        id: u32,
    },
    /// These keys, or all, follow the declaration again.
    Reset {
        keys: Option<Vec<String>>,
        id: u32,
    },
    Pause(bool),
    /// A person has seen to the troubles of the firing with this first sequence, or of all.
    Dismiss(Option<i64>),
    /// A node has been given new declarations without it. It is retired if that was the last to have it.
    Retire(Others),
    /// The record of its new name, which has seen this many handovers, is to have the job.
    HandOver {
        heir: Arc<str>,
        created: Timestamp,
        handovers: u64,
    },
    /// The record of its former name has handed the job over.
    TakeOver(Arc<Record>),
    /// After this many handovers, the `other` name that it stands by for has nothing to hand over.
    GoAlone {
        handovers: u64,
        other: Option<Arc<str>>,
    },
    /// A client adds a task under the record's name.
    AddTask(Addition),
    /// A client takes the task away.
    DiscardTask,
    /// A client gives the task, which has failed, one more attempt.
    RetryTask,
    /// A node has the task's handler, with this policy.
    Govern(Arc<Terms>),
    /// The job is cancelled for good. Running runs may finish.
    Remove,

    /// A client cancels one run.
    Cancel {
        sequence: i64,
    },
    /// A client cancels a run that it has read in the history, and that may be in the backlog.
    CancelInBacklog(Arc<Run>),
    /// A client cancels the live runs of the request with this id, and these that it has read in the backlog.
    CancelRequest {
        /// `None` leaves its live runs alone.
        id: Option<u64>,
        in_backlog: Vec<Run>,
    },
    /// A client's pause or cancel, with who it is and why.
    Signed(Arc<Note>, Box<Event>),
    /// No node started runs for this long. It goes before any event that would settle what is overdue.
    Held(Hold),
    /// A node has read the next runs of the backlog.
    Admit(Arc<Admission>),
    /// There is no room for a pending run in its lane's queue.
    Crowded {
        sequence: i64,
        lane: Arc<str>,
    },
    /// The node that claimed a run could not start it.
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
    /// How far a run has come.
    Checkpoint {
        token: u64,
        checkpoint: Checkpoint,
    },
    /// A run's handler commits its work together with this event, and has this result so far.
    Commit {
        token: u64,
        result: Option<Arc<Value>>,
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
    Restore(Arc<Record>),
    /// The store's clock moved by this much since the record was written.
    ClockStep(SignedDuration),
}

impl Event {
    /// The token of the run that its node no longer has, if the event says so.
    pub fn ended_token(&self) -> Option<u64> {
        match self {
            Self::Finish(ending) => ending.run.token(),
            Self::Unclaim { token } => Some(*token),
            _ => None,
        }
    }
}

/// Applies `event` at `now`, by the store's clock. Several steps may share one commit.
pub fn step(change: &mut Change, event: &Event, now: Timestamp) {
    let was_dependent = parents::as_dependent(&change.record);
    match event {
        Event::Due(claimant) => due(change, claimant, now),
        Event::Unattended => edit::park(change, now),
        Event::Parents(seen) => parents::answer(change, seen, now),
        Event::CountParents(seen) => change.record.count_parents(seen),
        Event::MissingParent(parent) => {
            parents::note_missing(&mut change.record, parent.as_ref(), now)
        }
        Event::Request(request) => request::on_request(change, request, now),
        Event::NodeStart(session) => node_start::on_node_start(change, *session, now),
        Event::Show { until } => {
            change.record.state.rare.shown_until = (*until > now).then_some(*until)
        }

        Event::Declare(spec, others) => deploy::declare(change, spec, *others, now),
        Event::DeclaredBy(node) => change.record.state.declarer = node.clone(),
        Event::Put(job) => edit::put_job(change, job, now),
        Event::Edit { job, id } => {
            edit::once(change, *id, |change| edit::edit_job(change, job, now))
        }
        Event::Reset { keys, id } => edit::once(change, *id, |change| {
            edit::reset(change, keys.as_deref(), now)
        }),
        Event::Pause(paused) => edit::pause(change, Some(*paused), now),
        Event::Dismiss(firing) => {
            change.record.state.runs.health.dismiss(*firing, now);
            presumed_lost::mark_dealt_with(&mut change.record, *firing);
        }
        Event::Retire(others) => deploy::leave_out(&mut change.record, *others, now),
        Event::HandOver {
            heir,
            created,
            handovers,
        } => rename::hand_over(change, (heir, *created), *handovers, now),
        Event::TakeOver(from) => rename::take_over(change, from, now),
        Event::GoAlone { handovers, other } => {
            rename::go_alone(&mut change.record, (*handovers, other.as_ref()), now)
        }
        Event::AddTask(addition) => task::add(change, addition, now),
        Event::DiscardTask => task::discard(change, now),
        Event::RetryTask => task::retry(change, now),
        Event::Govern(policy) => task::govern(change, policy, now),
        Event::Commit { token, result } => committed::mark(change, *token, result.clone()),
        Event::Remove => edit::remove(change, now),

        Event::Cancel { sequence } => cancel(change, *sequence, now),
        Event::CancelRequest { id, in_backlog } => {
            in_backlog
                .iter()
                .for_each(|run| backlog::cancel(change, run, now));
            let live = (change.record.live().iter())
                .filter(|run| Some(run.cause) == id.map(Cause::Request));
            for sequence in Vec::from_iter(live.map(|run| run.sequence)) {
                cancel(change, sequence, now);
            }
        }
        Event::Signed(note, event) => note::sign(change, note, event, now),
        Event::Held(hold) => maintenance::on_held(change, *hold, now),
        Event::CancelInBacklog(run) => backlog::cancel(change, run, now),
        Event::Admit(admission) => backlog::admit(change, admission, now),
        Event::Crowded { sequence, lane } => end_pending(
            change,
            *sequence,
            Reason::LaneFull { lane: lane.clone() },
            now,
        ),
        Event::Unclaim { token } => put_back::never_started(change, *token, now),
        Event::BeganLate { token, at } => {
            if change.record.claimed(*token).is_some() {
                firing::settle_before_start(change, *at, now);
                update_claimed(change, *token, |running| running.started = *at);
            }
        }
        Event::LockFree { sequence } => {
            if let Some(run) = change.live_mut(*sequence) {
                run.stop_awaiting_lock();
            }
        }
        Event::Adopt { token, session } => {
            update_claimed(change, *token, |running| {
                // A node that the worker has left since may not know that yet.
                if !running.session.follows(*session) {
                    running.session = *session;
                }
            })
        }
        Event::Split { token, shards } => start::split_running(change, *token, *shards, now),

        Event::Checkpoint { token, checkpoint } => put_back::save(change, *token, checkpoint),
        Event::Stuck { token, stop } => {
            update_claimed(change, *token, |run| run.stuck = Some(*stop))
        }
        Event::Finish(ending) => end::finish(change, ending, now),
        Event::Reap(session) => {
            let resumable = |run: &&Entry| {
                run.resumable() && run.session() == Some(*session) && run.live().committed.is_none()
            };
            let runs = change.record.running().filter(resumable);
            for token in Vec::from_iter(runs.filter_map(|run| run.token())) {
                put_back::unclaim(change, token, now);
            }
            presumed_lost::presume_lost(change, *session, now);
        }
        Event::Restore(remembered) => lost_writes::make_good(change, remembered, now),
        Event::ClockStep(by) => clock_step::shift(&mut change.record, *by),
    }
    parents::show_if_changed(&mut change.record, was_dependent, now);
    task::tidy(change);
    change.record.state.shrink();
}

fn due(change: &mut Change, claimant: &Claimant, now: Timestamp) {
    task::bring_up(change, claimant, now);
    let record = &mut change.record;
    record.state.unpark();
    clock_step::recover(record, now);
    if (record.next_action(Some(claimant.session))).is_some_and(|time| time <= now) {
        firing::settle(change, Some(claimant.session), now);
        start::start(change, claimant, now);
        let record = &mut change.record;
        if record.terms().undeclared && !record.terms().is_recurring() && !record.is_task() {
            record.state.rare.retention = Some(claimant.retention);
        }
    }
}

fn cancel(change: &mut Change, sequence: i64, now: Timestamp) {
    end_pending(change, sequence, Reason::Cancelled, now);
    if let Some(run) = change.live_mut(sequence) {
        run.ask_to_stop(Some(Stop::Cancelled));
    }
}

fn end_pending(change: &mut Change, sequence: i64, reason: Reason, now: Timestamp) {
    change.end_all(
        |run| run.sequence == sequence && !run.has_begun(),
        &reason.into(),
        now,
    );
}

fn update_claimed(change: &mut Change, token: u64, edit: impl FnOnce(&mut Running)) {
    if let Some(run) = change.record.claimed(token) {
        change.update(run.sequence, None, |run| {
            if let Phase::Running(running) = &mut run.phase {
                edit(running);
            }
        });
    }
}
