//! Dependents. A parent only counts its successes, and knows nothing of them.
//! A dependent's owner reads the counts, and the dependent records which it has answered.
//! Polls show a dependent only when it is new or has changed; its owner then keeps it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::health::MissingParent;
use super::{Change, Record, Spec, Terms, earlier, is_default, later, micros, request};
use crate::limits::LIVE_RUNS;

const MICROSECOND: Duration = Duration::from_micros(1);
/// Jobs that are declared together are stored within this of each other.
const TOGETHER: Duration = Duration::from_secs(1);

/// Long enough for several polls of every node.
pub const SHOWN_FOR: Duration = Duration::from_secs(2);

/// How many firings of a job have succeeded, when the latest did, and the sequence of the run
/// that completed it. A new dependent knows only the time from which they count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Successes(
    Option<u64>,
    #[serde(with = "micros::required")] Timestamp,
    #[serde(default, skip_serializing_if = "is_default")] Option<i64>,
);

/// The success of a parent that a firing answers. Each run that completes one leads to the one before.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answered {
    pub job: Arc<str>,
    /// The sequence of the run of the parent's latest success then. Format 1 did not keep it.
    pub latest: Option<i64>,
    /// How many successes before that one it is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub back: u64,
}

impl Successes {
    pub const NONE: Self = Self(Some(0), Timestamp::UNIX_EPOCH, None);

    /// The time only grows, so that it orders readings even if the record is made anew.
    pub(super) fn one_more(before: Option<Self>, run: i64, at: Timestamp) -> Self {
        match before {
            Some(Self(count, last, _)) => Self(
                Some(count.unwrap_or(0) + 1),
                at.max(later(last, MICROSECOND)),
                Some(run),
            ),
            None => Self(Some(1), at, Some(run)),
        }
    }

    pub(super) fn latest_run(self) -> Option<i64> {
        self.2
    }

    pub fn time(self) -> Timestamp {
        self.1
    }

    pub fn latest(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        (one.into_iter().chain(other)).max_by_key(|successes| (successes.0 != Some(0), successes.1))
    }

    fn is_old(self, answered: Self) -> bool {
        self.0 == Some(0) || self.1 <= answered.1
    }

    fn since(self, answered: Self) -> u64 {
        match (self.0, answered.0) {
            _ if self.is_old(answered) => 0,
            (Some(count), Some(answered)) if count > answered => count - answered,
            _ => 1,
        }
    }
}

/// Carries what has been answered over to a parent's new name, or back to its old one.
pub(super) fn follow_renames(record: &mut Record, old: &Terms) {
    let Record { spec, state } = record;
    let new = spec.terms();
    let forth = new.renamed_parents.iter().map(|(to, from)| (from, to));
    for (from, to) in forth.chain(&old.renamed_parents) {
        let parents = &state.rare.parents;
        if let Some(answered) = of(from, parents)
            && new.after.contains(to)
            && of(to, parents).is_none()
        {
            state.rare.parents = [parents, &[(to.clone(), answered)][..]].concat().into();
        }
    }
}

/// Brings the record's parents in line with its spec. A new one counts from now.
pub(super) fn follow(record: &mut Record, now: Timestamp) {
    let Record { spec, state } = record;
    let (after, unseen) = (
        &spec.terms().after,
        Successes(None, earlier(now, TOGETHER), None),
    );
    (state.runs.health.missing_parent).take_if(|missing| !after.contains(&missing.name));
    let answered = |name: &Arc<str>| of(name, &state.rare.parents).unwrap_or(unseen);
    let parents = BTreeSet::from_iter(after).into_iter();
    state.rare.parents = parents.map(|name| (name.clone(), answered(name))).collect();
}

/// Has all the successes of a parent that are still unanswered count as one.
pub(super) fn merge_missed(record: &mut Record) {
    (record.state.rare.parents.iter_mut()).for_each(|(_, answered)| answered.0 = None);
}

/// The job, if it is at work and has parents.
pub(super) fn as_dependent(record: &Record) -> Option<Arc<Spec>> {
    (!record.terms().after.is_empty() && !record.is_dormant()).then(|| record.spec.clone())
}

/// `before` is what [`as_dependent`] gave then.
pub(super) fn show_if_changed(record: &mut Record, before: Option<Arc<Spec>>, now: Timestamp) {
    if as_dependent(record).is_some_and(|spec| before.is_none_or(|before| !before.is_same(&spec))) {
        record.state.rare.shown_until = Some(later(now, SHOWN_FOR));
    }
}

