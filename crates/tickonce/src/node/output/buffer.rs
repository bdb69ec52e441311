//! What a run has written and the store does not have yet. Pure.
//!
//! The beginning is kept whole, and goes to the store in stretches. Past the limit, or while the
//! store is too far behind, only the last bytes are kept, and each sending of them replaces the one before.

use std::collections::VecDeque;

use crate::limits::OUTPUT_BYTES;
use crate::store::chunks::{CHUNK_BYTES, TAIL};

/// An output of up to this goes into its run's row, with the outcome.
const ROW_BYTES: usize = 4 << 10;
/// A stretch is sent again as it grows until it has this much, so that a slow writer makes few chunks.
const SEALED_BYTES: usize = 8 << 10;

struct Stretch {
    start: u64,
    bytes: Vec<u8>,
    /// How many of them the store has.
    stored: usize,
}

/// What is to become a chunk.
pub(super) struct Piece {
    pub(super) place: i64,
    pub(super) end: u64,
    pub(super) bytes: Vec<u8>,
}

pub(super) struct Buffer {
    /// The position after the last byte.
    written: u64,
    /// How many more bytes may go into stretches.
    room: u64,
    stretches: VecDeque<Stretch>,
    /// The bytes in them.
    held: usize,
    /// The last of the bytes that follow the stretches.
    tail: VecDeque<u8>,
    /// The end of the last tail that was stored.
    stored_tail: u64,
    /// Where an earlier start of the run ended, until its tail has been fetched.
    resumed_at: Option<u64>,
}

impl Buffer {
    /// For a run that has `written` some before, and of whose output `limit` bytes are kept.
    pub(super) fn new(written: u64, limit: u64) -> Self {
        Self {
            written,
            room: limit.saturating_sub(OUTPUT_BYTES as u64 + written),
            stretches: VecDeque::new(),
            held: 0,
            tail: VecDeque::new(),
            stored_tail: written,
            resumed_at: (written > 0).then_some(written),
        }
    }

    pub(super) fn written(&self) -> u64 {
        self.written
    }

    pub(super) fn held(&self) -> usize {
        self.held
    }

    pub(super) fn stored(&self) -> u64 {
        let tail = self
            .has_unstored_tail()
            .then(|| self.stored_tail.max(self.written - self.tail.len() as u64));
        let first = self
            .unstored()
            .next()
            .map(|stretch| stretch.start + stretch.stored as u64);
        first.or(tail).unwrap_or(self.written)
    }

    /// Goes on at `position`, unless it is past that. Gives where it is then.
    pub(super) fn skip_to(&mut self, position: u64) -> u64 {
        if position > self.written {
            self.tail.clear();
            self.written = position;
        }
        self.written
    }

    /// If the node `is_full`, the run may hold little.
    pub(super) fn write(&mut self, mut bytes: &[u8], is_full: bool) {
        if self.room > self.tail.len() as u64 && !(is_full && self.held > OUTPUT_BYTES) {
            let tail = Vec::from(std::mem::take(&mut self.tail));
            self.written -= tail.len() as u64;
            self.add(&tail);
            let (kept, rest) = bytes.split_at(self.room.min(bytes.len() as u64) as usize);
            self.add(kept);
            bytes = rest;
        }
        let kept = &bytes[bytes.len().saturating_sub(OUTPUT_BYTES)..];
        self.tail
            .drain(..(self.tail.len() + kept.len()).saturating_sub(OUTPUT_BYTES));
        self.tail.extend(kept);
        self.written += bytes.len() as u64;
    }

    fn add(&mut self, mut bytes: &[u8]) {
        (self.room, self.held) = (self.room - bytes.len() as u64, self.held + bytes.len());
        while !bytes.is_empty() {
            let start = self.written;
            let goes_on = |last: &&mut Stretch| {
                last.start + last.bytes.len() as u64 == start && last.bytes.len() < CHUNK_BYTES
            };
            let Some(last) = self.stretches.back_mut().filter(goes_on) else {
                self.stretches.push_back(Stretch {
                    start,
                    bytes: Vec::new(),
                    stored: 0,
                });
                continue;
            };
            let (taken, rest) = bytes.split_at(bytes.len().min(CHUNK_BYTES - last.bytes.len()));
            last.bytes.extend_from_slice(taken);
            (self.written, bytes) = (start + taken.len() as u64, rest);
        }
    }

