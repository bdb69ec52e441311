//! A run whose handler has committed its work in one transaction with a write to this record.
//!
//! It has succeeded, whatever becomes of its handler or its node from then on.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Change, Entry, Outcome, Reason, RunState};

/// With the result that the handler had given by then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Committed {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    result: Option<Arc<Value>>,
}

/// The token fences it: a run that was given up finds no claim to mark.
pub(super) fn mark(change: &mut Change, token: u64, result: Option<Arc<Value>>) {
    let sequence = change.record.claimed(token).map(|run| run.sequence);
    if let Some(run) = sequence.and_then(|sequence| change.live_mut(sequence)) {
        run.edit_live(|live| live.committed = Some(Committed { result }));
    }
}

impl Entry {
    pub fn has_committed(&self) -> bool {
        self.live().committed.is_some()
    }

    /// The success that takes the place of `outcome`, if the run has committed its work and that is no success.
    pub(super) fn success_despite(&self, outcome: &Outcome) -> Option<Outcome> {
        let committed =
            (self.live().committed.as_ref()).filter(|_| outcome.state != RunState::Succeeded)?;
        let text = outcome
            .reason
            .as_ref()
            .map(Reason::to_string)
            .unwrap_or_default()
            .into();
        Some(Outcome {
            result: committed.result.clone(),
            exit_status: outcome.exit_status,
            written: outcome.written,
            ..Reason::Committed { text }.into()
        })
    }
}
