//! Firings whose work no other firing does. Their failure stays until they are repeated or dismissed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::entry::{Ended, Phase};
use super::{Entry, TroubleKind, is_default, micros};
use crate::limits::LIVE_RUNS;
use crate::safeguard::Safeguard;

/// How much of its reason each failure but the latest keeps. The history has the rest.
const REASON_BYTES: usize = 100;

/// What a firing is for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Work {
    /// What every firing of the job does.
    Usual,
    /// A due time, in milliseconds, that is caught up or filled in.
    Due(i64),
    /// The hash of an event's or a trigger's payload.
    Payload(u64),
}

impl Work {
    /// Of a run that is live.
    pub(super) fn of(run: &Entry) -> Self {
        match &run.payload {
            _ if !Safeguard::UndoneWork.is_on() => Self::Usual,
            Some(payload) => Self::Payload(xxh3_64(payload[0].to_string().as_bytes())),
            None if run.catching_up => Self::Due(run.due.as_millisecond()),
            None => Self::Usual,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Failure {
    work: Work,
    pub(super) kind: TroubleKind,
    #[serde(with = "micros::required")]
    pub(super) at: Timestamp,
    pub(super) run: Entry,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Undone {
    /// The oldest first, and one for each piece of work.
    pub(super) failures: Vec<Failure>,
    /// How many more there were than are kept. Only a dismissal of all ends these.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) more: u64,
    /// The latest of those.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) dropped: Option<Failure>,
}

impl Undone {
    pub(super) fn add(&mut self, kind: TroubleKind, run: &Entry, work: Work, at: Timestamp) {
        self.remove(work);
        if let Some(previous) = self.failures.last_mut()
            && let Phase::Ended(Ended {
                reason: Some(reason),
                ..
            }) = &mut previous.run.phase
        {
            reason.shorten(REASON_BYTES);
        }
        if self.failures.len() == LIVE_RUNS {
            (self.more, self.dropped) = (self.more + 1, Some(self.failures.remove(0)));
        }
        let run = run.bare();
        self.failures.push(Failure {
            work,
            kind,
            at,
            run,
        });
    }

    pub(super) fn remove(&mut self, work: Work) {
        self.failures.retain(|failure| failure.work != work);
    }

    /// The oldest first.
    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = &Failure> {
        self.dropped.iter().chain(&self.failures)
    }
}
