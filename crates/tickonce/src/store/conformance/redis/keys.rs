//! What is stored, and which commands it takes.

use jiff::Timestamp;

use super::*;
use crate::store::USER_LOCKS;

/// How often the server has run `command` since its counters were reset.
fn calls(server: &Redis, command: &str) -> u32 {
    let stats = server.cli(&["info", "commandstats"]);
    let after = stats.split_once(&format!("cmdstat_{command}:calls="));
    after.map_or(0, |(_, rest)| {
        rest.split(',').next().unwrap().parse().unwrap()
    })
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_grant_a_release_and_a_batch_are_one_script_each() {
    let server = Redis::start();
    let store = site(server.url()).connect().await;
    let claims: Vec<_> = (0..1000).map(|n| claim(&n.to_string(), "a")).collect();
    for _ in 0..2 {
        server.cli(&["config", "resetstat"]);
        acquire(&store, "x", "a").await.unwrap().unwrap();
        release(&store, "x", "a").await;
        store.lock_side().renewals.renew(&claims).await.unwrap();
        store.locks().list("node/").await.unwrap();
    }
    let counts = ["evalsha", "eval", "hello", "scan"].map(|command| calls(&server, command));
    assert_eq!(counts, [4, 0, 0, 0]);
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn every_key_of_a_lock_expires() {
    let server = Redis::start();
    let store = site(server.url()).connect().await;
    let (wait, mark) = (Some(Duration::from_secs(600)), None);
    for name in ["x", "node/1"] {
        acquire(&store, name, "a").await.unwrap().unwrap();
        let waiter = claim(name, "b");
        let ask = store.locks().acquire(&waiter, Ask { wait, mark });
        assert_eq!(ask.await.unwrap(), Grant::Busy);
    }
    let keyspace = server.cli(&["info", "keyspace"]);
    assert!(keyspace.contains("keys=7,expires=7"), "{keyspace}");
    for name in ["x", "node/1"] {
        release(&store, name, "a").await;
        store.locks().leave(&claim(name, "b")).await.unwrap();
    }
    assert_eq!(
        server.cli(&["dbsize"]),
        "2",
        "the last token, and the note of the server's run"
    );
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_listed_key_that_another_program_wrote_can_be_freed() {
    let site = site(SINGLE.url());
    let locks = site.locks().await;
    let _held = locks.lock("x").acquire().await.unwrap();
    let key = format!("tickonce:{{{}}}:held:{USER_LOCKS}x", site.namespace);
    SINGLE.cli(&["set", &key, "other"]);
    let listed = locks.list("x").await.unwrap();
    assert_eq!(listed[0].token(), None);
    assert!(locks.force_release_if(&listed[0]).await.unwrap());
    assert!(locks.list("x").await.unwrap().is_empty());
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_token_passes_both_the_clock_and_the_last_one() {
    let site = site(SINGLE.url());
    let (store, before) = (site.connect().await, Timestamp::now().as_microsecond());
    assert!(acquire(&store, "x", "a").await.unwrap().unwrap() >= before as u64);
    // As the key stands after the clock has stepped back.
    let key = format!("tickonce:{{{}}}:token", site.namespace);
    SINGLE.cli(&["set", &key, "8999999999999998"]);
    for _ in 0..2 {
        let token = acquire(&store, "y", "a").await.unwrap();
        assert_eq!(token, Some(8_999_999_999_999_999));
    }
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn braces_in_a_namespace_split_no_keys_on_a_cluster() {
    for namespace in ["}", "%7D", "{}", "a}{b"] {
        let store = Store::builder(CLUSTER.url()).namespace(namespace);
        let store = store.connect().await.unwrap();
        assert!(
            acquire(&store, "node/1", namespace)
                .await
                .unwrap()
                .is_some()
        );
        assert!(create_job(&store, "job").await.unwrap());
    }
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn pruning_and_deleting_leave_nothing_of_a_job() {
    let site = site(SINGLE.url());
    let store = site.connect().await;
    assert!(create_job(&store, "job").await.unwrap());
    let run = crate::store::Row {
        former_job: None,
        marks: Default::default(),
        id: crate::RunId::new("job", 1),
        finished: Some(Timestamp::UNIX_EPOCH),
        body: "body".into(),
        output: Some(b"output"[..].into()),
    };
    let delete = [Write {
        name: "job".into(),
        expected: Some(1),
        body: None,
        history: vec![run],
    }];
    assert_eq!(
        store.jobs().commit(Kind::Job, &delete).await.unwrap(),
        [true]
    );
    let pattern = format!("tickonce:{{{}}}:*s:*", site.namespace);
    let left = || {
        let keys = SINGLE.cli(&["keys", &pattern]);
        // These two keep the first release out of the namespace.
        let is_for_good = |key: &str| key.ends_with("jobs:heads") || key.ends_with("nodes:heads");
        keys.lines().filter(|key| !is_for_good(key)).count()
    };
    assert_eq!(left(), 5);
    assert_eq!(store.jobs().prune(Timestamp::now(), 9).await.unwrap(), 1);
    assert_eq!(left(), 0);
}
