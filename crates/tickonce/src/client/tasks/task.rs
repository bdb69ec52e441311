use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::job::task::{self, Addition};
use crate::job::{Terms, check_payload, later, to_payload, whole_millisecond};
use crate::limits::{check_duration, check_name};
use crate::{Added, Error, Job, Name, Result};

/// One piece of work for a [handler](crate::SchedulerBuilder::handler), to be
/// [added](crate::Client::add_task) now and done once, on any node that has the handler.
///
/// ```
/// use std::time::Duration;
/// use tickonce::{Added, Client, Store, Task};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> tickonce::Result<()> {
/// let client = Client::new(Store::memory());
/// let task = Task::new("remind", "ada@example.com").key("user-7").delay(Duration::from_secs(86_400));
/// assert_eq!(client.add_task(task.clone()).await?.outcome(), Added::New);
/// assert_eq!(client.add_task(task).await?.outcome(), Added::Kept);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Task {
    pub(super) handler: Name,
    pub(super) payload: Result<Arc<[Value; 1]>>,
    pub(super) payload_bytes: usize,
    /// Stands before the key: the job that it fires, and a `/`.
    prefix: String,
    key: Option<String>,
    pub(super) due: Due,
    pub(super) replaces: bool,
    /// Its handler's, if the caller knows that.
    policy: Option<Terms>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Due {
    After(Duration),
    At(Timestamp),
}

/// The payload of a task that fires a job.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ForJob {
    pub(crate) job: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) payload: Option<Value>,
}

impl Task {
    /// A task that is due now, with a payload of up to [`PAYLOAD_BYTES`](crate::limits::PAYLOAD_BYTES) of JSON.
    /// A fn marked `#[tickonce::task]` has a typed way to make one.
    pub fn new(handler: impl AsRef<str>, payload: impl Serialize) -> Self {
        let checked =
            to_payload(payload).and_then(|payload| Ok((check_payload(&payload)?, payload)));
        Self {
            handler: handler.as_ref().into(),
            payload_bytes: checked.as_ref().map_or(0, |(bytes, _)| *bytes),
            payload: checked.map(|(_, payload)| Arc::new([payload])),
            prefix: String::new(),
            key: None,
            due: Due::After(Duration::ZERO),
            replaces: false,
            policy: None,
        }
    }

    /// A task that fires this job, as an event would: a pause holds the run. The payload,
    /// unless it is `()`, takes the place of the job's.
    ///
    /// Its handler is `tickonce.trigger`, which every node has, and its key starts with the job's name and a `/`.
    pub fn for_job(job: impl Into<String>, payload: impl Serialize) -> Self {
        let job = job.into();
        let (prefix, payload) = (
            format!("{job}/"),
            check_name("job", &job).and_then(|()| to_payload(payload)),
        );
        match payload.map(|payload| Some(payload).filter(|payload| !payload.is_null())) {
            Ok(payload) => Self {
                prefix,
                ..Self::new(task::TRIGGER, ForJob { job, payload })
            },
            Err(fault) => Self {
                payload: Err(fault),
                ..Self::new(task::TRIGGER, ())
            },
        }
    }

    /// For `#[tickonce::task]`, which knows the handler's policy.
    #[doc(hidden)]
    pub fn with_policy(handler: &str, policy: &Result<Job>, payload: impl Serialize) -> Self {
        Self {
            policy: policy.as_ref().ok().map(|job| job.terms.clone()),
            ..Self::new(handler, payload)
        }
    }

    /// Names it among its handler's tasks. While one with this key is waiting or running, that one is
    /// kept, unless this is to [replace](Self::replace) it. Default: a key that no other has.
    ///
    /// A key is a [name](crate::limits::NAME_BYTES), and has [`TASK_NAME_BYTES`](crate::limits::TASK_NAME_BYTES) with the handler's.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Has it be due this long after it is added, by the store's clock.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.due = Due::After(delay);
        self
    }

    /// Has it be due at this time, or at once if that has passed.
    pub fn at(mut self, time: Timestamp) -> Self {
        self.due = Due::At(time);
        self
    }

    /// Has it take the place of the task with its [key](Self::key), with its own payload and a fresh
    /// delay. If that one is running, it is not stopped or retried, and this one follows it. Default: no.
    pub fn replace(mut self, replace: bool) -> Self {
        self.replaces = replace;
        self
    }

    pub(super) fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// Checks all of it, and gives its record's name. `spare_key` serves if it has none.
    pub(super) fn name(&self, spare_key: impl FnOnce() -> String) -> Result<Name> {
        self.payload.as_ref().map_err(Error::clone)?;
        if let Due::After(delay) = self.due {
            check_duration("the delay", delay, Duration::ZERO)?;
        }
        let key = match &self.key {
            Some(key) => check_name("key", key).map(|()| key.clone())?,
            None if self.replaces => {
                return Err(Error::invalid(
                    "a task that is to replace another needs a key",
                ));
            }
            None => spare_key(),
        };
        let key = format!("{}{key}", self.prefix);
        let payload = self
            .payload
            .as_ref()
            .ok()
            .filter(|_| self.has_key() && *self.handler == *task::TRIGGER);
        // Or the tasks of two jobs would be taken for one.
        match payload.and_then(|payload| payload[0].get("job")?.as_str()) {
            Some(job) if !key.starts_with(&format!("{job}/")) => Err(unscoped_key(job)),
            _ => task::name(&self.handler, &key),
        }
    }

    /// For a task that was added `at` this time. `policy` serves if it knows none itself.
    pub(super) fn addition(
        &self,
        (id, order): (u64, i64),
        at: Timestamp,
        policy: Option<&Terms>,
    ) -> Result<Addition> {
        let (payload, policy) = (self.payload.clone()?, policy.or(self.policy.as_ref()));
        Ok(Addition {
            id,
            order,
            due: match self.due {
                Due::After(delay) => whole_millisecond(later(at, delay)),
                Due::At(time) => time,
            },
            group: (policy.filter(|policy| policy.is_limited()))
                .map(|policy| policy.group_of_payload(Some(&payload[0]))),
            replaces: self.replaces,
            payload,
        })
    }
}

pub(super) fn unscoped_key(job: &str) -> Error {
    Error::invalid(format_args!(
        "the key of a task for a job starts with the job's name and a /, as in {:?}",
        format!("{job:.100}/7")
    ))
}

/// What became of a task that was [added](crate::Client::add_task).
#[derive(Clone, PartialEq, Eq)]
pub struct AddedTask {
    pub(super) name: Name,
    pub(super) outcome: Added,
}

impl AddedTask {
    /// The name of its handler.
    pub fn handler(&self) -> &str {
        task::label(&self.name)
    }

    /// Its key, which was made up for it if it had none.
    pub fn key(&self) -> &str {
        task::split(&self.name).unwrap_or_default().1
    }

    /// Whether it is new, has given way to the one with its key, or has replaced that.
    pub fn outcome(&self) -> Added {
        self.outcome
    }
}

impl std::fmt::Debug for AddedTask {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AddedTask")
            .field("handler", &self.handler())
            .field("key", &self.key())
            .field("outcome", &self.outcome)
            .finish()
    }
}
