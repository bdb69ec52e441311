//! Locks in the native layout, timed by the leader's clock alone.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use zookeeper_client::{self as zk, Client, Stat};

use super::link::Link;
use super::record::{Place, Record, Step, escape, unescape};
use super::tree::{Folder, Get, Op};
use super::{TRIES, contended, timestamp};
use crate::store::{Ask, Claim, Grant, Holder, LockStore, Timed, schema};
use crate::{Error, Result};

/// How many locks `forget` looks at, so that it ends in time however many are held.
const SURVEY: usize = 5000;

pub(super) struct Native {
    link: Arc<Link>,
    folder: Folder,
}

impl Native {
    pub(super) fn new(link: &Arc<Link>, folder: &Folder) -> Self {
        Self {
            link: link.clone(),
            folder: folder.clone(),
        }
    }

    /// Makes the namespace's node, and proves that this account can take locks in it.
    pub(super) async fn prepare(&self) -> Result<()> {
        // No escaped name has a dot.
        let path = self.folder.child(".probe");
        let probe = &[Op::Create(path.clone(), Vec::new()), Op::Delete(path, None)];
        let prepared = self.link.run(|client| async move {
            self.now(&client).await?;
            let note = [[Get::Data(self.folder.child(".schema"))]];
            let [note] = self.folder.read(&client, &note).await?.remove(0);
            schema::check_note(note.node.as_ref().map(|node| &node.data[..]))?;
            let outcome = self.folder.commit(&client, probe).await?;
            outcome.map_err(|error| self.folder.failure(error))
        });
        prepared.await.map(drop)
    }

    fn place(&self, name: &str) -> Place {
        Place(self.folder.child(&escape(name)))
    }

    /// The leader's time in ms, which only a write reveals. A read that is
    /// sent after that write sees all that was committed before it.
    async fn now(&self, client: &Client) -> Result<i64> {
        let mut written = client.set_data(&self.folder.path, &[], None).await;
        if written == Err(zk::Error::NoNode) {
            self.folder.create(client).await?;
            written = client.set_data(&self.folder.path, &[], None).await;
        }
        Ok(written.map_err(|error| self.folder.failure(error))?.mtime)
    }

    /// Reads a lock and does as `decide` says, again if another writer came between.
    async fn edit<T>(
        &self,
        client: &Client,
        place: &Place,
        decide: impl Fn(&Record) -> Result<Step<T>>,
    ) -> Result<(T, Option<Stat>)> {
        let gets = [place.gets()];
        for _ in 0..TRIES {
            let (now, mut got) =
                tokio::try_join!(biased; self.now(client), self.folder.read(client, &gets))?;
            let (ops, answer) = match decide(&Record::new(place, got.remove(0), now, random()?))? {
                Step::Answer(answer) => return Ok((answer, None)),
                Step::Commit(ops, answer) => (ops, Some(answer)),
                Step::Prepare(ops) => (ops, None),
            };
            match (self.folder.commit(client, &ops).await?, answer) {
                (Ok(stat), Some(answer)) => return Ok((answer, stat)),
                (Ok(_), None) => {}
                (Err(refusal), _) => self.folder.raced(refusal)?,
            }
        }
        Err(contended())
    }

    async fn take(&self, client: Client, claim: &Claim, ask: Ask) -> Result<Grant> {
        let place = self.place(&claim.name);
        let token = |stat: Option<Stat>| {
            let stat = stat.ok_or_else(|| Error::unavailable("the server's answer has no stat"))?;
            Ok(Grant::Token(stat.czxid as u64))
        };
        // Most locks are free and have no node. One with a mark keeps its node.
        if ask.mark.is_none() {
            match self.folder.commit(&client, &place.create(claim)).await? {
                Ok(stat) => return token(stat),
                Err(refusal) => self.folder.raced(refusal)?,
            }
        }
        let edited = self.edit(&client, &place, |record| record.acquire(claim, ask));
        let (refusal, stat) = edited.await?;
        refusal.map_or_else(|| token(stat), Ok)
    }

    async fn give_up(&self, client: Client, claims: &[Claim]) -> Result<()> {
        let release = |claim: &Claim| match claim.ttl.is_zero() {
            true => self.place(&claim.name).delete(claim),
            false => self.place(&claim.name).hold(claim),
        };
        let releases = Vec::from_iter(claims.iter().map(release));
        let refusals = self.folder.commit_each(&client, &releases).await?;
        let mut pinned = Vec::new();
        for (claim, refusal) in claims.iter().zip(refusals) {
            match refusal {
                Some(zk::Error::NotEmpty) => pinned.push(self.give_up_pinned(&client, claim)),
                Some(refusal) => self.folder.raced(refusal)?,
                None => {}
            }
        }
        try_join_all(pinned).await.map(drop)
    }

