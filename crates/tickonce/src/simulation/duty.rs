//! Done, or someone is told: a firing that did not succeed was dropped by a choice, or raised a trouble.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tickonce_testkit::history::Rule;

use super::books::{Book, Line, Step, Written, is_one_shot};
use super::cast::{ATTEMPTS, family};
use super::world::{World, micros};
use crate::job::{Attendance, Entry, Record, Terms};
use crate::store::Flags;
use crate::{Overlap, Run, RunId, RunState, Trouble, TroubleCause, TroubleKind};

/// What the record shows at `now` to someone with no patience.
pub(super) fn troubles(record: &Record, now: Timestamp) -> Vec<Trouble> {
    let nodes = Attendance {
        held_until: None,
        is_in_maintenance: false,
        since: Some(now),
        is_running: true,
        saturated: None,
        patience: Duration::ZERO,
    };
    record.troubles(&nodes, now)
}

pub(super) fn reason(run: &Entry) -> String {
    run.reason()
        .map(|reason| reason.to_string())
        .unwrap_or_default()
}

/// Whether it was cancelled only to go on under the job's other name.
pub(super) fn has_moved(run: &Entry) -> bool {
    reason(run).starts_with("it goes on in job")
}

pub(super) fn judge_write(world: &mut World, step: &Step<'_>) {
    let ended = || step.rows.iter().filter(|row| row.after.state().is_final());
    let Some(last) = ended().filter_map(|row| row.after.finished()).max() else {
        return;
    };
    // Overlaps are not alerted by default. Of several runs that end together, a trouble may name just one.
    let is_sibling =
        |one: &Entry, other: &Entry| one.firing() == other.firing() && one.shard() != other.shard();
    let names_one = |trouble: &Trouble| {
        let mut runs = trouble.run().into_iter().chain(trouble.undone());
        trouble.kind() != TroubleKind::Overlapped
            && runs.any(|run| {
                ended().any(|row| row.id == run.id() || is_sibling(&row.after, &run.entry))
            })
    };
    let is_told = step.flags.contains(Flags::Troubled)
        && troubles(step.after, last.max(world.server.now()))
            .iter()
            .any(names_one);
    for row in ended() {
        let has_success = step.before.successes() != step.after.successes();
        let is_repeat = |other: &Written| {
            other.after.due == row.after.due && other.after.firing() != row.after.firing()
        };
        let is_answered_for =
            is_told || (has_success && ended().any(is_repeat)) || is_chosen(world, step, row);
        (world.books.lines.entry(row.id))
            .and_modify(|line| line.is_answered_for |= is_answered_for);
        if let Some(fault) = why_not_to_end(world, step, row) {
            world.violate(
                Rule::Dropped,
                format!("run {} {fault}: {:?}", row.id, row.after),
            );
        }
    }
}

/// Whether any form of the job that a node may have run is so.
fn ever(world: &World, book: &Book, holds: impl Fn(&Terms) -> bool) -> bool {
    let declared = (world.cast.jobs.iter().chain(&world.cast.earlier)).chain(&world.calls.addable);
    let mut declared = declared.filter(|job| job.name() == book.spec().job.name());
    !book.always(|terms| !holds(terms)) || declared.any(|job| holds(&job.terms))
}

fn is_first_try_of_many(world: &World, step: &Step<'_>, run: &Entry) -> bool {
    let recurs = |terms: &Terms| !is_one_shot(terms) && !terms.schedule.is_on_demand();
    // Taking a job over settles what was due under its former name.
    let former = (step.before.stands_by_for()).and_then(|name| world.books.open.get(name));
    let former = former.map(|book| world.books.all[*book].spec().terms());
    let mut forms = [step.before.terms(), step.after.terms()]
        .into_iter()
        .chain(former);
    run.cause_id().is_none() && run.retries == 0 && forms.any(recurs)
}

