//! tickonce's jobs file: reading it into jobs, or into every mistake in it.
//!
//! The binary and the dashboard share this crate. Its Rust API is theirs alone
//! and may change in any release; the file's keys are what stays.
#![doc(hidden)]
#![allow(missing_docs, reason = "not for use outside tickonce")]

pub mod alert;
pub mod crontab;
mod defaults;
mod document;
mod environment;
mod http;
mod input;
mod job;
mod json;
mod keys;
mod lane;
mod limits;
mod links;
mod names;
mod outline;
mod overrides;
mod patch;
mod report;
mod schema;
mod secrets;
mod shell;
mod state;
mod suspect;
#[cfg(test)]
mod tests;
mod toml_value;
pub mod work;
mod writer;
mod xxl_job;

pub use document::{load, parse, parse_partial, parse_within, place_of};
pub use input::{Files, paths, read_as};
pub use json::{Finding, Needs, from_keys, lane_from_keys, typed};
pub use keys::keys;
pub use lane::{keys as described_lane_keys, lane_keys};
pub use limits::FILE_BYTES;
pub use names::Names;
pub use overrides::{library_keys, overridden_keys};
pub use patch::patch;
pub use schema::schema;
pub use secrets::{credentials_in, hide, hide_data, unhide};
pub use state::state;
pub use tickonce_core::keys::{Group, Key, Keys, Kind, all as described_keys, executed_difference};
pub use tickonce_core::time;
pub use writer::{Writer, lines, printable, table};

use tickonce::{Job, Lane};

#[derive(Default)]
pub struct Loaded {
    /// In file order.
    pub jobs: Vec<Job>,
    /// In order of name.
    pub lanes: Vec<Lane>,
    /// In order of name.
    pub alerts: Vec<alert::Spec>,
    pub xxl_job: Option<work::xxl_job::Settings>,
    /// Only of a crontab.
    pub secrets: crontab::Secrets,
    pub warnings: Vec<String>,
}

/// What is wrong with a file, one line for each mistake.
#[derive(Debug)]
pub struct Mistakes(pub Vec<String>);
