//! The stored form of a job, its defaults, and what makes it invalid.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{JobLock, Misfire, Overlap, Override, Retry, Subscription, is_default};
use crate::limits::{self, check_duration, check_name};
use crate::schedule::millis;
use crate::{Calendar, Error, Result, Schedule};

/// Longer than a take-over from a dead node, shorter than anyone calls on time.
const MISFIRE_AFTER: Duration = Duration::from_secs(5);
/// With the drain of 25 s, runs have ended within Kubernetes' 30 s.
const GRACE: Duration = Duration::from_secs(3);
/// Enough for a night of hourly firings, too few for a stampede.
const CATCH_UP_LIMIT: u32 = 10;
/// Of parents, of places and of calendars.
const LONGEST_LIST: usize = 100;
const SHORTEST: Duration = Duration::from_millis(1);

/// Declares `Terms`. Every field but the first two is left out of the stored
/// JSON while it has its default, so that a new one changes no old body.
macro_rules! terms {
    ($($(#[$attribute:meta])* $field:ident: $type:ty,)*) => {
        /// An unknown key is a policy that this version would fail to honour,
        /// so it makes the job unreadable.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Terms {
            pub name: Arc<str>,
            pub schedule: Schedule,
            $(
                #[serde(default, skip_serializing_if = "is_default")]
                $(#[$attribute])*
                pub $field: $type,
            )*
        }

        impl Terms {
            pub(super) fn new(name: Arc<str>, schedule: Schedule) -> Self {
                let schedule = schedule.for_job(&name);
                Self { name, schedule, $($field: Default::default(),)* }
            }
        }
    };
}

terms! {
    handler: Option<String>,
    payload: Value,
    #[serde(with = "millis")]
    timeout: Option<Duration>,
    #[serde(with = "millis")]
    deadline: Option<Duration>,
    #[serde(with = "millis")]
    grace: Option<Duration>,
    overlap: Overlap,
    misfire: Misfire,
    #[serde(with = "millis")]
    misfire_after: Option<Duration>,
    catch_up_limit: Option<u32>,
    carry_on: bool,
    lock: Option<Box<JobLock>>,
    retry: Option<Box<Retry>>,
    lane: Option<String>,
    priority: i32,
    on: Vec<String>,
    shards: Option<u32>,
    every_node: bool,
    after: Vec<Arc<str>>,
    any_parent: bool,
    event: Option<Box<Subscription>>,
    start: Option<Timestamp>,
    end: Option<Timestamp>,
    max_runs: Option<u64>,
    except: Vec<Calendar>,
    #[serde(with = "millis")]
    jitter: Duration,
    paused: bool,
    #[serde(with = "millis")]
    retention: Option<Duration>,
    renamed_from: Option<Arc<str>>,
    /// A rate's due times are multiples of its period, so that nodes agree on
    /// them without a shared record.
    anchored: bool,
    /// For a closure that was added at run time: how long the record outlives its last firing.
    #[serde(with = "millis")]
    forget_after: Option<Duration>,
    /// It was put by a client, and runs on any node that has its handler.
    undeclared: bool,
    /// The stored text of the declaration, if `edits` stand in for some of its keys.
    overrides: Option<Arc<str>>,
    edits: Vec<Override>,
    /// The parents that were declared beside it as renamed, with their former names.
    renamed_parents: BTreeMap<Arc<str>, Arc<str>>,
}

impl Terms {
    /// Without what says how the job came to be stored.
    pub fn settings(&self) -> Self {
        Self {
            anchored: false,
            forget_after: None,
            undeclared: false,
            overrides: None,
            edits: Vec::new(),
            renamed_parents: BTreeMap::new(),
            ..self.clone()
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
        self.handler == other.handler && self.payload == other.payload
    }

    /// Whether it is more than a one-off.
    pub fn is_lasting(&self) -> bool {
        self.is_recurring() || self.is_standing()
    }

    pub fn may_run_on(&self, node: &str, labels: &[String]) -> bool {
        self.on.is_empty() || (self.on.iter()).any(|place| place == node || labels.contains(place))
    }

    pub(super) fn validate(&self) -> Result<()> {
        self.schedule.validate()?;
        let names = [("handler", &self.handler), ("lane", &self.lane)];
        for (what, name) in names {
            name.iter().try_for_each(|name| check_name(what, name))?;
        }
        self.on
            .iter()
            .try_for_each(|place| check_name("node or label", place))?;
        self.after
            .iter()
            .try_for_each(|parent| check_name("parent", parent))?;
        (self.renamed_from.iter()).try_for_each(|name| check_name("former", name))?;
        for (what, duration, least) in [
            ("timeout", self.timeout, SHORTEST),
            ("deadline", self.deadline, SHORTEST),
            ("misfire_after", self.misfire_after, SHORTEST),
            ("retention", self.retention, Duration::from_secs(1)),
            ("grace", self.grace, Duration::ZERO),
            ("jitter", Some(self.jitter), Duration::ZERO),
        ] {
            duration
                .into_iter()
                .try_for_each(|value| check_duration(what, value, least))?;
        }
        let most = limits::LIVE_RUNS as u32;
        for (what, count) in [
            ("catch_up_limit", self.catch_up_limit),
            ("shards", self.shards),
        ] {
            if let Some(count) = count.filter(|count| !(1..=most).contains(count)) {
                return Err(Error::invalid(format_args!(
                    "{what} is {count}; it must be between 1 and {most}"
                )));
            }
        }
        self.lock.iter().try_for_each(|lock| lock.validate())?;
        self.retry.iter().try_for_each(|retry| retry.validate())?;
        self.event.iter().try_for_each(|event| event.validate())?;
        self.except.iter().try_for_each(Calendar::validate)?;
        if let Some(fault) = self.contradiction() {
            return Err(Error::invalid(fault));
        }
        check_payload(&self.payload)
    }

    fn contradiction(&self) -> Option<&'static str> {
        let lists = [self.on.len(), self.after.len(), self.except.len()];
        Some(if lists.iter().any(|length| *length > LONGEST_LIST) {
            "on, after and except may each have at most 100 entries"
        } else if self.every_node && self.shards.is_some() {
            "it has both shards and every_node; choose one"
        } else if self.schedule.is_at_start()
            && (self.shards.is_some()
                || self.max_runs.is_some()
                || self.start.or(self.end).is_some()
                || !self.except.is_empty())
        {
            "a job that runs at each node's start takes no shards, start, end, max_runs or except"
        } else if self.schedule.is_local_rate() && self.start.is_none() {
            "a rate in a time zone keeps the local time of its start; give it a start, or remove the zone"
        } else if self.carry_on && self.lock.is_some() {
            "with carry_on it would run on after its lock had passed to another; choose one"
        } else if self.renamed_from.as_ref() == Some(&self.name) {
            "renamed_from is its own name; give the name that it had before"
        } else if self.after.contains(&self.name) {
            "it is its own parent, which is a cycle"
        } else if self
            .start
            .zip(self.end)
            .is_some_and(|(start, end)| end < start)
        {
            "its end is before its start"
        } else if self.max_runs == Some(0) {
            "max_runs must be at least 1"
        } else if self
            .deadline
            .is_some_and(|deadline| deadline <= self.jitter)
        {
            "its jitter can use up its whole deadline"
        } else {
            return None;
        })
    }
}

/// Equal payloads must be equal text on every node, whatever a map's order.
pub fn to_payload(payload: impl Serialize) -> Result<Value> {
    let payload = serde_json::to_value(payload);
    let mut payload = payload
        .map_err(|error| Error::invalid(format_args!("the payload is not JSON: {error}")))?;
    payload.sort_all_objects();
    Ok(payload)
}

pub fn check_payload(payload: &Value) -> Result<()> {
    let json = payload.to_string();
    if json.len() > limits::PAYLOAD_BYTES {
        return Err(Error::invalid(format_args!(
            "the payload is {} bytes of JSON; the limit is {}",
            json.len(),
            limits::PAYLOAD_BYTES
        )));
    }
    // JSON can be written deeper than it can be read back, and a record adds levels of its own.
    serde_json::from_str::<Value>(&format!("[[[[[[[{json}]]]]]]]"))
        .map(drop)
        .map_err(|_| Error::invalid("the payload is nested more than 120 levels deep"))
}
