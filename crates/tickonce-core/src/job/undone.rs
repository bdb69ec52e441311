//! Firings whose work no other firing does. Their failure stays until they are repeated or dismissed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::entry::{Ended, Phase};
use super::{Entry, FiredBy, TroubleKind, is_default, micros};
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
    /// The hash of an event's or a trigger's payload and due time, which a retry has too.
    Payload(u64),
}

impl Work {
    /// Of a run that is live.
    pub(super) fn of(run: &Entry) -> Self {
        match &run.payload {
            _ if !Safeguard::UndoneWork.is_on() => Self::Usual,
            Some(payload) => {
                let due = run.due.as_millisecond() as u64;
                Self::Payload(xxh3_64_with_seed(payload[0].to_string().as_bytes(), due))
            }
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
    /// How many other shards of its firing have ended badly.
    #[serde(default, skip_serializing_if = "is_default")]
    siblings: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Undone {
    /// The oldest first, and one for each piece of work that is owed.
    pub(super) failures: Vec<Failure>,
    /// At most one for the misses and one for the other failures. Only a dismissal of all ends these.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) overflow: Vec<Overflow>,
}

/// Failures for which there was no room.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Overflow {
    /// The latest one's.
    pub(super) kind: TroubleKind,
    pub(super) firings: u64,
    #[serde(with = "micros::required")]
    pub(super) first: Timestamp,
    #[serde(with = "micros::required")]
    pub(super) last: Timestamp,
}

impl Failure {
    pub(super) fn firings(&self) -> u64 {
        self.run.span().map_or(1, |span| span.0)
    }
}

fn is_miss(kind: TroubleKind) -> bool {
    kind == TroubleKind::Missed
}

/// Whether a person has asked for its firing, to repeat another.
fn is_retry(run: &Entry) -> bool {
    matches!(run.fired_by.as_deref(), Some(FiredBy::Retry { .. }))
}

impl Undone {
    pub(super) fn add(&mut self, kind: TroubleKind, run: &Entry, work: Work, at: Timestamp) {
        let is_sibling = |one: &&mut Failure| {
            one.work == work && one.run.firing() == run.firing() && one.run.shard != run.shard
        };
        let sibling = self.failures.iter_mut().find(is_sibling);
        let siblings = sibling.as_ref().map_or(0, |one| one.siblings + 1);
        // A lost shard may yet turn out to have succeeded, so the earlier one goes on speaking for the firing.
        if let Some(sibling) = sibling.filter(|_| kind == TroubleKind::Lost) {
            sibling.siblings = siblings;
            return;
        }
        self.remove(run, work);
        if let Some(previous) = self.failures.last_mut()
            && let Phase::Ended(Ended {
                reason: Some(reason),
                ..
            }) = &mut previous.run.phase
        {
            reason.shorten(REASON_BYTES);
        }
        if self.failures.len() == LIVE_RUNS {
            self.drop_oldest();
        }
        let run = run.bare();
        self.failures.push(Failure {
            work,
            kind,
            at,
            run,
            siblings,
        });
    }

    fn drop_oldest(&mut self) {
        let oldest = self.failures.remove(0);
        let is_alike = |one: &mut Overflow| is_miss(one.kind) == is_miss(oldest.kind);
        let before = self.overflow.extract_if(.., is_alike).next();
        let (firings, first) = before.map_or((0, oldest.at), |one| (one.firings, one.first));
        self.overflow.push(Overflow {
            kind: oldest.kind,
            firings: firings.saturating_add(oldest.firings()),
            first,
            last: oldest.at,
        });
    }

    /// Forgets that this run was lost. The failure stays if another shard has its part in it.
    pub(super) fn take_back(&mut self, run: &Entry) {
        self.failures.retain_mut(|one| match one.siblings {
            // Its loss has taken the place of the failure that it repeats, which only its outcome can end.
            0 if is_retry(run) => true,
            0 => {
                one.run.firing() != run.firing()
                    || (one.run.sequence != run.sequence && one.kind != TroubleKind::Lost)
            }
            _ => {
                one.siblings -= u32::from(one.run.firing() == run.firing());
                true
            }
        });
    }

    /// Forgets the failure whose work `run` has tried again. Equal events can share a due time, and each is owed a run.
    pub(super) fn remove(&mut self, run: &Entry, work: Work) {
        let same_work = || (self.failures.iter().enumerate()).filter(|(_, one)| one.work == work);
        let is_repeat = run.catching_up || is_retry(run);
        let own = same_work().find(|(_, one)| one.run.firing() == run.firing());
        if let Some((place, _)) = own.or_else(|| same_work().find(|_| is_repeat)) {
            self.failures.remove(place);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.failures.is_empty() && self.overflow.is_empty()
    }

    /// The misses or the other failures: those that are kept, the oldest first, and the rest.
    pub(super) fn part(&self, misses: bool) -> (Vec<&Failure>, Option<&Overflow>) {
        let kept = (self.failures.iter()).filter(|one| is_miss(one.kind) == misses);
        let rest = (self.overflow.iter()).find(|one| is_miss(one.kind) == misses);
        (kept.collect(), rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{Cause, RunId};

    #[test]
    fn a_lost_retry_that_turns_up_ends_one_failure() {
        let (work, at) = (Work::Payload(7), Timestamp::UNIX_EPOCH);
        let run = |sequence| Entry {
            sequence,
            ..Entry::pending(Cause::Request(0), at)
        };
        let of = RunId::new("job", 1);
        let retry = Entry {
            fired_by: Some(FiredBy::Retry { of, by: None }.into()),
            ..run(3)
        };
        let mut undone = Undone::default();
        undone.add(TroubleKind::Failed, &run(1), work, at);
        undone.add(TroubleKind::Failed, &run(2), work, at);
        undone.add(TroubleKind::Lost, &retry, work, at);
        undone.take_back(&retry);
        undone.remove(&retry, work);
        assert_eq!(
            Vec::from_iter(undone.failures.iter().map(|one| one.run.sequence)),
            [2]
        );
    }

    #[test]
    fn misses_and_failures_that_overflow_are_each_counted() {
        let (mut undone, at) = (Undone::default(), Timestamp::UNIX_EPOCH);
        let kinds = [
            [TroubleKind::Failed; 3].as_slice(),
            &[TroubleKind::Missed; 250],
        ]
        .concat();
        for (sequence, kind) in (1..).zip(kinds) {
            let run = Entry {
                sequence,
                ..Entry::pending(Cause::Request(0), at)
            };
            undone.add(kind, &run, Work::Due(sequence), at);
        }
        let count = |misses| {
            let (kept, rest) = undone.part(misses);
            (kept.len(), rest.unwrap().firings)
        };
        assert_eq!((count(false), count(true)), ((0, 3), (LIVE_RUNS, 150)));
    }

    #[test]
    fn a_lost_shard_that_turns_up_leaves_its_siblings_failure() {
        let (work, at) = (Work::Payload(7), Timestamp::UNIX_EPOCH);
        let shard = |nth: u32| Entry {
            sequence: 1 + i64::from(nth),
            firing: Some(1),
            shard: Some((nth, 3)),
            ..Entry::pending(Cause::Request(0), at)
        };
        for (first, is_left) in [(TroubleKind::Failed, true), (TroubleKind::Lost, false)] {
            let mut undone = Undone::default();
            undone.add(first, &shard(0), work, at);
            undone.add(TroubleKind::Lost, &shard(1), work, at);
            if first == TroubleKind::Lost {
                undone.take_back(&shard(0));
            }
            assert_eq!(undone.failures[0].run.sequence, 1);
            undone.take_back(&shard(1));
            assert_eq!(!undone.failures.is_empty(), is_left);
        }
    }
}
