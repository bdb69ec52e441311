//! Getting rid of a record that is damaged, or storing its declaration again.

use std::sync::Arc;

use jiff::Timestamp;

use super::Client;
use crate::Name;
use crate::Result;
use crate::job::{Change, Record, Remains, Spec};
use crate::store::codec::{self, Fault};
use crate::store::{CONFLICTS, Flags, Head, Kind, Stored, Write};

/// The record that takes the place of a damaged one, with all that is left of that.
fn salvaged(stored: &Stored, head: &Head, declared: &Arc<Spec>, now: Timestamp) -> Record {
    let (spec, state) = codec::remains(stored);
    let spec = spec.unwrap_or_else(|| declared.clone());
    let remains = Remains {
        state,
        is_same_job: Spec::split_route(head.route).0 == spec.route,
        has_live_run: head.flags.contains(Flags::Busy) || head.flags.contains(Flags::Waiting),
        is_done: head.flags.contains(Flags::Done),
        is_paused: head.flags.contains(Flags::Paused),
    };
    Record::salvaged(spec, remains, now)
}

impl Client {
    /// Deletes the job's record if it cannot be read, unless it is from a newer version. Says whether it did.
    pub(super) async fn discard_damaged(&self, name: &str) -> Result<bool> {
        for conflicts in 0..CONFLICTS {
            let (now, mut stored) = self.store.load_jobs(&[name.into()]).await?;
            let Some(stored) = stored.pop() else {
                // An earlier sending has applied.
                return Ok(conflicts > 0);
            };
            if codec::fault(&stored).is_none_or(|fault| fault == Fault::Newer) {
                return Ok(false);
            }
            if self.commit(self.store.removal(&stored, now)).await? {
                return Ok(true);
            }
            self.store.give_way(conflicts).await;
        }
        Ok(false)
    }

    /// Whether the job's head says that it is paused, which it can when the record is damaged.
    pub(super) async fn is_marked_paused(&self, name: &Name) -> Result<bool> {
        let head = self.head(name).await?;
        Ok(head.is_some_and(|head| head.flags.contains(Flags::Paused)))
    }

    /// Stores `declared` in the place of a damaged record, unless that has changed since it was read.
    pub(crate) async fn repair(&self, stored: &Stored, declared: &Arc<Spec>) -> Result<()> {
        let Some(head) = self.head(&stored.name).await? else {
            return Ok(());
        };
        let now = self.now().await?;
        let change = Change::to(salvaged(stored, &head, declared, now)).seal();
        let (write, _) = (self.store).write((Some(stored.version), None), &change, now);
        match self.commit(write).await? {
            true => tracing::error!(
                job = &*stored.name,
                "its record was damaged, and has been stored again from this node's declaration; \
                 edits, and runs that had not ended, may be lost"
            ),
            // Another transaction may be holding it.
            false => self.store.give_way(CONFLICTS).await,
        }
        Ok(())
    }

    async fn commit(&self, write: Write) -> Result<bool> {
        let writes = [write];
        let commit = self.store.jobs().commit(Kind::Job, &writes);
        Ok(self.store.call(commit).await? == [true])
    }

    /// Heads can only be read in pages, so this starts one just before the name.
    async fn head(&self, name: &Name) -> Result<Option<Head>> {
        let mut before = name.to_string();
        let lower = (before.pop()).and_then(|last| ('\u{1}'..last).next_back());
        before.extend(lower.into_iter().chain(lower.map(|_| char::MAX)));
        let mut after = Some(Name::from(before));
        while after.as_ref().is_some_and(|after| after < name) {
            let heads = self.heads(&mut after, 10).await?;
            if let Some((_, head)) = heads.iter().find(|(found, _)| found == name) {
                return Ok(Some(*head));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests;
