//! What a backend must do. It moves bytes and holds no policy.
//!
//! Every call may be sent twice, and may take effect after it has failed.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use jiff::Timestamp;

use super::migration::Migration;
use super::{
    Bucket, Buckets, ChunkStore, Flags, InLine, Inbox, InboxRow, Mark, Marks, Stretch, Text,
};
use crate::job::{ALWAYS, Route};
use crate::{Result, RunId};

/// Random, so that none is reused even if a record is deleted or a write is lost.
pub(crate) type Version = i64;

/// The families of records. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Job = 1,
    Node = 2,
    Subscriber = 3,
    Document = 4,
}

/// What a poll shows of a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Head {
    pub(crate) version: Version,
    /// Polls show the record from this time on; never if `None`.
    pub(crate) wake: Option<Timestamp>,
    pub(crate) route: Route,
    pub(crate) flags: Flags,
}

impl Head {
    /// Whether every poll shows the record, whatever is due.
    pub(crate) fn is_always_awake(&self) -> bool {
        self.wake == Some(ALWAYS)
    }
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

impl Write {
    /// One that adds nothing to the history.
    pub(crate) fn plain(name: Arc<str>, expected: Option<Version>, body: Option<Body>) -> Self {
        Self {
            name,
            expected,
            body,
            history: Vec::new(),
        }
    }

    /// About how many bytes it has.
    pub(crate) fn size(&self) -> usize {
        let body = (self.body.iter())
            .map(|body| body.state.weight() + body.spec.as_deref().map_or(0, str::len));
        let rows = self
            .history
            .iter()
            .map(|row| row.body.weight() + row.output.as_deref().map_or(0, <[u8]>::len));
        body.chain(rows).sum()
    }

    /// Where the record will be, unless it is deleted.
    #[cfg(any(feature = "_sql", feature = "redis"))]
    pub(super) fn bucket(&self) -> Option<Bucket> {
        Some(Bucket::of(&self.name, &self.body.as_ref()?.head))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Body {
    pub(crate) head: Head,
    /// `None` keeps the stored one.
    pub(crate) spec: Option<Arc<str>>,
    pub(crate) state: Text,
    /// Where scans find it. Only a task has one.
    pub(crate) position: Option<Arc<str>>,
}

impl Body {
    /// For a record that is not a job, and so has no route and no flags.
    pub(crate) fn plain(
        version: Version,
        wake: Option<Timestamp>,
        spec: Arc<str>,
        state: Arc<str>,
    ) -> Self {
        Self {
            head: Head {
                version,
                wake,
                route: 0,
                flags: Flags::default(),
            },
            spec: Some(spec),
            state: state.into(),
            position: None,
        }
    }
}

/// A run in the history.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub(crate) id: RunId,
    /// The job that it is stored under, if that is not the one that is written.
    pub(crate) former_job: Option<Arc<str>>,
    pub(crate) finished: Option<Timestamp>,
    pub(crate) marks: Marks,
    pub(crate) body: Text,
    /// All of it, if it is not in chunks. `None` keeps the stored one.
    pub(crate) output: Option<Arc<[u8]>>,
}

impl Row {
    /// The name in the history of a row of `write`.
    pub(super) fn job<'a>(&'a self, write: &'a Write) -> &'a Arc<str> {
        self.former_job.as_ref().unwrap_or(&write.name)
    }
}

/// A row of the history as it is stored: its id, job, body and output.
pub(crate) type WholeRow = (RunId, Arc<str>, Arc<str>, Vec<u8>);

/// The runs that one index has together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Among {
    All,
    /// By the key of its name.
    Job(i64),
    Marked(Mark),
}

/// The newest runs with an id below `before`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Page {
    pub(crate) among: Among,
    pub(crate) before: RunId,
    pub(crate) limit: usize,
}

/// What one node asks to see of the jobs. Its cost does not grow with other nodes' shares.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    /// Of the jobs in these buckets, it sees the earliest `limit` that wake at or before `until`.
    pub(crate) buckets: Buckets,
    pub(crate) until: Timestamp,
    pub(crate) limit: usize,
    /// Of the jobs in other buckets that are neither [busy](Flags::Busy) nor always awake,
    /// it sees the earliest `overdue_limit` that wake at or before `overdue`.
    pub(crate) overdue: Timestamp,
    pub(crate) overdue_limit: usize,
}

