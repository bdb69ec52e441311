//! A node's one task. It never waits for the store or for job code: both run in
//! other tasks, and report back here.
//!
//! Each part owns its state. This file only carries messages between them, and
//! [`Node::fire`] is the life of a firing.

mod backlogs;
mod brake;
mod calls;
pub(crate) mod catalog;
mod checkpoints;
mod commands;
mod committer;
pub(crate) mod context;
pub(crate) mod declaration;
mod declarer;
mod delays;
mod feeder;
mod gates;
mod herald;
mod intake;
mod janitor;
mod jobs;
mod lanes;
pub(crate) mod last_firings;
mod loader;
mod lock_lines;
pub(crate) mod locking;
mod membership;
mod memory;
mod output;
mod parents;
mod planner;
mod poller;
mod publisher;
mod reaper;
pub(crate) mod relay;
mod roster;
pub(crate) mod runner;
pub(crate) mod settings;
mod shutdown;
mod slot;
mod starter;
mod store_clock;
mod timer;
mod triage;
mod turns;
mod waits;
mod witness;

pub(crate) use commands::{Command, JobEnd, Receipt, Waiter, shut_down};
pub(crate) use lanes::Permit;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{broadcast, mpsc};

use crate::cluster::session::{self, Session};
use crate::host::Moment;
use crate::job::{Event, Group, Stop, later, task};
use crate::limits::LONGEST;
use crate::pulse::Pulse;
use crate::store::Capabilities;
use crate::{Name, Result, Run, Store};
use brake::{Brake, Obeyed};
use calls::{Calls, Reply};
use catalog::Catalog;
use committer::{Batch, Committer, Sent};
use declaration::Declaration;
use declarer::Declarer;
use feeder::{Feeder, Sharing};
use gates::Refusal;
use herald::Herald;
use intake::Intake;
use janitor::Janitor;
use jobs::{Failure, Jobs};
use loader::Loader;
use membership::{Membership, Traces};
use planner::{Planner, Standing};
use poller::{Poll, Poller};
use publisher::Publisher;
use relay::{Contact, Relay};
use roster::Roster;
use runner::{Report, Runner};
use settings::Settings;
use shutdown::Phase;
use slot::{Duty, Known, Slot};
use starter::Starter;
use store_clock::{Now, Sample, StoreClock};
use triage::Triage;
use waits::Waits;
use witness::{Evidence, Witness};

/// How many messages are taken in before the node turns to its other work.
const BURST: usize = 1024;
/// After a step of the clock, owners need this long to move their cursors. No job is taken from them meanwhile.
const SETTLING: Duration = Duration::from_secs(1);

pub(crate) struct Node {
    settings: Settings,
    clock: StoreClock,
    calls: Calls,
    // Who is there.
    membership: Membership,
    roster: Roster,
    publisher: Publisher,
    obeyed: Obeyed,
    // The life of a firing.
    /// `None` if the store has no inbox.
    intake: Option<Intake>,
    poller: Poller,
    feeder: Feeder,
    loader: Loader,
    jobs: Jobs,
    committer: Committer,
    runner: Runner,
    herald: Herald,
    waits: Waits,
    // Beside the firings.
    witness: Witness,
    janitor: Janitor,

