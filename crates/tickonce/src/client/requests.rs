//! Firing jobs from outside the nodes: triggers, backfills and events.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::StreamExt;
use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::Client;
use super::sendings::Sendings;

use crate::Name;
use crate::cluster::links;
use crate::job::{
    Asked, Event, Record, Request, check_payload, not_removed, refusal, task, to_payload,
};
use crate::limits::{PAGE, check_name};
use crate::store::codec;
use crate::store::subscribers;
use crate::{Error, ErrorKind, FiredBy, Result, RunId};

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

fn retired(name: &str) -> Error {
    refusal(
        name,
        ErrorKind::Conflict,
        "it is retired; declare it on a node again",
    )
}

fn due_times(
    record: &Record,
    span: RangeInclusive<Timestamp>,
    now: Timestamp,
) -> Result<Vec<Timestamp>> {
    let invalid = |fault| refusal(&record.terms().name, ErrorKind::Invalid, fault);
    let (from, to) = span.into_inner();
    if from > to || from > now {
        return Err(invalid(
            "a backfill must begin in the past, and before it ends",
        ));
    }
    // Later ones are the schedule's own.
    let dues = record.due_times(from, to.min(now));
    dues.ok_or_else(|| invalid("only a cron schedule or a fixed rate can be backfilled"))
}

fn payload(payload: impl Serialize) -> Result<Arc<[serde_json::Value; 1]>> {
    let payload = to_payload(payload)?;
    check_payload(&payload)?;
    Ok(Arc::new([payload]))
}

