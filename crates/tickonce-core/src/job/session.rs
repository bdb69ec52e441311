use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::schedule::millis::rounded_up;

/// Far more sessions than a worker opens in a lease, and far too few for two random ones to be that close.
const FOLLOWING: u64 = 1 << 16;

/// One unbroken stay of a node in the cluster. Runs hang on it.
///
/// It carries its lease, so that any node knows how long to watch it before
/// reaping, even when nothing else of the session is left in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SessionId(u64, u64);

impl SessionId {
    /// `lease` is `None` for a session that lasts until it is released.
    pub fn new(random: u64, lease: Option<Duration>) -> Self {
        Self(random, lease.map_or(0, rounded_up) as u64)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (random, millis) = text.split_once('-')?;
        Some(Self(
            u64::from_str_radix(random, 16).ok()?,
            millis.parse().ok()?,
        ))
    }

    pub fn random(self) -> u64 {
        self.0
    }

    /// Whether both are one worker's, and it has opened this one since. A worker's sessions have consecutive numbers.
    pub fn follows(self, earlier: Self) -> bool {
        (1..=FOLLOWING).contains(&self.0.wrapping_sub(earlier.0))
    }

    pub fn lease(self) -> Option<Duration> {
        (self.1 > 0).then(|| Duration::from_millis(self.1))
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{}", self.0, self.1)
    }
}
