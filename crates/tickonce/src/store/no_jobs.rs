use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;

use super::{
    ChunkStore, Head, InLine, JobStore, Kind, Page, Select, Snapshot, Stored, Stretch, Timed,
    WholeRow, Write,
};
use crate::{Error, Result, RunId};

/// What a store that holds locks only says when it is asked about jobs.
pub(super) struct NoJobs;

fn refusal<T>() -> Result<T> {
    Err(Error::invalid(
        "it holds locks only; its jobs and runs are in each node's memory and log",
    ))
}

#[async_trait]
impl JobStore for NoJobs {
    async fn poll(&self, _: Kind, _: Timestamp, _: usize) -> Result<Timed<Vec<(Arc<str>, Head)>>> {
        refusal()
    }

    async fn scan(&self, _: &[(Stretch, usize)]) -> Result<Vec<Vec<InLine>>> {
        refusal()
    }

    async fn count(&self, _: &Stretch, _: usize) -> Result<usize> {
        refusal()
    }

    async fn heads(&self, _: Kind, _: &str, _: usize) -> Result<Vec<(Arc<str>, Head)>> {
        refusal()
    }

    async fn load(&self, _: Kind, _: Select<'_>) -> Result<Timed<Vec<Stored>>> {
        refusal()
    }

    async fn commit(&self, _: Kind, _: &[Write]) -> Result<Vec<bool>> {
        refusal()
    }

    async fn history(&self, _: Page) -> Result<Vec<(Arc<str>, Arc<str>)>> {
        refusal()
    }

    async fn runs_after(&self, _: RunId, _: usize) -> Result<Vec<(i64, Arc<str>)>> {
        refusal()
    }

    async fn snapshot(&self, _: usize) -> Result<Snapshot<'_>> {
        refusal()
    }

    async fn whole_rows(&self, _: RunId, _: usize) -> Result<Vec<WholeRow>> {
        refusal()
    }

    async fn chunk_store(&self) -> Result<&dyn ChunkStore> {
        refusal()
    }

    async fn output(&self, _: RunId) -> Result<Option<Vec<u8>>> {
        refusal()
    }

    async fn prune(&self, _: Timestamp, _: usize) -> Result<usize> {
        refusal()
    }

    async fn prune_jobs(&self, _: &[i64], _: Timestamp, _: usize) -> Result<usize> {
        refusal()
    }
}
