//! Who did something, and why: kept where its effect is.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Change, Entry, Event, Reason, RunId, Stop, step};

/// Who did something, when, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    by: Option<Arc<str>>,
    at: Timestamp,
    reason: Option<Arc<str>>,
}

impl Note {
    #[doc(hidden)]
    pub fn new(by: Option<Arc<str>>, at: Timestamp, reason: Option<Arc<str>>) -> Self {
        Self { by, at, reason }
    }

    /// Who, if the client was told (`Client::acting_as`).
    pub fn by(&self) -> Option<&str> {
        self.by.as_deref()
    }

    /// When, by the store's clock.
    pub fn at(&self) -> Timestamp {
        self.at
    }

    /// Why, if the client was told (`Client::because`).
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }
}

/// What started a firing. Serde gives a stable `code` with the variant's fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "code", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence covers its fields")]
pub enum FiredBy {
    /// The job's schedule.
    Schedule,
    /// The success of the job's parents.
    Parents,
    /// The start of a node.
    NodeStart,
    /// A task.
    Task,
    /// A trigger, by this person or program if that is known.
    Trigger { by: Option<Arc<str>> },
    /// An event of this topic.
    Event {
        topic: Arc<str>,
        by: Option<Arc<str>>,
    },
    /// A backfill.
    Backfill { by: Option<Arc<str>> },
    /// A retry of the firing of this run.
    Retry { of: RunId, by: Option<Arc<str>> },
    /// A trigger, event or backfill under the first release, which did not record which.
    Request,
}

/// Applies `event`, and leaves `note` with the pause or the cancelled runs that come of it.
pub(super) fn sign(change: &mut Change, note: &Arc<Note>, event: &Event, now: Timestamp) {
    let (was_paused, earlier_rows) = (change.record.is_paused(), change.history.len());
    let told = |change: &Change| {
        let is_told = |run: &&Entry| run.stop() == Some(Stop::Cancelled);
        Vec::from_iter(
            change
                .record
                .live()
                .iter()
                .filter(is_told)
                .map(|run| run.sequence),
        )
    };
    let told_before = told(change);
    step(change, event, now);

    // Pausing a paused job must not take the first person's reason away.
    if matches!(event, Event::Pause(true)) && (!was_paused || note.reason.is_some()) {
        change.record.state.rare.pause_note = Some(note.clone());
    }
    for (row, _) in change.history.iter_mut().skip(earlier_rows) {
        if row.reason() == Some(Reason::Cancelled) && row.cancel_note.is_none() {
            Arc::make_mut(row).cancel_note = Some(note.clone());
        }
    }
    for sequence in told(change) {
        if !told_before.contains(&sequence) {
            change.update(sequence, None, |run| run.cancel_note = Some(note.clone()));
        }
    }
}
