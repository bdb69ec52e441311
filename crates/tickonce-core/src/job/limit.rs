//! How many runs may go on at once, and how often one may start, across the cluster.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::{Entry, Overlap, Terms, is_default, task};
use crate::error::Fault;
use crate::limits::{LOCK_HOLDERS, check_duration, check_name};
use crate::schedule::{millis, whole_millis};
use crate::{Error, Result};

/// The runs whose payloads have one value at a limit's `by`, known by a hash of that value.
pub type Group = u64;

/// Each round of starts costs calls to the store, so a high rate has several starts in a round.
const SHORTEST_ROUND: Duration = Duration::from_millis(200);
/// For a rate that is shared by name, whose users may each start only one run at a time.
const SHORTEST_SHARED_ROUND: Duration = Duration::from_millis(10);

/// How many runs of a [job](crate::Job::limit), or tasks of a handler, go on at once in the whole cluster.
/// The others wait, and hold no worker meanwhile.
///
/// ```
/// # use tickonce_core as tickonce;
/// let one_for_each_tenant = tickonce::Limit::runs(1).by("/tenant");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Limit {
    pub(crate) runs: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) by: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) name: Option<String>,
}

impl Limit {
    /// At most this many, up to [`LOCK_HOLDERS`].
    pub fn runs(runs: u32) -> Self {
        let (by, name) = (None, None);
        Self { runs, by, name }
    }

    /// Gives each value at this JSON pointer of the payload, such as `/tenant`, a limit of
    /// its own. The runs that have no value there share one. Default: one limit for all.
    pub fn by(mut self, pointer: impl Into<String>) -> Self {
        self.by = Some(pointer.into());
        self
    }

    /// Jobs and handlers that give the same name share the limit. Default: the job's or handler's name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if !(1..=LOCK_HOLDERS).contains(&self.runs) {
            let runs = self.runs;
            return Err(Error::invalid(format_args!(
                "runs is {runs}; it must be between 1 and {LOCK_HOLDERS}"
            )));
        }
        check_scope(self.by.as_deref(), self.name.as_deref())
    }
}

/// How often a run of a [job](crate::Job::rate_limit), or a task of a handler, may start in the whole cluster.
/// The starts are spread over the time, and the runs that wait hold no worker.
///
/// ```
/// # use tickonce_core as tickonce;
/// let five_a_second = tickonce::RateLimit::starts(5);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct RateLimit {
    pub(crate) starts: u32,
    #[serde(with = "millis")]
    pub(crate) per: Duration,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) by: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) name: Option<String>,
}

impl RateLimit {
    pub(crate) const PER: Duration = Duration::from_secs(1);

    /// At most this many in any second. Retries count too.
    pub fn starts(starts: u32) -> Self {
        let (per, by, name) = (Self::PER, None, None);
        Self {
            starts,
            per,
            by,
            name,
        }
    }

    /// Counts them in any stretch of this length. Default: 1 s.
    pub fn per(mut self, per: Duration) -> Self {
        self.per = whole_millis(per);
        self
    }

    /// As [`Limit::by`].
    pub fn by(mut self, pointer: impl Into<String>) -> Self {
        self.by = Some(pointer.into());
        self
    }

    /// As [`Limit::name`].
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.starts == 0 {
            return Err(Error::invalid(
                "starts must be at least 1; to start none, pause the job",
            ));
        }
        check_duration("per", self.per, Duration::from_millis(1))?;
        check_scope(self.by.as_deref(), self.name.as_deref())
    }

    /// At least one, and no more than a whole `per` has.
    fn starts_in(&self, time: Duration) -> u32 {
        let starts = u128::from(self.starts) * time.as_nanos() / self.per.as_nanos().max(1);
        starts.min(self.starts.into()).max(1) as u32
    }

    /// How many may start together, and how long none may after that. No `per` then has more than `starts`.
    fn round(&self, most_together: u32) -> (u32, Duration) {
        let together = self.starts_in(SHORTEST_ROUND).min(most_together).max(1);
        let rounds = (self.starts / together).max(1);
        let micros = self.per.as_micros().div_ceil(rounds.into());
        (together, Duration::from_micros(micros as u64))
    }
}

fn check_scope(by: Option<&str>, name: Option<&str>) -> Result<()> {
    if let Some(by) = by.filter(|by| !by.is_empty() && !by.starts_with('/')) {
        return Err(Error::invalid(format_args!(
            "by is a JSON pointer into the payload, which starts with /, as in \"/{by:.40}\""
        )));
    }
    name.map_or(Ok(()), |name| check_name("limit", name))
}

/// One count that a run must get past. All nodes know it by the same `id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Gate {
    /// Hashes of its name, and of its group if it is for one.
    pub id: (u64, Option<Group>),
    /// How many it lets through at a time.
    pub width: u32,
    /// For a rate: how long it is shut after each round of starts.
    pub rest: Option<Duration>,
}

/// Limits.
impl Terms {
    pub fn is_limited(&self) -> bool {
        self.limit.is_some() || self.rate_limit.is_some()
    }

    /// Where a payload says which group its run is in.
    pub fn group_by(&self) -> Option<&str> {
        let of_rate = || self.rate_limit.as_ref()?.by.as_deref();
        (self.limit.as_ref())
            .and_then(|limit| limit.by.as_deref())
            .or_else(of_rate)
    }

    pub fn group_of(&self, run: &Entry) -> Group {
        self.group_of_payload(run.payload.as_ref().map(|payload| &payload[0]))
    }

