//! How locks use etcd's leases, and what they cost it.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tickonce_testkit::{Etcd, Proxy, Setup};

use super::*;
use crate::{ErrorKind, Locks};

const KEY: &str = "tickonce/default/held/x";

/// How many calls on keys and leases etcd has counted.
async fn requests(etcd: &Etcd) -> u64 {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let url = format!("http://127.0.0.1:{}/metrics", etcd.ports()[0]);
    let response = client.build().unwrap().get(url).send().await.unwrap();
    let metrics = response.text().await.unwrap();
    let counts = metrics.lines().filter(|line| {
        line.starts_with("grpc_server_started_total")
            && (line.contains("etcdserverpb.KV") || line.contains("etcdserverpb.Lease"))
    });
    let count = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    counts.map(count).sum()
}

async fn cost<T>(etcd: &Etcd, call: impl Future<Output = T>) -> (u64, T) {
    let before = requests(etcd).await;
    let answer = call.await;
    (requests(etcd).await - before, answer)
}

async fn hold_many(store: &Store, count: usize, seconds: f64) -> Vec<Claim> {
    let claims = Vec::from_iter((0..count).map(|n| claim(&format!("{n:04}"), "a", seconds)));
    let tokens = join_all(claims.iter().map(|claim| acquire(store, claim))).await;
    assert!(tokens.iter().all(Option::is_some));
    claims
}

#[tokio::test]
#[ignore = "needs etcd; run scripts/test"]
async fn a_ttl_that_etcd_cannot_honour_is_refused_and_others_are_rounded_up() {
    let (etcd, store) = start().await;
    let lock = Locks::new(store.clone()).lock("x");
    let lock = lock.ttl(Duration::from_millis(1999));
    let error = lock.try_acquire().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains("no shorter than 2s"), "{error}");
    let check = |seconds| store.locks().check("x", Duration::from_secs(seconds));
    assert_eq!(
        [2, 9_000_000_000, 9_000_000_001].map(|seconds| check(seconds).is_ok()),
        [true, true, false]
    );

    acquire(&store, &claim("x", "a", 600.001)).await.unwrap();
    assert_eq!(lease_length(&etcd, KEY), 601);
    acquire(&store, &claim("x", "a", 9e9)).await.unwrap();
    assert_eq!(lease_length(&etcd, KEY), 9_000_000_000);
}

#[tokio::test]
#[ignore = "needs etcd; run scripts/test"]
async fn an_acquire_is_two_requests_and_a_release_one_that_leaves_no_lease() {
    let (etcd, store) = start().await;
    for mark in [None, Some(1), Some(2)] {
        let (ours, ask) = (claim("x", "a", 600.0), Ask { wait: None, mark });
        let (count, grant) = cost(&etcd, store.locks().acquire(&ours, ask)).await;
        assert!(matches!(grant, Ok(Grant::Token(_))));
        // A lock's first mark costs one more.
        assert_eq!(count, if mark == Some(1) { 3 } else { 2 });
        let (count, released) = cost(&etcd, store.locks().release(&[claim("x", "a", 0.0)])).await;
        released.unwrap();
        assert_eq!((count, lease_count(&etcd)), (1, 0));
    }
}

#[tokio::test]
#[ignore = "needs etcd; run scripts/test"]
async fn refused_attempts_leave_no_lease_and_write_nothing() {
    let (etcd, store) = start().await;
    acquire(&store, &claim("x", "a", 600.0)).await.unwrap();
    let theirs = claim("x", "b", 600.0);
    assert_eq!(acquire(&store, &theirs).await, None);
    assert_eq!(cost(&etcd, acquire(&store, &theirs)).await, (1, None));
    assert_eq!(lease_count(&etcd), 1);

    let (before, wait) = (revision(&etcd), Some(Duration::from_secs(600)));
    for _ in 0..20 {
        let poll = store.locks().acquire(&theirs, Ask { wait, mark: None });
        assert_eq!(poll.await.unwrap(), Grant::Busy);
    }
    // The waiter's place is one key on one lease.
    assert_eq!((revision(&etcd), lease_count(&etcd)), (before + 1, 2));
}

#[tokio::test]
#[ignore = "needs etcd; run scripts/test"]
async fn a_thousand_renewals_are_nine_requests_that_write_nothing_and_miss_no_loss() {
    let (etcd, store) = start().await;
    let claims = &hold_many(&store, 1001, 600.0).await[..1000];
    assert_eq!(store.locks().list("").await.unwrap().1.len(), 1001);
    etcd.cli(&["del", "tickonce/default/held/0007"]);
    etcd.cli(&["put", "--ignore-lease", "tickonce/default/held/0999", "b"]);
    let expected = Vec::from_iter((0..1000).map(|n| n != 7 && n != 999));
    assert_eq!(renew(&store, claims).await, expected);

    // Several times, since the gateway cuts a stream short only when it loses a race.
    let before = revision(&etcd);
    for _ in 0..10 {
        let (count, renewed) = cost(&etcd, renew(&store, claims)).await;
        assert_eq!((count, &renewed), (9, &expected));
    }
    assert_eq!(revision(&etcd), before);

    // More than can be moved to shorter leases in one call.
    let shorter = Vec::from_iter(claims.iter().map(|old| claim(&old.name, "a", 500.0)));
    assert_eq!(renew(&store, &shorter).await, expected);
    assert_eq!(lease_length(&etcd, "tickonce/default/held/0000"), 500);
}

