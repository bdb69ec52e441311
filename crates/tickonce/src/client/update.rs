//! How a client changes a record: the same `step` as a node's, one record at a time.

use jiff::Timestamp;

use super::Client;
use crate::cluster::links;
use crate::job::{Cause, Change, Event, Record, refusal, step};
use crate::limits::check_name;
use crate::store::{Announcement, CONFLICTS, Kind, Select, TOO_FAST, Version, Write, codec};
use crate::{ErrorKind, Result, RunId};

/// How often a change is tried on a store that fails.
const FAILURES: u32 = 3;

impl Client {
    /// The store's time, the version of the record or its tombstone, and the record.
    pub(super) async fn read(
        &self,
        name: &str,
    ) -> Result<(Timestamp, Option<Version>, Option<Record>)> {
        check_name("job", name)?;
        let names = [name.into()];
        let load = self.store.jobs().load(Kind::Job, Select::Names(&names));
        let (now, stored) = self.store.call(load).await?;
        let record = stored.first().filter(|stored| !stored.is_tombstone());
        let record = record.map(|stored| codec::record(stored, None));
        let version = stored.first().map(|stored| stored.version);
        Ok((now, version, record.transpose()?))
    }

    /// Stores what `plan` makes of the record, and gives the runs that `request` added.
    ///
    /// A write that is not acknowledged may have applied. Most changes can simply
    /// be made again. A request cannot, so the history is asked for its runs, after
    /// the record has been read: a write to an older version can then no longer land.
    pub(super) async fn update(
        &self,
        name: &str,
        request: Option<u64>,
        mut plan: impl FnMut(Option<&Record>, Timestamp) -> Result<Option<Change>>,
    ) -> Result<Vec<RunId>> {
        let (mut in_doubt, mut failures) = (Vec::<(Option<i64>, Vec<RunId>)>::new(), 0);

        let cause = request.map(Cause::Request);
        for conflicts in 0..CONFLICTS {
            let (now, version, record) = self.read(name).await?;
            for (_, runs) in in_doubt
                .extract_if(.., |sent| sent.0 != version)
                .collect::<Vec<_>>()
            {
                if self
                    .run(runs[0])
                    .await?
                    .is_some_and(|run| Some(run.entry.cause) == cause)
                {
                    return Ok(runs);
                }
            }
            let Some(mut change) = plan(record.as_ref(), now)? else {
                return Ok(Vec::new());
            };
            if change.record.has_new_parents() {
                let seen = links::parents(&self.store, &change.record.terms().after).await?;
                let seen: Vec<_> = seen
                    .into_iter()
                    .map(|one| (one.name, one.successes))
                    .collect();
                step(&mut change, &Event::CountParents(seen), now);
            }
            let added = change
                .history
                .iter()
                .filter(|(run, _)| Some(run.cause) == cause);
            let runs: Vec<RunId> = added
                .map(|(run, _)| RunId::new(name, run.sequence))
                .collect();
            let change = change.seal();
            let write = [self.store.write((version, record.as_ref()), &change, now).0];
            match self
                .store
                .call(self.store.jobs().commit(Kind::Job, &write))
                .await
            {
                Ok(applied) if applied == [true] => {
                    let [Write { name, body, .. }] = write;
                    let change = body.map(|body| Announcement::Job(name, body.head));
                    self.store.announce(change.as_slice()).await;
                    return Ok(runs);
                }
                Err(error) if failures + 1 == FAILURES => return Err(error),
                answer => failures += u32::from(answer.is_err()),
            }
            in_doubt.extend((!runs.is_empty()).then_some((version, runs)));
            self.store.give_way(conflicts).await;
        }
        Err(refusal(name, ErrorKind::Unavailable, TOO_FAST))
    }
}
