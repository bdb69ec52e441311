//! A worker that follows docs/protocol.md. Its runs have the same code as the nodes' own.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;
use serde_json::Value;
use tickonce_testkit::history::Rule;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::cast::{HANDLER, LOCKS, LONGEST_AT_LEAST, Trouble};
use super::work::{self, Alive};
use super::worker_link::{Front, call, some_node};
use super::{calls, ms, one_in, pick, process, tasks, up_to, world};
use crate::job::Stop;
use crate::lock::Borrower;
use crate::worker::{Deadline, Ending, Heard, Report, Start, Ticket, Verdict, Worker};
use crate::{ErrorKind, Job, JobError, JobLock, RunContext, RunId, Schedule, locked};

struct Client {
    process: usize,
    lease: Duration,
    state: Mutex<State>,
    /// Has a heartbeat sent now.
    news: Notify,
}

#[derive(Default)]
struct State {
    /// The last that it has sent.
    session: u32,
    runs: BTreeMap<(RunId, u64), Run>,
}

struct Run {
    cx: RunContext,
    ticket: Ticket,
    /// When it is told to stop and why, and when it is dropped.
    stop: (Instant, Stop, Instant),
    moved: Arc<Notify>,
    checkpoint_stored: u64,
    ending: Option<(Instant, Ending)>,
}

impl Run {
    fn set_deadline(&mut self, sent: Instant, deadline: Deadline) {
        let at = sent + deadline.stop_in.min(Duration::from_secs(86_400));
        if Instant::now() < self.stop.0 {
            self.stop = (at, deadline.reason, at + deadline.grace);
            self.moved.notify_one();
        }
    }

    fn stop_now(&mut self, reason: Stop) {
        let grace = self.stop.2 - self.stop.0;
        self.set_deadline(
            Instant::now(),
            Deadline {
                stop_in: Duration::ZERO,
                reason,
                grace,
            },
        );
    }
}

pub(super) fn boot(process: usize) {
    let (worker, version) = world::with(|world| {
        let (cast, me) = (&world.cast, &world.processes[process]);
        let policies = Vec::from_iter(
            tasks::policies(world)
                .into_iter()
                .chain([Job::new(HANDLER, Schedule::on_demand())]),
        );
        // A worker's form of a job that only a node may run would hold, and leave the job unattended.
        let jobs = cast.jobs.iter().filter(|job| job.terms.on.is_empty());
        let worker = Worker {
            id: fastrand::u64(..),
            is_first: true,
            name: me.name.clone(),
            labels: vec![("seat".into(), me.seat.to_string())],
            capacity: cast.workers,
            lease: Some(cast.lease),
            retention: Some(cast.retention),
            jobs: jobs.cloned().chain(tasks::job(world)).collect(),
            own_handlers: policies.iter().map(|policy| policy.name().into()).collect(),
            policies,
            lanes: cast.lanes.clone(),
            ..Worker::default()
        };
        (worker, cast.version)
    });
    let client = Arc::new(Client {
        process,
        lease: worker.lease.unwrap(),
        state: Mutex::default(),
        news: Notify::new(),
    });
    let starting = calls::begin(process, "start a worker");
    process::spawn(process, async move {
        let node = client.open(&worker).await;
        world::with(|world| {
            world.processes[process].worker = Some(version);
            world.event("worker: started", format_args!("version {version}"));
            world.set_working(process, true);
        });
        drop(starting);
        if world::with(|world| world.cast.has(Trouble::LockUsers)) {
            process::spawn(process, use_locks(client.lease));
        }
        let has_left = tokio::select! {
            biased;
            () = client.keep_in_touch(Worker { is_first: false, ..worker }, node) => true,
            () = client.drain() => false,
        };
        world::with(|world| {
            world.event(
                if has_left {
                    "worker: left"
                } else {
                    "worker: gave up leaving"
                },
                format_args!(""),
            );
            world.processes[process].said_all = has_left;
            world.halt(process);
        });
    });
}

impl Client {
    fn is_leaving(&self) -> bool {
        world::with(|world| world.processes[self.process].left.is_some())
    }

    /// Stops its runs some time after it has begun to leave, and ends when it would exit in any case.
    async fn drain(&self) {
        while !self.is_leaving() {
            sleep(ms(50)).await;
        }
        self.news.notify_one();
        sleep(self.lease / 2).await;
        for _ in 0..100 {
            locked(&self.state)
                .runs
                .values_mut()
                .for_each(|run| run.stop_now(Stop::Shutdown));
            sleep(self.lease / 20).await;
        }
    }

