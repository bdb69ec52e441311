//! Adding and changing tasks, a batch at a time.

mod draft;
mod inbox;
mod listing;
mod row;
mod task;
#[cfg(all(feature = "transactions", feature = "_sql"))]
mod transactions;
mod troubles;
mod wishes;

pub(crate) use wishes::Wishes;

pub(crate) use inbox::Policies;
pub use listing::{HandlerStatus, TaskFilter, TaskState, TaskStatus};
pub(crate) use task::ForJob;
pub use task::{AddedTask, Task};
pub use troubles::TaskTrouble;

use std::ops::Range;
use std::time::Duration;

use indexmap::IndexMap;
use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::update::FAILURES;
use super::{Client, RunFilter};
use crate::gatherer::Gatherer;
use crate::job::task::{self as tasks, Stage};
use crate::job::{Cause, Event, Record};
use crate::limits::PAGE;
use crate::store::{CONFLICTS, Kind, Line, Stretch, TOO_FAST, Write};
use crate::{Added, Documents, Error, ErrorKind, Name, Result, Run, RunId};
use draft::{Draft, Reading};

/// The most bytes in one call to the store.
const BATCH_BYTES: usize = 2 << 20;
/// Calls that add up to this many tasks can share their round trips.
const FEW: usize = 100;
/// How long an idempotency key is remembered.
const KEPT: Duration = Duration::from_secs(86_400);

/// Of the calls that add a few tasks without keys.
pub(super) type Additions = Gatherer<Vec<(Task, Name)>, ()>;
/// One batch can be prepared while the store makes another durable.
pub(super) const ADDITIONS_IN_FLIGHT: usize = 2;

/// What is noted under an idempotency key, before the first write and after the last.
#[derive(Clone, Serialize, Deserialize)]
struct Notes {
    /// A hash of what was asked for.
    asked: u64,
    /// Of the keys that are made up, and of the additions' ids.
    seed: [u64; 2],
    outcomes: Option<Vec<Added>>,
}

/// Splits items of these sizes into stretches of at most `most`, each of which fits one call to the store.
fn stretches(sizes: impl ExactSizeIterator<Item = usize>, most: usize) -> Vec<Range<usize>> {
    let (mut all, mut start, mut bytes, count) = (Vec::new(), 0, 0, sizes.len());
    for (at, size) in sizes.enumerate() {
        bytes += size;
        if at + 1 == count || at + 1 - start == most || bytes >= BATCH_BYTES {
            all.push(start..at + 1);
            (start, bytes) = (at + 1, 0);
        }
    }
    all
}

fn batches(tasks: &[Task], most: usize) -> Vec<Range<usize>> {
    stretches(tasks.iter().map(|task| task.payload_bytes), most)
}

/// The name of each task's record. Those with no key get one from `seed`.
fn names_of(tasks: &[Task], seed: u128) -> Result<Vec<Name>> {
    let name = |(at, task): (usize, &Task)| {
        let name =
            task.name(|| format!("{:024x}", seed.wrapping_add(at as u128) & (u128::MAX >> 32)));
        name.map_err(|error| match tasks.len() {
            1 => error,
            all => error.about(format_args!("task {} of {all}", at + 1)),
        })
    };
    tasks.iter().enumerate().map(name).collect()
}

/// Tasks.
impl Client {
    /// Stores a task, and says what became of it. It need not have a node yet: until one has its handler, it
    /// waits, and that is a [trouble](Self::task_troubles).
    pub async fn add_task(&self, task: Task) -> Result<AddedTask> {
        Ok(self.add_tasks([task]).await?.remove(0))
    }

    /// Like [`add_task`](Self::add_task) for each, in order, with a few calls to the store for each thousand.
    ///
    /// If one is [`Invalid`](ErrorKind::Invalid), none is stored. If the store fails, some may have been: give them
    /// keys, an [idempotency key](Self::with_idempotency_key) (for up to [`PAGE`]) or a transaction to try again safely.
    pub async fn add_tasks(&self, tasks: impl IntoIterator<Item = Task>) -> Result<Vec<AddedTask>> {
        let tasks = Vec::from_iter(tasks);
        let seed = self.store.unique();
        let names = names_of(&tasks, seed)?;
        let (names, outcomes) = match &self.idempotency_key {
            Some(key) => self.add_once(&tasks, key, seed).await?,
            // A task with a key can meet a transaction that has it locked, which must not hold up others.
            None if tasks.len() <= FEW && !tasks.iter().any(Task::has_key) => {
                self.add_beside_others(tasks, &names, seed).await?;
                let outcomes = vec![Added::New; names.len()];
                (names, outcomes)
            }
            None => {
                let outcomes = self
                    .add_all(&tasks, &names, seed, vec![None; tasks.len()])
                    .await?;
                (names, outcomes)
            }
        };
        Ok(names
            .into_iter()
            .zip(outcomes)
            .map(|(name, outcome)| AddedTask { name, outcome })
            .collect())
    }

