//! ShedLock's layout, against keys written as Java writes them.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::json;
use tickonce_testkit::Etcd;

use super::*;
use crate::Locks;

const KEY: &str = "shedlock:default:report";
const JAVAS: &str = "ADDED:2025-03-01T02:00:00.123Z@java-host";

/// A new lease, as a number and as `etcdctl` takes it.
fn grant(etcd: &Etcd) -> (u64, String) {
    let lease = ask(etcd, &["lease", "grant", "600"])["ID"]
        .as_u64()
        .unwrap();
    (lease, format!("{lease:x}"))
}

/// Puts the key if its version is 0, and gives the lease that Java would revoke.
async fn java_acquires(etcd: &Etcd) -> Option<String> {
    let ((lease, hex), key) = (grant(etcd), BASE64_STANDARD.encode(KEY));
    let put = json!({ "key": key, "value": BASE64_STANDARD.encode(JAVAS), "lease": lease });
    let request = json!({
        "compare": [{ "key": key, "target": "VERSION", "result": "EQUAL", "version": 0 }],
        "success": [{ "request_put": put }],
    });
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let url = format!("http://127.0.0.1:{}/v3/kv/txn", etcd.ports()[0]);
    let request = client.build().unwrap().post(url).body(request.to_string());
    let response = request.send().await.unwrap().error_for_status().unwrap();
    let answer: Value = serde_json::from_str(&response.text().await.unwrap()).unwrap();
    (answer["succeeded"] == true).then_some(hex)
}

#[tokio::test]
#[ignore = "needs etcd; run scripts/test"]
async fn java_and_we_exclude_each_other() {
    let (etcd, store) = start().await;
    assert_eq!(revision(&etcd), 1, "connecting writes nothing");
    let locks = Locks::new(store).layout(Layout::ShedLock);
    let lock = locks.lock("report").at_least(Duration::from_secs(600));
    let javas = java_acquires(&etcd).await.unwrap();
    assert!(lock.try_acquire().await.unwrap().is_none());
    let status = locks.list("").await.unwrap().remove(0);
    assert_eq!(
        (status.name(), status.holder(), status.token()),
        ("report", Some("java-host"), None)
    );
    assert!((500..=601).contains(&status.time_left().unwrap().as_secs()));

    etcd.cli(&["lease", "revoke", &javas]);
    let lease = lock.try_acquire().await.unwrap().unwrap();
    assert_eq!(java_acquires(&etcd).await, None);
    let value = etcd.cli(&["get", "--print-value-only", KEY]);
    let (time, _) = value
        .strip_prefix("ADDED:")
        .unwrap()
        .split_once('@')
        .unwrap();
    assert_eq!(format!("{:.3}", time.parse::<Timestamp>().unwrap()), time);

    lease.release().await.unwrap();
    assert_eq!(java_acquires(&etcd).await, None, "at_least");
    assert!(locks.force_release("report").await.unwrap());
    assert!(java_acquires(&etcd).await.is_some());
}

#[tokio::test]
#[ignore = "needs etcd; run scripts/test"]
async fn a_late_write_by_java_ends_our_renewal_and_survives_our_release() {
    let (etcd, store) = start().await;
    let store = store.in_layout(Layout::ShedLock).unwrap();
    for hold in [0.0, 600.0] {
        let ours = [claim("report", "a", 600.0)];
        acquire(&store, &ours[0]).await.unwrap();
        etcd.cli(&["put", "--lease", &grant(&etcd).1, KEY, JAVAS]);
        assert_eq!(renew(&store, &ours).await, [false]);
        let ours = [claim("report", "a", hold)];
        store.locks().release(&ours).await.unwrap();
        assert_eq!(etcd.cli(&["get", "--print-value-only", KEY]), JAVAS);
        etcd.cli(&["del", KEY]);
    }
}

#[tokio::test]
#[ignore = "needs etcd; run scripts/test"]
async fn a_key_without_a_lease_is_a_foreign_lock_that_never_expires() {
    let etcd = Etcd::start();
    etcd.cli(&["put", "locks:prod:report", JAVAS]);
    let store = Store::builder(format!("{}?shedlock_prefix=locks", etcd.url()));
    let store = store.namespace("prod").connect().await.unwrap();
    let locks = Locks::new(store).layout(Layout::ShedLock);
    assert!(locks.lock("report").try_acquire().await.unwrap().is_none());
    let status = locks.list("").await.unwrap().remove(0);
    assert_eq!((status.token(), status.expires()), (None, None));
    assert!(locks.force_release("report").await.unwrap());
    assert!(locks.lock("report").try_acquire().await.unwrap().is_some());
}
