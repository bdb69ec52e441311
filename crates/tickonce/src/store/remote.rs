//! The jobs of a store that outlives this process, and that others share.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;

use super::announcements::{self, Announcer, Channel};
use super::migration::{Migration, Schema};
use super::{
    Announcement, Backend, Buckets, ChunkStore, Due, Head, InLine, Inbox, JobStore, Kind, Page,
    Select, Share, Snapshot, Stored, Stretch, Timed, WholeRow, Write,
};
use crate::{Result, RunId};

/// Adds to a backend's own calls what is the same for all: none is made before
/// the store has been migrated, and announcements are paced.
struct RemoteJobs {
    backend: Arc<dyn JobStore>,
    migration: Migration,
    announcer: Option<Arc<Announcer>>,
}

impl Backend {
    pub(super) fn with_jobs(
        self,
        jobs: Arc<dyn JobStore>,
        schema: Arc<dyn Schema>,
        channel: Option<Arc<dyn Channel>>,
    ) -> Self {
        let jobs = RemoteJobs {
            backend: jobs,
            migration: Migration::new(schema),
            announcer: channel.map(Announcer::new),
        };
        Self {
            jobs: Some(Arc::new(jobs)),
            ..self
        }
    }
}

impl RemoteJobs {
    async fn migrated(&self) -> Result<&dyn JobStore> {
        self.migration.complete().await?;
        Ok(&*self.backend)
    }
}

#[async_trait]
impl JobStore for RemoteJobs {
    async fn poll(
        &self,
        kind: Kind,
        until: Timestamp,
        limit: usize,
    ) -> Result<Timed<Vec<(Arc<str>, Head)>>> {
        self.migrated().await?.poll(kind, until, limit).await
    }

    async fn due(&self, share: Share) -> Result<Timed<Due>> {
        if share.buckets != Buckets::all() {
            return self.migrated().await?.due(share).await;
        }
        let (now, heads) = self.poll(Kind::Job, share.until, share.limit).await?;
        Ok((now, share.pick(heads)))
    }

    async fn announce(&self, announcements: &[Announcement]) -> Result<()> {
        if let Some(announcer) = &self.announcer {
            announcer.announce(announcements).await;
        }
        Ok(())
    }

    async fn listen(&self, heard: &(dyn Fn(Announcement) + Send + Sync)) {
        if let Some(announcer) = &self.announcer {
            announcements::listen(&*announcer.channel, heard).await;
        }
    }

    fn migration(&self) -> Option<&Migration> {
        Some(&self.migration)
    }

    async fn scan(&self, stretches: &[(Stretch, usize)]) -> Result<Vec<Vec<InLine>>> {
        self.migrated().await?.scan(stretches).await
    }

    async fn count(&self, stretch: &Stretch, most: usize) -> Result<usize> {
        self.migrated().await?.count(stretch, most).await
    }

    async fn inbox(&self) -> Result<Option<&dyn Inbox>> {
        self.migrated().await?.inbox().await
    }

    async fn heads(&self, kind: Kind, after: &str, limit: usize) -> Result<Vec<(Arc<str>, Head)>> {
        self.migrated().await?.heads(kind, after, limit).await
    }

    async fn load(&self, kind: Kind, select: Select<'_>) -> Result<Timed<Vec<Stored>>> {
        self.migrated().await?.load(kind, select).await
    }

    async fn commit(&self, kind: Kind, writes: &[Write]) -> Result<Vec<bool>> {
        self.migrated().await?.commit(kind, writes).await
    }

    async fn history(&self, page: Page) -> Result<Vec<(Arc<str>, Arc<str>)>> {
        self.migrated().await?.history(page).await
    }

    async fn runs_after(&self, run: RunId, limit: usize) -> Result<Vec<(i64, Arc<str>)>> {
        self.migrated().await?.runs_after(run, limit).await
    }

    async fn snapshot(&self, page: usize) -> Result<Snapshot<'_>> {
        self.migrated().await?.snapshot(page).await
    }

    async fn whole_rows(&self, before: RunId, limit: usize) -> Result<Vec<WholeRow>> {
        self.migrated().await?.whole_rows(before, limit).await
    }

    async fn chunk_store(&self) -> Result<&dyn ChunkStore> {
        self.migrated().await?.chunk_store().await
    }

    async fn output(&self, run: RunId) -> Result<Option<Vec<u8>>> {
        self.migrated().await?.output(run).await
    }

    async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize> {
        self.migrated().await?.prune(before, limit).await
    }

    async fn prune_jobs(&self, job_keys: &[i64], before: Timestamp, limit: usize) -> Result<usize> {
        let jobs = self.migrated().await?;
        jobs.prune_jobs(job_keys, before, limit).await
    }
}
