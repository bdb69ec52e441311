//! Redis alone, under Sentinel and as a cluster.

mod access;
mod faults;
mod keys;
mod losses;
mod restarts;
mod shedlock;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tickonce_testkit::{Redis, RedisCluster, RedisSentinel};

use super::Site;
use crate::job::Layout;
use crate::store::{Ask, Body, Claim, Grant, Head, Kind, Write};
use crate::{Result, Store};

static SINGLE: LazyLock<Redis> = LazyLock::new(Redis::start);
static SENTINEL: LazyLock<RedisSentinel> = LazyLock::new(RedisSentinel::start);
static CLUSTER: LazyLock<RedisCluster> = LazyLock::new(RedisCluster::start);

/// A new namespace at `url`.
fn site(url: String) -> Site {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    Site {
        namespace: format!("app{}", COUNT.fetch_add(1, Ordering::Relaxed)),
        ..Site::new(url, ())
    }
}

fn shedlock_site(url: String) -> Site {
    Site {
        layout: Layout::ShedLock,
        ..site(url)
    }
}

fn sentinel_url(servers: &RedisSentinel) -> String {
    format!(
        "{}/2?accept_data_loss=true&sentinel_password={}",
        servers.url(),
        servers.password()
    )
}

fn claim(name: &str, owner: &str) -> Claim {
    Claim {
        name: name.into(),
        owner: owner.into(),
        ttl: Duration::from_secs(600),
    }
}

async fn acquire(store: &Store, name: &str, owner: &str) -> Result<Option<u64>> {
    let claim = claim(name, owner);
    let grant = store.call(store.locks().acquire(&claim, Ask::default()));
    Ok(match grant.await? {
        Grant::Token(token) => Some(token),
        _ => None,
    })
}

async fn renew(store: &Store, name: &str, owner: &str) -> Result<bool> {
    let claims = [claim(name, owner)];
    let renewals = &store.lock_side().renewals;
    Ok(store.call(renewals.renew(&claims)).await?[0])
}

async fn release(store: &Store, name: &str, owner: &str) {
    let ttl = Duration::ZERO;
    let claim = claim(name, owner);
    let claims = [Claim { ttl, ..claim }];
    store.locks().release(&claims).await.unwrap();
}

async fn create_job(store: &Store, name: &str) -> Result<bool> {
    let head = Head {
        version: 1,
        wake: Some(jiff::Timestamp::UNIX_EPOCH),
        route: 0,
        flags: Default::default(),
    };
    let (spec, state) = (Some("spec".into()), "state".into());
    let writes = [Write {
        name: name.into(),
        expected: None,
        body: Some(Body {
            position: None,
            head,
            spec,
            state,
        }),
        history: Vec::new(),
    }];
    Ok(store.call(store.jobs().commit(Kind::Job, &writes)).await?[0])
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, cause: &str) {
    let message = outcome.err().expect(cause).to_string();
    assert!(message.contains(cause), "{message}");
    assert!(!message.contains("s3cret"), "{message}");
}

suite!(
    single = site(SINGLE.url()),
    [jobs, locks, native],
    ignore = "needs Redis; run scripts/test"
);
suite!(
    sentinel = site(sentinel_url(&SENTINEL)),
    [jobs, locks, native],
    ignore = "needs Redis; run scripts/test"
);
suite!(
    cluster = site(CLUSTER.url()),
    [jobs, locks, native],
    ignore = "needs Redis; run scripts/test"
);
suite!(
    shedlock_single = shedlock_site(SINGLE.url()),
    [locks],
    ignore = "needs Redis; run scripts/test"
);
suite!(
    shedlock_cluster = shedlock_site(CLUSTER.url()),
    [locks],
    ignore = "needs Redis; run scripts/test"
);
