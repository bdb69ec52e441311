//! What PostgreSQL and MySQL share: their pools, and values as literals.

use std::sync::Arc;

use super::link::{Hosts, Link};
use super::seats::Wire;
use super::shedlock::{self, Dialect};
use super::{Access, Driver};
use crate::Result;
use crate::store::Backend;
use crate::store::announcements::Channel;

/// The most connections of each kind. They are opened as they are needed.
const READERS: usize = 3;
const WRITERS: usize = 4;

/// Reads have their own connections, so that a busy dashboard delays no firing.
pub(in crate::store) struct Pools<C: Wire> {
    readers: Arc<Link<C>>,
    writers: Arc<Link<C>>,
    /// The watchdog's connection for the locks that are taken through these.
    renewals: Arc<Link<C>>,
}

impl<C: Wire> Pools<C> {
    pub(in crate::store) fn of(&self, access: Access) -> &Link<C> {
        match access {
            Access::Read => &self.readers,
            Access::Write => &self.writers,
        }
    }

    /// See [`Driver::open_renewals`].
    pub(in crate::store) async fn open_renewal_link(&self) -> Result<()> {
        if self.renewals.is_open() {
            return Ok(());
        }
        // Together, since the lease is already being counted.
        let (writer, renewals) = tokio::join!(self.writers.open(), self.renewals.open_apart());
        writer?;
        renewals.map_err(|error| error.about("cannot open the connection that renews locks"))
    }
}

/// Connects. `channel` makes the one for announcements, if the server has them.
pub(in crate::store) async fn open<C: Wire>(
    namespace: &str,
    hosts: Vec<C::Host>,
    shedlock: shedlock::Settings,
    channel: impl FnOnce(Arc<Pools<C>>) -> Option<Arc<dyn Channel>>,
) -> Result<Backend>
where
    Pools<C>: Dialect,
{
    let hosts = Hosts::<C>::new(hosts);
    let (readers, writers) = (Link::new(&hosts, READERS), Link::new(&hosts, WRITERS));
    // Each layout has a watchdog, which makes all its calls on one connection of its own.
    let layout = || {
        let renewals = Link::new(&hosts, 1);
        let pools = |readers: &Arc<Link<C>>, writers: &Arc<Link<C>>| Pools {
            readers: readers.clone(),
            writers: writers.clone(),
            renewals: renewals.clone(),
        };
        let main = Arc::new(pools(&readers, &writers));
        (main, pools(&renewals, &renewals))
    };
    let ((main, renewals), (java_main, java_renewals)) = (layout(), layout());
    // Apart, so that a wrong password is not reported as a missing table.
    main.fetch(Access::Read, "SELECT 1", &[]).await?;
    let channel = channel(main.clone());
    Ok(Backend {
        shedlock: Some(shedlock::side(shedlock, java_main, java_renewals)),
        ..super::open(namespace, (main, renewals), channel).await?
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
