//! The types that options have: how each is read, written and checked.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::{Key, Kind, Value};
use crate::job::Payload;
use crate::limits::{check_duration, check_name};
use crate::schedule::whole_millis;
use crate::{
    Error, JobLock, Layout, Limit, Misfire, Overlap, RateLimit, Result, Retry, Subscription, time,
};

/// Of parents, of nodes and of calendars.
pub(super) const LONGEST_LIST: usize = 100;

/// What a field of a job holds.
pub trait Setting {
    /// As the key's value; null for none.
    fn write(&self) -> Json;

    fn check(&self, _: &Key) -> Result<()> {
        Ok(())
    }
}

/// What a builder's method takes.
pub(super) trait Read: Sized {
    fn read(value: &Value, key: &Key) -> Result<Self, String>;

    /// Without what stores do not keep, so that a job equals its stored self.
    #[allow(clippy::wrong_self_convention)]
    fn as_stored(self) -> Self {
        self
    }
}

impl Read for bool {
    fn read(value: &Value, _: &Key) -> Result<Self, String> {
        value.flag()
    }
}

impl Setting for bool {
    fn write(&self) -> Json {
        json!(self)
    }
}

impl Read for Duration {
    fn read(value: &Value, _: &Key) -> Result<Self, String> {
        value.duration()
    }

    fn as_stored(self) -> Self {
        whole_millis(self)
    }
}

impl Setting for Duration {
    fn write(&self) -> Json {
        time::duration(self.as_millis()).into()
    }

    fn check(&self, key: &Key) -> Result<()> {
        match key.kind {
            Kind::Duration(least) => check_duration(key.name, *self, least),
            _ => Ok(()),
        }
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Read for $type {
            fn read(value: &Value, _: &Key) -> Result<Self, String> {
                value.number()
            }
        }

        impl Setting for $type {
            fn write(&self) -> Json {
                json!(self)
            }

            fn check(&self, key: &Key) -> Result<()> {
                check_number((*self).into(), key)
            }
        }
    )*};
}

numbers!(i32, u32, u64);

fn check_number(number: i128, key: &Key) -> Result<()> {
    let range = match key.kind {
        Kind::Number(least, u64::MAX) if number < least.into() => format!("at least {least}"),
        Kind::Number(least, most) if !(least.into()..=most.into()).contains(&number) => {
            format!("between {least} and {most}")
        }
        _ => return Ok(()),
    };
    let name = key.name;
    Err(Error::invalid(format_args!(
        "{name} is {number}; it must be {range}"
    )))
}

/// Enums whose stored names are the choices of their key.
macro_rules! choices {
    ($($type:ty),*) => {$(
        impl Read for $type {
            fn read(value: &Value, key: &Key) -> Result<Self, String> {
                let word = value.one_of(key.choices())?;
                serde_json::from_value(word.into()).map_err(|error| error.to_string())
            }
        }

        impl Setting for $type {
            fn write(&self) -> Json {
                json!(self)
            }
        }
    )*};
}

choices!(Overlap, Misfire, Layout);

impl Read for String {
    fn read(value: &Value, _: &Key) -> Result<Self, String> {
        value.text().map(Self::from)
    }
}

macro_rules! texts {
    ($($type:ty),*) => {$(
        impl Setting for $type {
            fn write(&self) -> Json {
                json!(self)
            }

            fn check(&self, key: &Key) -> Result<()> {
                match key.kind {
                    Kind::Name(what) | Kind::Names(what) => check_name(what, self),
                    _ => Ok(()),
                }
            }
        }
    )*};
}

texts!(&str, String, Arc<str>);

impl<T: Read> Read for Vec<T> {
    fn read(value: &Value, key: &Key) -> Result<Self, String> {
        value.items().map(|item| T::read(item, key)).collect()
    }
}

impl<T: Setting> Setting for Vec<T> {
    fn write(&self) -> Json {
        self.iter().map(T::write).collect()
    }

    fn check(&self, key: &Key) -> Result<()> {
        if self.len() > LONGEST_LIST {
            let name = key.name;
            return Err(Error::invalid(format_args!(
                "{name} may have at most {LONGEST_LIST} entries"
            )));
        }
        self.iter().try_for_each(|item| item.check(key))
    }
}

impl<T: Setting> Setting for Option<T> {
    fn write(&self) -> Json {
        self.as_ref().map_or(Json::Null, T::write)
    }

    fn check(&self, key: &Key) -> Result<()> {
        self.as_ref().map_or(Ok(()), |value| value.check(key))
    }
}

impl Setting for Timestamp {
    fn write(&self) -> Json {
        json!(self)
    }
}

/// Types that know their own limits.
macro_rules! self_checked {
    ($($type:ty => $write:expr,)*) => {$(
        impl Setting for $type {
            fn write(&self) -> Json {
                let write: fn(&Self) -> Json = $write;
                write(self)
            }

            fn check(&self, _: &Key) -> Result<()> {
                self.validate()
            }
        }
    )*};
}

self_checked! {
    Payload => |payload| json!(payload),
    crate::Calendar => super::calendar::write,
    Box<Subscription> => |event| json!(event.topic),
    // Their own keys fill the table in.
    Box<JobLock> => |_| json!({}),
    Box<Retry> => |_| json!({}),
    Box<Limit> => |_| json!({}),
    Box<RateLimit> => |_| json!({}),
}