    /// Frees a lock that has notes, and deletes it unless they still matter.
    async fn give_up_pinned(&self, client: &Client, claim: &Claim) -> Result<()> {
        let place = self.place(&claim.name);
        let hold = place.hold(claim);
        let (outcome, _) = tokio::try_join!(
            biased;
            self.folder.commit(client, &hold),
            self.edit(client, &place, |record| Ok(record.forget(i64::MAX))),
        )?;
        (outcome.map(drop)).or_else(|refusal| self.folder.raced(refusal))
    }

    /// The leader's time, and the name of every lock that has a node.
    async fn names(&self, client: &Client) -> Result<(i64, Vec<Arc<str>>)> {
        let (now, children) =
            tokio::try_join!(biased; self.now(client), self.folder.children(client))?;
        Ok((now, children.iter().map(|child| unescape(child)).collect()))
    }

    /// What `pick` finds in the locks of these names.
    async fn survey<T>(
        &self,
        client: &Client,
        names: Vec<Arc<str>>,
        now: i64,
        pick: impl Fn(Arc<str>, &Record) -> Option<T>,
    ) -> Result<Vec<T>> {
        let places = Vec::from_iter(names.iter().map(|name| self.place(name)));
        let gets = Vec::from_iter(places.iter().map(Place::gets));
        let got = self.folder.read(client, &gets).await?;
        let random = random()?;
        let records =
            (places.iter().zip(got)).map(|(place, got)| Record::new(place, got, now, random));
        let picked = (names.into_iter().zip(records)).filter_map(|(name, it)| pick(name, &it));
        Ok(picked.collect())
    }

    async fn sweep(&self, client: Client, before: i64, limit: usize) -> Result<usize> {
        let (now, mut names) = self.names(&client).await?;
        fastrand::shuffle(&mut names);
        names.truncate(SURVEY);
        let mut forgotten = 0;
        // Those that the first pass has to pin, the second deletes.
        for _ in 0..2 {
            let steps = self.survey(&client, names, now, |name, record| {
                match record.forget(before) {
                    Step::Answer(()) => None,
                    Step::Commit(ops, ()) => Some((None, ops)),
                    Step::Prepare(ops) => Some((Some(name), ops)),
                }
            });
            let steps = steps.await?.into_iter().take(limit - forgotten);
            let (pinned, transactions): (Vec<_>, Vec<_>) = steps.unzip();
            let refusals = self.folder.commit_each(&client, &transactions).await?;
            let deleted = |(pinned, refusal): &(&Option<_>, &Option<_>)| {
                pinned.is_none() && refusal.is_none()
            };
            forgotten += pinned.iter().zip(&refusals).filter(deleted).count();
            names = pinned.into_iter().flatten().collect();
        }
        Ok(forgotten)
    }
}

/// Not from a generator that the application may have seeded.
fn random() -> Result<u64> {
    getrandom::u64().map_err(Error::unavailable)
}

#[async_trait]
impl LockStore for Native {
    async fn acquire(&self, claim: &Claim, ask: Ask) -> Result<Grant> {
        self.link.run(|client| self.take(client, claim, ask)).await
    }

    async fn marks(&self, names: &[Arc<str>]) -> Result<Vec<Option<i64>>> {
        let marks = self.link.run(|client| async move {
            let now = self.now(&client).await?;
            (self.survey(&client, names.to_vec(), now, |_, record| {
                Some(record.mark())
            }))
            .await
        });
        marks.await?.into_iter().collect()
    }

    async fn leave(&self, claim: &Claim) -> Result<()> {
        let place = &self.place(&claim.name);
        let left = self.link.run(|client| async move {
            (self.edit(&client, place, |record| record.leave(claim))).await
        });
        left.await.map(drop)
    }

    async fn renew(&self, claims: &[Claim]) -> Result<Vec<bool>> {
        let renewal = |claim: &Claim| self.place(&claim.name).renew(claim);
        let renewals = &Vec::from_iter(claims.iter().map(renewal));
        let refusals = (self.link)
            .run(|client| async move { self.folder.commit_each(&client, renewals).await });
        Ok(refusals.await?.iter().map(Option::is_none).collect())
    }

    async fn release(&self, claims: &[Claim]) -> Result<()> {
        self.link.run(|client| self.give_up(client, claims)).await
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        let place = &self.place(name);
        let cleared = self.link.run(|client| async move {
            self.edit(&client, place, |record| Ok(record.clear())).await
        });
        Ok(cleared.await?.0)
    }

    async fn list(&self, prefix: &str) -> Result<Timed<Vec<Holder>>> {
        let listed = self.link.run(|client| async move {
            let (now, mut names) = self.names(&client).await?;
            names.retain(|name| name.starts_with(prefix));
            names.sort();
            let holders = self.survey(&client, names, now, |name, record| record.holder(name));
            Ok((timestamp(now), holders.await?))
        });
        listed.await
    }

    async fn forget(&self, before: Timestamp, limit: usize) -> Result<usize> {
        let before = before.as_millisecond();
        (self.link.run(|client| self.sweep(client, before, limit))).await
    }
}
