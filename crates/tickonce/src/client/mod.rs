mod control;
mod damage;
mod listing;
#[cfg(feature = "metrics")]
mod metrics;
mod nodes;
mod parents;
mod pruning;
mod removal;
mod rename;
mod requests;
mod sendings;
mod status;
mod tasks;
mod update;

pub use control::Put;
pub use listing::{Census, Condition, JobFilter};
pub use nodes::{NodeTrouble, NodeTroubleKind};
pub use requests::Emitted;
pub use status::{JobStatus, LaneStatus, NodeStatus};
pub use tasks::{AddedTask, HandlerStatus, Task, TaskFilter, TaskState, TaskStatus, TaskTrouble};
pub(crate) use tasks::{ForJob, Policies};

use std::cmp::Reverse;
use std::sync::Arc;

use jiff::Timestamp;

use crate::Name;
use crate::cluster::links;
use crate::job::{TASK_RUNS, task};
use crate::limits::PAGE;
use crate::store::{Page, codec};
use crate::{Error, ErrorKind, Result, Run, RunId, RunState, Store};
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
}

impl Client {
    /// A client of `store`.
    pub fn new(store: Store) -> Self {
        Self {
            store,
            idempotency_key: None,
        }
    }

    /// A client for one trigger, retry, backfill, event or addition of tasks that may be sent again, as after an error
    /// or by a caller who has timed out. For a day, a job that has had the request with this `key`
    /// is not fired again, and the first answer is given. Another request to it with
    /// that key fails with [`Conflict`](ErrorKind::Conflict).
    pub fn with_idempotency_key(&self, key: impl AsRef<str>) -> Self {
        Self {
            store: self.store.clone(),
            idempotency_key: Some(key.as_ref().into()),
        }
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
        self.load_each(names, nodes).await?.collect()
    }

    /// Leaves out the jobs that cannot be read, so that one of them hides no other's trouble.
    async fn load_readable(&self, names: &[Name], nodes: &Nodes) -> Result<Vec<JobStatus>> {
        Ok(self.load_each(names, nodes).await?.flatten().collect())
    }

    async fn load_each(
        &self,
        names: &[Name],
        nodes: &Nodes,
    ) -> Result<impl Iterator<Item = Result<JobStatus>>> {
        let (now, stored) = self.store.load_jobs(names).await?;
        let status = move |stored| Ok(JobStatus::new(codec::record(&stored, None)?, nodes, now));
        let jobs = stored.into_iter().map(status);
        Ok(jobs.filter(|job| !job.as_ref().is_ok_and(JobStatus::is_unused_name)))
    }

    /// A page of the history, newest first. Runs that have not ended are in it too.
    /// A [renamed](crate::Job::renamed_from) job's runs go on with those under its former names.
    pub async fn runs(&self, filter: &RunFilter) -> Result<Vec<Run>> {
        let mut runs = self.runs_of_one_name(filter).await?;
        let Some(name) = filter
            .job
            .as_ref()
            .filter(|name| !name.contains('\0') && !filter.of_tasks)
        else {
            return Ok(runs);
        };
        let record = links::records(&self.store, std::slice::from_ref(name))
            .await?
            .pop();
        for former in record
            .into_iter()
            .flat_map(|record| record.former().to_vec())
        {
            // The name may have been given to another job since.
            let end = RunId::new(&former.name, former.until + 1);
            let filter = RunFilter {
                before: Some(filter.before.map_or(end, |before| before.min(end))),
                job: Some(former.name),
                ..filter.clone()
            };
            runs.append(&mut self.runs_of_one_name(&filter).await?);
        }
        runs.sort_by_key(|run| Reverse(run.id()));
        runs.dedup_by_key(|run| run.id());
        runs.truncate(filter.limit.min(PAGE));
        Ok(runs)
    }

