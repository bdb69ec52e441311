use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::declaration::{Declaration, Handler, Handlers, Origin, check_distinct};
use super::locking::Locking;
use super::settings::Settings;
use crate::limits::check_name;
use crate::{Job, JobError, Result, RunContext, Scheduler, Store};

/// The jobs and settings of a [`Scheduler`] that has not started.
#[must_use]
pub struct SchedulerBuilder {
    store: Store,
    locks: Option<Store>,
    settings: Settings,
    handlers: Handlers,
    jobs: Vec<(Job, Option<Handler>)>,
}

impl SchedulerBuilder {
    pub(super) fn new(store: Store) -> Self {
        Self {
            store,
            locks: None,
            settings: Settings::new(),
            handlers: Handlers::default(),
            jobs: Vec::new(),
        }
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
        let handler = Handler::Blocking(Arc::new(handler));
        self.jobs.push((job, Some(handler)));
        self
    }

    /// Registers async code for the jobs that [name](Job::handler) it. A later
    /// handler of the same name takes its place.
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
        let handler = Handler::Blocking(Arc::new(handler));
        self.handlers.insert(name.into(), handler);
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

    /// How long this node may be silent before its runs are stopped and given
    /// up as lost. Default: 60 s; at least 500 ms. A memory store needs none.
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

    /// How long finished runs are kept. The shortest among a namespace's nodes
    /// applies. Default: 30 days.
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
    /// jobs are stored. If anything is invalid, nothing is stored.
    pub async fn start(self) -> Result<Scheduler> {
        self.settings.validate()?;
        for name in self.handlers.keys() {
            check_name("handler", name)?;
        }
        let (locking, store) = Locking::new(self.store, self.locks, self.settings.lease)?;
        let declarations = self.jobs.into_iter().map(|(job, handler)| match handler {
            Some(handler) => Declaration::new(job, handler, Origin::Built, &locking),
            None => Declaration::named(job, &self.handlers, &locking),
        });
        let declarations = declarations.collect::<Result<Vec<_>>>()?;
        check_distinct(&declarations)?;
        Scheduler::start(store, self.settings, locking, self.handlers, declarations).await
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
