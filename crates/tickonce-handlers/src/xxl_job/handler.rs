//! The `xxl-job` handler: sends a run to an executor, at most once, and watches it.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;
use tickonce::{Document, JobError, Overlap, RunContext};
use tickonce_file::work::xxl_job::{Route, Spec as Work, Task, fingerprint};
use tokio::time::sleep;

use super::dispatches::{Dispatch, KEEP, Stage, retrying};
use super::executor::{Executor, Fault};
use super::protocol::{Block, GOOD, Trigger};
use super::watch::Watch;
use super::{Admin, kill, routing};

const PAUSE: Duration = Duration::from_millis(500);
/// How many executors a failover asks at once, so that dead ones cost one wait and not one each.
const ASKED_AT_ONCE: usize = 8;
/// How often an executor may turn a run away as an overlap while it says it is idle, and takes no other.
const DISCARDS: u32 = 20;

pub(crate) async fn run(admin: Arc<Admin>, cx: RunContext) -> Result<(), JobError> {
    // Never `payload()`: whoever may trigger the job or emit an event would choose the source.
    let Work { xxl_job: task } = cx.job_payload()?;
    let (admin, cx) = (&*admin, &cx);
    let sending = Sending {
        admin,
        cx,
        firing: cx.idempotency_key(),
        job_id: task.job_id(cx.job()),
        task,
    };
    let dispatch = match sending.earlier().await? {
        Some(dispatch) => dispatch,
        None => sending.dispatch().await?,
    };
    // The node that sent it may have died before the other shards were stored.
    cx.split(dispatch.shards);
    let Dispatch {
        address, log_id, ..
    } = &dispatch;
    cx.write(format!("[executor {address}, log id {log_id}]\n"));
    let dispatch = &dispatch;
    Watch {
        admin,
        cx,
        dispatch,
    }
    .until_ended()
    .await
}

/// One attempt at getting a run to an executor.
struct Sending<'a> {
    admin: &'a Admin,
    cx: &'a RunContext,
    /// The same for every attempt at this shard, on any node.
    firing: String,
    job_id: i32,
    task: Task,
}

