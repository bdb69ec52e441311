//! What stands in a deleted job's place for a while.
//!
//! A creation expects that there is no record. Were there none again, a copy of
//! it that the network had held up would bring the job back, with its firings.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Body, Flag, Flags, Head, Kind, Select, Store, Stored, Timed, Version, Write};
use crate::Result;
use crate::job::later;
use crate::limits::PAGE;

/// Longer than TCP goes on sending for a connection that was given up.
const LIFE: Duration = Duration::from_secs(300);
const NOTHING: &str = "null";

pub(super) fn body(version: Version, now: Timestamp) -> Body {
    Body {
        head: Head {
            version,
            wake: Some(later(now, LIFE)),
            route: 0,
            flags: Flags(Flag::Tombstone as i64),
        },
        spec: Some(NOTHING.into()),
        state: NOTHING.into(),
    }
}

impl Head {
    pub(crate) fn is_tombstone(&self) -> bool {
        self.flags.has(Flag::Tombstone)
    }
}

impl Stored {
    pub(crate) fn is_tombstone(&self) -> bool {
        &*self.spec == NOTHING
    }
}

impl Store {
    /// Those of these jobs that exist, in any order.
    pub(crate) async fn load_jobs(&self, names: &[Arc<str>]) -> Result<Timed<Vec<Stored>>> {
        let load = self.jobs().load(Kind::Job, Select::Names(names));
        let (now, mut stored) = self.call(load).await?;
        stored.retain(|stored| !stored.is_tombstone());
        Ok((now, stored))
    }

    pub(crate) async fn clear_tombstones(&self, found: &[(Arc<str>, Version)]) -> Result<()> {
        let deletion = |(name, version): &(Arc<str>, Version)| Write {
            name: name.clone(),
            expected: Some(*version),
            body: None,
            history: Vec::new(),
        };
        for found in found.chunks(PAGE) {
            let writes: Vec<Write> = found.iter().map(deletion).collect();
            self.call(self.jobs().commit(Kind::Job, &writes)).await?;
        }
        Ok(())
    }
}
