//! dev/scenarios.md names tests from all over the workspace.

use std::fs;
use std::path::Path;

fn is_generated(folder: &Path) -> bool {
    folder.ends_with("node_modules") || folder.ends_with("target")
}

fn sources(folder: &Path) -> String {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let read = |path: std::path::PathBuf| match path.extension() {
        None if path.is_dir() && !is_generated(&path) => sources(&path),
        Some(extension) if extension == "rs" => fs::read_to_string(path).unwrap(),
        _ => String::new(),
    };
    paths.map(read).collect()
}

/// It is marked as one, or the conformance suite calls it.
fn is_test(sources: &str, name: &str) -> bool {
    let Some((before, _)) = sources.split_once(&format!("fn {name}(")) else {
        return false;
    };
    let head = before.rsplit("\n\n").next().unwrap();
    head.contains("#[test]") || head.contains("#[tokio::test") || sources.matches(name).count() > 1
}

#[test]
fn every_test_that_the_scenarios_name_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let page = fs::read_to_string(root.join("dev/scenarios.md")).unwrap();
    let cells = page.lines().filter_map(|row| row.split('|').nth(3));
    let mut names = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    assert!(!names.is_empty());
    let sources = sources(&root.join("crates")) + &sources(&root.join("dev"));
    names.retain(|name| !is_test(&sources, name));
    assert_eq!(names, [""; 0]);
}
