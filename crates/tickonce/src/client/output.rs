//! Reading what runs have written.

use std::time::Duration;

use serde::Serialize;

use super::Client;
use crate::job::later;
use crate::store::Chunk;
use crate::{Result, Run, RunId};

/// How many chunks make a part: 4 MiB at most.
const CHUNKS: usize = 16;
/// For this long after a run has ended, the rest of its output may be on its way.
const TRAILING: Duration = Duration::from_secs(10);
/// How many characters of a line a search gives to either side of what it has found.
const AROUND: usize = 200;

/// A stretch of a run's output. A position counts all the bytes that the run has written, kept or not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OutputPart {
    bytes: Vec<u8>,
    start: u64,
    end: u64,
    left_out: u64,
    has_more: bool,
    is_last: bool,
}

impl OutputPart {
    /// Where some are missing, they have a line such as `[123 bytes left out]`.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The position at which it begins.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// The position from which to [read on](Client::output_from).
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Whether more may be stored already.
    pub fn has_more(&self) -> bool {
        self.has_more
    }

    /// Whether the run has ended, and nothing follows.
    pub fn is_last(&self) -> bool {
        self.is_last
    }

    fn skip_to(&mut self, position: u64) {
        if position > self.end {
            self.bytes
                .extend(format!("\n[{} bytes left out]\n", position - self.end).bytes());
            self.left_out += position - self.end;
            self.end = position;
        }
    }

    fn add(&mut self, chunk: &Chunk) {
        let (start, bytes) = chunk
            .unpack()
            .unwrap_or((chunk.end.max(0) as u64, Vec::new()));
        self.skip_to(start);
        let new = bytes.get((self.end - start) as usize..).unwrap_or_default();
        self.bytes.extend(new);
        self.end += new.len() as u64;
    }
}

/// What a [search](Client::search_output) has found.
#[derive(Clone, Debug, PartialEq)]
pub struct OutputSearch {
    lines: Vec<OutputLine>,
    left_out: u64,
}

impl OutputSearch {
    /// In their order.
    pub fn lines(&self) -> &[OutputLine] {
        &self.lines
    }

    /// How many bytes could not be searched, since they were not kept.
    pub fn left_out(&self) -> u64 {
        self.left_out
    }
}

/// A line that a [search](Client::search_output) has found.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OutputLine {
    number: u64,
    text: String,
}

impl OutputLine {
    /// From 1, among the lines that are kept.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Of a long line, only what is around the first find.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// `wanted` is in lower case.
    fn find(number: u64, line: &[u8], wanted: &str) -> Option<Self> {
        let line = String::from_utf8_lossy(line);
        let lower = line.to_lowercase();
        let before = lower[..lower.find(wanted)?].chars().count();
        let around = line
            .trim_end_matches(['\r', '\n'])
            .chars()
            .skip(before.saturating_sub(AROUND));
        let text = around.take(2 * AROUND + wanted.len()).collect();
        Some(Self { number, text })
    }
}

/// Each gives `None` if there is no such run.
impl Client {
    /// All that is kept of what a run has written so far.
    pub async fn output(&self, id: RunId) -> Result<Option<Vec<u8>>> {
        let mut all = Vec::new();
        let take = |bytes: &[u8]| {
            all.extend(bytes);
            true
        };
        Ok(self.each_part(id, take).await?.map(|_| all))
    }

    /// The next part of it, from `position` on, which may be empty. To follow a run, ask again from each part's [end](OutputPart::end).
    pub async fn output_from(&self, id: RunId, position: u64) -> Result<Option<OutputPart>> {
        // In this order, the output of a run that has ended is never older than its state.
        let Some(run) = self.run(id).await? else {
            return Ok(None);
        };
        self.read_part(&run, position, false).await.map(Some)
    }

    /// A part that begins at most this many `bytes` before the present end. Up to 64 KiB come in one.
    pub async fn end_of_output(&self, id: RunId, bytes: u64) -> Result<Option<OutputPart>> {
        let Some(run) = self.run(id).await? else {
            return Ok(None);
        };
        let end = match self.output_in_row(&run).await? {
            Some(whole) => whole.len() as u64,
            None => {
                self.store
                    .call(self.store.chunks().await?.end_of(id))
                    .await? as u64
            }
        };
        self.read_part(&run, end.saturating_sub(bytes), end > bytes)
            .await
            .map(Some)
    }

