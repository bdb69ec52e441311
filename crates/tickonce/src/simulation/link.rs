//! The network between a process and the store.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use jiff::{SignedDuration, Timestamp};
use tickonce_testkit::history::Time;
use tokio::sync::oneshot;

use super::world::{self, World, micros};
use super::{Safeguard, ms, one_in, pick, up_to};
use crate::store::{
    Announcement, Ask, Chunk, ChunkStore, Claim, Grant, Head, Holder, InLine, JobStore, Kind,
    LockStore, Page, Select, Snapshot, Stored, Stretch, Timed, WholeRow, Write,
};
use crate::{Error, ErrorKind, Result, RunId, Store};

/// A call that hangs fails within this of the fault's end, when its connection is reset.
const RESET: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// Fails at once.
    Refuse,
    /// Never arrives.
    DropRequest,
    /// Takes effect, and is never answered.
    DropReply,
    /// Takes effect, and fails at once.
    BreakReply,
    /// Is slow on its way there and back.
    Delay,
    /// Fails, and takes effect later.
    Late,
    /// Takes effect twice, and the second answer comes back.
    Resend,
    /// Goes well, and a copy takes effect later.
    Echo,
}

impl Fault {
    pub(super) const ALL: [Self; 8] = [
        Self::Refuse,
        Self::DropRequest,
        Self::DropReply,
        Self::BreakReply,
        Self::Delay,
        Self::Late,
        Self::Resend,
        Self::Echo,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Refuse => "link: refused",
            Self::DropRequest => "link: request dropped",
            Self::DropReply => "link: reply dropped",
            Self::BreakReply => "link: reply broken",
            Self::Delay => "link: delayed",
            Self::Late => "link: applied late",
            Self::Resend => "link: sent twice",
            Self::Echo => "link: applied again late",
        }
    }
}

/// A spell of trouble.
#[derive(Clone, Debug)]
pub(super) struct Weather {
    /// `None` for all machines.
    pub(super) seat: Option<usize>,
    pub(super) faults: Vec<Fault>,
    /// It strikes one call in this many.
    pub(super) one_in: u32,
    /// The longest that it holds anything up.
    pub(super) delay: Duration,
    pub(super) until: Time,
}

impl Weather {
    /// How long after its end a node may still be waiting or backing off.
    pub(super) fn aftermath(&self) -> Duration {
        self.delay * 2 + RESET + Duration::from_secs(1)
    }
}

/// What becomes of one call.
pub(super) struct Fate {
    pub(super) fault: Option<Fault>,
    pub(super) there: Duration,
    pub(super) back: Duration,
    /// When a request that is late arrives.
    pub(super) late: Duration,
}

pub(super) struct Link(pub(super) usize);

impl Link {
    pub(super) fn connect(process: usize) -> Store {
        world::with(|world| world.server.connect_through(Arc::new(Self(process))))
    }

    pub(super) fn fate(&self, world: &mut World, call: &str) -> Fate {
        assert_eq!(world.me(), self.0, "a task calls another process's store");
        world.tick();
        let (now, seat) = (world.now(), world.processes[self.0].seat);
        let mut fate = Fate {
            fault: None,
            there: Duration::ZERO,
            back: up_to(world.cast.latency),
            late: Duration::ZERO,
        };
        world.weather.retain(|weather| weather.until > now);
        let mut here = (world.weather.iter()).filter(|one| one.seat.is_none_or(|at| at == seat));
        let Some(weather) = here.find(|weather| one_in(weather.one_in)) else {
            if one_in(2) {
                fate.there = std::mem::take(&mut fate.back);
            }
            return fate;
        };
        let fault = *fate.fault.insert(pick(&weather.faults));
        match fault {
            Fault::DropRequest | Fault::DropReply => {
                fate.back = Duration::from_micros((weather.until - now) as u64) + up_to(RESET);
            }
            Fault::Delay => (fate.there, fate.back) = (up_to(weather.delay), up_to(weather.delay)),
            Fault::Late | Fault::Echo => fate.late = up_to(weather.delay * 2),
            Fault::Refuse | Fault::BreakReply | Fault::Resend => {}
        }
        fate.back = fate.back.max(ms(1));
        let Fate {
            there, back, late, ..
        } = fate;
        world.event(
            fault.name(),
            format_args!("{call} {there:?} {back:?} {late:?}"),
        );
        fate
    }

