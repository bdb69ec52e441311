//! One run that is, or is about to be, in a worker.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::{Deadline, Ending, HEARTBEATS_IN_A_SILENCE, Report, Status, Verdict};
use crate::host::Moment;
use crate::job::{Circumstances, Exit, Stop};
use crate::limits::LONGEST;
use crate::node::gates::Round;
use crate::node::runner::{End, Parting};

const CUT_OFF: &str = "the worker was frozen, or in time reached no node that could use the store";
const NOT_OURS: &str = "the checkpoint was not saved, since the run is no longer this worker's";

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// No answer has had it.
    Unsent,
    /// The record still has it under an earlier session, so this one's lease does not cover it.
    Moving,
    Running,
}

pub(super) struct Relayed {
    end: End,
    stage: Stage,
    /// Of its rate, until the worker shows that it has the run.
    round: Option<PendingRound>,
    /// The worker's number of the checkpoint that is on its way to the store, and the record's.
    saving: Option<(u64, u64)>,
    /// The worker's number of the last that is stored.
    saved: u64,
    /// Another node has stored the beginning of its output.
    was_moved: bool,
}

struct PendingRound {
    round: Arc<Round>,
    /// The worker may yet start the run, at any time within its lease.
    is_in_doubt: bool,
}

impl Drop for PendingRound {
    fn drop(&mut self) {
        if self.is_in_doubt {
            self.round.leave_to_expire();
        }
    }
}

impl Relayed {
    pub(super) fn offered(end: End, round: Option<Arc<Round>>) -> Self {
        Self {
            end,
            round: round.map(|round| PendingRound {
                round,
                is_in_doubt: false,
            }),
            stage: Stage::Unsent,
            saving: None,
            saved: 0,
            was_moved: false,
        }
    }

    pub(super) fn moved(end: End) -> Self {
        Self {
            stage: Stage::Moving,
            was_moved: true,
            ..Self::offered(end, None)
        }
    }

    pub(super) fn token(&self) -> u64 {
        self.end.cx.claim()
    }

    pub(super) fn is_unsent(&self) -> bool {
        self.stage == Stage::Unsent
    }

    pub(super) fn on_sent(&mut self) {
        self.stage = Stage::Running;
        self.end.set_parting(Parting::GoesOn);
        self.round
            .iter_mut()
            .for_each(|round| round.is_in_doubt = true);
    }

    /// The record has been read or written. Says whether the worker has something to hear.
    pub(super) fn on_stored(&mut self, is_under_this_session: bool) -> bool {
        let has_arrived = self.stage == Stage::Moving && is_under_this_session;
        if has_arrived {
            self.stage = Stage::Running;
        }
        let checkpoints = self.end.cx.checkpoints();
        has_arrived
            || self
                .saving
                .is_some_and(|(_, number)| checkpoints.is_stored(number) != Some(false))
    }

    /// How soon the worker must be heard, or hear of its leases.
    pub(super) fn heartbeat(&self) -> Option<Duration> {
        if self.round.as_ref().is_some_and(|round| round.is_in_doubt) {
            return Some(Duration::ZERO);
        }
        let (left, stop) = self
            .end
            .cx
            .next_loss()
            .filter(|_| self.end.cx.stop().is_none())?;
        (stop != Stop::LockAtMost).then(|| left / HEARTBEATS_IN_A_SILENCE)
    }

    /// For a request that `arrived` then.
    pub(super) fn deadline(&self, arrived: Moment, now: Moment) -> Option<Deadline> {
        let cx = &self.end.cx;
        let (left, reason) = match (cx.stop(), self.stage) {
            (Some(reason), Stage::Moving) => {
                return Some(Deadline {
                    stop_in: Duration::ZERO,
                    reason,
                    grace: Duration::ZERO,
                });
            }
            (None, Stage::Moving) => return None,
            (Some(stop), _) => (Duration::ZERO, stop),
            (None, _) => {
                let limit = self
                    .end
                    .limit
                    .map(|(at, stop)| (at.saturating_sub(now), stop));
                let first = limit
                    .into_iter()
                    .chain(cx.next_loss())
                    .min_by_key(|(left, _)| *left);
                first.unwrap_or((LONGEST, Stop::LeaseLost))
            }
        };
        // A worker that is cut off hears nothing more, so no grace goes past the lease.
        let leased = cx
            .held()
            .map_or(LONGEST, |held| held.expires_in().saturating_sub(left));
        let stop_in = if left.is_zero() {
            left
        } else {
            now - arrived + left
        };
        Some(Deadline {
            stop_in,
            reason,
            grace: cx.grace().min(leased),
        })
    }

    pub(super) fn take_in(&mut self, report: &Report, arrived: Moment, now: Moment) -> Status {
        if let Some(mut round) = self.round.take() {
            round.is_in_doubt = false;
        }
        let checkpoint_refused = report
            .checkpoint
            .as_ref()
            .and_then(|checkpoint| self.save(checkpoint).err());
        let (cx, written) = (&self.end.cx, self.end.cx.entry().written());
        if let Some((at, bytes)) = report
            .output
            .as_ref()
            .filter(|(at, bytes)| *at > written || !bytes.is_empty())
        {
            if self.was_moved && cx.output().is_none() {
                cx.open_output().go_on_from(*at);
            }
            cx.open_output().write_at(*at, bytes);
        }
        let (output_received, output_stored) = cx
            .output()
            .map_or((written, written), |output| output.progress());
        Status {
            is_done: false,
            deadline: self.deadline(arrived, now),
            output_received,
            output_stored,
            checkpoint_stored: self.saved,
            checkpoint_refused,
        }
    }

    fn save(&mut self, (number, value): &(u64, Value)) -> Result<(), String> {
        let cx = &self.end.cx;
        if *number > self.saving.map_or(self.saved, |(saving, _)| saving) {
            self.saving = Some((
                *number,
                cx.send_checkpoint(value)
                    .map_err(|error| error.to_string())?,
            ));
        }
        if let Some((saving, in_record)) = self.saving
            && cx.checkpoints().is_stored(in_record).ok_or(NOT_OURS)?
        {
            (self.saved, self.saving) = (saving, None);
        }
        Ok(())
    }

    /// It is judged by what its code was told, and not by orders that reached this node too late for it.
    pub(super) fn end(mut self, ending: Ending, arrived: Moment) {
        let Verdict::Returned(returned) = ending.verdict else {
            return self.end.set_parting(Parting::Unstarted);
        };
        let cx = &self.end.cx;
        let (returned, here) = (
            returned.and_then(|result| cx.set_result(result)),
            cx.circumstances(),
        );
        let circumstances = Circumstances {
            stop: ending.stop,
            is_listening: ending.is_listening,
            cause_of_loss: here.cause_of_loss.or_else(|| Some(CUT_OFF.into())),
            ..here
        };
        self.end
            .with(circumstances.verdict(Exit::Returned(&returned)));
        self.end
            .set_parting(Parting::Ends(Some(arrived.saturating_sub(ending.ago))));
    }
}
