//! What the native layout leaves in the tree.

use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use tickonce_testkit::eventually;
use zookeeper_client::{Acls, CreateMode};

use super::{LONG, Site, acquire, claim, fresh_root, release, renew, stranger};
use crate::store::{Ask, Grant};

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn only_a_mark_keeps_the_node_of_a_free_lock() {
    let (root, tree) = (fresh_root(), stranger().await);
    let store = Site::zookeeper_at(&root).connect().await;
    let folder = format!("{root}/default");
    let nodes = async || tree.list_children(&folder).await.unwrap();
    let ask = async |name, owner, wait, mark| {
        let claim = claim(name, owner, LONG);
        let grant = store.locks().acquire(&claim, Ask { wait, mark }).await;
        grant.unwrap()
    };
    let leave = async || store.locks().leave(&claim("x", "b", LONG)).await.unwrap();

    ask("x", "a", None, None).await;
    release(&store, "x", "a").await;
    assert_eq!(nodes().await, [""; 0]);
    for waiter_leaves_first in [true, false] {
        ask("x", "a", None, None).await;
        assert_eq!(ask("x", "b", Some(LONG), None).await, Grant::Busy);
        if waiter_leaves_first {
            leave().await;
        }
        release(&store, "x", "a").await;
        if !waiter_leaves_first {
            assert_eq!(nodes().await, ["x"]);
            leave().await;
        }
        assert_eq!(nodes().await, [""; 0]);
    }

    ask("x", "a", None, None).await;
    let hold = [claim("x", "a", Duration::from_millis(1))];
    store.locks().release(&hold).await.unwrap();
    ask("marked", "a", None, Some(1)).await;
    release(&store, "marked", "a").await;
    for name in ["crashed 1", "crashed 2", "crashed 3"] {
        acquire(&store, &claim(name, "a", Duration::from_millis(1))).await;
    }
    eventually("expiry", async || {
        let (_, holders) = store.locks().list("").await.unwrap();
        holders.is_empty().then_some(())
    })
    .await;
    let forget = async |before, limit| store.locks().forget(before, limit).await.unwrap();
    assert_eq!(forget(Timestamp::UNIX_EPOCH, 9).await, 1, "the hold");
    assert_eq!(forget(Timestamp::now(), 2).await, 2);
    // However wrong the caller's clock is.
    ask("x", "a", None, None).await;
    assert_eq!(forget(Timestamp::MAX, 9).await, 1);
    release(&store, "x", "a").await;
    assert_eq!(nodes().await, ["marked"]);
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn a_lock_hangs_on_no_session_and_is_timed_by_the_leader() {
    let (root, tree) = (fresh_root(), stranger().await);
    let site = Site::zookeeper_at(&root);
    let ttl = Duration::from_secs(86_400) + Duration::from_nanos(1);
    let token = acquire(&site.connect().await, &claim("a/b.", "me", ttl)).await;

    let path = format!("{root}/default/a%2Fb%2E");
    let (data, stat) = tree.get_data(&path).await.unwrap();
    assert_eq!((&data[..], stat.ephemeral_owner), (&b"86400001"[..], 0));
    let (_, holders) = site.connect().await.locks().list("").await.unwrap();
    let expires = holders[0].expires.unwrap().as_millisecond();
    assert_eq!(expires, stat.mtime + 86_400_002);
    assert_eq!((holders[0].token, token), (token, Some(stat.czxid as u64)));
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn a_node_of_another_program_is_a_lock_that_never_expires() {
    let (root, tree) = (fresh_root(), stranger().await);
    let store = Site::zookeeper_at(&root).connect().await;
    let open = CreateMode::Persistent.with_acls(Acls::anyone_all());
    (tree.mkdir(&format!("{root}/default/x"), &open).await).unwrap();

    assert_eq!(acquire(&store, &claim("x", "a", LONG)).await, None);
    assert_eq!(store.locks().forget(Timestamp::MAX, 9).await.unwrap(), 0);
    let (_, holders) = store.locks().list("").await.unwrap();
    assert_eq!((holders[0].token, holders[0].expires), (None, None));
    assert!(store.locks().clear("x").await.unwrap());
    let token = acquire(&store, &claim("x", "a", LONG)).await.unwrap();

    release(&store, "x", "a").await;
    tree.delete(&format!("{root}/default"), None).await.unwrap();
    assert!(!renew(&store, &claim("x", "a", LONG)).await);
    assert!(acquire(&store, &claim("x", "b", LONG)).await.unwrap() > token);
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn batches_and_listings_of_the_longest_names_may_pass_a_megabyte() {
    let root = format!("{:x<201}", fresh_root());
    let site = Site::zookeeper_at("/long");
    let url = site.url.replacen("/long", &root, 1);
    let store = crate::Store::builder(url).namespace("长".repeat(66));
    let store = store.connect().await.unwrap();
    let long = |n| format!("{n:06}{}", "锁".repeat(83));
    let mut claims = Vec::from_iter((0..1500).map(|n| claim(&long(n), &"%".repeat(128), LONG)));
    let tokens = join_all(claims.iter().map(|claim| acquire(&store, claim))).await;
    assert!(tokens.iter().all(Option::is_some));

    let renewed = store.lock_side().renewals.renew(&claims[..1000]).await;
    assert_eq!(renewed.unwrap(), [true; 1000]);
    assert_eq!(store.locks().list("").await.unwrap().1.len(), 1500);
    claims.iter_mut().for_each(|it| it.ttl = Duration::ZERO);
    store.locks().release(&claims[..1000]).await.unwrap();
    assert_eq!(store.locks().list("").await.unwrap().1.len(), 500);

    (claims.iter_mut()).for_each(|it| it.ttl = Duration::from_millis(1));
    store.locks().release(&claims[1000..]).await.unwrap();
    eventually("the holds' end", async || {
        let (_, holders) = store.locks().list("").await.unwrap();
        holders.is_empty().then_some(())
    })
    .await;
    assert_eq!(
        store.locks().forget(Timestamp::now(), 1000).await.unwrap(),
        500
    );
}
