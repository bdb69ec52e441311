//! What the handlers share, and the routes.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{OriginalUri, Request};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use http::StatusCode;
use http::request::Parts;
use tickonce::lock::Lender;
use tickonce::worker::Workers;
use tickonce::{Client, Locks, Store};
use tower_http::csrf::CsrfLayer;

use crate::access::{Caller, FirstAdmin, Owners};
use crate::api::{self, health::Scrapers, overview::Overview, tasks::Handlers};
use crate::audit::Change;
use crate::cache::Cache;
use crate::error::{Code, Problem};
use crate::guard::{self, Gate, Programs};
use crate::{Access, Dashboard, Identity, assets};

/// How many requests use the store at once, and how many more may wait. Few, since the
/// node's own calls may queue behind them.
const WORK: (usize, usize) = (4, 128);
const SIGN_INS: (usize, usize) = (2, 32);
/// However many people watch, the store is scanned no more often than this.
const FRESH: Duration = Duration::from_secs(1);

pub(crate) type Identify = Arc<dyn Fn(&Parts) -> Option<Identity> + Send + Sync>;
pub(crate) type App = Arc<Shared>;

pub(crate) struct Shared {
    pub(crate) store: Store,
    pub(crate) client: Client,
    pub(crate) locks: Locks,
    pub(crate) lender: Lender,
    pub(crate) workers: Workers,
    pub(crate) owners: Owners,
    pub(crate) access: Access,
    pub(crate) programs: Programs,
    pub(crate) identify: Option<Identify>,
    /// None where the host has given another way in.
    pub(crate) first_admin: Option<FirstAdmin>,
    pub(crate) allow_commands: bool,
    pub(crate) work: Gate,
    pub(crate) sign_ins: Gate,
    pub(crate) overview: Cache<Arc<Overview>>,
    pub(crate) handlers: Cache<Arc<Handlers>>,

    pub(crate) metrics: Cache<String>,
    pub(crate) ready: Cache<()>,
    pub(crate) scrapers: Scrapers,
}

impl Shared {
    pub(crate) fn client_of(&self, caller: &Caller) -> Client {
        self.client.acting_as(&caller.name)
    }

    /// Follows each change to a job, a task, a run, a node or a lock.
    pub(crate) async fn record(
        &self,
        caller: &Caller,
        action: &str,
        subject: &str,
        changes: Vec<Change>,
    ) {
        self.overview.forget();
        self.handlers.forget();

        (self
            .access
            .audit
            .record(&caller.name, action, subject, changes))
        .await;
    }
}

pub(crate) fn router(settings: Dashboard) -> Router {
    let store = settings.store;
    let has_way_in = settings.identify.is_some() || settings.admin_token.is_some();
    let locks = settings.locks.unwrap_or_else(|| store.clone());
    let app = Arc::new(Shared {
        first_admin: (!has_way_in).then(FirstAdmin::new),
        client: Client::new(store.clone()),
        locks: Locks::new(locks.clone()),
        lender: Lender::new(store.clone(), locks.clone()),
        workers: Workers::new(&store, locks),
        owners: Owners::new(&store),
        programs: Programs::new(),
        access: Access::new(store.clone()).with_admin_token(settings.admin_token),
        store,
        identify: settings.identify,
        allow_commands: settings.allow_commands,
        work: Gate::new(WORK.0, WORK.1),
        sign_ins: Gate::new(SIGN_INS.0, SIGN_INS.1),
        overview: Cache::new(FRESH),
        handlers: Cache::new(FRESH),

        metrics: Cache::new(FRESH),
        ready: Cache::new(FRESH),
        scrapers: Scrapers::default(),
    });
    let wrong_method = async || {
        let message = "this route does not take that method; see the Allow header";
        Problem::new(Code::Invalid, message).status(StatusCode::METHOD_NOT_ALLOWED)
    };
    api::router(app)
        .merge(assets::router().layer(middleware::from_fn(add_slash)))
        .method_not_allowed_fallback(wrong_method)
        .fallback(async || {
            Problem::missing("such route; the API is at api/v1/ below the dashboard's own address")
        })
        .layer(CsrfLayer::new())
        .layer(middleware::map_response(guard::finish))
}

/// The page's links are relative, so its address must end in a slash.
async fn add_slash(OriginalUri(asked): OriginalUri, request: Request, next: Next) -> Response {
    let last = asked.path().rsplit('/').next().unwrap_or_default();
    match request.uri().path() == "/" && !last.is_empty() {
        true => Redirect::temporary(&format!("./{last}/")).into_response(),
        false => next.run(request).await,
    }
}
