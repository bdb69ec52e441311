//! What ties a job to others: its parents, and the topic that it subscribes to.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::Name;
use crate::job::Terms;
use crate::limits::PAGE;
use crate::store::{Body, Head, Kind, Select, Write, codec};
use crate::{Error, Result, Store};

/// Refuses an unknown parent or a cycle, then enters the subscribers in the
/// index. That comes before the jobs are stored, so that none is ever missing from it.
pub(super) async fn prepare(store: &Store, jobs: &[&Terms]) -> Result<()> {
    check_parents(store, jobs).await?;
    let entries = jobs
        .iter()
        .filter_map(|job| Some(entry(&job.event.as_ref()?.topic, &job.name)));
    let write = |name| {
        let head = Head {
            version: 0,
            wake: None,
            route: 0,
            flags: Default::default(),
        };
        let (spec, state) = (Some("{}".into()), Arc::default());
        Write {
            name,
            expected: None,
            body: Some(Body { head, spec, state }),
            history: Vec::new(),
        }
    };
    let writes: Vec<Write> = entries.map(write).collect();
    for batch in writes.chunks(PAGE) {
        // One that does not apply is there already.
        store
            .call(store.jobs().commit(Kind::Subscriber, batch))
            .await?;
    }
    Ok(())
}

fn entry(topic: &str, job: &str) -> Name {
    format!("{:016x}{job}", xxh3_64(topic.as_bytes())).into()
}

/// The jobs that subscribe to `topic`, and perhaps some that once did.
pub(super) async fn subscribers(store: &Store, topic: &str) -> Result<Vec<Name>> {
    const STEP: usize = 100;
    let prefix = entry(topic, "");
    let (mut after, mut jobs) = (prefix.clone(), Vec::new());
    loop {
        let page = Select::Page {
            after: &after,
            limit: STEP,
        };
        let (_, page) = store
            .call(store.jobs().load(Kind::Subscriber, page))
            .await?;
        let before = jobs.len();
        jobs.extend(
            page.iter()
                .filter_map(|entry| entry.name.strip_prefix(&*prefix))
                .map(Name::from),
        );
        match page.last().filter(|_| jobs.len() - before == STEP) {
            Some(last) => after = last.name.clone(),
            None => return Ok(jobs),
        }
    }
}

async fn check_parents(store: &Store, jobs: &[&Terms]) -> Result<()> {
    if jobs.iter().all(|job| job.after.is_empty()) {
        return Ok(());
    }
    let given = jobs.iter().map(|job| (job.name.clone(), job.after.clone()));
    let mut graph: BTreeMap<Name, Vec<Name>> = given.collect();
    let mut missing = FxHashSet::default();
    loop {
        let unread = |parent: &&Name| !graph.contains_key(*parent);
        let wanted: FxHashSet<Name> = graph.values().flatten().filter(unread).cloned().collect();
        let wanted: Vec<Name> = wanted.into_iter().take(PAGE).collect();
        if wanted.is_empty() {
            break;
        }
        let (_, stored) = store
            .call(store.jobs().load(Kind::Job, Select::Names(&wanted)))
            .await?;
        for stored in &stored {
            graph.insert(
                stored.name.clone(),
                codec::record(stored, None)?.terms().after.clone(),
            );
        }
        for name in wanted {
            graph.entry(name).or_insert_with_key(|name| {
                missing.insert(name.clone());
                Vec::new()
            });
        }
    }
    for job in jobs {
        if let Some(parent) = job.after.iter().find(|parent| missing.contains(*parent)) {
            return Err(Error::invalid(format_args!(
                "job {:?}: its parent {parent:?} is neither declared here nor in the store",
                job.name
            )));
        }
    }
    cycle(&graph).map_or(Ok(()), |cycle| {
        Err(Error::invalid(format_args!(
            "these jobs wait for each other in a cycle: {cycle:?}"
        )))
    })
}

/// A depth-first search with its own stack, since a chain can be as long as the file.
fn cycle(graph: &BTreeMap<Name, Vec<Name>>) -> Option<Vec<&Name>> {
    // Whether each job that has been met is still on the path.
    let mut on_path: FxHashMap<&Name, bool> = FxHashMap::default();
    for (root, parents) in graph {
        let mut path = vec![(root, parents.iter())];
        while let Some((job, parents)) = path.last_mut() {
            on_path.insert(*job, true);
            match parents.find(|parent| on_path.get(parent) != Some(&false)) {
                Some(parent) if on_path.contains_key(parent) => {
                    let path = path.iter().map(|(job, _)| *job);
                    return Some(path.skip_while(|job| *job != parent).take(20).collect());
                }
                Some(parent) => path.push((parent, graph[parent].iter())),
                None => {
                    on_path.insert(*job, false);
                    path.pop();
                }
            }
        }
    }
    None
}
