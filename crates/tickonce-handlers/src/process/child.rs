//! Waiting for a child of this process. Tokio's own type takes only a child that tokio has started.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, WaitId, WaitIdOptions, WaitIdStatus, WaitOptions, waitid, waitpid};
use tokio::io::unix::AsyncFd;
use tokio::runtime::Handle;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// How late an exit is seen if nothing tells of it, as while a debugger holds the child.
const RECHECK: Duration = Duration::from_secs(1);

/// Dropping it leaves the process running, and reaps it when it ends.
pub(super) struct Child {
    id: Pid,
    state: State,
}

enum State {
    Running(Wakeup),
    Reaped(ExitStatus),
}

/// What tells of an exit.
enum Wakeup {
    /// Comes for this child alone, so an exit costs the same however many others run.
    Pidfd(AsyncFd<OwnedFd>),
    /// Comes for every child.
    Signal(Signal),
}

impl Child {
    pub(super) fn start(spawn: impl FnOnce() -> io::Result<Pid>) -> io::Result<Self> {
        // First, so that nothing can fail once there is a child. Also, while SIGCHLD is
        // ignored, as it may be from our own start, a child's status is thrown away.
        let any_exit = signal(SignalKind::child())?;
        let id = spawn()?;
        let state = State::Running(pidfd(id).map_or(Wakeup::Signal(any_exit), Wakeup::Pidfd));
        Ok(Self { id, state })
    }

    pub(super) fn id(&self) -> Pid {
        self.id
    }

    /// Looks for an exit without reaping, so that the id stays ours.
    pub(super) fn peek(&self) -> io::Result<Option<WaitIdStatus>> {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(waitid(WaitId::Pid(self.id), peek)?)
    }

    /// Waits until it is worth looking again. Cancel-safe.
    pub(super) async fn changed(&mut self) {
        let woken = async {
            match &mut self.state {
                State::Running(Wakeup::Pidfd(pidfd)) => {
                    pidfd.readable().await.ok()?.clear_ready();
                    Some(())
                }
                State::Running(Wakeup::Signal(any_exit)) => any_exit.recv().await,
                State::Reaped(_) => Some(()),
            }
        };
        // None comes at once, and only while the runtime shuts down.
        if let Ok(None) = tokio::time::timeout(RECHECK, woken).await {
            tokio::time::sleep(RECHECK).await;
        }
    }

    pub(super) fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        if let State::Reaped(status) = self.state {
            return Ok(Some(status));
        }
        let waited = waitpid(Some(self.id), WaitOptions::NOHANG)?;
        let status = waited.map(|(_, status)| ExitStatus::from_raw(status.as_raw()));
        Ok(status.inspect(|status| self.state = State::Reaped(*status)))
    }

    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        loop {
            match self.try_wait()? {
                Some(status) => return Ok(status),
                None => self.changed().await,
            }
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // By the signal, since a child may live for ever and must not keep a descriptor.
        if let Ok(None) = self.try_wait()
            && let Ok(runtime) = Handle::try_current()
            && let Ok(mut any_exit) = signal(SignalKind::child())
        {
            let id = self.id;
            runtime.spawn(async move {
                while let Ok(None) = waitpid(Some(id), WaitOptions::NOHANG) {
                    any_exit.recv().await;
                }
            });
        }
    }
}

/// None before Linux 5.3, on other systems, and for want of a descriptor.
#[allow(unsafe_code)]
fn pidfd(_id: Pid) -> Option<AsyncFd<OwnedFd>> {
    #[cfg(target_os = "linux")]
    if let Ok(pidfd) = rustix::process::pidfd_open(_id, rustix::process::PidfdFlags::empty()) {
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
        return unsafe { AsyncFd::register_with_interest(pidfd, tokio::io::Interest::READABLE) }
            .ok();
    }
    None
}

#[cfg(test)]
mod tests {
    use rustix::process::test_kill_process;

    use super::super::Invocation;
    use super::*;

    fn start(script: &str) -> (Child, io::PipeWriter) {
        let (reader, writer) = io::pipe().unwrap();
        let mut invocation = Invocation::new(["sh", "-c", script]);
        invocation.stdin = Some(reader.into());
        (Child::start(|| invocation.spawn()).unwrap(), writer)
    }

    #[tokio::test]
    async fn a_status_is_heard_without_a_pidfd_too_and_is_kept() {
        let (mut child, input) = start("read line; exit 3");
        child.state = State::Running(Wakeup::Signal(signal(SignalKind::child()).unwrap()));
        assert_eq!(child.try_wait().unwrap(), None);
        drop(input);
        assert_eq!(child.wait().await.unwrap().code(), Some(3));
        assert_eq!(child.wait().await.unwrap().code(), Some(3));
    }

    #[tokio::test]
    async fn a_dropped_child_leaves_no_zombie() {
        let (child, input) = start("read line");
        let id = child.id();
        drop((child, input));
        let is_reaped = async || test_kill_process(id).err();
        tickonce_testkit::eventually("the child to be reaped", is_reaped).await;
    }
}
