//! Fencing tokens only grow.
//!
//! Replies can overtake each other, so a later start shows a later grant only
//! where the two had to be apart.

use super::once::repeats;
use super::{Findings, Hold, Job, Observed, Rule, grouped};

pub(super) fn of_runs(job: &Job, observed: &[&Observed], found: &mut Findings) {
    for (first, again) in repeats(observed, |run| run.token) {
        found.add(Rule::Token, format!("{first} and {again} share a token"));
    }
    let mut fell = |before: &Observed, run: &Observed| {
        if run.token < before.token {
            let message = format!("{run} has a lower token than the earlier {before}");
            found.add(Rule::Token, message);
        }
    };
    let all = || observed.iter().copied();
    for mut runs in grouped(all(), |run| (run.attempt.firing(), run.attempt.shard)).into_values() {
        runs.sort_by_key(|run| run.attempt.number);
        runs.windows(2).for_each(|pair| fell(pair[0], pair[1]));
    }
    let Some(scope) = job.exclusive else { return };
    for mut runs in grouped(all(), |run| scope.place(run)).into_values() {
        runs.sort_by_key(|run| (run.start, run.token));
        let mut highest = runs[0];
        for run in runs {
            // An excused run may have been frozen between its claim and its start.
            if !run.excused && run.attempt.firing() != highest.attempt.firing() {
                fell(highest, run);
            }
            if run.token > highest.token {
                highest = run;
            }
        }
    }
}

pub(super) fn of_holds(holds: &[&Hold], found: &mut Findings) {
    for (first, again) in repeats(holds, |hold| hold.token) {
        found.add(Rule::Token, format!("{first} and {again} share a token"));
    }
    let mut holds = holds.to_vec();
    holds.sort_by_key(|hold| (hold.start, hold.token));
    let mut highest: Vec<&Hold> = Vec::with_capacity(holds.len());
    for hold in &holds {
        let before = highest.last().filter(|before| before.token > hold.token);
        highest.push(before.copied().unwrap_or(hold));
    }
    for hold in &holds {
        let granted_after = if hold.excused { hold.asked } else { hold.start };
        let earlier = holds.partition_point(|other| other.start < granted_after);
        if let Some(before) = highest[..earlier].last()
            && before.token > hold.token
        {
            let message = format!("{hold} has a lower token than the earlier {before}");
            found.add(Rule::Token, message);
        }
    }
}
