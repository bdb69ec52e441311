//! How a lock is written: a string key that expires, holding `[HEAD]OWNER#TOKEN`.
//!
//! The token has 16 digits, and a lock that is released but still taken has no
//! owner. Only ShedLock's layout has a head, `ADDED:TIME@`.

use std::borrow::Cow;
use std::sync::LazyLock;

use jiff::Timestamp;

use super::script::Script;
use crate::job::Layout;

const SHEDLOCK_HEAD: usize = "ADDED:2026-01-01T00:00:00.000Z@".len();
const TOKEN_DIGITS: usize = 16;

pub(super) struct Scripts {
    pub(super) acquire: Script,
    pub(super) renew: Script,
    pub(super) release: Script,
    pub(super) withhold: Script,
    pub(super) clear: Script,
}

impl Scripts {
    fn new(head: usize) -> Self {
        let head = format!("local HEAD = {head}\n");
        let script = |body| {
            let (clock, index) = (include_str!("lua/clock.lua"), include_str!("lua/index.lua"));
            Script::new(&[&head, clock, index, body])
        };
        Self {
            acquire: script(include_str!("lua/acquire.lua")),
            renew: script(include_str!("lua/renew.lua")),
            release: script(include_str!("lua/release.lua")),
            withhold: script(include_str!("lua/withhold.lua")),
            clear: script("index(KEYS[2], KEYS[1]) return redis.call('DEL', KEYS[1])"),
        }
    }
}

pub(super) fn scripts(layout: Layout) -> &'static Scripts {
    static NATIVE: LazyLock<Scripts> = LazyLock::new(|| Scripts::new(0));
    static SHEDLOCK: LazyLock<Scripts> = LazyLock::new(|| Scripts::new(SHEDLOCK_HEAD));
    match layout {
        Layout::ShedLock => &SHEDLOCK,
        _ => &NATIVE,
    }
}

pub(super) fn head(layout: Layout) -> String {
    match layout {
        Layout::ShedLock => format!("ADDED:{:.3}@", Timestamp::now()),
        _ => String::new(),
    }
}

/// An owner as it is stored. ShedLock puts the host before the unique part.
pub(super) fn owner(layout: Layout, owner: &str) -> Cow<'_, str> {
    match (layout, owner.split_once('@')) {
        (Layout::ShedLock, Some((unique, host))) => format!("{host}:{unique}").into(),
        _ => owner.into(),
    }
}

/// The owner and token in a value that was written here.
pub(super) fn read(layout: Layout, value: &str) -> Option<(String, u64)> {
    let (rest, token) = value.rsplit_once('#')?;
    let token = token.parse().ok().filter(|_| token.len() == TOKEN_DIGITS)?;
    if layout == Layout::Native {
        return Some((rest.to_owned(), token));
    }
    let owner = rest.get(SHEDLOCK_HEAD..)?;
    Some(match owner.rsplit_once(':') {
        Some((host, unique)) => (format!("{unique}@{host}"), token),
        None => (owner.to_owned(), token),
    })
}
