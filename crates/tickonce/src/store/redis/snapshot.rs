//! Reading all jobs and tasks as they stood at one moment, without holding the server up.
//!
//! While a snapshot's key exists, every commit first copies there the records that it changes. A page is the live records,
//! with those copies in their place. The key expires if its reader goes away.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use futures_util::{StreamExt, stream};

use super::client::Ack;
use super::jobs::{Jobs, body, paging};
use super::script::Script;
use super::time;
use crate::store::{Kind, Snapshot, Stored};
use crate::{Error, Result};

const EXPIRY_MILLIS: u64 = 20_000;

static SNAPSHOT: LazyLock<Script> = LazyLock::new(|| paging(include_str!("lua/snapshot.lua")));

/// The server's time, and the records as `record` in tables.lua packs them.
type Answer = Option<(i64, Vec<Vec<u8>>)>;

async fn step(jobs: &Jobs, id: u64, name: &str, page: (&[u8], usize)) -> Result<Answer> {
    let mut call = jobs.call(&SNAPSHOT, Kind::Job);
    call.arg((name, id, EXPIRY_MILLIS)).arg(page.0).arg(page.1);
    jobs.reads.run(call, Ack::Primary).await
}

pub(super) async fn take(jobs: &Jobs, page: usize) -> Result<Snapshot<'_>> {
    let id = getrandom::u64().map_err(Error::unavailable)?;
    let Some((began, _)) = step(jobs, id, "begin", (b"", 0)).await? else {
        return Err(crate::store::snapshot_in_use());
    };
    let pages = stream::try_unfold(Vec::new(), move |after| async move {
        let Some((_, packed)) = step(jobs, id, "page", (&after, page)).await? else {
            return Err(Error::unavailable(
                "the server has lost the backup's snapshot; take another",
            ));
        };
        // The copies come last, so they take the live records' places.
        let mut by_name = BTreeMap::new();
        by_name.extend(packed.iter().map(|record| (name(record), &record[..])));
        let first = Vec::from_iter(by_name.into_iter().take(page));
        let Some((last, _)) = first.last() else {
            step(jobs, id, "end", (b"", 0)).await?;
            return Ok(None);
        };
        let records = first.iter().filter_map(|(_, record)| unpack(record));
        Ok(Some((records.collect(), last.to_vec())))
    });
    Ok(Snapshot {
        time: time(began)?,
        inbox: Vec::new(),
        pages: pages.boxed(),
    })
}

fn name(record: &[u8]) -> &[u8] {
    record.split(|byte| *byte == 0).next().unwrap_or_default()
}

/// `None` for a record that did not exist.
fn unpack(record: &[u8]) -> Option<Stored> {
    let mut parts = record.splitn(4, |byte| *byte == 0).map(body);
    Some(Stored {
        name: parts.next()?,
        version: parts.next()?.parse().ok()?,
        spec: parts.next()?,
        state: parts.next()?,
    })
}
