//! Puts a trial to the history checker, excusing only what the docs do not promise.

use std::time::Duration;

use jiff::Timestamp;
use tickonce_testkit::history::{
    Attempt, History, Hold, Job, Lane, Lock, Observed, Recorded, Rule, Scope, State, Time,
    Violation, Wait,
};

use super::books::{Book, Line, is_one_shot, same_rhythm};
use super::cast::{CRON_STEPS, LOCKS, LONGEST_AT_LEAST, Trouble, cron, family};
use super::settling::Settled;
use super::world::{World, micros};
use super::{duty, links, ms, tasks, watch};
use crate::job::Terms;
use crate::{Misfire, Overlap, RunId, RunState};

const SECOND: Time = 1_000_000;
/// The calls that a node makes in two polls, a load and two commits, at most.
const ROUND_TRIPS: u32 = 14;
/// How long a dead waiter keeps its place in line.
const PLACE: Duration = Duration::from_secs(2);

/// A word of each reason that a run can end with, and what it is counted as.
const REASONS: [(&str, &str); 20] = [
    ("for now", "run: failed"),
    ("goes on in job", "run: moved to a new name"),
    ("turned out", "run: needless after a late success"),
    ("panicked", "run: panicked"),
    ("past its timeout", "run: timed out"),
    ("past its deadline", "run: stopped at its deadline"),
    ("before it could start", "run: given up at its deadline"),
    ("replaced it", "run: replaced"),
    ("was cancelled", "run: cancelled"),
    ("shut down", "run: stopped by a shutdown"),
    ("lost the lease", "run: stopped for its lease"),
    ("lock was lost", "run: stopped for its lock"),
    ("reached at_most", "run: stopped for its lock"),
    ("stopped answering", "run: reaped"),
    ("had not ended", "run: skipped for an overlap"),
    ("misfire", "run: misfired"),
    ("paused", "run: skipped for a pause"),
    ("was full", "run: crowded out of its lane"),
    ("is busy", "run: skipped for its lock"),
    ("has left", "run: skipped for a node that left"),
];

pub(super) fn judge(world: &mut World, settled: &Settled) -> Vec<Violation> {
    world.count_many("time: seconds", (world.now() / SECOND) as u64);
    join_renamed(world);
    count_runs(world);
    duty::judge(world);
    watch::judge_nodes(world);
    links::check(world, settled.at);
    check_counts(world);
    check_losses(world);
    let of_tasks = std::mem::take(&mut world.tasks.holds).into_iter().rev();
    let of_tasks = Vec::from_iter(of_tasks.map(|place| world.seen.holds.remove(place)));
    tasks::judge(world, &of_tasks);

    let cast = &world.cast;
    let (lease, trips) = (cast.lease, cast.latency * ROUND_TRIPS + ms(5));
    let lanes = cast.lanes.iter().map(|lane| Lane {
        name: lane.name.clone(),
        limit: lane.limit as usize,
        scope: if lane.cluster {
            Scope::Cluster
        } else {
            Scope::Node
        },
    });
    let runs = History {
        lanes: lanes.collect(),
        bound: micros(lease + cast.poll() * 2 + trips),
        calm: world.calm(),
        recorded: (world.books.lines.iter())
            .filter(|(_, line)| !duty::has_moved(&line.entry))
            .map(|(id, line)| recorded(world, *id, line))
            .collect(),
        jobs: (0..world.books.all.len())
            .map(|book| job(world, book, settled))
            .collect(),
        observed: (0..world.seen.runs.len())
            .map(|run| observed(world, run))
            .collect(),
        // Settling has seen to all that is older.
        unfinished: true,
        ..History::default()
    };
    let lock = |(name, limit): (&str, u32)| Lock {
        name: name.into(),
        limit: limit as usize,
    };
    let locks = History {
        locks: LOCKS.map(lock).into(),
        holds: world
            .seen
            .holds
            .iter()
            .map(|one| hold(world, one))
            .collect(),
        waits: world
            .seen
            .waits
            .iter()
            .map(|one| wait(world, one))
            .collect(),
        bound: micros(lease.max(PLACE) + LONGEST_AT_LEAST + ms(100) + trips),
        calm: world.calm(),
        ..History::default()
    };
    for job in &runs.jobs {
        world.count_many("check: due time", job.dues.len() as u64);
        world.count_many("check: prompt job", job.prompt.into());
    }
    [
        std::mem::take(&mut world.violations),
        runs.check(),
        locks.check(),
    ]
    .concat()
}

