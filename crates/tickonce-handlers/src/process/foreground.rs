//! A command that behaves as if the shell had started it, and not this process.
//!
//! The guard needs it in a process group of its own, but a terminal serves one group
//! at a time, and ours may also hold a script or the rest of a pipeline. So the
//! terminal goes to whichever group last tried to use it, and what its keys do to
//! one group is repeated for the other.

use std::cell::Cell;
use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::time::Duration;

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, getpid, kill_current_process_group, kill_process, waitid,
};
use tickonce::lock::Held;

use super::group::Group;
use super::running::Leftovers;
use super::signals::{self, Signals};
use super::terminal::{Terminal, own_group};
use super::{Ending, Invocation, Launch, Supervisor};

/// The time between TERM and KILL, as for a job.
const GRACE: Duration = Duration::from_secs(3);
/// If no CONT is heard this long after stopping, the system has not let us stop.
const WAKE_PATIENCE: Duration = Duration::from_secs(1);

/// Stands between the user's terminal and signals, and one command.
pub struct Foreground {
    stderr: Stderr,
    signals: Signals,
    terminal: Option<Terminal>,
    /// The command had the terminal to the end, so the rest of our group heard no key.
    kept_terminal: bool,
    /// We have been sent INT.
    interrupted: bool,
}

/// The program's own standard error, whose lines may wait in a queue.
#[derive(Clone, Copy)]
struct Stderr {
    note: fn(&str),
    flush: fn(),
}

impl Foreground {
    /// From here on no signal that can be passed on ends this process.
    ///
    /// `note` shows the user a line, and `flush` waits until all lines have been written.
    pub fn listen(note: fn(&str), flush: fn()) -> io::Result<Self> {
        Ok(Self {
            stderr: Stderr { note, flush },
            signals: Signals::fatal()?,
            terminal: Terminal::open(),
            kept_terminal: false,
            interrupted: false,
        })
    }

    /// A signal that says to give up, before there is a command to pass it to.
    pub async fn signalled(&mut self) -> i32 {
        let signal = self.signals.next().await;
        self.interrupted = signal == Signal::INT;
        signal.as_raw()
    }

    /// Runs a program with its arguments, and with `env` added to our variables. The inner error is why it could not start.
    pub async fn run(
        &mut self,
        supervisor: &Supervisor,
        words: &[OsString],
        env: &[(&str, &str)],
        lease: &Held,
    ) -> io::Result<io::Result<Ending>> {
        self.catch_job_control()?;
        let lent = self.terminal.as_ref().filter(|tty| is_whole_job(tty));
        let mut invocation = Invocation::new(words);
        invocation.set_env(env.iter().copied());
        invocation.terminal = lent.cloned();
        let launch = Launch {
            invocation,
            lease: Some(lease.clone()),
            grace: GRACE,
            captured: None,
        };
        let process = match supervisor.spawn(launch, || false).await {
            Ok(process) => process,
            Err(error) => {
                lent.inspect(|terminal| terminal.take());
                signals::ignore(Signal::TTOU);
                return Ok(Err(error));
            }
        };

        let (leader, told) = (process.id(), Cell::new(None));
        let mut relay = Relay {
            stderr: self.stderr,
            leader,
            group: Group::led_by(leader),
            terminal: self.terminal.as_ref(),
            lease,
            uses_terminal: lent.is_some(),
            suspending: false,
            interrupted: &mut self.interrupted,
            told: &told,
        };
        // A shell dies of a signal at once, while the program that it ran is still at work.
        let leftovers = |killed: bool| match told.get() {
            Some(Signal::TERM) => Leftovers::Told,
            None if !killed => Leftovers::Spared,
            _ => Leftovers::Ended,
        };
        let ending = tokio::select! {
            biased;
            ending = process.wait_and(std::future::pending(), leftovers) => ending,
            never = relay.run(&mut self.signals) => match never {},
        };
        self.kept_terminal = relay.take_terminal_back();
        // Caught, it would have a message from the background retried for ever under `stty tostop`.
        signals::ignore(Signal::TTOU);
        ending.map(Ok)
    }

    fn catch_job_control(&mut self) -> io::Result<()> {
        self.signals.catch(Signal::CONT)?;
        self.signals
            .catch_unless_ignored(&[Signal::TSTP, Signal::WINCH])?;
        if self.terminal.is_some() {
            // Even if ignored, as in `$(…)`: they are how a command asks for the terminal.
            self.signals.catch(Signal::TTIN)?;
            self.signals.catch(Signal::TTOU)?;
        }
        self.signals.catch(Signal::CHILD)
    }

    /// The exit status for a command that ended so.
    pub fn exit_as(self, status: std::process::ExitStatus) -> ExitCode {
        match status.signal() {
            Some(signal) => self.exit_by(signal),
            None => ExitCode::from(status.code().unwrap_or(1) as u8),
        }
    }

    /// The exit status for an end by `signal`. After Ctrl-C it does not return: a
    /// shell leaves its script or loop only if its child has died of INT too.
    pub fn exit_by(self, signal: i32) -> ExitCode {
        let mut keys = [Signal::INT, Signal::QUIT].into_iter();
        if let Some(key) = keys.find(|key| key.as_raw() == signal)
            && self.terminal.is_some_and(|terminal| terminal.is_ours())
        {
            (self.stderr.flush)();
            if self.kept_terminal && !self.interrupted {
                let _ = kill_current_process_group(key);
            }
            if key == Signal::INT && (self.kept_terminal || self.interrupted) {
                let _ = signals::uncaught(key, || kill_process(getpid(), key));
            }
        }
        ExitCode::from(128 + signal as u8)
    }
}

