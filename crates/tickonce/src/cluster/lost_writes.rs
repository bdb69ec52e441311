//! The notes that nodes leave when they find that the store has lost writes: one for each node.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::limits::PAGE;
use crate::{Documents, Loss, Result, Store, TroubleCause};

const COLLECTION: &str = "tickonce.lost-writes";
/// Nothing shows when a person has checked what was lost, so a note lapses by itself.
const KEPT: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LostWrites {
    pub(crate) node: String,
    pub(crate) noticed: Timestamp,
    /// What the node missed first.
    pub(crate) missing: Loss,
}

impl LostWrites {
    pub(crate) fn cause(&self) -> TroubleCause {
        let missing = self.missing.clone();
        TroubleCause::LostWrites { missing }
    }
}

fn documents(store: &Store) -> Documents {
    Documents::rebuilt(store.clone(), COLLECTION)
}

pub(crate) async fn note(store: &Store, loss: &LostWrites) -> Result<()> {
    documents(store).put(&loss.node, loss, Some(KEPT)).await
}

pub(crate) async fn list(store: &Store) -> Result<Vec<LostWrites>> {
    let all = documents(store).list("", None, PAGE).await?;
    Ok(all.into_iter().map(|note| note.into_value()).collect())
}

/// Says whether the node had a note.
pub(crate) async fn dismiss(store: &Store, node: &str) -> Result<bool> {
    documents(store).remove(node).await
}
