//! What a served crontab's jobs were before its last edit.
//!
//! Other crontabs can share the store, and their lines are not this one's to take over. So a node
//! notes there which lines it serves.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::time::Duration;

use tickonce::limits::PAGE;
use tickonce::{Client, Documents, Job, JobFilter, JobStatus, Store};
use tickonce_file::crontab::follow_edits;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

const NOTES: &str = "tickonce.crontabs";
/// The note of a host that has gone is kept for this long.
const KEEP: Duration = Duration::from_secs(7 * 86_400);
const RENEW: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_secs(10);
/// A line's hash in a note: up to 20 digits and a comma, and one to spare for the brackets.
const LINE_BYTES: usize = 22;
/// How many lines fit in a note.
const MOST_LINES: usize = tickonce::limits::DOCUMENT_BYTES / LINE_BYTES;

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

/// Of the stored jobs that are `wanted`, and not retired.
async fn declarations(
    store: &Store,
    wanted: impl Fn(&JobStatus) -> bool,
) -> tickonce::Result<Vec<Job>> {
    let (client, mut jobs) = (Client::new(store.clone()), Vec::new());
    let mut next = Some(JobFilter::new().limit(PAGE).with_unused_names());
    while let Some(filter) = next {
        let page = client.jobs(&filter).await?;
        let found = page
            .iter()
            .filter(|status| !status.is_retired() && wanted(status));
        jobs.extend(found.filter_map(JobStatus::declaration));
        next = filter.next_page(&page);
    }
    Ok(jobs)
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
        let present = Lines::from_iter(jobs.iter().map(hash));
        let (noted, alike) = match lineage.notes.get::<Lines>(&lineage.key).await? {
            Some(noted) => (noted.into_value(), Lines::new()),
            None => (
                Lines::new(),
                lineage.lines_of_similar_crontabs(&lines_of(jobs)).await?,
            ),
        };
        let is_former = |status: &JobStatus| {
            let line = hash(status.job());
            // It may be left from an edit that was undone long ago.
            let is_abandoned = status.stands_by_for().is_some() && !status.has_node();
            // A crontab that is alike may be another host's, so no line waits for one that is at work there.
            let is_idle = status.is_paused() || status.is_unattended();
            noted.contains(&line)
                || (!is_abandoned
                    && (present.contains(&line) || (is_idle && alike.contains(&line))))
        };
        lineage.jobs = declarations(store, is_former).await?;
        Ok(lineage)
    }

    /// As [`pass_to`](Self::pass_to), but a line that live nodes declare keeps their `renamed_from`.
    /// They may have come to it by other edits, and all must declare it alike.
    pub(super) async fn reload(&self, store: &Store, jobs: &mut [Job]) -> tickonce::Result<Self> {
        let present = Lines::from_iter(jobs.iter().map(hash));
        let is_served =
            |status: &JobStatus| status.has_node() && present.contains(&hash(status.job()));
        let mut former = declarations(store, is_served).await?;
        let served = Lines::from_iter(former.iter().map(hash));
        former.extend(
            self.jobs
                .iter()
                .filter(|job| !served.contains(&hash(job)))
                .cloned(),
        );
        Ok(self.with(former).pass_to(jobs))
    }

    fn with(&self, jobs: Vec<Job>) -> Self {
        Self {
            jobs,
            notes: self.notes.clone(),
            key: self.key.clone(),
            next_note: Instant::now(),
        }
    }

    /// A new container has no note of its own, so it goes by the crontabs that are mostly the same.
    async fn lines_of_similar_crontabs(&self, present: &Lines) -> tickonce::Result<Lines> {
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
                    "its line seems to be an edit of job {former:?}, so it takes over that one's pause and history once no node has that line; if that is another crontab's, give each a --namespace"
                );
            }
        }
        self.with(jobs.to_vec())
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
