use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use tickonce_testkit::eventually;

use super::Site;
use crate::Store;
use crate::store::Claim;

const LONG: u64 = 600_000;

fn claim(name: &str, owner: &str, millis: u64) -> Claim {
    Claim {
        name: name.into(),
        owner: owner.into(),
        ttl: Duration::from_millis(millis),
    }
}

async fn acquire(store: &Store, name: &str, owner: &str, millis: u64) -> Option<u64> {
    let claim = claim(name, owner, millis);
    store.locks().acquire(&claim).await.unwrap()
}

async fn release(store: &Store, name: &str, owner: &str, hold: u64) {
    let claims = [claim(name, owner, hold)];
    store.locks().release(&claims).await.unwrap();
}

async fn renew(store: &Store, claims: &[(&str, &str)]) -> Vec<bool> {
    let claims = claims
        .iter()
        .map(|(name, owner)| claim(name, owner, 2 * LONG));
    let renewals = &store.backend().renewals;
    renewals.renew(&claims.collect::<Vec<_>>()).await.unwrap()
}

async fn names(store: &Store, prefix: &str) -> Vec<String> {
    let holders = store.locks().list(prefix).await.unwrap();
    holders
        .iter()
        .map(|holder| holder.name.to_string())
        .collect()
}

pub(super) async fn a_lock_has_one_holder_until_it_is_released(site: &Site) {
    let store = site.connect().await;
    let first = acquire(&store, "x", "a", LONG).await.unwrap();
    assert_eq!(acquire(&store, "x", "b", LONG).await, None);
    assert_eq!(
        acquire(&store, "x", "a", LONG).await,
        Some(first),
        "sent twice"
    );

    let holder = async || store.locks().list("x").await.unwrap().remove(0);
    let before = holder().await;
    assert_eq!((&*before.owner, before.token), ("a", first));
    assert_eq!(holder().await, before);
    assert_eq!(
        renew(&store, &[("y", "a"), ("x", "a")]).await,
        [false, true]
    );
    assert!(holder().await.expires > before.expires);

    release(&store, "x", "a", 0).await;
    assert_eq!(renew(&store, &[("x", "a")]).await, [false]);
    assert!(acquire(&store, "x", "b", LONG).await.unwrap() > first);
}

pub(super) async fn an_expired_lock_passes_on_and_its_old_owner_is_powerless(site: &Site) {
    let store = site.connect().await;
    let old = acquire(&store, "x", "a", 50).await.unwrap();
    let new = eventually("expiry", async || acquire(&store, "x", "b", LONG).await).await;
    assert!(new > old);
    assert_eq!(
        renew(&store, &[("x", "a"), ("x", "b")]).await,
        [false, true]
    );
    release(&store, "x", "a", 0).await;
    assert_eq!(acquire(&store, "x", "c", LONG).await, None);
}

pub(super) async fn a_release_can_hold_the_lock_but_ends_its_renewal(site: &Site) {
    let store = site.connect().await;
    acquire(&store, "x", "a", LONG).await.unwrap();
    release(&store, "x", "a", LONG).await;
    assert_eq!(acquire(&store, "x", "b", LONG).await, None);
    assert_eq!(renew(&store, &[("x", "a")]).await, [false]);
}

pub(super) async fn locks_are_listed_by_prefix_and_namespace(site: &Site) {
    let (here, there) = (site.connect().await, site.elsewhere().await);
    for name in ["a%/锁", "a%/", "A%/b", "ab/c", "a%/b ", "a%/b", "a%0"] {
        acquire(&here, name, "a", LONG).await.unwrap();
    }
    release(&here, "a%/", "a", 0).await;
    assert_eq!(names(&here, "a%/").await, ["a%/b", "a%/b ", "a%/锁"]);
    assert_eq!(names(&there, "").await, [""; 0]);
    assert_eq!(renew(&there, &[("a%0", "a")]).await, [false]);
    acquire(&there, "a%0", "b", LONG).await.unwrap();
}

pub(super) async fn tokens_grow_even_after_a_lock_is_forgotten(site: &Site) {
    let store = site.connect().await;
    acquire(&store, "held", "a", LONG).await.unwrap();
    let old = acquire(&store, "x", "a", 1).await.unwrap();
    let forget = async || store.locks().forget(Timestamp::now(), 9).await.unwrap();
    eventually("expiry", async || (forget().await == 1).then_some(())).await;
    assert!(acquire(&store, "x", "b", LONG).await.unwrap() > old);
    assert_eq!(names(&store, "").await, ["held", "x"]);
}

pub(super) async fn contenders_never_hold_a_lock_together(site: &Site) {
    let (inside, last) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
    let stores = join_all((0..4).map(|_| site.connect())).await;
    let contend = |(node, store): (usize, Store)| {
        let (inside, last) = (inside.clone(), last.clone());
        tokio::spawn(async move {
            for round in 0..10 {
                let owner = format!("{node}-{round}");
                let token = loop {
                    match acquire(&store, "x", &owner, LONG).await {
                        Some(token) => break token,
                        None => tokio::task::yield_now().await,
                    }
                };
                assert_eq!(inside.fetch_add(1, SeqCst), 0);
                assert!(last.swap(token, SeqCst) < token);
                assert_eq!(renew(&store, &[("x", &owner)]).await, [true]);
                inside.fetch_sub(1, SeqCst);
                release(&store, "x", &owner, 0).await;
            }
        })
    };
    for contender in join_all(stores.into_iter().enumerate().map(contend)).await {
        contender.unwrap();
    }
}
