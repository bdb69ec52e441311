//! What a job consists of, its defaults, and what makes it invalid.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Payload;
use crate::error::Fault;
use crate::keys::description::{CATCH_UP_LIMIT, GRACE, MISFIRE_AFTER, Options, Stored};
use crate::{Error, Result, Schedule, keys};

/// A job's settings, as the policy reads them. It dereferences to its options, as in `terms.timeout`.
///
/// Until one of those is set, it has nothing on the heap for them, and clones share them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Terms {
    pub name: Arc<str>,
    pub schedule: Schedule,
    /// Apart from the options, since jobs that differ only in this can share those.
    pub payload: Payload,
    /// A rate's due times are multiples of its period, so that nodes agree on
    /// them without a shared record.
    pub anchored: bool,
    /// For a closure that was added at run time: how long the record outlives its last firing.
    pub forget_after: Option<Duration>,
    /// It was put by a client, and runs on any node that has its handler.
    pub undeclared: bool,
    /// It was declared by a worker, and so belongs to whoever has its handler.
    pub in_worker: bool,
    pub(crate) options: Option<Arc<Options>>,
}

impl Deref for Terms {
    type Target = Options;

    fn deref(&self) -> &Options {
        static DEFAULTS: LazyLock<Options> = LazyLock::new(Options::default);
        self.options.as_deref().unwrap_or_else(|| &DEFAULTS)
    }
}

impl DerefMut for Terms {
    fn deref_mut(&mut self) -> &mut Options {
        Arc::make_mut(self.options.get_or_insert_default())
    }
}

impl PartialEq for Terms {
    fn eq(&self, other: &Self) -> bool {
        let origin = |terms: &Self| {
            (
                terms.anchored,
                terms.forget_after,
                terms.undeclared,
                terms.in_worker,
            )
        };
        (&self.name, &self.schedule, origin(self)) == (&other.name, &other.schedule, origin(other))
            && self.payload == other.payload
            && **self == **other
    }
}

impl Terms {
    pub(super) fn new(name: Arc<str>, schedule: Schedule) -> Self {
        Self {
            schedule: schedule.for_job(&name),
            name,
            payload: Payload::default(),
            anchored: false,
            forget_after: None,
            undeclared: false,
            in_worker: false,
            options: None,
        }
    }

    /// Without what says how the job came to be stored.
    pub fn settings(&self) -> Self {
        let mut terms = self.clone();
        (terms.anchored, terms.forget_after) = (false, None);
        (terms.undeclared, terms.in_worker) = (false, false);
        if self.overrides.is_some() || !self.edits.is_empty() || !self.renamed_parents.is_empty() {
            terms.overrides = None;
            terms.edits.clear();
            terms.renamed_parents.clear();
        }
        terms
    }

    /// Has what is equal in the two be in memory once. Not for jobs with an event filter, which cannot be compared.
    pub fn share_with(&mut self, other: &Self) {
        if self.schedule == other.schedule {
            self.schedule = other.schedule.clone();
        }
        if self.payload == other.payload {
            self.payload = other.payload.clone();
        }
        if self.options == other.options {
            self.options = other.options.clone();
        }
    }

    pub fn grace(&self) -> Duration {
        self.grace.unwrap_or(GRACE)
    }

    pub fn misfire_after(&self) -> Duration {
        self.misfire_after.unwrap_or(MISFIRE_AFTER)
    }

    pub fn catch_up_limit(&self) -> u64 {
        self.catch_up_limit.unwrap_or(CATCH_UP_LIMIT).into()
    }

    /// How long the job's lock may stay taken once a run has ended.
    pub(super) fn lock_hold(&self) -> Duration {
        (self.lock.as_ref()).map_or(Duration::ZERO, |lock| lock.at_least)
    }

    /// The handler whose workers may replace or remove it. A job that a node declares has none.
    pub fn workers_handler(&self) -> Option<&str> {
        self.handler
            .as_deref()
            .filter(|_| self.in_worker || self.undeclared)
    }

    /// Whether a firing is split into runs for several nodes.
    pub fn fans_out(&self) -> bool {
        self.is_per_node() || self.shards > Some(1)
    }

