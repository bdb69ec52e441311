//! Changing jobs from outside the nodes.

use std::sync::Arc;

use jiff::Timestamp;

use super::Client;
use super::update::{about, existing, stepped};
use crate::engine::{links, subscribers};
use crate::job::{Change, Event, Record, Spec};
use crate::{Error, ErrorKind, Job, Result, RunId};

/// A node that starts looks only at the jobs that it declares.
fn refuse_unstarted(spec: &Spec) -> Result<()> {
    if spec.terms().undeclared && spec.job.schedule().is_at_start() {
        let fault = "@reboot is only for jobs that nodes declare; declare it on each of them";
        return Err(about(spec.job.name(), ErrorKind::Invalid, fault));
    }
    Ok(())
}

/// With the id by which its sender knows it, should the reply be lost.
fn noted(mut change: Change, id: u32) -> Change {
    change.record.state.edits.add(id);
    change
}

fn changed(name: &str) -> Error {
    about(name, ErrorKind::Conflict, "another has changed it")
}

/// Every change takes effect on all nodes within about a second. Each fails
/// with [`NotFound`](ErrorKind::NotFound) if there is no such job.
impl Client {
    /// Stores a job, to run on any node that has the [handler](Job::handler) it names.
    ///
    /// Putting an equal job again changes nothing. If nodes declare the name,
    /// this overrides their declaration until it is [reset](Self::reset). A
    /// one-shot is deleted once it has run and the retention has passed.
    pub async fn put(&self, job: Job) -> Result<()> {
        self.store_job(job, true).await
    }

    /// Like [`put`](Self::put), but fails with [`Conflict`](ErrorKind::Conflict)
    /// if there is a different job of that name.
    pub async fn add(&self, job: Job) -> Result<()> {
        self.store_job(job, false).await
    }

    async fn store_job(&self, job: Job, replaces: bool) -> Result<()> {
        self.prepare(&job).await?;
        let put = |record: Option<&Record>, now| {
            let kept = record.filter(|record| !record.state.removed);
            if !replaces && kept.is_some_and(|kept| kept.spec.job != job) {
                return Err(about(
                    job.name(),
                    ErrorKind::Conflict,
                    "a different one is stored",
                ));
            }
            let spec = Spec::edited(
                job.clone(),
                kept.and_then(|kept| kept.spec.declaration()).as_ref(),
            );
            if spec.terms().undeclared && job.handler_name().is_none() {
                return Err(about(job.name(), ErrorKind::Invalid, "it names no handler"));
            }
            refuse_unstarted(&spec)?;
            Ok(match record {
                Some(record) => stepped(record, &Event::Put(spec), now),
                None => Some(self.creation(spec, now)),
            })
        };
        self.update(job.name(), None, put).await?;
        self.confirm(&job).await;
        Ok(())
    }

    /// Puts what `edit` makes of the stored job. It is called again if another
    /// changes the job meanwhile, so neither edit is lost.
    pub async fn edit(&self, name: &str, edit: impl Fn(Job) -> Result<Job>) -> Result<()> {
        let id = self.store.random() as u32;
        loop {
            let (.., record) = self.read(name).await?;
            let old = existing(name, record.as_ref())?.spec.clone();
            let job = edit(old.job.clone())?;
            if job.name() != name {
                return Err(about(
                    name,
                    ErrorKind::Invalid,
                    "an edit cannot change its name",
                ));
            }
            self.prepare(&job).await?;
            let new = Spec::edited(job, old.declaration().as_ref());
            refuse_unstarted(&new)?;
            // How many edits the job had had when this one was first sent.
            let mut sent = None;
            let put = |record: Option<&Record>, now| {
                let record = existing(name, record)?;
                match sent.map_or(Some(false), |since| record.state.edits.holds(id, since)) {
                    Some(true) => return Ok(None),
                    Some(false) if record.spec.is_same(&old) => {}
                    Some(false) => return Err(about(name, ErrorKind::Conflict, "it has changed")),
                    None => {
                        let fault = "the store's answer was lost, and many edits have followed; see whether this one was made";
                        return Err(about(name, ErrorKind::Unavailable, fault));
                    }
                }
                sent = Some(record.state.edits.count());
                Ok(stepped(record, &Event::Put(new.clone()), now).map(|change| noted(change, id)))
            };
            match self.update(name, None, put).await {
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                Err(error) => return Err(error),
                Ok(_) => {
                    self.confirm(&new.job).await;
                    return Ok(());
                }
            }
        }
    }

    /// Puts `new` if the stored job is still `old`, and else fails with
    /// [`Conflict`](ErrorKind::Conflict), so that no edit is overwritten unseen.
    pub async fn put_if(&self, old: &Job, new: Job) -> Result<()> {
        let name = old.name();
        let put = |stored: Job| match stored == *old {
            true => Ok(new.clone()),
            false => Err(changed(name)),
        };
        self.edit(name, put).await
    }

    /// Undoes edits and pauses, so that the job is as it is declared.
    pub async fn reset(&self, name: &str) -> Result<()> {
        self.apply(name, Event::Reset).await
    }

