//! The job record: the only unit of consistency.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::clock_step::Ledger;
use super::definition::Terms;
use super::{Entry, Job, Overlap, Run, is_default, later};

/// While a fast job is blocked, its skipped firings are written this often, as one span.
pub(super) const SKIP_INTERVAL: Duration = Duration::from_secs(1);

/// The fingerprint of a declaration. Nodes publish theirs, so that each knows
/// who can run a job without reading its record.
pub(crate) type Route = i64;

/// A job with its stored text.
#[derive(Debug, PartialEq)]
pub(crate) struct Spec {
    pub(crate) job: Job,
    pub(crate) json: Arc<str>,
    pub(crate) route: Route,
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
        let route = xxh3_64(json.as_bytes()) as Route;
        Arc::new(Self { job, json, route })
    }

    pub(crate) fn terms(&self) -> &Terms {
        &self.job.terms
    }
}

/// The part of a record that changes with every firing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    /// The next due time. `None` when the schedule has ended, or a fixed delay is running.
    pub(crate) cursor: Option<Timestamp>,
    pub(super) ledger: Ledger,
    /// Runs that are not final, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) live: Vec<Entry>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) last: Option<Entry>,
    /// The last ones issued.
    pub(super) sequence: i64,
    pub(crate) token: u64,
    /// Nobody could run the job when it fell due; it is not looked at before this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) parked: Option<Timestamp>,
    /// The record goes as soon as it has no live run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) removed: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) spec: Arc<Spec>,
    pub(crate) state: State,
}

impl Record {
    pub(crate) fn new(spec: Arc<Spec>, now: Timestamp) -> Self {
        let state = State {
            cursor: spec.terms().first(now),
            ledger: Ledger::new(spec.job.schedule(), now),
            live: Vec::new(),
            last: None,
            sequence: 0,
            token: 0,
            parked: None,
            removed: false,
        };
        Self { spec, state }
    }

    pub(crate) fn terms(&self) -> &Terms {
        self.spec.terms()
    }

    pub(crate) fn last(&self) -> Option<Run> {
        Some(Run {
            job: self.terms().name.clone(),
            entry: self.state.last.clone()?,
        })
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &Entry> {
        self.state.live.iter().filter(|run| !run.is_pending())
    }

    pub(crate) fn claimed(&self, token: u64) -> Option<&Entry> {
        self.running().find(|run| run.token == Some(token))
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.running().next().is_some()
    }

    /// Whether the job will never run again as it stands.
    pub(crate) fn is_done(&self) -> bool {
        self.state.cursor.is_none() && self.state.live.is_empty()
    }

    /// Whether a firing would meet the overlap policy.
    pub(super) fn is_blocked(&self) -> bool {
        self.terms().overlap != Overlap::Allow && !self.state.live.is_empty()
    }

    /// The place in `live` of the run that may start now.
    pub(super) fn startable(&self) -> Option<usize> {
        let may_start = |run: &Entry| match self.terms().overlap {
            Overlap::Allow => !run.catching_up || !self.running().any(|other| other.catching_up),
            _ => !self.is_busy(),
        };
        let mut live = self.state.live.iter();
        live.position(|run| run.is_pending() && may_start(run))
    }

    /// When the next firing is to be started, queued or skipped.
    pub(crate) fn next_firing(&self) -> Option<Timestamp> {
        let terms = self.terms();
        let cursor = self.state.cursor?;
        let only_skips = self.is_blocked() && terms.overlap != Overlap::Replace;
        Some(match terms.schedule.period() {
            Some(period) if only_skips => later(cursor, SKIP_INTERVAL.saturating_sub(period)),
            _ => cursor,
        })
    }

    /// When a node that can run the job next has something to do for it.
    pub(crate) fn next_action(&self) -> Option<Timestamp> {
        // Not the run's due time: it is ready even if the store's clock has stepped back.
        let waiting = self.startable().map(|_| Timestamp::UNIX_EPOCH);
        waiting.or_else(|| self.next_firing())
    }

    /// When the record of a finished one-off job is to be deleted.
    pub(crate) fn expiry(&self) -> Option<Timestamp> {
        let keep = self.terms().forget_after.filter(|_| self.is_done())?;
        let ended = self.state.last.as_ref().and_then(|run| run.finished);
        Some(later(ended.unwrap_or(self.state.ledger.settled), keep))
    }

    /// Whether a job that was added at run time has been overdue for as long as
    /// it would be kept once done. Its closure went with the nodes that added it.
    pub(super) fn is_abandoned(&self, now: Timestamp) -> bool {
        let due = self.state.cursor.unwrap_or(self.state.ledger.settled);
        (self.terms().forget_after).is_some_and(|keep| later(due, keep) <= now)
    }

    /// The time from which polls show the record. A busy record's is in the
    /// past, so that every node can watch over its runs.
    pub(crate) fn wake(&self) -> Option<Timestamp> {
        let action = self.state.parked.or_else(|| self.next_action());
        let started = self.running().filter_map(|run| run.started);
        started.chain(action).chain(self.expiry()).min()
    }
}
