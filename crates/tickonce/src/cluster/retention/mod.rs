//! How long the history is kept, when nodes and jobs ask for different times.
//!
//! One document lists the retentions that are in use in the namespace. Runs
//! older than the longest are deleted in bulk, whoever they belong to. Only
//! while the list has more than one does a node also make passes over the jobs,
//! and apply the shorter ones job by job.

mod by_job;
mod document;
mod expired;
mod in_use;
mod scope;

pub(crate) use by_job::{pass, prune_expired, prune_runs};
#[cfg(feature = "backup")]
pub(crate) use document::COLLECTION;
pub(crate) use document::{enter, refresh};
pub(crate) use expired::{Expired, ExpiredJobs};
pub(crate) use in_use::InUse;
pub(crate) use scope::Scope;

/// The most rows that one call deletes.
pub(crate) const PRUNE_BATCH: usize = 1000;

/// The default.
pub(crate) const RETENTION: std::time::Duration = std::time::Duration::from_secs(30 * 86_400);
