//! The search for jobs that wait for each other.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

/// Gives each cycle to `found`, once: a job, its parent, and so on up to the job whose parent is the first.
/// A parent that is not in `parents` has none.
///
/// The search has its own stack, since a chain can be as long as a jobs file.
pub fn each_cycle<N: Ord, B>(
    parents: &BTreeMap<N, Vec<N>>,
    mut found: impl FnMut(&[&N]) -> ControlFlow<B>,
) -> ControlFlow<B> {
    // For each job that has been met, its depth while it is on the path.
    let mut depths: BTreeMap<&N, Option<usize>> = BTreeMap::new();
    let mut path = Vec::new();
    let (mut roots, mut unvisited) = (parents.keys(), Vec::<std::slice::Iter<'_, N>>::new());
    loop {
        let next = match unvisited.last_mut() {
            Some(parents) => parents.next(),
            None => roots.next(),
        };
        let Some(job) = next else {
            let Some(done) = path.pop() else {
                return ControlFlow::Continue(());
            };
            depths.insert(done, None);
            unvisited.pop();
            continue;
        };
        match (depths.get(job), parents.get(job)) {
            (Some(&Some(depth)), _) => found(&path[depth..])?,
            (None, Some(parents)) => {
                depths.insert(job, Some(path.len()));
                path.push(job);
                unvisited.push(parents.iter());
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cycle_is_found_once_and_a_diamond_is_none() {
        let parents = BTreeMap::from([
            (1, vec![2, 3]),
            (2, vec![4]),
            (3, vec![4, 5]),
            (4, vec![99]),
            (5, vec![6]),
            (6, vec![3]),
            (7, vec![7, 5]),
        ]);
        let mut cycles = Vec::new();
        let _ = each_cycle(&parents, |cycle| {
            cycles.push(Vec::from_iter(cycle.iter().map(|job| **job)));
            ControlFlow::<()>::Continue(())
        });
        assert_eq!(cycles, [vec![3, 5, 6], vec![7]]);
    }
}
