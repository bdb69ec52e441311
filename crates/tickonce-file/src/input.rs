//! The bytes of a jobs file, of a folder of them, or of a crontab.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{FILE_BYTES, Mistakes};

/// In a folder, its `[defaults]` are those of all the files.
pub(super) const SHARED_DEFAULTS: &str = "defaults.toml";
const MOST_FILES: usize = 1000;

/// What is read as one: a file, or those of a folder. There is at least one.
pub struct Files(pub(super) Vec<(PathBuf, Vec<u8>)>);

/// `path` itself, or for a folder its `.toml` files that are not hidden, by name. It stops once they are too many.
pub fn paths(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut paths = Vec::new();
    for entry in std::fs::read_dir(path)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if name.ends_with(".toml") && !name.starts_with('.') && !entry.path().is_dir() {
            paths.push(entry.path());
        }
        if paths.len() > MOST_FILES {
            break;
        }
    }
    paths.sort();
    Ok(paths)
}

impl Files {
    pub fn one(path: &Path, bytes: impl Into<Vec<u8>>) -> Self {
        Self(vec![(path.into(), bytes.into())])
    }

    pub fn read(path: &Path) -> Result<Self, Mistakes> {
        let mistake = |cause: String| Mistakes(vec![format!("{}: error: {cause}", path.display())]);
        let paths =
            paths(path).map_err(|error| mistake(format!("cannot read the folder: {error}")))?;
        if !(1..=MOST_FILES).contains(&paths.len()) {
            return Err(mistake(format!(
                "a folder must have from 1 to {MOST_FILES} files whose names end in .toml; those in its subfolders are not read"
            )));
        }
        let (mut files, mut size) = (Vec::new(), 0);
        for path in paths {
            let bytes = read_as("jobs file", &path, File::open(&path))?;
            size += bytes.len() as u64;
            if size > FILE_BYTES {
                return Err(mistake(format!(
                    "its files may hold at most {} MiB together; split them between nodes",
                    FILE_BYTES >> 20
                )));
            }
            files.push((path, bytes));
        }
        Ok(Self(files))
    }

    /// The bytes of the first.
    pub fn bytes(&self) -> &[u8] {
        &self.0[0].1
    }

    /// The first that has nothing but white space.
    pub fn empty(&self) -> Option<&Path> {
        self.0
            .iter()
            .find(|(_, bytes)| bytes.trim_ascii().is_empty())
            .map(|(path, _)| &**path)
    }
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
