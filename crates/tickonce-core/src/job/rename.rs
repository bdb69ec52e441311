//! A job passes from one name to another, and so from one record to another.
//!
//! No commit covers two records, so it takes two: the old one hands over and stands by, and
//! then the new one takes over. At most one of them is ever at work. Any node can make
//! either step, and a node that declares the old name again takes the job back the same way.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::backlog::Backlog;
use super::{
    Change, Entry, Event, Job, Reason, Record, Run, RunId, Spec, Successes, Terms, edit,
    is_default, micros, presumed_lost,
};
use crate::safeguard::Safeguard;

/// How many names' histories a job shows.
const MOST_FORMER: usize = 8;

/// A record that waits for the job to be handed over to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Standby {
    pub(super) other: Arc<str>,
    #[serde(with = "micros::required")]
    pub(super) since: Timestamp,
    /// If this one has had the job: when the record that it handed over to was created.
    /// A later record of that name inherits nothing.
    #[serde(default, skip_serializing_if = "is_default", with = "micros::optional")]
    heir: Option<Timestamp>,
    /// The runs that were pending then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pending: Vec<Entry>,
    #[serde(default, skip_serializing_if = "is_default")]
    backlog: Backlog,
}

impl Standby {
    pub(super) fn for_former_name(terms: &Terms, now: Timestamp) -> Option<Box<Self>> {
        Some(Box::new(Self {
            other: (terms.renamed_from.clone()).filter(|_| Safeguard::Handover.is_on())?,
            since: now,
            heir: None,
            pending: Vec::new(),
            backlog: Backlog::default(),
        }))
    }

    pub(super) fn has_handed_over(&self) -> bool {
        self.heir.is_some()
    }
}

/// A name that the job has had, and the last sequence of its history under that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Former {
    pub name: Arc<str>,
    pub until: i64,
}

impl Record {
    /// The event that has it stand by no more.
    pub fn going_alone(&self) -> Event {
        Event::GoAlone {
            handovers: self.state.rare.handovers,
            other: self.stands_by_for().cloned(),
        }
    }

    /// Of records that stand by for each other in a circle, the one with the least goes alone.
    /// So every node picks the same, and that is the one which was at work before the renames.
    fn seniority(&self) -> (Timestamp, &Arc<str>) {
        (self.state.created, &self.terms().name)
    }

    /// Not if the run's job was renamed, and this one was given the old name afterwards.
    pub fn may_have_had(&self, run: &Run) -> bool {
        let (state, sequence) = (&self.state, run.entry.sequence);
        let is_former = |former: &Former| former.name == run.job && sequence <= former.until;
        state.rare.handovers == 0
            || sequence >= state.created.as_microsecond()
            || state.rare.former.iter().any(is_former)
    }
}

/// The next step for a record that stands by.
pub enum Move {
    Wait,
    /// The other record stands by too, and has a step to make first.
    OtherFirst,
    ApplyToOther(Event),
    Apply(Event),
}

fn is_handed_to(from: &Record, to: &Record) -> bool {
    let names = |one: &Record, other: &Record| {
        (one.state.rare.standby.as_ref()).is_some_and(|standby| standby.other == other.terms().name)
    };
    names(from, to)
        && names(to, from)
        && from
            .state
            .rare
            .standby
            .as_ref()
            .and_then(|standby| standby.heir)
            == Some(to.state.created)
        && from.state.rare.handovers > to.state.rare.handovers
}

