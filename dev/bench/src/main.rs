//! Benchmarks, through the public API, on servers that they start themselves.
//! `scripts/bench` runs them, and `docs/performance.md` has the method.

// Without the peers, their parts' helpers are left over.
#![cfg_attr(not(feature = "peers"), allow(dead_code))]

mod clock;
mod cluster;
mod firings;
#[cfg(feature = "peers")]
mod locks;
mod node;
mod options;
mod parts;
mod pgbench;
mod process;
mod report;
mod seed;
mod servers;
mod stats;

use std::panic::catch_unwind;
use std::process::ExitCode;
use std::time::Instant;

use node::adder::Adding;
use options::Options;
use parts::cost::closures;
use report::ratios;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Relative to the repository, where `scripts/bench` runs this.
const OUTPUT: &str = "target/bench";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let done = match arguments.first().map(String::as_str) {
        Some(node::tickonce::ROLE) => node::serve(node::tickonce::start, async |node| {
            Ok(node.shutdown().await?)
        }),
        Some(node::tickonce::ADDER_ROLE) => add(&arguments[1..], node::tickonce::add),
        #[cfg(feature = "peers")]
        Some(node::RIVER_ROLE) => node::serve(node::river::start, async |_| Ok(())),
        #[cfg(feature = "peers")]
        Some(node::RIVER_ADDER_ROLE) => add(&arguments[1..], node::river::add),
        Some(closures::ROLE) => block_on(closures::serve(&arguments[1..])),
        #[cfg(feature = "peers")]
        Some(locks::holder::ROLE) => block_on(locks::holder::serve()),
        _ if arguments.iter().any(|one| one == "-h" || one == "--help") => {
            println!("{}", options::usage());
            Ok(())
        }
        _ => Options::parse(&arguments).and_then(|options| measure(&options)),
    };
    match done {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn measure(options: &Options) -> Result<()> {
    if options.gives_every_ratio() {
        // A run that fails must not leave an earlier one's files to be taken for its own.
        ratios::remove_files()?;
    }
    let (mut measured, mut failed) = (Vec::new(), Vec::new());
    for part in &options.parts {
        println!("\n## {}", part.title);
        let began = Instant::now();
        // The testkit panics when a server fails, which must not cost the other parts' results.
        let ran = catch_unwind(|| (part.run)(options));
        match ran.unwrap_or_else(|_| Err("it panicked".into())) {
            Ok(ratios) => measured.extend(ratios),
            Err(error) => {
                println!("\nFailed: {error}");
                failed.push(part.name);
            }
        }
        eprintln!("{} took {:.0?}", part.name, began.elapsed());
    }
    if (options.parts.iter()).any(|part| part.group == parts::Group::Ratios) {
        ratios::publish(&measured)?;
    }
    match failed.is_empty() {
        true => Ok(()),
        false => Err(format!("failed: {}", failed.join(", ")).into()),
    }
}

fn add(arguments: &[String], add: impl AsyncFnOnce(&str, Adding) -> Result<()>) -> Result<()> {
    block_on(add(&std::env::var("BENCH_URL")?, Adding::parse(arguments)?))
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Runtime::new()?.block_on(work)
}
