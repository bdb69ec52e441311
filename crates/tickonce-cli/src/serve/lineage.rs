//! What a served crontab's jobs were before its last edit.

use std::collections::HashSet;

use tickonce::limits::PAGE;
use tickonce::{Client, Job, JobFilter, Store};
use tickonce_file::crontab::follow_edits;

/// The jobs of the crontab that the node last took up.
pub(super) struct Lineage(Vec<Job>);

impl Lineage {
    /// A node that starts knows its crontab's past only from the store.
    pub(super) async fn read(store: &Store) -> tickonce::Result<Self> {
        let (client, mut jobs) = (Client::new(store.clone()), Vec::new());
        let mut next = Some(JobFilter::new().limit(PAGE).readable());
        while let Some(filter) = next {
            let page = client.jobs(&filter).await?;
            let in_use = page.iter().filter(|status| !status.is_retired());
            jobs.extend(in_use.filter_map(|status| status.declaration()));
            next = filter.next_page(&page);
        }
        Ok(Self(jobs))
    }

    /// Has the `jobs` of edited lines take over from the former ones, and gives what follows if they are declared.
    pub(super) fn pass_to(&self, jobs: &mut [Job]) -> Self {
        follow_edits(jobs, &self.0);
        let known = HashSet::<&str>::from_iter(self.0.iter().map(Job::name));
        for job in jobs.iter().filter(|job| !known.contains(job.name())) {
            if let Some(former) = &job.terms.renamed_from {
                tracing::warn!(
                    job = job.name(),
                    "its line seems to be an edit of job {former:?}, so it takes over that one's pause and history"
                );
            }
        }
        Self(jobs.to_vec())
    }
}