    async fn runs_of_one_name(&self, filter: &RunFilter) -> Result<Vec<Run>> {
        let (limit, first) = (
            filter.limit.min(PAGE),
            if filter.of_tasks { TASK_RUNS } else { 0 },
        );
        let before = filter.before.map(|id| RunId {
            sequence: id.micros(),
            ..id
        });
        let before = before.unwrap_or(RunId {
            sequence: TASK_RUNS - 1,
            job_key: 0,
        });
        // Each task has a key of its own, so a handler's runs are found by reading those of all.
        let handler = filter
            .job
            .as_deref()
            .filter(|name| filter.of_tasks && !task::is_task(name));
        let mut page = Page {
            job_key: filter
                .job
                .as_deref()
                .filter(|_| handler.is_none())
                .map(RunId::job_key),
            before: RunId {
                sequence: before.sequence + first,
                ..before
            },
            limit: if filter.state.is_some() || handler.is_some() {
                PAGE
            } else {
                limit
            },
        };
        let is_wanted = |run: &Run| {
            filter.state.is_none_or(|state| run.state() == state)
                && handler.is_none_or(|name| run.job() == name)
        };
        let mut found = Vec::new();
        while found.len() < limit {
            let mut runs = self.history(page).await?;
            runs.retain(|run| run.task().is_some() == filter.of_tasks);
            let oldest = runs
                .last()
                .filter(|_| runs.len() == page.limit)
                .map(Run::id);
            found.extend(runs.into_iter().filter(is_wanted));
            let Some(oldest) = oldest.filter(|_| found.len() < limit) else {
                break;
            };
            page.before = oldest;
            // A memory store never waits, and runs may share this thread.
            tokio::task::yield_now().await;
        }
        found.truncate(limit);
        Ok(found)
    }

    /// The run with that id, unless it has been pruned.
    pub async fn run(&self, id: RunId) -> Result<Option<Run>> {
        let sequence = id.sequence.saturating_add(1);
        let page = Page {
            job_key: Some(id.job_key),
            before: RunId { sequence, ..id },
            limit: 1,
        };
        Ok(self.history(page).await?.pop().filter(|run| run.id() == id))
    }

    async fn existing_run(&self, id: RunId) -> Result<Run> {
        let missing = || Error::new(ErrorKind::NotFound, format_args!("there is no run {id}"));
        self.run(id).await?.ok_or_else(missing)
    }

    /// What a run has written so far; `None` if there is no such run.
    pub async fn output(&self, id: RunId) -> Result<Option<Vec<u8>>> {
        self.store.call(self.store.jobs().output(id)).await
    }

    async fn history(&self, page: Page) -> Result<Vec<Run>> {
        let rows = self.store.call(self.store.jobs().history(page)).await?;
        rows.into_iter().map(codec::run).collect()
    }
}

/// Which runs [`Client::runs`] gives. Default: the newest 100 of all jobs.
#[derive(Clone, Debug)]
#[must_use]
pub struct RunFilter {
    job: Option<Arc<str>>,
    of_tasks: bool,
    state: Option<RunState>,
    before: Option<RunId>,
    limit: usize,
}

impl RunFilter {
    /// The default filter.
    pub fn new() -> Self {
        Self {
            job: None,
            of_tasks: false,
            state: None,
            before: None,
            limit: 100,
        }
    }

    /// Only this job's runs.
    pub fn job(mut self, name: impl AsRef<str>) -> Self {
        self.job = Some(name.as_ref().into());
        self
    }

    /// The runs of tasks, in the place of those of jobs. [`job`](Self::job) then names a handler, whose runs are found by reading those of all.
    pub fn tasks(mut self) -> Self {
        self.of_tasks = true;
        self
    }

    /// Only the runs of the tasks that have had this handler and key.
    pub fn task(self, handler: &str, key: &str) -> Self {
        self.tasks().job(task::unchecked_name(handler, key))
    }

    fn of_task(name: Name) -> Self {
        Self::new().tasks().job(name)
    }

    /// Only runs in this state. The history is read back until the page is full,
    /// so a rare state takes a look at all of it, or at all of one [job](Self::job)'s.
    pub fn state(mut self, state: RunState) -> Self {
        self.state = Some(state);
        self
    }

    /// Only older runs than this one. Pass the last of a page to get the next.
    pub fn before(mut self, run: RunId) -> Self {
        self.before = Some(run);
        self
    }

    /// Only runs that were recorded before `time`. It takes the place of [`before`](Self::before).
    pub fn until(self, time: crate::Timestamp) -> Self {
        self.before(RunId {
            sequence: time.as_microsecond().max(0),
            job_key: 0,
        })
    }

    /// At most this many, and never more than [`PAGE`].
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = limit;
        self
    }
}

impl Default for RunFilter {
    fn default() -> Self {
        Self::new()
    }
}
