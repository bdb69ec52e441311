//! Starting commands with few threads, and in turn when processes or descriptors are short.

use std::io;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use tokio::sync::{Mutex, Semaphore};

/// A thread counts as a process, so one for each start would leave none for the commands.
static THREADS: Semaphore = Semaphore::const_new(2);
/// A call that takes longer hangs on a file system or a directory server, and must hold up no other.
const HUNG: Duration = Duration::from_secs(1);

/// The commands that have failed to start, in order.
static LINE: Mutex<()> = Mutex::const_new(());
const TURN: Duration = Duration::from_millis(20);

static WARNED: std::sync::Mutex<Option<Instant>> = std::sync::Mutex::new(None);
const REMINDER: Duration = Duration::from_secs(60);

/// Makes a call that may block.
pub(crate) async fn on_thread<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let permit = THREADS.acquire().await;
    let mut thread = tokio::task::spawn_blocking(call);
    if let Ok(returned) = tokio::time::timeout(HUNG, &mut thread).await {
        return Ok(returned?);
    }
    drop(permit);
    Ok(thread.await?)
}

pub(crate) fn is_cause_of(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::AGAIN | Errno::MFILE | Errno::NFILE)
    )
}

/// Fails if no descriptor is to be had.
pub(crate) fn check_descriptors() -> io::Result<()> {
    io::pipe().map(drop)
}

/// Waits until it is worth trying again. What is short may be freed by any process, so nothing announces it.
pub(crate) async fn next_turn() {
    let _first = LINE.lock().await;
    tokio::time::sleep(TURN).await;
}

pub(crate) fn explain(error: &io::Error) -> String {
    let (what, limit) = match Errno::from_io_error(error) {
        Some(Errno::AGAIN) => ("processes", "ulimit -u or the cgroup's pids.max"),
        Some(Errno::NFILE) => ("open files", "the system's limit"),
        _ => ("open files", "ulimit -Hn"),
    };
    format!("no more {what} are allowed; raise {limit}, or lower --workers")
}

pub(crate) fn warn(error: &io::Error) {
    let mut warned = WARNED.lock().unwrap_or_else(PoisonError::into_inner);
    if warned.is_none_or(|at| at.elapsed() >= REMINDER) {
        *warned = Some(Instant::now());
        tracing::warn!("commands wait their turn: {}", explain(error));
    }
}
