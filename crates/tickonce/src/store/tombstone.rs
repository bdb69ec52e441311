//! What stands in a deleted job's place for a while.
//!
//! A creation expects that there is no record. Were there none again, a copy of
//! it that the network had held up would bring the job back, with its firings.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Body, Flags, Head, Kind, Select, Store, Stored, Timed, Version, Write, codec, line};
use crate::Result;
use crate::job::{CLOSE_AHEAD, Record, Sealed, earlier, later, task};
use crate::limits::PAGE;

/// Longer than TCP goes on sending for a connection that was given up.
const LIFE: Duration = Duration::from_secs(300);
/// How long after its end a task's is kept by a node that cannot tell how much time has passed.
const IN_DOUBT: Duration = Duration::from_secs(30 * 86_400);
const NOTHING: &str = "null";

/// A task's keeps the ids of its last `additions`. There can be millions, so no poll shows it.
fn body(name: &str, additions: &[u64], version: Version, now: Timestamp) -> Body {
    let (end, is_task) = (later(now, LIFE), task::is_task(name));
    Body {
        head: Head {
            version,
            wake: (!is_task).then_some(end),
            route: 0,
            flags: Flags::Tombstone,
        },
        spec: Some(NOTHING.into()),
        state: match is_task {
            true => codec::encode(&additions).into(),
            false => NOTHING.into(),
        },
        position: is_task.then(|| line::position_of_tombstone(name, end)),
    }
}

/// The time by which tasks' tombstones have ended, for a node that has `watched` the store's clock make no step ahead.
pub(crate) fn ended_by(now: Timestamp, watched: Duration) -> Timestamp {
    match watched >= LIFE {
        true => now,
        false => earlier(now, IN_DOUBT),
    }
}

impl Head {
    pub(crate) fn is_tombstone(&self) -> bool {
        self.flags.contains(Flags::Tombstone)
    }
}

impl Stored {
    pub(crate) fn is_tombstone(&self) -> bool {
        &*self.spec == NOTHING
    }

    /// Of a task's tombstone.
    pub(crate) fn last_additions(&self) -> Vec<u64> {
        codec::decode(&self.state).unwrap_or_default()
    }
}

impl Store {
    /// The write that stores `change` in the place of version `expected`, which
    /// is `old`'s or a tombstone's, and the version that it leaves.
    pub(crate) fn write(
        &self,
        (expected, old): (Option<Version>, Option<&Record>),
        change: &Sealed,
        now: Timestamp,
    ) -> (Write, Option<Version>) {
        let version = self.new_version();
        let mut write = codec::write((expected, old), change, version);
        if change.record.is_deleted() {
            self.note_deletion(&change.record, now);
            write.body = self.tombstone((&write.name, change.record.additions()), || version, now);
        }
        let left = write.body.as_ref().map(|_| version);
        (write, left)
    }

    /// The write that deletes a job whose record cannot be read.
    pub(crate) fn removal(&self, stored: &Stored, now: Timestamp) -> Write {
        let body = self.tombstone((&stored.name, &[]), || self.new_version(), now);
        Write::plain(stored.name.clone(), Some(stored.version), body)
    }

    /// The write that leaves a tombstone where there is no record. `expected` is that of an earlier one.
    pub(crate) fn absence(
        &self,
        name: Arc<str>,
        expected: Option<Version>,
        now: Timestamp,
    ) -> Write {
        let body = body(&name, &[], self.new_version(), now);
        Write::plain(name, expected, Some(body))
    }

    /// None is needed where no write can arrive late.
    fn tombstone(
        &self,
        (name, additions): (&str, &[u64]),
        version: impl FnOnce() -> Version,
        now: Timestamp,
    ) -> Option<Body> {
        (!self.capabilities().is_immediate).then(|| body(name, additions, version(), now))
    }

    /// A job can be deleted and made again before the clock has moved, if that is a paused one.
    fn note_deletion(&self, record: &Record, now: Timestamp) {
        let mut last = crate::locked(&self.shared.last_deleted_id);
        // One that a step back has left far ahead would hide all later ones.
        let near = |id: &i64| *id - now.as_microsecond() < CLOSE_AHEAD;
        let ids = [*last, record.last_id(), record.sequence()];
        *last = ids.into_iter().filter(near).max().unwrap_or(0);
    }

    /// An id that is not below any sequence or token of a job that was deleted through this store.
    ///
    /// After a step back, several nodes can have the same one ahead of the clock. Each adds
    /// a number made of `now`, so that the jobs which they create do not count from the same one.
    pub(crate) fn last_deleted_id(&self, now: Timestamp) -> i64 {
        let spread = match self.capabilities().is_private {
            true => 0,
            // A prime, so that it varies on a clock that counts only milliseconds too.
            false => now.as_microsecond().rem_euclid(997),
        };
        *crate::locked(&self.shared.last_deleted_id) + spread
    }

    /// Those of these jobs that exist, in any order.
    pub(crate) async fn load_jobs(&self, names: &[Arc<str>]) -> Result<Timed<Vec<Stored>>> {
        let load = self.jobs().load(Kind::Job, Select::Names(names));
        let (now, mut stored) = self.call(load).await?;
        stored.retain(|stored| !stored.is_tombstone());
        Ok((now, stored))
    }

    /// Deletes up to `limit` tombstones of tasks whose life has ended by `now`, and says how many it found.
    pub(crate) async fn clear_task_tombstones(
        &self,
        now: Timestamp,
        limit: usize,
    ) -> Result<usize> {
        let over = self.scan(line::tombstones(now), limit).await?;
        let over = Vec::from_iter(over.into_iter().map(|one| (one.name, one.version)));
        self.clear_tombstones(&over).await.map(|()| over.len())
    }

    pub(crate) async fn clear_tombstones(&self, found: &[(Arc<str>, Version)]) -> Result<()> {
        let deletion = |(name, version): &(Arc<str>, Version)| {
            Write::plain(name.clone(), Some(*version), None)
        };
        for found in found.chunks(PAGE) {
            let writes: Vec<Write> = found.iter().map(deletion).collect();
            self.call(self.jobs().commit(Kind::Job, &writes)).await?;
        }
        Ok(())
    }
}
