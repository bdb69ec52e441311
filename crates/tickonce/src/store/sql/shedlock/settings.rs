//! The URL's parameters that say which table ShedLock uses, and how it writes time.

use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};

use crate::store::address::Params;
use crate::{Error, Result};

/// How far a node's clock may be ahead without its missing a change of offset.
const SKEW: SignedDuration = SignedDuration::from_hours(7 * 24);

pub(in crate::store) struct Settings {
    /// `TABLE` or `SCHEMA.TABLE`, safe to put in a query as it is.
    pub(in crate::store) table: String,
    /// `None` for UTC.
    pub(in crate::store) zone: Option<TimeZone>,
    /// The namespace of the table's tokens. No user's holds a control character.
    pub(super) tokens: String,
}

impl Settings {
    pub(in crate::store) fn take(params: &mut Params) -> Result<Self> {
        let table = params.take("shedlock_table");
        let table = table.unwrap_or_else(|| "shedlock".into());
        if table.split('.').count() > 2 || !table.split('.').all(is_identifier) {
            return Err(Error::invalid(
                "shedlock_table must be TABLE or SCHEMA.TABLE, each up to 63 ASCII letters, \
                 digits and underscores, with no digit first",
            ));
        }
        let zone = params.take("shedlock_time");
        let zone = zone.filter(|zone| !zone.eq_ignore_ascii_case("utc"));
        let zone = zone.map(|zone| TimeZoneDatabase::bundled().get(&zone));
        let zone = zone.transpose().map_err(|_| {
            Error::invalid("shedlock_time must be utc or an IANA zone, such as Asia/Shanghai")
        })?;
        // Every spelling of one table leads to the same tokens.
        let bare = table.rsplit('.').next().unwrap_or_default();
        let tokens = format!("\u{1f}{}", bare.to_ascii_lowercase());
        Ok(Self {
            table,
            zone,
            tokens,
        })
    }

    /// The zone's change that is nearly past or next, and its offsets before
    /// and after that, in microseconds.
    pub(super) fn offsets(&self, now: Timestamp) -> [i64; 3] {
        let Some(zone) = &self.zone else {
            return [0; 3];
        };
        let micros = |offset: Offset| i64::from(offset.seconds()) * 1_000_000;
        let before = micros(zone.to_offset(now - SKEW));
        match zone.following(now - SKEW).next() {
            Some(next) => [
                next.timestamp().as_microsecond(),
                before,
                micros(next.offset()),
            ],
            None => [0, before, before],
        }
    }
}

pub(in crate::store) fn is_identifier(text: &str) -> bool {
    text.len() <= 63
        && text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(query: &str) -> Result<Settings> {
        Settings::take(&mut Params::split(&format!("x://h?{query}"))?.1)
    }

    #[test]
    fn only_a_plain_table_and_a_known_zone_are_taken() {
        for table in ["", "a.", "a.b.c", "1a", "a b", "a;b", "a$1", "%22a%22", "é"] {
            let error = settings(&format!("shedlock_table={table}")).err().unwrap();
            assert!(error.to_string().contains("SCHEMA.TABLE"), "{table}");
        }
        assert!(settings("shedlock_time=Mars/Olympus").is_err());
        assert!(settings("shedlock_time=UTC").unwrap().zone.is_none());
        assert_eq!(
            settings("shedlock_table=app.ShedLock").unwrap().tokens,
            settings("").unwrap().tokens
        );
    }

    #[test]
    fn nodes_on_either_side_of_a_change_give_the_server_the_same_offsets() {
        const HOUR: i64 = 3_600_000_000;
        let change: Timestamp = "2026-11-01T06:00Z".parse().unwrap();
        let new_york = settings("shedlock_time=america/new_york").unwrap();
        for hours in [-100, 0, 100] {
            assert_eq!(
                new_york.offsets(change + SignedDuration::from_hours(hours)),
                [change.as_microsecond(), -4 * HOUR, -5 * HOUR]
            );
        }
        let shanghai = settings("shedlock_time=Asia/Shanghai").unwrap();
        assert_eq!(shanghai.offsets(change), [0, 8 * HOUR, 8 * HOUR]);
    }
}
