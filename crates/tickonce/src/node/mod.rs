//! A node's one task. It never waits for the store or for job code: both run
//! in other tasks, and report back here.

mod burials;
pub(crate) mod catalog;
mod commands;
mod commit;
pub(crate) mod context;
pub(crate) mod declaration;
mod handovers;
mod lanes;
mod load;
mod lock_lines;
pub(crate) mod locking;
mod memory;
mod output;
mod owner;
mod parents;
mod plan;
mod poll;
mod reaper;
mod recall;
mod recheck;
mod request;
pub(crate) mod runner;
pub(crate) mod settings;
mod shutdown;
mod slot;
mod store_clock;
mod sweep;
mod tidy;
mod timer;
mod upkeep;

pub(crate) use commands::{Command, Receipt, shut_down};
pub(crate) use lanes::Permit;

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tokio::sync::{broadcast, mpsc};
use tokio::task::JoinSet;

use crate::Name;
use crate::cluster::members::Cluster;
use crate::cluster::session::{self, Session};
use crate::host::{Host, Moment};
use crate::job::{Event, Route, SessionId};
use crate::node::catalog::Catalog;
use crate::node::declaration::Declaration;
use crate::node::reaper::Reaper;
use crate::node::runner::{Report, Runner};
use crate::node::settings::Settings;
use crate::node::store_clock::{Sample, StoreClock};
use crate::node::timer::Timer;
use crate::pulse::Pulse;
use crate::{Result, Run, Store};
use request::{Backoff, Reply};
use shutdown::Phase;
use slot::{Place, Slot};

/// How many messages are taken in before the node turns to its other work.
const BURST: usize = 1024;

pub(crate) struct Node {
    settings: Settings,
    store: Store,
    host: Host,
    clock: StoreClock,
    phase: Phase,
    pulse: Arc<Pulse>,

    session: Option<Session>,
    /// The latest of those that were lost: their claims may still turn up.
    old_sessions: VecDeque<SessionId>,
    cluster: Cluster,
    reaper: Reaper,

    declarations: FxHashMap<Name, Declaration>,
    /// Of the handlers that run what clients put.
    open_routes: Vec<Route>,
    slots: FxHashMap<Name, Box<Slot>>,
    lanes: lanes::Lanes,
    lock_lines: lock_lines::LockLines,
    handovers: handovers::Handovers,
    parents: parents::Parents,
    feed: broadcast::Sender<Run>,
    timer: Timer,
    /// The jobs that have something to commit, to load, or to start when a worker is free.
    ready: VecDeque<Name>,
    stale: VecDeque<Name>,
    starved: VecDeque<Name>,
    runner: Runner,

    requests: JoinSet<Reply>,
    commits: usize,
    lingers_until: Moment,
    loading: bool,
    reads: Backoff,
    writes: Backoff,
    polls: poll::Polls,
    upkeep: upkeep::Upkeep,
    rechecks: recheck::Rechecks,
    tidying: tidy::Tidying,
    burials: burials::Burials,
    sweep: sweep::Sweep,
    recall: recall::Recall,

    /// `None` once every handle is gone.
    inbox: Option<mpsc::UnboundedReceiver<Command>>,
    reports: mpsc::UnboundedReceiver<Report>,
}