    /// A request that is on its way arrives, whatever becomes of its sender.
    async fn pass<T: Send + 'static>(
        &self,
        call: &'static str,
        serve: impl Fn(&mut World) -> T + Send + 'static,
    ) -> Result<T> {
        let fate = world::with(|world| self.fate(world, call));
        let answer = match fate.fault {
            Some(Fault::Refuse | Fault::DropRequest) => None,
            Some(Fault::DropReply | Fault::BreakReply) => {
                world::with(&serve);
                None
            }
            Some(Fault::Late | Fault::Echo) => {
                let answer = (fate.fault == Some(Fault::Echo)).then(|| world::with(&serve));
                self.send(fate.late, serve);
                answer
            }
            Some(Fault::Resend) => {
                world::with(&serve);
                Some(world::with(&serve))
            }
            _ if fate.there.is_zero() => Some(world::with(&serve)),
            Some(Fault::Delay) | None => self.send(fate.there, serve).await.ok(),
        };
        if !fate.back.is_zero() {
            tokio::time::sleep(fate.back).await;
        }
        answer.ok_or_else(|| Error::new(ErrorKind::Unavailable, "the link is broken"))
    }

    fn send<T: Send + 'static>(
        &self,
        delay: Duration,
        serve: impl Fn(&mut World) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let ((reply, answer), sender) = (oneshot::channel(), self.0);
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            let answer = world::with(|world| {
                world.current = Some(sender);
                let answer = serve(world);
                world.current = None;
                answer
            });
            reply.send(answer).ok();
        });
        answer
    }
}

/// The memory store neither waits nor fails.
pub(super) fn at_once<T>(call: impl Future<Output = Result<T>>) -> T {
    call.now_or_never().unwrap().unwrap()
}

impl World {
    pub(super) fn begin_weather(&mut self, mut weather: Weather, length: Duration) {
        weather.until = self.now() + micros(length);
        weather.delay = weather.delay.max(ms(1));
        self.disturb(length + weather.aftermath());
        self.note(format_args!("{weather:?}"));
        self.weather.push(weather);
    }

    fn commit(&mut self, kind: Kind, write: &Write) -> bool {
        // A step ahead can end a job's tombstone before a late copy of the creation arrives. The docs say so.
        let creates =
            (write.body.as_ref()).filter(|_| kind == Kind::Job && write.expected.is_none());
        if creates.is_some_and(|body| !self.books.creations.insert(body.head.version))
            && !crate::job::task::is_task(&write.name)
            && self
                .steps
                .iter()
                .any(|(_, by)| *by > SignedDuration::from_mins(1))
        {
            return false;
        }
        let mut write = write.clone();
        if !Safeguard::VersionCheck.is_on() && write.body.is_some() && kind == Kind::Job {
            let names = [write.name.clone()];
            let (_, stored) = at_once(self.server.jobs().load(kind, Select::Names(&names)));
            write.expected = stored.first().map(|one| one.version).or(write.expected);
        }
        let applied = at_once(
            self.server
                .jobs()
                .commit(kind, std::slice::from_ref(&write)),
        )[0];
        match (kind, applied) {
            (Kind::Job, true) if write.body.is_none() => {
                self.event("store: tombstone cleared", format_args!("{}", write.name));
            }
            (Kind::Job, true) => self.on_write(&write),
            (Kind::Job, false) => self.event("store: conflict", format_args!("{}", write.name)),
            (Kind::Subscriber, true) if write.body.is_none() => {
                self.event("store: subscriber pruned", format_args!("{}", write.name));
            }
            _ => self.note(format_args!("{kind:?} {} {applied}", write.name)),
        }
        applied
    }

    /// The claims, as a store without the owner check would take them.
    fn as_checked(&mut self, claims: &[Claim]) -> Vec<Claim> {
        let mut claims = claims.to_vec();
        if !Safeguard::OwnerCheck.is_on() {
            let (_, holders) = at_once(self.server.locks().list(""));
            for claim in &mut claims {
                let holder = holders.iter().find(|holder| holder.name == claim.name);
                claim.owner = holder.map_or(&claim.owner, |holder| &holder.owner).clone();
            }
        }
        claims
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
        let poll = move |world: &mut World| at_once(world.server.jobs().poll(kind, until, limit));
        self.pass("poll", poll).await
    }

