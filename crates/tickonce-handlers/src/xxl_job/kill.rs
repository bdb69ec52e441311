//! Stopping a run, and holding its job back until it has ended.
//!
//! `/kill` only interrupts the handler's thread, and the Java executor calls itself idle
//! from then on. Only the callback says that the handler has returned.

use std::time::Duration;

use jiff::Timestamp;
use tickonce::{JobError, Overlap, RunContext};
use tickonce_file::printable;
use tokio::time::timeout;

use super::Admin;
use super::dispatches::{Dispatch, Killed, Stage, retrying};
use super::executor::{Executor, Fault};
use super::probe::{Gone, Probe, Seen};
use super::protocol::Verdict;

/// For each check before the kill, which a slow store must not hold up.
const CHECK_TIME: Duration = Duration::from_secs(1);

/// Kills the run, and gives its verdict if it calls back.
pub(super) async fn stop(admin: &Admin, cx: &RunContext, dispatch: &Dispatch) -> Option<Verdict> {
    let stopping = Stopping {
        admin,
        cx,
        dispatch,
    };
    if cx.outlast_grace() {
        return stopping.stop(CHECK_TIME).await;
    }
    // The node or its lease is going. The job's next run finds the note, and does the waiting.
    let grace = cx.grace().max(CHECK_TIME);
    let stop = stopping.stop(CHECK_TIME.min(grace / 4));
    timeout(grace * 3 / 4, stop).await.ok()?
}

