//! The rules that the simulation can take out, to prove that its checker would notice.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Safeguard {
    /// A commit applies only to the version that it expects.
    VersionCheck,
    /// Only a lock's owner can renew or release it.
    OwnerCheck,
    /// A holder stops by its own clock when it cannot renew.
    LocalDeadline,
    /// An interrupted run uses its remaining attempts.
    InterruptedRetry,
    /// An interrupted run with no attempt left is a trouble.
    InterruptedTrouble,
    /// The outcome of a run that was given up as lost is still recorded.
    LateOutcome,
    /// Only a run that is known to be alive has a firing skipped for overlap.
    LiveOverlap,
    /// A renamed job fires under one name at a time.
    Handover,
    /// A job that a reload took out is no trouble.
    Retirement,
    /// An edit overrides only the keys that it changed.
    KeyOverrides,
    /// An override that its declaration makes invalid is a trouble.
    InvalidEditTrouble,
    /// A changed rate or delay counts from the last firing.
    KeptRhythm,
    /// A pause holds the runs that wait.
    PauseHolds,
    /// A reset leaves a pause as it is.
    ResetKeepsPause,
    /// A one-shot that is replaced with other work fires again.
    ReplacedOneShot,
    /// A dependent with no parent is a trouble.
    NoParentTrouble,
    /// A run that no later firing stands in for waits for its lock.
    LockWait,
    /// A firing that is skipped for its lock is a trouble.
    LockTrouble,
    /// The failure of an event's or a backfill's run outlasts the success of other work.
    UndoneWork,
    /// A run that takes far longer than usual is a trouble.
    HungTrouble,
    /// A due job that no node starts is a trouble.
    LateTrouble,
    /// A node's death is a trouble.
    DeathTrouble,
    /// Cron remembers more than one stretch in which it did not fire.
    ClockGaps,
    /// A run under a limit holds one of its locks.
    LimitLocks,
    /// A rate's lock stays taken after a round of starts.
    RateRest,
    /// An addition whose reply was lost is recognised, and not made again.
    KnownAdditions,
}

#[cfg(feature = "_simulation")]
thread_local! {
    pub static WITHOUT: std::cell::Cell<Option<Safeguard>> = const { std::cell::Cell::new(None) };
}

impl Safeguard {
    /// Always, outside the simulation.
    pub fn is_on(self) -> bool {
        #[cfg(feature = "_simulation")]
        return WITHOUT.get() != Some(self);
        #[cfg(not(feature = "_simulation"))]
        true
    }
}
