//! Whole stories from production, each across several nodes.

use super::*;
use crate::store::faulty::Fault;
use crate::{JobFilter, TroubleKind};

#[tokio::test(start_paused = true)]
async fn a_thousand_customer_schedules_an_edit_and_a_task_outlive_every_node() {
    let rig = Rig::new();
    let nodes = rig.nodes::<3>(&[]).await;
    let client = rig.client();
    // All are 00:01 in UTC.
    let zones = [("UTC", 0), ("Asia/Shanghai", 8), ("America/New_York", 19)];
    for n in 0..1000 {
        let (zone, hour) = zones[n % 3];
        let daily = Schedule::cron(&format!("1 {hour} * * *")).unwrap();
        let job = Job::new(format!("customer {n}"), daily.in_zone(zone).unwrap());
        client.put(job.handler("work").payload(0.5)).await.unwrap();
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
