use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::limits::check_name;
use crate::{Error, Result};

const MOST_VALUES: usize = 1000;

/// The events that [start a job](crate::Job::event): a topic, and conditions on the payload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Subscription {
    #[doc(hidden)]
    pub topic: String,
    pub(crate) when: BTreeMap<String, Vec<Value>>,
    #[serde(skip)]
    predicate: Predicate,
}

/// Code cannot be stored or compared, so it is no part of a job's identity.
#[derive(Clone, Default)]
struct Predicate(Option<Arc<Test>>);

type Test = dyn Fn(&Value) -> bool + Send + Sync;

impl Subscription {
    /// Every event of this topic.
    pub fn to(topic: impl Into<String>) -> Self {
        Self {
            topic: topic.into(),
            when: BTreeMap::new(),
            predicate: Predicate::default(),
        }
    }

    /// Only those whose payload has one of the `allowed` values at the JSON
    /// `pointer`, such as `/order/country`. Conditions on several pointers must all hold.
    pub fn when<V: Into<Value>>(
        mut self,
        pointer: impl Into<String>,
        allowed: impl IntoIterator<Item = V>,
    ) -> Self {
        let values = self.when.entry(pointer.into()).or_default();
        values.extend(allowed.into_iter().map(Into::into));
        values.iter_mut().for_each(Value::sort_all_objects);
        self
    }

    /// Only those that pass `test`. It runs on the node that declares the job,
    /// so an event that fails it is recorded as a skipped run.
    pub fn filter(mut self, test: impl Fn(&Value) -> bool + Send + Sync + 'static) -> Self {
        self.predicate = Predicate(Some(Arc::new(test)));
        self
    }

    #[doc(hidden)]
    pub fn matches(&self, topic: &str, payload: &Value) -> bool {
        // 1 and 1.0 are one number in JSON.
        let equal = |a: &Value, b: &Value| match a.is_f64() || b.is_f64() {
            true => a.as_f64() == b.as_f64(),
            false => a == b,
        };
        let holds = |(pointer, allowed): (&String, &Vec<Value>)| {
            (payload.pointer(pointer))
                .is_some_and(|found| allowed.iter().any(|one| equal(one, found)))
        };
        self.topic == topic && self.when.iter().all(holds)
    }

    #[doc(hidden)]
    pub fn passes(&self, payload: &Value) -> bool {
        self.predicate.0.as_ref().is_none_or(|test| test(payload))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        check_name("topic", &self.topic)?;
        (self.when.iter())
            .try_for_each(|(pointer, allowed)| Self::check_condition(pointer, allowed))
    }

    pub(crate) fn check_condition(pointer: &str, allowed: &[Value]) -> Result<()> {
        let fault = if !pointer.is_empty() && !pointer.starts_with('/') {
            "a JSON pointer starts with /, as in /order/country"
        } else if !(1..=MOST_VALUES).contains(&allowed.len()) {
            "it needs between 1 and 1,000 allowed values"
        } else if allowed.iter().any(|one| one.is_array() || one.is_object()) {
            "the allowed values must be strings, numbers, booleans or null"
        } else {
            return Ok(());
        };
        Err(Error::invalid(format_args!(
            "the condition on {pointer:?}: {fault}"
        )))
    }
}

impl PartialEq for Predicate {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.is_some().fmt(f)
    }
}
