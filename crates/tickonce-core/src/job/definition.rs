use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::{JobLock, Limit, Overlap, RateLimit, Retry, Subscription, Terms, to_payload};
use crate::limits::check_name;
use crate::schedule::saturating_round_up;
use crate::{Calendar, Error, Result, Schedule};

/// A name, a schedule, and the policies for its runs. Durations are cut to whole milliseconds.
///
/// ```
/// # use tickonce_core as tickonce;
/// use std::time::Duration;
/// use tickonce::{Job, Overlap, Schedule};
///
/// let job = Job::new("report", Schedule::cron("0 2 * * *")?.in_zone("Asia/Shanghai")?)
///     .timeout(Duration::from_secs(900))
///     .overlap(Overlap::Queue);
/// job.validate()?;
/// # Ok::<(), tickonce::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    #[doc(hidden)]
    pub terms: Terms,
}

/// Compares the settings, and not how a stored job came to be stored.
impl PartialEq for Job {
    fn eq(&self, other: &Self) -> bool {
        self.terms.settings() == other.terms.settings()
    }
}

/// Its settings in the form that stores keep, with defaults left out and durations in milliseconds.
/// Later versions read it; an earlier one refuses a setting that it does not know.
/// These are not the jobs file's keys, and a subscription's [filter](Subscription::filter) is left out.
impl Serialize for Job {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.terms.payload_fault {
            Some(fault) => Err(serde::ser::Error::custom(fault)),
            None => self.terms.settings().serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for Job {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Self::from_terms(Terms::deserialize(from)?.settings()))
    }
}

// The methods that set a plain option are declared with its key, in `keys/description.rs`.
impl Job {
    /// A job with the default policies. The name is its identity across nodes
    /// and restarts: any printable text of up to [`NAME_BYTES`](crate::limits::NAME_BYTES).
    pub fn new(name: impl AsRef<str>, schedule: Schedule) -> Self {
        Self::from_terms(Terms::new(name.as_ref().into(), schedule))
    }

    pub(crate) fn from_terms(terms: Terms) -> Self {
        Self { terms }
    }

    /// For `#[tickonce::job]`, which has made and checked the job at compile time.
    #[doc(hidden)]
    pub fn from_stored(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(Error::invalid)
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        &self.terms.name
    }

    /// When the job fires.
    pub fn schedule(&self) -> &Schedule {
        &self.terms.schedule
    }

    /// What fires it, in plain words: its schedule, its parents and its topic.
    pub fn describe(&self) -> String {
        let terms = &self.terms;
        let parents = terms
            .after
            .join(if terms.any_parent { " or " } else { ", " });
        let parents = (!terms.after.is_empty()).then(|| format!("after {parents}"));
        let topic = (terms.event.as_ref()).map(|event| format!("on event {:?}", event.topic));
        let implied = terms.schedule.is_on_demand() && (parents.is_some() || topic.is_some());
        let schedule = (!implied).then(|| terms.schedule.to_string());
        Vec::from_iter([schedule, parents, topic].into_iter().flatten()).join("; ")
    }

    /// The same as data, for the dashboard's other languages.
    #[doc(hidden)]
    pub fn described_parts(&self) -> Vec<Value> {
        let terms = &self.terms;
        let parents = (!terms.after.is_empty()).then(
            || serde_json::json!({ "code": "after", "jobs": terms.after, "any": terms.any_parent }),
        );
        let topic = (terms.event.as_ref())
            .map(|event| serde_json::json!({ "code": "event", "topic": event.topic }));
        let implied = terms.schedule.is_on_demand() && (parents.is_some() || topic.is_some());
        [(!implied).then(|| terms.schedule.parts()), parents, topic]
            .into_iter()
            .flatten()
            .collect()
    }

    /// The name of its handler, if it names one.
    pub fn handler_name(&self) -> Option<&str> {
        self.terms.handler.as_deref()
    }

    /// Its payload: `null` if it has none.
    pub fn payload_json(&self) -> &Value {
        &self.terms.payload
    }

    /// The node names and labels that it runs [on](Self::on): none if it runs on any node.
    pub fn places(&self) -> &[String] {
        &self.terms.on
    }

    /// The [events](Self::event) that fire it, if any do.
    pub fn subscription(&self) -> Option<&Subscription> {
        self.terms.event.as_deref()
    }

    /// Its [timeout](Self::timeout), if it has one.
    pub fn timeout_duration(&self) -> Option<Duration> {
        self.terms.timeout
    }

    /// Its [deadline](Self::deadline), if it has one.
    pub fn deadline_duration(&self) -> Option<Duration> {
        self.terms.deadline
    }

    /// What a firing does on [overlap](Self::overlap).
    pub fn overlap_policy(&self) -> Overlap {
        self.terms.overlap
    }

    /// When it would fire if it were stored at `now` and its runs took no
    /// time: its schedule, within its start, end and calendars.
    pub fn upcoming(&self, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        self.terms.upcoming(now)
    }

    /// The same job on another schedule.
    pub fn reschedule(mut self, schedule: Schedule) -> Self {
        self.terms.schedule = schedule.for_job(self.name());
        self
    }