impl Share {
    /// Picks from all the jobs that wake by `until`, the earliest first.
    pub(crate) fn pick(&self, heads: Vec<(Arc<str>, Head)>) -> Due {
        let is_own = |(name, head): &(Arc<str>, Head)| self.buckets.has(Bucket::of(name, head));
        let (mut own, mut overdue): (Vec<_>, Vec<_>) = heads.into_iter().partition(is_own);
        overdue.retain(|(_, head)| {
            !head.flags.contains(Flags::Busy)
                && !head.is_always_awake()
                && head.wake <= Some(self.overdue)
        });
        own.truncate(self.limit);
        overdue.truncate(self.overdue_limit);
        Due { own, overdue }
    }

    /// Like [`pick`](Self::pick), from any heads that include the share, in any order.
    #[cfg(any(feature = "_sql", feature = "redis"))]
    pub(super) fn pick_among(&self, mut heads: Vec<(Arc<str>, Head)>) -> Due {
        heads.retain(|(_, head)| head.wake <= Some(self.until));
        heads.sort_by_key(|(_, head)| head.wake);
        self.pick(heads)
    }
}

/// The two lists of a [`Share`], each with the earliest first.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Due {
    pub(crate) own: Vec<(Arc<str>, Head)>,
    pub(crate) overdue: Vec<(Arc<str>, Head)>,
}

/// Word of a change, for nodes that would otherwise learn of it at their next poll.
/// It is only a hint: it may be lost, repeated, late or false.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Announcement {
    /// A job's record has been written, and was given this head.
    Job(Arc<str>, Head),
    /// Something else has changed, or announcements have been missed.
    Poll,
}

/// All jobs and tasks as they stood at one moment, however they change while it is read.
/// The store keeps their old states for it meanwhile, so it must be read without delay.
#[cfg_attr(not(feature = "backup"), allow(dead_code))]
pub(crate) struct Snapshot<'a> {
    pub(crate) time: Timestamp,
    /// The rows that were waiting in the inbox.
    pub(crate) inbox: Vec<InboxRow>,
    /// The records, a page at a time. A page may be empty.
    pub(crate) pages: BoxStream<'a, Result<Vec<Stored>>>,
}

#[cfg(feature = "_remote")]
#[allow(dead_code, reason = "a store of locks has no snapshots")]
pub(super) fn snapshot_in_use() -> crate::Error {
    crate::Error::unavailable("another backup is being taken; try again in a minute")
}

/// An answer, and the store's clock at some moment of the call.
pub(crate) type Timed<T> = (Timestamp, T);

/// The most jobs in one `prune_jobs`. MariaDB turns a list of 1,000 into a join, which reads all their runs.
pub(crate) const PRUNED_JOBS: usize = 500;

#[async_trait]
pub(crate) trait JobStore: Send + Sync {
    /// The records that wake at or before `until`, earliest first.
    async fn poll(
        &self,
        kind: Kind,
        until: Timestamp,
        limit: usize,
    ) -> Result<Timed<Vec<(Arc<str>, Head)>>>;

    /// A node's share of the jobs that are due.
    async fn due(&self, share: Share) -> Result<Timed<Due>> {
        let (now, heads) = self.poll(Kind::Job, share.until, i32::MAX as usize).await?;
        Ok((now, share.pick(heads)))
    }

    /// For each stretch, up to that many of its records, in the order of their positions.
    async fn scan(&self, stretches: &[(Stretch, usize)]) -> Result<Vec<Vec<InLine>>>;

    /// How many records are in the stretch, or `most` if there are more.
    async fn count(&self, stretch: &Stretch, most: usize) -> Result<usize>;

    async fn inbox(&self) -> Result<Option<&dyn Inbox>> {
        Ok(None)
    }