/// Whether we were typed alone at a prompt, so that nobody else can want the terminal.
fn is_whole_job(terminal: &Terminal) -> bool {
    own_group() == Some(getpid())
        && terminal.is_ours()
        && io::stdin().is_terminal()
        && io::stdout().is_terminal()
}

/// Keeps the command's group and ours in step.
struct Relay<'a> {
    stderr: Stderr,
    leader: Pid,
    group: Group,
    terminal: Option<&'a Terminal>,
    lease: &'a Held,
    /// The command gets the terminal whenever our job is in the foreground.
    uses_terminal: bool,
    /// TSTP has been passed on, and we stop when the command does.
    suspending: bool,
    interrupted: &'a mut bool,
    /// The last signal passed on that means "end".
    told: &'a Cell<Option<Signal>>,
}

impl Relay<'_> {
    async fn run(&mut self, signals: &mut Signals) -> Infallible {
        loop {
            let signal = signals.next().await;
            if signal != Signal::CHILD {
                self.pass_on(signal);
            } else if let Some(stop) = self.stopped_by()
                && self.follow_stop(stop)
            {
                match tokio::time::timeout(WAKE_PATIENCE, signals.next()).await {
                    Ok(signal) => self.pass_on(signal),
                    // No shell is left to bring us to the foreground. The system
                    // does the same to a stopped job that loses its shell.
                    Err(_) => self.pass_on(Signal::HUP),
                }
            }
        }
    }

    fn pass_on(&mut self, signal: Signal) {
        match signal {
            Signal::CONT => self.resume(),
            // These mean something to one program, and would kill its children.
            Signal::USR1 | Signal::USR2 | Signal::ALARM => self.group.signal_leader(signal),
            // Another member of our group, such as a pager, wants the terminal.
            Signal::TTIN | Signal::TTOU if self.take_terminal_back() || self.in_foreground() => {
                self.uses_terminal = false;
                let _ = kill_current_process_group(Signal::CONT);
            }
            Signal::TSTP => {
                self.suspending = true;
                self.group.signal(signal);
            }
            Signal::HUP | Signal::INT | Signal::QUIT | Signal::TERM => {
                *self.interrupted |= signal == Signal::INT;
                if signal != Signal::HUP {
                    self.told.set(Some(signal));
                }
                self.group.signal(signal);
                self.resume();
            }
            Signal::CHILD => {}
            _ => self.group.signal(signal),
        }
    }

    fn stopped_by(&self) -> Option<Signal> {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
        let status = waitid(WaitId::Pid(self.leader), options).ok()??;
        Signal::from_named_raw(status.stopping_signal()?)
    }

    /// Acts on the command's having stopped. True if it now waits for the foreground.
    fn follow_stop(&mut self, stop: Signal) -> bool {
        let asks = matches!(stop, Signal::TTIN | Signal::TTOU);
        // Some, such as top, catch those two and stop themselves with STOP.
        let may_ask = asks || (stop == Signal::STOP && io::stdin().is_terminal());
        if self.suspending && !asks {
            self.suspend(|| kill_process(getpid(), Signal::TSTP));
        } else if asks && self.has_terminal() {
            // It asked just before it was given it.
            self.resume();
        } else if self.has_terminal() {
            self.suspend(|| kill_current_process_group(Signal::TSTP));
        } else if may_ask && self.in_foreground() {
            self.uses_terminal = true;
            self.resume();
        } else if asks && self.terminal.is_some() {
            self.uses_terminal = true;
            let _ = signals::uncaught(stop, || kill_current_process_group(stop));
            return true;
        }
        false
    }

    /// Stops until `fg` or `bg`. Where no shell could give those, the system drops the signal.
    fn suspend(&mut self, stop: impl FnOnce() -> rustix::io::Result<()>) {
        self.take_terminal_back();
        if self.in_foreground() && io::stderr().is_terminal() {
            (self.stderr.note)(&format!(
                "tickonce: the lock is not renewed while stopped; continue within {} s, or the command is ended",
                self.lease.lost_in().as_secs()
            ));
            (self.stderr.flush)();
        }
        let _ = signals::uncaught(Signal::TSTP, stop);
        self.resume();
    }

    fn resume(&mut self) {
        self.suspending = false;
        if let Some(terminal) = self.terminal
            && self.uses_terminal
            && terminal.is_ours()
        {
            terminal.give(self.leader);
        }
        self.group.signal(Signal::CONT);
    }

    fn in_foreground(&self) -> bool {
        self.terminal.is_some_and(Terminal::is_ours)
    }

    fn has_terminal(&self) -> bool {
        self.terminal.is_some_and(|tty| tty.is_with(self.leader))
    }

    /// False if the command did not have it.
    fn take_terminal_back(&self) -> bool {
        let lent = self.terminal.filter(|_| self.has_terminal());
        lent.map(Terminal::take).is_some()
    }
}
