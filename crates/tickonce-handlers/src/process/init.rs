//! Being PID 1, as in a container: every orphan becomes our child and must be reaped.
//!
//! Reaping any child would steal the statuses that the node waits for, so PID 1
//! does only this, and the node runs as its child.

use std::io;
use std::process::ExitCode;

use rustix::process::{Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

use super::helper;

/// Whether this process is PID 1.
pub fn is_needed() -> bool {
    std::process::id() == 1
}

/// Runs this command line again as a child, passes signals on, and exits as it does.
pub async fn run() -> io::Result<ExitCode> {
    let mut children = signal(SignalKind::child())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;

    // A reload must not kill it before it listens. In a session of its own, Ctrl-C reaches it only once.
    let node = helper::this_program(std::env::args_os().skip(1), &[libc::SIGHUP])?.spawn()?;

    loop {
        while let Some((child, status)) = wait(WaitOptions::NOHANG)? {
            if child == node {
                return Ok(ExitCode::from(match status.terminating_signal() {
                    // Stopped before it had begun anything.
                    Some(libc::SIGTERM | libc::SIGINT) => 0,
                    Some(signal) => 128 + signal as u8,
                    None => status.exit_status().unwrap_or(1) as u8,
                }));
            }
        }
        let signal = tokio::select! {
            _ = children.recv() => continue,
            _ = terminate.recv() => Signal::TERM,
            _ = interrupt.recv() => Signal::INT,
            _ = hangup.recv() => Signal::HUP,
        };
        kill_process(node, signal)?;
    }
}
