//! Waiting for the callback of a dispatch, and stopping it.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tickonce::{JobError, RunContext};
use tokio::time::{sleep, timeout};

use super::Admin;
use super::executor::Executor;
use super::ledger::{Dispatch, KEEP, Stage, persist};
use super::log::Tail;
use super::protocol::{GOOD, TIMED_OUT, Verdict};

/// How often the store is asked for a callback that went to another node.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How many times an executor is asked in vain before its run is lost.
const PROBES: u32 = 8;

pub(super) struct Watch<'a> {
    pub(super) admin: &'a Admin,
    pub(super) cx: &'a RunContext,
    pub(super) dispatch: &'a Dispatch,
}

impl Watch<'_> {
    fn executor(&self) -> Executor<'_> {
        let Dispatch { app, address, .. } = self.dispatch;
        Executor {
            admin: self.admin,
            app,
            address,
        }
    }

    pub(super) async fn until_ended(self) -> Result<(), JobError> {
        let mut tail = Tail::new(self.cx, self.executor(), self.dispatch);
        let verdict = tokio::select! {
            biased;
            () = self.cx.cancelled() => {
                if self.cx.is_handed_over() {
                    return Err(JobError::new("handed over"));
                }
                // It may have ended in time, while no node was watching.
                let verdict = self.stop().await;
                timeout(self.cx.grace() / 4, tail.finish()).await.ok();
                return conclude(self.cx, &verdict.ok_or("stopped")?);
            }
            verdict = self.callback() => verdict,
            () = self.silence() => match self.verdict().await {
                Some(verdict) => verdict,
                None => return Err(self.give_up().await),
            },
            never = tail.follow() => match never {},
            never = self.renew() => match never {},
        };
        let overdue = async {
            self.cx.cancelled().await;
            sleep(self.cx.grace() / 2).await;
        };
        tokio::select! { () = tail.finish() => {}, () = overdue => {} }
        conclude(self.cx, &verdict)
    }

    /// None also when the store does not answer.
    async fn verdict(&self) -> Option<Verdict> {
        self.admin.ledger.verdict(self.dispatch.log_id).await.ok()?
    }

    async fn callback(&self) -> Verdict {
        let mut deliveries = self.admin.ledger.deliveries();
        let mut pause = FIRST_PAUSE;
        loop {
            if let Some(verdict) = self.verdict().await {
                return verdict;
            }
            let hint = async {
                while deliveries
                    .recv()
                    .await
                    .is_ok_and(|id| id != self.dispatch.log_id)
                {}
            };
            timeout(pause, hint).await.ok();
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Ends when the executor has long shown no sign of the run: it is gone,
    /// has restarted, never got the run, or could not call back.
    async fn silence(&self) {
        let mut in_vain = 0;
        while in_vain < PROBES {
            sleep(self.admin.settings.lost_after / PROBES).await;
            // While the store is away, no callback can be taken.
            let at_work = match self.admin.ledger.is_unseated(self.dispatch).await {
                Ok(unseated) => !unseated && self.executor().is_busy(self.dispatch.job_id).await,
                Err(_) => true,
            };
            in_vain = if at_work { 0 } else { in_vain + 1 };
        }
    }

    async fn give_up(&self) -> JobError {
        let (address, wait) = (&self.dispatch.address, self.admin.settings.lost_after);
        if self.dispatch.stage == Stage::Sent {
            return JobError::lost(format_args!(
                "{address} neither confirmed the run nor called back within {wait:?}; it may have run, so it is not sent again"
            ));
        }
        self.close().await;
        JobError::lost(format_args!(
            "{address} has shown no sign of the run for {wait:?}, and has not called back"
        ))
    }

    async fn close(&self) {
        let closed = Dispatch {
            stage: Stage::Closed,
            ..self.dispatch.clone()
        };
        let firing = self.cx.idempotency_key();
        // Left open, it is watched once more by the next attempt.
        self.admin.ledger.note(&firing, &closed).await.ok();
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
            persist(|| self.admin.ledger.renew(&firing, self.dispatch))
                .await
                .ok();
            next = Instant::now() + KEEP / 24;
        }
    }

    /// Gives the verdict, if there already is one. `/kill` hits whichever run of
    /// the job the executor has, so it is sent only while that is this one.
    async fn stop(&self) -> Option<Verdict> {
        let unseated = self.admin.ledger.is_unseated(self.dispatch);
        let known = async { tokio::join!(self.verdict(), unseated) };
        match timeout(self.cx.grace() / 4, known).await {
            Ok((Some(verdict), _)) => return Some(verdict),
            Ok((None, Ok(true))) => {}
            _ => self.kill().await,
        }
        None
    }

    async fn kill(&self) {
        let address = &self.dispatch.address;
        match self.executor().kill(self.dispatch.job_id).await {
            Ok(()) if self.dispatch.stage == Stage::Accepted => self.close().await,
            Ok(()) => {}
            Err(fault) => {
                let note = format!("the run may go on: asked to kill it, {address} {fault}");
                tracing::warn!(job = self.cx.job(), "{}", crate::text::printable(&note));
                self.cx.write(format!("[{note}]\n"));
            }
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
