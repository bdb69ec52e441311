//! What a checkout and the packaged crates need of the repository's files.

use std::fs;
use std::path::{Path, PathBuf};

use crate::page::root;

/// Made by tools, and no part of the repository.
const IGNORED: [&str; 3] = [".git", "target", "node_modules"];

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().path())
}

#[test]
fn each_crate_has_a_copy_of_the_licences() {
    let crates = Vec::from_iter(entries(&root().join("crates")));
    assert!(!crates.is_empty());
    for name in ["LICENSE-APACHE", "LICENSE-MIT"] {
        let original = fs::read(root().join(name)).unwrap();
        for copy in crates.iter().map(|folder| folder.join(name)) {
            let is_equal = fs::read(&copy).is_ok_and(|text| text == original);
            assert!(is_equal, "copy {name} to {}", copy.display());
        }
    }
}

/// A checkout on Windows makes a text file of each.
#[test]
fn there_is_no_symbolic_link() {
    let mut paths = vec![root()];
    while let Some(path) = paths.pop() {
        assert!(!path.is_symlink(), "{} is a link", path.display());
        if path.is_dir() {
            let is_kept = |path: &PathBuf| !IGNORED.iter().any(|name| path.ends_with(name));
            paths.extend(entries(&path).filter(is_kept));
        }
    }
}
