//! Waiting for a condition instead of for a guessed time.

use std::time::{Duration, Instant};

/// Only a failing test waits this long, so it can suit the busiest machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const POLL: Duration = Duration::from_millis(10);

/// Calls `probe` until it gives a value. Panics after 60 s, naming `what`.
#[track_caller]
pub fn wait_until<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll_for(PATIENCE, probe) {
        Some(value) => value,
        None => panic!("gave up after {PATIENCE:?} of waiting for: {what}"),
    }
}

/// [`wait_until`] on tokio's clock, paused or not. A probe that hangs also
/// ends in the panic.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            match probe().await {
                Some(value) => return value,
                None => tokio::time::sleep(POLL).await,
            }
        }
    };
    let outcome = tokio::time::timeout(PATIENCE, polling).await;
    outcome.unwrap_or_else(|_| panic!("gave up after {PATIENCE:?} of waiting for: {what}"))
}

pub(crate) fn poll_for<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        match probe() {
            // Ever less often, or the probes would take a busy machine from a server that is starting.
            None if began.elapsed() < limit => {
                std::thread::sleep((began.elapsed() / 16).clamp(POLL, POLL * 25))
            }
            outcome => return outcome,
        }
    }
}
