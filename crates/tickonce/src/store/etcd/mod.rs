//! Locks on etcd, through its JSON gateway.
//!
//! A lock is a key on an etcd lease of its own, and its token is the key's
//! `create_revision`. In this folder "lease" always means etcd's.

mod acquire;
mod api;
mod gateway;
mod keys;
mod locks;
mod memo;
mod release;
mod renew;

use std::sync::Arc;
use std::time::Duration;

use self::gateway::{Connection, Gateway};
use self::keys::Keys;
use self::locks::{Locks, Table};
use super::address::Address;
use super::pool::Pool;
use super::{Backend, LockSide, StoreBuilder, schema};
use crate::{Error, Result};

const PORT: u16 = 2379;
const CONNECTIONS: usize = 8;

/// etcd grants and revokes leases one at a time. A batch spends this long on
/// those that can be done without, so that it ends before its caller gives up.
const SPARE_TIME: Duration = Duration::from_millis(200);

pub(super) async fn open(builder: &StoreBuilder) -> Result<Backend> {
    let mut address = Address::parse(&builder.url, PORT)?;
    if !address.path.is_empty() {
        return Err(Error::invalid(
            "an etcd URL has no path; keep applications apart with a namespace",
        ));
    }
    let prefix = address.params.take("shedlock_prefix");
    let shedlock = Keys::shedlock(prefix.as_deref().unwrap_or("shedlock"), &builder.namespace);
    let gateway = Arc::new(Gateway::new(address)?);
    let pool = |size| {
        let gateway = gateway.clone();
        Arc::new(Pool::new(size, move || gateway.clone().connect()))
    };

    let main: Arc<Pool<Connection>> = pool(CONNECTIONS);
    // An account that may only use ShedLock's keys cannot harm ours.
    let key = Keys::native(&builder.namespace).schema();
    let note = main.run(&key, |etcd, key| Box::pin(etcd.peek(key))).await?;
    schema::check_note(note.as_deref())?;
    let side = |keys| {
        let table = Arc::new(Table::new(keys));
        LockSide {
            main: Arc::new(Locks::new(table.clone(), main.clone())),
            renewals: Arc::new(Locks::new(table, pool(1))),
        }
    };
    let native = side(Keys::native(&builder.namespace));
    Ok(Backend::remote(native, Some(side(shedlock))))
}
