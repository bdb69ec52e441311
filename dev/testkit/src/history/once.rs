//! No attempt starts twice, unless it has been put back.

use std::collections::HashMap;
use std::hash::Hash;

use super::{Findings, Observed, Recorded, Rule};

pub(super) fn check(observed: &[&Observed], recorded: &[&Recorded], found: &mut Findings) {
    let repeats_of_attempts = repeats(observed, |run| &run.attempt).into_iter();
    for (first, again) in repeats_of_attempts.filter(|(first, _)| !first.put_back) {
        let message = format!("an attempt started twice: {first} and {again}");
        found.add(Rule::Once, message);
    }
    for (first, again) in repeats(observed, |run| &run.run) {
        if first.attempt != again.attempt {
            let message = format!("two runs have one id: {first} and {again}");
            found.add(Rule::Once, message);
        }
    }
    for (first, again) in repeats(recorded, |run| &run.attempt) {
        let message = format!("an attempt is on record twice: {first} and {again}");
        found.add(Rule::Once, message);
    }
}

/// Each item whose key an earlier one had, after that one.
pub(super) fn repeats<'a, T, K: Hash + Eq>(
    items: &[&'a T],
    key: impl Fn(&'a T) -> K,
) -> Vec<(&'a T, &'a T)> {
    let mut seen = HashMap::with_capacity(items.len());
    let repeat = |item: &&'a T| Some((seen.insert(key(item), *item)?, *item));
    items.iter().filter_map(repeat).collect()
}
