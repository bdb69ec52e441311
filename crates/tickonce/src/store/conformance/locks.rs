//! What `LockStore` promises. The first tests hold in every layout.

use std::time::Duration;

use jiff::Timestamp;
use tickonce_testkit::eventually;

use super::Site;
use crate::Store;
use crate::store::{Ask, Claim, Grant};

pub(super) const LONG: u64 = 600_000;

pub(super) fn claim(name: &str, owner: &str, millis: u64) -> Claim {
    Claim {
        name: name.into(),
        owner: owner.into(),
        ttl: Duration::from_millis(millis),
    }
}

async fn ask(store: &Store, name: &str, owner: &str, millis: u64, ask: Ask) -> Grant {
    let claim = claim(name, owner, millis);
    store.locks().acquire(&claim, ask).await.unwrap()
}

pub(super) async fn acquire(store: &Store, name: &str, owner: &str, millis: u64) -> Option<u64> {
    match ask(store, name, owner, millis, Ask::default()).await {
        Grant::Token(token) => Some(token),
        _ => None,
    }
}

pub(super) async fn release(store: &Store, name: &str, owner: &str, hold: u64) {
    let claims = [claim(name, owner, hold)];
    store.locks().release(&claims).await.unwrap();
}

pub(super) async fn renew(store: &Store, claims: &[(&str, &str)]) -> Vec<bool> {
    let claims = claims
        .iter()
        .map(|(name, owner)| claim(name, owner, 2 * LONG));
    let renewals = &store.lock_side().renewals;
    renewals.renew(&claims.collect::<Vec<_>>()).await.unwrap()
}

pub(super) async fn names(store: &Store, prefix: &str) -> Vec<String> {
    let (_, holders) = store.locks().list(prefix).await.unwrap();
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

    let holder = async || store.locks().list("x").await.unwrap().1.remove(0);
    let before = holder().await;
    assert!(before.owner.ends_with('a'), "{before:?}");
    assert_eq!(before.token, Some(first));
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
    assert_eq!(renew(&store, &[("x", "a")]).await, [false]);
    release(&store, "x", "a", 0).await;
    assert_eq!(acquire(&store, "x", "c", LONG).await, None);
    let both = [claim("x", "a", LONG), claim("x", "b", 0)];
    store.locks().release(&both).await.unwrap();
    assert!(acquire(&store, "x", "c", LONG).await.is_some());
}

pub(super) async fn a_release_can_hold_the_lock_but_ends_its_renewal(site: &Site) {
    let store = site.connect().await;
    acquire(&store, "x", "a", LONG).await.unwrap();
    release(&store, "x", "a", LONG).await;
    assert_eq!(acquire(&store, "x", "b", LONG).await, None);
    assert_eq!(renew(&store, &[("x", "a")]).await, [false]);

    acquire(&store, "y", "a", LONG).await.unwrap();
    release(&store, "y", "a", 50).await;
    eventually("the hold's end", async || {
        acquire(&store, "y", "b", LONG).await
    })
    .await;
}

pub(super) async fn a_full_batch_is_answered_lock_by_lock(site: &Site) {
    let store = site.connect().await;
    let all: Vec<String> = (0..1000).map(|n| format!("{n:060}")).collect();
    for name in all.iter().step_by(7) {
        acquire(&store, name, "a", LONG).await.unwrap();
    }
    acquire(&store, &all[1], "b", LONG).await.unwrap();
    let claims: Vec<_> = all.iter().map(|name| (name.as_str(), "a")).collect();
    assert_eq!(
        renew(&store, &claims).await,
        Vec::from_iter((0..1000).map(|n| n % 7 == 0))
    );
    let claims: Vec<_> = all.iter().map(|name| claim(name, "a", 0)).collect();
    store.locks().release(&claims).await.unwrap();
    assert_eq!(names(&store, "").await, all[1..2]);
}

pub(super) async fn a_lock_can_be_cleared_and_its_tokens_still_grow(site: &Site) {
    let store = site.connect().await;
    let old = acquire(&store, "x", "a", LONG).await.unwrap();
    assert!(store.locks().clear("x").await.unwrap());
    assert!(!store.locks().clear("x").await.unwrap());
    assert_eq!(renew(&store, &[("x", "a")]).await, [false]);

    acquire(&store, "held", "a", LONG).await.unwrap();
    tokio::time::sleep(Duration::from_millis(2)).await;
    store.locks().forget(Timestamp::now(), 9).await.unwrap();
    assert!(acquire(&store, "x", "b", LONG).await.unwrap() > old);
    assert_eq!(names(&store, "").await, ["held", "x"]);
}

