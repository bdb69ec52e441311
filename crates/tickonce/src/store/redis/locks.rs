//! Locks, in either layout.
//!
//! A namespace's native locks share a slot, so that a batch is one script and
//! depends on one primary. ShedLock's keys fall where they may.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{join, try_join_all};
use redis::{Value, cmd};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::client::{Ack, Client};
use super::script::{Call, Script};
use super::settings::Server;
use super::view::View;
use super::{layout, read, slots, time, trip};
use crate::gatherer::Gatherer;
use crate::host::Host;
use crate::job::{Layout, later};
use crate::schedule::millis;
use crate::store::{Ask, Claim, Grant, Holder, LockStore, SESSIONS, TIMEOUT, Timed};
use crate::{Error, Result};

/// The most keys in one script, which blocks the server while it runs.
const BATCH: usize = 1000;
const SCAN_STEP: usize = 5000;

static LEAVE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(&["if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"])
});
static CLOCK: LazyLock<Script> =
    LazyLock::new(|| Script::new(&[include_str!("lua/clock.lua"), "return clock()"]));
static INSPECT: LazyLock<Script> =
    LazyLock::new(|| Script::new(&[include_str!("lua/inspect.lua")]));
static LIST_SESSIONS: LazyLock<Script> = LazyLock::new(|| {
    Script::new(&[
        include_str!("lua/clock.lua"),
        include_str!("lua/primary.lua"),
        include_str!("lua/sessions.lua"),
    ])
});

/// A call that can share its round trip with others.
enum Wish {
    /// With when it was asked for.
    Acquire(Claim, Ask, Instant),
    Release(Claim),
}

#[derive(Clone)]
pub(super) struct Locks {
    client: Arc<Client>,
    /// The watchdog's, which may be the same.
    renewals: Arc<Client>,
    layout: Layout,
    /// A lock's key is this and its name.
    prefix: Arc<str>,
    /// The slot of the namespace's own keys.
    home: u16,
    token: Arc<str>,
    sessions: Arc<str>,
    /// Gives the answer to an acquire, unless that must be asked for by itself.
    gatherer: Arc<Gatherer<Wish, Option<Grant>>>,
}

impl Locks {
    pub(super) fn new(client: Arc<Client>, renewals: Arc<Client>, layout: Layout) -> Self {
        let (settings, base) = (&client.settings, &client.settings.base);
        Self {
            layout,
            prefix: match layout {
                Layout::ShedLock => settings.shedlock_base.as_str().into(),
                _ => format!("{base}held:").into(),
            },
            home: settings.slot(base),
            token: format!("{base}token").into(),
            sessions: format!("{base}sessions").into(),
            // The server has one thread. A second batch would wait there, and cost another sync.
            gatherer: Gatherer::new(1),
            client,
            renewals,
        }
    }

    fn key(&self, name: &str) -> String {
        [&self.prefix, name].concat()
    }

    fn waiter(&self, name: &str) -> String {
        [&self.client.settings.base, "waiter:", name].concat()
    }

    fn slot(&self, key: &str) -> u16 {
        match self.layout {
            Layout::ShedLock => self.client.settings.slot(key),
            _ => self.home,
        }
    }

    /// The key of the index that lists `name`, if one does. Only sessions are listed often enough.
    fn index(&self, name: &str) -> Option<&str> {
        (self.layout == Layout::Native && name.starts_with(SESSIONS)).then_some(&self.sessions)
    }

    /// As few calls as take all the claims, and the places of the claims in each.
    fn batches(&self, script: &'static Script, claims: &[Claim]) -> (Vec<Call>, Vec<Vec<usize>>) {
        let keys: Vec<_> = claims.iter().map(|claim| self.key(&claim.name)).collect();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (place, claim) in claims.iter().enumerate() {
            let group = (self.slot(&keys[place]), self.index(&claim.name));
            groups.entry(group).or_default().push(place);
        }
        let batch = |((slot, index), places): (_, Vec<usize>)| {
            let keys = places.iter().map(|place| &*keys[*place]).chain(index);
            let mut call = script.call(slot, &keys.collect::<Vec<_>>());
            call.arg(places.len());
            for claim in places.iter().map(|place| &claims[*place]) {
                call.arg(&*layout::owner(self.layout, &claim.owner));
            }
            let ttls = Vec::from_iter(
                places
                    .iter()
                    .map(|place| millis::rounded_up(claims[*place].ttl)),
            );
            let are_alike = ttls.iter().all(|ttl| *ttl == ttls[0]);
            call.arg(if are_alike { &ttls[..1] } else { &ttls[..] });
            (call, places)
        };
        groups.into_iter().map(batch).unzip()
    }

