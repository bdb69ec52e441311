//! Every write to a job that the store applied, with the true time of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use tickonce_testkit::history::{Rule, Time};

use super::world::World;
use super::{duty, surprises, tasks};
use crate::job::{Entry, Record, Spec, Terms};
use crate::store::{Flags, Row, Version, Write, codec};
use crate::{RunId, RunState};

#[derive(Default)]
pub(super) struct Books {
    pub(super) all: Vec<Book>,
    /// The book of each job that is stored now.
    pub(super) open: BTreeMap<Arc<str>, usize>,
    /// The history, with nothing pruned.
    pub(super) lines: BTreeMap<RunId, Line>,
    /// The versions of the creations that have arrived.
    pub(super) creations: BTreeSet<Version>,
}

/// A job's record from its creation to its deletion. A job of the same name after that is another.
pub(super) struct Book {
    /// Its name, made unique.
    pub(super) label: String,
    /// Each spec, and when it was stored.
    pub(super) specs: Vec<(Time, Arc<Spec>)>,
    state: Arc<str>,
    /// When it was first marked as removed.
    pub(super) removed: Option<Time>,
    is_removed: bool,
    /// It has been retired, or stood by for another name.
    pub(super) was_dormant: bool,
    /// The latest due time of its schedule's that is on record.
    pub(super) last_due: Option<Timestamp>,
    /// Each time that its schedule began: the store's time, and the next due time.
    pub(super) beginnings: Vec<(Timestamp, Option<Timestamp>)>,
}

pub(super) struct Line {
    pub(super) book: usize,
    pub(super) entry: Entry,
    pub(super) born: Time,
    /// When it was last claimed, and under which spec.
    pub(super) claim: Option<(Time, Arc<Spec>)>,
    /// Also if it has been put back since.
    pub(super) was_claimed: bool,
    pub(super) ended: Option<Time>,
    pub(super) born_paused: bool,
    /// It had been given up as lost when its outcome came.
    pub(super) is_corrected: bool,
    /// Its end raised a trouble, or was somebody's choice.
    pub(super) is_answered_for: bool,
}

/// One write to a job that was stored before it and is after it.
pub(super) struct Step<'a> {
    pub(super) book: usize,
    pub(super) before: &'a Record,
    pub(super) after: &'a Record,
    pub(super) flags: Flags,
    pub(super) rows: &'a [Written],
}

/// A run that a write has changed.
pub(super) struct Written {
    pub(super) id: RunId,
    /// `None` if it is new.
    pub(super) before: Option<Entry>,
    pub(super) after: Entry,
}

impl Book {
    pub(super) fn spec(&self) -> &Arc<Spec> {
        &self.specs[self.specs.len() - 1].1
    }

    pub(super) fn record(&self) -> Record {
        Record::from_stored(self.spec().clone(), codec::decode(&self.state).unwrap())
    }

    pub(super) fn always(&self, holds: impl Fn(&Terms) -> bool) -> bool {
        self.specs.iter().all(|(_, spec)| holds(spec.terms()))
    }
}

pub(super) fn same_rhythm(a: &Terms, b: &Terms) -> bool {
    // A one-shot that is asked for with other work fires again.
    let is_asked_again =
        (b.undeclared || b.forget_after.is_some()) && is_one_shot(b) && a.payload != b.payload;
    (&a.schedule, a.start, a.end, a.max_runs) == (&b.schedule, b.start, b.end, b.max_runs)
        && !is_asked_again
}

pub(super) fn is_one_shot(terms: &Terms) -> bool {
    let schedule = &terms.schedule;
    !schedule.is_cron() && schedule.period().is_none() && !schedule.is_on_demand()
}

