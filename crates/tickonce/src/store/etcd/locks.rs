//! The `LockStore`, and its calls that need no file of their own.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde_json::json;

use super::CONNECTIONS;
use super::api::{Entry, LeaseId, delete, encode, holds};
use super::gateway::Connection;
use super::keys::{Keys, read_mark};
use super::memo::Memo;
use crate::job::later;
use crate::store::pool::Pool;
use crate::store::{Ask, Claim, Grant, Holder, LockStore, Timed};
use crate::{Error, Result, locked};

/// etcd silently lengthens a shorter lease, and refuses a longer one.
const SHORTEST: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(9_000_000_000);

/// A listing of fewer locks than this stays on one connection.
const SHARE: usize = 100;

pub(super) struct Locks {
    table: Arc<Table>,
    pool: Arc<Pool<Connection>>,
}

/// The locks of one layout, on whichever connection.
pub(super) struct Table {
    pub(super) keys: Keys,
    pub(super) memo: Mutex<Memo>,
}

impl Table {
    pub(super) fn new(keys: Keys) -> Self {
        let memo = Mutex::default();
        Self { keys, memo }
    }

    /// The length of the lease that `ttl` gets.
    pub(super) fn seconds(&self, ttl: Duration) -> i64 {
        let seconds = (ttl.clamp(SHORTEST, LONGEST).as_nanos()).div_ceil(1_000_000_000);
        (seconds as i64).max(locked(&self.memo).shortest)
    }

    pub(super) async fn grant(&self, etcd: &Connection, ttl: Duration) -> Result<LeaseId> {
        let seconds = self.seconds(ttl);
        let lease = etcd.grant(seconds).await?;
        if lease.seconds > seconds {
            locked(&self.memo).shortest = lease.seconds;
        }
        Ok(lease.id)
    }

    pub(super) fn is_owner(&self, claim: &Claim, lock: &Entry) -> bool {
        self.keys.owner(&lock.value) == Some(&claim.owner)
    }

    /// The locks that are still their claims', each with its claim's place.
    pub(super) async fn owned(
        &self,
        etcd: &Connection,
        claims: &[Claim],
    ) -> Result<Vec<(usize, Entry)>> {
        let keys = Vec::from_iter(claims.iter().map(|claim| self.keys.lock(&claim.name)));
        let locks = etcd.read(&keys).await?.into_iter().enumerate();
        let locks = locks.filter_map(|(place, lock)| Some((place, lock?)));
        let owned = locks.filter(|(place, lock)| self.is_owner(&claims[*place], lock));
        Ok(owned.collect())
    }

    /// Those of `locks` that are still there, each with the time that it has left.
    async fn holders(
        &self,
        etcd: &Connection,
        locks: &[Entry],
    ) -> Result<Vec<(Holder, Option<u64>)>> {
        let (root, mut holders) = (self.keys.lock("").len(), Vec::new());
        for listed in locks {
            let key = [String::from_utf8_lossy(&listed.key).into_owned()];
            let mut again;
            let mut current = Some(listed);
            while let Some(lock) = current {
                let left = match lock.lease {
                    0 => None,
                    lease => etcd.time_left(lease).await?,
                };
                if lock.lease != 0 && left.is_none() {
                    // It has gone, or is on another lease by now.
                    again = etcd.read(&key).await?.remove(0);
                    current = again.as_ref();
                    continue;
                }
                let ours = self.keys.owner(&lock.value).filter(|_| lock.lease != 0);
                let foreign = || String::from_utf8_lossy(&lock.value).into();
                let holder = Holder {
                    name: key[0][root..].into(),
                    owner: ours.map_or_else(foreign, Arc::from),
                    token: ours.map(|_| lock.create_revision as u64),
                    expires: None,
                };
                holders.push((holder, left));
                break;
            }
        }
        Ok(holders)
    }
}

impl Locks {
    pub(super) fn new(table: Arc<Table>, pool: Arc<Pool<Connection>>) -> Self {
        Self { table, pool }
    }
}

