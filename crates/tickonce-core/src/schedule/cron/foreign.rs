//! Expressions that were written for another scheduler, and our form of each.
//!
//! Advice gives the whole schedule, and never one that fires at other times.

use super::Dialect;
use super::field::{WEEKDAYS, number};
use super::parse::read_by_shape;

/// The ASCII sign for what a Chinese or Japanese keyboard, or a word processor, puts in its place.
pub(super) fn plain_sign(sign: char) -> char {
    match sign {
        '！'..='～' => char::from((u32::from(sign) - u32::from('！')) as u8 + b'!'),
        '、' => ',',
        '‐'..='—' | '−' => '-',
        _ => sign,
    }
}

/// What to say of `text`, which has single spaces and has been refused, if it is another scheduler's.
pub(super) fn advice(dialect: Option<Dialect>, text: &str) -> Option<String> {
    if let Some(advice) = period(text).or_else(|| one_shot(text)) {
        return Some(advice);
    }
    let (zone, rest) = split_zone(text);
    let fields: Vec<&str> = rest.split(' ').collect();
    let rewritten = (aws(rest).or_else(|| jenkins(&fields)))
        .or_else(|| pg_cron(&fields))
        .or_else(|| with_year(&fields))
        .or_else(|| with_command(&fields));
    let (cause, ours) = match (rewritten, zone) {
        (Some(rewritten), _) => rewritten,
        (None, Some(_)) => ("the zone is no part of the expression", rest.to_owned()),
        (None, None) => return doubtful_weekday(dialect, &fields),
    };
    let zone = zone.map(|zone| format!(" with timezone = \"{zone}\""));
    let zone = zone.unwrap_or_default();
    Some(match read_by_shape(&ours) {
        Ok(cron) if is_jenkins(&fields) && cron.days.either => {
            "Jenkins fires only when both day fields match, and five-field cron when either does; \
             put a seconds field in front, which needs both, and choose a value for each `H`"
                .to_owned()
        }
        Ok(cron) if dialect.is_some_and(|dialect| dialect != cron.dialect) => {
            format!("{cause}; write `{ours}`{zone}, and leave the dialect out")
        }
        Ok(_) => format!("{cause}; write `{ours}`{zone}"),
        Err(problem) => format!(
            "{cause}; here it is `{ours}`{zone}, in which {}",
            problem.text
        ),
    })
}

/// The text between the brackets of `name(…)`.
fn inside<'a>(name: &str, text: &'a str) -> Option<&'a str> {
    let (before, rest) = text.strip_suffix(')')?.split_once('(')?;
    (before.trim().eq_ignore_ascii_case(name)).then(|| rest.trim())
}

/// AWS's `rate(20 minutes)`, Go's `@every 1h30m` and pg_cron's `30 seconds`.
fn period(text: &str) -> Option<String> {
    let text = split_zone(text).1.to_ascii_lowercase();
    let period = match text.strip_prefix("@every ") {
        Some(period) => period.to_owned(),
        None => {
            let (count, unit) = inside("rate", &text).unwrap_or(&text).split_once(' ')?;
            let units = ["second", "minute", "hour", "day"];
            let unit = (units.iter()).find(|known| **known == unit.trim_end_matches('s'))?;
            format!("{}{unit:.1}", number(count)?)
        }
    };
    Some(format!(
        "this is a fixed rate; in place of `cron`, write every = \"{period}\""
    ))
}

/// AWS's `at(2030-01-31T09:00:00)`.
fn one_shot(text: &str) -> Option<String> {
    let time = inside("at", text)?;
    Some(format!(
        "this fires once; in place of `cron`, write at = \"{time}\" with the `timezone` that it had, or \"UTC\""
    ))
}

/// The prefix of robfig/cron and Kubernetes, and the line above a Jenkins schedule.
fn split_zone(text: &str) -> (Option<&str>, &str) {
    let prefixed = || {
        let (setting, rest) = text.split_once(' ')?;
        let (name, zone) = setting.split_once('=')?;
        let is_zone = ["CRON_TZ", "TZ"]
            .iter()
            .any(|known| known.eq_ignore_ascii_case(name));
        is_zone.then(|| (Some(zone.trim_matches(['"', '\''])), rest))
    };
    prefixed().unwrap_or((None, text))
}

