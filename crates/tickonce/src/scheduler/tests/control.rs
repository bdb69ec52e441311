//! Clients that change jobs while nodes run them and replies get lost.

use super::*;
use crate::store::faulty::Fault;
use crate::{ErrorKind, Subscription};
use RunState::{Cancelled, Failed, Succeeded};

fn on_demand(name: &str) -> Job {
    Job::new(name, Schedule::on_demand())
}

#[tokio::test(start_paused = true)]
async fn put_jobs_are_shared_on_time_and_outlive_every_node() {
    let rig = Rig::new();
    let (nodes, client) = (rig.nodes::<3>(&[]).await, rig.client());
    let customer =
        |n: u32, cron| Job::new(format!("c{n}"), Schedule::cron(cron).unwrap()).handler("work");
    for n in (0..60).chain(0..60) {
        client.put(customer(n, "10,50 * * * * *")).await.unwrap();
    }
    client
        .put(Job::new("task", Schedule::once_after(secs(20.0))).handler("work"))
        .await
        .unwrap();
    client.put(customer(0, "45 * * * * *")).await.unwrap();
    client.remove("c1").await.unwrap();
    rig.until(11.0).await;
    assert!(rig.seen().len() == 58 && rig.seen().iter().all(|run| run.began < 10.01));
    for node in nodes {
        assert!(
            rig.seen()
                .iter()
                .any(|run| format!("{:?}", node.scheduler).contains(&format!("{:?}", run.node)))
        );
        node.scheduler.shutdown().await.unwrap();
    }
    rig.until(40.0).await;
    let _nodes = rig.nodes::<2>(&[]).await;
    rig.until(55.0).await;
    for (job, dues) in [
        ("c0", &[45][..]),
        ("c1", &[]),
        ("c2", &[10, 50]),
        ("task", &[20]),
    ] {
        assert_eq!(rig.dues(job), dues);
    }
    assert_eq!(rig.seen().len(), 58 * 2 + 2);
}

#[tokio::test(start_paused = true)]
async fn an_edit_holds_on_every_node_through_restarts_until_it_is_reset() {
    let rig = Rig::new();
    let on = |cron| Schedule::cron(cron).unwrap();
    let (nodes, client) = (
        rig.nodes::<2>(&[Job::new("job", on("*/10 * * * * *"))])
            .await,
        rig.client(),
    );
    rig.until(1.0).await;
    client
        .edit("job", |job| Ok(job.reschedule(on("*/3 * * * * *"))))
        .await
        .unwrap();
    assert_eq!(
        client.remove("job").await.unwrap_err().kind(),
        ErrorKind::Conflict
    );
    rig.until(7.0).await;
    drop(nodes);
    let _nodes = rig
        .nodes::<2>(&[Job::new("job", on("*/7 * * * * *"))])
        .await;
    rig.until(13.0).await;
    assert!(client.job("job").await.unwrap().unwrap().is_edited());
    client.reset("job").await.unwrap();
    rig.until(22.0).await;
    assert_eq!(rig.dues("job"), [3, 6, 9, 12, 14, 21]);
    assert!(!client.job("job").await.unwrap().unwrap().is_edited());
}

#[tokio::test(start_paused = true)]
async fn two_edits_at_once_both_hold() {
    let rig = Rig::new();
    let (store, link) = rig.server.connect();
    let (client, job) = (Client::new(store), on_demand("job").handler("work"));
    client.put(job.clone()).await.unwrap();
    link.set(Fault::SlowReplies(secs(0.1)));
    let edits = tokio::join!(
        client.edit("job", |job| Ok(job.priority(1))),
        client.edit("job", |job| Ok(job.payload(2)))
    );
    edits.0.and(edits.1).unwrap();
    let stored = client.job("job").await.unwrap().unwrap();
    assert_eq!(
        (stored.job().terms.priority, stored.job().payload_json()),
        (1, &2.into())
    );
}