/// A renamed job is judged as one, under both names.
fn join_renamed(world: &mut World) {
    for id in 0..world.books.all.len() {
        let name = world.books.all[id].spec().job.name();
        if let Some(&old) = world
            .books
            .open
            .get(family(name))
            .filter(|_| family(name) != name)
        {
            world.books.all[id].label = world.books.all[old].label.clone();
            world.count("check: renamed job");
        }
    }
}

/// The books of the job under each of its names, the first name's first.
fn books_of(world: &World, id: usize) -> Vec<&Book> {
    let label = &world.books.all[id].label;
    world
        .books
        .all
        .iter()
        .filter(|book| book.label == *label)
        .collect()
}

fn count_runs(world: &mut World) {
    let mut counted = Vec::new();
    for Line { entry, claim, .. } in world.books.lines.values() {
        let reason = duty::reason(entry);
        counted.extend(
            REASONS
                .iter()
                .find(|(word, _)| reason.contains(word))
                .map(|one| one.1),
        );
        let Some((_, spec)) = claim else { continue };
        let kinds = [
            (entry.state() == RunState::Succeeded, "run: succeeded"),
            (entry.retries > 0, "run: retried"),
            (entry.shard().0 > 0, "run: a further shard"),
            (entry.payload.is_some(), "run: for a trigger or an event"),
            (spec.terms().every_node, "run: on every node"),
            (spec.job.schedule().is_at_start(), "run: at a start"),
            (spec.terms().lane.is_some(), "run: in a lane"),
            (spec.terms().lock.is_some(), "run: under a lock"),
        ];
        counted.extend(kinds.iter().filter(|kind| kind.0).map(|kind| kind.1));
    }
    counted.into_iter().for_each(|what| world.count(what));
}

/// A step ahead expires locks early, whatever their holders' clocks say.
fn meets_step_ahead(world: &World, from: Time, to: Time) -> bool {
    let mut steps = world.steps.iter();
    steps.any(|(at, by)| by.is_positive() && (from..=to).contains(at))
}

fn hold(world: &World, hold: &Hold) -> Hold {
    // Its grant was that long on the way, at most.
    let granted = hold.asked.max(hold.start - micros(world.cast.lease));
    let forced = (world.seen.forced.iter()).any(|at| (granted..=hold.end).contains(at));
    Hold {
        excused: hold.excused || forced || meets_step_ahead(world, granted, hold.end),
        ..hold.clone()
    }
}

/// One that is frozen is not waiting.
fn wait(world: &World, (process, wait): &(usize, Wait)) -> Wait {
    let thaws = world.processes[*process]
        .freezes
        .iter()
        .map(|freeze| freeze.1);
    let start = thaws
        .filter(|thaw| *thaw <= wait.end)
        .fold(wait.start, Time::max);
    Wait {
        start,
        ..wait.clone()
    }
}

fn observed(world: &mut World, place: usize) -> Observed {
    let (id, mut run) = world.seen.runs[place].clone();
    let stubborn = world.temper(&run.attempt.job).stubborn;
    if let Some(line) = world.books.lines.get(&id) {
        run.attempt.job = world.books.all[line.book].label.clone();
        let claimed = line
            .claim
            .as_ref()
            .and_then(|(_, spec)| spec.terms().lane.clone());
        // The line has only the last claim, and the job may have changed since an earlier one.
        let lane = claimed.filter(|lane| !run.put_back || run.lane.as_ref() == Some(lane));
        let granted = run.start - micros(world.cast.lease) * 2;
        let is_expired = |lane: &String| lane == "far" && meets_step_ahead(world, granted, run.end);
        // A stuck run gives up its place.
        run.lane = lane.filter(|lane| !stubborn && !is_expired(lane));
    }
    run
}

