//! Users' lock names, and owners, as a store sees them.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;

use super::Layout;
use crate::Store;
use crate::store::{SLOT, USER_LOCKS, first_slot};

pub(super) fn prefix(layout: Layout) -> &'static str {
    match layout {
        Layout::ShedLock => "",
        _ => USER_LOCKS,
    }
}

/// A lock with a limit of n is n locks, of which the first has the plain name.
pub(super) fn slot(family: &str, name: &str, slot: u32) -> Arc<str> {
    match slot {
        0 => format!("{family}{name}").into(),
        _ => format!("{family}{name}{SLOT}{slot}").into(),
    }
}

/// The user's name in a stored one.
pub(super) fn plain(layout: Layout, stored: &str) -> &str {
    let name = first_slot(stored);
    name.strip_prefix(prefix(layout)).unwrap_or(name)
}

/// `TIME-RANDOM@HOST:PID`. The time puts waiters in order: a wrong clock
/// costs some fairness and no safety.
pub(super) fn new_owner(store: &Store) -> Arc<str> {
    static LAST: AtomicI64 = AtomicI64::new(0);
    static HOLDER: LazyLock<String> = LazyLock::new(|| {
        let host = gethostname::gethostname().to_string_lossy().into_owned();
        format!("{}:{}", printable(&host), std::process::id())
    });
    LAST.fetch_max(Timestamp::now().as_microsecond(), Ordering::Relaxed);
    owner(
        LAST.fetch_add(1, Ordering::Relaxed),
        store.random(),
        &HOLDER,
    )
}

/// Of a `holder` that first asked `since` then.
pub(super) fn owner_for(since: Timestamp, random: u64, holder: &str) -> Arc<str> {
    owner(
        since.as_microsecond().clamp(0, (1 << 56) - 1),
        random,
        &printable(holder),
    )
}

fn owner(time: i64, random: u64, holder: &str) -> Arc<str> {
    format!("{time:014x}-{random:016x}@{holder}").into()
}

fn printable(name: &str) -> String {
    name.chars()
        .filter(char::is_ascii_graphic)
        .take(64)
        .collect()
}

/// The part of an owner that people care for. Java's are a host's name, or end in `@HOST…` too.
pub(super) fn holder(owner: &str) -> &str {
    owner.split_once('@').map_or(owner, |(_, holder)| holder)
}
