//! The lives of the nodes, and the faults that strike them.

use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;
use tickonce_testkit::history::Rule;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::cast::{HANDLER, Trouble};
use super::link::{Fault, Link, Weather};
use super::worker_link::Front;
use super::world::{self, World};
use super::{calls, ms, one_in, pick, process, tasks, up_to, work, worker};
use crate::{ErrorKind, Scheduler, SchedulerBuilder, Store};

#[derive(Clone)]
pub(super) struct Node {
    pub(super) scheduler: Scheduler,
    pub(super) store: Store,
    pub(super) front: Arc<Front>,
    /// Of the jobs that it declares.
    pub(super) version: u32,
}

/// Ends with a process on every machine, and no more faults to come.
pub(super) async fn storm() {
    let (seats, length) = world::with(|world| (world.cast.seats, world.cast.length));
    let end = Instant::now() + length;
    let workers = if world::with(|world| world.cast.has(Trouble::Workers)) {
        pick(&[1, 2, 3])
    } else {
        0
    };
    let mut agents = JoinSet::new();
    for seat in 0..seats + workers {
        agents.spawn(machine(seat, end));
        agents.spawn(every_so_often(Trouble::Link, end, move |world| {
            weather(world, Some(seat))
        }));
    }
    agents.spawn(every_so_often(Trouble::Outage, end, |world| {
        weather(world, None)
    }));
    agents.spawn(every_so_often(Trouble::ClockStep, end, step_clock));
    agents.spawn(jump_clock());
    let release =
        |World { cast, books, .. }: &mut World| cast.release(|name| books.open.contains_key(name));
    agents.spawn(every_so_often(Trouble::Deploy, end, release));
    agents.spawn(calls::calling(end));
    agents.spawn(tasks::calling(end));
    agents.join_all().await;
}

/// Sleeps for up to `longest`, and says whether that was before the end.
pub(super) async fn pause(longest: Duration, end: Instant) -> bool {
    let until = Instant::now() + ms(1) + up_to(longest);
    tokio::time::sleep_until(until.min(end)).await;
    until < end
}

async fn every_so_often(trouble: Trouble, end: Instant, mut strike: impl FnMut(&mut World)) {
    let longest = ms(pick(&[4000, 9000, 15_000]));
    while world::with(|world| world.cast.has(trouble)) && pause(longest, end).await {
        world::with(&mut strike);
    }
}

fn weather(world: &mut World, seat: Option<usize>) {
    let lease = world.cast.lease;
    let length = up_to(pick(&[lease / 4, lease, lease * 2]));
    let (faults, one_in) = match one_in(2) {
        true => (vec![pick(&world.cast.faults)], 1),
        false => (world.cast.faults.clone(), pick(&[1, 2, 5])),
    };
    let is_cut = one_in == 1 && matches!(faults[..], [Fault::Refuse | Fault::DropRequest]);
    match seat {
        None if is_cut && length > lease => world.count("fault: store down for over a lease"),
        None if is_cut => world.count("fault: store down"),
        Some(_) if is_cut => world.count("fault: partition"),
        _ => {}
    }
    let weather = Weather {
        seat,
        faults,
        one_in,
        delay: pick(&[lease / 20, lease / 4, lease]),
        until: 0,
    };
    world.begin_weather(weather, length);
}

fn step_clock(world: &mut World) {
    let size = SignedDuration::try_from(up_to(ms(pick(&[900, 3000, 8000])))).unwrap();
    let by = match fastrand::u32(..12) {
        0 => SignedDuration::from_mins(pick(&[10, 2000])),
        1..=5 => size,
        _ => -size,
    };
    // Here all else happens on whole milliseconds, so without this a run's id would often come round again.
    let by = by + SignedDuration::from_micros(37);
    let what = if by.is_positive() {
        "fault: clock ahead"
    } else {
        "fault: clock back"
    };
    world.event(what, format_args!("{by:#}"));
    world.step_clock(by);
    world.disturb(ms(1500) + world.set_back());
}

async fn jump_clock() {
    let has = world::with(|world| world.cast.has(Trouble::ClockJumps));
    for minutes in [10, 20, -30].into_iter().filter(|_| has) {
        // Long enough for every job to have fired in between.
        sleep(ms(6000) + up_to(ms(1000))).await;
        world::with(|world| {
            world.event("fault: clock jump", format_args!("{minutes} min"));
            world.step_clock(SignedDuration::from_mins(minutes) + SignedDuration::from_micros(37));
            world.disturb(world.cast.lease * 2);
        });
    }
}

