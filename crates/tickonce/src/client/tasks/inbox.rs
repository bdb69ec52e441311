//! Takes the inbox's rows into the records. A row goes in the very commit that does what it asks.
//!
//! Rows are always read from the start, so those of one key apply in the order of their ids.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::draft::{self, Draft, Reading};
use super::row::{self, Wish};
use super::{Wishes, stretches};
use crate::client::Client;
use crate::cluster::{links, orders};
use crate::job::{Change, Event, Record, Terms, refusal, task};
use crate::store::{CONFLICTS, Inbox, InboxRow, Rows, Write};
use crate::{Error, ErrorKind, Name, Result};

/// The policy of each handler that a node takes tasks for.
pub(crate) type Policies = BTreeMap<Name, Arc<Terms>>;

/// Stands for the inbox where a handler's name is expected.
pub(super) const NAME: &str = "tickonce_inbox";
pub(super) const LOCKED: &str = "an open transaction keeps a row or its record locked; end that";
/// How many rows are read at a time.
pub(super) const ROWS: usize = 500;
/// After this many tries in vain, a row is not merely being taken by another: some transaction keeps it locked.
pub(super) const TRIES: u64 = 8;

impl Client {
    /// The inbox, if the store has one and `handler` stands for it.
    pub(super) async fn inbox_called(&self, handler: &str) -> Result<Option<&dyn Inbox>> {
        match handler == NAME {
            true => self.store.inbox().await,
            false => Ok(None),
        }
    }

    /// Takes in the first rows, and says how many it has dealt with.
    pub(crate) async fn take_in(&self, policies: &Policies) -> Result<usize> {
        let Some(inbox) = self.store.inbox().await? else {
            return Ok(0);
        };
        let rows = self.store.call(inbox.read(Rows::Waiting, ROWS)).await?;
        self.take_rows(inbox, &rows, policies).await
    }

    /// Takes in every row that had been added by `time`.
    pub(in crate::client) async fn take_in_all(&self, time: Timestamp) -> Result<()> {
        let Some(inbox) = self.store.inbox().await? else {
            return Ok(());
        };
        let mut conflicts = 0;
        while conflicts < CONFLICTS {
            let rows = self.store.call(inbox.read(Rows::Waiting, ROWS)).await?;
            let taken = self.take_rows(inbox, &rows, &Policies::new()).await?;
            if rows.iter().all(|row| row::added(row) > time) {
                return Ok(());
            }
            conflicts = if taken == 0 { conflicts + 1 } else { 0 };
            self.store.give_way(conflicts).await;
        }
        Err(Error::unavailable(format_args!("{NAME}: {LOCKED}")))
    }

