//! One round: a fresh store, nodes and workers, a seeded series of faults, and a verdict.

use std::fs::File;
use std::io::{Read, Write};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tickonce_testkit::Port;
use tickonce_testkit::history::Time;

use crate::fault::Fault;
use crate::journal::{Clock, Seen};
use crate::process::Node;
use crate::setup::Setup;
use crate::site::Site;
use crate::takeover::Absence;
use crate::tally::Tally;
use crate::workload::{NODES, WORKERS, Workload};
use crate::{judge, node};

/// How long anything may take, on however starved a machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);
pub(crate) const POLL: Duration = Duration::from_millis(200);
const SECOND: Time = 1_000_000;

#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    pub(crate) setup: Setup,
    pub(crate) seed: u64,
    pub(crate) faults: Vec<Fault>,
    /// How long after its start it may still begin a fault.
    pub(crate) lasts: Duration,
    /// Whether a second node may be dead or frozen during a fault.
    pub(crate) doubles: bool,
    /// Linux can share the cores out by session, and each PostgreSQL backend is one.
    /// Busy rounds that have one session between them are starved.
    pub(crate) own_session: bool,
    pub(crate) load: u32,
    pub(crate) has_workers: bool,
    pub(crate) lease: Duration,
    pub(crate) folder: PathBuf,
}

pub(crate) struct Round {
    /// The nodes, and then the workers. They come before the site, so that they are dropped before it.
    pub(crate) nodes: Vec<Node>,
    pub(crate) site: Site,
    pub(crate) workload: Workload,
    pub(crate) clock: Clock,
    pub(crate) random: fastrand::Rng,
    pub(crate) seen: Seen,
    pub(crate) tally: Tally,
    /// The nodes that cannot work just now.
    pub(crate) unwell: Vec<&'static str>,
    /// The stretches between faults.
    pub(crate) calm: Vec<Range<Time>>,
    pub(crate) absences: Vec<Absence>,
    /// When the schedules were ended.
    pub(crate) ended: Option<Time>,
    pub(crate) folder: PathBuf,
    _ports: [Port; NODES.len()],
    opened: Instant,
    diary: File,
}

/// Prints the tally as JSON. It breaks off if a fault has no effect or work does not go on.
pub(crate) fn main(orders: &Orders) {
    std::thread::spawn(|| {
        // The conductor has gone. The nodes and the servers follow by themselves.
        let _ = std::io::stdin().read(&mut [0]);
        std::process::exit(1);
    });
    if orders.own_session {
        rustix::process::setsid().expect("cannot start a session");
    }
    let mut round = Round::open(orders);
    let played = catch_unwind(AssertUnwindSafe(|| round.play_all(orders)));
    round.tally.broke_off = played.is_err();
    let tally = judge::conclude(round);
    println!("{}", serde_json::to_string(&tally).expect("plain data"));
}