    /// The call that asks for these locks, which are different ones. Several must [share](Self::can_share).
    fn acquisition(&self, asked: &[(&Claim, Ask)]) -> Call {
        let mut keys = vec![self.token.to_string()];
        for (claim, _) in asked {
            keys.push(self.key(&claim.name));
            keys.push(match self.layout {
                Layout::Native => self.waiter(&claim.name),
                _ => self.key(&claim.name),
            });
        }
        keys.extend(self.index(&asked[0].0.name).map(String::from));
        let slot = self.slot(&keys[1]);
        if self.layout == Layout::ShedLock && self.client.settings.is_cluster() {
            keys[0] = format!("tickonce:{{{}}}:token", slots::tag(slot));
        }
        let mut call = layout::scripts(self.layout).acquire.call(slot, &keys);
        call.arg(layout::head(self.layout));
        // Redis refuses an expiry of zero.
        let millis = |time| millis::rounded_up(time).max(1);
        for (claim, ask) in asked {
            call.arg(&*layout::owner(self.layout, &claim.owner))
                .arg(millis(claim.ttl));
            match ask.wait.filter(|_| self.layout == Layout::Native) {
                Some(wait) => call.arg(millis(wait)),
                None => call.arg(""),
            };
        }
        call
    }

    /// Whether one script can take this lock and others.
    fn can_share(&self, claim: &Claim) -> bool {
        self.layout == Layout::Native && self.index(&claim.name).is_none()
    }

    /// In one round trip, with the releases first.
    async fn grant_all(self, wishes: Vec<Wish>) -> Vec<Result<Option<Grant>>> {
        let (mut asked, mut released, mut oldest) = (Vec::new(), Vec::new(), Instant::now());
        for wish in &wishes {
            match wish {
                Wish::Acquire(claim, ask, at) => {
                    asked.push((claim, *ask));
                    oldest = oldest.min(*at);
                }
                Wish::Release(claim) => released.push(claim.clone()),
            }
        }
        // A caller that has timed out releases its lock once. It must not be granted after that.
        let grants = timeout_at(oldest + TIMEOUT, self.acquire_all(&asked));
        let (released, grants) = join(self.release_all(&released), grants).await;
        let grants = grants.unwrap_or_else(|_| Err(Error::unavailable("no answer in time")));
        let mut grants = grants.map(Vec::into_iter);
        let answer = |wish: &Wish| match wish {
            Wish::Acquire(..) => grants
                .as_mut()
                .map(Iterator::next)
                .map_err(|error| error.clone()),
            Wish::Release(_) => released.clone().map(|()| None),
        };
        wishes.iter().map(answer).collect()
    }

    /// Asks for none and gives none if a restart may stand in the way of one.
    async fn acquire_all(&self, asked: &[(&Claim, Ask)]) -> Result<Vec<Grant>> {
        let Some((longest, _)) = asked.iter().max_by_key(|(claim, _)| claim.ttl) else {
            return Ok(Vec::new());
        };
        let (mut calls, mut rest) = (Vec::new(), asked);
        while !rest.is_empty() {
            let mut names = BTreeSet::new();
            let count = rest
                .iter()
                .take(BATCH)
                .take_while(|(claim, _)| names.insert(&claim.name))
                .count();
            calls.push(self.acquisition(&rest[..count]));
            rest = &rest[count..];
        }
        self.open_renewals(self.home).await?;
        let restart = |view: Arc<View>| async move { self.withholding(&view, longest).await };
        grants(
            self.client
                .run_unless(&calls, Ack::Replicas, restart)
                .await?
                .unwrap_or_default(),
        )
    }

    async fn release_all(&self, claims: &[Claim]) -> Result<()> {
        for claims in claims.chunks(BATCH) {
            let (calls, _) = self.batches(&layout::scripts(self.layout).release, claims);
            self.client.run_all(&calls, Ack::Primary).await?;
        }
        Ok(())
    }

    /// A server with no room for another client must refuse the lock, not its first renewal.
    async fn open_renewals(&self, slot: u16) -> Result<()> {
        if self.renewals.is_open(slot) {
            return Ok(());
        }
        let (client, (done, opened)) = (self.renewals.clone(), oneshot::channel());
        Host::System.spawn_apart(async move { drop(done.send(client.open(slot).await)) });
        let opened = opened.await.map_err(Error::unavailable)?;
        opened.map_err(|error| error.about("the connection for renewals"))
    }

