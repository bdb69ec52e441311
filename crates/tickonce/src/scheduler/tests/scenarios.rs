//! Whole stories from production, each across several nodes.

use super::*;
use crate::store::faulty::Fault;
use crate::store::{Kind, Select, Write};
use crate::{JobFilter, Locks, Misfire, TroubleKind};

#[tokio::test(start_paused = true)]
async fn a_thousand_customer_schedules_an_edit_and_a_task_outlive_every_node() {
    let rig = Rig::new();
    let nodes = rig.nodes::<3>(&[]).await;
    let client = rig.client();
    let seconds = |customer: usize| (customer % 7) as f64;
    // All are 00:01 in UTC.
    let zones = [("UTC", 0), ("Asia/Shanghai", 8), ("America/New_York", 19)];
    for n in 0..1000 {
        let (zone, hour) = zones[n % 3];
        let daily = Schedule::cron(&format!("1 {hour} * * *")).unwrap();
        let job = Job::new(format!("customer {n}"), daily.in_zone(zone).unwrap());
        let job = job.handler("work").payload(seconds(n));
        client.put(job).await.unwrap();
    }
    let task = Job::new("task", Schedule::once_after(secs(20.0)));
    client.put(task.handler("work")).await.unwrap();
    let later = |job: Job| Ok(job.reschedule(Schedule::cron("2 0 * * *")?));
    client.edit("customer 1", later).await.unwrap();
    client.remove("customer 2").await.unwrap();
    for node in nodes {
        node.scheduler.shutdown().await.unwrap();
    }

    rig.until(40.0).await;
    let _nodes = rig.nodes::<3>(&[]).await;
    rig.until(130.0).await;
    let mut ran = Vec::from_iter(rig.seen().into_iter().map(|run| {
        let due = run.due.duration_since(rig.start).as_secs();
        (due, run.job)
    }));
    let others = (0..1000).filter(|n| ![1, 2].contains(n));
    let mut expected = Vec::from_iter(others.map(|n| (60, format!("customer {n}"))));
    expected.extend([(20, "task".into()), (120, "customer 1".into())]);
    ran.sort();
    expected.sort();
    assert_eq!(ran, expected);
    for run in rig.seen() {
        let customer = run
            .job
            .strip_prefix("customer ")
            .map_or(0, |n| n.parse().unwrap());
        assert_eq!((run.ended.unwrap() - run.began).round(), seconds(customer));
    }
}

