//! A schedule as JSON. Stores keep this, so a key never changes its meaning,
//! and a new one is left out while it has its default.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

use super::{Kind, Schedule, millis};
use crate::{Error, Result};

/// An unknown key is refused: a node that ignored one from a newer version
/// would fire at the wrong times.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Stored {
    #[serde(skip_serializing_if = "Option::is_none")]
    cron: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dialect: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<String>,
    /// What each `~` in `cron` is drawn from.
    #[serde(skip_serializing_if = "Option::is_none")]
    seed: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none", with = "millis")]
    every_ms: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none", with = "millis")]
    delay_ms: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none", with = "millis")]
    once_after_ms: Option<Duration>,
    #[serde(skip_serializing_if = "Duration::is_zero", with = "millis")]
    initial_delay_ms: Duration,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    on_demand: bool,
}

impl Stored {
    fn new(schedule: &Schedule) -> Self {
        let mut stored = Self {
            initial_delay_ms: schedule.initial_delay,
            ..Self::default()
        };
        match &schedule.kind {
            Kind::Cron(cron, zone) => {
                stored.cron = Some(cron.expression.clone());
                stored.dialect = Some(cron.dialect.name().to_owned());
                stored.zone = Some(zone.name().into());
                stored.seed = Some(cron.seed).filter(|seed| *seed != 0);
            }
            Kind::Rate(period) => stored.every_ms = Some(*period),
            Kind::LocalRate(period, zone) => {
                stored.every_ms = Some(*period);
                stored.zone = Some(zone.name().into());
            }
            Kind::Delay(period) => stored.delay_ms = Some(*period),
            Kind::At(time) => stored.at = Some(*time),
            Kind::OnceAfter(delay) => stored.once_after_ms = Some(*delay),
            Kind::OnDemand => stored.on_demand = true,
        }
        stored
    }

    fn load(self) -> Result<Schedule> {
        let dialect = self.dialect.as_deref().map(str::parse).transpose()?;
        let kinds = [
            self.cron
                .map(|text| Schedule::parse(dialect, &text))
                .transpose()?,
            self.every_ms.map(Schedule::every),
            self.delay_ms.map(Schedule::delay),
            self.at.map(Schedule::at),
            self.once_after_ms.map(Schedule::once_after),
            self.on_demand.then(Schedule::on_demand),
        ];
        let mut kinds = kinds.into_iter().flatten();
        let (Some(mut schedule), None) = (kinds.next(), kinds.next()) else {
            return Err(Error::invalid(
                "a schedule needs exactly one of `cron`, `every_ms`, `delay_ms`, `at`, `once_after_ms` and `on_demand`",
            ));
        };
        if dialect.is_some() && !schedule.is_cron() {
            return Err(Error::invalid(
                "only a cron schedule has a dialect; remove the dialect",
            ));
        }
        if let Some(zone) = self.zone {
            schedule = schedule.in_zone(&zone)?;
        }
        schedule = schedule.seeded(self.seed.unwrap_or(0));
        schedule = schedule.initial_delay(self.initial_delay_ms);
        schedule.validate()?;
        Ok(schedule)
    }
}

/// The form that stores keep, as for a [`Job`](crate::Job).
impl Serialize for Schedule {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Stored::new(self).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Schedule {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Stored::deserialize(from)?.load().map_err(D::Error::custom)
    }
}
