//! More requests than a record holds, and requests that are sent again.

use futures_util::future::join_all;

use super::*;
use crate::store::faulty::Fault;
use crate::{ErrorKind, RunId};

/// Each run works for no time, and its payload is its number as a tiny fraction of a second.
async fn burst(client: &Client, name: &str, count: u32) -> Vec<RunId> {
    let mut ids = Vec::new();
    for number in 0..count {
        ids.push(
            client
                .trigger_with(name, f64::from(number) / 1e12)
                .await
                .unwrap(),
        );
    }
    ids
}

#[tokio::test(start_paused = true)]
async fn a_burst_runs_once_and_in_order_though_its_node_dies_and_costs_few_reads() {
    let rig = Rig::new();
    let nodes = rig.nodes::<2>(&[on_request("job")]).await;
    let client = rig.client();
    nodes
        .iter()
        .for_each(|node| node.link.set(Fault::SlowReplies(secs(0.01))));
    let ids = burst(&client, "job", 900).await;
    assert_eq!(rig.status("job").await.pending(), 900);
    rig.until(4.0).await;
    let (first, so_far) = (rig.last_runner(), rig.seen().len());
    assert!((50..800).contains(&so_far), "{so_far}");
    nodes[first].link.set(Fault::Stall);
    nodes[1 - first].link.take_rows();
    rig.until(40.0).await;

    let history = rig.history("job").await;
    assert_eq!(Vec::from_iter(history.iter().map(Run::id)), ids);
    assert!(history.is_sorted_by_key(Run::token));
    assert!(
        history
            .iter()
            .filter(|run| run.state() != RunState::Succeeded)
            .count()
            <= 1
    );
    let seen = rig.seen();
    assert_eq!(
        std::collections::BTreeSet::from_iter(seen.iter().map(|run| &run.idempotency_key)).len(),
        seen.len()
    );
    assert!(nodes[1 - first].link.take_rows() < 2 * 900);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_follows_a_rename_and_can_be_cancelled_there() {
    let rig = Rig::new();
    let old = rig.node("old", &[on_request("a")]).await;
    old.scheduler.shutdown().await.unwrap();
    let client = rig.client();
    let ids = burst(&client, "a", 100).await;
    client.pause("a").await.unwrap();
    let _new = rig.node("new", &[on_request("b").renamed_from("a")]).await;
    rig.until(5.0).await;
    assert!(client.cancel(ids[99]).await.unwrap());
    assert_eq!(rig.status("b").await.pending(), 99);
    client.resume("b").await.unwrap();
    rig.until(10.0).await;

    let history = rig.history("b").await;
    let done = history
        .iter()
        .filter(|run| run.state() == RunState::Succeeded);
    let numbers = done.map(|run| (run.payload().unwrap().as_f64().unwrap() * 1e12).round() as u32);
    assert!(numbers.eq(0..99));
    assert!(history.iter().all(|run| run.state().is_final()));
    assert_eq!(rig.troubles("b").await, []);
}

#[tokio::test(start_paused = true)]
async fn any_node_clears_away_the_backlog_of_a_removed_job() {
    let rig = Rig::new();
    let client = rig.client();
    client
        .put(on_request("job").handler("nobody's"))
        .await
        .unwrap();
    burst(&client, "job", 250).await;
    client.remove("job").await.unwrap();
    let _node = rig.node("a", &[]).await;
    rig.until(2.0).await;
    assert_eq!(rig.states("job").await, [RunState::Cancelled; 250]);
    assert!(client.job("job").await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn callers_with_one_key_fire_a_job_once_whatever_becomes_of_their_replies() {
    let faults = [
        Fault::None,
        Fault::LoseCommitReplies(9),
        Fault::ResendCommits,
        Fault::DelayCommit(secs(0.1)),
        Fault::HangCommitReply,
    ];
    for fault in faults {
        let rig = Rig::new();
        let _node = rig.node("a", &[on_request("job")]).await;
        let call = async |fault| {
            let (store, link) = rig.server.connect();
            link.set(fault);
            let client = Client::new(store).with_idempotency_key("order 7");
            client.trigger_with("job", 0).await
        };
        let mut answers = Vec::from_iter(call(fault).await);
        let slow = Fault::SlowReplies(secs(0.01));
        answers.extend(
            join_all([slow, slow, fault].map(call))
                .await
                .into_iter()
                .flatten(),
        );
        rig.until(30.0).await;
        let history = rig.history("job").await;
        assert!(
            history.len() == 1 && answers.len() >= 2,
            "{fault:?}: {history:?}"
        );
        assert!(answers.iter().all(|id| *id == history[0].id()), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn callers_with_one_key_who_race_fire_a_job_once() {
    let rig = Rig::new();
    rig.client().put(on_request("job")).await.unwrap();
    let call = async |millis| {
        let (store, link) = rig.server.connect();
        link.set(Fault::SlowReplies(Duration::from_millis(millis)));
        Client::new(store)
            .with_idempotency_key("key")
            .trigger("job")
            .await
            .unwrap()
    };
    let ids = join_all((5..12).map(call)).await;
    assert_eq!(
        Vec::from_iter(rig.history("job").await.iter().map(Run::id)),
        ids[..1]
    );
    assert!(ids.iter().all(|id| *id == ids[0]));
}

#[tokio::test(start_paused = true)]
async fn a_key_serves_one_request_to_each_job_for_a_day_and_outlives_the_history() {
    let rig = Rig::new();
    let jobs = ["a", "b"].map(|name| on_request(name).retention(secs(1.0)));
    let node = rig.node("a", &jobs).await;
    let client = rig.client().with_idempotency_key("key");
    let first = client.trigger_with("a", 0).await.unwrap();
    let other = client.trigger_with("a", 1).await.unwrap_err();
    assert_eq!(other.kind(), ErrorKind::Conflict);
    client.trigger("b").await.unwrap();
    rig.until(200.0).await;
    assert!(rig.history("a").await.is_empty());
    assert_eq!(client.trigger_with("a", 0).await.unwrap(), first);
    node.scheduler.shutdown().await.unwrap();
    rig.until(86_400.0 + 300.0).await;
    assert_ne!(client.trigger_with("a", 0).await.unwrap(), first);
}