    /// Gives the node that has taken it.
    async fn open(&self, worker: &Worker) -> usize {
        loop {
            let mut worker = Worker {
                is_leaving: self.is_leaving() && !worker.is_first,
                ..worker.clone()
            };
            {
                let mut state = locked(&self.state);
                state.session += 1;
                worker.session = state.session;
                worker.tickets = state
                    .runs
                    .values()
                    .map(|run| (run.ticket.clone(), run.ending.is_some()))
                    .collect();
            }

            let open = |front: Arc<Front>| {
                let worker = worker.clone();
                async move { Some(front.workers.open(worker).await) }
            };
            if let Some(node) = some_node() {
                match call((node, "open"), self.lease / 2, open).await {
                    Some(Ok(_)) if worker.tickets.is_empty() => return node,
                    Some(Ok(_)) => {
                        world::with(|world| {
                            world.event(
                                "worker: brought runs along",
                                format_args!("{}", worker.session),
                            )
                        });
                        return node;
                    }
                    Some(Err(error))
                        if ![ErrorKind::Unavailable, ErrorKind::Shutdown]
                            .contains(&error.kind()) =>
                    {
                        world::with(|world| {
                            world.violate(
                                Rule::Bound,
                                format!("a worker cannot open a session: {error}"),
                            )
                        });
                    }
                    _ => {}
                }
            }
            sleep(ms(50)).await;
        }
    }

    /// Ends when it has left.
    async fn keep_in_touch(self: &Arc<Self>, worker: Worker, mut node: usize) {
        loop {
            let session = (node, worker.id, locked(&self.state).session);
            tokio::select! {
                biased;
                left = self.send_heartbeats(session) => if left.is_some() { return },
                _ = self.wait_for_runs(session) => {}
            }
            node = self.open(&worker).await;
        }
    }

    async fn wait_for_runs(self: &Arc<Self>, (node, id, session): (usize, u64, u32)) -> Option<()> {
        let mut after = 0;
        loop {
            let (sent, wait) = (Instant::now(), |front: Arc<Front>| async move {
                front.workers.find(id, session)?.wait(after).await
            });
            // Sometimes it asks again, and gets again what a lost answer had.
            let waited = match call((node, "wait"), ms(12_000), wait).await {
                None if one_in(2) => continue,
                waited => waited?,
            };
            after = waited.after;
            waited
                .runs
                .into_iter()
                .for_each(|(start, deadline)| self.start(start, sent, deadline));
            if waited.has_news {
                self.news.notify_one();
            }
            sleep(ms(1)).await;
        }
    }

    /// `None` once the session has failed.
    async fn send_heartbeats(&self, (node, id, session): (usize, u64, u32)) -> Option<()> {
        loop {
            let (sent, reports, is_leaving) = (Instant::now(), self.reports(), self.is_leaving());
            let beat = |front: Arc<Front>| {
                let reports = reports.clone();
                async move {
                    front
                        .workers
                        .find(id, session)?
                        .heartbeat(reports, is_leaving)
                }
            };
            let heard = call((node, "heartbeat"), self.lease / 6, beat).await?;
            self.take_in(&reports, &heard, sent);
            if heard.has_left {
                return Some(());
            }
            timeout(
                heard.heartbeat.saturating_sub(sent.elapsed()),
                self.news.notified(),
            )
            .await
            .ok();
        }
    }

    fn reports(&self) -> Vec<Report> {
        let report = |(&(run, token), known): (&(RunId, u64), &Run)| Report {
            run,
            token,
            output: None,
            checkpoint: known.cx.unstored_checkpoint(known.checkpoint_stored),
            ending: known.ending.clone().map(|(at, ending)| Ending {
                ago: at.elapsed(),
                ..ending
            }),
        };
        locked(&self.state).runs.iter().map(report).collect()
    }

    fn take_in(&self, reports: &[Report], heard: &Heard, sent: Instant) {
        let runs = &mut locked(&self.state).runs;
        for (report, status) in reports.iter().zip(&heard.runs) {
            let Some(run) = runs.get_mut(&(report.run, report.token)) else {
                continue;
            };
            run.checkpoint_stored = run.checkpoint_stored.max(status.checkpoint_stored);
            run.cx.unstored_checkpoint(run.checkpoint_stored);
            match (status.is_done, status.deadline) {
                (true, _) if run.ending.is_some() => drop(runs.remove(&(report.run, report.token))),
                (true, _) => run.stop_now(Stop::LeaseLost),
                (false, Some(deadline)) => run.set_deadline(sent, deadline),
                (false, None) => {}
            }
        }
    }

    fn start(self: &Arc<Self>, start: Start, sent: Instant, deadline: Deadline) {
        let (key, (reports, mut reported)) = (
            (start.cx.run_id(), start.cx.token()),
            mpsc::unbounded_channel(),
        );
        let (cx, moved) = (start.cx.in_worker(reports), Arc::new(Notify::new()));
        let far = Instant::now() + self.lease;
        let mut run = Run {
            cx: cx.clone(),
            ticket: start.ticket,
            stop: (far, Stop::LeaseLost, far),
            moved: moved.clone(),
            checkpoint_stored: 0,
            ending: None,
        };
        run.set_deadline(sent, deadline);
        assert!(
            locked(&self.state).runs.insert(key, run).is_none(),
            "a run came twice"
        );
        let client = self.clone();
        process::spawn(self.process, async move {
            let stop = || locked(&client.state).runs[&key].stop;
            let timer = async {
                loop {
                    let (at, _, end) = stop();
                    tokio::select! {
                        biased;
                        () = moved.notified() => {}
                        Some(_) = reported.recv() => client.news.notify_one(),
                        () = sleep_until(if Instant::now() < at { at } else { end.max(Instant::now() + ms(1)) }) => {}
                    }
                }
            };
            let verdict = tokio::select! { biased; verdict = call_handler(&cx, stop) => verdict, never = timer => never };
            let ending = Ending {
                verdict,
                stop: cx.stop(),
                is_listening: cx.is_listening() || cx.stop().is_some(),
                ago: Duration::ZERO,
            };
            locked(&client.state).runs.get_mut(&key).unwrap().ending =
                Some((Instant::now(), ending));
            client.news.notify_one();
        });
    }
}

