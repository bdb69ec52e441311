//! What has been sent to executors and what came of it, as every node sees it.
//!
//! A dispatch is written before it is sent. So a callback finds it however
//! early it comes, and a node that resumes the run does not send it again.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tickonce::{Client, Document, Documents, Result, RunId, Store};
use tickonce_file::work::xxl_job::Route;
use tokio::sync::{Mutex, broadcast};
use tokio::time::timeout;

use super::protocol::Verdict;
use super::routing::Usage;

/// From the last write. A run that is being watched writes again well before.
pub(super) const KEEP: Duration = Duration::from_secs(24 * 3600);
/// Long enough for a monthly job to take its executors in turn.
const KEEP_USAGE: Duration = Duration::from_secs(40 * 24 * 3600);
/// A node takes this many log ids at once, so that runs do not queue for one counter.
const LOG_IDS_AT_ONCE: i64 = 1000;
/// Of one job. As many as a document surely has room for; the oldest gives way.
const KILLED_RUNS: usize = 100;
/// How often the store is asked for a callback that went to another node.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The latest `/run` for one shard of one firing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Dispatch {
    pub(super) attempt: u32,
    pub(super) shards: u32,
    pub(super) app: String,
    pub(super) job_id: i32,
    pub(super) address: String,
    pub(super) log_id: i64,
    pub(super) sent: Timestamp,
    pub(super) stage: Stage,
    /// The last one before it that started. It may yet report a success.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) former: Option<Box<Dispatch>>,
}

impl Dispatch {
    /// This one, or the former if this one was refused.
    pub(super) fn last_started(&self) -> Option<Self> {
        match self.stage {
            Stage::Refused => self.former.as_deref().cloned(),
            _ => Some(Self {
                former: None,
                ..self.clone()
            }),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    /// It may or may not have arrived.
    Sent,
    /// It is known not to have started.
    Refused,
    Accepted,
    /// It started, and was then killed or given up.
    Closed,
}

/// A run that has been told to stop, and may be going on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Killed {
    pub(super) dispatch: Dispatch,
    /// The run's idempotency key, which its retries share.
    pub(super) firing: String,
    pub(super) due: Timestamp,
    /// When it is waited for no longer.
    pub(super) until: Timestamp,
}

/// Where the callback for one log id goes.
#[derive(Serialize, Deserialize)]
struct Mailbox {
    app: String,
    verdict: Option<Verdict>,
}

/// The documents about dispatches, their callbacks and their executors.
pub(super) struct Dispatches {
    documents: Documents,
    client: Client,
    last_log_id: i64,
    log_ids: Mutex<Range<i64>>,
    /// The log ids of callbacks that came to this node: a hint to look at once.
    delivered: broadcast::Sender<i64>,
}

impl Dispatches {
    pub(super) fn new(store: &Store, last_log_id: i64) -> Self {
        Self {
            documents: Documents::new(store.clone(), "tickonce.xxl-job"),
            client: Client::new(store.clone()),
            last_log_id,
            log_ids: Mutex::new(0..0),
            delivered: broadcast::Sender::new(256),
        }
    }

    /// A log id that was never used, ready for its callback.
    pub(super) async fn open(&self, app: &str) -> Result<i64> {
        let mailbox = Mailbox {
            app: app.to_owned(),
            verdict: None,
        };
        let log_id = self.next_log_id().await?;
        self.documents
            .put(&mailbox_key(log_id), &mailbox, Some(KEEP))
            .await?;
        Ok(log_id)
    }

    async fn next_log_id(&self) -> Result<i64> {
        let mut ids = self.log_ids.lock().await;
        loop {
            if let Some(id) = ids.next() {
                return Ok(id);
            }
            // The clock keeps ids growing even if the counter is lost with its store.
            let now = self.client.now().await?.as_microsecond();
            let floor = now.max(self.last_log_id + 1);
            let take = |next: Option<i64>| Some(next.unwrap_or(0).max(floor) + LOG_IDS_AT_ONCE);
            if let Some(end) = self.documents.update("next log id", None, take).await? {
                *ids = end - LOG_IDS_AT_ONCE..end;
            }
        }
    }

    /// Keeps the first verdict for a log id of ours, if `may_speak_for` its app.
    pub(super) async fn deliver(
        &self,
        log_id: i64,
        verdict: Verdict,
        may_speak_for: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let key = mailbox_key(log_id);
        let awaited = |found: &Document<Mailbox>| {
            found.value().verdict.is_none() && may_speak_for(&found.value().app)
        };
        if self
            .documents
            .get(&key)
            .await?
            .as_ref()
            .is_some_and(awaited)
        {
            let fill = |mailbox: Option<Mailbox>| {
                let mut mailbox = mailbox?;
                mailbox.verdict.get_or_insert_with(|| verdict.clone());
                Some(mailbox)
            };
            self.documents.update(&key, Some(KEEP), fill).await?;
            self.delivered.send(log_id).ok();
        }
        Ok(())
    }

