//! How a client changes a record: the same `step` as a node's, one record at a time.

use jiff::Timestamp;

use super::Client;
use super::sendings::Sendings;
use crate::cluster::{links, orders};
use crate::job::{Change, Event, Record, refusal, step};
use crate::limits::check_name;
use crate::store::{Announcement, CONFLICTS, Kind, Select, TOO_FAST, Version, Write, codec};
use crate::{ErrorKind, Result, RunId};

/// How often a change is tried on a store that fails.
pub(super) const FAILURES: u32 = 3;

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

    /// Deals with what a maintenance has held, which the client's own event would take for missed.
    async fn settle_held(&self, record: Option<&Record>, now: Timestamp) -> Result<Option<Change>> {
        let Some(record) = record
            .filter(|record| !record.is_held() && record.cursor().is_some_and(|due| due < now))
        else {
            return Ok(None);
        };
        let (_, (_, orders)) = orders::load(&self.store).await?;
        match orders.hold(now).filter(|hold| record.was_held(*hold)) {
            Some(hold) => record.try_step(&Event::Held(hold), now),
            None => Ok(None),
        }
    }

    /// Stores what `plan` makes of the record, and gives the runs that a request added.
    ///
    /// A write that is not acknowledged may have applied. Most changes can simply
    /// be made again. A request cannot, so it comes with its `sendings`.
    pub(super) async fn update(
        &self,
        name: &str,
        mut sendings: Option<&mut Sendings<'_>>,
        mut plan: impl FnMut(Option<&Record>, Timestamp) -> Result<Option<Change>>,
    ) -> Result<Vec<RunId>> {
        check_name("job", name)?;
        self.take_in_for([&name.into()]).await?;
        let mut failures = 0;
        for conflicts in 0..CONFLICTS {
            let (now, version, record) = self.read(name).await?;
            if let Some(sendings) = &mut sendings
                && let Some(runs) = sendings.applied(version).await?
            {
                return Ok(runs);
            }
            let held = self.settle_held(record.as_ref(), now).await?;
            let settled = held.as_ref().map(|held| &held.record).or(record.as_ref());
            let Some(change) = plan(settled, now)? else {
                return Ok(Vec::new());
            };
            let mut change = held.into_iter().fold(change, Change::after);
            if change.record.has_new_parents() {
                let seen = links::parents(&self.store, &change.record.terms().after).await?;
                let seen: Vec<_> = seen
                    .into_iter()
                    .map(|one| (one.name, one.successes))
                    .collect();
                step(&mut change, &Event::CountParents(seen), now);
            }
            if let Some(sendings) = &mut sendings {
                let runs = change.history.iter().map(|(run, _)| run);
                let added = runs.filter(|run| run.cause == sendings.cause());
                let runs = Vec::from_iter(added.map(|run| RunId::new(name, run.sequence)));
                sendings.note(version, &runs).await?;
            }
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
                    return Ok(match sendings {
                        Some(sendings) => sendings.on_stored().await,
                        None => Vec::new(),
                    });
                }
                Err(error) if failures + 1 == FAILURES => return Err(error),
                answer => failures += u32::from(answer.is_err()),
            }
            self.store.give_way(conflicts).await;
        }
        Err(refusal(name, ErrorKind::Unavailable, TOO_FAST))
    }
}
