//! The requests that wait behind a job's live runs.
//!
//! Each is a pending row of the history, written in the commit that accepts it. The record keeps
//! only which stretches of the history they are in, so that a write costs the same however many wait.
//! A node reads them back in order, and the record admits a few at a time. If a limit
//! puts them in groups, the node picks the first of each group whose turn it is.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::entry::Span;
use super::firing::room;
use super::{
    Cause, Change, Entry, Reason, Record, Run, RunId, is_default, later, whole_millisecond,
};
use crate::limits::{BACKLOG_BYTES, BACKLOG_RUNS, LIVE_PAYLOAD_BYTES, LIVE_RUNS};

/// How many runs that have never started a record holds. More are read when half are left.
const WINDOW: usize = 32;

/// The oldest part first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Backlog(Vec<Part>);

/// The rows of one name's history after one sequence, up to another, that are marked as in the backlog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Part {
    /// The job's name when they were written.
    job: Arc<str>,
    after: i64,
    until: i64,
    /// For the limits, and to tell that rows are missing. Only the rows say which are left.
    runs: u64,
    bytes: u64,
    /// How often rows have left it out of order, so that no earlier reading of one is admitted.
    #[serde(default, skip_serializing_if = "is_default")]
    picks: u64,
    /// The room that its first row needs, once that has been found too large.
    #[serde(default, skip_serializing_if = "is_default")]
    needs: usize,
    /// They are not to run, but to end for this reason.
    #[serde(default, skip_serializing_if = "is_default")]
    fate: Option<Reason>,
}

/// The rows that a record has room for: the first `limit` of this name after this sequence.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub job: Arc<str>,
    pub after: i64,
    pub limit: usize,
    /// The sequence of the last.
    pub until: i64,
    /// The rows are to be picked by group, and not taken in order.
    pub is_grouped: bool,
    picks: u64,
}

/// What was read for a [`Wanted`], in order: each row's sequence, and the row unless it is damaged.
#[derive(Debug)]
pub struct Admission {
    pub wanted: Wanted,
    pub rows: Vec<(i64, Option<Entry>)>,
    /// If they were picked by group: up to this sequence, no other row waits.
    pub clear_until: Option<i64>,
}

/// Where a record has a part of its backlog. A backup reads those rows later than the record.
#[derive(Clone, Debug)]
pub struct BacklogStretch(Part);

impl BacklogStretch {
    /// The name that its rows have.
    pub fn job(&self) -> &Arc<str> {
        &self.0.job
    }

    /// The row as it was when the record was `read`, if it was in this stretch then. It is not one of the record's live runs.
    pub fn rewind(&self, run: &Entry, read: Timestamp) -> Option<Entry> {
        let part = &self.0;
        if !part.has(&part.job, run.sequence) {
            return None;
        }
        // A node's idea of the store's time is a little behind.
        let slack = Duration::from_secs(run.started().is_some().into());
        let had_left = part.picks > 0 && run.finished().is_some_and(|end| later(end, slack) < read);
        // Scheduled firings and later attempts have sequences in between.
        let was_asked_for =
            matches!(run.cause, Cause::Request(id) if id != 0) && !run.follows_another();
        match run.is_in_backlog() {
            true => Some(run.clone()),
            false => {
                (part.fate.is_none() && was_asked_for && !had_left).then(|| run.back_in_backlog())
            }
        }
    }
}

impl Part {
    fn has(&self, job: &str, sequence: i64) -> bool {
        *self.job == *job && sequence > self.after && sequence <= self.until
    }

    fn count_out(&mut self, run: &Entry) {
        self.runs = self.runs.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(run.payload_bytes() as u64);
    }
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn to_run(&self) -> impl Iterator<Item = &Part> {
        self.0.iter().filter(|part| part.fate.is_none())
    }

    pub(super) fn has(&self, job: &str, sequence: i64) -> bool {
        self.to_run().any(|part| part.has(job, sequence))
    }

    pub(super) fn has_room_for(&self, runs: usize, bytes: usize) -> bool {
        let sum = |of: fn(&Part) -> u64| self.to_run().map(of).sum::<u64>();
        sum(|part| part.runs) + runs as u64 <= BACKLOG_RUNS
            && sum(|part| part.bytes) + bytes as u64 <= BACKLOG_BYTES
    }

    pub(super) fn cancel_all(&mut self) {
        for part in &mut self.0 {
            part.fate.get_or_insert(Reason::Cancelled);
        }
    }

    /// Has the runs of `earlier` come first.
    pub(super) fn follow(&mut self, earlier: &Self) {
        self.0.splice(..0, earlier.0.iter().cloned());
    }