impl Round {
    fn open(orders: &Orders) -> Self {
        let opened = Instant::now();
        let (site, clock) = (Site::start(orders.setup, &orders.folder), Clock::set());
        let workload = Workload {
            setup: orders.setup,
            load: orders.load,
            lease: orders.lease,
            version: 0,
            has_workers: orders.has_workers,
        };
        let is_piped = matches!(&site, Site::Sqlite(disk) if !disk.is_mounted);
        let ports = NODES.map(|_| Port::reserve());
        let token = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(32));
        let node = |name: &'static str, (url, proxies)| {
            let its = node::Orders {
                name: name.into(),
                url,
                workload,
                clock,
                folder: orders.folder.clone(),
                ports: NODES
                    .iter()
                    .zip(&ports)
                    .map(|(name, port)| ((*name).into(), port.number))
                    .collect(),
                token: token.clone(),
            };
            Node::new(name, proxies, its, is_piped)
        };
        let mut nodes = Vec::from(NODES.map(|name| node(name, site.route())));
        if orders.has_workers {
            nodes.extend(WORKERS.map(|name| node(name, Default::default())));
        }
        Self {
            nodes,
            folder: orders.folder.clone(),
            _ports: ports,
            site,
            workload,
            clock,
            random: fastrand::Rng::with_seed(orders.seed),
            seen: Seen::default(),
            tally: Tally::default(),
            unwell: Vec::new(),
            calm: Vec::new(),
            absences: Vec::new(),
            ended: None,
            opened,
            diary: File::create(orders.folder.join("faults.log")).expect("cannot make a file"),
        }
    }

    fn play_all(&mut self, orders: &Orders) {
        (0..self.nodes.len()).for_each(|node| self.start(node, 0));
        self.recover();
        let mut faults = orders.faults.clone();
        self.random.shuffle(&mut faults);
        for fault in faults {
            self.play(fault, orders.doubles);
            self.recover();
            if self.opened.elapsed() > orders.lasts {
                break;
            }
        }
        judge::finish(self);
    }

    fn play(&mut self, fault: Fault, doubles: bool) {
        // Or every fault would begin at the same point of the work's rhythm.
        sleep(Duration::from_millis(self.random.u64(..1000)));
        if let Some(calm) = self.calm.last_mut() {
            calm.end = self.clock.now();
        }
        let (victim, long) = (self.random.usize(..NODES.len()), self.random.u8(..3) > 0);
        if Fault::OF_WORKERS.contains(&fault) {
            return self.inflict(fault, NODES.len() + victim % WORKERS.len(), long);
        }
        let can_double = fault != Fault::Deploy && !matches!(self.site, Site::Sqlite(_));
        if !(doubles && can_double && self.random.u8(..4) == 0) {
            return self.inflict(fault, victim, long);
        }
        let second = [Fault::Kill, Fault::Freeze][self.random.usize(..2)];
        let other = (victim + 1) % NODES.len();
        self.begin(second, other);
        self.without(second, other, |round| round.inflict(fault, victim, long));
    }

    pub(crate) fn begin(&mut self, fault: Fault, victim: usize) {
        *self.tally.faults.entry(fault).or_default() += 1;
        self.note(&format!("{fault:?}, node {}", self.nodes[victim].name));
    }

    pub(crate) fn note(&mut self, what: &str) {
        let now = self.clock.now();
        let written = writeln!(self.diary, "{}.{:06} {what}", now / SECOND, now % SECOND);
        written.expect("cannot write a file");
    }

    fn recover(&mut self) {
        self.note("healed");
        let healed = self.clock.now();
        self.calm.push(healed..Time::MAX);
        self.wait_for_work("work to go on", healed);
        self.note("all work goes on");
    }

    /// Starts a node whose clock is `skew` seconds ahead, and waits until it says that it is.
    pub(crate) fn start(&mut self, node: usize, skew: i64) {
        self.nodes[node].start(skew);
        self.wait("a node to start", |round| {
            round.nodes[node].skew().is_some()
        });
        let found = self.nodes[node].skew().unwrap_or_default();
        let is_right = (found - skew * SECOND).abs() < SECOND;
        assert!(is_right, "a clock is {found} µs ahead, not {skew} s");
    }

    /// Waits until every job has run, and every lock has been held, later than `since`.
    pub(crate) fn wait_for_work(&mut self, what: &str, since: Time) {
        let mut idle = self.workload.watched(|node| !self.unwell.contains(&node));
        let is_done = self.holds_in_time(|round| {
            idle.retain(|name| !round.seen.was_alive(name, since));
            idle.is_empty()
        });
        assert!(is_done, "gave up waiting for {what}; idle: {idle:?}");
    }

    pub(crate) fn wait(&mut self, what: &str, condition: impl FnMut(&Self) -> bool) {
        assert!(self.holds_in_time(condition), "gave up waiting for {what}");
    }

    pub(crate) fn holds_in_time(&mut self, mut condition: impl FnMut(&Self) -> bool) -> bool {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            (self.nodes.iter_mut()).for_each(|node| node.catch_up(&mut self.seen));
            if condition(self) {
                return true;
            }
            sleep(POLL);
        }
        false
    }
}
