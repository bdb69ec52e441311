//! When a job is due. Pure: every time is passed in.

mod calendar;
mod cron;
mod due;
mod duration;
mod local_rate;
pub mod millis;
mod stored;
#[cfg(test)]
mod tests;
mod zone;

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use jiff::{Timestamp, tz::TimeZone};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::keys::Keys;
use crate::limits::LONGEST;
use crate::{Error, Result};
pub use calendar::Calendar;
use cron::Cron;
pub use cron::Dialect;
pub(crate) use due::{round_down, round_up, saturating_round_up};
use duration::InWords;
pub use duration::parse_duration;
pub use zone::{JAVA_ZONE_IDS, time_zone};

/// When a job fires: by a cron expression, at a fixed rate, after a fixed
/// delay, or once. `Display` gives it in plain words.
///
/// Due times are whole milliseconds, and any finer part of a duration is cut.
///
/// ```
/// # use tickonce_core as tickonce;
/// use tickonce::{Schedule, Timestamp};
///
/// let schedule = Schedule::cron("30 9 * * MON-FRI")?.in_zone("Asia/Shanghai")?;
/// assert_eq!(schedule.to_string(), "at 09:30 on Monday to Friday (Asia/Shanghai)");
///
/// let saturday: Timestamp = "2030-01-05T00:00:00Z".parse()?;
/// let monday: Timestamp = "2030-01-07T01:30:00Z".parse()?;
/// assert_eq!(schedule.upcoming(saturday).next(), Some(monday));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Schedule {
    kind: Kind,
    initial_delay: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Kind {
    Cron(Arc<Cron>, zone::Zone),
    Rate(Duration),
    /// Whole days, in a zone other than UTC.
    LocalRate(Duration, zone::Zone),
    Delay(Duration),
    At(Timestamp),
    OnceAfter(Duration),
    OnDemand,
}

impl Schedule {
    /// Fires by a cron expression, in UTC unless given [a zone](Self::in_zone).
    ///
    /// Five fields or a macro are [`Dialect::Unix`], seven are
    /// [`Dialect::Quartz`], and six are Spring or Quartz.
    ///
    /// Five fields may hold cronie's `~`, as in `0~30 4 * * *`: one value of
    /// the range, which follows from the name of the [`Job`](crate::Job) that
    /// is given the schedule. For `@reboot`, see [`is_at_start`](Self::is_at_start).
    ///
    /// # Errors
    ///
    /// The expression is malformed or longer than 1,000 bytes, or Spring and
    /// Quartz read it differently: then choose with [`Schedule::cron_in`].
    /// One that can never fire is no error, but has nothing
    /// [`upcoming`](Self::upcoming).
    pub fn cron(expression: &str) -> Result<Self> {
        Self::parse(None, expression)
    }

    /// Like [`Schedule::cron`], in the given dialect.
    pub fn cron_in(dialect: Dialect, expression: &str) -> Result<Self> {
        Self::parse(Some(dialect), expression)
    }

    /// Fires at once and then at a fixed rate, however long the runs take.
    pub fn every(period: Duration) -> Self {
        Self::new(Kind::Rate(whole_millis(period)))
    }

    /// Fires at once and then `period` after the end of each run.
    pub fn delay(period: Duration) -> Self {
        Self::new(Kind::Delay(whole_millis(period)))
    }

    /// Fires once, at `time` rounded up to a millisecond.
    pub fn at(time: Timestamp) -> Self {
        Self::new(Kind::At(saturating_round_up(time)))
    }

    /// Fires once, `delay` after the job is first stored.
    pub fn once_after(delay: Duration) -> Self {
        Self::new(Kind::OnceAfter(whole_millis(delay)))
    }

    /// Never fires by the clock: only [after](crate::Job::after) other jobs, on
    /// an [event](crate::Job::event), or when triggered (`Client::trigger`).
    pub fn on_demand() -> Self {
        Self::new(Kind::OnDemand)
    }

