//! Finding and counting tasks by their positions in their handlers' lines.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ForJob, Task, inbox, row};
use crate::client::Client;
use crate::job::task::{self, Stage};
use crate::job::{Record, not_removed};
use crate::limits::{COUNTED_TASKS, PAGE};
use crate::store::{InLine, InboxRow, Line, Rows, Stored, Stretch, codec, line};
use crate::{Error, ErrorKind, Name, NodeStatus, Result, Run};

/// Where a task stands. One that has succeeded or been cancelled is only in the history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TaskState {
    /// It waits for its due time, a backoff or the end of a postponement.
    Scheduled,
    /// It is due, and waits for a node, a worker or a limit.
    Pending,
    /// A node has started it.
    Running,
    /// Its last attempt has ended badly. It stays until it is retried, discarded or added again.
    Failed,
}

impl TaskState {
    pub(super) fn of(record: &Record, now: Timestamp) -> Option<Self> {
        let position = record.position()?;
        Some(match position.stage {
            Stage::Waiting if position.time > now => Self::Scheduled,
            Stage::Waiting | Stage::Grouped(_) => Self::Pending,
            Stage::Running => Self::Running,
            Stage::Failed => Self::Failed,
        })
    }

    pub(super) fn stretch(self, line: &Line, now: Timestamp) -> Stretch {
        match self {
            Self::Scheduled => line.not_due(now),
            Self::Pending => line.due(now),
            Self::Running => line.stage(Stage::Running),
            Self::Failed => line.stage(Stage::Failed),
        }
    }
}

/// Reads what `Display` gives, such as `failed`.
impl FromStr for TaskState {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let word = Value::from(text.trim().to_ascii_lowercase());
        Self::deserialize(word)
            .map_err(|_| Error::invalid("a task's state is scheduled, pending, running or failed"))
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A task, as it stood when it was read.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TaskStatus {
    handler: String,
    key: String,
    state: TaskState,
    payload: Value,
    due: Timestamp,
    next: Option<Timestamp>,
    attempt: u32,
    reason: Option<String>,
    run: Option<Run>,
    cursor: Arc<str>,
}

impl TaskStatus {
    fn of(stored: &Stored, now: Timestamp) -> Option<Self> {
        let (handler, key) = task::split(&stored.name)?;
        let record = match codec::record(stored, None) {
            Ok(record) => record,
            Err(error) => return Some(Self::unreadable(handler, key, now, error.to_string())),
        };
        let (state, entry) = (TaskState::of(&record, now)?, record.task_run()?);
        let is_its_own = |run: &Run| run.entry.cause == entry.cause;
        let run = record
            .running()
            .next()
            .map(|run| record.run(run))
            .or(record.last().filter(is_its_own));
        let waiting = record
            .position()
            .filter(|_| matches!(state, TaskState::Scheduled | TaskState::Pending));
        Some(Self {
            handler: handler.into(),
            key: key.into(),
            state,
            payload: entry
                .payload
                .as_ref()
                .map_or(Value::Null, |payload| payload[0].clone()),
            due: entry.due,
            next: waiting.map(|position| position.time),
            attempt: entry.retries + 1,
            reason: entry
                .reason()
                .filter(|_| waiting.is_some())
                .or(run.as_ref().and_then(Run::why))
                .map(|reason| reason.to_string()),
            run,
            cursor: line::position_of(&record)?,
        })
    }

    fn of_refused(row: &InboxRow) -> Self {
        Self {
            payload: serde_json::json!({ "handler": row.handler, "task_key": row.key, "payload": row.payload }),
            cursor: format!("{:020}", row.id).into(),
            ..Self::unreadable(
                inbox::NAME,
                &row.id.to_string(),
                row::added(row),
                row.error.to_string(),
            )
        }
    }

    fn unreadable(handler: &str, key: &str, due: Timestamp, reason: String) -> Self {
        Self {
            handler: handler.into(),
            key: key.into(),
            state: TaskState::Failed,
            payload: Value::Null,
            due,
            next: None,
            attempt: 0,
            reason: Some(reason),
            run: None,
            cursor: Arc::default(),
        }
    }

    /// The name of its handler.
    pub fn handler(&self) -> &str {
        &self.handler
    }

    /// Its key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Where it stands.
    pub fn state(&self) -> TaskState {
        self.state
    }

    /// Its payload.
    pub fn payload(&self) -> &Value {
        &self.payload
    }

    /// When its first attempt is or was due.
    pub fn due(&self) -> Timestamp {
        self.due
    }

    /// From when its next attempt can start, if it waits.
    pub fn next(&self) -> Option<Timestamp> {
        self.next
    }

