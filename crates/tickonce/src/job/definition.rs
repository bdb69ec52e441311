use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{JobLock, Misfire, Overlap, is_default};
use crate::limits::{self, check_duration, check_name};
use crate::schedule::millis;
use crate::{Error, Result, Schedule};

/// Longer than a take-over from a dead node, shorter than anyone calls on time.
const MISFIRE_AFTER: Duration = Duration::from_secs(5);
/// With the drain of 25 s, a shutdown fits in Kubernetes' 30 s.
const GRACE: Duration = Duration::from_secs(3);
/// Enough for a night of hourly firings, too few for a stampede.
const CATCH_UP_LIMIT: u32 = 10;

/// A name, a schedule, and the policies for its runs.
///
/// ```
/// use std::time::Duration;
/// use tickonce::{Job, Overlap, Schedule};
///
/// let job = Job::new("report", Schedule::cron("0 2 * * *")?.in_zone("Asia/Shanghai")?)
///     .timeout(Duration::from_secs(900))
///     .overlap(Overlap::Queue);
/// job.validate()?;
/// # Ok::<(), tickonce::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Job {
    pub(crate) terms: Terms,
    /// Why the payload could not be taken, kept for `validate`.
    fault: Option<String>,
}

/// The stored form of a job. An unknown key is a policy that this version
/// would fail to honour, so it makes the job unreadable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Terms {
    pub(crate) name: Arc<str>,
    pub(crate) schedule: Schedule,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) handler: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) payload: Value,
    #[serde(default, skip_serializing_if = "is_default", with = "millis")]
    pub(crate) timeout: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default", with = "millis")]
    grace: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) overlap: Overlap,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) misfire: Misfire,
    #[serde(default, skip_serializing_if = "is_default", with = "millis")]
    misfire_after: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default")]
    catch_up_limit: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) carry_on: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) lock: Option<JobLock>,
    /// A rate's due times are multiples of its period, so that nodes agree on
    /// them without a shared record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) anchored: bool,
    /// How long the record outlives the job's last firing; for ever if `None`.
    #[serde(default, skip_serializing_if = "is_default", with = "millis")]
    pub(crate) forget_after: Option<Duration>,
}

impl Terms {
    /// The first due time of a job stored at `created`.
    pub(super) fn first(&self, created: Timestamp) -> Option<Timestamp> {
        let first = self.schedule.first(created)?;
        let Some(period) = self.schedule.period().filter(|_| self.anchored) else {
            return Some(first);
        };
        let ahead = (-first.as_millisecond()).rem_euclid(period.as_millis() as i64);
        Timestamp::from_millisecond(first.as_millisecond() + ahead).ok()
    }

    /// The longest that the cursor can be ahead, if it measures elapsed time
    /// rather than following the calendar.
    pub(super) fn longest_wait(&self) -> Option<Duration> {
        self.schedule.longest_wait().filter(|_| !self.anchored)
    }

    pub(crate) fn grace(&self) -> Duration {
        self.grace.unwrap_or(GRACE)
    }

    pub(crate) fn misfire_after(&self) -> Duration {
        self.misfire_after.unwrap_or(MISFIRE_AFTER)
    }

    pub(crate) fn catch_up_limit(&self) -> u64 {
        self.catch_up_limit.unwrap_or(CATCH_UP_LIMIT).into()
    }
}

impl Job {
    /// A job with the default policies. The name is its identity across nodes
    /// and restarts: any printable text of up to [`limits::NAME_BYTES`].
    pub fn new(name: impl AsRef<str>, schedule: Schedule) -> Self {
        Self::from_terms(Terms {
            name: name.as_ref().into(),
            schedule,
            handler: None,
            payload: Value::Null,
            timeout: None,
            grace: None,
            overlap: Overlap::default(),
            misfire: Misfire::default(),
            misfire_after: None,
            catch_up_limit: None,
            carry_on: false,
            lock: None,
            anchored: false,
            forget_after: None,
        })
    }

    pub(crate) fn from_terms(terms: Terms) -> Self {
        Self { terms, fault: None }
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        &self.terms.name
    }

    /// When the job fires.
    pub fn schedule(&self) -> &Schedule {
        &self.terms.schedule
    }

    /// Names the [handler](crate::SchedulerBuilder::handler) that runs the job.
    pub fn handler(mut self, name: impl Into<String>) -> Self {
        self.terms.handler = Some(name.into());
        self
    }

