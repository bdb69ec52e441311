//! Processes: groups of tasks that stop being polled together.
//!
//! The library hands every task that it spawns to [`adopt`]. A link fails the
//! trial if a task that was not adopted calls it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tickonce_testkit::history::{Rule, Time};

use super::nodes::Node;
use super::world::{self, World};
use super::{ms, one_in, up_to};

/// More calls than this with no time passing are a busy loop.
const MOST_CALLS: u32 = 10_000;

#[derive(Default)]
pub(super) struct Process {
    pub(super) name: String,
    /// Its machine, which decides its weather.
    pub(super) seat: usize,
    pub(super) node: Option<Node>,
    /// For a worker, once it has started: the version of its jobs.
    pub(super) worker: Option<u32>,
    pub(super) working: bool,
    /// How many more polls it has before it halts.
    fuse: Option<u32>,
    pub(super) halted: Option<Time>,
    /// When it began to shut down.
    pub(super) left: Option<Time>,
    /// It has shut down, and the store has all that it had to say.
    pub(super) said_all: bool,
    /// From when to when it has been frozen.
    pub(super) freezes: Vec<(Time, Time)>,
    parked: Vec<Waker>,
}

impl World {
    pub(super) fn new_process(&mut self, seat: usize) -> usize {
        let id = self.processes.len();
        self.processes.push(Process {
            name: format!("n{seat}.{id}"),
            seat,
            ..Process::default()
        });
        id
    }

    pub(super) fn me(&self) -> usize {
        self.current.expect("a task belongs to no process")
    }

    /// The last time before this instant at which the process was running.
    pub(super) fn last_awake(&self, id: usize) -> Time {
        let (process, now) = (&self.processes[id], self.now());
        let freezes = process.freezes.iter().rev();
        freezes.fold(process.halted.unwrap_or(now), |awake, (from, to)| {
            if *to == awake { *from } else { awake }
        })
    }

    pub(super) fn halt(&mut self, id: usize) {
        let now = self.now();
        let process = &mut self.processes[id];
        process.fuse = None;
        if process.halted.is_none() {
            process.halted = Some(now);
            self.set_working(id, false);
            let name = self.processes[id].name.clone();
            self.note(format_args!("{name} halts"));
        }
    }

    /// Called for each call to the store.
    pub(super) fn tick(&mut self) {
        let now = self.now();
        self.last_calls = (
            now,
            if self.last_calls.0 == now {
                self.last_calls.1 + 1
            } else {
                0
            },
        );
        assert!(self.last_calls.1 < MOST_CALLS, "a node is in a busy loop");
    }

    fn may_poll(&mut self, id: usize, waker: &Waker) -> bool {
        match &mut self.processes[id].fuse {
            Some(0) => self.halt(id),
            Some(left) => *left -= 1,
            None => {}
        }
        let process = &mut self.processes[id];
        if process.halted.is_some() {
            process.parked.push(waker.clone());
            return false;
        }
        // To the back of the queue, as if another thread had been quicker.
        let yields = self.cast.shuffles && one_in(4);
        if yields {
            waker.wake_by_ref();
        }
        !yields
    }
}

/// Stops all of a process's tasks soon, most often in the middle of some exchange.
pub(super) async fn halt(id: usize) {
    world::with(|world| world.processes[id].fuse = Some(fastrand::u32(..40)));
    for _ in 0..20 {
        tokio::time::sleep(up_to(ms(50))).await;
        if world::with(|world| world.processes[id].halted.is_some()) {
            break;
        }
    }
    world::with(|world| world.halt(id));
}

pub(super) fn thaw(id: usize) {
    let mut parked = world::with(|world| {
        let (now, process) = (world.now(), &mut world.processes[id]);
        let since = process.halted.take();
        process.freezes.extend(since.map(|since| (since, now)));
        let (parked, started) = (
            std::mem::take(&mut process.parked),
            process.node.is_some() || (process.worker.is_some() && process.left.is_none()),
        );
        let name = process.name.clone();
        world.note(format_args!("{name} thaws"));
        world.set_working(id, started);
        // Its calls have timed out, and it backs off.
        world.disturb(Duration::from_secs(1));
        parked
    });
    fastrand::shuffle(&mut parked);
    parked.into_iter().for_each(Waker::wake);
}

pub(super) fn spawn(id: usize, task: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(Task {
        process: Some(id),
        future: Some(Box::pin(task)),
    });
}

/// Makes a task that is about to be spawned one of the present process's, if there is one.
pub(crate) fn adopt<F: Future>(task: F) -> impl Future<Output = F::Output> {
    Task {
        process: world::if_any(|world| world.current).flatten(),
        future: Some(Box::pin(task)),
    }
}

struct Task<F> {
    process: Option<usize>,
    future: Option<Pin<Box<F>>>,
}

fn inside<T>(process: Option<usize>, work: impl FnOnce() -> T) -> T {
    let outer = world::if_any(|world| std::mem::replace(&mut world.current, process));
    let done = work();
    world::if_any(|world| world.current = outer.flatten());
    done
}

impl<F: Future> Future for Task<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<F::Output> {
        let process = self.process;
        let future = self.future.as_mut().unwrap().as_mut();
        let Some(id) = process else {
            return future.poll(task);
        };
        if !world::with(|world| world.may_poll(id, task.waker())) {
            return Poll::Pending;
        }
        let poll = || catch_unwind(AssertUnwindSafe(|| future.poll(task)));
        inside(process, poll).unwrap_or_else(|_| {
            world::with(|world| {
                world.violate(Rule::Bound, "a task panicked".into());
                world.halt(id);
            });
            Poll::Pending
        })
    }
}

impl<F> Drop for Task<F> {
    /// A drop can spawn too.
    fn drop(&mut self) {
        inside(self.process, || self.future = None);
    }
}
