use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::watch;

use super::Clock;
use crate::job::later;
use crate::store::{Claim, Holder, LockStore};
use crate::{Result, locked};

pub(super) struct Locks {
    clock: Clock,
    writes: watch::Sender<u64>,
    table: Mutex<BTreeMap<Arc<str>, Holder>>,
}

impl Locks {
    pub(super) fn new(clock: Clock, writes: watch::Sender<u64>) -> Self {
        Self {
            clock,
            writes,
            table: Mutex::default(),
        }
    }

    /// Sets the expiry of each lock that is still its claimant's, and edits it.
    fn extend(&self, claims: &[Claim], edit: impl Fn(&mut Holder)) -> Vec<bool> {
        let mut table = locked(&self.table);
        let now = (self.clock)();
        let extend = |claim: &Claim| match table.get_mut(&claim.name) {
            Some(holder) if holder.owner == claim.owner => {
                holder.expires = later(now, claim.ttl);
                edit(holder);
                true
            }
            _ => false,
        };
        claims.iter().map(extend).collect()
    }
}

#[async_trait]
impl LockStore for Locks {
    async fn acquire(&self, claim: &Claim) -> Result<Option<u64>> {
        let mut table = locked(&self.table);
        let now = (self.clock)();
        let floor = now.as_microsecond().max(1) as u64;
        let token = match table.get(&claim.name) {
            Some(holder) if holder.owner == claim.owner => holder.token,
            Some(holder) if holder.expires > now => return Ok(None),
            Some(holder) => floor.max(holder.token + 1),
            None => floor,
        };
        let holder = Holder {
            name: claim.name.clone(),
            owner: claim.owner.clone(),
            token,
            expires: later(now, claim.ttl),
        };
        table.insert(claim.name.clone(), holder);
        Ok(Some(token))
    }

    async fn renew(&self, claims: &[Claim]) -> Result<Vec<bool>> {
        Ok(self.extend(claims, |_| {}))
    }

    async fn release(&self, claims: &[Claim]) -> Result<()> {
        self.extend(claims, |holder| holder.owner = Arc::default());
        self.writes.send_modify(|count| *count += 1);
        Ok(())
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        let now = (self.clock)();
        Ok(locked(&self.table)
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded))
            .take_while(|(name, _)| name.starts_with(prefix))
            .filter(|(_, holder)| holder.expires > now)
            .map(|(_, holder)| holder.clone())
            .collect())
    }

    async fn forget(&self, before: Timestamp, limit: usize) -> Result<usize> {
        let mut table = locked(&self.table);
        let old = table.extract_if(.., |_, holder| holder.expires < before);
        Ok(old.take(limit).count())
    }
}
