//! The runs on this node: their workers and timeouts.

mod end;
mod middleware;
mod task;

pub(super) use end::{End, Parting};
pub(crate) use middleware::Middleware;
pub use middleware::{Next, run_output};

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

use crate::Name;
use crate::RunContext;
use crate::host::{self, Host, Moment};
use crate::job::{Ending, Entry, Event, Outcome, Record, Spec, Stop};
use crate::lock::{Held, Lock};
use crate::node::Permit;
use crate::node::calls::{Calls, Reply};
use crate::node::catalog::Catalog;
use crate::node::declaration::Declaration;
use crate::node::gates::{Pass, Taken};
use crate::node::locking::Awaited;
use crate::node::output::Scribe;
use crate::node::relay::{MovedRun, Relay};
use crate::node::settings::Settings;
use crate::node::store_clock::StoreClock;
use crate::{JobLock, Lease, RunId, Store};

const LONG_RUN: Duration = Duration::from_secs(3600);
/// On top of the grace, for a handler that spends all of it waiting for a child.
const SLACK: Duration = Duration::from_secs(1);
/// An aborted task that has not ended by then is blocking its thread.
const ABORT_TIME: Duration = Duration::from_millis(250);

/// From a run's task to the node's loop. There are at most five in the channel for each run.
pub(crate) struct Report {
    pub(super) run: RunId,
    /// A run that was put back can have started again before its last start has reported.
    pub(super) token: u64,
    pub(super) news: News,
}

pub(crate) enum News {
    Checkpoint,
    Split,
    /// The run has lost one of its own locks, or its permit.
    Lost,
    /// The handler is done, and `Ended` follows when its locks are released and its output is stored.
    Releasing,
    /// With the output for the run's row.
    Ended(Outcome, Option<Arc<[u8]>>, Moment),
    /// Its worker has never had it.
    Unstarted,
    /// It is left to its worker, and to whichever node that turns to.
    Left,
}

/// What all runs have of their node.
pub(crate) struct Home {
    /// `None` for a context that a test has made.
    pub(super) reports: Option<mpsc::UnboundedSender<Report>>,
    pub(super) store: Store,
    pub(super) scribe: Scribe,
}

#[derive(Clone, Copy, PartialEq)]
enum Alarm {
    Limit(Stop),
    LongRun,
    Abort,
    Stuck,
}

struct Active {
    cx: RunContext,
    began: Moment,
    /// `None` for a run that was taken over from another node.
    task: Option<AbortHandle>,
    alarm: Option<(Moment, Alarm)>,
    /// Lets it run in its lane.
    permit: Option<Permit>,
    /// Its place under its limit, whose lease is in its task.
    _taken: Option<Taken>,
    stuck: bool,
    releasing: bool,
    was_brought_ended: bool,
}

impl Active {
    fn abort(&self) {
        self.task.iter().for_each(AbortHandle::abort);
    }
}

pub(crate) struct Runner {
    host: Host,
    workers: usize,
    catalog: Arc<Catalog>,
    /// Workers kept for claims that are on their way to the store.
    pub(crate) reserved: usize,
    active: FxHashMap<RunId, Active>,
    alarms: BTreeSet<(Moment, RunId)>,

    home: Arc<Home>,
    relay: Option<Arc<Relay>>,
}

impl Runner {
    pub(super) fn new(
        calls: &mut Calls,
        settings: &Settings,
        catalog: Arc<Catalog>,
        reports: mpsc::UnboundedSender<Report>,
    ) -> Self {
        let store = calls.store().clone();
        let (scribe, task) = Scribe::new(store.clone());
        calls.spawn(|_| async {
            task.await;
            Reply::Nothing
        });
        Self {
            host: store.host(),
            workers: settings.workers,
            relay: settings.worker.clone(),
            catalog,
            reserved: 0,
            active: FxHashMap::default(),
            alarms: BTreeSet::new(),

            home: Arc::new(Home {
                reports: Some(reports),
                store,
                scribe,
            }),
        }
    }

    pub(crate) fn scribe(&self) -> Scribe {
        self.home.scribe.clone()
    }