    /// Which attempt is next, is running or has failed, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Why it has failed or waits again, in words.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// Its run that is running, or else the one that ended last.
    pub fn run(&self) -> Option<&Run> {
        self.run.as_ref()
    }

    /// Its place in the list, for [`TaskFilter::after`]. It should not be taken apart.
    pub fn cursor(&self) -> &str {
        &self.cursor
    }
}

/// Which tasks [`Client::tasks`] gives. Default: the first 100. Each handler's come together: those
/// that wait in the order in which they are to start, then those that are running, then those that have failed.
#[derive(Clone, Debug)]
#[must_use]
pub struct TaskFilter {
    handler: Option<Name>,
    state: Option<TaskState>,
    after: String,
    limit: usize,
}

impl TaskFilter {
    /// The default filter.
    pub fn new() -> Self {
        Self {
            handler: None,
            state: None,
            after: String::new(),
            limit: 100,
        }
    }

    /// Only this handler's tasks. `tickonce_inbox` stands for the first [`PAGE`] rows that were refused in that table.
    pub fn handler(mut self, name: impl AsRef<str>) -> Self {
        self.handler = Some(name.as_ref().into());
        self
    }

    /// Only tasks in this state.
    pub fn state(mut self, state: TaskState) -> Self {
        self.state = Some(state);
        self
    }

    /// Only those after the task with this [cursor](TaskStatus::cursor). Pass the last of a page to get the next.
    pub fn after(mut self, cursor: impl AsRef<str>) -> Self {
        self.after = cursor
            .as_ref()
            .chars()
            .take_while(char::is_ascii_alphanumeric)
            .take(100)
            .collect();
        self
    }

    /// At most this many, and never more than [`PAGE`].
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = limit.min(PAGE);
        self
    }
}

impl Default for TaskFilter {
    fn default() -> Self {
        Self::new()
    }
}

/// A handler that has tasks or that a live node has, as it stood when it was read.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct HandlerStatus {
    name: String,
    nodes: usize,
    scheduled: usize,
    pending: usize,
    running: usize,
    failed: usize,
}

impl HandlerStatus {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many live nodes take its tasks.
    pub fn nodes(&self) -> usize {
        self.nodes
    }

    /// How many of its tasks are in this state, up to [`COUNTED_TASKS`].
    pub fn count(&self, state: TaskState) -> usize {
        match state {
            TaskState::Scheduled => self.scheduled,
            TaskState::Pending => self.pending,
            TaskState::Running => self.running,
            TaskState::Failed => self.failed,
        }
    }
}

impl Client {
    /// Fails with [`NotFound`](crate::ErrorKind::NotFound) unless a live node takes the task's handler, or its
    /// [job](Task::for_job) exists. It is for names that a person has typed: adding a task does not need it.
    #[doc(hidden)]
    pub async fn check_task(&self, new: &Task) -> Result<()> {
        new.name(|| "key".into())?;
        if *new.handler == *task::TRIGGER {
            let misfit =
                |_| Error::invalid(format_args!("a task of {} names a job", task::TRIGGER));
            let ForJob { job, payload } =
                ForJob::deserialize(&new.payload.clone()?[0]).map_err(misfit)?;
            self.take_in_for([&job.as_str().into()]).await?;
            let (.., record) = self.read(&job).await?;
            let record = not_removed(&job, record.as_ref())?;
            return payload.map_or(Ok(()), |_| task::check_takes_payload(&record.spec().job));
        }
        let nodes = self.nodes().await?;
        let known = BTreeSet::from_iter(
            nodes
                .iter()
                .flat_map(NodeStatus::handlers)
                .map(String::as_str),
        );
        let missing = || {
            let theirs = if known.is_empty() {
                "none".into()
            } else {
                format!("{known:?}")
            };
            Error::new(
                ErrorKind::NotFound,
                format_args!(
                    "no live node has a handler {:?}; they have {theirs}",
                    new.handler
                ),
            )
        };
        known
            .contains(&*new.handler)
            .then_some(())
            .ok_or_else(missing)
    }

    /// The task with this key, unless it has succeeded or been cancelled.
    pub async fn task(&self, handler: &str, key: &str) -> Result<Option<TaskStatus>> {
        let Ok(name) = task::name(handler, key) else {
            return Ok(None);
        };
        self.take_in_for([&name]).await?;
        let (now, stored) = self.store.load_jobs(&[name]).await?;
        Ok(stored
            .first()
            .and_then(|stored| TaskStatus::of(stored, now)))
    }

