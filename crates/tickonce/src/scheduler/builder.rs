use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::broadcast;

use super::trigger;
#[cfg(feature = "alerts")]
use crate::alert::Alert;
use crate::client::Policies;
use crate::cluster::{feed, links};
use crate::job::{link_renamed_parents, task};
use crate::node::catalog::{Catalog, Named, unknown};
use crate::node::declaration::{self, Handler, Origin};
use crate::node::locking::Locking;
use crate::node::relay::Relay;
use crate::node::runner::Middleware;
use crate::node::settings::Settings;
use crate::pulse::Pulse;
use crate::{Error, Job, JobError, Lane, Next, Result, Run, RunContext, RunFeed, Scheduler, Store};

/// The jobs and settings of a [`Scheduler`] that has not started.
#[must_use]
pub struct SchedulerBuilder {
    store: Store,
    locks: Option<Store>,
    settings: Settings,
    handlers: BTreeMap<String, Handler>,
    task_policies: Vec<Job>,
    restricted: Vec<String>,
    resumable: Vec<String>,
    lanes: BTreeMap<String, Lane>,
    middleware: Vec<Middleware>,
    feed: broadcast::Sender<Run>,
    jobs: Vec<(Job, Option<Handler>)>,
    #[cfg(feature = "alerts")]
    alerts: Vec<Alert>,
    /// The first job that could not be made, kept for `start`.
    fault: Option<Error>,
}

impl SchedulerBuilder {
    pub(super) fn new(store: Store) -> Self {
        Self {
            store,
            locks: None,
            settings: Settings::new(),
            handlers: BTreeMap::from([(task::TRIGGER.into(), Handler::new(trigger::run))]),
            task_policies: vec![trigger::policy()],
            restricted: Vec::new(),
            resumable: Vec::new(),
            lanes: BTreeMap::new(),
            middleware: Vec::new(),
            feed: feed::channel(),
            jobs: Vec::new(),
            #[cfg(feature = "alerts")]
            alerts: Vec::new(),
            fault: None,
        }
    }

    #[cfg(feature = "macros")]
    pub(super) fn has_handler(&self, name: &str) -> bool {
        self.handlers.contains_key(name)
    }

    #[cfg(feature = "macros")]
    pub(super) fn refuse(mut self, fault: Error) -> Self {
        self.fault.get_or_insert(fault);
        self
    }

    /// Has the node stand for a worker, which has the code of these `jobs`, and of the handlers that have these `policies`.
    pub(crate) fn for_worker(
        mut self,
        relay: Arc<Relay>,
        jobs: Vec<Job>,
        policies: Vec<Job>,
    ) -> Self {
        let handler = Handler::in_worker(relay.clone());
        self.jobs
            .extend(jobs.into_iter().map(|job| (job, Some(handler.clone()))));
        self.handlers.extend(
            policies
                .iter()
                .map(|policy| (policy.name().into(), handler.clone())),
        );
        self.task_policies.extend(policies);
        (self.settings.lease, self.settings.worker) = (relay.session.lease, Some(relay));
        self
    }

