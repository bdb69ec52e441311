//! From a table of keys to a job.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value as Json;

use super::schedule::{self, Zone};
use super::setting::LONGEST_LIST;
use super::{Fault, Fields, Group, Key, Value, all, calendar, cause, names};
use crate::{Calendar, Job, JobLock, Limit, RateLimit, Retry, Schedule, Subscription, time};

/// How many firings are looked at, for the two that are closest.
const FIRINGS: usize = 100;

/// Finds a calendar that is defined beside the job.
type Calendars<'a> = &'a dyn Fn(&str) -> Result<Calendar, String>;

/// The job without its [work](Group::Work). `now` serves only to warn of times that have passed.
///
/// Stand-ins for what is wrong let the other keys be checked too, so the job
/// is meaningless once a mistake has been reported.
pub fn read(
    name: &str,
    fields: &mut Fields<'_, '_>,
    calendars: Calendars<'_>,
    now: Timestamp,
) -> Job {
    let kind = schedule::kind(fields);
    for key in all() {
        if key.needs.is_some() && fields.has(key.name) && !fields.meets_need(key) {
            fields.refuse_needless(key);
        }
    }
    let zone = schedule::zone(fields);
    let schedule = kind.and_then(|kind| schedule::read(fields, kind, zone.as_ref(), now));
    let schedule = schedule.unwrap_or_else(|| Schedule::every(Duration::from_secs(1)));
    let named = |name| Job::new(name, schedule.clone());
    let mut job = valid(named(name)).unwrap_or_else(|cause| {
        fields.refuse_table(cause);
        named("job")
    });

    for key in all().iter().filter(|key| key.group != Group::Work) {
        if fields.has(key.name) {
            add(key, fields, &mut job, zone.as_ref(), calendars);
        }
    }
    schedule::doubt_bounds(fields, &job, now);
    doubt_lock(fields, &job, now);
    job
}

fn add(
    key: &Key,
    fields: &mut Fields<'_, '_>,
    job: &mut Job,
    zone: Option<&Zone<'_>>,
    calendars: Calendars<'_>,
) {
    match key.name {
        "start" | "end" => schedule::bound(fields, job, key.name, zone),
        "except" => except(key, fields, job, calendars),
        "event" => event(fields, job),
        // A bare number could count the attempts or only the further ones.
        "retry" => counted(
            key,
            fields,
            job,
            "{ attempts = 3 }, where attempts counts the first",
            |job, count| job.retry(Retry::attempts(count)),
        ),
        "limit" => counted(
            key,
            fields,
            job,
            "{ runs = 1, by = \"/tenant\" }",
            |job, count| job.limit(Limit::runs(count)),
        ),
        "rate_limit" => counted(
            key,
            fields,
            job,
            "{ starts = 5, per = \"1s\" }",
            |job, count| job.rate_limit(RateLimit::starts(count)),
        ),
        "lock" => lock(key, fields, job),
        "on" => {
            fields.refuse_empty(
                "on",
                "name a node or a label, or remove it to run on any node",
            );
            let places = fields.list("on", |place| Ok(place.text()?.trim()));
            set(fields, job, "on", |job, _| Ok(job.on(places)));
        }
        _ => add_plain(key, fields, job),
    }
}

fn add_plain(key: &Key, fields: &mut Fields<'_, '_>, job: &mut Job) {
    if let Some(add) = key.field.and_then(|field| field.add) {
        set(fields, job, key.name, |job, value| add(job, value, key));
    }
}

/// The job if it is valid. The cause is without the job's name, which a report adds.
pub fn valid(job: Job) -> Result<Job, Fault> {
    match job.validate() {
        Ok(()) => Ok(job),
        Err(error) => Err(Fault::new(
            error.code().unwrap_or("value"),
            cause("job", job.name(), &error),
        )),
    }
}

/// Adds `key` to the job, and says whether it did. The job is checked
/// after each key, so that a complaint points at the right key.
pub fn set<'a>(
    fields: &mut Fields<'a, '_>,
    job: &mut Job,
    key: &str,
    add: impl FnOnce(Job, &'a Value) -> Result<Job, String>,
) -> bool {
    let changed = fields.get_or_fault(key, |value| {
        valid(add(job.clone(), value).map_err(|cause| Fault::new("value", cause))?)
    });
    changed.map(|changed| *job = changed).is_some()
}

fn except(key: &Key, fields: &mut Fields<'_, '_>, job: &mut Job, defined: Calendars<'_>) {
    let (known, mut calendars) = (names(&key.keys), Vec::new());
    // Each is copied, and one too many is enough to have the job refused.
    for item in fields.list("except", Ok).into_iter().take(LONGEST_LIST + 1) {
        if item.table().is_ok() {
            let advice = |_: &str| format!("a calendar's keys are {}", known.join(", "));
            let mut table = Fields::new((item.at, item), &known, fields.report, advice);
            let name = table.get("name", Value::text).unwrap_or("calendar");
            calendars.push(calendar::read(name, &mut table));
        } else if !fields.report.is_full() {
            match item.text().and_then(defined) {
                Ok(calendar) => calendars.push(calendar),
                Err(cause) => (fields.report).mistake_in(Some("except"), (item.at, item.at), cause),
            }
        }
    }
    set(fields, job, "except", |job, _| {
        Ok(calendars.into_iter().fold(job, Job::except))
    });
}

