//! What a node and its worker tell each other. docs/protocol.md has their form on the wire.

#![allow(missing_docs, reason = "not for use outside tickonce")]

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::Ticket;
use crate::job::Stop;
use crate::lock::Loan;
use crate::node::runner::{End, Parting};
use crate::{JobError, Lease, RunContext, RunId};

/// A run for the worker to start.
#[derive(Clone, Debug)]
pub struct Start {
    pub cx: RunContext,
    pub ticket: Ticket,
    /// The result of each parent that fired it; `None` if that run cannot be read.
    pub parents: BTreeMap<String, Option<Value>>,
    pub output_at: u64,
}

impl Start {
    pub(super) async fn of(end: &mut End) -> Self {
        let (cx, mut parents) = (end.cx.clone(), BTreeMap::new());
        for name in cx.parents() {
            let run = cx.parent(name).await.ok().flatten();
            parents.insert(
                name.into(),
                run.map(|run| run.result().cloned().unwrap_or_default()),
            );
        }
        let mut loans = Vec::from_iter(end.leases.iter().map(Lease::loan));
        if loans.iter().any(Loan::needs_date) {
            let now = cx
                .client()
                .now()
                .await
                .ok()
                .or(cx.entry().started())
                .unwrap_or_default();
            loans = loans.into_iter().map(|loan| loan.dated(now)).collect();
        }
        end.set_parting(Parting::Unstarted);
        Self {
            ticket: Ticket::new(&cx, loans),
            parents,
            output_at: cx.entry().written(),
            cx,
        }
    }
}

/// When a run must be told to stop, counted from the request's arrival, unless a later answer says otherwise.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    pub stop_in: Duration,
    pub reason: Stop,
    /// How long it has after that.
    pub grace: Duration,
}

/// The answer to a wait.
#[derive(Debug)]
pub struct Waited {
    /// For the next.
    pub after: u64,
    pub runs: Vec<(Start, Deadline)>,
    pub has_news: bool,
}

/// What a heartbeat says of one run. Saying it again changes nothing.
#[derive(Clone, Debug)]
pub struct Report {
    pub run: RunId,
    pub token: u64,
    /// A position, and the bytes from there on.
    pub output: Option<(u64, Vec<u8>)>,
    /// With its number among those of this start.
    pub checkpoint: Option<(u64, Value)>,
    pub ending: Option<Ending>,
}

/// How a run has ended in its worker.
#[derive(Clone, Debug)]
pub struct Ending {
    pub verdict: Verdict,
    /// Why it had been told to stop, if it had.
    pub stop: Option<Stop>,
    /// It may have noticed that.
    pub is_listening: bool,
    pub ago: Duration,
}

/// What its code has done.
#[derive(Clone, Debug)]
pub enum Verdict {
    Returned(Result<Value, JobError>),
    /// It was never called.
    Unstarted,
}

/// The answer to a heartbeat.
#[derive(Debug)]
pub struct Heard {
    /// When the next is due at the latest.
    pub heartbeat: Duration,
    pub has_left: bool,
    /// One for each report.
    pub runs: Vec<Status>,
}

/// The answer to a report.
#[derive(Debug, Default)]
pub struct Status {
    /// The cluster is through with the run.
    pub is_done: bool,
    /// `None` leaves the last one in force.
    pub deadline: Option<Deadline>,
    pub output_received: u64,
    pub output_stored: u64,
    pub checkpoint_stored: u64,
    pub checkpoint_refused: Option<String>,
}

impl Status {
    /// For a run that takes no more output. The worker keeps what it has until the run is done, in case another node needs it.
    pub(super) fn of_ended(report: &Report, is_done: bool) -> Self {
        let end = report
            .output
            .as_ref()
            .map(|(at, bytes)| at + bytes.len() as u64);
        Self {
            is_done,
            output_received: end.unwrap_or_default(),
            ..Self::default()
        }
    }
}