/// It reads the clock before each step, as a client does for code that it can drop.
async fn call_handler(cx: &RunContext, stop: impl Fn() -> (Instant, Stop, Instant)) -> Verdict {
    if Instant::now() >= stop().0 {
        world::with(|world| world.count("worker: run came too late"));
        return Verdict::Unstarted;
    }
    world::with(|world| world.count("worker: run began"));
    let work = match tasks::is_ours(cx.spec().job.name()) {
        true => tasks::handler(cx.clone()).boxed(),
        false => work::handler(cx.clone()).boxed(),
    };
    let mut work = pin!(AssertUnwindSafe(work).catch_unwind());
    let returned = poll_fn(|task| {
        let (at, reason, end) = stop();
        if Instant::now() >= at {
            cx.tell_to_stop(reason);
            if !cx.is_listening() || Instant::now() >= end {
                world::with(|world| world.count("worker: run dropped"));
                return Poll::Ready(Err(JobError::new("it was dropped")));
            }
        }
        work.as_mut()
            .poll(task)
            .map(|ended| ended.unwrap_or_else(|_| Err(JobError::new("it panicked"))))
    });
    Verdict::Returned(returned.await.map(|()| Value::Null))
}

/// Holds locks to the last moment, and asks any node for each step.
async fn use_locks(lease: Duration) {
    let _call = calls::begin(world::with(|world| world.me()), "using locks");
    while !world::with(|world| world.settling) {
        let (name, limit) = pick(&[LOCKS[0], LOCKS[0], LOCKS[1]]);
        let lock = JobLock::new(name)
            .limit(limit)
            .ttl(lease / pick(&[1, 2, 4]));
        let lock = match fastrand::u32(..6) {
            0 => lock.at_least(up_to(LONGEST_AT_LEAST)),
            1 => lock.at_most(ms(500) + up_to(lease)),
            _ => lock,
        };
        hold(lock, lease).await;
        sleep(ms(1) + up_to(ms(2000))).await;
    }
}

async fn hold(lock: JobLock, lease: Duration) -> Option<()> {
    let (asked, wait) = (world::with(|world| world.now()), pick(&[ms(0), ms(500)]));
    // The nodes go by the real clock, so its own is far behind or far ahead, and the seed decides the order.
    let since = Timestamp::from_microsecond(pick(&[0, 1 << 55]) + asked).unwrap();
    let borrower = Borrower {
        id: fastrand::u64(..),
        since,
        holder: "worker",
    };
    let acquire = |front: Arc<Front>| {
        let lock = lock.clone();
        async move { front.lender.acquire(lock, wait, borrower).await.ok() }
    };
    let (mut sent, (loan, mut times)) = loop {
        let sent = Instant::now();
        match call((some_node()?, "acquire"), wait + lease / 4, acquire).await {
            Some(granted) => break (sent, granted?),
            None if one_in(3) => return None,
            None => {}
        }
    };
    if Instant::now() >= sent + times.stop_in {
        return None;
    }
    let alive = world::with(|world| {
        world.event(
            "worker: lock held",
            format_args!("{} {}", lock.name, loan.token()),
        );
        let hold = work::hold(world, &lock.name, loan.token(), asked);
        Alive::begin(world, None, Some(hold))
    });
    let until = Instant::now() + up_to(lease * 2);
    while let Some(renew_at) = times
        .renew_in
        .map(|wait| sent + wait)
        .filter(|at| *at < until)
    {
        sleep_until(
            renew_at
                .max(Instant::now() + ms(20))
                .min(sent + times.stop_in),
        )
        .await;
        let (now, left) = (
            Instant::now(),
            (sent + times.stop_in).saturating_duration_since(Instant::now()),
        );
        let renew = |front: Arc<Front>| {
            let loan = loan.clone();
            async move { front.lender.renew(&[loan]).await.ok()?.pop() }
        };
        let Some(node) = some_node().filter(|_| !left.is_zero()) else {
            break;
        };
        match call((node, "renew"), left.min(lease / 8), renew).await {
            Some(Some(renewed)) if Instant::now() < sent + times.stop_in => {
                (sent, times) = (now, renewed)
            }
            Some(None) => return None,
            _ => {}
        }
    }
    if Instant::now() < sent + times.expires_in {
        alive.acts();
        sleep_until(until.min(sent + times.expires_in)).await;
    }
    drop(alive);
    let release = |front: Arc<Front>| {
        let loan = loan.clone();
        async move { front.lender.release(&[loan]).await.ok() }
    };
    call((some_node()?, "release"), lease / 4, release).await
}
