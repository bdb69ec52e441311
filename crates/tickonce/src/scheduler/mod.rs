//! A node's handle: it starts the node and its alerts, and passes requests on to them.

mod builder;
#[cfg(feature = "macros")]
mod register;
#[cfg(test)]
mod tests;
mod trigger;

pub use builder::SchedulerBuilder;
#[cfg(feature = "macros")]
pub use register::StateOf;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{broadcast, mpsc, oneshot, watch};

use crate::Name;
#[cfg(feature = "alerts")]
use crate::alert::{Alert, Alerts, Rename};
use crate::job::link_renamed_parents;
use crate::limits::REASON_BYTES;
use crate::node::catalog::Catalog;
use crate::node::declaration::{self, Declaration, Handler, Origin};
use crate::node::settings::Settings;
use crate::node::{Command, JobEnd, Node, Receipt, Waiter, shut_down};
use crate::pulse::Pulse;
use crate::{Client, Job, JobError, Result, Run, RunContext, Store};

/// On a memory store, finished one-off jobs would otherwise pile up for the whole retention.
const LOCAL_MEMORY: Duration = Duration::from_secs(600);

/// One node: it runs its share of the jobs that it declares.
///
/// Clones share the node. Dropping the last one is like
/// [`shutdown_now`](Self::shutdown_now), without the wait.
#[derive(Clone)]
#[must_use = "the scheduler stops when it is dropped"]
pub struct Scheduler(Arc<Shared>);

struct Shared {
    store: Store,
    settings: Settings,
    catalog: Arc<Catalog>,
    commands: mpsc::UnboundedSender<Command>,
    ended: watch::Receiver<Option<Result<()>>>,
    #[cfg(feature = "alerts")]
    alerts: Alerts,
}

impl Scheduler {
    /// Begins a scheduler on `store`.
    pub fn builder(store: Store) -> SchedulerBuilder {
        SchedulerBuilder::new(store)
    }

    pub(super) async fn start(
        (store, pulse): (Store, Arc<Pulse>),
        settings: Settings,
        catalog: Arc<Catalog>,
        feed: broadcast::Sender<Run>,
        declarations: Vec<Declaration>,
        #[cfg(feature = "alerts")] first_alerts: Vec<Alert>,
    ) -> Result<Self> {
        // A worker's troubles are not this process's.
        if settings.worker.is_none() {
            store.pulses().add(&pulse);
        }
        // One that comes from another node has runs whose leases cannot wait.
        let awaits_jobs = settings.is_starting();
        let renamed = declarations
            .iter()
            .filter(|one| one.spec.terms().renamed_from.is_some());
        let renamed: Vec<Name> = renamed.map(|one| one.name().clone()).collect();
        // Before the node, so that they see its first run.
        #[cfg(feature = "alerts")]
        let alerts = Alerts::new(
            store.tied_to(&pulse),
            settings.node.clone(),
            settings.lease,
            &feed,
        );
        #[cfg(feature = "alerts")]
        {
            alerts.follow(renames(&declarations));
            alerts.replace(first_alerts);
            let names = declarations.iter().map(|one| one.spec.terms());
            let names = names.flat_map(|job| job.renamed_from.iter().chain([&job.name]));
            let handlers = catalog.handlers.keys().map(String::as_str);
            let doubts = alerts.doubts(names.map(|name| &**name).chain(handlers));
            alerts.warn_of_unknown_jobs(doubts).await.ok();
        }
        let (commands, inbox) = mpsc::unbounded_channel();
        let (receipt, stored) = Receipt::new();
        let node = Node::join(
            (&store, pulse),
            settings.clone(),
            catalog.clone(),
            feed,
            declarations,
            receipt,
            inbox,
        )
        .await?;
        let (end, ended) = watch::channel(None);
        let run = async move { end.send_replace(Some(node.run().await)) };
        tokio::spawn(crate::host::task(run));
        let scheduler = Self(Arc::new(Shared {
            store,
            settings,
            catalog,
            commands,
            ended,
            #[cfg(feature = "alerts")]
            alerts,
        }));
        if !awaits_jobs {
            return Ok(scheduler);
        }
        if let Err(error) = stored.await {
            scheduler.shutdown_now().await.ok();
            return Err(error);
        }
        // So that they are there to be used on return, if they can be. The node goes on trying.
        let client = Client::new(scheduler.store().clone());
        for name in renamed {
            client.take_over(&name, false).await.ok();
        }
        Ok(scheduler)
    }

