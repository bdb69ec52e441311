//! The gauges. The counters are a whole process's, so the binary's tests have them.

use tickonce::Lane;

use super::*;

fn value(metrics: &str, series: &str) -> f64 {
    let line = metrics.lines().find_map(|line| line.strip_prefix(series));
    let value = line.unwrap_or_else(|| panic!("no {series} in {metrics}"));
    value.trim().parse().unwrap()
}

#[tokio::test(start_paused = true)]
async fn gauges_show_the_queue_and_the_last_success_and_names_stay_text() {
    let store = store();
    let in_lane = |name| every(name, 100.0).payload(30.0).lane("l");
    let builder = Scheduler::builder(store.clone()).lane(Lane::node("l", 1));
    let jobs = [
        in_lane("a \"\\"),
        in_lane("b"),
        in_lane("c"),
        now("one-off"),
    ];
    let builder = jobs
        .into_iter()
        .fold(builder, |all, job| all.job(job, work));
    let _node = builder.start().await.unwrap();
    sleep(secs(35.0)).await;

    let metrics = Client::new(store).metrics().await;
    assert_eq!(value(&metrics, r#"tickonce_lane_pending{lane="l"}"#), 1.0);
    assert_eq!(value(&metrics, r#"tickonce_jobs{condition="any"}"#), 4.0);
    let success = r#"tickonce_job_last_success_timestamp_seconds{job_name="a \"\\"}"#;
    assert_eq!(value(&metrics, success), 30.0);
    assert!(value(&metrics, "tickonce_store_call_seconds_count") > 0.0);
    assert!(!metrics.contains("one-off") && metrics.ends_with("# EOF\n"));
}