#[async_trait]
impl LockStore for Locks {
    fn check(&self, _name: &str, ttl: Duration) -> Result<()> {
        let fault = if ttl < SHORTEST {
            format!("no shorter than {SHORTEST:?}; raise the ttl, and at_most if it is set")
        } else if ttl > LONGEST {
            format!("no longer than {LONGEST:?}; lower the ttl")
        } else {
            return Ok(());
        };
        Err(Error::invalid(format_args!(
            "etcd cannot honour a ttl of {ttl:?}: its leases are {fault}"
        )))
    }

    async fn acquire(&self, claim: &Claim, ask: Ask) -> Result<Grant> {
        let input = (&*self.table, claim, ask);
        let call = self.pool.run(&input, |etcd, (table, claim, ask)| {
            Box::pin(table.acquire(etcd, claim, *ask))
        });
        call.await
    }

    async fn marks(&self, names: &[Arc<str>]) -> Result<Vec<Option<i64>>> {
        let keys = names.iter().map(|name| self.table.keys.mark(name));
        let Some(keys) = keys.collect::<Option<Vec<String>>>() else {
            return Ok(vec![None; names.len()]);
        };
        let call = self.pool.run(&keys, |etcd, keys| Box::pin(etcd.read(keys)));
        let marks = keys.iter().zip(call.await?);
        marks
            .map(|(key, entry)| entry.map(|entry| read_mark(key, &entry.value)).transpose())
            .collect()
    }

    async fn leave(&self, claim: &Claim) -> Result<()> {
        let Some(key) = self.table.keys.waiter(&claim.name) else {
            return Ok(());
        };
        let input = ([holds(&key, claim.owner.as_bytes())], [delete(&key)]);
        let call = self.pool.run(&input, |etcd, (ours, delete)| {
            Box::pin(etcd.transact(ours, delete, &[]))
        });
        call.await.map(drop)
    }

    async fn renew(&self, claims: &[Claim]) -> Result<Vec<bool>> {
        let input = (&*self.table, claims);
        let call = self.pool.run(&input, |etcd, (table, claims)| {
            Box::pin(table.renew(etcd, claims))
        });
        call.await
    }

    async fn release(&self, claims: &[Claim]) -> Result<()> {
        // Before connecting, so that a release that fails leaves nothing in memory.
        let shortcut = self.table.forget(claims);
        let input = (&*self.table, claims, shortcut);
        let call = self.pool.run(&input, |etcd, (table, claims, shortcut)| {
            Box::pin(table.release(etcd, claims, *shortcut))
        });
        call.await
    }

    /// The lease is left alone: other keys may hang on a hold's, or on a foreign one.
    async fn clear(&self, name: &str) -> Result<bool> {
        #[derive(serde::Deserialize)]
        struct Answer {
            deleted: Option<String>,
        }
        let request = json!({ "key": encode(self.table.keys.lock(name)) });
        let call = self.pool.run(&request, |etcd, request| {
            Box::pin(etcd.call::<Answer>("kv/deleterange", request))
        });
        Ok(call.await?.deleted.is_some_and(|count| count != "0"))
    }

    /// etcd tells no time, only what is left, so times are on this machine's clock.
    async fn list(&self, prefix: &str) -> Result<Timed<Vec<Holder>>> {
        let prefix = self.table.keys.lock(prefix);
        let scan = (self.pool).run(&*prefix, |etcd, prefix| Box::pin(etcd.scan(prefix)));
        let locks = scan.await?;
        // Each lease costs a request. Half the connections stay free for other calls.
        let shares = locks.chunks(locks.len().div_ceil(CONNECTIONS / 2).max(SHARE));
        let shares = Vec::from_iter(shares.map(|share| (&*self.table, share)));
        let mut calls = Vec::new();
        for share in &shares {
            calls.push(self.pool.run(share, |etcd, (table, locks)| {
                Box::pin(table.holders(etcd, locks))
            }));
        }
        let holders = try_join_all(calls).await?.into_iter().flatten();
        let now = Timestamp::now();
        let holders = holders.map(|(holder, left)| Holder {
            expires: left.map(|left| later(now, Duration::from_secs(left))),
            ..holder
        });
        Ok((now, holders.collect()))
    }
}
