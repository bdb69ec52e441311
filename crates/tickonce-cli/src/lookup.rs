//! Reading jobs from the store.

use tickonce::{Client, JobFilter, JobStatus};

use crate::failure::Failure;

pub(crate) async fn find_job(client: &Client, name: &str) -> Result<JobStatus, Failure> {
    let missing = || {
        Failure::Failed(format!(
            "there is no job {name:?}; `tickonce jobs list` shows the names"
        ))
    };
    client.job(name).await?.ok_or_else(missing)
}

/// By name, over as many pages as it takes.
pub(crate) async fn list_jobs(
    client: &Client,
    after: Option<&str>,
    limit: usize,
) -> tickonce::Result<Vec<JobStatus>> {
    let mut jobs = Vec::new();
    let mut next = Some(JobFilter::new().after(after.unwrap_or_default()));
    while let Some(filter) = next.filter(|_| jobs.len() < limit) {
        let filter = filter.limit(limit - jobs.len());
        let page = client.jobs(&filter).await?;
        next = filter.next_page(&page);
        jobs.extend(page);
    }
    Ok(jobs)
}
