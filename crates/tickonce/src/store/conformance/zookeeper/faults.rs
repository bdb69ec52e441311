//! Servers that crash, and connections that stall.

use std::time::Duration;

use tickonce_testkit::{Proxy, Setup, ZooKeeper, eventually};

use super::{LONG, SERVER, acquire, claim, fresh_root, renew};
use crate::job::Layout;
use crate::store::{Ask, Grant};
use crate::{ErrorKind, Locks, Store};

const LAYOUTS: [Layout; 2] = [Layout::Native, Layout::ShedLock];

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn leases_outlive_the_leader_and_tokens_grow() {
    let servers = ZooKeeper::start_with(Setup {
        members: 3,
        ..Setup::default()
    });
    let ours = Store::connect(servers.url()).await.unwrap();
    let mut leases = Vec::new();
    for layout in LAYOUTS {
        let lock = Locks::new(ours.clone()).layout(layout).lock("x");
        leases.push(lock.ttl(Duration::from_secs(21)).acquire().await.unwrap());
    }
    servers.stop_member(servers.leader());
    let leader = servers.leader();

    let theirs = Store::connect(servers.url()).await.unwrap();
    let theirs = LAYOUTS.map(|layout| Locks::new(theirs.clone()).layout(layout));
    let expires = async |locks: &Locks| locks.list("").await.unwrap()[0].expires();
    let before = [expires(&theirs[0]).await, expires(&theirs[1]).await];
    for ((locks, lease), before) in theirs.iter().zip(leases).zip(before) {
        eventually("a renewal under the new leader", async || {
            assert!(locks.lock("x").try_acquire().await.unwrap().is_none());
            (expires(locks).await > before).then_some(())
        })
        .await;
        assert!(!lease.is_lost());
        let token = lease.token();
        lease.release().await.unwrap();
        let next = locks.lock("x").try_acquire().await.unwrap().unwrap();
        assert!(next.token() >> 32 > token >> 32, "a new epoch");
    }

    servers.stop_member(leader);
    let error = theirs[0].lock("y").try_acquire().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "without a majority");
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn locks_and_marks_outlive_a_crash_and_the_next_call_reconnects() {
    let server = ZooKeeper::start();
    let store = Store::connect(server.url()).await.unwrap();
    let (held, wait, mark) = (claim("x", "a", LONG), None, Some(7));
    let granted = store.locks().acquire(&held, Ask { wait, mark }).await;
    assert!(renew(&store, &held).await);
    server.restart();

    assert!(renew(&store, &held).await);
    let token = acquire(&store, &held).await.unwrap();
    assert_eq!(granted.unwrap(), Grant::Token(token));
    let rival = claim("x", "b", LONG);
    let refusal = store.locks().acquire(&rival, Ask { wait, mark }).await;
    assert_eq!(refusal.unwrap(), Grant::Marked(7));
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn a_stalled_host_costs_one_call_and_its_unheard_grant_is_found_again() {
    for layout in LAYOUTS {
        let root = fresh_root();
        let proxies = [(); 2].map(|()| Proxy::start(SERVER.ports()[0]));
        let connect = async |url| {
            let store = Store::connect(format!("{url}{root}?shedlock_prefix={root}/java"));
            store.await.unwrap().in_layout(layout).unwrap()
        };
        proxies[1].stall();
        let store = connect(SERVER.url_via(&proxies)).await;
        let direct = connect(SERVER.url()).await;
        proxies[1].heal();
        proxies[0].drop_replies();

        // ShedLock's acquire reads first, and so never gets as far as its write.
        let ours = claim("x", "a", LONG);
        if layout == Layout::ShedLock {
            acquire(&direct, &ours).await.unwrap();
        }
        let granted = eventually("the grant", async || {
            direct.locks().list("").await.unwrap().1.pop()
        });
        let holder = tokio::select! {
            biased;
            _ = acquire(&store, &ours) => panic!("no answer can have come"),
            holder = granted => holder,
        };
        // The client itself would notice the stall only after 6 s.
        let store = store.impatient(Duration::from_secs(5));
        let again = store.call(store.locks().acquire(&ours, Ask::default()));
        assert_eq!(again.await.unwrap(), Grant::Token(holder.token.unwrap()));
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn a_host_that_refused_is_asked_again_while_another_is_silent() {
    let proxies = [(); 2].map(|()| Proxy::start(SERVER.ports()[0]));
    proxies[0].stall();
    proxies[1].cut();
    let url = format!("{}{}", SERVER.url_via(&proxies), fresh_root());
    let election = async {
        tokio::time::sleep(Duration::from_millis(600)).await;
        proxies[1].heal();
    };
    tokio::join!(Store::connect(url), election).0.unwrap();
}
