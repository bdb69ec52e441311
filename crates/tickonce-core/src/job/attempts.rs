//! How a whole firing stands, judged from its runs.

use std::collections::BTreeMap;

use super::{Reason, Run, RunState};

/// All the runs of one firing: its attempts and its shards.
#[derive(Clone, Debug, PartialEq)]
pub struct Firing(Vec<Run>);

impl Firing {
    #[doc(hidden)]
    pub fn new(mut runs: Vec<Run>) -> Self {
        runs.sort_by_key(Run::id);
        runs.dedup_by_key(|run| run.id());
        Self(runs)
    }

    /// Oldest first.
    pub fn runs(&self) -> &[Run] {
        &self.0
    }

    /// Once it is over, the run that decides it: the last attempt at a shard that did not succeed, or else a success.
    pub fn outcome(&self) -> Option<&Run> {
        let mut last_attempts = BTreeMap::new();
        for run in self
            .0
            .iter()
            .filter(|run| run.why() != Some(Reason::RetryNotNeeded))
        {
            last_attempts.insert(run.shard(), run);
        }
        let goes_on =
            |run: &&Run| !run.state().is_final() || matches!(run.why(), Some(Reason::Moved { .. }));
        if last_attempts.values().any(goes_on) {
            return None;
        }
        last_attempts
            .into_values()
            .min_by_key(|run| match run.state() {
                RunState::Succeeded => 1,
                // A node that left before its turn had nothing to do.
                RunState::Skipped if run.why() == Some(Reason::NodeLeft) && run.attempt() == 1 => 2,
                _ => 0,
            })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Each run is its shard, and its state or reason.
    fn outcome(runs: &[(u32, &str)]) -> Option<usize> {
        let phase = |word: &str| -> Value {
            let ended = |state, reason: Value| json!({ "ended": { "as": state, "reason": reason, "at": 1 } });
            match word {
                "pending" => json!({ "pending": {} }),
                "moved" => ended("cancelled", json!({ "code": word, "job": "new" })),
                "node_left" | "retry_not_needed" => ended("skipped", json!({ "code": word })),
                state => ended(state, Value::Null),
            }
        };
        let run = |(at, (shard, word)): (usize, &(u32, &str))| {
            let entry = json!({ "sequence": at, "due": 0, "shard": [shard, 2], "is": phase(word) });
            Run::new("job".into(), serde_json::from_value(entry).unwrap())
        };
        let firing = Firing::new(runs.iter().enumerate().map(run).collect());
        firing.outcome().map(|run| run.entry.sequence as usize)
    }

    #[test]
    fn the_last_attempt_of_each_shard_counts_and_the_worst_decides() {
        assert_eq!(outcome(&[(0, "failed"), (0, "pending")]), None);
        assert_eq!(outcome(&[(0, "failed"), (0, "succeeded")]), Some(1));
        assert_eq!(outcome(&[(0, "succeeded"), (1, "failed")]), Some(1));
        assert_eq!(outcome(&[(0, "failed"), (1, "pending")]), None);
        assert_eq!(outcome(&[(0, "node_left"), (1, "succeeded")]), Some(1));
        assert_eq!(
            outcome(&[(0, "succeeded"), (0, "retry_not_needed")]),
            Some(0)
        );
        assert_eq!(outcome(&[(0, "moved")]), None);
        assert_eq!(outcome(&[(0, "moved"), (0, "succeeded")]), Some(1));
    }
}