    /// Waits for the callback, whichever node it comes to.
    pub(super) async fn callback(&self, log_id: i64) -> Verdict {
        let mut deliveries = self.delivered.subscribe();
        let mut pause = FIRST_PAUSE;
        loop {
            if let Ok(Some(verdict)) = self.verdict(log_id).await {
                return verdict;
            }
            let hint = async { while deliveries.recv().await.is_ok_and(|id| id != log_id) {} };
            timeout(pause, hint).await.ok();
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    pub(super) async fn verdict(&self, log_id: i64) -> Result<Option<Verdict>> {
        let mailbox = self.documents.get::<Mailbox>(&mailbox_key(log_id)).await?;
        Ok(mailbox.and_then(|mailbox| mailbox.into_value().verdict))
    }

    pub(super) async fn dispatch(&self, firing: &str) -> Result<Option<Document<Dispatch>>> {
        self.documents.get(&dispatch_key(firing)).await
    }

    /// Says whether `new` has replaced `old`, and so is this caller's to send.
    pub(super) async fn claim(
        &self,
        firing: &str,
        old: Option<&Document<Dispatch>>,
        new: &Dispatch,
    ) -> Result<bool> {
        (self
            .documents
            .swap(&dispatch_key(firing), old, Some(new), Some(KEEP)))
        .await
    }

    /// Stores the stage of `dispatch`, unless a later one has replaced it.
    pub(super) async fn note(&self, firing: &str, dispatch: &Dispatch) -> Result<()> {
        let note = |stored: Option<Dispatch>| {
            let later = stored.filter(|stored| stored.log_id != dispatch.log_id);
            later.or_else(|| Some(dispatch.clone()))
        };
        (self
            .documents
            .update(&dispatch_key(firing), Some(KEEP), note)
            .await)
            .map(drop)
    }

    /// Lets the next attempt send the run again. If this fails, that attempt watches it once more.
    pub(super) async fn close(&self, firing: &str, dispatch: &Dispatch) {
        let closed = Dispatch {
            stage: Stage::Closed,
            ..dispatch.clone()
        };
        self.note(firing, &closed).await.ok();
    }

    /// Keeps all about a long run from expiring.
    pub(super) async fn renew(&self, firing: &str, dispatch: &Dispatch) -> Result<()> {
        let mailbox = mailbox_key(dispatch.log_id);
        self.documents
            .update::<Mailbox>(&mailbox, Some(KEEP), |same| same)
            .await?;
        // As it is stored: it may have been closed since it was read.
        let same = |stored: Option<Dispatch>| stored.or_else(|| Some(dispatch.clone()));
        let key = dispatch_key(firing);
        self.documents
            .update(&key, Some(KEEP), same)
            .await
            .map(drop)
    }

    /// An executor has one run of a job at a time. Notes that it is now this one.
    pub(super) async fn note_accepted(&self, dispatch: &Dispatch) -> Result<()> {
        self.documents
            .put(&accepted_key(dispatch), &dispatch.sent, Some(KEEP))
            .await
    }

    /// When the last run of the job that its executor accepted was sent.
    pub(super) async fn last_accepted(&self, dispatch: &Dispatch) -> Result<Option<Timestamp>> {
        let latest = self.documents.get(&accepted_key(dispatch)).await?;
        Ok(latest.map(Document::into_value))
    }

    /// Whether its executor has since accepted another run of the job, and so no longer has this one.
    pub(super) async fn is_superseded(&self, dispatch: &Dispatch) -> Result<bool> {
        Ok(self.last_accepted(dispatch).await? > Some(dispatch.sent))
    }

    /// The job's runs that were killed and are not known to have ended.
    pub(super) async fn killed(&self, app: &str, job_id: i32) -> Result<Vec<Killed>> {
        let found = self.documents.get(&killed_key(app, job_id)).await?;
        Ok(found.map(Document::into_value).unwrap_or_default())
    }

    /// Makes `killed` the note about `dispatch`, or removes that.
    pub(super) async fn set_killed(
        &self,
        dispatch: &Dispatch,
        killed: Option<&Killed>,
    ) -> Result<()> {
        let set = |all: Option<Vec<Killed>>| {
            let mut all = all.unwrap_or_default();
            all.retain(|other| other.dispatch.log_id != dispatch.log_id);
            all.extend(killed.cloned());
            all.drain(..all.len().saturating_sub(KILLED_RUNS));
            (!all.is_empty()).then_some(all)
        };
        let key = killed_key(&dispatch.app, dispatch.job_id);
        self.documents.update(&key, Some(KEEP), set).await.map(drop)
    }

    /// Whether a run began so long ago that its dispatch may have expired.
    pub(super) async fn may_have_forgotten(&self, run: RunId) -> Result<bool> {
        let started = self.client.run(run).await?.and_then(|run| run.started());
        let now = self.client.now().await?;
        Ok(started.is_some_and(|started| started + KEEP < now))
    }

    /// The index of the address to use, for a route that goes by the past.
    pub(super) async fn choose(
        &self,
        route: Route,
        app: &str,
        job_id: i32,
        addresses: &[String],
    ) -> Result<usize> {
        let mut chosen = 0;
        let choose = |usage: Option<Usage>| {
            let mut usage = usage.unwrap_or_default();
            chosen = usage.choose(route, addresses, job_id);
            Some(usage)
        };
        self.documents
            .update(&format!("usage {job_id} {app}"), Some(KEEP_USAGE), choose)
            .await?;
        Ok(chosen)
    }
}

fn mailbox_key(log_id: i64) -> String {
    format!("log {log_id}")
}

fn dispatch_key(firing: &str) -> String {
    format!("run {firing}")
}

fn accepted_key(dispatch: &Dispatch) -> String {
    format!("seat {} {}", dispatch.job_id, dispatch.address)
}

fn killed_key(app: &str, job_id: i32) -> String {
    format!("killed {job_id} {app}")
}

/// Tries until the store answers. An outage of the store must not end a run that goes on elsewhere.
pub(super) async fn retrying<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    loop {
        match call().await {
            Err(error) if error.kind() == tickonce::ErrorKind::Unavailable => {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            done => return done,
        }
    }
}