    /// Data for [`RunContext::payload`](crate::RunContext::payload), stored as
    /// JSON of up to [`limits::PAYLOAD_BYTES`].
    pub fn payload(mut self, payload: impl Serialize) -> Self {
        self.fault = None;
        match serde_json::to_value(payload) {
            Ok(mut payload) => {
                // Equal jobs must be equal text on every node, whatever a map's order.
                payload.sort_all_objects();
                self.terms.payload = payload;
            }
            Err(error) => self.fault = Some(format!("the payload is not JSON: {error}")),
        }
        self
    }

    /// Stops a run this long after its start and records it as timed out.
    /// There is none by default; a run that passes an hour is logged.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.terms.timeout = Some(timeout);
        self
    }

    /// How long a run that was told to stop has to end by itself. Default: 3 s.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.terms.grace = Some(grace);
        self
    }

    /// What a firing does while the job is still running. Default: skip.
    pub fn overlap(mut self, overlap: Overlap) -> Self {
        self.terms.overlap = overlap;
        self
    }

    /// What firings do that no node took in time. Default: run once.
    pub fn misfire(mut self, misfire: Misfire) -> Self {
        self.terms.misfire = misfire;
        self
    }

    /// How late a firing may be before it has misfired. Default: 5 s.
    pub fn misfire_after(mut self, lateness: Duration) -> Self {
        self.terms.misfire_after = Some(lateness);
        self
    }

    /// How many missed firings [`Misfire::CatchUp`] runs, from 1 to
    /// [`limits::LIVE_RUNS`]. Default: 10.
    pub fn catch_up_limit(mut self, firings: u32) -> Self {
        self.terms.catch_up_limit = Some(firings);
        self
    }

    /// Lets a run go on when its node loses the lease. Other nodes then record
    /// it as lost and may start the next firing beside it. Default: it is stopped.
    pub fn carry_on(mut self, carry_on: bool) -> Self {
        self.terms.carry_on = carry_on;
        self
    }

    /// Has each run take this lock first. A run is skipped if the lock is busy,
    /// and stopped if it is lost.
    ///
    /// A job needs none to fire once. It is for keeping different jobs apart,
    /// or a job and other programs, such as a Java service with ShedLock.
    pub fn lock(mut self, lock: JobLock) -> Self {
        self.terms.lock = Some(lock);
        self
    }

    /// Checks the name, the schedule and every setting, as a scheduler does
    /// before it stores anything.
    pub fn validate(&self) -> Result<()> {
        check_name("job", self.name())?;
        self.check_settings()
            .map_err(|error| error.about(format_args!("job {:?}", self.name())))
    }

    fn check_settings(&self) -> Result<()> {
        const SHORTEST: Duration = Duration::from_millis(1);
        let terms = &self.terms;
        terms.schedule.validate()?;
        if let Some(handler) = &terms.handler {
            check_name("handler", handler)?;
        }
        if let Some(lock) = &terms.lock {
            lock.validate()?;
        }
        if let Some(timeout) = terms.timeout {
            check_duration("timeout", timeout, SHORTEST)?;
        }
        check_duration("grace", terms.grace(), Duration::ZERO)?;
        check_duration("misfire_after", terms.misfire_after(), SHORTEST)?;
        let (limit, most) = (terms.catch_up_limit(), limits::LIVE_RUNS as u64);
        if !(1..=most).contains(&limit) {
            return Err(Error::invalid(format_args!(
                "catch_up_limit is {limit}; it must be between 1 and {most}"
            )));
        }
        self.check_payload()
    }

    fn check_payload(&self) -> Result<()> {
        if let Some(fault) = &self.fault {
            return Err(Error::invalid(fault));
        }
        let json = self.terms.payload.to_string();
        if json.len() > limits::PAYLOAD_BYTES {
            return Err(Error::invalid(format_args!(
                "the payload is {} bytes of JSON; the limit is {}",
                json.len(),
                limits::PAYLOAD_BYTES
            )));
        }
        // JSON can be written deeper than it can be read back.
        serde_json::from_str::<Value>(&format!("[[{json}]]"))
            .map(drop)
            .map_err(|_| Error::invalid("the payload is nested more than 125 levels deep"))
    }
}
