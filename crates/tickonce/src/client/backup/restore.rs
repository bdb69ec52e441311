//! Filling an unused namespace from a backup.
//!
//! The file is read twice, and nothing is stored before it has been found whole. While it is being stored the orders say
//! so, which keeps nodes from starting on half of it. Each step can be repeated, so one that was cut off is simply run again.

use std::collections::BTreeSet;
use std::io::{Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::format::{BackupCounts, Line, Reader};
use super::rewind::Rewind;
use crate::cluster::orders::{self, Orders, Restoring};
use crate::cluster::{retention, unmarked};
use crate::job::{Change, Event, SessionId, task};
use crate::store::codec::{self, Fault};
use crate::store::{
    Among, Body, Chunk, Kind, Page, Select, Stored, WholeRow, Write, documents, subscribers,
};
use crate::{Client, Error, ErrorKind, Name, Result, RunId, Store};

/// One call takes no more once it has this many items or bytes.
const BATCH: (usize, usize) = (250, 1 << 20);
const TRIES: u64 = 5;
/// The dashboard's log, which has an entry once a maintenance has been begun for the restore.
const AUDIT: &str = "tickonce.audit/";

impl Client {
    /// Reads a whole [backup](Self::backup), and says what it has. Fails as [`restore`](Self::restore) would if it is cut off or damaged.
    pub fn check_backup(file: impl Read) -> Result<BackupCounts> {
        Ok(check(Reader::open(file)?)?.1)
    }

    /// Whether it begins as a backup does.
    #[doc(hidden)]
    pub fn is_backup(file: impl Read) -> bool {
        Reader::open(file).is_ok()
    }

    /// Fills the namespace from a [backup](Self::backup), and says what that had. `progress` is told how much
    /// has been stored, and how much there is. It reads `file` twice, on the caller's thread.
    ///
    /// It stores nothing if the file is cut off or damaged ([`Invalid`](ErrorKind::Invalid)), or if the namespace has any node, job,
    /// run or user ([`Conflict`](ErrorKind::Conflict)). If it fails halfway, no node can start there until it has been run again with that file.
    ///
    /// Runs that were running are then recorded as lost, and each job's misfire policy applies to the time since the backup.
    pub async fn restore(
        &self,
        mut file: impl Read + Seek,
        mut progress: impl FnMut(BackupCounts, BackupCounts),
    ) -> Result<BackupCounts> {
        let (backup, total) = check(Reader::open(&mut file)?)?;
        file.rewind().map_err(|error| {
            Error::invalid(format_args!(
                "the backup cannot be read a second time: {error}"
            ))
        })?;
        let mut reader = Reader::open(file)?;
        if reader.id != backup {
            return Err(reader.damaged());
        }
        let mut restore = Restore::begin(self, backup, reader.made).await?;
        let fill = async {
            loop {
                let line = reader.next()?;
                if let Line::End { orders, .. } = line {
                    return restore.finish(*orders).await;
                }
                if restore.add(line) {
                    restore.flush().await?;
                    progress(reader.counts, total);
                }
            }
        };
        fill.await
            .map_err(|error| error.about("the restore is not complete, so run it again"))?;
        progress(total, total);
        Ok(total)
    }
}

fn stored(name: Name, spec: Arc<str>, state: Arc<str>) -> Stored {
    Stored {
        name,
        version: 0,
        spec,
        state,
    }
}

/// The backup's id and counts, if all of it can be read.
fn check(mut reader: Reader<impl Read>) -> Result<(u64, BackupCounts)> {
    let can_be_stored =
        |name: &str| (1..=255).contains(&name.len()) && !name.contains(['\0', '\n']);
    loop {
        match reader.next()? {
            Line::End { counts, .. } => return Ok((reader.id, counts)),
            Line::Job { name, .. } | Line::Document { name, .. } | Line::Run { job: name, .. }
                if !can_be_stored(&name) =>
            {
                return Err(reader.damaged());
            }
            Line::Job {
                name, spec, state, ..
            } => {
                let job = stored(name, spec, state);
                if codec::fault(&job) == Some(Fault::Newer) {
                    codec::record(&job, None)?;
                }
            }
            _ => {}
        }
    }
}

/// What has been read and not yet stored.
struct Restore<'a> {
    client: &'a Client,
    mark: Restoring,
    /// The records with a running run, each with that run's session, which is of the old store.
    running: BTreeSet<(Name, SessionId)>,
    /// Those of its jobs. The document that lists them was read before they were.
    retentions: BTreeSet<Duration>,
    now: Timestamp,
    rewind: Rewind,
    /// Each with when it was read.
    jobs: Vec<(Stored, Timestamp)>,
    documents: Vec<Stored>,
    runs: Vec<WholeRow>,
    chunks: Vec<Chunk>,
    size: (usize, usize),
}

