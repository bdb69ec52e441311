//! The command line, and the options that every command shares.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use tickonce::Store;

use crate::{inspect, next, process, serve};

pub(crate) const STORE_VARIABLE: &str = "TICKONCE_STORE";

/// Scheduled jobs that fire once across any number of machines.
#[derive(Parser)]
#[command(name = "tickonce", version)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) common: Common,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the jobs in a file, as one node
    Serve(serve::Args),
    /// Find the mistakes in a jobs file, without touching the store
    Check(FileArg),
    /// Explain a cron expression and print its next firings
    Next(next::Args),
    /// Look at the jobs in the store
    #[command(subcommand)]
    Jobs(inspect::jobs::Command),
    /// Look at the history of runs
    #[command(subcommand)]
    Runs(inspect::runs::Command),
    #[command(hide = true, name = process::guard::SUBCOMMAND)]
    Guard,
    #[command(hide = true, name = process::output::DISCARD_SUBCOMMAND)]
    Discard,
}

#[derive(clap::Args)]
pub(crate) struct FileArg {
    /// The jobs file
    #[arg(default_value = "tickonce.toml")]
    pub(crate) file: PathBuf,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Common {
    /// Where jobs and history are kept: sqlite:PATH, postgres://… or memory:
    #[arg(
        long,
        global = true,
        value_name = "URL",
        default_value = "sqlite:tickonce.db"
    )]
    #[arg(env = STORE_VARIABLE, hide_env_values = true)]
    store: String,
    /// Keeps applications on one store apart
    #[arg(long, global = true, value_name = "NAME", default_value = "default")]
    #[arg(env = "TICKONCE_NAMESPACE")]
    namespace: String,
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

impl Common {
    /// Connects, creating the store if it is new.
    pub(crate) async fn create_store(&self) -> tickonce::Result<Store> {
        self.connect(true).await
    }

    /// Connects to a store that must exist, so that a wrong directory leaves no empty file behind.
    pub(crate) async fn open_store(&self) -> tickonce::Result<Store> {
        self.connect(false).await
    }

    async fn connect(&self, create: bool) -> tickonce::Result<Store> {
        let store = Store::builder(&self.store).namespace(&self.namespace);
        store.create(create).connect().await
    }
}
