//! Everything is final, and free again, within the bound.

use std::collections::HashMap;

use super::{At, Findings, History, Hold, Job, Observed, Recorded, Rule, Time, Wait};

impl History {
    /// When the bound has first passed in unbroken calm since `from`, if that is before `until`.
    fn overdue(&self, from: Time, until: Time) -> Option<Time> {
        let calm = &self.calm[self.calm.partition_point(|calm| calm.end <= from)..];
        let calm = calm.iter().take_while(|calm| calm.start < until);
        let mut ends = calm.map(|calm| (calm.start.max(from) + self.bound, calm.end));
        let (deadline, _) = ends.find(|(deadline, end)| deadline <= end)?;
        (deadline < until).then_some(deadline)
    }
}

pub(super) fn of_runs(
    history: &History,
    job: &Job,
    observed: &[&Observed],
    recorded: &[&Recorded],
    found: &mut Findings,
) {
    let latest: HashMap<&str, &Observed> = observed.iter().map(|run| (&*run.run, *run)).collect();
    let first: HashMap<&str, Time> = (observed.iter().rev())
        .map(|run| (&*run.run, run.start))
        .collect();
    for run in recorded {
        if !run.state.is_final() && !history.unfinished {
            found.add(Rule::Bound, format!("{run} never became final"));
            continue;
        }
        // A run that has been put back may wait for as long as any other.
        let seen = (latest.get(&*run.run)).filter(|seen| !seen.put_back || run.started.is_some());
        if let Some(alive) = seen.map(|seen| seen.end).max(run.started)
            && let Some(deadline) = history.overdue(alive, run.finished.unwrap_or(Time::MAX))
        {
            let (alive, deadline) = (At(alive), At(deadline));
            let message = format!("{run} was last alive at {alive}, and not final by {deadline}");
            found.add(Rule::Bound, message);
        }
        // The record of a run that was put back has only its last start.
        let signs = [first.get(&*run.run).copied(), run.started, run.finished];
        let taken = signs.into_iter().flatten().min().unwrap_or(Time::MAX);
        if job.prompt
            && (run.attempt.number, run.attempt.request) == (1, None)
            && let Some(deadline) = history.overdue(run.attempt.due, taken)
        {
            let message = format!("{run} was neither started nor skipped by {}", At(deadline));
            found.add(Rule::Bound, message);
        }
    }
}

/// Nobody waits for longer than the bound for a lock that nobody has.
pub(super) fn of_waits(history: &History, waits: &[&Wait], holds: &[&Hold], found: &mut Findings) {
    let mut holds = holds.to_vec();
    holds.sort_by_key(|hold| hold.start);
    let (mut idle, mut from) = (Vec::new(), Time::MIN);
    for hold in holds {
        if hold.start > from {
            idle.push(from..hold.start);
        }
        from = from.max(hold.end);
    }
    idle.push(from..Time::MAX);

    for wait in waits {
        let idle = &idle[idle.partition_point(|idle| idle.end <= wait.start)..];
        for idle in idle.iter().take_while(|idle| idle.start < wait.end) {
            let (from, until) = (idle.start.max(wait.start), idle.end.min(wait.end));
            if history.overdue(from, until).is_some() {
                let (lock, waiter, from, until) = (&wait.lock, &wait.waiter, At(from), At(until));
                let message = format!("{waiter} waited from {from} to {until}; nobody had {lock}");
                found.add(Rule::Bound, message);
            }
        }
    }
}
