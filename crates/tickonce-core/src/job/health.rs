//! How a job has fared lately. It is in the job's record, and changes in the
//! commit that ends a run, so no crash can come between a failure and its report.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::entry::Phase;
use super::undone::{Undone, Work};
use super::{Cause, Entry, Reason, RunState, TroubleKind, is_default, later, micros};
use crate::safeguard::Safeguard;

/// How long a trouble is still listed once it has ended, for those who look only now and then.
const REMEMBERED: Duration = Duration::from_secs(300);
/// A success that takes longer than this to be stored ends its trouble only then.
const PROMPTLY: Duration = Duration::from_secs(60);
/// Runs' lengths are remembered for at least this many days, so that a weekly peak is usual.
const LENGTH_DAYS: i64 = 8;

const RECENT: u32 = 12;
const BITS: u32 = 4;
/// A state is stored as its index here, from 1.
const FINAL: [RunState; 7] = [
    RunState::Succeeded,
    RunState::Failed,
    RunState::TimedOut,
    RunState::Cancelled,
    RunState::Lost,
    RunState::Skipped,
    RunState::Interrupted,
];

/// Runs that ended badly, with no success between them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Streak {
    #[serde(with = "micros::required")]
    pub(super) since: Timestamp,
    pub(super) count: u64,
    #[serde(default, skip_serializing_if = "is_default", with = "micros::optional")]
    pub(super) ended: Option<Timestamp>,
    pub(super) run: Entry,
    /// The streak as it was before the latest runs were lost. It is back if they all turn up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) displaced: Option<Arc<Streak>>,
}

/// The day on which a stretch began, and the longest success in it and in the one before, in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Lengths(i64, u64, u64);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Health {
    /// The latest final states, the newest in the lowest bits.
    pub(super) recent: u64,
    #[serde(skip_serializing_if = "is_default")]
    lengths: Option<Lengths>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) failed: Option<Arc<Streak>>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) missed: Option<Arc<Streak>>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) overlapped: Option<Arc<Streak>>,
    #[serde(skip_serializing_if = "is_default")]
    lock_busy: Option<Arc<Streak>>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) undone: Option<Arc<Undone>>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) missing_parent: Option<Arc<MissingParent>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct MissingParent {
    pub(super) name: Arc<str>,
    #[serde(with = "micros::required")]
    pub(super) since: Timestamp,
}

/// What it means that a firing's last attempt ended so. `None` is a success, or somebody's choice.
pub fn trouble_of(run: &Entry) -> Option<TroubleKind> {
    Some(match run.state() {
        RunState::Failed => TroubleKind::Failed,
        RunState::TimedOut => TroubleKind::TimedOut,
        RunState::Lost => TroubleKind::Lost,
        RunState::Interrupted if Safeguard::InterruptedTrouble.is_on() => TroubleKind::Interrupted,
        RunState::Skipped => match run.reason() {
            Some(Reason::Overlap | Reason::ReplacedBeforeStart) => TroubleKind::Overlapped,
            Some(Reason::Misfire | Reason::TooManyRuns | Reason::Rescheduled) => {
                TroubleKind::Missed
            }
            Some(Reason::ClockAhead { .. } | Reason::LaneFull { .. } | Reason::GoneFromBacklog) => {
                TroubleKind::Missed
            }
            // The attempt before it raised no trouble, since this one was to follow.
            _ if run.retries > 0 => TroubleKind::Missed,
            _ => return None,
        },
        _ => return None,
    })
}

impl Health {
    /// With `corrects`, the state takes the place of the latest.
    pub(super) fn on_end(&mut self, state: RunState, corrects: bool) {
        let code = FINAL.iter().position(|one| *one == state);
        let before = self.recent >> (BITS * u32::from(corrects));
        let recent = before << BITS | code.map_or(0, |code| code as u64 + 1);
        self.recent = recent & ((1 << (RECENT * BITS)) - 1);
    }