fn event(fields: &mut Fields<'_, '_>, job: &mut Job) {
    set(fields, job, "event", |job, topic| {
        Ok(job.event(Subscription::to(topic.text()?)))
    });
    let (Some(mut event), Some((key, when))) = (job.subscription().cloned(), fields.json("when"))
    else {
        return;
    };
    let Json::Object(when) = when else {
        return fields.refuse(key, "expected a table, such as { \"/country\" = \"DE\" }");
    };
    for (pointer, allowed) in when {
        let allowed = match allowed {
            Json::Array(values) => values,
            value => vec![value],
        };
        if let Err(error) = Subscription::check_condition(&pointer, &allowed) {
            let mut entries = fields
                .value(key)
                .and_then(|when| when.table().ok())
                .into_iter()
                .flatten();
            return match entries.find(|entry| entry.name == pointer) {
                Some(entry) => fields.refuse_part(key, entry.at, error),
                None => fields.refuse(key, error),
            };
        }
        event = event.when(pointer, allowed);
    }
    job.terms.event = Some(Box::new(event));
}

/// The table under `key`, without those of its keys that lack what they need.
fn table<'a, 'r>(key: &Key, job: &'r mut Fields<'a, '_>, example: &str) -> Option<Fields<'a, 'r>> {
    let needless = Vec::from_iter(key.keys.iter().filter(|key| !job.meets_need(key)));
    let mut table = job.table(key.name, &names(&key.keys), example)?;
    needless.iter().for_each(|key| table.refuse_needless(key));
    Some(table)
}

/// A table whose first key is a count that it must have, and that `give` gives to a job.
fn counted(
    key: &Key,
    fields: &mut Fields<'_, '_>,
    job: &mut Job,
    example: &str,
    give: fn(Job, u32) -> Job,
) {
    let Some(mut table) = table(key, fields, example) else {
        return;
    };
    let count = key.keys[0].name;
    if !table.is_meant(count) {
        table.refuse_table(Fault::new(
            "incomplete",
            format_args!("it needs `{count}`, as in {example}"),
        ));
    }
    if !set(&mut table, job, count, |job, count| {
        Ok(give(job, count.number()?))
    }) {
        // A stand-in, so that the table's other keys are checked too.
        match valid(give(job.clone(), 1)) {
            Ok(stand_in) => *job = stand_in,
            Err(_) => return,
        }
    }
    (key.keys.iter()).for_each(|key| add_plain(key, &mut table, job));
}

/// The lock is named after the job unless it says otherwise.
fn lock(key: &Key, fields: &mut Fields<'_, '_>, job: &mut Job) {
    let own = JobLock::new(job.name());
    let has_lock = set(fields, job, "lock", |job, value| match value.boolean() {
        Some(false) => Ok(job),
        // As text, `true` would be one lock for all the jobs that say so.
        Some(true) => Ok(job.lock(own)),
        None if value.table().is_ok() => Ok(job.lock(own)),
        None => Ok(job.lock(JobLock::new(value.text()?))),
    });
    if has_lock
        && fields
            .value("lock")
            .is_some_and(|lock| lock.table().is_ok())
        && let Some(mut table) = table(key, fields, "")
    {
        set(&mut table, job, "name", |job, name| {
            Ok(job.lock(JobLock::new(name.text()?)))
        });
        (key.keys.iter()).for_each(|key| add_plain(key, &mut table, job));
    }
}

/// Warns of a lock that the job's next firing would find still taken.
fn doubt_lock(fields: &mut Fields<'_, '_>, job: &Job, now: Timestamp) -> Option<()> {
    let lock = (job.terms.lock.as_ref()).filter(|lock| !lock.at_least.is_zero())?;
    // The least time from a firing to the one that needs the same one of the lock's `limit` grants.
    let firings = Vec::from_iter(job.upcoming(now).take(FIRINGS));
    let pairs = (firings.iter()).zip(firings.iter().skip(lock.holders() as usize));
    let gaps = pairs.map(|(first, next)| next.duration_since(*first).unsigned_abs());
    let period = gaps.min()?;
    if lock.at_least < period.saturating_sub(job.terms.jitter) {
        return None;
    }
    let mut entries = fields.value("lock")?.table().ok()?;
    let entry = entries.find(|entry| super::same_word(entry.name.trim(), "at_least"));
    let less_jitter = match lock.at_least < period {
        true => ", less its `jitter`",
        false => "",
    };
    let doubt = Fault::new(
        "lock_outlasts_period",
        format!(
            "it is not shorter than the job's period of {}{less_jitter}, so a firing can find the job's own lock still taken, and is skipped; shorten it",
            time::duration(period.as_millis())
        ),
    );
    let at = entry.map_or(fields.at, |entry| entry.at);
    fields.report.warning_in(Some("at_least"), at, doubt);
    Some(())
}
