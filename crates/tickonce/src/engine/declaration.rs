//! The jobs that this node declares, with the code that runs them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use rustc_hash::{FxHashMap, FxHashSet};

use super::locking::Locking;
use super::{Name, RunContext};
use crate::job::Spec;
use crate::{Error, ErrorKind, Job, JobError, Result};

type Ended = Result<(), JobError>;

#[derive(Clone)]
pub(super) enum Handler {
    Async(Arc<dyn Fn(RunContext) -> BoxFuture<'static, Ended> + Send + Sync>),
    Blocking(Arc<dyn Fn(RunContext) -> Ended + Send + Sync>),
}

impl Handler {
    pub(super) fn new<F>(handler: impl Fn(RunContext) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Ended> + Send + 'static,
    {
        Self::Async(Arc::new(move |cx| Box::pin(handler(cx))))
    }
}

pub(super) type Handlers = FxHashMap<String, Handler>;

/// How a declaration came, which decides how it goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    /// With its closure, at the start. It stays.
    Built,
    /// With a handler's name. It stays until the next `redeclare`.
    Named,
    /// While running, with this handle's id. It stays until cancelled or done.
    Added(u64),
}

#[derive(Clone)]
pub(super) struct Declaration {
    pub(super) spec: Arc<Spec>,
    pub(super) handler: Handler,
    pub(super) origin: Origin,
}

impl Declaration {
    pub(super) fn new(
        mut job: Job,
        handler: Handler,
        origin: Origin,
        locking: &Locking,
    ) -> Result<Self> {
        job.validate()?;
        locking.admit(&mut job)?;
        Ok(Self {
            spec: Spec::new(job),
            handler,
            origin,
        })
    }

    pub(super) fn named(job: Job, handlers: &Handlers, locking: &Locking) -> Result<Self> {
        let wanted = job.terms.handler.as_deref();
        if let Some(handler) = wanted.and_then(|name| handlers.get(name)) {
            return Self::new(job, handler.clone(), Origin::Named, locking);
        }
        let mut known: Vec<&String> = handlers.keys().collect();
        known.sort();
        let fault = wanted.map_or("it names no handler".into(), |name| {
            format!("there is no handler {name:?}")
        });
        Err(Error::invalid(format_args!(
            "job {:?}: {fault}; this node has {known:?}",
            job.name()
        )))
    }

    pub(super) fn name(&self) -> &Name {
        &self.spec.terms().name
    }
}

pub(super) fn check_distinct(declarations: &[Declaration]) -> Result<()> {
    let mut names = FxHashSet::default();
    match declarations.iter().find(|one| !names.insert(one.name())) {
        Some(twice) => Err(Error::invalid(format_args!(
            "job {:?} is declared twice",
            twice.name()
        ))),
        None => Ok(()),
    }
}

pub(super) fn name_taken(name: &str) -> Error {
    Error::new(
        ErrorKind::Conflict,
        format_args!("this scheduler already has a job {name:?}"),
    )
}
