//! Keeps the list of retentions in the store.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::InUse;
use super::RETENTION;
use crate::job::earlier;
use crate::store::{Among, CONFLICTS, Page, TOO_FAST};
use crate::{Document, Documents, Error, Result, RunId, Store};

pub(crate) const COLLECTION: &str = "tickonce.retention";
const KEY: &str = "in-use";

/// The list as it should be, and the document that it is to replace.
struct Draft {
    list: InUse,
    stored: Option<Document<InUse>>,
}

impl Draft {
    /// Reads the list, drops what had lapsed by `lapsed_by`, and enters `retentions`.
    async fn new(
        store: &Store,
        retentions: &BTreeSet<Duration>,
        lapsed_by: Option<Timestamp>,
    ) -> Result<Self> {
        let (now, stored) = Documents::rebuilt(store.clone(), COLLECTION)
            .get_timed::<InUse>(KEY)
            .await?;
        let mut list = stored
            .as_ref()
            .map(|stored| stored.value().clone())
            .unwrap_or_default();
        if stored.is_none() && has_run_before(store, Timestamp::MAX).await? {
            list.enter(&[unlisted_retention(store, now).await?].into(), now);
        }
        if let Some(time) = lapsed_by {
            list.drop_lapsed(time);
        }
        list.enter(retentions, now);
        Ok(Self { list, stored })
    }

    /// `false` if another has changed the list since it was read.
    async fn save(&self, store: &Store) -> Result<bool> {
        let stored = self.stored.as_ref();
        if stored.map(Document::value) == Some(&self.list) {
            return Ok(true);
        }
        let documents = Documents::rebuilt(store.clone(), COLLECTION);
        documents.swap(KEY, stored, Some(&self.list), None).await
    }
}

/// For a history that no list covers: twice the age of its oldest run, or more.
/// That leaves its nodes the time to start and list their own.
async fn unlisted_retention(store: &Store, now: Timestamp) -> Result<Duration> {
    let mut retention = RETENTION;
    while has_run_before(store, earlier(now, retention / 2)).await? {
        retention *= 2;
    }
    Ok(retention)
}

async fn has_run_before(store: &Store, time: Timestamp) -> Result<bool> {
    let newest = Page {
        among: Among::All,
        before: RunId {
            sequence: time.as_microsecond().max(0),
            job_key: 0,
        },
        limit: 1,
    };
    Ok(!store.call(store.jobs().history(newest)).await?.is_empty())
}

/// Lists these retentions, so that no node prunes in bulk by a shorter one.
pub(crate) async fn enter(store: &Store, retentions: BTreeSet<Duration>) -> Result<()> {
    if retentions.is_empty() {
        return Ok(());
    }
    update(store, &retentions, None).await
}

/// Like [`enter`], and gives the list even if it could not be saved: a full
/// store refuses writes until it has been pruned. The inner result is the saving's.
pub(crate) async fn refresh(
    store: &Store,
    retentions: &BTreeSet<Duration>,
) -> Result<(InUse, Result<()>)> {
    let draft = Draft::new(store, retentions, None).await?;
    let saved = match draft.save(store).await {
        Ok(false) => update(store, retentions, None).await,
        saved => saved.map(drop),
    };
    Ok((draft.list, saved))
}

/// Enters `retentions`, and drops the others that had lapsed by `lapsed_by`.
pub(super) async fn update(
    store: &Store,
    retentions: &BTreeSet<Duration>,
    lapsed_by: Option<Timestamp>,
) -> Result<()> {
    for conflicts in 0..CONFLICTS {
        let draft = Draft::new(store, retentions, lapsed_by).await?;
        if draft.save(store).await? {
            return Ok(());
        }
        store.give_way(conflicts).await;
    }
    let message = format_args!("the list of retentions: {TOO_FAST}");
    Err(Error::unavailable(message))
}
