#[cfg(feature = "backup")]
mod backup;
mod cancel;
mod control;
mod damage;
mod history;
mod listing;
#[cfg(feature = "metrics")]
mod metrics;
mod nodes;
mod orders;
mod output;
mod parents;
mod pruning;
mod releases;
mod removal;
mod rename;
mod requests;
mod run_filter;
mod sendings;
mod status;
pub(crate) mod tasks;
mod update;

#[cfg(feature = "backup")]
pub use backup::{Backup, BackupCounts};
pub use control::Put;
pub use history::FoundRuns;
pub use listing::{Census, Condition, JobFilter};
pub use nodes::{NodeTrouble, NodeTroubleKind};
pub use output::{OutputLine, OutputPart, OutputSearch};
pub use releases::Release;
pub use requests::Emitted;
pub use run_filter::RunFilter;
pub use status::{JobStatus, LaneStatus, NodeStatus};
pub use tasks::{AddedTask, HandlerStatus, Task, TaskFilter, TaskState, TaskStatus, TaskTrouble};
pub(crate) use tasks::{ForJob, Policies};

use std::sync::Arc;

use jiff::Timestamp;

use crate::job::Event;
use crate::limits::NOTE_BYTES;
use crate::store::codec;
use crate::{Error, Name, Note, Result, Store};
use listing::HEADS;
use nodes::Nodes;

/// Reads and changes the jobs and runs of a store. It runs nothing itself.
///
/// Clones are cheap. It needs a store that [holds jobs](Store::holds_jobs); with
/// any other, [`Scheduler::store`](crate::Scheduler::store) gives one node's own.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) store: Store,
    idempotency_key: Option<Arc<str>>,
    actor: Option<Arc<str>>,
    reason: Option<Arc<str>>,
    additions: Arc<tasks::Additions>,
}

impl Client {
    /// A client of `store`.
    pub fn new(store: Store) -> Self {
        Self {
            store,
            idempotency_key: None,
            actor: None,
            reason: None,
            additions: tasks::Additions::new(tasks::ADDITIONS_IN_FLIGHT),
        }
    }

    /// A client for one trigger, retry, backfill, event or addition of tasks that may be sent again, as after an error
    /// or by a caller who has timed out. For a day, a job that has had the request with this `key`
    /// is not fired again, and the first answer is given. Another request to it with
    /// that key fails with [`Conflict`](crate::ErrorKind::Conflict).
    pub fn with_idempotency_key(&self, key: impl AsRef<str>) -> Self {
        Self {
            idempotency_key: Some(key.as_ref().into()),
            ..self.clone()
        }
    }

    /// A client that gives this name wherever a [`Note`] or a run's [`fired_by`](crate::Run::fired_by) says who it was.
    #[must_use]
    pub fn acting_as(&self, name: impl AsRef<str>) -> Self {
        let name = name.as_ref();
        let actor = Some(name[..name.floor_char_boundary(NOTE_BYTES)].into());
        Self {
            actor,
            ..self.clone()
        }
    }

    /// A client that gives this reason with a pause, a cancel, a forced release, a maintenance, a drain or
    /// a silence. Those refuse one of more than [`NOTE_BYTES`]. A blank one is none.
    #[must_use]
    pub fn because(&self, reason: impl AsRef<str>) -> Self {
        let reason = Some(reason.as_ref().trim()).filter(|reason| !reason.is_empty());
        Self {
            reason: reason.map(Into::into),
            ..self.clone()
        }
    }

    fn note(&self, now: Timestamp) -> Result<Note> {
        match self.reason.as_deref().map_or(0, str::len) {
            0..=NOTE_BYTES => Ok(Note::new(self.actor.clone(), now, self.reason.clone())),
            bytes => Err(Error::invalid(format_args!(
                "the reason is {bytes} bytes long; the limit is {NOTE_BYTES}"
            ))),
        }
    }

    /// `event`, with who this client is and why, if it has been told either.
    fn signed(&self, event: Event, now: Timestamp) -> Result<Event> {
        Ok(match self.actor.is_some() || self.reason.is_some() {
            true => Event::Signed(self.note(now)?.into(), event.into()),
            false => event,
        })
    }

    /// The time on the store's clock, which decides what is due.
    pub async fn now(&self) -> Result<Timestamp> {
        Ok(self.store.load_jobs(&[]).await?.0)
    }

    /// The job of that name.
    pub async fn job(&self, name: &str) -> Result<Option<JobStatus>> {
        if name.contains(char::is_control) {
            return Ok(None);
        }
        self.take_in_for([&name.into()]).await?;
        let nodes = self.live_nodes().await?;
        Ok(self.load(&[name.into()], &nodes).await?.pop())
    }

    async fn load(&self, names: &[Name], nodes: &Nodes) -> Result<Vec<JobStatus>> {
        let jobs = self.load_each(names, nodes).await?;
        (jobs.filter(|job| !job.as_ref().is_ok_and(JobStatus::is_unused_name))).collect()
    }

    /// Leaves out the jobs that cannot be read, so that one of them hides no other's trouble.
    async fn load_readable(&self, names: &[Name], nodes: &Nodes) -> Result<Vec<JobStatus>> {
        let jobs = self.load_each(names, nodes).await?.flatten();
        Ok(jobs.filter(|job| !job.is_unused_name()).collect())
    }

    async fn load_each(
        &self,
        names: &[Name],
        nodes: &Nodes,
    ) -> Result<impl Iterator<Item = Result<JobStatus>>> {
        let (now, stored) = self.store.load_jobs(names).await?;
        let status = move |stored| Ok(JobStatus::new(codec::record(&stored, None)?, nodes, now));
        Ok(stored.into_iter().map(status))
    }
}
