//! Which troubles are told, and in what words.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_restart_is_not_unattended_and_a_node_that_stays_away_is() {
    let rig = Rig::new();
    let (jobs, alerts) = ([failing("job", 0)], [rig.alert().on([Kind::Unattended])]);
    let _watcher = rig.node("a", &[], &alerts).await;
    for restart in 1..=3 {
        let (node, _) = rig.node("b", &jobs, &alerts).await;
        sleep(secs(5)).await;
        node.shutdown().await.unwrap();
        rig.until(restart * 50).await;
    }
    assert!(rig.sent().is_empty());
    rig.until(200).await;
    rig.client().pause("job").await.unwrap();
    rig.until(220).await;
    let expected = ["a: job is unattended", "a: Closed: job: the job is paused"];
    assert_eq!(rig.subjects(), expected);
}

#[tokio::test(start_paused = true)]
async fn watchers_that_come_and_go_do_not_put_an_unattended_job_off() {
    let rig = Rig::new();
    let alerts = [rig.alert().on([Kind::Unattended])];
    let (gone, _) = rig.node("gone", &[failing("job", 0)], &[]).await;
    gone.shutdown().await.unwrap();
    for deploy in 1..=6 {
        let (watcher, _) = rig.node("a", &[], &alerts).await;
        rig.until(deploy * 20).await;
        if deploy == 1 {
            let listed = rig.client().alerts().await.unwrap();
            assert!(listed[0].unsent().is_empty(), "within the grace");
        }
        watcher.shutdown().await.unwrap();
    }
    assert_eq!(rig.subjects(), ["a: job is unattended"]);
}

