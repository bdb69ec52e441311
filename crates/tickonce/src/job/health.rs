//! How a job has fared lately. It is in the job's record, and changes in the
//! commit that ends a run, so no crash can come between a failure and its report.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::firing::{FULL, MISFIRE, OVERLAP, REPLACED};
use super::{Entry, Record, Run, RunState, is_default, later, micros};

/// How long a trouble is still listed once it has ended, for those who look only now and then.
const REMEMBERED: Duration = Duration::from_secs(300);
/// How the reason begins when a lane's queue had no room. Part of the stored format.
pub(crate) const CROWDED: &str = "the queue of lane";

const RECENT: u32 = 12;
const BITS: u32 = 4;
/// A state is stored as its place here, from 1.
const FINAL: [RunState; 6] = [
    RunState::Succeeded,
    RunState::Failed,
    RunState::TimedOut,
    RunState::Cancelled,
    RunState::Lost,
    RunState::Skipped,
];

/// What is wrong with a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TroubleKind {
    /// A run was told to stop, and has not.
    Stuck,
    /// A firing's last attempt failed.
    Failed,
    /// A firing's last attempt ran past its timeout, or the firing past its deadline.
    TimedOut,
    /// A firing's last attempt was lost with its node.
    Lost,
    /// It is not paused, and no live node can run it.
    Unattended,
    /// Firings were skipped because no node took them in time, or their lane's queue was full.
    Missed,
    /// Firings were skipped because an earlier run had not ended.
    Overlapped,
}

/// Something that is wrong with a job, or lately was.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Trouble {
    kind: TroubleKind,
    since: Timestamp,
    count: u64,
    ended: Option<Timestamp>,
    run: Option<Run>,
}

impl Trouble {
    /// What is wrong. Where firings have ended badly in several ways, the latest counts.
    pub fn kind(&self) -> TroubleKind {
        self.kind
    }

    /// When it began. For a stuck run, when that started.
    pub fn since(&self) -> Timestamp {
        self.since
    }

    /// How many firings or shards it has hit.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// When a firing next succeeded. The trouble is listed for at least five minutes more.
    pub fn ended(&self) -> Option<Timestamp> {
        self.ended
    }

    /// The latest run that it hit.
    pub fn run(&self) -> Option<&Run> {
        self.run.as_ref()
    }
}

/// Runs that ended badly, with no success between them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Spell {
    #[serde(with = "micros")]
    since: Timestamp,
    count: u64,
    #[serde(default, skip_serializing_if = "is_default", with = "micros")]
    ended: Option<Timestamp>,
    run: Entry,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Health {
    /// The latest final states, the newest in the lowest bits.
    recent: u64,
    #[serde(skip_serializing_if = "is_default")]
    failed: Option<Arc<Spell>>,
    #[serde(skip_serializing_if = "is_default")]
    missed: Option<Arc<Spell>>,
    #[serde(skip_serializing_if = "is_default")]
    overlapped: Option<Arc<Spell>>,
}

pub(crate) fn trouble_of(run: &Entry) -> Option<TroubleKind> {
    Some(
        match (run.state, run.reason.as_deref().unwrap_or_default()) {
            (RunState::Failed, _) => TroubleKind::Failed,
            (RunState::TimedOut, _) => TroubleKind::TimedOut,
            (RunState::Lost, _) => TroubleKind::Lost,
            (RunState::Skipped, OVERLAP | REPLACED | FULL) => TroubleKind::Overlapped,
            (RunState::Skipped, why) if why == MISFIRE || why.starts_with(CROWDED) => {
                TroubleKind::Missed
            }
            _ => return None,
        },
    )
}

