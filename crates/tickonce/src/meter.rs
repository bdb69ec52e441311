//! What this process counts and times. The names are part of the public surface.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use rustc_hash::FxHashSet;

use crate::job::{Entry, Terms, task, trouble_of};
use crate::{RunState, TroubleKind, locked};

/// The most jobs that have a label of their own.
pub(crate) const LABELLED_JOBS: usize = 500;

/// Not `job`, which Prometheus gives to every target.
pub(crate) const JOB: &str = "job_name";

const RUN_SECONDS: [f64; 10] = [0.01, 0.1, 1., 5., 15., 60., 300., 900., 3600., 21600.];
const SHORT_SECONDS: [f64; 11] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1., 2.5, 10., 60.,
];

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) static METER: LazyLock<Meter> = LazyLock::new(Meter::new);

pub(crate) struct Meter {
    pub(crate) registry: Registry,
    runs: Family<Labels<2>, Counter>,
    skips: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram, fn() -> Histogram>,
    /// The jobs with a label of their own.
    labelled: Mutex<FxHashSet<Arc<str>>>,
    lateness: Histogram,
    renewals: Family<[(&'static str, &'static str); 1], Counter>,
    store_calls: Histogram,
    store_errors: Counter,
}

impl Meter {
    fn new() -> Self {
        let mut meter = Self {
            registry: Registry::with_prefix("tickonce"),
            runs: Family::default(),
            skips: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(RUN_SECONDS)),
            labelled: Mutex::default(),
            lateness: Histogram::new(SHORT_SECONDS),
            renewals: Family::default(),
            store_calls: Histogram::new(SHORT_SECONDS),
            store_errors: Counter::default(),
        };
        let all = &mut meter.registry;
        all.register("runs", "Runs that ended, by state", meter.runs.clone());
        all.register(
            "skipped_firings",
            "Firings that did not run, by cause",
            meter.skips.clone(),
        );
        all.register(
            "run_duration_seconds",
            "From start to end",
            meter.durations.clone(),
        );
        all.register(
            "run_lateness_seconds",
            "From due to start",
            meter.lateness.clone(),
        );
        all.register(
            "lease_renewals",
            "Renewals, by result",
            meter.renewals.clone(),
        );
        all.register(
            "store_call_seconds",
            "Calls to stores",
            meter.store_calls.clone(),
        );
        all.register(
            "store_errors",
            "Calls to stores that failed",
            meter.store_errors.clone(),
        );
        meter
    }

    /// Empty for one-off jobs and for those past the limit, so that the series are bounded.
    fn label(&self, job: &Terms) -> (&'static str, String) {
        let mut labelled = locked(&self.labelled);
        let name = task::label(&job.name);
        if job.is_lasting() && labelled.len() < LABELLED_JOBS && !labelled.contains(name) {
            labelled.insert(name.into());
        }
        let name = labelled.contains(name).then_some(name);
        (JOB, name.unwrap_or_default().to_owned())
    }

    /// A run has been stored in a new state.
    pub(crate) fn run(&self, job: &Terms, run: &Entry) {
        if let Some(started) = run.started().filter(|_| run.state() == RunState::Running) {
            // Backoff, jitter and backfills are late on purpose.
            if run.is_scheduled() || !run.catching_up {
                let late = started.duration_since(run.not_before().unwrap_or(run.due));
                self.lateness.observe(late.as_secs_f64().max(0.0));
            }
        }
        let Some(finished) = run.finished() else {
            return;
        };
        let job = self.label(job);
        if let Some(started) = run.started() {
            let took = finished.duration_since(started).as_secs_f64().max(0.0);
            let labels = std::array::from_ref(&job);
            self.durations.get_or_create(labels).observe(took);
        }
        if run.state() == RunState::Skipped {
            let cause = match trouble_of(run) {
                Some(TroubleKind::Missed) => "missed",
                Some(TroubleKind::Overlapped) => "overlapped",
                _ => "other",
            };
            let labels = [job.clone(), ("cause", cause.into())];
            (self.skips.get_or_create(&labels)).inc_by(run.span().map_or(1, |span| span.0));
        }
        let labels = [job, ("state", run.state().to_string())];
        self.runs.get_or_create(&labels).inc();
    }

    /// `renewed` is `None` if the store did not answer.
    pub(crate) fn renewals(&self, leases: usize, renewed: Option<&[bool]>) {
        let kept = renewed.map(|renewed| renewed.iter().filter(|kept| **kept).count());
        for (result, count) in [
            ("renewed", kept.unwrap_or(0)),
            ("lost", kept.map_or(0, |kept| leases - kept)),
            ("failed", kept.map_or(leases, |_| 0)),
        ] {
            (self.renewals.get_or_create(&[("result", result)])).inc_by(count as u64);
        }
    }

    pub(crate) fn store_call(&self, took: Duration, failed: bool) {
        self.store_calls.observe(took.as_secs_f64());
        self.store_errors.inc_by(failed.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Job, Schedule};

    #[test]
    fn jobs_past_the_limit_share_one_label_and_the_first_keep_theirs() {
        let meter = Meter::new();
        let label = |n: usize| {
            let job = Job::new(n.to_string(), Schedule::on_demand());
            meter.label(&job.terms).1
        };
        let labels: FxHashSet<String> = (0..2 * LABELLED_JOBS).map(label).collect();
        assert_eq!(labels.len(), LABELLED_JOBS + 1);
        assert_eq!((&*label(0), &*label(LABELLED_JOBS)), ("0", ""));
    }
}
