//! The sizes past which input is refused or cut.
//!
//! A later version may raise any of them, and lowers none.

use std::time::Duration;

use crate::{Error, Result};

/// The longest name of a job, lock, handler, node or namespace, in bytes of UTF-8.
pub const NAME_BYTES: usize = 200;

/// The most that a task's handler and key may have together, in bytes of UTF-8.
pub const TASK_NAME_BYTES: usize = 250;

/// The largest payload of a job or a task, in bytes of JSON.
pub const PAYLOAD_BYTES: usize = 64 * 1024;

/// How much of the end of a run's output is kept, once that has outgrown its job's `output_mib`.
/// A line before it says how much was left out.
pub const OUTPUT_BYTES: usize = 64 * 1024;

/// All the output that is stored for one job or handler, compressed, comes to about this
/// many times its `output_mib` at most. That of its oldest runs goes first.
pub const OUTPUTS_OF_A_JOB: u64 = 16;

/// The longest reason for a pause, a cancel or the like, in bytes of UTF-8.
pub const NOTE_BYTES: usize = 500;

/// The largest result or checkpoint of a run, in bytes of JSON.
pub const RESULT_BYTES: usize = 8 * 1024;

/// The most runs of one job that are running or next in line. Further firings of its
/// schedule are recorded as skipped. The shards of one firing may come on top.
pub const LIVE_RUNS: usize = 100;

/// The most triggers, events and backfilled firings that may wait for one job, behind its
/// [`LIVE_RUNS`]. Further ones are refused.
pub const BACKLOG_RUNS: u64 = 100_000;

/// The most firings in one backfill.
pub const BACKFILL_RUNS: usize = 10_000;

/// The most that their payloads may add up to, in bytes of JSON.
pub const BACKLOG_BYTES: u64 = 256 << 20;

/// The most tasks of one handler and state that are counted. There may be any number.
pub const COUNTED_TASKS: usize = 1_000_000;

/// The most holders that a lock can be given room for.
pub const LOCK_HOLDERS: u32 = 256;

/// The most that the payloads of one job's [`LIVE_RUNS`] may add up to.
pub(crate) const LIVE_PAYLOAD_BYTES: usize = 4 * PAYLOAD_BYTES;

/// The largest value in `Documents`, in bytes of JSON.
pub const DOCUMENT_BYTES: usize = 128 * 1024;

/// How much of an error's text is kept as a run's reason.
#[doc(hidden)]
pub const REASON_BYTES: usize = 2048;

/// The most jobs, runs or documents in one page of a listing.
pub const PAGE: usize = 1000;

/// A poll takes the earliest; the rest show up as those are dealt with.
#[doc(hidden)]
pub const POLLED_HEADS: usize = 100_000;

/// The longest duration of any setting, 100 years, so that adding one never overflows.
#[doc(hidden)]
pub const LONGEST: Duration = Duration::from_secs(36_525 * 86_400);

/// Refuses a name that some store could not keep, or that no one could read.
#[doc(hidden)]
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let fault = if name.len() > NAME_BYTES {
        let start = &name[..name.floor_char_boundary(24)];
        format!(
            "{start:?}… is {} bytes long; the limit is {NAME_BYTES}",
            name.len()
        )
    } else if name.trim().is_empty() {
        "is empty".to_owned()
    } else if name.contains(char::is_control) {
        format!("{name:?} holds a control character; use printable text")
    } else {
        return Ok(());
    };
    Err(Error::invalid(format_args!("the {what} name {fault}")))
}

/// Refuses a duration below `least` or above [`LONGEST`].
#[doc(hidden)]
pub fn check_duration(what: &str, value: Duration, least: Duration) -> Result<()> {
    if (least..=LONGEST).contains(&value) {
        return Ok(());
    }
    Err(Error::invalid(format_args!(
        "{what} is {value:?}; it must be between {least:?} and 100 years"
    )))
}
