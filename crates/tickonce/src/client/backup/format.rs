//! A backup is gzip, and in that one JSON object on each line: a head, the items, and an end that counts them.
//!
//! Records and runs are in it as the text that stores keep, so it fits every kind of store.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use flate2::read::GzDecoder;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::cluster::orders::Orders;
use crate::{Error, ErrorKind, Result, RunId};

/// That of the bodies in it.
pub(super) const FORMAT: u32 = 2;
/// Several times the largest record.
const LINE_BYTES: u64 = 16 << 20;

/// How much a backup has, or how far it has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BackupCounts {
    /// Jobs.
    pub jobs: u64,
    /// Tasks that are not done.
    pub tasks: u64,
    /// Users, tokens, entries of the audit log and all other [`Documents`](crate::Documents).
    pub documents: u64,
    /// Runs in the history.
    pub runs: u64,
    /// Their output, as it is stored.
    pub output_bytes: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Line {
    TickonceBackup {
        format: u32,
        id: u64,
        made: Timestamp,
    },
    /// Or a task.
    Job {
        name: Arc<str>,
        spec: Arc<str>,
        state: Arc<str>,
        read: Timestamp,
    },
    Document {
        name: Arc<str>,
        state: Arc<str>,
    },
    Run {
        id: RunId,
        job: Arc<str>,
        body: Arc<str>,
        #[serde(with = "bytes")]
        output: Vec<u8>,
    },
    /// It comes after its run.
    Chunk {
        run: RunId,
        owner: i64,
        place: i64,
        end: i64,
        #[serde(with = "bytes")]
        data: Vec<u8>,
    },
    End {
        counts: BackupCounts,
        orders: Box<Orders>,
    },
}

impl BackupCounts {
    pub(super) fn add(&mut self, line: &Line) {
        match line {
            Line::Job { name, .. } if crate::job::task::is_task(name) => self.tasks += 1,
            Line::Job { .. } => self.jobs += 1,
            Line::Document { .. } => self.documents += 1,
            Line::Run { output, .. } => {
                (self.runs, self.output_bytes) =
                    (self.runs + 1, self.output_bytes + output.len() as u64)
            }
            Line::Chunk { data, .. } => self.output_bytes += data.len() as u64,
            Line::TickonceBackup { .. } | Line::End { .. } => {}
        }
    }
}

mod bytes {
    use base64::Engine;
    use base64::prelude::BASE64_STANDARD;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD
            .decode(String::deserialize(deserializer)?)
            .map_err(D::Error::custom)
    }
}

pub(super) struct Reader<R> {
    lines: BufReader<GzDecoder<R>>,
    number: u64,
    pub(super) id: u64,
    pub(super) made: Timestamp,
    pub(super) counts: BackupCounts,
}

fn unreadable(error: io::Error) -> Error {
    Error::invalid(match error.kind() {
        io::ErrorKind::UnexpectedEof => {
            "the backup is cut off; copy it again, or take another".into()
        }
        _ => format!(
            "the backup is damaged, or cannot be read ({error}); copy it again, or take another"
        ),
    })
}

impl<R: Read> Reader<R> {
    pub(super) fn open(file: R) -> Result<Self> {
        let lines = BufReader::new(GzDecoder::new(file));
        let is_gzip = lines.get_ref().header().is_some();
        let mut reader = Self {
            lines,
            number: 0,
            id: 0,
            made: Timestamp::MIN,
            counts: BackupCounts::default(),
        };
        let first = reader.text();
        match first.as_deref().map(serde_json::from_slice) {
            Ok(Ok(Line::TickonceBackup {
                format: FORMAT,
                id,
                made,
            })) => Ok(Self { id, made, ..reader }),
            Ok(Ok(Line::TickonceBackup { format, .. })) => Err(Error::new(
                ErrorKind::Incompatible,
                format_args!(
                    "the backup has format {format}, and this version knows {FORMAT}; upgrade tickonce"
                ),
            )),
            Err(error) if is_gzip => Err(error.clone()),
            _ => Err(Error::invalid(
                "this is not a backup of tickonce; give the file as `tickonce backup` wrote it, still in gzip",
            )),
        }
    }

    /// Empty at the end.
    fn text(&mut self) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        self.number += 1;
        (&mut self.lines)
            .take(LINE_BYTES)
            .read_until(b'\n', &mut text)
            .map_err(unreadable)?;
        Ok(text)
    }

    /// The last is [`Line::End`], which comes only if all before it is whole.
    pub(super) fn next(&mut self) -> Result<Line> {
        let text = self.text()?;
        if text.is_empty() {
            return Err(unreadable(io::ErrorKind::UnexpectedEof.into()));
        }
        // serde's own message can quote a value, which may be a secret.
        let line = serde_json::from_slice(&text).map_err(|_| self.damaged())?;
        self.counts.add(&line);
        match &line {
            // Reading on has gzip's checksum checked.
            Line::End { counts, .. } if *counts != self.counts || !self.text()?.is_empty() => {
                Err(self.damaged())
            }
            Line::TickonceBackup { .. } => Err(self.damaged()),
            _ => Ok(line),
        }
    }

    pub(super) fn damaged(&self) -> Error {
        Error::invalid(format_args!(
            "the backup is damaged at its line {}; copy it again, or take another",
            self.number
        ))
    }
}
