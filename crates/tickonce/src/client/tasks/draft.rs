//! A record that a batch changes, from its reading to its write.

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::client::Client;
use crate::job::{Change, Event, Record, step, task};
use crate::store::codec::{self, Fault};
use crate::store::{Announcement, Kind, Select, Store, Stored, Timed, Version, Write};
use crate::{Name, Result};

/// What is stored under some names, tombstones included.
pub(super) struct Reading {
    pub(super) now: Timestamp,
    stored: FxHashMap<Name, Stored>,
}

pub(super) struct Draft {
    name: Name,
    version: Option<Version>,
    old: Option<Record>,
    pub(super) is_damaged: bool,
    /// `None` for a job that does not exist. A task always has one.
    pub(super) change: Option<Change>,
    now: Timestamp,
}

impl Reading {
    pub(super) async fn of(store: &Store, names: &[Name]) -> Result<Self> {
        let found = store
            .call(store.jobs().load(Kind::Job, Select::Names(names)))
            .await?;
        Ok(Self::new(found))
    }

    pub(super) fn new((now, stored): Timed<Vec<Stored>>) -> Self {
        let stored = stored
            .into_iter()
            .map(|one| (one.name.clone(), one))
            .collect();
        Self { now, stored }
    }

    /// What would be stored once `writes` had applied.
    #[cfg(feature = "backup")]
    pub(super) fn after(mut self, writes: Vec<Write>) -> Vec<Stored> {
        for Write { name, body, .. } in writes {
            let old = self.stored.remove(&name);
            let Some(body) = body else { continue };
            let spec = body.spec.or(old.map(|old| old.spec)).unwrap_or_default();
            let (version, state) = (body.head.version, body.state.encode());
            self.stored.insert(
                name.clone(),
                Stored {
                    name,
                    version,
                    spec,
                    state,
                },
            );
        }
        self.stored.into_values().collect()
    }

    /// A task whose record is damaged counts as gone, so that it can be added again or discarded.
    pub(super) fn draft(&self, client: &Client, name: &Name) -> Result<Draft> {
        let (stored, now) = (self.stored.get(name), self.now);
        let old = match stored
            .filter(|stored| !stored.is_tombstone())
            .map(|stored| codec::record(stored, None))
        {
            Some(Err(_))
                if task::is_task(name) && stored.and_then(codec::fault) != Some(Fault::Newer) =>
            {
                None
            }
            old => old.transpose()?,
        };
        let no_task = || {
            let additions = stored.map(Stored::last_additions).unwrap_or_default();
            Record::no_task(
                name.clone(),
                additions,
                client.predecessor(stored.is_some(), now),
                now,
            )
        };
        let change = old
            .clone()
            .or_else(|| task::is_task(name).then(no_task))
            .map(Change::to);
        let is_damaged = old.is_none() && stored.is_some_and(|stored| !stored.is_tombstone());
        Ok(Draft {
            name: name.clone(),
            is_damaged,
            version: stored.map(|stored| stored.version),
            old,
            change,
            now,
        })
    }
}

impl Draft {
    pub(super) fn record(&self) -> Option<&Record> {
        Some(&self.change.as_ref()?.record)
    }

    pub(super) fn apply(&mut self, event: &Event) {
        self.change
            .iter_mut()
            .for_each(|change| step(change, event, self.now));
    }

    pub(super) fn is_changed(&self) -> bool {
        let differs = |change: &Change| {
            (self.old.as_ref()).map_or(!change.record.is_deleted(), |old| change.differs_from(old))
        };
        self.change.as_ref().is_some_and(differs)
    }

    /// It gives the name a new version even if nothing has changed.
    pub(super) fn write(self, store: &Store) -> Write {
        match self.change {
            Some(change) => {
                store
                    .write((self.version, self.old.as_ref()), &change.seal(), self.now)
                    .0
            }
            None => store.absence(self.name, self.version, self.now),
        }
    }
}

/// Tells the nodes of the writes that have `applied`. Word of one waiting task has them read its handler's whole line.
pub(super) async fn announce(store: &Store, writes: &[Write], applied: &[bool]) {
    let mut handlers = FxHashSet::default();
    let heads = (writes.iter().zip(applied)).filter_map(|(write, applied)| {
        Some((&write.name, write.body.as_ref().filter(|_| *applied)?.head))
    });
    let heads = heads.filter(|(name, head)| {
        !head.is_tombstone()
            && (!task::is_task(name) || head.wake.is_some() || handlers.insert(task::label(name)))
    });
    store
        .announce(&Vec::from_iter(
            heads.map(|(name, head)| Announcement::Job(name.clone(), head)),
        ))
        .await;
}
