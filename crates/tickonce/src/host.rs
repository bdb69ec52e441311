//! The clock that waiting is done on, and the place where the watchdog runs.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};

/// A reading of a [`Host`]'s clock, which never steps.
pub(crate) type Moment = Duration;

/// Timers stand still while the machine sleeps, so long waits look up this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Host {
    /// A clock that includes suspend, and a thread that job code cannot block.
    #[cfg_attr(not(feature = "_remote"), allow(dead_code))]
    System,
    /// The caller's runtime for both, so that a paused clock governs everything.
    Runtime {
        origin: tokio::time::Instant,
        real_origin: std::time::Instant,
    },
}

impl Host {
    pub(crate) fn runtime() -> Self {
        Self::Runtime {
            origin: tokio::time::Instant::now(),
            real_origin: std::time::Instant::now(),
        }
    }

    pub(crate) fn now(self) -> Moment {
        match self {
            Self::System => uptime(),
            Self::Runtime { origin, .. } => origin.elapsed(),
        }
    }

    /// Whether the clock has run ahead of real time, as only a paused one does.
    pub(crate) fn is_virtual(self) -> bool {
        match self {
            Self::System => false,
            Self::Runtime { real_origin, .. } => {
                self.now() > real_origin.elapsed() + Duration::from_millis(500)
            }
        }
    }

    pub(crate) async fn sleep_until(self, moment: Moment) {
        loop {
            let left = moment.saturating_sub(self.now());
            match self {
                _ if left.is_zero() => return,
                Self::System => tokio::time::sleep(left.min(LONGEST_SLEEP)).await,
                Self::Runtime { .. } => tokio::time::sleep(left).await,
            }
        }
    }

    /// Runs `task` where the watchdog belongs; nowhere if that runtime is gone.
    pub(crate) fn spawn_apart(self, task: impl Future<Output = ()> + Send + 'static) {
        let runtime = match self {
            Self::System => Some(WATCHDOG_THREAD.clone()),
            Self::Runtime { .. } => Handle::try_current().ok(),
        };
        if let Some(runtime) = runtime {
            runtime.spawn(self::task(task));
        }
    }
}

/// Every task of a node's or a lock's goes through this as it is spawned, so
/// that the simulation can freeze a process whole.
pub(crate) fn task<F: Future>(future: F) -> impl Future<Output = F::Output> {
    #[cfg(test)]
    let future = crate::simulation::adopt(future);
    future
}

static WATCHDOG_THREAD: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("the system refused the watchdog's runtime");
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("tickonce-watchdog".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))
        .expect("the system refused the watchdog's thread");
    handle
});

#[cfg(unix)]
fn uptime() -> Duration {
    use rustix::time::{ClockId, clock_gettime};
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let now = clock_gettime(ClockId::Boottime);
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let now = clock_gettime(ClockId::Monotonic);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

#[cfg(not(unix))]
fn uptime() -> Duration {
    static ORIGIN: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
    ORIGIN.elapsed()
}