/// A clock that comes back into a long span that was skipped fires its due times after all.
fn is_revisited(world: &World, line: &Line) -> bool {
    let is_long = |(_, last): (u64, Timestamp)| last.duration_since(line.entry.due).as_secs() >= 55;
    line.entry.span().is_some_and(is_long) && world.steps.iter().any(|(_, by)| by.is_negative())
}

/// Whether it stands for due times of the schedule's.
fn is_scheduled(world: &World, line: &Line) -> bool {
    let reason = duty::reason(&line.entry);
    line.entry.cause_id().is_none()
        && !reason.starts_with("rescheduled")
        && !is_revisited(world, line)
}

fn recorded(world: &World, id: RunId, line: &Line) -> Recorded {
    let run = &line.entry;
    let own = (!is_scheduled(world, line)).then_some(id.sequence as u64);
    Recorded {
        run: id.to_string(),
        attempt: Attempt {
            job: world.books.all[line.book].label.clone(),
            request: run.cause_id().or(own),
            due: world.time_of(run.due),
            shard: run.shard().0,
            number: run.retries + 1,
        },
        span: (run.span()).map(|(firings, last)| (firings, world.time_of(last))),
        shards: run.shard().1,
        state: match run.state() {
            // It may have been retried before that was known.
            RunState::Cancelled if line.is_corrected => State::Lost,
            state => State::named(&state.to_string()).unwrap(),
        },
        reason: run.reason().map(|reason| reason.to_string()),
        node: run.node().map(|reason| reason.to_string()),
        token: run.token(),
        started: line.claim.as_ref().map(|claim| claim.0),
        finished: line.ended,
    }
}

fn job(world: &mut World, id: usize, settled: &Settled) -> Job {
    let name = world.books.all[id].spec().terms().name.clone();
    let is_quick = world.temper(&name).longest <= ms(20) && !world.cast.has(Trouble::Hang);
    let book = &world.books.all[id];
    let terms = book.spec().terms();
    let is_plain = book.specs.len() == 1
        && (terms.overlap, terms.misfire) == (Overlap::Skip, Misfire::RunOnce)
        && (terms.lane.is_none() && terms.retry.is_none() && terms.lock.is_none())
        && (terms.on.is_empty() && terms.jitter.is_zero() && !terms.fans_out() && !terms.paused)
        && (terms.event.is_none() && terms.after.is_empty() && terms.schedule.is_cron());
    let is_left_alone = world.steps.is_empty()
        && world.cast.version == 0
        && name.starts_with('j')
        && !world.calls.touched.iter().any(|job| **job == *name);
    let always =
        |holds: fn(&Terms) -> bool| books_of(world, id).iter().all(|book| book.always(holds));
    let exclusive = match always(|terms| !terms.is_per_node()) {
        true => Scope::Cluster,
        false => Scope::Node,
    };
    Job {
        name: book.label.clone(),
        dues: dues(world, id, settled).unwrap_or_default(),
        exclusive: always(|terms| terms.overlap != Overlap::Allow).then_some(exclusive),
        prompt: is_plain && is_quick && is_left_alone && world.cast.workers > 100,
    }
}

