//! Changes that are part of an application's own transaction.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde_json::Value;

use super::draft::Reading;
use super::inbox::refuse_declared;
use super::row::{self, Wish};
use super::task::Due;
use super::{AddedTask, Task, batches, names_of};
use crate::client::Client;
use crate::job::{Event, task};
use crate::limits::check_name;
use crate::store::{CONFLICTS, InboxRow, TOO_FAST};
use crate::{Added, AppConnection, AppTransaction, Error, Job, JobError, Name, Result};

/// The most rows in one statement.
const ROWS: usize = 200;

fn row_of(task: &Task, name: &str) -> Result<InboxRow> {
    let (due, delay) = match task.due {
        Due::At(time) => (time.to_string(), String::new()),
        Due::After(delay) => (
            String::new(),
            format!("{}s {}ms", delay.as_secs(), delay.subsec_millis()),
        ),
    };
    Ok(InboxRow {
        payload: task.payload.clone()?[0].to_string().into(),
        due: due.into(),
        delay: delay.into(),
        ..about(
            if task.replaces {
                row::REPLACE
            } else {
                row::ADD
            },
            name,
        )
    })
}

fn about(action: &str, name: &str) -> InboxRow {
    let (handler, key) = task::split(name).unwrap_or(("", name));
    InboxRow {
        action: action.into(),
        handler: handler.into(),
        key: key.into(),
        ..InboxRow::default()
    }
}

