//! Renewing: a keep-alive, and a new lease only for a new ttl.

use std::cmp::Reverse;
use std::time::Instant;

use super::SPARE_TIME;
use super::api::{Entry, get, put, unchanged};
use super::gateway::Connection;
use super::locks::Table;
use crate::store::Claim;
use crate::{Result, locked};

impl Table {
    pub(super) async fn renew(&self, etcd: &Connection, claims: &[Claim]) -> Result<Vec<bool>> {
        // A lease outlives a key that is deleted or overwritten, so the keys are read.
        // That also makes a deposed leader's keep-alive harmless: the read needs a
        // majority, and a leader elected after it restarts every lease.
        let mut owned = self.owned(etcd, claims).await?;
        owned.retain(|(_, lock)| lock.lease != 0);
        let leases = owned.iter().map(|(_, lock)| lock.lease).collect();
        let lengths = etcd.keep_alive(leases).await?;

        let (mut renewed, mut misfits) = (vec![false; claims.len()], Vec::new());
        for (place, lock) in owned {
            match (lengths[&lock.lease], self.seconds(claims[place].ttl)) {
                (..=0, _) => {}
                (length, asked) if length == asked => renewed[place] = true,
                (length, asked) => misfits.push((length - asked, place, lock)),
            }
        }

        // A lease that is too long is safe, and can wait for a later renewal.
        misfits.sort_by_key(|(excess, ..)| Reverse(*excess));
        let (began, mut places, mut rewrites) = (Instant::now(), Vec::new(), Vec::new());
        for (excess, place, lock) in misfits {
            if excess < 0 || began.elapsed() < SPARE_TIME {
                renewed[place] = self.relet(etcd, &claims[place], &lock).await?;
                continue;
            }
            // Rewritten as it is, so that no earlier move can still arrive and cut it short.
            let key = self.keys.lock(&claims[place].name);
            let rewrite = put(&key, &lock.value, lock.lease);
            rewrites.push((unchanged(&key, Some(&lock)), rewrite));
            places.push(place);
        }
        let mut doubts = Vec::new();
        for (place, kept) in places.into_iter().zip(etcd.write_each(&rewrites).await?) {
            match kept {
                true => renewed[place] = true,
                false => doubts.push(place),
            }
        }

        // These changed meanwhile, perhaps by just such a move.
        let doubted = Vec::from_iter(doubts.iter().map(|place| claims[*place].clone()));
        for (doubt, lock) in self.owned(etcd, &doubted).await? {
            renewed[doubts[doubt]] = self.relet(etcd, &doubted[doubt], &lock).await?;
        }
        Ok(renewed)
    }

    /// Moves a lock to a new lease of the claim's ttl, if it is still the
    /// claim's. The key is overwritten, which keeps its token.
    pub(super) async fn relet(
        &self,
        etcd: &Connection,
        claim: &Claim,
        lock: &Entry,
    ) -> Result<bool> {
        let key = self.keys.lock(&claim.name);
        let lease = self.grant(etcd, claim.ttl).await?;
        locked(&self.memo).moving(claim);
        let mut again;
        let mut seen = lock;
        loop {
            let conditions = [unchanged(&key, Some(seen))];
            let writes = [put(&key, &seen.value, lease)];
            let outcome = etcd.transact(&conditions, &writes, &[get(&key)]).await?;
            if outcome.succeeded {
                etcd.discard(seen.lease).await;
                return Ok(true);
            }
            // An earlier sending may have moved it just now.
            again = outcome.entries().next().flatten();
            match &again {
                Some(now)
                    if self.is_owner(claim, now) && now.create_revision == lock.create_revision =>
                {
                    seen = now;
                }
                _ => break,
            }
        }
        etcd.discard(lease).await;
        Ok(false)
    }
}
