//! A process that holds many leases, which its watchdog renews.
//!
//! Left alone, the watchdog rests between batches. Frozen for one renewal
//! interval, it wakes with every lease due, and so shows its full speed.

use std::io::{BufRead, BufReader, Lines, Write, stdin};
use std::process::{ChildStdin, ChildStdout};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use rustix::process::Signal;
use tickonce::{Lease, Locks, Store};

use crate::Result;
use crate::process::{self, Process};

pub const ROLE: &str = "holder";
pub const LEASES: usize = 100_000;

const INTERVAL: Duration = Duration::from_secs(8);
const TTL: Duration = INTERVAL.saturating_mul(3);
const ACQUIRERS: usize = 500;

pub fn name(number: usize) -> String {
    format!("held {number}")
}

pub struct Holder {
    process: Process,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    frozen: Instant,
}

impl Holder {
    /// After `once_held` it is frozen, except during a [sweep](Self::sweep).
    pub fn start(url: &str, once_held: impl FnOnce()) -> Result<Self> {
        let (process, input, output) = Process::start(process::own(ROLE).env("BENCH_URL", url))?;
        let mut holder = Self {
            process,
            input,
            output: BufReader::new(output).lines(),
            frozen: Instant::now(),
        };
        holder.wait_until_done()?;
        once_held();
        holder.freeze()?;
        Ok(holder)
    }

    /// The time in which it renews every lease.
    pub fn sweep(&mut self) -> Result<Duration> {
        std::thread::sleep(INTERVAL.saturating_sub(self.frozen.elapsed()));
        writeln!(self.input)?;
        let began = Instant::now();
        self.process.signal(Signal::CONT)?;
        self.wait_until_done()?;
        self.freeze()?;
        Ok(self.frozen - began)
    }

    fn wait_until_done(&mut self) -> Result<()> {
        self.output.next().ok_or("the holder failed")??;
        Ok(())
    }

    fn freeze(&mut self) -> Result<()> {
        self.frozen = Instant::now();
        self.process.signal(Signal::STOP)
    }
}

/// Answers each line of input with one of output, once every lease has been renewed.
pub async fn serve() -> Result<()> {
    // A frozen process would not see its input end.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let locks = Locks::new(Store::connect(std::env::var("BENCH_URL")?).await?);
    let shares = try_join_all((0..ACQUIRERS).map(|first| hold(&locks, first))).await?;
    // In the order of their renewals, so that each is looked at while the next batch is under way.
    let mut leases = Vec::from_iter(shares.into_iter().flatten());
    let now = Instant::now();
    leases.sort_by_cached_key(|lease| lease.held().lost_in() + now.elapsed());
    println!();
    for line in stdin().lines() {
        line?;
        let woken = Instant::now();
        for lease in &leases {
            wait_for_renewal(lease, woken)?;
        }
        println!();
    }
    Ok(())
}

fn wait_for_renewal(lease: &Lease, woken: Instant) -> Result<()> {
    loop {
        match lease.held().lost_in() {
            Duration::ZERO => return Err("a lease was lost".into()),
            // One that was last renewed before the freeze has under two intervals left.
            left if left + woken.elapsed() > 2 * INTERVAL => return Ok(()),
            _ => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

async fn hold(locks: &Locks, first: usize) -> Result<Vec<Lease>> {
    let mut leases = Vec::new();
    for number in (first..LEASES).step_by(ACQUIRERS) {
        let lease = locks.lock(name(number)).ttl(TTL).try_acquire().await?;
        leases.push(lease.ok_or("busy")?);
    }
    Ok(leases)
}
