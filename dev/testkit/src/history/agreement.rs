//! The store's history tells the truth about what ran.

use std::collections::{HashMap, HashSet};

use super::{Findings, Observed, Recorded, Rule, State};

pub(super) fn check(observed: &[&Observed], recorded: &[&Recorded], found: &mut Findings) {
    let records: HashMap<&str, &Recorded> = recorded.iter().map(|run| (&*run.run, *run)).collect();
    let mut successes = HashSet::new();
    for run in observed {
        if run.succeeded == Some(true) {
            successes.insert(&*run.run);
        }
        let Some(record) = records.get(&*run.run) else {
            // One that was put back may have gone on under another id, in a renamed job.
            if !run.put_back {
                found.add(Rule::Agreement, format!("{run} is not on record"));
            }
            continue;
        };
        if run.put_back && record.attempt == run.attempt {
            continue;
        }
        let is_same = record.attempt == run.attempt
            && record.token == Some(run.token)
            && record.node.as_ref() == Some(&run.node);
        // A success can be lost or come too late, but it is never a failure.
        let is_possible = match record.state {
            State::Pending | State::Skipped => false,
            State::Failed => run.succeeded != Some(true),
            _ => true,
        };
        if !is_same || !is_possible {
            found.add(Rule::Agreement, format!("{run} is on record as {record}"));
        }
    }
    for record in recorded {
        if record.state == State::Succeeded && !successes.contains(&*record.run) {
            found.add(
                Rule::Agreement,
                format!("no handler succeeded for {record}"),
            );
        }
    }
}
