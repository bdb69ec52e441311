//! Which retention a node applies to which job. Pure.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::Name;
use crate::job::{Route, Spec};
use crate::store::{Flags, Head};

/// A node's retention, and what tells the jobs that it can run.
pub(crate) struct Scope {
    pub(crate) retention: Duration,
    pub(crate) node: Name,
    pub(crate) labels: Vec<String>,
    pub(crate) declared: FxHashMap<Name, Route>,
    /// Of the handlers that run what clients put.
    pub(crate) open_routes: Vec<Route>,
}

/// What a job's head says about its history.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// It is not this node's to shorten.
    Leave,
    KeepFor(Duration),
    /// Only the spec can tell.
    ReadSpec,
}

impl Scope {
    pub(super) fn judge_head(&self, name: &str, head: &Head) -> Verdict {
        let (route, _) = Spec::split_route(head.route);
        if head.flags.contains(Flags::OwnRetention) {
            Verdict::ReadSpec
        } else if head.is_tombstone() || !self.serves(name, route) {
            Verdict::Leave
        } else if head.flags.contains(Flags::Narrowed) {
            Verdict::ReadSpec
        } else {
            Verdict::KeepFor(self.retention)
        }
    }

    /// How long the job's runs are kept, if this node has a say in that.
    pub(super) fn judge_spec(&self, spec: &Spec) -> Option<Duration> {
        let terms = spec.terms();
        let can_run =
            self.serves(&terms.name, spec.route) && terms.may_run_on(&self.node, &self.labels);
        terms.retention.or(can_run.then_some(self.retention))
    }

    /// The name alone is not enough. Another declaration of it may be another
    /// application's, or about to give way to ours, which has a retention of its own.
    fn serves(&self, name: &str, route: Route) -> bool {
        self.declared.get(name) == Some(&route) || self.open_routes.contains(&route)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Record;
    use crate::store::Flags;
    use crate::{Job, Schedule};

    const NODES: Duration = Duration::from_secs(10);
    const OWN: Duration = Duration::from_secs(99);

    fn job(name: &str) -> Job {
        Job::new(name, Schedule::on_demand())
    }

    fn scope() -> Scope {
        Scope {
            retention: NODES,
            node: "here".into(),
            labels: vec!["zone=a".into()],
            declared: [("ours".into(), Spec::new(job("ours")).route)]
                .into_iter()
                .collect(),
            open_routes: vec![Spec::route_of_handler("work")],
        }
    }

    /// What the head says, and what the spec does.
    fn judged(spec: std::sync::Arc<Spec>) -> (Verdict, Option<Duration>) {
        let head = Head {
            version: 1,
            wake: None,
            route: spec.head_route(),
            flags: Flags::of(&Record::new(spec.clone(), jiff::Timestamp::UNIX_EPOCH)),
        };
        (
            scope().judge_head(&spec.terms().name, &head),
            scope().judge_spec(&spec),
        )
    }

    #[test]
    fn a_nodes_retention_is_for_the_jobs_that_it_can_run() {
        let put = |handler| Spec::edited(&job("put").handler(handler), None);
        for ours in [Spec::new(job("ours")), put("work")] {
            assert_eq!(judged(ours), (Verdict::KeepFor(NODES), Some(NODES)));
        }
        let redeclared = Spec::new(job("ours").payload(1));
        for other in [
            Spec::new(job("theirs").handler("work")),
            redeclared,
            put("other"),
        ] {
            assert_eq!(judged(other), (Verdict::Leave, None));
        }
    }

    #[test]
    fn a_job_that_is_placed_elsewhere_is_left_alone() {
        let put = |place| Spec::edited(&job("put").handler("work").on([place]), None);
        assert_eq!(judged(put("zone=a")), (Verdict::ReadSpec, Some(NODES)));
        assert_eq!(judged(put("zone=b")), (Verdict::ReadSpec, None));
    }

    #[test]
    fn a_jobs_own_retention_holds_on_every_node() {
        let edited = Spec::edited(&job("ours").retention(OWN), Some(&Spec::new(job("ours"))));
        for spec in [edited, Spec::new(job("theirs").retention(OWN))] {
            assert_eq!(judged(spec), (Verdict::ReadSpec, Some(OWN)));
        }
    }
}
