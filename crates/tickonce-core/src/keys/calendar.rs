//! One calendar: a `[calendars.NAME]` table, or a table in a job's `except`.

use jiff::civil::{Date, Time, Weekday};
use serde_json::{Value as Json, json};

use super::{Fields, Value, cause, fold};
use crate::Calendar;
use crate::time::with_iso_date;

const WEEKDAYS: [(&str, Weekday); 7] = [
    ("monday", Weekday::Monday),
    ("tuesday", Weekday::Tuesday),
    ("wednesday", Weekday::Wednesday),
    ("thursday", Weekday::Thursday),
    ("friday", Weekday::Friday),
    ("saturday", Weekday::Saturday),
    ("sunday", Weekday::Sunday),
];

/// After a mistake the result is a stand-in, so that the calendar's jobs are not blamed too.
pub fn read(name: &str, fields: &mut Fields<'_, '_>) -> Calendar {
    let mut calendar = Calendar::new(name);
    if let Err(error) = calendar.validate() {
        fields.refuse_table(error);
        calendar = Calendar::new("calendar");
    }
    let zoned = fields.get("timezone", |value| {
        let zoned = calendar.clone().in_zone(value.text()?.trim());
        zoned.map_err(|error| error.to_string())
    });
    let mut calendar = zoned.unwrap_or(calendar);

    let dates = fields.list("dates", date);
    let weekdays = fields.list("weekdays", weekday);
    let windows = fields.list("windows", window);
    // The library checks each key as it is added, so that its complaint gets the right line.
    let mut set = |key, add: &dyn Fn(Calendar) -> Calendar| {
        let changed = add(calendar.clone());
        match changed.validate() {
            Ok(()) => calendar = changed,
            Err(error) => fields.refuse(key, cause("calendar", name, &error)),
        }
    };
    set("dates", &|calendar| calendar.dates(dates.clone()));
    set("weekdays", &|calendar| calendar.weekdays(weekdays.clone()));
    set("windows", &|calendar| {
        (windows.iter()).fold(calendar, |calendar, &(from, to)| calendar.window(from, to))
    });
    calendar
}

fn date(value: &Value) -> Result<Date, String> {
    let text = value.text()?.trim();
    // A time of day would be dropped without a word.
    let date = with_iso_date(text)
        .parse()
        .ok()
        .filter(|_| !text.contains([':', 'T', 't', ' ']));
    date.ok_or_else(|| {
        format!("{text:?} is not a valid date; write the year first and no time, as in 2030-12-25")
    })
}

fn weekday(value: &Value) -> Result<Weekday, String> {
    let start = fold(value.text()?);
    let short = WEEKDAYS
        .iter()
        .find(|(name, _)| start.len() >= 3 && name.starts_with(&start));
    short.map_or_else(|| value.choice(&WEEKDAYS), |(_, day)| Ok(*day))
}

fn window(value: &Value) -> Result<(Time, Time), String> {
    let text = value.text()?;
    let time = |text: &str| match text.trim() {
        "24:00" | "24:00:00" => Some(Time::midnight()),
        text => ["%H:%M", "%H:%M:%S%.f"]
            .iter()
            .find_map(|form| Time::strptime(form, text).ok()),
    };
    (text.split_once(['-', '–']))
        .and_then(|(from, to)| time(from).zip(time(to)))
        .ok_or_else(|| format!("{text:?} is not a window; write two times of the 24-hour clock, as in \"22:00-06:00\""))
}

pub(super) fn write(calendar: &Calendar) -> Json {
    let is_excluded = |day: Weekday| calendar.weekdays.contains(&day.to_monday_one_offset());
    let weekdays = WEEKDAYS.iter().filter(|(_, day)| is_excluded(*day));
    let clock = |time: &Time| {
        let time = time.to_string();
        time.strip_suffix(":00").unwrap_or(&time).to_owned()
    };
    let window = |(from, to): &(Time, Time)| format!("{}-{}", clock(from), clock(to));
    let keys = [
        ("name", json!(calendar.name)),
        ("timezone", json!(calendar.zone)),
        ("dates", json!(calendar.dates)),
        ("weekdays", weekdays.map(|(name, _)| &name[..3]).collect()),
        ("windows", calendar.windows.iter().map(window).collect()),
    ];
    let is_default = |(key, value): &(&str, Json)| {
        *value == json!([]) || (*key == "timezone" && *value == "UTC")
    };
    keys.into_iter().filter(|key| !is_default(key)).collect()
}
