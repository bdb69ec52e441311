//! Restarts, failovers, silence, full memory and moving slots.

use tickonce_testkit::{Proxy, eventually};
use tokio::task::block_in_place;

use super::*;
use crate::store::Select;

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_lock_outlives_a_restart_with_an_append_only_file() {
    let server = Redis::start_with(&[("appendonly", "yes"), ("appendfsync", "always")]);
    let store = site(server.url()).connect().await;
    let token = acquire(&store, "x", "a").await.unwrap();
    assert!(renew(&store, "x", "a").await.unwrap());
    assert!(create_job(&store, "job").await.unwrap());
    server.restart();
    assert!(renew(&store, "x", "a").await.unwrap());
    assert_eq!(acquire(&store, "x", "b").await.unwrap(), None);
    assert_eq!(acquire(&store, "x", "a").await.unwrap(), token);
    assert!(!create_job(&store, "job").await.unwrap());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs Redis; run scripts/test"]
async fn a_lease_follows_a_sentinel_failover() {
    let servers = RedisSentinel::start();
    let site = site(sentinel_url(&servers));
    let lock = site.locks().await.lock("x").ttl(Duration::from_secs(24));
    let lease = lock.acquire().await.unwrap();
    let mut held = lease.held().clone();
    eventually("the replica to have the lock", async || {
        let keys = servers.replica().cli(&["-n", "2", "keys", "*held:lock/x"]);
        (!keys.is_empty()).then_some(())
    })
    .await;
    // The watchdog is then connected to the primary that goes.
    held.changed().await;

    block_in_place(|| {
        let old = servers.primary();
        servers.fail_over();
        old.stop();
        servers.sentinels()[0].stop();
    });
    let before = std::time::Instant::now() + held.expires_in();
    eventually("a renewal", async || {
        let after = std::time::Instant::now() + held.expires_in();
        (after > before + Duration::from_secs(1)).then_some(())
    })
    .await;
    assert!(!lease.is_lost());
    assert!(lock.try_acquire().await.unwrap().is_none());
    let token = lease.token();
    lease.release().await.unwrap();
    assert!(lock.try_acquire().await.unwrap().unwrap().token() > token);
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_demoted_primary_is_left_even_by_reads() {
    let old = Redis::start();
    let new = old.start_replica();
    let url = format!(
        "{},127.0.0.1:{}?accept_data_loss=true",
        old.url(),
        new.port()
    );
    let site = site(url);
    let (store, jobs) = (
        site.connect().await,
        Select::Page {
            after: "",
            limit: 9,
        },
    );
    let counts = async || {
        let sessions = store.locks().list("node/").await.unwrap().1.len();
        let jobs = store.jobs().load(Kind::Job, jobs).await.unwrap().1.len();
        (sessions, jobs)
    };
    assert_eq!(counts().await, (0, 0));

    new.cli(&["replicaof", "no", "one"]);
    // Without the password it never catches up.
    old.cli(&["config", "set", "masterauth", "wrong"]);
    old.cli(&["replicaof", "127.0.0.1", &new.port().to_string()]);
    let other = site.connect().await;
    acquire(&other, "node/1", "a").await.unwrap().unwrap();
    assert!(create_job(&other, "job").await.unwrap());
    assert_eq!(counts().await, (1, 1));
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn too_few_replicas_is_an_error_however_often_it_is_asked() {
    let primary = Redis::start();
    let replica = primary.start_replica();
    let store = site(primary.url() + "?replicas=1").connect().await;
    // A replica counts only from its first report, which takes up to a second.
    eventually("a grant", async || acquire(&store, "x", "a").await.ok()?).await;
    assert_ne!(replica.cli(&["keys", "*held:x"]), "");
    assert!(renew(&store, "x", "a").await.unwrap());
    assert!(create_job(&store, "first").await.unwrap());
    assert_ne!(replica.cli(&["keys", "*jobs:heads:2"]), "");

    // It stays connected and falls behind, so only a write of the call's own can show it.
    replica.cli(&["client", "pause", "600000", "write"]);
    let (short, names) = ("0 of 1 replicas", ["second".into()]);
    for _ in 0..2 {
        assert_fails(acquire(&store, "y", "a").await, short);
        assert_fails(create_job(&store, "second").await, short);
    }
    assert_fails(renew(&store, "x", "a").await, short);
    let load = store.jobs().load(Kind::Job, Select::Names(&names));
    assert_fails(load.await, short);
    release(&store, "y", "a").await;

    replica.cli(&["client", "unpause"]);
    eventually("a grant", async || acquire(&store, "y", "b").await.ok()?).await;
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_cluster_waits_for_replicas_too() {
    for site in [site, shedlock_site] {
        let store = site(CLUSTER.url() + "?replicas=1").connect().await;
        assert_fails(acquire(&store, "x", "a").await, "0 of 1 replicas");
    }
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_silent_connection_is_left_after_one_call() {
    let proxy = Proxy::start(SINGLE.port());
    let url = format!("{},127.0.0.1:{}", SINGLE.url_via(&proxy), SINGLE.port());
    let site = site(url);
    // On a busy machine the second host can win the race.
    let store = eventually("a connection through the proxy", async || {
        proxy.heal();
        let store = site.connect().await;
        proxy.stall();
        let hasty = store.impatient(Duration::from_millis(250));
        acquire(&hasty, "x", "a").await.is_err().then_some(store)
    })
    .await;
    assert!(acquire(&store, "x", "a").await.unwrap().is_some());
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn full_memory_refuses_whole_calls_and_keeps_held_locks() {
    let server = Redis::start();
    let store = site(server.url()).connect().await;
    acquire(&store, "x", "a").await.unwrap().unwrap();
    acquire(&store, "node/1", "a").await.unwrap().unwrap();
    server.cli(&["config", "set", "maxmemory", "1"]);
    assert_fails(acquire(&store, "y", "a").await, "maxmemory");
    assert_fails(create_job(&store, "job").await, "tickonce runs prune");
    assert_eq!(server.cli(&["keys", "*jobs*"]), "");
    assert!(renew(&store, "x", "a").await.unwrap());
    assert!(renew(&store, "node/1", "a").await.unwrap());
    release(&store, "x", "a").await;
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_server_with_no_room_for_renewals_grants_nothing_and_takes_nothing_granted() {
    let server = Redis::start();
    let (holder, late) = (site(server.url()), site(server.url()));
    let (holder, late) = (holder.connect().await, late.connect().await);
    acquire(&holder, "x", "a").await.unwrap().unwrap();
    server.cli(&["config", "set", "maxclients", "1"]);
    assert!(renew(&holder, "x", "a").await.unwrap());
    assert_fails(
        acquire(&late, "x", "b").await,
        "the connection for renewals",
    );
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_lock_follows_its_slot_to_another_node() {
    let cluster = RedisCluster::start();
    let site = site(cluster.url());
    let (store, idle) = (site.connect().await, site.connect().await);
    let token = acquire(&store, "x", "a").await.unwrap().unwrap();
    assert!(renew(&store, "x", "a").await.unwrap());

    let slot = cluster.cli(&["cluster", "keyslot", &site.namespace]);
    let nodes = cluster.nodes();
    let at = nodes
        .iter()
        .position(|node| !node.cli(&["keys", "*held*"]).is_empty());
    let (from, to) = (&nodes[at.unwrap()], &nodes[(at.unwrap() + 1) % 3]);
    let [from_id, to_id] = [from, to].map(|node| node.cli(&["cluster", "myid"]));
    to.cli(&["cluster", "setslot", &slot, "importing", &from_id]);
    from.cli(&["cluster", "setslot", &slot, "migrating", &to_id]);
    let (port, keys) = (to.port().to_string(), from.cli(&["keys", "*"]));
    let mut migrate = vec!["migrate", "127.0.0.1", &port, "", "0", "30000"];
    migrate.extend(["auth", cluster.password(), "keys"]);
    migrate.extend(keys.lines());
    from.cli(&migrate);
    assert!(renew(&store, "x", "a").await.unwrap(), "half-way");
    assert_fails(acquire(&store, "x", "b").await, "being moved");

    for node in [to, from].into_iter().chain(nodes) {
        node.cli(&["cluster", "setslot", &slot, "node", &to_id]);
    }
    assert_eq!(idle.locks().list("").await.unwrap().1.len(), 1);
    assert!(renew(&store, "x", "a").await.unwrap());
    assert_eq!(acquire(&store, "x", "b").await.unwrap(), None);
    release(&store, "x", "a").await;
    assert!(acquire(&store, "x", "b").await.unwrap().unwrap() > token);
}
