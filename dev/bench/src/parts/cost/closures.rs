//! Adding and cancelling a closure on the memory store, beside few and beside many.

use std::process::Stdio;
use std::time::{Duration, Instant};

use tickonce::{Job, Schedule, Scheduler, Store};

use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::{Result, process, seed};

/// Each size has a process of its own, so that its memory is its own.
pub const ROLE: &str = "closures";

/// So many are added and then cancelled, again and again, which keeps the size.
const BATCH: usize = 100;
const BATCHES: usize = 100;

struct Measured {
    /// Fewer than were asked for if the time ran out.
    idle: f64,
    add_micros: f64,
    cancel_micros: f64,
    bytes: f64,
}

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    let most = options.sizes.closures;
    table::head(&["Idle closures", "Add", "Cancel", "Bytes of each"]);
    let few = measure(options, most.div_ceil(100))?;
    let mut many = measure(options, most)?;
    if many.idle < most as f64 {
        let cap = options.sizes.cap;
        println!("\nAdding {most} did not end in {cap:?}, so the times miss their targets.");
        (many.add_micros, many.cancel_micros) = (f64::INFINITY, f64::INFINITY);
    }
    // The few fit in the processor's cache, and the many do not.
    let constant = 2.0;
    let cancel = many.cancel_micros / few.cancel_micros;
    super::judge(&[
        (
            "add_many_vs_few",
            many.add_micros / few.add_micros,
            constant,
        ),
        ("cancel_many_vs_few", cancel, constant),
        ("closure_bytes", many.bytes, 800.0),
    ]);
    Ok(Vec::new())
}

fn measure(options: &Options, count: usize) -> Result<Measured> {
    let arguments = [count as u64, options.sizes.cap.as_secs()].map(|number| number.to_string());
    let mut command = process::own(ROLE);
    let output = command.args(arguments).stderr(Stdio::inherit()).output()?;
    let text = String::from_utf8(output.stdout)?;
    let numbers = Vec::from_iter(text.split_whitespace().flat_map(str::parse));
    let [idle, add_micros, cancel_micros, bytes] = numbers[..] else {
        return Err(format!(
            "the process with {count} closures failed: {}",
            output.status
        )
        .into());
    };
    let micros = |micros| format!("{} µs", table::figure(micros));
    table::row(&[
        table::whole(idle),
        micros(add_micros),
        micros(cancel_micros),
        table::whole(bytes),
    ]);
    Ok(Measured {
        idle,
        add_micros,
        cancel_micros,
        bytes,
    })
}

/// Takes a count and a cap in seconds, and prints the fields of [`Measured`].
pub async fn serve(arguments: &[String]) -> Result<()> {
    let [count, cap] = arguments else {
        return Err("expected a count and a cap".into());
    };
    let (count, cap): (usize, _) = (count.parse()?, Duration::from_secs(cap.parse()?));
    let scheduler = Scheduler::builder(Store::memory()).start().await?;
    let add = async |number: usize| {
        let job = Job::new(
            format!("closure-{number}"),
            Schedule::once_after(seed::YEAR),
        );
        scheduler.add(job, |_| async { Ok(()) }).await
    };

    let resident = || process::resident_mib(std::process::id());
    let (before, began, mut idle) = (resident()?, Instant::now(), 0);
    while idle < count && began.elapsed() < cap {
        add(idle).await?;
        idle += 1;
    }
    let bytes = (resident()? - before) * f64::from(1 << 20) / idle as f64;

    let (mut adding, mut cancelling, mut done) = (Duration::ZERO, Duration::ZERO, 0);
    while done < BATCH * BATCHES && adding + cancelling < cap / 4 {
        let (began, mut handles) = (Instant::now(), Vec::new());
        for number in done..done + BATCH {
            handles.push(add(idle + number).await?);
        }
        let added = Instant::now();
        for handle in handles {
            handle.cancel().await;
        }
        adding += added - began;
        cancelling += added.elapsed();
        done += BATCH;
    }
    let [add, cancel] = [adding, cancelling].map(|all| all.as_secs_f64() * 1e6 / done as f64);
    println!("{idle} {add} {cancel} {bytes}");
    // Freeing them all would only take time.
    std::process::exit(0)
}
