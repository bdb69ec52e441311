//! A job with its stored text, and the route by which nodes know it.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::{Job, Terms};

/// The fingerprint of a declaration, or of the handler of a job that nobody
/// declares. Nodes publish theirs, so that each knows who can run a job
/// without reading its record.
///
/// It is even. A record's head adds 1 if only the record can tell which of
/// those nodes looks after it.
pub(crate) type Route = i64;

#[derive(Debug, PartialEq)]
pub(crate) struct Spec {
    pub(crate) job: Job,
    pub(crate) json: Arc<str>,
    pub(crate) route: Route,
}

fn fingerprint(text: &str) -> Route {
    xxh3_64(text.as_bytes()) as Route & !1
}

impl Spec {
    pub(crate) fn new(job: Job) -> Arc<Self> {
        let json = serde_json::to_string(&job.terms).expect("a job's maps have text keys");
        Self::assemble(job, json.into())
    }

    pub(crate) fn parse(json: Arc<str>) -> serde_json::Result<Arc<Self>> {
        let job = Job::from_terms(serde_json::from_str(&json)?);
        Ok(Self::assemble(job, json))
    }

    fn assemble(job: Job, json: Arc<str>) -> Arc<Self> {
        let terms = &job.terms;
        let route = match &terms.handler {
            Some(handler) if terms.undeclared => Self::route_of_handler(handler),
            _ => fingerprint(terms.overrides.as_ref().unwrap_or(&json)),
        };
        Arc::new(Self { job, json, route })
    }

    pub(crate) fn route_of_handler(name: &str) -> Route {
        fingerprint(&format!("handler {name}"))
    }

    /// Shared by all declarations of this name that run at a node's start.
    pub(crate) fn route_of_start(name: &str) -> Route {
        fingerprint(&format!("start {name}"))
    }

    pub(crate) fn terms(&self) -> &Terms {
        &self.job.terms
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.json == other.json
    }

    /// Whether its owner depends on more than its name and route.
    pub(crate) fn is_placed(&self) -> bool {
        let terms = self.terms();
        terms.fans_out() || terms.lane.is_some() || !terms.on.is_empty()
    }

    pub(crate) fn head_route(&self) -> Route {
        self.route | Route::from(self.is_placed())
    }

    /// The route in a head, and whether the job is placed.
    pub(crate) fn split_route(head: Route) -> (Route, bool) {
        (head & !1, head & 1 == 1)
    }

    /// The declaration that an edit stands in for.
    pub(crate) fn overridden(&self) -> Option<Arc<Self>> {
        Self::parse(self.terms().overrides.clone()?).ok()
    }

    /// `job` in the place of `declaration`, or on its own if there is none.
    pub(crate) fn edited(mut job: Job, declaration: Option<&Arc<Self>>) -> Arc<Self> {
        let terms = &mut job.terms;
        terms.forget_after = declaration.and_then(|declared| declared.terms().forget_after);
        (terms.undeclared, terms.overrides) = (declaration.is_none(), None);
        match declaration {
            Some(declared) if *terms == *declared.terms() => return declared.clone(),
            Some(declared) => terms.overrides = Some(declared.json.clone()),
            None => {}
        }
        Self::new(job)
    }

    /// The declaration that this is, or stands in for.
    pub(crate) fn declaration(self: &Arc<Self>) -> Option<Arc<Self>> {
        let own = || (!self.terms().undeclared).then(|| self.clone());
        self.overridden().or_else(own)
    }
}
