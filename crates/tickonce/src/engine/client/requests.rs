//! Firing jobs from outside the nodes: triggers, backfills and events.

use std::sync::Arc;

use futures_util::StreamExt;
use jiff::Timestamp;
use serde::Serialize;

use super::Client;
use super::update::{about, existing, stepped};
use crate::engine::{Name, subscribers};
use crate::job::{Event, Record, Request, check_payload, to_payload};
use crate::limits::check_name;
use crate::{Error, ErrorKind, Result, RunId};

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

fn payload(payload: impl Serialize) -> Result<Arc<[serde_json::Value; 1]>> {
    let payload = to_payload(payload)?;
    check_payload(&payload)?;
    Ok(Arc::new([payload]))
}

/// A trigger or a backfill fails with [`NotFound`](ErrorKind::NotFound) if there is no such job.
impl Client {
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

    /// Fires each job that [subscribes](crate::Job::event) to `topic` and whose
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
}
