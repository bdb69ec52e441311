//! An edit, a reset, a pause and a put do what their names say, and nothing else.

use serde_json::json;

use super::{Rig, every, on_request, one_shot, secs};
use crate::{Calendar, ErrorKind, Job, Lane, Retry, RunState, Schedule, TroubleKind};
use RunState::{Failed, Pending, Succeeded};

#[tokio::test(start_paused = true)]
async fn an_edit_overrides_its_keys_and_all_others_follow_the_declaration() {
    let rig = Rig::new();
    let declared = |command, zone, timeout| {
        let schedule = Schedule::cron("0 2 * * *").unwrap().in_zone(zone).unwrap();
        let payload = json!({"command": command, "env": {"A": command}});
        Job::new("job", schedule)
            .handler("work")
            .payload(payload)
            .timeout(secs(timeout))
    };
    let (node, client) = (
        rig.node("0", &[declared("v1", "UTC", 5.0)]).await,
        rig.client(),
    );
    let edit = |job: Job| {
        let mut payload = job.payload_json().clone();
        payload["env"]["B"] = json!("edited");
        Ok(job
            .payload(payload)
            .timeout(secs(9.0))
            .reschedule(Schedule::cron("0 3 * * *")?))
    };
    client.edit("job", edit).await.unwrap();

    // The second says what the edit says, and that must not end the override.
    for (at, timeout) in [(2.0, 9.0), (4.0, 5.0)] {
        node.scheduler
            .redeclare([declared("v2", "Asia/Tokyo", timeout)])
            .await
            .unwrap();
        rig.until(at).await;
    }
    let status = rig.status("job").await;
    assert_eq!(status.overrides(), ["payload.env.B", "schedule", "timeout"]);
    assert_eq!(
        *status.job().payload_json(),
        json!({"command": "v2", "env": {"A": "v2", "B": "edited"}})
    );
    assert_eq!(
        status.job().schedule().to_string(),
        "at 03:00 every day (Asia/Tokyo)"
    );
    assert_eq!(status.job().timeout_duration(), Some(secs(9.0)));

    client
        .reset_keys("job", ["payload", "timeout"])
        .await
        .unwrap();
    assert_eq!(rig.status("job").await.overrides(), ["schedule"]);
    client.reset("job").await.unwrap();
    assert_eq!(
        *rig.status("job").await.job(),
        declared("v2", "Asia/Tokyo", 5.0)
    );
}

#[tokio::test(start_paused = true)]
async fn an_override_that_a_new_declaration_makes_invalid_is_left_out_and_is_a_trouble() {
    let (rig, job) = (Rig::new(), every("job", 10.0));
    let (node, client) = (
        rig.node("0", std::slice::from_ref(&job)).await,
        rig.client(),
    );
    client
        .edit("job", |job| Ok(job.shards(2).timeout(secs(9.0))))
        .await
        .unwrap();
    node.scheduler
        .redeclare([job.clone().every_node(true)])
        .await
        .unwrap();
    rig.until(11.0).await;
    let status = rig.status("job").await;
    assert_eq!(
        *status.job(),
        job.clone().every_node(true).timeout(secs(9.0))
    );
    assert_eq!(rig.troubles("job").await, [TroubleKind::InvalidEdit]);
    assert!(status.troubles()[0].cause().contains("`shards`"));
    assert_eq!(rig.dues("job").last(), Some(&10));

    node.scheduler.redeclare([job.clone()]).await.unwrap();
    rig.until(13.0).await;
    assert_eq!(
        *rig.status("job").await.job(),
        job.shards(2).timeout(secs(9.0))
    );
    assert_eq!(rig.troubles("job").await, []);
}

