//! Locks as ShedLock lays them out, timed by the clients' clocks as Java's are.
//!
//! ```text
//! NAME            the deadline as text, and nothing else; never deleted
//! NAME/tickonce   the owner, empty after a release; its czxid is the token
//! ```
//!
//! We write both in one transaction and Java writes only the first, so the
//! child counts for as long as the two have the same mzxid.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use zookeeper_client::{self as zk, Client, Stat};

use super::link::Link;
use super::tree::{self, Folder, Get, Node, Op};
use super::{TRIES, contended, timestamp};
use crate::schedule::millis;
use crate::store::{Ask, Claim, Grant, Holder, LockStore, Timed};
use crate::{Error, Result};

const CHILD: &str = "tickonce";

pub(super) struct ShedLock {
    link: Arc<Link>,
    folder: Folder,
}

/// A lock as it was read.
struct Record {
    path: String,
    node: Option<Node>,
    child: Option<Node>,
}

impl ShedLock {
    pub(super) fn new(link: &Arc<Link>, folder: &Folder) -> Self {
        Self {
            link: link.clone(),
            folder: folder.clone(),
        }
    }

    /// Makes the reads that are sent after it see all that the leader has committed.
    async fn sync(&self, client: &Client) -> Result<()> {
        let synced = client.sync(&self.folder.path).await;
        synced.map_err(|error| self.folder.failure(error))
    }

    async fn read(&self, client: &Client, names: &[&str]) -> Result<Vec<Record>> {
        let paths = Vec::from_iter(names.iter().map(|name| self.folder.child(name)));
        let gets = |path: &String| [path.clone(), format!("{path}/{CHILD}")].map(Get::Data);
        let gets = Vec::from_iter(paths.iter().map(gets));
        let ((), got) =
            tokio::try_join!(biased; self.sync(client), self.folder.read(client, &gets))?;
        let records = paths.into_iter().zip(got);
        let records = records.map(|(path, [node, child])| Record {
            path,
            node: node.node,
            child: child.node,
        });
        Ok(records.collect())
    }

    /// Commits what `decide` makes of a lock, again if another writer came
    /// between. Gives the child's stat, if there was anything to commit.
    async fn edit(
        &self,
        client: Client,
        name: &str,
        decide: impl Fn(&Record) -> Option<Vec<Op>>,
    ) -> Result<Option<Stat>> {
        for _ in 0..TRIES {
            let record = self.read(&client, &[name]).await?.remove(0);
            let Some(ops) = decide(&record) else {
                return Ok(None);
            };
            match self.folder.commit(&client, &ops).await? {
                Ok(None) => return Err(Error::unavailable("the server's answer has no stat")),
                Ok(stat) => return Ok(stat),
                Err(zk::Error::NoNode) if record.node.is_none() => {
                    self.folder.create(&client).await?;
                }
                Err(refusal) => self.folder.raced(refusal)?,
            }
        }
        Err(contended())
    }

    /// Moves the deadline of each lock that is still its owner's, and says which were.
    async fn extend(&self, client: Client, claims: &[Claim], keep: bool) -> Result<Vec<bool>> {
        let mut extended = vec![false; claims.len()];
        let mut open = Vec::from_iter(0..claims.len());
        for _ in 0..TRIES {
            let names = Vec::from_iter(open.iter().map(|&place| &*claims[place].name));
            let records = self.read(&client, &names).await?;
            let write = |(place, record): (usize, Record)| {
                let Claim { owner, ttl, .. } = &claims[place];
                let next_owner = if keep { &**owner } else { "" };
                (record.is_owned_by(owner)).then(|| (place, record.rewrite(next_owner, *ttl)))
            };
            let (places, writes): (Vec<_>, Vec<_>) =
                open.drain(..).zip(records).filter_map(write).unzip();
            let refusals = self.folder.commit_each(&client, &writes).await?;
            for (place, refusal) in places.into_iter().zip(refusals) {
                match refusal.map(|refusal| self.folder.raced(refusal)) {
                    None => extended[place] = true,
                    // The other writer may have been an earlier sending of this call.
                    Some(Ok(())) => open.push(place),
                    // One forbidden node must not cost the batch its other leases.
                    Some(Err(_)) if keep => {}
                    Some(Err(error)) => return Err(error),
                }
            }
            if open.is_empty() {
                return Ok(extended);
            }
        }
        Err(contended())
    }
}

#[async_trait]
impl LockStore for ShedLock {
    fn check(&self, name: &str, _ttl: Duration) -> Result<()> {
        if tree::is_segment(name) {
            return Ok(());
        }
        Err(Error::invalid(
            "in ShedLock's layout the name is a ZooKeeper node's: it cannot be . or .., \
             or hold a slash, an emoji or a private-use character",
        ))
    }

    async fn acquire(&self, claim: &Claim, _ask: Ask) -> Result<Grant> {
        self.check(&claim.name, claim.ttl)?;
        let decide = |record: &Record| {
            if record.is_owned_by(&claim.owner) {
                return Some(record.rewrite(&claim.owner, claim.ttl));
            }
            (!record.is_taken(Timestamp::now())).then(|| record.take(&claim.owner, claim.ttl))
        };
        let taken = (self.link).run(|client| self.edit(client, &claim.name, decide));
        Ok((taken.await?).map_or(Grant::Busy, |stat| Grant::Token(stat.czxid as u64)))
    }

