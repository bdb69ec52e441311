//! A job with its stored text, and the route by which nodes know it.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::{Job, Override, Terms, overrides};

/// The fingerprint of a declaration, or of the handler of a job that nobody
/// declares. Nodes publish theirs, so that each knows who can run a job
/// without reading its record.
///
/// It is even. A record's head adds 1 if only the record can tell which of
/// those nodes looks after it.
pub type Route = i64;

#[derive(Debug, PartialEq)]
pub struct Spec {
    pub job: Job,
    /// `None` for a closure that was added while running. There can be millions, whose text is seldom needed.
    json: Option<Arc<str>>,
    pub route: Route,
}

fn fingerprint(text: &str) -> Route {
    xxh3_64(text.as_bytes()) as Route & !1
}

fn encode(job: &Job) -> Arc<str> {
    (serde_json::to_string(&job.terms).expect("a job's maps have text keys")).into()
}

impl Spec {
    pub fn new(job: Job) -> Arc<Self> {
        let json = encode(&job);
        let mut spec = Self::assemble(job, json);
        spec.json.take_if(|_| spec.job.terms.forget_after.is_some());
        Arc::new(spec)
    }

    pub fn parse(json: Arc<str>) -> serde_json::Result<Arc<Self>> {
        let job = Job::from_terms(serde_json::from_str(&json)?);
        Ok(Arc::new(Self::assemble(job, json)))
    }

    fn assemble(job: Job, json: Arc<str>) -> Self {
        let terms = &job.terms;
        let route = match &terms.handler {
            Some(handler) if terms.undeclared => Self::route_of_handler(handler),
            _ => fingerprint(terms.overrides.as_ref().unwrap_or(&json)),
        };
        let json = Some(json);
        Self { job, json, route }
    }

    pub fn route_of_handler(name: &str) -> Route {
        fingerprint(&format!("handler {name}"))
    }

    /// Shared by all declarations of this name that run at a node's start.
    pub fn route_of_start(name: &str) -> Route {
        fingerprint(&format!("start {name}"))
    }

    /// As it is stored.
    pub fn json(&self) -> Arc<str> {
        self.json.clone().unwrap_or_else(|| encode(&self.job))
    }

    pub fn terms(&self) -> &Terms {
        &self.job.terms
    }

    pub fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || (self.route == other.route && self.json() == other.json())
    }

    /// Whether its owner depends on more than its name and route.
    pub fn is_placed(&self) -> bool {
        let terms = self.terms();
        terms.fans_out() || terms.lane.is_some() || !terms.on.is_empty()
    }

    pub fn head_route(&self) -> Route {
        self.route | Route::from(self.is_placed())
    }

    /// The route in a head, and whether the job is placed.
    pub fn split_route(head: Route) -> (Route, bool) {
        (head & !1, head & 1 == 1)
    }

    /// The declaration that an edit stands in for.
    pub fn overridden(&self) -> Option<Arc<Self>> {
        Self::parse(self.terms().overrides.clone()?).ok()
    }

    /// The keys that stand in for its declaration's.
    pub fn edits(&self) -> Vec<Override> {
        self.terms().edits.clone()
    }

    /// `declared`, with `edits` standing in for some of its keys.
    pub fn with_edits(declared: &Arc<Self>, mut edits: Vec<Override>) -> Arc<Self> {
        if edits.is_empty() {
            return declared.clone();
        }
        let base = declared.terms();
        let mut terms = overrides::apply(base, &mut edits);
        (terms.anchored, terms.forget_after) = (base.anchored, base.forget_after);
        terms.in_worker = base.in_worker;
        terms.renamed_parents = base.renamed_parents.clone();
        terms.overrides = Some(declared.json());
        terms.edits = edits;
        Self::new(Job::from_terms(terms))
    }

    /// What a client's `job` makes of the `stored` one: overrides of its declaration, if it has one.
    pub fn edited(job: &Job, stored: Option<&Arc<Self>>) -> Arc<Self> {
        let Some((stored, declared)) = stored.zip(stored.and_then(Self::declaration)) else {
            let mut terms = job.terms.settings();
            terms.undeclared = true;
            return Self::new(Job::from_terms(terms));
        };
        let old = (stored.terms(), stored.edits());
        Self::with_edits(
            &declared,
            overrides::after_edit(declared.terms(), old, &job.terms),
        )
    }

    /// As [`Terms::workers_handler`], without its edits.
    pub fn workers_handler(&self) -> Option<String> {
        let declared = self.overridden();
        declared
            .as_deref()
            .unwrap_or(self)
            .terms()
            .workers_handler()
            .map(String::from)
    }

    /// The declaration that this is, or stands in for.
    pub fn declaration(self: &Arc<Self>) -> Option<Arc<Self>> {
        let own = || (!self.terms().undeclared).then(|| self.clone());
        self.overridden().or_else(own)
    }
}