    /// Where this node's jobs and runs are: the store that it was given or,
    /// if that holds locks only, one in its own memory.
    pub fn store(&self) -> &Store {
        &self.0.store
    }

    /// Declares one more job, and returns once it is stored.
    ///
    /// Nodes that add the same job share its firings. A one-shot is remembered
    /// for the retention after it has run (on a memory store, for at most ten
    /// minutes); adding an equal one in that time gives the same outcome and
    /// runs nothing, while one with another payload or time runs. A job that no node has any more is forgotten too, once it
    /// has been overdue for that long.
    ///
    /// Fails with [`Conflict`](crate::ErrorKind::Conflict) if this scheduler has a job
    /// of that name, and with [`Shutdown`](crate::ErrorKind::Shutdown) after a shutdown.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickonce::{Job, RunState, Schedule, Scheduler, Store};
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> tickonce::Result<()> {
    /// let scheduler = Scheduler::builder(Store::memory()).start().await?;
    /// let tomorrow = Schedule::once_after(Duration::from_secs(86_400));
    /// let reminder = scheduler.add(Job::new("remind", tomorrow), |_| async { Ok(()) }).await?;
    /// let run = reminder.outcome().await?;
    /// assert_eq!(run.map(|run| run.state()), Some(RunState::Succeeded));
    /// # Ok(()) }
    /// ```
    pub async fn add<H, F>(&self, job: Job, handler: H) -> Result<JobHandle>
    where
        H: Fn(RunContext) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), JobError>> + Send + 'static,
    {
        self.add_handler(job, Handler::new(handler)).await
    }

    /// Like [`add`](Self::add), for code that blocks its thread.
    pub async fn add_blocking<H>(&self, job: Job, handler: H) -> Result<JobHandle>
    where
        H: Fn(RunContext) -> Result<(), JobError> + Send + Sync + 'static,
    {
        let handler = Handler::blocking(handler);
        self.add_handler(job, handler).await
    }

    async fn add_handler(&self, mut job: Job, handler: Handler) -> Result<JobHandle> {
        let Shared {
            store, settings, ..
        } = &*self.0;
        job.terms.forget_after = Some(match store.capabilities().is_private {
            true => settings.retention.min(LOCAL_MEMORY),
            false => settings.retention,
        });
        let end = JobEnd::default();
        let origin = Origin::Added(Waiter(end.clone()));
        let declaration = (self.0.catalog).declaration(job, Some((handler, origin)))?;
        declaration::prepare(store, std::slice::from_ref(&declaration)).await?;
        let name = declaration.name().clone();
        let (receipt, stored) = Receipt::new();
        self.send(Command::Add(declaration, receipt))?;
        stored.await?;
        Ok(JobHandle {
            name,
            end,
            commands: self.0.commands.downgrade(),
        })
    }

    /// Replaces the jobs that were given to [`SchedulerBuilder::declare`], all
    /// or none. It needs the store only for subscribers, and for parents
    /// that are not among them.
    ///
    /// Unchanged jobs and running runs are not disturbed. A changed job's new
    /// schedule is stored once no live node declares the old one. A job that is
    /// left out is [retired](crate::JobStatus::is_retired) once no live node declares it.
    pub async fn redeclare(&self, jobs: impl IntoIterator<Item = Job>) -> Result<()> {
        let mut jobs: Vec<Job> = jobs.into_iter().collect();
        link_renamed_parents(&mut jobs);
        let named = |job| self.0.catalog.declaration(job, None);
        let declarations = jobs.into_iter().map(named).collect::<Result<Vec<_>>>()?;
        declaration::prepare(&self.0.store, &declarations).await?;
        let (receipt, taken) = Receipt::new();
        #[cfg(feature = "alerts")]
        self.0.alerts.follow(renames(&declarations));
        self.send(Command::Redeclare(declarations, receipt))?;
        taken.await
    }

    /// Says that this node was given new jobs, could not take them, and goes on with the old ones.
    /// That is a [trouble](crate::NodeTroubleKind::NotReloaded) until the next
    /// [`redeclare`](Self::redeclare) succeeds. The cause is stored and shown, so keep secrets out of it.
    pub fn note_refused_reload(&self, cause: impl fmt::Display) {
        let cause = cause.to_string();
        let cause = &cause[..cause.floor_char_boundary(REASON_BYTES)];
        // A scheduler that has stopped runs no old jobs either.
        self.send(Command::NoteRefusedReload(cause.into())).ok();
    }

