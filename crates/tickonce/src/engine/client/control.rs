//! Changing jobs from outside the nodes: the same `step`, one record at a time.

use std::sync::Arc;

use futures_util::StreamExt;
use jiff::Timestamp;
use serde::Serialize;

use super::Client;
use crate::engine::{Name, links, subscribers};
use crate::job::{Change, Event, Record, Request, Spec, check_payload, step, to_payload};
use crate::limits::check_name;
use crate::store::{CONFLICTS, Kind, Select, TOO_FAST, codec};
use crate::{Error, ErrorKind, Job, Result, RunId};

/// How often a change is tried on a store that fails.
const FAILURES: u32 = 3;
const EMITTING_AT_ONCE: usize = 8;

/// What became of an [event](Client::emit).
#[derive(Debug, Default)]
#[must_use = "some jobs may not have got the event"]
pub struct Emitted {
    runs: Vec<(String, RunId)>,
    errors: Vec<Error>,
}

impl Emitted {
    /// Each job that got the event, and its run.
    pub fn runs(&self) -> &[(String, RunId)] {
        &self.runs
    }

    /// Why each of the others that should have got it did not.
    pub fn errors(&self) -> &[Error] {
        &self.errors
    }
}

fn about(name: &str, kind: ErrorKind, fault: &str) -> Error {
    Error::new(kind, format_args!("job {name:?}: {fault}"))
}

fn existing<'a>(name: &str, record: Option<&'a Record>) -> Result<&'a Record> {
    let record = record.filter(|record| !record.state.removed);
    record.ok_or_else(|| {
        Error::new(
            ErrorKind::NotFound,
            format_args!("there is no job {name:?}"),
        )
    })
}

/// A node that starts looks only at the jobs that it declares.
fn refuse_unstarted(spec: &Spec) -> Result<()> {
    if spec.terms().undeclared && spec.job.schedule().is_at_start() {
        let fault =
            "@reboot is only for jobs that nodes declare; put it in their jobs file or code";
        return Err(about(spec.job.name(), ErrorKind::Invalid, fault));
    }
    Ok(())
}

fn stepped(record: &Record, event: &Event, now: Timestamp) -> Option<Change> {
    let mut change = Change::to(record.clone());
    step(&mut change, event, now);
    change.differs_from(record).then_some(change)
}