/// `is_declared` says whether a live node declares `other`.
pub fn next_move(ours: &Record, other: Option<&Record>, is_declared: bool) -> Move {
    let alone = Move::Apply(ours.going_alone());
    let Some(other) = other.filter(|other| !other.state.rare.removed) else {
        return alone;
    };
    if is_handed_to(other, ours) {
        return Move::Apply(Event::TakeOver(Arc::new(other.clone())));
    }
    let name = &ours.terms().name;
    let renames =
        |one: &Record, from: &Record| one.terms().renamed_from.as_ref() == Some(&from.terms().name);
    match &other.state.rare.standby {
        Some(_) if is_handed_to(ours, other) => Move::OtherFirst,
        Some(standby) if standby.other != *name && !standby.has_handed_over() => Move::OtherFirst,
        // Another heir has it. The former name takes the job back from that one, to pass it on.
        // Only a deploy brings two heirs: a job that a client puts with the same key is a copy.
        Some(standby)
            if standby.other != *name && renames(ours, other) && !ours.terms().undeclared =>
        {
            Move::OtherFirst
        }
        // Two that wait for each other are both in sight. Longer circles take `senior_of_circle`.
        Some(standby)
            if !standby.has_handed_over()
                && !ours.has_handed_over()
                && other.seniority() < ours.seniority() =>
        {
            Move::OtherFirst
        }
        Some(_) => alone,
        // The rename is over and done with, so the old name is free for a new job.
        None if ours.has_handed_over() && !renames(other, ours) && !renames(ours, other) => alone,
        // The key was a mistake, and has been taken out.
        None if is_declared && !renames(other, ours) && !renames(ours, other) => alone,
        None if other.is_busy() || (is_declared && !other.terms().undeclared) => Move::Wait,
        None => Move::ApplyToOther(Event::HandOver {
            heir: name.clone(),
            created: ours.state.created,
            handovers: ours.state.rare.handovers,
        }),
    }
}

/// If the last of `waiting` waits for one of them, as `awaited`, they would all wait for ever.
pub fn senior_of_circle<'a>(waiting: &'a [Record], awaited: &Arc<str>) -> Option<&'a Record> {
    let start = (waiting.iter()).position(|record| record.terms().name == *awaited)?;
    let circle = waiting[start..].iter();
    (circle.filter(|record| !record.has_handed_over())).min_by_key(|record| record.seniority())
}

/// Has the record stand by if its `new` terms name a former job that it has not met.
pub(super) fn follow(record: &mut Record, new: &Terms, now: Timestamp) {
    let is_known = |name: &Arc<str>| {
        record.terms().renamed_from.as_ref() == Some(name)
            || record
                .state
                .rare
                .standby
                .iter()
                .any(|standby| standby.other == *name)
            || record
                .state
                .rare
                .former
                .last()
                .is_some_and(|former| former.name == *name)
    };
    if new.renamed_from.iter().all(is_known) {
        return;
    }
    if record.has_handed_over() {
        start_afresh(record, now);
    }
    record.state.rare.standby = Standby::for_former_name(new, now);
}

pub(super) fn hand_over(
    change: &mut Change,
    heir: (&Arc<str>, Timestamp),
    handovers: u64,
    now: Timestamp,
) {
    let record = &change.record;
    if record.state.rare.standby.is_some() || record.state.rare.removed || record.is_busy() {
        return;
    }
    // Only a handler under the old name could have taken it up.
    change.end_all(Entry::has_begun, &Reason::Renamed.into(), now);
    presumed_lost::leave_behind(&mut change.record);
    // The heir goes on from here, so the ends below must leave no mark.
    let (pending, before) = (
        change.record.state.runs.live.clone(),
        change.record.state.clone(),
    );
    let moved = Reason::Moved {
        job: heir.0.clone(),
    };
    change.end_all(|_| true, &moved.into(), now);

    let state = &mut change.record.state;
    (state.runs.health, state.runs.last, state.cursor) = (
        before.runs.health.clone(),
        before.runs.last.clone(),
        before.cursor,
    );
    state
        .runs
        .health
        .file_under(&change.record.spec.terms().name);
    (state.rare.handovers, state.rare.parked) = (state.rare.handovers.max(handovers) + 1, None);
    let backlog = std::mem::take(&mut state.rare.backlog);
    state.rare.standby = Some(Box::new(Standby {
        backlog,
        other: heir.0.clone(),
        since: now,
        heir: Some(heir.1),
        pending,
    }));
}

