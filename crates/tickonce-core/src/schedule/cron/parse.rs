//! Reading a whole expression: its dialect, its macros and its two day fields.

use super::{
    AT_START, Cron, Dialect, Set, Years,
    days::{DateRule, Days, EVERY_DATE, EVERY_WEEKDAY, SATURDAY, WeekdayRule},
    field::{Field, Unit, is_name, number},
    foreign,
};
use crate::error::Fault;

/// Room to list every value of every field but the year.
const EXPRESSION_BYTES: usize = 1000;

const MACROS: [(&str, &str); 8] = [
    ("@hourly", "0 0 * * * *"),
    ("@daily", "0 0 0 * * *"),
    ("@midnight", "0 0 0 * * *"),
    ("@weekly", "0 0 0 * * 0"),
    ("@monthly", "0 0 0 1 * *"),
    ("@yearly", "0 0 0 1 1 *"),
    ("@annually", "0 0 0 1 1 *"),
    // A day that never comes.
    (AT_START, "0 0 0 31 2 *"),
];

impl Cron {
    /// Reads `text` in `dialect`, or in the one that its shape implies.
    pub(crate) fn parse(dialect: Option<Dialect>, text: &str) -> Result<Self, Fault> {
        if text.len() > EXPRESSION_BYTES {
            return Err(Fault::new(
                "cron",
                format!(
                    "the cron expression has {} bytes; the limit is {EXPRESSION_BYTES}",
                    text.len()
                ),
            ));
        }
        let text: String = text.chars().map(foreign::plain_sign).collect();
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if text.is_empty() {
            return Err("the cron expression is empty; `0 2 * * *` is every day at 02:00".into());
        }
        match dialect {
            Some(dialect) => read(dialect, &text, 0),
            None => read_by_shape(&text),
        }
        .map_err(|problem| {
            // What is wrong with a field is no help if the fields were meant another way.
            let (code, problem) = match foreign::advice(dialect, &text) {
                Some(advice) => (None, advice),
                None => (problem.code, problem.text),
            };
            Fault::new(
                code.unwrap_or("cron"),
                format_args!("cron `{text}`: {problem}"),
            )
        })
    }

    /// The same expression with each `~` drawn from `seed`, if that changes anything.
    pub(crate) fn redrawn(&self, seed: u32) -> Option<Self> {
        let differs = seed != self.seed && self.expression.contains('~');
        differs.then(|| read(self.dialect, &self.expression, seed).ok())?
    }
}

pub(super) fn read_by_shape(text: &str) -> Result<Cron, Fault> {
    match text.split(' ').count() {
        _ if text.starts_with('@') => read(Dialect::Unix, text, 0),
        5 => read(Dialect::Unix, text, 0),
        6 => read_six_fields(text),
        7 => read(Dialect::Quartz, text, 0),
        count => Err(Fault::new(
            "cron_fields",
            format!(
                "expected 5 fields (minute, hour, day of month, month, day of week), 6 (with the second in front) \
             or 7 (with the year behind too), but found {count}{}",
                spacing_hint(text)
            ),
        )),
    }
}

fn read_six_fields(text: &str) -> Result<Cron, Fault> {
    match (
        read(Dialect::Spring, text, 0),
        read(Dialect::Quartz, text, 0),
    ) {
        // The time fields of an expression that both accept always agree.
        (Ok(spring), Ok(quartz)) if !spring.days.same_as(&quartz.days) => Err(Fault::new(
            "cron_ambiguous",
            format!(
                "Spring and Quartz read this differently. In Spring it fires {spring}; in Quartz it fires {quartz}. \
             Set the dialect to \"spring\" or \"quartz\" to choose"
            ),
        )),
        (Ok(cron), _) | (_, Ok(cron)) => Ok(cron),
        // Without a `?` it was not meant for Quartz.
        (Err(spring), Err(quartz)) if spring == quartz || !text.contains('?') => Err(spring),
        (Err(spring), Err(quartz)) => Err(Fault {
            text: format!(
                "read as Spring, {}. Read as Quartz, {}",
                spring.text, quartz.text
            ),
            ..spring
        }),
    }
}

fn read(dialect: Dialect, text: &str, seed: u32) -> Result<Cron, Fault> {
    let is_macro = text.starts_with('@');
    let expression = if is_macro {
        text.to_ascii_lowercase()
    } else {
        text.to_ascii_uppercase()
    };
    let texts = if is_macro {
        expand(dialect, &expression)?.split(' ').collect()
    } else {
        split(dialect, &expression)?
    };
    let field = |index: usize, unit| Field {
        unit,
        dialect,
        text: texts.get(index).unwrap_or(&"*"),
        seed,
    };
    let (minute, hour) = (field(1, Unit::Minute), field(2, Unit::Hour));
    Ok(Cron {
        seconds: field(0, Unit::Second).set()?,
        minutes: minute.set()?,
        hours: hour.set()?,
        days: days(
            field(3, Unit::Date),
            field(4, Unit::Month),
            field(5, Unit::Weekday),
        )?,
        years: Years::read(field(6, Unit::Year))?,
        fixed_time: !minute.starts_with_star() && !hour.starts_with_star(),
        dialect,
        expression,
        seed,
    })
}

