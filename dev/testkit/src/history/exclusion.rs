//! No more go on at once than may. One that begins as another ends does not overlap it.

use std::fmt::Display;

use super::{Findings, History, Hold, Job, Observed, Rule, Time, grouped};

pub(super) fn overlap(job: &Job, observed: &[&Observed], found: &mut Findings) {
    let bound = || observed.iter().copied().filter(|run| !run.excused);
    // Whatever the policy, a retry waits for the attempt before it.
    let retried = grouped(bound(), |run| (run.attempt.firing(), run.attempt.shard));
    for runs in retried.into_values().filter(|runs| runs.len() > 1) {
        sweep(runs, span, |run, others| {
            if let Some(other) = others.first() {
                found.add(Rule::Overlap, format!("{run} began beside {other}"));
            }
        });
    }
    let Some(scope) = job.exclusive else { return };
    for runs in grouped(bound(), |run| scope.place(run)).into_values() {
        sweep(runs, span, |run, others| {
            let mut others = others.iter();
            if let Some(other) = others.find(|other| other.attempt.firing() != run.attempt.firing())
            {
                found.add(Rule::Overlap, format!("{run} began beside {other}"));
            }
        });
    }
}

pub(super) fn lanes(history: &History, found: &mut Findings) {
    for lane in &history.lanes {
        let runs = history.observed.iter();
        let runs = runs.filter(|run| !run.excused && run.lane.as_ref() == Some(&lane.name));
        for runs in grouped(runs, |run| lane.scope.place(run)).into_values() {
            for message in excess(&lane.name, lane.limit, runs, span) {
                found.add(Rule::Lane, message);
            }
        }
    }
}

pub(super) fn lock(name: &str, limit: usize, holds: &[&Hold], found: &mut Findings) {
    let holds = holds.iter().copied().filter(|hold| !hold.excused).collect();
    for message in excess(name, limit, holds, |hold| (hold.start, hold.end)) {
        found.add(Rule::Lock, message);
    }
}

fn span(run: &Observed) -> (Time, Time) {
    (run.start, run.end)
}

fn excess<T: Display>(
    name: &str,
    limit: usize,
    items: Vec<&T>,
    span: impl Fn(&T) -> (Time, Time),
) -> Vec<String> {
    let mut messages = Vec::new();
    sweep(items, span, |item, others| {
        if others.len() >= limit {
            let others: Vec<String> = others[..limit].iter().map(ToString::to_string).collect();
            let others = others.join(" and ");
            messages.push(format!(
                "{name} allows {limit}, but {item} began beside {others}"
            ));
        }
    });
    messages
}

/// Shows each item, as it begins, those that have begun and not ended.
fn sweep<'a, T>(
    mut items: Vec<&'a T>,
    span: impl Fn(&T) -> (Time, Time),
    mut begins: impl FnMut(&'a T, &[&'a T]),
) {
    items.sort_by_key(|item| span(item));
    let mut going: Vec<&T> = Vec::new();
    for item in items {
        going.retain(|other| span(other).1 > span(item).0);
        begins(item, &going);
        going.push(item);
    }
}