    /// Tells the namespace's listeners, if the store can. It is no part of any commit.
    async fn announce(&self, _announcements: &[Announcement]) -> Result<()> {
        Ok(())
    }

    /// Passes announcements to `heard`, connecting again whenever it must, until it is
    /// dropped. It ends at once, or as soon as it finds out, where none can be heard.
    async fn listen(&self, _heard: &(dyn Fn(Announcement) + Send + Sync)) {}

    /// What its other calls wait for, if the store can be of an earlier format.
    fn migration(&self) -> Option<&Migration> {
        None
    }

    /// The records whose names come after `after`, in byte order.
    async fn heads(&self, kind: Kind, after: &str, limit: usize) -> Result<Vec<(Arc<str>, Head)>>;

    async fn load(&self, kind: Kind, select: Select<'_>) -> Result<Timed<Vec<Stored>>>;

    /// Its pages have up to `page` records.
    #[cfg_attr(not(feature = "backup"), allow(dead_code))]
    async fn snapshot(&self, page: usize) -> Result<Snapshot<'_>>;

    /// Says of each write whether it was applied, durably. `false` is also the
    /// answer for a record that is being written by another, and for a write
    /// that an earlier sending applied.
    async fn commit(&self, kind: Kind, writes: &[Write]) -> Result<Vec<bool>>;

    /// Each run's job and body.
    async fn history(&self, page: Page) -> Result<Vec<(Arc<str>, Arc<str>)>>;

    /// The sequence and body of one job's first `limit` runs after `run`, the oldest first.
    async fn runs_after(&self, run: RunId, limit: usize) -> Result<Vec<(i64, Arc<str>)>>;

    /// What the run's row has of its output.
    async fn output(&self, run: RunId) -> Result<Option<Vec<u8>>>;

    /// The newest `limit` rows with an id below `before`.
    #[cfg_attr(not(feature = "backup"), allow(dead_code))]
    async fn whole_rows(&self, before: RunId, limit: usize) -> Result<Vec<WholeRow>>;

    async fn chunk_store(&self) -> Result<&dyn ChunkStore>;

    /// Deletes up to `limit` runs, of jobs or tasks and with their chunks, that finished before `before`, and says how many.
    async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize>;

    /// Like `prune`, but only the runs of 1 to [`PRUNED_JOBS`] jobs. Its cost
    /// does not grow with other jobs' runs, or with the runs that began later.
    async fn prune_jobs(&self, job_keys: &[i64], before: Timestamp, limit: usize) -> Result<usize>;
}

// The families of native locks, as their stored names start.
/// Those that users name.
pub(crate) const USER_LOCKS: &str = "lock/";
/// The places of cluster-wide lanes.
pub(crate) const LANE_PLACES: &str = "lane/";
/// The places under limits on runs at once.
pub(crate) const LIMITS: &str = "limit/";
/// The rounds of starts under limits on rates.
pub(crate) const RATES: &str = "rate/";
/// Nodes' sessions.
pub(crate) const SESSIONS: &str = "node/";
/// The right to watch for an alert.
#[cfg(feature = "alerts")]
pub(crate) const ALERT_WATCHES: &str = "alert/";
/// Jobs' firings, on a store that holds locks only.
pub(crate) const FIRINGS: &str = "job/";

/// Stands between a lock's name and the number of its slot, if it has a limit.
/// No user's name holds a control character, so no slot is another lock.
pub(crate) const SLOT: char = '\u{1f}';

pub(crate) fn first_slot(stored: &str) -> &str {
    stored.split_once(SLOT).map_or(stored, |(first, _)| first)
}

/// A free lock's row keeps its token growing through a step of the clock this large.
pub(crate) const LOCK_MEMORY: Duration = Duration::from_secs(86_400);

/// A claim on a lock for `ttl` from now.
///
/// In the native layout a name starts with its family, such as [`SESSIONS`],
/// is up to 255 bytes long, and may hold the control character U+001F.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub(crate) name: Arc<str>,
    /// Unique to one acquisition: up to 128 bytes of ASCII. Owners sort, as
    /// bytes, by when they began to ask.
    pub(crate) owner: Arc<str>,
    /// A store with coarser time rounds it up.
    pub(crate) ttl: Duration,
}

