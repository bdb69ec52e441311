//! Small values that all nodes share, kept as records of their own kind.

use std::any::type_name;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::{Body, Kind, Select, Stored, Timed, Version, Write, codec};
use crate::job::later;
use crate::limits::{DOCUMENT_BYTES, PAGE, check_name};
use crate::{Error, ErrorKind, Result, Store};

/// With a key, this fits the 255 bytes that a record's name may have.
const COLLECTION_BYTES: usize = 32;

/// A collection of small JSON values that all nodes share, for what handlers
/// and dashboards must remember: users, say, or the addresses of executors.
///
/// ```
/// # use tickonce::{Documents, Store};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> tickonce::Result<()> {
/// let counters = Documents::new(Store::memory(), "counters");
/// counters.update("visits", None, |n: Option<u64>| Some(n.unwrap_or(0) + 1)).await?;
/// assert_eq!(counters.get::<u64>("visits").await?.map(|n| n.into_value()), Some(1));
/// # Ok(()) }
/// ```
///
/// A key is a [name](crate::limits::NAME_BYTES), and a value is up to
/// [`DOCUMENT_BYTES`]. Each write says how long to `keep` its value; `None` is
/// until it is removed. An expired one is never seen, and the nodes delete it.
///
/// It needs a store that [holds jobs](Store::holds_jobs). A stored value that does
/// not fit the type asked for is [`Incompatible`](ErrorKind::Incompatible).
#[derive(Clone, Debug)]
pub struct Documents {
    store: Store,
    collection: Arc<str>,
    is_rebuilt: bool,
}

/// A value of [`Documents`], as it stood when it was read.
#[derive(Clone, Debug)]
pub struct Document<T> {
    key: String,
    version: Version,
    value: T,
}

impl<T> Document<T> {
    /// Its key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Its value.
    pub fn value(&self) -> &T {
        &self.value
    }

    /// Its value, owned.
    pub fn into_value(self) -> T {
        self.value
    }
}

#[derive(Serialize, Deserialize)]
struct Kept<T> {
    expires: Option<Timestamp>,
    value: T,
}

fn is_damaged(stored: &Stored) -> bool {
    codec::is_damaged::<Kept<Box<RawValue>>>(&stored.state)
}

/// What is under a key, expired or not, and when it was read.
struct Reading {
    now: Timestamp,
    stored: Option<Stored>,
}

impl Documents {
    /// The collection of this name, which is up to 32 bytes with no `/`.
    /// Names that start with `tickonce.` are for tickonce's own crates.
    pub fn new(store: Store, collection: impl AsRef<str>) -> Self {
        let collection = collection.as_ref().into();
        Self {
            store,
            collection,
            is_rebuilt: false,
        }
    }

    /// A collection that nodes fill again by themselves, so that a damaged value counts as none.
    pub(crate) fn rebuilt(store: Store, collection: &str) -> Self {
        Self {
            is_rebuilt: true,
            ..Self::new(store, collection)
        }
    }

    /// The value under `key`.
    pub async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<Document<T>>> {
        match check_name("key", key) {
            Ok(()) => self.found(&self.read(key).await?),
            Err(_) => Ok(None),
        }
    }

    /// Like [`get`](Self::get), with the store's time.
    pub(crate) async fn get_timed<T: DeserializeOwned>(
        &self,
        key: &str,
    ) -> Result<Timed<Option<Document<T>>>> {
        let reading = self.read(key).await?;
        Ok((reading.now, self.found(&reading)?))
    }

