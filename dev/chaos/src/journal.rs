//! What runs and lock holders see for themselves: a file of lines for each process.
//!
//! Each line is one write, so a process that is killed loses nothing it has said.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tickonce::alert::{Notice, Status};
use tickonce::lock::Held;
use tickonce::{AddedTask, RunContext, Timestamp};
use tickonce_testkit::history::{Attempt, Hold, Observed, Time};

use crate::duty::{CAUGHT_UP, Family, Told, UNNAMED};
use crate::workload::subject;

/// What the checker calls a job, or a task, which it takes for a job of its own.
pub(crate) fn name_of(job: &str, task: Option<&str>) -> String {
    task.map_or_else(|| subject(job).into(), |key| format!("{job}/{key}"))
}

/// The machine's monotonic clock, which faketime leaves alone, set once to the true time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Clock(Time);

impl Clock {
    pub(crate) fn set() -> Self {
        Self(Self(0).skew())
    }

    pub(crate) fn now(self) -> Time {
        let now = clock_gettime(ClockId::Monotonic);
        self.0 + now.tv_sec * 1_000_000 + now.tv_nsec / 1000
    }

    /// How far this process's wall clock is ahead.
    fn skew(self) -> Time {
        loop {
            let (before, wall) = (self.now(), Timestamp::now().as_microsecond());
            if self.now() - before < 1000 {
                return wall - before;
            }
        }
    }
}

/// A node's side. It writes to standard output.
pub(crate) struct Journal {
    pub(crate) clock: Clock,
    entries: AtomicU64,
}

/// A run or a hold that is going on.
pub(crate) struct Entry<'a> {
    journal: &'a Journal,
    id: u64,
    lease: &'a Held,
}

fn say(line: impl Display) {
    let written = std::io::stdout().write_all(format!("{line}\n").as_bytes());
    written.expect("cannot write the journal");
}

impl Journal {
    pub(crate) fn new(clock: Clock) -> Self {
        let entries = AtomicU64::new(0);
        Self { clock, entries }
    }

    pub(crate) fn up(&self) {
        say(format_args!("up {}", self.clock.skew()));
    }

    /// Says that the store has just taken a write.
    pub(crate) fn pulse(&self) {
        say(format_args!("pulse {}", self.clock.now()));
    }

    pub(crate) fn added(&self, task: &AddedTask) {
        say(format_args!(
            "added {}",
            name_of(task.handler(), Some(task.key()))
        ));
    }

    pub(crate) fn added_all(&self) {
        say("added-all");
    }

    pub(crate) fn told(&self, notice: &Notice) {
        if notice.more() > 0 {
            for family in [Family::Failed, Family::Missed] {
                let now = self.clock.now();
                say(format_args!("told {now} {UNNAMED} {family:?} - true true"));
            }
        }
        for event in notice.events() {
            if let Some((about, family)) = event
                .job()
                .or(event.handler())
                .zip(Family::of(event.kind()))
            {
                let is_undone = event.run().is_some_and(|run| run.entry.catching_up);
                let mark = if is_undone { CAUGHT_UP } else { "" };
                let status = event.status();
                let run = event.run().map_or("-".into(), |run| run.id().to_string());
                let (is_news, is_open) = (
                    status != Status::Cleared,
                    matches!(status, Status::Open | Status::Reminder),
                );
                say(format_args!(
                    "told {} {about}{mark} {family:?} {run} {is_news} {is_open}",
                    self.clock.now()
                ));
            }
        }
    }

    fn entry<'a>(&'a self, lease: &'a Held) -> Entry<'a> {
        Entry {
            journal: self,
            id: self.entries.fetch_add(1, Relaxed),
            lease,
        }
    }

    pub(crate) fn run<'a>(&'a self, cx: &'a RunContext) -> Entry<'a> {
        let entry = self.entry(cx.held().expect("no job carries on"));
        let (now, in_time) = entry.look();
        let (id, job, due) = (
            entry.id,
            name_of(cx.job(), cx.task()),
            cx.due().as_microsecond(),
        );
        let (shard, attempt, run, token) = (cx.shard(), cx.attempt(), cx.run_id(), cx.token());
        say(format_args!(
            "run {id} {now} {in_time} {token} {job} {due} {shard} {attempt} {run}"
        ));
        entry
    }

    pub(crate) fn hold<'a>(&'a self, lock: &str, asked: Time, lease: &'a Held) -> Entry<'a> {
        let entry = self.entry(lease);
        entry.holds(lock, asked, lease.token());
        entry
    }
}

impl Entry<'_> {
    /// The time, and whether the library still vouched for the lease after it
    /// was read. In that order a freeze between the two claims nothing false.
    fn look(&self) -> (Time, bool) {
        let now = self.journal.clock.now();
        (now, !self.lease.expires_in().is_zero())
    }

    pub(crate) fn holds(&self, lock: &str, asked: Time, token: u64) {
        let (id, (now, in_time)) = (self.id, self.look());
        say(format_args!(
            "hold {id} {now} {in_time} {token} {lock} {asked}"
        ));
    }

    /// Says that it is still at work, unless its time is up.
    pub(crate) fn goes_on(&self) -> bool {
        let (now, in_time) = self.look();
        if in_time {
            say(format_args!("on {} {now}", self.id));
        }
        in_time
    }

    pub(crate) fn returns(&self, succeeded: bool) {
        say(format_args!("end {} {succeeded}", self.id));
    }
}

