//! Our locks beside nodes that are read and written as ShedLock's provider does it.

use std::time::Duration;

use jiff::Timestamp;
use zookeeper_client::{self as zk, Acls, Client, CreateMode};

use super::{LONG, SERVER, Site, acquire, claim, fresh_root, release, renew, stranger};
use crate::job::Layout;
use crate::{ErrorKind, Locks, Store};

const FUTURE: &str = "2999-12-25T16:19:43.522Z";
const PAST: &str = "2001-12-25T16:19:43.522Z";

/// Java's side of the lock `x`.
struct Java {
    tree: Client,
    path: String,
}

impl Java {
    async fn beside_us() -> (Self, Store) {
        let root = fresh_root();
        let store = Site::zookeeper_at(&root).connect().await;
        let (tree, path) = (stranger().await, format!("{root}/java/x"));
        let store = store.in_layout(Layout::ShedLock).unwrap();
        (Self { tree, path }, store)
    }

    async fn lock(&self, until: &str) -> bool {
        let (until, open) = (until.as_bytes(), Acls::anyone_all());
        match self.tree.get_data(&self.path).await {
            Err(zk::Error::NoNode) => {
                let options = CreateMode::Persistent.with_acls(open);
                let parent = self.path.strip_suffix("/x").unwrap();
                self.tree.mkdir(parent, &options).await.unwrap();
                self.tree.create(&self.path, until, &options).await.is_ok()
            }
            found => {
                let (data, stat) = found.unwrap();
                let text = String::from_utf8(data).unwrap();
                // Always three decimals, and nothing after the zone.
                assert_eq!((text.len(), &text[23..]), (24, "Z"), "{text}");
                text.parse::<Timestamp>().unwrap() <= Timestamp::now()
                    && (self.tree.set_data(&self.path, until, Some(stat.version)))
                        .await
                        .is_ok()
            }
        }
    }

    /// As its release does: whoever holds the lock.
    async fn write(&self, text: &str) {
        let written = self.tree.set_data(&self.path, text.as_bytes(), None);
        written.await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn java_and_we_exclude_each_other() {
    let (java, store) = Java::beside_us().await;
    let ours = claim("x", "a", LONG);
    assert!(java.lock(FUTURE).await);
    assert_eq!(acquire(&store, &ours).await, None);
    java.write(PAST).await;

    let first = acquire(&store, &ours).await.unwrap();
    assert!(!java.lock(FUTURE).await);
    assert!(renew(&store, &ours).await);
    assert!(!java.lock(FUTURE).await);
    release(&store, "x", "a").await;
    assert!(java.lock(FUTURE).await);

    let (_, holders) = store.locks().list("").await.unwrap();
    assert_eq!((&*holders[0].owner, holders[0].token), ("", None));
    assert_eq!(holders[0].expires, Some(FUTURE.parse().unwrap()));
    assert!(store.locks().clear("x").await.unwrap());
    assert!(acquire(&store, &ours).await.unwrap() > first);
    store.locks().release(&[ours]).await.unwrap();
    assert!(!java.lock(FUTURE).await, "it is held on");
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn any_write_by_java_ends_our_lease_and_we_leave_its_lock_alone() {
    let (java, store) = Java::beside_us().await;
    let ours = claim("x", "a", LONG);
    acquire(&store, &ours).await.unwrap();
    java.write(PAST).await;
    assert!(!renew(&store, &ours).await);

    assert!(java.lock(FUTURE).await);
    assert!(!renew(&store, &ours).await);
    assert_eq!(acquire(&store, &ours).await, None);
    release(&store, "x", "a").await;
    let (data, _) = java.tree.get_data(&java.path).await.unwrap();
    assert_eq!(data, FUTURE.as_bytes());
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn unparsable_data_is_a_foreign_lock_with_no_expiry() {
    let (java, store) = Java::beside_us().await;
    assert!(java.lock(PAST).await);
    for text in ["", "10.0.0.7", "2001-12-25T16:19:43.522Z[UTC]"] {
        java.write(text).await;
        assert_eq!(acquire(&store, &claim("x", "a", LONG)).await, None);
        let (_, holders) = store.locks().list("").await.unwrap();
        assert_eq!((holders[0].token, holders[0].expires), (None, None));
        assert!(store.locks().clear("x").await.unwrap());
        assert!(java.lock(FUTURE).await);
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn the_default_root_is_shedlocks_and_is_made_on_first_use() {
    let tree = stranger().await;
    let store = Store::builder(SERVER.url()).namespace("shop").connect();
    let locks = Locks::new(store.await.unwrap()).layout(Layout::ShedLock);
    assert!(locks.list("").await.unwrap().is_empty());
    assert!(!locks.force_release("报表 1").await.unwrap());
    assert_eq!(tree.check_stat("/shedlock").await.unwrap(), None);
    assert!(tree.check_stat("/tickonce/shop").await.unwrap().is_some());

    for name in ["a/b", ".", "..", "🔒", "\u{e000}"] {
        let error = locks.lock(name).try_acquire().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    }
    let lock = locks.lock("报表 1").ttl(Duration::from_secs(60));
    lock.acquire().await.unwrap().release().await.unwrap();
    assert_eq!(tree.list_children("/shedlock").await.unwrap(), ["报表 1"]);
}
