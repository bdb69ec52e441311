//! No surprises: an edit changes the keys that it names, a pause holds everything, and a put runs what it says.

use std::collections::BTreeSet;

use serde_json::{Map, Value};
use tickonce_testkit::history::Rule;

use super::books::{Step, is_one_shot};
use super::cast::family;
use super::duty;
use super::world::World;
use crate::job::Record;
use crate::{Job, RunState, TroubleKind};

fn keys(job: &Job) -> Map<String, Value> {
    serde_json::from_value(serde_json::to_value(job).unwrap()).unwrap()
}

pub(super) fn keys_that_differ(one: &Job, other: &Job) -> BTreeSet<String> {
    let (one, other) = (keys(one), keys(other));
    let all = one.keys().chain(other.keys());
    all.filter(|key| one.get(*key) != other.get(*key))
        .cloned()
        .collect()
}

pub(super) fn judge_write(world: &mut World, step: &Step<'_>) {
    let is_same_job = !step.before.is_removed()
        && !step.after.is_removed()
        && step.before.stands_by_for().is_none()
        && step.after.stands_by_for().is_none();
    let checks = [
        starts_while_paused,
        resumes_unasked,
        overrides_other_keys,
        forgets_an_edit,
        ignores_a_put,
        fires_early,
    ];
    for check in checks.into_iter().filter(|_| is_same_job) {
        if let Some(fault) = check(world, step) {
            world.violate(
                Rule::Surprise,
                format!("{}: {fault}", world.books.all[step.book].label),
            );
        }
    }
    let book = &mut world.books.all[step.book];
    let new = step.rows.iter().filter(|row| row.before.is_none());
    let scheduled = new
        .map(|row| &row.after)
        .filter(|run| run.cause_id().is_none() && run.firing() == run.sequence);
    let dues = scheduled
        .filter(|run| !duty::reason(run).starts_with("rescheduled"))
        .map(|run| run.span().map_or(run.due, |span| span.1));
    book.last_due = dues.chain(book.last_due).max().filter(|_| is_same_job);
}

fn starts_while_paused(world: &mut World, step: &Step<'_>) -> Option<String> {
    if !(step.before.is_paused() && step.after.is_paused()) {
        return None;
    }
    if step.after.live().iter().any(|run| run.is_pending()) {
        world.count("check: held by a pause");
    }
    let started = (step.rows.iter()).filter(|row| row.after.state() == RunState::Running);
    let mut started = started.filter(|row| {
        row.before
            .as_ref()
            .is_none_or(|old| old.token() != row.after.token())
    });
    let row = started.find(|row| {
        let is_trigger = row.after.payload.is_some() && row.after.retries == 0;
        !(is_trigger && world.books.lines[&row.id].born_paused)
    })?;
    Some(format!("run {} started during a pause", row.id))
}

fn resumes_unasked(world: &mut World, step: &Step<'_>) -> Option<String> {
    let (before, after) = (step.before, step.after);
    let is_asked =
        (world.calls.resuming.get(family(after.spec().job.name()))).is_some_and(|open| *open > 0);
    let is_declared_so = before.terms().paused != after.terms().paused;
    (before.is_paused() && !after.is_paused() && !is_asked && !is_declared_so)
        .then(|| "nobody resumed it".into())
}

fn overrides_other_keys(world: &mut World, step: &Step<'_>) -> Option<String> {
    let spec = Some(step.after.spec()).filter(|spec| !spec.is_same(step.before.spec()))?;
    let mut overridden = keys_that_differ(&spec.job, &spec.overridden()?.job);
    let edited = world.calls.edited.get(family(spec.job.name()));
    overridden.retain(|key| !edited.is_some_and(|edited| edited.contains(key)));
    (!overridden.is_empty())
        .then(|| format!("no edit changed {overridden:?}, which does not follow the declaration"))
}

/// A new declaration keeps each edit, or says why it cannot.
fn forgets_an_edit(world: &mut World, step: &Step<'_>) -> Option<String> {
    let (before, after) = (step.before.spec(), step.after.spec());
    if before.route == after.route {
        return None;
    }
    let (old, new) = (keys(&before.job), keys(&after.job));
    let mut edited = keys_that_differ(&before.job, &before.overridden()?.job).into_iter();
    world.count("check: edit kept");
    // The other parts of a table follow the declaration.
    let is_whole = |key: &String| !old.get(key).is_some_and(Value::is_object);
    let key = edited.find(|key| is_whole(key) && old.get(key) != new.get(key))?;
    world.count("check: edit made invalid");
    let troubles = duty::troubles(step.after, world.server.now());
    let is_told = troubles
        .iter()
        .any(|trouble| trouble.kind() == TroubleKind::InvalidEdit);
    (!is_told).then(|| format!("the edit of {key} is gone, and nobody is told"))
}

fn ignores_a_put(world: &mut World, step: &Step<'_>) -> Option<String> {
    let (old, new) = (step.before.terms(), step.after.terms());
    // An edit's payload is a list.
    if !(is_one_shot(new) && new.payload.is_object() && old.payload != new.payload) {
        return None;
    }
    world.count("check: one-shot replaced");
    let is_waiting = step
        .after
        .live()
        .iter()
        .any(|run| run.is_pending() && run.cause_id().is_none());
    let is_excluded = new.start.or(new.end).is_some();
    (step.after.cursor().is_none() && !is_waiting && !is_excluded)
        .then(|| "a one-shot with other work will not run".into())
}

/// A rate or delay fires no sooner than a period after it last did, whatever is changed.
fn fires_early(world: &mut World, step: &Step<'_>) -> Option<String> {
    let book = &world.books.all[step.book];
    if !world.steps.is_empty() || !book.always(|terms| terms.start.is_none()) {
        return None;
    }
    // There a delay counts from a run's end, even if a later firing was skipped before that was stored.
    if step.before.terms().schedule.is_delay() && step.before.terms().is_per_node() {
        return None;
    }
    let period = |record: &Record| record.terms().schedule.period();
    let earliest = book.last_due? + period(step.before)?.min(period(step.after)?);
    let new =
        (step.rows.iter()).filter(|row| row.before.is_none() && row.after.cause_id().is_none());
    let row = new
        .into_iter()
        .find(|row| row.after.firing() == row.after.sequence && row.after.due < earliest)?;
    Some(format!(
        "run {} is due at {}, before {earliest}",
        row.id, row.after.due
    ))
}