impl Sending<'_> {
    /// The dispatch to go on with, if this run or an earlier attempt has left one.
    async fn earlier(&self) -> Result<Option<Dispatch>, JobError> {
        let (dispatches, cx) = (&self.admin.dispatches, self.cx);
        let Some(dispatch) = self.stored().await?.map(Document::into_value) else {
            let is_old = cx.due() + KEEP / 2 < Timestamp::now();
            if is_old && retrying(|| dispatches.may_have_forgotten(cx.run_id())).await? {
                return Err(JobError::lost(
                    "no node has watched it for a day, and what was sent is forgotten",
                ));
            }
            return Ok(None);
        };
        if dispatch.stage == Stage::Refused {
            return Ok(self.late_success(&dispatch).await?);
        }
        if dispatch.attempt == cx.attempt() {
            return Ok(Some(dispatch));
        }
        match (
            retrying(|| dispatches.verdict(dispatch.log_id)).await?,
            dispatch.stage,
        ) {
            // It called back after it had been given up.
            (Some(verdict), _) => Ok((verdict.code == GOOD).then_some(dispatch)),
            (None, Stage::Accepted) => Ok(Some(dispatch)),
            (None, Stage::Sent) => Err(JobError::permanent(format_args!(
                "{} never confirmed attempt {}, which may have run, so it is not sent again",
                dispatch.address, dispatch.attempt
            ))),
            (None, Stage::Closed | Stage::Refused) => Ok(None),
        }
    }

    /// The dispatch that was given up before `latest`, or as it, if it has succeeded after all.
    async fn late_success(&self, latest: &Dispatch) -> tickonce::Result<Option<Dispatch>> {
        let Some(started) = latest.last_started() else {
            return Ok(None);
        };
        let verdict = retrying(|| self.admin.dispatches.verdict(started.log_id)).await?;
        let succeeded = verdict.is_some_and(|verdict| verdict.code == GOOD);
        Ok(succeeded.then_some(started))
    }

    async fn stored(&self) -> tickonce::Result<Option<Document<Dispatch>>> {
        retrying(|| self.admin.dispatches.dispatch(&self.firing)).await
    }

    /// Gives a dispatch that an executor has, or may have.
    async fn dispatch(&self) -> Result<Dispatch, JobError> {
        self.unless_stopped(kill::wait_for_killed(
            self.admin,
            self.cx,
            &self.task.app,
            self.job_id,
        ))
        .await?;
        let (mut passed_over, mut discards, mut last_accepted) = (Vec::new(), 0, None);
        let mut address = self.unless_stopped(self.choose(&passed_over)).await?;
        loop {
            let (dispatch, fault) = match self.send(&address).await? {
                (dispatch, Some(fault)) => (dispatch, fault),
                (dispatch, None) => return Ok(dispatch),
            };
            let executor = self.executor(&dispatch.address);
            let (busy, discarded) = match &fault {
                Fault::Refused(words) => (
                    executor.is_busy(self.job_id).await,
                    words.to_ascii_lowercase().contains("discard"),
                ),
                _ => (false, false),
            };
            let moves_on = match self.task.route {
                Route::Failover => fault.never_left(),
                Route::Busyover => fault.never_left() || busy || discarded,
                _ => false,
            };
            if moves_on {
                passed_over.push((address, fault));
                address = self.unless_stopped(self.choose(&passed_over)).await?;
            } else if busy {
                self.cx.write(format!(
                    "[waiting: {address} is at work on another run of this job]\n"
                ));
                let idle = async {
                    sleep(PAUSE).await;
                    while executor.is_busy(self.job_id).await {
                        sleep(PAUSE).await;
                    }
                    Ok(())
                };
                self.unless_stopped(idle).await?;
            } else if discarded && discards < DISCARDS {
                // An executor calls back a moment before it is free, and a short run is over before it is asked.
                sleep(PAUSE / 5).await;
                let latest = retrying(|| self.admin.dispatches.last_accepted(&dispatch)).await?;
                discards = if latest == last_accepted {
                    discards + 1
                } else {
                    0
                };
                last_accepted = latest;
            } else {
                return Err(JobError::new(format_args!("{address} {fault}")));
            }
        }
    }

    /// Gives the fault only if the run has surely not started.
    async fn send(&self, address: &str) -> Result<(Dispatch, Option<Fault>), JobError> {
        let (dispatches, cx) = (&self.admin.dispatches, self.cx);
        let mut dispatch = match self.claim(address).await? {
            Ok(ours) => ours,
            Err(anothers) => return Ok((anothers, None)),
        };
        // Cutting the request short would leave its fate unknown, so it gets some of the grace.
        let overdue = async {
            cx.cancelled().await;
            sleep(cx.grace() / 2).await;
        };
        let sent = tokio::select! {
            sent = self.trigger(&dispatch) => sent,
            () = overdue => return Ok((dispatch, None)),
        };
        dispatch.stage = match &sent {
            Ok(()) => Stage::Accepted,
            Err(fault) if fault.had_no_effect() => Stage::Refused,
            Err(fault) => {
                cx.write(format!(
                    "[{address} {fault}; the run may have started, so its callback is awaited]\n"
                ));
                return Ok((dispatch, None));
            }
        };
        retrying(|| dispatches.note(&self.firing, &dispatch)).await?;
        if sent.is_ok() {
            retrying(|| dispatches.note_accepted(&dispatch)).await?;
        }
        Ok((dispatch, sent.err()))
    }

    /// Stores the dispatch that is about to be sent, or finds one that makes it needless.
    async fn claim(&self, address: &str) -> Result<Result<Dispatch, Dispatch>, JobError> {
        let (dispatches, cx) = (&self.admin.dispatches, self.cx);
        let mut ours = Dispatch {
            attempt: cx.attempt(),
            shards: cx.shards(),
            app: self.task.app.clone(),
            job_id: self.job_id,
            address: address.to_owned(),
            log_id: retrying(|| dispatches.open(&self.task.app)).await?,
            sent: Timestamp::now(),
            stage: Stage::Sent,
            former: None,
        };
        loop {
            let old = self.stored().await?;
            match old.as_ref().map(Document::value) {
                Some(old) if old.log_id == ours.log_id => return Ok(Ok(ours)),
                Some(old) if old.attempt >= ours.attempt && old.stage != Stage::Refused => {
                    return Ok(Err(old.clone()));
                }
                _ if cx.is_cancelled() => return Err(stopped()),
                Some(old) => {
                    // What a retry has waited for may be the very run that was given up.
                    if let Some(succeeded) = self.late_success(old).await? {
                        return Ok(Err(succeeded));
                    }
                    ours.former = old.last_started().map(Box::new);
                }
                None => {}
            }
            if retrying(|| dispatches.claim(&self.firing, old.as_ref(), &ours)).await? {
                return Ok(Ok(ours));
            }
        }
    }

    async fn trigger(&self, dispatch: &Dispatch) -> Result<(), Fault> {
        let (task, cx, job) = (&self.task, self.cx, self.cx.definition());
        let params: Cow<str> = match cx.run_payload() {
            None | Some(Value::Null) => task.params.as_deref().unwrap_or_default().into(),
            Some(Value::String(text)) => text.into(),
            Some(json) => json.to_string().into(),
        };
        let glue_type = match &task.glue {
            Some(glue) => format!("GLUE_{}", glue.to_ascii_uppercase()),
            None => "BEAN".into(),
        };
        let source = task.source.as_deref().unwrap_or_default();
        // Two shards can meet on one executor, and must not kill each other.
        let covers = job.overlap_policy() == Overlap::Replace && cx.shards() == 1;
        let trigger = Trigger {
            job_id: self.job_id,
            executor_handler: task.handler.as_deref().unwrap_or_default(),
            executor_params: &params,
            executor_block_strategy: if covers {
                Block::CoverEarly
            } else {
                Block::DiscardLater
            },
            // The node keeps the timeout, so that a callback means that the handler has ended.
            executor_timeout: 0,
            log_id: dispatch.log_id,
            log_date_time: dispatch.sent.as_millisecond(),
            glue_type: &glue_type,
            glue_source: source,
            // Executors only compare it, to know when to load the source anew.
            glue_updatetime: (fingerprint(source) >> 24) as i64,
            broadcast_index: cx.shard(),
            broadcast_total: cx.shards(),
        };
        self.executor(&dispatch.address).run(&trigger).await
    }

    async fn choose(&self, passed_over: &[(String, Fault)]) -> Result<String, JobError> {
        let (Task { app, route, .. }, cx) = (&self.task, self.cx);
        let mut addresses = self.addresses().await?;
        let index = match route {
            Route::First => 0,
            Route::Last => addresses.len() - 1,
            Route::Random => fastrand::usize(..addresses.len()),
            Route::ConsistentHash => routing::consistent_hash(&addresses, self.job_id),
            Route::Round | Route::LeastFrequentlyUsed | Route::LeastRecentlyUsed => {
                retrying(|| {
                    self.admin
                        .dispatches
                        .choose(*route, app, self.job_id, &addresses)
                })
                .await?
            }
            Route::ShardingBroadcast => {
                cx.split(addresses.len() as u32);
                cx.shard() as usize % addresses.len()
            }
            Route::Failover | Route::Busyover => {
                addresses.retain(|address| passed_over.iter().all(|(other, _)| other != address));
                return self.first_to_answer(addresses, passed_over).await;
            }
        };
        Ok(addresses.swap_remove(index))
    }

    /// Never empty.
    async fn addresses(&self) -> Result<Vec<String>, JobError> {
        let (admin, app) = (self.admin, &self.task.app);
        let fixed = admin.settings.apps.get(app).map(|app| &app.addresses);
        if let Some(fixed) = fixed.filter(|fixed| !fixed.is_empty()) {
            return Ok(fixed.clone());
        }
        loop {
            let addresses = retrying(|| admin.registry.addresses(app)).await?;
            if !addresses.is_empty() {
                return Ok(addresses);
            }
            // Executors have had no time yet to register with a node that has just started.
            if admin.started.elapsed() > admin.settings.expiry / 2 {
                return Err(JobError::new(format_args!(
                    "no executor of app {app:?} is registered"
                )));
            }
            sleep(PAUSE).await;
        }
    }

    async fn first_to_answer(
        &self,
        addresses: Vec<String>,
        passed_over: &[(String, Fault)],
    ) -> Result<String, JobError> {
        let ask = |address: String| async move {
            let executor = self.executor(&address);
            let answer = match self.task.route {
                Route::Busyover => executor.idle_beat(self.job_id).await,
                _ => executor.beat().await,
            };
            (address, answer)
        };
        let mut faults = Vec::from_iter(
            passed_over
                .iter()
                .map(|(address, fault)| format!("{address} {fault}")),
        );
        let mut answers = stream::iter(addresses).map(ask).buffered(ASKED_AT_ONCE);
        while let Some((address, answer)) = answers.next().await {
            match answer {
                Ok(()) => return Ok(address),
                Err(fault) => faults.push(format!("{address} {fault}")),
            }
        }
        Err(JobError::new(format_args!(
            "no executor can take it: {}",
            faults.join("; ")
        )))
    }

    fn executor<'a>(&'a self, address: &'a str) -> Executor<'a> {
        Executor {
            admin: self.admin,
            app: &self.task.app,
            address,
        }
    }

    async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T, JobError>>,
    ) -> Result<T, JobError> {
        tokio::select! {
            biased;
            () = self.cx.cancelled() => Err(stopped()),
            done = work => done,
        }
    }
}

fn stopped() -> JobError {
    JobError::new("stopped before it was sent")
}