impl Node {
    /// Opens a session and publishes the declarations. `receipt` is signed when they are stored.
    pub(crate) async fn join(
        (store, pulse): (&Store, Arc<Pulse>),
        settings: Settings,
        catalog: Arc<Catalog>,
        feed: broadcast::Sender<Run>,
        declarations: Vec<Declaration>,
        receipt: Receipt,
        inbox: mpsc::UnboundedReceiver<Command>,
    ) -> Result<Self> {
        let (host, store) = (store.host(), &store.tied_to(&pulse));
        let (sample, _) = request::sampled(host, session::manifests(store)).await?;
        let (reporter, reports) = mpsc::unbounded_channel();
        let mut node = Self {
            store: store.impatient(settings.call_timeout()),
            host,
            clock: StoreClock::new(sample),
            phase: Phase::Working,
            pulse,
            session: Some(Session::open(store, settings.lease).await?),
            old_sessions: VecDeque::new(),
            cluster: Cluster::default(),
            reaper: Reaper::new(settings.longest_silence()),
            declarations: FxHashMap::default(),
            open_routes: catalog.open_routes().collect(),
            slots: FxHashMap::default(),
            lanes: lanes::Lanes::new(catalog.lanes.values()),
            lock_lines: lock_lines::LockLines::default(),
            handovers: handovers::Handovers::default(),
            parents: parents::Parents::new(),
            feed,
            timer: Timer::default(),
            ready: VecDeque::new(),
            stale: VecDeque::new(),
            starved: VecDeque::new(),
            runner: Runner::new(host, settings.workers, catalog, reporter),
            requests: JoinSet::new(),
            commits: 0,
            lingers_until: Moment::ZERO,
            loading: false,
            reads: Backoff::new("read", &settings),
            writes: Backoff::new("write", &settings),
            polls: poll::Polls::default(),
            upkeep: upkeep::Upkeep::new(store.random(), host.now()),
            rechecks: recheck::Rechecks::new(host.now()),
            tidying: tidy::Tidying::new(host.now()),
            burials: burials::Burials::default(),
            sweep: sweep::Sweep::default(),
            recall: recall::Recall::default(),
            inbox: Some(inbox),
            reports,
            settings,
        };
        for declaration in declarations {
            node.slot(declaration.name()).owes_start = true;
            node.declare(declaration, Some(receipt.clone()));
        }
        receipt.sign();
        // Before any job is stored, so that no other node takes it for abandoned.
        if let Some((id, manifest)) = node.take_manifest() {
            session::publish(store, id, Some(manifest)).await?;
        }
        node.recheck_after_a_lease();
        node.burials.on_join(host.now(), node.settings.lease);
        node.sweep_if_stepped_back().await?;
        let first = node.poll().await?;
        node.on_poll(first);
        Ok(node)
    }

    pub(crate) async fn run(mut self) -> Result<()> {
        let writes = self.store.backend().writes.as_ref();
        let mut writes = writes.map(|writes| writes.subscribe());
        loop {
            let began = self.host.now();
            self.pulse.beat(began);
            self.work();
            if self.has_stopped() {
                return self.leave().await;
            }
            let wake = self.next_wake(began);
            self.pulse
                .beat(wake.map_or(Moment::MAX, |wake| wake.max(self.host.now())));
            let session = self.session.as_ref().map(|session| session.lease.held());
            tokio::select! {
                biased;
                Some(reply) = self.requests.join_next() => match reply {
                    Ok(reply) => self.on_reply(reply),
                    Err(failure) if failure.is_panic() => std::panic::resume_unwind(failure.into_panic()),
                    // The runtime is going down.
                    Err(_) => return Err(commands::shut_down()),
                },
                Some(report) = self.reports.recv() => self.on_report(report),
                command = or_never(self.inbox.as_mut().map(|inbox| inbox.recv())) => self.on_command(command),
                () = or_never(wake.map(|wake| self.host.sleep_until(wake))) => {}
                () = or_never(session.map(|session| session.lost())) => {}
                _ = or_never(writes.as_mut().map(|writes| writes.changed())) => {}
            }
        }
    }

    /// Does all that can be done without waiting.
    fn work(&mut self) {
        self.check_session();
        self.take_reports();
        for _ in 0..BURST {
            let Some(Ok(command)) = self.inbox.as_mut().map(|inbox| inbox.try_recv()) else {
                break;
            };
            self.on_command(Some(command));
        }
        while let Some((name, event)) = self.runner.ring(self.host.now()) {
            self.push(&name, event);
        }
        self.advance_shutdown();
        self.lock_lines.give_back(self.host.now());
        let now = self.now();
        while let Some(name) = self.timer.pop_due(now) {
            self.on_due(name);
        }
        // Counted before other jobs take them, or a busy node would never get to its lanes.
        let workers = self.runner.free();
        self.send_commits();
        // After those, so that jobs that fell due together are all in their queues.
        self.dispatch_lanes(workers);
        self.send_commits();
        self.send_load();
        self.send_upkeep();
        self.send_handovers();
        self.send_sweep();
        self.send_poll();
    }

