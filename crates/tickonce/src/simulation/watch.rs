//! What an operator sees on the overview: the troubles that no run's end raises.

use std::time::Duration;

use tickonce_testkit::history::{Rule, Time};

use super::books::{Book, is_one_shot};
use super::cast::Trouble;
use super::duty;
use super::link::at_once;
use super::world::{self, World};
use crate::{Condition, JobFilter, JobStatus, NodeTroubleKind, RunState, TroubleKind};

const SECOND: Time = 1_000_000;
/// Leases are short here, so this is every trouble's.
const PATIENCE: Time = 10 * SECOND;
const SLACK: Time = 2 * SECOND;

/// Nothing but a hang lasts long enough to need it.
pub(super) async fn keep_watching() {
    while world::with(|world| world.cast.has(Trouble::Hang)) {
        tokio::time::sleep(Duration::from_secs(2)).await;
        world::with(look);
    }
}

fn overview(world: &World) -> Vec<JobStatus> {
    at_once(
        world
            .client
            .jobs(&JobFilter::new().only(Condition::Troubled)),
    )
}

fn shows(overview: &[JobStatus], book: &Book, kinds: &[TroubleKind]) -> bool {
    let ours = overview
        .iter()
        .filter(|job| job.job().name() == book.spec().job.name());
    (ours.flat_map(JobStatus::troubles))
        .any(|trouble| trouble.ended().is_none() && kinds.contains(&trouble.kind()))
}

fn look(world: &mut World) {
    let now = world.now();
    let is_calm =
        (world.calm().iter()).any(|calm| calm.start + PATIENCE + SLACK <= now && calm.end >= now);
    if !is_calm || !world.steps.is_empty() {
        return;
    }
    let overview = overview(world);
    for id in Vec::from_iter(world.books.open.values().copied()) {
        if !world.is_attended(&world.books.all[id]) {
            continue;
        }
        let (hung, late) = (
            must_be_hung(world, id),
            must_be_late(world, &world.books.all[id]),
        );
        let book = &world.books.all[id];
        let (label, mut found) = (&book.label, Vec::new());
        let shows = |kinds: &[TroubleKind]| shows(&overview, book, kinds);
        if hung == Some(true) && !shows(&[TroubleKind::Hung]) {
            found.push((
                Rule::Untold,
                format!("{label} hangs, and that is no trouble"),
            ));
        } else if hung == Some(false) && shows(&[TroubleKind::Hung]) {
            found.push((Rule::FalseAlarm, format!("{label} is said to hang")));
        }
        if late == Some(true) && !shows(&[TroubleKind::Late, TroubleKind::Unattended]) {
            found.push((
                Rule::Untold,
                format!("{label} is long overdue, and that is no trouble"),
            ));
        } else if late == Some(false) && shows(&[TroubleKind::Late]) {
            found.push((Rule::FalseAlarm, format!("{label} is said to be late")));
        }
        world.count_many("check: hung run", (hung == Some(true)).into());
        world.count_many("check: late job", (late == Some(true)).into());
        found
            .into_iter()
            .for_each(|(rule, message)| world.violate(rule, message));
    }
}

/// `None` if either would be right.
fn must_be_hung(world: &World, id: usize) -> Option<bool> {
    let book = &world.books.all[id];
    let lines = || (world.books.lines.values()).filter(|line| line.book == id);
    let running = lines().filter(|line| line.entry.state() == RunState::Running);
    let age = (running.filter_map(|line| Some(world.now() - line.claim.as_ref()?.0))).max();
    if age.is_none_or(|age| age < PATIENCE - SLACK) {
        return Some(false);
    }
    let succeeded = lines().filter(|line| line.entry.state() == RunState::Succeeded);
    let usual = (succeeded.filter_map(|line| Some(line.ended? - line.claim.as_ref()?.0))).max()?;
    let is_limited = !book.always(|terms| terms.timeout.is_none() && terms.deadline.is_none());
    let is_heard_late = lines().any(|line| duty::reason(&line.entry).contains("given up as lost"));
    let is_far_longer = age? > (usual * 3).max(usual + PATIENCE) + SLACK;
    (is_far_longer && !is_limited && !is_heard_late && !book.was_dormant).then_some(true)
}

