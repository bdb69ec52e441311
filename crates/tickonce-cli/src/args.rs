//! The command line, and the options that every command shares.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use tickonce::lock::Layout;
use tickonce::{Client, Store, StoreBuilder};

use crate::{
    access, alerts, completions, control, import, inspect, lock, man, next, process, serve,
};

const STORE_VARIABLE: &str = "TICKONCE_STORE";
const LOCKS_VARIABLE: &str = "TICKONCE_LOCKS";
pub(crate) const ADMIN_TOKEN_VARIABLE: &str = "TICKONCE_ADMIN_TOKEN";

/// Keeps the stores' URLs from a command, since they may hold passwords, and the admin token.
pub(crate) fn withhold_urls(command: &mut std::process::Command) -> &mut std::process::Command {
    command
        .env_remove(STORE_VARIABLE)
        .env_remove(LOCKS_VARIABLE)
        .env_remove(ADMIN_TOKEN_VARIABLE)
}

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
    /// Write a jobs file to start from
    Init(FileArg),
    /// Run the jobs in a file, as one node
    Serve(serve::Args),
    /// Find the mistakes in a jobs file, without touching the store
    Check(FileArg),
    /// Explain a cron expression and print its next firings
    Next(next::Args),
    /// Look at the jobs in the store, change them or fire one
    #[command(subcommand)]
    Jobs(inspect::jobs::Command),
    /// Look at the history of runs, or cancel one
    #[command(subcommand)]
    Runs(inspect::runs::Command),
    /// List the live nodes
    Nodes,
    /// Fire every job that subscribes to a topic
    Emit(control::emit::Args),
    /// Run a command under a lock, like flock across machines
    Lock(lock::Args),
    /// Look at the locks in the store, or free one
    #[command(subcommand)]
    Locks(inspect::locks::Command),
    /// Manage who may sign in to the dashboard
    #[command(subcommand)]
    Users(access::users::Command),
    /// Manage the tokens of the HTTP API
    #[command(subcommand)]
    Tokens(access::tokens::Command),
    /// Send a test alert, or list what is open
    #[command(subcommand)]
    Alerts(alerts::Command),
    /// Print another scheduler's jobs as a jobs file
    #[command(subcommand)]
    Import(import::Command),
    /// Print the store's jobs as a jobs file
    Export,
    /// Print the script that completes these commands in a shell
    Completions(completions::Args),
    /// Write the man pages into a directory
    Man(man::Args),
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
pub(crate) struct LayoutArg {
    /// Use ShedLock's rows, keys or nodes, as a Java service does
    #[arg(long)]
    shedlock: bool,
}

impl LayoutArg {
    pub(crate) fn get(&self) -> Layout {
        match self.shedlock {
            true => Layout::ShedLock,
            false => Layout::Native,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Common {
    /// Where jobs and history are kept: sqlite:PATH, memory:, or a server's URL such as postgres://…
    #[arg(
        long,
        global = true,
        value_name = "URL",
        default_value = "sqlite:tickonce.db"
    )]
    #[arg(env = STORE_VARIABLE, hide_env_values = true)]
    store: String,
    /// Where locks are kept, if not in the store
    #[arg(long, global = true, value_name = "URL")]
    #[arg(env = LOCKS_VARIABLE, hide_env_values = true)]
    locks: Option<String>,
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
        self.connect(&self.store, true).await
    }

    /// Connects to a store that must exist, so that a wrong directory leaves no empty file behind.
    pub(crate) async fn open_store(&self) -> tickonce::Result<Store> {
        self.connect(&self.store, false).await
    }

    /// A client of a store that must exist.
    pub(crate) async fn client(&self) -> tickonce::Result<Client> {
        self.open_store().await.map(Client::new)
    }

    /// Like `create_store`, for the store that holds the locks.
    pub(crate) async fn create_lock_store(&self) -> tickonce::Result<Store> {
        self.connect(self.locks_url(), true).await
    }

    /// Like `open_store`, for the store that holds the locks.
    pub(crate) async fn open_lock_store(&self) -> tickonce::Result<Store> {
        self.connect(self.locks_url(), false).await
    }

    /// Whether the locks have a store of their own.
    pub(crate) fn has_lock_store(&self) -> bool {
        self.locks.is_some()
    }

    /// For one more connection to the store.
    pub(crate) fn store_builder(&self) -> StoreBuilder {
        Store::builder(&self.store).namespace(&self.namespace)
    }

    /// For one more connection to the store that holds the locks.
    pub(crate) fn lock_store_builder(&self) -> StoreBuilder {
        Store::builder(self.locks_url()).namespace(&self.namespace)
    }

    fn locks_url(&self) -> &str {
        self.locks.as_deref().unwrap_or(&self.store)
    }

    async fn connect(&self, url: &str, create: bool) -> tickonce::Result<Store> {
        let store = Store::builder(url).namespace(&self.namespace);
        store.create(create).connect().await
    }
}
