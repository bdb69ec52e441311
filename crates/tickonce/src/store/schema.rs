//! The version of the tables, keys and nodes, as apart from the bodies in them.

use crate::{Error, ErrorKind, Result};

/// Raised whenever any store's layout changes. A store that is not SQL has no note
/// of the first. ZooKeeper and etcd have none of the second, in which locks are the same.
pub(super) const SCHEMA: i64 = 2;

/// Refuses a newer schema. It must come before anything is written.
pub(super) fn check(version: i64) -> Result<i64> {
    if version <= SCHEMA {
        return Ok(version);
    }
    Err(Error::new(
        ErrorKind::Incompatible,
        format_args!(
            "it has schema version {version}, and this version of tickonce knows up to {SCHEMA}; upgrade this node"
        ),
    ))
}

/// Like [`check`], for a version that is noted as text, if at all.
pub(super) fn check_note(note: Option<&[u8]>) -> Result<()> {
    let Some(note) = note else { return Ok(()) };
    let version = String::from_utf8_lossy(note).trim().parse().map_err(|_| {
        Error::new(
            ErrorKind::Incompatible,
            "its schema version is not a number",
        )
    })?;
    check(version).map(drop)
}
