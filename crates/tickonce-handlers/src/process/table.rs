//! The live groups and their deadlines, in a nameless file that node and guard share.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rustix::process::Pid;

use super::clock::{Moment, nanos};

const WORDS: usize = 8;
const SLOT_BYTES: usize = WORDS * 8;

/// One command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Entry {
    /// Tells apart the commands that use one slot in turn.
    pub(super) serial: u64,
    /// Filled in by the command itself, before it execs.
    pub(super) group: Option<Pid>,
    /// When the group gets TERM.
    pub(super) stop_at: Moment,
    /// When it must be gone, whatever is left of its grace.
    pub(super) expires_at: Moment,
    pub(super) grace: Duration,
    /// The node has sent TERM itself. Many programs take a second one to mean "now".
    pub(super) told: bool,
    /// The command may outlive the node.
    pub(super) carry_on: bool,
}

impl Entry {
    pub(super) fn kill_at(&self) -> Moment {
        self.stop_at.plus(self.grace).min(self.expires_at)
    }

    fn encode(&self) -> [u8; SLOT_BYTES] {
        let mut words = [
            self.serial,
            Pid::as_raw(self.group) as u64,
            self.stop_at.0,
            self.expires_at.0,
            nanos(self.grace),
            self.told.into(),
            self.carry_on.into(),
            0,
        ];
        words[WORDS - 1] = checksum(&words);
        let mut bytes = [0; SLOT_BYTES];
        bytes.copy_from_slice(words.map(u64::to_ne_bytes).as_flattened());
        bytes
    }

    fn decode(bytes: &[u8; SLOT_BYTES]) -> Option<Self> {
        let words: [u64; WORDS] =
            std::array::from_fn(|i| u64::from_ne_bytes(bytes.as_chunks().0[i]));
        let [
            serial,
            group,
            stop_at,
            expires_at,
            grace,
            told,
            carry_on,
            sum,
        ] = words;
        (sum == checksum(&words)).then(|| Self {
            serial,
            group: Pid::from_raw(group as i32),
            stop_at: Moment(stop_at),
            expires_at: Moment(expires_at),
            grace: Duration::from_nanos(grace),
            told: told != 0,
            carry_on: carry_on != 0,
        })
    }
}

fn checksum(words: &[u64; WORDS]) -> u64 {
    let mut hasher = DefaultHasher::new();
    words[..WORDS - 1]
        .iter()
        .for_each(|word| hasher.write_u64(*word));
    hasher.finish()
}

pub(super) struct Table(pub(super) File);

impl Table {
    pub(super) fn create() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        let file =
            rustix::fs::memfd_create("tickonce-guard", rustix::fs::MemfdFlags::CLOEXEC)?.into();
        #[cfg(not(target_os = "linux"))]
        let file = tempfile::tempfile()?;
        Ok(Self(file))
    }

    /// Fills or empties a slot. Allocates nothing, so it may be called before an exec.
    pub(super) fn write(&self, slot: u32, entry: Option<&Entry>) -> io::Result<()> {
        let bytes = entry.map_or([0; SLOT_BYTES], Entry::encode);
        self.0
            .write_all_at(&bytes, u64::from(slot) * SLOT_BYTES as u64)
    }

    /// The slots in use. A lock would let a frozen node stop the guard, so a read
    /// can overlap a write; the checksum shows it, and the slot is read again.
    pub(super) fn read(&self) -> io::Result<Vec<(u32, Entry)>> {
        let mut bytes = vec![0; self.0.metadata()?.len() as usize];
        self.0.read_exact_at(&mut bytes, 0)?;
        let mut entries = Vec::new();
        for (slot, bytes) in (0..).zip(bytes.as_chunks_mut::<SLOT_BYTES>().0) {
            for _ in 0..100 {
                if *bytes == [0; SLOT_BYTES] {
                    break;
                }
                if let Some(entry) = Entry::decode(bytes) {
                    entries.push((slot, entry));
                    break;
                }
                std::thread::sleep(Duration::from_millis(1));
                self.0
                    .read_exact_at(bytes, u64::from(slot) * SLOT_BYTES as u64)?;
            }
        }
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENTRY: Entry = Entry {
        serial: 7,
        group: Pid::from_raw(4321),
        stop_at: Moment(1_000),
        expires_at: Moment(5_000),
        grace: Duration::from_nanos(300),
        told: true,
        carry_on: false,
    };

    #[test]
    fn only_filled_slots_are_read_back() {
        let table = Table::create().unwrap();
        table.write(1, Some(&ENTRY)).unwrap();
        table.write(5, Some(&ENTRY)).unwrap();
        table.write(1, None).unwrap();
        assert_eq!(table.read().unwrap(), [(5, ENTRY)]);
    }

    #[test]
    fn a_half_written_entry_is_not_believed() {
        let mut torn = ENTRY.encode();
        torn[..12].fill(0);
        assert_eq!(Entry::decode(&torn), None);
    }

    #[test]
    fn the_lease_cuts_a_long_grace_short() {
        assert_eq!(ENTRY.kill_at(), Moment(1_300));
        let grace = Duration::MAX;
        assert_eq!(Entry { grace, ..ENTRY }.kill_at(), Moment(5_000));
    }
}
