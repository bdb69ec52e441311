//! ZooKeeper's sites, and what is particular to it.

mod access;
mod faults;
mod nodes;
mod shedlock;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tickonce_testkit::ZooKeeper;
use zookeeper_client::Client;

use super::Site;
use crate::Store;
use crate::job::Layout;
use crate::store::{Ask, Claim, Grant};

const LONG: Duration = Duration::from_secs(600);

/// Java is slow to start, so tests that break nothing share it.
static SERVER: LazyLock<ZooKeeper> = LazyLock::new(ZooKeeper::start);

impl Site {
    pub(super) fn zookeeper() -> Self {
        Self::zookeeper_at(&fresh_root())
    }

    pub(super) fn zookeeper_shedlock() -> Self {
        Self {
            layout: Layout::ShedLock,
            ..Self::zookeeper()
        }
    }

    fn zookeeper_at(root: &str) -> Self {
        let url = format!("{}{root}?shedlock_prefix={root}/java", SERVER.url());
        Self::new(url, ())
    }
}

fn fresh_root() -> String {
    static ROOTS: AtomicU32 = AtomicU32::new(0);
    format!("/tests/{}", ROOTS.fetch_add(1, Relaxed))
}

/// Another program's session on the shared server, with no account.
async fn stranger() -> Client {
    let connector = Client::connector().with_session_timeout(Duration::from_secs(40));
    let host = format!("127.0.0.1:{}", SERVER.ports()[0]);
    connector.connect(&host).await.unwrap()
}

fn claim(name: &str, owner: &str, ttl: Duration) -> Claim {
    Claim {
        name: name.into(),
        owner: owner.into(),
        ttl,
    }
}

async fn acquire(store: &Store, claim: &Claim) -> Option<u64> {
    match store.locks().acquire(claim, Ask::default()).await.unwrap() {
        Grant::Token(token) => Some(token),
        _ => None,
    }
}

async fn renew(store: &Store, claim: &Claim) -> bool {
    let renewals = &store.lock_side().renewals;
    renewals.renew(std::slice::from_ref(claim)).await.unwrap()[0]
}

async fn release(store: &Store, name: &str, owner: &str) {
    let claims = [claim(name, owner, Duration::ZERO)];
    store.locks().release(&claims).await.unwrap();
}