#[tokio::test]
#[ignore = "needs etcd; run scripts/test"]
async fn another_ttl_takes_another_lease_and_keeps_the_token() {
    let (etcd, store) = start().await;
    let token = acquire(&store, &claim("x", "a", 600.0)).await;
    for seconds in [900, 300] {
        let ours = [claim("x", "a", seconds as f64)];
        assert_eq!(renew(&store, &ours).await, [true]);
        assert_eq!((lease_length(&etcd, KEY), lease_count(&etcd)), (seconds, 1));
        assert_eq!(store.locks().list("").await.unwrap().1[0].token, token);
    }
    let ours = [claim("x", "a", 0.0)];
    store.locks().release(&ours).await.unwrap();
    assert_eq!((&*etcd.cli(&["get", KEY]), lease_count(&etcd)), ("", 0));
}

#[tokio::test]
#[ignore = "needs etcd; run scripts/test"]
async fn a_hold_outlives_its_process_and_a_restart() {
    let (etcd, store) = start().await;
    let mut claims = hold_many(&store, 200, 900.0).await;
    for claim in &mut claims {
        claim.ttl = Duration::from_millis(599_500);
    }
    store.locks().release(&claims).await.unwrap();
    drop(store);
    etcd.restart();

    let store = Store::connect(etcd.url()).await.unwrap();
    assert!(store.locks().clear("0000").await.unwrap());
    assert_eq!(acquire(&store, &claim("0199", "b", 600.0)).await, None);
    assert_eq!(lease_length(&etcd, "tickonce/default/held/0199"), 600);
    let (_, holders) = store.locks().list("").await.unwrap();
    let holds = holders.iter().filter(|holder| holder.owner.is_empty());
    assert_eq!(holds.count(), 199);
}

#[tokio::test]
#[ignore = "needs etcd; run scripts/test"]
async fn a_cluster_with_a_longer_shortest_lease_is_still_renewed_without_writes() {
    let etcd = Etcd::start_with(Setup {
        settings: &[("election-timeout", "10000")],
        ..Setup::default()
    });
    let store = Store::connect(etcd.url()).await.unwrap();
    let ours = [claim("x", "a", 2.0)];
    acquire(&store, &ours[0]).await.unwrap();
    let before = revision(&etcd);
    assert_eq!(renew(&store, &ours).await, [true]);
    assert_eq!((lease_length(&etcd, KEY), revision(&etcd)), (15, before));
}

#[tokio::test]
#[ignore = "needs etcd; run scripts/test"]
async fn a_full_store_is_an_error_with_the_cause() {
    let etcd = Etcd::start_with(Setup {
        settings: &[("quota-backend-bytes", "300000")],
        ..Setup::default()
    });
    let store = Store::connect(etcd.url()).await.unwrap();
    let large = claim("y", &"b".repeat(400_000), 600.0);
    for claim in [large, claim("z", "a", 600.0)] {
        let error = store.locks().acquire(&claim, Ask::default()).await;
        let error = error.unwrap_err().to_string();
        assert!(error.contains("database space exceeded"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs etcd; run scripts/test"]
async fn a_release_that_is_overtaken_by_a_move_still_frees_the_lock() {
    let etcd = start_for("tickonce/");
    for old_lease_survives in [false, true] {
        let proxies = [(); 2].map(|()| Proxy::start(etcd.ports()[0]));
        let hosts = proxies
            .each_ref()
            .map(|proxy| format!("127.0.0.1:{}", proxy.port()));
        proxies[1].cut();
        let url = format!("etcd://app:s3cret@{}", hosts.join(","));
        let store = Store::connect(url).await.unwrap();
        acquire(&store, &claim("x", "a", 600.0)).await.unwrap();
        // The account cannot revoke a lease while it has a key of somebody else's.
        if old_lease_survives {
            etcd.cli(&["put", "--lease", &lease_of(&etcd, KEY), "other", "key"]);
        }

        // The release waits in one proxy while the renewal goes through the other.
        proxies[0].stall();
        proxies[1].heal();
        let ended = [claim("x", "a", 0.0)];
        let mut release = store.locks().release(&ended);
        assert!((&mut release).now_or_never().is_none());
        assert_eq!(renew(&store, &[claim("x", "a", 300.0)]).await, [true]);
        assert_eq!(lease_count(&etcd), 1 + usize::from(old_lease_survives));
        etcd.cli(&["del", "other"]);
        proxies[0].heal();
        release.await.unwrap();
        assert_eq!((&*etcd.cli(&["get", KEY]), lease_count(&etcd)), ("", 0));
    }
}
