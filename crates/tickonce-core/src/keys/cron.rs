//! What a `cron` value was probably meant to be.

use crate::Schedule;

/// Enough to tell a command from a field, in a text that may be megabytes long.
const WORDS: usize = 100;
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
/// From the second on: how many values each field has, and what to write for a step past that.
const FIELDS: [(&str, u32, Option<char>); 6] = [
    ("second", 60, Some('s')),
    ("minute", 60, Some('m')),
    ("hour", 24, Some('h')),
    ("day of month", 31, Some('d')),
    ("month", 12, None),
    ("day of week", 7, Some('d')),
];

/// A warning if a valid expression has a step that reaches no second value, such as `*/90`.
pub(super) fn long_step(text: &str) -> Option<String> {
    let words: Vec<_> = text.split_whitespace().collect();
    let fields = FIELDS.iter().skip(usize::from(words.len() == 5));
    fields.zip(words).find_map(|(&(name, size, unit), word)| {
        let mut steps = word.split(',').filter_map(|item| item.split_once('/')?.1.parse::<u32>().ok());
        let step = steps.find(|step| *step > size)?;
        let example = unit.map(|unit| format!(" = \"{step}{unit}\"")).unwrap_or_default();
        Some(format!(
            "the step {step} is larger than the {name} field, so only its first value matches; for a fixed rate use every{example}"
        ))
    })
}

/// What to say of `text`, which the library has refused with `error`.
pub(super) fn explain(text: &str, error: &crate::Error) -> String {
    let words: Vec<_> = text.split_whitespace().take(WORDS).collect();
    let fields = if text.trim_start().starts_with('@') {
        1
    } else {
        5
    };
    let (schedule, rest) = words.split_at(fields.min(words.len()));
    let schedule = schedule.join(" ");
    if rest.iter().all(|word| is_field(word)) || Schedule::cron(&schedule).is_err() {
        return error.to_string();
    }
    let fix = format!("keep only {schedule:?} here; the command goes in `command`");
    match rest {
        // It may as well be a misspelt weekday.
        [word] if word.chars().all(char::is_alphabetic) => {
            format!("{error}. If this is a crontab line, {fix}")
        }
        _ => format!("this looks like a whole crontab line; {fix}"),
    }
}

/// Whether it could be a weekday or year field.
fn is_field(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    let mut names = word.split(|c: char| c.is_ascii_digit() || "*?/,-#".contains(c));
    names.all(|name| matches!(name, "" | "l") || WEEKDAYS.iter().any(|day| name.starts_with(day)))
}
