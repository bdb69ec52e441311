//! One guarded command, from its start until its group has ended.

use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::ExitStatus;
use std::time::Duration;
use std::{fmt, io};

use rustix::io::Errno;
use rustix::process::Pid;
use tickonce::lock::Held;

use super::child::Child;
use super::clock::Moment;
use super::group::{Group, PROBE};
use super::spawn::Invocation;
use super::supervisor::{Slot, Supervisor};
use super::table::Entry;
use super::{limits, shortage};

/// KILL is sent this long before the lease expires, so that it has landed by then.
const KILL_AHEAD: Duration = Duration::from_millis(20);
/// How long to wait for killed processes to vanish. One stuck in the kernel can take longer.
const KILL_WAIT: Duration = Duration::from_millis(500);

/// A command to start, with its streams already chosen.
pub(crate) struct Launch<'a> {
    pub(crate) invocation: Invocation,
    /// The lease that it must not outlive. Without one it also outlives the node.
    pub(crate) lease: Option<Held>,
    /// The time between TERM and KILL.
    pub(crate) grace: Duration,
    /// The read end of its output, if that is captured. Such a command also gets a
    /// session of its own, so that it cannot hang on a prompt at the node's terminal.
    pub(crate) captured: Option<BorrowedFd<'a>>,
}

impl Supervisor {
    /// Starts a command, unless it `is_stopped` while it waits for a thread to start it.
    /// Dropping the future or its result kills the command's group.
    pub(crate) async fn spawn(
        &self,
        launch: Launch<'_>,
        is_stopped: impl FnOnce() -> bool + Send + 'static,
    ) -> io::Result<Process> {
        let (mut invocation, lease, grace) = (launch.invocation, launch.lease, launch.grace);
        let slot = self.slot()?;
        if let Some(pipe) = launch.captured {
            slot.share_output(pipe);
            invocation.has_own_session = true;
        }
        invocation.descriptors = limits::inherited_descriptors();
        let start = move || match is_stopped() {
            true => Err(io::Error::other("stopped before the command started")),
            false => Process::start(invocation, lease, grace, slot),
        };
        // A start waits for the exec, which waits for the file system.
        shortage::on_thread(start).await?
    }
}

/// A running command.
pub(crate) struct Process {
    /// Declared before `leader`: the table must be cleared before the id is set free.
    slot: Option<Slot>,
    leader: Child,
    /// Few commands need it. It is made before the leader is reaped, if it will be needed afterwards.
    group: Option<Group>,
    entry: Entry,
    lease: Option<Held>,
}

impl Process {
    fn start(
        invocation: Invocation,
        lease: Option<Held>,
        grace: Duration,
        slot: Slot,
    ) -> io::Result<Self> {
        let (stop_at, expires_at) = deadlines(lease.as_ref());
        let mut entry = Entry {
            serial: slot.serial,
            group: None,
            stop_at,
            expires_at,
            grace,
            told: false,
            carry_on: lease.is_none(),
        };
        let leader = Child::start(|| spawn_guarded(invocation, &slot, entry))?;
        entry.group = Some(leader.id());
        Ok(Self {
            slot: Some(slot),
            group: None,
            leader,
            entry,
            lease,
        })
    }

    pub(super) fn id(&self) -> Pid {
        self.leader.id()
    }

    fn group(&mut self) -> &mut Group {
        self.group
            .get_or_insert_with(|| Group::led_by(self.leader.id()))
    }

    /// Waits for the command to exit, leaving alone what it put in the background.
    /// If `stop` first gives a grace, or the lease runs out, ends the whole group.
    pub(crate) async fn wait(self, stop: impl Future<Output = Duration>) -> io::Result<Ending> {
        self.wait_and(stop, |_| Leftovers::Spared).await
    }

