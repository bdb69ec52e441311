use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use jiff::Timestamp;

use super::Clock;
use crate::job::later;
use crate::store::{
    Announcement, Ask, Claim, Grant, Holder, Listeners, LockStore, SESSIONS, Timed,
};
use crate::{Result, locked};

pub(super) struct Locks {
    clock: Clock,
    listeners: Arc<Listeners>,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    rows: BTreeMap<Arc<str>, Row>,
    /// One counter for all locks, so that a free lock needs no row.
    token: u64,
}

#[derive(Default)]
struct Row {
    owner: Arc<str>,
    token: u64,
    expires: Option<Timestamp>,
    waiter: Option<(Arc<str>, Timestamp)>,
    mark: Option<i64>,
}

impl Row {
    fn is_taken(&self, now: Timestamp) -> bool {
        self.expires > Some(now)
    }

    fn waiter(&self, now: Timestamp) -> Option<&Arc<str>> {
        let (waiter, expires) = self.waiter.as_ref()?;
        (*expires > now).then_some(waiter)
    }

    fn is_needed(&self, now: Timestamp) -> bool {
        self.is_taken(now) || self.waiter(now).is_some() || self.mark.is_some()
    }
}

impl Locks {
    pub(super) fn new(clock: Clock, listeners: Arc<Listeners>) -> Self {
        Self {
            clock,
            listeners,
            table: Mutex::default(),
        }
    }

    fn edit(&self, name: &str, edit: impl FnOnce(&mut Row, Timestamp) -> bool) -> bool {
        let rows = &mut locked(&self.table).rows;
        let now = (self.clock)();
        let Some(row) = rows.get_mut(name) else {
            return false;
        };
        let edited = edit(row, now);
        if edited && !row.is_needed(now) {
            rows.remove(name);
        }
        edited
    }

    fn extend(&self, claim: &Claim, next_owner: &Arc<str>) -> bool {
        self.edit(&claim.name, |row, now| {
            let ours = row.owner == claim.owner;
            if ours {
                (row.owner, row.expires) = (next_owner.clone(), Some(later(now, claim.ttl)));
            }
            ours
        })
    }
}

#[async_trait]
impl LockStore for Locks {
    async fn acquire(&self, claim: &Claim, ask: Ask) -> Result<Grant> {
        let Table { rows, token } = &mut *locked(&self.table);
        let now = (self.clock)();
        let row = rows.entry(claim.name.clone()).or_default();
        if row.owner != claim.owner {
            if let Some(mark) = row
                .mark
                .filter(|mark| ask.mark.is_some_and(|ask| ask <= *mark))
            {
                return Ok(Grant::Marked(mark));
            }
            if row.waiter(now).is_some_and(|waiter| *waiter < claim.owner) {
                return Ok(Grant::Busy);
            }
            if row.is_taken(now) {
                if let Some(wait) = ask.wait {
                    row.waiter = Some((claim.owner.clone(), later(now, wait)));
                }
                return Ok(Grant::Busy);
            }
            *token = (*token + 1).max(now.as_microsecond().max(0) as u64);
            (row.owner, row.token) = (claim.owner.clone(), *token);
            row.waiter.take_if(|waiter| waiter.0 == claim.owner);
            row.mark = ask.mark.or(row.mark);
        }
        row.expires = Some(later(now, claim.ttl));
        Ok(Grant::Token(row.token))
    }

    async fn marks(&self, names: &[Arc<str>]) -> Result<Vec<Option<i64>>> {
        let rows = &locked(&self.table).rows;
        Ok(names.iter().map(|name| rows.get(name)?.mark).collect())
    }

    async fn leave(&self, claim: &Claim) -> Result<()> {
        self.edit(&claim.name, |row, _| {
            (row.waiter.take_if(|waiter| waiter.0 == claim.owner)).is_some()
        });
        Ok(())
    }

    async fn renew(&self, claims: &[Claim]) -> Result<Vec<bool>> {
        let renew = |claim: &Claim| self.extend(claim, &claim.owner);
        Ok(claims.iter().map(renew).collect())
    }

    async fn release(&self, claims: &[Claim]) -> Result<()> {
        for claim in claims {
            self.extend(claim, &Arc::default());
            // Nodes on this store do not poll, and must hear of a session's end.
            if claim.name.starts_with(SESSIONS) {
                self.listeners.tell([Announcement::Poll].into_iter());
            }
        }
        Ok(())
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        Ok(self.edit(name, |row, now| {
            row.owner = Arc::default();
            row.expires.take() > Some(now)
        }))
    }

    async fn list(&self, prefix: &str) -> Result<Timed<Vec<Holder>>> {
        let rows = &locked(&self.table).rows;
        let now = (self.clock)();
        let holders = (rows.range::<str, _>((Bound::Included(prefix), Bound::Unbounded)))
            .take_while(|(name, _)| name.starts_with(prefix))
            .filter(|(_, row)| row.is_taken(now))
            .map(|(name, row)| Holder {
                name: name.clone(),
                owner: row.owner.clone(),
                token: Some(row.token),
                expires: row.expires,
            });
        Ok((now, holders.collect()))
    }

    async fn forget(&self, before: Timestamp, limit: usize) -> Result<usize> {
        let rows = &mut locked(&self.table).rows;
        let old = rows.extract_if(.., |_, row| !row.is_needed(before));
        Ok(old.take(limit).count())
    }
}
