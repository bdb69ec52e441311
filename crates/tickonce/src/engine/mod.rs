//! The scheduler: one task for each node that turns time and reports into
//! commits, and the client that reads what nodes have stored.

mod builder;
mod client;
mod cluster;
mod context;
mod declaration;
mod locking;
mod node;
mod output;
mod reaper;
mod runner;
mod scheduler;
mod session;
mod settings;
mod store_clock;
#[cfg(test)]
mod tests;
mod timer;

pub use builder::SchedulerBuilder;
pub use client::{Client, JobStatus, RunFilter};
pub use context::RunContext;
pub use scheduler::{JobHandle, Scheduler};

/// A job's name.
type Name = std::sync::Arc<str>;