pub(super) async fn locks_are_listed_by_prefix_and_namespace(site: &Site) {
    let (here, there) = (site.connect().await, site.elsewhere().await);
    for name in [
        "a%*/锁", "a%*/", "A%*/b", "abc/d", "a%*/b ", "a%*/b", "a%*0",
    ] {
        acquire(&here, name, "a", LONG).await.unwrap();
    }
    release(&here, "a%*/", "a", 0).await;
    assert_eq!(names(&here, "a%*/").await, ["a%*/b", "a%*/b ", "a%*/锁"]);
    assert_eq!(names(&there, "").await, [""; 0]);
    assert_eq!(renew(&there, &[("a%*0", "a")]).await, [false]);
    acquire(&there, "a%*0", "b", LONG).await.unwrap();
}

pub(super) async fn the_first_waiter_has_the_lock_kept_for_it(site: &Site) {
    let store = site.connect().await;
    let wait = async |owner, millis| {
        let (wait, mark) = (Some(Duration::from_millis(millis)), None);
        ask(&store, "x", owner, LONG, Ask { wait, mark }).await
    };
    acquire(&store, "x", "a", LONG).await.unwrap();
    for waiter in ["d", "c", "e"] {
        assert_eq!(wait(waiter, LONG).await, Grant::Busy);
    }
    assert_eq!(renew(&store, &[("x", "a")]).await, [true]);
    release(&store, "x", "a", 0).await;
    assert_eq!(names(&store, "").await, [""; 0]);
    store.locks().leave(&claim("x", "d", 0)).await.unwrap();
    assert_eq!(wait("d", LONG).await, Grant::Busy);

    acquire(&store, "x", "b", LONG).await.unwrap();
    release(&store, "x", "b", 0).await;
    assert_eq!(
        acquire(&store, "x", "d", LONG).await,
        None,
        "c keeps its place"
    );
    assert!(matches!(wait("c", LONG).await, Grant::Token(_)));

    assert_eq!(wait("d", LONG).await, Grant::Busy);
    store.locks().leave(&claim("x", "d", 0)).await.unwrap();
    assert_eq!(wait("e", 50).await, Grant::Busy);
    release(&store, "x", "c", 0).await;
    eventually("e's place to expire", async || {
        acquire(&store, "x", "f", LONG).await
    })
    .await;
}

pub(super) async fn a_mark_must_grow_and_outlives_the_lock(site: &Site) {
    let store = site.connect().await;
    let marked = async |owner, millis, mark| {
        let (wait, mark) = (None, Some(mark));
        ask(&store, "x", owner, millis, Ask { wait, mark }).await
    };
    let first = marked("a", LONG, 9).await;
    assert!(matches!(first, Grant::Token(_)));
    assert_eq!(marked("a", LONG, 9).await, first, "sent twice");
    assert_eq!(marked("b", LONG, 9).await, Grant::Marked(9));
    assert_eq!(marked("b", LONG, 11).await, Grant::Busy);
    release(&store, "x", "a", 0).await;
    assert_eq!(marked("b", LONG, -5).await, Grant::Marked(9));
    assert!(matches!(marked("b", 50, 10).await, Grant::Token(_)));

    eventually("expiry", async || {
        names(&store, "").await.is_empty().then_some(())
    })
    .await;
    store.locks().clear("x").await.unwrap();
    store.locks().forget(Timestamp::now(), 9).await.unwrap();
    assert_eq!(marked("c", LONG, 10).await, Grant::Marked(10));
    let marks = store.locks().marks(&["y".into(), "x".into()]).await;
    assert_eq!(marks.unwrap(), [None, Some(10)]);
    assert!(matches!(marked("c", LONG, i64::MAX).await, Grant::Token(_)));
}

pub(super) async fn a_sessions_expiry_changes_only_when_it_is_renewed(site: &Site) {
    let store = site.connect().await;
    acquire(&store, "node/1", "a", LONG).await.unwrap();
    acquire(&store, "node/2", "a", 50).await.unwrap();
    acquire(&store, "node/3", "a", LONG).await.unwrap();
    release(&store, "node/3", "a", 0).await;
    let first = async || store.locks().list("node/").await.unwrap().1.remove(0);
    let before = first().await;
    eventually("expiry", async || {
        (names(&store, "node/").await == ["node/1"]).then_some(())
    })
    .await;
    assert_eq!(first().await, before);
    renew(&store, &[("node/1", "a")]).await;
    assert!(first().await.expires > before.expires);
}