    async fn announce(&self, announcements: &[Announcement]) -> Result<()> {
        let Some(channel) = world::with(|world| world.server.announcements.clone()) else {
            return Ok(());
        };
        let announcements = announcements.to_vec();
        let announce = move |_: &mut World| {
            announcements
                .iter()
                .for_each(|one| _ = channel.send(one.clone()))
        };
        self.pass("announce", announce).await
    }

    /// Some are lost, and some come late, whatever the weather.
    async fn listen(&self, heard: &(dyn Fn(Announcement) + Send + Sync)) {
        let channel = world::with(|world| Some(world.server.announcements.as_ref()?.subscribe()));
        let Some(mut channel) = channel else { return };
        loop {
            let announcement = channel.recv().await.unwrap_or(Announcement::Poll);
            if one_in(8) {
                tokio::time::sleep(up_to(ms(700))).await;
            }
            if !one_in(5) {
                world::with(|world| world.count("store: announcement heard"));
                heard(announcement);
            }
        }
    }

    async fn scan(&self, stretches: &[(Stretch, usize)]) -> Result<Vec<Vec<InLine>>> {
        let stretches = stretches.to_vec();
        let scan = move |world: &mut World| at_once(world.server.jobs().scan(&stretches));
        self.pass("scan", scan).await
    }

    async fn count(&self, stretch: &Stretch, most: usize) -> Result<usize> {
        let stretch = stretch.clone();
        let count = move |world: &mut World| at_once(world.server.jobs().count(&stretch, most));
        self.pass("count", count).await
    }

    async fn heads(&self, kind: Kind, after: &str, limit: usize) -> Result<Vec<(Arc<str>, Head)>> {
        let after = after.to_owned();
        let heads =
            move |world: &mut World| at_once(world.server.jobs().heads(kind, &after, limit));
        self.pass("heads", heads).await
    }

    async fn load(&self, kind: Kind, select: Select<'_>) -> Result<Timed<Vec<Stored>>> {
        let (names, page) = match select {
            Select::Names(names) => (names.to_vec(), None),
            Select::Page { after, limit } => (Vec::new(), Some((after.to_owned(), limit))),
        };
        let load = move |world: &mut World| {
            let select = match &page {
                Some((after, limit)) => Select::Page {
                    after,
                    limit: *limit,
                },
                None => Select::Names(&names),
            };
            at_once(world.server.jobs().load(kind, select))
        };
        self.pass("load", load).await
    }

    async fn commit(&self, kind: Kind, writes: &[Write]) -> Result<Vec<bool>> {
        // No other machine can see a deletion in the microsecond in which it was planned.
        let is_shared = world::with(|world| world.cast.seats > 1);
        let mut bodies = writes.iter().filter_map(|write| write.body.as_ref());
        if is_shared && bodies.any(|body| body.head.is_tombstone()) {
            tokio::time::sleep(ms(1)).await;
        }
        let writes = writes.to_vec();
        let commit = move |world: &mut World| {
            let applied = writes.iter().map(|write| world.commit(kind, write));
            applied.collect()
        };
        self.pass("commit", commit).await
    }

    async fn history(&self, page: Page) -> Result<Vec<(Arc<str>, Arc<str>)>> {
        let history = move |world: &mut World| at_once(world.server.jobs().history(page));
        self.pass("history", history).await
    }

    async fn runs_after(&self, run: RunId, limit: usize) -> Result<Vec<(i64, Arc<str>)>> {
        let runs = move |world: &mut World| at_once(world.server.jobs().runs_after(run, limit));
        self.pass("runs_after", runs).await
    }

    async fn snapshot(&self, _: usize) -> Result<Snapshot<'_>> {
        unreachable!("no process of the simulation takes a backup")
    }

    async fn whole_rows(&self, before: RunId, limit: usize) -> Result<Vec<WholeRow>> {
        let rows = move |world: &mut World| at_once(world.server.jobs().whole_rows(before, limit));
        self.pass("whole_rows", rows).await
    }

    async fn chunk_store(&self) -> Result<&dyn ChunkStore> {
        Ok(self)
    }

    async fn output(&self, run: RunId) -> Result<Option<Vec<u8>>> {
        let output = move |world: &mut World| at_once(world.server.jobs().output(run));
        self.pass("output", output).await
    }

    async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize> {
        let prune = move |world: &mut World| {
            let pruned = at_once(world.server.jobs().prune(before, limit));
            world.count_many("store: run pruned", pruned as u64);
            pruned
        };
        self.pass("prune", prune).await
    }

    async fn prune_jobs(&self, job_keys: &[i64], before: Timestamp, limit: usize) -> Result<usize> {
        let job_keys = job_keys.to_vec();
        let prune = move |world: &mut World| {
            let pruned = at_once(world.server.jobs().prune_jobs(&job_keys, before, limit));
            world.count_many("store: run pruned", pruned as u64);
            pruned
        };
        self.pass("prune_jobs", prune).await
    }
}

