//! What ties a job to others: its parents, and the topic that it subscribes to.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use rustc_hash::FxHashSet;

use crate::Name;
use crate::cluster::retention;
use crate::job::{Record, Successes, Terms, each_cycle};
use crate::limits::PAGE;
use crate::store::codec;
use crate::store::subscribers;
use crate::{Error, Result, Store};

/// How many names are followed from one that a job has had, or is to have.
pub(crate) const MOST_RENAMES: usize = 8;
/// How many jobs of a cycle an error names.
const LISTED: usize = 20;

/// Refuses an unknown parent or a cycle, then lists the jobs' own retentions and enters the
/// subscribers in the index. That comes before the jobs are stored, so that none is ever missing.
pub(crate) async fn prepare(store: &Store, jobs: &[&Terms]) -> Result<()> {
    check_parents(store, jobs).await?;
    enter(store, jobs).await
}

/// As [`prepare`], for jobs that are at work already. A parent that has gone since is their trouble.
pub(crate) async fn enter(store: &Store, jobs: &[&Terms]) -> Result<()> {
    retention::enter(store, jobs.iter().filter_map(|job| job.retention).collect()).await?;
    let entries: Vec<Name> = jobs
        .iter()
        .flat_map(|job| subscribers::entries(job))
        .collect();
    subscribers::enter(store, &entries).await
}

/// What a dependent needs to know of a job that is stored.
pub(crate) struct Parent {
    pub(crate) name: Name,
    pub(crate) successes: Successes,
    /// It is retired, or on its way out.
    pub(crate) is_gone: bool,
    /// Those under which it goes on, since it was renamed.
    pub(crate) other_names: Vec<Name>,
}

/// Those of these jobs that are stored. One that is being renamed is read under both names.
pub(crate) async fn parents(store: &Store, names: &[Name]) -> Result<Vec<Parent>> {
    let mut all = Vec::new();
    for record in records(store, names).await? {
        let mut parent = Parent {
            name: record.terms().name.clone(),
            successes: Successes::NONE,
            is_gone: true,
            other_names: Vec::new(),
        };
        let (mut next, mut names) = (Some(record), 0..MOST_RENAMES);
        while let Some(record) = names.next().and(next.take()) {
            parent.successes = Successes::latest(Some(parent.successes), record.successes())
                .unwrap_or(Successes::NONE);
            parent.is_gone &=
                record.is_retired() || record.is_removed() || record.has_handed_over();
            if let Some(other) = record.stands_by_for() {
                parent.other_names.push(other.clone());
                next = records(store, std::slice::from_ref(other)).await?.pop();
            }
        }
        all.push(parent);
    }
    Ok(all)
}

/// Those of these jobs that are stored. One that cannot be read is reported by the nodes that would run it.
pub(crate) async fn records(store: &Store, names: &[Name]) -> Result<Vec<Record>> {
    let mut all = Vec::new();
    for names in names.chunks(PAGE) {
        let (_, stored) = store.load_jobs(names).await?;
        all.extend(
            stored
                .iter()
                .filter_map(|stored| codec::record(stored, None).ok()),
        );
    }
    Ok(all)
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
        let (_, stored) = store.load_jobs(&wanted).await?;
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
    let refuse = |cycle: &[&Name]| {
        let cycle = &cycle[..cycle.len().min(LISTED)];
        ControlFlow::Break(Error::invalid(format_args!(
            "these jobs wait for each other in a cycle: {cycle:?}"
        )))
    };
    each_cycle(&graph, refuse).break_value().map_or(Ok(()), Err)
}
