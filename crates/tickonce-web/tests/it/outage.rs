//! While the dashboard's store does not answer.

use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tickonce::{Job, Schedule, Scheduler, Store};
use tickonce_testkit::{Postgres, Proxy, eventually};
use tickonce_web::Role;

use crate::site::Site;

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn requests_past_the_queue_are_shed_and_strangers_take_no_place_in_it() {
    let server = Postgres::start();
    let proxy = Proxy::start(server.port());
    let site = Site::on(
        &Store::connect(server.url_via(&proxy)).await.unwrap(),
        false,
    );
    site.admin.get("jobs").await.ok();
    proxy.stall();

    let mut flood: FuturesUnordered<_> = (0..200).map(|_| site.admin.get("jobs")).collect();
    for _ in 0..200 - 4 - 128 {
        let shed = flood.next().await.unwrap();
        assert_eq!((shed.status, shed.header("retry-after")), (503, "1"));
        assert!(shed.text.contains("too many requests"));
    }
    assert!(flood.next().now_or_never().is_none());
    assert_eq!(site.stranger.get("jobs").await.status, 401);
    assert_eq!(site.stranger.get("/healthz").await.status, 200);
    drop(flood);
    proxy.cut();
    proxy.heal();
    let answers = async || (site.admin.get("jobs").await.status == 200).then_some(());
    eventually("the API to answer again", answers).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn probes_and_known_scrapers_learn_of_an_outage() {
    let server = Postgres::start();
    let proxy = Proxy::start(server.port());
    let site = Site::on(
        &Store::connect(server.url_via(&proxy)).await.unwrap(),
        false,
    );
    let (known, new) = (
        site.caller(Role::Viewer).await,
        site.caller(Role::Viewer).await,
    );
    let metrics_say = async |line: &str| {
        let says = async || {
            known
                .get("/metrics")
                .await
                .text
                .contains(line)
                .then_some(())
        };
        eventually(line, says).await;
    };
    let readiness_is = async |status: u16| {
        let is = async || Some(site.stranger.get("/readyz").await).filter(|is| is.status == status);
        eventually("readiness to change", is).await
    };
    metrics_say("tickonce_store_up 1").await;
    readiness_is(200).await;

    proxy.cut();
    assert!(!readiness_is(503).await.text.contains("postgres"));
    metrics_say("tickonce_store_up 0").await;
    assert_eq!(new.get("/metrics").await.status, 503);
    assert_eq!(known.get("jobs").await.status, 503);
    proxy.heal();
    readiness_is(200).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_node_that_cannot_write_is_not_ready_and_says_why_without_its_store() {
    let server = Postgres::start();
    let proxy = Proxy::start(server.port());
    let store = Store::connect(server.url_via(&proxy)).await.unwrap();
    let site = Site::on(&store, false);
    let job = Job::new("busy", Schedule::every(Duration::from_millis(200)));
    let node = Scheduler::builder(store)
        .node("a")
        .lease(Duration::from_secs(4));
    let _node = node.job(job, async |_| Ok(())).start().await.unwrap();
    let has_run = async || {
        site.admin.get("jobs/busy").await.json["last"]
            .is_object()
            .then_some(())
    };
    eventually("a run", has_run).await;

    proxy.cut();
    let troubled = async || {
        let answer = site.admin.get("node-troubles").await.ok();
        answer["items"][0].is_object().then_some(answer)
    };
    let answer = eventually("the node's trouble", troubled).await;
    let trouble = &answer["items"][0];
    assert_eq!([&trouble["node"], &trouble["kind"]], ["a", "cannot_write"]);
    assert_eq!(answer["complete"], false);
    let ready = site.stranger.get("/readyz").await;
    assert!(ready.text.contains("does no work"), "{ready:?}");
    assert!(!ready.text.contains(trouble["cause"].as_str().unwrap()));
    assert_eq!(site.stranger.get("/healthz").await.status, 200);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_store_that_hangs_gives_each_request_a_refusal_and_frees_its_turn() {
    let server = Postgres::start();
    let proxy = Proxy::start(server.port());
    let site = Site::on(&Store::connect(server.url_via(&proxy)).await.unwrap(), true);
    site.admin.get("jobs").await.ok();

    proxy.stall();
    let reads = ["overview", "runs?state=failed", "backup"].map(|route| site.admin.get(route));
    let (reads, change) = tokio::join!(
        futures_util::future::join_all(reads),
        site.admin.ask("maintenance")
    );
    for answer in reads.iter().chain([&change]) {
        assert_eq!(answer.refusal().0, 503);
    }
    proxy.heal();
    let answers = async || (site.admin.get("jobs").await.status == 200).then_some(());
    eventually("the API to answer again", answers).await;
}
