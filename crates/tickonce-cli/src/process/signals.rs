//! Hearing signals in a command's stead, and acting on them as if they had not been heard.

use std::future::poll_fn;
use std::mem::{MaybeUninit, zeroed};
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
        let mut heeded = signals.iter().filter(|signal| !is_ignored(**signal));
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
fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes are a valid sigaction, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal.as_raw(), ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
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

/// Runs `work` while this thread blocks `signal`. May be called after a fork.
#[allow(unsafe_code)]
pub(super) fn blocked<T>(signal: Signal, work: impl FnOnce() -> T) -> T {
    let (mut set, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled in by one call before the next reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), signal.as_raw());
        libc::pthread_sigmask(libc::SIG_BLOCK, set.as_ptr(), before.as_mut_ptr());
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        result
    }
}
