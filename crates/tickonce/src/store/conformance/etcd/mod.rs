//! What is particular to etcd.

mod connections;
mod leases;
mod shedlock;

use std::time::Duration;

use serde_json::Value;
use tickonce_testkit::{Etcd, Setup};

use super::Site;
use crate::Store;
use crate::job::Layout;
use crate::store::{Ask, Claim, Grant};

impl Site {
    pub(super) fn etcd(layout: Layout) -> Self {
        let server = Etcd::start();
        Self {
            layout,
            ..Self::new(server.url(), server)
        }
    }
}

async fn start() -> (Etcd, Store) {
    let etcd = Etcd::start();
    let store = Store::connect(etcd.url()).await.unwrap();
    (etcd, store)
}

/// With the account `app:s3cret`, which may use only the keys under `prefix`.
fn start_for(prefix: &str) -> Etcd {
    let etcd = Etcd::start_with(Setup {
        password: true,
        ..Setup::default()
    });
    etcd.cli(&["user", "add", "app:s3cret"]);
    etcd.cli(&["role", "add", "app"]);
    etcd.cli(&[
        "role",
        "grant-permission",
        "--prefix",
        "app",
        "readwrite",
        prefix,
    ]);
    etcd.cli(&["user", "grant-role", "app", "app"]);
    etcd
}

fn claim(name: &str, owner: &str, seconds: f64) -> Claim {
    Claim {
        name: name.into(),
        owner: owner.into(),
        ttl: Duration::from_secs_f64(seconds),
    }
}

async fn acquire(store: &Store, claim: &Claim) -> Option<u64> {
    match store.locks().acquire(claim, Ask::default()).await.unwrap() {
        Grant::Token(token) => Some(token),
        _ => None,
    }
}

async fn renew(store: &Store, claims: &[Claim]) -> Vec<bool> {
    store.lock_side().renewals.renew(claims).await.unwrap()
}

fn ask(etcd: &Etcd, args: &[&str]) -> Value {
    serde_json::from_str(&etcd.cli(&[args, &["--write-out=json"]].concat())).unwrap()
}

/// It grows with each write that etcd keeps in its history.
fn revision(etcd: &Etcd) -> u64 {
    let answer = ask(etcd, &["get", "none"]);
    answer["header"]["revision"].as_u64().unwrap()
}

fn lease_count(etcd: &Etcd) -> usize {
    etcd.cli(&["lease", "list"]).lines().count() - 1
}

/// The lease that `key` is on, as `etcdctl` takes it.
fn lease_of(etcd: &Etcd, key: &str) -> String {
    let lease = ask(etcd, &["get", key])["kvs"][0]["lease"].as_u64();
    format!("{:x}", lease.unwrap())
}

/// In seconds.
fn lease_length(etcd: &Etcd, key: &str) -> u64 {
    let answer = ask(etcd, &["lease", "timetolive", &lease_of(etcd, key)]);
    answer["granted-ttl"].as_u64().unwrap()
}
