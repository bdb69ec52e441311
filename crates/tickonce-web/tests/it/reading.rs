use std::time::Duration;

use serde_json::{Value, json};
use tickonce::{
    Job, JobError, Lane, Locks, Retry, RunFilter, Schedule, Scheduler, Store, Subscription,
};
use tokio::time::sleep;

use crate::site::{Site, each};

const MINUTE: Duration = Duration::from_secs(60);

fn site() -> Site {
    Site::on(
        &Store::memory_at("2030-01-01T00:00:30Z".parse().unwrap()),
        false,
    )
}

fn cron(name: &str, expression: &str) -> Job {
    Job::new(name, Schedule::cron(expression).unwrap())
}

async fn cluster(site: &Site) -> Scheduler {
    let hang = async |cx: tickonce::RunContext| {
        cx.write("<b>working</b>");
        cx.cancelled().await;
        Err(JobError::new("stopped"))
    };
    let orphan = cron("an orphan", "* * * * *").handler("nobody's");
    site.client.put(orphan).await.unwrap();
    let node = Scheduler::builder(site.store.clone())
        .node("a")
        .lane(Lane::cluster("heavy", 1))
        .job(cron("fine", "* * * * *"), async |_| Ok(()))
        .job(cron("failing", "*/2 * * * *"), async |_| {
            Err(JobError::new("disk full"))
        })
        .job(cron("first", "1 0 * * *").lane("heavy"), hang)
        .job(cron("second", "2 0 * * *").lane("heavy"), hang);
    let node = node.start().await.unwrap();
    sleep(2 * MINUTE).await;
    node
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_not_hidden_by_many_lesser_troubles_with_earlier_names() {
    let site = site();
    for n in 0..1001 {
        let orphan = cron(&n.to_string(), "0 0 1 6 *");
        site.client.put(orphan.handler("nobody's")).await.unwrap();
    }
    let _node = cluster(&site).await;
    let overview = site.admin.get("overview").await.ok();
    let names = each(&overview["attention"], "name");
    assert_eq!((&names[0], names.len()), (&json!("failing"), 50));
    assert_eq!(overview["attention_more"], true);
}

#[tokio::test(start_paused = true)]
async fn the_overview_says_what_failed_why_where_and_what_comes_next() {
    let site = site();
    let _node = cluster(&site).await;
    let overview = site.admin.get("overview").await.ok();
    assert_eq!(
        each(&overview["attention"], "name"),
        ["failing", "an orphan"]
    );
    let run = &overview["attention"][0]["troubles"][0]["run"];
    assert_eq!(
        (&run["reason"], &run["node"]),
        (&json!("disk full"), &json!("a"))
    );
    let counts =
        json!({ "jobs": 5, "running": 1, "pending": 1, "paused": 0, "unattended": 1, "nodes": 1 });
    assert_eq!(overview["counts"], counts);
    assert_eq!(
        each(&overview["next"], "job"),
        ["fine", "failing", "first", "second"]
    );
    assert_eq!(each(&overview["lanes"][0]["pending"], "job"), ["second"]);

    let paused = site.admin.post("jobs/fine/pause", json!({})).await.ok();
    assert_eq!(paused["upcoming"], json!([]));
    assert_eq!(site.admin.get("overview").await.ok()["counts"]["paused"], 1);
    assert_eq!(site.admin.walk("jobs?only=paused", "name").await, ["fine"]);
    assert_eq!(
        site.admin.walk("jobs?search=FI", "name").await,
        ["fine", "first"]
    );
    assert_eq!(site.admin.walk("jobs?", "name").await.len(), 5);
    assert_eq!(site.admin.walk("nodes?", "name").await, ["a"]);
    assert!(
        site.admin
            .get("/metrics")
            .await
            .text
            .contains("tickonce_nodes 1\n")
    );
}

#[tokio::test(start_paused = true)]
async fn the_timeline_keeps_to_its_span_and_says_where_it_is_cut() {
    let site = site();
    let _node = cluster(&site).await;
    let span = async |from: &str, to: &str| {
        let query = format!("timeline?from=2030-01-{from}Z&to=2030-01-{to}Z");
        site.admin.get(&query).await.ok()
    };
    let sorted = |items: &Value| {
        let mut jobs = each(items, "job");
        jobs.sort_by_key(Value::to_string);
        jobs
    };
    let near = span("01T00:01:30", "01T00:04:00").await;
    assert_eq!(
        sorted(&near["runs"]),
        ["failing", "fine", "first", "second"]
    );
    assert_eq!(sorted(&near["upcoming"]), ["failing", "fine", "fine"]);
    assert_eq!(
        (&near["runs_from"], &near["upcoming_until"]),
        (&near["from"], &near["to"])
    );
    let past = span("01T00:00:00", "01T00:01:30").await;
    assert_eq!(sorted(&past["runs"]), ["fine", "first"]);
    let far = span("01T00:00:00", "31T00:00:00").await;
    assert_eq!(far["upcoming_until"], far["upcoming"][1999]["due"]);
}

#[tokio::test(start_paused = true)]
async fn a_running_run_shows_its_output_as_text_and_can_be_stopped() {
    let site = site();
    let _node = cluster(&site).await;
    let id = site.admin.get("jobs/first").await.ok()["live"][0]["id"].take();
    let path = format!("runs/{}", id.as_str().unwrap());
    let output = site.admin.get(&format!("{path}/output")).await;
    assert_eq!(output.text, "<b>working</b>");
    assert_eq!(output.header("content-type"), "text/plain; charset=utf-8");
    assert_eq!(output.header("x-content-type-options"), "nosniff");
    for cancelled in [true, false] {
        let answer = site.admin.post(&format!("{path}/cancel"), json!({})).await;
        assert_eq!(answer.ok()["cancelled"], cancelled);
        sleep(Duration::from_secs(5)).await;
    }
    assert_eq!(site.admin.get(&path).await.ok()["state"], "cancelled");
    assert_eq!(
        site.admin.walk("audit?job=first", "action").await,
        ["run.cancel"]
    );

    let runs = site.client.runs(&RunFilter::new()).await.unwrap();
    assert_eq!(site.admin.get("runs").await.ok()["items"], json!(runs));
    assert_eq!(
        site.admin.walk("runs?", "id").await,
        each(&json!(runs), "id")
    );
}

#[tokio::test(start_paused = true)]
async fn each_attempt_knows_the_others_however_many_runs_lie_between() {
    let site = site();
    let job = Job::new("busy", Schedule::every(Duration::from_secs(1)))
        .overlap(tickonce::Overlap::Allow)
        .retry(Retry::attempts(4).backoff(4 * MINUTE));
    let node = Scheduler::builder(site.store.clone()).job(job, async |cx| match cx.run_payload() {
        Some(_) => Err(JobError::new("no")),
        None => Ok(()),
    });
    let _node = node.start().await.unwrap();
    let first = site
        .admin
        .post("jobs/busy/run", json!({ "payload": 1 }))
        .await
        .ok();
    sleep(45 * MINUTE).await;
    let attempts = async |id: &Value| {
        let run = site
            .admin
            .get(&format!("runs/{}", id.as_str().unwrap()))
            .await;
        run.ok()["attempts"].take()
    };
    let all = attempts(&first["id"]).await;
    assert_eq!(each(&all, "attempt"), [1, 2, 3, 4]);
    for id in each(&all, "id") {
        assert_eq!(attempts(&id).await, all);
    }
}

#[tokio::test(start_paused = true)]
async fn a_search_finds_runs_however_far_back() {
    let site = site();
    let began = site.client.now().await.unwrap();
    let job = Job::new("busy", Schedule::every(Duration::from_secs(1)));
    let node = Scheduler::builder(site.store.clone()).job(job, move |cx| async move {
        match cx.due().duration_since(began).as_secs() {
            ..3 | 3000 => Err(JobError::new("no")),
            _ => Ok(()),
        }
    });
    let _node = node.start().await.unwrap();
    sleep(90 * MINUTE).await;
    let all = site.admin.get("runs?state=failed").await.ok();
    assert_eq!(
        (each(&all["items"], "state").len(), &all["next"]),
        (4, &json!(null))
    );
    assert_eq!(
        site.admin
            .walk("runs?state=failed&search=US", "state")
            .await,
        ["failed"; 4]
    );
    let since = site
        .admin
        .get(&format!("runs?state=failed&since={}", began + MINUTE))
        .await
        .ok();
    assert_eq!(each(&since["items"], "job"), ["busy"]);
    let backwards = site
        .admin
        .get(&format!("runs?until={began}&since={}", began + MINUTE))
        .await;
    assert_eq!(backwards.refusal(), (400, "until"));
    let refused = site.admin.get("runs?state=broken").await;
    assert_eq!(refused.refusal(), (400, "state"));
}

#[tokio::test(start_paused = true)]
async fn events_and_backfills_give_their_runs() {
    let site = site();
    let job = cron("ship", "0 * * * *").event(Subscription::to("paid").when("/big", [true]));
    site.client.put(job.handler("ship")).await.unwrap();
    for (big, jobs) in [(false, 0), (true, 1)] {
        let emitted = site
            .admin
            .post("events/paid", json!({ "big": big }))
            .await
            .ok();
        assert_eq!(each(&emitted["runs"], "job"), vec!["ship"; jobs]);
    }
    let span = json!({ "from": "2029-12-31T21:00:00Z", "to": "2029-12-31T23:00:00Z" });
    let filled = site.admin.post("jobs/ship/backfill", span).await.ok();
    assert_eq!(each(&filled["runs"], "job"), ["ship"; 3]);
}

#[tokio::test(start_paused = true)]
async fn locks_are_listed_and_released() {
    let site = site();
    let (locks, mut leases) = (Locks::new(site.store.clone()), Vec::new());
    let names = ["orders/1", "orders/1 b", "orders/2", "stock"];
    for name in names {
        leases.push(locks.lock(name).try_acquire().await.unwrap().unwrap());
    }
    assert_eq!(site.admin.walk("locks?", "name").await, names);
    site.admin.delete("locks/orders%2F1").await.ok();
    assert_eq!(site.admin.delete("locks/orders%2F1").await.status, 404);
    assert_eq!(
        site.admin.walk("locks?prefix=orders", "name").await,
        names[1..3]
    );
    assert_eq!(site.admin.walk("audit?", "subject").await, ["orders/1"]);
}

#[tokio::test(start_paused = true)]
async fn a_release_spares_a_holder_that_came_after_the_one_shown() {
    let site = site();
    let lock = Locks::new(site.store.clone()).lock("x");
    let shown = async || {
        let token = site.admin.walk("locks?", "token").await.remove(0);
        format!("locks/x?token={}", token.as_str().unwrap())
    };
    let first = lock.acquire().await.unwrap();
    let stale = shown().await;
    first.release().await.unwrap();
    assert_eq!(site.admin.delete(&stale).await.status, 404);
    let _second = lock.acquire().await.unwrap();
    for path in [&stale, "locks/x?holder=another"] {
        assert_eq!(site.admin.delete(path).await.status, 412);
    }
    assert!(lock.try_acquire().await.unwrap().is_none());
    site.admin.delete(&shown().await).await.ok();
    assert!(lock.try_acquire().await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_release_by_token_spares_the_locks_other_holders() {
    let site = site();
    let lock = Locks::new(site.store.clone()).lock("x").limit(2);
    let first = lock.acquire().await.unwrap();
    sleep(Duration::from_secs(1)).await;
    let second = lock.acquire().await.unwrap();
    let path = format!("locks/x?token={}", first.token());
    site.admin.delete(&path).await.ok();
    let left = site.admin.walk("locks?", "token").await;
    assert_eq!(left, [second.token().to_string()]);
}

#[tokio::test(start_paused = true)]
async fn many_dependents_or_unattended_jobs_do_not_hide_what_comes_next() {
    for is_dependent in [true, false] {
        let site = site();
        let node = Scheduler::builder(site.store.clone()).handler("work", async |_| Ok(()));
        let node = node.job(cron("daily", "0 2 * * *"), async |_| Ok(()));
        let _node = node.start().await.unwrap();
        for name in (0..1100).map(|n| n.to_string()) {
            let job = match is_dependent {
                true => Job::new(name, Schedule::on_demand())
                    .after(["daily"])
                    .handler("work"),
                false => cron(&name, "0 1 * * *").handler("nobody's"),
            };
            site.client.put(job).await.unwrap();
        }
        let next = json!([{ "job": "daily", "due": "2030-01-01T02:00:00Z", "late": false }]);
        assert_eq!(site.admin.get("overview").await.ok()["next"], next);
    }
}