    /// Adds tasks that have no keys, together with those that other callers add meanwhile.
    async fn add_beside_others(&self, tasks: Vec<Task>, names: &[Name], seed: u128) -> Result<()> {
        let caller = self.additions.enter();
        if caller.is_alone || self.store.capabilities().is_immediate {
            return self
                .add_all(&tasks, names, seed, vec![None; tasks.len()])
                .await
                .map(drop);
        }
        let client = self.clone();
        let send = async move |calls: Vec<Vec<(Task, Name)>>| {
            let count = calls.len();
            let (tasks, names): (Vec<_>, Vec<_>) = calls.into_iter().flatten().unzip();
            let added = client
                .add_all(&tasks, &names, seed, vec![None; tasks.len()])
                .await;
            vec![added.map(drop); count]
        };
        caller
            .share(tasks.into_iter().zip(names.iter().cloned()).collect(), send)
            .await
    }

    /// Adds the tasks, unless a call with this idempotency key has. The first call's `seed` holds for all.
    async fn add_once(
        &self,
        tasks: &[Task],
        key: &str,
        seed: u128,
    ) -> Result<(Vec<Name>, Vec<Added>)> {
        if tasks.len() > PAGE {
            return Err(Error::invalid(format_args!(
                "an idempotency key serves for up to {PAGE} tasks; give each batch its own"
            )));
        }
        let asked = tasks.iter().zip(names_of(tasks, 0)?).map(|(task, name)| {
            (
                name,
                task.payload.as_ref().ok(),
                format!("{:?}", task.due),
                task.replaces,
            )
        });
        let asked = xxh3_64(
            serde_json::json!(Vec::from_iter(asked))
                .to_string()
                .as_bytes(),
        );
        let (documents, key) = (
            Documents::new(self.store.clone(), "tickonce.requests"),
            format!("{:032x}", xxh3_128(format!("\n{key}").as_bytes())),
        );
        let new = Notes {
            asked,
            seed: [(seed >> 64) as u64, seed as u64],
            outcomes: None,
        };
        let note = |notes: Option<Notes>| notes.or(Some(new.clone()));
        let notes = documents
            .update(&key, Some(KEPT), note)
            .await?
            .unwrap_or(new.clone());
        if notes.asked != asked {
            let fault = "this idempotency key has been used for another request; give each its own";
            return Err(Error::new(ErrorKind::Conflict, fault));
        }
        let seed = u128::from(notes.seed[0]) << 64 | u128::from(notes.seed[1]);
        let names = names_of(tasks, seed)?;
        let known = match notes.outcomes {
            Some(outcomes) => return Ok((names, outcomes)),
            None if notes.seed == new.seed => vec![None; tasks.len()],
            None => self.done_since(tasks, &names, seed).await?,
        };
        let outcomes = self.add_all(tasks, &names, seed, known).await?;
        // If this fails, the records and the history still tell.
        let notes = Notes {
            outcomes: Some(outcomes.clone()),
            ..notes
        };
        documents.put(&key, &notes, Some(KEPT)).await.ok();
        Ok((names, outcomes))
    }

    /// The outcomes of the tasks that an earlier call has added, and that may by now be only in the history.
    async fn done_since(
        &self,
        tasks: &[Task],
        names: &[Name],
        seed: u128,
    ) -> Result<Vec<Option<Added>>> {
        let mut known = vec![None; tasks.len()];
        for batch in batches(tasks, PAGE) {
            // A batch's tasks of one key were one write.
            for (name, places) in by_name(names, batch) {
                let runs = self.runs(&RunFilter::of_task(name)).await?;
                let has_run = |at: &usize| {
                    runs.iter()
                        .any(|run| run.entry.cause == Cause::Request(addition_id(seed, *at)))
                };
                for &at in places.iter().filter(|_| places.iter().any(has_run)) {
                    known[at] = Some(match tasks[at].replaces {
                        _ if at == places[0] => Added::New,
                        true => Added::Replaced,
                        false => Added::Kept,
                    });
                }
            }
        }
        Ok(known)
    }