    /// Whether each run is for one node, and no other may take it.
    pub fn is_per_node(&self) -> bool {
        self.every_node || self.schedule.is_at_start()
    }

    /// Whether something other than the clock can fire the job for as long as it exists.
    pub fn is_standing(&self) -> bool {
        self.schedule.is_on_demand() || self.event.is_some() || !self.after.is_empty()
    }

    /// Whether a run of the one would do what a run of the other does.
    pub(super) fn does_the_same(&self, other: &Self) -> bool {
        keys::executed_difference(self, other).is_none()
    }

    /// Whether it is more than a one-off.
    pub fn is_lasting(&self) -> bool {
        self.is_recurring() || self.is_standing()
    }

    pub fn may_run_on(&self, node: &str, labels: &[String]) -> bool {
        self.on.is_empty() || (self.on.iter()).any(|place| place == node || labels.contains(place))
    }

    pub(super) fn validate(&self) -> Result<()> {
        if let Some(fault) = &self.payload_fault {
            return Err(Error::invalid(fault));
        }
        self.schedule.validate()?;
        match self.options {
            Some(_) => keys::check(self)?,
            None => self.payload.validate()?,
        }
        (self.contradiction()).map_or(Ok(()), |fault| Err(fault.into()))
    }

    fn contradiction(&self) -> Option<Fault> {
        Some(if self.every_node && self.shards.is_some() {
            Fault::new(
                "shards_and_every_node",
                "it has both shards and every_node; choose one",
            )
        } else if self.schedule.is_at_start()
            && (self.shards.is_some()
                || self.max_runs.is_some()
                || self.start.or(self.end).is_some()
                || !self.except.is_empty())
        {
            Fault::new(
                "bounds_at_start",
                "a job that runs at each node's start takes no shards, start, end, max_runs or except",
            )
        } else if self.schedule.is_local_rate() && self.start.is_none() {
            Fault::new(
                "zone_without_start",
                "a rate in a time zone keeps the local time of its start; give it a start, or remove the zone",
            )
        } else if self.carry_on && self.lock.is_some() {
            Fault::new(
                "carry_on_and_lock",
                "with carry_on it would run on after its lock had passed to another; choose one",
            )
        } else if self.hand_over && self.is_per_node() {
            Fault::new(
                "hand_over_per_node",
                "each of its runs is for one node, so none can be handed to another; remove hand_over",
            )
        } else if self.renamed_from.as_ref() == Some(&self.name) {
            Fault::new(
                "own_name",
                "renamed_from is its own name; give the name that it had before",
            )
        } else if self.after.contains(&self.name) {
            Fault::new("own_name", "it is its own parent, which is a cycle")
        } else if self
            .start
            .zip(self.end)
            .is_some_and(|(start, end)| end < start)
        {
            Fault::new("end_before_start", "its end is before its start")
        } else if self
            .deadline
            .is_some_and(|deadline| deadline <= self.jitter)
        {
            Fault::new(
                "jitter_past_deadline",
                "its jitter can use up its whole deadline",
            )
        } else {
            return self.contradiction_of_limits();
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Job;

    #[test]
    fn a_job_with_no_options_is_small_and_has_only_its_name_on_the_heap() {
        assert!(size_of::<Job>() <= 96, "{}", size_of::<Job>());
        let mut terms = Terms::new("job".into(), Schedule::every(GRACE));
        terms.forget_after = Some(GRACE);
        let stored = serde_json::to_string(&terms).unwrap();
        for terms in [
            serde_json::from_str(&stored).unwrap(),
            terms.settings(),
            terms,
        ] {
            assert!(terms.validate().is_ok() && terms.options.is_none());
        }
    }

    #[test]
    fn jobs_share_equal_options_until_one_is_changed() {
        let job = |name| (Job::new(name, Schedule::on_demand()).timeout(GRACE)).payload(name);
        let (one, mut other) = (job("one"), job("other"));
        other.terms.share_with(&one.terms);
        assert!(std::ptr::eq::<Options>(&*one.terms, &*other.terms));
        assert_eq!(other, job("other"));
        assert_ne!(other.paused(true), job("other"));
        assert_eq!(one, job("one"));
    }
}
