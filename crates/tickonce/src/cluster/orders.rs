//! What people have ordered for the whole namespace: a maintenance, drained nodes and silences.
//!
//! It is one record among the manifests, so nodes see a change of it with the listing that every poll makes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::job::{ALWAYS, Hold, later};
use crate::store::{
    Announcement, Body, CONFLICTS, Kind, Select, TOO_FAST, Timed, Version, Write, codec,
};
use crate::{Error, Note, Result, Store};

/// No session is called so.
pub(crate) const NAME: &str = "orders";
/// A maintenance that begins this soon after another may find what that has held still overdue.
const SAME_HOLD: Duration = Duration::from_secs(120);

/// A time in which no node starts a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Maintenance {
    #[serde(flatten)]
    note: Note,
    until: Option<Timestamp>,
}

impl Maintenance {
    /// Who began it, when and why.
    pub fn note(&self) -> &Note {
        &self.note
    }

    /// When it ends by itself, if it does.
    pub fn until(&self) -> Option<Timestamp> {
        self.until
    }
}

/// A time in which no alert tells of a job's troubles.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    #[serde(flatten)]
    pub(crate) note: Note,
    pub(crate) until: Timestamp,
}

impl Silence {
    /// Who asked for it, when and why.
    pub fn note(&self) -> &Note {
        &self.note
    }

    /// When it ends.
    pub fn until(&self) -> Timestamp {
        self.until
    }
}

/// A restore that has begun, and has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Restoring {
    pub(crate) backup: u64,
    /// A later attempt takes over, and the earlier one stops.
    pub(crate) attempt: u64,
    /// All of the file is stored, and a later attempt must not undo what has been done to it since.
    #[serde(default)]
    pub(crate) is_stored: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Orders {
    maintenance: Option<Maintenance>,
    /// When the last maintenance began to hold runs, and when it was ended, if it was.
    held_from: Option<Timestamp>,
    ended: Option<Timestamp>,
    /// By the node's name.
    pub(crate) drained: BTreeMap<String, Note>,
    /// By the job's or the handler's name. One stays for a while after its end.
    pub(crate) silences: BTreeMap<String, Silence>,
    pub(crate) restoring: Option<Restoring>,
}

impl Orders {
    pub(crate) fn maintenance(&self, now: Timestamp) -> Option<&Maintenance> {
        self.maintenance
            .as_ref()
            .filter(|it| it.until.is_none_or(|until| now < until))
    }

    /// That of the present maintenance, or the last.
    pub(crate) fn hold(&self, now: Timestamp) -> Option<Hold> {
        let end = self.maintenance.as_ref().map_or(self.ended, |it| it.until);
        Some(Hold {
            from: self.held_from?,
            until: end.map_or(now, |end| end.min(now)),
        })
    }

    /// In the place of any that is under way.
    pub(crate) fn start_maintenance(&mut self, note: Note, until: Option<Timestamp>) {
        let now = note.at();
        let going_on = self
            .hold(now)
            .filter(|last| now < later(last.until, SAME_HOLD));
        self.held_from = Some(going_on.map_or(now, |last| last.from.min(now)));
        (self.maintenance, self.ended) = (Some(Maintenance { note, until }), None);
    }

    /// Says whether there was one.
    pub(crate) fn end_maintenance(&mut self, now: Timestamp) -> bool {
        let was_on = self.maintenance(now).is_some();
        // One that has run out goes too, or a step back of the clock would bring it back.
        if let Some(hold) = self.hold(now) {
            (self.maintenance, self.ended) = (None, Some(hold.until));
        }
        was_on
    }

    /// Takes those of a backup. A maintenance that was begun for the restore goes on.
    #[cfg(feature = "backup")]
    pub(crate) fn replace_with(&mut self, restored: Self, now: Timestamp) {
        let own = self.maintenance(now).cloned();
        *self = Self {
            restoring: None,
            ..restored
        };
        if let Some(Maintenance { note, until }) = own {
            self.start_maintenance(note, until);
        }
    }

    /// The write that stores them in the place of version `expected`.
    pub(crate) fn write(&self, store: &Store, expected: Option<Version>) -> Write {
        let body = Body::plain(
            store.new_version(),
            Some(ALWAYS),
            codec::encode(self),
            "".into(),
        );
        Write::plain(NAME.into(), expected, Some(body))
    }
}

/// With the version of their record. Those that cannot be read count as none.
pub(crate) async fn load(store: &Store) -> Result<Timed<(Option<Version>, Orders)>> {
    let names = [Arc::from(NAME)];
    let (now, mut found) = store
        .call(store.jobs().load(Kind::Node, Select::Names(&names)))
        .await?;
    let Some(stored) = found.pop() else {
        return Ok((now, Default::default()));
    };
    let orders = codec::decode(&stored.spec).unwrap_or_else(|error| {
        tracing::warn!("any maintenance, drained nodes and silences are forgotten: {error}");
        Orders::default()
    });
    Ok((now, (Some(stored.version), orders)))
}

/// Stores what `change` makes of them, and gives its result. It is called again if another writes meanwhile.
pub(crate) async fn update<T>(
    store: &Store,
    mut change: impl FnMut(&mut Orders, Timestamp) -> Result<T>,
) -> Result<T> {
    let mut sent = None;
    for conflicts in 0..CONFLICTS {
        let (now, (version, old)) = load(store).await?;
        // A write that was sent twice has applied, though it is said not to have.
        if let Some((_, result)) = sent.take().filter(|(sent, _)| *sent == version) {
            return Ok(result);
        }
        let mut new = old.clone();
        let result = change(&mut new, now)?;
        if new == old {
            return Ok(result);
        }
        let write = [new.write(store, version)];
        if store.call(store.jobs().commit(Kind::Node, &write)).await? == [true] {
            store.announce(&[Announcement::Poll]).await;
            return Ok(result);
        }
        sent = Some((write[0].body.as_ref().map(|body| body.head.version), result));
        store.give_way(conflicts).await;
    }
    Err(Error::unavailable(TOO_FAST).about("the record of maintenance, drains and silences"))
}