    /// Adds those whose outcome is not `known`.
    async fn add_all(
        &self,
        tasks: &[Task],
        names: &[Name],
        seed: u128,
        known: Vec<Option<Added>>,
    ) -> Result<Vec<Added>> {
        let mut outcomes = Vec::from_iter(known.iter().map(|known| known.unwrap_or(Added::New)));
        for batch in batches(tasks, PAGE) {
            let by_name = by_name(names, batch.clone().filter(|at| known[*at].is_none()));
            self.take_in_for(
                batch
                    .clone()
                    .filter(|at| tasks[*at].has_key())
                    .map(|at| &names[at]),
            )
            .await?;
            let mut first_reading = None;
            let add = |name: &Name, draft: &mut Draft, now| {
                let (now, order) = *first_reading
                    .get_or_insert_with(|| (now, self.store.next_orders(batch.len(), now)));
                // An earlier sending has applied, with the outcomes that were noted for it.
                if by_name[name].iter().any(|at| {
                    draft
                        .record()
                        .is_some_and(|record| record.has_had(addition_id(seed, *at)))
                }) {
                    return Ok(false);
                }
                for &at in &by_name[name] {
                    outcomes[at] = draft
                        .record()
                        .map_or(Added::New, |record| record.would_add(tasks[at].replaces));
                    let ids = (addition_id(seed, at), order + (at - batch.start) as i64);
                    draft.apply(&Event::AddTask(tasks[at].addition(ids, now, None)?));
                }
                Ok(draft.is_changed())
            };
            let are_new =
                self.idempotency_key.is_none() && !tasks[batch.clone()].iter().any(Task::has_key);
            self.change_tasks(by_name.keys().cloned().collect(), are_new, add)
                .await?;
        }
        Ok(outcomes)
    }

    /// Takes the task away, whatever its state, and says whether there was one. If it is running, it is told to stop.
    pub async fn discard_task(&self, handler: &str, key: &str) -> Result<bool> {
        let name = tasks::name(handler, key)?;
        self.take_in_for([&name]).await?;
        Ok(self
            .apply_to_tasks(
                vec![name],
                self.signed(Event::DiscardTask, self.now().await?)?,
                |_| true,
            )
            .await?
            > 0)
    }

    /// Gives a task that has failed one more attempt, from its last checkpoint. Says whether it had failed.
    pub async fn retry_task(&self, handler: &str, key: &str) -> Result<bool> {
        let name = tasks::name(handler, key)?;
        self.take_in_for([&name]).await?;
        Ok(self
            .apply_to_tasks(vec![name], Event::RetryTask, Record::has_failed_task)
            .await?
            > 0)
    }

    /// Like [`retry_task`](Self::retry_task) for all of the handler's tasks that have failed, and says how many those are.
    pub async fn retry_tasks(&self, handler: &str) -> Result<usize> {
        if let Some(inbox) = self.inbox_called(handler).await? {
            let count = self.store.call(inbox.count_refused()).await?;
            return self.store.call(inbox.retry_refused()).await.map(|()| count);
        }
        let failed = Line::of(handler).until(Stage::Failed, self.now().await?);
        self.apply_in_line(failed, Event::RetryTask, Record::has_failed_task)
            .await
    }

    /// Like [`discard_task`](Self::discard_task) for all of the handler's tasks in this state, and says how many those are.
    pub async fn discard_tasks(&self, handler: &str, state: TaskState) -> Result<usize> {
        if let Some(inbox) = self
            .inbox_called(handler)
            .await?
            .filter(|_| state == TaskState::Failed)
        {
            let count = self.store.call(inbox.count_refused()).await?;
            return self
                .store
                .call(inbox.delete_refused())
                .await
                .map(|()| count);
        }
        self.take_in_all(self.now().await?).await?;
        let now = self.now().await?;
        let is_in_state = |record: &Record| TaskState::of(record, now) == Some(state);
        self.apply_in_line(
            state.stretch(&Line::of(handler), now),
            self.signed(Event::DiscardTask, now)?,
            is_in_state,
        )
        .await
    }

    /// Cancels the task, if this is its live run. A task that has taken its place stays.
    pub(super) async fn cancel_run_of_task(&self, run: &Run) -> Result<bool> {
        let sequence = run.entry.sequence;
        let is_live = |record: &Record| record.live().iter().any(|live| live.sequence == sequence);
        Ok(self
            .apply_to_tasks(
                vec![run.job.clone()],
                self.signed(Event::Cancel { sequence }, self.now().await?)?,
                is_live,
            )
            .await?
            > 0)
    }

    /// Applies `event` to the task that this run has left failed, and gives the run that is then next.
    pub(super) async fn apply_to_failed_task(&self, run: &Run, event: Event) -> Result<RunId> {
        let is_its_task = |record: &Record| {
            record.has_failed_task()
                && record
                    .task_run()
                    .is_some_and(|last| last.firing() == run.entry.firing())
        };
        let is_retry = matches!(event, Event::RetryTask);
        let is_applied = self
            .apply_to_tasks(vec![run.job.clone()], event, is_its_task)
            .await?
            > 0;
        let newest = self
            .runs(&RunFilter::of_task(run.job.clone()).limit(1))
            .await?
            .pop();
        let newest = newest.as_ref().unwrap_or(run);
        // A retry with a key may be one whose first answer was lost.
        let is_repeat = is_retry
            && self.idempotency_key.is_some()
            && newest.firing() == run.firing()
            && newest.id() > run.id();
        match is_applied || is_repeat {
            true => Ok(newest.id()),
            false => Err(Error::new(
                ErrorKind::Conflict,
                format_args!(
                    "the task of run {} is not waiting to be retried or discarded; add it again",
                    run.id()
                ),
            )),
        }
    }

