//! Redis 6 and later: a single server, Sentinel or Cluster.
//!
//! The `redis` crate speaks the protocol on one connection. Finding servers is
//! done here, because its own clients cannot keep `WAIT` on the connection of
//! a write, or be given a TLS provider.

mod client;
mod jobs;
mod layout;
mod link;
mod locks;
mod script;
mod settings;
mod slots;
mod tls;
mod trip;
mod view;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use redis::{FromRedisValue, InfoDict, Value, cmd};

use self::client::{Ack, Client};
use self::locks::Locks;
use self::script::Script;
use self::settings::Settings;
use super::{Backend, LockSide, StoreBuilder, schema};
use crate::host::Host;
use crate::job::Layout;
use crate::{Error, ErrorKind, Result};

/// How long connecting waits for an answer that can only lead to a warning.
const ADVICE_TIMEOUT: Duration = Duration::from_secs(2);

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
    schema::check_note(note.as_deref())?;
    let checks = view.primaries().into_iter().map(async |server| {
        let mut link = view.link(server).await.ok()?;
        // Hosted servers tend to forbid `CONFIG`, and allow this.
        let memory = link.send(cmd("INFO").arg("memory")).await.ok()?;
        let policy: String = read::<InfoDict>(memory).ok()?.get("maxmemory_policy")?;
        if policy != "noeviction" {
            tracing::warn!(
                "Redis at {server} has maxmemory-policy {policy}, and may evict a held lock \
                 or a job when its memory is full; set it to noeviction"
            );
        }
        Some(())
    });
    let _ = tokio::time::timeout(ADVICE_TIMEOUT, join_all(checks)).await;

    let side = |layout| LockSide {
        main: Arc::new(Locks::new(main.clone(), layout)),
        renewals: Arc::new(Locks::new(client(), layout)),
    };
    Ok(Backend {
        jobs: Some(Arc::new(jobs::Jobs::new(&settings))),
        locks: side(Layout::Native),
        shedlock: Some(side(Layout::ShedLock)),
        host: Host::System,
        writes: None,
    })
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