#[tokio::test(start_paused = true)]
async fn a_trigger_or_an_event_fires_once_when_its_reply_is_lost_or_late() {
    for fault in [
        Fault::LoseCommitReplies(1),
        Fault::DelayCommit(Duration::ZERO),
        Fault::DelayCommit(secs(0.5)),
    ] {
        let rig = Rig::new();
        let _nodes = rig
            .nodes::<2>(&[on_demand("job").event(Subscription::to("t"))])
            .await;
        let (store, link) = rig.server.connect();
        let client = Client::new(store);
        link.set(fault);
        let triggered = client.trigger("job").await.unwrap();
        link.set(fault);
        let emitted = client.emit("t", 0).await.unwrap().runs()[0].1;
        rig.until(1.1).await;
        let history = rig.history("job").await;
        assert_eq!(
            Vec::from_iter(history.iter().map(Run::id)),
            [triggered, emitted]
        );
        assert_eq!(rig.states("job").await, [Succeeded; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_trigger_that_meets_a_firing_costs_neither() {
    let rig = Rig::new();
    let _nodes = rig.nodes::<2>(&[each_second("job")]).await;
    rig.until(2.0).await;
    rig.client().trigger("job").await.unwrap();
    rig.until(4.5).await;
    assert_eq!(rig.states("job").await, [Succeeded; 5]);
}

#[tokio::test(start_paused = true)]
async fn a_run_is_cancelled_on_whichever_node_has_it() {
    let rig = Rig::new();
    let job = on_demand("job")
        .payload(99)
        .retry(crate::Retry::attempts(3));
    let (_nodes, client) = (rig.nodes::<3>(&[job]).await, rig.client());
    let runs = [
        client.trigger("job").await.unwrap(),
        client.trigger("job").await.unwrap(),
    ];
    rig.until(5.0).await;
    assert!(client.cancel(runs[1]).await.unwrap() && client.cancel(runs[0]).await.unwrap());
    rig.until(30.0).await;
    assert!(rig.seen()[0].ended.unwrap() < 6.0);
    assert_eq!(rig.states("job").await, [Cancelled; 2]);
    assert!(!client.cancel(runs[0]).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_restricted_handler_runs_only_what_its_node_declares() {
    let rig = Rig::new();
    let node = rig.builder(rig.server.connect().0, "0").restrict("work");
    let _node = node
        .declare(on_demand("job").handler("work"))
        .start()
        .await
        .unwrap();
    let client = rig.client();
    client
        .put(each_second("put").handler("work"))
        .await
        .unwrap();
    client
        .edit("job", |job| Ok(job.timeout(secs(9.0))))
        .await
        .unwrap();
    client.trigger("job").await.unwrap();
    rig.until(2.0).await;
    client.edit("job", |job| Ok(job.payload(1))).await.unwrap();
    client.trigger("job").await.unwrap();
    rig.until(20.0).await;
    assert_eq!(
        (rig.states("job").await, rig.seen().len()),
        (vec![Succeeded, Failed], 1)
    );
    assert!(client.job("put").await.unwrap().unwrap().is_unattended());

    let _open = rig.node("1", &[]).await;
    rig.until(31.5).await;
    assert!(!rig.dues("put").is_empty());
    assert_eq!(client.nodes().await.unwrap().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_node_reads_no_job_that_is_not_due_soon() {
    let rig = Rig::new();
    for n in 0..500 {
        let job = Job::new(format!("idle {n}"), Schedule::once_after(secs(9999.0)));
        rig.client().put(job.handler("work")).await.unwrap();
    }
    let node = rig.node("0", &[]).await;
    rig.until(700.0).await;
    assert_eq!(node.link.calls("load"), 0);
}

#[tokio::test(start_paused = true)]
async fn of_two_different_jobs_added_at_once_under_one_name_one_is_refused() {
    let (store, link) = Rig::new().server.connect();
    let (client, job) = (Client::new(store), |n| {
        on_demand("job").handler("work").payload(n)
    });
    link.set(Fault::SlowReplies(secs(0.1)));
    let (first, second) = tokio::join!(biased; client.add(job(1)), client.add(job(2)));
    assert_eq!(
        (first.is_ok(), second.unwrap_err().kind()),
        (true, ErrorKind::Conflict)
    );
    client.add(job(1)).await.unwrap();
    assert_eq!(*client.job("job").await.unwrap().unwrap().job(), job(1));
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_meets_the_start_of_a_node_that_declares_the_job_stores_it_again() {
    let rig = Rig::new();
    let jobs = [on_demand("job")];
    let earlier = rig.node("0", &jobs).await;
    earlier.scheduler.shutdown().await.unwrap();
    let (store, link) = rig.server.connect();
    let client = Client::new(store);
    link.set(Fault::SlowReplies(secs(1.0)));
    let start = async {
        rig.until(0.5).await;
        link.set(Fault::None);
        rig.node("1", &jobs).await
    };
    let (removed, _node) = tokio::join!(client.remove("job"), start);
    removed.unwrap();
    assert!(client.job("job").await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_node_stores_its_job_again_within_a_lease_if_the_remover_dies() {
    let rig = Rig::new();
    let jobs = [on_demand("job")];
    let earlier = rig.node("0", &jobs).await;
    earlier.scheduler.shutdown().await.unwrap();
    let (store, link) = rig.server.connect();
    // It lists the nodes, reads the job, and deletes it at 5 s.
    link.set(Fault::SlowReplies(secs(2.5)));
    let removal = tokio::spawn(async move { Client::new(store).remove("job").await });
    rig.until(4.0).await;
    let _node = rig.node("1", &jobs).await;
    rig.until(5.5).await;
    removal.abort();
    assert!(rig.client().job("job").await.unwrap().is_none());
    rig.until(11.0).await;
    assert!(rig.client().job("job").await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_reset_that_names_the_job_as_it_was_undoes_no_later_edit() {
    let rig = Rig::new();
    let _node = rig.node("0", &[each_second("job")]).await;
    let client = rig.client();
    let stored = async || client.job("job").await.unwrap().unwrap().job().clone();
    let declared = stored().await;
    let edit = |job: Job| Ok(job.timeout(secs(9.0)));
    client.edit("job", edit).await.unwrap();
    let edited = stored().await;

    let refused = client.reset_if(&declared).await.unwrap_err();
    assert_eq!(refused.kind(), crate::ErrorKind::Conflict);
    assert_eq!(stored().await, edited);
    let (store, link) = rig.server.connect();
    link.set(Fault::LoseCommitReplies(1));
    Client::new(store).reset_if(&edited).await.unwrap();
    assert_eq!(stored().await, declared);
}

#[tokio::test(start_paused = true)]
async fn a_reset_that_another_clients_put_overtakes_is_a_conflict() {
    let rig = Rig::new();
    let old = each_second("job").handler("work");
    let _node = rig.node("0", std::slice::from_ref(&old)).await;
    let old = old.priority(1);
    rig.client().put(old.clone()).await.unwrap();
    let (store, link) = rig.server.connect();
    link.set(Fault::SlowReplies(secs(1.0)));
    let slow = Client::new(store);
    let overtake = async {
        rig.until(0.5).await;
        rig.client().put(old.clone().timeout(secs(9.0))).await
    };
    let (reset, put) = tokio::join!(slow.reset_if(&old), overtake);
    put.unwrap();
    assert_eq!(reset.unwrap_err().kind(), crate::ErrorKind::Conflict);
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_names_the_job_as_it_was_spares_an_edited_one() {
    let client = Rig::new().client();
    let old = each_second("job").handler("work");
    let new = old.clone().timeout(secs(9.0));
    client.put(new.clone()).await.unwrap();
    let refused = client.remove_if(&old).await.unwrap_err();
    assert_eq!(refused.kind(), crate::ErrorKind::Conflict);
    client.remove_if(&new).await.unwrap();
    assert!(client.job("job").await.unwrap().is_none());
}
