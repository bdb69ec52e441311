use crate::job::Record;

bitflags::bitflags! {
    /// What a head tells of its job, so that listings need not read the bodies. The numbers are stored.
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub(crate) struct Flags: i64 {
        /// A run is running.
        const Busy = 1;
        /// A run is pending.
        const Waiting = 2;
        const Paused = 4;
        const Troubled = 8;
        /// It will never run again as it stands.
        const Done = 16;
        /// Only some of the nodes that have its route may run it.
        const Narrowed = 32;
        /// It has been deleted.
        const Tombstone = 64;
        /// It has a `retention` of its own.
        const OwnRetention = 128;
        /// It is retired, or stands by for another name.
        const Dormant = 256;
        /// It stands by for another name.
        const Standby = 512;
        /// Every node is to see it for a while.
        const Shown = 1024;
    }
}

impl Flags {
    pub(crate) fn of(record: &Record) -> Self {
        let waiting = record.live().iter().any(|run| run.is_pending());
        let flags = [
            (Self::Busy, record.is_busy()),
            (Self::Waiting, waiting),
            (Self::Paused, record.is_paused()),
            (Self::Troubled, record.is_troubled()),
            (Self::Done, record.is_done()),
            (Self::Narrowed, !record.terms().on.is_empty()),
            (Self::Dormant, record.is_dormant()),
            (Self::Standby, record.stands_by_for().is_some()),
            (Self::Shown, record.shown_until().is_some()),
            (Self::OwnRetention, record.terms().retention.is_some()),
        ];
        let set = flags.into_iter().filter(|(_, set)| *set);
        set.map(|(flag, _)| flag).collect()
    }
}