    pub(crate) fn free(&self) -> usize {
        self.workers
            .saturating_sub(self.active.len() + self.reserved)
    }

    pub(crate) fn resumes(&self, record: &Record) -> bool {
        self.catalog.resumes(&record.spec().job)
    }

    /// The lock that a run of the record takes on this node.
    pub(crate) fn lock_of(
        &self,
        record: &Record,
        ours: Option<&Declaration>,
    ) -> Option<(JobLock, Lock)> {
        let (spec, _) = self.catalog.assignment(record, ours);
        self.catalog.locking.lock_of(spec.terms())
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = &RunContext> {
        self.active.values().map(|run| &run.cx)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.active.is_empty()
    }

    /// Whether every run has ended or been reported as stuck.
    pub(crate) fn is_settled(&self) -> bool {
        self.active.values().all(|run| run.stuck)
    }

    /// The longest that stopping every run can take.
    pub(crate) fn longest_stop(&self) -> Duration {
        let graces = self.runs().map(|cx| cx.grace() + SLACK + ABORT_TIME);
        graces.max().unwrap_or_default()
    }

    /// Whether its worker has brought it along from another node, and it had ended by then.
    pub(super) fn was_brought_ended(&self, id: RunId) -> bool {
        self.relay.is_some()
            && self
                .active
                .get(&id)
                .is_some_and(|run| run.was_brought_ended)
    }

    /// Whether a run that has just been claimed is with this node's worker already. Then a later session of that
    /// worker has handed it back, and this one ends.
    pub(super) fn close_if_superseded(&self, id: RunId) -> bool {
        let relay = self
            .relay
            .as_ref()
            .filter(|_| self.active.contains_key(&id));
        relay.inspect(|relay| relay.close()).is_some()
    }

    /// Lets go of a worker's run, and records nothing of it.
    pub(super) fn forget(&mut self, id: RunId) {
        self.clear_alarm(id);
        self.active.remove(&id);
        self.relay.iter().for_each(|relay| relay.forget(id));
    }

    /// Spawns the run's task. `ran` is how long a resumed run has already run.
    pub(crate) fn start(
        &mut self,
        (record, entry): (&Record, &Entry),
        ours: Option<&Declaration>,
        (mut session, mut permit, awaited, pass): (Held, Option<Permit>, Option<Awaited>, Pass),
        times: (Duration, Timestamp),
    ) -> RunId {
        let (spec, handler) = self.catalog.assignment(record, ours);
        let (place, taken) = pass.place.unzip();
        // All locks of a worker's run are in one place, from where they can move with it.
        let lent = permit
            .as_mut()
            .filter(|_| self.relay.is_some())
            .and_then(Permit::take_lease);
        let lane_lease = permit.as_ref().and_then(Permit::held);
        if let Some(lane_lease) = lane_lease {
            session = lane_lease.clone().and(&session);
        }
        let end = self.prepare(
            (record, entry),
            spec,
            (session, lent.into_iter().chain(place).collect()),
            times,
        );
        let (cx, limit) = (end.cx.clone(), end.limit);
        tracing::debug!(job = cx.job(), due = %cx.due(), run = %cx.run_id(), "started");
        let task = task::run(
            handler,
            end,
            self.catalog.clone(),
            (lane_lease.is_some(), awaited),
            pass.round,
        );
        let task = tokio::spawn(host::task(task)).abort_handle();
        self.watch(cx, Some(task), (permit, taken), (times.0, limit))
    }

    /// Goes on with a run that this node's worker began through another node.
    pub(super) fn take_over(
        &mut self,
        moved: MovedRun,
        ours: Option<&Declaration>,
        (session, permit): (Held, Option<Permit>),
        now: Timestamp,
    ) -> RunId {
        let (mut spec, _) = self.catalog.assignment(&moved.record, ours);
        if spec.terms().hand_over != moved.hand_over {
            spec = Spec::new(spec.job.clone().hand_over(moved.hand_over));
        }
        let ran = moved
            .entry
            .started()
            .map_or(Duration::ZERO, |began| between(began, now));
        let mut end = self.prepare(
            (&moved.record, &moved.entry),
            spec,
            (session, moved.leases),
            (ran, now),
        );
        end.set_parting(Parting::GoesOn);
        end.cx.hang_on(&end.leases, None);
        let (cx, limit) = (end.cx.clone(), end.limit);
        if let Some(relay) = &self.relay {
            relay.take_over(end);
        }
        let id = self.watch(cx, None, (permit, None), (ran, limit));
        self.active
            .entry(id)
            .and_modify(|run| run.was_brought_ended = moved.has_ended);
        id
    }

    /// Before the run's task, so that one that is aborted before its first poll reports too.
    fn prepare(
        &self,
        (record, entry): (&Record, &Entry),
        spec: Arc<Spec>,
        (session, leases): (Held, Vec<Lease>),
        (ran, now): (Duration, Timestamp),
    ) -> End {
        let timeout = spec
            .terms()
            .timeout
            .map(|timeout| (timeout.saturating_sub(ran), Stop::Timeout));
        let deadline = record
            .deadline_of(entry)
            .map(|end| (between(now, end), Stop::Deadline));
        let limit = timeout
            .into_iter()
            .chain(deadline)
            .min_by_key(|limit| limit.0);
        let restricted = self.catalog.restricts(&spec.job);
        let cx = RunContext::new(entry.clone(), spec, restricted, session, self.home.clone());
        // So that the handler starts nothing new.
        if let Some(stop) = entry.stop() {
            cx.tell_to_stop(stop);
        }
        End::new(
            cx,
            self.host,
            leases,
            limit.map(|(wait, stop)| (self.host.now() + wait, stop)),
        )
    }

    fn watch(
        &mut self,
        cx: RunContext,
        task: Option<AbortHandle>,
        (permit, taken): (Option<Permit>, Option<Taken>),
        (ran, limit): (Duration, Option<(Moment, Stop)>),
    ) -> RunId {
        let (id, stop, now) = (cx.run_id(), cx.entry().stop(), self.host.now());
        let run = Active {
            task,
            cx,
            began: now.saturating_sub(ran),
            alarm: None,
            permit,
            _taken: taken,
            stuck: false,
            releasing: false,
            was_brought_ended: false,
        };
        self.active.insert(id, run);
        match limit {
            Some((at, stop)) => self.set_alarm(id, at.saturating_sub(now), Alarm::Limit(stop)),
            None => self.set_alarm(id, LONG_RUN, Alarm::LongRun),
        }
        if let Some(stop) = stop {
            self.stop(id, stop);
        }
        id
    }

    /// The record has the run so, or not at all.
    pub(crate) fn on_stored(&self, id: RunId, stored: Option<&Entry>) {
        if stored.is_none_or(|run| run.checkpoint().is_some())
            && let Some(run) = self.active.get(&id)
        {
            run.cx.checkpoints().on_stored(stored);
        }
        if let Some(relay) = &self.relay {
            relay.on_stored(id, stored);
        }
    }

    /// Tells a run to stop, and sees to it that it does or is reported.
    pub(crate) fn stop(&mut self, id: RunId, stop: Stop) {
        let Some(run) = self.active.get(&id).filter(|run| !run.releasing) else {
            return;
        };
        if run.stuck {
            // A run that was allowed to outlast its grace is still aborted once its lease is lost.
            if !run.cx.is_outlasting() {
                run.abort();
            }
            return;
        }
        let wait = match run.cx.held() {
            None if stop == Stop::LeaseLost => return,
            Some(lease) if lease.is_lost() => run.cx.grace(),
            _ => run.cx.grace() + SLACK,
        };
        if let Some(relay) = self.relay.as_ref().filter(|_| run.cx.stop().is_none()) {
            relay.on_news();
        }
        run.cx.tell_to_stop(stop);
        if !run.cx.is_listening() {
            run.abort();
        }
        // A second reason to stop can only shorten the wait.
        let sooner = |(at, alarm): (Moment, Alarm)| {
            matches!(alarm, Alarm::Limit(_) | Alarm::LongRun) || self.host.now() + wait < at
        };
        if run.alarm.is_none_or(sooner) {
            self.set_alarm(id, wait, Alarm::Abort);
        }
    }

    pub(crate) fn stop_all(&mut self, stop: Stop) {
        for id in self.runs().map(RunContext::run_id).collect::<Vec<_>>() {
            self.stop(id, stop);
        }
    }

    fn set_alarm(&mut self, id: RunId, wait: Duration, alarm: Alarm) {
        if let Some(run) = self.active.get_mut(&id) {
            let at = self.host.now() + wait;
            if let Some((old, _)) = run.alarm.replace((at, alarm)) {
                self.alarms.remove(&(old, id));
            }
            self.alarms.insert((at, id));
        }
    }

    fn clear_alarm(&mut self, id: RunId) {
        if let Some((at, _)) = self.active.get_mut(&id).and_then(|run| run.alarm.take()) {
            self.alarms.remove(&(at, id));
        }
    }

    pub(crate) fn next_alarm(&self) -> Option<Moment> {
        self.alarms.first().map(|first| first.0)
    }

    /// Acts on the alarms that are due, until one has news for a job's record.
    pub(crate) fn ring(&mut self, now: Moment) -> Option<(Name, Event)> {
        while self.alarms.first().is_some_and(|first| first.0 <= now) {
            let (_, id) = self.alarms.pop_first()?;
            let run = self.active.get_mut(&id)?;
            match run.alarm.take()?.1 {
                Alarm::Limit(stop) => self.stop(id, stop),
                Alarm::LongRun => {
                    tracing::warn!(job = run.cx.job(), run = %id, "still running after an hour");
                }
                Alarm::Abort => {
                    if !run.cx.is_outlasting() {
                        run.abort();
                    }
                    self.set_alarm(id, ABORT_TIME, Alarm::Stuck);
                }
                Alarm::Stuck => {
                    run.stuck = true;
                    if !run.cx.is_outlasting() {
                        run.permit = None;
                    }
                    let (token, stop) = (run.cx.claim(), run.cx.stop()?);
                    return Some((name(&run.cx), Event::Stuck { token, stop }));
                }
            }
        }
        None
    }

    pub(crate) fn on_report(
        &mut self,
        Report {
            run: id,
            token,
            news,
        }: Report,
        clock: &StoreClock,
    ) -> Option<(Name, Event)> {
        let run = self
            .active
            .get_mut(&id)
            .filter(|run| run.cx.claim() == token)?;
        match news {
            News::Checkpoint => {
                let checkpoint = run.cx.checkpoints().take()?;
                Some((name(&run.cx), Event::Checkpoint { token, checkpoint }))
            }
            News::Split => {
                let shards = run.cx.shards();
                Some((name(&run.cx), Event::Split { token, shards }))
            }
            News::Lost => {
                let stop = run.cx.stop()?;
                self.stop(id, stop);
                None
            }
            News::Releasing => {
                run.releasing = true;
                self.clear_alarm(id);
                None
            }
            News::Unstarted => {
                self.clear_alarm(id);
                Some((name(&self.active.remove(&id)?.cx), Event::Unclaim { token }))
            }
            News::Left => {
                self.forget(id);
                None
            }
            News::Ended(outcome, output, at) => {
                self.clear_alarm(id);
                let Active { cx, began, .. } = self.active.remove(&id)?;
                // A task that the handler has left behind may still wait for one.
                cx.checkpoints().on_stored(None);
                let finish = Event::Finish(Ending {
                    run: cx.checkpoints().applied_to(cx.entry()),
                    outcome: self.catalog.locking.honour(outcome),
                    at: clock.time_at(at.max(began)),
                    took: at.saturating_sub(began),
                    output,
                });
                Some((name(&cx), finish))
            }
        }
    }
}

pub(super) fn between(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

fn name(cx: &RunContext) -> Name {
    cx.spec().terms().name.clone()
}

impl Drop for Runner {
    /// No run may outlive the node's loop unwarned, even if that panicked.
    fn drop(&mut self) {
        self.relay.iter().for_each(|relay| relay.close());
        for run in self.active.values() {
            run.cx.tell_to_stop(Stop::Shutdown);
            run.abort();
        }
    }
}
