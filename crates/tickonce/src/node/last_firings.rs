//! Where a node's jobs go on from, when it starts on a store that holds locks only.
//!
//! A firing's lock remembers its due time. A record that begins there has what no node was up for
//! as overdue, so that follows the job's `misfire` as on any other store.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::declaration::Declaration;
use super::locking::firing_locks;
use crate::job::{Change, Record, Spec};
use crate::store::{FIRINGS, Kind};
use crate::{Result, Store};

/// How many jobs' locks are read in one call. Each job has up to two.
const BATCH: usize = 50;

/// Stores a record in `records` for each declared job that has fired on `firings`.
pub(crate) async fn resume(
    firings: &Store,
    records: &Store,
    declarations: &[Declaration],
) -> Result<()> {
    let recurs = |spec: &&Arc<Spec>| {
        let schedule = spec.job.schedule();
        (schedule.is_cron() || schedule.period().is_some()) && !spec.terms().is_per_node()
    };
    let specs = Vec::from_iter(declarations.iter().map(|one| &one.spec).filter(recurs));
    if specs.is_empty() {
        return Ok(());
    }
    // Before the locks are read, so that a firing which a live node takes meanwhile is not overdue.
    let now = records.load_jobs(&[]).await?.0;
    let (_, holders) = firings.call(firings.locks().list(FIRINGS)).await?;
    // What falls due during a run is skipped, and not missed.
    let running = HashSet::<Arc<str>>::from_iter(holders.into_iter().map(|holder| holder.name));
    for specs in specs.chunks(BATCH) {
        let locks = specs
            .iter()
            .map(|spec| Vec::from_iter(firing_locks(spec.terms())));
        let locks = Vec::from_iter(locks);
        let names = locks.concat();
        let mut marks = firings
            .call(firings.locks().marks(&names))
            .await?
            .into_iter();
        let resumed = specs.iter().zip(&locks).filter_map(|(spec, locks)| {
            let last = marks.by_ref().take(locks.len()).max()??;
            let last = Timestamp::from_millisecond(last).ok()?;
            let is_running = locks.iter().any(|name| running.contains(name));
            (!is_running).then(|| Record::resumed(spec, last, now))
        });
        let write = |record| {
            records
                .write((None, None), &Change::to(record).seal(), now)
                .0
        };
        let writes = Vec::from_iter(resumed.map(write));
        records
            .call(records.jobs().commit(Kind::Job, &writes))
            .await?;
    }
    Ok(())
}