fn has_lock_that_marks_work(world: &World, step: &Step<'_>) -> bool {
    let marks = |terms: &Terms| {
        terms
            .lock
            .as_ref()
            .is_some_and(|lock| !lock.at_least.is_zero())
    };
    ever(world, &world.books.all[step.book], marks)
}

fn is_chosen(world: &World, step: &Step<'_>, Written { id, after: run, .. }: &Written) -> bool {
    let book = &world.books.all[step.book];
    let (why, terms) = (reason(run), step.after.terms());
    let either = |holds: fn(&Record) -> bool| holds(step.before) || holds(step.after);
    match run.state() {
        // Nobody wants to hear of a job that they have just taken away.
        _ if step.after.is_retired() && !step.before.is_retired() => true,
        RunState::Cancelled if has_moved(run) => step.after.has_handed_over(),
        RunState::Cancelled if why.contains("other work") => {
            terms.undeclared || terms.forget_after.is_some()
        }
        RunState::Cancelled | RunState::Skipped if why.contains("replaced it") => {
            !book.always(|terms| terms.overlap != Overlap::Replace) || book.was_dormant
        }
        // The handle of an added job is withdrawn in the end.
        RunState::Cancelled => {
            world.calls.cancelled.contains(id)
                || book.removed.is_some()
                || terms.forget_after.is_some()
        }
        RunState::Skipped if run.retries > 0 => why.contains("turned out to have succeeded"),
        RunState::Skipped if why.contains("paused") => {
            either(Record::is_paused) || book.was_dormant
        }
        RunState::Skipped if why.contains("had not ended") => {
            is_first_try_of_many(world, step, run) || either(|record| record.terms().is_per_node())
        }
        RunState::Skipped if why.contains("is busy") => has_lock_that_marks_work(world, step),
        // A job for every node has nothing to do on one that is gone.
        RunState::Skipped => why.contains("has left"),
        _ => false,
    }
}

