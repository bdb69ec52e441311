//! Real nodes on real stores, under faults.
//!
//! One program in three parts. The conductor starts a process for each round.
//! A round starts a store, three nodes and two workers, does its faults to them, and gives
//! what they saw and what the store recorded to the history checker.
//! Each part ends when its parent does.

mod conductor;
mod disk;
mod duty;
mod fault;
mod journal;
mod judge;
mod node;
mod process;
mod round;
mod setup;
mod site;
mod takeover;
mod tally;
mod worker;
mod workload;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use serde::de::DeserializeOwned;

#[derive(Parser)]
#[command(
    name = "scripts/chaos",
    about,
    args_conflicts_with_subcommands = true,
    disable_help_subcommand = true
)]
struct Args {
    #[command(flatten)]
    conductor: conductor::Args,
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(Subcommand)]
enum Part {
    #[command(hide = true)]
    Round { orders: String },
    #[command(hide = true)]
    Node { orders: String },
}

fn main() -> ExitCode {
    let args = Args::parse();
    match args.part {
        None => return conductor::main(&args.conductor),
        Some(Part::Round { orders }) => round::main(&read(&orders)),
        Some(Part::Node { orders }) => node::serve(read(&orders)),
    }
    ExitCode::SUCCESS
}

fn read<T: DeserializeOwned>(orders: &str) -> T {
    serde_json::from_str(orders).expect("a part's orders come from its parent")
}
