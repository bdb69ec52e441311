//! Telling whether an executor still has a run that has not called back.
//!
//! It can be asked only whether it is at work on the job. The rest is inferred.

use std::time::{Duration, Instant};

use tickonce_file::printable;

use super::Admin;
use super::dispatches::Dispatch;
use super::executor::{Executor, Fault};
use super::log::Marks;

/// Short enough to find the port of a restarting executor closed.
const PAUSE: Duration = Duration::from_secs(1);
/// The most that one question counts for, so that a frozen node does not take its pause for silence.
const LONGEST_STEP: Duration = Duration::from_secs(5);
/// The Java executor sends the callbacks that it had saved as soon as it starts.
const SAVED_CALLBACKS: Duration = Duration::from_secs(5);

/// What one question to an executor has shown about a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Seen {
    AtWork,
    /// It answers, and does not have the run. The Java executor also says so of one that it has killed.
    Idle,
    /// It has since taken another run of the job, for which it may have killed this one.
    Superseded,
    /// Nothing listens at its address.
    Closed,
    Silent,
    /// The store is away, so no callback could have been taken.
    StoreDown,
}

/// Why no callback is to be expected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Gone {
    Restarted,
    Silent,
}

/// What the log says of a run whose executor is idle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Logged {
    /// So there is a result, and the executor is trying to deliver it.
    Ended,
    /// Only the death of the Java executor leaves a start without an end.
    CutShort,
    Nothing,
}

impl Logged {
    pub(super) fn of(marks: Marks, idle_for: Duration) -> Self {
        let is_current = marks.read_out.is_some_and(|at| at.elapsed() < idle_for);
        if marks.ended {
            Self::Ended
        } else if marks.started && is_current {
            Self::CutShort
        } else {
            Self::Nothing
        }
    }
}

/// What has been seen of an executor since it was last at work on the run.
#[derive(Default)]
pub(super) struct Signs {
    unseen_for: Duration,
    unreachable_for: Duration,
    /// From the first of the latest unbroken row of such answers.
    idle_for: Option<Duration>,
    was_closed: bool,
    is_superseded: bool,
}

impl Signs {
    /// `step` is the time since the last question.
    fn add(&mut self, seen: Seen, step: Duration) {
        match seen {
            Seen::AtWork => *self = Self::default(),
            Seen::StoreDown => {
                *self = Self {
                    was_closed: self.was_closed,
                    ..Self::default()
                };
            }
            Seen::Idle | Seen::Superseded => {
                self.is_superseded = seen == Seen::Superseded;
                self.unseen_for += step;
                self.unreachable_for = Duration::ZERO;
                self.idle_for = Some(self.idle_for.map_or(Duration::ZERO, |idle| idle + step));
            }
            Seen::Closed | Seen::Silent => {
                self.unseen_for += step;
                self.unreachable_for += step;
                self.idle_for = None;
                self.was_closed |= seen == Seen::Closed;
            }
        }
    }

    pub(super) fn idle_for(&self) -> Duration {
        self.idle_for.unwrap_or_default()
    }

    /// Being idle is not enough: the run may have succeeded, and its callback be tried again.
    pub(super) fn of_running(&self, logged: Logged, lost_after: Duration) -> Option<Gone> {
        let has_died = match logged {
            Logged::Ended => false,
            // A handler that was killed to make way for another goes on if it ignores that.
            Logged::CutShort if !self.is_superseded => true,
            Logged::CutShort | Logged::Nothing => self.was_closed,
        };
        if has_died && self.idle_for() >= SAVED_CALLBACKS {
            return Some(Gone::Restarted);
        }
        (self.unseen_for >= lost_after).then_some(Gone::Silent)
    }

    /// After a kill, neither being idle nor a log without an end says anything.
    pub(super) fn of_killed(&self, lost_after: Duration) -> Option<Gone> {
        if self.was_closed && self.idle_for.is_some() {
            return Some(Gone::Restarted);
        }
        (self.unreachable_for >= lost_after).then_some(Gone::Silent)
    }
}

pub(super) struct Probe<'a> {
    admin: &'a Admin,
    dispatch: &'a Dispatch,
    /// The words in which this executor says that it is at work.
    busy: Option<String>,
    pub(super) signs: Signs,
}

