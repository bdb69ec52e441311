//! What a backend must do. It moves bytes and holds no policy.
//!
//! Every call may be sent twice, and may take effect after it has failed.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;

use crate::job::Route;
use crate::{Result, RunId};

/// Random, so that none is reused even if a record is deleted or a write is lost.
pub(crate) type Version = i64;

/// The families of records. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Job = 1,
    Node = 2,
}

/// What a poll shows of a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Head {
    pub(crate) version: Version,
    /// Polls show the record from this time on; never if `None`.
    pub(crate) wake: Option<Timestamp>,
    pub(crate) route: Route,
    pub(crate) busy: bool,
}

/// A record's body, in two parts so that the large one is rarely rewritten.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stored {
    pub(crate) name: Arc<str>,
    pub(crate) version: Version,
    pub(crate) spec: Arc<str>,
    pub(crate) state: Arc<str>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Select<'a> {
    /// Those of these that exist, in any order.
    Names(&'a [Arc<str>]),
    /// In the byte order of their names.
    Page { after: &'a str, limit: usize },
}

/// One compare-and-set. A batch names each record at most once.
#[derive(Clone, Debug)]
pub(crate) struct Write {
    pub(crate) name: Arc<str>,
    /// `None` expects that there is no record.
    pub(crate) expected: Option<Version>,
    /// `None` deletes the record, and needs an expected version.
    pub(crate) body: Option<Body>,
    /// Written, or rewritten, only if the record is.
    pub(crate) history: Vec<Row>,
}

#[derive(Clone, Debug)]
pub(crate) struct Body {
    pub(crate) head: Head,
    /// `None` keeps the stored one.
    pub(crate) spec: Option<Arc<str>>,
    pub(crate) state: Arc<str>,
}

/// A run in the history.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub(crate) id: RunId,
    pub(crate) finished: Option<Timestamp>,
    pub(crate) body: Arc<str>,
    /// `None` keeps the stored one.
    pub(crate) output: Option<Arc<[u8]>>,
}

/// The newest runs with an id below `before`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Page {
    pub(crate) job_key: Option<i64>,
    pub(crate) before: RunId,
    pub(crate) limit: usize,
}

/// An answer, and the store's clock at some moment of the call.
pub(crate) type Timed<T> = (Timestamp, T);

#[async_trait]
pub(crate) trait JobStore: Send + Sync {
    /// The records that wake at or before `until`, earliest first.
    async fn poll(
        &self,
        kind: Kind,
        until: Timestamp,
        limit: usize,
    ) -> Result<Timed<Vec<(Arc<str>, Head)>>>;

    async fn load(&self, kind: Kind, select: Select<'_>) -> Result<Timed<Vec<Stored>>>;

    /// Says of each write whether it was applied, durably. `false` is also the
    /// answer for a record that is being written by another, and for a write
    /// that an earlier sending applied.
    async fn commit(&self, kind: Kind, writes: &[Write]) -> Result<Vec<bool>>;

    /// Each run's job and body.
    async fn history(&self, page: Page) -> Result<Vec<(Arc<str>, Arc<str>)>>;

    async fn output(&self, run: RunId) -> Result<Option<Vec<u8>>>;

    /// Deletes up to `limit` runs that finished before `before`, and says how many.
    async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize>;
}

/// A claim on a lock for `ttl` from now. The owner is unique to one acquisition.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub(crate) name: Arc<str>,
    pub(crate) owner: Arc<str>,
    pub(crate) ttl: Duration,
}

/// A lock that is held.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Holder {
    pub(crate) name: Arc<str>,
    pub(crate) owner: Arc<str>,
    pub(crate) token: u64,
    /// The same in every listing until the lock is renewed: the reaper relies on it.
    pub(crate) expires: Timestamp,
}

#[async_trait]
pub(crate) trait LockStore: Send + Sync {
    /// Takes the lock if it is free, expired or already this owner's, and
    /// returns its token: above the last one and not below the store's
    /// microseconds, unless this owner already had one.
    async fn acquire(&self, claim: &Claim) -> Result<Option<u64>>;

    /// Extends each lock that is still its owner's. One that has expired but
    /// was not taken may be extended, so that a step of the clock costs no lease.
    async fn renew(&self, claims: &[Claim]) -> Result<Vec<bool>>;

    /// Gives up each lock that is still its owner's. It stays taken for the
    /// claim's `ttl`, and can no longer be renewed.
    async fn release(&self, claims: &[Claim]) -> Result<()>;

    /// The unexpired locks whose names start with `prefix`, in byte order.
    async fn list(&self, prefix: &str) -> Result<Vec<Holder>>;

    /// Forgets up to `limit` locks that expired before `before`, and says how many.
    async fn forget(&self, before: Timestamp, limit: usize) -> Result<usize>;
}
