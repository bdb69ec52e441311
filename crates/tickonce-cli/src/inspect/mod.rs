//! The commands that look into a store.

pub(crate) mod jobs;
pub(crate) mod locks;
pub(crate) mod nodes;
pub(crate) mod runs;

use tickonce::{Client, JobStatus};

use crate::failure::Failure;

/// The most that the store gives for one request.
const PAGE: usize = 1000;

pub(crate) async fn find_job(client: &Client, name: &str) -> Result<JobStatus, Failure> {
    let missing = || {
        Failure::Failed(format!(
            "there is no job {name:?}; `tickonce jobs list` shows the names"
        ))
    };
    client.job(name).await?.ok_or_else(missing)
}
