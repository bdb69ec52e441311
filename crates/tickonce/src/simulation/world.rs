//! All that one trial knows. It belongs to the thread, as the runtime does.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::ops::Range;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tickonce_testkit::history::{Rule, Time, Violation};
use tokio::time::Instant;

use super::Trial;
use super::books::Books;
use super::calls::Calls;
use super::cast::{Cast, Trouble};
use super::link::Weather;
use super::process::Process;
use super::tasks::Tasks;
use super::work::Seen;
use crate::Client;
use crate::store::faulty::Server;

/// How often each thing happened.
pub(super) type Tally = BTreeMap<&'static str, u64>;

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

pub(super) struct World {
    origin: Instant,
    /// The store's clock at the origin.
    pub(super) start: Timestamp,
    pub(super) server: Server,
    /// An operator's, on a link that never fails.
    pub(super) client: Client,
    pub(super) cast: Cast,

    pub(super) processes: Vec<Process>,
    /// Whose task is being polled.
    pub(super) current: Option<usize>,
    /// The time of the latest call to the store, and how many there have been at that time.
    pub(super) last_calls: (Time, u32),
    pub(super) weather: Vec<Weather>,
    /// When the store's clock stepped, and by how much.
    pub(super) steps: Vec<(Time, SignedDuration)>,

    pub(super) disturbances: Vec<Range<Time>>,
    /// Since when no node has been at work.
    deserted: Option<Time>,
    /// The faults are over, and work takes no time.
    pub(super) settling: bool,

    pub(super) books: Books,
    pub(super) seen: Seen,
    pub(super) calls: Calls,
    pub(super) tasks: Tasks,
    pub(super) violations: Vec<Violation>,
    pub(super) tally: Tally,
    pub(super) trace: Option<String>,
}

pub(super) fn if_any<T>(visit: impl FnOnce(&mut World) -> T) -> Option<T> {
    let visit = |world: &RefCell<Option<World>>| world.borrow_mut().as_mut().map(visit);
    WORLD.try_with(visit).ok()?
}

pub(super) fn with<T>(visit: impl FnOnce(&mut World) -> T) -> T {
    if_any(visit).expect("no trial is under way")
}

pub(super) fn micros(duration: Duration) -> Time {
    duration.as_micros() as Time
}

impl World {
    pub(super) fn begin(trial: Trial) {
        let start = 1_900_000_000_000_000 + fastrand::i64(0..10_000_000);
        let start = Timestamp::from_microsecond(start).unwrap();
        let (mut server, cast) = (Server::at(start), Cast::random(start, trial.only));
        if cast.announces {
            server.allow_announcements();
        }
        let mut world = Self {
            origin: Instant::now(),
            start,
            client: Client::new(server.connect().0),
            server,
            cast,
            processes: Vec::new(),
            current: None,
            last_calls: (0, 0),
            weather: Vec::new(),
            steps: Vec::new(),

            disturbances: Vec::new(),
            deserted: Some(0),
            settling: false,
            books: Books::default(),
            seen: Seen::default(),
            calls: Calls::default(),
            tasks: Tasks::default(),
            violations: Vec::new(),
            tally: Tally::new(),
            trace: None,
        };
        world.trace = (trial.traced).then(|| format!("at {start}: {}\n", world.cast));
        WORLD.set(Some(world));
    }

    pub(super) fn end() {
        drop(WORLD.take());
    }

    /// Takes out what must be dropped while the world is still there.
    pub(super) fn handles(&mut self) -> Vec<Box<dyn Any>> {
        let node = |process: &mut Process| Box::new(process.node.take()) as _;
        self.processes.iter_mut().map(node).collect()
    }

    pub(super) fn now(&self) -> Time {
        micros(self.origin.elapsed())
    }

    /// A time of the store's, as if its clock had never stepped.
    pub(super) fn time_of(&self, time: Timestamp) -> Time {
        time.as_microsecond() - self.start.as_microsecond()
    }

    /// No node can have taken the store's clock for later than this, even if it has missed every step back.
    pub(super) fn furthest(&self) -> Timestamp {
        let back = self
            .steps
            .iter()
            .map(|step| step.1.min(SignedDuration::ZERO));
        self.server.now() - back.sum::<SignedDuration>()
    }

    pub(super) fn step_clock(&mut self, by: SignedDuration) {
        self.steps.push((self.now(), by));
        self.server.step_clock(by);
    }

    pub(super) fn count(&mut self, what: &'static str) {
        self.count_many(what, 1);
    }

    pub(super) fn count_many(&mut self, what: &'static str, times: u64) {
        if times > 0 {
            *self.tally.entry(what).or_default() += times;
        }
    }

    pub(super) fn note(&mut self, line: fmt::Arguments<'_>) {
        if self.trace.is_none() {
            return;
        }
        let seconds = self.now() as f64 / 1e6;
        let who = self.current.map_or("", |id| &self.processes[id].name);
        let trace = self.trace.get_or_insert_default();
        writeln!(trace, "{seconds:8.3} {who:5} {line}").unwrap();
    }

    /// Counts and notes.
    pub(super) fn event(&mut self, what: &'static str, detail: fmt::Arguments<'_>) {
        self.count(what);
        self.note(format_args!("{what}: {detail}"));
    }

    pub(super) fn violate(&mut self, rule: Rule, message: String) {
        self.note(format_args!("VIOLATION {message}"));
        self.violations.push(Violation { rule, message });
    }

    /// No bound applies for this long.
    pub(super) fn disturb(&mut self, length: Duration) {
        let now = self.now();
        self.disturbances.push(now..now + micros(length));
    }

    /// How much longer a lock that nobody renews may last, after the steps back so far. They add up.
    pub(super) fn set_back(&self) -> Duration {
        let back = self.steps.iter().filter(|(_, by)| by.is_negative());
        let until = back.fold(0, |until: Time, (at, by)| {
            until.max(*at) + micros(by.unsigned_abs())
        });
        Duration::from_micros((until - self.now()).max(0) as u64)
    }

    /// A node comes or goes. Nothing is promised while there is none.
    pub(super) fn set_working(&mut self, id: usize, working: bool) {
        self.processes[id].working = working;
        // A worker's silence takes some time to notice, and so does that of its node.
        self.disturb(if self.cast.has(Trouble::Workers) {
            self.cast.lease
        } else {
            Duration::ZERO
        });
        let now = self.now();
        if !self
            .processes
            .iter()
            .any(|process| process.working && process.worker.is_none())
        {
            self.deserted.get_or_insert(now);
        } else if let Some(since) = self.deserted.take() {
            self.disturbances.push(since..now);
        }
    }

    /// The stretches between the disturbances.
    pub(super) fn calm(&self) -> Vec<Range<Time>> {
        let mut disturbances = self.disturbances.clone();
        disturbances.push(self.deserted.unwrap_or(self.now())..Time::MAX);
        disturbances.sort_by_key(|disturbance| disturbance.start);
        let (mut calm, mut from) = (Vec::new(), 0);
        for disturbance in disturbances {
            calm.extend((from < disturbance.start).then_some(from..disturbance.start));
            from = from.max(disturbance.end);
        }
        calm
    }
}
