//! Durations as people write and read them.

use std::{fmt, time::Duration};

use jiff::{Span, SpanRelativeTo};

use crate::{Error, Result};

/// Reads a duration such as `500ms`, `1h30m`, `5 minutes`, `1.5h`, `2d`, `1w`
/// or `PT10M`, in any letter case. A day is 24 hours.
///
/// ```
/// # use tickonce_core as tickonce;
/// assert_eq!(tickonce::parse_duration("1h 30m")?.as_secs(), 5400);
/// # Ok::<(), tickonce::Error>(())
/// ```
///
/// # Errors
///
/// It has no unit, is negative, or counts months or years, whose length varies.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let text = text.trim();
    let refuse = |problem: &str| Error::invalid(format_args!("duration `{text:.40}` {problem}"));
    let span: Span = text.to_ascii_lowercase().parse().map_err(|_| {
        let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == ' ');
        let unit = text[number.len()..].trim_start();
        match number.parse::<f64>() {
            Ok(_) if unit.is_empty() => refuse(&format!(
                "has no unit; write `{text:.40}s` for seconds, or use ms, m, h, d or w"
            )),
            Ok(count) if count.fract() != 0.0 && unit.starts_with(['d', 'D', 'w', 'W']) => {
                refuse("has a fraction of a day or week; add a smaller unit, as in `1d12h`")
            }
            _ => refuse(
                "is not understood, or is too long; write numbers with units (ms, s, m, h, d, w), \
                 largest first, as in `90s` or `1h30m`",
            ),
        }
    })?;
    if span.get_years() != 0 || span.get_months() != 0 {
        return Err(refuse(
            "counts months or years, whose length varies; write days, as in `30d`, or use a cron schedule",
        ));
    }
    let duration = span
        .to_duration(SpanRelativeTo::days_are_24_hours())
        .map_err(|_| refuse("is too long"))?;
    // A duration is printed in days, and several units can add up to more of them than can be read.
    (Span::new().try_days(duration.as_hours() / 24)).map_err(|_| refuse("is too long"))?;
    Duration::try_from(duration).map_err(|_| refuse("is negative; write how long, as in `90s`"))
}

/// Displays as "1 hour 30 minutes".
pub(super) struct InWords(pub(super) Duration);

impl fmt::Display for InWords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [(u128, &str); 5] = [
            (86_400_000, "day"),
            (3_600_000, "hour"),
            (60_000, "minute"),
            (1000, "second"),
            (1, "millisecond"),
        ];
        let mut left = self.0.as_millis();
        if left == 0 {
            return f.write_str("0 seconds");
        }
        for (millis, unit) in UNITS {
            let count = left / millis;
            left %= millis;
            if count > 0 {
                let plural = if count == 1 { "" } else { "s" };
                let space = if left == 0 { "" } else { " " };
                write!(f, "{count} {unit}{plural}{space}")?;
            }
        }
        Ok(())
    }
}