pub(super) fn take_over(change: &mut Change, from: &Record, now: Timestamp) {
    if !is_handed_to(from, &change.record) {
        return;
    }
    let (ours, theirs, name) = (change.record.spec.clone(), &from.state, &from.terms().name);
    let state = &mut change.record.state;
    let has_had_it = state
        .rare
        .standby
        .take()
        .is_some_and(|standby| standby.has_handed_over());
    // It was at work under its own name before it was said to be the other's heir.
    let is_further = !has_had_it
        && state.progress.has_fired(state.created)
        && state.progress.settled > theirs.progress.furthest();

    (state.rare.handovers, state.rare.retired) = (theirs.rare.handovers, false);
    (state.runs.token, state.runs.sequence) = (
        state.runs.token.max(theirs.runs.token),
        state.runs.sequence.max(theirs.runs.sequence),
    );
    state.rare.former.clone_from(&theirs.rare.former);
    state.rare.former.push(Former {
        name: name.clone(),
        until: theirs.runs.sequence,
    });
    let excess = state.rare.former.len().saturating_sub(MOST_FORMER);
    state.rare.former.drain(..excess);
    if let Some(left) = &theirs.rare.standby {
        state.rare.backlog.follow(&left.backlog);
        for run in &left.pending {
            change.enqueue_behind(run.clone().carried_over(RunId::job_key(name)), now);
        }
    }
    if is_further {
        return;
    }

    let state = &mut change.record.state;
    (state.cursor, state.runs.fired, state.rare.paused) =
        (theirs.cursor, theirs.runs.fired, theirs.rare.paused);
    state.rare.pause_note.clone_from(&theirs.rare.pause_note);
    (state.progress, state.rare.parents) = (theirs.progress.clone(), theirs.rare.parents.clone());
    state.runs.successes = Successes::latest(state.runs.successes, theirs.runs.successes);
    let own = std::mem::replace(&mut state.runs.health, theirs.runs.health.clone());
    state.runs.health.file_under(name);
    state.runs.health.keep_own_streaks(own);
    state.runs.last.clone_from(&theirs.runs.last);
    if let Some(last) = &mut state.runs.last {
        (Arc::make_mut(last).former_job).get_or_insert_with(|| name.clone());
    }
    // From here on it is as if the old job had been given the new one's declaration.
    let spec = match ours.declaration() {
        Some(declared) => Spec::with_edits(&declared, from.spec.edits()),
        None => ours,
    };
    let created = std::mem::replace(&mut state.created, theirs.created);
    change.record.spec = from.spec.clone();
    edit::replace(change, spec, now);
    change.record.state.created = created;
}

/// There is no other record to take over from.
pub(super) fn go_alone(record: &mut Record, seen: (u64, Option<&Arc<str>>), now: Timestamp) {
    // A declaration may since have given it another name to take over from.
    let is_current = (record.state.rare.handovers, record.stands_by_for()) == seen;
    let standby = record.state.rare.standby.take_if(|_| is_current);
    if let Some(mut standby) = standby.filter(|standby| standby.has_handed_over()) {
        start_afresh(record, now);
        // It went with the heir, which may never have closed its rows.
        standby.backlog.cancel_all();
        record.state.rare.backlog.follow(&standby.backlog);
        // The job may have come round to the name that this one is renamed from.
        let next = Standby::for_former_name(record.terms(), now);
        record.state.rare.standby = next.filter(|next| next.other != standby.other);
    }
}

/// What it had is another's now. Its counters stay, since they must only grow.
pub(super) fn start_afresh(record: &mut Record, now: Timestamp) {
    let spec = record.spec.overridden().unwrap_or(record.spec.clone());
    let old = std::mem::replace(record, Record::new(spec, now)).state;
    let state = &mut record.state;
    (state.runs.sequence, state.runs.token, state.rare.handovers) =
        (old.runs.sequence, old.runs.token, old.rare.handovers);
    (state.runs.live, state.runs.successes, state.rare.standby) =
        (old.runs.live.clone(), old.runs.successes, None);
    (state.rare.edits, state.revision) = (old.rare.edits.clone(), old.revision);
    (state.rare.shown_until, state.rare.backlog) = (old.rare.shown_until, old.rare.backlog.clone());
}

/// Tells each of these jobs, which are declared together, the former names of its parents.
pub fn link_renamed_parents<'a>(jobs: impl IntoIterator<Item = &'a mut Job>) {
    let jobs: Vec<&mut Terms> = jobs.into_iter().map(|job| &mut job.terms).collect();
    let rename = |job: &&mut Terms| Some((job.name.clone(), job.renamed_from.clone()?));
    let renamed: BTreeMap<Arc<str>, Arc<str>> = jobs.iter().filter_map(rename).collect();
    for job in jobs {
        let parents = job
            .after
            .iter()
            .filter_map(|parent| renamed.get_key_value(parent));
        let parents = parents
            .map(|(new, old)| (new.clone(), old.clone()))
            .collect();
        // Any write would give a job options of its own.
        if job.renamed_parents != parents {
            job.renamed_parents = parents;
        }
    }
}