/// What an acquire asks for besides the lock.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ask {
    /// If the lock is refused, be its waiter for this long. Each lock
    /// remembers one waiter: the one whose owner sorts first.
    pub(crate) wait: Option<Duration>,
    /// It must be above the lock's stored mark, and a grant stores it for good.
    /// Only a store that holds no jobs is given one.
    pub(crate) mark: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Grant {
    Token(u64),
    Busy,
    /// The stored mark, which is not below the one asked for.
    Marked(i64),
    /// A restart may have lost the lock, which nobody is given for this much longer.
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    Withheld(Duration),
}

/// A lock that is held, perhaps by another program.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Holder {
    pub(crate) name: Arc<str>,
    /// Empty for a lock that has been released but is still taken, or where
    /// the layout records none.
    pub(crate) owner: Arc<str>,
    pub(crate) token: Option<u64>,
    /// `None` for a foreign lock that never expires. On a store that holds
    /// jobs it is the same in every listing until the lock is renewed: the
    /// reaper relies on it.
    pub(crate) expires: Option<Timestamp>,
}

#[async_trait]
pub(crate) trait LockStore: Send + Sync {
    /// Refuses a name or a ttl that the store cannot honour, with the reason.
    fn check(&self, _name: &str, _ttl: Duration) -> Result<()> {
        Ok(())
    }

    /// In one atomic step, the first of these that applies:
    ///
    /// 1. The lock is already this owner's: it keeps its token, and lasts at least the ttl from now.
    /// 2. The mark is not above the stored one: `Marked`.
    /// 3. An unexpired waiter sorts before this owner: `Busy`.
    /// 4. The lock is taken: `Busy`, and this owner becomes the waiter if it asks to.
    /// 5. The lock is granted, and this owner is no longer its waiter. The
    ///    token is above every earlier one of the lock, even if it was forgotten.
    ///
    /// ShedLock's layout has no waiters and no marks.
    async fn acquire(&self, claim: &Claim, ask: Ask) -> Result<Grant>;

    /// Forgets the lock's waiter, if it is the claim's owner.
    async fn leave(&self, claim: &Claim) -> Result<()>;

    /// Sets a new expiry on each lock that is still its owner's. A native one
    /// that has expired but was not taken may be renewed, so that a step of
    /// the clock costs no lease. A batch has up to 1,000 different names.
    async fn renew(&self, claims: &[Claim]) -> Result<Vec<bool>>;

    /// Like `renew`, but passes over a lock that another transaction is holding
    /// up, so `false` only says to ask `renew`. A store in which nothing can
    /// hold up one lock alone does nothing, and gives `None`.
    async fn renew_at_once(&self, _claims: &[Claim]) -> Result<Option<Vec<bool>>> {
        Ok(None)
    }

    /// For a store that can lose locks at a restart: told when a connection has broken.
    fn breaks(&self) -> Option<&tokio::sync::Notify> {
        None
    }

    /// Gives up each lock that is still its owner's. It stays taken for the
    /// claim's `ttl`, and can no longer be renewed. A name may come twice, with
    /// different owners.
    async fn release(&self, claims: &[Claim]) -> Result<()>;

    /// Each lock's stored mark, for up to 100 names. A store that holds jobs is given none.
    async fn marks(&self, names: &[Arc<str>]) -> Result<Vec<Option<i64>>> {
        Ok(vec![None; names.len()])
    }

    /// Frees a lock whoever holds it, keeping its mark. Says whether it was taken.
    async fn clear(&self, name: &str) -> Result<bool>;

    /// The taken locks whose names start with `prefix`, in byte order. Every
    /// node of a store that holds jobs lists [`SESSIONS`] twice a second.
    async fn list(&self, prefix: &str) -> Result<Timed<Vec<Holder>>>;

    /// Deletes what is left of up to `limit` native locks that expired before
    /// `before`, and says how many. A store in which nothing is left does nothing.
    async fn forget(&self, _before: Timestamp, _limit: usize) -> Result<usize> {
        Ok(0)
    }
}