/// Why it cannot stay as it is, and our form of it.
type Rewritten = (&'static str, String);

/// Quartz's fields without the second, which shows in where the `?` stands.
fn aws(text: &str) -> Option<Rewritten> {
    let wrapped = inside("cron", text);
    let text = wrapped.unwrap_or(text);
    let fields: Vec<&str> = text.split(' ').collect();
    let is_aws = match fields[..] {
        [_, _, date, _, weekday, year] => {
            let has_year = year == "*" || is_year(year);
            has_year && (wrapped.is_some() || (date == "?") != (weekday == "?"))
        }
        _ => false,
    };
    let cause = "this is AWS's form, which has a year and no second";
    is_aws.then(|| (cause, format!("0 {text}")))
}

fn is_year(field: &str) -> bool {
    let first = field.split([',', '-', '/']).next().and_then(number);
    first.is_some_and(|year| year >= 1970)
}

fn is_jenkins(fields: &[&str]) -> bool {
    let is_hashed = |item: &str| {
        let rest = item.strip_prefix(['H', 'h']);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['(', '/']))
    };
    fields.len() == 5 && (fields.iter()).any(|field| field.split(',').any(is_hashed))
}

fn jenkins(fields: &[&str]) -> Option<Rewritten> {
    let item = |place: usize, item: &str| {
        let (range, step) = item.split_at(item.find('/').unwrap_or(item.len()));
        match inside("H", range) {
            Some(range) => format!("{}{step}", range.replace('-', "~")),
            None if !range.eq_ignore_ascii_case("H") => item.to_owned(),
            // Jenkins keeps to the days that every month has.
            None if place == 2 && !step.is_empty() => format!("1~28{step}"),
            None => format!("~{step}"),
        }
    };
    let field = |(place, field): (usize, &&str)| {
        Vec::from_iter(field.split(',').map(|text| item(place, text))).join(",")
    };
    let ours = Vec::from_iter(fields.iter().enumerate().map(field)).join(" ");
    is_jenkins(fields).then_some(("Jenkins's `H` is `~` here", ours))
}

fn pg_cron(fields: &[&str]) -> Option<Rewritten> {
    let [minute, hour, date, month, weekday] = fields else {
        return None;
    };
    let ours = [minute, hour, &*date.replace('$', "L"), month, weekday].join(" ");
    (date.split(',').any(|item| item == "$")).then_some(("pg_cron's `$` is `L` here", ours))
}

/// Five fields and a year, as supercronic has them.
fn with_year(fields: &[&str]) -> Option<Rewritten> {
    let &[minute, hour, date, month, weekday, year] = fields else {
        return None;
    };
    let (date, weekday) = match (date, weekday) {
        (date, "*") => (date, "?".to_owned()),
        ("*", weekday) => ("?", named(weekday)?),
        _ => return None,
    };
    let ours = format!("0 {minute} {hour} {date} {month} {weekday} {year}");
    (is_year(year) && read_by_shape(&ours).is_ok())
        .then_some(("a year needs seven fields, with the second in front", ours))
}

/// A whole line of a crontab, if its command is a path.
fn with_command(fields: &[&str]) -> Option<Rewritten> {
    let (schedule, command) = fields.split_at_checked(5)?;
    let is_path = |word: &&str| word.starts_with('/') && word.contains(char::is_alphabetic);
    let cause = "the command is no part of the expression";
    (command.first().is_some_and(is_path)).then(|| (cause, schedule.join(" ")))
}

/// Seven fields with no `?` are not from Quartz, which would count the weekday differently.
fn doubtful_weekday(dialect: Option<Dialect>, fields: &[&str]) -> Option<String> {
    let &[second, minute, hour, "*", month, weekday, year] = fields else {
        return None;
    };
    let names = named(weekday).filter(|names| names != weekday && dialect.is_none())?;
    let ours = format!("{second} {minute} {hour} ? {month} {names} {year}");
    read_by_shape(&ours).is_ok().then(|| {
        format!(
            "seven fields are read as Quartz, where one day field is `?` and Sunday is 1; \
             if Sunday is 0 here, as in supercronic, write `{ours}`"
        )
    })
}

/// Weekdays and ranges of them, where Sunday is 0 or 7, by their names. `None` for any other form.
fn named(weekdays: &str) -> Option<String> {
    let day = |text: &str| match number(text) {
        Some(day @ ..=7) => Some(WEEKDAYS[day as usize % 7][..3].to_ascii_uppercase()),
        None if text.bytes().all(|byte| byte.is_ascii_alphabetic()) => Some(text.to_owned()),
        _ => None,
    };
    let item = |item: &str| match item.split_once('-') {
        Some(("0", "7")) => Some("SUN-SAT".to_owned()),
        Some((from, to)) => Some(format!("{}-{}", day(from)?, day(to)?)),
        None => day(item),
    };
    let items: Option<Vec<_>> = weekdays.split(',').map(item).collect();
    Some(items?.join(","))
}
