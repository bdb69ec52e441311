//! Plays rounds on the stores side by side, and judges their sum.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use clap::ValueEnum;

use crate::disk;
use crate::fault::Fault;
use crate::round::Orders;
use crate::setup::Setup;
use crate::tally::{self, Tally};

/// A long run's rounds have at least this many faults, while there is time. A new server is costly.
const ROUND_FAULTS: usize = 48;
/// With less time left than this, a round would hardly get past starting its servers.
const SHORTEST_ROUND: Duration = Duration::from_secs(30);
/// How many firings a long run schedules for each that it needs, since faults cost some.
const SURPLUS: f64 = 1.5;
/// Fewer takeovers say nothing about the typical one.
const FEW: usize = 5;
/// In seconds. With a shorter one two cores are overloaded, and a longer one gives too few faults.
const LONG_LEASE: u64 = 4;
const LOSSES: usize = 10;
/// How many stores a core carries at once, in a long run and in a short one. With more, MySQL and the workers starve.
const STORES_PER_CORE: (usize, usize) = (2, 3);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    /// Each fault once on each store
    Short,
    /// Over 500 faults and a million firings
    Long,
    /// Make stores lose writes, with and without the setting that prevents it
    Losses,
}

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    #[arg(default_value = "short")]
    mode: Mode,
    /// Only these stores
    #[arg(long, value_delimiter = ',')]
    store: Vec<Setup>,
    /// Decides the faults' order, victims and lengths [default: any]
    #[arg(long)]
    seed: Option<u64>,
    /// How many firings a long run needs
    #[arg(long, default_value_t = 1_000_000)]
    firings: u64,
    /// How many faults a long run needs
    #[arg(long, default_value_t = 500)]
    faults: u64,
    /// The nodes' lease in seconds, which sets the pace [default: 4 in a long run; else 3, or more on a busy machine]
    #[arg(long, value_parser = clap::value_parser!(u64).range(2..=20))]
    lease: Option<u64>,
    /// For how long a long run begins faults. The load is set to give the firings in that time
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=1440))]
    minutes: u64,
    /// Where a round that fails leaves its files [default: chaos/ beside this program]
    #[arg(long)]
    logs: Option<PathBuf>,
}

struct Conductor<'a> {
    args: &'a Args,
    program: PathBuf,
    seed: u64,
    lease: u64,
    /// How many firings each store that holds jobs has in a second, beside the usual.
    load: u32,
    failures: Mutex<Vec<String>>,
}

pub(crate) fn main(args: &Args) -> ExitCode {
    let is_wanted = |setup: &Setup| match args.mode {
        _ if !args.store.is_empty() => args.store.contains(setup),
        // The one that loses writes shows that the nodes notice.
        Mode::Short => !setup.is_lossy() || *setup == Setup::RedisSnapshots,
        Mode::Long => !setup.is_lossy(),
        Mode::Losses => setup.loss().is_some(),
    };
    let setups = Vec::from_iter(Setup::value_variants().iter().copied().filter(is_wanted));
    let groups = match args.mode {
        Mode::Long => setups.len().div_ceil(STORES_PER_CORE.0 * cores()),
        _ => setups.len().div_ceil(STORES_PER_CORE.1 * cores()),
    };
    let time = Duration::from_secs(60 * args.minutes) / groups as u32;
    let stores = setups.iter().filter(|setup| setup.holds_jobs()).count();
    let conductor = &Conductor {
        args,
        program: std::env::current_exe().expect("where is this program?"),
        seed: args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000_000)),
        lease: args.lease.unwrap_or_else(|| match args.mode {
            Mode::Long => LONG_LEASE,
            _ => lease_for_machine(),
        }),

        load: (SURPLUS * args.firings as f64 / time.as_secs_f64() / stores.max(1) as f64) as u32,
        failures: Mutex::default(),
    };
    eprintln!("--seed {} --lease {}", conductor.seed, conductor.lease);
    let mut tallies: Vec<(Setup, Tally)> = Vec::new();
    for group in 0..groups {
        let deadline = Instant::now() + time;
        std::thread::scope(|scope| {
            let play = |&setup| scope.spawn(move || (setup, conductor.play(setup, deadline)));
            let threads = Vec::from_iter(setups.iter().skip(group).step_by(groups).map(play));
            tallies.extend(threads.into_iter().map(|thread| thread.join().unwrap()));
        });
    }
    tallies.sort_by_key(|(setup, _)| *setup as u8);
    let all = tally::print(tallies);
    shortfalls(args, &all).for_each(|why| conductor.fail(why));
    let failures = conductor.failures.lock().unwrap();
    // Again, where the end of a long log shows them.
    failures.iter().for_each(|why| eprintln!("FAILED: {why}"));
    ExitCode::from(u8::from(!failures.is_empty()))
}

/// A stall can fall between two pulses, unmeasured. So a run that shares its machine
/// with other tests fails only if the typical takeover is late.
fn shortfalls(args: &Args, all: &Tally) -> impl Iterator<Item = &'static str> {
    let is_long = args.mode == Mode::Long;
    let (judged, late) = (
        all.judged().count(),
        all.judged().filter(|one| one.is_late()).count(),
    );
    [
        (
            is_long && all.firings < args.firings,
            "there were too few firings",
        ),
        (
            is_long && all.fault_count() < args.faults,
            "there were too few faults",
        ),
        (
            is_long && 2 * judged < all.takeovers.len(),
            "the machine was too slow to judge most takeovers; use a longer --lease",
        ),
        (
            (is_long && late > 0) || (judged >= FEW && 2 * late > judged),
            "work was taken over later than promised",
        ),
    ]
    .into_iter()
    .filter_map(|(holds, why)| holds.then_some(why))
}

