//! Calls to the store, made in tasks of their own.

use std::collections::BTreeSet;
use std::time::Duration;

use super::commit::Committing;
use super::poll::Poll;
use super::{Name, Node};
use crate::cluster::lost_writes::LostWrites;
use crate::cluster::session::Session;
use crate::host::{self, Host, Moment};
use crate::node::locking::Awaited;
use crate::node::settings::Settings;
use crate::node::store_clock::Sample;
use crate::store::{Head, Stored, Timed};
use crate::{Error, Result};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
const REMINDER: Duration = Duration::from_secs(60);

pub(super) enum Reply {
    Polled(Result<Poll>),
    Loaded(Vec<Name>, Result<(Sample, Vec<Stored>)>),
    Committed(Vec<Committing>, Result<Vec<bool>>),
    Opened(Result<Session>),
    Placed(usize, Result<Option<super::Permit>>),
    Published(Result<()>),
    Tidied(super::tidy::Tidied),
    Cleared(Result<()>),
    /// Whether the node's return was seen to as well.
    Buried(bool, Result<()>),
    TookOver(BTreeSet<Name>, Result<()>),
    Noted(Box<LostWrites>, Result<()>),
    /// A job, its run that waited, and the lock.
    Granted(Name, i64, Option<Box<Awaited>>),
    /// The request was called off.
    Nothing,
    Swept(Name, Result<Vec<(Name, Head)>>),
}

pub(super) async fn sampled<T>(
    host: Host,
    call: impl Future<Output = Result<Timed<T>>>,
) -> Result<(Sample, T)> {
    let sent = host.now();
    let (time, answer) = call.await?;
    let sample = Sample {
        sent,
        time,
        received: host.now(),
    };
    Ok((sample, answer))
}

/// Spaces out one kind of request while it fails, and logs the trouble sparingly.
pub(super) struct Backoff {
    verb: &'static str,
    longest: Duration,
    wait: Duration,
    pub(super) until: Moment,
    /// When the trouble was last logged.
    logged: Option<Moment>,
}

impl Backoff {
    pub(super) fn new(verb: &'static str, settings: &Settings) -> Self {
        Self {
            verb,
            longest: (settings.lease / 8).min(LONGEST_RETRY),
            wait: Duration::ZERO,
            until: Moment::ZERO,
            logged: None,
        }
    }

    fn fail(&mut self, error: &Error, now: Moment, random: u64) {
        self.wait = (self.wait * 2).max(FIRST_RETRY).min(self.longest);
        // Jitter keeps the nodes from coming back all at once.
        self.until = now + self.wait / 2 + self.wait * (random % 512) as u32 / 1024;
        if self.logged.is_none_or(|logged| now > logged + REMINDER) {
            self.logged = Some(now);
            tracing::warn!("cannot {}, retrying: {error}", self.verb);
        }
    }

    fn succeed(&mut self) {
        self.wait = Duration::ZERO;
        if self.logged.take().is_some() {
            tracing::info!("the store takes a {} again", self.verb);
        }
    }
}

impl Node {
    pub(super) fn request(&mut self, call: impl Future<Output = Reply> + Send + 'static) {
        self.requests.spawn(host::task(call));
    }

    pub(super) fn on_reply(&mut self, reply: Reply) {
        match reply {
            Reply::Polled(poll) => {
                self.polls.in_flight = false;
                match self.after_read(poll) {
                    Some(poll) => self.on_poll(poll),
                    None => self.polls.want(),
                }
            }
            Reply::Loaded(names, loaded) => {
                self.loading = false;
                match self.after_read(loaded) {
                    Some((sample, stored)) => self.on_load(names, sample, stored),
                    None => self.stale.extend(names),
                }
            }
            Reply::Committed(batch, applied) => {
                self.commits -= 1;
                self.note_write(applied.as_ref().err());
                let applied = self.after_write(applied);
                self.on_commit(batch, &applied.unwrap_or_default());
            }
            Reply::Opened(session) => {
                self.note_write(session.as_ref().err());
                let session = self.after_write(session);
                self.on_session(session);
            }
            Reply::Published(published) => {
                let published = self.after_write(published);
                self.on_published(published.is_some());
            }
            Reply::Placed(lane, permit) => self.on_place(lane, permit),
            Reply::Buried(has_returned, buried) => self.on_burials(has_returned, buried),
            Reply::TookOver(names, tried) => self.on_handovers(names, tried),
            Reply::Granted(name, sequence, lock) => {
                self.on_grant(name, sequence, lock.map(|lock| *lock))
            }
            Reply::Noted(loss, noted) => self.on_noted(*loss, noted),
            Reply::Nothing => {}
            Reply::Tidied(tidied) => self.on_tidied(tidied),
            Reply::Cleared(cleared) => self.on_cleared(cleared),
            Reply::Swept(after, heads) => {
                let heads = self.after_read(heads);
                self.on_sweep(after, heads);
            }
        }
    }

    /// Of a write without which no job runs.
    fn note_write(&self, error: Option<&Error>) {
        let retry = self.settings.call_timeout() + self.writes.longest * 2;
        match error {
            Some(error) => self.pulse.write_failed(&error.to_string(), retry),
            None => self.pulse.write_succeeded(),
        }
    }

    fn after_read<T>(&mut self, answer: Result<T>) -> Option<T> {
        match &answer {
            Ok(_) => self.reads.succeed(),
            Err(error) => self.reads.fail(error, self.host.now(), self.store.random()),
        }
        answer.ok()
    }

    pub(super) fn after_write<T>(&mut self, answer: Result<T>) -> Option<T> {
        match &answer {
            Ok(_) => self.writes.succeed(),
            Err(error) => self
                .writes
                .fail(error, self.host.now(), self.store.random()),
        }
        answer.ok()
    }
}
