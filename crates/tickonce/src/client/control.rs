//! Changing jobs from outside the nodes.

use std::sync::Arc;

use jiff::Timestamp;

use super::Client;
use crate::cluster::links;
use crate::job::{Change, Event, Predecessor, Record, at_work, refusal, step};
use crate::store::subscribers;
use crate::{Error, ErrorKind, Job, Result, RunId};

pub(super) fn changed(name: &str) -> Error {
    refusal(name, ErrorKind::Conflict, "another has changed it")
}

/// What became of a job that was [put](Client::put).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Put {
    new: bool,
    changed: bool,
    scheduled: bool,
}

impl Put {
    /// Whether there was no job of its name.
    pub fn is_new(self) -> bool {
        self.new
    }

    /// Whether it is new, or differs from the one that was stored.
    pub fn is_changed(self) -> bool {
        self.changed
    }

    /// Whether a firing of its schedule is yet to start. It is not for
    /// a one-shot that has fired with this very work and time.
    pub fn is_scheduled(self) -> bool {
        self.scheduled
    }
}

/// Every change takes effect on all nodes within about a second. Each fails
/// with [`NotFound`](ErrorKind::NotFound) if there is no such job.
impl Client {
    /// Stores a job, to run on any node that has the [handler](Job::handler) it names.
    ///
    /// Putting an equal job again changes nothing. If nodes declare the name, the keys
    /// that differ override their declaration until they are [reset](Self::reset).
    ///
    /// A one-shot that has fired does so again if its handler, payload or schedule differs.
    /// It is deleted once it has run and the retention has passed. A record that is damaged is
    /// replaced, and only its pause is kept.
    pub async fn put(&self, job: Job) -> Result<Put> {
        self.store_over_damage(job, |_| Ok(())).await
    }

    /// Like [`put`](Self::put), but fails with [`Conflict`](ErrorKind::Conflict)
    /// if there is a different job of that name.
    pub async fn add(&self, job: Job) -> Result<Put> {
        let is_equal = |stored: Option<&Job>| match stored.is_none_or(|stored| *stored == job) {
            true => Ok(()),
            false => Err(refusal(
                job.name(),
                ErrorKind::Conflict,
                "a different one is stored",
            )),
        };
        self.store_over_damage(job.clone(), is_equal).await
    }

    /// Like [`put`](Self::put), but fails with [`Conflict`](ErrorKind::Conflict) unless the stored
    /// job is still `old`. Unlike [`put_if`](Self::put_if), it has a one-shot with other work fire again.
    #[doc(hidden)]
    pub async fn replace_if(&self, old: &Job, new: Job) -> Result<Put> {
        // It is `new` already if the answer to an earlier sending was lost.
        let is_unchanged = |stored: Option<&Job>| match stored
            .is_some_and(|stored| stored == old || *stored == new)
        {
            true => Ok(()),
            false => Err(changed(new.name())),
        };
        self.store_job(new.clone(), false, is_unchanged).await
    }

    /// Like `store_job`, and takes a damaged record for none.
    async fn store_over_damage(
        &self,
        job: Job,
        admits: impl Fn(Option<&Job>) -> Result<()>,
    ) -> Result<Put> {
        let put = self.store_job(job.clone(), false, &admits).await;
        let is_unreadable =
            (put.as_ref()).is_err_and(|error| error.kind() == ErrorKind::Incompatible);
        // One that names no handler would be refused once the record had gone.
        if is_unreadable && job.handler_name().is_some() {
            let is_paused = self.is_marked_paused(&job.terms.name).await?;
            if self.discard_damaged(job.name()).await? {
                return self.store_job(job, is_paused, admits).await;
            }
        }
        put
    }

