use std::sync::Mutex;
use std::time::Duration;

use tokio::time::sleep;

use super::*;
use crate::store::faulty::Server;
use crate::store::{Body, Text};
use crate::{Job, Schedule, Scheduler, Store};

fn store() -> Store {
    let server = Server::at("2030-01-01T00:00:00Z".parse().unwrap());
    server.connect().0
}

fn each_second(name: &str) -> Job {
    Job::new(name, Schedule::cron("* * * * * *").unwrap()).handler("work")
}

/// Overwrites the parts that are given, and leaves the head.
async fn damage(store: &Store, name: &str, spec: Option<&str>, state: Option<&str>) {
    let client = Client::new(store.clone());
    let head = client.head(&name.into()).await.unwrap().unwrap();
    let stored = store.load_jobs(&[name.into()]).await.unwrap().1.remove(0);
    let body = Body {
        position: None,
        head: Head {
            version: store.new_version(),
            ..head
        },
        spec: spec.map(Into::into),
        state: Text::from(state.map_or(stored.state, Arc::from)),
    };
    let write = Write::plain(name.into(), Some(head.version), Some(body));
    assert!(client.commit(write).await.unwrap());
}

const DAMAGE: [(Option<&str>, Option<&str>); 6] = [
    (Some(""), None),
    (None, Some("")),
    (Some(""), Some("")),
    (Some(r#"{"x":1}"#), None),
    (None, Some(r#"{"format":2,"data":[]}"#)),
    (None, Some(r#"{"format":2,"da"#)),
];

#[tokio::test(start_paused = true)]
async fn a_damaged_job_can_be_removed_or_put_again_and_no_upgrade_is_advised() {
    for (spec, state) in DAMAGE {
        let store = store();
        let client = Client::new(store.clone());
        for name in ["a", "b"] {
            client.put(each_second(name)).await.unwrap();
            damage(&store, name, spec, state).await;
        }
        let error = client.job("a").await.unwrap_err().to_string();
        assert!(
            error.contains("damaged") && error.contains("jobs remove"),
            "{error}"
        );
        assert!(!error.contains("upgrade"), "{error}");

        client.remove("a").await.unwrap();
        assert!(client.job("a").await.unwrap().is_none());
        assert!(client.put(each_second("b")).await.unwrap().is_new());
        assert!(client.job("b").await.unwrap().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_job_that_is_put_over_its_damage_stays_paused() {
    for (spec, state) in DAMAGE {
        let store = store();
        let client = Client::new(store.clone());
        client.put(each_second("a")).await.unwrap();
        client.pause("a").await.unwrap();
        damage(&store, "a", spec, state).await;
        client.put(each_second("a")).await.unwrap();
        assert!(client.job("a").await.unwrap().unwrap().is_paused());
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_job_that_no_node_declares_is_told_and_hides_no_other_trouble() {
    for spec in ["?", r#"{"name":"a","schedule":7}"#] {
        let store = store();
        let client = Client::new(store.clone());
        for name in ["a", "b"] {
            client.put(each_second(name)).await.unwrap();
        }
        damage(&store, "a", Some(spec), None).await;
        let fail = |_| async { Err(crate::JobError::new("on purpose")) };
        let node = Scheduler::builder(store).handler("work", fail).start();
        let _node = node.await.unwrap();
        sleep(Duration::from_secs(200)).await;

        let troubled = crate::JobFilter::new().only(crate::Condition::Troubled);
        let troubled = client.jobs(&troubled).await.unwrap();
        assert_eq!(troubled[0].job().name(), "b");
        let told = client.node_troubles().await.unwrap();
        assert!(told[0].cause().contains(r#"job "a""#), "{told:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_newer_record_is_neither_removed_nor_replaced() {
    let newer_key = r#"{"name":"a","from_the_future":1}"#;
    for (spec, state) in [
        (None, Some(r#"{"format":3}"#)),
        (Some(newer_key), None),
        (Some(newer_key), Some("")),
    ] {
        let store = store();
        let client = Client::new(store.clone());
        client.put(each_second("a")).await.unwrap();
        damage(&store, "a", spec, state).await;
        let removal = client.force_remove("a").await.unwrap_err();
        for error in [removal, client.put(each_second("a")).await.unwrap_err()] {
            assert!(error.to_string().contains("upgrade"), "{error}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_job_is_declared_again_and_keeps_its_pause_and_its_one_shot_spent() {
    for (spec, state) in DAMAGE {
        let (store, ran) = (store(), Arc::new(Mutex::new(Vec::new())));
        let start = async || {
            let ran = ran.clone();
            let node = Scheduler::builder(store.clone()).handler("work", move |cx| {
                ran.lock().unwrap().push(cx.job().to_owned());
                async { Ok(()) }
            });
            let once = Job::new("once", Schedule::once_after(Duration::ZERO)).handler("work");
            let node = node.declare(once).declare(each_second("paused"));
            node.declare(each_second("tick")).start().await.unwrap()
        };
        let (node, client) = (start().await, Client::new(store.clone()));
        client.pause("paused").await.unwrap();
        sleep(Duration::from_millis(2500)).await;
        node.shutdown().await.unwrap();
        assert!(std::mem::take(&mut *ran.lock().unwrap()).contains(&"once".into()));
        for name in ["once", "paused", "tick"] {
            damage(&store, name, spec, state).await;
        }

        let _node = start().await;
        sleep(Duration::from_secs(3)).await;
        let before = ran.lock().unwrap().len();
        // And under a node that is running.
        damage(&store, "tick", spec, state).await;
        sleep(Duration::from_secs(4)).await;
        assert!(client.job("paused").await.unwrap().unwrap().is_paused());
        let told = client.node_troubles().await.unwrap();
        assert!(told[0].cause().contains("damaged"), "{told:?}");
        let ran = ran.lock().unwrap();
        assert!(before >= 2 && ran.len() >= before + 2, "{ran:?}");
        assert!(ran.iter().all(|job| job == "tick"), "{ran:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_document_is_an_error_until_it_is_replaced_or_removed() {
    let store = store();
    let documents = crate::Documents::new(store.clone(), "notes");
    for key in ["a", "b"] {
        let body = Body::plain(1, None, "{}".into(), "?".into());
        let write = [Write::plain(
            format!("notes/{key}").into(),
            None,
            Some(body),
        )];
        store.jobs().commit(Kind::Document, &write).await.unwrap();
        let error = documents.get::<u8>(key).await.unwrap_err();
        assert!(error.to_string().contains("damaged"), "{error}");
    }
    documents.put("a", &7, None).await.unwrap();
    documents.remove("b").await.unwrap();
    let left = documents.list::<u8>("", None, 9).await.unwrap();
    assert_eq!(Vec::from_iter(left.iter().map(|one| *one.value())), [7]);
}
