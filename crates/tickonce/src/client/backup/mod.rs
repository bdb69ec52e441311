//! Copying a whole namespace out of its store, a page at a time.

mod format;
mod restore;
mod rewind;

pub use format::BackupCounts;

use std::collections::VecDeque;
use std::fmt;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use jiff::Timestamp;

use super::Client;
use super::tasks::Wishes;
use crate::cluster::orders;
use crate::store::{Kind, Select, Stored, codec};
use crate::{Error, ErrorKind, Name, Result, RunId, RunState};
use format::{FORMAT, Line};

/// How many records or runs are read at once. Each can be large.
const PAGE: usize = 200;
/// Of how many runs chunks are read at once, and how many of each.
const CHUNKS: (usize, usize) = (4, 8);

/// What is read next. Jobs have come before their runs, so the history has every run that a job knows.
enum Stage {
    Runs(RunId),
    End,
    Over,
}

/// A backup in the making: see [`Client::backup`].
pub struct Backup {
    client: Client,
    stage: Stage,
    /// The runs whose chunks are yet to be read, each from this position.
    outputs: VecDeque<(RunId, i64)>,
    counts: BackupCounts,
    file: GzEncoder<Vec<u8>>,
}

impl Client {
    /// Begins a backup of the namespace, which can be [restored](Self::restore) on any kind of store. It has the jobs with
    /// their rhythms, edits and waiting runs, the tasks, the history with its output, and all documents, such as users and
    /// tokens. It has every secret that the store has. Locks are left out, and so are rows that `tickonce_inbox` has refused.
    ///
    /// Nodes may go on meanwhile. All jobs and tasks are in it as they stood at one moment.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> tickonce::Result<()> {
    /// use tickonce::{Client, Store};
    ///
    /// let (mut backup, mut file) = (Client::new(Store::memory()).backup().await?, Vec::new());
    /// while let Some(bytes) = backup.next().await? {
    ///     file.extend(bytes);
    /// }
    /// Client::new(Store::memory()).restore(std::io::Cursor::new(file), |_, _| {}).await?;
    /// # Ok(()) }
    /// ```
    pub async fn backup(&self) -> Result<Backup> {
        let (made, (_, orders)) = orders::load(&self.store).await?;
        if orders.restoring.is_some() {
            return Err(Error::new(
                ErrorKind::Conflict,
                "a restore into this namespace has not ended, so a backup would not be whole",
            ));
        }

        let mut backup = Backup {
            client: self.clone(),
            stage: Stage::Runs(RunId::LAST),
            outputs: VecDeque::new(),
            counts: BackupCounts::default(),
            file: GzEncoder::new(Vec::new(), Compression::fast()),
        };
        backup.add([Line::TickonceBackup {
            format: FORMAT,
            id: self.store.random(),
            made,
        }]);
        // In this order, so that no idempotency key vouches for a request that its job lacks.
        backup.add_documents().await?;
        backup.add_jobs().await?;
        Ok(backup)
    }
}