/// A trigger or a backfill fails with [`NotFound`](ErrorKind::NotFound) if there is no such job.
impl Client {
    /// Fires the job now, behind any run that is under way, even if it is paused. Fails with
    /// [`Full`](ErrorKind::Full) if [too many](crate::limits::BACKLOG_RUNS) are waiting already, and with
    /// [`Conflict`](ErrorKind::Conflict) if it is retired.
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
            ..self.new_request(FiredBy::Trigger {
                by: self.actor.clone(),
            })
        };
        let (_, runs) = self
            .request(name, request, || "trigger".into(), |_, _, _| Ok(true))
            .await?;
        Ok(runs[0])
    }

    /// Fires the job as an event would, so that a pause holds the run.
    pub(crate) async fn fire_for_task(
        &self,
        name: &str,
        payload: Option<serde_json::Value>,
    ) -> Result<RunId> {
        let request = Request {
            payload: payload.map(|payload| Arc::new([payload])),
            asked: Asked::Event,
            ..self.new_request(FiredBy::Task)
        };
        let check = |record: &Record, request: &mut Request, _| {
            (request.payload.iter())
                .try_for_each(|_| task::check_takes_payload(&record.spec().job))
                .map(|()| true)
        };
        let (_, runs) = self.request(name, request, || "task".into(), check).await?;
        runs.first().copied().ok_or_else(|| retired(name))
    }

    /// Repeats the firing of this run, with its due time and payload, as a [trigger](Self::trigger)
    /// would fire it. If that succeeds, the trouble that the firing left is over.
    ///
    /// Fails with [`Conflict`](ErrorKind::Conflict) if the run has not ended, or is of a task that it has not left failed.
    pub async fn retry(&self, id: RunId) -> Result<RunId> {
        let run = self.existing_run(id).await?;
        if !run.state().is_final() {
            return Err(refusal(
                run.job(),
                ErrorKind::Conflict,
                &format!("run {id} has not ended"),
            ));
        }
        if run.task().is_some() {
            return self.apply_to_failed_task(&run, Event::RetryTask).await;
        }
        let request = Request {
            payload: run.entry.payload.clone(),
            parents: run.entry.parents.clone(),
            asked: Asked::Retry {
                firing: run.entry.firing(),
                due: run.last_due(),
            },
            ..self.new_request(FiredBy::Retry {
                of: id,
                by: self.actor.clone(),
            })
        };
        let name = self.existing_job_of(&run).await?;
        let (_, runs) = self
            .request(&name, request, || format!("retry {id}"), |_, _, _| Ok(true))
            .await?;
        Ok(runs[0])
    }

    /// Runs the job for each of its due times from `from` to `to`, both
    /// included, oldest first and one at a time, whether or not they have run before.
    ///
    /// It needs a cron schedule or a fixed rate. Fails with
    /// [`Full`](ErrorKind::Full), storing nothing, if they are more than
    /// [`BACKFILL_RUNS`](crate::limits::BACKFILL_RUNS), or do not all fit in its backlog.
    pub async fn backfill(&self, name: &str, from: Timestamp, to: Timestamp) -> Result<Vec<RunId>> {
        let fill = |record: &Record, request: &mut Request, now| {
            let dues = due_times(record, from..=to, now)?;
            let is_wanted = !dues.is_empty();
            request.asked = Asked::Backfill(dues);
            Ok(is_wanted)
        };
        Ok(self
            .request(
                name,
                self.new_request(FiredBy::Backfill {
                    by: self.actor.clone(),
                }),
                || format!("backfill {from} {to}"),
                fill,
            )
            .await?
            .1)
    }

    /// The due times that a [`backfill`](Self::backfill) of this span would run; one more than it may have, at most.
    #[doc(hidden)]
    pub async fn due_times(
        &self,
        name: &str,
        from: Timestamp,
        to: Timestamp,
    ) -> Result<Vec<Timestamp>> {
        let (now, _, record) = self.read(name).await?;
        due_times(not_removed(name, record.as_ref())?, from..=to, now)
    }

    /// Fires each job that [subscribes](crate::Job::event) to `topic` and whose
    /// conditions the payload meets, once. One job's failure does not touch another.
    pub async fn emit(&self, topic: &str, event: impl Serialize) -> Result<Emitted> {
        check_name("topic", topic)?;
        let event = &payload(event)?;
        let deliver = |name: Name| async move {
            let request = Request {
                payload: Some(event.clone()),
                asked: Asked::Event,
                ..self.new_request(FiredBy::Event {
                    topic: topic.into(),
                    by: self.actor.clone(),
                })
            };
            let matches = |record: &Record, _: &mut Request, _| {
                Ok((record.terms().event.as_ref())
                    .is_some_and(|wanted| wanted.matches(topic, &event[0])))
            };
            (
                self.request(&name, request, || format!("emit {topic}"), matches)
                    .await,
                name,
            )
        };
        let subscribers = self
            .one_name_each(subscribers::of(&self.store, topic).await?)
            .await?;
        let deliveries = futures_util::stream::iter(subscribers).map(deliver);
        let mut emitted = Emitted::default();
        for (runs, name) in deliveries
            .buffered(EMITTING_AT_ONCE)
            .collect::<Vec<_>>()
            .await
        {
            match runs {
                Ok((name, runs)) => {
                    (emitted.runs).extend(runs.into_iter().map(|run| (name.to_string(), run)))
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                // A refusal names the job already.
                Err(error) if matches!(error.kind(), ErrorKind::Full | ErrorKind::Conflict) => {
                    emitted.errors.push(error)
                }
                Err(error) => emitted
                    .errors
                    .push(error.about(format_args!("job {name:?}"))),
            }
        }
        Ok(emitted)
    }

    /// Leaves out one name of each job that is being renamed, since both would lead to it.
    async fn one_name_each(&self, names: Vec<Name>) -> Result<Vec<Name>> {
        if names.len() < 2 {
            return Ok(names);
        }
        let mut stored = FxHashMap::default();
        for names in names.chunks(PAGE) {
            for job in self.store.load_jobs(names).await?.1 {
                let record = codec::record(&job, None).ok();
                stored.insert(
                    job.name,
                    record.and_then(|record| record.stands_by_for().cloned()),
                );
            }
        }
        let mut present = FxHashSet::default();
        let (standing_by, mut kept): (Vec<Name>, Vec<Name>) = (names.into_iter())
            .filter(|name| stored.contains_key(name))
            .partition(|name| stored[name].is_some());
        for name in standing_by {
            // The job may move on meanwhile, so any name that it has been seen under will do.
            let chain = std::iter::successors(Some(&name), |name| stored.get(*name)?.as_ref());
            let chain: Vec<&Name> = chain.take(links::MOST_RENAMES).collect();
            let is_reached = |name: &&Name| {
                present.contains(*name) || stored.get(*name).is_some_and(Option::is_none)
            };
            if !chain.iter().any(is_reached) {
                kept.push(name.clone());
            }
            present.extend(chain.into_iter().cloned());
        }
        Ok(kept)
    }

    fn new_request(&self, fired_by: FiredBy) -> Request {
        Request {
            fired_by: Some(fired_by.into()),
            id: self.store.random(),
            payload: None,
            parents: None,
            asked: Asked::Trigger,
        }
    }

    /// `call` says what was asked for, apart from the payload. `wanted` completes the request for the record, or says that there is nothing to do.
    /// Gives the runs, and the name that the job has now.
    async fn request(
        &self,
        name: &str,
        mut request: Request,
        call: impl FnOnce() -> String,
        wanted: impl Fn(&Record, &mut Request, Timestamp) -> Result<bool>,
    ) -> Result<(Name, Vec<RunId>)> {
        let asked = || format!("{} {}", call(), serde_json::json!(request.payload));
        let mut sendings = Sendings::new(self, name, request.id, asked);
        let (mut name, mut is_declared) = (Name::from(name), false);
        loop {
            let (mut stands_by, mut is_retired) = (false, false);
            let fire = |record: Option<&Record>, now| {
                let record = not_removed(&name, record)?;
                (stands_by, is_retired) = (
                    record.stands_by_for().is_some(),
                    record.is_retired() && !is_declared,
                );
                if stands_by || is_retired || !wanted(record, &mut request, now)? {
                    return Ok(None);
                }
                if let Some(obstacle) = request.obstacle(record, now) {
                    return Err(refusal(&name, ErrorKind::Full, &obstacle));
                }
                record.try_step(&Event::Request(request.clone()), now)
            };
            let runs = self.update(&name, Some(&mut sendings), fire).await?;
            if !runs.is_empty() {
                return Ok((name, runs));
            } else if stands_by {
                name = self.present_name(&name).await?;
            } else if !is_retired {
                return Ok((name, runs));
            } else if self.job(&name).await?.is_none_or(|job| !job.is_retired()) {
                // A node has declared it again, and the record is yet to hear of that.
                is_declared = true;
            } else if request.asked == Asked::Event {
                return Ok((name, runs));
            } else {
                return Err(retired(&name));
            }
        }
    }
}