    /// The store has gone back to a record with the backlog `found`, from one that had this
    /// backlog and had issued sequences up to `known`. What has been added since is kept,
    /// and the rows that had been admitted, and read as waiting again, are closed.
    pub(super) fn restore(&mut self, found: &Self, known: i64) {
        let (mut done, mut added) = (Vec::new(), Vec::new());
        for part in &found.0 {
            let ours = self.0.iter().filter(|ours| ours.job == part.job);
            let admitted = ours.map(|ours| ours.after).min().unwrap_or(known);
            // How many of the rows are on either side is not known.
            let between = |after, until, fate| {
                (after < until).then(|| Part {
                    after,
                    until,
                    fate,
                    runs: 0,
                    bytes: 0,
                    ..part.clone()
                })
            };
            let closed = Some(Reason::DoneBeforeLoss);
            done.extend(between(part.after, part.until.min(admitted), closed));
            added.extend(between(
                part.after.max(known),
                part.until,
                part.fate.clone(),
            ));
        }
        self.0 = [done, std::mem::take(&mut self.0), added].concat();
    }
}

impl Record {
    /// How many runs wait in the backlog.
    pub fn backlog(&self) -> u64 {
        self.state.rare.backlog.to_run().map(|part| part.runs).sum()
    }

    pub fn backlog_stretches(&self) -> impl Iterator<Item = BacklogStretch> {
        self.state
            .rare
            .backlog
            .0
            .iter()
            .cloned()
            .map(BacklogStretch)
    }

    /// Whether this run, as it was read from the history, is still in the backlog.
    pub fn has_in_backlog(&self, run: &Run) -> bool {
        run.entry.is_in_backlog() && self.state.rare.backlog.has(&run.job, run.entry.sequence)
    }

    /// Changes whenever a run leaves the backlog out of order. A reading of `run` holds for as long as this does.
    pub fn backlog_picks(&self, run: &Run) -> Option<u64> {
        let mut parts = self.state.rare.backlog.to_run();
        parts
            .find(|part| part.has(&run.job, run.entry.sequence))
            .map(|part| part.picks)
    }

    /// No run has been in the backlog for longer than since this.
    pub(super) fn backlog_since(&self) -> Option<Timestamp> {
        let first = self.state.rare.backlog.to_run().next()?;
        Timestamp::from_microsecond(first.after).ok()
    }

    /// How many more requests it can hold as live runs.
    fn window(&self) -> usize {
        let is_new = |run: &&Entry| run.is_pending() && !run.has_run_before();
        let waiting = self.live().iter().filter(is_new).count();
        // Runs that wait for their groups' turns must not fill the record, and keep other groups out.
        let window = if self.terms().group_by().is_some() {
            1
        } else {
            WINDOW
        };
        window.saturating_sub(waiting).min(room(self) as usize)
    }

    /// The bytes of a payload among the live runs, where each shard has a copy.
    pub(super) fn bytes_for(&self, payload: usize) -> usize {
        payload * self.terms().shards.unwrap_or(1) as usize
    }

    /// Whether `bytes` more of payloads fit among the live runs. Any do where there are none.
    pub(super) fn has_bytes_for(&self, bytes: usize) -> bool {
        let used = || self.live().iter().map(Entry::payload_bytes).sum::<usize>();
        bytes == 0 || self.live().is_empty() || used() + bytes <= LIVE_PAYLOAD_BYTES
    }

    /// What a node is to read of the backlog now.
    pub fn wanted_from_backlog(&self) -> Option<Wanted> {
        let part = self.state.rare.backlog.0.first()?;
        let is_grouped = part.fate.is_none() && self.terms().group_by().is_some();
        let has_bytes = part.fate.is_some() || self.has_bytes_for(part.needs);
        let limit = match part.fate {
            Some(_) => LIVE_RUNS,
            None if !has_bytes || (is_grouped && self.is_held()) => 0,
            // A row is picked only when it can start, so none fills the window.
            None if is_grouped => room(self) as usize,
            None => self.window(),
        };
        // With all its places but a few taken by runs that have started, any room is worth a reading.
        let is_worthwhile = limit >= WINDOW / 2 || (limit > 0 && limit == room(self) as usize);
        (is_worthwhile || is_grouped).then(|| Wanted {
            is_grouped,
            job: part.job.clone(),
            after: part.after,
            until: part.until,
            picks: part.picks,
            limit,
        })
    }
}

/// Adds the run of a request, behind all that have been asked for before.
pub(super) fn add(change: &mut Change, mut run: Entry, now: Timestamp) {
    let (record, bytes) = (&change.record, run.payload_bytes());
    let has_room = record.window() > 0 && record.has_bytes_for(record.bytes_for(bytes));
    if has_room && record.state.rare.backlog.to_run().next().is_none() {
        change.enqueue_behind(run, now);
        return;
    }
    run.sequence = change.next_sequence(now);
    run.set_in_backlog(true);
    let job = change.record.terms().name.clone();
    let parts = &mut change.record.state.rare.backlog.0;
    match (parts.last_mut()).filter(|last| last.job == job && last.fate.is_none()) {
        Some(last) => {
            (last.until, last.runs, last.bytes) =
                (run.sequence, last.runs + 1, last.bytes + bytes as u64);
        }
        None => parts.push(Part {
            job,
            after: run.sequence - 1,
            until: run.sequence,
            runs: 1,
            bytes: bytes as u64,
            picks: 0,
            needs: 0,
            fate: None,
        }),
    }
    change.history.push((Arc::new(run), None));
}

