//! etcd's calls on keys and leases.
//!
//! The gateway writes bytes in base64 and numbers as strings, and leaves out
//! every field that is zero, false or empty.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustc_hash::FxHashMap;
use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::gateway::{Connection, NOT_FOUND, PERMISSION_DENIED};
use crate::{Error, Result};

/// A transaction takes 128 operations, less those of any that it is nested in.
const READS: usize = 128;
const WRITES: usize = 127;
const PAGE: usize = 1000;

pub(super) type LeaseId = i64;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    #[serde(deserialize_with = "bytes")]
    pub(super) key: Vec<u8>,
    #[serde(deserialize_with = "bytes")]
    pub(super) value: Vec<u8>,
    #[serde(deserialize_with = "number")]
    pub(super) create_revision: i64,
    #[serde(deserialize_with = "number")]
    pub(super) mod_revision: i64,
    /// 0 for none.
    #[serde(deserialize_with = "number")]
    pub(super) lease: LeaseId,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Lease {
    #[serde(rename = "ID", deserialize_with = "number")]
    pub(super) id: LeaseId,
    #[serde(rename = "TTL", deserialize_with = "number")]
    pub(super) seconds: i64,
    #[serde(rename = "grantedTTL", deserialize_with = "number")]
    granted: i64,
}

/// What came of a transaction.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Outcome {
    pub(super) succeeded: bool,
    header: Header,
    responses: Vec<Response>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    #[serde(deserialize_with = "number")]
    revision: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    response_range: Range,
    response_txn: Outcome,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Range {
    kvs: Vec<Entry>,
    more: bool,
}

impl Outcome {
    pub(super) fn revision(&self) -> i64 {
        self.header.revision
    }

    /// What each `get` found.
    pub(super) fn entries(self) -> impl Iterator<Item = Option<Entry>> {
        (self.responses.into_iter()).map(|mut response| response.response_range.kvs.pop())
    }
}

pub(super) fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn bytes<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    (BASE64_STANDARD.decode(String::deserialize(from)?)).map_err(D::Error::custom)
}

fn number<'de, D: Deserializer<'de>>(from: D) -> Result<i64, D::Error> {
    String::deserialize(from)?.parse().map_err(D::Error::custom)
}

/// The key is as it was seen, or still missing.
pub(super) fn unchanged(key: &str, seen: Option<&Entry>) -> Value {
    let revision = seen.map_or(0, |entry| entry.mod_revision).to_string();
    json!({ "key": encode(key), "target": "MOD", "result": "EQUAL", "mod_revision": revision })
}

/// False for a missing key.
pub(super) fn holds(key: &str, value: &[u8]) -> Value {
    json!({ "key": encode(key), "target": "VALUE", "result": "EQUAL", "value": encode(value) })
}

/// False for a missing key.
pub(super) fn below(key: &str, value: &[u8]) -> Value {
    json!({ "key": encode(key), "target": "VALUE", "result": "LESS", "value": encode(value) })
}

pub(super) fn get(key: &str) -> Value {
    json!({ "request_range": { "key": encode(key) } })
}

pub(super) fn put(key: &str, value: &[u8], lease: LeaseId) -> Value {
    let lease = lease.to_string();
    json!({ "request_put": { "key": encode(key), "value": encode(value), "lease": lease } })
}

pub(super) fn delete(key: &str) -> Value {
    json!({ "request_delete_range": { "key": encode(key) } })
}

impl Connection {
    /// A key's value, unless it is missing or not this account's to read.
    pub(super) async fn peek(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let request = json!({ "key": encode(key) });
        match self.ask::<Range>("kv/range", &request).await? {
            Err(refusal) if refusal.code == PERMISSION_DENIED => Ok(None),
            range => Ok(range?.kvs.pop().map(|entry| entry.value)),
        }
    }

    pub(super) async fn transact(
        &self,
        conditions: &[Value],
        then: &[Value],
        otherwise: &[Value],
    ) -> Result<Outcome> {
        let request = json!({ "compare": conditions, "success": then, "failure": otherwise });
        self.call("kv/txn", &request).await
    }

