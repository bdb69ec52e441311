//! How long a lease asks for, at each point of its life. Pure.

use std::time::Duration;

/// A holder is told to stop a fifth of the ttl early, but no earlier than this.
const LONGEST_MARGIN: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Plan {
    pub(crate) ttl: Duration,
    renewals_per_ttl: u32,
    at_least: Duration,
    at_most: Duration,
}

impl Plan {
    pub(crate) fn renewed(ttl: Duration, renewals_per_ttl: u32) -> Self {
        Self {
            ttl,
            renewals_per_ttl,
            at_least: Duration::ZERO,
            at_most: Duration::MAX,
        }
    }

    pub(crate) fn between(self, at_least: Duration, at_most: Option<Duration>) -> Self {
        let at_most = at_most.unwrap_or(Duration::MAX);
        Self {
            ttl: self.ttl.min(at_most),
            at_least,
            at_most,
            ..self
        }
    }

    /// For a grant that was heard of at `age`, which is when `at_least` has surely begun.
    pub(crate) fn granted_at(self, age: Duration) -> Self {
        match self.at_least {
            Duration::ZERO => self,
            at_least => Self {
                at_least: at_least + age,
                ..self
            },
        }
    }

    /// Whether it matters how long ago the lock was taken.
    pub(crate) fn is_bounded(self) -> bool {
        !self.at_least.is_zero() || self.at_most != Duration::MAX
    }

    /// The rest of it, for a lease that counts its age anew from `age` on.
    pub(crate) fn after(self, age: Duration) -> Self {
        let at_most = (self.at_most != Duration::MAX).then(|| self.at_most.saturating_sub(age));
        Self {
            at_least: self.hold_at(age),
            at_most: at_most.unwrap_or(Duration::MAX),
            ..self
        }
    }

    /// The ttl to ask for at `age`. It always covers `at_least`, so that a
    /// holder's crash does not let a duplicate in, and never passes `at_most`.
    pub(crate) fn ttl_at(self, age: Duration) -> Duration {
        self.ttl
            .max(self.hold_at(age))
            .min(self.at_most.saturating_sub(age))
    }

    /// How long the lock stays taken if it is released at `age`.
    pub(crate) fn hold_at(self, age: Duration) -> Duration {
        self.at_least.saturating_sub(age)
    }

    /// Whether a ttl asked for at `age` reaches the end, so that no renewal follows.
    pub(crate) fn is_last(self, age: Duration, ttl: Duration) -> bool {
        age + ttl >= self.at_most
    }

    pub(crate) fn interval(self) -> Duration {
        self.ttl / self.renewals_per_ttl
    }

    /// How long before the lock can pass on its holder is told to stop.
    pub(crate) fn margin(self) -> Duration {
        (self.ttl / 5).min(LONGEST_MARGIN)
    }
}
