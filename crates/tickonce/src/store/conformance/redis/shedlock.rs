//! Beside a Java service, played by the commands that ShedLock sends.

use jiff::Timestamp;

use super::*;

const JAVA: &str = "ADDED:2026-03-01T08:00:00.000Z@billing-1:6f1c1a52-8c0e-4d5b-9a43-0b7d2f6e1c11";

type Cli = fn(&[&str]) -> String;

fn servers() -> [(String, Cli); 2] {
    [
        (SINGLE.url(), |args| SINGLE.cli(args)),
        (CLUSTER.url(), |args| CLUSTER.cli(args)),
    ]
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn each_side_is_refused_by_the_others_lock() {
    for (url, cli) in servers() {
        let site = shedlock_site(url);
        let locks = site.locks().await;
        for name in ["report", "{a}b", "a}", "{}x", "}{", "{{a}}", "[报表]*"] {
            let key = format!("job-lock:{}:{name}", site.namespace);
            let java_acquires = || cli(&["set", &key, JAVA, "nx", "px", "600000"]) == "OK";
            assert!(java_acquires());
            assert!(locks.lock(name).try_acquire().await.unwrap().is_none());
            let theirs = locks.list(name).await.unwrap().remove(0);
            assert!(theirs.holder().unwrap().starts_with("billing-1:"));
            assert_eq!((theirs.token(), theirs.expires().is_some()), (None, true));

            cli(&["del", &key]);
            let lease = locks.lock(name).try_acquire().await.unwrap().unwrap();
            assert!(!java_acquires());
            let value = cli(&["get", &key]);
            let (time, host) = value
                .strip_prefix("ADDED:")
                .unwrap()
                .split_once('@')
                .unwrap();
            assert_eq!(format!("{:.3}", time.parse::<Timestamp>().unwrap()), time);
            assert!(host.starts_with(&*gethostname::gethostname().to_string_lossy()));
            lease.release().await.unwrap();
            assert!(java_acquires());
            cli(&["del", &key]);
        }
    }
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_late_java_write_ends_our_lease_and_is_left_alone() {
    for (url, cli) in servers() {
        let site = shedlock_site(url + "?shedlock_prefix=locks");
        let (store, key) = (site.connect().await, format!("locks:{}:x", site.namespace));
        acquire(&store, "x", "a").await.unwrap().unwrap();
        assert_eq!(cli(&["set", &key, JAVA, "xx", "px", "600000"]), "OK");
        assert!(!renew(&store, "x", "a").await.unwrap());
        release(&store, "x", "a").await;
        assert_eq!(cli(&["get", &key]), JAVA);
    }
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_key_of_another_type_or_with_no_expiry_is_a_foreign_holder() {
    for (url, cli) in servers() {
        let site = shedlock_site(url);
        let store = site.connect().await;
        let key = |name| format!("job-lock:{}:{name}", site.namespace);
        cli(&["hset", &key("hash"), "client:1", "1"]);
        cli(&["set", &key("text"), JAVA]);
        let (_, holders) = store.locks().list("").await.unwrap();
        let listed = Vec::from_iter(holders.iter().map(|h| (&*h.name, h.token, h.expires)));
        assert_eq!(listed, [("hash", None, None), ("text", None, None)]);
        for name in ["hash", "text"] {
            assert_eq!(acquire(&store, name, "a").await.unwrap(), None);
            assert!(!renew(&store, name, "a").await.unwrap());
            release(&store, name, "a").await;
            assert_eq!(cli(&["pttl", &key(name)]), "-1");
            assert!(store.locks().clear(name).await.unwrap());
            assert!(acquire(&store, name, "a").await.unwrap().is_some());
        }
    }
}
