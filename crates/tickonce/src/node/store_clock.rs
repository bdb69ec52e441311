//! Tells the store's time from this machine's steady clock, and notices its steps.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::Result;
use crate::host::{Host, Moment};
use crate::store::Timed;

/// Anything smaller is taken for drift.
const SMALLEST_STEP: i64 = 1_000_000;

/// The store's clock, read at some point between two moments here.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) sent: Moment,
    pub(crate) time: Timestamp,
    pub(crate) received: Moment,
}

/// One instant, on this machine's steady clock and on the store's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Now {
    pub(super) moment: Moment,
    pub(super) time: Timestamp,
}

impl Sample {
    pub(super) async fn of<T>(
        host: Host,
        call: impl Future<Output = Result<Timed<T>>>,
    ) -> Result<(Self, T)> {
        let sent = host.now();
        let (time, answer) = call.await?;
        let received = host.now();
        Ok((
            Self {
                sent,
                time,
                received,
            },
            answer,
        ))
    }

    pub(super) fn took(self) -> Duration {
        self.received.saturating_sub(self.sent)
    }

    /// The bounds of "store time minus moment", in microseconds.
    fn bounds(self) -> (i64, i64) {
        let time = self.time.as_microsecond();
        (time - micros(self.received), time - micros(self.sent))
    }
}

fn micros(moment: Moment) -> i64 {
    moment.as_micros() as i64
}

pub(super) fn micros_rounded_up(time: Timestamp) -> i64 {
    time.as_microsecond() + i64::from(time.subsec_nanosecond() % 1000 > 0)
}

pub(crate) struct StoreClock {
    /// The offset is between these. The lower is used, so nothing fires early.
    low: i64,
    high: i64,
    /// When the latest step was seen.
    stepped_at: Option<Moment>,
}

impl StoreClock {
    pub(crate) fn new(sample: Sample) -> Self {
        let (low, high) = sample.bounds();
        Self {
            low,
            high,
            stepped_at: None,
        }
    }

    pub(crate) fn time_at(&self, moment: Moment) -> Timestamp {
        Timestamp::from_microsecond(micros(moment) + self.low).unwrap_or(Timestamp::MAX)
    }

    pub(crate) fn moment_of(&self, time: Timestamp) -> Moment {
        Duration::from_micros((micros_rounded_up(time) - self.low).max(0) as u64)
    }

    pub(super) fn has_stepped_within(&self, time: Duration, now: Moment) -> bool {
        self.stepped_at
            .is_some_and(|at| now.saturating_sub(at) < time)
    }

    /// Returns the step that the store's clock has made, if any.
    pub(crate) fn observe(&mut self, sample: Sample) -> Option<SignedDuration> {
        // A reply to an earlier request may still show the clock before its step.
        if Some(sample.sent) < self.stepped_at {
            return None;
        }
        let (low, high) = sample.bounds();
        let apart = (low - self.high).max(self.low - high);
        if apart <= 0 {
            (self.low, self.high) = (self.low.max(low), self.high.min(high));
            return None;
        }
        if apart > SMALLEST_STEP {
            let by = SignedDuration::from_micros(low - self.low);
            (self.low, self.high, self.stepped_at) = (low, high, Some(sample.received));
            return Some(by);
        }
        // Drift: slide to the nearest edge, so that one slow reply makes nothing late.
        (self.low, self.high) = if low > self.high {
            (low, high)
        } else {
            (low.max(high - 1000), high)
        };
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(sent: u64, time: i64, received: u64) -> Sample {
        Sample {
            sent: Duration::from_millis(sent),
            time: Timestamp::from_millisecond(time).unwrap(),
            received: Duration::from_millis(received),
        }
    }

    fn time_at(clock: &StoreClock, moment: u64) -> i64 {
        let moment = Duration::from_millis(moment);
        clock.time_at(moment).as_millisecond()
    }

    #[test]
    fn a_slow_reply_is_neither_a_step_nor_a_reason_to_be_late() {
        let mut clock = StoreClock::new(sample(0, 50_000, 5000));
        assert_eq!(clock.observe(sample(6000, 56_001, 6002)), None);
        assert_eq!(clock.observe(sample(7000, 57_000, 15_000)), None);
        assert_eq!(time_at(&clock, 20_000), 69_999);
    }

    #[test]
    fn a_step_is_reported_once_even_if_an_older_reply_follows() {
        let mut clock = StoreClock::new(sample(0, 50_000, 0));
        let step = clock.observe(sample(1000, 41_000, 1000));
        assert_eq!(step, Some(SignedDuration::from_secs(-10)));
        assert_eq!(clock.observe(sample(900, 50_900, 1100)), None);
        assert_eq!(clock.observe(sample(2000, 42_000, 2000)), None);
        assert_eq!(time_at(&clock, 3000), 43_000);
    }

    #[test]
    fn drift_is_followed_in_both_directions() {
        let mut clock = StoreClock::new(sample(0, 50_000, 0));
        assert_eq!(clock.observe(sample(1000, 51_200, 1000)), None);
        assert_eq!(time_at(&clock, 1000), 51_200);
        assert_eq!(clock.observe(sample(2000, 51_900, 2000)), None);
        assert_eq!(time_at(&clock, 2000), 51_900);
    }
}
