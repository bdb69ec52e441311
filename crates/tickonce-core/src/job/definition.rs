use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::{JobLock, Misfire, Overlap, Retry, Subscription, Terms, to_payload};
use crate::limits::check_name;
use crate::schedule::{saturating_round_up, whole_millis};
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
    /// Why the payload could not be taken, kept for `validate`.
    fault: Option<String>,
}

/// Compares the settings, and not how a stored job came to be stored.
impl PartialEq for Job {
    fn eq(&self, other: &Self) -> bool {
        self.fault == other.fault && self.terms.settings() == other.terms.settings()
    }
}

/// Its settings in the form that stores keep, with defaults left out and durations in milliseconds.
/// Later versions read it; an earlier one refuses a setting that it does not know.
/// These are not the jobs file's keys, and a subscription's [filter](Subscription::filter) is left out.
impl Serialize for Job {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.fault {
            Some(fault) => Err(serde::ser::Error::custom(fault)),
            None => self.terms.settings().serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for Job {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut terms = Terms::deserialize(from)?.settings();
        terms.payload.sort_all_objects();
        Ok(Self::from_terms(terms))
    }
}

impl Job {
    /// A job with the default policies. The name is its identity across nodes
    /// and restarts: any printable text of up to [`NAME_BYTES`](crate::limits::NAME_BYTES).
    pub fn new(name: impl AsRef<str>, schedule: Schedule) -> Self {
        Self::from_terms(Terms::new(name.as_ref().into(), schedule))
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
        self.fault = None;
        match to_payload(payload) {
            Ok(payload) => self.terms.payload = payload,
            Err(error) => self.fault = Some(error.to_string()),
        }
        self
    }

    /// Stops a run this long after its start and records it as timed out.
    /// There is none by default; a run that takes far longer than usual is a
    /// [trouble](crate::TroubleKind::Hung).
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.terms.timeout = Some(whole_millis(timeout));
        self
    }

    /// How long a run that was told to stop has to end by itself. Default: 3 s.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.terms.grace = Some(whole_millis(grace));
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
        self.terms.misfire_after = Some(whole_millis(lateness));
        self
    }

    /// How many missed firings [`Misfire::CatchUp`] runs, from 1 to
    /// [`LIVE_RUNS`](crate::limits::LIVE_RUNS). Default: 10.
    pub fn catch_up_limit(mut self, firings: u32) -> Self {
        self.terms.catch_up_limit = Some(firings);
        self
    }

    /// Lets a run go on when its node loses the lease. If the node stays away, others
    /// record the run as lost until its outcome arrives, and may start the next firing
    /// beside it. Default: it is stopped.
    pub fn carry_on(mut self, carry_on: bool) -> Self {
        self.terms.carry_on = carry_on;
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

    /// Gives up on a firing this long after its due time, waiting and retries
    /// included, and records it as timed out. There is none by default.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.terms.deadline = Some(whole_millis(deadline));
        self
    }

    /// Tries a run again if it fails, times out or is interrupted. Default: one attempt.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.terms.retry = Some(Box::new(retry));
        self
    }

    /// Has its runs wait their turn in the `Lane` of this name.
    pub fn lane(mut self, name: impl Into<String>) -> Self {
        self.terms.lane = Some(name.into());
        self
    }

    /// Its rank in its lane: higher goes first, and then the earlier due time. Default: 0.
    pub fn priority(mut self, priority: i32) -> Self {
        self.terms.priority = priority;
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

    /// Runs each firing once on every live node that can run the job, up to 100.
    pub fn every_node(mut self, every_node: bool) -> Self {
        self.terms.every_node = every_node;
        self
    }

    /// Fires the job whenever each of these jobs has had a firing succeed since
    /// it last did so. It usually goes with [`Schedule::on_demand`].
    pub fn after<S: AsRef<str>>(mut self, parents: impl IntoIterator<Item = S>) -> Self {
        self.terms.after = parents
            .into_iter()
            .map(|name| name.as_ref().into())
            .collect();
        self
    }

    /// Has every success of any one [parent](Self::after) fire the job. Default: it waits for all.
    pub fn any_parent(mut self, any_parent: bool) -> Self {
        self.terms.any_parent = any_parent;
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

    /// Ends the schedule after this many firings that were not skipped.
    pub fn max_runs(mut self, runs: u64) -> Self {
        self.terms.max_runs = Some(runs);
        self
    }

    /// Leaves the times in `calendar` out of the schedule. It adds to earlier ones.
    pub fn except(mut self, calendar: Calendar) -> Self {
        self.terms.except.push(calendar);
        self
    }

    /// Starts each scheduled firing up to this much after its due time, by an
    /// amount that follows from the job's name and that time. It takes no run past the [end](Self::end).
    pub fn jitter(mut self, jitter: Duration) -> Self {
        self.terms.jitter = whole_millis(jitter);
        self
    }

    /// Declares the job paused, until this changes or it is resumed (`Client::resume`).
    pub fn paused(mut self, paused: bool) -> Self {
        self.terms.paused = paused;
        self
    }

    /// How long its finished runs are kept, at least 1 s. Default: the
    /// retention (`SchedulerBuilder::retention`) of the nodes that can run it.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.terms.retention = Some(whole_millis(retention));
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
        let fault = self.fault.as_ref().map(Error::invalid);
        fault
            .map_or_else(|| self.terms.validate(), Err)
            .map_err(|error| error.about(format_args!("job {:?}", self.name())))
    }
}
