//! The promises about firings that no schedule asks for: triggers, events and dependents.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use tickonce_testkit::history::{Rule, Time};

use super::books::{Book, Line};
use super::cast::{PARENTS, family};
use super::duty;
use super::world::World;
use crate::RunState;

/// A job that has had one parent and no schedule all its life.
pub(super) struct Dependent {
    label: String,
    pub(super) firings: u64,
    /// The parent's successes that it must have answered, and all of them.
    pub(super) least: u64,
    most: u64,
}

impl fmt::Display for Dependent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            label,
            firings,
            least,
            most,
        } = self;
        write!(
            f,
            "{label} fired {firings} times for {least} to {most} successes of its parent"
        )
    }
}

fn lines_of(world: &World, book: usize) -> impl Iterator<Item = &Line> {
    (world.books.lines.values()).filter(move |line| line.book == book)
}

/// When each firing that succeeded began its last run, and when it ended. A shard that was claimed before its
/// node left may have begun, and then its firing is missed: `is_lenient` counts such a firing.
fn successes(world: &World, book: usize, is_lenient: bool) -> Vec<(Time, Time)> {
    let mut firings = BTreeMap::<_, Vec<&Line>>::new();
    // A node that has left is not waited for.
    let is_void = |line: &&Line| {
        line.entry.retries == 0
            && duty::reason(&line.entry).contains("has left")
            && (is_lenient || !line.was_claimed)
    };
    let has_succeeded = |line: &&Line| line.entry.state() == RunState::Succeeded;
    // A success that is heard of after its retry has begun does not count.
    let is_retried = |line: &&Line| {
        let (run, mut all) = (&line.entry, lines_of(world, book).map(|next| &next.entry));
        run.reason().is_some()
            && all.any(|next| {
                (next.firing(), next.shard(), next.retries)
                    == (run.firing(), run.shard(), run.retries + 1)
                    && !duty::reason(next).contains("turned out")
            })
    };
    for line in lines_of(world, book)
        .filter(|line| is_void(line) || (has_succeeded(line) && !is_retried(line)))
    {
        let firing = (line.entry.due, line.entry.cause_id());
        firings.entry(firing).or_default().push(line);
    }
    let whole = firings
        .into_values()
        .filter(|runs| runs.len() as u32 >= runs[0].entry.shard().1);
    let times = |runs: Vec<&Line>| {
        let began = runs
            .iter()
            .filter_map(|run| Some(run.claim.as_ref()?.0))
            .max();
        began.zip(runs.iter().filter_map(|run| run.ended).max())
    };
    whole.filter_map(times).collect()
}

pub(super) fn dependents(world: &World, settled: Time) -> Vec<Dependent> {
    let dependent = |(id, book): (usize, &Book)| {
        let [parent] = &book.spec().terms().after[..] else {
            return None;
        };
        let is_steady =
            book.always(|terms| terms.after == [parent.clone()] && terms.schedule.is_on_demand());
        let is_steady = is_steady && PARENTS.contains(&&**parent) && !book.was_dormant;
        if !is_steady || book.removed.is_some() || !world.is_attended(book) {
            return None;
        }
        let parent = *world.books.open.get(parent)?;
        let (all, successes) = (
            successes(world, parent, true),
            successes(world, parent, false),
        );
        // Which successes came after it is told by the store's clock.
        let since = if world.steps.is_empty() {
            book.specs[0].0
        } else {
            Time::MAX
        };
        let owed = successes
            .iter()
            .filter(|(began, ended)| *began > since && *ended <= settled);
        let firings = lines_of(world, id).map(|line| &line.entry);
        let firings =
            firings.filter(|run| run.payload.is_none() && run.retries == 0 && run.shard().0 == 0);
        Some(Dependent {
            label: book.label.clone(),
            firings: firings.map(|run| run.span().map_or(1, |span| span.0)).sum(),
            least: owed.count() as u64,
            most: all.len() as u64,
        })
    };
    world
        .books
        .all
        .iter()
        .enumerate()
        .filter_map(dependent)
        .collect()
}

pub(super) fn check(world: &mut World, settled: Time) {
    let mut found = Vec::new();
    for dependent in dependents(world, settled) {
        world.count_many("run: owed to a parent", dependent.least);
        if dependent.firings > dependent.most {
            found.push((Rule::Once, dependent.to_string()));
        }
    }
    for run in (world.calls.promised.iter()).filter(|run| !world.books.lines.contains_key(run)) {
        found.push((
            Rule::Silent,
            format!("a caller was given run {run}, which is not on record"),
        ));
    }
    // A trigger's or an event's payload is the number of its call.
    let mut delivered = BTreeSet::new();
    for (id, line) in &world.books.lines {
        let run = &line.entry;
        if let (Some(payload), 0, 0) = (&run.payload, run.retries, run.shard().0)
            && let name = family(world.books.all[line.book].spec().job.name())
            && !duty::has_moved(run)
            && !world.calls.mended.contains(name)
            // A key is judged by the answers that it gets.
&& payload[0].as_array().is_none_or(|parts| parts.len() > 1)
&& !delivered.insert((name, payload[0].to_string()))
        {
            found.push((
                Rule::Once,
                format!("call {} fired again as run {id}", payload[0]),
            ));
        }
    }
    for emit in &world.calls.emits {
        for book in (world.books.all.iter())
            .filter(|book| book.removed.is_none_or(|at| at > emit.ended) && !book.was_dormant)
        {
            let Some(first) = book.specs.iter().rposition(|(at, _)| *at < emit.began) else {
                continue;
            };
            let mut specs = book.specs[first..]
                .iter()
                .take_while(|(at, _)| *at <= emit.ended);
            let subscribed = specs.all(|(_, spec)| {
                (spec.terms().event.as_ref()).is_some_and(|event| event.topic == emit.topic)
            });
            if subscribed && !emit.jobs.iter().any(|job| job == book.spec().job.name()) {
                let (job, topic, at) = (&book.label, emit.topic, emit.began);
                found.push((
                    Rule::Silent,
                    format!("{job} missed the event on {topic} at {at} µs"),
                ));
            }
        }
    }
    found
        .into_iter()
        .for_each(|(rule, message)| world.violate(rule, message));
}
