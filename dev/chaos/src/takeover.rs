//! How soon a lost node's work goes on elsewhere, against the promise of one lease and two polls.
//!
//! The promise assumes a store that answers and nodes that get a core. Each node's pulse
//! measures how far that was so, and the worst delay that it met sets the allowance.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tickonce_testkit::history::{History, Observed, State, Time};

use crate::journal::Pulses;
use crate::workload::{PROBE, Workload};

/// A takeover waits for about eight calls to the store in a row: two polls of up to three,
/// a read and a write. A pulse is two calls.
const PULSES: Time = 4;

/// From when a node could no longer renew its lease.
pub(crate) struct Absence {
    pub(crate) node: &'static str,
    pub(crate) began: Time,
    /// The nodes that were well.
    pub(crate) others: Vec<&'static str>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Takeover {
    began: Time,
    /// Until the last of its probes had started on another node.
    pub(crate) took: Time,
    promised: Time,
    /// `None` if the delays were enough to break contact with the store, which voids the promise.
    pub(crate) allowance: Option<Time>,
}

fn micros(duration: Duration) -> Time {
    duration.as_micros() as Time
}

impl Absence {
    /// `None` if the node was running no probe.
    pub(crate) fn takeover(
        &self,
        history: &History,
        pulses: &Pulses,
        workload: Workload,
    ) -> Option<Takeover> {
        // A node that was only cut off says afterwards that its run was interrupted.
        let lost = (history.recorded.iter())
            .filter(|run| matches!(run.state, State::Lost | State::Interrupted));
        let lost: HashSet<&str> = lost.map(|run| &*run.run).collect();
        let probes = (history.observed.iter()).filter(|run| run.attempt.job.starts_with(PROBE));
        let probes = Vec::from_iter(probes);
        let successor = |run: &Observed| {
            let later =
                |next: &&&Observed| next.attempt.job == run.attempt.job && next.token > run.token;
            probes.iter().filter(later).map(|next| next.start).min()
        };
        let its = (probes.iter()).filter(|run| {
            run.node == self.node && run.start < self.began && lost.contains(&*run.run)
        });
        let ended = its.filter_map(|run| successor(run)).max()?;
        // Or those runs were lost to an earlier fault.
        let took = Some(ended - self.began).filter(|took| *took > 0)?;

        let silence = |node: &&str| longest_silence(pulses.get(node)?, self.began, ended);
        let silences: Option<Vec<Time>> = self.others.iter().map(silence).collect();
        let silence = silences.and_then(|all| all.into_iter().max());
        let delay = silence.map(|silence| (silence - micros(workload.pulse())).max(0));
        let (lease, poll) = (micros(workload.lease), micros(workload.poll()));
        // One poll is half of the calls.
        let keeps_contact = |allowance: &Time| poll + allowance / 2 < lease / 3;
        Some(Takeover {
            began: self.began,
            took,
            promised: lease + 2 * poll,
            allowance: delay.map(|delay| PULSES * delay).filter(keeps_contact),
        })
    }
}

/// Between two pulses, from the last before `from` to the first after `to`, if both are there.
fn longest_silence(pulses: &[Time], from: Time, to: Time) -> Option<Time> {
    let first = pulses.partition_point(|at| *at <= from).checked_sub(1)?;
    let around = pulses.get(first..=pulses.partition_point(|at| *at < to))?;
    around.windows(2).map(|two| two[1] - two[0]).max()
}

impl Takeover {
    pub(crate) fn is_late(&self) -> bool {
        (self.allowance).is_some_and(|allowance| self.took > self.promised + allowance)
    }
}

impl fmt::Display for Takeover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times = [
            self.began,
            self.took,
            self.promised,
            self.allowance.unwrap_or(0),
        ];
        let [began, took, promised, allowance] = times.map(|time| time as f64 / 1e6);
        write!(f, "the takeover from {began:.3} took {took:.3} s; ")?;
        write!(
            f,
            "the promise is {promised:.3} s, and delays allow {allowance:.3} s more"
        )
    }
}

#[cfg(test)]
mod tests {
    use tickonce_testkit::history::{Attempt, Recorded};

    use super::*;
    use crate::setup::Setup;

    const MS: Time = 1000;

    /// Node a dies at 10 s, with a promise of 5 s. Node b's pulse is held up once.
    fn takeover(took: Time, delay: Time) -> Takeover {
        let workload = Workload {
            setup: Setup::Redis,
            load: 0,
            lease: Duration::from_secs(4),
            version: 0,
            has_workers: false,
        };
        let run = |node: &str, start: Time| Observed {
            run: node.into(),
            attempt: Attempt {
                job: PROBE.into(),
                ..Attempt::default()
            },
            node: node.into(),
            token: start as u64,
            start,
            ..Observed::default()
        };
        let history = History {
            observed: vec![run("a", 9000 * MS), run("b", 10_000 * MS + took)],
            recorded: vec![Recorded {
                run: "a".into(),
                state: State::Lost,
                ..Recorded::default()
            }],
            ..History::default()
        };
        let pulse = |n| n * micros(workload.pulse()) + delay * Time::from(n > 44);
        let absence = Absence {
            node: "a",
            began: 10_000 * MS,
            others: vec!["b"],
        };
        let pulses = [("b", Vec::from_iter((0..200).map(pulse)))].into();
        absence.takeover(&history, &pulses, workload).unwrap()
    }

    #[test]
    fn only_the_delay_that_was_measured_excuses_a_late_takeover() {
        assert!(!takeover(5000 * MS, 0).is_late());
        assert!(takeover(5001 * MS, 0).is_late());
        assert!(!takeover(5400 * MS, 100 * MS).is_late());
        assert!(takeover(5401 * MS, 100 * MS).is_late());
        assert_eq!(takeover(13_000 * MS, 500 * MS).allowance, None);
    }
}
