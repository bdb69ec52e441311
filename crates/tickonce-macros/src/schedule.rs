//! The keys that say when a job fires.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::{Error, Result};

use crate::keys::{Key, Keys};
use tickonce_core::time::Written;
use tickonce_core::{Dialect, Schedule, parse_duration, time_zone};

#[rustfmt::skip]
pub(crate) const KEYS: [&str; 13] = [
    "cron", "every", "delay", "at", "once_after", "on_demand",
    "dialect", "timezone", "initial_delay", "start", "end", "max_runs", "except",
];
const KINDS: &[&str] = KEYS.split_at(6).0;
/// The kinds that fire more than once.
pub(crate) const RECURRING: [&str; 3] = ["cron", "every", "delay"];
/// Keys that mean something only beside one of some others.
const QUALIFIERS: [(&str, &[&str]); 3] = [
    ("dialect", &["cron"]),
    ("timezone", &["cron", "at", "start", "end"]),
    ("initial_delay", &RECURRING),
];
const SCHEDULED_ONLY: [&str; 5] = ["start", "end", "max_runs", "except", "jitter"];
const DAY_MILLIS: u128 = 24 * 3600 * 1000;

/// An expression that gives the `Schedule`.
pub(crate) fn schedule(keys: &Keys) -> Result<TokenStream> {
    let kind = kind(keys)?;
    for (word, others) in QUALIFIERS {
        let alone = others.iter().all(|other| keys.find(other).is_none());
        if let Some(key) = keys.find(word).filter(|_| alone) {
            let others = others.join(", ");
            return Err(key.refuse(format_args!(
                "it has no effect without one of {others}; remove it"
            )));
        }
    }
    let constructor = match kind.map(|key| (key, key.word.as_str())) {
        Some((key, "cron")) => cron(keys, key)?,
        Some((key, word @ ("every" | "delay" | "once_after"))) => {
            let duration = key.duration(if word == "once_after" { 0 } else { 1 })?;
            let word = format_ident!("{word}");
            let zone = local_zone(keys, key)?.into_iter();
            quote!(#word(#duration) #(.in_zone(#zone)?)*)
        }
        Some((key, "at")) => {
            let time = time(keys, key)?;
            quote!(at(#time))
        }
        _ => match SCHEDULED_ONLY.iter().find_map(|word| keys.find(word)) {
            Some(key) => {
                return Err(key.refuse("it has no effect on a job with no schedule; remove it"));
            }
            None => quote!(on_demand()),
        },
    };
    let initial_delay = keys.call("initial_delay", |key| key.duration(0))?;
    Ok(quote!(::tickonce::Schedule::#constructor #initial_delay))
}

/// The calls on the `Job` that narrow its schedule.
pub(crate) fn bounds(keys: &Keys) -> Result<TokenStream> {
    let start = keys.call("start", |key| time(keys, key))?;
    let end = keys.call("end", |key| time(keys, key))?;
    let max_runs = keys.call("max_runs", |key| key.number(1..=u64::MAX))?;
    let calendars = keys
        .get("except", |key| key.each(Key::expression))?
        .unwrap_or_default();
    Ok(quote!(#start #end #max_runs #(.except(#calendars))*))
}

/// The key that gives the schedule; none if only parents or events fire the job.
fn kind(keys: &Keys) -> Result<Option<&Key>> {
    let off = keys.get("on_demand", Key::flag)? == Some(false);
    let is_kind = |key: &&Key| KINDS.contains(&&*key.word) && !(off && key.word == "on_demand");
    let mut given = keys.iter().filter(is_kind);
    match (given.next(), given.next()) {
        (Some(first), Some(second)) => Err(second.refuse(format_args!(
            "the schedule is already given by `{}`; keep one (a wait before the first firing is `initial_delay`)",
            first.word
        ))),
        (None, _) if keys.find("after").or(keys.find("event")).is_none() => Err(Error::new(
            Span::call_site(),
            format_args!("the job has no schedule; add one of {}, after, event", KINDS.join(", ")),
        )),
        (kind, _) => Ok(kind),
    }
}

fn cron(keys: &Keys, key: &Key) -> Result<TokenStream> {
    let dialects = Dialect::ALL.map(|dialect| (dialect.name(), dialect));
    let dialect = keys.get("dialect", |key| key.choice(&dialects))?;
    let expression = key.parsed(|text| Schedule::parse(dialect, text).map(|_| text.to_owned()))?;
    let zone = keys
        .get("timezone", |key| key.parsed(time_zone).and(key.text()))?
        .into_iter();
    let constructor = match dialect.map(|dialect| format_ident!("{}", format!("{dialect:?}"))) {
        Some(dialect) => quote!(cron_in(::tickonce::Dialect::#dialect, #expression)),
        None => quote!(cron(#expression)),
    };
    Ok(quote!(#constructor? #(.in_zone(#zone)?)*))
}

/// The zone of a rate of whole days, which keeps the local time of its `start`.
fn local_zone(keys: &Keys, kind: &Key) -> Result<Option<String>> {
    if kind.word != "every" || keys.find("start").is_none() {
        return Ok(None);
    }
    let is_in_days = kind
        .parsed(parse_duration)?
        .as_millis()
        .is_multiple_of(DAY_MILLIS);
    let zone = keys.get("timezone", |key| key.parsed(time_zone).and(key.text()))?;
    Ok(zone.filter(|_| is_in_days))
}

fn time(keys: &Keys, key: &Key) -> Result<TokenStream> {
    let zone = keys.get("timezone", |key| key.parsed(time_zone))?;
    let written = key.parsed(Written::parse)?;
    if !written.has_time_of_day() {
        return Err(key.error("a date needs a time of day, as in \"2030-01-31T09:00:00Z\""));
    }
    let time = written
        .resolve(zone.as_ref())
        .map_err(|cause| key.error(cause))?;
    let (second, nanos) = (time.as_second(), time.subsec_nanosecond());
    Ok(quote!(::tickonce::Timestamp::constant(#second, #nanos)))
}