    /// The call that keeps the lock taken, if a restart may have lost it and it would not have expired yet.
    async fn withholding(&self, view: &View, claim: &Claim) -> Result<Option<Call>> {
        // Nobody asks for a session that another has had.
        if self.index(&claim.name).is_some() {
            return Ok(None);
        }
        let key = self.key(&claim.name);
        let (slot, settings) = (self.slot(&key), &self.client.settings);
        let restart = view.restart(view.primary(slot)?).await?;
        let Some(rest) = restart.and_then(|restart| restart.rest_of(claim.ttl)) else {
            return Ok(None);
        };
        let done = match slot == self.home {
            true => format!("{}withheld:{key}", settings.base),
            false => format!("tickonce:{{{}}}:withheld:{key}", slots::tag(slot)),
        };
        let mut call = layout::scripts(self.layout)
            .withhold
            .call(slot, &[key, done]);
        call.arg(&*layout::owner(self.layout, &claim.owner))
            .arg(millis::rounded_up(rest))
            .arg(layout::head(self.layout));
        Ok(Some(call))
    }

    /// The answer to an acquire that a restart stands in the way of.
    async fn refusal_after_restart(&self, view: Arc<View>, claim: &Claim) -> Result<Option<Grant>> {
        let Some(call) = self.withholding(&view, claim).await? else {
            return Ok(None);
        };
        let (mut replies, _) = trip::make(&view, &[call], 0, &|| ()).await?;
        Ok(match u64::try_from(read::<i64>(replies.remove(0))?) {
            Ok(0) => None,
            Ok(rest) => Some(Grant::Withheld(Duration::from_millis(rest))),
            Err(_) => Some(Grant::Busy),
        })
    }

    /// Only their holders know how long these locks would have lasted, and perhaps that there was a restart.
    async fn withhold_lost(&self, view: Arc<View>, lost: &[&Claim]) -> Result<Option<()>> {
        let mut calls = Vec::new();
        for claim in lost {
            // For a session too, so that the restart is noted.
            let slot = self.slot(&self.key(&claim.name));
            view.restart(view.primary(slot)?).await?;
            calls.extend(self.withholding(&view, claim).await?);
        }
        trip::make(&view, &calls, 0, &|| ()).await?;
        Ok(Some(()))
    }

    async fn list_sessions(&self, prefix: &str) -> Result<Timed<Vec<Holder>>> {
        let call = LIST_SESSIONS.call(self.home, &[&self.sessions]);
        let (now, entries): (i64, Vec<Value>) = self.client.run(call, Ack::Primary).await?;
        let (start, mut holders) = (self.key(prefix), Vec::new());
        for entry in entries {
            let (key, expires, value): (String, i64, String) = read(entry)?;
            if key.starts_with(&start) {
                holders.push(self.holder(&key, &value, Some(time(expires)?)));
            }
        }
        Ok((time(now)?, holders))
    }

    async fn list_by_scan(&self, prefix: &str) -> Result<Timed<Vec<Holder>>> {
        // No server redirects a scan, so an old view would miss keys and not know.
        let view = self.client.look_afresh().await?;
        let servers = match self.layout {
            Layout::ShedLock => view.primaries(),
            _ => [view.primary(self.home)?].into(),
        };
        let start = self.key(prefix);
        let scans = servers.into_iter().map(|at| scan(&view, at, &start));
        let mut by_slot = BTreeMap::<_, Vec<_>>::new();
        for key in try_join_all(scans).await?.into_iter().flatten() {
            by_slot.entry(self.slot(&key)).or_default().push(key);
        }
        let batches: Vec<_> = (by_slot.iter())
            .flat_map(|(slot, keys)| keys.chunks(BATCH).map(|keys| (*slot, keys)))
            .collect();
        let calls = batches.iter().map(|(slot, keys)| INSPECT.call(*slot, keys));
        let calls: Vec<_> = calls.chain([CLOCK.call(self.home, &[""; 0])]).collect();
        let mut replies = self.client.run_all(&calls, Ack::Primary).await?;
        let now = time(read(replies.pop().unwrap_or_default())?)?;

        let mut holders = Vec::new();
        for ((_, keys), reply) in batches.into_iter().zip(replies) {
            for (key, found) in keys.iter().zip(read::<Vec<Value>>(reply)?) {
                let (left, value): (i64, Vec<u8>) = read(found)?;
                let expires = match u64::try_from(left) {
                    Ok(left) => Some(later(now, Duration::from_millis(left))),
                    Err(_) if left == -1 => None,
                    Err(_) => continue,
                };
                holders.push(self.holder(key, &String::from_utf8_lossy(&value), expires));
            }
        }
        Ok((now, holders))
    }

    fn holder(&self, key: &str, value: &str, expires: Option<jiff::Timestamp>) -> Holder {
        let ours = layout::read(self.layout, value).filter(|_| expires.is_some());
        let (owner, token) = ours.unzip();
        Holder {
            name: key[self.prefix.len()..].into(),
            owner: owner.as_deref().unwrap_or(value).into(),
            token,
            expires,
        }
    }
}