    /// A wait that has ended since the work `began` may have ended too late for it.
    fn next_wake(&self, began: Moment) -> Option<Moment> {
        let backoffs = [self.reads.until, self.next_commit()].into_iter();
        let wakes = [
            self.timer.next().map(|time| self.clock.moment_of(time)),
            self.runner.next_alarm(),
            self.lanes.next_ask(began),
            self.lock_lines.next_end(),
            self.handovers.next_try(),
            // While it waits for the store, the loop still has to show that it is alive.
            (!self.store.is_local()).then(|| began + self.settings.lease / 8),
            self.next_poll(),
            self.next_upkeep(),
            self.phase.deadline(),
            backoffs.filter(|until| *until > began).min(),
        ];
        wakes.into_iter().flatten().min()
    }

    fn take_reports(&mut self) {
        for _ in 0..BURST {
            let Ok(report) = self.reports.try_recv() else {
                break;
            };
            self.on_report(report);
        }
    }

    fn on_report(&mut self, report: Report) {
        if let Some((name, event)) = self.runner.on_report(report, &self.clock) {
            if let Event::Finish(ending) = &event
                && !self.store.is_local()
            {
                self.recall.memory.keep_ending(&name, ending);
            }
            let slot = self.slot(&name);
            if let Some(token) = event.ended_token() {
                slot.runs.retain(|run| run.1 != token);
                // Whoever ends a run starts the one that waits behind it.
                slot.summoned = true;
            }
            slot.push(event);
            if slot.place == Place::Resting {
                self.touch(&name);
            }
        }
    }

    /// The time on the store's clock.
    fn now(&self) -> Timestamp {
        self.clock.time_at(self.host.now())
    }

    fn slot(&mut self, name: &Name) -> &mut Slot {
        self.slots.entry(name.clone()).or_default()
    }

    fn push(&mut self, name: &Name, event: Event) {
        self.slot(name).push(event);
        self.touch(name);
    }

    /// Has the job planned soon. One that is on its way anywhere will be anyway.
    fn touch(&mut self, name: &Name) {
        let slot = self.slot(name);
        match slot.place {
            Place::Resting if slot.known.is_none() => self.reload(name),
            Place::Resting => {
                slot.place = Place::Ready;
                self.ready.push_back(name.clone());
            }
            Place::Ready | Place::Loading | Place::Committing => {}
        }
    }

    /// A job that can only start goes straight to the line for a worker.
    fn on_due(&mut self, name: Name) {
        match self.slots.get_mut(&name) {
            Some(slot) if slot.only_starts && slot.place == Place::Resting => {
                slot.wait_for_worker(name, &mut self.starved);
            }
            _ => self.touch(&name),
        }
    }

    /// Due jobs join the line even when there are workers for them all.
    fn lacks_workers(&self) -> bool {
        self.starved.len() > self.runner.free()
    }

    /// Has the job read again before it is planned.
    fn reload(&mut self, name: &Name) {
        let slot = self.slot(name);
        if matches!(slot.place, Place::Resting | Place::Ready) {
            slot.place = Place::Loading;
            self.stale.push_back(name.clone());
        }
    }

    fn observe_clock(&mut self, sample: Sample) {
        let Some(by) = self.clock.observe(sample) else {
            return;
        };
        let seconds = by.as_secs_f64();
        tracing::warn!(
            "the clock of store {} stepped by {seconds:+.1} s",
            self.store
        );
        self.polls.on_clock_step(sample.received);
        self.tidying.on_clock_step(by);
        self.rechecks.soon();
        self.upkeep.republish();
        match by.is_positive() {
            true => self.reaper.on_step_ahead(),
            false => self.begin_sweep(),
        }
        let known = self
            .slots
            .iter()
            .filter(|(_, slot)| slot.record().is_some());
        for name in known.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.push(&name, Event::ClockStep(by));
        }
    }
}

async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}
