use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;

use crate::host::Host;
use crate::limits::LONGEST;
use crate::store::watchdog::{Deadlines, Term};

/// A view of a lease: its fencing token, and how long it can still be trusted.
///
/// It keeps time on this machine, from before the last renewal was sent, on a
/// clock that includes suspend. It does not keep the lease alive.
#[derive(Clone)]
pub struct Held {
    token: u64,
    /// The terms that it depends on, each as `changed` last saw it.
    parts: Vec<(Arc<Term>, Deadlines)>,
}

impl Held {
    pub(super) fn new(token: u64, term: Arc<Term>) -> Self {
        let seen = term.deadlines();
        Self {
            token,
            parts: vec![(term, seen)],
        }
    }

    /// One that stands for no lock, and is never lost.
    pub(crate) fn lasting(host: Host) -> Self {
        Self::new(
            0,
            Term::new(host, host.now() + LONGEST, Duration::ZERO, true),
        )
    }

    #[cfg(test)]
    pub(crate) fn with_token(self, token: u64) -> Self {
        Self { token, ..self }
    }

    /// Lost as soon as either is, with the token of `other`.
    pub(crate) fn and(mut self, other: &Self) -> Self {
        self.token = other.token;
        self.parts.extend_from_slice(&other.parts);
        self
    }

    /// The fencing token: higher than that of every earlier holder of the lock.
    ///
    /// It fits an `i64`. What is written to should keep it, and refuse a lower one:
    ///
    /// ```
    /// # #[cfg(feature = "postgres")]
    /// // ALTER TABLE orders ADD token bigint NOT NULL DEFAULT 0
    /// async fn ship(db: &mut sqlx::PgConnection, held: &tickonce::lock::Held) -> sqlx::Result<bool> {
    ///     let update = "UPDATE orders SET status = 'shipped', token = $1 WHERE id = 42 AND token <= $1";
    ///     let done = sqlx::query(update).bind(held.token() as i64).execute(db).await?;
    ///     Ok(done.rows_affected() == 1)
    /// }
    /// ```
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Whether the holder must stop. Once true, it stays true.
    #[must_use]
    pub fn is_lost(&self) -> bool {
        self.lost_in().is_zero()
    }

    /// Whether it is lost because it has reached its [`at_most`](super::Lock::at_most),
    /// or the end of a ttl that is [not renewed](super::Lock::renew), and not by a fault or a release.
    #[must_use]
    pub fn reached_at_most(&self) -> bool {
        self.parts.iter().any(|(term, _)| term.has_run_its_course())
    }

    /// Whether that is how it will be lost, since no renewal follows.
    pub(crate) fn ends_at_most(&self) -> bool {
        let first = self.parts.iter().min_by_key(|(term, _)| term.lost_in());
        first.is_some_and(|(term, _)| term.is_last())
    }

    /// Why it is lost, in words.
    pub(crate) fn cause_of_loss(&self) -> Option<Arc<str>> {
        let (lost, _) = self
            .parts
            .iter()
            .find(|(term, _)| term.lost_in().is_zero())?;
        lost.fault().or_else(|| {
            Some("no renewal was answered in time; the process may have been frozen".into())
        })
    }

    /// How long until the holder must begin to stop, unless the lease is renewed.
    pub fn lost_in(&self) -> Duration {
        self.least(Term::lost_in)
    }

    /// How long until all work must have ended, unless the lease is renewed.
    /// That is a little before another can take the lock.
    pub fn expires_in(&self) -> Duration {
        self.least(Term::expires_in)
    }

    fn least(&self, time_left: fn(&Term) -> Duration) -> Duration {
        let times = self.parts.iter().map(|(term, _)| time_left(term));
        times.min().unwrap_or_default()
    }

    /// Resolves when the holder must stop, whether or not the store can be reached.
    pub async fn lost(&self) {
        select_all(self.parts.iter().map(|(term, _)| Box::pin(term.lost()))).await;
    }

    /// Resolves when the deadlines have moved since this last resolved: after
    /// a renewal, or when the lease was cut short.
    pub async fn changed(&mut self) {
        let parts = self.parts.iter_mut();
        select_all(parts.map(|(term, seen)| Box::pin(term.changed_from(seen)))).await;
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Held")
            .field("token", &self.token())
            .field("lost_in", &self.lost_in())
            .finish()
    }
}
