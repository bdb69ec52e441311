//! Locks over HTTP.

use std::time::Duration;

use serde_json::{Value, json};
use tickonce::Locks;
use tickonce_web::Role;
use tokio::time::sleep;

use crate::site::{Caller, Site};

/// Of two nodes.
async fn callers(site: &Site) -> [Caller; 2] {
    [
        site.caller(Role::Worker).await,
        Site::on(&site.store, false).caller(Role::Worker).await,
    ]
}

async fn renew(caller: &Caller, grant: &Value) -> Value {
    caller
        .post("leases/renew", json!({ "leases": [grant["lease"]] }))
        .await
        .ok()["items"][0]
        .clone()
}

fn token(grant: &Value) -> u64 {
    grant["token"].as_str().unwrap().parse().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_lock_is_rusts_too_and_only_its_holder_renews_it_at_any_node() {
    let site = Site::new();
    let ([a, b], rust) = (
        callers(&site).await,
        Locks::new(site.store.clone()).lock("orders/42"),
    );
    let grant = a
        .post("locks/orders%2F42", json!({ "ttl": "30s" }))
        .await
        .ok();
    assert_eq!(
        [
            &grant["renew_in_ms"],
            &grant["stop_in_ms"],
            &grant["expires_in_ms"]
        ],
        [10_000, 24_000, 27_000]
    );
    assert_eq!(
        b.post("locks", json!({ "name": "orders/42" })).await.status,
        409
    );

    sleep(Duration::from_secs(20)).await;
    assert_eq!(renew(&b, &grant).await["stop_in_ms"], 24_000);
    sleep(Duration::from_secs(29)).await;
    assert!(rust.try_acquire().await.unwrap().is_none());
    sleep(Duration::from_secs(2)).await;
    let lease = rust.try_acquire().await.unwrap().unwrap();
    assert!(lease.token() > token(&grant) && renew(&a, &grant).await.is_null());
    a.post("leases/release", json!({ "leases": [grant["lease"]] }))
        .await
        .ok();
    assert_eq!(a.ask("locks/orders%2F42").await.status, 409);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_request_gets_the_same_grant_and_a_wait_counts_towards_its_times() {
    let site = Site::new();
    let [a, b] = callers(&site).await;
    let ask = |id: &str| json!({ "ttl": "10s", "wait": "60s", "attempt": { "id": id, "since": "2030-01-01T00:00:00Z" } });
    let first = a.post("locks/x", ask("one")).await.ok();
    assert_eq!(
        token(&b.post("locks/x", ask("one")).await.ok()),
        token(&first)
    );
    let second = b.post("locks/x", ask("two")).await.ok();
    assert!(token(&second) > token(&first));
    assert!(
        (18_000..18_200).contains(&second["stop_in_ms"].as_u64().unwrap()),
        "{second}"
    );
}

#[tokio::test(start_paused = true)]
async fn at_least_at_most_and_limit_hold() {
    let site = Site::new();
    let [a, b] = callers(&site).await;
    let grant = a
        .post("locks/least", json!({ "at_least": "1m" }))
        .await
        .ok();
    let most = a
        .post("locks/most", json!({ "ttl": "30s", "at_most": "40s" }))
        .await
        .ok();
    sleep(Duration::from_secs(20)).await;
    b.post("leases/release", json!({ "leases": [grant["lease"]] }))
        .await
        .ok();
    assert_eq!(
        renew(&b, &most).await,
        json!({ "renew_in_ms": null, "stop_in_ms": 14_000, "expires_in_ms": 17_000 })
    );
    sleep(Duration::from_secs(39)).await;
    assert_eq!(a.ask("locks/least").await.status, 409);
    assert!(renew(&a, &most).await.is_null());
    sleep(Duration::from_secs(2)).await;
    a.ask("locks/least").await.ok();

    for status in [200, 200, 409] {
        assert_eq!(
            a.post("locks/two", json!({ "limit": 2 })).await.status,
            status
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_setting_or_a_changed_lease_is_refused() {
    let caller = Site::new().caller(Role::Worker).await;
    for (body, field) in [
        (json!({ "ttl": "30" }), "ttl"),
        (json!({ "wait": "2m" }), "wait"),
        (json!({ "tll": "1s" }), "tll"),
        (json!({ "limit": 0 }), ""),
    ] {
        assert_eq!(caller.post("locks/x", body).await.refusal(), (422, field));
    }
    let lease = caller.ask("locks/x").await.ok()["lease"]
        .as_str()
        .unwrap()
        .replacen('e', "f", 1);
    assert_eq!(
        caller
            .post("leases/release", json!({ "leases": [lease] }))
            .await
            .refusal(),
        (422, "leases")
    );
}
