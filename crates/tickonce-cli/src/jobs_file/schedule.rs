//! The keys that say when a job fires.

use jiff::Timestamp;
use tickonce::{Dialect, Schedule};

use super::fields::Fields;
use crate::time::Written;

const KINDS: [&str; 5] = ["cron", "every", "delay", "at", "once_after"];
const DIALECTS: [(&str, Dialect); 3] = [
    ("unix", Dialect::Unix),
    ("spring", Dialect::Spring),
    ("quartz", Dialect::Quartz),
];
/// Keys that qualify only some kinds of schedule.
const QUALIFIERS: [(&str, &[&str]); 3] = [
    ("dialect", &["cron"]),
    ("timezone", &["cron", "at"]),
    ("initial_delay", &["cron", "every", "delay"]),
];

/// None only after a mistake has been reported. `heading` is the place of the job's name.
pub(super) fn read(
    fields: &mut Fields<'_, '_>,
    heading: usize,
    now: Timestamp,
) -> Option<Schedule> {
    let kind = kind(fields, heading);
    let dialect = fields.get("dialect", |value| value.choice(&DIALECTS));
    let zone = fields.get("timezone", |value| {
        let name = value.text()?.trim();
        Ok((
            name,
            tickonce::time_zone(name).map_err(|error| error.to_string())?,
        ))
    });
    let initial_delay = fields.get("initial_delay", |value| value.duration());

    let kind = kind?;
    let schedule = match kind {
        // It cannot be read without knowing which dialect was meant.
        "cron" if dialect.is_none() && (fields.has("dialect") || fields.is_misspelt("dialect")) => {
            None
        }
        "cron" => fields.get(kind, |value| {
            let schedule = match dialect {
                Some(dialect) => Schedule::cron_in(dialect, value.text()?),
                None => Schedule::cron(value.text()?),
            };
            let schedule = match &zone {
                Some((name, _)) => schedule.and_then(|schedule| schedule.in_zone(name)),
                None => schedule,
            };
            schedule.map_err(|error| error.to_string())
        }),
        "at" => {
            let utc = jiff::tz::TimeZone::UTC;
            // A wrong zone is one mistake, not two.
            let stand_in =
                (fields.has("timezone") || fields.is_misspelt("timezone")).then_some(&utc);
            fields.get(kind, |value| {
                let time = Written::parse(value.text()?)?;
                if !time.has_time_of_day() {
                    return Err("a date needs a time of day, as in \"2030-01-31T09:00:00Z\"".into());
                }
                let zone = zone.as_ref().map(|(_, zone)| zone).or(stand_in);
                checked(Schedule::at(time.resolve(zone)?))
            })
        }
        "every" => fields.get(kind, |value| checked(Schedule::every(value.duration()?))),
        "delay" => fields.get(kind, |value| checked(Schedule::delay(value.duration()?))),
        _ => fields.get(kind, |value| {
            checked(Schedule::once_after(value.duration()?))
        }),
    }?;

    if schedule.upcoming(now).next().is_none() {
        let at = fields.place(kind)?;
        match kind {
            "cron" => fields.report.warning(at, "this schedule can never fire; look at its days, months and years"),
            "at" => fields.report.warning(at, "this time is in the past; unless it has fired, `misfire` decides whether it still does"),
            _ => {}
        }
    }
    match initial_delay.filter(|_| !matches!(kind, "at" | "once_after")) {
        Some(delay) => fields.get("initial_delay", |_| checked(schedule.initial_delay(delay))),
        None => Some(schedule),
    }
}

fn checked(schedule: Schedule) -> Result<Schedule, String> {
    schedule.validate().map_err(|error| error.to_string())?;
    Ok(schedule)
}

/// The key that gives the schedule. Reports the keys that do not go with it.
fn kind(fields: &mut Fields<'_, '_>, heading: usize) -> Option<&'static str> {
    let mut given: Vec<_> = KINDS.into_iter().filter(|key| fields.has(key)).collect();
    given.sort_by_key(|key| fields.place(key));
    let Some((kind, others)) = given.split_first() else {
        if !KINDS.iter().any(|key| fields.is_misspelt(key)) {
            let message = format_args!("it has no schedule; add one of {}", KINDS.join(", "));
            fields.report.mistake(heading, message);
        }
        return None;
    };
    for other in others {
        let fix = match (*kind, *other) {
            ("delay", _) | (_, "delay") => {
                "keep one; a wait before the first firing is `initial_delay`"
            }
            _ => "keep one, or make two jobs",
        };
        fields.refuse(
            other,
            format_args!("the schedule is already given by `{kind}`; {fix}"),
        );
    }
    for (key, kinds) in QUALIFIERS {
        if !given.iter().any(|kind| kinds.contains(kind)) {
            let kinds = kinds.join(", ");
            fields.refuse(
                key,
                format_args!("it has no effect on `{kind}`, only on {kinds}; remove it"),
            );
        }
    }
    Some(kind)
}
