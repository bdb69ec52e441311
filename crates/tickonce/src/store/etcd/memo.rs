//! What this process remembers in order to save round trips. etcd has the truth.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::api::LeaseId;
use crate::store::Claim;

/// Past this many, the names of contended locks are all forgotten.
const CONTENDED: usize = 4096;

#[derive(Default)]
pub(super) struct Memo {
    /// By name and owner, until its release: the lease of each lock that has never left it.
    leases: FxHashMap<(Arc<str>, Arc<str>), LeaseId>,
    /// How often a lock has set out for another lease.
    pub(super) moves: u64,
    /// The locks that were refused when they were last asked for.
    contended: FxHashSet<Arc<str>>,
    /// A cluster with slow elections grants no lease shorter than this.
    pub(super) shortest: i64,
}

impl Memo {
    pub(super) fn granted(&mut self, claim: &Claim, lease: LeaseId) {
        self.contended.remove(&claim.name);
        let key = (claim.name.clone(), claim.owner.clone());
        self.leases.insert(key, lease);
    }

    pub(super) fn refused(&mut self, claim: &Claim) {
        if self.contended.len() >= CONTENDED {
            self.contended.clear();
        }
        self.contended.insert(claim.name.clone());
    }

    pub(super) fn is_contended(&self, claim: &Claim) -> bool {
        self.contended.contains(&claim.name)
    }

    pub(super) fn take_lease(&mut self, claim: &Claim) -> Option<LeaseId> {
        (self.leases).remove(&(claim.name.clone(), claim.owner.clone()))
    }

    /// Called before the move is sent, since it may happen unheard.
    pub(super) fn moving(&mut self, claim: &Claim) {
        self.take_lease(claim);
        self.moves += 1;
    }
}