    /// Like `wait`, but asks what becomes of the rest of the group, saying whether
    /// a signal killed its leader.
    pub(super) async fn wait_and(
        mut self,
        stop: impl Future<Output = Duration>,
        leftovers: impl FnOnce(bool) -> Leftovers,
    ) -> io::Result<Ending> {
        let mut stop = pin!(stop);
        loop {
            let exited = self.leader.peek()?;
            self.follow_lease()?;
            let left = Moment::now().until(self.entry.stop_at);
            if left.is_zero() {
                self.end_group().await?;
                return Ok(Ending::OutOfLease);
            }
            if let Some(exit) = exited {
                let leftovers = leftovers(exit.terminating_signal().is_some());
                if leftovers != Leftovers::Spared {
                    self.tell(self.entry.grace, leftovers == Leftovers::Told)?;
                    self.end_group().await?;
                }
                self.slot = None;
                return Ok(Ending::Exited(self.leader.wait().await?));
            }
            tokio::select! {
                () = self.leader.changed() => {}
                () = renewal(&mut self.lease) => {}
                () = tokio::time::sleep(left.min(Duration::from_secs(1))) => {}
                grace = &mut stop => {
                    self.tell(grace, false)?;
                    return self.end_group().await.map(Ending::Stopped);
                }
            }
        }
    }

    /// Passes the lease's latest deadlines to the guard.
    fn follow_lease(&mut self) -> io::Result<()> {
        let (Some(slot), Some(lease)) = (&self.slot, &self.lease) else {
            return Ok(());
        };
        let known = self.entry;
        let (stop_at, mut expires_at) = deadlines(Some(lease));
        if lease.is_lost() {
            // "No time left" would otherwise move along with the clock.
            expires_at = expires_at.min(known.expires_at);
        }
        self.entry.expires_at = expires_at;
        if Moment::now() < known.stop_at {
            slot.write(&Entry {
                stop_at,
                ..self.entry
            })?;
            // Looked at again after the write: once the guard may have sent TERM, there is no way back.
            if Moment::now() < known.stop_at {
                self.entry.stop_at = stop_at;
            }
        }
        // A lease can also be cut short, and only then must the guard wake early.
        if self.entry.stop_at.plus(PROBE) < known.stop_at
            || expires_at.plus(PROBE) < known.expires_at
        {
            slot.publish(&self.entry)
        } else {
            slot.write(&self.entry)
        }
    }

    /// Sends TERM, unless the group has had it or that has fallen to the guard.
    fn tell(&mut self, grace: Duration, has_had_it: bool) -> io::Result<()> {
        let now = Moment::now();
        self.entry.grace = grace;
        if now < self.entry.stop_at {
            self.entry.stop_at = now;
            self.entry.told = true;
            if !has_had_it {
                self.group().terminate();
            }
        }
        // The guard finishes the work if this node freezes during the grace.
        self.slot
            .as_ref()
            .map_or(Ok(()), |slot| slot.publish(&self.entry))
    }

    /// Waits out the grace of a group that has had TERM, and kills what is left.
    async fn end_group(&mut self) -> io::Result<Option<ExitStatus>> {
        let mut give_up = Moment::NEVER;
        self.group();
        loop {
            let status = self.leader.try_wait()?;
            let now = Moment::now();
            if (status.is_some() && !self.group().is_alive()) || now >= give_up {
                // For a member that the search missed.
                self.group().kill();
                self.slot = None;
                return Ok(status);
            }
            self.follow_lease()?;
            if now >= self.entry.kill_at() {
                self.group().kill();
                give_up = give_up.min(now.plus(KILL_WAIT));
            }
            tokio::time::sleep(PROBE).await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.slot.is_some() {
            self.group().kill();
        }
    }
}

/// Has the child enter its group in the table before it execs, so that no command ever runs unguarded.
fn spawn_guarded(invocation: Invocation, slot: &Slot, entry: Entry) -> io::Result<Pid> {
    let spawned = invocation.spawn_after(&|| {
        let group = Some(rustix::process::getpid());
        slot.publish(&Entry { group, ..entry })?;
        // The node may have been frozen since it read the lease.
        match Moment::now() < entry.stop_at {
            true => Ok(()),
            false => Err(Errno::CANCELED.into()),
        }
    });
    spawned.map_err(|error| match Errno::from_io_error(&error) {
        Some(Errno::CANCELED) => io::Error::other("the lease ran out first"),
        _ => error,
    })
}

/// When a command under `lease` gets TERM and KILL, unless the lease is renewed.
fn deadlines(lease: Option<&Held>) -> (Moment, Moment) {
    let Some(lease) = lease else {
        return (Moment::NEVER, Moment::NEVER);
    };
    // Read first: a pause between these lines must shorten the time, never stretch it.
    let now = Moment::now();
    let stop_at = now.plus(lease.lost_in());
    let expires_at = now.plus(lease.expires_in().saturating_sub(KILL_AHEAD));
    (stop_at.min(expires_at), expires_at)
}

async fn renewal(lease: &mut Option<Held>) {
    match lease {
        Some(lease) if !lease.is_lost() => lease.changed().await,
        _ => std::future::pending().await,
    }
}

/// What becomes of a group whose leader has exited.
#[derive(PartialEq)]
pub(super) enum Leftovers {
    Spared,
    /// It gets TERM, and KILL after the grace.
    Ended,
    /// It has had TERM, and gets KILL after the grace.
    Told,
}

/// How a command ended.
pub enum Ending {
    /// By itself.
    Exited(ExitStatus),
    /// It was told to stop. There is no status if even KILL did not end it.
    Stopped(Option<ExitStatus>),
    /// It was ended because the lease was not renewed in time.
    OutOfLease,
}

impl Ending {
    /// As a shell gives it.
    pub fn exit_status(&self) -> Option<i32> {
        let (Self::Exited(status) | Self::Stopped(Some(status))) = self else {
            return None;
        };
        status.code().or(status.signal().map(|signal| 128 + signal))
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) | Self::Stopped(Some(status)) => match status.code() {
                Some(code) => write!(f, "exit status {code}"),
                // The standard library knows the names: "signal: 9 (SIGKILL)".
                None if status.signal().is_some() => {
                    write!(f, "killed by {}", status.to_string().replace(':', ""))
                }
                None => status.fmt(f),
            },
            Self::Stopped(None) => f.write_str("still running after KILL"),
            Self::OutOfLease => f.write_str("ended because the lease was not renewed in time"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read};
    use std::sync::Arc;

