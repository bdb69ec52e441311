//! After the last fault, all that was begun must come to an end.

use std::time::Duration;

use jiff::Timestamp;
use tickonce_testkit::history::{Rule, Time};
use tokio::time::sleep;

use super::books::Book;
use super::link::{Link, at_once};
use super::world::{self, World, micros};
use super::{calls, ms, nodes, process, tasks, watch};
use crate::Client;
use crate::store::{Kind, Select};

/// Enough for full queues to drain, at a run a second behind a lock. The checker applies the tighter bounds.
const PATIENCE: Duration = Duration::from_secs(180);
const GLANCE: Duration = Duration::from_millis(250);

/// What was due or on record by this moment has been dealt with.
pub(super) struct Settled {
    pub(super) at: Time,
    pub(super) store_time: Timestamp,
}

/// Waits until `missing` finds nothing.
async fn until(mut missing: impl FnMut(&mut World) -> Option<String>) {
    let deadline = world::with(|world| world.now()) + micros(PATIENCE);
    while let Some(what) = world::with(&mut missing) {
        if world::with(|world| world.now() > deadline || !world.violations.is_empty()) {
            return world::with(|world| {
                if world.now() > deadline {
                    world.violate(Rule::Bound, format!("it never settles: {what}"));
                }
            });
        }
        sleep(GLANCE).await;
    }
}

fn working() -> Vec<usize> {
    world::with(|world| {
        let ids = 0..world.processes.len();
        ids.filter(|id| world.processes[*id].working).collect()
    })
}

pub(super) async fn settle() -> Settled {
    world::with(|world| {
        world.settling = true;
        world.note(format_args!("settling"));
    });
    until(open_call).await;
    let is_over = |world: &World| (world.disturbances.iter()).all(|one| one.end <= world.now());
    until(|world| (!is_over(world)).then(|| "a fault".into())).await;
    for id in working() {
        if world::with(|world| nodes::is_behind(world, id)) {
            nodes::redeclare(id);
        }
    }
    until(|world| open_call(world).or_else(|| leaving_worker(world))).await;
    let settled = world::with(|world| Settled {
        at: world.now(),
        store_time: world.server.now(),
    });
    // So that dependents have heard of their parents.
    sleep(ms(1500)).await;
    until(|world| {
        undeclared(world)
            .or_else(|| paused(world))
            .or_else(|| unfinished(world, &settled))
    })
    .await;
    until(|world| unanswered(world, &settled)).await;
    until(tasks::unfinished).await;
    until(watch::missing).await;
    until(stale_session).await;

    // Workers leave through the nodes.
    let (workers, nodes): (Vec<_>, Vec<_>) = working()
        .into_iter()
        .partition(|id| world::with(|world| world.processes[*id].worker.is_some()));
    for processes in [workers, nodes] {
        processes
            .into_iter()
            .for_each(|id| nodes::shut_down(id, true));
        until(|world| open_call(world).or_else(|| leaving_worker(world))).await;
    }
    world::with(World::close_all);
    settled
}

fn open_call(world: &mut World) -> Option<String> {
    let mut calls = world.calls.open.iter();
    let (call, (id, what)) = calls.find(|(_, (id, _))| world.processes[*id].halted.is_none())?;
    Some(format!(
        "{what} ({call}) on {} has not returned",
        world.processes[*id].name
    ))
}

fn leaving_worker(world: &mut World) -> Option<String> {
    let mut workers = world
        .processes
        .iter()
        .filter(|process| process.worker.is_some());
    let leaving = workers.find(|worker| worker.left.is_some() && worker.halted.is_none())?;
    Some(format!("{} has not left", leaving.name))
}

impl World {
    /// Whether some node has the job's code, in the end.
    pub(super) fn is_attended(&self, book: &Book) -> bool {
        let terms = book.spec().terms();
        let is_declared = self.cast.jobs.iter().any(|job| job.name() == &*terms.name);
        let open = self.books.open.get(&terms.name);
        (is_declared || terms.undeclared)
            && open.is_some_and(|id| self.books.all[*id].label == book.label)
    }
}

fn undeclared(world: &mut World) -> Option<String> {
    world.cast.jobs.iter().find_map(|job| {
        let stored = world.books.open.get(job.name());
        let stored = stored.and_then(|id| world.books.all[*id].spec().declaration());
        (stored.is_none_or(|stored| stored.job != *job))
            .then(|| format!("{} is not stored as it is declared", job.name()))
    })
}

/// Resumes a paused job, so that its due times are put on record.
fn paused(world: &mut World) -> Option<String> {
    let mut books = world.books.all.iter();
    let book = books.find(|book| {
        world.is_attended(book) && {
            let record = book.record();
            record.is_paused() && !record.is_removed()
        }
    })?;
    let name = book.spec().terms().name.clone();
    let (id, what) = (world.new_process(0), format!("{name} is paused"));
    process::spawn(id, async move {
        let _call = calls::begin(id, "resume");
        calls::resume(&Client::new(Link::connect(id)), &name).await;
    });
    Some(what)
}

fn unfinished(world: &mut World, settled: &Settled) -> Option<String> {
    for (id, line) in &world.books.lines {
        let may_wait = line.entry.is_pending() && !world.is_attended(&world.books.all[line.book]);
        if line.ended.is_none() && line.born <= settled.at && !may_wait {
            return Some(format!("run {id} is {}", line.entry.state()));
        }
    }
    for book in world
        .books
        .all
        .iter()
        .filter(|book| world.is_attended(book))
    {
        let record = book.record();
        let terms = record.terms();
        let recurs = terms.schedule.is_cron() || terms.schedule.period().is_some();
        let is_endless = recurs
            && !terms.schedule.is_at_start()
            && terms.end.is_none()
            && terms.max_runs.is_none();
        if record.is_dormant() {
            return Some(format!("{} is declared, and is not at work", book.label));
        } else if record
            .cursor()
            .is_some_and(|cursor| cursor <= settled.store_time)
        {
            return Some(format!("{} is overdue", book.label));
        } else if is_endless && record.cursor().is_none() && record.live().is_empty() {
            return Some(format!("{} has no next firing", book.label));
        }
    }
    None
}

fn unanswered(world: &mut World, settled: &Settled) -> Option<String> {
    let mut dependents = super::links::dependents(world, settled.at).into_iter();
    let short = dependents.find(|dependent| dependent.firings < dependent.least)?;
    Some(short.to_string())
}

/// The manifests of dead nodes must not pile up.
fn stale_session(world: &mut World) -> Option<String> {
    let all = Select::Page {
        after: "",
        limit: 1000,
    };
    let (_, manifests) = at_once(world.server.jobs().load(Kind::Node, all));
    let nodes = world.processes.iter().filter(|one| one.working).count();
    (manifests.len() != nodes).then(|| format!("{} manifests for {nodes} nodes", manifests.len()))
}
