//! A store across a pretend network, on tokio's clock, for tests of races.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::broadcast;

use super::{
    Announcement, Ask, Backend, ChunkStore, Claim, Due, Grant, Head, Holder, InLine, JobStore,
    Kind, LockSide, LockStore, Page, Select, Share, Snapshot, Store, Stored, Stretch, Timed,
    WholeRow, Write, memory,
};
use crate::host::Host;
use crate::{Error, Result, RunId, locked};

/// The server's side.
pub(crate) struct Server {
    backend: Backend,
    start: Timestamp,
    stepped: Arc<Mutex<SignedDuration>>,
    /// `None` for a store that can make none.
    pub(crate) announcements: Option<broadcast::Sender<Announcement>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Fault {
    #[default]
    None,
    /// Calls fail at once.
    Refuse,
    /// Calls hang, and never arrive.
    Stall,
    /// Calls take effect at once, and their replies take this long.
    SlowReplies(Duration),
    /// Acquires take this long to arrive, even if they are given up meanwhile.
    SlowAcquires(Duration),
    /// This many of the next commits of jobs take effect, and fail.
    LoseCommitReplies(u32),
    /// The next commit of jobs fails at once, and takes effect after this long.
    DelayCommit(Duration),
    /// The next commit of jobs takes effect, and is never answered.
    HangCommitReply,
    /// The next commit of jobs goes well, and a copy of it arrives after this long.
    EchoCommit(Duration),
    /// Another transaction keeps this job's record locked.
    HeldUp(&'static str),
    /// Commits of jobs fail, and all else works.
    RefuseJobCommits,
    /// The same for documents.
    RefuseDocumentCommits,
    /// Commits are sent twice, and the second answer comes back.
    ResendCommits,
}

/// One node's way to the server.
pub(crate) struct Link {
    jobs: Arc<dyn JobStore>,
    locks: Arc<dyn LockStore>,
    announcements: Option<broadcast::Sender<Announcement>>,
    fault: Mutex<Fault>,
    calls: Mutex<Vec<&'static str>>,
    /// How many heads and bodies of jobs it has carried.
    rows: AtomicUsize,
}

impl Server {
    pub(crate) fn at(start: Timestamp) -> Self {
        let (host, stepped) = (Host::runtime(), Arc::<Mutex<SignedDuration>>::default());
        let offset = stepped.clone();
        let clock = move || start + host.now() + *locked(&offset);
        let backend = memory::on_clock(host, Arc::new(clock));
        Self {
            backend,
            start,
            stepped,
            announcements: None,
        }
    }

    /// For the links that are made from now on.
    pub(crate) fn allow_announcements(&mut self) {
        self.announcements = Some(broadcast::Sender::new(1024));
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.start + self.backend.host.now() + *locked(&self.stepped)
    }

    pub(crate) fn jobs(&self) -> &dyn JobStore {
        self.backend.jobs.as_deref().unwrap()
    }

    pub(crate) fn locks(&self) -> &dyn LockStore {
        &*self.backend.locks.main
    }

    pub(crate) fn step_clock(&self, by: SignedDuration) {
        *locked(&self.stepped) += by;
    }

    pub(crate) fn connect(&self) -> (Store, Arc<Link>) {
        self.connect_as(true)
    }

    pub(crate) fn connect_as(&self, holds_jobs: bool) -> (Store, Arc<Link>) {
        let link = Arc::new(Link {
            jobs: self.backend.jobs.clone().unwrap(),
            locks: self.backend.locks.main.clone(),
            announcements: self.announcements.clone(),
            rows: AtomicUsize::new(0),
            fault: Mutex::default(),
            calls: Mutex::default(),
        });
        (self.store(link.clone(), holds_jobs), link)
    }

    pub(crate) fn connect_through(&self, link: Arc<impl JobStore + LockStore + 'static>) -> Store {
        self.store(link, true)
    }

    fn store(&self, link: Arc<impl JobStore + LockStore + 'static>, holds_jobs: bool) -> Store {
        let backend = Backend {
            namespace: String::new(),
            jobs: holds_jobs.then(|| link.clone() as _),
            locks: LockSide {
                main: link.clone(),
                renewals: link.clone(),
            },
            shedlock: None,
            host: self.backend.host,
            listeners: None,
            capabilities: Default::default(),
        };
        // From the thread's generator, so that a test's seed decides which node gets which job.
        let seed = fastrand::u64(..);
        Store::seeded("faulty:".into(), backend, seed)
    }
}

fn broken<T>() -> Result<T> {
    Err(Error::unavailable("the link is broken"))
}

impl Link {
    pub(crate) fn set(&self, fault: Fault) {
        *locked(&self.fault) = fault;
    }

    /// How many calls of this name have been made.
    pub(crate) fn calls(&self, name: &str) -> usize {
        locked(&self.calls)
            .iter()
            .filter(|call| **call == name)
            .count()
    }

    /// How many heads and bodies of jobs have been read since the last call.
    pub(crate) fn take_rows(&self) -> usize {
        self.rows.swap(0, Ordering::Relaxed)
    }

    async fn pass<T>(&self, name: &'static str, call: BoxFuture<'_, Result<T>>) -> Result<T> {
        locked(&self.calls).push(name);
        let fault = *locked(&self.fault);
        match fault {
            Fault::Refuse => broken(),
            Fault::Stall => std::future::pending().await,
            Fault::SlowReplies(delay) => {
                let answer = call.await;
                tokio::time::sleep(delay).await;
                answer
            }
            _ => call.await,
        }
    }
}

#[async_trait]
impl JobStore for Link {
    async fn poll(
        &self,
        kind: Kind,
        until: Timestamp,
        limit: usize,
    ) -> Result<Timed<Vec<(Arc<str>, Head)>>> {
        self.pass("poll", self.jobs.poll(kind, until, limit)).await
    }

    async fn due(&self, share: Share) -> Result<Timed<Due>> {
        let (now, due) = self.pass("poll", self.jobs.due(share)).await?;
        self.rows
            .fetch_add(due.own.len() + due.overdue.len(), Ordering::Relaxed);
        Ok((now, due))
    }

    async fn announce(&self, announcements: &[Announcement]) -> Result<()> {
        if let Some(channel) = &self.announcements {
            announcements
                .iter()
                .for_each(|one| _ = channel.send(one.clone()));
        }
        Ok(())
    }

    async fn listen(&self, heard: &(dyn Fn(Announcement) + Send + Sync)) {
        let Some(mut channel) = self
            .announcements
            .as_ref()
            .map(broadcast::Sender::subscribe)
        else {
            return;
        };
        loop {
            heard(channel.recv().await.unwrap_or(Announcement::Poll));
        }
    }

    async fn scan(&self, stretches: &[(Stretch, usize)]) -> Result<Vec<Vec<InLine>>> {
        let found = self.pass("scan", self.jobs.scan(stretches)).await?;
        self.rows
            .fetch_add(found.iter().map(Vec::len).sum(), Ordering::Relaxed);
        Ok(found)
    }

    async fn count(&self, stretch: &Stretch, most: usize) -> Result<usize> {
        self.pass("count", self.jobs.count(stretch, most)).await
    }

    async fn heads(&self, kind: Kind, after: &str, limit: usize) -> Result<Vec<(Arc<str>, Head)>> {
        let name = match kind {
            Kind::Subscriber => "heads of subscribers",
            _ => "heads",
        };
        self.pass(name, self.jobs.heads(kind, after, limit)).await
    }

    async fn load(&self, kind: Kind, select: Select<'_>) -> Result<Timed<Vec<Stored>>> {
        let name = match kind {
            Kind::Document => "load documents",
            _ => "load",
        };
        let (now, stored) = self.pass(name, self.jobs.load(kind, select)).await?;
        if kind == Kind::Job {
            self.rows.fetch_add(stored.len(), Ordering::Relaxed);
        }
        Ok((now, stored))
    }

    async fn commit(&self, kind: Kind, writes: &[Write]) -> Result<Vec<bool>> {
        let fault = *locked(&self.fault);
        let name = match kind {
            Kind::Document => "commit documents",
            _ => "commit",
        };
        match (kind, fault) {
            (Kind::Job, Fault::LoseCommitReplies(count @ 1..)) => {
                self.set(Fault::LoseCommitReplies(count - 1));
                self.jobs.commit(kind, writes).await.and(broken())
            }
            (Kind::Job, Fault::DelayCommit(delay) | Fault::EchoCommit(delay)) => {
                self.set(Fault::None);
                let (jobs, copy) = (self.jobs.clone(), writes.to_vec());
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    jobs.commit(kind, &copy).await
                });
                match fault {
                    Fault::EchoCommit(_) => self.jobs.commit(kind, writes).await,
                    _ => broken(),
                }
            }
            (Kind::Job, Fault::RefuseJobCommits)
            | (Kind::Document, Fault::RefuseDocumentCommits) => {
                Err(Error::unavailable("the table is full"))
            }
            (Kind::Job, Fault::HangCommitReply) => {
                self.set(Fault::None);
                self.jobs.commit(kind, writes).await?;
                std::future::pending().await
            }
            (Kind::Job, Fault::HeldUp(job)) => {
                tokio::time::sleep(Duration::from_millis(1)).await;
                let mut writes = writes.to_vec();
                for write in writes.iter_mut().filter(|write| *write.name == *job) {
                    write.expected = Some(0);
                }
                self.pass(name, self.jobs.commit(kind, &writes)).await
            }
            (_, Fault::ResendCommits) => {
                self.jobs.commit(kind, writes).await?;
                tokio::time::sleep(Duration::from_millis(1)).await;
                self.pass(name, self.jobs.commit(kind, writes)).await
            }
            _ => self.pass(name, self.jobs.commit(kind, writes)).await,
        }
    }

