//! child_jobid, turned round: here a job names its parents.

use std::collections::{BTreeSet, HashMap};

use super::job::Draft;
use super::{Import, list};

/// As many as a job's `after` may have.
const PARENTS: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Seen {
    Never,
    OnPath,
    Done,
}

pub(super) fn link(import: &mut Import, drafts: &mut [Draft]) {
    let places: HashMap<i64, usize> = (drafts.iter().map(|draft| draft.id).zip(0..)).collect();
    let children = Vec::from_iter(
        drafts
            .iter()
            .map(|draft| children(import, draft, drafts, &places)),
    );
    let mut parents = vec![Vec::new(); drafts.len()];
    let mut seen = vec![Seen::Never; drafts.len()];
    // A cycle is cut where it returns to a job that fires by itself, if it has one.
    let mut roots = Vec::from_iter(0..drafts.len());
    roots.sort_by_key(|root| {
        ["on_demand", "paused"]
            .iter()
            .any(|key| drafts[*root].keys.contains_key(*key))
    });
    for root in roots {
        if seen[root] != Seen::Never {
            continue;
        }
        // Its own stack, since a chain can be as long as the table.
        let mut path = vec![(root, children[root].iter())];
        while let Some((parent, rest)) = path.last_mut() {
            let parent = *parent;
            seen[parent] = Seen::OnPath;
            let Some(&child) = rest.next() else {
                seen[parent] = Seen::Done;
                path.pop();
                continue;
            };
            match seen[child] {
                Seen::OnPath => unlinked(
                    import,
                    &drafts[parent],
                    drafts[child].id,
                    "that would close a cycle",
                ),
                _ if parents[child].len() == PARENTS => {
                    unlinked(
                        import,
                        &drafts[parent],
                        drafts[child].id,
                        "it has 100 parents already",
                    );
                }
                _ => parents[child].push(parent),
            }
            if seen[child] == Seen::Never {
                path.push((child, children[child].iter()));
            }
        }
    }
    for (child, mut parents) in parents
        .into_iter()
        .enumerate()
        .filter(|(_, parents)| !parents.is_empty())
    {
        parents.sort_unstable();
        let names = parents
            .iter()
            .map(|parent| drafts[*parent].name.clone())
            .collect();
        drafts[child].follow(import, names);
    }
}

/// The places of those of its children that are in the file.
fn children(
    import: &mut Import,
    parent: &Draft,
    drafts: &[Draft],
    places: &HashMap<i64, usize>,
) -> BTreeSet<usize> {
    let mut children = BTreeSet::new();
    for item in list(parent.row, "child_jobid") {
        let fault = match item.parse().ok().and_then(|id| places.get(&id)) {
            None => "there is no such job",
            Some(_) if parent.fault.is_some() => "this job is left out",
            Some(child) if drafts[*child].fault.is_some() => "that job is left out",
            Some(child) if drafts[*child].id == parent.id => {
                "it is the job itself, which xxl-job passes over too"
            }
            Some(child) if children.insert(*child) => continue,
            Some(_) => "it is listed twice, and runs once",
        };
        unlinked(import, parent, item, fault);
    }
    if !children.is_empty() && parent.keys["xxl_job"]["route"] == "sharding-broadcast" {
        import.warn(
            parent.place(),
            "its children run once when all its shards have succeeded, not once for each shard",
        );
    }
    children
}

fn unlinked(import: &mut Import, parent: &Draft, child: impl std::fmt::Display, cause: &str) {
    import.warn(
        parent.place(),
        format_args!("child {child} is not carried over: {cause}"),
    );
}