fn expand(dialect: Dialect, name: &str) -> Result<&'static str, Fault> {
    match MACROS.iter().find(|(known, _)| *known == name) {
        Some(_) if dialect == Dialect::Quartz => {
            Err("the quartz dialect has no macros; leave the dialect out".into())
        }
        Some((AT_START, _)) if dialect != Dialect::Unix => {
            Err("only the unix dialect has this macro; leave the dialect out".into())
        }
        Some((_, fields)) => Ok(fields),
        None if name.starts_with("@every") => {
            Err("for a period, use a fixed rate (`every`)".into())
        }
        None => Err(Fault::new(
            "cron",
            format!(
                "unknown macro; use one of {}",
                MACROS.map(|(name, _)| name).join(", ")
            ),
        )),
    }
}

/// The fields, starting from the second.
fn split(dialect: Dialect, expression: &str) -> Result<Vec<&str>, Fault> {
    let mut texts: Vec<_> = expression.split(' ').collect();
    let expected = match (dialect, texts.len()) {
        (Dialect::Unix, 5) => {
            texts.insert(0, "0");
            return Ok(texts);
        }
        (Dialect::Spring, 6) | (Dialect::Quartz, 6 | 7) => return Ok(texts),
        (Dialect::Unix, _) => "5 fields (minute, hour, day of month, month, day of week)",
        (Dialect::Spring, _) => "6 fields (second, minute, hour, day of month, month, day of week)",
        (Dialect::Quartz, _) => {
            "6 or 7 fields (second, minute, hour, day of month, month, day of week, optional year)"
        }
    };
    Err(Fault::new(
        "cron_fields",
        format!(
            "the {dialect} dialect has {expected}, but this has {}{}",
            texts.len(),
            spacing_hint(expression)
        ),
    ))
}

fn spacing_hint(text: &str) -> &'static str {
    if text.contains(", ") {
        "; remove the spaces after commas"
    } else if text.contains("**") || text.contains("*?") {
        "; put a space between fields"
    } else {
        ""
    }
}

fn days(date: Field, month: Field, weekday: Field) -> Result<Days, Fault> {
    let (dates, date_rules) = dates(date)?;
    let months = month.set()?;
    let (weekdays, weekday_rules) = weekdays(weekday)?;
    if date.dialect == Dialect::Quartz {
        let fix = match (date.text, weekday.text) {
            ("?", "?") => Some("change one of them to `*`"),
            ("?", _) | (_, "?") => None,
            (_, "*") => Some("change the day of the week to `?`"),
            ("*", _) => Some("change the day of the month to `?`"),
            _ => Some("to match both at once, use the spring dialect, which has no year field"),
        };
        if let Some(fix) = fix {
            return Err(Fault::new(
                "cron_question_mark",
                format!(
                    "quartz needs `?` in exactly one of the day-of-month (`{}`) and day-of-week (`{}`) fields; {fix}",
                    date.text, weekday.text
                ),
            ));
        }
    }
    let either =
        date.dialect == Dialect::Unix && !date.starts_with_star() && !weekday.starts_with_star();
    Ok(Days {
        dates,
        date_rules,
        months,
        weekdays,
        weekday_rules,
        either,
    })
}

fn dates(field: Field) -> Result<(Set, Vec<DateRule>), Fault> {
    let quartz = field.dialect == Dialect::Quartz;
    if field.text == "?" && field.dialect != Dialect::Unix {
        return Ok((EVERY_DATE, Vec::new()));
    }
    let mut dates = Set::default();
    let mut rules = Vec::new();
    for item in field.items() {
        match date_rule(field, item)? {
            Some(rule) if rules.contains(&rule) => {}
            Some(rule) => rules.push(rule),
            None => field.values(item)?.for_each(|date| dates.insert(date)),
        }
    }
    if quartz && !rules.is_empty() && field.text.contains(',') {
        if field.text.contains('L') {
            return Err(
                field.error("quartz allows no `L` in a list; use the spring dialect, or two jobs")
            );
        }
        // One `W` anywhere makes Quartz keep only the list's earliest date, and move that.
        let moved = rules.iter().filter_map(|rule| match rule {
            DateRule::Nearest(date) => Some(*date),
            _ => None,
        });
        let earliest = dates.iter().chain(moved).min().map(DateRule::Nearest);
        return Ok((Set::default(), earliest.into_iter().collect()));
    }
    Ok((dates, rules))
}