    /// Replaces this node's [alerts](SchedulerBuilder::alert), all or none.
    ///
    /// Unchanged ones are not disturbed. One that keeps its name does not tell
    /// again what it has told.
    #[cfg(feature = "alerts")]
    pub async fn replace_alerts(&self, alerts: impl IntoIterator<Item = Alert>) -> Result<()> {
        let alerts: Vec<Alert> = alerts.into_iter().collect();
        (alerts.iter()).try_for_each(|alert| admit_alert(&self.0.catalog, alert))?;
        let is_running = self.0.alerts.replace(alerts);
        is_running.then_some(()).ok_or_else(shut_down)
    }

    /// Hands this node's jobs over at once, lets its runs finish for up to the
    /// [drain](SchedulerBuilder::drain), stops the rest, and leaves the cluster.
    /// Those are [interrupted](crate::RunState::Interrupted), and use their remaining attempts elsewhere.
    ///
    /// At worst it takes the drain, the longest [grace](crate::Job::grace), and 9 s for a
    /// store and alerts that do not answer: 37 s by default. Let the process have 40 s.
    ///
    /// Fails if the store could not be told how some run ended; another node
    /// will record that run as lost.
    pub async fn shutdown(&self) -> Result<()> {
        self.stop_after(self.0.settings.drain).await
    }

    /// Like [`shutdown`](Self::shutdown), but tells the runs to stop now. It
    /// also cuts short a shutdown that is under way.
    pub async fn shutdown_now(&self) -> Result<()> {
        self.stop_after(Duration::ZERO).await
    }

    async fn stop_after(&self, drain: Duration) -> Result<()> {
        // An error means that it has already stopped.
        self.send(Command::Shutdown(drain)).ok();
        let ended = settled(&self.0.ended).await;
        #[cfg(feature = "alerts")]
        self.0.alerts.stop().await;
        ended?
    }

    fn send(&self, command: Command) -> Result<()> {
        self.0.commands.send(command).map_err(|_| shut_down())
    }
}

/// A job that was [added](Scheduler::add) while running. Dropping this leaves the job alone.
#[derive(Clone)]
pub struct JobHandle {
    name: Name,
    end: JobEnd,
    commands: mpsc::WeakUnboundedSender<Command>,
}

impl JobHandle {
    /// The job's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Waits until the job is over, because its schedule has ended or it was
    /// cancelled, and gives its last run: `None` if it never had one.
    ///
    /// Fails with [`Shutdown`](crate::ErrorKind::Shutdown) if the scheduler stops first.
    pub async fn outcome(&self) -> Result<Option<Run>> {
        self.end.wait().await
    }

    /// Ends the job and lets a run that has started finish. Once this returns,
    /// this node starts no other. Other nodes that have added the job keep it.
    pub async fn cancel(&self) {
        self.withdraw(false).await;
    }

    /// Like [`cancel`](Self::cancel), and tells this node's runs of the job to stop.
    pub async fn interrupt(&self) {
        self.withdraw(true).await;
    }

    async fn withdraw(&self, interrupt: bool) {
        let (done, withdrawn) = oneshot::channel();
        let command = Command::Withdraw {
            name: self.name.clone(),
            end: self.end.clone(),
            interrupt,
            done,
        };
        // A scheduler that has stopped starts nothing either.
        if (self.commands.upgrade()).is_some_and(|commands| commands.send(command).is_ok()) {
            withdrawn.await.ok();
        }
    }
}

#[cfg(feature = "alerts")]
fn admit_alert(catalog: &Catalog, alert: &Alert) -> Result<()> {
    alert.validate()?;
    // On a store of locks, each node sees only its own share of the successes.
    let policy = (alert.wants(crate::alert::Kind::NoSuccess)).then_some("no_success");
    (catalog.locking.refuse_unshared(policy)).map_err(|error| alert.name_in(error))
}

#[cfg(feature = "alerts")]
fn renames(declarations: &[Declaration]) -> Vec<Rename> {
    let rename = |one: &Declaration| {
        Some(Rename {
            from: one.spec.terms().renamed_from.clone()?,
            to: one.name().clone(),
        })
    };
    declarations.iter().filter_map(rename).collect()
}

async fn settled<T: Clone>(value: &watch::Receiver<Option<T>>) -> Result<T> {
    let mut value = value.clone();
    let settled = value.wait_for(Option::is_some).await.ok();
    settled
        .and_then(|value| value.clone())
        .ok_or_else(shut_down)
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler")
            .field("node", &self.0.settings.node)
            .field("store", &self.0.store)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for JobHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobHandle").field(&self.name).finish()
    }
}
