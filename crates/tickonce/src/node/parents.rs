//! Follows the parents of the dependents that this node looks after.
//!
//! A parent is read again when there is a sign that it has changed: the node has
//! its record, or a poll or an announcement shows its head. A few more are read
//! with each poll, in turn, so that a missed sign delays a firing and never loses it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;

use rustc_hash::FxHashMap;

use super::calls::{Calls, Reply};
use super::jobs::Jobs;
use super::roster::Roster;
use super::waits::Answer;
use crate::Name;
use crate::cluster::{links, members};
use crate::host::Moment;
use crate::job::{Event, Record, SHOWN_FOR, Spec, Successes};
use crate::limits::PAGE;
use crate::store::Version;

/// How many are read with each poll, whether or not they have shown a change.
const READ_IN_TURN: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Reading {
    /// `None` if it is not stored.
    successes: Option<Successes>,
    /// It is stored, and neither retired nor on its way out.
    is_there: bool,
}

#[derive(Default)]
struct Parent {
    reading: Option<Reading>,
    /// The last that was seen of its record.
    version: Option<Version>,
    /// A dependent is to be told of the next reading, even if that is like the last.
    is_awaited: bool,
}

#[derive(Default)]
pub(super) struct Parents {
    by_name: BTreeMap<Name, Parent>,
    /// Each parent with each of its dependents, and the same the other way round.
    edges: BTreeSet<(Name, Name)>,
    of_dependent: FxHashMap<Name, Box<[Name]>>,
    stale: BTreeSet<Name>,
    is_reading: bool,
    /// The last that was read in turn.
    turn: Name,
    /// The last that was asked for. The stale ones are read round from there, so that none is passed over.
    last_asked: Name,
    /// Each other name that a renamed parent goes by, with the one under which it is followed.
    aliases: BTreeMap<Name, Name>,
    /// The other nodes show no success of these yet, so they are read once more when they do: those
    /// that are in no manifest, in the one that is being written, and in those that are being read.
    unpublished: BTreeSet<Name>,
    publishing: BTreeSet<Name>,
    spreading: VecDeque<(Moment, BTreeSet<Name>)>,
    has_changed: bool,
}

impl Parents {
    /// For the manifest, so that the other nodes show these jobs' successes.
    pub(super) fn fingerprints(&self) -> impl Iterator<Item = u64> {
        (self.by_name.keys().chain(self.aliases.keys())).map(|name| members::fingerprint(name))
    }

    /// Whether the parents that are followed have changed since the last call.
    pub(super) fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub(super) fn on_publishing(&mut self) {
        self.publishing.append(&mut self.unpublished);
    }

    pub(super) fn on_published(&mut self, is_stored: bool, now: Moment) {
        if is_stored && !self.publishing.is_empty() {
            (self.spreading).push_back((now + SHOWN_FOR, std::mem::take(&mut self.publishing)));
        }
    }

    /// Follows just these parents for `dependent`.
    pub(super) fn follow(&mut self, dependent: &Name, parents: Vec<Name>) {
        if self
            .of_dependent
            .get(dependent)
            .map_or(&[][..], Box::as_ref)
            == parents
        {
            return;
        }
        for name in &parents {
            self.edges.insert((name.clone(), dependent.clone()));
            if !self.by_name.contains_key(name) {
                self.has_changed = true;
                self.unpublished.insert(name.clone());
            }
            self.by_name.entry(name.clone()).or_default().is_awaited = true;
            self.stale.insert(name.clone());
        }
        let old = self.of_dependent.remove(dependent).unwrap_or_default();
        for name in old.iter().filter(|name| !parents.contains(name)) {
            self.edges.remove(&(name.clone(), dependent.clone()));
            if self.dependents(name).next().is_none() {
                self.has_changed |= self.by_name.remove(name).is_some();
                self.aliases.retain(|_, parent| parent != name);
            }
        }
        if !parents.is_empty() {
            self.of_dependent.insert(dependent.clone(), parents.into());
        }
    }

    fn dependents<'a>(&'a self, parent: &'a Name) -> impl Iterator<Item = &'a Name> {
        let edges = self.edges.range((parent.clone(), Name::default())..);
        edges.map_while(move |(name, dependent)| (name == parent).then_some(dependent))
    }

    fn reading(&self, name: &str) -> Option<Reading> {
        self.by_name.get(name)?.reading
    }

    /// A dependent is stored with its parents' counts. Were they read later,
    /// all the successes in between would pass for one. A renamed parent's
    /// count does not start from nothing, so that parent must be stored first.
    pub(super) fn are_read(&self, spec: &Spec) -> bool {
        let terms = spec.terms();
        terms.after.iter().all(|name| {
            let is_renamed = terms.renamed_parents.contains_key(name);
            (self.reading(name)).is_some_and(|read| read.successes.is_some() || !is_renamed)
        })
    }

    pub(super) fn first_reading(&self, record: &Record) -> Vec<(Name, Successes)> {
        let successes = |name: &Name| {
            Some((
                name.clone(),
                self.reading(name)?.successes.unwrap_or(Successes::NONE),
            ))
        };
        record.terms().after.iter().filter_map(successes).collect()
    }

    /// The successes that the dependent has yet to answer.
    pub(super) fn news_for(&self, record: &Record) -> Option<Event> {
        let successes = |name: &Name| Some((name.clone(), self.reading(name)?.successes?));
        let seen = Vec::from_iter(record.terms().after.iter().filter_map(successes));
        record.learns_from(&seen).then_some(Event::Parents(seen))
    }

