//! What a node has for running jobs: handlers, lanes, middleware and stores for locks.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::Lane;
use crate::client::Policies;
use crate::job::{Record, Route, Spec, task};
use crate::limits::check_name;
use crate::node::declaration::{Declaration, Handler, Origin};
use crate::node::locking::Locking;
use crate::node::runner::Middleware;
use crate::{Error, Job, JobError, Result};

pub(crate) struct Named {
    pub(crate) handler: Handler,
    /// It runs only payloads that this node declares.
    pub(crate) restricted: bool,
    pub(crate) resumable: bool,
}

pub(crate) struct Catalog {
    pub(crate) handlers: BTreeMap<String, Named>,
    /// Of each handler that takes tasks.
    pub(crate) policies: Policies,
    pub(crate) lanes: BTreeMap<String, Lane>,
    pub(crate) middleware: Vec<Middleware>,
    pub(crate) locking: Locking,
}

pub(crate) fn unknown<T>(what: &str, name: &str, known: &BTreeMap<String, T>) -> String {
    let known: Vec<&String> = known.keys().filter(|name| *name != task::TRIGGER).collect();
    format!("there is no {what} {name:?}; this node has {known:?}")
}

impl Catalog {
    pub(crate) fn validate(&self) -> Result<()> {
        (self.handlers.keys()).try_for_each(|name| check_name("handler", name))?;
        for policy in self.policies.values().filter(|policy| policy.is_limited()) {
            let shared = self.locking.refuse_unshared(Some("a limit"));
            shared.map_err(|error| error.about(format_args!("handler {:?}", policy.name)))?;
        }
        (self.lanes.values()).try_for_each(|lane| self.locking.admit_lane(lane))
    }

    /// With no `handler`, the job must name one.
    pub(crate) fn declaration(
        &self,
        mut job: Job,
        handler: Option<(Handler, Origin)>,
    ) -> Result<Declaration> {
        // It may have been read from the store.
        job.terms.undeclared = false;
        // Only if need be: a write to an option gives the job a copy of them all.
        if job.terms.overrides.is_some() {
            (job.terms.overrides, job.terms.edits) = (None, Vec::new());
        }
        job.validate()?;
        self.locking.admit(&mut job)?;
        let fault = |fault| Error::invalid(format_args!("job {:?}: {fault}", job.name()));
        let (handler, origin) = match (handler, job.handler_name()) {
            (Some(given), _) => given,
            (None, Some(name)) => (
                self.named(name).map_err(fault)?.handler.clone(),
                Origin::Named,
            ),
            (None, None) => return Err(fault("it names no handler".into())),
        };
        self.check_lane(&job).map_err(fault)?;
        job.terms.in_worker = handler.relay().is_some();
        Ok(Declaration {
            spec: Spec::new(job),
            handler,
            origin,
        })
    }

    fn named(&self, name: &str) -> Result<&Named, String> {
        (self.handlers.get(name)).ok_or_else(|| unknown("handler", name, &self.handlers))
    }

    pub(crate) fn restricts(&self, job: &Job) -> bool {
        let named = job.handler_name().and_then(|name| self.handlers.get(name));
        named.is_some_and(|named| named.restricted)
    }

    pub(crate) fn resumes(&self, job: &Job) -> bool {
        let named = job.handler_name().and_then(|name| self.handlers.get(name));
        named.is_some_and(|named| named.resumable)
    }

    fn check_lane(&self, job: &Job) -> Result<(), String> {
        let missing = job
            .terms
            .lane
            .as_ref()
            .filter(|lane| !self.lanes.contains_key(*lane));
        missing.map_or(Ok(()), |lane| Err(unknown("lane", lane, &self.lanes)))
    }

    /// The routes of the jobs that clients put, and that this node can run.
    pub(crate) fn open_routes(&self) -> impl Iterator<Item = Route> {
        let open = self.handlers.iter().filter(|(_, named)| !named.restricted);
        open.map(|(name, _)| Spec::route_of_handler(name))
    }

    /// What a run of the record is on this node. If it cannot be what a client
    /// asked for, it is a run that fails with the reason.
    pub(crate) fn assignment(
        &self,
        record: &Record,
        ours: Option<&Declaration>,
    ) -> (Arc<Spec>, Handler) {
        let terms = record.terms();
        let (spec, handler) = match ours {
            Some(ours) if !terms.undeclared && terms.overrides.is_none() => {
                (ours.spec.clone(), Ok(ours.handler.clone()))
            }
            Some(ours) if !terms.undeclared => self.edited(record, ours),
            _ => (record.spec().clone(), self.open(terms.handler.as_deref())),
        };
        let handler = self.check_lane(&record.spec().job).and(handler);
        let failing = |fault: String| {
            Handler::new(move |_| std::future::ready(Err(JobError::permanent(&fault))))
        };
        (spec, handler.unwrap_or_else(failing))
    }

    /// What the edit left alone is as this node declares it.
    fn edited(&self, record: &Record, ours: &Declaration) -> (Arc<Spec>, Result<Handler, String>) {
        let (mut job, declared) = (record.spec().job.clone(), ours.spec.terms());
        if record.spec().route != ours.spec.route {
            job = Spec::with_edits(&ours.spec, record.spec().edits())
                .job
                .clone();
        }
        let terms = &mut job.terms;
        if terms.event == declared.event {
            terms.event.clone_from(&declared.event);
        }
        let same_work = terms.payload == declared.payload || ours.origin != Origin::Named;
        let handler = match terms.handler == declared.handler && same_work {
            true => Ok(ours.handler.clone()),
            false => self.open(terms.handler.as_deref()),
        };
        (Spec::new(job), handler)
    }

    fn open(&self, name: Option<&str>) -> Result<Handler, String> {
        let name = name.ok_or("the job names no handler")?;
        let named = self.named(name)?;
        match named.restricted {
            true => Err(format!(
                "handler {name:?} runs only what this node declares, and the job was changed at run time; reset that key or the job, or start the node without that restriction (for `serve`, with --allow-commands)"
            )),
            false => Ok(named.handler.clone()),
        }
    }
}