impl<'a> Probe<'a> {
    pub(super) fn new(admin: &'a Admin, dispatch: &'a Dispatch) -> Self {
        Self {
            admin,
            dispatch,
            busy: None,
            signs: Signs::default(),
        }
    }

    /// Looks after a pause, and adds what it sees to the signs.
    pub(super) async fn next(&mut self) -> Seen {
        let began = Instant::now();
        tokio::time::sleep(PAUSE.min(self.admin.settings.lost_after / 8)).await;
        let seen = self.look().await;
        if seen == Seen::Closed && !self.signs.was_closed {
            let address = printable(&self.dispatch.address);
            tracing::info!("executor {address} has a run, and no longer listens");
        }
        self.signs.add(seen, began.elapsed().min(LONGEST_STEP));
        seen
    }

    pub(super) async fn look(&mut self) -> Seen {
        let seen = self.ask().await;
        match self.admin.dispatches.is_superseded(self.dispatch).await {
            Ok(true) if matches!(seen, Seen::AtWork | Seen::Idle) => Seen::Superseded,
            Ok(_) => seen,
            Err(_) => Seen::StoreDown,
        }
    }

    async fn ask(&mut self) -> Seen {
        let executor = Executor::of(self.admin, self.dispatch);
        match executor.idle_beat(self.dispatch.job_id).await {
            Ok(()) => Seen::Idle,
            Err(Fault::Closed(_)) => Seen::Closed,
            Err(Fault::Refused(words)) if self.busy.as_ref() == Some(&words) => Seen::AtWork,
            // A wrong token is refused with the same code, but then so is a beat.
            Err(Fault::Refused(words)) if executor.beat().await.is_ok() => {
                self.busy = Some(words);
                Seen::AtWork
            }
            Err(_) => Seen::Silent,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Seen::*;
    use super::*;

    const LOST_AFTER: Duration = Duration::from_secs(120);

    /// The second at which the run is given up, if `first` are seen a second apart and then `rest`.
    fn given_up(
        first: &[Seen],
        rest: Seen,
        judge: impl Fn(&Signs) -> Option<Gone>,
    ) -> Option<(u32, Gone)> {
        let mut signs = Signs::default();
        let sights = first.iter().copied().chain(std::iter::repeat(rest));
        (1..1000).zip(sights).find_map(|(second, seen)| {
            signs.add(seen, Duration::from_secs(1));
            Some((second, judge(&signs)?))
        })
    }

    #[test]
    fn a_run_is_lost_soon_only_if_its_executor_has_surely_restarted() {
        use Logged::*;
        let (soon, late) = (Gone::Restarted, Gone::Silent);
        for (first, rest, logged, expected) in [
            (&[Closed, Closed][..], Idle, Nothing, Some((8, soon))),
            (&[Closed, StoreDown], Idle, Nothing, Some((8, soon))),
            (&[], Idle, CutShort, Some((6, soon))),
            (&[], Idle, Nothing, Some((120, late))),
            (&[], Superseded, CutShort, Some((120, late))),
            (&[Closed], Superseded, CutShort, Some((7, soon))),
            (&[Silent], Idle, Nothing, Some((120, late))),
            (&[Closed], Idle, Ended, Some((120, late))),
            (&[Closed, AtWork], Idle, Nothing, Some((122, late))),
            (&[], Closed, CutShort, Some((120, late))),
            (&[Closed], AtWork, CutShort, None),
            (&[Closed], StoreDown, CutShort, None),
        ] {
            let seen = given_up(first, rest, |signs| signs.of_running(logged, LOST_AFTER));
            assert_eq!(seen, expected, "{first:?} {rest:?} {logged:?}");
        }
    }

    #[test]
    fn a_killed_run_may_go_on_for_as_long_as_its_executor_does() {
        for (first, rest, expected) in [
            (&[][..], Idle, None),
            (&[Silent], Idle, None),
            (&[Closed, AtWork], Idle, None),
            (&[Closed], Idle, Some((2, Gone::Restarted))),
            (&[Idle], Silent, Some((121, Gone::Silent))),
        ] {
            let seen = given_up(first, rest, |signs| signs.of_killed(LOST_AFTER));
            assert_eq!(seen, expected, "{first:?} {rest:?}");
        }
    }
}
