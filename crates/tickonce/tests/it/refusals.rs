//! Bad input is named, and nothing is stored.

use std::collections::HashMap;

use tickonce::{ErrorKind, SchedulerBuilder, limits};

use super::*;

async fn refusal(mistake: impl FnOnce(SchedulerBuilder) -> SchedulerBuilder) -> String {
    let store = store();
    let builder = Scheduler::builder(store.clone()).job(now("good"), work);
    let error = mistake(builder).start().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(
        Client::new(store)
            .jobs(&Default::default())
            .await
            .unwrap()
            .is_empty()
    );
    error.to_string()
}

#[tokio::test(start_paused = true)]
async fn a_bad_job_is_refused_with_its_cause() {
    let deep = (0..121).fold(serde_json::json!(1), |inner, _| serde_json::json!([inner]));
    for (job, cause) in [
        (now(" "), "the job name is empty"),
        (now("a\nb"), "control character"),
        (now(&"长".repeat(67)), "201 bytes long; the limit is 200"),
        (now("good"), "\"good\" is declared twice"),
        (every("j", 0.0), "job \"j\": "),
        (now("j").timeout(Duration::ZERO), "timeout is 0ns"),
        (now("j").grace(Duration::MAX), "100 years"),
        (
            now("j").carry_on(true).lock(tickonce::JobLock::new("x")),
            "choose one",
        ),
        (now("j").shards(2).every_node(true), "choose one"),
        (now("j").retry(tickonce::Retry::attempts(0)), "at least 1"),
        (
            now("j").event(tickonce::Subscription::to("t").when("a", [1])),
            "starts with /",
        ),
        (now("j").catch_up_limit(101), "between 1 and 100"),
        (
            now("j").payload("x".repeat(limits::PAYLOAD_BYTES)),
            "the limit is 65536",
        ),
        (now("j").payload(HashMap::from([((1, 2), 3)])), "not JSON"),
        (now("j").payload(deep), "nested"),
    ] {
        let error = refusal(|builder| builder.job(job, work)).await;
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_setting_or_handler_is_refused_with_its_cause() {
    let mail = |builder: SchedulerBuilder| builder.handler("mail", work);
    for (error, cause) in [
        (refusal(|b| b.lease(secs(0.1))).await, "the lease is 100ms"),
        (refusal(|b| b.workers(0)).await, "at least one worker"),
        (refusal(|b| b.node("")).await, "the node name is empty"),
        (
            refusal(|b| mail(b).restrict("male")).await,
            "no handler \"male\"",
        ),
        (refusal(|b| b.resumable("far")).await, "no handler \"far\""),
        (refusal(|b| b.declare(now("j"))).await, "names no handler"),
        (
            refusal(|b| mail(b).declare(now("j").handler("male"))).await,
            "no handler \"male\"; this node has [\"mail\"]",
        ),
    ] {
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_at_the_limits_runs_and_reads_back() {
    let (store, name) = (store(), format!("报表 / '{}", "x".repeat(190)));
    let deep = (0..120).fold(serde_json::json!(1), |inner, _| serde_json::json!([inner]));
    let job = now(&name).payload(deep);
    let scheduler = Scheduler::builder(store.clone()).job(job.clone(), |_| async { Ok(()) });
    let _scheduler = scheduler.start().await.unwrap();
    sleep(secs(1.0)).await;
    assert_eq!(name.len(), limits::NAME_BYTES);
    assert_eq!(story(&store, &name).await, ["0 succeeded 0-0"]);
    assert_eq!(
        *Client::new(store).job(&name).await.unwrap().unwrap().job(),
        job
    );
}