#[tokio::test(start_paused = true)]
async fn two_restarts_with_no_watcher_between_them_are_not_one_long_absence() {
    let rig = Rig::new();
    let (alerts, jobs) = ([rig.alert().on([Kind::Unattended])], [failing("job", 0)]);
    let (mut owner, _) = rig.node("owner", &jobs, &[]).await;
    for second in [10, 1000] {
        rig.until(second).await;
        owner.shutdown().await.unwrap();
        let (watcher, _) = rig.node("a", &[], &alerts).await;
        rig.until(second + 20).await;
        watcher.shutdown().await.unwrap();
        (owner, _) = rig.node("owner", &jobs, &[]).await;
    }
    assert_eq!(rig.subjects(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_absence_that_cannot_be_told_while_it_lasts_is_unsent_and_told_afterwards() {
    let rig = Rig::new();
    let (alerts, jobs) = (
        [rig.slow_alert("ops", 200, 0).on([Kind::Unattended])],
        [failing("job", 0)],
    );
    let (owner, _) = rig.node("owner", &jobs, &[]).await;
    let _watcher = rig.node("a", &[], &alerts).await;
    owner.shutdown().await.unwrap();
    rig.until(150).await;
    assert_eq!(rig.client().alerts().await.unwrap()[0].unsent().len(), 1);
    let _owner = rig.node("owner", &jobs, &[]).await;
    rig.until(400).await;
    let [(_, notice)] = &rig.sent()[..] else {
        panic!("{:?}", rig.subjects())
    };
    assert_eq!(notice.events()[0].status(), crate::alert::Status::Passed);
}

#[tokio::test(start_paused = true)]
async fn an_alert_counts_from_its_first_watcher_even_if_that_never_got_to_look() {
    let rig = Rig::new();
    let _owner = rig.node("owner", &[failing("job", 25)], &[]).await;
    let store = rig.server.connect().0;
    crate::alert::book::Book::open(&store, "ops", "gone", 1, at(0))
        .await
        .unwrap();
    rig.until(100).await;
    let _watcher = rig.node("a", &[], &[rig.alert()]).await;
    rig.until(120).await;
    let [(_, notice)] = &rig.sent()[..] else {
        panic!("{:?}", rig.subjects())
    };
    assert_eq!(notice.events()[0].kind(), Kind::Failed);
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_trouble_is_told_by_the_name_of_its_job() {
    let rig = Rig::new();
    let all = [Kind::TimedOut, Kind::Lost, Kind::Missed, Kind::Overlapped];
    let jobs = [
        work("slow", 30, 0, 20, "").timeout(secs(2)),
        work("long", 10, 0, 999, ""),
    ];
    let _a = rig.node("a", &jobs, &[rig.alert().on(all)]).await;
    let late = failing("late", 0)
        .misfire(Misfire::Skip)
        .misfire_after(secs(5));
    let elsewhere = [work("doomed", 10, 0, 999, ""), late];
    let (_b, link) = rig.node("b", &elsewhere, &[]).await;
    rig.until(15).await;
    link.set(Fault::Stall);
    rig.until(100).await;
    let _c = rig.node("c", &elsewhere[1..], &[]).await;
    rig.until(130).await;
    let events = rig.sent().into_iter().flat_map(|(_, notice)| notice.events);
    let told: Vec<_> = events
        .map(|it| format!("{} {}", it.job.unwrap(), it.kind))
        .collect();
    for expected in [
        "slow timed_out",
        "long overlapped",
        "doomed lost",
        "late missed",
    ] {
        assert!(
            told.iter().any(|told| told == expected),
            "{expected}: {told:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_with_no_success_for_too_long_is_told_unless_it_was_paused() {
    for names in [&["*"][..], &["job", "well", "rested"]] {
        let rig = Rig::new();
        let alert = rig
            .alert()
            .on([])
            .no_success(secs(100))
            .jobs(names.to_vec());
        let jobs = [
            failing("job", 200),
            failing("well", 0),
            work("rested", 30, 0, 0, ""),
        ];
        let _node = rig.node("a", &jobs, &[alert]).await;
        rig.client().pause("rested").await.unwrap();
        rig.until(99).await;
        assert!(rig.sent().is_empty());
        rig.until(151).await;
        rig.client().resume("rested").await.unwrap();
        rig.until(400).await;
        let expected = [
            "a: job has had no success for too long",
            "a: All clear: job has succeeded",
        ];
        assert_eq!(rig.subjects(), expected);
        assert_eq!(rig.sent()[0].1.events()[0].cause(), Some("disk full"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_unreachable_store_is_told_by_the_watcher_and_only_much_later_by_the_others() {
    let down = |node| format!("{node}: node {node} cannot use the store");
    let up = |node| format!("{node}: All clear: node {node} can use the store again");
    for fault in [Fault::Refuse, Fault::Stall] {
        for (seconds, expected) in [
            (15, vec![]),
            (100, vec![up("a"), down("a")]),
            (900, vec![up("a"), down("a"), up("b"), down("b")]),
        ] {
            let rig = Rig::new();
            let alerts = [rig.alert()];
            let nodes = [
                rig.node("a", &[], &alerts).await,
                rig.node("b", &[], &alerts).await,
            ];
            nodes.iter().for_each(|(_, link)| link.set(fault));
            rig.until(seconds).await;
            nodes.iter().for_each(|(_, link)| link.set(Fault::None));
            rig.until(seconds + 100).await;
            let mut sent = rig.subjects();
            sent.sort();
            assert_eq!(sent, expected, "{fault:?} for {seconds} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_default_alert_tells_of_a_hung_run_and_of_the_job_that_waits_for_its_worker() {
    let rig = Rig::new();
    let jobs = [work("hangs", 10, 0, 1, ""), work("waits", 15, 0, 0, "")];
    let builder = rig.builder(rig.server.connect().0, "a", &jobs).workers(1);
    let _node = builder.alert(rig.alert()).start().await.unwrap();
    rig.until(16).await;
    let hang = |job: Job| Ok(job.payload(serde_json::json!([0, 9999, ""])));
    rig.client().edit("hangs", hang).await.unwrap();
    rig.until(30 + 2 * 30 + 10).await;
    let expected = [
        "a: hangs seems to hang",
        "a: waits is due and does not start",
    ];
    assert_eq!(rig.subjects(), expected);
    assert!(
        rig.sent()[0]
            .1
            .text()
            .contains("no recent run took over 1s")
    );
    assert!(rig.sent()[1].1.text().contains("all workers of node \"a\""));
}

#[tokio::test(start_paused = true)]
async fn a_default_alert_tells_of_an_idle_node_that_dies_and_not_of_one_that_leaves() {
    let rig = Rig::new();
    let _watcher = rig.node("a", &[], &[rig.alert().jobs(["billing/*"])]).await;
    let (dies, leaves) = (rig.node("b", &[], &[]).await, rig.node("c", &[], &[]).await);
    rig.until(10).await;
    dies.1.set(Fault::Stall);
    leaves.0.shutdown().await.unwrap();
    rig.until(10 + 2 * 30).await;
    assert_eq!(rig.subjects(), ["a: node b has died"]);
    let _back = rig.node("b", &[], &[]).await;
    rig.until(80).await;
    assert_eq!(
        rig.subjects()[1..],
        ["a: All clear: node b no longer counts as dead"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_default_alert_tells_of_a_damaged_job_and_goes_on_watching_the_others() {
    use crate::store::{Body, Kind, Write};
    let rig = Rig::new();
    rig.client()
        .put(work("damaged", 5, 0, 0, ""))
        .await
        .unwrap();
    let jobs = rig.server.jobs();
    let (name, head) = jobs.heads(Kind::Job, "", 1).await.unwrap().remove(0);
    let (spec, state) = (Some("?".into()), Arc::<str>::from("?").into());
    let write = Write::plain(
        name,
        Some(head.version),
        Some(Body {
            position: None,
            head,
            spec,
            state,
        }),
    );
    assert_eq!(jobs.commit(Kind::Job, &[write]).await.unwrap(), [true]);
    let _node = rig.node("a", &[], &[rig.alert()]).await;
    rig.until(200).await;
    rig.client().put(failing("job", 999)).await.unwrap();
    rig.until(260).await;

    let lost = "a: node a found that the store has lost writes";
    assert_eq!(rig.subjects(), [lost, "a: job failed"]);
    assert!(rig.sent()[0].1.text().contains(r#"job "damaged""#));
}

#[tokio::test(start_paused = true)]
async fn a_default_alert_tells_of_commits_that_fail_while_reads_work() {
    let rig = Rig::new();
    let (_node, link) = rig
        .node("a", &[work("job", 10, 0, 0, "")], &[rig.alert()])
        .await;
    link.set(Fault::RefuseJobCommits);
    rig.until(10 + 2 * 30).await;
    assert_eq!(rig.subjects()[0], "a: node a cannot use the store");
    assert!(rig.sent()[0].1.text().contains("the table is full"));
}

#[tokio::test(start_paused = true)]
async fn an_event_that_stays_undone_does_not_hide_the_failure_of_a_scheduled_firing() {
    let rig = Rig::new();
    let _node = rig
        .node("a", &[work("job", 10, 0, 0, "")], &[rig.alert()])
        .await;
    let failing = serde_json::json!([9999, 0, ""]);
    rig.client().trigger_with("job", &failing).await.unwrap();
    rig.until(35).await;
    assert_eq!(rig.subjects(), ["a: job failed"]);
    rig.client()
        .edit("job", |job| Ok(job.payload(&failing)))
        .await
        .unwrap();
    rig.until(55).await;
    assert_eq!(rig.subjects(), ["a: job failed"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_is_dismissed_is_not_said_to_have_recovered() {
    let rig = Rig::new();
    let _node = rig
        .node("a", &[work("job", 30, 9999, 0, "")], &[rig.alert()])
        .await;
    rig.until(40).await;
    rig.client().dismiss("job").await.unwrap();
    rig.until(50).await;
    assert_eq!(
        rig.subjects(),
        ["a: job failed", "a: Closed: job: a person dismissed it"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_reload_that_stays_refused_is_told() {
    let rig = Rig::new();
    let (node, _) = rig.node("a", &[], &[rig.alert()]).await;
    for (mended, expected) in [(30, 0), (120, 2)] {
        node.note_refused_reload("line 4 is wrong");
        rig.until(mended).await;
        node.redeclare([]).await.unwrap();
        rig.until(mended + 10).await;
        assert_eq!(rig.sent().len(), expected);
    }
    assert_eq!(rig.subjects()[0], "a: node a still runs its old jobs");
    assert!(rig.sent()[0].1.text().contains("line 4 is wrong"));
}

#[tokio::test(start_paused = true)]
async fn a_handlers_failing_tasks_are_told_once_and_closed_when_they_are_discarded() {
    let rig = Rig::new();
    let (_node, client) = (rig.node("a", &[], &[rig.alert()]).await, rig.client());
    let tasks = (0..300).map(|_| crate::Task::new("work", (1000, 0, "no space")));
    client.add_tasks(tasks).await.unwrap();
    rig.until(100).await;
    client
        .discard_tasks("work", crate::TaskState::Failed)
        .await
        .unwrap();
    client.add_task(crate::Task::new("wrok", ())).await.unwrap();
    rig.until(300).await;
    let expected = [
        "a: the handler work failed",
        "a: Closed: the handler work: its failed tasks were retried or discarded",
        "a: the handler wrok is unattended",
    ];
    assert_eq!(rig.subjects(), expected);
    let text = rig.sent()[0].1.text();
    assert!(
        ["disk full", "300 tasks", "no space"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_failed_task_does_not_hide_those_that_fail_long_after_it() {
    let rig = Rig::new();
    let (_node, client) = (rig.node("a", &[], &[rig.alert()]).await, rig.client());
    for (second, notices) in [(0, 1), (1500, 1), (3000, 1), (5000, 2), (5200, 2)] {
        rig.until(second).await;
        client
            .add_task(crate::Task::new("work", (9999, 0, "")))
            .await
            .unwrap();
        rig.until(second + 100).await;
        assert_eq!(rig.subjects(), vec!["a: the handler work failed"; notices]);
    }
}

/// When a failure at second 60 is told of, if the watcher's replies take 2 s in these seconds.
async fn told_despite_slow_looks(slow: std::ops::Range<u64>) -> u64 {
    let rig = Rig::new();
    let (_watcher, link) = rig.node("watcher", &[], &[rig.alert()]).await;
    let job = Job::new("job", Schedule::at(at(60))).handler("work");
    let job = job.payload(serde_json::json!([999, 0, ""]));
    let _worker = rig.node("worker", &[job], &[]).await;
    for (second, fault) in [
        (slow.start, Fault::SlowReplies(secs(2))),
        (slow.end, Fault::None),
    ] {
        rig.until(second).await;
        link.set(fault);
    }
    rig.until(400).await;
    rig.sent()[0].0
}

#[tokio::test(start_paused = true)]
async fn one_slow_look_does_not_put_off_the_next_notice() {
    let told = told_despite_slow_looks(40..46).await;
    assert!((60..65).contains(&told), "{told}");
}

#[tokio::test(start_paused = true)]
async fn news_is_not_kept_back_for_a_look_that_is_far_off() {
    let told = told_despite_slow_looks(10..55).await;
    assert!((60..150).contains(&told), "{told}");
}

#[tokio::test(start_paused = true)]
async fn an_alert_that_names_a_job_follows_its_rename_on_another_node() {
    let rig = Rig::new();
    let alert = rig.alert().jobs(["old"]).no_success(secs(60));
    let _watcher = rig.node("a", &[], &[alert]).await;
    let (node, _) = rig.node("b", &[failing("old", 0)], &[]).await;
    rig.until(5).await;
    let jobs = [
        failing("new", 999).renamed_from("old"),
        failing("other", 999),
    ];
    node.redeclare(jobs).await.unwrap();
    rig.until(8).await;
    let jobs = [failing("new", 999), failing("other", 999)];
    node.redeclare(jobs).await.unwrap();
    rig.until(90).await;
    let expected = ["a: new failed", "a: new has had no success for too long"];
    assert_eq!(rig.subjects(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_rename_and_its_rollback_tell_nothing_again() {
    let (rig, old) = (Rig::new(), failing("old", 45));
    let (node, _) = rig
        .node("a", std::slice::from_ref(&old), &[rig.alert()])
        .await;
    for (second, job) in [
        (25, failing("new", 45).renamed_from("old")),
        (75, old),
        (125, failing("old", 999)),
    ] {
        rig.until(second).await;
        node.redeclare([job]).await.unwrap();
    }
    rig.until(150).await;
    let expected = [
        "a: old failed",
        "a: All clear: new has recovered",
        "a: Again: old failed",
    ];
    assert_eq!(rig.subjects(), expected);
    assert!(rig.sent()[2].0 >= 130);
}

#[tokio::test(start_paused = true)]
async fn an_alert_follows_a_rename_of_which_the_store_knows_no_former_job() {
    let rig = Rig::new();
    let _watcher = rig.node("a", &[], &[rig.alert().jobs(["old"])]).await;
    let _node = rig
        .node("b", &[failing("new", 999).renamed_from("old")], &[])
        .await;
    rig.until(30).await;
    assert_eq!(rig.subjects(), ["a: new failed"]);
}

#[tokio::test(start_paused = true)]
async fn no_success_is_told_of_a_renamed_job_whose_former_name_is_gone() {
    let rig = Rig::new();
    let alert = rig
        .alert()
        .jobs(["old"])
        .on([Kind::NoSuccess])
        .no_success(secs(60));
    let _watcher = rig.node("a", &[], &[alert]).await;
    let (node, _) = rig.node("b", &[failing("old", 999)], &[]).await;
    node.redeclare([failing("new", 999).renamed_from("old")])
        .await
        .unwrap();
    rig.until(5).await;
    node.redeclare([failing("new", 999)]).await.unwrap();
    rig.until(8).await;
    rig.client().remove("old").await.unwrap();
    rig.until(90).await;
    assert_eq!(rig.subjects(), ["a: new has had no success for too long"]);
}

#[tokio::test(start_paused = true)]
async fn two_jobs_of_one_name_are_told_of_once_no_deploy_would_explain_them() {
    let rig = Rig::new();
    let job = |work: &str| {
        let job = Job::new("job", Schedule::cron("0 0 29 2 *").unwrap());
        job.handler("work").payload(work)
    };
    let (first, _) = rig.node("a", &[job("shop")], &[]).await;
    let _second = rig.node("b", &[job("crm")], &[rig.alert()]).await;
    rig.until(3590).await;
    assert!(rig.sent().is_empty());
    rig.until(3620).await;
    first.shutdown().await.unwrap();
    rig.until(3640).await;
    let expected = [
        "b: node b declares a job unlike another node",
        "b: All clear: node b no longer differs from another node",
    ];
    assert_eq!(rig.subjects(), expected);
}
