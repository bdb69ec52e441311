//! Catching signals on a command's behalf, and keeping our handlers from acting where they must not.

use std::future::poll_fn;
use std::mem::zeroed;
use std::task::Poll;
use std::{io, ptr};

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

/// Those that would end this process, and that people send on purpose.
const FATAL: [Signal; 7] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
];

/// The signals that this process catches. None is missed between two calls of `next`.
pub(super) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub(super) fn fatal() -> io::Result<Self> {
        let mut signals = Self(Vec::new());
        signals.catch_unless_ignored(&FATAL)?;
        Ok(signals)
    }

    /// A signal that stays ignored, as under `nohup`, is ignored by the command too.
    pub(super) fn catch_unless_ignored(&mut self, signals: &[Signal]) -> io::Result<()> {
        let mut heeded = signals
            .iter()
            .filter(|signal| action(signal.as_raw()) != libc::SIG_IGN);
        heeded.try_for_each(|signal| self.catch(*signal))
    }

    pub(super) fn catch(&mut self, signal: Signal) -> io::Result<()> {
        let stream = unix::signal(SignalKind::from_raw(signal.as_raw()))?;
        self.0.push((signal, stream));
        Ok(())
    }

    /// Of several, gives the one that was asked for first. Cancel-safe.
    pub(super) async fn next(&mut self) -> Signal {
        poll_fn(|task| {
            let mut streams = self.0.iter_mut();
            streams
                .find_map(|(signal, stream)| stream.poll_recv(task).is_ready().then_some(*signal))
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

#[allow(unsafe_code)]
fn action(signal: libc::c_int) -> libc::sighandler_t {
    // SAFETY: all zeroes are a valid sigaction, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction
    }
}

#[allow(unsafe_code)]
pub(super) fn ignore(signal: Signal) {
    // SAFETY: SIG_IGN runs no code.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_IGN) };
}

/// Runs `work` while `signal` has its default action.
#[allow(unsafe_code)]
pub(super) fn uncaught<T>(signal: Signal, work: impl FnOnce() -> T) -> T {
    // SAFETY: all zeroes are a valid sigaction, SIG_DFL runs no code, and what is
    // put back is what was there.
    unsafe {
        let (mut default, mut before): (libc::sigaction, libc::sigaction) = zeroed();
        default.sa_sigaction = libc::SIG_DFL;
        libc::sigaction(signal.as_raw(), &default, &mut before);
        let result = work();
        libc::sigaction(signal.as_raw(), &before, ptr::null_mut());
        result
    }
}

/// While it lives, this thread blocks every signal.
pub(super) struct AllBlocked {
    before: libc::sigset_t,
}

#[allow(unsafe_code)]
impl AllBlocked {
    pub(super) fn new() -> Self {
        // SAFETY: all zeroes are a valid set, and the calls only fill the two in.
        unsafe {
            let (mut all, mut before): (libc::sigset_t, libc::sigset_t) = zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
            Self { before }
        }
    }

    /// For a child, which has inherited the blocking and drops nothing.
    pub(super) fn unblock(&self) {
        // SAFETY: it only reads the set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, ptr::null_mut()) };
    }
}

impl Drop for AllBlocked {
    fn drop(&mut self) {
        self.unblock();
    }
}

/// Takes our handlers from a child that is about to exec, and has it ignore `ignored`.
#[allow(unsafe_code)]
pub(super) fn reset_for_exec(ignored: &[libc::c_int]) {
    #[cfg(target_os = "linux")]
    let last = libc::SIGRTMAX();
    #[cfg(not(target_os = "linux"))]
    let last = 31;
    for signal in 1..=last {
        // Rust ignores PIPE, on which programs rely to end a pipeline.
        let is_ours =
            signal == libc::SIGPIPE || ![libc::SIG_DFL, libc::SIG_IGN].contains(&action(signal));
        let stays_ignored = ignored.contains(&signal);
        // SAFETY: neither action runs any code.
        unsafe {
            // This also drops one that is pending: it was sent to our group, before the child left it.
            if is_ours || stays_ignored {
                libc::signal(signal, libc::SIG_IGN);
            }
            if is_ours && !stays_ignored {
                libc::signal(signal, libc::SIG_DFL);
            }
        }
    }
}
