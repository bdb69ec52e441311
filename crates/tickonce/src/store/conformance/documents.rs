use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;

use super::Site;
use crate::store::{Kind, documents};
use crate::{Documents, ErrorKind};

pub(super) async fn documents_are_listed_by_prefix_and_expire(site: &Site) {
    let store = site.connect().await;
    let ours = Documents::new(store.clone(), "a");
    let other = Documents::new(store.clone(), "a0");
    other.put("k", &0, None).await.unwrap();
    for (key, value) in [("k", 1), ("k 日'", 2), ("k/2", 3), ("l", 4), ("j", 5)] {
        let keep = Duration::from_secs(3600);
        ours.put(key, &value, Some(keep)).await.unwrap();
    }
    for key in 0..120 {
        let key = format!("k!{key}");
        ours.put(&key, &9, Some(Duration::ZERO)).await.unwrap();
    }
    let list = async |prefix, after, limit| {
        let found = ours.list::<u8>(prefix, after, limit).await.unwrap();
        Vec::from_iter(found.into_iter().map(|found| found.into_value()))
    };
    assert_eq!(list("", None, 9).await, [5, 1, 2, 3, 4]);
    assert_eq!(list("k", None, 9).await, [1, 2, 3]);
    assert_eq!(list("k", Some("a"), 2).await, [1, 2]);
    assert_eq!(list("k", Some("k"), 9).await, [2, 3]);
    assert!(ours.get::<u8>("k!1").await.unwrap().is_none());
    assert!(ours.swap("k!1", None, Some(&7), None).await.unwrap());

    let pruned = documents::prune(&store, Timestamp::MAX, 1000).await;
    assert_eq!(pruned.unwrap(), 119);
    let left = store.jobs().heads(Kind::Document, "", 1000).await;
    assert_eq!(left.unwrap().len(), 7);

    assert!(ours.remove("l").await.unwrap());
    assert!(!ours.remove("l").await.unwrap());
    let large = "x".repeat(crate::limits::DOCUMENT_BYTES);
    let refused = ours.put("l", &large, None).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Invalid);
}

pub(super) async fn contenders_for_a_document_lose_no_update_and_one_wins_a_swap(site: &Site) {
    let contend = async |_| {
        let counters = Documents::new(site.connect().await, "counters");
        let won = counters.swap("first", None, Some(&true), None).await;
        for _ in 0..10 {
            let add = |n: Option<u32>| Some(n.unwrap_or(0) + 1);
            counters.update("n", None, add).await.unwrap();
        }
        u32::from(won.unwrap())
    };
    let winners = join_all((0..4).map(contend)).await;
    assert_eq!(winners.iter().sum::<u32>(), 1);
    let counters = Documents::new(site.connect().await, "counters");
    let count = counters.get::<u32>("n").await.unwrap().unwrap();
    assert_eq!(*count.value(), 40);
}