    async fn history(&self, page: Page) -> Result<Vec<(Arc<str>, Arc<str>)>> {
        self.pass("history", self.jobs.history(page)).await
    }

    async fn runs_after(&self, run: RunId, limit: usize) -> Result<Vec<(i64, Arc<str>)>> {
        let runs = self
            .pass("runs_after", self.jobs.runs_after(run, limit))
            .await?;
        self.rows.fetch_add(runs.len(), Ordering::Relaxed);
        Ok(runs)
    }

    async fn snapshot(&self, page: usize) -> Result<Snapshot<'_>> {
        self.pass("snapshot", self.jobs.snapshot(page)).await
    }

    async fn whole_rows(&self, before: RunId, limit: usize) -> Result<Vec<WholeRow>> {
        self.pass("whole_rows", self.jobs.whole_rows(before, limit))
            .await
    }

    async fn chunk_store(&self) -> Result<&dyn ChunkStore> {
        self.pass("chunk_store", self.jobs.chunk_store()).await
    }

    async fn output(&self, run: RunId) -> Result<Option<Vec<u8>>> {
        self.pass("output", self.jobs.output(run)).await
    }

    async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize> {
        self.pass("prune", self.jobs.prune(before, limit)).await
    }

    async fn prune_jobs(&self, job_keys: &[i64], before: Timestamp, limit: usize) -> Result<usize> {
        let prune = self.jobs.prune_jobs(job_keys, before, limit);
        self.pass("prune_jobs", prune).await
    }
}

