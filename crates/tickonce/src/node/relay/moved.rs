//! Runs that a worker brings along from another node.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::job::{Entry, Record};
use crate::limits::PAGE;
use crate::lock::Loan;
use crate::store::codec::{self, Fault};
use crate::{Error, Lease, Name, Result, RunContext, RunId, Store};

/// What a node needs to take a run over. The worker keeps it, and must not be able to change it.
///
/// It outlives an upgrade of the nodes, so a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    job: Name,
    /// As it was claimed.
    entry: Entry,
    /// Whether the run had no payload or parents, which are only in the history.
    is_bare: bool,
    /// Whether its code had said that it can start again, whatever the job says by now.
    hand_over: bool,
    loans: Vec<Loan>,
}

impl Ticket {
    pub(super) fn new(cx: &RunContext, loans: Vec<Loan>) -> Self {
        Self {
            job: cx.spec().terms().name.clone(),
            entry: cx.entry().bare(),
            is_bare: cx.entry().is_bare(),
            hand_over: cx.spec().terms().hand_over,
            loans,
        }
    }
}

pub(in crate::node) struct MovedRun {
    pub(in crate::node) record: Record,
    pub(in crate::node) entry: Entry,
    pub(in crate::node) leases: Vec<Lease>,
    pub(in crate::node) has_ended: bool,
    pub(in crate::node) hand_over: bool,
}

/// Those whose outcomes the store still waits for. Their locks are renewed here from now on.
pub(in crate::node) async fn find_moved(
    tickets: &[(Ticket, bool)],
    (store, locks): (&Store, &Store),
    now: Timestamp,
) -> Result<Vec<MovedRun>> {
    let tickets = BTreeMap::from_iter(
        tickets
            .iter()
            .map(|one| ((&one.0.job, one.0.entry.token()), one)),
    );
    let records = records(
        store,
        tickets.keys().map(|(job, _)| Name::clone(job)).collect(),
    )
    .await?;
    let find = async |(ticket, has_ended): &(Ticket, bool)| {
        let Some(record) = records.get(&ticket.job) else {
            return Ok(None);
        };
        let token = ticket.entry.token().unwrap_or_default();
        let entry = match record.claimed(token) {
            Some(entry) => Some(entry.clone()),
            None if record.awaits_outcome(token) => whole_entry(store, ticket).await?,
            None => None,
        };
        let Some(entry) = entry else {
            return Ok(None);
        };
        let take_over = |loan| {
            Lease::take_over(
                if Loan::is_a_place(loan) { store } else { locks },
                loan,
                now,
            )
        };
        let leases = try_join_all(ticket.loans.iter().map(take_over)).await?;
        Ok::<_, Error>(Some(MovedRun {
            record: record.clone(),
            entry,
            leases,
            has_ended: *has_ended,
            hand_over: ticket.hand_over,
        }))
    };
    Ok(try_join_all(tickets.into_values().map(find))
        .await?
        .into_iter()
        .flatten()
        .collect())
}

/// Fails for a record that only other nodes can read: a run that the worker were told to forget would start again there.
async fn records(store: &Store, names: BTreeSet<Name>) -> Result<BTreeMap<Name, Record>> {
    let mut records = BTreeMap::new();
    for names in Vec::from_iter(names).chunks(PAGE) {
        for stored in store.load_jobs(names).await?.1 {
            match codec::record(&stored, None) {
                Ok(record) => _ = records.insert(stored.name, record),
                Err(_) if codec::fault(&stored) == Some(Fault::Damaged) => {}
                Err(error) => return Err(Error::unavailable(error)),
            }
        }
    }
    Ok(records)
}

/// With its payload from the history, which a retry needs. If that has gone, the run stays lost.
async fn whole_entry(store: &Store, ticket: &Ticket) -> Result<Option<Entry>> {
    let mut entry = ticket.entry.clone();
    if ticket.is_bare {
        return Ok(Some(entry));
    }
    let before = RunId::new(&ticket.job, entry.sequence - 1);
    let rows = store.call(store.jobs().runs_after(before, 1)).await?;
    let mut rows = rows.iter().filter_map(|(_, body)| codec::entry(body).ok());
    let Some(row) = rows.find(|row| row.sequence == entry.sequence) else {
        return Ok(None);
    };
    (entry.payload, entry.parents) = (row.payload, row.parents);
    Ok(Some(entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nodes must go on reading this: add to it, and do not change it.
    const TICKET: &str = r#"{
        "job": "report",
        "entry": {
            "sequence": 7,
            "due": 7,
            "is": { "running": { "node": "x", "session": [1, 2], "token": 9, "started": 8 } }
        },
        "is_bare": true,
        "hand_over": true,
        "loans": [{
            "layout": "native",
            "name": "ledger",
            "owner": "x",
            "token": 3,
            "plan": {
                "ttl": { "secs": 30, "nanos": 0 },
                "renewals_per_ttl": 3,
                "at_least": { "secs": 0, "nanos": 0 },
                "at_most": { "secs": 60, "nanos": 0 }
            }
        }]
    }"#;

    #[test]
    fn a_ticket_that_a_worker_has_kept_is_read() {
        let ticket: Ticket = serde_json::from_str(TICKET).unwrap();
        assert_eq!((&*ticket.job, ticket.entry.token()), ("report", Some(9)));
        assert!(ticket.is_bare && ticket.hand_over && ticket.loans.len() == 1);
    }
}