/// Waits for the job's killed runs that this one must not overlap, and that no run holds back any more.
pub(super) async fn wait_for_killed(
    admin: &Admin,
    cx: &RunContext,
    app: &str,
    job_id: i32,
) -> Result<(), JobError> {
    let may_overlap = cx.definition().overlap_policy() == Overlap::Allow;
    for killed in retrying(|| admin.dispatches.killed(app, job_id)).await? {
        let is_retry = killed.firing == cx.idempotency_key();
        let is_other_shard = killed.due == cx.due() && !is_retry;
        if is_retry || !(may_overlap || is_other_shard) {
            let dispatch = &killed.dispatch;
            cx.write(format!(
                "[waiting: a run of this job was killed on {}, and has not called back]\n",
                dispatch.address
            ));
            let stopping = Stopping {
                admin,
                cx,
                dispatch,
            };
            stopping.until_ended(killed.until, Kill::Sent).await.ok();
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Kill {
    Sent,
    /// The request has surely had no effect, and is to be sent again.
    Owed,
}

struct Stopping<'a> {
    admin: &'a Admin,
    /// Of the run that waits, which may be a later one than was killed.
    cx: &'a RunContext,
    dispatch: &'a Dispatch,
}

impl Stopping<'_> {
    async fn stop(&self, check_time: Duration) -> Option<Verdict> {
        let (dispatches, dispatch) = (&self.admin.dispatches, self.dispatch);
        let mut probe = Probe::new(self.admin, dispatch);
        let (verdict, superseded, earlier, seen) = tokio::join!(
            timeout(check_time, dispatches.verdict(dispatch.log_id)),
            timeout(check_time, dispatches.is_superseded(dispatch)),
            timeout(
                check_time,
                dispatches.killed(&dispatch.app, dispatch.job_id)
            ),
            timeout(check_time, probe.look()),
        );
        // It may have ended in time, while no node was watching.
        if let Ok(Ok(Some(verdict))) = verdict {
            return Some(verdict);
        }
        // A node that watched it before may have killed it, and made its executor look idle.
        let is_ours = |killed: &Killed| killed.dispatch.log_id == dispatch.log_id;
        let earlier = earlier.ok().and_then(Result::ok);
        let earlier = earlier.map(|all| all.into_iter().find(is_ours));
        let is_over =
            matches!(earlier, Some(None)) && matches!(seen, Ok(Seen::Idle | Seen::Superseded));
        // `/kill` hits whichever run of the job the executor has.
        let is_current = !matches!(superseded, Ok(Ok(true)));
        if is_over {
            if is_current {
                // It may be on its way there still.
                self.kill().await;
            }
            return dispatches.verdict(dispatch.log_id).await.ok()?;
        }
        let (earlier, wait) = (earlier.flatten(), self.longest_wait());
        let killed = Killed {
            dispatch: Dispatch {
                former: None,
                ..dispatch.clone()
            },
            firing: self.cx.idempotency_key(),
            due: self.cx.due(),
            until: earlier.map_or(Timestamp::now() + wait, |earlier| earlier.until),
        };
        let kill = async {
            match is_current {
                true => self.kill().await,
                false => Kill::Sent,
            }
        };
        let (kill, _) = tokio::join!(
            kill,
            retrying(|| dispatches.set_killed(dispatch, Some(&killed)))
        );
        let ended = self.until_ended(killed.until, kill).await;
        if ended == Err(Some(Gone::Restarted)) {
            self.close().await;
        }
        ended.ok()
    }

    fn longest_wait(&self) -> Duration {
        let settings = &self.admin.settings;
        match self.dispatch.stage {
            // The executor may never have had it, and will then never call back.
            Stage::Sent => settings.lost_after.min(settings.kill_wait),
            _ => settings.kill_wait,
        }
    }

    async fn kill(&self) -> Kill {
        match self.send_kill().await {
            Ok(()) => Kill::Sent,
            Err(fault) => {
                let address = &self.dispatch.address;
                self.warn(&format!("asked to kill the run, {address} {fault}"));
                match fault.had_no_effect() {
                    true => Kill::Owed,
                    false => Kill::Sent,
                }
            }
        }
    }

    async fn send_kill(&self) -> Result<(), Fault> {
        let dispatch = self.dispatch;
        let executor = Executor::of(self.admin, dispatch);
        executor.kill(dispatch.job_id).await?;
        self.close().await;
        Ok(())
    }

    async fn close(&self) {
        if self.dispatch.stage == Stage::Accepted {
            let firing = self.cx.idempotency_key();
            self.admin.dispatches.close(&firing, self.dispatch).await;
        }
    }

    /// An error without a cause means that `until` has come.
    async fn until_ended(&self, until: Timestamp, kill: Kill) -> Result<Verdict, Option<Gone>> {
        let (dispatches, address) = (&self.admin.dispatches, &self.dispatch.address);
        let wait = self.longest_wait();
        let left = Duration::try_from(until.duration_since(Timestamp::now())).unwrap_or_default();
        let verdict = tokio::select! {
            biased;
            verdict = dispatches.callback(self.dispatch.log_id) => Ok(verdict),
            gone = timeout(left.min(wait), self.until_gone(kill)) => {
                match gone {
                    Ok(Gone::Restarted) => self.cx.write(format!("[{address} has restarted]\n")),
                    Ok(Gone::Silent) => self.warn(&format!(
                        "the killed run may go on: {address} has been out of reach for {:?}",
                        self.admin.settings.lost_after
                    )),
                    Err(_) => self.warn(&format!(
                        "the killed run may go on: {address} has not called back within {wait:?}"
                    )),
                }
                Err(gone.ok())
            }
        };
        // If the note stays, the next run waits for the same signs.
        dispatches.set_killed(self.dispatch, None).await.ok();
        verdict
    }

    async fn until_gone(&self, mut kill: Kill) -> Gone {
        let mut probe = Probe::new(self.admin, self.dispatch);
        loop {
            if probe.next().await == Seen::AtWork && kill == Kill::Owed {
                kill = match self.send_kill().await {
                    Err(fault) if fault.had_no_effect() => Kill::Owed,
                    _ => Kill::Sent,
                };
            }
            if let Some(gone) = probe.signs.of_killed(self.admin.settings.lost_after) {
                return gone;
            }
        }
    }

    fn warn(&self, note: &str) {
        tracing::warn!(job = self.cx.job(), "{}", printable(note));
        self.cx.write(format!("[{note}]\n"));
    }
}
