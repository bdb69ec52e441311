use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::Name;

/// A job's place in the timer.
pub(crate) type Key = (Timestamp, u64);

/// The jobs that wait for a time on the store's clock.
#[derive(Default)]
pub(crate) struct Timer {
    queue: BTreeMap<Key, Name>,
    keys: u64,
}

impl Timer {
    /// Moves the entry that `key` holds to `time`, or takes it out.
    pub(crate) fn set(&mut self, key: &mut Option<Key>, name: &Name, time: Option<Timestamp>) {
        if let Some(old) = key.take() {
            self.queue.remove(&old);
        }
        if let Some(time) = time {
            self.keys += 1;
            self.queue
                .insert(*key.insert((time, self.keys)), name.clone());
        }
    }

    pub(crate) fn next(&self) -> Option<Timestamp> {
        self.queue.first_key_value().map(|(key, _)| key.0)
    }

    pub(crate) fn pop_due(&mut self, now: Timestamp) -> Option<Name> {
        let first = self.queue.first_entry()?;
        (first.key().0 <= now).then(|| first.remove())
    }
}
