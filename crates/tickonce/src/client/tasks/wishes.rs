//! What a batch of the inbox's rows does to the records. It makes no call to the store.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::draft::Reading;
use super::inbox::Policies;
use super::row::{self, Wish};
use crate::client::Client;
use crate::job::{Event, Hold, task};
use crate::store::{InboxRow, Write};
use crate::{Error, Name};

pub(crate) struct Wishes<'a> {
    rows: &'a [InboxRow],
    /// By the name of their record, each with the index of its row.
    by_name: IndexMap<Name, Vec<(usize, Wish)>>,
    /// The ids of the rows that cannot be granted, by the cause.
    pub(super) refused: BTreeMap<String, Vec<i64>>,
}

fn refuse(refused: &mut BTreeMap<String, Vec<i64>>, row: &InboxRow, error: &Error) {
    refused.entry(error.to_string()).or_default().push(row.id);
}

impl<'a> Wishes<'a> {
    pub(crate) fn of(rows: &'a [InboxRow]) -> Self {
        let (mut by_name, mut refused) = (IndexMap::<Name, Vec<_>>::new(), BTreeMap::new());
        for (at, row) in rows.iter().enumerate() {
            match row::read(row) {
                Ok((name, wish)) => by_name.entry(name).or_default().push((at, wish)),
                Err(error) => refuse(&mut refused, row, &error),
            }
        }
        Self {
            rows,
            by_name,
            refused,
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Name> {
        self.by_name.keys()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&InboxRow, &Wish)> {
        self.by_name
            .values()
            .flatten()
            .map(|(at, wish)| (&self.rows[*at], wish))
    }

    /// With the id of each row that they grant, and the index of its write.
    pub(super) fn writes(
        &mut self,
        client: &Client,
        reading: &Reading,
        hold: Option<Hold>,
        policies: &Policies,
    ) -> (Vec<Write>, Vec<(i64, usize)>) {
        let (mut writes, mut taken) = (Vec::new(), Vec::new());
        let order = client.store.next_orders(self.rows.len(), reading.now);
        for (name, wishes) in &self.by_name {
            let (mut draft, before) = (reading.draft(client, name), taken.len());
            if let (Ok(draft), Some(hold)) = (&mut draft, hold)
                && draft
                    .record()
                    .is_some_and(|record| !record.is_task() && record.was_held(hold))
            {
                draft.apply(&Event::Held(hold));
            }
            let policy = policies.get(task::label(name)).map(|policy| &**policy);
            for (at, wish) in wishes {
                let (row, draft) = (
                    &self.rows[*at],
                    draft.as_mut().map_err(|error| error.clone()),
                );
                let place = (order + *at as i64, policy);
                match draft.and_then(|draft| client.grant(draft, (row, wish), place, reading.now)) {
                    Ok(()) => taken.push((row.id, writes.len())),
                    Err(error) => refuse(&mut self.refused, row, &error),
                }
            }
            // Even if nothing has changed, since the rows must go only if the record is as it was read.
            if let Ok(draft) = draft
                && taken.len() > before
            {
                writes.push(draft.write(&client.store));
            }
        }
        (writes, taken)
    }

    #[cfg(feature = "backup")]
    pub(crate) fn is_about(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// The records that it is about, as they will be once it has been taken in. `found` has those that exist.
    #[cfg(feature = "backup")]
    pub(crate) fn apply_to(
        mut self,
        client: &Client,
        found: crate::store::Timed<Vec<crate::store::Stored>>,
        hold: Option<Hold>,
    ) -> Vec<crate::store::Stored> {
        let reading = Reading::new(found);
        let (writes, _) = self.writes(client, &reading, hold, &Policies::new());
        reading.after(writes)
    }
}