    /// Reads a cron expression in a [zone](time_zone), such as `Europe/Berlin`.
    ///
    /// A [rate](Self::every) of whole days or weeks takes a zone too. It then keeps the local
    /// time of its job's [start](crate::Job::start), which it needs, when the clocks change.
    ///
    /// # Errors
    ///
    /// [`time_zone`] does not know the name, or this is another kind of schedule.
    pub fn in_zone(mut self, name: &str) -> Result<Self> {
        let zone = zone::Zone(time_zone(name)?);
        self.kind = match self.kind {
            Kind::Cron(cron, _) => Kind::Cron(cron, zone),
            Kind::Rate(period) | Kind::LocalRate(period, _) if self.is_in_whole_days() => {
                // In UTC every day has 24 hours.
                match zone.name() == "UTC" {
                    true => Kind::Rate(period),
                    false => Kind::LocalRate(period, zone),
                }
            }
            _ => {
                return Err(Error::invalid(
                    "only cron and a rate of whole days have a time zone; remove the zone",
                ));
            }
        };
        Ok(self)
    }

    /// Holds the first firing back until `delay` after the job is first
    /// stored. The default is none. A schedule that fires once cannot have one.
    pub fn initial_delay(mut self, delay: Duration) -> Self {
        self.initial_delay = whole_millis(delay);
        self
    }

    /// Whether this is `Schedule::cron("@reboot")`, which has no times. Such a
    /// job runs once on each node that starts (`SchedulerBuilder::start`)
    /// with it declared, and not on a node that is given it later.
    pub fn is_at_start(&self) -> bool {
        matches!(&self.kind, Kind::Cron(cron, _) if cron.is_at_start())
    }

    /// Checks the schedule as storing a job does: a period is from 1 ms to
    /// 100 years, and any other delay at most 100 years.
    pub fn validate(&self) -> Result<()> {
        let problem = match self.kind {
            Kind::Rate(Duration::ZERO) | Kind::Delay(Duration::ZERO) => {
                "the period must be at least 1 ms"
            }
            Kind::Rate(period) | Kind::LocalRate(period, _) | Kind::Delay(period)
                if period > LONGEST =>
            {
                "the period must be at most 100 years"
            }
            Kind::OnceAfter(delay) if delay > LONGEST => "the delay must be at most 100 years",
            Kind::At(_) | Kind::OnceAfter(_) if !self.initial_delay.is_zero() => {
                "a schedule that fires once has no initial delay; move its time instead"
            }
            Kind::OnDemand if !self.initial_delay.is_zero() => {
                "a job that fires on demand has no initial delay"
            }
            _ if self.is_at_start() && !self.initial_delay.is_zero() => {
                "a job that runs at each node's start has no initial delay"
            }
            _ if self.initial_delay > LONGEST => "the initial delay must be at most 100 years",
            _ => return Ok(()),
        };
        Err(Error::invalid(problem))
    }

    /// The firings strictly after `after`, for a job first stored at that
    /// instant whose runs take no time. Empty at once if there are none.
    pub fn upcoming(&self, after: Timestamp) -> impl Iterator<Item = Timestamp> + use<> {
        let schedule = self.clone();
        let first = self.first(after);
        let next = move |&due: &Timestamp| {
            let next = schedule.nth_on(first, due, 1);
            let next = next.or_else(|| schedule.after_run(due));
            next.filter(|&next| next > due)
        };
        std::iter::successors(first, next).filter(move |&due| due > after)
    }

    /// What `Display` says, as data: a `code` and its parameters, with lengths in milliseconds.
    pub(crate) fn parts(&self) -> serde_json::Value {
        let lasting = |code: &str, length: &Duration| json!({ "code": code, "millis": length.as_millis() as u64 });
        let mut parts = match &self.kind {
            Kind::Cron(cron, _) if cron.is_at_start() => json!({ "code": "node_start" }),
            Kind::Cron(cron, zone) => cron.parts(&zone.name()),
            Kind::Rate(period) => lasting("every", period),
            Kind::LocalRate(period, zone) => {
                json!({ "code": "every", "millis": period.as_millis() as u64, "zone": zone.name() })
            }
            Kind::Delay(period) => lasting("delay", period),
            Kind::At(time) => json!({ "code": "at", "time": time }),
            Kind::OnceAfter(delay) => lasting("once_after", delay),
            Kind::OnDemand => json!({ "code": "on_demand" }),
        };
        if !self.initial_delay.is_zero() {
            parts["initial_delay_millis"] = (self.initial_delay.as_millis() as u64).into();
        }
        parts
    }