impl Backup {
    /// The next bytes of the file, which may be none; `None` when it is whole. After an error it can be called again.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        match &self.stage {
            _ if !self.outputs.is_empty() => self.add_chunks().await?,
            Stage::Runs(before) => self.add_runs(*before).await?,
            Stage::End => {
                let (_, (_, orders)) = orders::load(&self.client.store).await?;
                self.add([Line::End {
                    counts: self.counts,
                    orders: orders.into(),
                }]);
                self.file.try_finish().expect("a vector takes any bytes");
                self.stage = Stage::Over;
            }
            Stage::Over => return Ok(None),
        }
        Ok(Some(std::mem::take(self.file.get_mut())))
    }

    /// How much it has so far.
    pub fn counts(&self) -> BackupCounts {
        self.counts
    }

    fn add(&mut self, lines: impl IntoIterator<Item = Line>) {
        for line in lines {
            self.counts.add(&line);
            let mut text = serde_json::to_vec(&line).expect("its maps have text keys");
            text.push(b'\n');
            self.file
                .write_all(&text)
                .expect("a vector takes any bytes");
        }
    }

    async fn add_documents(&mut self) -> Result<()> {
        let (store, mut after) = (self.client.store.clone(), Name::default());
        loop {
            let select = Select::Page {
                after: &after,
                limit: PAGE,
            };
            let (_, page) = store
                .call(store.jobs().load(Kind::Document, select))
                .await?;
            // Not at a page that is short, since Redis leaves out a record that it has lost a part of.
            let Some(last) = page.last() else {
                return Ok(());
            };
            after = last.name.clone();
            self.add(
                page.into_iter()
                    .map(|Stored { name, state, .. }| Line::Document { name, state }),
            );
        }
    }

    /// All from one snapshot: else a run could be in the file as done, without the tasks and events that it handed on.
    /// They are compressed into memory in one go, so that a slow reader of the file keeps nothing open in the store.
    async fn add_jobs(&mut self) -> Result<()> {
        let client = self.client.clone();
        let store = &client.store;
        let (now, (_, orders)) = orders::load(store).await?;
        // So that few rows are left in the inbox, which are read all at once.
        client.take_in_all(now).await?;
        let mut snapshot = store.call(store.jobs().snapshot(PAGE)).await?;
        let (read, wishes) = (snapshot.time, Wishes::of(&snapshot.inbox));
        let mut wished_for = Vec::new();
        while let Some(page) = store.call(snapshot.pages.try_next()).await? {
            let (changing, settled): (Vec<_>, _) =
                page.into_iter().partition(|job| wishes.is_about(&job.name));
            wished_for.extend(changing);
            self.add_records(settled, read);
        }
        self.add_records(
            wishes.apply_to(&client, (read, wished_for), orders.hold(read)),
            read,
        );
        Ok(())
    }

    fn add_records(&mut self, records: Vec<Stored>, read: Timestamp) {
        let records = records.into_iter().filter(|job| !job.is_tombstone());
        self.add(records.map(
            |Stored {
                 name, spec, state, ..
             }| Line::Job {
                name,
                spec,
                state,
                read,
            },
        ));
    }

    async fn add_runs(&mut self, before: RunId) -> Result<()> {
        let store = &self.client.store;
        let rows = store.call(store.jobs().whole_rows(before, PAGE)).await?;
        self.stage = rows.last().map_or(Stage::End, |last| Stage::Runs(last.0));
        for (id, job, body, output) in rows {
            // Only an outcome from the run's own node says how much it has written.
            let may_have_chunks = codec::entry(&body).is_ok_and(|run| {
                run.written() > 0
                    || run.state() == RunState::Lost
                    || (run.has_begun() && !run.state().is_final())
            });
            self.outputs.extend(may_have_chunks.then_some((id, 0)));
            self.add([Line::Run {
                id,
                job,
                body,
                output,
            }]);
        }
        Ok(())
    }

    async fn add_chunks(&mut self) -> Result<()> {
        let store = self.client.store.clone();
        let chunks = store.chunks().await?;
        let read =
            |&(run, position): &(RunId, i64)| store.call(chunks.chunks(run, position, CHUNKS.1));
        let reads = Vec::from_iter(self.outputs.iter().take(CHUNKS.0).map(read));
        for page in try_join_all(reads).await? {
            self.outputs.pop_front();
            let end = page.iter().map(|chunk| chunk.end).max();
            self.outputs
                .extend(page.get(CHUNKS.1 - 1).map(|last| last.run).zip(end));
            self.add(page.into_iter().map(|chunk| Line::Chunk {
                run: chunk.run,
                owner: chunk.owner,
                place: chunk.place,
                end: chunk.end,
                data: chunk.data.to_vec(),
            }));
        }
        Ok(())
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backup").field(&self.counts).finish()
    }
}
