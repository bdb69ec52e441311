//! Scheduled jobs that fire once across any number of machines, on the
//! database you already have.
//!
//! Run this on as many machines as you like. Each firing runs on one of them,
//! or it is a [`Trouble`] that it did not.
//!
//! ```no_run
//! use tickonce::{Job, Schedule, Scheduler, Store};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let store = Store::connect("postgres://app:secret@db/app").await?;
//!     let scheduler = Scheduler::builder(store)
//!         .job(Job::new("report", Schedule::cron("0 2 * * *")?), |cx| async move {
//!             println!("the report for {}", cx.due());
//!             Ok(())
//!         })
//!         .start()
//!         .await?;
//!     tickonce::stop_signal().await;
//!     Ok(scheduler.shutdown().await?)
//! }
//! ```
//!
//! - [`Schedule`] says when, and [`Job`] adds a name and policies.
//! - [`Store`] is where nodes meet: a database, or this process's memory.
//! - [`Scheduler`] is one node. It gives each run a [`RunContext`].
//! - [`Task`] is one piece of work for a handler, such as a reminder in 24 hours.
//! - [`Client`] reads, adds and controls jobs and tasks from anywhere.
//! - [`Locks`] gives locks that renew themselves, with or without a scheduler.
//! - [`Documents`] keeps small values that all nodes share.
//!
//! # Features
//!
//! | Feature | Gives |
//! |---|---|
//! | `sqlite` (default), `postgres`, `mysql`, `redis` | That store, for jobs and locks |
//! | `zookeeper`, `etcd` | That store, for [locks only](Store::holds_jobs) |
//! | `macros` (default) | The attributes `#[tickonce::job]` and `#[tickonce::task]` |
//! | `transactions` | Tasks in the application's own sqlx transactions, and its pool for the store |
//! | `signal` (default) | `stop_signal`, which waits for TERM or Ctrl-C |
//! | `alerts` | The module `alert`, which tells people when jobs go wrong |
//! | `backup` | `Client::backup` and `Client::restore` |
//! | `metrics` | `Client::metrics`, for Prometheus |
//!
//! # Errors
//!
//! A call that uses the store fails with [`Unavailable`](ErrorKind::Unavailable) if
//! that does not answer in 10 s, and with [`Incompatible`](ErrorKind::Incompatible)
//! if it meets what a newer version wrote. Builders' setters check nothing: a bad
//! name or setting is [`Invalid`](ErrorKind::Invalid) where it is first used.
//!
//! # Compatibility
//!
//! What is documented here keeps working in later versions. They may add enum
//! variants, methods and fields of serialized forms, and may raise the [`limits`].
//! The API has types of `jiff`, `serde` and `serde_json`, each at version 1,
//! and with `transactions` those of `sqlx` 0.9.
//!
//! These may change in any release:
//!
//! - features whose names start with `_`
//! - items that are hidden from these pages, which only the attributes may use
//! - the crates `tickonce-core`, `tickonce-macros`, `tickonce-file` and `tickonce-handlers`, when used directly
//! - the wording of errors, reasons, notices, logs and schedules in words, and `Debug` output
//! - what is inside a [`RunId`], an idempotency key and the `tickonce.` collections of [`Documents`]

#[cfg(feature = "alerts")]
pub mod alert;
mod client;
mod cluster;
mod gatherer;
mod host;
pub mod lock;
#[cfg(feature = "metrics")]
mod meter;
mod node;
mod pattern;
mod pulse;
mod scheduler;
#[cfg(feature = "signal")]
mod signal;
#[cfg(test)]
mod simulation;
mod store;
#[cfg(feature = "_tls")]
#[doc(hidden)]
#[allow(dead_code, reason = "each client uses only a part")]
pub mod tls;
#[doc(hidden)]
pub mod worker;

pub use client::{
    AddedTask, Census, Client, Condition, Emitted, FoundRuns, HandlerStatus, JobFilter, JobStatus,
    LaneStatus, NodeStatus, NodeTrouble, NodeTroubleKind, OutputLine, OutputPart, OutputSearch,
    Put, Release, RunFilter, Task, TaskFilter, TaskState, TaskStatus, TaskTrouble,
};
#[cfg(feature = "backup")]
pub use client::{Backup, BackupCounts};
pub use cluster::feed::RunFeed;
pub use cluster::lane::{Lane, WhenFull};
pub use cluster::orders::{Maintenance, Silence};
pub use jiff::{Timestamp, civil};
pub use lock::{Lease, Locks};
pub use node::context::RunContext;
pub use node::runner::{Next, run_output};
pub use scheduler::{JobHandle, Scheduler, SchedulerBuilder};
#[cfg(feature = "signal")]
pub use signal::stop_signal;
#[cfg(all(feature = "transactions", feature = "_sql_server"))]
pub use store::AppPool;
#[cfg(all(feature = "transactions", feature = "_sql"))]
pub use store::{AppConnection, AppTransaction};
pub use store::{Document, Documents, Store, StoreBuilder};
#[doc(inline)]
pub use tickonce_core::{
    Added, Calendar, Dialect, Error, ErrorKind, FiredBy, Firing, Job, JobError, JobLock, Limit,
    Loss, Misfire, Note, Overlap, RateLimit, Reason, Result, Retry, Run, RunId, RunState, Schedule,
    Subscription, Trouble, TroubleCause, TroubleKind, limits, parse_duration, time_zone,
};

