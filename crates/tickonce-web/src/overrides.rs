//! Whether an override makes a difference. Pure.

use std::collections::BTreeSet;

use serde_json::Value;
use tickonce::Job;
use tickonce_file::{Keys, keys};

/// Whether the override of this key of the jobs file makes any difference. One that is invalid
/// does not, and nor does one that a later declaration has come to agree with.
pub(crate) fn has_effect(stored: &Job, declared: &Job, key: &str) -> bool {
    let now = keys(stored);
    // Beside `after` or `event` this key is not written.
    (key == "on_demand" && stored.schedule() != declared.schedule())
        || restored(&now, &keys(declared), &[key]) != now
}

/// `stored`, with the declared value at each of the dotted `paths`. A key may itself hold dots.
fn restored(stored: &Keys, declared: &Keys, paths: &[&str]) -> Keys {
    let (mut table, empty) = (Keys::new(), Keys::new());
    for key in BTreeSet::from_iter(stored.keys().chain(declared.keys())) {
        let (ours, theirs) = (stored.get(key), declared.get(key));
        let below = paths.iter().filter_map(|path| path.strip_prefix(key));
        let below = Vec::from_iter(below.filter_map(|rest| rest.strip_prefix('.')));
        let value = if paths.contains(&key.as_str()) {
            theirs.cloned()
        } else if below.is_empty() || ours.is_some_and(|ours| !ours.is_object()) {
            ours.cloned()
        } else {
            let [ours, theirs] = [ours, theirs].map(|value| value.and_then(Value::as_object));
            let inner = restored(ours.unwrap_or(&empty), theirs.unwrap_or(&empty), &below);
            (!inner.is_empty() || theirs.is_some_and(Keys::is_empty)).then(|| inner.into())
        };
        table.extend(value.map(|value| (key.clone(), value)));
    }
    table
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_named_paths_go_back() {
        let declared = json!({ "a": 1, "env": { "A.B": "old", "C": "old" }, "gone": 1 });
        let stored = json!({ "a": 2, "env": { "A.B": "new", "C": "new" }, "added": { "x": 1 } });
        let paths = ["env.A.B", "added.x", "gone"];
        let after = restored(
            stored.as_object().unwrap(),
            declared.as_object().unwrap(),
            &paths,
        );
        let expected = json!({ "a": 2, "env": { "A.B": "old", "C": "new" }, "gone": 1 });
        assert_eq!(Value::from(after), expected);
    }
}