    fn unstored(&self) -> impl Iterator<Item = &Stretch> {
        self.stretches
            .iter()
            .filter(|stretch| stretch.stored < stretch.bytes.len())
    }

    fn has_unstored_tail(&self) -> bool {
        !self.tail.is_empty() && self.stored_tail < self.written
    }

    pub(super) fn is_stored(&self) -> bool {
        self.unstored().next().is_none() && !self.has_unstored_tail()
    }

    /// The first `most` pieces that the store lacks. They go in order, so that a gap in the store is a true one.
    pub(super) fn pieces(&self, most: usize) -> Vec<Piece> {
        let piece = |stretch: &Stretch| Piece {
            place: stretch.start as i64,
            end: stretch.start + stretch.bytes.len() as u64,
            bytes: stretch.bytes.clone(),
        };
        let tail = std::iter::once_with(|| Piece {
            place: TAIL,
            end: self.written,
            bytes: self.tail.iter().copied().collect(),
        });
        let tail = tail.take(self.has_unstored_tail().into());
        self.unstored().map(piece).chain(tail).take(most).collect()
    }

    /// The store has the piece at `place`, up to `end`.
    pub(super) fn on_stored(&mut self, place: i64, end: u64) {
        if place == TAIL {
            self.stored_tail = end;
        }
        let Some(at) = self
            .stretches
            .iter()
            .position(|stretch| stretch.start as i64 == place)
        else {
            return;
        };
        let (is_last, stretch) = (at + 1 == self.stretches.len(), &mut self.stretches[at]);
        stretch.stored = (end - stretch.start) as usize;
        if stretch.stored >= SEALED_BYTES || !is_last {
            self.held -= stretch.stored;
            *stretch = Stretch {
                start: end,
                bytes: stretch.bytes.split_off(stretch.stored),
                stored: 0,
            };
            self.stretches.retain(|stretch| !stretch.bytes.is_empty());
        }
    }

    /// All of the output, if it fits in its run's row. Nothing is left to store then.
    pub(super) fn take_if_small(&mut self) -> Option<Vec<u8>> {
        let is_whole = |first: &mut Stretch| {
            first.bytes.len() as u64 == self.written && first.bytes.len() <= ROW_BYTES
        };
        let whole = self.stretches.pop_front_if(is_whole)?;
        self.held = 0;
        Some(whole.bytes)
    }

    /// Gives up all that has not been stored but the last bytes.
    pub(super) fn keep_end(&mut self) {
        let mut start = self.written - self.tail.len() as u64;
        while let Some(last) = self
            .stretches
            .pop_back_if(|last| last.start + last.bytes.len() as u64 == start)
        {
            self.put_before_tail(&last.bytes[last.stored..]);
            start = last.start + last.stored as u64;
        }
        (self.stretches, self.held, self.room) = Default::default();
    }

    /// Where the tail begins, if it lacks the bytes that an earlier start of the run left in the stored one.
    pub(super) fn short_tail(&self) -> Option<u64> {
        let start = self.written - self.tail.len() as u64;
        (self.resumed_at == Some(start) && (1..OUTPUT_BYTES).contains(&self.tail.len()))
            .then_some(start)
    }

    pub(super) fn put_before_tail(&mut self, bytes: &[u8]) {
        let room = OUTPUT_BYTES - self.tail.len();
        bytes
            .iter()
            .rev()
            .take(room)
            .for_each(|byte| self.tail.push_front(*byte));
        self.resumed_at = None;
    }