    /// The number 7 and the text "7" are one group, since a program may write either.
    pub fn group_of_payload(&self, of_run: Option<&Value>) -> Group {
        let value = self.group_by().and_then(|by| match of_run {
            Some(payload) => payload.pointer(by),
            // A built-in handler's job has the user's payload inside its own.
            None => (self.payload.pointer(by)).or_else(|| self.payload.get("payload")?.pointer(by)),
        });
        match value {
            None | Some(Value::Null) => 0,
            Some(Value::String(text)) => xxh3_64(text.as_bytes()),
            Some(other) => xxh3_64(other.to_string().as_bytes()),
        }
    }

    /// Whether a limit, and not `overlap`, says how many of its requests run at once.
    pub(super) fn spreads_requests(&self) -> bool {
        self.limit.is_some() || self.group_by().is_some()
    }

    /// The gates of a run in `group`, in the order in which they are passed.
    pub fn gates(&self, group: Group) -> impl Iterator<Item = Gate> + use<> {
        let own_name = task::label(&self.name);
        let id = |name: Option<&str>, by: Option<&str>| {
            (
                xxh3_64(name.unwrap_or(own_name).as_bytes()),
                by.and(Some(group)),
            )
        };
        let limit = match self.limit.as_deref() {
            Some(limit) => Some((id(limit.name.as_deref(), limit.by.as_deref()), limit.runs)),
            // With only a rate for each group, `overlap` still keeps one group's runs apart.
            None if self.overlap == Overlap::Allow => None,
            None => self.group_by().map(|by| (id(None, Some(by)), 1)),
        };
        let limit = limit.map(|(id, width)| Gate {
            id,
            width,
            rest: None,
        });
        let rate = self.rate_limit.as_deref().map(|rate| {
            // A round that cannot fill would waste starts. All who share the rate must agree on its width.
            let most = match (&rate.name, &self.limit) {
                (Some(name), _) if Some(name) != self.handler.as_ref() => {
                    rate.starts_in(SHORTEST_SHARED_ROUND)
                }
                (_, Some(limit)) => limit.runs,
                (None, None) if self.overlap != Overlap::Allow => 1,
                (_, None) => u32::MAX,
            };
            let (id, (width, rest)) = (
                id(rate.name.as_deref(), rate.by.as_deref()),
                rate.round(most),
            );
            Gate {
                id,
                width,
                rest: Some(rest),
            }
        });
        limit.into_iter().chain(rate)
    }

    pub(super) fn contradiction_of_limits(&self) -> Option<Fault> {
        let rate_by = (self.rate_limit.as_ref()).and_then(|rate| rate.by.as_deref());
        Some(if rate_by.is_some() && rate_by != self.group_by() {
            Fault::new(
                "two_pointers",
                "limit and rate_limit have different pointers in `by`; give them the same",
            )
        } else if self.is_limited() && self.lane.is_some() {
            Fault::new(
                "lane_and_limit",
                "it has both a lane and a limit; choose one, and give the limit a name to share it",
            )
        } else if self.carry_on && self.gates(0).any(|gate| gate.rest.is_none()) {
            Fault::new(
                "carry_on_and_limit",
                "with carry_on it would run on after its place under the limit had passed to another; choose one",
            )
        } else {
            return None;
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Job, Schedule};

    #[test]
    fn rounds_of_starts_never_pass_the_rate_and_come_close_to_it() {
        for (starts, millis) in (1..300)
            .flat_map(|starts| [1, 150, 1000, 7001, 3_600_000].map(|millis| (starts, millis)))
        {
            let per = Duration::from_millis(millis);
            let (together, rest) = RateLimit::starts(starts).per(per).round(u32::MAX);
            let rounds = per.as_micros().div_ceil(rest.as_micros()) as u32;
            assert!(
                (starts.div_ceil(2)..=starts).contains(&(rounds * together)),
                "{starts} in {per:?}"
            );
        }
        assert_eq!(RateLimit::starts(5).round(u32::MAX), (1, SHORTEST_ROUND));
        assert_eq!(
            RateLimit::starts(1000).round(u32::MAX),
            (200, SHORTEST_ROUND)
        );
    }

    #[test]
    fn a_round_is_no_wider_than_can_be_filled_and_the_same_for_all_who_share_it() {
        let job = Job::new("job", Schedule::on_demand());
        let width = |job: &Job, rate| {
            job.clone()
                .rate_limit(rate)
                .terms
                .gates(0)
                .last()
                .unwrap()
                .width
        };
        let by_tenant = job.clone().limit(Limit::runs(2).by("/tenant"));
        let jobs = [job.clone(), by_tenant, job.overlap(Overlap::Allow)];
        assert_eq!(
            jobs.each_ref()
                .map(|job| width(job, RateLimit::starts(300))),
            [1, 2, 60]
        );
        assert_eq!(
            jobs.each_ref()
                .map(|job| width(job, RateLimit::starts(300).name("crm"))),
            [3; 3]
        );
    }

    #[test]
    fn a_group_is_the_value_at_the_pointer_however_it_is_written() {
        let job = Job::new("job", Schedule::on_demand()).limit(Limit::runs(1).by("/tenant"));
        let group = |payload| job.terms.group_of_payload(Some(&payload));
        assert_eq!(
            group(json!({"tenant": 7, "a": 1})),
            group(json!({"tenant": "7"}))
        );
        assert_ne!(group(json!({"tenant": 7})), group(json!({"tenant": 8})));
        assert_eq!(group(json!({"tenant": null})), group(json!([])));
        let of_command = job.clone().payload(json!({"payload": {"tenant": 7}}));
        assert_eq!(
            of_command.terms.group_of_payload(None),
            group(json!({"tenant": 7}))
        );
    }
}