#[cfg(feature = "macros")]
#[doc(hidden)]
pub use scheduler::StateOf;
/// Makes a job of an async fn, to be [registered](SchedulerBuilder::register) by the fn's name.
///
/// ```
/// use tickonce::{JobError, RunContext, Scheduler, Store};
///
/// #[tickonce::job(cron = "0 2 * * *", timeout = "15m", retry(attempts = 3))]
/// async fn report(cx: RunContext, shop: String) -> Result<(), JobError> {
///     println!("the report of {shop} for {}", cx.due());
///     Ok(())
/// }
///
/// let builder = Scheduler::builder(Store::memory()).register::<report>("Books".to_owned());
/// ```
///
/// The keys are those of [`Job`] and [`Schedule`], named as in a jobs file. The
/// fn may take a [`RunContext`] and one state, and returns nothing or a `Result`
/// whose error converts into a [`JobError`], and whose value is the run's
/// [result](RunContext::set_result). It stays an ordinary fn; a type of
/// the same name is added, and `report::job()` gives the [`Job`].
///
/// State of another type does not compile:
///
/// ```compile_fail,E0277
/// #[tickonce::job(every = "1h")]
/// async fn report(shop: String) {}
///
/// tickonce::Scheduler::builder(tickonce::Store::memory()).register::<report>(7);
/// ```
///
#[cfg(feature = "macros")]
pub use tickonce_macros::job;

/// Makes a handler of [tasks](Task) of an async fn, to be [registered](SchedulerBuilder::register) by the fn's name.
///
/// ```
/// use serde::{Deserialize, Serialize};
/// use tickonce::{Client, JobError, Scheduler, Store};
///
/// #[derive(Serialize, Deserialize)]
/// struct Reminder {
///     user: u64,
/// }
///
/// #[tickonce::task(retry(attempts = 5), limit(runs = 1, by = "/user"))]
/// async fn remind(reminder: Reminder, shop: String) -> Result<(), JobError> {
///     println!("{shop} reminds user {}", reminder.user);
///     Ok(())
/// }
///
/// # async fn use_it(store: Store) -> tickonce::Result<()> {
/// let builder = Scheduler::builder(store.clone()).register::<remind>("Books".to_owned());
/// Client::new(store).add_task(remind::task(&Reminder { user: 7 })).await?;
/// # Ok(()) }
/// ```
///
/// The keys are `name` and those that a [task policy](SchedulerBuilder::task_policy) can have. The fn takes
/// its payload, and may take a [`RunContext`] and, after the payload, one state. It returns what a
/// [job's](macro@job) does, and stays an ordinary fn. A type of the same name is added, with:
///
/// - `remind::task(&payload)`, which gives a [`Task`]
/// - `remind::job(name, schedule, &payload)`, which gives a [`Job`] to [put](Client::put), with the same policy and limits
/// - `remind::NAME`, the handler's name
///
/// A payload of another type does not compile:
///
/// ```compile_fail,E0308
/// #[tickonce::task]
/// async fn remind(user: u64) {}
///
/// remind::task(&"seven");
/// ```
///
#[cfg(feature = "macros")]
pub use tickonce_macros::task;

use std::sync::{Mutex, MutexGuard, PoisonError};

use tickonce_core::{job, schedule};

/// A job's name.
type Name = std::sync::Arc<str>;

/// For what a node can have millions of. Its entries lie side by side, where a hash table is often half
/// empty, and it grows without hashing them again.
type DenseSet<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;

/// Lets a set of a type that has `name()` be looked up by that, with no second copy of the name as a key.
macro_rules! keyed_by_name {
    ($type:ty) => {
        impl std::borrow::Borrow<str> for $type {
            fn borrow(&self) -> &str {
                self.name()
            }
        }

        impl std::hash::Hash for $type {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.name().hash(state);
            }
        }

        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.name() == other.name()
            }
        }

        impl Eq for $type {}
    };
}
use keyed_by_name;

/// No code under these locks leaves their data half-changed, so poison is ignored.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