#[tokio::test(start_paused = true)]
async fn two_weeks_of_downtime_cost_one_run_and_the_rest_are_counted() {
    let rig = Rig::new();
    let job = [Job::new("job", Schedule::cron("* * * * *").unwrap())];
    for node in rig.nodes::<3>(&job).await {
        node.scheduler.shutdown().await.unwrap();
    }
    let back = 14.0 * 86_400.0 + 30.0;
    rig.until(back).await;
    let _nodes = rig.nodes::<3>(&job).await;
    rig.until(back + 1.0).await;
    assert_eq!(rig.dues("job"), [14 * 86_400]);
    let jobs = rig.client().jobs(&JobFilter::new()).await.unwrap();
    let missed = &jobs[0].troubles()[0];
    assert_eq!(
        (missed.kind(), missed.count()),
        (TroubleKind::Missed, 14 * 1440 - 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_breaks_at_a_claim_or_at_an_outcome_needs_no_hand() {
    // Runs begin on the tens and take two seconds.
    for breaks in [9.999, 10.0, 11.999, 12.0] {
        let rig = Rig::new();
        let job = Job::new("job", Schedule::every(secs(10.0))).payload(2.0);
        let node = rig.node("0", &[job]).await;
        rig.until(breaks).await;
        node.link.set(Fault::SlowReplies(secs(999.0)));
        rig.until(25.0).await;
        node.link.set(Fault::None);
        rig.until(25.0 + LEASE.as_secs_f64() + 4.0).await;
        let history = rig.history("job").await;
        assert!(
            history.iter().all(|run| run.state().is_final()),
            "{history:?}"
        );
        assert_eq!(history.iter().map(Run::firings).sum::<u64>(), 4);
        rig.until(41.0).await;
        assert_eq!(rig.dues("job").last(), Some(&40));
    }
}

#[tokio::test(start_paused = true)]
async fn londons_clock_changes_neither_double_nor_drop_a_firing() {
    for (day, london) in [("2022-10-30", "00:30"), ("2022-03-27", "01:00")] {
        let store = Store::memory_at(format!("{day}T00:00:01Z").parse().unwrap());
        let job =
            |name, cron, zone| Job::new(name, Schedule::cron(cron).unwrap().in_zone(zone).unwrap());
        let jobs = [
            job("utc", "30 1 * * *", "UTC"),
            job("london", "30 1 * * *", "Europe/London"),
            job("half-hourly", "*/30 * * * *", "Europe/London"),
        ];
        let builder = Scheduler::builder(store.clone());
        let builder = jobs
            .into_iter()
            .fold(builder, |all, job| all.job(job, async |_| Ok(())));
        let _node = builder.start().await.unwrap();
        tokio::time::sleep(secs(3.0 * 3600.0)).await;
        let starts = async |job| {
            let runs = Client::new(store.clone())
                .runs(&RunFilter::new().job(job))
                .await;
            let start = |run: Run| run.started().unwrap().strftime("%H:%M").to_string();
            Vec::from_iter(runs.unwrap().into_iter().rev().map(start))
        };
        assert_eq!(starts("utc").await, ["01:30"]);
        assert_eq!(starts("london").await, [london]);
        let halves = ["00:30", "01:00", "01:30", "02:00", "02:30", "03:00"];
        assert_eq!(starts("half-hourly").await, halves);
    }
}

#[tokio::test(start_paused = true)]
async fn a_skip_says_whether_the_firing_overlapped_or_came_too_late() {
    let rig = Rig::new();
    let job = Job::new("job", Schedule::every(secs(60.0))).misfire(Misfire::Skip);
    let job = [job.payload(70.0)];
    let node = rig.node("0", &job).await;
    rig.until(100.0).await;
    node.scheduler.shutdown().await.unwrap();
    rig.until(150.0).await;
    let _node = rig.node("0", &job).await;
    rig.until(151.0).await;
    let history = rig.history("job").await;
    let cause = |run: &Run| Some(run.reason()?.split(':').next()?.to_owned());
    let causes = Vec::from_iter(history.iter().filter_map(cause));
    assert_eq!(causes, ["overlap", "misfire"]);
    assert_eq!(rig.dues("job"), [0]);
}

async fn version(rig: &Rig) -> i64 {
    let names = ["job".into()];
    let load = rig.server.jobs().load(Kind::Job, Select::Names(&names));
    load.await.unwrap().1[0].version
}

/// As someone with the store's own client would.
async fn delete_record(rig: &Rig) {
    let delete = [Write {
        name: "job".into(),
        expected: Some(version(rig).await),
        body: None,
        history: vec![],
    }];
    let applied = rig.server.jobs().commit(Kind::Job, &delete).await;
    assert_eq!(applied.unwrap(), [true]);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_deleted_under_a_run_comes_back_and_nothing_runs_twice() {
    for seed in 0..6 {
        let rig = Rig::seeded(seed);
        let _nodes = rig.nodes::<2>(&[each_second("job").payload(19.5)]).await;
        rig.until(10.2).await;
        delete_record(&rig).await;
        rig.until(60.0).await;
        let seen = rig.seen();
        assert!(seen.len() >= 2, "{seen:?}");
        for pair in seen.windows(2) {
            let is_apart = pair[0].ended.is_some_and(|ended| ended <= pair[1].began);
            assert!(
                pair[0].due < pair[1].due && pair[0].token < pair[1].token && is_apart,
                "{pair:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_made_again_has_none_of_its_old_versions() {
    let (rig, mut versions) = (Rig::new(), std::collections::BTreeSet::new());
    for _ in 0..5 {
        let job = each_second("job").handler("work");
        rig.client().put(job).await.unwrap();
        assert!(versions.insert(version(&rig).await));
        delete_record(&rig).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_outlives_its_lease_goes_on_under_a_new_session() {
    let rig = Rig::new();
    let node = rig.node("0", &[each_second("job")]).await;
    let sessions = async || {
        let nodes = rig.client().nodes().await.unwrap();
        Vec::from_iter(nodes.iter().map(|node| node.session().to_owned()))
    };
    let before = sessions().await;
    node.link.set(Fault::Refuse);
    rig.until(20.0).await;
    node.link.set(Fault::None);
    rig.until(25.5).await;
    let after = sessions().await;
    assert!(after.len() == 1 && after != before, "{before:?} {after:?}");
    rig.assert_promises("job", 25).await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_renewal_counts_from_when_it_was_sent() {
    let rig = Rig::new();
    let (store, link) = rig.server.connect();
    let lease = Locks::new(store).lock("x").acquire().await.unwrap();
    // The renewal goes out at 10 s, and is answered at 14 s.
    link.set(Fault::SlowReplies(secs(4.0)));
    rig.until(15.0).await;
    link.set(Fault::Stall);
    lease.lost().await;
    assert_eq!(
        rig.origin.elapsed().as_secs_f64().round(),
        10.0 + 30.0 - 6.0
    );
}

#[tokio::test(start_paused = true)]
async fn a_run_keeps_the_payload_and_the_timeout_that_it_started_with() {
    let rig = Rig::new();
    let job = Job::new("job", Schedule::every(secs(10.0))).payload(5.0);
    let _nodes = rig.nodes::<2>(&[job]).await;
    rig.until(1.0).await;
    let edit = |job: Job| Ok(job.payload(9.0).timeout(secs(2.0)));
    rig.client().edit("job", edit).await.unwrap();
    rig.until(19.0).await;
    assert_eq!(
        rig.states("job").await,
        [RunState::Succeeded, RunState::TimedOut]
    );
    assert_eq!(rig.seen()[0].ended.map(f64::round), Some(5.0));
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_meets_a_firing_settles_it_first() {
    // With no node, the firings are overdue. With one, the edit and the claim race.
    for (has_node, edit_at) in [(false, 35.0), (true, 29.999), (true, 30.0), (true, 30.001)] {
        let rig = Rig::new();
        let job = Job::new("job", Schedule::every(secs(10.0))).handler("work");
        rig.client().put(job).await.unwrap();
        let mut nodes = Vec::new();
        if has_node {
            nodes = rig.nodes::<2>(&[]).await;
        }
        rig.until(edit_at).await;
        let edit = |job: Job| Ok(job.reschedule(Schedule::cron("* * * * *")?));
        rig.client().edit("job", edit).await.unwrap();
        nodes.push(rig.node("late", &[]).await);
        rig.until(61.0).await;
        let owed = edit_at as u64 / 10 + 1;
        let history = rig.history("job").await;
        assert_eq!(
            history.iter().map(Run::firings).sum::<u64>(),
            owed + 1,
            "{history:?}"
        );
        let dues = rig.dues("job");
        assert!(
            dues.ends_with(&[10 * (owed as i64 - 1), 60]),
            "{edit_at}: {dues:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_fixed_delay_goes_on_whether_its_node_dies_before_or_after_storing_the_outcome() {
    for (fault, state) in [
        (Fault::Stall, RunState::Lost),
        (Fault::HangCommitReply, RunState::Succeeded),
    ] {
        let rig = Rig::new();
        let job = Job::new("job", Schedule::delay(secs(10.0))).payload(3.0);
        let nodes = rig.nodes::<2>(&[job]).await;
        rig.until(2.999).await;
        let link = &nodes[rig.last_runner()].link;
        link.set(fault);
        rig.until(3.01).await;
        link.set(Fault::Stall);
        rig.until(25.0).await;
        let history = rig.history("job").await;
        assert_eq!(
            (history[0].state(), history[1].state()),
            (state, RunState::Succeeded)
        );
        assert_eq!(
            history[1].due(),
            history[0].finished().unwrap() + secs(10.0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_catches_up_gets_each_missed_due_time() {
    let rig = Rig::new();
    let job = [Job::new("job", Schedule::cron("0 * * * *").unwrap()).misfire(Misfire::CatchUp)];
    rig.node("0", &job)
        .await
        .scheduler
        .shutdown()
        .await
        .unwrap();
    rig.until(11_000.0).await;
    let _nodes = rig.nodes::<3>(&job).await;
    rig.until(11_010.0).await;
    assert_eq!(rig.dues("job"), [3600, 7200, 10_800]);
}