/// Each of these takes a sqlx connection or transaction in the store's database, as `&mut tx`. What it does
/// happens if and only if that transaction commits, and an open one holds no lock of tickonce's.
///
/// They fail with [`Invalid`](crate::ErrorKind::Invalid) unless the store is PostgreSQL, MySQL or SQLite.
impl Client {
    /// Like [`add_task`](Self::add_task). A delay counts from this call.
    ///
    /// The key is looked up again when the transaction has committed. The outcome says how things stand now.
    pub async fn add_task_in<'c>(
        &self,
        db: impl Into<AppConnection<'c>>,
        task: Task,
    ) -> Result<AddedTask> {
        Ok(self.add_tasks_in(db, [task]).await?.remove(0))
    }

    /// Like [`add_task_in`](Self::add_task_in) for each, in order. If one is invalid, none is written.
    pub async fn add_tasks_in<'c>(
        &self,
        db: impl Into<AppConnection<'c>>,
        tasks: impl IntoIterator<Item = Task>,
    ) -> Result<Vec<AddedTask>> {
        let (mut db, tasks) = (db.into(), Vec::from_iter(tasks));
        let (names, mut added) = (names_of(&tasks, self.store.unique())?, Vec::new());
        for batch in batches(&tasks, ROWS) {
            let (tasks, names) = (&tasks[batch.clone()], &names[batch]);
            let outcomes = self.foresee(&mut db, tasks, names).await?;
            let rows = tasks
                .iter()
                .zip(names)
                .map(|(task, name)| row_of(task, name));
            db.insert(&self.store, &rows.collect::<Result<Vec<_>>>()?)
                .await?;
            added.extend(
                names
                    .iter()
                    .cloned()
                    .zip(outcomes)
                    .map(|(name, outcome)| AddedTask { name, outcome }),
            );
        }
        Ok(added)
    }

    /// What would become of the tasks, after the rows that this transaction can see.
    async fn foresee(
        &self,
        db: &mut AppConnection<'_>,
        tasks: &[Task],
        names: &[Name],
    ) -> Result<Vec<Added>> {
        let keyed = Vec::from_iter(
            names
                .iter()
                .zip(tasks)
                .filter(|(_, task)| task.has_key())
                .map(|(name, _)| name.clone()),
        );
        if keyed.is_empty() {
            return Ok(vec![Added::New; tasks.len()]);
        }
        // Before the records, which know the additions of the rows that are taken in meanwhile.
        let rows = db
            .waiting_rows(
                &self.store,
                keyed.iter().filter_map(|name| Some(task::split(name)?.1)),
            )
            .await?;
        let reading = Reading::of(&self.store, &keyed).await?;
        let draft = |name: &Name| Ok((name.clone(), reading.draft(self, name)?));
        let mut drafts = keyed
            .iter()
            .map(draft)
            .collect::<Result<FxHashMap<_, _>>>()?;
        for row in &rows {
            if let Ok((name, wish)) = row::read(row)
                && let Some(draft) = drafts.get_mut(&name)
            {
                self.grant(draft, (row, &wish), (0, None), reading.now)?;
            }
        }
        let foresee = |(task, name): (&Task, &Name)| {
            let Some(draft) = drafts.get_mut(name) else {
                return Ok(Added::New);
            };
            let outcome = draft
                .record()
                .map_or(Added::New, |record| record.would_add(task.replaces));
            let row = InboxRow {
                id: self.store.random() as i64,
                ..InboxRow::default()
            };
            self.grant(
                draft,
                (&row, &Wish::Add(task.clone())),
                (0, None),
                reading.now,
            )
            .map(|()| outcome)
        };
        tasks.iter().zip(names).map(foresee).collect()
    }

    /// Like [`discard_task`](Self::discard_task).
    pub async fn discard_task_in<'c>(
        &self,
        db: impl Into<AppConnection<'c>>,
        handler: &str,
        key: &str,
    ) -> Result<()> {
        db.into()
            .insert(
                &self.store,
                &[about(row::DISCARD, &task::name(handler, key)?)],
            )
            .await
    }

    /// Like [`put`](Self::put), for a job of its own such as one customer's schedule. It cannot have parents or a former
    /// name. Fails with [`Conflict`](crate::ErrorKind::Conflict) if nodes declare a job of that name.
    pub async fn put_in<'c>(&self, db: impl Into<AppConnection<'c>>, job: Job) -> Result<()> {
        row::check_job(&job)?;
        self.check_undeclared(job.name()).await?;
        let payload = serde_json::to_string(&job).map_err(Error::invalid)?.into();
        let row = InboxRow {
            payload,
            ..about(row::PUT_JOB, job.name())
        };
        db.into().insert(&self.store, &[row]).await
    }

    /// Like [`force_remove`](Self::force_remove), for a job that was put. It does nothing if there is none.
    pub async fn remove_in<'c>(&self, db: impl Into<AppConnection<'c>>, name: &str) -> Result<()> {
        check_name("job", name)?;
        self.check_undeclared(name).await?;
        db.into()
            .insert(&self.store, &[about(row::REMOVE_JOB, name)])
            .await
    }

    async fn check_undeclared(&self, name: &str) -> Result<()> {
        let (.., record) = self.read(name).await?;
        record
            .iter()
            .filter(|record| !record.is_removed())
            .try_for_each(refuse_declared)
    }

    /// Commits the transaction together with a write that marks the run with this token as done.
    pub(crate) async fn commit_run(
        &self,
        mut transaction: AppTransaction,
        (name, token): (&Name, u64),
        result: Option<Arc<Value>>,
    ) -> Result<(), JobError> {
        let marked = self.mark_run(&mut transaction, (name, token), result).await;
        let ended = transaction.end(marked.is_ok()).await;
        marked.and(ended.map_err(Into::into))
    }

    async fn mark_run(
        &self,
        transaction: &mut AppTransaction,
        (name, token): (&Name, u64),
        result: Option<Arc<Value>>,
    ) -> Result<(), JobError> {
        for conflicts in 0..CONFLICTS {
            let reading = Reading::of(&self.store, std::slice::from_ref(name)).await?;
            let mut draft = reading.draft(self, name)?;
            match draft.record().and_then(|record| record.claimed(token)) {
                None => {
                    return Err(JobError::interrupted(
                        "the transaction was rolled back, since the run is no longer this node's",
                    ));
                }
                Some(run) if run.has_committed() => {
                    return Err(JobError::permanent(
                        "a run commits once; the second transaction was rolled back",
                    ));
                }
                Some(_) => draft.apply(&Event::Commit {
                    token,
                    result: result.clone(),
                }),
            }
            if transaction
                .write(&self.store, &draft.write(&self.store))
                .await?
            {
                return Ok(());
            }
            self.store.give_way(conflicts).await;
        }
        Err(Error::unavailable(format_args!("the run's record: {TOO_FAST}")).into())
    }
}
