use std::collections::VecDeque;
use std::sync::Arc;

use crate::limits::OUTPUT_BYTES;

const HEAD: usize = OUTPUT_BYTES / 4;
const TAIL: usize = OUTPUT_BYTES - HEAD;

/// The beginning and the end of what a run wrote: what it set out to do, and how it failed.
#[derive(Default)]
pub(crate) struct Output {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: u64,
    unsaved: bool,
}

impl Output {
    /// Returns whether these are the first bytes since the last `take`.
    pub(crate) fn write(&mut self, bytes: &[u8]) -> bool {
        let (head, rest) = bytes.split_at(bytes.len().min(HEAD - self.head.len()));
        self.head.extend_from_slice(head);
        let kept = &rest[rest.len().saturating_sub(TAIL)..];
        let pushed_out = (self.tail.len() + kept.len()).saturating_sub(TAIL);
        self.tail.drain(..pushed_out);
        self.tail.extend(kept);
        self.left_out += (pushed_out + rest.len() - kept.len()) as u64;
        !bytes.is_empty() && !std::mem::replace(&mut self.unsaved, true)
    }

    /// All that is kept, if there is anything new.
    pub(crate) fn take(&mut self) -> Option<Arc<[u8]>> {
        std::mem::take(&mut self.unsaved).then(|| self.all())?
    }

    /// All that is kept, if there is anything.
    pub(crate) fn all(&self) -> Option<Arc<[u8]>> {
        if self.head.is_empty() {
            return None;
        }
        let mut all = self.head.clone();
        if self.left_out > 0 {
            all.extend(format!("\n[{} bytes left out]\n", self.left_out).bytes());
        }
        all.extend(&self.tail);
        Some(all.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_beginning_and_the_end_are_kept_however_the_writes_are_cut() {
        let all: Vec<u8> = (0..200_000u32).map(|n| (n % 251) as u8).collect();
        let note = format!("\n[{} bytes left out]\n", all.len() - OUTPUT_BYTES);
        let expected = [&all[..HEAD], note.as_bytes(), &all[all.len() - TAIL..]].concat();
        for size in [7, 4096, 200_000] {
            let mut output = Output::default();
            let firsts = all.chunks(size).filter(|chunk| output.write(chunk));
            assert_eq!(firsts.count(), 1);
            assert_eq!(*output.take().unwrap(), *expected);
            assert_eq!(output.take(), None);
        }
    }
}