    /// `admits` is shown the job that is stored, and may refuse.
    async fn store_job(
        &self,
        job: Job,
        starts_paused: bool,
        admits: impl Fn(Option<&Job>) -> Result<()>,
    ) -> Result<Put> {
        self.prepare(&job).await?;
        // The last that was sent. It stands if the next reading finds nothing to change.
        let mut outcome = None;
        let event = Event::Put(Arc::new(job.clone()));
        let put = |record: Option<&Record>, now| {
            let kept = record.filter(|record| record.is_in_use());
            admits(kept.map(|kept| &kept.spec().job))?;
            let change = match record {
                Some(record) => record.try_step(&event, now)?,
                None => {
                    let mut change =
                        Change::to(Record::put(self.predecessor(false, now), &job, now)?);
                    if starts_paused {
                        step(&mut change, &Event::Pause(true), now);
                    }
                    Some(change)
                }
            };
            let after = change.as_ref().map(|change| &change.record).or(record);
            if change.is_some() || outcome.is_none() {
                outcome = Some(Put {
                    new: kept.is_none(),
                    changed: change.is_some(),
                    scheduled: after.is_some_and(Record::is_scheduled),
                });
            }
            Ok(change)
        };
        self.update(job.name(), None, put).await?;
        self.confirm(&job).await;
        if job.terms.renamed_from.is_some() {
            // If this fails, the nodes that can run the job see to it.
            self.take_over(&job.terms.name, false).await.ok();
        }
        Ok(outcome.unwrap_or_default())
    }

    /// Stores what `edit` makes of the job. It is called again if another
    /// changes the job meanwhile, so neither edit is lost.
    ///
    /// In a declared job, only the keys that it changes are [overridden](crate::JobStatus::overrides).
    /// A one-shot that has fired does so again only if its time is changed.
    pub async fn edit(&self, name: &str, edit: impl Fn(Job) -> Result<Job>) -> Result<()> {
        let id = self.store.random() as u32;
        loop {
            let (.., record) = self.read(name).await?;
            let old = at_work(name, record.as_ref())?.spec().clone();
            let job = edit(old.job.clone())?;
            if job.name() != name {
                return Err(refusal(
                    name,
                    ErrorKind::Invalid,
                    "an edit cannot change its name",
                ));
            }
            self.prepare(&job).await?;
            let (event, mut new) = (
                Event::Edit {
                    job: job.into(),
                    id,
                },
                old.clone(),
            );
            // How many edits the job had had when this one was first sent.
            let mut sent = None;
            let put = |record: Option<&Record>, now| {
                let record = at_work(name, record)?;
                match sent.map_or(Some(false), |since| record.edits().holds(id, since)) {
                    Some(true) => return Ok(None),
                    Some(false) if record.spec().is_same(&old) => {}
                    Some(false) => {
                        return Err(refusal(name, ErrorKind::Conflict, "it has changed"));
                    }
                    None => {
                        let fault = "the store's answer was lost, and many edits have followed; see whether this one was made";
                        return Err(refusal(name, ErrorKind::Unavailable, fault));
                    }
                }
                sent = Some(record.edits().count());
                let change = record.try_step(&event, now)?;
                if let Some(change) = &change {
                    new = change.record.spec().clone();
                }
                Ok(change)
            };
            match self.update(name, None, put).await {
                // The next reading tells a job that is being renamed from one that has changed.
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                Err(error) => return Err(error),
                Ok(_) => {
                    self.confirm(&new.job).await;
                    return Ok(());
                }
            }
        }
    }

    /// [Edits](Self::edit) the job into `new` if the stored job is still `old`, and else fails with
    /// [`Conflict`](ErrorKind::Conflict), so that no edit is overwritten unseen.
    pub async fn put_if(&self, old: &Job, new: Job) -> Result<()> {
        let name = old.name();
        let put = |stored: Job| match stored == *old {
            true => Ok(new.clone()),
            false => Err(changed(name)),
        };
        self.edit(name, put).await
    }

    /// Undoes all edits, so that every key follows the declaration. A pause stays as it is.
    pub async fn reset(&self, name: &str) -> Result<()> {
        self.reset_job(name, None, None).await
    }

    /// Has these of the job's [overridden](crate::JobStatus::overrides) keys follow the declaration again.
    /// A key covers those below it, as `retry` does `retry.attempts`; one that is not overridden is passed over.
    ///
    /// Fails with [`Invalid`](ErrorKind::Invalid) if another override would not be valid without them.
    pub async fn reset_keys<S: AsRef<str>>(
        &self,
        name: &str,
        keys: impl IntoIterator<Item = S>,
    ) -> Result<()> {
        let keys = keys.into_iter().map(|key| key.as_ref().into()).collect();
        self.reset_job(name, None, Some(keys)).await
    }

