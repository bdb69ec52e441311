//! Every event and policy, through `step` alone. Times are seconds since the job was stored.

mod backlog;
mod edits;
mod firings;
mod format_1;
mod idempotence;
mod layout;
mod put_back;
mod runs;
mod verdicts;

use super::*;
use crate::Schedule;
use RunState::*;

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn at(second: u64) -> Timestamp {
    later(Timestamp::constant(1_800_000_000, 0), secs(second))
}

fn second_of(time: Timestamp) -> u64 {
    time.duration_since(at(0)).as_secs() as u64
}

fn every_ten() -> Job {
    Job::new("job", Schedule::every(secs(10)).initial_delay(secs(10))).handler("work")
}

fn once_at_ten() -> Job {
    Job::new("job", Schedule::at(at(10))).handler("work")
}

fn on_demand() -> Job {
    Job::new("job", Schedule::on_demand()).handler("work")
}

/// Far apart, since close numbers are the sessions of one worker.
fn session(node: u64) -> SessionId {
    SessionId::new(node << 32, Some(secs(10)))
}

/// One of nodes 1 and 2, with room for all.
fn claimant(node: u64) -> Claimant {
    Claimant {
        node: node.to_string().into(),
        session: session(node),
        workers: 1000,
        nodes: vec![session(1), session(2)],
        retention: secs(60),
        resumes: false,
        passes: Vec::new(),
    }
}

fn request(asked: Asked) -> Event {
    let retry = FiredBy::Retry {
        of: RunId::new("job", 0),
        by: None,
    };
    Event::Request(Request {
        fired_by: matches!(asked, Asked::Retry { .. }).then(|| retry.into()),
        id: 7,
        payload: None,
        parents: None,
        asked,
    })
}

fn failure() -> Outcome {
    Reason::Error { text: "no".into() }.into()
}

fn finish(run: &Entry, outcome: Outcome, second: u64) -> Event {
    Event::Finish(Ending {
        run: run.clone().into(),
        outcome,
        at: at(second),
        took: secs(1),
        output: None,
    })
}

/// A job's record, and all of its history.
struct Stored(Change);

impl std::ops::Deref for Stored {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.0.record
    }
}

impl Stored {
    fn new(job: Job) -> Self {
        job.validate().unwrap();
        Self(Change::to(Record::new(Spec::new(job), at(0))))
    }

    fn on(&mut self, second: u64, event: Event) -> &mut Self {
        step(&mut self.0, &event, at(second));
        self
    }

    /// Node 1 looks at the job at each of these times.
    fn due(&mut self, seconds: impl IntoIterator<Item = u64>) -> &mut Self {
        for second in seconds {
            self.on(second, Event::Due(claimant(1)));
        }
        self
    }

    /// The oldest run that is running.
    fn current(&self) -> Entry {
        self.running().next().unwrap().clone()
    }

    fn ends(&mut self, second: u64, outcome: impl Into<Outcome>) -> &mut Self {
        self.on(second, finish(&self.current(), outcome.into(), second))
    }

    /// In the order in which they were recorded.
    fn runs(&self) -> Vec<Entry> {
        let mut runs = Vec::from_iter(self.0.history.iter().map(|(run, _)| Entry::clone(run)));
        runs.sort_by_key(|run| run.sequence);
        runs
    }

    /// Each run's due time and state.
    fn history(&self) -> Vec<(u64, RunState)> {
        (self.runs().iter())
            .map(|run| (second_of(run.due), run.state()))
            .collect()
    }

    fn reason(&self, run: usize) -> Reason {
        self.runs()[run].reason().unwrap()
    }

    fn next(&self) -> Option<u64> {
        self.cursor().map(second_of)
    }

    /// Those that are open, with a node that has just come.
    fn all_troubles(&self, second: u64) -> Vec<Trouble> {
        let nodes = Attendance {
            held_until: None,
            is_in_maintenance: false,
            since: Some(at(second)),
            is_running: false,
            saturated: None,
            patience: secs(10),
        };
        self.troubles(&nodes, at(second))
    }

    fn open_troubles(&self, second: u64) -> Vec<TroubleKind> {
        let open = self.all_troubles(second).into_iter();
        open.filter(|one| one.ended().is_none())
            .map(|one| one.kind())
            .collect()
    }
}
