//! Which runs are asked for.

use std::sync::Arc;

use jiff::Timestamp;

use crate::job::task;
use crate::{Name, RunId, RunState};

/// Which runs [`Client::runs`](super::Client::runs) gives. Default: the newest 100 of all jobs.
///
/// Each condition has an index, so none takes longer in a longer history.
#[derive(Clone, Debug)]
#[must_use]
pub struct RunFilter {
    pub(super) job: Option<Arc<str>>,
    /// In lower case, and as it was given.
    pub(super) search: Option<(String, Name)>,
    pub(super) of_tasks: bool,
    pub(super) state: Option<RunState>,
    pub(super) node: Option<Arc<str>>,
    pub(super) since: Option<Timestamp>,
    pub(super) before: Option<RunId>,
    pub(super) limit: usize,
}

impl RunFilter {
    /// The default filter.
    pub fn new() -> Self {
        Self {
            job: None,
            search: None,
            of_tasks: false,
            state: None,
            node: None,
            since: None,
            before: None,
            limit: 100,
        }
    }

    /// Only this job's runs.
    pub fn job(mut self, name: impl AsRef<str>) -> Self {
        self.job = Some(name.as_ref().into());
        self
    }

    /// Only the runs of jobs whose names hold this text, in either letter case. It takes
    /// a look at every job's name, and finds a job that has been removed only by its whole name.
    pub fn search(mut self, text: impl AsRef<str>) -> Self {
        let text = text.as_ref();
        self.search = (!text.is_empty()).then(|| (text.to_lowercase(), text.into()));
        self
    }

    /// The runs of tasks, in the place of those of jobs. [`job`](Self::job) and [`search`](Self::search) then go by the handler.
    pub fn tasks(mut self) -> Self {
        self.of_tasks = true;
        self
    }

    /// Only the runs of the tasks that have had this handler and key.
    pub fn task(self, handler: &str, key: &str) -> Self {
        self.tasks().job(task::unchecked_name(handler, key))
    }

    pub(super) fn of_task(name: Name) -> Self {
        Self::new().tasks().job(name)
    }

    /// Only runs in this state.
    pub fn state(mut self, state: RunState) -> Self {
        self.state = Some(state);
        self
    }

    /// Only the runs of the nodes of this name.
    pub fn node(mut self, name: impl AsRef<str>) -> Self {
        self.node = Some(name.as_ref().into());
        self
    }

    /// Only older runs than this one. Pass the last of a page to get the next.
    pub fn before(mut self, run: RunId) -> Self {
        self.before = Some(run);
        self
    }

    /// Only runs that were [recorded](crate::Run::queued) at `time` or later.
    pub fn since(mut self, time: Timestamp) -> Self {
        self.since = Some(time);
        self
    }

    /// Only runs that were recorded before `time`. It takes the place of [`before`](Self::before).
    pub fn until(self, time: Timestamp) -> Self {
        self.before(RunId {
            sequence: time.as_microsecond().max(0),
            job_key: 0,
        })
    }

    /// At most this many, and never more than [`PAGE`](crate::limits::PAGE).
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
