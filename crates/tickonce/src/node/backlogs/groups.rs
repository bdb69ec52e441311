//! Which rows of a backlog are in which group, for a job whose limit has `by`. Pure.
//!
//! A row is read and admitted only when the node has a pass for its group. It leaves
//! the index when the store shows that it has left the backlog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::Name;
use crate::job::{Entry, Group, Record, Spec, Wanted};
use crate::node::gates::{self, Gates};
use crate::node::turns::Turns;

pub(super) struct Groups {
    spec: Arc<Spec>,
    job: Name,
    /// The index has the rows after the one sequence, up to the other.
    after: i64,
    pub(super) read_until: i64,
    rows: BTreeMap<i64, Group>,
    by_group: BTreeSet<(Group, i64)>,
    /// The groups that have yet to ask for a pass, in turn, and those that are about to get one.
    in_turn: Turns,
    coming: Vec<Group>,
    /// The groups whose live runs wait to start again. More of theirs would fill the record, and keep other groups out.
    held_back: BTreeSet<Group>,
}

impl Groups {
    pub(super) fn new(spec: &Arc<Spec>, wanted: &Wanted) -> Self {
        Self {
            spec: spec.clone(),
            job: wanted.job.clone(),
            after: wanted.after,
            read_until: wanted.after,
            rows: BTreeMap::new(),
            by_group: BTreeSet::new(),
            in_turn: Turns::default(),
            coming: Vec::new(),
            held_back: BTreeSet::new(),
        }
    }

    /// Follows the record, and says `false` if what has been read no longer fits that.
    pub(super) fn follow(&mut self, spec: &Arc<Spec>, wanted: &Wanted) -> bool {
        if !self.spec.is_same(spec)
            || self.job != wanted.job
            || wanted.after < self.after
            || wanted.until < self.read_until
        {
            return false;
        }
        while let Some((&first, _)) = self
            .rows
            .first_key_value()
            .filter(|(first, _)| **first <= wanted.after)
        {
            self.remove(first);
        }
        (self.after, self.read_until) = (wanted.after, self.read_until.max(wanted.after));
        true
    }

    /// `rows` are all that there are after `read_until`, up to `until`.
    pub(super) fn add(&mut self, rows: &[(i64, Option<Entry>)], until: i64) {
        for run in rows.iter().filter_map(|(_, run)| run.as_ref()) {
            if run.is_in_backlog() && (self.read_until + 1..=until).contains(&run.sequence) {
                let group = self.spec.terms().group_of(run);
                self.rows.insert(run.sequence, group);
                self.by_group.insert((group, run.sequence));
                self.in_turn.insert(group);
            }
        }
        self.read_until = self.read_until.max(until);
    }

    pub(super) fn remove(&mut self, sequence: i64) {
        if let Some(group) = self.rows.remove(&sequence) {
            self.by_group.remove(&(group, sequence));
            self.in_turn.insert(group);
        }
    }

    pub(super) fn ask_again(&mut self, group: Group) {
        self.in_turn.insert(group);
    }

    fn of(&self, group: Group) -> impl Iterator<Item = i64> {
        self.by_group
            .range((group, i64::MIN)..=(group, i64::MAX))
            .map(|row| row.1)
    }

    /// Has groups ask for passes, until as many are coming as the record has `room` for.
    /// `live` has the group of each live run that needs a pass too.
    pub(super) fn ask(
        &mut self,
        name: &Name,
        record: &Record,
        (room, live): (usize, &[Group]),
        gates: &mut Gates,
    ) {
        let spec = self.spec.clone();
        let terms = spec.terms();
        self.coming
            .retain(|group| gates.is_coming(name, terms, *group));
        let again = record
            .live()
            .iter()
            .filter(|run| run.is_pending() && run.has_run_before());
        let again = Vec::from_iter(again.map(|run| terms.group_of(run)));
        let is_full = |group: &&Group| {
            again.iter().filter(|other| other == group).count() >= gates::width(terms)
        };
        let held_back = again.iter().filter(is_full).copied().collect();
        for group in std::mem::replace(&mut self.held_back, held_back).difference(&self.held_back) {
            self.in_turn.insert(*group);
        }
        while self.coming.len() < room
            && let Some(group) = self.in_turn.pop()
        {
            let rows = self.of(group).take(gates::width(terms).min(room)).count();
            if rows > 0 && !self.held_back.contains(&group) {
                gates.ask(
                    name,
                    terms,
                    group,
                    rows + live.iter().filter(|other| **other == group).count(),
                );
                if gates.is_coming(name, terms, group) && !self.coming.contains(&group) {
                    self.coming.push(group);
                }
            }
        }
    }

    /// The first row of each pass's group, and so on for further passes of one group.
    pub(super) fn pick(&self, passes: impl Iterator<Item = Group>, room: usize) -> Vec<i64> {
        let mut picked = Vec::new();
        for group in passes.filter(|group| !self.held_back.contains(group)) {
            let next = self.of(group).find(|row| !picked.contains(row));
            picked.extend(next.filter(|_| picked.len() < room));
        }
        picked.sort_unstable();
        picked
    }

    /// Up to which sequence no row waits but the `picked` ones.
    pub(super) fn clear_until(&self, picked: &[i64]) -> i64 {
        let first = self.rows.keys().find(|row| !picked.contains(row));
        first.map_or(self.read_until, |first| first - 1)
    }
}
