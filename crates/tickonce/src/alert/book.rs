//! An alert's incidents in the store: one head, and pages that
//! are small enough for a document and are written only when they change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::SendFailure;
use super::incidents::{Incident, Incidents, Times};
use crate::job::later;
use crate::limits::PAGE;
use crate::{Documents, Result, Store};

pub(super) const HEADS: &str = "tickonce.alerts";
const PAGES: &str = "tickonce.incidents";
/// An alert that no node has any more is forgotten after this long.
const KEEP: Duration = Duration::from_secs(30 * 86_400);
/// How often unchanged pages are written, so that they do not expire.
const RENEW: Duration = Duration::from_secs(86_400);
/// How often an unchanged head is written, to show that someone watches.
const HEARTBEAT: Duration = Duration::from_secs(60);
/// A head this old shows that nobody has watched: it is more than a heartbeat, the longest rest and a watcher's lease.
const UNWATCHED: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Head {
    /// The token of the lease under which the incidents were last opened.
    token: u64,
    times: Times,
    pub(super) node: Option<String>,
    pub(super) looked: Option<Timestamp>,
    pub(super) sent: Option<Timestamp>,
    pub(super) failure: Option<SendFailure>,
}

type Pages = BTreeMap<String, Vec<Incident>>;

/// One watcher's hold on the stored incidents.
pub(super) struct Book {
    store: Store,
    name: String,
    token: u64,
    /// As they are in the store.
    pages: Pages,
    times: Times,
    renewed: Option<Timestamp>,
    looked: Option<Timestamp>,
}

impl Book {
    /// Takes the incidents over from whoever had it.
    pub(super) async fn open(
        store: &Store,
        name: &str,
        node: &str,
        token: u64,
        now: Timestamp,
    ) -> Result<(Self, Incidents)> {
        let head = change_head(store, name, |head| {
            (head.token, head.node) = (token, Some(node.into()));
            // Not only after a look, which an outage can put off past the end of a trouble.
            head.times.begin(now);
        });
        let (Head { times, looked, .. }, pages) = (head.await?, read_pages(store, name).await?);
        // What counts only while it is seen may have ended and come back meanwhile.
        let was_watched = looked.is_some_and(|looked| now < later(looked, UNWATCHED));
        let known = (pages.values().flatten()).filter(|it| was_watched || !it.is_tentative());
        let incidents = Incidents::new(times.clone(), known.cloned());
        let book = Self {
            store: store.clone(),
            name: name.into(),
            token,
            pages,
            times,
            renewed: None,
            looked: None,
        };
        Ok((book, incidents))
    }

    /// Whether no other node has opened it since. A lease alone would miss a lock that was lost unseen.
    pub(super) async fn is_mine(&self) -> Result<bool> {
        let heads = Documents::rebuilt(self.store.clone(), HEADS);
        let head = heads.get::<Head>(&self.name).await?;
        Ok(head.is_some_and(|head| head.value().token == self.token))
    }

    /// Says whether the book is still this watcher's. If not, the next one's pages are left as they are.
    pub(super) async fn save(&mut self, incidents: &Incidents, now: Timestamp) -> Result<bool> {
        let is_due = |last: Option<Timestamp>, interval| {
            last.is_none_or(|last| !(last..later(last, interval)).contains(&now))
        };
        let (renew, prefix) = (is_due(self.renewed, RENEW), prefix(&self.name));
        let mut pages = Pages::new();
        for incident in incidents.by_key.values().filter(|it| it.is_stored(now)) {
            let key = format!(
                "{prefix}{:02x}",
                xxh3_64(incident.sight.job.as_bytes()) as u8
            );
            pages.entry(key).or_default().push(incident.clone());
        }
        let changed: BTreeSet<String> = (pages.keys().chain(self.pages.keys()))
            .filter(|key| renew || pages.get(*key) != self.pages.get(*key))
            .cloned()
            .collect();
        for key in changed {
            let page = pages.remove(&key);
            // If the reply is lost, the next save must write or remove this page.
            self.pages.insert(key.clone(), Vec::new());
            if !self.write_page(&key, page.as_ref()).await? {
                return Ok(false);
            }
            match page {
                Some(page) => self.pages.insert(key, page),
                None => self.pages.remove(&key),
            };
        }
        if renew {
            self.renewed = Some(now);
        }
        if self.times == incidents.times && !is_due(self.looked, HEARTBEAT) {
            return Ok(true);
        }
        let head = change_head(&self.store, &self.name, |head| {
            if head.token == self.token {
                (head.times, head.looked) = (incidents.times.clone(), Some(now));
            }
        });
        let is_mine = head.await?.token == self.token;
        (self.times, self.looked) = (incidents.times.clone(), Some(now));
        Ok(is_mine)
    }

    /// Says no if the book is another's by now.
    async fn write_page(&self, key: &str, page: Option<&Vec<Incident>>) -> Result<bool> {
        let documents = Documents::rebuilt(self.store.clone(), PAGES);
        loop {
            // Read before the book is checked, so that a later watcher's page makes the swap fail.
            let found = documents.get(key).await?;
            if !self.is_mine().await? {
                return Ok(false);
            }
            if documents
                .swap(key, found.as_ref(), page, Some(KEEP))
                .await?
            {
                return Ok(true);
            }
        }
    }
}

fn prefix(alert: &str) -> String {
    format!("{:016x}/", xxh3_64(alert.as_bytes()))
}

pub(super) async fn read_pages(store: &Store, alert: &str) -> Result<Pages> {
    let documents = Documents::rebuilt(store.clone(), PAGES);
    let pages = documents
        .list(&prefix(alert), None, PAGE)
        .await?
        .into_iter();
    Ok(pages
        .map(|page| (page.key().into(), page.into_value()))
        .collect())
}

pub(super) async fn change_head(
    store: &Store,
    alert: &str,
    change: impl Fn(&mut Head),
) -> Result<Head> {
    let changed = |head: Option<Head>| {
        let mut head = head.unwrap_or_default();
        change(&mut head);
        Some(head)
    };
    let heads = Documents::rebuilt(store.clone(), HEADS);
    Ok((heads.update(alert, Some(KEEP), changed).await?).unwrap_or_default())
}