    /// `None` once every handle is gone.
    commands: Option<mpsc::UnboundedReceiver<Command>>,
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
        commands: mpsc::UnboundedReceiver<Command>,
    ) -> Result<Self> {
        let (host, store) = (store.host(), &store.tied_to(&pulse));
        let Capabilities {
            is_private,
            is_immediate,
            has_inbox,
            ..
        } = store.capabilities();
        let (sample, _) = Sample::of(host, session::manifests(store)).await?;
        let worker = settings.worker.clone();
        let session = match &worker {
            Some(relay) => Session::open_as(store, relay.session.id()).await?,
            None => Session::open(store, settings.lease).await?,
        };
        let (id, (reporter, reports)) = (session.id, mpsc::unbounded_channel());
        let mut calls = Calls::new(store, pulse, &settings);
        let lanes = Vec::from_iter(catalog.lanes.values().cloned());
        let mut node = Self {
            clock: StoreClock::new(sample),
            membership: Membership::new(session, &settings),
            roster: Roster::new(&settings, &catalog),
            poller: Poller::new(&settings, &mut calls, is_private),
            intake: has_inbox.then(|| Intake::new(catalog.clone(), settings.lease)),
            feeder: Feeder::new(
                catalog.policies.values().cloned(),
                settings.workers,
                is_private,
            ),
            loader: Loader::new(is_private),
            jobs: Jobs::default(),
            committer: Committer::new(is_immediate, settings.workers),
            runner: Runner::new(&mut calls, &settings, catalog.clone(), reporter),
            herald: Herald::new(feed),
            waits: Waits::new(&lanes, &settings),
            witness: Witness::new(settings.clone(), is_private),
            janitor: Janitor::new(&settings, is_private, host.now()),
            publisher: Publisher::new(settings.clone(), lanes, store.random(), id, host.now()),
            obeyed: Obeyed::new(settings.node.clone()),
            commands: Some(commands),
            reports,
            calls,
            settings,
        };
        node.roster.set_session(Some(id));
        let is_starting = node.settings.is_starting();
        for declaration in declarations {
            node.jobs.slot(declaration.name()).duty = is_starting.then_some(Duty::TellOfStart);
            node.declarer().declare(declaration, Some(receipt.clone()));
        }
        receipt.sign();
        if let Some(relay) = &worker {
            node.take_over_runs(relay, catalog.locking.store()).await?;
        }
        // Before any job is stored, so that no other node takes it for abandoned.
        let manifest =
            (node.publisher).next_edition((&node.roster, &node.waits.parents, &node.clock));
        session::publish(store, id, Some(manifest)).await?;
        let horizon = node.poller.horizon(node.now().time);
        (node
            .janitor
            .look_for_step_back(store, &node.roster, horizon))
        .await?;
        let first = node.poll().await?;
        node.on_poll(first);
        if let Err(error) = node.obeyed.refuse_restore() {
            node.membership.leave(store).await;
            return Err(error);
        }
        Ok(node)
    }

    /// Of a worker that comes from another node.
    async fn take_over_runs(&mut self, relay: &Relay, locks: &Store) -> Result<()> {
        let now = self.now();
        if relay.session.number > 1 {
            self.poller.look_at_all_for_a_lease(now.moment);
        }
        for moved in relay::find_moved(
            &relay.session.tickets,
            (self.calls.store(), locks),
            now.time,
        )
        .await?
        {
            let name = moved.record.terms().name.clone();
            let (slot, mut starter) = self.starter(&name, self.now());
            starter.take_over(slot, moved);
            self.jobs.wake(&name);
        }
        Ok(())
    }

    pub(crate) async fn run(mut self) -> Result<()> {
        let host = self.calls.store().host();
        loop {
            let began = host.now();
            self.calls.pulse().beat(began);
            self.work();
            let (is_publishing, now) = (self.publisher.is_sending(), host.now());
            if (self.membership.phase).is_over(&self.runner, &self.jobs, is_publishing, now) {
                return self.leave().await;
            }
            let wake = self.next_wake(began);
            (self.calls.pulse()).beat(wake.map_or(Moment::MAX, |wake| wake.max(host.now())));
            let relay = self.settings.worker.as_deref();
            let commands = self.commands.as_mut();
            tokio::select! {
                biased;
                Some(reply) = self.calls.next_reply() => self.on_reply(reply?),
                Some(report) = self.reports.recv() => self.on_report(report),
                command = or_never(commands.map(|from| from.recv())) => self.on_command(command),
                () = or_never(wake.map(|wake| host.sleep_until(wake))) => {}
                () = or_never(self.membership.lease().map(|lease| lease.lost())) => {}
                () = self.poller.hints().filled() => {}
                () = or_never(relay.map(Relay::changed)) => {}
                Some(freed) = self.waits.gates.next_freed() => self.waits.gates.on_freed(freed, host.now()),
            }
        }
    }

    async fn leave(mut self) -> Result<()> {
        let store = self.calls.store().clone();
        let (me, now) = (self.publisher.introduction(&self.clock), self.now().time);
        let (left, worker) = ((&self.runner, &self.jobs), self.settings.worker.as_deref());
        // One that has lost its session or its worker can be among the dead itself.
        let is_alive = self.membership.id().is_some() && !worker.is_some_and(Relay::is_closed);
        let moved = (worker.map(|relay| &relay.session)).filter(|session| session.number > 1);
        let chores = async {
            if is_alive {
                let moved = moved.map(|session| session.id());
                self.janitor.on_leaving(store, (me, moved), now).await;
            }
        };
        let leave = shutdown::leave(&mut self.calls, self.membership, left, worker);
        tokio::join!(leave, chores).0
    }

    /// Does all that can be done without waiting.
    fn work(&mut self) {
        if self.membership.drop_lost_session() {
            self.roster.set_session(None);
            self.runner.stop_all(Stop::LeaseLost);
        }
        self.follow_worker();
        self.obey();
        self.committer.on_wake();
        self.start_claimed_runs();
        self.record_ended_runs();
        for _ in 0..BURST {
            let Some(Ok(command)) = self.commands.as_mut().map(|commands| commands.try_recv())
            else {
                break;
            };
            self.on_command(Some(command));
        }
        let now = self.now().moment;
        while let Some((name, event)) = self.runner.ring(now) {
            self.jobs.push(&name, event);
        }
        (self.membership.phase).advance(&mut self.runner, &self.jobs, now);
        self.waits.expire(&mut self.jobs, now);
        // Free workers are counted before other jobs take them, or a busy node would never get to its lanes.
        let workers = self.roster.me().map_or(0, |_| self.runner.free());
        self.fire();
        // After the first `fire`, so that jobs that fell due together are all in their lanes' queues.
        (self.waits.lanes).admit(workers, &mut self.jobs, &mut self.calls, now);
        self.fire();
        self.feed();
        self.send_calls();
    }

    /// A node that stands for a worker leaves with it. If it has lost touch, it goes without a word, as if it had
    /// died: the worker may be at another node by now, and its runs and their locks are that one's to take over.
    fn follow_worker(&mut self) {
        let (Some(relay), now) = (self.settings.worker.clone(), self.now().moment) else {
            return;
        };
        if self.membership.id().is_none() {
            relay.close();
        }
        match (relay.check(now), self.membership.phase) {
            (Contact::Leaving, Phase::Working) => self.on_command(Some(Command::Shutdown(LONGEST))),
            (Contact::Lost, Phase::Working | Phase::Draining(_)) => {
                self.membership.phase = Phase::Stopping(now + shutdown::LAST_WORDS);
                self.roster.set_session(None);
                self.publisher.fall_silent();
            }
            _ => {}
        }
    }

    /// Stops or resumes taking work, as people have ordered.
    fn obey(&mut self) {
        let change = self.obeyed.change(self.roster.brake(), self.now().time);
        let is_held = change.unwrap_or(self.roster.brake()) != Brake::Off;
        self.publisher
            .set_held_by(self.obeyed.version().filter(|_| is_held));
        let Some(brake) = change else { return };
        self.roster.set_brake(brake);
        self.publisher.republish();
        self.janitor.on_new_share();
        self.poller.start_afresh();
        self.feeder.poke_all();
        self.jobs.wake_all();
    }

    /// Gives the workers that jobs have left to runs that wait for a limit, and to tasks.
    fn feed(&mut self) {
        let now = self.now();
        let workers = match self.takes_work(now.moment) {
            true => self
                .runner
                .free()
                .saturating_sub(self.jobs.waiting_for_worker()),
            false => 0,
        };
        let room = |handler: Option<&str>| {
            handler.map_or(workers, |handler| workers.min(self.feeder.room_of(handler)))
        };
        self.waits.gates.send(room, &mut self.calls, now.moment);
        if self.takes_work(now.moment) {
            self.feeder
                .deal(workers, (&self.waits.gates, &mut self.jobs), now.time);
            let sharing = Sharing::new(&self.roster, &self.membership, &self.calls);
            self.feeder
                .send(sharing, &self.waits.gates, &mut self.calls, now);
            self.publisher
                .set_starved_handlers(self.feeder.starved(now.time));
            self.intake
                .iter_mut()
                .for_each(|intake| intake.send(&mut self.calls, now.moment));
        }
    }

    fn takes_work(&self, now: Moment) -> bool {
        self.roster.me().is_some() && self.wary_until(now).is_none()
    }

    fn wary_until(&self, now: Moment) -> Option<Moment> {
        let absent = self.relay().and_then(|relay| relay.absent_until(now));
        self.witness.wary_until(now).max(absent)
    }

    /// The life of a firing. The memory store answers at once, so the loop goes on. Any other
    /// answers in a later turn of [`Self::run`], and [`Self::work`] takes the last two steps then.
    fn fire(&mut self) {
        loop {
            self.learn_what_is_due();
            let Some(batch) = self.decide() else { return };
            if !self.commit(batch) {
                return;
            }
            self.start_claimed_runs();
            self.record_ended_runs();
        }
    }

    /// From announcements and the timer. Polls bring the rest, in [`Self::on_poll`].
    fn learn_what_is_due(&mut self) {
        let now = self.now();
        let horizon = self.poller.horizon(now.time);
        let (announced, has_missed_some) = self.poller.take_announcements();
        if has_missed_some {
            self.feeder.poke_all();
        }
        let is_alone = announced.len() == 1;
        for (name, head) in announced {
            if task::is_task(&name) && head.wake.is_none() && !head.is_tombstone() {
                let sharing = Sharing::new(&self.roster, &self.membership, &self.calls);
                self.feeder
                    .on_announcement(&name, is_alone.then_some(sharing), now.moment);
            }
            self.waits.parents.on_head(&name, head.version);
            self.triage(now).announced(&name, head, horizon);
            // Only a poll shows whether the others keep up.
            if !self.roster.peers().is_empty() {
                self.poller.request();
            }
        }
        self.jobs.ring(now.time);
    }

    /// Plans the jobs that have been woken, and keeps a worker for each run that they claim.
    fn decide(&mut self) -> Option<Batch> {
        let now = self.now();
        if self.membership.phase != Phase::Working
            || self.waits.holds_grants()
            || (self.feeder.has_tickets()
                && self.jobs.waiting_for_worker().min(self.runner.free()) > 0)
        {
            self.committer.hurry();
        }
        let mut batch =
            (self.committer).begin(&self.calls, &self.jobs, self.runner.free(), now.moment)?;
        while let Some(name) = batch.next_job(&mut self.jobs, self.runner.free() > 0) {
            let change =
                (self.jobs.get(&name)).and_then(|slot| self.planner(now).plan(&name, slot));
            let Some(change) = change else {
                self.rest(&name, now);
                continue;
            };
            self.runner.reserved += change.claimed;
            if change.claimed > 0 {
                self.jobs.slot(&name).on_claim(&change.record, &self.roster);
            }
            batch.add(name, change, &mut self.jobs, self.calls.store(), now.time);
        }
        Some(batch)
    }

    /// Sends the batch, and says whether it had anything to send.
    fn commit(&mut self, batch: Batch) -> bool {
        let now = self.now().moment;
        self.committer.send(batch, &mut self.calls, now)
    }

    /// Takes in every commit that has been answered, with or without claims. Runs start in
    /// [`Self::learn`]. A job whose write failed is read again, and planned on what is stored by then.
    fn start_claimed_runs(&mut self) {
        while let Some(answer) = self.committer.take_answer() {
            let (applied, now) = (self.calls.after_vital_write(answer.applied), self.now());
            (self.calls.delays).on_round_trip(now.moment.saturating_sub(answer.sent_at));
            for (index, sent) in answer.batch.into_iter().enumerate() {
                self.runner.reserved -= sent.change.claimed;
                if applied.as_ref().and_then(|applied| applied.get(index)) == Some(&true) {
                    self.on_stored(sent, now);
                } else {
                    let failure = Failure {
                        was_refused: applied.is_some(),
                        had_claims: sent.change.claimed > 0,
                    };
                    self.jobs.retry_commit(&sent.name, sent.events, failure);
                }
            }
        }
    }

    /// Each outcome becomes an event, which the job's next commit stores.
    fn record_ended_runs(&mut self) {
        for _ in 0..BURST {
            let Ok(report) = self.reports.try_recv() else {
                break;
            };
            self.on_report(report);
        }
    }

    fn on_report(&mut self, report: Report) {
        let Some((name, event)) = self.runner.on_report(report, &self.clock) else {
            return;
        };
        if let Event::Finish(ending) = &event {
            self.witness.on_ending(&name, ending);
            // The next task can be read while this one's outcome is being stored.
            self.feeder.take_ticket_back(&name, None);
        }
        // Whoever ends a run starts the one that waits behind it.
        self.jobs.slot(&name).stand_in.may_act |= event.ended_token().is_some();
        self.jobs.push(&name, event);
    }

    fn on_stored(&mut self, sent: Sent, now: Now) {
        let (slot, record) = (self.jobs.slot(&sent.name), &sent.change.record);
        (self.herald).on_stored(&sent, slot.record().map(|old| &**old), &self.roster);
        slot.on_stored(&sent.change, &self.roster);
        self.waits.backlogs.on_stored(&sent.name, &sent.change);
        if record.is_task() {
            self.feeder.on_stored(&sent.name, record);
        } else if record.is_deleted() {
            self.janitor.on_deleted(record, now.time);
        }
        let known = match sent.version {
            Some(version) if !record.is_deleted() => Known::Record(version, sent.change.record),
            tombstone => Known::Absent(tombstone),
        };
        self.learn(&sent.name, known, now);
    }

    /// Takes `known` for what the store holds, starts and stops runs as it says, and has the job planned again.
    fn learn(&mut self, name: &Name, known: Known, now: Now) {
        let slot = self.jobs.slot(name);
        let evidence = Evidence {
            membership: &self.membership,
            is_declared: self.roster.declaration(name).is_some(),
            has_clock_stepped: self.clock.has_stepped_within(Duration::MAX, now.moment),
            has_clock_just_stepped: self.clock.has_stepped_within(witness::LATELY, now.moment),
            now,
        };
        self.witness.check(name, slot, &known, &evidence);
        let seen = slot.learn(known, self.poller.sent(), self.roster.me(), now.time);
        let (slot, mut starter) = self.starter(name, now);
        starter.reconcile(name, slot, seen);
        self.acknowledge_outcomes(name);
        let slot = self.jobs.slot(name);
        let (pause, longest) = (loader::pause_for(name, slot), self.settings.poll_interval());
        if pause >= Some(longest) {
            // The job gives up its permit, or its whole lane would wait with it.
            self.waits.lanes.take_permit(name);
        }
        // Also here, since a job that falls due faster than the store commits never rests.
        self.ask_for_waiting_runs(name, now);
        if let Some(slot) = self.jobs.get(name).filter(|slot| slot.has_parents()) {
            (self.waits.parents).follow(name, self.planner(now).parents_needed(name, slot));
        }
        (self.jobs).end_call(name, pause.map(|pause| later(now.time, pause.min(longest))));
        self.waits
            .parents
            .on_learnt(name, &mut self.jobs, &self.roster);
    }

    /// Tells the node's worker which of a job's runs are over for good. No call about the job may be under way.
    fn acknowledge_outcomes(&self, name: &Name) {
        let Some((relay, slot)) = self.relay().zip(self.jobs.get(name)) else {
            return;
        };
        match slot.is_unreadable() {
            true => relay.close_if_waiting_for(name),
            false => relay.acknowledge(name, |token| !slot.accounts_for(token)),
        }
    }

    fn ask_for_waiting_runs(&mut self, name: &Name, now: Now) -> Vec<Group> {
        let needs = self
            .jobs
            .get(name)
            .and_then(|slot| self.planner(now).needs(slot));
        self.waits.ask(name, needs)
    }

    /// Has a job that has nothing to store wait for whatever comes next.
    fn rest(&mut self, name: &Name, now: Now) {
        let Some(slot) = self.jobs.get(name) else {
            return;
        };
        let planner = self.planner(now);
        let (standing, duty) = (planner.standing(name, slot), planner.duty_left(name, slot));
        self.waits
            .parents
            .follow(name, planner.parents_needed(name, slot));
        let slot = self.jobs.slot(name);
        (slot.events, slot.duty) = (Vec::new(), duty);
        self.acknowledge_outcomes(name);
        if standing == Standing::AwaitsPoll {
            self.poller.hurry();
        }
        // This can end the job's declaration, and so changes what it waits for.
        self.declarer().on_rest(name, standing, now.time);
        let groups = self.ask_for_waiting_runs(name, now);

        let Some(slot) = self.jobs.get(name) else {
            return;
        };
        let planner = self.planner(now);
        let wait = planner.wait(name, slot, standing);
        let record = slot.record().map(|record| &**record);
        if !(wait.for_worker || self.waits.backlogs.needs_passes(name)) {
            self.waits.gates.give_back(name, &groups);
        }
        if !wait.for_worker && slot.runs.is_empty() {
            self.feeder.take_ticket_back(name, record);
        }
        let lock = || self.runner.lock_of(record?, self.roster.declaration(name));
        (self.waits.lock_lines).set(name, wait.for_lock, lock, &mut self.calls);
        self.waits
            .lanes
            .set(name, record, self.roster.me(), wait.in_lane);
        self.janitor.set_standing_by(name, wait.for_handover);
        if wait.for_worker {
            self.jobs.wait_for_worker(name);
        }
        if let Some(record) = self.jobs.rest(name, wait.alarm, wait.keep) {
            self.witness.remember(name, record, now.moment);
        }
    }

    /// Makes the calls, other than commits, that are due.
    fn send_calls(&mut self) {
        let now = self.now();
        if self.witness.take_suspicion() {
            self.janitor.recheck_soon();
        }
        if self.waits.parents.take_change() {
            self.publisher.republish();
        }
        let starved = (self.jobs.waiting_for_worker()).max(self.waits.has_runs_to_start().into());
        let starved = if self.runner.free() == 0 { starved } else { 0 };
        let fault = self.calls.pulse().write_fault().map(|(_, cause)| cause);
        self.publisher.set_health(starved, fault, now.moment);

        let (calls, sources) = (
            &mut self.calls,
            (&self.roster, &self.waits.parents, &self.clock),
        );
        (self.membership).send(calls, now.moment, !self.runner.is_empty());
        if self
            .publisher
            .send(calls, &self.membership, sources, now.moment)
        {
            self.waits.parents.on_publishing();
        }
        self.herald.send(calls);
        self.witness.send(calls, now.moment);
        self.waits.send(calls, now.moment);
        let me = (self.membership.phase == Phase::Working)
            .then_some(|| self.publisher.introduction(&self.clock));
        self.janitor
            .send(calls, (&self.roster, &mut self.jobs), me, now);
        self.loader.send(calls, &mut self.jobs, now.moment);
        if self
            .poller
            .next_wake(calls)
            .is_some_and(|at| at <= now.moment)
        {
            let poll = self.poll();
            self.calls.spawn(|_| async { Reply::Poll(poll.await) });
        }
    }

    /// When the loop must next run. A wait that ended after [`Self::work`] `began` counts, since that may have missed it.
    fn next_wake(&self, began: Moment) -> Option<Moment> {
        let calls = &self.calls;
        let backoffs = [
            calls.next_read(),
            (self.committer).next_send(calls, &self.jobs, self.runner.free()),
        ];
        let wakes = [
            self.jobs
                .next_alarm()
                .map(|time| self.clock.moment_of(time)),
            self.runner.next_alarm(),
            self.obeyed
                .next_change()
                .map(|time| self.clock.moment_of(time)),
            self.waits.next_wake(began),
            (self.feeder.next_wake(&self.waits.gates, calls, &self.clock))
                .filter(|_| self.takes_work(began)),
            self.janitor.next_wake(),
            self.poller.next_wake(calls),
            self.loader.next_wake(calls),
            self.publisher.next_wake(&self.membership, calls),
            self.membership.next_wake(began),
            self.relay().and_then(Relay::next_wake),
            backoffs.into_iter().filter(|until| *until > began).min(),
        ];
        wakes.into_iter().flatten().min()
    }

    fn on_reply(&mut self, reply: Reply) {
        let (now, calls, jobs) = (self.now(), &mut self.calls, &mut self.jobs);
        match reply {
            Reply::Poll(poll) => match calls.after_read(poll) {
                Some(poll) => self.on_poll(poll),
                None => self.poller.on_failure(),
            },
            Reply::Load(names, loaded) => {
                let Some((sample, stored)) = calls.after_read(loaded) else {
                    return self.loader.on_failure(names, jobs);
                };
                let now = self.observe_clock(sample);
                let parts = (&self.roster, &mut self.jobs, &mut self.witness);
                for (name, known) in
                    (self.loader).on_answer((names, stored), parts, &mut self.calls, now)
                {
                    self.learn(&name, known, now);
                }
            }
            Reply::Commit(answer) => self.committer.on_answer(answer, now.moment),
            Reply::Wait(answer) => {
                (self.waits).on_answer(answer, calls, (&self.roster, jobs), now.moment)
            }
            Reply::Tasks(reading, rows) => {
                let (rows, spare) = (calls.after_read(rows), self.spare_workers(now));
                let sharing = Sharing::new(&self.roster, &self.membership, &self.calls);
                self.feeder.on_answer(
                    (reading, rows),
                    (sharing, spare),
                    (&mut self.waits.gates, &self.jobs),
                    now,
                );
            }
            Reply::Passes(answer) => {
                let granted = calls
                    .after_vital_write(answer.1)
                    .unwrap_or(Err(Refusal::Limit));
                for (name, group) in self.waits.gates.on_answer(answer.0, granted, now.moment) {
                    match task::is_task(&name) {
                        true => self.feeder.on_pass(&name, group, jobs),
                        false => jobs.wake(&name),
                    }
                }
            }
            Reply::Inbox(rows) => {
                let rows = match rows {
                    // An empty inbox has only been read, which says nothing of writes.
                    Ok(0) => 0,
                    rows => calls.after_write(rows).unwrap_or(0),
                };
                self.intake
                    .iter_mut()
                    .for_each(|intake| intake.on_answer(rows));
                if rows > 0 {
                    self.feeder.poke_all();
                }
            }
            Reply::Session(session) => {
                self.membership.on_opened(calls.after_vital_write(session));
                self.on_new_session(now.moment);
            }
            Reply::Manifest(stored) => {
                let is_stored = calls.after_write(stored).is_some();
                self.publisher.on_sent(is_stored);
                self.waits.parents.on_published(is_stored, now.moment);
            }
            Reply::Loss(loss, noted) => self
                .witness
                .on_sent(*loss, calls.after_write(noted).is_some()),
            Reply::Chore(done) => self.janitor.on_done(done, calls, (&self.roster, jobs), now),
            Reply::Announcements => self.herald.on_sent(),
            Reply::Nothing => {}
        }
    }

    fn poll(&mut self) -> impl Future<Output = Result<Box<Poll>>> + use<> {
        let now = self.now();
        let state = (self.spare_workers(now), self.witness.is_wary(now.moment));
        (self.poller).poll(
            &self.calls,
            (&mut self.roster, &self.membership, &self.jobs, &self.obeyed),
            state,
            now,
        )
    }

    /// How many workers the node can lend to other nodes' jobs.
    fn spare_workers(&self, now: Now) -> usize {
        let free = self.runner.free();
        let is_needed = self.jobs.waiting_for_worker() > free;
        if is_needed
            || self.calls.delays.is_behind()
            || self.clock.has_stepped_within(SETTLING, now.moment)
        {
            0
        } else {
            free
        }
    }

    /// A poll shows only heads. Triage picks the jobs to load, and [`Self::learn`] takes in their records.
    fn on_poll(&mut self, poll: Box<Poll>) {
        let previous = self.poller.answered();
        let late = self.poller.on_answer(&poll, self.membership.id());
        let now = self.observe_clock(poll.sample());
        self.calls.delays.on_round_trip(poll.sample().took());
        let Poll {
            mut listing,
            mut heads,
            ..
        } = *poll;
        if let Some(orders) = listing.orders.take() {
            self.obeyed.take_in(orders);
            self.obey();
        }
        let mut news = self.membership.take_in(listing, self.roster.peers_mut());
        if let Some(relay) = self.relay().filter(|_| news.is_unpublished) {
            // The node that the worker has turned to has deleted the manifest.
            relay.close();
            news.traces = Traces::Whole;
        }
        let has_stepped = (self.clock).has_stepped_within(self.settings.lease, now.moment);
        self.witness.on_traces(news.traces, has_stepped, now);
        if news.is_unpublished {
            self.publisher.on_missing();
        }
        (self.publisher).set_difference(self.roster.lasting_difference(now.time));
        self.janitor.on_poll(&mut news, late, now.moment);
        self.waits.parents.on_poll(late);
        self.feeder.poke_all();
        if let Some(intake) = &mut self.intake {
            intake.on_poll(
                self.roster
                    .is_first_for("inbox", |peer| self.membership.is_silent(peer)),
                now.moment,
            );
        }
        if let Some(heads) = &mut heads {
            (heads.list.iter())
                .for_each(|(name, head)| self.waits.parents.on_head(name, head.version));
            let tombstones = heads.list.extract_if(.., |(_, head)| head.is_tombstone());
            (self.janitor).on_tombstones(tombstones.collect(), &mut self.calls, now.time);
            let lateness = self.triage(now).lateness(heads);
            self.calls.delays.on_lateness(lateness, now.moment);
            let spare = self.spare_workers(now);
            self.triage(now).polled(heads, spare);
        }
        self.triage(now).review(heads.as_ref(), &news, previous);
    }

    fn observe_clock(&mut self, sample: Sample) -> Now {
        let (step, now) = (self.clock.observe(sample), self.now());
        let Some(by) = step else { return now };
        let (store, seconds) = (self.calls.store(), by.as_secs_f64());
        tracing::warn!("the clock of store {store} stepped by {seconds:+.1} s");
        self.janitor.on_clock_step(by, &self.roster, now.moment);
        self.publisher.republish();
        self.feeder.poke_all();
        if by.is_positive() {
            self.membership.on_step_ahead();
        }
        for name in self.jobs.names() {
            if self.jobs.record(&name).is_some() {
                self.jobs.push(&name, Event::ClockStep(by));
            }
        }
        now
    }

    fn on_new_session(&mut self, now: Moment) {
        let Some(session) = self.membership.id() else {
            return;
        };
        tracing::info!("this node has a lease again");
        self.roster.set_session(self.membership.working_id());
        // Runs that carry on move to the new session, or other nodes would reap them with the old one.
        for cx in self.runner.runs().filter(|cx| cx.held().is_none()) {
            let token = cx.claim();
            self.jobs
                .push(&cx.spec().terms().name, Event::Adopt { token, session });
        }
        self.publisher.on_new_session(session, now);
        self.janitor.on_new_session(now);
        self.witness.become_wary(now);
        self.poller.request();
        // Jobs that were put to rest while there was no session have no alarm.
        self.jobs.wake_all();
    }

    /// `None` says that every handle is gone.
    fn on_command(&mut self, command: Option<Command>) {
        let (now, is_working) = (self.now(), self.membership.phase == Phase::Working);
        self.commands.take_if(|_| command.is_none());
        match command.unwrap_or(Command::Shutdown(Duration::ZERO)) {
            Command::Add(..) | Command::Redeclare(..) if !is_working => {}
            Command::Add(declaration, receipt) => {
                (self.janitor).on_declared(Some(declaration.name()), now.moment);
                self.declarer().add(declaration, receipt);
            }
            Command::Redeclare(declarations, mut receipt) => {
                let lease = self.settings.lease;
                if let Err(error) = self.declarer().redeclare(declarations, now.moment, lease) {
                    return receipt.refuse(error);
                }
                self.publisher.set_refused_reload(None);
                self.janitor.on_declared(None, now.moment);
                receipt.sign();
            }
            Command::NoteRefusedReload(cause) => {
                self.publisher.set_refused_reload(Some((now.time, cause)))
            }
            Command::Withdraw {
                name,
                end,
                interrupt,
                done,
            } => {
                let runs = self.declarer().withdraw(&name, &end).into_iter();
                (runs.filter(|_| interrupt)).for_each(|run| self.runner.stop(run, Stop::Cancelled));
                done.send(()).ok();
            }
            Command::Shutdown(drain) => {
                if is_working {
                    self.publisher.republish();
                }
                self.membership.phase.drain(now.moment + drain);
                self.roster.set_session(None);
            }
        }
    }

    /// Of the worker that the node stands for, if it does.
    fn relay(&self) -> Option<&Relay> {
        self.settings.worker.as_deref()
    }

    fn now(&self) -> Now {
        let moment = self.calls.store().host().now();
        Now {
            moment,
            time: self.clock.time_at(moment),
        }
    }

    fn planner(&self, now: Now) -> Planner<'_> {
        Planner {
            settings: &self.settings,
            roster: &self.roster,
            membership: &self.membership,
            poller: &self.poller,
            waits: &self.waits,
            feeder: &self.feeder,
            runner: &self.runner,
            hold: self.obeyed.hold(now.time),
            store: self.calls.store(),
            coming_edition: self.publisher.coming_edition(),
            wary_until: self
                .wary_until(now.moment)
                .map(|until| self.clock.time_at(until)),
            head_start: self.calls.delays.head_start(),
            now,
        }
    }

    fn starter(&mut self, name: &Name, now: Now) -> (&mut Slot, Starter<'_>) {
        let starter = Starter {
            roster: &self.roster,
            membership: &self.membership,
            runner: &mut self.runner,
            waits: &mut self.waits,
            witness: &mut self.witness,
            poller: &mut self.poller,
            now: now.time,
        };
        (self.jobs.slot(name), starter)
    }

    fn triage(&mut self, now: Now) -> Triage<'_> {
        Triage {
            roster: &self.roster,
            membership: &self.membership,
            witness: &self.witness,
            jobs: &mut self.jobs,
            head_start: self.calls.delays.head_start(),
            now,
        }
    }

    fn declarer(&mut self) -> Declarer<'_> {
        Declarer {
            roster: &mut self.roster,
            jobs: &mut self.jobs,
            publisher: &mut self.publisher,
            witness: &mut self.witness,
        }
    }
}

async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}
