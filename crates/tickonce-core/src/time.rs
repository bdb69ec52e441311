//! Points in time, as people write and read them.

use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{Timestamp, civil};

/// Bounds the memory for a text that is no time at all.
const MOST_WORDS: usize = 100;

/// A date, perhaps with a time of day and an offset.
pub struct Written {
    date: civil::Date,
    time: Option<civil::Time>,
    offset: Option<Offset>,
}

impl Written {
    pub fn parse(text: &str) -> Result<Self, String> {
        let upper = with_iso_date(text.trim()).to_ascii_uppercase();
        let mut words: Vec<_> = upper.splitn(MOST_WORDS, char::is_whitespace).collect();
        words.retain(|word| !word.is_empty());
        if let [_, .., last @ ("UTC" | "GMT")] = &mut words[..] {
            *last = "Z";
        }
        // "2030-01-31 09:00 +0800", as `date` and databases print it.
        if words.len() > 1 && !words[0].contains('T') {
            words.insert(1, "T");
        }
        let joined = words.concat();
        let pieces = Pieces::parse(&joined).map_err(|_| {
            format!("{text:?} is not a valid date and time; write the year first, as in \"2030-01-31T09:00:00Z\"")
        })?;
        let offset = pieces.to_numeric_offset();
        if offset.is_none() && pieces.time_zone_annotation().is_some() {
            return Err(format!(
                "{text:?} names a zone in brackets; give it as the timezone instead"
            ));
        }
        Ok(Self {
            date: pieces.date(),
            time: pieces.time(),
            offset,
        })
    }

    pub fn has_time_of_day(&self) -> bool {
        self.time.is_some()
    }

    /// An offset wins over `zone`. A bare date is its midnight.
    pub fn resolve(&self, zone: Option<&TimeZone>) -> Result<Timestamp, String> {
        let local = self.date.to_datetime(self.time.unwrap_or_default());
        let offset = match (self.offset, zone) {
            (Some(offset), _) => offset,
            (None, Some(zone)) => match zone.to_ambiguous_timestamp(local).offset() {
                AmbiguousOffset::Unambiguous { offset } => offset,
                AmbiguousOffset::Gap { .. } => {
                    return Err(format!(
                        "{local} does not exist in that zone, because the clocks go forward; choose another time"
                    ));
                }
                AmbiguousOffset::Fold { before, after } => {
                    return Err(format!(
                        "{local} happens twice in that zone, because the clocks go back; add the offset, {before} or {after}"
                    ));
                }
            },
            (None, None) => {
                return Err(format!(
                    "{local} has no offset, so nodes could read it differently; add `timezone`, or write \"{local}Z\" for UTC"
                ));
            }
        };
        offset
            .to_timestamp(local)
            .map_err(|error| error.to_string())
    }
}

/// `2030-01-31` for a leading `2030/1/31`. With the year first there is only one reading.
pub fn with_iso_date(text: &str) -> String {
    let (date, rest) = text.split_at(text.find([' ', 'T', 't']).unwrap_or(text.len()));
    let parts = Vec::from_iter(date.splitn(3, ['/', '.', '-']));
    let is_number = |part: &&str| part.bytes().all(|byte| byte.is_ascii_digit());
    match parts[..] {
        [year, month, day] if year.len() == 4 && parts.iter().all(is_number) => {
            format!("{year}-{month:0>2}-{day:0>2}{rest}")
        }
        _ => text.to_owned(),
    }
}

/// RFC 3339 in UTC, to the millisecond at most; a dash for none.
pub fn show(time: impl Into<Option<Timestamp>>) -> String {
    match time.into() {
        Some(time) if time.subsec_millisecond() == 0 => format!("{time:.0}"),
        Some(time) => format!("{time:.3}"),
        None => "-".into(),
    }
}

/// As people write it: "1h30m".
pub fn duration(milliseconds: impl Into<u128>) -> String {
    const UNITS: [(u128, &str); 5] = [
        (86_400_000, "d"),
        (3_600_000, "h"),
        (60_000, "m"),
        (1000, "s"),
        (1, "ms"),
    ];
    let (mut left, mut text) = (milliseconds.into(), String::new());
    for (size, unit) in UNITS {
        if left >= size {
            text += &format!("{}{unit}", left / size);
            left %= size;
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}
