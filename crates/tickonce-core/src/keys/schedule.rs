//! Reading the keys that say when a job fires.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Fault, Fields, SCHEDULES, Value, cron, set};
use crate::time::Written;
use crate::{Dialect, Job, Schedule, time_zone};

/// With its name as it was written.
pub(super) type Zone<'a> = (&'a str, TimeZone);

pub(super) fn zone<'a>(fields: &mut Fields<'a, '_>) -> Option<Zone<'a>> {
    fields.get("timezone", |value| {
        let name = value.text()?.trim();
        Ok((name, time_zone(name).map_err(|error| error.to_string())?))
    })
}

/// The key that gives the schedule. None only after a mistake has been reported.
pub(super) fn kind(fields: &mut Fields<'_, '_>) -> Option<&'static str> {
    let mut given = Vec::from_iter(SCHEDULES.iter().copied().filter(|key| fields.has(key)));
    given.sort_by_key(|key| fields.place(key));
    let on_demand = fields.get("on_demand", Value::flag);
    let Some((&kind, others)) = given.split_first() else {
        if SCHEDULES.iter().any(|key| fields.is_meant(key)) {
            return None;
        }
        let parents = fields.value("after").map(|after| after.items().len());
        let unreadable = on_demand.is_none() && fields.is_meant("on_demand");
        let follows = parents != Some(0) && fields.is_meant("after");
        if on_demand == Some(true) || unreadable || follows || fields.is_meant("event") {
            return Some("on_demand");
        }
        fields.refuse_table(Fault::new(
            "no_schedule",
            format_args!(
                "it has no schedule; add one of {}, after or event, or on_demand = true",
                SCHEDULES.join(", ")
            ),
        ));
        SCHEDULES.iter().for_each(|key| fields.excuse(key));
        return None;
    };
    let on_demand = (on_demand == Some(true)).then_some(&"on_demand");
    for &other in on_demand.into_iter().chain(others) {
        let fix = match (kind, other) {
            (_, "on_demand") => ", since any job can be run on demand",
            ("delay", _) | (_, "delay") => "; a wait before the first firing is `initial_delay`",
            _ => ", or make two jobs",
        };
        let cause = Fault::new(
            "two_schedules",
            format_args!("the schedule is already given by `{kind}`; keep one{fix}"),
        );
        fields.refuse(other, cause);
    }
    Some(kind)
}

/// None only after a mistake has been reported.
pub(super) fn read(
    fields: &mut Fields<'_, '_>,
    kind: &str,
    zone: Option<&Zone<'_>>,
    now: Timestamp,
) -> Option<Schedule> {
    let dialects = Dialect::ALL.map(|dialect| (dialect.name(), dialect));
    let dialect = fields.get("dialect", |value| value.choice(&dialects));
    let initial_delay = fields.get("initial_delay", Value::duration);
    let mut lasting =
        |new: fn(_) -> Schedule| fields.get(kind, |value| checked(new(value.duration()?)));
    let schedule = match kind {
        "on_demand" => return Some(Schedule::on_demand()),
        "every" => lasting(Schedule::every),
        "delay" => lasting(Schedule::delay),
        "once_after" => lasting(Schedule::once_after),
        "at" => time(fields, kind, zone).map(Schedule::at),
        // It cannot be read without knowing which dialect was meant.
        _ if dialect.is_none() && fields.is_meant("dialect") => None,
        _ => fields.get_or_fault(kind, |value| {
            let text = value.text()?;
            let schedule = Schedule::parse(dialect, text).and_then(|schedule| match zone {
                Some((name, _)) => schedule.in_zone(name),
                None => Ok(schedule),
            });
            schedule.map_err(|error| {
                Fault::new(error.code().unwrap_or("cron"), cron::explain(text, &error))
            })
        }),
    }?;

    fields.warn("cron", |value| {
        Some(Fault::new(
            "long_step",
            cron::long_step(value.text().ok()?)?,
        ))
    });
    if schedule.upcoming(now).next().is_none() && !schedule.is_at_start() {
        let at = fields.place(kind)?;
        match kind {
            "cron" => fields.report.warning(at, Fault::new("never_fires", "this schedule can never fire; look at its days, months and years")),
            "at" => fields.report.warning(at, Fault::new("past", "this time is in the past; unless it has already fired, by default the job runs at once; misfire = \"skip\" prevents that")),
            _ => {}
        }
    }
    match initial_delay {
        Some(delay) => fields.get("initial_delay", |_| checked(schedule.initial_delay(delay))),
        None => Some(schedule),
    }
}

/// Adds `start` or `end`.
pub(super) fn bound(
    fields: &mut Fields<'_, '_>,
    job: &mut Job,
    key: &str,
    zone: Option<&Zone<'_>>,
) {
    let Some(time) = time(fields, key, zone) else {
        return;
    };
    set(fields, job, key, |job, _| match key {
        "start" => Ok(keep_local_time(job.start(time), zone)),
        _ => Ok(job.end(time)),
    });
}

/// Warns if `start`, `end` and the calendars leave no firing.
pub(super) fn doubt_bounds(fields: &mut Fields<'_, '_>, job: &Job, now: Timestamp) {
    if let Some(at) = ["end", "except", "start"]
        .iter()
        .find_map(|key| fields.place(key))
        && job.upcoming(now).next().is_none()
        && job.schedule().upcoming(now).next().is_some()
    {
        let message = Fault::new(
            "never_fires",
            "it will not fire: `start`, `end` and `except` leave none of its schedule's times",
        );
        fields.report.warning(at, message);
    }
}

/// Gives the zone to a rate of whole days. Beside other rates it only says how to read the times.
fn keep_local_time(job: Job, zone: Option<&Zone<'_>>) -> Job {
    match zone.and_then(|(name, _)| job.schedule().clone().in_zone(name).ok()) {
        Some(zoned) => job.reschedule(zoned),
        None => job,
    }
}

fn time(fields: &mut Fields<'_, '_>, key: &str, zone: Option<&Zone<'_>>) -> Option<Timestamp> {
    let utc = TimeZone::UTC;
    // A wrong zone is one mistake, not two.
    let stand_in = fields.is_meant("timezone").then_some(&utc);
    fields.get(key, |value| {
        let time = Written::parse(value.text()?)?;
        if !time.has_time_of_day() {
            return Err("a date needs a time of day, as in \"2030-01-31T09:00:00Z\"".into());
        }
        time.resolve(zone.map(|(_, zone)| zone).or(stand_in))
    })
}

fn checked(schedule: Schedule) -> Result<Schedule, String> {
    schedule.validate().map_err(|error| error.to_string())?;
    Ok(schedule)
}
