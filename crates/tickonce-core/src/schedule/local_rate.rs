//! A rate of whole days that keeps its local time when the clocks change.
//!
//! Each firing is counted from the beat and never from the firing before it, so that one
//! which a clock change has moved does not move the rest.

use std::time::Duration;

use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

const DAY: Duration = Duration::from_secs(24 * 3600);

pub(super) fn is_whole_days(period: Duration) -> bool {
    !period.is_zero() && period.as_nanos().is_multiple_of(DAY.as_nanos())
}

pub(super) struct LocalRate<'a> {
    pub(super) period: Duration,
    pub(super) zone: &'a TimeZone,
    /// Firing number 0.
    pub(super) beat: Timestamp,
}

impl LocalRate<'_> {
    /// As for cron, a skipped time fires at the end of the gap, and a repeated one on its first pass.
    pub(super) fn firing(&self, number: u64) -> Option<Timestamp> {
        if number == 0 {
            return Some(self.beat);
        }
        let seconds = i64::try_from(self.period.as_secs().checked_mul(number)?).ok()?;
        let first = self.zone.to_datetime(self.beat);
        let local = first.checked_add(SignedDuration::from_secs(seconds)).ok()?;
        match self.zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Fold { before: offset, .. } => offset.to_timestamp(local).ok(),
            AmbiguousOffset::Gap { after, .. } => {
                let before_gap = after.to_timestamp(local).ok()?;
                Some(self.zone.following(before_gap).next()?.timestamp())
            }
        }
    }

    /// How many firings are no later than `time`, which is also the number of the next.
    pub(super) fn passed(&self, time: Timestamp) -> u64 {
        let elapsed = time.duration_since(self.beat).as_secs().max(0) as u64;
        // No zone's offset has ever moved by two days.
        let mut number = (elapsed / self.period.as_secs()).saturating_sub(2);
        while self.firing(number).is_some_and(|firing| firing <= time) {
            number += 1;
        }
        number
    }
}
