//! What a served crontab's jobs were before its last edit.
//!
//! Other crontabs can share the store, and their lines are not this one's to take over. So a node
//! notes there which lines it serves.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::time::Duration;

use tickonce::limits::PAGE;
use tickonce::{Client, Documents, Job, JobFilter, Store};
use tickonce_file::crontab::follow_edits;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

const NOTES: &str = "tickonce.crontabs";
/// The note of a host that has gone is kept for this long.
const KEEP: Duration = Duration::from_secs(7 * 86_400);
const RENEW: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_secs(10);
/// How many lines fit in a note.
const MOST_LINES: usize = tickonce::limits::DOCUMENT_BYTES / 22;

/// The hashes of a crontab's job names.
type Lines = BTreeSet<u64>;

pub(super) struct Lineage {
    /// Of the crontab that the node last took up.
    jobs: Vec<Job>,
    notes: Documents,
    /// Stands for the host and the path.
    key: String,
    next_note: Instant,
}

fn hash(job: &Job) -> u64 {
    xxh3_64(job.name().as_bytes())
}

fn lines_of(jobs: &[Job]) -> Lines {
    jobs.iter().take(MOST_LINES).map(hash).collect()
}

fn share_most(one: &Lines, other: &Lines) -> bool {
    2 * one.intersection(other).count() > one.len().max(other.len())
}

impl Lineage {
    /// A node that starts with `jobs` from `path` knows their past only from the store.
    pub(super) async fn read(store: &Store, path: &Path, jobs: &[Job]) -> tickonce::Result<Self> {
        let path = std::path::absolute(path).unwrap_or(path.into());
        let place = format!("{:?} {path:?}", gethostname::gethostname());
        let mut lineage = Self {
            jobs: Vec::new(),
            notes: Documents::new(store.clone(), NOTES),
            key: format!("{:016x}", xxh3_64(place.as_bytes())),
            next_note: Instant::now(),
        };
        let mut lines = lineage.former_lines(&lines_of(jobs)).await?;
        lines.extend(jobs.iter().map(hash));

        let client = Client::new(store.clone());
        let mut next = Some(JobFilter::new().limit(PAGE).readable());
        while let Some(filter) = next {
            let page = client.jobs(&filter).await?;
            let in_use = page.iter().filter(|status| !status.is_retired());
            let declared = in_use.filter_map(|status| status.declaration());
            (lineage.jobs).extend(declared.filter(|job| lines.contains(&hash(job))));
            next = filter.next_page(&page);
        }
        Ok(lineage)
    }

    /// What was served from this place. A new container has only the crontabs that are mostly the same to go by.
    async fn former_lines(&self, present: &Lines) -> tickonce::Result<Lines> {
        if let Some(own) = self.notes.get::<Lines>(&self.key).await? {
            return Ok(own.into_value());
        }
        let (mut former, mut after) = (Lines::new(), None);
        loop {
            let page = self.notes.list::<Lines>("", after.as_deref(), PAGE).await?;
            let Some(last) = page.last() else {
                return Ok(former);
            };
            after = Some(last.key().to_owned());
            let notes = page.iter().map(|note| note.value());
            former.extend(notes.filter(|lines| share_most(lines, present)).flatten());
        }
    }

    /// Has the `jobs` of edited lines take over from the former ones, and gives what follows if they are declared.
    pub(super) fn pass_to(&self, jobs: &mut [Job]) -> Self {
        follow_edits(jobs, &self.jobs);
        let known = HashSet::<&str>::from_iter(self.jobs.iter().map(Job::name));
        for job in jobs.iter().filter(|job| !known.contains(job.name())) {
            if let Some(former) = &job.terms.renamed_from {
                tracing::warn!(
                    job = job.name(),
                    "its line seems to be an edit of job {former:?}, so it takes over that one's pause and history"
                );
            }
        }
        Self {
            jobs: jobs.to_vec(),
            notes: self.notes.clone(),
            key: self.key.clone(),
            next_note: Instant::now(),
        }
    }

    /// Writes the note, if it is time for that. The jobs must have been declared.
    pub(super) async fn note(&mut self) {
        if Instant::now() < self.next_note {
            return;
        }
        let lines = lines_of(&self.jobs);
        let noted = self.notes.put(&self.key, &lines, Some(KEEP)).await;
        self.next_note = Instant::now() + noted.map_or(RETRY, |_| RENEW);
    }
}
