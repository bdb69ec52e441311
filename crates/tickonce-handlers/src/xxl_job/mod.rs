//! Standing in for xxl-job's admin: a handler that runs jobs on its
//! executors, and the routes on which they register and call back.
//!
//! All that nodes must agree on is in the store, so any node can take any request.

mod dispatches;
mod executor;
mod handler;
mod kill;
mod log;
mod probe;
mod protocol;
mod refusals;
mod registry;
mod routes;
mod routing;
mod tokens;
mod watch;

use std::time::Instant;

use tickonce::Store;
use tickonce_file::work::xxl_job::Settings;

use crate::StartError;
use crate::http::Clients;
use dispatches::Dispatches;
pub(crate) use handler::run;
use refusals::Refusals;
use registry::Registry;
pub(crate) use routes::router;
use tokens::Tokens;

/// What the handler and the routes share.
pub(crate) struct Admin {
    settings: Settings,
    tokens: Tokens,
    refusals: Refusals,
    registry: Registry,
    dispatches: Dispatches,
    clients: Clients,
    started: Instant,
}

impl Admin {
    pub(crate) async fn start(settings: Settings, store: &Store) -> Result<Self, StartError> {
        let tokens = Tokens::read(&settings).map_err(StartError::BadInput)?;
        let registry = Registry::new(store, settings.expiry);
        registry.check().await.map_err(|error| {
            StartError::Failed(format!("[xxl_job] needs a store that keeps jobs: {error}"))
        })?;
        Ok(Self {
            tokens,
            refusals: Refusals::default(),
            registry,
            dispatches: Dispatches::new(store, settings.last_log_id),
            clients: Clients::connecting_within(executor::CONNECT_PATIENCE),
            started: Instant::now(),
            settings,
        })
    }
}
