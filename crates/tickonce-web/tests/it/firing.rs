//! Requests that fire jobs: sent again, and in bursts.

use serde_json::json;

use tickonce::{Client, Job, RunFilter, Schedule, Scheduler, Subscription};
use tickonce_testkit::eventually;
use tickonce_web::Role;

use crate::site::Site;

fn subscriber(name: &str) -> Job {
    (Job::new(name, Schedule::on_demand()).handler("work")).event(Subscription::to("order"))
}

#[tokio::test]
async fn a_request_with_a_callers_own_key_fires_once_and_gets_the_first_answer() {
    let site = Site::new();
    let client = Client::new(site.store.clone());
    let hourly = Job::new("hourly", Schedule::cron("@hourly").unwrap()).handler("work");
    client.put(hourly).await.unwrap();
    client.put(subscriber("mail")).await.unwrap();
    let ended = client.trigger("mail").await.unwrap();
    client.cancel(ended).await.unwrap();
    let span = json!({ "from": "2020-01-01T00:00:00Z", "to": "2020-01-01T01:00:00Z" });
    for (path, body) in [
        ("jobs/mail/run".into(), json!({ "payload": 1 })),
        ("events/order".into(), json!(1)),
        ("jobs/hourly/backfill".into(), span),
        (format!("runs/{ended}/retry"), json!({})),
    ] {
        let first = site.admin.with("idempotency-key", &path);
        let quoted = site.admin.with("idempotency-key", &format!("{path:?}"));
        assert_eq!(
            first.post(&path, body.clone()).await.ok(),
            quoted.post(&path, body).await.ok()
        );
    }
    assert_eq!(client.runs(&RunFilter::new()).await.unwrap().len(), 6);

    let (path, other) = ("jobs/mail/run", json!({ "payload": 2 }));
    let with = |key| site.admin.with("idempotency-key", key);
    assert_eq!(with(path).post(path, other.clone()).await.refusal().0, 409);
    assert_eq!(with(" ").post(path, other.clone()).await.refusal().0, 400);
    let operator = site
        .caller(Role::Operator)
        .await
        .with("idempotency-key", path);
    operator.post(path, other).await.ok();
}

#[tokio::test]
async fn an_event_that_a_job_has_no_room_for_is_429_and_sent_again_reaches_only_that_job() {
    let site = Site::new();
    let client = Client::new(site.store.clone());
    for name in ["full", "free"] {
        client.put(subscriber(name)).await.unwrap();
    }
    let yearly = |job: Job| Ok(job.reschedule(Schedule::cron("@yearly")?));
    client.edit("full", yearly).await.unwrap();
    let [from, to] =
        ["1900-01-01T00:00:00Z", "1999-01-01T00:00:00Z"].map(|time| time.parse().unwrap());
    while client.backfill("full", from, to).await.is_ok() {}
    let mut last = None;
    while let Ok(run) = client.trigger("full").await {
        last = Some(run);
    }
    let caller = site.admin.with("idempotency-key", "7");
    let trigger = caller.post("jobs/full/run", json!({ "payload": 1 })).await;
    assert_eq!(trigger.refusal().0, 429);
    let refused = caller.post("events/order", json!(1)).await;
    assert_eq!(refused.refusal().0, 429);

    client.cancel(last.unwrap()).await.unwrap();
    let sent = caller.post("events/order", json!(1)).await.ok();
    assert_eq!(sent["runs"].as_array().unwrap().len(), 2);
    assert_eq!(client.job("free").await.unwrap().unwrap().pending(), 1);
}

#[tokio::test]
async fn a_run_shows_its_result() {
    #[tickonce::job(once_after = "0s")]
    async fn count() -> Result<[u8; 2], String> {
        Ok([1, 2])
    }
    let site = Site::new();
    let builder = Scheduler::builder(site.store.clone());
    let _node = builder.register::<count>(()).start().await.unwrap();
    let ended = async || {
        site.admin.get("runs?state=succeeded").await.ok()["items"]
            .get(0)
            .cloned()
    };
    let run = eventually("the run", ended).await;
    let shown = site
        .admin
        .get(&format!("runs/{}", run["id"].as_str().unwrap()))
        .await;
    assert_eq!(shown.ok()["result"], json!([1, 2]));
}