    /// The first `limit` lines that hold `text`, in either letter case.
    pub async fn search_output(
        &self,
        id: RunId,
        text: &str,
        limit: usize,
    ) -> Result<Option<OutputSearch>> {
        let (wanted, mut found, mut line, mut number) =
            (text.to_lowercase(), Vec::new(), Vec::new(), 1);
        let search = |bytes: &[u8]| {
            for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
                line.extend(piece);
                if piece.ends_with(b"\n") && found.len() < limit {
                    found.extend(OutputLine::find(
                        number,
                        &std::mem::take(&mut line),
                        &wanted,
                    ));
                    number += 1;
                }
            }
            found.len() < limit
        };
        let left_out = self.each_part(id, search).await?;
        if !line.is_empty() && found.len() < limit {
            found.extend(OutputLine::find(number, &line, &wanted));
        }
        Ok(left_out.map(|left_out| OutputSearch {
            lines: found,
            left_out,
        }))
    }

    /// Goes on for as long as `take` says, and gives how many bytes were left out until then.
    async fn each_part(
        &self,
        id: RunId,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> Result<Option<u64>> {
        let Some(run) = self.run(id).await? else {
            return Ok(None);
        };
        let (mut position, mut left_out) = (0, 0);
        loop {
            let mut part = self.read_part(&run, position, false).await?;
            if !part.has_more {
                part.skip_to(run.entry.written());
            }
            left_out += part.left_out;
            if !(take(&part.bytes) && part.has_more) {
                return Ok(Some(left_out));
            }
            position = part.end;
            // A memory store never waits, and runs may share this thread.
            tokio::task::yield_now().await;
        }
    }

    async fn output_in_row(&self, run: &Run) -> Result<Option<Vec<u8>>> {
        if run.entry.written() > 0 {
            return Ok(None);
        }
        let whole = self.store.call(self.store.jobs().output(run.id())).await?;
        Ok(whole.filter(|whole| !whole.is_empty()))
    }

    /// If it `skips_gap`, it begins at the first byte that is kept from `start` on.
    async fn read_part(&self, run: &Run, start: u64, skips_gap: bool) -> Result<OutputPart> {
        let mut part = OutputPart {
            start,
            end: start,
            is_last: run.state().is_final(),
            ..OutputPart::default()
        };
        if let Some(mut whole) = self.output_in_row(run).await? {
            part.end = start.max(whole.len() as u64);
            part.bytes = whole.split_off(start.min(whole.len() as u64) as usize);
            return Ok(part);
        }
        let read =
            self.store
                .chunks()
                .await?
                .chunks(run.id(), start.min(i64::MAX as u64) as i64, CHUNKS);
        let chunks = self.store.call(read).await?;
        if let Some((first, _)) = chunks.first().filter(|_| skips_gap).and_then(Chunk::unpack) {
            (part.start, part.end) = (first.max(start), first.max(start));
        }
        chunks.iter().for_each(|chunk| part.add(chunk));
        part.has_more = chunks.len() == CHUNKS;
        part.is_last &= !part.has_more;
        if let Some(finished) = run
            .finished()
            .filter(|_| part.is_last && part.end < run.entry.written())
        {
            part.is_last = !(finished..later(finished, TRAILING)).contains(&self.now().await?);
            if part.is_last {
                part.skip_to(run.entry.written());
            }
        }
        Ok(part)
    }

    /// The beginning and the end, of 64 KiB in all, with a line that says how much is between.
    #[cfg(feature = "alerts")]
    pub(crate) async fn output_in_brief(&self, id: RunId) -> Result<Option<Vec<u8>>> {
        const HEAD: usize = crate::limits::OUTPUT_BYTES / 4;
        let Some(end) = self.end_of_output(id, 3 * HEAD as u64).await? else {
            return Ok(None);
        };
        let mut brief = OutputPart::default();
        if end.start > 0 {
            brief.bytes = self.output_from(id, 0).await?.unwrap_or_default().bytes;
            brief.bytes.truncate(HEAD.min(end.start as usize));
            brief.end = brief.bytes.len() as u64;
            brief.skip_to(end.start);
        }
        Ok(Some([brief.bytes, end.bytes].concat()))
    }
}