    /// A page of the tasks. It needs no node, so a test can see with it what has been added.
    pub async fn tasks(&self, filter: &TaskFilter) -> Result<Vec<TaskStatus>> {
        self.take_in_some().await;
        if let Some(inbox) = self
            .inbox_called(filter.handler.as_deref().unwrap_or_default())
            .await?
        {
            let rows = self.store.call(inbox.read(Rows::Refused, PAGE)).await?;
            let is_wanted = |row: &TaskStatus| {
                *row.cursor > *filter.after && filter.state.is_none_or(|state| state == row.state)
            };
            return Ok(rows
                .iter()
                .map(TaskStatus::of_refused)
                .filter(is_wanted)
                .take(filter.limit)
                .collect());
        }
        let handlers = match &filter.handler {
            Some(handler) => vec![handler.clone()],
            None => self.handlers_with_tasks().await?,
        };
        let (now, mut found) = (self.now().await?, Vec::new());
        for line in handlers.iter().map(|handler| Line::of(handler)) {
            let mut stretch = filter
                .state
                .map_or(line.whole(), |state| state.stretch(&line, now))
                .after(&filter.after);
            while found.len() < filter.limit {
                let page = self
                    .store
                    .scan(stretch.clone(), filter.limit - found.len())
                    .await?;
                let Some(last) = page.last() else { break };
                stretch = stretch.after(&last.position);
                found.append(&mut self.load_in_line(&page).await?);
            }
        }
        Ok(found)
    }

    /// Leaves out those that have moved on since the scan.
    async fn load_in_line(&self, page: &[InLine]) -> Result<Vec<TaskStatus>> {
        let (now, stored) = self
            .store
            .load_jobs(&Vec::from_iter(page.iter().map(|one| one.name.clone())))
            .await?;
        let stored: FxHashMap<&str, &Stored> = stored.iter().map(|one| (&*one.name, one)).collect();
        let status = |one: &InLine| {
            let status = TaskStatus::of(stored.get(&*one.name)?, now)?;
            (status.cursor.is_empty() || status.cursor == one.position).then(|| TaskStatus {
                cursor: one.position.clone(),
                ..status
            })
        };
        Ok(page.iter().filter_map(status).collect())
    }

    /// The handlers that have tasks or that a live node has, by name, with their counts.
    /// Rows that were refused in `tickonce_inbox` count as failed tasks of that name.
    pub async fn task_handlers(&self) -> Result<Vec<HandlerStatus>> {
        self.take_in_some().await;
        let (nodes, mut all) = (
            self.live_nodes().await?,
            BTreeMap::<Name, HandlerStatus>::new(),
        );
        for name in self.handlers_with_tasks().await? {
            let line = Line::of(&name);
            let count =
                async |state: TaskState| self.count_tasks(&state.stretch(&line, nodes.read)).await;
            let (scheduled, pending) = (
                count(TaskState::Scheduled).await?,
                count(TaskState::Pending).await?,
            );
            let (running, failed) = (
                count(TaskState::Running).await?,
                count(TaskState::Failed).await?,
            );
            all.insert(
                name,
                HandlerStatus {
                    scheduled,
                    pending,
                    running,
                    failed,
                    ..HandlerStatus::default()
                },
            );
        }
        if let Some(inbox) = self.store.inbox().await? {
            let failed = self.store.call(inbox.count_refused()).await?;
            all.extend((failed > 0).then(|| {
                (
                    inbox::NAME.into(),
                    HandlerStatus {
                        failed,
                        ..HandlerStatus::default()
                    },
                )
            }));
        }
        for name in nodes.all.iter().flat_map(|node| node.handlers.keys()) {
            if **name != *task::TRIGGER || all.contains_key(name) {
                all.entry(name.clone()).or_default().nodes += 1;
            }
        }
        Ok(all
            .into_iter()
            .map(|(name, status)| HandlerStatus {
                name: name.to_string(),
                ..status
            })
            .collect())
    }

    pub(super) async fn count_tasks(&self, stretch: &Stretch) -> Result<usize> {
        self.store
            .call(self.store.jobs().count(stretch, COUNTED_TASKS))
            .await
    }

    /// Up to [`PAGE`] of them, in the order of their lines.
    pub(in crate::client) async fn handlers_with_tasks(&self) -> Result<Vec<Name>> {
        let (mut rest, mut handlers) = (line::all_tasks(), Vec::new());
        while handlers.len() < PAGE
            && let Some(first) = self.store.scan(rest.clone(), 1).await?.pop()
        {
            let handler = task::label(&first.name);
            rest = rest
                .after(&first.position)
                .after(&Line::of(handler).whole().before);
            handlers.push(handler.into());
        }
        Ok(handlers)
    }

    /// So that a listing shows what has just been committed. One who may only read still gets the rest.
    async fn take_in_some(&self) {
        for _ in 0..10 {
            if !self
                .take_in(&inbox::Policies::new())
                .await
                .is_ok_and(|rows| rows >= inbox::ROWS)
            {
                return;
            }
        }
    }
}