    /// The keys of the jobs file that give it. Defaults are left out.
    pub(crate) fn keys(&self) -> Keys {
        let duration = |length: &Duration| json!(crate::time::duration(length.as_millis()));
        let mut keys = vec![match &self.kind {
            Kind::Cron(cron, _) => ("cron", json!(cron.expression)),
            Kind::Rate(period) | Kind::LocalRate(period, _) => ("every", duration(period)),
            Kind::Delay(period) => ("delay", duration(period)),
            Kind::At(time) => ("at", json!(time)),
            Kind::OnceAfter(delay) => ("once_after", duration(delay)),
            Kind::OnDemand => ("on_demand", json!(true)),
        }];
        if let Kind::Cron(cron, _) = &self.kind
            && !Cron::parse(None, &cron.expression).is_ok_and(|guess| guess.dialect == cron.dialect)
        {
            keys.push(("dialect", json!(cron.dialect.name())));
        }
        if let Kind::Cron(_, zone) | Kind::LocalRate(_, zone) = &self.kind
            && zone.name() != "UTC"
        {
            keys.push(("timezone", json!(zone.name())));
        }
        if !self.initial_delay.is_zero() {
            keys.push(("initial_delay", duration(&self.initial_delay)));
        }
        (keys.into_iter().map(|(key, value)| (key.into(), value))).collect()
    }

    /// With each `~` drawn for the job of this name, alike on every node.
    pub(crate) fn for_job(self, name: &str) -> Self {
        self.seeded(xxh3_64(name.as_bytes()) as u32)
    }

    fn seeded(mut self, seed: u32) -> Self {
        if let Kind::Cron(cron, _) = &mut self.kind
            && let Some(redrawn) = cron.redrawn(seed)
        {
            *cron = Arc::new(redrawn);
        }
        self
    }

    fn new(kind: Kind) -> Self {
        Self {
            kind,
            initial_delay: Duration::ZERO,
        }
    }

    #[doc(hidden)]
    pub fn parse(dialect: Option<Dialect>, expression: &str) -> Result<Self> {
        let cron = Cron::parse(dialect, expression)?;
        Ok(Self::new(Kind::Cron(
            Arc::new(cron),
            zone::Zone(TimeZone::UTC),
        )))
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Cron(cron, _) if cron.is_at_start() => cron.fmt(f)?,
            Kind::Cron(cron, zone) => write!(f, "{cron} ({})", zone.name())?,
            Kind::Rate(period) => write!(f, "every {}", each(*period))?,
            Kind::LocalRate(period, zone) => {
                write!(f, "every {} ({})", each(*period), zone.name())?
            }
            Kind::Delay(period) => write!(f, "{} after each run ends", InWords(*period))?,
            Kind::OnDemand => f.write_str("on demand")?,
            Kind::At(time) => write!(f, "once, at {time}")?,
            Kind::OnceAfter(Duration::ZERO) => f.write_str("once, straight away")?,
            Kind::OnceAfter(delay) => write!(f, "once, after {}", InWords(*delay))?,
        }
        if !self.initial_delay.is_zero() {
            write!(f, ", starting after {}", InWords(self.initial_delay))?;
        }
        Ok(())
    }
}

/// What follows "every": "hour", or "2 hours".
fn each(period: Duration) -> String {
    let period = InWords(period).to_string();
    let unit = period.strip_prefix("1 ").filter(|rest| !rest.contains(' '));
    unit.unwrap_or(&period).to_owned()
}

impl FromStr for Dialect {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let named = |dialect: &Self| dialect.name().eq_ignore_ascii_case(name.trim());
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            Error::invalid(format_args!(
                "unknown cron dialect `{name:.40}`; use unix, spring or quartz"
            ))
        })
    }
}

/// Cuts off what stores do not keep, so that a setting equals its stored self.
pub(crate) fn whole_millis(duration: Duration) -> Duration {
    Duration::new(duration.as_secs(), duration.subsec_millis() * 1_000_000)
}