pub(super) fn admit(change: &mut Change, admission: &Admission, now: Timestamp) {
    let wanted = &admission.wanted;
    let is_as_read = |part: &&Part| {
        (&part.job, part.after, part.picks) == (&wanted.job, wanted.after, wanted.picks)
    };
    let first = change.record.state.rare.backlog.0.first();
    let Some(mut part) = first.filter(is_as_read).cloned() else {
        return;
    };
    match admission.clear_until {
        Some(clear_until) => admit_picked(change, &mut part, (&admission.rows, clear_until), now),
        None => admit_in_order(change, &mut part, admission, now),
    }
    let parts = &mut change.record.state.rare.backlog.0;
    if part.after < part.until {
        parts[0] = part;
        return;
    }
    parts.remove(0);
    if part.runs > 0 && part.fate.is_none() {
        let due = whole_millisecond(now);
        let span = (part.runs > 1).then_some(Span(part.runs, due));
        change.skip(
            Entry::pending(Cause::Request(0), due),
            span,
            Reason::GoneFromBacklog,
            now,
        );
    }
}

fn admit_picked(
    change: &mut Change,
    part: &mut Part,
    (rows, mut clear_until): (&[(i64, Option<Entry>)], i64),
    now: Timestamp,
) {
    part.needs = 0;
    for run in rows
        .iter()
        .filter_map(|(_, run)| run.as_ref().filter(|run| run.is_in_backlog()))
    {
        let (record, needs) = (&change.record, change.record.bytes_for(run.payload_bytes()));
        if room(record) > 0 && record.has_bytes_for(needs) {
            make_live(change, &part.job, run, now);
            part.count_out(run);
            part.picks += 1;
        } else {
            (part.needs, clear_until) = (needs, clear_until.min(run.sequence - 1));
        }
    }
    part.after = part.after.max(clear_until);
}

fn admit_in_order(
    change: &mut Change,
    part: &mut Part,
    Admission { wanted, rows, .. }: &Admission,
    now: Timestamp,
) {
    // A row that was added after the record was read may have been missed, so it is left for the next reading.
    let is_within = |row: &&(i64, _)| row.0 <= wanted.until;
    let mut has_all = rows.iter().filter(is_within).count() < wanted.limit;
    for (sequence, run) in rows.iter().filter(is_within) {
        if let Some(run) = run.as_ref().filter(|run| run.is_in_backlog()) {
            let (record, needs) = (&change.record, change.record.bytes_for(run.payload_bytes()));
            match &part.fate {
                Some(fate) => close(change, &part.job, run, fate.clone(), now),
                None if record.window() > 0 && record.has_bytes_for(needs) => {
                    make_live(change, &part.job, run, now)
                }
                None => {
                    (part.needs, has_all) = (needs, false);
                    break;
                }
            }
            part.count_out(run);
        }
        (part.after, part.needs) = (*sequence, 0);
    }
    if has_all {
        part.after = wanted.until;
    }
}

/// A run that waited under a former name gets a new id, and keeps its idempotency key.
fn make_live(change: &mut Change, job: &Arc<str>, waiting: &Entry, now: Timestamp) {
    let (name, mut run) = (change.record.terms().name.clone(), waiting.clone());
    run.set_in_backlog(false);
    if *job == name {
        change.history.push((Arc::new(run.clone()), None));
        change.record.state.runs.live.push(run);
    } else {
        close(change, job, waiting, Reason::Moved { job: name }, now);
        change.enqueue_behind(run.carried_over(RunId::job_key(job)), now);
    }
}

fn close(change: &mut Change, job: &Arc<str>, waiting: &Entry, reason: Reason, now: Timestamp) {
    let mut run = waiting.clone();
    run.close(&reason.into(), now);
    run.former_job = Some(job.clone()).filter(|job| *job != change.record.terms().name);
    change.history.push((Arc::new(run), None));
}

pub(super) fn cancel(change: &mut Change, run: &Run, now: Timestamp) {
    if !change.record.has_in_backlog(run) {
        return;
    }
    let parts = change.record.state.rare.backlog.0.iter_mut();
    for part in parts.filter(|part| part.has(&run.job, run.entry.sequence)) {
        part.count_out(&run.entry);
        (part.picks, part.needs) = (part.picks + 1, 0);
    }
    close(change, &run.job, &run.entry, Reason::Cancelled, now);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_payloads_of_all_parts_count_towards_256_mib() {
        let part = |bytes| Part {
            job: "job".into(),
            after: 0,
            until: 1,
            runs: 1,
            bytes,
            picks: 0,
            needs: 0,
            fate: None,
        };
        let backlog = Backlog(vec![part(200 << 20), part(55 << 20)]);
        assert!(backlog.has_room_for(1, 1 << 20));
        assert!(!backlog.has_room_for(1, (1 << 20) + 1));
    }
}
