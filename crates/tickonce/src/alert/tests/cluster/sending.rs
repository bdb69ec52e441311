//! Which node sends a notice, and how often.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_hundred_failed_firings_on_three_nodes_are_one_alert_its_reminders_and_one_all_clear() {
    let rig = Rig::new();
    let jobs = [failing("job", 1009).retry(Retry::attempts(3).backoff(secs(1)))];
    let alerts = [rig.alert().remind(secs(300)).link("http://a/jobs")];
    let mut nodes = Vec::new();
    for name in ["a", "b", "c"] {
        nodes.push(rig.node(name, &jobs, &alerts).await);
    }
    rig.until(500).await;
    nodes[0].0.shutdown().await.unwrap();
    rig.until(700).await;
    let status = rig.client().alerts().await.unwrap().remove(0);
    assert_eq!(status.open()[0].job(), Some("job"));
    let heir = status.node().unwrap();
    rig.until(1500).await;

    let expected = [
        "a: job failed".to_owned(),
        "a: Reminder: job failed".to_owned(),
        format!("{heir}: Reminder: job failed"),
        format!("{heir}: Reminder: job failed"),
        format!("{heir}: All clear: job has recovered"),
    ];
    assert_eq!(rig.subjects(), expected);
    let sent = rig.sent();
    assert!(
        sent[..4]
            .windows(2)
            .all(|two| (300..303).contains(&(two[1].0 - two[0].0)))
    );
    let first = &sent[0].1.events()[0];
    let run = first.run().unwrap();
    assert_eq!((run.attempt(), run.due(), first.count()), (3, at(10), 1));
    assert_eq!(
        (first.cause(), first.output()),
        (Some("disk full"), Some("working"))
    );
    assert_eq!(
        first.link(),
        Some(&*format!("http://a/jobs/#/runs/{}", run.id()))
    );
    assert!(
        sent[0]
            .1
            .text()
            .contains(&format!("Node: {}", run.node().unwrap()))
    );
    assert_eq!(sent[4].1.events()[0].count(), 100);
    assert!(sent[4].1.text().contains("Cause was: disk full"));
    assert!(rig.client().alerts().await.unwrap()[0].open().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_hung_channel_holds_up_nothing_shows_as_failed_and_brings_no_flood() {
    let rig = Rig::new();
    let jobs = [failing("brief", 25), failing("lasting", 9999)];
    let alerts = [rig.slow_alert("hung", 900, 0), rig.alert()];
    let _node = rig.node("a", &jobs, &alerts).await;
    rig.until(895).await;
    assert_eq!(
        rig.subjects(),
        [
            "a: 2 failed: brief, lasting",
            "a: All clear: brief has recovered"
        ]
    );
    let runs = rig
        .client()
        .runs(&RunFilter::new().job("brief"))
        .await
        .unwrap();
    let is_punctual = |run: &crate::Run| run.started().unwrap() < run.due() + secs(1);
    assert!(runs.len() == 89 && runs.iter().all(is_punctual));
    let hung = rig.client().alerts().await.unwrap().remove(0);
    assert_eq!(
        hung.failure().unwrap().error(),
        "timed out: no answer within 20s"
    );
    assert!(hung.failure().unwrap().count() > 5);
    assert_eq!((hung.sent(), hung.unsent().len()), (None, 2));

    rig.until(1500).await;
    // The job's own record has forgotten the brief one by now.
    assert_eq!(
        rig.subjects()[2..],
        ["a: 1 failed, 1 over by now: lasting, brief"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_channel_is_broken_leaves_the_alert_to_another() {
    let rig = Rig::new();
    let broken = Alert::call("ops", |_| async { panic!("no route") });
    let _a = rig.node("a", &[failing("job", 99)], &[broken]).await;
    let _b = rig.node("b", &[], &[rig.alert()]).await;
    rig.until(20).await;
    assert_eq!(rig.subjects(), ["b: job failed"]);
}

#[tokio::test(start_paused = true)]
async fn a_sender_that_dies_in_the_middle_of_a_send_costs_a_duplicate_and_no_loss() {
    let rig = Rig::new();
    let alerts = [rig.slow_alert("ops", 0, 10).on([Kind::Failed])];
    let (_a, link) = rig.node("a", &[], &alerts).await;
    let _b = rig.node("b", &[failing("job", 999)], &alerts).await;
    rig.until(15).await;
    link.set(Fault::Stall);
    rig.until(200).await;
    link.set(Fault::None);
    rig.until(400).await;
    assert_eq!(rig.subjects(), ["a: job failed", "b: job failed"]);
}

/// The job fails until second 25 and again from 40. The watcher has `fault` from 28, and is cut off at 35.
async fn relapse_between_watchers(fault: Fault) -> Vec<String> {
    let rig = Rig::new();
    let alerts = [rig.slow_alert("ops", 0, 10).on([Kind::Failed])];
    let (_a, link) = rig.node("a", &[], &alerts).await;
    let (builder, origin) = (rig.builder(rig.server.connect().0, "b", &[]), rig.origin);
    let job = Job::new("job", Schedule::cron("*/10 * * * * *").unwrap());
    let builder = builder.job(job, move |_| async move {
        match origin.elapsed().as_secs() {
            25..40 => Ok(()),
            _ => Err(JobError::new("disk full")),
        }
    });
    let _b = builder.alert(alerts[0].clone()).start().await.unwrap();
    rig.until(28).await;
    link.set(fault);
    rig.until(35).await;
    link.set(Fault::Stall);
    rig.until(200).await;
    rig.subjects()
}

#[tokio::test(start_paused = true)]
async fn a_trouble_that_is_back_after_an_all_clear_with_no_record_is_told_again() {
    assert_eq!(
        relapse_between_watchers(Fault::None).await,
        [
            "a: job failed",
            "a: All clear: job has recovered",
            "b: Again: job failed"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn an_all_clear_waits_until_the_troubles_end_is_stored() {
    let sent = relapse_between_watchers(Fault::RefuseDocumentCommits).await;
    assert_eq!(sent, ["a: job failed"]);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_jobs_that_fail_at_once_are_one_digest_which_a_new_watcher_does_not_repeat() {
    let rig = Rig::new();
    let once = |n| Job::new(format!("job {n}"), Schedule::once_after(secs(5)));
    let payload = serde_json::json!([99, 0, ""]);
    let jobs: Vec<Job> = (0..1001)
        .map(|n| once(n).handler("work").payload(&payload))
        .collect();
    let (a, _) = rig.node("a", &jobs, &[rig.alert()]).await;
    rig.until(12).await;
    a.shutdown().await.unwrap();
    let _b = rig.node("b", &[], &[rig.alert()]).await;
    rig.until(16).await;
    let [subject] = &rig.subjects()[..] else {
        panic!("{:?}", rig.subjects())
    };
    assert!(subject.starts_with("a: 1001 failed: job 0, job 1, ") && subject.ends_with("..."));
    let status = rig.client().alerts().await.unwrap().remove(0);
    assert_eq!((status.node(), status.open().len()), (Some("b"), 1001));
}

#[tokio::test(start_paused = true)]
async fn replaced_alerts_take_effect_and_repeat_nothing() {
    let rig = Rig::new();
    let jobs = [failing("one", 999), failing("two", 999)];
    let (node, _) = rig.node("a", &jobs, &[]).await;
    for (second, names) in [(20, &["one"][..]), (40, &["one", "two"]), (60, &["two"])] {
        rig.until(second).await;
        let alert = rig.alert().jobs(names.to_vec());
        node.replace_alerts([alert]).await.unwrap();
    }
    let refused = node.replace_alerts([rig.alert().on([])]).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Invalid);
    rig.until(80).await;
    node.replace_alerts([]).await.unwrap();
    rig.until(1100).await;
    assert_eq!(rig.subjects(), ["a: one failed", "a: two failed"]);
    node.shutdown().await.unwrap();
    let late = node.replace_alerts([rig.alert()]).await;
    assert_eq!(late.unwrap_err().kind(), ErrorKind::Shutdown);
}

#[tokio::test(start_paused = true)]
async fn what_fails_while_the_last_node_drains_is_still_told() {
    let rig = Rig::new();
    let builder = rig.builder(
        Store::memory_at(at(0)),
        "a",
        &[work("job", 10, 99, 5, "out")],
    );
    let alert = rig.alert().on([Kind::Failed, Kind::Output]);
    let node = builder.alert(alert).start().await.unwrap();
    rig.until(12).await;
    node.shutdown().await.unwrap();
    let mut sent = rig.subjects();
    sent.sort();
    assert_eq!(sent, ["a: job failed", "a: job wrote output"]);
}

#[tokio::test(start_paused = true)]
async fn each_runs_output_is_sent_once_and_a_backlog_is_one_digest() {
    let rig = Rig::new();
    let jobs = [
        work("loud", 10, 0, 0, "hello\n"),
        work("mute", 10, 0, 0, ""),
    ];
    let alerts = [rig.alert().on([Kind::Output])];
    let nodes = [
        rig.node("a", &jobs, &alerts).await,
        rig.node("b", &jobs, &alerts).await,
    ];
    rig.until(35).await;
    let outputs = rig
        .sent()
        .into_iter()
        .map(|(_, it)| it.events[0].output.clone().unwrap());
    assert_eq!(outputs.collect::<Vec<_>>(), ["hello\n"; 3]);

    nodes[1].0.shutdown().await.unwrap();
    let hung = rig.slow_alert("ops", 900, 0).on([Kind::Output]);
    nodes[0].0.replace_alerts([hung]).await.unwrap();
    rig.until(1005).await;
    let sent = rig.sent().split_off(3);
    let runs = |(_, notice): &(_, Notice)| notice.events().len() + notice.more();
    assert_eq!(sent.iter().map(runs).sum::<usize>(), 97);
    assert!(runs(&sent[0]) > 85, "{:?}", rig.subjects());
}

#[tokio::test(start_paused = true)]
async fn on_a_store_of_locks_each_node_tells_of_its_own_runs_and_no_success_is_refused() {
    let rig = Rig::new();
    let start = |alert| {
        let builder = rig.builder(rig.server.connect_as(false).0, "a", &[failing("job", 99)]);
        builder.alert(alert).start()
    };
    let error = start(rig.alert().no_success(secs(60))).await.unwrap_err();
    assert!(
        error
            .to_string()
            .contains("no_success needs state that nodes share")
    );
    let _node = start(rig.alert()).await.unwrap();
    rig.until(30).await;
    assert_eq!(rig.subjects(), ["a: job failed"]);
}

#[tokio::test(start_paused = true)]
async fn a_nodes_alerts_share_their_looks() {
    let mut scans = Vec::new();
    for count in [0, 1, 10] {
        let rig = Rig::new();
        let alerts: Vec<Alert> = (0..count)
            .map(|n| rig.slow_alert(&n.to_string(), 0, 0))
            .collect();
        let (_node, link) = rig.node("a", &[failing("job", 0)], &alerts).await;
        rig.until(60).await;
        scans.push(link.calls("heads"));
    }
    assert!(
        scans[0] == 0 && scans[1] > 0 && scans[2] <= 2 * scans[1],
        "{scans:?}"
    );
}

/// Only a blocked thread gets stuck, so this one runs on the real clock.
#[tokio::test]
async fn a_stuck_run_is_told_and_so_is_its_end() {
    let rig = Rig::new();
    let (release, held) = std::sync::mpsc::channel::<()>();
    let (held, (begin, mut begun)) = (Mutex::new(held), tokio::sync::mpsc::unbounded_channel());
    let job = Job::new("job", Schedule::once_after(Duration::ZERO)).grace(Duration::ZERO);
    let store = Store::memory();
    let builder = Scheduler::builder(store.clone()).node("a").lease(secs(5));
    let builder = builder.blocking_job(job, move |cx| {
        begin.send(cx.run_id())?;
        Ok(locked(&held).recv()?)
    });
    let builder = builder.alert(rig.alert().on([Kind::Stuck]));
    let _node = builder.start().await.unwrap();
    // Not by a timeout: a handler that is told to stop before its thread has begun is never called.
    let run = begun.recv().await.unwrap();
    assert!(Client::new(store).cancel(run).await.unwrap());
    eventually("the alert", async || rig.sent().pop()).await;
    release.send(()).unwrap();
    eventually("the all-clear", async || rig.sent().get(1).map(drop)).await;
    assert_eq!(
        rig.subjects(),
        ["a: job is stuck", "a: All clear: job is no longer stuck"]
    );
}

#[tokio::test(start_paused = true)]
async fn output_is_sent_under_both_names_of_a_renamed_job() {
    for named in ["old", "new"] {
        let (rig, job) = (Rig::new(), |name| work(name, 20, 0, 5, "out"));
        let alert = |name: &str| rig.alert().jobs([name]).on([Kind::Output]);
        let (node, _) = rig.node("a", &[job("old")], &[alert("old")]).await;
        rig.until(22).await;
        node.redeclare([job("new").renamed_from("old")])
            .await
            .unwrap();
        node.replace_alerts([alert(named)]).await.unwrap();
        rig.until(55).await;
        assert_eq!(
            rig.subjects(),
            ["a: old wrote output", "a: new wrote output"]
        );
    }
}
