use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use super::{Layout, Lock, name};
use crate::limits::check_name;
use crate::store::{Claim, Holder};
use crate::{JobLock, Result, Store};

/// The locks of a store's namespace. Clones are cheap, and all leases of one
/// [`Store`] are renewed together, on one thread and one connection.
#[derive(Clone, Debug)]
pub struct Locks {
    store: Store,
    layout: Layout,
}

impl Locks {
    /// The locks of `store`, in the native layout.
    pub fn new(store: Store) -> Self {
        Self {
            store,
            layout: Layout::Native,
        }
    }

    /// The locks that are written in `layout` instead.
    #[must_use]
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// The lock of this name: any printable text of up to
    /// [`NAME_BYTES`](crate::limits::NAME_BYTES), in which case matters.
    pub fn lock(&self, name: impl Into<String>) -> Lock {
        Lock::new(self.store.clone(), JobLock::new(name).layout(self.layout))
    }

    /// Waits for what dropped leases and cancelled acquires have left to the
    /// background. Call it before the process exits, or those stay until they expire.
    pub async fn flush(&self) {
        if let Ok(store) = self.store.in_layout(self.layout) {
            store.watchdog().unflushed.closed().await;
        }
    }

    /// The taken locks whose names start with `prefix`, by name, once for each holder.
    pub async fn list(&self, prefix: &str) -> Result<Vec<LockStatus>> {
        let (now, holders) = self.holders(prefix).await?;
        let status = |holder: &Holder| LockStatus {
            name: name::plain(self.layout, &holder.name).into(),
            holder: Some(name::holder(&holder.owner).to_owned()).filter(|name| !name.is_empty()),
            token: holder.token,
            expires: holder.expires,
            now,
            slot: holder.name.clone(),
            owner: holder.owner.clone(),
        };
        Ok(holders.iter().map(status).collect())
    }

    /// Frees a lock whoever holds it, and says whether it was taken.
    ///
    /// A live holder learns of it only at its next renewal, so two may overlap
    /// until then. It is for a foreign lock with no expiry, or a long `at_least`.
    pub async fn force_release(&self, name: &str) -> Result<bool> {
        check_name("lock", name)?;
        let store = self.store.in_layout(self.layout)?;
        let (first, mut cleared) = (name::slot(name::prefix(self.layout), name, 0), false);
        // One place only. And rows that contradict the settings fail a listing, but can be freed.
        if self.layout == Layout::ShedLock {
            return store.call(store.locks().clear(&first)).await;
        }
        let (_, holders) = self.holders(name).await?;
        let slots = holders.into_iter().map(|holder| holder.name);
        let others =
            slots.filter(|slot| *slot != first && crate::store::first_slot(slot) == &*first);
        for slot in others.chain([first.clone()]).collect::<Vec<_>>() {
            cleared |= store.call(store.locks().clear(&slot)).await?;
        }
        Ok(cleared)
    }

    /// Frees the place of one holder from [`list`](Self::list), and says whether it
    /// still had it. The other holders of a lock with a limit keep theirs.
    ///
    /// A later holder is safe from it, except in ShedLock's layout, from a lock that only
    /// `at_least` keeps, and from one that tickonce did not write. There it looks and then
    /// frees, whoever came in between.
    pub async fn force_release_if(&self, listed: &LockStatus) -> Result<bool> {
        let store = self.store.in_layout(self.layout)?;
        let (_, holders) = self.holders(&listed.name).await?;
        let is_listed = |holder: &Holder| {
            (&holder.name, &holder.owner, holder.token)
                == (&listed.slot, &listed.owner, listed.token)
        };
        if !holders.iter().any(is_listed) {
            return Ok(false);
        }
        if self.layout == Layout::ShedLock || listed.owner.is_empty() || listed.token.is_none() {
            return store.call(store.locks().clear(&listed.slot)).await;
        }
        let claim = [Claim {
            name: listed.slot.clone(),
            owner: listed.owner.clone(),
            ttl: Duration::ZERO,
        }];
        store.call(store.locks().release(&claim)).await?;
        Ok(true)
    }

    async fn holders(&self, prefix: &str) -> Result<(Timestamp, Vec<Holder>)> {
        if !prefix.trim().is_empty() {
            check_name("lock", prefix)?;
        }
        let store = self.store.in_layout(self.layout)?;
        let prefix = format!("{}{prefix}", name::prefix(self.layout));
        store.call(store.locks().list(&prefix)).await
    }
}

/// A taken lock, as it stood when it was listed.
#[derive(Clone, Debug)]
pub struct LockStatus {
    name: String,
    holder: Option<String>,
    token: Option<u64>,
    expires: Option<Timestamp>,
    now: Timestamp,
    /// As the store knows them.
    slot: Arc<str>,
    owner: Arc<str>,
}

impl LockStatus {
    /// The lock's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// `HOST:PID`, or what a foreign holder wrote. `None` if the lock has been
    /// released and is kept by `at_least`, or the layout records no holder.
    pub fn holder(&self) -> Option<&str> {
        self.holder.as_deref()
    }

    /// The fencing token; `None` for a foreign holder.
    pub fn token(&self) -> Option<u64> {
        self.token
    }

    /// When it expires unless renewed, by the store's clock; `None` for a
    /// foreign lock that never does.
    pub fn expires(&self) -> Option<Timestamp> {
        self.expires
    }

    /// How far off that was.
    pub fn time_left(&self) -> Option<Duration> {
        let left = self.expires?.duration_since(self.now);
        Some(left.try_into().unwrap_or_default())
    }
}

impl Serialize for LockStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut lock = serializer.serialize_struct("LockStatus", 5)?;
        lock.serialize_field("name", &self.name)?;
        lock.serialize_field("holder", &self.holder)?;
        lock.serialize_field("token", &self.token.map(|token| token.to_string()))?;
        lock.serialize_field("expires", &self.expires)?;
        let left = self.time_left().map(|left| left.as_millis() as u64);
        lock.serialize_field("time_left_ms", &left)?;
        lock.end()
    }
}
