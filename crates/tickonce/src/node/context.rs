use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Notify;

use super::checkpoints::Checkpoints;
use crate::job::{
    Answered, Circumstances, Entry, HandOver, Outcome, Spec, Stop, task, to_small_value,
};
use crate::limits::LIVE_RUNS;
use crate::lock::Held;
use crate::node::output::{Output, Scribe};
use crate::node::runner::{Home, News, Report};
use crate::{Client, Job, JobError, Lease, Run, RunId, Store, locked};

/// What a handler knows about its run. Clones are cheap.
#[derive(Clone)]
pub struct RunContext(Arc<Shared>);

struct Shared {
    id: RunId,
    entry: Arc<Entry>,
    spec: Arc<Spec>,
    restricted: bool,
    /// How many shards the handler has split the firing into.
    split: OnceLock<u32>,
    /// The lease of the node's session, joined with that of the run's permit in a cluster-wide lane.
    session: Held,
    /// The session with the run's locks, and the token to show instead of the record's.
    locks: OnceLock<(Held, Option<u64>)>,
    stop: OnceLock<Stop>,
    stopped: Notify,
    /// The handler has asked about cancellation, so it will end by itself.
    listening: AtomicBool,
    /// The handler waits for work that dropping it would not stop.
    outlasting: AtomicBool,
    output: OnceLock<Arc<Output>>,
    exit_status: OnceLock<i32>,
    checkpoints: Checkpoints,
    result: Mutex<Option<Arc<Value>>>,
    home: Arc<Home>,
}

impl RunContext {
    pub(crate) fn new(
        entry: Entry,
        spec: Arc<Spec>,
        restricted: bool,
        session: Held,
        home: Arc<Home>,
    ) -> Self {
        Self(Arc::new(Shared {
            id: RunId::new(spec.job.name(), entry.sequence),
            listening: AtomicBool::new(entry.resumable()),
            outlasting: AtomicBool::new(false),
            checkpoints: Checkpoints::of(&entry),
            entry: Arc::new(entry),
            spec,
            restricted,
            split: OnceLock::new(),
            session,
            locks: OnceLock::new(),
            stop: OnceLock::new(),
            stopped: Notify::new(),
            output: OnceLock::new(),
            exit_status: OnceLock::new(),
            result: Mutex::default(),
            home,
        }))
    }

    /// A context for calling a handler in a test, with no scheduler. It is a first attempt
    /// that is due now, and is never cancelled. Its [`client`](Self::client) uses `store`.
    pub fn for_test(store: Store) -> Self {
        let (spec, run) = task::example(Timestamp::now());
        let session = Held::lasting(store.host());
        Self::new(
            run,
            spec,
            false,
            session,
            Arc::new(Home {
                reports: None,
                scribe: Scribe::new(store.clone()).0,
                store,
            }),
        )
    }

    /// The name of the job, or of the task's handler.
    pub fn job(&self) -> &str {
        task::label(self.0.spec.job.name())
    }

    /// The task's key, if this is the run of a [task](crate::Task).
    pub fn task(&self) -> Option<&str> {
        Some(task::split(self.0.spec.job.name())?.1)
    }

    /// A client of the scheduler's store, to add further tasks, say.
    pub fn client(&self) -> Client {
        Client::new(self.0.home.store.clone())
    }

    /// The job as it stood when the run started on this node.
    pub fn definition(&self) -> &Job {
        &self.0.spec.job
    }

    /// The run's id.
    pub fn run_id(&self) -> RunId {
        self.0.id
    }

    /// When the firing was due. Use it rather than the clock to decide what to
    /// work on: a firing that is caught up has its own time.
    pub fn due(&self) -> Timestamp {
        self.0.entry.due
    }

