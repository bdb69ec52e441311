//! Every due time ran, or is on record with the reason.

use super::{At, Findings, Job, Recorded, Rule, State, grouped};

pub(super) fn check(job: &Job, recorded: &[&Recorded], found: &mut Findings) {
    for run in recorded {
        let needs_reason = run.state.is_final() && run.state != State::Succeeded;
        if needs_reason && run.reason.as_deref().is_none_or(str::is_empty) {
            found.add(Rule::Silent, format!("{run} gives no reason"));
        }
    }
    let firings = grouped(recorded.iter().copied(), |run| run.attempt.firing());
    let mut covered: Vec<Option<&Recorded>> = vec![None; job.dues.len()];
    for runs in firings.values() {
        whole(runs, found);
        if runs[0].attempt.request.is_none() {
            cover(job, runs[0], &mut covered, found);
        }
    }
    let places: Vec<usize> = (0..covered.len())
        .filter(|place| covered[*place].is_none())
        .collect();
    for gap in places.chunk_by(|a, b| a + 1 == *b) {
        let (first, last) = (At(job.dues[gap[0]]), At(job.dues[gap[gap.len() - 1]]));
        let (name, count) = (&job.name, gap.len());
        let message = format!("{name}: {count} due times, {first} to {last}, are not on record");
        found.add(Rule::Silent, message);
    }
}

/// A firing has all its shards, and each attempt but the first follows one that ended badly.
fn whole(runs: &[&Recorded], found: &mut Findings) {
    let find = |shard, number| {
        let mut runs = runs.iter();
        runs.find(|run| (run.attempt.shard, run.attempt.number) == (shard, number))
    };
    for shard in (0..runs[0].shards).filter(|shard| find(*shard, 1).is_none()) {
        let message = format!("shard {shard} beside {} is not on record", runs[0]);
        found.add(Rule::Silent, message);
    }
    for run in runs.iter().filter(|run| run.attempt.number > 1) {
        match find(run.attempt.shard, run.attempt.number - 1) {
            None => found.add(Rule::Silent, format!("{run} follows no attempt on record")),
            Some(before) if may_be_retried(before) => {}
            Some(before) => found.add(Rule::Once, format!("{run} repeats {before}")),
        }
    }
}

fn may_be_retried(run: &Recorded) -> bool {
    match run.state {
        State::Failed | State::TimedOut | State::Lost | State::Interrupted => true,
        // It says that it was retried as lost, before its outcome came.
        State::Succeeded => run
            .reason
            .as_deref()
            .is_some_and(|why| why.contains("given up as lost")),
        _ => false,
    }
}

fn cover<'a>(
    job: &Job,
    run: &'a Recorded,
    covered: &mut [Option<&'a Recorded>],
    found: &mut Findings,
) {
    let first = run.attempt.due;
    let (firings, last) = run.span.unwrap_or((1, first));
    let from = job.dues.partition_point(|due| *due < first);
    let to = job.dues.partition_point(|due| *due <= last).max(from);
    let is_known = job.dues.first().is_some_and(|due| *due <= first)
        && job.dues.last().is_some_and(|due| *due >= last);
    let dues = &job.dues[from..to];
    let ends = (dues.first(), dues.last());
    if is_known && (dues.len() as u64 != firings || ends != (Some(&first), Some(&last))) {
        let message = format!(
            "{run} does not fit the schedule's {} times there",
            dues.len()
        );
        found.add(Rule::Silent, message);
    }
    let others = covered[from..to].iter_mut().map(|by| by.replace(run));
    if let Some(other) = others.fold(None, Option::or) {
        let message = format!("a due time is on record twice: {other} and {run}");
        found.add(Rule::Once, message);
    }
}