/// Nodes that cannot get a core within a lease do nothing but lose it.
fn lease_for_machine() -> u64 {
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let load = load.split('.').next().and_then(|load| load.parse().ok());
    (2 * load.unwrap_or(0_u64) / cores() as u64).clamp(3, 10)
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Conductor<'_> {
    fn fail(&self, why: &str) {
        eprintln!("FAILED: {why}");
        self.failures.lock().unwrap().push(why.into());
    }

    /// A store's rounds. They end at the first that fails.
    fn play(&self, setup: Setup, deadline: Instant) -> Tally {
        let mut total = Tally::default();
        for seed in self.seed.. {
            let orders = self.orders(setup, seed, deadline);
            let round = format!("{}, seed {seed}", setup.name());
            let tally = self.round(&orders);
            let verdict = tally
                .as_ref()
                .map_or(Err("it did not start".into()), |tally| {
                    let (faults, firings) = (tally.fault_count(), tally.firings);
                    eprintln!("{round}: {faults} faults, {firings} firings");
                    let late = tally.takeovers.iter().filter(|one| one.is_late());
                    late.for_each(|one| eprintln!("{round}: {one}"));
                    verdict(setup, tally)
                });
            let was_late = (tally.iter().flat_map(Tally::judged)).any(|one| one.is_late());
            total.add(tally.unwrap_or_default());
            if let Err(why) = verdict {
                self.fail(&format!("{round}: {why}\nsee {}", orders.folder.display()));
                break;
            }
            if !was_late {
                fs::remove_dir_all(&orders.folder).expect("cannot remove a round's files");
            }
            if self.args.mode != Mode::Long || Instant::now() + SHORTEST_ROUND > deadline {
                break;
            }
        }
        total
    }

    fn orders(&self, setup: Setup, seed: u64, deadline: Instant) -> Orders {
        // Two cores have room for the workers of only one store beside other tests.
        let has_workers = match self.args.mode {
            Mode::Long => setup.holds_jobs() && !setup.is_lossy(),
            mode => mode == Mode::Short && setup == Setup::Postgres,
        };
        let mut each = setup.faults();
        each.extend(Fault::OF_WORKERS.iter().filter(|_| has_workers));
        let (faults, load) = match self.args.mode {
            Mode::Short if setup.is_lossy() => (each.repeat(3), 0),
            Mode::Short => (each, 0),
            Mode::Long => (each.repeat(ROUND_FAULTS.div_ceil(each.len())), self.load),
            Mode::Losses => (Vec::from_iter(setup.loss()).repeat(LOSSES), 0),
        };
        let beside = || self.program.with_file_name("chaos");
        let logs = self.args.logs.clone().unwrap_or_else(beside);
        Orders {
            setup,
            // So that the stores do not all have the same fault at the same time.
            seed: seed ^ ((setup as u64) << 56),
            faults,
            lasts: match self.args.mode {
                Mode::Long => deadline.saturating_duration_since(Instant::now()),
                _ => Duration::MAX,
            },
            doubles: self.args.mode == Mode::Long,
            own_session: self.args.mode == Mode::Long,
            has_workers,
            load,
            lease: Duration::from_secs(self.lease),
            folder: logs.join(format!("{}-{seed}", setup.name())),
        }
    }

    fn round(&self, orders: &Orders) -> Option<Tally> {
        let folder: &Path = &orders.folder;
        let _ = fs::remove_dir_all(folder);
        fs::create_dir_all(folder).expect("cannot make a round's folder");
        let mounting = (orders.setup == Setup::Sqlite).then(|| disk::mounting(folder));
        let mut command = match mounting.flatten() {
            Some(mut mounting) => {
                mounting.arg(&self.program);
                mounting
            }
            None => Command::new(&self.program),
        };
        command.args(["round", &serde_json::to_string(orders).expect("plain data")]);
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().expect("cannot start a round");
        // A round ends when this is closed, as waiting would do.
        let _lifeline = child.stdin.take();
        let output = child.wait_with_output().expect("cannot wait for a round");
        let tally = serde_json::from_slice(&output.stdout).ok();
        tally.filter(|_| output.status.success())
    }
}

fn verdict(setup: Setup, tally: &Tally) -> Result<(), String> {
    let examples = tally.examples.join("\n");
    if tally.broke_off {
        let count = tally.violation_count();
        Err(format!(
            "it broke off, with {count} violations until then\n{examples}"
        ))
    } else if tally.firings == 0 || tally.grants == 0 || tally.fault_count() == 0 {
        Err("nothing happened".into())
    } else if setup.is_lossy() && tally.losses_told == 0 {
        Err("writes were lost, yet no node told of it".into())
    } else if !setup.is_lossy() && tally.violation_count() > 0 {
        Err(format!("promises were broken:\n{examples}"))
    } else {
        Ok(())
    }
}