#[async_trait]
impl LockStore for Link {
    async fn acquire(&self, claim: &Claim, ask: Ask) -> Result<Grant> {
        let Fault::SlowAcquires(delay) = *locked(&self.fault) else {
            return self.pass("acquire", self.locks.acquire(claim, ask)).await;
        };
        let (locks, claim) = (self.locks.clone(), claim.clone());
        let arrival = tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            locks.acquire(&claim, ask).await
        });
        arrival.await.unwrap()
    }

    async fn leave(&self, claim: &Claim) -> Result<()> {
        self.pass("leave", self.locks.leave(claim)).await
    }

    async fn marks(&self, names: &[Arc<str>]) -> Result<Vec<Option<i64>>> {
        self.pass("marks", self.locks.marks(names)).await
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        self.pass("clear", self.locks.clear(name)).await
    }

    async fn renew(&self, claims: &[Claim]) -> Result<Vec<bool>> {
        // The contract lets a backend count on this.
        let names: BTreeSet<_> = claims.iter().map(|claim| &claim.name).collect();
        assert_eq!(names.len(), claims.len(), "a batch names a lock twice");
        self.pass("renew", self.locks.renew(claims)).await
    }

    async fn release(&self, claims: &[Claim]) -> Result<()> {
        self.pass("release", self.locks.release(claims)).await
    }

    async fn list(&self, prefix: &str) -> Result<Timed<Vec<Holder>>> {
        self.pass("list", self.locks.list(prefix)).await
    }

    async fn forget(&self, before: Timestamp, limit: usize) -> Result<usize> {
        self.pass("forget", self.locks.forget(before, limit)).await
    }
}
