//! What PostgreSQL and MySQL share: hosts, connections, and values as literals.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::BoxFuture;

use super::shedlock::{self, Dialect};
use super::{Access, Driver, schema};
use crate::store::pool::Pool;
use crate::store::{Backend, TIMEOUT};
use crate::{Error, Result};

/// The most connections of each kind. They are opened as they are needed.
const READERS: usize = 3;
const WRITERS: usize = 4;

/// The servers of a URL, each as the options `O` that reach it.
pub(in crate::store) struct Hosts<O, C> {
    all: Vec<O>,
    /// Fails unless the server is a primary.
    connect: fn(&O) -> BoxFuture<'_, Result<C>>,
    last_good: AtomicUsize,
}

impl<O, C> Hosts<O, C> {
    pub(in crate::store) fn new(all: Vec<O>, connect: fn(&O) -> BoxFuture<'_, Result<C>>) -> Self {
        Self {
            all,
            connect,
            last_good: AtomicUsize::new(0),
        }
    }

    async fn connect(&self) -> Result<C> {
        if let [only] = &self.all[..] {
            return (self.connect)(only).await;
        }
        let (count, first) = (self.all.len(), self.last_good.load(Relaxed));
        // Silent hosts must leave time for the others.
        let patience = TIMEOUT / (count as u32 + 1);
        let mut causes = Vec::new();
        for at in (first..count).chain(0..first) {
            let cause = match tokio::time::timeout(patience, (self.connect)(&self.all[at])).await {
                Ok(Ok(connection)) => {
                    self.last_good.store(at, Relaxed);
                    return Ok(connection);
                }
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer".into(),
            };
            causes.push(format!("host {}: {cause}", at + 1));
        }
        Err(Error::unavailable(causes.join("; ")))
    }
}

/// Reads have their own connections, so that a busy dashboard delays no firing.
pub(in crate::store) struct Pools<C> {
    readers: Pool<C>,
    writers: Pool<C>,
}

impl<C> Pools<C> {
    pub(in crate::store) fn of(&self, access: Access) -> &Pool<C> {
        match access {
            Access::Read => &self.readers,
            Access::Write => &self.writers,
        }
    }
}

/// Connects, and runs `create` if a table is missing.
pub(in crate::store) async fn open<O, C>(
    namespace: &str,
    hosts: Hosts<O, C>,
    create: &str,
    shedlock: shedlock::Settings,
) -> Result<Backend>
where
    O: Send + Sync + 'static,
    C: Send + 'static,
    Pools<C>: Dialect,
{
    let hosts = Arc::new(hosts);
    let pool = |size| {
        let hosts = hosts.clone();
        Pool::new(size, move || {
            let hosts = hosts.clone();
            async move { hosts.connect().await }
        })
    };
    let pools = |writers| Pools {
        readers: pool(READERS),
        writers: pool(writers),
    };
    let main = Arc::new(pools(WRITERS));
    // Apart, so that a wrong password is not reported as a missing table.
    main.fetch(Access::Read, "SELECT 1", &[]).await?;
    let create = async { main.fetch(Access::Write, create, &[]).await.map(drop) };
    schema::prepare(&*main, create).await?;
    // Each layout's watchdog has a runtime of its own, and only writes.
    Ok(Backend {
        shedlock: Some(shedlock::side(shedlock, main.clone(), pools(1))),
        ..super::backend(namespace, main, pools(1))
    })
}

/// `query` with each `$n` replaced by what `literal` writes for that parameter.
/// What it has written is never read again, so a `$1` in a value stays text.
pub(in crate::store) fn inline<P>(
    query: &str,
    params: &[P],
    literal: impl Fn(&mut String, &P),
) -> String {
    let mut pieces = query.split('$');
    let mut sql = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
        match piece[..piece.len() - rest.len()].parse::<usize>() {
            Ok(number) => literal(&mut sql, &params[number - 1]),
            // A JSON path.
            Err(_) => sql.push('$'),
        }
        sql.push_str(rest);
    }
    sql
}

#[cfg(test)]
mod tests {
    use super::inline;

    #[test]
    fn a_value_that_looks_like_a_parameter_stays_a_value() {
        let mut params = ["$2"; 10];
        params[9] = "ten";
        let sql = inline("$1, '$.a', $10$1", &params, |sql, text| sql.push_str(text));
        assert_eq!(sql, "$2, '$.a', ten$2");
    }
}