fn must_be_late(world: &World, book: &Book) -> Option<bool> {
    if world.cast.workers > 100 {
        return Some(false);
    }
    let record = book.record();
    let is_idle = record.live().is_empty() && !record.is_paused() && !record.is_dormant();
    let ended = record.last().and_then(|run| run.finished());
    let since = world.time_of(record.cursor()?.max(ended.unwrap_or_default()));
    (is_idle && since + PATIENCE + SLACK < world.now()).then_some(true)
}

/// What must be so, or be a trouble, once the cluster has settled.
pub(super) fn missing(world: &mut World) -> Option<String> {
    let mut books = world.books.open.values().map(|id| &world.books.all[*id]);
    books.find_map(|book| {
        stranded(world, book)
            .or_else(|| waits_for_clock(world, book))
            .or_else(|| is_left_unattended(world, book))
    })
}

fn stranded(world: &World, book: &Book) -> Option<String> {
    let record = book.record();
    let parent =
        (record.terms().after.iter()).find(|parent| !world.books.open.contains_key(*parent))?;
    let troubles = duty::troubles(&record, world.server.now() + Duration::from_secs(60));
    let is_told = troubles
        .iter()
        .any(|trouble| trouble.kind() == TroubleKind::NoParent);
    (!is_told && !record.is_held() && !record.is_removed())
        .then(|| format!("{} has lost {parent}, and that is no trouble", book.label))
}

fn waits_for_clock(world: &World, book: &Book) -> Option<String> {
    let record = book.record();
    let wait = world.time_of(record.cursor()?) - world.time_of(world.server.now());
    (world.cast.has(Trouble::ClockJumps)
        && wait > 60 * SECOND
        && record.terms().end.is_none()
        && !is_one_shot(record.terms()))
    .then(|| format!("{} waits for where the clock has been", book.label))
}

/// A job that the nodes dropped as they ran is retired.
fn is_left_unattended(world: &World, book: &Book) -> Option<String> {
    use Trouble::*;
    let has_faults = [Crash, Freeze, Shutdown, Link, Outage, ClockStep]
        .into_iter()
        .any(|one| world.cast.has(one));
    let only_reloads = !has_faults && !world.tally.contains_key("deploy: rolling restart");
    let was_declared = (world.cast.earlier.iter()).any(|job| job.name() == book.spec().job.name());
    let is_dropped =
        only_reloads && was_declared && !world.is_attended(book) && book.record().live().is_empty();
    (is_dropped && shows(&overview(world), book, &[TroubleKind::Unattended]))
        .then(|| format!("{} was reloaded away, and is unattended", book.label))
}

/// Every node that crashed is a trouble, and none that only left.
pub(super) fn judge_nodes(world: &mut World) {
    use Trouble::*;
    let troubles = at_once(world.client.node_troubles());
    // The simulated store keeps every write.
    for loss in (troubles.iter()).filter(|one| one.kind() == NodeTroubleKind::LostWrites) {
        world.violate(Rule::FalseAlarm, loss.cause().to_string());
    }
    // With these, a live node can seem dead, and one that is between two sessions dies unseen.
    if [Freeze, Link, Outage, ClockStep, ClockJumps]
        .into_iter()
        .any(|one| world.cast.has(one))
    {
        return;
    }
    let (mut found, mut deaths) = (Vec::new(), 0);
    for process in world
        .processes
        .iter()
        .filter(|process| process.node.is_some() || process.said_all)
    {
        // A worker that finds no node for a lease is taken for dead until it is back.
        let may_have_returned = process.worker.is_some() && process.left.is_some();
        let is_listed = troubles.iter().any(|trouble| {
            trouble.node() == process.name && !(may_have_returned && trouble.ended().is_some())
        });
        deaths += u64::from(is_listed);
        match (process.left.is_some(), is_listed) {
            (false, false) => found.push((
                Rule::Untold,
                format!("{} died, and that is no trouble", process.name),
            )),
            (true, true) => found.push((
                Rule::FalseAlarm,
                format!("{} left, and is said to have died", process.name),
            )),
            _ => {}
        }
    }
    world.count_many("check: dead node", deaths);
    found
        .into_iter()
        .for_each(|(rule, message)| world.violate(rule, message));
}