    /// Gives up what has not been stored.
    pub(super) fn clear(&mut self) {
        (self.stretches, self.tail, self.held) = Default::default();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    const LIMIT: u64 = 1 << 20;

    /// Each chunk's end and bytes, by its place.
    type Stored = BTreeMap<i64, (u64, Vec<u8>)>;

    fn store(buffer: &mut Buffer, stored: &mut Stored) {
        for piece in buffer.pieces(2) {
            buffer.on_stored(piece.place, piece.end);
            stored.insert(piece.place, (piece.end, piece.bytes));
        }
    }

    #[test]
    fn what_cannot_wait_for_the_store_shrinks_to_its_end() {
        for total in [10, 300_000, 2 * LIMIT as usize] {
            let (all, mut buffer) = (
                Vec::from_iter((0..total).map(|n| (n % 251) as u8)),
                Buffer::new(0, LIMIT),
            );
            buffer.write(&all, false);
            buffer.keep_end();
            let [piece] = &buffer.pieces(9)[..] else {
                panic!("{total}")
            };
            assert!(
                (piece.end, buffer.held()) == (total as u64, 0)
                    && piece.bytes == all[total.saturating_sub(OUTPUT_BYTES)..]
            );
        }
    }

    #[test]
    fn every_byte_is_stored_at_its_position_and_only_the_middle_of_too_much_is_not() {
        let all = Vec::from_iter((0..3 * LIMIT).map(|n| (n % 251) as u8));
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let total = [LIMIT, random.u64(1..3 * LIMIT)][seed as usize % 2];
            let (mut buffer, mut stored, is_ever_full) =
                (Buffer::new(0, LIMIT), Stored::new(), seed >= 30);
            let (mut rest, longest) = (&all[..total as usize], 1 << random.u32(10..20));
            while !rest.is_empty() {
                let (bytes, later) = rest.split_at(random.usize(1..longest).min(rest.len()));
                buffer.write(bytes, is_ever_full && random.bool());
                rest = later;
                if random.u8(..4) == 0 {
                    store(&mut buffer, &mut stored);
                }
            }
            while !buffer.is_stored() {
                store(&mut buffer, &mut stored);
            }
            let (mut reached, mut kept) = (0, 0);
            for (end, bytes) in stored.values() {
                let start = end - bytes.len() as u64;
                assert!(
                    bytes.len() <= CHUNK_BYTES && all[start as usize..*end as usize] == *bytes,
                    "{seed}"
                );
                kept += end.saturating_sub(start.max(reached));
                reached = reached.max(*end);
            }
            assert_eq!(reached, total, "{seed}");
            assert!(
                kept == total.min(LIMIT) || (is_ever_full && kept <= LIMIT),
                "{seed}: {kept}"
            );
            assert!(
                buffer.held() < SEALED_BYTES && stored.len() <= 2 + LIMIT as usize / SEALED_BYTES,
                "{seed}"
            );
        }
    }

    #[test]
    fn a_gap_takes_no_room_from_what_follows_it() {
        let mut buffer = Buffer::new(0, LIMIT);
        assert_eq!(
            [buffer.skip_to(5 * LIMIT), buffer.skip_to(7)],
            [5 * LIMIT; 2]
        );
        buffer.write(&vec![1; LIMIT as usize], false);
        assert_eq!(buffer.stored(), 5 * LIMIT);
        assert_eq!(
            buffer
                .pieces(99)
                .iter()
                .map(|piece| piece.bytes.len() as u64)
                .sum::<u64>(),
            LIMIT
        );
    }

    #[test]
    fn only_a_small_and_whole_output_goes_into_its_row() {
        for (before, bytes, fits) in [
            (0, ROW_BYTES, true),
            (0, ROW_BYTES + 1, false),
            (5, 5, false),
        ] {
            let mut buffer = Buffer::new(before, LIMIT);
            buffer.write(&vec![1; bytes], false);
            assert_eq!(
                (buffer.take_if_small().is_some(), buffer.is_stored()),
                (fits, fits)
            );
        }
    }
}
