//! Calls to the store, made in tasks of their own so that the node never waits for one.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use super::commands::shut_down;
use super::committer::Answer;
use super::delays::Delays;
use super::janitor::Done;
use super::loader::Loaded;
use super::poller::Poll;
use super::settings::Settings;
use super::{feeder, gates, waits};
use crate::cluster::lost_writes::LostWrites;
use crate::cluster::session::Session;
use crate::host::{self, Moment};
use crate::pulse::Pulse;
use crate::store::InLine;
use crate::{Name, Result, Store};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// How often a lasting fault is logged.
pub(super) const REMINDER: Duration = Duration::from_secs(60);

/// How a call ended, for the part that made it.
pub(super) enum Reply {
    Poll(Result<Box<Poll>>),
    Load(Vec<Name>, Result<Loaded>),
    Commit(Answer),
    Wait(waits::Answer),
    Tasks(feeder::Reading, Result<Vec<Vec<InLine>>>),
    Passes(
        Box<(
            gates::Request,
            Result<Result<gates::Granted, gates::Refusal>>,
        )>,
    ),
    /// With how many of its rows have been dealt with.
    Inbox(Result<usize>),
    Session(Result<Session>),
    Manifest(Result<()>),
    Loss(Box<LostWrites>, Result<()>),
    Chore(Done),
    Announcements,
    /// There is nothing to take in.
    Nothing,
}

/// While reads or writes fail, each kind is spaced out: parts ask before they call.
pub(super) struct Calls {
    store: Store,
    pulse: Arc<Pulse>,
    tasks: JoinSet<Reply>,
    reads: Backoff,
    writes: Backoff,
    /// The longest from one failed write to the failure of the next.
    retry_time: Duration,
    pub(super) delays: Delays,
}

impl Calls {
    pub(super) fn new(store: &Store, pulse: Arc<Pulse>, settings: &Settings) -> Self {
        let longest = (settings.lease / 8).min(LONGEST_RETRY);
        Self {
            store: store.impatient(settings.call_timeout()),
            pulse,
            tasks: JoinSet::new(),
            reads: Backoff::new("read", longest),
            writes: Backoff::new("write", longest),
            retry_time: settings.call_timeout() + longest * 2,
            delays: Delays::new(settings),
        }
    }

    pub(super) fn store(&self) -> &Store {
        &self.store
    }

    pub(super) fn pulse(&self) -> &Pulse {
        &self.pulse
    }

    pub(super) fn spawn<F>(&mut self, call: impl FnOnce(Store) -> F)
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        self.tasks.spawn(host::task(call(self.store.clone())));
    }

    /// `None` if no call is under way, and an error if the runtime is going down.
    pub(super) async fn next_reply(&mut self) -> Option<Result<Reply>> {
        Some(match self.tasks.join_next().await? {
            Ok(reply) => Ok(reply),
            Err(failure) if failure.is_panic() => std::panic::resume_unwind(failure.into_panic()),
            Err(_) => Err(shut_down()),
        })
    }

    pub(super) async fn abort_all(&mut self) {
        self.tasks.shutdown().await;
    }

    pub(super) fn next_read(&self) -> Moment {
        self.reads.until
    }

    pub(super) fn next_write(&self) -> Moment {
        self.writes.until
    }

    pub(super) fn after_read<T>(&mut self, answer: Result<T>) -> Option<T> {
        self.reads.after(answer, &self.store)
    }

    pub(super) fn after_write<T>(&mut self, answer: Result<T>) -> Option<T> {
        self.writes.after(answer, &self.store)
    }

    /// For a write without which no job runs. If these keep failing, that is a trouble.
    pub(super) fn after_vital_write<T>(&mut self, answer: Result<T>) -> Option<T> {
        match &answer {
            Ok(_) => self.pulse.write_succeeded(),
            Err(error) => (self.pulse).write_failed(&error.to_string(), self.retry_time),
        }
        self.after_write(answer)
    }
}

struct Backoff {
    verb: &'static str,
    longest: Duration,
    wait: Duration,
    until: Moment,
    /// When the fault was last logged.
    logged: Option<Moment>,
}

impl Backoff {
    fn new(verb: &'static str, longest: Duration) -> Self {
        Self {
            verb,
            longest,
            wait: Duration::ZERO,
            until: Moment::ZERO,
            logged: None,
        }
    }

    fn after<T>(&mut self, answer: Result<T>, store: &Store) -> Option<T> {
        let Err(error) = &answer else {
            self.wait = Duration::ZERO;
            if self.logged.take().is_some() {
                tracing::info!("the store takes a {} again", self.verb);
            }
            return answer.ok();
        };
        let now = store.host().now();
        self.wait = (self.wait * 2).max(FIRST_RETRY).min(self.longest);
        // Jitter keeps the nodes from coming back all at once.
        self.until = now + self.wait / 2 + self.wait * (store.random() % 512) as u32 / 1024;
        if self.logged.is_none_or(|logged| now > logged + REMINDER) {
            self.logged = Some(now);
            tracing::warn!("cannot {}, retrying: {error}", self.verb);
        }
        None
    }
}
