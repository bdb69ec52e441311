//! The wall clock, which every process on the machine shares.

use std::time::Duration;

use tickonce::Timestamp;

/// Since 1970, or between two such times.
pub type Micros = i64;

pub const SECOND: Micros = 1_000_000;

pub fn now() -> Micros {
    Timestamp::now().as_microsecond()
}

pub fn micros(span: Duration) -> Micros {
    span.as_micros() as Micros
}

pub fn sleep_until(time: Micros) {
    std::thread::sleep(Duration::from_micros((time - now()).max(0) as u64));
}