    /// Like [`reset_keys`](Self::reset_keys), but fails with [`Conflict`](ErrorKind::Conflict) unless the job is still `old`.
    pub async fn reset_keys_if<S: AsRef<str>>(
        &self,
        old: &Job,
        keys: impl IntoIterator<Item = S>,
    ) -> Result<()> {
        let keys = keys.into_iter().map(|key| key.as_ref().into()).collect();
        self.reset_job(old.name(), Some(old), Some(keys)).await
    }

    /// Resets the job if it is still `old`, and else fails with
    /// [`Conflict`](ErrorKind::Conflict), so that no edit is undone unseen.
    pub async fn reset_if(&self, old: &Job) -> Result<()> {
        self.reset_job(old.name(), Some(old), None).await
    }

    async fn reset_job(
        &self,
        name: &str,
        old: Option<&Job>,
        keys: Option<Vec<String>>,
    ) -> Result<()> {
        let id = self.store.random() as u32;
        let (reset, mut sent) = (Event::Reset { keys, id }, None);
        let reset = |record: Option<&Record>, now| {
            let record = at_work(name, record)?;
            // An earlier sending has applied.
            if sent.and_then(|since| record.edits().holds(id, since)) == Some(true) {
                return Ok(None);
            }
            if old.is_some_and(|old| record.spec().job != *old) {
                return Err(changed(name));
            }
            sent = Some(record.edits().count());
            record.try_step(&reset, now)
        };
        self.update(name, None, reset).await.map(drop)
    }

    /// Stops the job from firing, and holds its pending runs. Running ones go on,
    /// and one that is [triggered](Self::trigger) during the pause starts.
    pub async fn pause(&self, name: &str) -> Result<()> {
        let pause = |record: Option<&Record>, now| {
            at_work(name, record)?.try_step(&self.signed(Event::Pause(true), now)?, now)
        };
        self.update(name, None, pause).await.map(drop)
    }

    /// Lets it fire again, and its pending runs start. The firings since the pause are recorded as one skipped span.
    pub async fn resume(&self, name: &str) -> Result<()> {
        self.apply(name, Event::Pause(false)).await
    }

    /// Ends all the [troubles](crate::JobStatus::troubles) that the job's firings have left.
    /// Those that stem from how things stand, such as a hung run, last until that changes.
    pub async fn dismiss(&self, name: &str) -> Result<()> {
        self.apply(name, Event::Dismiss(None)).await
    }

    /// Like [`dismiss`](Self::dismiss), for the firing of this run alone. A task that it has left failed is discarded.
    pub async fn dismiss_run(&self, id: RunId) -> Result<()> {
        let run = self.existing_run(id).await?;
        if run.task().is_some() {
            return self
                .apply_to_failed_task(&run, Event::DiscardTask)
                .await
                .map(drop);
        }
        let name = self.existing_job_of(&run).await?;
        self.apply(&name, Event::Dismiss(Some(run.entry.firing())))
            .await
    }

    pub(super) fn predecessor(&self, was_removed: bool, now: Timestamp) -> Predecessor {
        let last_id = self.store.last_deleted_id(now);
        Predecessor {
            was_removed,
            last_id,
        }
    }

    async fn prepare(&self, job: &Job) -> Result<()> {
        job.validate()?;
        links::prepare(&self.store, &[&job.terms]).await
    }

    /// In case this process was frozen since `prepare`, for as long as an entry lives.
    pub(super) async fn confirm(&self, job: &Job) {
        let entries: Vec<_> = subscribers::entries(&job.terms).collect();
        subscribers::enter(&self.store, &entries).await.ok();
    }

    async fn apply(&self, name: &str, event: Event) -> Result<()> {
        let apply = |record: Option<&Record>, now| at_work(name, record)?.try_step(&event, now);
        self.update(name, None, apply).await.map(drop)
    }
}