async fn machine(seat: usize, end: Instant) {
    let (lease, troubles) = world::with(|world| (world.cast.lease, world.cast.troubles.clone()));
    sleep(up_to(ms(pick(&[0, 0, 1000])))).await;
    let mut id = boot(seat);
    let longest = ms(pick(&[2000, 5000, 10_000]));
    while pause(longest, end).await {
        let trouble = pick(&[
            Trouble::Crash,
            Trouble::Freeze,
            Trouble::Shutdown,
            Trouble::Deploy,
        ]);
        let away = up_to(pick(&[lease / 4, lease, lease * 2]));
        let is_behind = world::with(|world| is_behind(world, id));
        match if is_behind && one_in(2) {
            Trouble::Deploy
        } else {
            trouble
        } {
            trouble if !troubles.contains(&trouble) => {}
            Trouble::Crash => {
                process::halt(id).await;
                world::with(|world| world.event("fault: crash", format_args!("seat {seat}")));
                sleep(away).await;
                id = boot(seat);
            }
            Trouble::Freeze => {
                process::halt(id).await;
                let what = if away > lease {
                    "fault: freeze for over a lease"
                } else {
                    "fault: freeze"
                };
                world::with(|world| world.event(what, format_args!("seat {seat}, {away:?}")));
                sleep(away).await;
                process::thaw(id);
            }
            Trouble::Shutdown => {
                shut_down(id, one_in(2));
                sleep(away).await;
                id = boot(seat);
            }
            _ if !is_behind => {}
            _ if one_in(2) && !is_workers(seat) => redeclare(id),
            _ => {
                let old = std::mem::replace(&mut id, boot(seat));
                world::with(|world| world.count("deploy: rolling restart"));
                sleep(away / 2).await;
                shut_down(old, true);
            }
        }
    }
}

pub(super) fn is_behind(world: &World, id: usize) -> bool {
    let process = &world.processes[id];
    let version = process
        .node
        .as_ref()
        .map(|node| node.version)
        .or(process.worker);
    version.is_some_and(|version| version < world.cast.version)
}

/// Their machines come after those of the nodes.
pub(super) fn is_workers(seat: usize) -> bool {
    seat >= world::with(|world| world.cast.seats)
}

fn builder(world: &World, id: usize, store: Store) -> SchedulerBuilder {
    let (cast, process) = (&world.cast, &world.processes[id]);
    let builder = (Scheduler::builder(store).node(&process.name))
        .label("seat", process.seat)
        .lease(cast.lease)
        .workers(cast.workers)
        .retention(cast.retention)
        .drain(cast.lease / 2)
        .handler(HANDLER, work::handler)
        .wrap(work::middleware);
    let builder = tasks::add_handlers(world, builder);
    let builder = (cast.lanes.iter().cloned()).fold(builder, SchedulerBuilder::lane);
    (cast.jobs.iter().cloned()).fold(builder, SchedulerBuilder::declare)
}

fn boot(seat: usize) -> usize {
    let id = world::with(|world| world.new_process(seat));
    if is_workers(seat) {
        worker::boot(id);
        return id;
    }
    let store = Link::connect(id);
    let call = calls::begin(id, "start");
    process::spawn(id, async move {
        let _call = call;
        loop {
            let (builder, version) =
                world::with(|world| (builder(world, id, store.clone()), world.cast.version));
            match builder.start().await {
                Ok(scheduler) => {
                    let store = store.clone();
                    break world::with(|world| {
                        world.processes[id].node = Some(Node {
                            scheduler,
                            front: Arc::new(Front::new(&store)),
                            store,
                            version,
                        });
                        world.event("node: started", format_args!("version {version}"));
                        world.set_working(id, true);
                    });
                }
                Err(error) => world::with(|world| {
                    world.event("node: start failed", format_args!("{error}"));
                    if error.kind() != ErrorKind::Unavailable {
                        world.violate(Rule::Bound, format!("a node cannot start: {error}"));
                        world.halt(id);
                    }
                }),
            }
            sleep(ms(200)).await;
        }
        if world::with(|world| world.cast.has(Trouble::LockUsers)) {
            for _ in 0..pick(&[1, 1, 2]) {
                process::spawn(id, work::use_locks(store.clone()));
            }
        }
    });
    id
}

pub(super) fn redeclare(id: usize) {
    let seat = world::with(|world| world.processes[id].seat);
    if is_workers(seat) {
        world::with(|world| world.count("deploy: rolling restart"));
        boot(seat);
        return shut_down(id, true);
    }
    let call = calls::begin(id, "redeclare");
    process::spawn(id, async move {
        let _call = call;
        let (node, jobs, version) = world::with(|world| {
            let node = world.processes[id].node.clone();
            let jobs = world.cast.jobs.iter().cloned().chain(tasks::job(world));
            (node, Vec::from_iter(jobs), world.cast.version)
        });
        let Some(node) = node else { return };
        if node.scheduler.redeclare(jobs).await.is_ok() {
            world::with(|world| {
                world.event("deploy: redeclared", format_args!("version {version}"));
                world.disturb(Duration::ZERO);
                (world.processes[id].node.iter_mut()).for_each(|node| node.version = version);
            });
        }
    });
}

/// The process exits when its scheduler has stopped, or at once if that has not started.
pub(super) fn shut_down(id: usize, drains: bool) {
    let node = world::with(|world| {
        world.set_working(id, false);
        world.processes[id].left = Some(world.now());
        world.processes[id].node.take()
    });
    let Some(node) = node else {
        // A worker that has started sees that it has left.
        return world::with(|world| {
            if world.processes[id].worker.is_none() {
                world.halt(id);
            }
        });
    };
    let call = calls::begin(id, "shutdown");
    process::spawn(id, async move {
        let _call = call;
        world::with(|world| world.note(format_args!("shutting down")));
        let stopped = match drains {
            true => node.scheduler.shutdown().await,
            false => node.scheduler.shutdown_now().await,
        };
        world::with(|world| {
            let what = if stopped.is_ok() {
                "node: shut down"
            } else {
                "node: shut down unsaved"
            };
            world.event(what, format_args!("{stopped:?}"));
            world.processes[id].said_all = stopped.is_ok();
            world.halt(id);
        });
    });
}
