//! The data that a job or a run carries.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::limits::{PAYLOAD_BYTES, RESULT_BYTES};
use crate::{Error, Result};

/// JSON can be written deeper than it can be read back, and a record adds levels of its own.
const DEPTH: usize = 120;
/// A checkpoint lies deeper in its record than a payload does.
const SMALL_DEPTH: usize = 100;

/// A job's payload, kept as text, since a tree takes 600 bytes for each table.
///
/// Dereferencing it builds the tree and keeps it. [`Self::tree`] and [`Self::read`] keep nothing.
#[derive(Clone, Default)]
pub struct Payload(Option<Arc<Data>>);

struct Data {
    text: Box<str>,
    /// Set from the start if the text is too deep to be read.
    tree: OnceLock<Value>,
}

impl Payload {
    fn text(&self) -> &str {
        self.0.as_ref().map_or("null", |data| &data.text)
    }

    pub fn read<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.text())
    }

    pub fn tree(&self) -> Cow<'_, Value> {
        self.read()
            .map_or_else(|_| Cow::Borrowed(&**self), Cow::Owned)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        check_text(self.text())
    }
}

impl From<Value> for Payload {
    fn from(mut value: Value) -> Self {
        if value.is_null() {
            return Self(None);
        }
        value.sort_all_objects();
        let text: Box<str> = value.to_string().as_str().into();
        let tree = match is_too_deep(&text) {
            true => value.into(),
            false => OnceLock::new(),
        };
        Self(Some(Arc::new(Data { text, tree })))
    }
}

impl Deref for Payload {
    type Target = Value;

    fn deref(&self) -> &Value {
        let read = || self.read().expect("it was written from JSON");
        (self.0.as_ref()).map_or(&Value::Null, |data| data.tree.get_or_init(read))
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.tree().serialize(to)
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Value::deserialize(from).map(Self::from)
    }
}

/// Equal payloads must be equal text on every node, whatever a map's order.
pub fn to_payload(payload: impl Serialize) -> Result<Value> {
    let payload = serde_json::to_value(payload);
    let mut payload = payload
        .map_err(|error| Error::invalid(format_args!("the payload is not JSON: {error}")))?;
    payload.sort_all_objects();
    Ok(payload)
}

/// Gives its bytes as JSON.
pub fn check_payload(payload: &Value) -> Result<usize> {
    let text = payload.to_string();
    check_text(&text).map(|()| text.len())
}

/// A run's result or checkpoint, as `what` says.
pub fn to_small_value(what: &str, value: impl Serialize) -> Result<Value> {
    fn is_deeper(value: &Value, levels: usize) -> bool {
        let is_too_deep = |inner| levels == 0 || is_deeper(inner, levels - 1);
        match value {
            Value::Array(items) => items.iter().any(is_too_deep),
            Value::Object(members) => members.values().any(is_too_deep),
            _ => false,
        }
    }
    let fault = match serde_json::to_value(value) {
        Err(error) => format!("is not JSON: {error}"),
        Ok(value) if is_deeper(&value, SMALL_DEPTH) => {
            format!("is nested more than {SMALL_DEPTH} levels deep")
        }
        Ok(value) => match value.to_string().len() {
            ..=RESULT_BYTES => return Ok(value),
            bytes => format!(
                "is {bytes} bytes of JSON; the limit is {RESULT_BYTES}, so keep the data elsewhere and give its place"
            ),
        },
    };
    Err(Error::invalid(format_args!("the {what} {fault}")))
}

fn check_text(json: &str) -> Result<()> {
    let fault = match json.len() {
        bytes if bytes > PAYLOAD_BYTES => {
            format!("is {bytes} bytes of JSON; the limit is {PAYLOAD_BYTES}")
        }
        _ if is_too_deep(json) => format!("is nested more than {DEPTH} levels deep"),
        _ => return Ok(()),
    };
    Err(Error::invalid(format_args!("the payload {fault}")))
}

fn is_too_deep(json: &str) -> bool {
    // serde_json reads 127 levels.
    json.len() > 2 * DEPTH
        && serde_json::from_str::<Value>(&format!("[[[[[[[{json}]]]]]]]")).is_err()
}