/// Successes by the name of the parent.
pub(super) type Seen = [(Arc<str>, Successes)];

fn of(parent: &str, seen: &Seen) -> Option<Successes> {
    Some(seen.iter().find(|seen| *seen.0 == *parent)?.1)
}

/// The count from which a new parent's successes are to be answered.
fn baseline(parent: &str, answered: Successes, seen: &Seen) -> Option<u64> {
    let latest = of(parent, seen).filter(|_| answered.0.is_none())?;
    Some(latest.0? - u64::from(!latest.is_old(answered)))
}

impl Record {
    /// Whether it has a parent whose successes it has never seen counted.
    pub fn has_new_parents(&self) -> bool {
        self.state
            .rare
            .parents
            .iter()
            .any(|(_, answered)| answered.0.is_none())
    }

    /// Takes the first reading of each new parent, so that every success after it counts.
    pub(super) fn count_parents(&mut self, seen: &Seen) {
        if !self.has_new_parents() {
            return;
        }
        for (parent, answered) in &mut self.state.rare.parents {
            answered.0 = baseline(parent, *answered, seen).or(answered.0);
        }
    }

    pub fn missing_parent(&self) -> Option<&Arc<str>> {
        Some(&self.state.runs.health.missing_parent.as_ref()?.name)
    }

    pub fn learns_from(&self, seen: &Seen) -> bool {
        let mut parents = self.state.rare.parents.iter();
        self.firings_owed(seen) > 0
            || parents.any(|(parent, answered)| baseline(parent, *answered, seen).is_some())
    }

    /// Each parent, and how many of its successes are unanswered.
    fn news(&self, seen: &Seen) -> impl Iterator<Item = (&Arc<str>, u64)> {
        let count = |parent, answered| of(parent, seen).map_or(0, |now| now.since(answered));
        (self.state.rare.parents.iter())
            .map(move |(parent, answered)| (parent, count(parent, *answered)))
    }

    /// What each of the `firings` that are owed answers, the oldest first, for as many as can wait at once.
    fn answers(&self, firings: u64, seen: &Seen) -> Vec<Arc<[Answered]>> {
        let answered = |job: &Arc<str>, back| Answered {
            job: job.clone(),
            latest: of(job, seen).and_then(Successes::latest_run),
            back,
        };
        if self.terms().any_parent {
            let each = |(job, count)| {
                (0..count)
                    .rev()
                    .map(move |back| [answered(job, back)].into())
            };
            return self.news(seen).flat_map(each).take(LIVE_RUNS).collect();
        }
        let of_all = |back| {
            self.news(seen)
                .map(|(job, _)| answered(job, back))
                .collect()
        };
        (0..firings).rev().map(of_all).take(LIVE_RUNS).collect()
    }

    /// As many as every parent has succeeded since the last time, or as all have together.
    fn firings_owed(&self, seen: &Seen) -> u64 {
        if self.state.rare.removed || self.is_dormant() {
            return 0;
        }
        let news = self.news(seen).map(|(_, count)| count);
        match self.terms().any_parent {
            true => news.sum(),
            false => news.min().unwrap_or(0),
        }
    }
}

pub(super) fn answer(change: &mut Change, seen: &Seen, now: Timestamp) {
    change.record.count_parents(seen);
    let firings = change.record.firings_owed(seen);
    if firings > 0 {
        let answers = change.record.answers(firings, seen);
        for (parent, answered) in &mut change.record.state.rare.parents {
            let news = of(parent, seen).filter(|latest| !latest.is_old(*answered));
            *answered = news.unwrap_or(*answered);
        }
        request::after_parents(change, firings, answers, now);
    }
}

pub(super) fn note_missing(record: &mut Record, parent: Option<&Arc<str>>, now: Timestamp) {
    let parent = parent.filter(|parent| record.terms().after.contains(parent));
    if parent != record.missing_parent() {
        let missing = parent
            .cloned()
            .map(|name| MissingParent { name, since: now });
        record.state.runs.health.missing_parent = missing.map(Arc::new);
        // The node that says so may no longer be its owner, and may be wrong.
        record.state.rare.shown_until = Some(later(now, SHOWN_FOR));
    }
}
