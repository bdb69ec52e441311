//! Schedules, overlap and misfire, on virtual time.

use tickonce::{Misfire, Overlap, RunState, limits};

use super::*;

async fn story_after(seconds: f64, job: Job) -> Vec<String> {
    let store = store();
    let _scheduler = start(&store, job).await;
    sleep(secs(seconds)).await;
    story(&store, "job").await
}

/// Stores an hourly job, then is down until `seconds` have passed.
async fn story_after_downtime(seconds: f64, policy: impl Fn(Job) -> Job) -> Vec<String> {
    let store = store();
    let job = policy(Job::new("job", Schedule::cron("@hourly").unwrap()).payload(10));
    start(&store, job.clone()).await.shutdown().await.unwrap();
    sleep(secs(seconds)).await;
    let _scheduler = start(&store, job).await;
    sleep(secs(100.0)).await;
    story(&store, "job").await
}

#[tokio::test(start_paused = true)]
async fn a_rate_of_milliseconds_does_not_drift() {
    let store = store();
    let _scheduler = start(&store, every("job", 0.007).payload(0.003)).await;
    sleep(secs(6.999)).await;
    let runs = runs(&store, "job").await;
    let dues = runs.iter().map(|run| run.due().as_millisecond());
    assert!(dues.eq((0..7000).step_by(7)));
    assert!(runs.iter().all(|run| run.state() == RunState::Succeeded));
}

#[tokio::test(start_paused = true)]
async fn a_delay_counts_from_the_end_after_an_initial_delay() {
    let schedule = Schedule::delay(secs(10.0)).initial_delay(secs(5.0));
    let story = story_after(35.0, Job::new("job", schedule).payload(3)).await;
    assert_eq!(
        story,
        [
            "5 succeeded 5-8",
            "18 succeeded 18-21",
            "31 succeeded 31-34"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn skip_records_each_overlapped_firing() {
    let story = story_after(31.0, every("job", 10.0).payload(25)).await;
    assert_eq!(
        story,
        [
            "0 succeeded 0-25",
            "10 skipped",
            "20 skipped",
            "30 running 30-"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_fast_job_that_is_blocked_writes_one_span_a_second() {
    let store = store();
    let _scheduler = start(&store, every("job", 0.01).payload(4.995)).await;
    sleep(secs(4.999)).await;
    let spans: Vec<u64> = runs(&store, "job").await.iter().map(Run::firings).collect();
    assert_eq!(spans, [1, 100, 100, 100, 100, 99]);
}

#[tokio::test(start_paused = true)]
async fn queue_follows_at_once_and_grows_no_backlog() {
    let story = story_after(55.0, every("job", 10.0).payload(24).overlap(Overlap::Queue)).await;
    let expected = [
        "0 succeeded 0-24",
        "10 succeeded 24-48",
        "20 skipped",
        "30 running 48-",
        "40 skipped",
        "50 pending",
    ];
    assert_eq!(story, expected);
}

#[tokio::test(start_paused = true)]
async fn replace_stops_the_run_first() {
    let story = story_after(
        15.0,
        every("job", 10.0).payload(25).overlap(Overlap::Replace),
    )
    .await;
    assert_eq!(story, ["0 cancelled 0-10", "10 running 10-"]);
}

#[tokio::test(start_paused = true)]
async fn allow_runs_side_by_side_up_to_the_cap() {
    let story = story_after(
        101.5,
        every("job", 1.0).payload(999).overlap(Overlap::Allow),
    )
    .await;
    assert_eq!(
        story[limits::LIVE_RUNS - 1..],
        ["99 running 99-", "100 skipped", "101 skipped"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_misfire_runs_once_and_records_the_rest_as_one_span() {
    let story = story_after_downtime(14.0 * 86_400.0 + 60.0, |job| job).await;
    assert_eq!(
        story,
        ["3600..1206000 skipped", "1209600 succeeded 1209660-1209670"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_misfire_can_be_skipped_unless_it_is_on_time() {
    let skip = |job: Job| job.misfire(Misfire::Skip);
    assert_eq!(
        story_after_downtime(7260.0, skip).await,
        ["3600..7200 skipped"]
    );
    let patient = |job| skip(job).misfire_after(secs(90.0));
    let story = story_after_downtime(7260.0, patient).await;
    assert_eq!(story, ["3600 skipped", "7200 succeeded 7260-7270"]);
}

#[tokio::test(start_paused = true)]
async fn catching_up_is_bounded_oldest_first_and_one_at_a_time() {
    for overlap in [
        Overlap::Skip,
        Overlap::Queue,
        Overlap::Replace,
        Overlap::Allow,
    ] {
        let policy = |job: Job| {
            job.misfire(Misfire::CatchUp)
                .catch_up_limit(3)
                .overlap(overlap)
        };
        let expected = [
            "3600..7200 skipped",
            "10800 succeeded 18100-18110",
            "14400 succeeded 18110-18120",
            "18000 succeeded 18120-18130",
        ];
        assert_eq!(story_after_downtime(18_100.0, policy).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_firing_that_falls_due_while_catching_up_joins_the_line() {
    let story = story_after_downtime(10_795.0, |job| job.misfire(Misfire::CatchUp)).await;
    assert_eq!(story.last().unwrap(), "10800 succeeded 10815-10825");
}

#[tokio::test(start_paused = true)]
async fn a_declared_one_shot_fires_once_however_often_the_node_restarts() {
    let store = store();
    let past = Job::new("job", Schedule::at(Timestamp::UNIX_EPOCH - secs(500.0)));
    for _ in 0..3 {
        let scheduler = start(&store, past.clone()).await;
        sleep(secs(3600.0)).await;
        scheduler.shutdown().await.unwrap();
    }
    assert_eq!(story(&store, "job").await, ["-500 succeeded 0-0"]);
}

#[tokio::test(start_paused = true)]
async fn a_job_in_a_zone_follows_its_clock_change_without_a_restart() {
    let store = Store::memory_at("2025-03-29T00:00:00Z".parse().unwrap());
    let schedule = Schedule::cron("0 18 * * *")
        .unwrap()
        .in_zone("Europe/Dublin");
    let _scheduler = start(&store, Job::new("job", schedule.unwrap())).await;
    sleep(secs(2.0 * 86_400.0)).await;
    let runs = runs(&store, "job").await;
    let starts: Vec<_> = runs
        .iter()
        .map(|run| run.started().unwrap().to_string())
        .collect();
    assert_eq!(starts, ["2025-03-29T18:00:00Z", "2025-03-30T17:00:00Z"]);
}

#[tokio::test(start_paused = true)]
async fn history_is_pruned_after_the_retention() {
    let store = store();
    let scheduler = Scheduler::builder(store.clone()).retention(secs(250.0));
    let _scheduler = scheduler
        .job(every("job", 100.0), work)
        .start()
        .await
        .unwrap();
    sleep(secs(1050.0)).await;
    let dues = runs(&store, "job")
        .await
        .into_iter()
        .map(|run| run.due().as_second());
    assert_eq!(dues.collect::<Vec<_>>(), [800, 900, 1000]);
}
