//! Locks against the store's raw rate for the same operations, taken in turn in one run.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use tickonce::{Lease, Locks, Store};
use tickonce_testkit::{Postgres, Redis};

use crate::Result;
use crate::raw::{Raw, RawPostgres, RawRedis};

const ROUNDS: usize = 5;
const WINDOW: Duration = Duration::from_secs(1);
const BATCH: usize = 1000;

pub async fn run() -> Result<()> {
    println!("\n| Work | tickonce | Raw | tickonce ÷ raw |\n|---|---|---|---|");
    compare::<RawPostgres>("postgres", &Postgres::start().url()).await?;
    let server = Redis::start();
    compare::<RawRedis>("redis", &server.url()).await?;
    hold_many(&server.url()).await
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

async fn compare<R: Raw>(store: &str, url: &str) -> Result<()> {
    for clients in [1, 16] {
        let connect = |_| Store::connect(url);
        let stores = try_join_all((0..clients).map(connect)).await?;
        let mut raws = Vec::new();
        for _ in 0..clients {
            raws.push(R::connect(url).await?);
        }
        let (mut ours, mut raw) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let cycles = stores.iter().enumerate().map(|(client, store)| {
                let lock = Locks::new(store.clone()).lock(format!("client {client}"));
                rate(async move || Ok(lock.try_acquire().await?.ok_or("busy")?.release().await?))
            });
            ours.push(try_join_all(cycles).await?.iter().sum());
            let cycles = raws.iter_mut().enumerate().map(|(client, raw)| {
                let name = format!("client {client}");
                rate(async move || {
                    raw.acquire(&name).await?;
                    raw.release(&name).await
                })
            });
            raw.push(try_join_all(cycles).await?.iter().sum());
        }
        let (ours, raw) = (median(ours), median(raw));
        let ratio = ours / raw;
        println!(
            "| {store}, acquire and release, clients: {clients} | {ours:.0}/s | {raw:.0}/s | {ratio:.2} |"
        );
    }
    let (ours, raw) = renewals::<R>(url).await?;
    let ratio = ours / raw;
    println!("| {store}, renew 1,000 | {ours:.1} ms | {raw:.1} ms | {ratio:.2} |");
    Ok(())
}

async fn rate(mut cycle: impl AsyncFnMut() -> Result<()>) -> Result<f64> {
    let (began, mut cycles) = (Instant::now(), 0.0);
    while began.elapsed() < WINDOW {
        cycle().await?;
        cycles += 1.0;
    }
    Ok(cycles / began.elapsed().as_secs_f64())
}

async fn hold(locks: &Locks, count: usize, ttl: Duration) -> Result<Vec<Lease>> {
    let share = async |first: usize| {
        let mut leases = Vec::new();
        for n in (first..count).step_by(8) {
            leases.push(locks.lock(format!("held {n}")).ttl(ttl).acquire().await?);
        }
        Ok::<_, tickonce::Error>(leases)
    };
    Ok(try_join_all((0..8).map(share))
        .await?
        .into_iter()
        .flatten()
        .collect())
}

/// Milliseconds for one renewal of the batch, by the watchdog and raw.
///
/// A lease's time counts from just before its renewal is put together, so what
/// is missing from it when the holder wakes is the whole cost.
async fn renewals<R: Raw>(url: &str) -> Result<(f64, f64)> {
    let ttl = Duration::from_secs(12);
    let leases = hold(&Locks::new(Store::connect(url).await?), BATCH, ttl).await?;
    let mut raw = R::connect(url).await?;
    let names: Vec<String> = (0..BATCH).map(|n| format!("held {n}")).collect();
    for name in &names {
        raw.acquire(name).await?;
    }
    let last = leases
        .iter()
        .max_by_key(|lease| lease.token())
        .ok_or("no lease")?;
    let mut held = last.held().clone();
    let (mut ours, mut raws) = (Vec::new(), Vec::new());
    for _ in 0..=ROUNDS {
        held.changed().await;
        ours.push((ttl - ttl / 5 - held.lost_in()).as_secs_f64() * 1000.0);
        let fresh = |lease: &Lease| lease.held().lost_in() + ttl / 100 > held.lost_in();
        assert!(leases.iter().all(fresh), "they were not one batch");
        // Both sides then find the server idle.
        tokio::time::sleep(ttl / 6).await;
        let began = Instant::now();
        raw.renew(&names).await?;
        raws.push(began.elapsed().as_secs_f64() * 1000.0);
    }
    // The first round of each also connects or prepares.
    Ok((median(ours.split_off(1)), median(raws.split_off(1))))
}

/// Linux only: it counts this process's threads and descriptors.
async fn hold_many(url: &str) -> Result<()> {
    let (locks, ttl) = (
        Locks::new(Store::connect(url).await?),
        Duration::from_secs(9),
    );
    let count = |what| std::fs::read_dir(format!("/proc/self/{what}")).map(Iterator::count);
    println!(
        "\n| Leases held on redis for two ttls | Lost | Threads | Descriptors |\n|---|---|---|---|"
    );
    for held in [8, 100_000] {
        let leases = hold(&locks, held, ttl).await?;
        tokio::time::sleep(ttl * 2).await;
        let lost = leases.iter().filter(|lease| lease.is_lost()).count();
        println!(
            "| {held} | {lost} | {} | {} |",
            count("task")?,
            count("fd")?
        );
        join_all(leases.into_iter().take(8).map(Lease::release)).await;
    }
    Ok(())
}
