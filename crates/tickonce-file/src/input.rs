//! The bytes of a jobs file or a crontab.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::{FILE_BYTES, Mistakes};

pub fn read(path: &Path) -> Result<Vec<u8>, Mistakes> {
    read_as("jobs file", path, File::open(path))
}

/// `what` and `path` only name the source in a mistake.
pub fn read_as(
    what: &str,
    path: &Path,
    source: io::Result<impl Read>,
) -> Result<Vec<u8>, Mistakes> {
    let mut bytes = Vec::new();
    let cause = match source.and_then(|source| source.take(FILE_BYTES + 1).read_to_end(&mut bytes))
    {
        Ok(length) if length as u64 <= FILE_BYTES => return Ok(bytes),
        Ok(_) => format!(
            "a {what} may hold at most {} MiB; split it between nodes",
            FILE_BYTES >> 20
        ),
        // Not repeated, since it may hold a password.
        Err(_) if path.to_string_lossy().contains("://") => {
            return Err(Mistakes(vec![format!(
                "error: the {what} must be a path, not a URL; a store is given with --store"
            )]));
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            format!("there is no such {what}; create it, or name another")
        }
        Err(error) => format!("cannot read the {what}: {error}"),
    };
    Err(Mistakes(vec![format!(
        "{}: error: {cause}",
        path.display()
    )]))
}
