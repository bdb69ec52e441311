//! Every write to a job that the store applied, with the true time of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use tickonce_testkit::history::{Rule, Time};

use super::world::World;
use crate::job::{Entry, Record, Spec, Terms};
use crate::store::{Row, Version, Write, codec};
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
    /// Each time that its schedule began: the store's time, and the next due time.
    pub(super) beginnings: Vec<(Timestamp, Option<Timestamp>)>,
}

pub(super) struct Line {
    pub(super) book: usize,
    pub(super) entry: Entry,
    pub(super) born: Time,
    /// When it was last claimed, and under which spec.
    pub(super) claim: Option<(Time, Arc<Spec>)>,
    pub(super) ended: Option<Time>,
}

impl Book {
    pub(super) fn spec(&self) -> &Arc<Spec> {
        &self.specs[self.specs.len() - 1].1
    }

    pub(super) fn record(&self) -> Record {
        Record {
            spec: self.spec().clone(),
            state: codec::decode(&self.state).unwrap(),
        }
    }

    pub(super) fn always(&self, holds: impl Fn(&Terms) -> bool) -> bool {
        self.specs.iter().all(|(_, spec)| holds(spec.terms()))
    }
}

fn same_rhythm(a: &Terms, b: &Terms) -> bool {
    (&a.schedule, a.start, a.end, a.max_runs) == (&b.schedule, b.start, b.end, b.max_runs)
}

impl World {
    pub(super) fn on_write(&mut self, write: &Write) {
        let (now, furthest) = (self.now(), self.furthest());
        let Books { all, open, .. } = &mut self.books;
        let id = *open.entry(write.name.clone()).or_insert_with(|| {
            all.push(Book {
                label: format!("{}#{}", write.name, all.len()),
                specs: Vec::new(),
                state: Arc::default(),
                removed: None,
                is_removed: true,
                beginnings: Vec::new(),
            });
            all.len() - 1
        });
        let book = &mut all[id];
        let Some(body) = (write.body.as_ref()).filter(|body| !body.head.is_tombstone()) else {
            book.removed.get_or_insert(now);
            open.remove(&write.name);
            self.event("store: job deleted", format_args!("{}", write.name));
            return write.history.iter().for_each(|row| self.on_row(id, row));
        };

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
            let cursor = book.record().state.cursor;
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
        write.history.iter().for_each(|row| self.on_row(id, row));
    }

    fn on_row(&mut self, book: usize, row: &Row) {
        let entry: Entry = codec::decode(&row.body).unwrap();
        let (now, spec) = (self.now(), self.books.all[book].spec().clone());
        self.note(format_args!("  run {}: {:?}", row.id, row.body));
        let line = self.books.lines.entry(row.id).or_insert_with(|| Line {
            book,
            entry: entry.clone(),
            born: now,
            claim: None,
            ended: None,
        });
        let old = std::mem::replace(&mut line.entry, entry.clone());
        if entry.token != old.token || line.claim.is_none() {
            line.claim = entry.token.map(|_| (now, spec));
        }
        if line.ended.is_some() || line.book != book || old.due != entry.due {
            let message = format!("run {} was written over: {old:?} by {entry:?}", row.id);
            return self.violate(Rule::Agreement, message);
        }
        line.ended = entry.state.is_final().then_some(now);
        match entry.state {
            RunState::Pending if old.token.is_some() => self.count("run: handed back"),
            RunState::Stuck => self.count("run: stuck"),
            _ => {}
        }
    }
}
