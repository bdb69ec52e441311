//! Names the process that holds the file's one write lock.
//!
//! Nothing can take that lock from a process that is frozen, so the most that
//! helps is to say which it is.

use std::path::Path;

use crate::Error;

/// The byte of the `-shm` file that a writer locks, in SQLite's format for write-ahead logs.
#[cfg(target_os = "linux")]
const WRITE_LOCK: &str = "120";

pub(super) fn blame(error: Error, database: &Path) -> Error {
    let is_busy = error.to_string().contains("database is locked");
    let Some(process) = is_busy.then(|| find(database)).flatten() else {
        return error;
    };
    let message = format_args!(
        "the database is locked by process {process}; if that is frozen, resume or kill it"
    );
    Error::unavailable(message)
}

/// From the kernel's list, since opening and closing the file would drop this process's own locks.
#[cfg(target_os = "linux")]
fn find(database: &Path) -> Option<u32> {
    use std::os::unix::fs::MetadataExt;

    let mut index = database.canonicalize().ok()?.into_os_string();
    index.push("-shm");
    let inode = format!(":{}", std::fs::metadata(index).ok()?.ino());
    let locks = std::fs::read_to_string("/proc/locks").ok()?;
    locks.lines().find_map(
        |line| match Vec::from_iter(line.split_ascii_whitespace())[..] {
            [_, "POSIX", _, "WRITE", process, file, WRITE_LOCK, _] if file.ends_with(&inode) => {
                process.parse().ok()
            }
            _ => None,
        },
    )
}

#[cfg(not(target_os = "linux"))]
fn find(_: &Path) -> Option<u32> {
    None
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use sqlx::{Connection, Executor, SqliteConnection};

    use crate::{Locks, Store};

    #[tokio::test]
    async fn a_write_that_is_held_up_names_the_process_in_its_way() {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("sqlite:{}/store.db", folder.path().display());
        let lock = Locks::new(Store::connect(&url).await.unwrap()).lock("x");
        let mut other = SqliteConnection::connect(&url).await.unwrap();
        other.execute("BEGIN IMMEDIATE").await.unwrap();
        let error = lock.try_acquire().await.unwrap_err().to_string();
        let blamed = format!("locked by process {};", std::process::id());
        assert!(error.contains(&blamed), "{error}");
    }
}
