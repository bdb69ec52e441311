//! Times at which a job does not fire.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::civil::{Date, Time, Weekday};
use serde::{Deserialize, Serialize};

use super::zone::{Zone, time_zone};
use crate::limits::check_name;
use crate::{Error, Result};

const MOST_DATES: usize = 1000;
const MOST_WINDOWS: usize = 24;

/// Dates, weekdays and daily windows that a job [leaves out](crate::Job::except).
///
/// ```
/// # use tickonce_core as tickonce;
/// use tickonce::Calendar;
/// use tickonce::civil::{Weekday, date, time};
///
/// let closed = Calendar::new("closed")
///     .in_zone("Europe/Berlin")?
///     .dates([date(2030, 12, 25)])
///     .weekdays([Weekday::Saturday, Weekday::Sunday])
///     .window(time(22, 0, 0, 0), time(6, 0, 0, 0));
/// # Ok::<(), tickonce::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Calendar {
    pub(crate) name: String,
    pub(crate) zone: String,
    pub(crate) dates: BTreeSet<Date>,
    /// 1 is Monday.
    pub(crate) weekdays: BTreeSet<i8>,
    pub(crate) windows: Vec<(Time, Time)>,
}

impl Calendar {
    /// A calendar in UTC that excludes nothing.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            zone: "UTC".into(),
            dates: BTreeSet::new(),
            weekdays: BTreeSet::new(),
            windows: Vec::new(),
        }
    }

    /// The zone of its dates and times.
    pub fn in_zone(mut self, name: &str) -> Result<Self> {
        self.zone = Zone(time_zone(name)?).name().into();
        Ok(self)
    }

    /// Excludes whole days, up to 1,000.
    pub fn dates(mut self, dates: impl IntoIterator<Item = Date>) -> Self {
        self.dates.extend(dates);
        self
    }

    /// Excludes these days of every week.
    pub fn weekdays(mut self, weekdays: impl IntoIterator<Item = Weekday>) -> Self {
        (self.weekdays).extend(weekdays.into_iter().map(Weekday::to_monday_one_offset));
        self
    }

    /// Excludes the time from `from` up to, but not including, `to` on every
    /// day. It may cross midnight. A calendar has up to 24 of these.
    pub fn window(mut self, from: Time, to: Time) -> Self {
        self.windows.push((from, to));
        self
    }

    /// Checks the name and the limits.
    pub fn validate(&self) -> Result<()> {
        check_name("calendar", &self.name)?;
        time_zone(&self.zone)?;
        let fault = if self.dates.len() > MOST_DATES {
            "it has more than 1,000 dates"
        } else if self.windows.len() > MOST_WINDOWS {
            "it has more than 24 windows"
        } else if self.windows.iter().any(|(from, to)| from == to) {
            "a window ends when it begins"
        } else if self.weekdays.len() == 7 {
            "it excludes every day of the week"
        } else {
            return Ok(());
        };
        Err(Error::invalid(format_args!(
            "calendar {:?}: {fault}",
            self.name
        )))
    }

    /// Whether `time` is excluded, and a later time until which that stays so.
    pub(crate) fn stretch(&self, time: Timestamp) -> (bool, Timestamp) {
        let Ok(zone) = time_zone(&self.zone) else {
            return (false, Timestamp::MAX);
        };
        let offset = zone.to_offset(time);
        let local = offset.to_datetime(time);
        let (date, clock) = (local.date(), local.time());
        let within = |&(from, to): &(Time, Time)| match from < to {
            true => from <= clock && clock < to,
            false => from <= clock || clock < to,
        };
        let excluded = self.dates.contains(&date)
            || (self.weekdays).contains(&date.weekday().to_monday_one_offset())
            || self.windows.iter().any(within);

        let edges = self.windows.iter().flat_map(|&(from, to)| [from, to]);
        let edge = edges.filter(|edge| *edge > clock).min();
        let midnight = || Some(date.tomorrow().ok()?.to_datetime(Time::midnight()));
        let edge = edge.map(|edge| date.to_datetime(edge)).or_else(midnight);
        let edge = edge.and_then(|edge| offset.to_timestamp(edge).ok());
        // The offset holds only until the clocks change.
        let change = zone.following(time).next().map(|change| change.timestamp());
        (
            excluded,
            edge.into_iter()
                .chain(change)
                .min()
                .unwrap_or(Timestamp::MAX),
        )
    }
}