    async fn apply_in_line(
        &self,
        mut stretch: Stretch,
        event: Event,
        is_meant: impl Fn(&Record) -> bool,
    ) -> Result<usize> {
        let mut count = 0;
        loop {
            let page = self.store.scan(stretch.clone(), PAGE).await?;
            let Some(last) = page.last() else {
                return Ok(count);
            };
            stretch = stretch.after(&last.position);
            count += self
                .apply_to_tasks(
                    page.into_iter().map(|one| one.name).collect(),
                    event.clone(),
                    &is_meant,
                )
                .await?;
            // A memory store never waits, and runs may share this thread.
            tokio::task::yield_now().await;
        }
    }

    /// Applies `event` to those that are meant, and says how many those are.
    pub(super) async fn apply_to_tasks(
        &self,
        names: Vec<Name>,
        event: Event,
        is_meant: impl Fn(&Record) -> bool,
    ) -> Result<usize> {
        let (is_retry, mut sent, mut changed) = (
            matches!(event, Event::RetryTask),
            FxHashMap::default(),
            FxHashSet::default(),
        );
        let apply = |name: &Name, draft: &mut Draft, _| {
            if draft.is_damaged && !is_retry {
                changed.insert(name.clone());
                return Ok(true);
            }
            let Some(record) = draft
                .record()
                .filter(|record| !record.is_removed() && is_meant(record))
            else {
                return Ok(false);
            };
            // If an answer was lost, the event must not meet a later task of the key, or a later failure.
            let mark = (
                record.additions().first().copied(),
                is_retry.then(|| record.token()),
            );
            if *sent.entry(name.clone()).or_insert(mark) != mark {
                return Ok(false);
            }
            changed.insert(name.clone());
            draft.apply(&event);
            Ok(true)
        };
        self.change_tasks(names, false, apply).await?;
        Ok(changed.len())
    }

    /// Stores what `plan` makes of each task, if it says `true`. It is called again for one whose write is not known to have applied.
    /// Of names that `are_new`, having just been made up, nothing is read at first but the store's clock.
    async fn change_tasks(
        &self,
        mut names: Vec<Name>,
        are_new: bool,
        mut plan: impl FnMut(&Name, &mut Draft, Timestamp) -> Result<bool>,
    ) -> Result<()> {
        let (store, mut failures) = (&self.store, 0);
        for conflicts in 0..CONFLICTS {
            let unknown = if are_new && conflicts == 0 {
                &[]
            } else {
                &names[..]
            };
            let (reading, mut writes) = (Reading::of(store, unknown).await?, Vec::new());
            for name in &names {
                let mut draft = reading.draft(self, name)?;
                if plan(name, &mut draft, reading.now)? {
                    writes.push(draft.write(store));
                }
            }
            if writes.is_empty() {
                return Ok(());
            }
            let mut applied = Vec::new();
            for part in stretches(writes.iter().map(Write::size), PAGE) {
                match store
                    .call(store.jobs().commit(Kind::Job, &writes[part.clone()]))
                    .await
                {
                    Ok(answer) => applied.extend(answer),
                    Err(error) if failures + 1 == FAILURES => return Err(error),
                    Err(_) => {
                        failures += 1;
                        break;
                    }
                }
            }
            applied.resize(writes.len(), false);
            draft::announce(store, &writes, &applied).await;
            names = (writes.into_iter().zip(applied))
                .filter(|(_, applied)| !applied)
                .map(|(write, _)| write.name)
                .collect();
            if names.is_empty() {
                return Ok(());
            }
            store.give_way(conflicts).await;
        }
        Err(Error::unavailable(format_args!(
            "a task of {:?}: {TOO_FAST}",
            tasks::label(&names[0])
        )))
    }
}

fn by_name(names: &[Name], places: impl Iterator<Item = usize>) -> IndexMap<Name, Vec<usize>> {
    let mut by_name = IndexMap::<Name, Vec<usize>>::new();
    places.for_each(|at| by_name.entry(names[at].clone()).or_default().push(at));
    by_name
}

fn addition_id(seed: u128, index: usize) -> u64 {
    (seed as u64).wrapping_add(index as u64)
}