impl Health {
    pub(super) fn on_end(&mut self, run: &Entry, retried: bool, at: Timestamp) {
        let code = FINAL.iter().position(|state| *state == run.state);
        let recent = self.recent << BITS | code.map_or(0, |code| code as u64 + 1);
        self.recent = recent & ((1 << (RECENT * BITS)) - 1);

        let spell = match trouble_of(run).filter(|_| !retried) {
            None => return,
            Some(TroubleKind::Missed) => &mut self.missed,
            Some(TroubleKind::Overlapped) => &mut self.overlapped,
            Some(_) => &mut self.failed,
        };
        let open = spell.as_deref().filter(|spell| spell.ended.is_none());
        let (since, before) = open.map_or((at, 0), |spell| (spell.since, spell.count));
        *spell = Some(Arc::new(Spell {
            since,
            count: before.saturating_add(run.span.map_or(1, |span| span.0)),
            ended: None,
            run: Entry {
                payload: None,
                ..run.clone()
            },
        }));
    }

    /// A whole firing has succeeded.
    pub(super) fn on_success(&mut self, at: Timestamp) {
        for spell in [&mut self.failed, &mut self.missed, &mut self.overlapped] {
            spell.take_if(|spell| spell.ended.is_some_and(|end| later(end, REMEMBERED) <= at));
            if let Some(open) = spell.as_mut().filter(|spell| spell.ended.is_none()) {
                Arc::make_mut(open).ended = Some(at);
            }
        }
    }

    fn spells(&self) -> impl Iterator<Item = &Spell> {
        let spells = [&self.failed, &self.missed, &self.overlapped];
        spells.into_iter().filter_map(Option::as_deref)
    }
}

impl Record {
    fn stuck(&self) -> impl Iterator<Item = &Entry> {
        self.running().filter(|run| run.state == RunState::Stuck)
    }

    /// Being unattended aside, which the record cannot know.
    pub(crate) fn is_troubled(&self) -> bool {
        self.state.health.spells().next().is_some() || self.stuck().next().is_some()
    }

    /// Oldest first.
    pub(crate) fn recent(&self) -> Vec<RunState> {
        let code = |place| self.state.health.recent >> (place * BITS) & ((1 << BITS) - 1);
        let state = |place| FINAL.get((code(place) as usize).checked_sub(1)?).copied();
        (0..RECENT).rev().filter_map(state).collect()
    }

    /// Those that have not ended come first, and among them the worst.
    pub(crate) fn troubles(&self, unattended: bool, now: Timestamp) -> Vec<Trouble> {
        let spells = self.state.health.spells().filter_map(|spell| {
            Some(Trouble {
                kind: trouble_of(&spell.run)?,
                since: spell.since,
                count: spell.count,
                ended: spell.ended,
                run: Some(self.run(&spell.run)),
            })
        });
        let stuck = self.stuck().next().map(|run| Trouble {
            kind: TroubleKind::Stuck,
            since: run.started.unwrap_or(now),
            count: self.stuck().count() as u64,
            ended: None,
            run: Some(self.run(run)),
        });
        let dues = (self.state.live.iter().map(|run| run.due)).chain(self.state.cursor);
        let unattended = (unattended && !self.is_paused()).then(|| Trouble {
            kind: TroubleKind::Unattended,
            since: dues.fold(now, Timestamp::min),
            count: 1,
            ended: None,
            run: None,
        });
        let mut troubles: Vec<Trouble> = spells.chain(stuck).chain(unattended).collect();
        troubles.sort_by_key(|trouble| (trouble.ended.is_some(), trouble.kind));
        troubles
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_reasons_keep_their_troubles() {
        for (reason, kind) in [
            (
                "overlap: an earlier run had not ended",
                TroubleKind::Overlapped,
            ),
            (
                "overlap: a later firing replaced it",
                TroubleKind::Overlapped,
            ),
            (
                "overlap: the job had as many live runs as it may",
                TroubleKind::Overlapped,
            ),
            ("misfire: no node took it in time", TroubleKind::Missed),
            ("the queue of lane \"heavy\" was full", TroubleKind::Missed),
        ] {
            let run = Entry {
                state: RunState::Skipped,
                reason: Some(reason.into()),
                ..Entry::pending(1, Timestamp::UNIX_EPOCH)
            };
            assert_eq!(trouble_of(&run), Some(kind), "{reason}");
        }
    }
}