#[tokio::test(start_paused = true)]
async fn a_changed_rate_or_delay_counts_from_the_last_firing() {
    for schedule in [Schedule::every, Schedule::delay] {
        let rig = Rig::new();
        let _node = rig
            .node("0", &[Job::new("job", schedule(secs(30.0)))])
            .await;
        let client = rig.client();
        let next = async || {
            rig.status("job")
                .await
                .next()
                .unwrap()
                .duration_since(rig.start)
                .as_secs()
        };
        let change = async |period| {
            client
                .edit("job", |job| Ok(job.reschedule(schedule(secs(period)))))
                .await
        };
        rig.until(10.0).await;
        change(60.0).await.unwrap();
        assert_eq!(next().await, 60);
        client.reset("job").await.unwrap();
        assert_eq!(next().await, 30);
        let holiday = Calendar::new("holidays").dates(["2031-12-25".parse().unwrap()]);
        client
            .edit("job", |job| Ok(job.except(holiday.clone())))
            .await
            .unwrap();
        assert_eq!(next().await, 30);
        change(4.0).await.unwrap();
        rig.until(15.0).await;
        assert_eq!(rig.dues("job"), [0, 10, 14]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_a_retry_a_backfill_and_a_run_in_a_lane_but_not_a_trigger() {
    let rig = Rig::new();
    let jobs = [
        one_shot("retry", 0.0)
            .payload(-0.1)
            .retry(Retry::attempts(2).backoff(secs(5.0))),
        every("backfill", 100.0).payload(2.0),
        one_shot("first", 0.0).payload(5.0).lane("one"),
        one_shot("lane", 0.5).lane("one"),
    ];
    let builder = rig
        .builder(rig.server.connect().0, "0")
        .lane(Lane::node("one", 1));
    let _node = jobs
        .into_iter()
        .fold(builder, |node, job| node.declare(job))
        .start()
        .await
        .unwrap();
    let (client, names) = (rig.client(), ["retry", "backfill", "lane"]);
    rig.until(1.0).await;
    client
        .backfill("backfill", rig.start - secs(250.0), rig.start - secs(50.0))
        .await
        .unwrap();
    for name in names {
        client.pause(name).await.unwrap();
        client.reset(name).await.unwrap();
    }
    client.trigger("backfill").await.unwrap();
    rig.until(60.0).await;
    assert_eq!(rig.states("retry").await, [Failed, Pending]);
    assert_eq!(
        rig.states("backfill").await,
        [Succeeded, Pending, Pending, Succeeded]
    );
    assert_eq!(
        (rig.states("lane").await, rig.troubles("lane").await),
        (vec![Pending], vec![])
    );
    for name in names {
        client.resume(name).await.unwrap();
        assert_eq!(rig.troubles(name).await, []);
    }
    rig.until(70.0).await;
    assert_eq!(rig.states("retry").await, [Failed, Failed]);
    assert_eq!(rig.states("backfill").await, [Succeeded; 4]);
    assert_eq!(rig.states("lane").await, [Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_comes_during_a_pause_runs_after_it() {
    let rig = Rig::new();
    let job = super::on_request("job").event(crate::Subscription::to("topic"));
    let (_node, client) = (rig.node("0", &[job]).await, rig.client());
    client.pause("job").await.unwrap();
    assert_eq!(client.emit("topic", 0).await.unwrap().runs().len(), 1);
    rig.until(30.0).await;
    assert!(rig.seen().is_empty() && rig.troubles("job").await.is_empty());
    client.resume("job").await.unwrap();
    rig.until(32.0).await;
    assert_eq!(rig.states("job").await, [crate::RunState::Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn a_reset_resumes_no_job_however_it_was_paused() {
    let rig = Rig::new();
    let (_node, client) = (rig.node("0", &[every("job", 1.0)]).await, rig.client());
    client
        .edit("job", |job| Ok(job.paused(true).priority(1)))
        .await
        .unwrap();
    client.reset("job").await.unwrap();
    let status = rig.status("job").await;
    assert_eq!((status.is_paused(), status.is_edited()), (true, false));
}

#[tokio::test(start_paused = true)]
async fn a_one_shot_that_has_run_runs_again_only_for_other_work() {
    let rig = Rig::new();
    let (_node, client) = (rig.node("0", &[]).await, rig.client());
    let at_a_time = Job::new("at", Schedule::at(rig.start)).handler("work");
    for job in [one_shot("after", 1.0), at_a_time] {
        let put = async |job: Job| {
            let put = client.put(job).await.unwrap();
            tokio::time::sleep(secs(3.0)).await;
            (put.is_new(), put.is_changed(), put.is_scheduled())
        };
        assert_eq!(put(job.clone().payload(0.1)).await, (true, true, true));
        assert_eq!(put(job.clone().payload(0.1)).await, (false, false, false));
        assert_eq!(
            put(job.clone().payload(0.1).priority(1)).await,
            (false, true, false)
        );
        assert_eq!(put(job.clone().payload(0.2)).await, (false, true, true));
        assert_eq!(rig.states(job.name()).await, [Succeeded; 2]);
        let runs = rig.history(job.name()).await;
        assert!(runs[0].due() < runs[1].due());
    }
}

#[tokio::test(start_paused = true)]
async fn a_one_shot_that_is_replaced_as_it_runs_does_the_new_work_once() {
    let rig = Rig::new();
    let (_node, client) = (rig.node("0", &[]).await, rig.client());
    let job = one_shot("job", 0.0).retry(Retry::attempts(3).backoff(secs(1.0)));
    client.put(job.clone().payload(-5.0)).await.unwrap();
    rig.until(2.0).await;
    client.put(job.payload(0.1)).await.unwrap();
    rig.until(30.0).await;
    assert_eq!(rig.states("job").await, [Failed, Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn removing_a_parent_is_refused_unless_forced_and_then_strands_nobody_in_silence() {
    let rig = Rig::new();
    let (_node, client) = (rig.node("0", &[]).await, rig.client());
    client.put(on_request("parent")).await.unwrap();
    client
        .put(on_request("child").after(["parent"]))
        .await
        .unwrap();
    let refusal = client.remove("parent").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Conflict);
    assert!(refusal.to_string().contains("\"child\""), "{refusal}");
    client.force_remove("parent").await.unwrap();
    rig.until(13.0).await;
    assert_eq!(rig.troubles("child").await, [TroubleKind::NoParent]);
    client.put(on_request("parent")).await.unwrap();
    rig.until(15.0).await;
    assert_eq!(rig.troubles("child").await, []);
}

#[tokio::test(start_paused = true)]
async fn a_reset_does_not_run_a_finished_one_shot_again() {
    let rig = Rig::new();
    let jobs = [
        one_shot("ran", 1.0),
        one_shot("hurried", 20.0),
        one_shot("waits", 20.0),
    ];
    let (_node, client) = (rig.node("0", &jobs).await, rig.client());
    rig.until(3.0).await;
    for (name, after) in [("ran", 100.0), ("hurried", 1.0), ("waits", 100.0)] {
        let edit = |job: Job| Ok(job.reschedule(Schedule::once_after(secs(after))));
        client.edit(name, edit).await.unwrap();
        tokio::time::sleep(secs(3.0)).await;
        client.reset(name).await.unwrap();
    }
    rig.until(200.0).await;
    assert_eq!(jobs.map(|job| rig.dues(job.name()).len()), [1; 3]);
}