    /// Names the handler (`SchedulerBuilder::handler`) that runs the job.
    pub fn handler(mut self, name: impl Into<String>) -> Self {
        self.terms.handler = Some(name.into());
        self
    }

    /// Data for `RunContext::payload`, stored as
    /// JSON of up to [`PAYLOAD_BYTES`](crate::limits::PAYLOAD_BYTES).
    pub fn payload(mut self, payload: impl Serialize) -> Self {
        if self.terms.payload_fault.is_some() {
            self.terms.payload_fault = None;
        }
        match to_payload(payload) {
            Ok(payload) => self.terms.payload = payload.into(),
            Err(error) => self.terms.payload_fault = Some(error.to_string()),
        }
        self
    }

    /// Has each run take this lock first. If it is busy, the run
    /// [waits or is skipped](JobLock::wait). If it is lost, the run is stopped.
    ///
    /// A job needs none to fire once. It is for keeping different jobs apart,
    /// or a job and other programs, such as a Java service with ShedLock.
    pub fn lock(mut self, lock: JobLock) -> Self {
        self.terms.lock = Some(Box::new(lock));
        self
    }

    /// Tries a run again if it fails, times out or is interrupted. Default: one attempt.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.terms.retry = Some(Box::new(retry));
        self
    }

    /// Caps how many of its runs go on at once in the cluster. Its triggers and events then run side by side within that.
    pub fn limit(mut self, limit: Limit) -> Self {
        self.terms.limit = Some(Box::new(limit));
        self
    }

    /// Caps how often its runs start in the cluster.
    pub fn rate_limit(mut self, limit: RateLimit) -> Self {
        self.terms.rate_limit = Some(Box::new(limit));
        self
    }

    /// A job that runs the handler which this one stands for, with the policy of its tasks and within their limits.
    #[doc(hidden)]
    pub fn for_handler(self, name: &str, schedule: Schedule) -> Self {
        let handler = self.name().to_owned();
        let mut job = self.handler(&handler);
        job.terms.name = name.into();
        let options = &mut *job.terms;
        let names = (options.limit.iter_mut().map(|limit| &mut limit.name))
            .chain(options.rate_limit.iter_mut().map(|rate| &mut rate.name));
        names.for_each(|name| _ = name.get_or_insert_with(|| handler.clone()));
        job.reschedule(schedule)
    }

    /// Has its runs wait their turn in the `Lane` of this name.
    pub fn lane(mut self, name: impl Into<String>) -> Self {
        self.terms.lane = Some(name.into());
        self
    }

    /// Runs it only on nodes that have one of these names, or one of these
    /// labels (`SchedulerBuilder::label`), written `KEY=VALUE`. Default: any node.
    pub fn on<S: Into<String>>(mut self, places: impl IntoIterator<Item = S>) -> Self {
        self.terms.on = places.into_iter().map(Into::into).collect();
        self
    }

    /// Splits each firing into this many runs, up to 100, spread over the
    /// live nodes. Each is retried alone. Default: 1.
    pub fn shards(mut self, shards: u32) -> Self {
        self.terms.shards = Some(shards).filter(|shards| *shards != 1);
        self
    }

    /// Fires the job whenever each of these jobs has had a firing succeed since
    /// it last did so. It usually goes with [`Schedule::on_demand`].
    pub fn after<S: AsRef<str>>(mut self, parents: impl IntoIterator<Item = S>) -> Self {
        self.terms.after = parents
            .into_iter()
            .map(|name| name.as_ref().into())
            .collect();
        self.terms.after.shrink_to_fit();
        self
    }

    /// Fires the job for each matching event (`Client::emit`), with the
    /// event's payload. It usually goes with [`Schedule::on_demand`].
    pub fn event(mut self, subscription: Subscription) -> Self {
        self.terms.event = Some(Box::new(subscription));
        self
    }

    /// The schedule has no due time before this. A rate or delay begins then,
    /// and a rate keeps to that beat even if the time has passed. A rate
    /// [in a zone](Schedule::in_zone) keeps this local time.
    pub fn start(mut self, start: Timestamp) -> Self {
        self.terms.start = Some(saturating_round_up(start));
        self
    }

    /// The schedule has no due time after this.
    pub fn end(mut self, end: Timestamp) -> Self {
        self.terms.end = Some(end);
        self
    }

    /// Leaves the times in `calendar` out of the schedule. It adds to earlier ones.
    pub fn except(mut self, calendar: Calendar) -> Self {
        self.terms.except.push(calendar);
        self
    }

    /// Has it take over from the job of this name, with that job's rhythm, edits,
    /// pause, waiting runs and history. It does so once no live node declares the
    /// old name and the old job's runs have ended, so the two never both fire.
    /// With no such job, this has no effect.
    pub fn renamed_from(mut self, name: impl AsRef<str>) -> Self {
        self.terms.renamed_from = Some(name.as_ref().into());
        self
    }

    /// Checks the name, the schedule and every setting, as a scheduler does
    /// before it stores anything.
    pub fn validate(&self) -> Result<()> {
        check_name("job", self.name())?;
        (self.terms.validate()).map_err(|error| error.about(format_args!("job {:?}", self.name())))
    }
}
