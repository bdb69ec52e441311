//! The jobs that wait for a time on the store's clock.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use jiff::Timestamp;

use super::store_clock::micros_rounded_up;
use crate::Name;

/// What a job needs when its time has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    Plan,
    /// A free worker, and then a plan. Without a worker there is nothing to do for the job.
    Worker,
}

/// A job's entry. Those of one time ring in the order in which they were set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    micros: i64,
    serial: u32,
    need: Need,
}

#[derive(Default)]
pub(super) struct Timer {
    queue: BTreeMap<Key, Name>,
    serial: u32,
}

impl Timer {
    /// Moves the entry that `key` holds to `alarm`, or takes it out.
    pub(super) fn set(
        &mut self,
        key: &mut Option<Key>,
        name: &Name,
        alarm: Option<(Timestamp, Need)>,
    ) {
        if let Some(old) = key.take() {
            self.queue.remove(&old);
        }
        let Some((time, need)) = alarm else { return };
        while key.is_none() {
            self.serial = self.serial.wrapping_add(1);
            let (micros, serial) = (micros_rounded_up(time), self.serial);
            if let Entry::Vacant(free) = self.queue.entry(Key {
                micros,
                serial,
                need,
            }) {
                *key = Some(*free.key());
                free.insert(name.clone());
            }
        }
    }

    pub(super) fn next(&self) -> Option<Timestamp> {
        let (first, _) = self.queue.first_key_value()?;
        Some(Timestamp::from_microsecond(first.micros).unwrap_or(Timestamp::MAX))
    }

    /// Takes out the first entry if it is due. The caller must drop that job's `Key`.
    pub(super) fn pop_due(&mut self, now: Timestamp) -> Option<(Name, Need)> {
        let first = self.queue.first_entry()?;
        let Key { micros, need, .. } = *first.key();
        (micros <= now.as_microsecond()).then(|| (first.remove(), need))
    }
}