async fn refuse_if_in_use(client: &Client) -> Result<()> {
    let store = &client.store;
    let is_housekeeping = |name: &str| {
        [retention::COLLECTION, unmarked::COLLECTION, AUDIT]
            .iter()
            .any(|it| name.starts_with(it))
    };
    let documents = store
        .call(store.jobs().heads(Kind::Document, "", BATCH.0))
        .await?;
    let newest = Page {
        among: Among::All,
        before: RunId::LAST,
        limit: 1,
    };
    let what = if !client.live_nodes().await?.all.is_empty() {
        "a live node"
    } else if client.census().await?.jobs() > 0 || !client.handlers_with_tasks().await?.is_empty() {
        "jobs or tasks"
    } else if !store.call(store.jobs().history(newest)).await?.is_empty() {
        "a history"
    } else if documents.len() == BATCH.0 || !documents.iter().all(|(name, _)| is_housekeeping(name))
    {
        "users, tokens or other documents"
    } else {
        return Ok(());
    };
    let fault = format_args!(
        "this namespace of store {store} is in use: it has {what}; restore into a new store or another namespace"
    );
    Err(Error::new(ErrorKind::Conflict, fault))
}

impl<'a> Restore<'a> {
    async fn begin(client: &'a Client, backup: u64, made: Timestamp) -> Result<Self> {
        let store = &client.store;
        let (now, (_, before)) = orders::load(store).await?;
        match before.restoring {
            None => refuse_if_in_use(client).await?,
            Some(earlier) if earlier.backup == backup => {}
            Some(_) => {
                let fault = "another backup has been restored into this namespace in part; finish that, or use another namespace";
                return Err(Error::new(ErrorKind::Conflict, fault));
            }
        }
        let mark = Restoring {
            backup,
            attempt: store.random(),
            is_stored: before.restoring.is_some_and(|earlier| earlier.is_stored),
        };
        set_mark(store, before.restoring, Some(mark)).await?;
        // A node that joins from now on sees the mark, and one that was quicker is seen here.
        if before.restoring.is_none()
            && let Err(error) = refuse_if_in_use(client).await
        {
            set_mark(store, Some(mark), None).await?;
            return Err(error);
        }
        let (jobs, documents, runs, chunks, size) = Default::default();
        Ok(Self {
            client,
            mark,
            running: BTreeSet::new(),
            retentions: BTreeSet::new(),
            now,
            rewind: Rewind::new(made, now),
            jobs,
            documents,
            runs,
            chunks,
            size,
        })
    }

    /// Says whether it is time to flush.
    fn add(&mut self, line: Line) -> bool {
        let bytes = match line {
            Line::Job {
                name,
                spec,
                state,
                read,
            } => {
                let bytes = spec.len() + state.len();
                self.jobs.push((stored(name, spec, state), read));
                bytes
            }
            Line::Document { name, state } => {
                self.documents
                    .push(stored(name, "{}".into(), state.clone()));
                state.len()
            }
            Line::Run {
                id,
                job,
                body,
                output,
            } => {
                let bytes = body.len() + output.len();
                self.runs.push((id, job, body, output));
                bytes
            }
            Line::Chunk {
                run,
                owner,
                place,
                end,
                data,
            } => {
                // One that grew while the backup was made is in it twice.
                self.chunks
                    .retain(|chunk| (chunk.run, chunk.place) != (run, place));
                self.chunks.push(Chunk {
                    run,
                    owner,
                    place,
                    end,
                    data: data[..].into(),
                });
                data.len()
            }
            Line::TickonceBackup { .. } | Line::End { .. } => 0,
        };
        self.size = (self.size.0 + 1, self.size.1 + bytes);
        self.size.0 >= BATCH.0 || self.size.1 >= BATCH.1
    }

    async fn flush(&mut self) -> Result<()> {
        for tries in 1..=TRIES {
            match self.store_batch().await {
                Err(error) if error.kind() == ErrorKind::Unavailable && tries < TRIES => {
                    self.client.store.give_way(tries * 5).await
                }
                Err(error) => return Err(error),
                Ok(()) => break,
            }
        }
        (self.jobs, self.documents, self.runs, self.chunks, self.size) = Default::default();
        Ok(())
    }