fn payload(payload: impl Serialize) -> Result<Arc<[serde_json::Value; 1]>> {
    let payload = to_payload(payload)?;
    check_payload(&payload)?;
    Ok(Arc::new([payload]))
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
            let (_, stored) = self.read(name).await?;
            let old = existing(name, stored.as_ref().map(|stored| &stored.1))?
                .spec
                .clone();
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
                let mut change = stepped(record, &Event::Put(new.clone()), now);
                change
                    .iter_mut()
                    .for_each(|change| change.record.state.edits.add(id));
                Ok(change)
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
    pub async fn replace(&self, old: &Job, new: Job) -> Result<()> {
        let name = old.name();
        let replace = |stored: Job| match stored == *old {
            true => Ok(new.clone()),
            false => Err(about(name, ErrorKind::Conflict, "another has changed it")),
        };
        self.edit(name, replace).await
    }

    /// Undoes edits and pauses, so that the job is as it is declared.
    pub async fn reset(&self, name: &str) -> Result<()> {
        self.apply(name, Event::Reset).await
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
        let nodes = self.manifests().await?;
        let mut found: Option<Record> = None;
        let remove = |record: Option<&Record>, now| {
            let record = match existing(name, record) {
                // An earlier sending has applied.
                Err(_) if found.is_some() => return Ok(None),
                record => record?,
            };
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

    /// Fires the job now, behind any run that is under way. Fails with
    /// [`Full`](ErrorKind::Full) if too many are waiting already.
    pub async fn trigger(&self, name: &str) -> Result<RunId> {
        self.fire(name, None).await
    }

    /// Like [`trigger`](Self::trigger), with a payload for this run in the place of the job's.
    pub async fn trigger_with(&self, name: &str, run_payload: impl Serialize) -> Result<RunId> {
        self.fire(name, Some(payload(run_payload)?)).await
    }

    async fn fire(
        &self,
        name: &str,
        payload: Option<Arc<[serde_json::Value; 1]>>,
    ) -> Result<RunId> {
        let request = Request {
            payload,
            ..self.new_request()
        };
        let runs = self.request(name, request, |_, _, _| Ok(true)).await?;
        Ok(runs[0])
    }

    /// Runs the job for each of its due times from `from` to `to`, both
    /// included, oldest first and one at a time, whether or not they have run before.
    ///
    /// It needs a cron schedule or a fixed rate. Fails with
    /// [`Full`](ErrorKind::Full), storing nothing, if they do not all fit in
    /// [`LIVE_RUNS`](crate::limits::LIVE_RUNS).
    pub async fn backfill(&self, name: &str, from: Timestamp, to: Timestamp) -> Result<Vec<RunId>> {
        let fill = |record: &Record, request: &mut Request, now| {
            let invalid = |fault| about(name, ErrorKind::Invalid, fault);
            if from > to || from > now {
                return Err(invalid(
                    "a backfill must begin in the past, and before it ends",
                ));
            }
            // Later ones are the schedule's own.
            let dues = record.due_times(from, to.min(now));
            let dues = dues
                .ok_or_else(|| invalid("only a cron schedule or a fixed rate can be backfilled"))?;
            Ok(!request.backfill.insert(dues).is_empty())
        };
        self.request(name, self.new_request(), fill).await
    }

    /// Fires each job that [subscribes](Job::event) to `topic` and whose
    /// conditions the payload meets, once. One job's failure does not touch another.
    pub async fn emit(&self, topic: &str, event: impl Serialize) -> Result<Emitted> {
        check_name("topic", topic)?;
        let event = &payload(event)?;
        let deliver = |name: Name| async move {
            let request = Request {
                payload: Some(event.clone()),
                is_event: true,
                ..self.new_request()
            };
            let matches = |record: &Record, _: &mut Request, _| {
                Ok((record.terms().event.as_ref())
                    .is_some_and(|wanted| wanted.matches(topic, &event[0])))
            };
            (self.request(&name, request, matches).await, name)
        };
        let subscribers = subscribers::of(&self.store, topic).await?;
        let deliveries = futures_util::stream::iter(subscribers).map(deliver);
        let mut emitted = Emitted::default();
        for (runs, name) in deliveries
            .buffered(EMITTING_AT_ONCE)
            .collect::<Vec<_>>()
            .await
        {
            match runs {
                Ok(runs) => {
                    (emitted.runs).extend(runs.into_iter().map(|run| (name.to_string(), run)))
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) if error.kind() == ErrorKind::Full => emitted.errors.push(error),
                Err(error) => emitted
                    .errors
                    .push(error.about(format_args!("job {name:?}"))),
            }
        }
        Ok(emitted)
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

    fn new_request(&self) -> Request {
        Request {
            id: self.store.random(),
            payload: None,
            backfill: None,
            is_event: false,
        }
    }

    /// `wanted` completes the request for the record, or says that there is nothing to do.
    async fn request(
        &self,
        name: &str,
        mut request: Request,
        wanted: impl Fn(&Record, &mut Request, Timestamp) -> Result<bool>,
    ) -> Result<Vec<RunId>> {
        let id = request.id;
        let fire = |record: Option<&Record>, now| {
            let record = existing(name, record)?;
            if !wanted(record, &mut request, now)? {
                return Ok(None);
            }
            if !request.fits(record, now) {
                let fault = "it may have 100 runs waiting, with 256 KiB of payloads, and this would pass that; try fewer, or later";
                return Err(about(name, ErrorKind::Full, fault));
            }
            Ok(stepped(record, &Event::Request(request.clone()), now))
        };
        self.update(name, Some(id), fire).await
    }

    async fn read(&self, name: &str) -> Result<(Timestamp, Option<(i64, Record)>)> {
        check_name("job", name)?;
        let names = [name.into()];
        let load = self.store.jobs().load(Kind::Job, Select::Names(&names));
        let (now, stored) = self.store.call(load).await?;
        let record = |stored| Ok((codec::record(stored, None)?, stored));
        let record: Result<_> = stored.first().map(record).transpose();
        Ok((
            now,
            record?.map(|(record, stored)| (stored.version, record)),
        ))
    }

    /// Stores what `plan` makes of the record, and gives the runs that `request` added.
    ///
    /// A write that is not acknowledged may have applied. Most changes can simply
    /// be made again. A request cannot, so the history is asked for its runs, after
    /// the record has been read: a write to an older version can then no longer land.
    async fn update(
        &self,
        name: &str,
        request: Option<u64>,
        mut plan: impl FnMut(Option<&Record>, Timestamp) -> Result<Option<Change>>,
    ) -> Result<Vec<RunId>> {
        let (mut in_doubt, mut failures) = (Vec::<(Option<i64>, Vec<RunId>)>::new(), 0);

        for conflicts in 0..CONFLICTS {
            let (now, stored) = self.read(name).await?;
            let base = stored.as_ref().map(|(version, record)| (*version, record));
            let version = base.map(|base| base.0);
            for (_, runs) in in_doubt
                .extract_if(.., |sent| sent.0 != version)
                .collect::<Vec<_>>()
            {
                if self
                    .run(runs[0])
                    .await?
                    .is_some_and(|run| run.entry.request == request)
                {
                    return Ok(runs);
                }
            }
            let Some(mut change) = plan(base.map(|base| base.1), now)? else {
                return Ok(Vec::new());
            };
            if change.record.has_new_parents() {
                let seen = links::successes(&self.store, &change.record.terms().after).await?;
                change.record.count_parents(&seen);
            }
            self.store.note_deletion(&change, now);
            let added = change
                .history
                .iter()
                .filter(|(run, _)| request.is_some() && run.request == request);
            let runs: Vec<RunId> = added
                .map(|(run, _)| RunId::new(name, run.sequence))
                .collect();
            let next = self.store.new_version();
            let write = [codec::write(base, &change, next)];
            match self
                .store
                .call(self.store.jobs().commit(Kind::Job, &write))
                .await
            {
                Ok(applied) if applied == [true] => return Ok(runs),
                Err(error) if failures + 1 == FAILURES => return Err(error),
                answer => failures += u32::from(answer.is_err()),
            }
            in_doubt.extend((!runs.is_empty()).then_some((version, runs)));
            self.store.give_way(conflicts).await;
        }
        Err(about(name, ErrorKind::Unavailable, TOO_FAST))
    }
}
