//! Freeing a lock by force, with a note of who did. The lock itself is gone, so the note is a document.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Client;
use crate::lock::LockStatus;
use crate::{Documents, Locks, Note, Reason, Result, Run};

const KEPT: Duration = Duration::from_secs(7 * 86_400);
const LISTED: usize = 100;

/// A lock that was freed by force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    lock: String,
    holders: Vec<String>,
    #[serde(flatten)]
    note: Note,
}

impl Release {
    /// The lock's name.
    pub fn lock(&self) -> &str {
        &self.lock
    }

    /// Those who had it, as far as its layout records them.
    pub fn holders(&self) -> &[String] {
        &self.holders
    }

    /// Who freed it, when and why.
    pub fn note(&self) -> &Note {
        &self.note
    }
}

impl Client {
    fn release_notes(&self) -> Documents {
        Documents::rebuilt(self.store.clone(), "tickonce.releases")
    }

    /// Like [`Locks::force_release`], or with `only` like [`Locks::force_release_if`], and leaves a [`Release`] in this client's store.
    pub async fn force_release(
        &self,
        locks: &Locks,
        name: &str,
        only: Option<&LockStatus>,
    ) -> Result<Option<Release>> {
        // The locks can be in another store, and must be freed even while this one is down.
        let note = self.note(self.now().await.unwrap_or_else(|_| jiff::Timestamp::now()))?;
        let (holders, is_freed) = match only {
            Some(listed) => (vec![listed.clone()], locks.force_release_if(listed).await?),
            // Rows that fail a listing can still be freed.
            None => (
                locks.list(name).await.unwrap_or_default(),
                locks.force_release(name).await?,
            ),
        };
        if !is_freed {
            return Ok(None);
        }
        let holders = holders
            .iter()
            .filter(|lock| lock.name() == name)
            .filter_map(LockStatus::holder);
        let key = format!(
            "{:016x}{:08x}",
            !note.at().as_microsecond(),
            self.store.random() as u32
        );
        let release = Release {
            lock: name.into(),
            holders: holders.map(Into::into).collect(),
            note,
        };
        if let Err(error) = self.release_notes().put(&key, &release, Some(KEPT)).await {
            tracing::warn!("lock {name:?} is free, but there is no note of who freed it: {error}");
        }
        Ok(Some(release))
    }

    /// The latest 100 of the last week, newest first.
    pub async fn releases(&self) -> Result<Vec<Release>> {
        let found = self.release_notes().list("", None, LISTED).await?;
        Ok(found.into_iter().map(|one| one.into_value()).collect())
    }

    /// The one among them that took this run's lock away.
    #[doc(hidden)]
    pub async fn release_behind(&self, run: &Run) -> Result<Option<Release>> {
        if !matches!(run.why(), Some(Reason::LockLost { .. })) {
            return Ok(None);
        }
        let Some(job) = self.job(run.job()).await? else {
            return Ok(None);
        };
        let is_its = |release: &Release| {
            job.job()
                .terms
                .lock
                .as_ref()
                .is_some_and(|lock| *lock.name == *release.lock)
                && (run.started()..=run.finished()).contains(&Some(release.note.at()))
        };
        Ok(self.releases().await?.into_iter().find(is_its))
    }
}