    /// Which attempt at the firing this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.0.entry.retries + 1
    }

    /// Which shard of the firing this is, from 0.
    pub fn shard(&self) -> u32 {
        self.0.entry.shard().0
    }

    /// How many shards the firing has.
    pub fn shards(&self) -> u32 {
        self.0
            .split
            .get()
            .copied()
            .unwrap_or(self.0.entry.shard().1)
    }

    /// Makes this run the first of that many [shards](crate::Job::shards), up
    /// to 100, for a handler that learns their number only as it starts. The
    /// others start within about a second, on any node.
    ///
    /// It does nothing if the firing is already split, so read
    /// [`shards`](Self::shards) afterwards.
    pub fn split(&self, shards: u32) {
        let shards = shards.min(LIVE_RUNS as u32);
        if shards > 1 && self.0.entry.can_be_split() && self.0.split.set(shards).is_ok() {
            self.report(News::Split);
        }
    }

    /// The fencing token: higher than that of every earlier run of the job.
    /// A resource that refuses lower tokens is safe from a run that was paused.
    pub fn token(&self) -> u64 {
        let shared = self.0.locks.get().and_then(|locks| locks.1);
        shared.unwrap_or_else(|| self.claim())
    }

    /// The fencing token of the job's [lock](crate::Job::lock), if it has one.
    /// Use this one for a resource that the lock's other holders write to as well.
    pub fn lock_token(&self) -> Option<u64> {
        let locks = self.0.spec.terms().lock.as_ref().and(self.0.locks.get());
        locks.map(|locks| locks.0.token())
    }

    /// The name of this node.
    pub fn node(&self) -> &str {
        self.0.entry.node().unwrap_or_default()
    }

    /// Short ASCII text that is the same for every attempt at this shard of this
    /// firing, and for no other in the namespace.
    pub fn idempotency_key(&self) -> String {
        let entry = &self.0.entry;
        let job = entry.first_job_key.unwrap_or(self.0.id.job_key);
        let key = format!("{job:016x}-{}-{}", entry.due.as_microsecond(), self.shard());
        match entry.cause_id() {
            Some(id) => format!("{key}-{id:x}"),
            None => key,
        }
    }

    /// The payload of the trigger or event that fired this run, or else the job's.
    /// For a [restricted](crate::SchedulerBuilder::restrict) handler it is always the job's.
    /// One that does not fit `T` is a [permanent](JobError::permanent) error.
    pub fn payload<T: DeserializeOwned>(&self) -> Result<T, JobError> {
        let given = self.run_payload().filter(|_| !self.0.restricted);
        given.map_or_else(|| self.job_payload(), |given| fit("payload", given))
    }

    /// The job's own payload, whatever fired this run. With [`run_payload`](Self::run_payload)
    /// it serves a handler that needs both its settings and an event's data.
    pub fn job_payload<T: DeserializeOwned>(&self) -> Result<T, JobError> {
        fit("payload", &self.0.spec.terms().payload.tree())
    }

    /// The payload of the trigger or event that fired this run, if it had one.
    pub fn run_payload(&self) -> Option<&Value> {
        self.0.entry.payload.as_ref().map(|payload| &payload[0])
    }

    /// The names of the [parents](Job::after) whose successes fired this run: all of them,
    /// or one with [`any_parent`](Job::any_parent). None if it was triggered.
    pub fn parents(&self) -> impl Iterator<Item = &str> {
        self.answered().map(|(name, _)| name)
    }

    /// Each by the name that the job now gives it, which a deploy may have changed since the firing.
    fn answered(&self) -> impl Iterator<Item = (&str, &Answered)> {
        let all = self.0.entry.parents.iter().flat_map(|parents| &**parents);
        all.map(|one| {
            let mut renamed = self.0.spec.terms().renamed_parents.iter();
            let new = renamed.find(|(_, old)| **old == one.job);
            (&**new.map_or(&one.job, |(new, _)| new), one)
        })
    }

    /// The run of that parent which this firing answers, with its due time, payload and
    /// [result](Run::result), however often the parent has run since. Of a parent
    /// with shards it is the one that ended last. `None` if it is not among [`parents`](Self::parents).
    ///
    /// It is read from the history. If that has been pruned, the error is [permanent](JobError::permanent).
    pub async fn parent(&self, name: &str) -> Result<Option<Run>, JobError> {
        let Some((_, answered)) = self.answered().find(|(parent, _)| *parent == name) else {
            return Ok(None);
        };
        let run = self.client().run_that_succeeded(answered).await?;
        run.map(Some).ok_or_else(|| {
            JobError::permanent(format_args!(
                "the run of parent {name:?} that this firing answers is no longer in the history; give that job a longer retention"
            ))
        })
    }

    /// Gives the run a result, which is kept if it succeeds. A later one takes its place, and `null` is none.
    /// One of more than [`RESULT_BYTES`](crate::limits::RESULT_BYTES) is a [permanent](JobError::permanent) error.
    pub fn set_result(&self, result: impl Serialize) -> Result<(), JobError> {
        let result = to_small_value("result", result).map_err(JobError::permanent)?;
        if !result.is_null() {
            *locked(&self.0.result) = Some(result.into());
        }
        Ok(())
    }

    /// The last checkpoint that was [saved](Self::save_checkpoint) for this shard of this firing, by any attempt.
    /// One that does not fit `T` is a [permanent](JobError::permanent) error.
    pub fn checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>, JobError> {
        let latest = self.0.checkpoints.latest();
        latest.map(|saved| fit("checkpoint", &saved)).transpose()
    }

    /// Saves how far the run has come, for a retry, a [hand-over](Job::hand_over) or the end of a
    /// [postponement](JobError::postpone). It is sent at once, and the future ends when the store has it.
    ///
    /// It waits through an outage, and fails if the run is no longer this node's: then its successor
    /// never sees it. One of more than [`RESULT_BYTES`](crate::limits::RESULT_BYTES) is a [permanent](JobError::permanent) error.
    pub fn save_checkpoint<T: Serialize>(
        &self,
        checkpoint: T,
    ) -> impl Future<Output = Result<(), JobError>> + Send + use<'_, T> {
        let added = self.send_checkpoint(checkpoint);
        async move {
            let stored = self.0.checkpoints.stored(added?);
            let is_stored = match self.held() {
                _ if self.0.home.reports.is_none() => true,
                Some(lease) => {
                    tokio::select! { biased; is = stored => is, () = lease.lost() => false }
                }
                None => stored.await,
            };
            let refusal = "the checkpoint was not saved, since the run is no longer this node's";
            is_stored
                .then_some(())
                .ok_or_else(|| JobError::interrupted(refusal))
        }
    }

    /// Commits the handler's own writes together with the run's success, so that they take effect exactly once.
    ///
    /// Once it has committed, the run has succeeded, even if the handler fails or its node dies afterwards. If the run
    /// has been given up as lost, the transaction is rolled back and this fails. Call it last, and once.
    /// The transaction must be in the store's database, and on PostgreSQL at its default level, READ COMMITTED.
    #[cfg(all(feature = "transactions", feature = "_sql"))]
    pub async fn commit(
        &self,
        transaction: impl Into<crate::AppTransaction>,
    ) -> Result<(), JobError> {
        let (transaction, result) = (transaction.into(), locked(&self.0.result).clone());
        match self.0.home.reports {
            Some(_) => {
                self.client()
                    .commit_run(
                        transaction,
                        (&self.0.spec.terms().name, self.claim()),
                        result,
                    )
                    .await
            }
            None => Ok(transaction.commit().await?),
        }
    }

    /// Adds to the run's output, which is stored about once a second, up to the job's
    /// [`output_mib`](Job::output_mib). It never waits.
    pub fn write(&self, bytes: impl AsRef<[u8]>) {
        if !bytes.as_ref().is_empty() {
            self.open_output().write(bytes.as_ref());
        }
    }

    /// Records the [exit status](Run::exit_status) of the program that did the run's work. The first stands.
    pub fn set_exit_status(&self, status: i32) {
        self.0.exit_status.get_or_init(|| status);
    }

    /// Resolves when the run must stop: on a timeout, a replacement, a cancel,
    /// a shutdown or the loss of the lease.
    ///
    /// A handler that has called this or [`is_cancelled`](Self::is_cancelled)
    /// then has its [`grace`](Self::grace) to return. Any other async handler
    /// is dropped at once.
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + '_ {
        self.0.listening.store(true, Ordering::Relaxed);
        async {
            let stopped = self.0.stopped.notified();
            if self.stop().is_some() {
                return;
            }
            match self.held() {
                Some(lease) => {
                    tokio::select! { biased; () = stopped => {}, () = lease.lost() => {} }
                }
                None => stopped.await,
            }
        }
    }

    /// Whether the run must stop. A blocking handler cannot be dropped, so it
    /// should ask often; one that outlasts its grace is reported as stuck.
    pub fn is_cancelled(&self) -> bool {
        self.0.listening.store(true, Ordering::Relaxed);
        self.stop().is_some()
    }

    /// Whether it is cancelled only here, and another node is to go on with it: its job
    /// [hands over](Job::hand_over), or its handler is [resumable](crate::SchedulerBuilder::resumable).
    pub fn is_handed_over(&self) -> bool {
        self.stop()
            .is_some_and(|stop| self.hand_over().covers(stop))
    }

    /// How long the handler has once it is cancelled: the job's grace, or what
    /// is left of the lease if that was lost.
    pub fn grace(&self) -> Duration {
        let grace = self.0.spec.terms().grace();
        let lost = self.held().filter(|lease| lease.is_lost());
        lost.map_or(grace, |lease| grace.min(lease.expires_in()))
    }

    /// For a handler that has been told to stop, and whose work goes on elsewhere:
    /// asks not to be dropped after its grace, and says whether that is granted.
    /// It is for a timeout, a deadline, a cancel and a replacement.
    ///
    /// After the grace the run is then reported as stuck. It keeps its lock and its
    /// turn in its lane, and is not retried, until the handler returns, the node
    /// shuts down or the lease is lost. `Ok` is a success, so work that was cut
    /// short returns an error.
    pub fn outlast_grace(&self) -> bool {
        let is_granted = self.is_cancelled() && self.stop().is_some_and(Stop::can_wait);
        self.0.outlasting.store(is_granted, Ordering::Relaxed);
        self.is_outlasting()
    }

    /// What the run hangs on: the node's lease, and the job's
    /// [lock](crate::Job::lock) if it has one, whose token it then gives. `None`
    /// for a job that [carries on](crate::Job::carry_on).
    pub fn held(&self) -> Option<&Held> {
        let held = self.0.locks.get().map_or(&self.0.session, |locks| &locks.0);
        (!self.0.spec.terms().carry_on).then_some(held)
    }

    pub(crate) fn hang_on(&self, leases: &[Lease], token: Option<u64>) {
        if !leases.is_empty() {
            let locks = leases.iter().map(Lease::held);
            let held = locks.fold(self.0.session.clone(), Held::and);
            self.0.locks.get_or_init(|| (held, token));
        }
    }

    /// The token under which the run is in its record.
    pub(crate) fn claim(&self) -> u64 {
        self.0.entry.token().unwrap_or_default()
    }

    /// The run as it was claimed.
    pub(crate) fn entry(&self) -> &Arc<Entry> {
        &self.0.entry
    }

    pub(crate) fn spec(&self) -> &Spec {
        &self.0.spec
    }

    /// The context that the run has in a simulated worker, which shares nothing with this node.
    #[cfg(test)]
    pub(crate) fn in_worker(&self, reports: tokio::sync::mpsc::UnboundedSender<Report>) -> Self {
        let store = Store::memory();
        let (held, scribe) = (Held::lasting(store.host()), Scribe::new(store.clone()).0);
        let home = Arc::new(Home {
            reports: Some(reports),
            scribe,
            store,
        });
        let copy = Self::new(
            Entry::clone(&self.0.entry),
            self.0.spec.clone(),
            false,
            held.clone(),
            home,
        );
        if let Some(token) = self.lock_token() {
            copy.0.locks.get_or_init(|| (held.with_token(token), None));
        }
        copy
    }

    /// For a simulated worker: its latest checkpoint with its number, after the store has got that with the number `stored`.
    #[cfg(test)]
    pub(crate) fn unstored_checkpoint(&self, stored: u64) -> Option<(u64, Value)> {
        let latest = self.0.checkpoints.take()?;
        let number = latest.0 - self.0.entry.checkpoint().map_or(0, |first| first.0);
        if number <= stored {
            self.0.checkpoints.on_stored(Some(
                &Entry::clone(&self.0.entry).with_checkpoint(latest.clone()),
            ));
        }
        (number > stored).then(|| (number, Value::clone(&latest.1)))
    }

    #[cfg(test)]
    pub(crate) fn declared_lock(&self) -> Option<&str> {
        Some(&self.0.spec.terms().lock.as_ref()?.name)
    }

    pub(crate) fn is_outlasting(&self) -> bool {
        self.0.outlasting.load(Ordering::Relaxed) && !self.held().is_some_and(Held::is_lost)
    }

    pub(crate) fn is_listening(&self) -> bool {
        self.0.listening.load(Ordering::Relaxed)
    }

    /// Why the run must stop. The lease is read directly: after a freeze the
    /// handler may well wake before the node's loop does.
    pub(crate) fn stop(&self) -> Option<Stop> {
        let lost = || self.held().filter(|lease| lease.is_lost());
        let cause = |held: &Held| match self.0.session.is_lost() {
            true => Stop::LeaseLost,
            false if held.reached_at_most() => Stop::LockAtMost,
            false => Stop::LockLost,
        };
        (self.0.stop.get().copied()).or_else(|| lost().map(cause))
    }

    /// To be read before the run's locks are released, since that makes them read as lost.
    pub(crate) fn circumstances(&self) -> Circumstances {
        let stop = self.stop();
        Circumstances {
            stop,
            cause_of_loss: stop.and_then(|_| self.held()?.cause_of_loss()),
            is_listening: self.is_listening(),
            hand_over: self.hand_over(),
            result: locked(&self.0.result).clone(),
            is_outlasting: self.is_outlasting(),
        }
    }

    fn hand_over(&self) -> HandOver {
        HandOver::of(self.0.spec.terms(), &self.0.entry)
    }

    /// Gives its number.
    pub(super) fn send_checkpoint(&self, checkpoint: impl Serialize) -> Result<u64, JobError> {
        let value = to_small_value("checkpoint", checkpoint).map_err(JobError::permanent)?;
        let (number, is_first) = self.0.checkpoints.add(value);
        if is_first {
            self.report(News::Checkpoint);
        }
        Ok(number)
    }

    /// How long until it must stop unless its leases are renewed, and why it then would.
    pub(super) fn next_loss(&self) -> Option<(Duration, Stop)> {
        let (held, session) = (self.held()?, self.0.session.lost_in());
        let left = held.lost_in();
        let is_a_locks = left + Duration::from_millis(1) < session;
        Some(match (is_a_locks, held.ends_at_most()) {
            (false, _) => (left, Stop::LeaseLost),
            (true, true) => (left, Stop::LockAtMost),
            (true, false) => (left, Stop::LockLost),
        })
    }

    pub(super) fn checkpoints(&self) -> &Checkpoints {
        &self.0.checkpoints
    }

    pub(crate) fn tell_to_stop(&self, stop: Stop) {
        self.0.stop.get_or_init(|| stop);
        self.0.stopped.notify_waiters();
    }

    pub(super) fn open_output(&self) -> &Arc<Output> {
        let Shared {
            output,
            spec,
            entry,
            home,
            ..
        } = &*self.0;
        output.get_or_init(|| Output::new(spec.terms(), entry, &home.store, home.scribe.clone()))
    }

    pub(crate) fn output(&self) -> Option<&Output> {
        self.0.output.get().map(Arc::as_ref)
    }

    /// Ends the output. Gives `outcome` with what the run leaves behind, and the output for its row.
    pub(crate) fn close(&self, outcome: Outcome) -> (Outcome, Option<Arc<[u8]>>) {
        let (row, written) = match self.output() {
            Some(output) => output.end(!outcome.is_put_back()),
            None => (None, self.0.entry.written()),
        };
        (
            outcome.leaving(self.0.exit_status.get().copied(), written),
            row,
        )
    }

    pub(crate) fn report(&self, news: News) {
        // Nobody listens once the scheduler has gone.
        if let Some(node) = &self.0.home.reports {
            node.send(Report {
                run: self.0.id,
                token: self.claim(),
                news,
            })
            .ok();
        }
    }
}

fn fit<T: DeserializeOwned>(what: &str, value: &Value) -> Result<T, JobError> {
    T::deserialize(value).map_err(|error| {
        // serde quotes the value that it found, and a reason is shown to more people than a payload.
        let mut text = error.to_string();
        if let Some((found, expected)) = text
            .find(['"', '`'])
            .zip(text.rfind(", expected "))
            .filter(|(found, expected)| found < expected)
        {
            text.replace_range(text[..found].trim_end().len()..expected, "");
        }
        let name = std::any::type_name::<T>();
        JobError::permanent(format_args!(
            "the {what} does not fit: {text} (read as {name})"
        ))
    })
}

impl fmt::Debug for RunContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunContext")
            .field("job", &self.job())
            .field("run", &self.run_id())
            .field("due", &self.due())
            .finish_non_exhaustive()
    }
}
