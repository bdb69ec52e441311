//! The options that commands share, and the stores that they name.

use std::path::PathBuf;

use tickonce::lock::Layout;
use tickonce::{Client, Store, StoreBuilder};
use tickonce_file::work::variables;

use crate::failure::Failure;

pub(crate) const DEFAULT_STORE: &str = "sqlite:tickonce.db";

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
    /// Where jobs and history are kept: sqlite:PATH, memory:, or a server's URL such as postgres://… [default: sqlite:tickonce.db]
    #[arg(long, global = true, value_name = "URL")]
    #[arg(env = variables::STORE, hide_env_values = true)]
    store: Option<String>,
    /// Where locks are kept, if not in the store
    #[arg(long, global = true, value_name = "URL")]
    #[arg(env = variables::LOCKS, hide_env_values = true)]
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
    pub(crate) async fn create_store(&self) -> Result<Store, Failure> {
        self.connect(self.store_url(), true).await
    }

    /// Connects to a store that must exist, so that a wrong directory leaves no empty file behind.
    pub(crate) async fn open_store(&self) -> Result<Store, Failure> {
        self.connect(self.store_url(), false).await
    }

    /// A client of a store that must exist.
    pub(crate) async fn client(&self) -> Result<Client, Failure> {
        self.open_store().await.map(Client::new)
    }

    /// Like `create_store`, for the store that holds the locks.
    pub(crate) async fn create_lock_store(&self) -> Result<Store, Failure> {
        self.connect(self.locks_url(), true).await
    }

    /// Like `open_store`, for the store that holds the locks.
    pub(crate) async fn open_lock_store(&self) -> Result<Store, Failure> {
        self.connect(self.locks_url(), false).await
    }

    /// Whether the locks have a store of their own.
    pub(crate) fn has_lock_store(&self) -> bool {
        self.locks.is_some()
    }

    /// Whether nobody has said where the locks are.
    pub(crate) fn locks_have_default_store(&self) -> bool {
        self.locks.is_none() && self.store.is_none()
    }

    /// For one more connection to the store.
    pub(crate) fn store_builder(&self) -> StoreBuilder {
        Store::builder(self.store_url()).namespace(&self.namespace)
    }

    /// For one more connection to the store that holds the locks.
    pub(crate) fn lock_store_builder(&self) -> StoreBuilder {
        Store::builder(self.locks_url()).namespace(&self.namespace)
    }

    fn store_url(&self) -> &str {
        self.store.as_deref().unwrap_or(DEFAULT_STORE)
    }

    fn locks_url(&self) -> &str {
        self.locks.as_deref().unwrap_or(self.store_url())
    }

    async fn connect(&self, url: &str, create: bool) -> Result<Store, Failure> {
        let store = Store::builder(url).namespace(&self.namespace);
        let connected = store.create(create).connect().await;
        connected.map_err(|error| match error.to_string() {
            // A missing SQLite file has no kind of its own, and the library knows no option.
            cause
                if cause.contains("there is no file")
                    || cause.contains("there is no directory") =>
            {
                let here = if create {
                    ""
                } else {
                    "; run this where serve runs"
                };
                Failure::Failed(format!("{cause}{here}, or give --store"))
            }
            _ => error.into(),
        })
    }
}
