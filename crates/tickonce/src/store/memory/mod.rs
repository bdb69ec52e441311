//! The store inside the process. Every call completes without waiting.

mod chunks;
mod clock;
mod history;
mod jobs;
mod locks;
mod records;

use std::sync::Arc;

use jiff::Timestamp;

use super::{Backend, Listeners, LockSide};
use crate::host::Host;

pub(super) fn open(now: Timestamp) -> Backend {
    let host = Host::runtime();
    let clock = Arc::new(clock::Clock::new(host, now));
    on_clock(host, Arc::new(move || clock.now()))
}

type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

pub(super) fn on_clock(host: Host, clock: Clock) -> Backend {
    let listeners = Arc::<Listeners>::default();
    let locks = Arc::new(locks::Locks::new(clock.clone(), listeners.clone()));
    Backend {
        namespace: String::new(),
        jobs: Some(Arc::new(jobs::Jobs::new(clock, listeners.clone()))),
        locks: LockSide {
            main: locks.clone(),
            renewals: locks,
        },
        shedlock: None,
        host,
        listeners: Some(listeners),
        capabilities: super::Capabilities {
            is_immediate: true,
            is_private: true,
            has_inbox: false,
            is_in_memory: true,
        },
    }
}