    /// The event that corrects which parent the dependent has as missing, if it is wrong about that.
    fn correction(&self, record: &Record, roster: &Roster) -> Option<Event> {
        // One that is declared here is about to be stored.
        let is_missing = |name: &&Name| {
            self.reading(name).is_some_and(|read| !read.is_there)
                && roster.declaration(name).is_none()
        };
        let parents = &record.terms().after;
        let is_known = parents.iter().all(|name| self.reading(name).is_some());
        let missing = parents.iter().find(is_missing);
        (is_known
            && !record.is_dormant()
            && missing != record.missing_parent()
            && roster.owns(record))
        .then(|| Event::MissingParent(missing.cloned()))
    }

    pub(super) fn on_head(&mut self, name: &Name, version: Version) {
        self.stale.extend(self.aliases.get(name).cloned());
        if let Some(parent) = self.by_name.get_mut(name)
            && parent.version.replace(version) != Some(version)
        {
            self.stale.insert(name.clone());
        }
    }

    /// The node has learnt what is stored of a job, which may be a parent, a dependent or both.
    pub(super) fn on_learnt(&mut self, name: &Name, jobs: &mut Jobs, roster: &Roster) {
        if self.by_name.is_empty() {
            return;
        }
        self.stale.extend(self.aliases.get(name).cloned());
        let (version, record) = jobs.record(name).unzip();
        // Another node may know better, so they are read before it is corrected.
        if let Some(record) = record.filter(|record| self.correction(record, roster).is_some()) {
            for name in &record.terms().after {
                self.by_name
                    .entry(name.clone())
                    .and_modify(|parent| parent.is_awaited = true);
                self.stale.insert(name.clone());
            }
        }
        let Some(parent) = self.by_name.get_mut(name) else {
            return;
        };
        parent.version = version;
        let is_there = record.is_some_and(|record| !record.is_retired() && !record.is_removed());
        let successes = record.and_then(|record| record.successes());
        let Some(read) = parent.reading.as_mut() else {
            self.stale.insert(name.clone());
            return;
        };
        let has_succeeded = successes.is_some() && successes != read.successes;
        // A reading that is on its way may be older.
        if read.is_there != is_there || (has_succeeded && self.is_reading) {
            self.stale.insert(name.clone());
        }
        if has_succeeded {
            read.successes = Successes::latest(read.successes, successes);
            self.dependents(name)
                .for_each(|dependent| jobs.wake(dependent));
        }
    }

    /// If it came `late`, a success may have been shown for too short a time.
    pub(super) fn on_poll(&mut self, late: bool) {
        let after = self
            .by_name
            .range::<str, _>((Bound::Excluded(&*self.turn), Bound::Unbounded));
        let count = if late { usize::MAX } else { READ_IN_TURN };
        for (name, _) in after
            .chain(&self.by_name)
            .take(count.min(self.by_name.len()))
        {
            self.stale.insert(name.clone());
            self.turn = name.clone();
        }
    }

    pub(super) fn send(&mut self, calls: &mut Calls, now: Moment) {
        while let Some((_, names)) = self.spreading.pop_front_if(|first| first.0 <= now) {
            self.stale.extend(names);
        }
        if self.stale.is_empty() || self.is_reading || now < calls.next_read() {
            return;
        }
        self.is_reading = true;
        let after = self
            .stale
            .range::<str, _>((Bound::Excluded(&*self.last_asked), Bound::Unbounded));
        let names = Vec::from_iter(
            after
                .chain(&self.stale)
                .take(PAGE.min(self.stale.len()))
                .cloned(),
        );
        for name in &names {
            self.stale.remove(name);
            self.last_asked = name.clone();
        }
        calls.spawn(|store| async move {
            let read = links::parents(&store, &names).await;
            Reply::Wait(Answer::Parents(names, read))
        });
    }

    pub(super) fn on_answer(
        &mut self,
        names: Vec<Name>,
        read: Option<Vec<links::Parent>>,
        jobs: &mut Jobs,
        roster: &Roster,
    ) {
        self.is_reading = false;
        let Some(read) = read else {
            return self.stale.extend(names);
        };
        let read: FxHashMap<_, _> = read
            .into_iter()
            .map(|one| (one.name.clone(), one))
            .collect();
        let mut told = BTreeSet::new();
        for name in &names {
            let Some(parent) = self.by_name.get_mut(name) else {
                continue;
            };
            for alias in read
                .get(name)
                .into_iter()
                .flat_map(|read| &read.other_names)
            {
                if self.aliases.insert(alias.clone(), name.clone()).is_none() {
                    self.has_changed = true;
                    self.unpublished.insert(name.clone());
                }
            }
            // This node may have stored a success while the answer was on its way.
            let held = jobs.record(name).and_then(|(_, record)| record.successes());
            let reading = Some(Reading {
                successes: Successes::latest(read.get(name).map(|read| read.successes), held),
                is_there: read.get(name).is_some_and(|read| !read.is_gone),
            });
            let has_changed = std::mem::replace(&mut parent.reading, reading) != reading;
            if std::mem::take(&mut parent.is_awaited) || has_changed {
                told.extend(self.dependents(name).cloned());
            }
        }
        for name in &told {
            match jobs
                .record(name)
                .and_then(|(_, record)| self.correction(record, roster))
            {
                Some(correction) => jobs.push(name, correction),
                None => jobs.wake(name),
            }
        }
    }
}