    /// Takes in every row that has been committed for these tasks or jobs, so that what is done to them next comes after it.
    pub(crate) async fn take_in_for<'a>(
        &self,
        names: impl IntoIterator<Item = &'a Name>,
    ) -> Result<()> {
        self.take_in_within(names, CONFLICTS).await.map(drop)
    }

    /// The same for a node, whose other work must not wait for a row that cannot be taken. That is a trouble.
    /// Says whether there may have been any.
    pub(crate) async fn try_to_take_in<'a>(
        &self,
        names: impl IntoIterator<Item = &'a Name>,
    ) -> bool {
        let found = self.take_in_within(names, TRIES).await;
        found
            .inspect_err(|error| tracing::debug!("{error}"))
            .unwrap_or(true)
    }

    /// Says whether there were any.
    async fn take_in_within<'a>(
        &self,
        names: impl IntoIterator<Item = &'a Name>,
        tries: u64,
    ) -> Result<bool> {
        if !self.store.capabilities().has_inbox {
            return Ok(false);
        }
        let keys = BTreeSet::from_iter(
            names
                .into_iter()
                .map(|name| task::split(name).map_or(&**name, |(_, key)| key)),
        );
        let keys = Vec::from_iter(keys);
        let Some(inbox) = self.store.inbox().await?.filter(|_| !keys.is_empty()) else {
            return Ok(false);
        };
        // Later ones are for whoever comes next, or a key that is added without pause would keep this busy.
        let mut last = None;
        for conflicts in 0..tries {
            let mut rows = self
                .store
                .call(inbox.read(Rows::WithKeys(&keys), ROWS))
                .await?;
            if rows.len() < ROWS {
                last = last.or(rows.last().map(|row| row.id));
            }
            rows.retain(|row| last.is_none_or(|last| row.id <= last));
            if rows.is_empty() {
                return Ok(conflicts > 0);
            }
            if self.take_rows(inbox, &rows, &Policies::new()).await? == 0 {
                self.store.give_way(conflicts).await;
            }
        }
        Err(Error::unavailable(format_args!("{NAME}: {LOCKED}")))
    }

    async fn take_rows(
        &self,
        inbox: &dyn Inbox,
        rows: &[InboxRow],
        policies: &Policies,
    ) -> Result<usize> {
        let store = &self.store;
        let mut wishes = Wishes::of(rows);
        let (mut writes, mut taken, mut count) = (Vec::new(), Vec::new(), 0);
        let names = Vec::from_iter(wishes.names().cloned());
        if !names.is_empty() {
            let reading = Reading::of(store, &names).await?;
            let hold = match names.iter().all(|name| task::is_task(name)) {
                true => None,
                false => orders::load(store).await?.1.1.hold(reading.now),
            };
            (writes, taken) = wishes.writes(self, &reading, hold, policies);
        }
        let jobs = Vec::from_iter(wishes.all().filter_map(|(_, wish)| match wish {
            Wish::PutJob(job) => Some(job),
            _ => None,
        }));
        links::prepare(store, &Vec::from_iter(jobs.iter().map(|job| &job.terms))).await?;
        for (cause, ids) in &wishes.refused {
            store.call(inbox.refuse(ids, cause)).await?;
            tracing::warn!(
                rows = ids.len(),
                first = ids[0],
                "refused in {NAME}: {cause}"
            );
            count += ids.len();
        }
        let undoing = wishes.all().filter(|(_, wish)| wish.undoes_earlier());
        self.drop_superseded(inbox, &Vec::from_iter(undoing.map(|(row, _)| row)))
            .await?;
        for part in stretches(writes.iter().map(Write::size), ROWS) {
            let taken = taken.iter().filter(|(_, write)| part.contains(write));
            let taken = Vec::from_iter(taken.map(|(row, write)| (*row, write - part.start)));
            let writes = &writes[part];
            let applied = store.call(inbox.commit(writes, &taken)).await?;
            count += taken.iter().filter(|(_, write)| applied[*write]).count();
            draft::announce(store, writes, &applied).await;
        }
        for job in jobs {
            self.confirm(job).await;
        }
        Ok(count)
    }

    /// Deletes the refused rows that these `later` ones replace or cancel. Once mended, they would undo those.
    async fn drop_superseded(&self, inbox: &dyn Inbox, later: &[&InboxRow]) -> Result<()> {
        if later.is_empty() {
            return Ok(());
        }
        let keys = Vec::from_iter(BTreeSet::from_iter(later.iter().map(|row| &*row.key)));
        let refused = self
            .store
            .call(inbox.read(Rows::RefusedWithKeys(&keys), ROWS))
            .await?;
        let is_superseded = |old: &&InboxRow| {
            later.iter().any(|new| {
                new.id > old.id
                    && new.key == old.key
                    && row::tidy(&new.handler) == row::tidy(&old.handler)
            })
        };
        match &Vec::from_iter(refused.iter().filter(is_superseded).map(|row| row.id))[..] {
            [] => Ok(()),
            ids => self.store.call(inbox.delete(ids)).await,
        }
    }

    /// Does to the draft what the row wishes.
    pub(super) fn grant(
        &self,
        draft: &mut Draft,
        (row, wish): (&InboxRow, &Wish),
        (order, policy): (i64, Option<&Terms>),
        now: Timestamp,
    ) -> Result<()> {
        if let Some(record) = draft
            .record()
            .filter(|record| !record.is_task() && !record.is_removed())
        {
            refuse_declared(record)?;
        }
        match wish {
            Wish::Add(task) => {
                // A step back of the clock since must not put it off.
                let added = row::added(row).min(now);
                draft.apply(&Event::AddTask(task.addition(
                    (row::addition_id(row), order),
                    added,
                    policy,
                )?));
            }
            Wish::Discard => draft.apply(&Event::DiscardTask),
            Wish::PutJob(job) if draft.change.is_none() => {
                draft.change = Some(Change::to(Record::put(
                    self.predecessor(false, now),
                    job,
                    now,
                )?));
            }
            Wish::PutJob(job) => draft.apply(&Event::Put(Arc::new(job.clone()))),
            Wish::RemoveJob => draft.apply(&Event::Remove),
        }
        Ok(())
    }
}

/// Whoever may write to the inbox need not be one who may change the nodes' own jobs, or the binary's.
pub(super) fn refuse_declared(record: &Record) -> Result<()> {
    let terms = record.terms();
    match terms.undeclared
        && task::check_handler(terms.handler.as_deref().unwrap_or_default()).is_ok()
    {
        true => Ok(()),
        false => Err(refusal(
            &terms.name,
            ErrorKind::Conflict,
            "it is declared by nodes or has a built-in handler, so no transaction can change it",
        )),
    }
}
