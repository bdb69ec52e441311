//! For `#[serde(with = "micros")]`: times as integer microseconds since 1970,
//! as every store's clock gives them. As RFC 3339 text they would be a third of each write.

use jiff::Timestamp;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A time, or a value with times in it.
pub(super) trait Micros: Sized {
    type Stored: Serialize + DeserializeOwned;

    fn store(&self) -> Self::Stored;
    fn load(stored: Self::Stored) -> Result<Self, jiff::Error>;
}

impl Micros for Timestamp {
    type Stored = i64;

    fn store(&self) -> i64 {
        self.as_microsecond()
    }

    fn load(stored: i64) -> Result<Self, jiff::Error> {
        Self::from_microsecond(stored)
    }
}

impl<T: Micros> Micros for Option<T> {
    type Stored = Option<T::Stored>;

    fn store(&self) -> Self::Stored {
        self.as_ref().map(T::store)
    }

    fn load(stored: Self::Stored) -> Result<Self, jiff::Error> {
        stored.map(T::load).transpose()
    }
}

impl<T: Micros> Micros for Vec<T> {
    type Stored = Vec<T::Stored>;

    fn store(&self) -> Self::Stored {
        self.iter().map(T::store).collect()
    }

    fn load(stored: Self::Stored) -> Result<Self, jiff::Error> {
        stored.into_iter().map(T::load).collect()
    }
}

impl<A: Micros, B: Micros> Micros for (A, B) {
    type Stored = (A::Stored, B::Stored);

    fn store(&self) -> Self::Stored {
        (self.0.store(), self.1.store())
    }

    fn load(stored: Self::Stored) -> Result<Self, jiff::Error> {
        Ok((A::load(stored.0)?, B::load(stored.1)?))
    }
}

/// What is paired with a time, and stored as it is.
macro_rules! as_it_is {
    ($($type:ty),*) => {$(
        impl Micros for $type {
            type Stored = Self;

            fn store(&self) -> Self {
                *self
            }

            fn load(stored: Self) -> Result<Self, jiff::Error> {
                Ok(stored)
            }
        }
    )*};
}

as_it_is!(u64, super::SessionId);

pub(super) fn serialize<T: Micros, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
    value.store().serialize(to)
}

pub(super) fn deserialize<'de, T: Micros, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    T::load(T::Stored::deserialize(from)?).map_err(D::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_of_time_can_be_read_back() {
        for time in [Timestamp::MIN, Timestamp::MAX] {
            let read = Timestamp::load(time.store()).unwrap();
            assert!(time.duration_since(read).as_micros() == 0, "{read}");
        }
    }
}
