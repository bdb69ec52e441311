//! What a `cron` value was probably meant to be.

use tickonce::Schedule;

const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

/// What to say of `text`, which the library has refused with `error`.
pub(super) fn explain(text: &str, error: &tickonce::Error) -> String {
    let words: Vec<_> = text.split_whitespace().collect();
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