fn date_rule(field: Field, item: &str) -> Result<Option<DateRule>, Fault> {
    let spring = field.dialect == Dialect::Spring;
    let (day, nearest) = item
        .strip_suffix('W')
        .map_or((item, false), |day| (day, true));
    let rule = match (day, day.strip_prefix("L-")) {
        ("L", _) if nearest => DateRule::NearestBeforeLast(0),
        ("L", _) => DateRule::BeforeLast(0),
        (_, None) if !nearest => return Ok(None),
        _ if field.dialect == Dialect::Unix => {
            return Err(field.error(format!(
                "five-field cron has `L` and `LW` but not `{item}`; put a seconds field in front"
            )));
        }
        (_, None) if number(day).is_none() => {
            return Err(field.error("`W` follows a single day, as in `15W`"));
        }
        (_, None) => match field.value(day)? {
            date @ 28.. if spring => DateRule::NearestOrSkip(date),
            date => DateRule::Nearest(date),
        },
        (_, Some(days)) => match number(days) {
            Some(0) if spring => return Err(field.error("write the last day as `L`")),
            Some(..=30) if spring && nearest => {
                return Err(field.error(format!("only the quartz dialect has `{item}`")));
            }
            Some(days @ ..=30) if nearest => DateRule::NearestBeforeLast(days),
            Some(days @ 28..=30) if spring => DateRule::BeforeLastSpilling(days),
            Some(days @ ..=30) => DateRule::BeforeLast(days),
            _ => return Err(field.error("`L-` must be followed by 1 to 30 days, as in `L-3`")),
        },
    };
    Ok(Some(rule))
}

fn weekdays(field: Field) -> Result<(Set, Vec<WeekdayRule>), Fault> {
    let quartz = field.dialect == Dialect::Quartz;
    match field.text {
        "?" if field.dialect != Dialect::Unix => return Ok((EVERY_WEEKDAY, Vec::new())),
        "L" if quartz => return Ok((Set::span(SATURDAY, SATURDAY), Vec::new())),
        text if quartz && text.contains(',') && text.contains('L') => {
            return Err(
                field.error("quartz allows no `L` in a list; use the spring dialect, or two jobs")
            );
        }
        text if quartz && text.matches('#').count() > 1 => {
            return Err(
                field.error("quartz allows only one `#`; use the spring dialect, or two jobs")
            );
        }
        _ => {}
    }
    let mut weekdays = Set::default();
    let mut rules = Vec::new();
    for item in field.items() {
        match weekday_rule(field, item)? {
            Some(rule) if rules.contains(&rule) => {}
            Some(rule) => rules.push(rule),
            None => field
                .values(item)?
                .for_each(|day| weekdays.insert(from_sunday(field, day))),
        }
    }
    if quartz && let [WeekdayRule::Nth { weekday, .. }] = &mut rules[..] {
        // Quartz keeps only the list's earliest weekday, and applies the `#` to that.
        *weekday = weekdays.iter().fold(*weekday, u32::min);
        weekdays = Set::default();
    }
    Ok((weekdays, rules))
}

fn weekday_rule(field: Field, item: &str) -> Result<Option<WeekdayRule>, Fault> {
    let read = |day: &str| match field.value(day) {
        // Quartz would stop reading after three letters, and fire every week.
        Ok(_) if is_name(day) && day.len() > 3 => {
            Err(field.error(format!("names have three letters; write `{day:.3}`")))
        }
        day => day.map(|day| from_sunday(field, day)),
    };
    if let Some((day, nth)) = item.split_once('#') {
        let Some(nth @ 1..=5) = number(nth) else {
            return Err(
                field.error("`#` must be followed by 1 to 5, as in `FRI#3` for the third Friday")
            );
        };
        return Ok(Some(WeekdayRule::Nth {
            weekday: read(day)?,
            nth,
        }));
    }
    match item.strip_suffix('L') {
        None => Ok(None),
        Some("") => {
            Err(field.error("`L` needs a weekday in front, as in `5L` for the last Friday"))
        }
        Some(day) => {
            let weekday = read(day)?;
            if field.dialect == Dialect::Unix && is_name(day) {
                return Err(field.error(format!(
                    "five-field cron needs a number before `L`; write `{weekday}L`"
                )));
            }
            Ok(Some(WeekdayRule::Last { weekday }))
        }
    }
}

fn from_sunday(field: Field, weekday: u32) -> u32 {
    match field.dialect {
        Dialect::Quartz => weekday - 1,
        Dialect::Unix | Dialect::Spring => weekday % 7,
    }
}
