//! The jobs that this node declares, with the code that runs them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use rustc_hash::FxHashSet;

use crate::Name;
use crate::RunContext;
use crate::cluster::links;
use crate::job::Spec;
use crate::node::Waiter;
use crate::node::relay::Relay;
use crate::{Error, ErrorKind, JobError, Result, Store};

type Ended = Result<(), JobError>;

#[derive(Clone)]
pub(crate) enum Handler {
    Async(Arc<dyn Fn(RunContext) -> BoxFuture<'static, Ended> + Send + Sync>),
    /// Behind one thin pointer, so that the enum needs no word for its tag: a node can have millions.
    Apart(Arc<Apart>),
}

/// Code that a node can tell to stop, and cannot drop.
pub(crate) enum Apart {
    Blocking(Box<dyn Fn(RunContext) -> Ended + Send + Sync>),
    Worker(Arc<Relay>),
}

impl Handler {
    pub(crate) fn new<F>(handler: impl Fn(RunContext) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Ended> + Send + 'static,
    {
        Self::Async(Arc::new(move |cx| Box::pin(handler(cx))))
    }

    pub(crate) fn blocking(handler: impl Fn(RunContext) -> Ended + Send + Sync + 'static) -> Self {
        Self::Apart(Arc::new(Apart::Blocking(Box::new(handler))))
    }

    pub(crate) fn in_worker(relay: Arc<Relay>) -> Self {
        Self::Apart(Arc::new(Apart::Worker(relay)))
    }

    /// The way to the worker that has the code, if one does.
    pub(super) fn relay(&self) -> Option<&Arc<Relay>> {
        let Self::Apart(apart) = self else {
            return None;
        };
        match &**apart {
            Apart::Worker(relay) => Some(relay),
            Apart::Blocking(_) => None,
        }
    }
}

/// How a job was declared, which decides how long the declaration lasts.
#[derive(Debug, PartialEq)]
pub(crate) enum Origin {
    /// With its closure, at the start. It stays.
    Built,
    /// With a handler's name. It stays until the next `redeclare`.
    Named,
    /// While running. It stays until cancelled or done.
    Added(Waiter),
}

pub(crate) struct Declaration {
    pub(crate) spec: Arc<Spec>,
    pub(crate) handler: Handler,
    pub(crate) origin: Origin,
}

impl Declaration {
    pub(crate) fn name(&self) -> &Name {
        &self.spec.terms().name
    }

    /// Who waits for its end, if it was added while running.
    pub(crate) fn waiter(&self) -> Option<&Waiter> {
        match &self.origin {
            Origin::Added(waiter) => Some(waiter),
            Origin::Built | Origin::Named => None,
        }
    }

    pub(crate) fn runs_at_start(&self) -> bool {
        self.spec.job.schedule().is_at_start()
    }
}

crate::keyed_by_name!(Declaration);

/// Checks what takes more than one job to tell, and readies the store for them.
pub(crate) async fn prepare(store: &Store, declarations: &[Declaration]) -> Result<()> {
    let mut names = FxHashSet::default();
    if let Some(twice) = declarations.iter().find(|one| !names.insert(one.name())) {
        let name = twice.name();
        return Err(Error::invalid(format_args!(
            "job {name:?} is declared twice"
        )));
    }
    let jobs: Vec<_> = declarations.iter().map(|one| one.spec.terms()).collect();
    let mut former = FxHashSet::default();
    for (name, old) in jobs
        .iter()
        .filter_map(|job| Some((&job.name, job.renamed_from.as_ref()?)))
    {
        if names.contains(old) || !former.insert(old) {
            return Err(Error::invalid(format_args!(
                "job {name:?} is renamed from {old:?}, and another job here has or had that name; keep one of them"
            )));
        }
    }
    links::prepare(store, &jobs).await
}

pub(crate) fn name_taken(name: &str) -> Error {
    Error::new(
        ErrorKind::Conflict,
        format_args!("this scheduler already has a job {name:?}"),
    )
}