/// Each node's, in order.
pub(crate) type Pulses = HashMap<&'static str, Vec<Time>>;

/// All that the nodes have said so far.
#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) runs: Vec<Observed>,
    pub(crate) holds: Vec<Hold>,
    pub(crate) pulses: Pulses,
    /// The tasks that the store has acknowledged.
    pub(crate) added: Vec<String>,
    pub(crate) told: Vec<Told>,
    /// When each job or lock was last at work.
    alive: HashMap<String, Time>,
}

impl Seen {
    pub(crate) fn was_alive(&self, name: &str, since: Time) -> bool {
        self.alive.get(name).is_some_and(|at| *at > since)
    }

    fn note(&mut self, name: &str, now: Time) {
        let alive = self.alive.entry(name.into()).or_default();
        *alive = now.max(*alive);
    }
}

/// A round's side.
pub(crate) struct Reader {
    node: &'static str,
    file: BufReader<File>,
    line: String,
    /// Each entry's place in [`Seen`].
    runs: HashMap<u64, usize>,
    holds: HashMap<u64, usize>,
    /// How far the process's clock is ahead, once its scheduler has started.
    pub(crate) skew: Option<Time>,
    pub(crate) has_added_all: bool,
}

struct Words<'a>(std::str::SplitAsciiWhitespace<'a>);

impl Words<'_> {
    fn next<T: FromStr>(&mut self) -> T {
        let word = self.0.next().and_then(|word| word.parse().ok());
        word.expect("a line of the journal is damaged")
    }
}

impl Reader {
    pub(crate) fn open(node: &'static str, path: &Path) -> Self {
        Self {
            node,
            file: BufReader::new(File::open(path).expect("cannot read the journal")),
            line: String::new(),
            runs: HashMap::new(),
            holds: HashMap::new(),
            skew: None,
            has_added_all: false,
        }
    }

    pub(crate) fn catch_up(&mut self, seen: &mut Seen) {
        loop {
            let read = self.file.read_line(&mut self.line);
            read.expect("cannot read the journal");
            if !self.line.ends_with('\n') {
                return;
            }
            let line = std::mem::take(&mut self.line);
            self.take_in(Words(line.split_ascii_whitespace()), seen);
        }
    }

    fn take_in(&mut self, mut words: Words, seen: &mut Seen) {
        let kind: String = words.next();
        match &*kind {
            "up" => self.skew = Some(words.next()),
            "pulse" => seen.pulses.entry(self.node).or_default().push(words.next()),
            "added" => seen.added.push(words.next()),
            "added-all" => self.has_added_all = true,
            "told" => seen.told.push(Told {
                at: words.next(),
                about: words.next(),
                family: words.next(),
                run: words.next(),
                is_news: words.next(),
                is_open: words.next(),
            }),
            _ => self.take_in_entry(&kind, words, seen),
        }
    }

    fn take_in_entry(&mut self, kind: &str, mut words: Words, seen: &mut Seen) {
        let id: u64 = words.next();
        let (run, hold) = (self.runs.get(&id).copied(), self.holds.get(&id).copied());
        if kind == "end" {
            seen.runs[run.expect("only a run returns")].succeeded = Some(words.next());
            return;
        }
        let now: Time = words.next();
        match kind {
            "run" => {
                let (excused, token) = (!words.next::<bool>(), words.next());
                let attempt = Attempt {
                    job: words.next(),
                    request: None,
                    due: words.next(),
                    shard: words.next(),
                    number: words.next(),
                };
                // A task shows that its handler is at work.
                seen.note(attempt.job.split('/').next().unwrap_or_default(), now);
                self.runs.insert(id, seen.runs.len());
                seen.runs.push(Observed {
                    run: words.next(),
                    attempt,
                    node: self.node.into(),
                    token,
                    start: now,
                    end: now,
                    excused,
                    ..Observed::default()
                });
            }
            "hold" => {
                self.holds.insert(id, seen.holds.len());
                seen.holds.push(Hold {
                    excused: !words.next::<bool>(),
                    token: words.next(),
                    lock: words.next(),
                    asked: words.next(),
                    holder: self.node.into(),
                    start: now,
                    end: now,
                });
            }
            "on" => {
                if let Some(run) = run {
                    seen.runs[run].end = now;
                    seen.note(&seen.runs[run].attempt.job.clone(), now);
                }
                if let Some(hold) = hold {
                    seen.holds[hold].end = now;
                    seen.note(&seen.holds[hold].lock.clone(), now);
                }
            }
            _ => panic!("a line of the journal starts with {kind:?}"),
        }
    }
}