    /// Resets the job if it is still `old`, and else fails with
    /// [`Conflict`](ErrorKind::Conflict), so that no edit is undone unseen.
    /// A [pause](Self::pause) is no part of a [`Job`], and is undone whenever it was made.
    pub async fn reset_if(&self, old: &Job) -> Result<()> {
        let (name, id, mut sent) = (old.name(), self.store.random() as u32, None);
        let reset = |record: Option<&Record>, now| {
            let record = existing(name, record)?;
            // An earlier sending has applied.
            if sent.and_then(|since| record.state.edits.holds(id, since)) == Some(true) {
                return Ok(None);
            }
            if record.spec.job != *old {
                return Err(changed(name));
            }
            sent = Some(record.state.edits.count());
            Ok(stepped(record, &Event::Reset, now).map(|change| noted(change, id)))
        };
        self.update(name, None, reset).await.map(drop)
    }

    /// Stops the job from firing, except when [triggered](Self::trigger). Runs that are under way go on.
    pub async fn pause(&self, name: &str) -> Result<()> {
        self.apply(name, Event::Pause(true)).await
    }

    /// Lets it fire again. The firings since the pause are recorded as one skipped span.
    pub async fn resume(&self, name: &str) -> Result<()> {
        self.apply(name, Event::Pause(false)).await
    }

    /// Deletes the job, once its running runs have ended. Its history stays.
    ///
    /// Fails with [`Conflict`](ErrorKind::Conflict) while a live node declares
    /// it, since that node would store it again.
    pub async fn remove(&self, name: &str) -> Result<()> {
        self.remove_job(name, None).await
    }

    /// Removes the job if it is still `old`, and else fails with [`Conflict`](ErrorKind::Conflict).
    pub async fn remove_if(&self, old: &Job) -> Result<()> {
        self.remove_job(old.name(), Some(old)).await
    }

    async fn remove_job(&self, name: &str, old: Option<&Job>) -> Result<()> {
        let nodes = self.manifests().await?;
        let mut found: Option<Record> = None;
        let remove = |record: Option<&Record>, now| {
            let record = match existing(name, record) {
                // An earlier sending has applied.
                Err(_) if found.is_some() => return Ok(None),
                record => record?,
            };
            if old.is_some_and(|old| record.spec.job != *old) {
                return Err(changed(name));
            }
            found = Some(record.clone());
            let declarer = nodes.iter().find(|node| node.serves(record));
            match declarer.filter(|_| !record.terms().undeclared) {
                Some(node) => {
                    let fault = format!(
                        "node {:?} declares it; take it out there, or pause it",
                        node.node
                    );
                    Err(about(name, ErrorKind::Conflict, &fault))
                }
                None => Ok(stepped(record, &Event::Remove, now)),
            }
        };
        self.update(name, None, remove).await?;
        if let Some(removed) = found {
            // The removal stands if this fails, and the node's own recheck is left to do it.
            self.restore_if_declared(&removed).await.ok();
        }
        Ok(())
    }

    /// A node that has started since the manifests were read may have seen the
    /// job just before it went. This stores it as the node would have a moment later.
    async fn restore_if_declared(&self, removed: &Record) -> Result<()> {
        // A node watches a job that it has added, and may have cancelled it by now.
        let declared = removed.spec.declaration();
        let Some(spec) = declared.filter(|spec| spec.terms().forget_after.is_none()) else {
            return Ok(());
        };
        let nodes = self.manifests().await?;
        if !nodes.iter().any(|node| node.routes.contains(&spec.route)) {
            return Ok(());
        }
        let restore = |record: Option<&Record>, now| {
            Ok(match record {
                None => Some(self.creation(spec.clone(), now)),
                Some(record) if record.state.removed => {
                    stepped(record, &Event::Declare(spec.clone()), now)
                }
                Some(_) => None,
            })
        };
        self.update(spec.job.name(), None, restore).await.map(drop)
    }

    fn creation(&self, spec: Arc<Spec>, now: Timestamp) -> Change {
        Change::to(Record::new(spec, now).above(self.store.last_deleted_id()))
    }

    /// Cancels a pending run, or tells a running one to stop on whichever node
    /// has it. Says whether it had not ended already. It is not retried.
    pub async fn cancel(&self, id: RunId) -> Result<bool> {
        let missing = || Error::new(ErrorKind::NotFound, format_args!("there is no run {id}"));
        let run = self.run(id).await?.ok_or_else(missing)?;
        let mut was_live = false;
        let cancel = |record: Option<&Record>, now| {
            let mut live = record.iter().flat_map(|record| &record.state.live);
            was_live |= live.any(|run| run.sequence == id.sequence);
            let sequence = id.sequence;
            Ok(record.and_then(|record| stepped(record, &Event::Cancel { sequence }, now)))
        };
        self.update(run.job(), None, cancel).await?;
        Ok(was_live)
    }

    async fn prepare(&self, job: &Job) -> Result<()> {
        job.validate()?;
        links::prepare(&self.store, &[&job.terms]).await
    }

    /// In case this process was frozen since `prepare`, for as long as an entry lives.
    async fn confirm(&self, job: &Job) {
        let entry = subscribers::entry(&job.terms);
        subscribers::enter(&self.store, entry.as_slice()).await.ok();
    }

    async fn apply(&self, name: &str, event: Event) -> Result<()> {
        let apply =
            |record: Option<&Record>, now| Ok(stepped(existing(name, record)?, &event, now));
        self.update(name, None, apply).await.map(drop)
    }
}
