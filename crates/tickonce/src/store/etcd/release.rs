//! Giving locks up, at once or after a hold.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::time::Instant;

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};

use super::SPARE_TIME;
use super::api::{LeaseId, delete, holds, put};
use super::gateway::Connection;
use super::locks::Table;
use crate::store::Claim;
use crate::{Result, locked};

/// A lease whose revocation is all that a release needs, unless a lock moves meanwhile.
#[derive(Clone, Copy)]
pub(super) struct Shortcut {
    lease: LeaseId,
    moves: u64,
}

impl Table {
    /// Forgets the claims' leases. There is a shortcut for one lock without a hold.
    pub(super) fn forget(&self, claims: &[Claim]) -> Option<Shortcut> {
        let mut memo = locked(&self.memo);
        let leases = Vec::from_iter(claims.iter().map(|claim| memo.take_lease(claim)));
        let moves = memo.moves;
        match (claims, &leases[..]) {
            ([claim], &[Some(lease)]) if claim.ttl.is_zero() => Some(Shortcut { lease, moves }),
            _ => None,
        }
    }

    pub(super) async fn release(
        &self,
        etcd: &Connection,
        claims: &[Claim],
        shortcut: Option<Shortcut>,
    ) -> Result<()> {
        // A successor is on another lease, so this cannot hurt it.
        if let Some(Shortcut { lease, moves }) = shortcut
            && etcd.revoke(lease).await?
            && locked(&self.memo).moves == moves
        {
            return Ok(());
        }

        let mut owned = self.owned(etcd, claims).await?;
        let mut names = FxHashSet::default();
        owned.retain(|(place, _)| names.insert(&claims[*place].name));
        // Holds are never kept alive, so those of one length can share a lease.
        let (mut hold_leases, mut writes) = (FxHashMap::default(), Vec::new());
        for (place, lock) in &owned {
            let Claim { name, ttl, .. } = &claims[*place];
            let key = self.keys.lock(name);
            let write = if ttl.is_zero() {
                delete(&key)
            } else {
                let lease = match hold_leases.entry(self.seconds(*ttl)) {
                    Occupied(lease) => *lease.get(),
                    Vacant(none) => *none.insert(self.grant(etcd, *ttl).await?),
                };
                put(&key, &self.keys.value("", Timestamp::now()), lease)
            };
            writes.push((holds(&key, &lock.value), write));
        }
        etcd.write_each(&writes).await?;

        let began = Instant::now();
        for (_, lock) in &owned {
            if began.elapsed() >= SPARE_TIME {
                break;
            }
            etcd.discard(lock.lease).await;
        }
        Ok(())
    }
}