impl World {
    pub(super) fn on_write(&mut self, write: &Write) {
        if tasks::is_ours(&write.name) {
            return tasks::on_write(self, write);
        }
        // It has no record to change: a task's absence is noted, or the version check is off.
        let has_spec = write
            .body
            .as_ref()
            .is_some_and(|body| body.spec.is_some() && !body.head.is_tombstone());
        if !has_spec && !self.books.open.contains_key(&write.name) {
            return;
        }
        let (now, furthest) = (self.now(), self.furthest());
        let Books { all, open, .. } = &mut self.books;
        let id = *open.entry(write.name.clone()).or_insert_with(|| {
            all.push(Book {
                label: format!("{}#{}", write.name, all.len()),
                specs: Vec::new(),
                state: Arc::default(),
                removed: None,
                is_removed: true,
                was_dormant: false,
                last_due: None,
                beginnings: Vec::new(),
            });
            all.len() - 1
        });
        let book = &mut all[id];
        let Some(body) = (write.body.as_ref()).filter(|body| !body.head.is_tombstone()) else {
            book.removed.get_or_insert(now);
            open.remove(&write.name);
            self.event("store: job deleted", format_args!("{}", write.name));
            for row in &write.history {
                self.on_row(id, row, false);
                (self.books.lines.entry(row.id)).and_modify(|line| line.is_answered_for = true);
            }
            return;
        };
        let before = (!book.specs.is_empty()).then(|| book.record());

        let is_removed = body.state.contains(r#""removed":true"#);
        let mut begins = std::mem::replace(&mut book.is_removed, is_removed) && !is_removed;
        book.removed = book.removed.or(is_removed.then_some(now));
        book.state = (*body.state).into();
        if let Some(json) = &body.spec {
            let spec = Spec::parse(json.clone()).unwrap();
            begins = begins || !same_rhythm(book.spec().terms(), spec.terms());
            book.specs.push((now, spec));
        }
        if begins {
            let cursor = book.record().cursor();
            book.beginnings.push((furthest, cursor));
        }
        if let Some(json) = &body.spec {
            let (spec, is_new) = (book.spec().clone(), book.specs.len() == 1);
            let what = if is_new {
                "store: job created"
            } else {
                "store: job changed"
            };
            self.event(what, format_args!("{json}"));
            let edits = spec.job.payload_json().as_array().into_iter().flatten();
            let mut seen = BTreeSet::new();
            if !edits.into_iter().all(|edit| seen.insert(edit.as_u64())) {
                self.violate(Rule::Once, format!("an edit was made twice: {json}"));
            }
        }
        if body.state.contains(r#""parked""#) {
            self.count("store: job parked");
        }
        self.note(format_args!("stored {}: {:?}", write.name, body.state));
        let after = self.books.all[id].record();
        self.books.all[id].was_dormant |= after.is_dormant();
        let rows: Vec<Written> = (write.history.iter())
            .map(|row| self.on_row(id, row, after.is_paused()))
            .collect();
        let step = Step {
            book: id,
            before: before.as_ref().unwrap_or(&after),
            after: &after,
            flags: body.head.flags,
            rows: &rows,
        };
        duty::judge_write(self, &step);
        surprises::judge_write(self, &step);
    }

    fn on_row(&mut self, book: usize, row: &Row, is_paused: bool) -> Written {
        let entry: Entry = codec::decode(&row.body).unwrap();
        let (now, spec) = (self.now(), self.books.all[book].spec().clone());
        self.note(format_args!("  run {}: {:?}", row.id, row.body));
        let written = Written {
            id: row.id,
            before: self.books.lines.get(&row.id).map(|line| line.entry.clone()),
            after: entry.clone(),
        };
        let line = self.books.lines.entry(row.id).or_insert_with(|| Line {
            book,
            entry: entry.clone(),
            born: now,
            claim: None,
            was_claimed: false,
            ended: None,
            born_paused: is_paused,
            is_corrected: false,
            is_answered_for: false,
        });
        let old = std::mem::replace(&mut line.entry, entry.clone());
        if entry.token() != old.token() || line.claim.is_none() {
            line.claim = entry.token().map(|_| (now, spec));
            line.was_claimed |= line.claim.is_some();
        }
        let is_corrected = old.state() == RunState::Lost
            && entry.state().is_final()
            && old.token() == entry.token();
        if (line.ended.is_some() && !is_corrected)
            || (line.book != book && entry.former_job.is_none())
            || old.due != entry.due
        {
            let message = format!("run {} was written over: {old:?} by {entry:?}", row.id);
            self.violate(Rule::Agreement, message);
            return written;
        }
        line.is_corrected = is_corrected;
        line.ended = line.ended.or(entry.state().is_final().then_some(now));
        match entry.state() {
            _ if is_corrected => self.count("run: heard of late"),
            RunState::Pending if entry.is_in_backlog() => self.count("run: in a backlog"),
            RunState::Pending if entry.awaits_lock() => self.count("run: waiting for its lock"),
            RunState::Pending if old.token().is_some() => self.count("run: handed back"),
            RunState::Stuck => self.count("run: stuck"),
            _ => {}
        }
        written
    }
}
