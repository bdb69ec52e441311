use std::sync::Mutex;
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};

use crate::host::Host;
use crate::job::later;
use crate::locked;

/// Smaller differences are the jitter of reading two clocks.
const SMALLEST_STEP: SignedDuration = SignedDuration::from_secs(1);

/// Advances with tokio's clock, paused or not, and follows the wall clock's
/// steps, so that cron is right after a correction or a suspend.
pub(super) struct Clock {
    host: Host,
    start: Timestamp,
    wall_origin: Timestamp,
    real_origin: Instant,
    stepped: Mutex<SignedDuration>,
}

impl Clock {
    pub(super) fn new(host: Host, start: Timestamp) -> Self {
        Self {
            host,
            start,
            wall_origin: Timestamp::now(),
            real_origin: Instant::now(),
            stepped: Mutex::default(),
        }
    }

    pub(super) fn now(&self) -> Timestamp {
        let steady = later(self.wall_origin, self.real_origin.elapsed());
        let offset = Timestamp::now().duration_since(steady);
        let mut stepped = locked(&self.stepped);
        if (offset - *stepped).abs() > SMALLEST_STEP {
            *stepped = offset;
        }
        let now = later(self.start, self.host.now());
        let now = now.checked_add(*stepped).unwrap_or(now);
        // Records keep nothing finer.
        Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now)
    }
}
