//! Controlling jobs at run time, events, and extending a node.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tickonce::{ErrorKind, JobLock, Overlap, Retry, RunState, Subscription, limits};
use tracing_subscriber::{fmt, prelude::*};

use super::*;

fn on_demand(name: &str) -> Job {
    Job::new(name, Schedule::on_demand())
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_one_span_and_a_trigger_still_runs() {
    let store = store();
    let (_node, client) = (
        start(&store, every("job", 10.0)).await,
        Client::new(store.clone()),
    );
    sleep(secs(5.0)).await;
    client.pause("job").await.unwrap();
    sleep(secs(20.0)).await;
    client.trigger_with("job", 3).await.unwrap();
    sleep(secs(20.0)).await;
    assert!(client.job("job").await.unwrap().unwrap().is_paused());
    client.resume("job").await.unwrap();
    sleep(secs(6.0)).await;
    let expected = [
        "0 succeeded 0-0",
        "25 succeeded 25-28",
        "10..40 skipped",
        "50 succeeded 50-50",
    ];
    assert_eq!(story(&store, "job").await, expected);
    assert_eq!(
        client.pause("ghost").await.unwrap_err().kind(),
        ErrorKind::NotFound
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_declared_paused_waits_until_the_declaration_changes() {
    let store = store();
    let paused = start(&store, every("job", 10.0).paused(true)).await;
    sleep(secs(25.0)).await;
    paused.shutdown().await.unwrap();
    let _node = start(&store, every("job", 10.0)).await;
    sleep(secs(6.0)).await;
    assert_eq!(
        story(&store, "job").await,
        ["0..20 skipped", "30 succeeded 30-30"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_backfill_runs_each_due_time_in_order_or_not_at_all() {
    let at = |second| Timestamp::from_second(second).unwrap();
    for schedule in [
        Schedule::every(secs(60.0)).initial_delay(secs(60.0)),
        Schedule::cron("* * * * *").unwrap(),
    ] {
        let store = store();
        let _node = start(&store, Job::new("job", schedule).payload(2)).await;
        let client = Client::new(store.clone());
        let too_many = client.backfill("job", at(-60 * 10_000), at(0)).await;
        assert_eq!(too_many.unwrap_err().kind(), ErrorKind::Full);
        assert_eq!(
            client
                .backfill("job", at(-180), at(-50))
                .await
                .unwrap()
                .len(),
            3
        );
        sleep(secs(30.0)).await;
        let expected = [
            "-180 succeeded 0-2",
            "-120 succeeded 2-4",
            "-60 succeeded 4-6",
        ];
        assert_eq!(story(&store, "job").await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_put_one_off_runs_once_and_goes_after_the_retention() {
    let store = store();
    let node = Scheduler::builder(store.clone())
        .handler("work", work)
        .retention(secs(100.0));
    let (_node, client) = (node.start().await.unwrap(), Client::new(store.clone()));
    for _ in 0..2 {
        client.put(now("task").handler("work")).await.unwrap();
        client
            .put(on_demand("standing").handler("work"))
            .await
            .unwrap();
        sleep(secs(40.0)).await;
    }
    client.trigger("standing").await.unwrap();
    assert_eq!(story(&store, "task").await, ["0 succeeded 0-0"]);
    sleep(secs(400.0)).await;
    assert!(client.job("task").await.unwrap().is_none());
    assert!(client.job("standing").await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_put_job_in_an_unknown_lane_fails_by_name() {
    let store = store();
    let _node = Scheduler::builder(store.clone())
        .handler("work", work)
        .start()
        .await
        .unwrap();
    Client::new(store.clone())
        .put(now("job").handler("work").lane("ghost"))
        .await
        .unwrap();
    sleep(secs(1.0)).await;
    assert!(
        runs(&store, "job").await[0]
            .reason()
            .unwrap()
            .contains("no lane \"ghost\"")
    );
}

#[tokio::test(start_paused = true)]
async fn an_event_starts_each_job_that_matches_once() {
    let (store, got) = (store(), Arc::new(Mutex::new(Vec::new())));
    let orders = || Subscription::to("orders");
    let subscriptions = [
        ("all", orders()),
        (
            "eu",
            orders()
                .when("/to/country", ["de", "fr"])
                .when("/total", [10.0, 500.0]),
        ),
        (
            "large",
            orders().filter(|order| order["total"].as_u64() > Some(100)),
        ),
        ("broken", orders().filter(|_| panic!("in the filter"))),
        ("other", Subscription::to("refunds")),
    ];
    let node = subscriptions.into_iter().fold(
        Scheduler::builder(store.clone()),
        |node, (name, wanted)| {
            let got = got.clone();
            node.job(on_demand(name).event(wanted), move |cx| {
                let total = cx.payload::<Value>().unwrap()["total"].clone();
                got.lock().unwrap().push(format!("{} {total}", cx.job()));
                async { Ok(()) }
            })
        },
    );
    let (_node, client) = (node.start().await.unwrap(), Client::new(store.clone()));
    for order in [
        json!({"to": {"country": "de"}, "total": 10}),
        json!({"total": 500}),
    ] {
        assert!(
            client
                .emit("orders", order)
                .await
                .unwrap()
                .errors()
                .is_empty()
        );
    }
    assert!(client.emit("unheard", ()).await.unwrap().runs().is_empty());
    sleep(secs(2.0)).await;
    got.lock().unwrap().sort();
    assert_eq!(
        *got.lock().unwrap(),
        ["all 10", "all 500", "eu 10", "large 500"]
    );
    assert_eq!(
        runs(&store, "broken").await[0].reason(),
        Some("panicked: in the filter")
    );
}

#[tokio::test(start_paused = true)]
async fn a_full_job_refuses_an_event_and_loses_none_that_it_took() {
    let store = store();
    let client = Client::new(store.clone());
    for n in 0..150 {
        let job = on_demand(&format!("job {n}"))
            .handler("work")
            .event(Subscription::to("t"));
        client.put(job).await.unwrap();
    }
    for _ in 0..limits::LIVE_RUNS {
        client.trigger("job 7").await.unwrap();
    }
    // Each shard has a copy of the payload, and there is no room for those.
    client
        .edit("job 9", |job| Ok(job.shards(100)))
        .await
        .unwrap();
    let emitted = client.emit("t", "x".repeat(3000)).await.unwrap();
    assert_eq!(
        (emitted.runs().len(), emitted.errors()[0].kind()),
        (149, ErrorKind::Full)
    );

    let deep = (0..120).fold(json!("x".repeat(60_000)), |inner, _| json!([inner]));
    client.trigger_with("job 8", &deep).await.unwrap();
    let _node = Scheduler::builder(store.clone())
        .handler("work", work)
        .start()
        .await
        .unwrap();
    sleep(secs(5.0)).await;
    let runs = runs(&store, "job 7").await;
    assert_eq!(
        Vec::from_iter(
            runs.iter()
                .map(|run| run.state().is_final() && run.started().is_some())
        ),
        [true; limits::LIVE_RUNS + 1]
    );
}

#[tokio::test]
async fn middleware_wraps_async_and_blocking_runs_and_logs_become_output() {
    let logs = fmt::layer()
        .without_time()
        .with_writer(tickonce::run_output);
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(logs)).unwrap();
    let store = Store::memory();
    let node = Scheduler::builder(store.clone())
        .wrap(|cx, next| async move {
            cx.write("outer\n");
            next.run(cx)
                .await
                .map_err(|error| JobError::new(format!("wrapped {error}")))
        })
        .wrap(|cx, next| (cx.write("inner\n"), next.run(cx)).1);
    let node = node.start().await.unwrap();
    let body = || {
        tracing::info!("from the job");
        Err(JobError::new("failure"))
    };
    let handles = [
        node.add(now("a"), move |_| async move { body() }).await,
        node.add_blocking(now("b"), move |_| body()).await,
    ];
    for handle in handles {
        let run = handle.unwrap().outcome().await.unwrap().unwrap();
        let output = Client::new(store.clone())
            .output(run.id())
            .await
            .unwrap()
            .unwrap();
        let output = String::from_utf8(output).unwrap();
        assert_eq!(run.reason(), Some("wrapped failure"));
        assert!(
            output.starts_with("outer\ninner\n") && output.ends_with("from the job\n"),
            "{output}"
        );
        assert!(
            output.contains(&format!("{:?}", run.job())),
            "the span names the job: {output}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_feed_shows_each_change_and_a_reader_that_stalls_holds_up_nothing() {
    let store = store();
    let node =
        Scheduler::builder(store.clone()).job(every("job", 2.0).payload(1).max_runs(600), work);
    let (mut prompt, mut stalled) = (node.feed(), node.feed());
    let node = node.start().await.unwrap();
    for state in [RunState::Running, RunState::Succeeded].repeat(600) {
        assert_eq!(prompt.next().await.unwrap().state(), state);
    }
    node.shutdown().await.unwrap();
    assert!(prompt.next().await.is_none() && stalled.next().await.is_some());
    assert_eq!((prompt.missed(), stalled.missed()), (0, 1200 - 1024));
}

#[tokio::test(start_paused = true)]
async fn a_stored_job_gives_its_settings_back() {
    let client = Client::new(store());
    let orders = Subscription::to("order").when("/country", ["fr"]);
    let job = on_demand("job").handler("work");
    assert_eq!((job.places(), job.subscription()), (&[][..], None));
    assert_eq!(job.timeout_duration(), None);
    assert_eq!(job.overlap_policy(), Overlap::Skip);
    let job = job.on(["a", "zone=eu"]).event(orders.clone());
    let job = job.timeout(secs(9.0)).overlap(Overlap::Queue);
    client.put(job).await.unwrap();
    let status = client.job("job").await.unwrap().unwrap();
    assert_eq!(status.job().places(), ["a", "zone=eu"]);
    assert_eq!(status.job().subscription(), Some(&orders));
    assert_eq!(status.job().timeout_duration(), Some(secs(9.0)));
    assert_eq!(status.job().overlap_policy(), Overlap::Queue);
}

#[tokio::test]
async fn every_memory_store_has_one_name() {
    for url in ["memory:", "memory://", "MEMORY:", " memory:tests "] {
        assert_eq!(Store::connect(url).await.unwrap().to_string(), "memory:");
    }
    assert_eq!(Store::memory().to_string(), "memory:");
}

#[tokio::test(start_paused = true)]
async fn a_job_with_durations_finer_than_a_millisecond_can_be_added_again() {
    let (client, third) = (Client::new(store()), secs(1.0 / 3.0));
    let job = every("job", 1.0 / 3.0).handler("work");
    let job = job.timeout(third).grace(third).misfire_after(third);
    let job = job.jitter(third).deadline(third * 2);
    let job = job.retry(Retry::attempts(2).backoff(third).max_backoff(third));
    let job = job.lock(JobLock::new("x").ttl(third).at_least(third).at_most(third));
    client.add(job.clone()).await.unwrap();
    client.add(job.clone()).await.unwrap();
    assert_eq!(*client.job("job").await.unwrap().unwrap().job(), job);
    assert_eq!(job.timeout_duration(), Some(Duration::from_millis(333)));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_starts_at_the_end_of_time_does_not_fire() {
    let each_second = Schedule::cron("* * * * * *").unwrap();
    for schedule in [
        Schedule::every(secs(1.0)),
        Schedule::delay(secs(1.0)),
        each_second,
    ] {
        let (store, job) = (store(), Job::new("job", schedule));
        let _node = start(&store, job.start(Timestamp::MAX)).await;
        sleep(secs(5.0)).await;
        assert_eq!(story(&store, "job").await, [""; 0]);
    }
}
