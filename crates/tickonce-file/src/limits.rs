//! How much a file may hold, so that a node with 1 GiB can read any file beside the jobs that it has.

use serde_json::{Value, json};
use tickonce::Job;

/// Room for 100,000 jobs of 160 bytes.
pub const FILE_BYTES: u64 = 16 << 20;
pub(crate) const JOBS: usize = 150_000;
/// Of lanes, of calendars and of alerts.
pub(crate) const OTHER_TABLES: usize = 1000;
/// Of one job, or of all else together. The parser takes about 100 bytes for each.
pub(crate) const PART_TOKENS: usize = 500_000;
/// The parser takes about 1,100 bytes for each. No payload within its own limit has as many.
pub(crate) const PART_NESTS: usize = 35_000;
/// What the jobs themselves may take. A node needs about half as much again to run them.
pub(crate) const JOBS_MEMORY: usize = 320 << 20;

/// About what the job takes in a node's memory. Its text in the file says little of that:
/// a calendar is copied into each job that names it, and a table can be written in two bytes.
pub(crate) fn memory_of(job: &Job) -> usize {
    const JOB: usize = 800;
    /// A map has room for eleven entries from the start.
    const JSON_TABLE: usize = 640;
    const STRUCT: usize = 64;
    let settings = json!(job);
    let setting = |(key, value): (&String, &Value)| match key.as_str() {
        "payload" | "event" => memory_of_value(value, JSON_TABLE),
        _ => memory_of_value(value, STRUCT),
    };
    let settings = settings.as_object().into_iter().flatten();
    JOB + settings.map(setting).sum::<usize>()
}

/// Text counts twice, since a job is kept in its stored form too.
fn memory_of_value(value: &Value, table: usize) -> usize {
    let entry = |(key, value): (&String, &Value)| 2 * key.len() + memory_of_value(value, table);
    size_of::<Value>()
        + match value {
            Value::String(text) => 16 + 2 * text.len(),
            Value::Array(items) => items.iter().map(|item| memory_of_value(item, table)).sum(),
            Value::Object(entries) => {
                table * entries.len().div_ceil(7) + entries.iter().map(entry).sum::<usize>()
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => 0,
        }
}