    /// Reads through a majority, and writes nothing.
    pub(super) async fn read(&self, keys: &[String]) -> Result<Vec<Option<Entry>>> {
        let mut entries = Vec::with_capacity(keys.len());
        for keys in keys.chunks(READS) {
            let gets = Vec::from_iter(keys.iter().map(|key| get(key)));
            entries.extend(self.transact(&[], &gets, &[]).await?.entries());
        }
        answered(entries, keys.len())
    }

    /// Makes each write whose condition holds, and says which. No key may come twice.
    pub(super) async fn write_each(&self, writes: &[(Value, Value)]) -> Result<Vec<bool>> {
        let nest = |(condition, write): &(Value, Value)| {
            let alone = json!({ "compare": [condition], "success": [write] });
            json!({ "request_txn": alone })
        };
        let mut written = Vec::with_capacity(writes.len());
        for writes in writes.chunks(WRITES) {
            let nested = Vec::from_iter(writes.iter().map(nest));
            let responses = self.transact(&[], &nested, &[]).await?.responses;
            written.extend(responses.iter().map(|each| each.response_txn.succeeded));
        }
        answered(written, writes.len())
    }

    /// The keys that start with `prefix`, in byte order.
    pub(super) async fn scan(&self, prefix: &str) -> Result<Vec<Entry>> {
        let end = encode([prefix.as_bytes(), &[0xff]].concat());
        let (mut entries, mut from) = (Vec::<Entry>::new(), encode(prefix));
        loop {
            let request = json!({ "key": from, "range_end": end, "limit": PAGE });
            let page: Range = self.call("kv/range", &request).await?;
            entries.extend(page.kvs);
            match entries.last() {
                Some(last) if page.more => from = encode([&last.key[..], &[0]].concat()),
                _ => return Ok(entries),
            }
        }
    }

    /// etcd chooses the id, so a revocation that arrives late can hit no later lease.
    pub(super) async fn grant(&self, seconds: i64) -> Result<Lease> {
        let lease: Lease = self.call("lease/grant", &json!({ "TTL": seconds })).await?;
        if lease.id == 0 || lease.seconds < seconds {
            return Err(Error::unavailable(format_args!(
                "no lease of {seconds} s granted"
            )));
        }
        Ok(lease)
    }

    /// Deletes the lease with its keys, and says whether it was there.
    pub(super) async fn revoke(&self, lease: LeaseId) -> Result<bool> {
        let request = json!({ "ID": lease.to_string() });
        match self.ask::<IgnoredAny>("lease/revoke", &request).await? {
            Ok(_) => Ok(true),
            Err(refusal) if refusal.code == NOT_FOUND => Ok(false),
            Err(refusal) => Err(refusal.into()),
        }
    }

    /// Revokes a lease that has no keys. If that fails, it expires.
    pub(super) async fn discard(&self, lease: LeaseId) {
        self.revoke(lease).await.ok();
    }

    /// Restarts each lease and gives its length in seconds, or 0 if it has ended.
    pub(super) async fn keep_alive(
        &self,
        mut leases: Vec<LeaseId>,
    ) -> Result<FxHashMap<LeaseId, i64>> {
        let mut lengths = FxHashMap::default();
        while let asked @ 1.. = leases.len() {
            let requests = leases.iter().map(|id| json!({ "ID": id.to_string() }));
            let answers: Vec<Lease> = self.stream("lease/keepalive", requests).await?;
            lengths.extend(answers.iter().map(|lease| (lease.id, lease.seconds)));
            leases.retain(|id| !lengths.contains_key(id));
            if leases.len() == asked {
                return Err(Error::unavailable("a keep-alive got no answer"));
            }
        }
        Ok(lengths)
    }

    /// In seconds, rounded up; `None` if the lease is gone.
    pub(super) async fn time_left(&self, lease: LeaseId) -> Result<Option<u64>> {
        let request = json!({ "ID": lease.to_string() });
        let lease: Lease = self.call("lease/timetolive", &request).await?;
        Ok((lease.granted > 0).then(|| lease.seconds.max(0) as u64 + 1))
    }
}

fn answered<T>(answers: Vec<T>, asked: usize) -> Result<Vec<T>> {
    let complete = (answers.len() == asked).then_some(answers);
    complete.ok_or_else(|| Error::unavailable("a transaction was answered in part"))
}