    use super::*;

    #[tokio::test]
    async fn dropping_a_command_kills_its_whole_group() {
        let (output, writer) = io::pipe().unwrap();
        let script = "trap '' TERM; (echo begun; sleep 60; echo survived) & wait";
        let mut invocation = Invocation::new(["sh", "-c", script]);
        invocation.stdout = Some(writer.into());
        let launch = Launch {
            invocation,
            lease: None,
            grace: Duration::MAX,
            captured: None,
        };
        let process = Supervisor::without_guard()
            .unwrap()
            .spawn(launch, || false)
            .await
            .unwrap();
        let (mut output, mut text) = (BufReader::new(output), String::new());
        output.read_line(&mut text).unwrap();
        drop(process.wait(std::future::pending()));
        output.read_to_string(&mut text).unwrap();
        assert_eq!(text, "begun\n");
    }

    #[tokio::test]
    async fn a_command_that_is_stopped_while_it_waits_for_a_thread_does_not_start() {
        let stopped = Arc::new(std::sync::OnceLock::new());
        let hang = || {
            let stopped = stopped.clone();
            shortage::on_thread(move || *stopped.wait())
        };
        let launch = Launch {
            invocation: Invocation::new(["true"]),
            lease: None,
            grace: Duration::ZERO,
            captured: None,
        };
        let (supervisor, seen) = (Supervisor::without_guard().unwrap(), stopped.clone());
        let spawn = supervisor.spawn(launch, move || seen.get().is_some());
        let stop = async { stopped.set(()) };
        let (.., started, _) = tokio::join!(biased; hang(), hang(), spawn, stop);
        assert!(started.is_err_and(|error| error.to_string().contains("stopped before")));
    }

    #[tokio::test]
    async fn a_command_does_not_exec_past_its_deadline() {
        let start = async |stop_at| {
            let slot = Supervisor::without_guard().unwrap().slot().unwrap();
            let entry = Entry {
                serial: slot.serial,
                group: None,
                stop_at,
                expires_at: Moment::NEVER,
                grace: Duration::ZERO,
                told: false,
                carry_on: false,
            };
            let child = Child::start(|| spawn_guarded(Invocation::new(["true"]), &slot, entry));
            let mut child = child.map_err(|error| error.to_string())?;
            Ok(child.wait().await.unwrap().success())
        };
        assert_eq!(start(Moment::NEVER).await, Ok(true));
        let refusal = "the lease ran out first".to_owned();
        assert_eq!(start(Moment::now()).await, Err(refusal));
    }
}