impl Link {
    async fn pass_to_chunks<T: Send + 'static>(
        &self,
        name: &'static str,
        call: impl AsyncFnOnce(&dyn ChunkStore) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let call = move |world: &mut World| {
            at_once(call.clone()(at_once(world.server.jobs().chunk_store())))
        };
        self.pass(name, call).await
    }
}

#[async_trait]
impl ChunkStore for Link {
    async fn append(&self, new: &[Chunk]) -> Result<()> {
        let new = new.to_vec();
        self.pass_to_chunks("append", async move |chunks| chunks.append(&new).await)
            .await
    }

    async fn chunks(&self, run: RunId, position: i64, limit: usize) -> Result<Vec<Chunk>> {
        self.pass_to_chunks("chunks", async move |chunks| {
            chunks.chunks(run, position, limit).await
        })
        .await
    }

    async fn end_of(&self, run: RunId) -> Result<i64> {
        self.pass_to_chunks("end_of", async move |chunks| chunks.end_of(run).await)
            .await
    }

    async fn sizes(
        &self,
        owner: i64,
        before: (RunId, i64),
        limit: usize,
    ) -> Result<Vec<(RunId, i64, i64)>> {
        self.pass_to_chunks("sizes", async move |chunks| {
            chunks.sizes(owner, before, limit).await
        })
        .await
    }

    async fn discard(&self, runs: &[RunId]) -> Result<()> {
        let runs = runs.to_vec();
        self.pass_to_chunks("discard", async move |chunks| chunks.discard(&runs).await)
            .await
    }
}

#[async_trait]
impl LockStore for Link {
    async fn acquire(&self, claim: &Claim, ask: Ask) -> Result<Grant> {
        let claim = claim.clone();
        let acquire = move |world: &mut World| {
            let grant = at_once(world.server.locks().acquire(&claim, ask));
            if let Grant::Token(token) = grant {
                world.note(format_args!(
                    "granted {:?} for {:?}: {token}",
                    claim.name, claim.ttl
                ));
            }
            grant
        };
        self.pass("acquire", acquire).await
    }

    async fn leave(&self, claim: &Claim) -> Result<()> {
        let claim = claim.clone();
        let leave = move |world: &mut World| at_once(world.server.locks().leave(&claim));
        self.pass("leave", leave).await
    }

    async fn renew(&self, claims: &[Claim]) -> Result<Vec<bool>> {
        let claims = claims.to_vec();
        let renew = move |world: &mut World| {
            let claims = world.as_checked(&claims);
            let renewed = at_once(world.server.locks().renew(&claims));
            for (claim, renewed) in claims.iter().zip(&renewed) {
                let what = if *renewed {
                    "store: renewed"
                } else {
                    "store: renewal refused"
                };
                world.event(what, format_args!("{:?}", claim.name));
            }
            renewed
        };
        self.pass("renew", renew).await
    }

    async fn release(&self, claims: &[Claim]) -> Result<()> {
        let claims = claims.to_vec();
        let release = move |world: &mut World| {
            let claims = world.as_checked(&claims);
            (claims.iter()).for_each(|claim| world.note(format_args!("released {:?}", claim.name)));
            at_once(world.server.locks().release(&claims));
        };
        self.pass("release", release).await
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        let name = name.to_owned();
        let clear = move |world: &mut World| {
            world.event("store: lock forced", format_args!("{name:?}"));
            let now = world.now();
            world.seen.forced.push(now);
            at_once(world.server.locks().clear(&name))
        };
        self.pass("clear", clear).await
    }

    async fn list(&self, prefix: &str) -> Result<Timed<Vec<Holder>>> {
        let prefix = prefix.to_owned();
        let list = move |world: &mut World| at_once(world.server.locks().list(&prefix));
        self.pass("list", list).await
    }

    async fn forget(&self, before: Timestamp, limit: usize) -> Result<usize> {
        let forget = move |world: &mut World| at_once(world.server.locks().forget(before, limit));
        self.pass("forget", forget).await
    }
}
