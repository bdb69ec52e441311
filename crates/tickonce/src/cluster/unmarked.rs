//! The runs that the first release stored, which are in no index but their job's.
//!
//! Rewriting them would hold an upgrade up for minutes. So the first node to join notes the newest
//! run that there is, and a search reads all runs from there on, for as long as any are left.

use crate::job::TASK_RUNS;
use crate::store::{Among, Page, codec};
use crate::{Documents, Result, RunId, Store};

pub(crate) const COLLECTION: &str = "tickonce.history";
const KEY: &str = "unmarked";

fn documents(store: &Store) -> Documents {
    Documents::rebuilt(store.clone(), COLLECTION)
}

/// No run with a higher sequence lacks its marks.
pub(crate) async fn last(store: &Store) -> Result<i64> {
    if store.capabilities().is_private {
        return Ok(0);
    }
    let noted = documents(store).get(KEY).await?;
    Ok(noted.map_or(TASK_RUNS - 1, |noted| noted.into_value()))
}

/// Notes it, unless that has been done.
pub(crate) async fn note(store: &Store) -> Result<()> {
    if last(store).await? < TASK_RUNS - 1 {
        return Ok(());
    }
    let before = RunId {
        sequence: TASK_RUNS - 1,
        job_key: 0,
    };
    let newest = store
        .call(store.jobs().history(Page {
            among: Among::All,
            before,
            limit: 100,
        }))
        .await?;
    let readable = newest.iter().find_map(|(_, body)| codec::entry(body).ok());
    match readable
        .map(|run| run.sequence)
        .or(newest.is_empty().then_some(0))
    {
        Some(sequence) => documents(store)
            .swap(KEY, None, Some(&sequence), None)
            .await
            .map(drop),
        None => Ok(()),
    }
}

/// For a history whose every run has just been written.
#[cfg(feature = "backup")]
pub(crate) async fn note_none(store: &Store) -> Result<()> {
    documents(store).put(KEY, &0, None).await
}
