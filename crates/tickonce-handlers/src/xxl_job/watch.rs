//! Waiting for the end of a dispatch.

use std::convert::Infallible;
use std::future::pending;
use std::time::Instant;

use tickonce::{JobError, RunContext};
use tokio::sync::watch::Receiver;
use tokio::time::sleep;

use super::dispatches::{Dispatch, KEEP, Stage, retrying};
use super::executor::Executor;
use super::log::{Marks, Tail};
use super::probe::{Gone, Logged, Probe};
use super::protocol::{GOOD, TIMED_OUT, Verdict};
use super::{Admin, kill};

pub(super) struct Watch<'a> {
    pub(super) admin: &'a Admin,
    pub(super) cx: &'a RunContext,
    pub(super) dispatch: &'a Dispatch,
}

impl Watch<'_> {
    pub(super) async fn until_ended(self) -> Result<(), JobError> {
        let cx = self.cx;
        let mut tail = Tail::new(cx, Executor::of(self.admin, self.dispatch), self.dispatch);
        let marks = tail.marks();
        let verdict = tokio::select! {
            biased;
            verdict = self.verdict(marks) => verdict,
            never = tail.follow() => match never {},
            never = self.renew() => match never {},
        };
        if verdict.is_err() && cx.is_handed_over() {
            return verdict.map(drop);
        }
        let overdue = async {
            // Only an executor that has called back is worth a long wait for the log.
            if verdict.is_ok() {
                cx.cancelled().await;
                if cx.outlast_grace() {
                    pending::<()>().await;
                }
            }
            sleep(cx.grace() / 4).await;
        };
        tail.finish(overdue).await;
        conclude(cx, &verdict?)
    }

    /// An error says why there will be none.
    async fn verdict(&self, marks: Receiver<Marks>) -> Result<Verdict, JobError> {
        let (dispatches, log_id) = (&self.admin.dispatches, self.dispatch.log_id);
        tokio::select! {
            biased;
            () = self.cx.cancelled() => {
                if self.cx.is_handed_over() {
                    return Err(JobError::new("handed over"));
                }
                let verdict = kill::stop(self.admin, self.cx, self.dispatch).await;
                verdict.ok_or_else(|| JobError::new("stopped"))
            }
            verdict = dispatches.callback(log_id) => Ok(verdict),
            gone = self.until_gone(marks) => match dispatches.verdict(log_id).await {
                Ok(Some(verdict)) => Ok(verdict),
                _ => Err(self.give_up(gone).await),
            },
        }
    }

    async fn until_gone(&self, marks: Receiver<Marks>) -> Gone {
        let mut probe = Probe::new(self.admin, self.dispatch);
        loop {
            probe.next().await;
            let logged = Logged::of(*marks.borrow(), probe.signs.idle_for());
            if let Some(gone) = (probe.signs).of_running(logged, self.admin.settings.lost_after) {
                return gone;
            }
        }
    }

    async fn give_up(&self, gone: Gone) -> JobError {
        let (address, wait) = (&self.dispatch.address, self.admin.settings.lost_after);
        if self.dispatch.stage == Stage::Sent {
            return JobError::lost(format_args!(
                "{address} neither confirmed the run nor called back; it may have run, so it is not sent again"
            ));
        }
        let firing = self.cx.idempotency_key();
        self.admin.dispatches.close(&firing, self.dispatch).await;
        JobError::lost(match gone {
            Gone::Restarted => format!("{address} has restarted, and has not called back"),
            Gone::Silent => format!(
                "{address} has shown no sign of the run for {wait:?}, and has not called back"
            ),
        })
    }

    async fn renew(&self) -> Infallible {
        let firing = self.cx.idempotency_key();
        let age = self
            .dispatch
            .sent
            .duration_until(jiff::Timestamp::now())
            .unsigned_abs();
        let mut next = Instant::now() + (KEEP / 24).saturating_sub(age);
        loop {
            tokio::time::sleep_until(next.into()).await;
            retrying(|| self.admin.dispatches.renew(&firing, self.dispatch))
                .await
                .ok();
            next = Instant::now() + KEEP / 24;
        }
    }
}

fn conclude(cx: &RunContext, Verdict { code, message }: &Verdict) -> Result<(), JobError> {
    if !message.is_empty() {
        cx.write(format!("[result {code}] {message}\n"));
    }
    let reason = match message.lines().next() {
        Some(line) => format!("the executor reported {code}: {line}"),
        None => format!("the executor reported {code}"),
    };
    match *code {
        GOOD => Ok(()),
        TIMED_OUT => Err(JobError::timed_out(reason)),
        _ => Err(JobError::new(reason)),
    }
}