    pub(super) fn on_trouble(&mut self, kind: TroubleKind, run: &Entry, work: Work, at: Timestamp) {
        let streak = match kind {
            TroubleKind::Overlapped => &mut self.overlapped,
            _ if work != Work::Usual => {
                return Arc::make_mut(self.undone.get_or_insert_default()).add(kind, run, work, at);
            }
            TroubleKind::Missed => &mut self.missed,
            TroubleKind::LockBusy => &mut self.lock_busy,
            _ => &mut self.failed,
        };
        let open = streak.as_deref().filter(|streak| streak.ended.is_none());
        let (since, before) = open.map_or((at, 0), |streak| (streak.since.min(at), streak.count));
        let displaced = match open {
            _ if kind != TroubleKind::Lost => None,
            Some(open) if open.run.state() == RunState::Lost => open.displaced.clone(),
            _ => streak.take(),
        };
        *streak = Some(Arc::new(Streak {
            displaced,
            since,
            count: before.saturating_add(run.span().map_or(1, |span| span.0)),
            ended: None,
            run: run.bare(),
        }));
    }

    /// Forgets that a run was lost, and says whether its true outcome bears on the job's troubles.
    /// It does not if other firings of the same work have ended since. The loss was a trouble
    /// from the time `given_up`, unless a retry was to follow.
    pub(super) fn take_back(
        &mut self,
        run: &Entry,
        work: Work,
        given_up: Option<Timestamp>,
    ) -> bool {
        if work != Work::Usual {
            if given_up.is_some() {
                self.edit_undone(|undone| undone.take_back(run));
            }
            return true;
        }
        let is_its_own = |streak: &&mut Arc<Streak>| {
            streak.ended.is_none() && streak.run.firing() == run.firing()
        };
        let Some(streak) = self.failed.as_mut().filter(is_its_own) else {
            return (self.failed.iter()).all(|streak| streak.run.sequence < run.sequence);
        };
        // Or the streak is of other shards alone.
        if given_up >= Some(streak.since) {
            let streak = Arc::make_mut(streak);
            streak.count -= 1;
            let before = (streak.displaced.as_ref()).filter(|before| before.ended.is_none());
            if streak.count <= before.map_or(0, |before| before.count) {
                self.failed = streak.displaced.take();
            }
        }
        true
    }

    /// A run that ended `at` is only stored `now`, and the troubles that it ends must be seen for long enough.
    pub(super) fn on_late_ending(&mut self, at: Timestamp, now: Timestamp) {
        let is_late =
            |streak: &&mut Arc<Streak>| streak.ended == Some(at) && later(at, PROMPTLY) < now;
        for streak in self.streaks_mut().into_iter().flatten().filter(is_late) {
            Arc::make_mut(streak).ended = Some(now);
        }
    }

    /// A whole firing has succeeded, and `run` was the last of it.
    pub(super) fn on_success(&mut self, run: &Entry, work: Work, at: Timestamp) {
        self.edit_undone(|undone| undone.remove(run, work));
        // A miss is shown for a while after it has ended, but not to whoever has run the job for it.
        let is_asked_for = work == Work::Usual && matches!(run.cause, Cause::Request(_));
        self.missed.take_if(|missed| {
            is_asked_for && missed.ended.or(missed.run.finished()) <= run.started()
        });
        let repeats = |streak: &Streak| {
            let last_due = streak.run.span().map_or(streak.run.due, |span| span.1);
            work == Work::Due(last_due.as_millisecond())
        };
        let is_usual = work == Work::Usual || run.is_scheduled();
        // A success that is stored late ends no trouble that a later run has met since.
        // Firings that overlapped are recorded with the end of the run that they met.
        let is_newer = |other: &Entry| {
            other.sequence > run.sequence
                && other.finished() > Some(at)
                && trouble_of(other) != Some(TroubleKind::Overlapped)
        };
        self.end_streaks(at, |streak| {
            (is_usual && !is_newer(&streak.run)) || repeats(streak)
        });
    }

