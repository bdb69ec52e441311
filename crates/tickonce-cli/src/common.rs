//! The options that commands share, and the stores that they name.

use std::path::PathBuf;

use clap::ArgMatches;
use clap::parser::ValueSource;
use tickonce::lock::Layout;
use tickonce::{Client, Store, StoreBuilder};
use tickonce_file::work::variables;
use tickonce_web::{Access, Dashboard};

use crate::api::Api;
use crate::failure::Failure;
use crate::log;

pub(crate) const DEFAULT_STORE: &str = "sqlite:tickonce.db";
pub(crate) const DEFAULT_FILE: &str = "tickonce.toml";
const API_URL: &str = "TICKONCE_API_URL";

#[derive(clap::Args)]
pub(crate) struct FileArg {
    /// The jobs file
    #[arg(default_value = DEFAULT_FILE)]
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
pub(crate) struct ReasonArg {
    /// Why, for whoever sees the effect
    #[arg(long, value_name = "TEXT")]
    pub(crate) reason: Option<String>,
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
    /// Work through the HTTP API of this dashboard, with the token in TICKONCE_API_TOKEN, in place of a store
    #[arg(long, global = true, value_name = "URL")]
    #[arg(env = API_URL, hide_env_values = true)]
    api: Option<String>,
    /// Keeps applications on one store apart
    #[arg(long, global = true, value_name = "NAME", default_value = "default")]
    #[arg(env = "TICKONCE_NAMESPACE")]
    namespace: String,
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// `--api` was given as an option, and not by its variable.
    #[arg(skip)]
    is_api_typed: bool,
    /// The same of `--store` or `--locks`.
    #[arg(skip)]
    is_store_typed: bool,
}

impl Common {
    pub(crate) fn note_sources(&mut self, matches: &ArgMatches) {
        let is_typed = |id| matches.value_source(id) == Some(ValueSource::CommandLine);
        self.is_api_typed = is_typed("api");
        self.is_store_typed = is_typed("store") || is_typed("locks");
    }

    /// A node's environment may name an API for the sake of its commands.
    pub(crate) fn forget_api_variable(&mut self) {
        self.api.take_if(|_| !self.is_api_typed);
    }

    /// An option goes before a variable.
    fn api_url(&self) -> Result<Option<&str>, Failure> {
        let (is_typed, has_store) = (
            self.is_api_typed,
            self.store.is_some() || self.locks.is_some(),
        );
        let Some(url) = self
            .api
            .as_deref()
            .filter(|url| is_typed || !url.is_empty())
        else {
            return Ok(None);
        };
        match (is_typed, has_store.then_some(self.is_store_typed)) {
            (false, Some(true)) => Ok(None),
            (_, None) | (true, Some(false)) if self.namespace == "default" => Ok(Some(url)),
            (_, None) | (true, Some(false)) => Err(Failure::bad_input(
                "an API has its own namespace; take --namespace or TICKONCE_NAMESPACE away",
            )),
            _ => Err(Failure::bad_input(
                "both an API and a store are given; keep one of --api (TICKONCE_API_URL) and --store (TICKONCE_STORE)",
            )),
        }
    }

    /// The one that is named, if one is.
    pub(crate) fn remote_api(&self) -> Result<Option<Api>, Failure> {
        self.api_url()?.map(Api::remote).transpose()
    }

    /// The one that is named, or else that of a store that must exist.
    pub(crate) async fn api(&self) -> Result<Api, Failure> {
        match self.remote_api()? {
            Some(api) => Ok(api),
            None => Ok(Api::local(Dashboard::new(self.open_store().await?))),
        }
    }

    /// Like `api`, for locks. No note of a release is kept without a store for jobs, or in one that this would migrate.
    pub(crate) async fn lock_api(&self, keeps_note: bool) -> Result<Api, Failure> {
        if let Some(api) = self.remote_api()? {
            return Ok(api);
        }
        let locks = self.open_lock_store().await?;
        let notes = match (keeps_note, self.has_lock_store()) {
            (false, _) => None,
            (true, false) => Some(locks.clone()),
            (true, true) => self.open_store().await.ok(),
        };
        let notes = match notes {
            Some(store) if store.is_current().await.unwrap_or(false) => store,
            _ => Store::memory(),
        };
        Ok(Api::local(Dashboard::new(notes).locks(locks)))
    }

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

    /// Like `client`, with the audit log for its changes.
    pub(crate) async fn audited_client(&self) -> Result<(Client, Access), Failure> {
        let store = self.open_store().await?;
        Ok((
            Client::new(store.clone()),
            Access::new(store).acting_as(crate::api::actor()),
        ))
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

    pub(crate) fn refuse_api(&self) -> Result<(), Failure> {
        match self.api_url()? {
            Some(_) => Err(Failure::bad_input(
                "this command needs the store itself, and cannot work through an API; give --store",
            )),
            None => Ok(()),
        }
    }

    async fn connect(&self, url: &str, create: bool) -> Result<Store, Failure> {
        self.refuse_api()?;
        log::start(log::LEAST);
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
