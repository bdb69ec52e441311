use std::fmt;

/// Whose rules a cron expression follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// Five fields from the minute, or a macro such as `@daily`, as in a
    /// crontab. Sunday is 0 or 7.
    Unix,
    /// Six fields from the second, or a macro. Sunday is 0 or 7.
    Spring,
    /// Six fields from the second and an optional year, with `?` in one of the
    /// day fields. Sunday is 1.
    Quartz,
}

impl Dialect {
    #[doc(hidden)]
    pub const ALL: [Self; 3] = [Self::Unix, Self::Spring, Self::Quartz];

    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::Unix => "unix",
            Self::Spring => "spring",
            Self::Quartz => "quartz",
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