/// The due times of the job's last schedule, worked out without the library's help.
fn dues(world: &World, id: usize, settled: &Settled) -> Option<Vec<Time>> {
    let books = books_of(world, id);
    let book = books[0];
    let (terms, (began, cursor)) = (book.spec().terms(), *book.beginnings.last()?);
    let is_unchanged =
        |one: &&Book| one.beginnings.len() == 1 && same_rhythm(one.spec().terms(), terms);
    if books.len() > 1 && !books.iter().all(is_unchanged) {
        return None;
    }
    let lines = || {
        (world.books.lines.values()).filter(|line| world.books.all[line.book].label == book.label)
    };
    if lines().any(|line| is_revisited(world, line)) {
        return None;
    }
    let (beat, period) = match CRON_STEPS
        .iter()
        .find(|step| cron(**step) == terms.schedule)
    {
        Some(step) => (Timestamp::UNIX_EPOCH, step * SECOND),
        // A rate moves with the clock.
        None if terms.schedule.is_delay() || !world.steps.is_empty() => return None,
        None => (cursor?, micros(terms.schedule.period()?)),
    };
    let scheduled = lines().filter(|line| is_scheduled(world, line));
    let latest = scheduled
        .map(|line| line.entry.span().map_or(line.entry.due, |span| span.1))
        .max();
    let until = match books.iter().any(|book| world.is_attended(book))
        && terms.max_runs.is_none()
        && book.removed.is_none()
    {
        true => latest.max(Some(settled.store_time))?,
        false => latest?,
    };
    let until = world.time_of(terms.end.map_or(until, |end| end.min(until)));
    let from =
        (world.time_of(began) + 1000).max(world.time_of(terms.start.unwrap_or(began).max(beat)));
    let first = from + (world.time_of(beat) - from).rem_euclid(period);
    Some((first..=until).step_by(period as usize).collect())
}

/// A one-shot fires once, and `max_runs` holds.
fn check_counts(world: &mut World) {
    for id in 0..world.books.all.len() {
        let book = &world.books.all[id];
        let (record, [_], [_]) = (
            book.record(),
            &book.beginnings[..],
            &books_of(world, id)[..],
        ) else {
            continue;
        };
        let lines = (world.books.lines.values())
            .filter(|line| line.book == id && is_scheduled(world, line));
        let firings: Vec<&Line> = lines
            .filter(|line| (line.entry.retries, line.entry.shard().0) == (0, 0))
            // The write that deletes it may have given it another schedule first.
            .filter(|line| line.was_claimed || Some(line.born) != book.removed)
            .collect();
        let (label, started) = (
            &book.label,
            firings.iter().filter(|line| line.claim.is_some()).count(),
        );
        let is_one_shot = is_one_shot(record.terms());
        let has_fired =
            book.beginnings[0].1.is_some() && record.cursor().is_none() && book.removed.is_none();
        if is_one_shot && (firings.len() > 1 || (has_fired && firings.is_empty())) {
            let rule = if firings.is_empty() {
                Rule::Silent
            } else {
                Rule::Once
            };
            world.violate(
                rule,
                format!("one-shot {label} fired {} times", firings.len()),
            );
        } else if record
            .terms()
            .max_runs
            .is_some_and(|most| started as u64 > most)
        {
            world.violate(
                Rule::Once,
                format!("{label} ran {started} times, past its max_runs"),
            );
        } else if is_one_shot && firings.len() == 1 {
            world.count("check: one-shot");
        }
    }
}

/// No run is given up as lost unless there was a fault to lose it by.
fn check_losses(world: &mut World) {
    let (calm, lease) = (world.calm(), micros(world.cast.lease));
    let is_needless = |line: &&Line| {
        let (Some((claimed, spec)), Some(ended)) = (&line.claim, line.ended) else {
            return false;
        };
        let in_calm = (calm.iter()).any(|calm| calm.start <= claimed - lease && ended < calm.end);
        let is_cut_off =
            line.entry.state() == RunState::Lost || duty::reason(&line.entry).contains("the lease");
        is_cut_off
            && spec.terms().lock.is_none()
            && in_calm
            && !line
                .entry
                .reason()
                .is_some_and(|reason| reason.to_string().starts_with("its lock"))
    };
    if let Some(line) = world.books.lines.values().find(is_needless) {
        let message = format!("a run was lost with no fault: {:?}", line.entry);
        world.violate(Rule::Agreement, message);
    }
}