    async fn store_batch(&mut self) -> Result<()> {
        let store = &self.client.store;
        let (_, (version, orders)) = orders::load(store).await?;
        if orders.restoring != Some(self.mark) {
            return Err(overtaken());
        }
        let (bodies, entries) = self.read_jobs();
        if self.mark.is_stored {
            return Ok(());
        }
        subscribers::enter(store, &entries).await?;
        self.overwrite(Kind::Job, bodies).await?;
        let document = |one: &Stored| {
            (
                one.name.clone(),
                documents::body(store.new_version(), one.state.clone()),
            )
        };
        self.overwrite(
            Kind::Document,
            self.documents.iter().map(document).collect(),
        )
        .await?;
        if !self.runs.is_empty() {
            // Runs are written only together with a record, and the orders' serves as well as any.
            let write = Write {
                history: self.rewind.rows(store, &self.runs).await?,
                ..orders.write(store, version)
            };
            self.commit(Kind::Node, &[write]).await?;
        }
        self.chunks.retain(|chunk| self.rewind.keeps(chunk));
        if !self.chunks.is_empty() {
            store
                .call(store.chunks().await?.append(&self.chunks))
                .await?;
        }
        Ok(())
    }

    /// What is to be stored of the batch's jobs, and their entries among the subscribers.
    fn read_jobs(&mut self) -> (Vec<(Name, Body)>, Vec<Name>) {
        let (mut bodies, mut entries) = (Vec::new(), Vec::new());
        for (job, read) in &self.jobs {
            let version = self.client.store.new_version();
            let body = match codec::record(job, None)
                .ok()
                .filter(|record| record.terms().name == job.name)
            {
                Some(record) => {
                    self.rewind.note(&record, *read);
                    self.retentions.extend(record.terms().retention);
                    self.running.extend(
                        record
                            .running()
                            .filter_map(|run| Some((job.name.clone(), run.session()?))),
                    );
                    entries.extend(subscribers::entries_of_record(&record));
                    codec::write((None, None), &Change::to(record).seal(), version).body
                }
                // It was damaged in its store already, and is mended here as it would have been there.
                None => Some(Body::plain(
                    version,
                    None,
                    job.spec.clone(),
                    job.state.clone(),
                )),
            };
            bodies.extend(body.map(|body| (job.name.clone(), body)));
        }
        (bodies, entries)
    }

    async fn overwrite(&self, kind: Kind, bodies: Vec<(Name, Body)>) -> Result<()> {
        if bodies.is_empty() {
            return Ok(());
        }
        let names = Vec::from_iter(bodies.iter().map(|(name, _)| name.clone()));
        let (_, found) = self
            .client
            .store
            .call(self.client.store.jobs().load(kind, Select::Names(&names)))
            .await?;
        let versions = FxHashMap::from_iter(found.into_iter().map(|one| (one.name, one.version)));
        let write = |(name, body): (Name, Body)| {
            Write::plain(name.clone(), versions.get(&name).copied(), Some(body))
        };
        self.commit(kind, &Vec::from_iter(bodies.into_iter().map(write)))
            .await
    }

    async fn commit(&self, kind: Kind, writes: &[Write]) -> Result<()> {
        match self
            .client
            .store
            .call(self.client.store.jobs().commit(kind, writes))
            .await?
            .contains(&false)
        {
            true => Err(Error::unavailable(
                "another process writes to the namespace",
            )),
            false => Ok(()),
        }
    }

    async fn finish(&mut self, restored: Orders) -> Result<()> {
        self.flush().await?;
        let stored = Restoring {
            is_stored: true,
            ..self.mark
        };
        set_mark(&self.client.store, Some(self.mark), Some(stored)).await?;
        self.mark = stored;
        for (name, session) in &self.running {
            let reap = Event::Reap(*session);
            match task::split(name) {
                Some(_) => drop(
                    self.client
                        .apply_to_tasks(vec![name.clone()], reap, |_| true)
                        .await?,
                ),
                None => drop(
                    self.client
                        .update(name, None, |record, now| {
                            record.map_or(Ok(None), |record| record.try_step(&reap, now))
                        })
                        .await?,
                ),
            }
        }
        retention::enter(&self.client.store, self.retentions.clone()).await?;
        unmarked::note_none(&self.client.store).await?;
        let finish = |orders: &mut Orders, _| {
            if orders.restoring != Some(self.mark) {
                return Err(overtaken());
            }
            orders.replace_with(restored.clone(), self.now);
            Ok(())
        };
        orders::update(&self.client.store, finish).await
    }
}

async fn set_mark(store: &Store, from: Option<Restoring>, to: Option<Restoring>) -> Result<()> {
    let set = |orders: &mut Orders, _| {
        if ![from, to].contains(&orders.restoring) {
            return Err(overtaken());
        }
        orders.restoring = to;
        Ok(())
    };
    orders::update(store, set).await
}

fn overtaken() -> Error {
    Error::new(
        ErrorKind::Conflict,
        "another restore into this namespace has begun",
    )
}