    async fn leave(&self, _claim: &Claim) -> Result<()> {
        Ok(())
    }

    async fn renew(&self, claims: &[Claim]) -> Result<Vec<bool>> {
        (self.link.run(|client| self.extend(client, claims, true))).await
    }

    async fn release(&self, claims: &[Claim]) -> Result<()> {
        let released = self.link.run(|client| self.extend(client, claims, false));
        released.await.map(drop)
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        self.check(name, Duration::ZERO)?;
        let decide = |record: &Record| {
            (record.is_taken(Timestamp::now())).then(|| record.take("", Duration::ZERO))
        };
        let cleared = self.link.run(|client| self.edit(client, name, decide));
        Ok(cleared.await?.is_some())
    }

    async fn list(&self, prefix: &str) -> Result<Timed<Vec<Holder>>> {
        let listed = self.link.run(|client| async move {
            let ((), mut names) =
                tokio::try_join!(biased; self.sync(&client), self.folder.children(&client))?;
            names.retain(|name| name.starts_with(prefix));
            names.sort();
            let names = Vec::from_iter(names.iter().map(String::as_str));
            let (records, now) = (self.read(&client, &names).await?, Timestamp::now());
            let taken = (names.into_iter().zip(records)).filter(|(_, it)| it.is_taken(now));
            Ok((now, taken.map(|(name, it)| it.holder(name)).collect()))
        });
        listed.await
    }
}

impl Record {
    /// The child, unless Java has written since.
    fn ours(&self) -> Option<&Node> {
        let written = self.node.as_ref()?.stat.mzxid;
        (self.child.as_ref()).filter(|child| child.stat.mzxid == written)
    }

    fn is_owned_by(&self, owner: &str) -> bool {
        (self.ours()).is_some_and(|child| child.data == owner.as_bytes())
    }

    fn is_taken(&self, now: Timestamp) -> bool {
        (self.node.as_ref()).is_some_and(|node| parse(&node.data).is_none_or(|until| until > now))
    }

    fn holder(&self, name: &str) -> Holder {
        let owner = self.ours().map_or(&[][..], |child| &child.data);
        Holder {
            name: name.into(),
            owner: String::from_utf8_lossy(owner).into(),
            token: self.ours().map(|child| child.stat.czxid as u64),
            expires: self.node.as_ref().and_then(|node| parse(&node.data)),
        }
    }

    fn child_path(&self) -> String {
        format!("{}/{CHILD}", self.path)
    }

    fn set_deadline(&self, ttl: Duration) -> Op {
        // The clock is rounded up as well, except to free the lock at once.
        let now = Timestamp::now().as_millisecond() + i64::from(!ttl.is_zero());
        let until = timestamp(now.saturating_add(millis::rounded_up(ttl)));
        let (path, data) = (self.path.clone(), format!("{until:.3}").into());
        match &self.node {
            Some(node) => Op::Set(path, data, Some(node.stat.version)),
            None => Op::Create(path, data),
        }
    }

    /// Keeps the token.
    fn rewrite(&self, owner: &str, ttl: Duration) -> Vec<Op> {
        let version = self.child.as_ref().map(|child| child.stat.version);
        let sign = Op::Set(self.child_path(), owner.into(), version);
        vec![self.set_deadline(ttl), sign]
    }

    /// Makes the child anew, which gives it a new token.
    fn take(&self, owner: &str, ttl: Duration) -> Vec<Op> {
        let mut ops = vec![self.set_deadline(ttl)];
        ops.extend((self.child.as_ref()).map(|_| Op::Delete(self.child_path(), None)));
        ops.push(Op::Create(self.child_path(), Vec::new()));
        ops.push(Op::Set(self.child_path(), owner.into(), None));
        ops
    }
}

/// A deadline in the form that Java writes. Java takes what it cannot read as
/// locked for ever, and jiff reads more forms than Java does.
fn parse(data: &[u8]) -> Option<Timestamp> {
    let shape = data.iter().map(|&byte| match byte {
        b'0'..=b'9' => '0',
        _ => byte.into(),
    });
    let shape = String::from_iter(shape);
    let fraction = shape.strip_prefix("0000-00-00T00:00:00")?;
    if !matches!(fraction.strip_suffix('Z')?.trim_end_matches('0'), "" | ".") {
        return None;
    }
    str::from_utf8(data).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn only_what_java_can_read_is_a_deadline() {
        for (text, millis) in [
            ("1970-01-01T00:00:01.522Z", Some(1522)),
            ("1970-01-01T00:00:01.5Z", Some(1500)),
            ("1970-01-01T00:00:01Z", Some(1000)),
            ("", None),
            ("10.0.0.7", None),
            ("1970-01-01T00:00:01Z[UTC]", None),
            ("1970-01-01T00:00:01Z\n", None),
            ("1970-01-01 00:00:01Z", None),
            ("1970-01-01T00:00Z", None),
            ("1970-01-01T00:00:01,5Z", None),
            ("1970-13-01T00:00:01Z", None),
        ] {
            let parsed = parse(text.as_bytes()).map(|time| time.as_millisecond());
            assert_eq!(parsed, millis, "{text:?}");
        }
    }
}