/// Reads the replies to [`Locks::acquisition`]s.
fn grants(replies: Vec<Value>) -> Result<Vec<Grant>> {
    let mut grants = Vec::new();
    for reply in replies {
        grants.extend(
            read::<Vec<u64>>(reply)?
                .into_iter()
                .map(|token| match token {
                    0 => Grant::Busy,
                    token => Grant::Token(token),
                }),
        );
    }
    Ok(grants)
}

/// The keys on `server` that begin with `start`. One that is not text is no lock's.
async fn scan(view: &View, server: &Server, start: &str) -> Result<BTreeSet<String>> {
    let mut pattern = String::new();
    for letter in start.chars() {
        pattern.extend("\\*?[]".contains(letter).then_some('\\'));
        pattern.push(letter);
    }
    pattern.push('*');
    let (mut link, mut keys, mut cursor) = (view.link(server).await?, BTreeSet::new(), 0);
    loop {
        let mut step = cmd("SCAN");
        step.arg((cursor, "MATCH", &pattern, "COUNT", SCAN_STEP));
        let found: Vec<Vec<u8>>;
        (cursor, found) = read::<(u64, _)>(link.send(&step).await?)?;
        keys.extend(found.into_iter().flat_map(String::from_utf8));
        if cursor == 0 {
            return Ok(keys);
        }
    }
}

#[async_trait]
impl LockStore for Locks {
    async fn acquire(&self, claim: &Claim, ask: Ask) -> Result<Grant> {
        if ask.mark.is_some() {
            return Err(Error::invalid("it holds jobs, and so keeps no marks"));
        }
        let caller = self.gatherer.enter();
        if !caller.is_alone && self.can_share(claim) {
            let locks = self.clone();
            let shared = caller.share(
                Wish::Acquire(claim.clone(), ask, Instant::now()),
                |wishes| locks.grant_all(wishes),
            );
            if let Some(grant) = shared.await? {
                return Ok(grant);
            }
        }
        let calls = [self.acquisition(&[(claim, ask)])];
        self.open_renewals(calls[0].slot).await?;
        let refusal = |view| self.refusal_after_restart(view, claim);
        match self
            .client
            .run_unless(&calls, Ack::Replicas, refusal)
            .await?
        {
            Ok(replies) => grants(replies)?
                .pop()
                .ok_or_else(|| Error::unavailable("it gave no token")),
            Err(refusal) => Ok(refusal),
        }
    }

    async fn leave(&self, claim: &Claim) -> Result<()> {
        if self.layout == Layout::ShedLock {
            return Ok(());
        }
        let mut call = LEAVE.call(self.home, &[self.waiter(&claim.name)]);
        call.arg(&*claim.owner);
        self.client.run(call, Ack::Primary).await
    }

    async fn renew(&self, claims: &[Claim]) -> Result<Vec<bool>> {
        let (calls, places) = self.batches(&layout::scripts(self.layout).renew, claims);
        let replies = self.client.run_all(&calls, Ack::Replicas).await?;
        let mut renewed = vec![false; claims.len()];
        for (places, reply) in places.into_iter().zip(replies) {
            for (place, answer) in places.into_iter().zip(read::<String>(reply)?.bytes()) {
                renewed[place] = answer == b'1';
            }
        }
        let lost = claims.iter().zip(&renewed).filter(|(_, kept)| !**kept);
        let lost: Vec<&Claim> = lost.map(|(claim, _)| claim).collect();
        if !lost.is_empty() {
            let withhold = |view| self.withhold_lost(view, &lost);
            // The holders must hear of their loss whatever becomes of this.
            self.client
                .run_unless(&[], Ack::Primary, withhold)
                .await
                .ok();
        }
        Ok(renewed)
    }

    fn breaks(&self) -> Option<&Notify> {
        Some(&self.client.breaks)
    }

    async fn release(&self, claims: &[Claim]) -> Result<()> {
        let caller = self.gatherer.enter();
        match claims {
            [claim] if !caller.is_alone && self.can_share(claim) => {
                let locks = self.clone();
                caller
                    .share(Wish::Release(claim.clone()), |wishes| {
                        locks.grant_all(wishes)
                    })
                    .await
                    .map(drop)
            }
            claims => self.release_all(claims).await,
        }
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        let key = self.key(name);
        let keys: Vec<_> = [&*key].into_iter().chain(self.index(name)).collect();
        let call = layout::scripts(self.layout)
            .clear
            .call(self.slot(&key), &keys);
        self.client.run(call, Ack::Primary).await
    }

    async fn list(&self, prefix: &str) -> Result<Timed<Vec<Holder>>> {
        let (now, mut holders) = match self.index(prefix) {
            Some(_) => self.list_sessions(prefix).await?,
            None => self.list_by_scan(prefix).await?,
        };
        holders.sort_by(|a, b| a.name.cmp(&b.name));
        // A key that is being moved can be found on two nodes.
        holders.dedup_by(|a, b| a.name == b.name);
        Ok((now, holders))
    }
}
