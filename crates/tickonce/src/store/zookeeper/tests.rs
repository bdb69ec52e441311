//! What shows only between two requests of one call, or on a server of its own.

use std::time::Duration;

use tickonce_testkit::ZooKeeper;
use zookeeper_client::{Acls, Client};

use super::record::{Place, Record, Step};
use super::tree::{Folder, Op};
use crate::store::{Ask, Claim};
use crate::{Locks, Store};

fn claim(owner: &str) -> Claim {
    Claim {
        name: "x".into(),
        owner: owner.into(),
        ttl: Duration::from_secs(600),
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn a_takeover_spares_a_lock_that_was_renewed_or_made_again_since_it_was_read() {
    let server = ZooKeeper::start();
    let host = format!("127.0.0.1:{}", server.ports()[0]);
    let client = Client::connect(&host).await.unwrap();
    let folder = Folder::new("/locks".into(), Acls::anyone_all());
    folder.create(&client).await.unwrap();
    let (place, holder, heir) = (Place(folder.child("x")), claim("a"), claim("b"));

    let commit = async |ops: &[Op]| folder.commit(&client, ops).await.unwrap().is_ok();
    // As if the ttl had passed.
    let plan = async |decide: &dyn Fn(&Record) -> Step<Option<_>>| loop {
        let got = folder.read(&client, &[place.gets()]).await.unwrap();
        let got = got.into_iter().next().unwrap();
        match decide(&Record::new(&place, got, i64::MAX, fastrand::u64(..))) {
            Step::Prepare(ops) => assert!(commit(&ops).await),
            Step::Commit(ops, _) => return ops,
            Step::Answer(answer) => panic!("{answer:?}"),
        }
    };
    let takeover = |record: &Record| record.acquire(&heir, Ask::default()).unwrap();

    assert!(commit(&place.create(&holder)).await);
    let late = plan(&takeover).await;
    assert!(commit(&plan(&takeover).await).await);
    // The same owner, the same versions, and a pin again.
    assert!(commit(&place.delete(&heir)).await);
    assert!(commit(&place.create(&holder)).await);
    let before_renewal = plan(&takeover).await;
    assert!(!commit(&late).await);

    assert!(commit(&place.renew(&holder)).await);
    assert!(!commit(&before_renewal).await);
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn an_uncontended_acquire_and_its_release_are_one_transaction_each() {
    let server = ZooKeeper::start();
    let lock = Locks::new(Store::connect(server.url()).await.unwrap()).lock("x");
    let lock = lock.ttl(Duration::from_secs(600));
    let first = lock.acquire().await.unwrap();
    let token = first.token();
    first.release().await.unwrap();
    // Every transaction takes the next zxid, refused or not.
    assert_eq!(lock.acquire().await.unwrap().token(), token + 2);
}
