//! For `#[serde(with = "millis")]`: a `Duration` or an `Option<Duration>` as
//! integer milliseconds. A finer part is cut, and one too long is stored as the
//! longest that fits.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

pub trait Millis {
    type Stored: Serialize + DeserializeOwned;

    fn store(&self) -> Self::Stored;
    fn load(stored: Self::Stored) -> Self;
}

impl Millis for Duration {
    type Stored = u64;

    fn store(&self) -> u64 {
        self.as_millis().try_into().unwrap_or(u64::MAX)
    }

    fn load(stored: u64) -> Self {
        Self::from_millis(stored)
    }
}

impl Millis for Option<Duration> {
    type Stored = Option<u64>;

    fn store(&self) -> Option<u64> {
        self.as_ref().map(Duration::store)
    }

    fn load(stored: Option<u64>) -> Self {
        stored.map(Duration::load)
    }
}

/// For a lease, which must never be shorter than it was asked for.
pub fn rounded_up(duration: Duration) -> i64 {
    (duration.as_nanos().div_ceil(1_000_000).try_into()).unwrap_or(i64::MAX)
}

pub fn serialize<T: Millis, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
    value.store().serialize(to)
}

pub fn deserialize<'de, T: Millis, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    T::Stored::deserialize(from).map(T::load)
}
