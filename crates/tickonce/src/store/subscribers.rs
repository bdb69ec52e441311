//! The index of each topic's subscribers. A dependent counts as a subscriber of its parent.
//!
//! An entry cannot be written or deleted together with its job, so it has a
//! life. Whoever may store a subscription first sees to it that half of that is
//! left; an entry is deleted only when none is, and its job does not subscribe.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::Name;
use crate::job::{Record, Spec, Terms, later};
use crate::limits::PAGE;
use crate::store::{Body, CONFLICTS, Head, Kind, Select, Stored, TOO_FAST, Version, Write, codec};
use crate::{Error, Result, Store};

const LIFE: Duration = Duration::from_secs(86_400);
const TOPIC_DIGITS: usize = 16;

fn key(topic: &str, job: &str) -> Name {
    format!("{:016x}{job}", xxh3_64(topic.as_bytes())).into()
}

pub(crate) fn job_of(entry: &str) -> Name {
    entry.get(TOPIC_DIGITS..).unwrap_or_default().into()
}

/// The topic of a job's dependents. No event can have it, since it holds a control character.
pub(crate) fn topic_of_parent(name: &str) -> String {
    format!("\u{1f}{name}")
}

/// The names of the job's entries.
pub(crate) fn entries(job: &Terms) -> impl Iterator<Item = Name> {
    let parents = (job.after.iter()).map(|parent| key(&topic_of_parent(parent), &job.name));
    let topic = job.event.iter().map(|event| key(&event.topic, &job.name));
    topic.chain(parents)
}

/// Those of the declaration too, which a reset brings back.
pub(crate) fn entries_of_record(record: &Record) -> Vec<Name> {
    let specs = record
        .spec()
        .overridden()
        .into_iter()
        .chain([record.spec().clone()]);
    let entries = specs.flat_map(|spec| Vec::from_iter(self::entries(spec.terms())));
    entries.collect()
}

/// An entry whose life begins `now`.
pub(super) fn body(version: Version, now: Timestamp) -> Body {
    let end = later(now, LIFE);
    Body::plain(version, Some(end), "{}".into(), codec::encode(&end))
}

fn by_name(stored: &[Stored]) -> FxHashMap<&str, &Stored> {
    stored.iter().map(|one| (&*one.name, one)).collect()
}

/// Sees to it that each of these entries has half of its life left, or more.
pub(crate) async fn enter(store: &Store, entries: &[Name]) -> Result<()> {
    // A batch names each record once, and a job may list a parent twice.
    let entries = Vec::from_iter(BTreeSet::from_iter(entries.iter().cloned()));
    for entries in entries.chunks(PAGE) {
        enter_page(store, entries).await?;
    }
    Ok(())
}

async fn enter_page(store: &Store, entries: &[Name]) -> Result<()> {
    for _ in 0..CONFLICTS {
        let load = store.jobs().load(Kind::Subscriber, Select::Names(entries));
        let (now, stored) = store.call(load).await?;
        let stored = by_name(&stored);
        let renewal = |name: &Name| {
            let old = stored.get(&**name);
            let end = old.and_then(|old| codec::decode::<Timestamp>(&old.state).ok());
            (end < Some(later(now, LIFE / 2))).then(|| {
                let body = body(store.new_version(), now);
                Write::plain(name.clone(), old.map(|old| old.version), Some(body))
            })
        };
        let writes: Vec<Write> = entries.iter().filter_map(renewal).collect();
        let commit = || store.call(store.jobs().commit(Kind::Subscriber, &writes));
        if writes.is_empty() || !commit().await?.contains(&false) {
            return Ok(());
        }
    }
    let message = format_args!("the index of subscribers: {TOO_FAST}");
    Err(Error::unavailable(message))
}

/// Deletes or renews up to `limit` entries whose life had ended by `now`, and says how many.
pub(crate) async fn prune(store: &Store, now: Timestamp, limit: usize) -> Result<usize> {
    let poll = store.jobs().poll(Kind::Subscriber, now, limit);
    let (now, mut heads) = store.call(poll).await?;
    heads.retain(|(_, head)| head.wake <= Some(now));
    if heads.is_empty() {
        return Ok(0);
    }
    let jobs: BTreeSet<Name> = heads.iter().map(|(entry, _)| job_of(entry)).collect();
    let jobs: Vec<Name> = jobs.into_iter().collect();
    let (_, stored) = store.load_jobs(&jobs).await?;
    let stored = by_name(&stored);
    let verdict = |(name, head): (Name, Head)| {
        let subscribes = |spec: &Arc<Spec>| entries(spec.terms()).any(|entry| entry == name);
        // A reset brings the declaration back, and a newer version's job is left alone.
        let is_needed = |job: &&Stored| match Spec::parse(job.spec.clone()) {
            Ok(spec) => subscribes(&spec) || spec.overridden().iter().any(subscribes),
            Err(_) => true,
        };
        let needed = stored.get(&*job_of(&name)).is_some_and(is_needed);
        let body = needed.then(|| body(store.new_version(), now));
        Write::plain(name, Some(head.version), body)
    };
    let writes: Vec<Write> = heads.into_iter().map(verdict).collect();
    let commit = store.jobs().commit(Kind::Subscriber, &writes);
    Ok(store.call(commit).await?.len())
}

/// The jobs that subscribe to `topic`, and perhaps some that did lately.
pub(crate) async fn of(store: &Store, topic: &str) -> Result<Vec<Name>> {
    const STEP: usize = 100;
    let prefix = key(topic, "");
    let (mut after, mut jobs) = (prefix.clone(), Vec::new());
    loop {
        let page = Select::Page {
            after: &after,
            limit: STEP,
        };
        let (_, page) = store
            .call(store.jobs().load(Kind::Subscriber, page))
            .await?;
        let before = jobs.len();
        jobs.extend(
            page.iter()
                .filter_map(|entry| entry.name.strip_prefix(&*prefix))
                .map(Name::from),
        );
        match page.last().filter(|_| jobs.len() - before == STEP) {
            Some(last) => after = last.name.clone(),
            None => return Ok(jobs),
        }
    }
}