/// Why the run should have gone on, whether or not anybody is told that it did not.
fn why_not_to_end(world: &World, step: &Step<'_>, row: &Written) -> Option<&'static str> {
    let (run, book) = (&row.after, &world.books.all[step.book]);
    let records = [step.before, step.after];
    if run.state() == RunState::Interrupted {
        let retries = |record: &&Record| {
            let terms = record.terms();
            terms.retry.is_some()
                && terms.deadline.is_none()
                && !terms.undeclared
                && terms.forget_after.is_none()
        };
        let was_wanted =
            (step.before.claimed(run.token()?)).is_some_and(|live| live.stop().is_none());
        let follows = |next: &Written| {
            next.after.firing() == run.firing() && next.after.retries == run.retries + 1
        };
        let is_owed = was_wanted
            && book.removed.is_none()
            && run.retries + 1 < ATTEMPTS
            && records.iter().all(retries);
        (is_owed && !step.rows.iter().any(follows)).then_some("was interrupted, and is not retried")
    } else if run.state() == RunState::Skipped && reason(run).contains("is busy") {
        let may_skip =
            is_first_try_of_many(world, step, run) || has_lock_that_marks_work(world, step);
        (!may_skip).then_some("did not wait for its lock")
    } else if run.state() == RunState::Skipped && reason(run).contains("had not ended") {
        let is_dead = |run: &Entry| {
            let mut processes = world.processes.iter().enumerate();
            let process = processes.find(|(_, process)| Some(&*process.name) == run.node());
            process.is_some_and(|(id, process)| {
                // Its node cannot know sooner, unless it has hung up.
                let silence = process.worker.map_or(0, |_| micros(world.cast.lease));
                process.halted.is_some_and(|at| at + silence <= world.now())
                    && world.current != Some(id)
            })
        };
        let (before, after) = (step.before.live(), step.after.live());
        let met_only_dead_runs =
            !before.is_empty() && before.iter().all(is_dead) && after.iter().all(is_dead);
        let is_per_node = records.iter().any(|record| record.terms().is_per_node());
        // An edit cannot wait to see, and keeps the latest firing.
        let is_other_kept =
            |row: &Written| row.before.is_none() && row.after.state() != RunState::Skipped;
        (met_only_dead_runs
            && !is_per_node
            && !after.is_empty()
            && !step.rows.iter().any(is_other_kept))
        .then_some("was skipped for a run whose node is dead")
    } else {
        None
    }
}

/// Once the faults have ceased.
pub(super) fn judge(world: &mut World) {
    let mut last_attempts = BTreeMap::new();
    for (id, line) in (world.books.lines.iter()).filter(|(_, line)| !has_moved(&line.entry)) {
        let run = &line.entry;
        let key = (
            &world.books.all[line.book].label,
            run.firing(),
            run.shard().0,
        );
        let last: &mut (RunId, &Line) = last_attempts.entry(key).or_insert((*id, line));
        if run.retries > last.1.entry.retries {
            *last = (*id, line);
        }
    }
    let failed = (last_attempts.into_values())
        .filter(|(_, line)| line.ended.is_some() && line.entry.state() != RunState::Succeeded);
    let (mut found, mut judged) = (Vec::new(), 0);
    for (id, line) in failed {
        judged += 1;
        if !line.is_answered_for && !goes_on_elsewhere(world, line) {
            found.push((
                Rule::Untold,
                format!(
                    "nobody chose or was told that run {id} ended so: {:?}",
                    line.entry
                ),
            ));
        } else if is_hidden(world, line) {
            found.push((
                Rule::Untold,
                format!(
                    "the failure of run {id} is no trouble any more: {:?}",
                    line.entry
                ),
            ));
        }
    }
    for (id, run) in world
        .seen
        .runs
        .iter()
        .filter(|(_, run)| run.succeeded.is_some() && !run.put_back)
    {
        let Some(line) = world.books.lines.get(id) else {
            continue;
        };
        let book = &world.books.all[line.book];
        let process = world
            .processes
            .iter()
            .find(|process| process.name == run.node);
        let has_reported =
            process.is_some_and(|process| process.said_all && process.left > Some(run.end));
        if line.entry.state() == RunState::Lost
            && has_reported
            && book.removed.is_none()
            && !book.was_dormant
        {
            found.push((
                Rule::Dropped,
                format!("{run} stays lost, though its node came back"),
            ));
        }
    }
    world.count_many("check: firing not done", judged);
    found
        .into_iter()
        .for_each(|(rule, message)| world.violate(rule, message));
}

/// Whether its next attempt was handed over to a name that no node came to run.
fn goes_on_elsewhere(world: &World, line: &Line) -> bool {
    let mut lines = world.books.lines.values();
    lines.any(|next| {
        has_moved(&next.entry)
            && next.entry.firing() == line.entry.firing()
            && next.entry.retries > line.entry.retries
    })
}

/// Whether a trigger's or an event's failure has gone from the troubles, with nobody having seen to it.
fn is_hidden(world: &World, line: &Line) -> bool {
    let (run, book) = (&line.entry, &world.books.all[line.book]);
    let has_failed = matches!(
        run.state(),
        RunState::Failed | RunState::TimedOut | RunState::Interrupted
    );
    let is_seen_to = world.calls.mended.contains(family(book.spec().job.name()));
    // A trigger with a key has a payload that a later success may have too.
    let is_unique = |payload: &[serde_json::Value; 1]| {
        payload[0].as_array().is_none_or(|parts| parts.len() > 1)
    };
    if !run.payload.as_deref().is_some_and(is_unique)
        || !has_failed
        || is_seen_to
        || book.removed.is_some()
        || book.was_dormant
    {
        return false;
    }
    let troubles = troubles(&book.record(), world.server.now());
    let mut undone = troubles.iter().flat_map(Trouble::undone);
    let is_full = troubles.iter().any(|trouble| {
        let listed: u64 = trouble.undone().iter().map(Run::firings).sum();
        (1..trouble.count()).contains(&listed) || *trouble.why() == TroubleCause::UnlistedWork
    });
    !is_full && !undone.any(|undone: &Run| undone.firing().sequence == run.firing())
}
