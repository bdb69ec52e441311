//! The store inside the process. Every call completes without waiting.

mod clock;
mod jobs;
mod locks;

use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::watch;

use super::{Backend, LockSide};
use crate::host::Host;

pub(super) fn open(now: Timestamp) -> Backend {
    let host = Host::runtime();
    let clock = Arc::new(clock::Clock::new(host, now));
    on_clock(host, Arc::new(move || clock.now()))
}

type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

pub(super) fn on_clock(host: Host, clock: Clock) -> Backend {
    let writes = watch::Sender::new(0);
    let locks = Arc::new(locks::Locks::new(clock.clone(), writes.clone()));
    Backend {
        jobs: Some(Arc::new(jobs::Jobs::new(clock, writes.clone()))),
        locks: LockSide {
            main: locks.clone(),
            renewals: locks,
        },
        shedlock: None,
        host,
        writes: Some(writes),
        capabilities: super::Capabilities {
            is_immediate: true,
            is_private: true,
        },
    }
}
