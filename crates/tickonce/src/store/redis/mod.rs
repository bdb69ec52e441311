//! Redis 6 and later: a single server, Sentinel or Cluster.
//!
//! The `redis` crate speaks the protocol on one connection. Finding servers is
//! done here, because its own clients cannot keep `WAIT` on the connection of
//! a write, or be given a TLS provider.

mod channel;
mod chunks;
mod client;
mod jobs;
mod layout;
mod link;
mod locks;
mod restart;
mod schema;
mod script;
mod settings;
mod slots;
mod snapshot;
mod survey;
mod tls;
mod trip;
mod view;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use redis::{FromRedisValue, Value};

use self::client::{Ack, Client};
use self::locks::Locks;
use self::restart::HOLDERS_LEAD;
use self::script::Script;
use self::settings::{Server, Settings};
use self::view::View;
use super::{Backend, LockSide, StoreBuilder};
use crate::job::Layout;
use crate::{Error, ErrorKind, Result};

/// How long connecting spends on the primaries, of which a cluster may have some down.
const MEETING_TIMEOUT: Duration = Duration::from_secs(3);

static SCHEMA: LazyLock<Script> =
    LazyLock::new(|| Script::new(&["return redis.call('GET', KEYS[1])"]));

pub(super) async fn open(builder: &StoreBuilder) -> Result<Backend> {
    let settings = Arc::new(Settings::parse(&builder.url, &builder.namespace)?);
    let client = || Arc::new(Client::new(settings.clone()));
    let main = client();
    let view = main.connect().await?;
    let key = [format!("{}schema", settings.base)];
    let note = SCHEMA.call(settings.slot(&settings.base), &key);
    let note: Option<Vec<u8>> = main.run(note, Ack::Primary).await?;
    super::schema::check_note(note.as_deref())?;
    // What fails here is done again before a lock is granted.
    let meetings = view.primaries().into_iter().map(|at| meet(&view, at));
    let _ = tokio::time::timeout(MEETING_TIMEOUT, join_all(meetings)).await;

    let side = |layout| {
        let renewals = client();
        let locks = |client| Arc::new(Locks::new(client, renewals.clone(), layout));
        LockSide {
            main: locks(main.clone()),
            renewals: locks(renewals.clone()),
        }
    };
    let jobs = jobs::Jobs::new(&settings);
    let schema = Arc::new(schema::RedisSchema::new(&jobs));
    let channel = Arc::new(channel::Publications::new(jobs.reads.clone()));
    let mut backend = Backend::remote(side(Layout::Native), Some(side(Layout::ShedLock)));
    backend.capabilities.is_in_memory = true;
    Ok(backend.with_jobs(Arc::new(jobs), schema, Some(channel)))
}

/// Warns of eviction, and reads the note by which a later restart will be known.
async fn meet(view: &View, server: &Server) -> Result<()> {
    let survey = view.survey(server).await?;
    if let Some(policy) = survey.evicts_locks() {
        tracing::warn!(
            "Redis at {server} has maxmemory-policy {policy}, and may evict a held lock \
             when its memory is full; set it to noeviction"
        );
    }
    if let Some(uptime) = survey.uptime.filter(|_| !survey.is_durable()) {
        tokio::time::sleep(HOLDERS_LEAD.saturating_sub(uptime)).await;
    }
    view.restart(server).await.map(drop)
}

fn damaged(what: &str) -> Error {
    let message = format!("{what} is not as this version writes it");
    Error::new(ErrorKind::Incompatible, message)
}

/// A reply as a `T`, unless it is an error.
fn read<T: FromRedisValue>(reply: Value) -> Result<T> {
    // The crate's own message would quote the whole reply, payloads included.
    T::from_redis_value(reply.extract_error().map_err(Error::unavailable)?)
        .map_err(|_| damaged("a reply"))
}

fn time(micros: i64) -> Result<Timestamp> {
    Timestamp::from_microsecond(micros).map_err(|_| damaged("a time"))
}