    /// Declares a job with the async code that runs it. A job runs only on the
    /// nodes that declare it.
    pub fn job<H, F>(mut self, job: Job, handler: H) -> Self
    where
        H: Fn(RunContext) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), JobError>> + Send + 'static,
    {
        self.jobs.push((job, Some(Handler::new(handler))));
        self
    }

    /// Like [`job`](Self::job), for code that blocks its thread.
    pub fn blocking_job<H>(mut self, job: Job, handler: H) -> Self
    where
        H: Fn(RunContext) -> Result<(), JobError> + Send + Sync + 'static,
    {
        let handler = Handler::blocking(handler);
        self.jobs.push((job, Some(handler)));
        self
    }

    /// Registers async code for its [tasks](crate::Task), and for the jobs that [name](Job::handler) it, declared
    /// here or [put](crate::Client::put) by a client. A later handler of the same name takes its place.
    pub fn handler<H, F>(mut self, name: impl Into<String>, handler: H) -> Self
    where
        H: Fn(RunContext) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), JobError>> + Send + 'static,
    {
        self.handlers.insert(name.into(), Handler::new(handler));
        self
    }

    /// Like [`handler`](Self::handler), for code that blocks its thread.
    pub fn blocking_handler<H>(mut self, name: impl Into<String>, handler: H) -> Self
    where
        H: Fn(RunContext) -> Result<(), JobError> + Send + Sync + 'static,
    {
        let handler = Handler::blocking(handler);
        self.handlers.insert(name.into(), handler);
        self
    }

    /// Gives the [tasks](crate::Task) of the handler that has this job's name the job's `timeout`, `grace`,
    /// `carry_on`, `retry`, `hand_over`, `limit`, `rate_limit` and `output_mib`. Default: those of a job with no options.
    /// [`start`](Self::start) fails if there is no such handler, or the job has a schedule or another option.
    ///
    /// ```
    /// # use tickonce::{Job, Retry, Schedule, Scheduler, Store};
    /// let builder = Scheduler::builder(Store::memory())
    ///     .handler("remind", |_| async { Ok(()) })
    ///     .task_policy(Job::new("remind", Schedule::on_demand()).retry(Retry::attempts(5)));
    /// ```
    pub fn task_policy(mut self, policy: Job) -> Self {
        self.task_policies.push(policy);
        self
    }

    /// The policy of each handler that takes tasks.
    fn policies(&self) -> Result<Policies> {
        let takes_tasks =
            |name: &&String| task::check_handler(name).is_ok() && !self.restricted.contains(name);
        let plain = |name: &String| (name.as_str().into(), task::plain_policy(name).into());
        let mut policies: Policies = self
            .handlers
            .keys()
            .filter(takes_tasks)
            .map(plain)
            .collect();
        for job in &self.task_policies {
            let policy = task::policy(job)?;
            let missing =
                || Error::invalid(unknown("handler for tasks", job.name(), &self.handlers));
            *policies.get_mut(job.name()).ok_or_else(missing)? = policy;
        }
        Ok(policies)
    }

    /// Has the handler of this name run only the payloads that this node
    /// declares. Jobs that clients put are left to other nodes, and a run of a
    /// declared job whose payload a client has changed fails.
    /// [`start`](Self::start) fails if there is no such handler.
    pub fn restrict(mut self, handler: impl Into<String>) -> Self {
        self.restricted.push(handler.into());
        self
    }

    /// Says that the handler of this name only starts and watches work that
    /// goes on elsewhere. When its node shuts down, dies or loses the lease, a
    /// run is then not over: another node calls the handler again for the same
    /// run and attempt, with a higher token and an empty output. That is
    /// [`hand_over`](Job::hand_over), for every way in which a node can go.
    ///
    /// So the handler must note what it starts, say in a [checkpoint](RunContext::save_checkpoint),
    /// before it does, and leave the work alone when it is
    /// [handed over](RunContext::is_handed_over). It always has its grace, and may
    /// be called when it is already cancelled. `Ok` is a success even then, so one
    /// that stops short returns an error. A job with a lock, `carry_on` or
    /// `every_node` is not resumed. [`start`](Self::start) fails if there is no such handler.
    pub fn resumable(mut self, handler: impl Into<String>) -> Self {
        self.resumable.push(handler.into());
        self
    }

    /// Defines a lane. A later one of the same name takes its place. All nodes
    /// should define it alike.
    pub fn lane(mut self, lane: Lane) -> Self {
        self.lanes.insert(lane.name.clone(), lane);
        self
    }

    /// Adds an [alert](crate::alert). A later one of the same name takes its
    /// place. Nodes that have alerts of one name send each notice once between them.
    #[cfg(feature = "alerts")]
    pub fn alert(mut self, alert: Alert) -> Self {
        self.alerts.push(alert);
        self
    }

    /// Puts middleware around every run. The first given is the outermost.
    ///
    /// ```
    /// # use tickonce::{Scheduler, Store};
    /// let builder = Scheduler::builder(Store::memory()).wrap(|cx, next| async move {
    ///     let began = std::time::Instant::now();
    ///     let result = next.run(cx.clone()).await;
    ///     cx.write(format!("took {:?}\n", began.elapsed()));
    ///     result
    /// });
    /// ```
    pub fn wrap<M, F>(mut self, middleware: M) -> Self
    where
        M: Fn(RunContext, Next) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), JobError>> + Send + 'static,
    {
        (self.middleware).push(Box::new(move |cx, next| Box::pin(middleware(cx, next))));
        self
    }

    /// A feed of the runs that this node will store, from the very first.
    pub fn feed(&self) -> RunFeed {
        RunFeed::new(&self.feed)
    }

    /// Gives the node a label, by which jobs can be [placed](Job::on) as `KEY=VALUE`.
    pub fn label(mut self, key: impl fmt::Display, value: impl fmt::Display) -> Self {
        self.settings.labels.push(format!("{key}={value}"));
        self
    }

    /// Declares a job that names its [handler](Self::handler).
    pub fn declare(mut self, job: Job) -> Self {
        self.jobs.push((job, None));
        self
    }

    /// Where jobs' [locks](Job::lock) are. Default: the scheduler's store.
    pub fn locks(mut self, store: Store) -> Self {
        self.locks = Some(store);
        self
    }

    /// The name under which this node's runs are recorded. It need not be
    /// unique. Default: the host's name.
    pub fn node(mut self, name: impl AsRef<str>) -> Self {
        self.settings.node = name.as_ref().into();
        self
    }

    /// How long this node may be silent before others give its runs up as lost. It stops
    /// them a little earlier, as it does if job code blocks its loop for that long.
    /// Default: 60 s; at least 500 ms. A memory store needs none.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// The most runs at once on this node. Further jobs stay due until a
    /// worker is free, here or on another node. Default: 512.
    pub fn workers(mut self, workers: usize) -> Self {
        self.settings.workers = workers;
        self
    }

    /// How long the finished runs of the jobs that this node can run are kept:
    /// those that it declares, and those put for its handlers. Default: 30 days;
    /// at least 1 s.
    ///
    /// A job's own [retention](Job::retention) takes the place of this one. Of
    /// several nodes that can run a job, the shortest applies. The runs of a job
    /// that has been removed, or that no live node can run, are kept for the
    /// longest retention in use in the namespace.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.settings.retention = retention;
        self
    }

    /// How long [`Scheduler::shutdown`] lets runs go on before it stops them. Default: 25 s.
    pub fn drain(mut self, drain: Duration) -> Self {
        self.settings.drain = drain;
        self
    }

    /// Checks every job and setting, joins the cluster, and returns once the
    /// jobs are stored. If anything is [`Invalid`](crate::ErrorKind::Invalid), nothing is stored.
    pub async fn start(mut self) -> Result<Scheduler> {
        self.fault.take().map_or(Ok(()), Err)?;
        self.settings.validate()?;
        // A slip here would leave a handler open to every client.
        for name in self.restricted.iter().chain(&self.resumable) {
            if !self.handlers.contains_key(name) {
                return Err(Error::invalid(unknown("handler", name, &self.handlers)));
            }
        }
        let policies = self.policies()?;
        self.store.check_fit_for_jobs().await?;
        let (mut locking, store) = Locking::new(self.store, self.locks, self.settings.lease)?;
        let pulse = Pulse::new(
            self.settings.node.clone(),
            store.host(),
            self.settings.lease,
        );
        locking.tie_to(&pulse);
        let named = |(name, handler)| {
            let restricted = self.restricted.contains(&name);
            let resumable = self.resumable.contains(&name);
            (
                name,
                Named {
                    handler,
                    restricted,
                    resumable,
                },
            )
        };
        let catalog = Catalog {
            handlers: self.handlers.into_iter().map(named).collect(),
            policies,
            lanes: self.lanes,
            middleware: self.middleware,
            locking,
        };
        catalog.validate()?;
        #[cfg(feature = "alerts")]
        (self.alerts.iter()).try_for_each(|alert| super::admit_alert(&catalog, alert))?;
        link_renamed_parents(self.jobs.iter_mut().map(|(job, _)| job));
        let declare = |(job, handler): (Job, Option<Handler>)| {
            catalog.declaration(job, handler.map(|handler| (handler, Origin::Built)))
        };
        let declarations = self
            .jobs
            .into_iter()
            .map(declare)
            .collect::<Result<Vec<_>>>()?;
        if self.settings.is_starting() {
            declaration::prepare(&store, &declarations).await?;
        } else {
            let terms = Vec::from_iter(declarations.iter().map(|one| one.spec.terms()));
            links::enter(&store, &terms).await?;
        }
        if let Some(firings) = catalog.locking.firings() {
            crate::node::last_firings::resume(firings, &store, &declarations).await?;
        }
        crate::cluster::retention::enter(&store, [self.settings.retention].into()).await?;
        Scheduler::start(
            (store, pulse),
            self.settings,
            Arc::new(catalog),
            self.feed,
            declarations,
            #[cfg(feature = "alerts")]
            self.alerts,
        )
        .await
    }
}

impl fmt::Debug for SchedulerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SchedulerBuilder")
            .field("store", &self.store)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
