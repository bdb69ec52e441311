//! Watches the parents of the dependents that this node looks after.

use std::collections::BTreeMap;

use super::slot::Slot;
use super::{Name, Node};
use crate::cluster::links;
use crate::job::{Event, Record, Spec, Successes};
use crate::{Result, Store};

#[derive(Default)]
pub(super) struct Parent {
    successes: Option<Successes>,
    /// It is stored, and neither retired nor on its way out.
    is_there: bool,
    dependents: Vec<Name>,
}

pub(super) type Parents = BTreeMap<Name, Parent>;

pub(super) async fn read(store: &Store, parents: &mut Parents) -> Result<()> {
    let names: Vec<Name> = parents.keys().cloned().collect();
    for read in links::parents(store, &names).await? {
        let parent = parents.entry(read.name).or_default();
        (parent.successes, parent.is_there) = (Some(read.successes), !read.is_gone);
    }
    Ok(())
}

impl Node {
    fn follows(&self, record: &Record) -> bool {
        !record.terms().after.is_empty() && !record.is_dormant() && self.owns(record)
    }

    pub(super) fn parents_to_read(&self) -> Parents {
        let mut parents = Parents::new();
        let records = self.slots.values().filter_map(|slot| slot.record());
        for dependent in records
            .filter(|record| self.follows(record))
            .map(Record::terms)
        {
            for parent in &dependent.after {
                parents
                    .entry(parent.clone())
                    .or_default()
                    .dependents
                    .push(dependent.name.clone());
            }
        }
        let declared = self
            .declarations
            .iter()
            .filter(|(_, ours)| !ours.spec.terms().after.is_empty());
        for (name, ours) in declared {
            let is_unstored = |slot: &Slot| {
                slot.record()
                    .is_none_or(|stored| self.is_contested(name, stored) || stored.is_retired())
            };
            if self.slots.get(name).is_some_and(|slot| is_unstored(slot)) {
                for parent in &ours.spec.terms().after {
                    parents.entry(parent.clone()).or_default();
                }
            }
        }
        parents
    }

    /// A dependent is stored with its parents' counts. Were they read later,
    /// all the successes in between would pass for one. A renamed parent's
    /// count does not start from nothing, so that parent must be stored first.
    pub(super) fn has_read_parents(&self, spec: &Spec) -> bool {
        let terms = spec.terms();
        terms.after.iter().all(|name| {
            let is_renamed = terms.renamed_parents.contains_key(name);
            (self.parents.get(name)).is_some_and(|parent| parent.successes.is_some() || !is_renamed)
        })
    }

    pub(super) fn first_reading(&self, record: &Record) -> Vec<(Name, Successes)> {
        let reading = |parent: &Name| {
            let successes = self.parents.get(parent)?.successes;
            Some((parent.clone(), successes.unwrap_or(Successes::NONE)))
        };
        record.terms().after.iter().filter_map(reading).collect()
    }

    pub(super) fn has_unwatched_parents(&self, record: &Record) -> bool {
        let name = &record.terms().name;
        let watched = |parent| {
            self.parents
                .get(parent)
                .is_some_and(|p| p.dependents.contains(name))
        };
        self.follows(record) && !record.terms().after.iter().all(watched)
    }

    pub(super) fn on_parents(&mut self, parents: Parents) {
        self.parents = parents;
        for (name, parent) in &mut self.parents {
            // This node may have stored a success while the poll was on its way.
            let known = self
                .slots
                .get(name)
                .and_then(|slot| slot.record()?.successes());
            parent.successes = Successes::latest(parent.successes, known);
        }
        let mut dependents: Vec<Name> = self
            .parents
            .values()
            .flat_map(|p| p.dependents.clone())
            .collect();
        dependents.sort();
        dependents.dedup();
        self.tell(&dependents);
    }

    /// A success that this node learns of need not wait for a poll.
    pub(super) fn on_parent(&mut self, name: &Name, record: Option<&Record>) {
        let is_there = record.is_some_and(|record| !record.is_retired() && !record.is_removed());
        if (self.parents.get(name)).is_some_and(|parent| parent.is_there != is_there) {
            self.polls.want();
        }
        let successes = record.and_then(|record| record.successes());
        if let Some(parent) = self
            .parents
            .get_mut(name)
            .filter(|parent| successes.is_some() && parent.successes != successes)
        {
            parent.successes = Successes::latest(parent.successes, successes);
            let dependents = parent.dependents.clone();
            self.tell(&dependents);
        }
    }

    fn tell(&mut self, dependents: &[Name]) {
        for name in dependents {
            let Some(record) = self.slots.get(name).and_then(|slot| slot.record()) else {
                continue;
            };
            let latest =
                |parent: &Name| Some((parent.clone(), self.parents.get(parent)?.successes?));
            let seen: Vec<_> = record.terms().after.iter().filter_map(latest).collect();
            // One that is declared here is about to be stored.
            let is_missing = |parent: &&Name| {
                self.parents.get(*parent).is_some_and(|read| !read.is_there)
                    && !self.declarations.contains_key(*parent)
            };
            let missing = record.terms().after.iter().find(is_missing);
            let missing = (missing != record.missing_parent())
                .then(|| Event::MissingParent(missing.cloned()));
            let news = record.learns_from(&seen).then_some(Event::Parents(seen));
            news.into_iter()
                .chain(missing)
                .for_each(|event| self.push(name, event));
        }
    }
}