    /// The values whose keys start with `prefix` and come after `after`, in
    /// byte order: at most `limit`, and never more than [`PAGE`].
    pub async fn list<T: DeserializeOwned>(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Document<T>>> {
        let (limit, start) = (limit.min(PAGE), self.name(prefix)?);
        let mut found = Vec::new();
        if prefix.contains('\0') {
            return Ok(found);
        }
        // Not every store can be asked about a NUL.
        let after = after.and_then(|after| after.split('\0').next());
        if limit > 0 && after.is_none_or(|after| after < prefix) {
            found.extend(self.get(prefix).await?);
        }
        let mut after = self.name(after.unwrap_or_default().max(prefix))?;
        while found.len() < limit {
            // Larger than needed, so that expired ones cost few round trips.
            let size = limit.max(100);
            let (now, page) = (self.load(Select::Page {
                after: &after,
                limit: size,
            }))
            .await?;
            let within = page.partition_point(|stored| stored.name.starts_with(&*start));
            for stored in &page[..within] {
                found.extend(self.decode(stored, now)?);
            }
            match page.last().filter(|_| within == size) {
                Some(last) => after = last.name.clone(),
                None => break,
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    /// Stores what `change` makes of the value, or removes it for `None`, and gives that.
    ///
    /// `change` is called again if another writes meanwhile. Seldom, after a
    /// broken connection, it is then given a value that includes its own change.
    pub async fn update<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        keep: Option<Duration>,
        change: impl FnMut(Option<T>) -> Option<T>,
    ) -> Result<Option<T>> {
        self.rewrite(key, keep, Self::found, change).await
    }

    async fn rewrite<T: Serialize>(
        &self,
        key: &str,
        keep: Option<Duration>,
        found: fn(&Self, &Reading) -> Result<Option<Document<T>>>,
        mut change: impl FnMut(Option<T>) -> Option<T>,
    ) -> Result<Option<T>> {
        for conflicts in 0..super::CONFLICTS {
            let reading = self.read(key).await?;
            let new = change(found(self, &reading)?.map(Document::into_value));
            let json = new.as_ref().map(|new| self.encode(new)).transpose()?;
            if self.write(key, &reading, json, keep).await? {
                return Ok(new);
            }
            self.store.give_way(conflicts).await;
        }
        Err(self.fault(key, ErrorKind::Unavailable, super::TOO_FAST))
    }

    /// Stores `value`, whatever is there.
    pub async fn put<T: Serialize>(
        &self,
        key: &str,
        value: &T,
        keep: Option<Duration>,
    ) -> Result<()> {
        let json = self.encode(value)?;
        self.rewrite(key, keep, Self::found_whole, |_| Some(json.clone()))
            .await
            .map(drop)
    }

    /// Removes the value, and says whether this call did.
    pub async fn remove(&self, key: &str) -> Result<bool> {
        let mut was_there = false;
        let remove = |old: Option<Box<RawValue>>| {
            was_there = old.is_some();
            None
        };
        if check_name("key", key).is_ok() {
            self.rewrite(key, None, Self::found_whole, remove).await?;
        }
        Ok(was_there)
    }

    /// Stores `new`, or removes the value for `None`, only if `expected` is
    /// still what is there. Of all who expect the same, at most one is told `true`.
    pub async fn swap<T: Serialize>(
        &self,
        key: &str,
        expected: Option<&Document<T>>,
        new: Option<&T>,
        keep: Option<Duration>,
    ) -> Result<bool> {
        let expected = expected.map(|expected| expected.version);
        let json = new.map(|new| self.encode(new)).transpose()?;
        for conflicts in 0..super::CONFLICTS {
            let reading = self.read(key).await?;
            let found = self.found::<Box<RawValue>>(&reading)?;
            if found.map(|found| found.version) != expected {
                return Ok(false);
            }
            if self.write(key, &reading, json.clone(), keep).await? {
                return Ok(true);
            }
            self.store.give_way(conflicts).await;
        }
        Err(self.fault(key, ErrorKind::Unavailable, super::TOO_FAST))
    }

    fn name(&self, key: &str) -> Result<Arc<str>> {
        let collection = &*self.collection;
        check_name("collection", collection)?;
        if collection.len() > COLLECTION_BYTES || collection.contains('/') {
            return Err(Error::invalid(format_args!(
                "the collection name {collection:?} must be at most {COLLECTION_BYTES} bytes, with no /"
            )));
        }
        Ok(format!("{collection}/{key}").into())
    }

    fn fault(&self, key: &str, kind: ErrorKind, fault: &str) -> Error {
        Error::new(
            kind,
            format_args!("{key:?} in {}: {fault}", self.collection),
        )
    }

    fn encode(&self, value: &impl Serialize) -> Result<Box<RawValue>> {
        let fault = match to_raw_value(value) {
            Ok(json) if json.get().len() <= DOCUMENT_BYTES => return Ok(json),
            Ok(json) => format!(
                "is {} bytes; the limit is {DOCUMENT_BYTES}",
                json.get().len()
            ),
            Err(error) => format!("is not JSON: {error}"),
        };
        Err(Error::invalid(format_args!(
            "a value for {} {fault}",
            self.collection
        )))
    }

    fn decode<T: DeserializeOwned>(
        &self,
        stored: &Stored,
        now: Timestamp,
    ) -> Result<Option<Document<T>>> {
        let key = &stored.name[self.collection.len() + 1..];
        let kept: Kept<Box<RawValue>> = match codec::decode(&stored.state) {
            Err(_) if self.is_rebuilt && is_damaged(stored) => {
                return Ok(None);
            }
            kept => {
                kept.map_err(|error| error.about(format_args!("{key:?} in {}", self.collection)))?
            }
        };
        if kept.expires.is_some_and(|end| end <= now) {
            return Ok(None);
        }
        // serde's own message can quote the value, which may be a secret.
        let value = serde_json::from_str(kept.value.get()).map_err(|_| {
            let fault = format!("its value does not fit the type {}", type_name::<T>());
            self.fault(key, ErrorKind::Incompatible, &fault)
        })?;
        Ok(Some(Document {
            key: key.to_owned(),
            version: stored.version,
            value,
        }))
    }

    fn found<T: DeserializeOwned>(&self, reading: &Reading) -> Result<Option<Document<T>>> {
        (reading.stored.as_ref()).map_or(Ok(None), |stored| self.decode(stored, reading.now))
    }

    /// Like `found`, and takes a damaged value for none.
    fn found_whole(&self, reading: &Reading) -> Result<Option<Document<Box<RawValue>>>> {
        match reading.stored.as_ref().is_some_and(is_damaged) {
            true => Ok(None),
            false => self.found(reading),
        }
    }

    async fn load(&self, select: Select<'_>) -> Result<(Timestamp, Vec<Stored>)> {
        let load = self.store.jobs().load(Kind::Document, select);
        self.store.call(load).await
    }

    async fn read(&self, key: &str) -> Result<Reading> {
        check_name("key", key)?;
        let (now, mut stored) = self.load(Select::Names(&[self.name(key)?])).await?;
        let stored = stored.pop();
        Ok(Reading { now, stored })
    }

    /// Whether `json` has taken the place of what was read.
    async fn write(
        &self,
        key: &str,
        reading: &Reading,
        json: Option<Box<RawValue>>,
        keep: Option<Duration>,
    ) -> Result<bool> {
        let expected = reading.stored.as_ref().map(|stored| stored.version);
        if expected.is_none() && json.is_none() {
            return Ok(true);
        }
        let version = self.store.new_version();
        let expires = keep.map(|keep| later(reading.now, keep));
        let state = json.map(|value| codec::encode(&Kept { expires, value }));
        let body = state.map(|state| Body::plain(version, expires, "{}".into(), state));
        let write = [Write::plain(self.name(key)?, expected, body)];
        let commit = self.store.jobs().commit(Kind::Document, &write);
        let applied = self
            .store
            .call(commit)
            .await
            .map(|applied| applied == [true]);
        if matches!(applied, Ok(true)) {
            return applied;
        }
        // It may have applied all the same.
        match self.read(key).await?.stored {
            Some(stored) if stored.version == version => Ok(true),
            _ => applied,
        }
    }
}

/// The body of a value whose `state` another store had.
#[cfg(feature = "backup")]
pub(crate) fn body(version: Version, state: Arc<str>) -> Body {
    let expires = codec::decode::<Kept<serde::de::IgnoredAny>>(&state)
        .ok()
        .and_then(|kept| kept.expires);
    Body::plain(version, expires, "{}".into(), state)
}

/// Deletes up to `limit` values that expired by `now`, and says how many it found.
pub(crate) async fn prune(store: &Store, now: Timestamp, limit: usize) -> Result<usize> {
    let (time, heads) = store
        .call(store.jobs().poll(Kind::Document, now, limit))
        .await?;
    let expired = heads
        .into_iter()
        .filter(|(_, head)| head.wake <= Some(time));
    let deletes: Vec<Write> = expired
        .map(|(name, head)| Write::plain(name, Some(head.version), None))
        .collect();
    if !deletes.is_empty() {
        store
            .call(store.jobs().commit(Kind::Document, &deletes))
            .await?;
    }
    Ok(deletes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_value_of_another_type_is_refused_unquoted_until_it_expires() {
        let (pins, keep) = (
            Documents::new(Store::memory(), "pins"),
            Duration::from_secs(9),
        );
        pins.put("ada", &"s3cret", Some(keep)).await.unwrap();
        let error = pins.get::<u8>("ada").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Incompatible);
        let message = "\"ada\" in pins: its value does not fit the type u8";
        assert_eq!(error.to_string(), message);

        tokio::time::sleep(keep).await;
        assert!(pins.get::<u8>("ada").await.unwrap().is_none());
        assert!(pins.list::<u8>("", None, 9).await.unwrap().is_empty());
        let updated = pins.update("ada", None, |old: Option<u8>| old.or(Some(1)));
        assert_eq!(updated.await.unwrap(), Some(1));
    }
}