    /// Ends the troubles of the firing with this first sequence, or all that firings have left.
    pub(super) fn dismiss(&mut self, firing: Option<i64>, at: Timestamp) {
        let is_meant = |run: &Entry| firing.is_none_or(|firing| run.firing() == firing);
        self.end_streaks(at, |streak| is_meant(&streak.run));
        self.edit_undone(|undone| undone.failures.retain(|one| !is_meant(&one.run)));
        if firing.is_none() {
            self.undone = None;
        }
    }

    pub(super) fn end_streaks(&mut self, at: Timestamp, is_over: impl Fn(&Streak) -> bool) {
        for streak in self.streaks_mut() {
            streak.take_if(|streak| streak.ended.is_some_and(|end| later(end, REMEMBERED) <= at));
            if let Some(open) =
                (streak.as_mut()).filter(|streak| streak.ended.is_none() && is_over(streak))
            {
                let open = Arc::make_mut(open);
                (open.ended, open.displaced) = (Some(at), None);
            }
        }
    }

    fn edit_undone(&mut self, edit: impl FnOnce(&mut Undone)) {
        self.undone.as_mut().map(Arc::make_mut).map(edit);
        self.undone.take_if(|undone| undone.is_empty());
    }

    /// Until when a trouble that has ended is to be listed.
    pub(super) fn listed_until(&self) -> Option<Timestamp> {
        let told = (self.streaks()).filter(|(kind, _)| *kind != TroubleKind::Overlapped);
        let ended = told.filter_map(|(_, streak)| streak.ended).max()?;
        Some(later(ended, REMEMBERED))
    }

    /// Of those that a default alert tells of.
    pub(super) fn has_open_trouble(&self) -> bool {
        let is_open = |(kind, streak): (_, &Streak)| {
            kind != TroubleKind::Overlapped && streak.ended.is_none()
        };
        self.undone.is_some() || self.streaks().any(is_open)
    }

    /// A run has succeeded, and took this long.
    pub(super) fn on_duration(&mut self, took: Duration, now: Timestamp) {
        let (today, took) = (now.as_second() / 86_400, took.as_millis() as u64);
        self.lengths = Some(match self.lengths {
            Some(Lengths(day, longest, before)) if (day..day + LENGTH_DAYS).contains(&today) => {
                Lengths(day, longest.max(took), before)
            }
            over => Lengths(today, took, over.map_or(0, |over| over.1)),
        });
    }

    /// The longest that a run has lately taken to succeed.
    pub(super) fn usual_length(&self) -> Option<Duration> {
        (self.lengths).map(|Lengths(_, longest, before)| Duration::from_millis(longest.max(before)))
    }

    /// What has to last before it is a trouble must not wait for the clock to get back to where it was.
    pub(super) fn bring_back(&mut self, horizon: Timestamp, now: Timestamp) {
        // Nor must a trouble look newer than every success until then.
        for streak in self.streaks_mut().into_iter().flatten() {
            if streak.ended.is_none()
                && streak.run.finished() > Some(horizon)
                && let Phase::Ended(ended) = &mut Arc::make_mut(streak).run.phase
            {
                ended.finished = now;
            }
        }
        if let Some(streak) = self
            .lock_busy
            .as_mut()
            .filter(|streak| streak.since > horizon)
        {
            Arc::make_mut(streak).since = now;
        }
        if let Some(missing) =
            (self.missing_parent.as_mut()).filter(|missing| missing.since > horizon)
        {
            Arc::make_mut(missing).since = now;
        }
    }

