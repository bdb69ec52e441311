//! Taking a lock: decide from what was seen, and write if that still stands.

use std::time::Duration;

use jiff::Timestamp;

use super::api::{Entry, LeaseId, below, delete, get, put, unchanged};
use super::gateway::Connection;
use super::keys::{read_mark, write_mark};
use super::locks::Table;
use crate::store::{Ask, Claim, Grant};
use crate::{Result, locked};

/// One call of `acquire`.
struct Asking<'a> {
    table: &'a Table,
    etcd: &'a Connection,
    claim: &'a Claim,
    lock: String,
    waiter: Option<String>,
    mark: Option<(String, i64)>,
    /// Granted for the lock, and as yet without a key.
    spare: Option<LeaseId>,
}

#[derive(Default)]
struct Seen {
    lock: Option<Entry>,
    waiter: Option<Entry>,
    mark: Option<Entry>,
}

impl Seen {
    /// In the order of [`Asking::keys`].
    fn new(entries: impl IntoIterator<Item = Option<Entry>>) -> Self {
        let mut entries = entries.into_iter();
        let [lock, waiter, mark] = std::array::from_fn(|_| entries.next().flatten());
        Self { lock, waiter, mark }
    }
}

impl Table {
    pub(super) async fn acquire(
        &self,
        etcd: &Connection,
        claim: &Claim,
        ask: Ask,
    ) -> Result<Grant> {
        let mut asking = Asking {
            table: self,
            etcd,
            claim,
            lock: self.keys.lock(&claim.name),
            waiter: self.keys.waiter(&claim.name),
            mark: self.keys.mark(&claim.name).zip(ask.mark),
            spare: None,
        };
        let grant = asking.settle(ask.wait).await?;
        if !matches!(grant, Grant::Token(_)) {
            locked(&self.memo).refused(claim);
        }
        if let Some(spare) = asking.spare {
            etcd.discard(spare).await;
        }
        Ok(grant)
    }
}

impl Asking<'_> {
    /// Each further turn follows a write by another, so somebody always gets on.
    async fn settle(&mut self, wait: Option<Duration>) -> Result<Grant> {
        // A lock is taken to be free, unless it was not last time: then looking
        // first spares etcd a lease for each of a waiter's polls.
        let is_contended = locked(&self.table.memo).is_contended(self.claim);
        let mut seen = match is_contended {
            true => self.look().await?,
            false => match self.take(None).await? {
                Ok(grant) => return Ok(grant),
                Err(seen) => seen,
            },
        };
        loop {
            if let Some(lock) = &seen.lock
                && self.table.is_owner(self.claim, lock)
            {
                if self.table.relet(self.etcd, self.claim, lock).await? {
                    return Ok(Grant::Token(lock.create_revision as u64));
                }
            } else if let Some(((key, asked), stored)) = self.mark.as_ref().zip(seen.mark.as_ref())
                && let stored = read_mark(key, &stored.value)?
                && *asked <= stored
            {
                return Ok(Grant::Marked(stored));
            } else if let Some(waiter) = &seen.waiter
                && *waiter.value < *self.claim.owner.as_bytes()
            {
                return Ok(Grant::Busy);
            } else if seen.lock.is_none() {
                seen = match self.take(Some(&seen)).await? {
                    Ok(grant) => return Ok(grant),
                    Err(seen) => seen,
                };
                continue;
            } else {
                match self.waiter.as_ref().zip(wait) {
                    Some((key, wait)) if !self.stand(key, wait, &seen).await? => {}
                    _ => return Ok(Grant::Busy),
                }
            }
            seen = self.look().await?;
        }
    }

    fn keys(&self) -> Vec<String> {
        let mark = self.mark.as_ref().map(|(key, _)| key);
        let keys = [Some(&self.lock), self.waiter.as_ref(), mark];
        keys.into_iter().flatten().cloned().collect()
    }

    async fn look(&self) -> Result<Seen> {
        self.etcd.read(&self.keys()).await.map(Seen::new)
    }

    /// Takes the lock if all is as `seen`, or else gives what is there. With
    /// nothing seen, it expects no waiter and a lower mark.
    async fn take(&mut self, seen: Option<&Seen>) -> Result<Result<Grant, Seen>> {
        let Self {
            table, etcd, claim, ..
        } = *self;
        let lease = match self.spare {
            Some(lease) => lease,
            None => *self.spare.insert(table.grant(etcd, claim.ttl).await?),
        };
        let value = table.keys.value(&claim.owner, Timestamp::now());
        let mut conditions = vec![unchanged(&self.lock, None)];
        let mut writes = vec![put(&self.lock, &value, lease)];
        if let Some(key) = &self.waiter {
            let waiter = seen.and_then(|seen| seen.waiter.as_ref());
            conditions.push(unchanged(key, waiter));
            if waiter.is_some_and(|waiter| waiter.value == claim.owner.as_bytes()) {
                writes.push(delete(key));
            }
        }
        if let Some((key, mark)) = &self.mark {
            let mark = write_mark(*mark);
            conditions.push(match seen {
                Some(seen) => unchanged(key, seen.mark.as_ref()),
                None => below(key, &mark),
            });
            writes.push(put(key, &mark, 0));
        }
        let reads = Vec::from_iter(self.keys().iter().map(|key| get(key)));
        let outcome = etcd.transact(&conditions, &writes, &reads).await?;
        if !outcome.succeeded {
            return Ok(Err(Seen::new(outcome.entries())));
        }
        self.spare = None;
        locked(&table.memo).granted(claim, lease);
        Ok(Ok(Grant::Token(outcome.revision() as u64)))
    }

    /// Becomes or stays the waiter. False if what was seen has changed.
    async fn stand(&self, key: &str, wait: Duration, seen: &Seen) -> Result<bool> {
        let (etcd, owner) = (self.etcd, self.claim.owner.as_bytes());
        if let Some(waiter) = seen.waiter.as_ref().filter(|waiter| waiter.value == owner)
            && etcd.keep_alive(vec![waiter.lease]).await?[&waiter.lease] == self.table.seconds(wait)
        {
            return Ok(true);
        }
        let lease = self.table.grant(etcd, wait).await?;
        let conditions = [
            unchanged(&self.lock, seen.lock.as_ref()),
            unchanged(key, seen.waiter.as_ref()),
        ];
        let writes = [put(key, owner, lease)];
        let stands = etcd.transact(&conditions, &writes, &[]).await?.succeeded;
        if !stands {
            etcd.discard(lease).await;
        }
        Ok(stands)
    }
}