    /// Notes that the runs it names are in the history of `job`.
    pub(super) fn file_under(&mut self, job: &Arc<str>) {
        for streak in self.streaks_mut().into_iter().flatten() {
            let streak = Arc::make_mut(streak);
            streak.run.former_job.get_or_insert_with(|| job.clone());
            if let Some(displaced) = streak.displaced.as_mut().map(Arc::make_mut) {
                displaced.run.former_job.get_or_insert_with(|| job.clone());
            }
        }
        self.edit_undone(|undone| {
            for failure in &mut undone.failures {
                failure.run.former_job.get_or_insert_with(|| job.clone());
            }
        });
    }

    /// Keeps what went wrong in a record while it stood by, as a run for a node's start can.
    pub(super) fn keep_own_streaks(&mut self, mut own: Self) {
        for (streak, own) in self.streaks_mut().into_iter().zip(own.streaks_mut()) {
            let is_open =
                |own: &mut Arc<Streak>| own.ended.is_none() && own.run.former_job.is_none();
            *streak = own.take_if(is_open).or(streak.take());
        }
    }

    fn streaks_mut(&mut self) -> [&mut Option<Arc<Streak>>; 4] {
        [
            &mut self.failed,
            &mut self.missed,
            &mut self.overlapped,
            &mut self.lock_busy,
        ]
    }

    pub(super) fn streaks(&self) -> impl Iterator<Item = (TroubleKind, &Streak)> {
        let failed = (self.failed.as_deref()).and_then(|streak| trouble_of(&streak.run));
        let streaks = [
            (failed.unwrap_or(TroubleKind::Failed), &self.failed),
            (TroubleKind::Missed, &self.missed),
            (TroubleKind::Overlapped, &self.overlapped),
            (TroubleKind::LockBusy, &self.lock_busy),
        ];
        (streaks.into_iter()).filter_map(|(kind, streak)| Some((kind, streak.as_deref()?)))
    }

    /// Oldest first.
    pub(super) fn recent(&self) -> Vec<RunState> {
        let code = |index| self.recent >> (index * BITS) & ((1 << BITS) - 1);
        let state = |index| FINAL.get((code(index) as usize).checked_sub(1)?).copied();
        (0..RECENT).rev().filter_map(state).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_stays_usual_for_over_a_week_and_is_then_forgotten() {
        let mut health = Health::default();
        let mut usual_on = |day: i64, took: u64| {
            let now = Timestamp::from_second(day * 86_400).unwrap();
            health.on_duration(Duration::from_secs(took), now);
            health.usual_length().unwrap().as_secs()
        };
        assert_eq!(usual_on(0, 600), 600);
        let later: Vec<u64> = (1..=16).map(|day| usual_on(day, 1)).collect();
        assert_eq!(later, [vec![600; 15], vec![1]].concat());
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn run(sequence: i64, state: &str, finished: i64) -> Entry {
        let entry = serde_json::json!({ "sequence": sequence, "due": sequence, "is": { "ended": { "as": state, "at": at(finished).as_microsecond() } } });
        serde_json::from_value(entry).unwrap()
    }

    #[test]
    fn a_success_that_is_stored_late_leaves_a_newer_trouble_open() {
        for kind in [TroubleKind::Failed, TroubleKind::LockBusy] {
            let mut health = Health::default();
            health.on_trouble(kind, &run(2, "failed", 20), Work::Usual, at(20));
            health.on_success(&run(1, "succeeded", 10), Work::Usual, at(10));
            assert!(health.has_open_trouble());
            health.on_success(&run(3, "succeeded", 30), Work::Usual, at(30));
            assert!(!health.has_open_trouble());
        }
    }

    #[test]
    fn a_success_after_the_clock_has_stepped_back_ends_a_trouble() {
        let (mut health, failed) = (Health::default(), run(9, "failed", 900));
        health.on_trouble(TroubleKind::Failed, &failed, Work::Usual, at(900));
        health.bring_back(at(15), at(10));
        health.on_success(&run(1, "succeeded", 20), Work::Usual, at(20));
        assert!(!health.has_open_trouble());
    }
}
