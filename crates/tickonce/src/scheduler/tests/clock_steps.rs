//! The store's clock jumps. With SQLite, that is the machine's wall clock.

use jiff::SignedDuration;

use super::*;

fn beginnings(rig: &Rig, job: &str) -> Vec<u64> {
    let seen = rig.seen().into_iter().filter(|run| run.job == job);
    seen.map(|run| run.began.round() as u64).collect()
}

#[tokio::test(start_paused = true)]
async fn rates_and_delays_keep_their_rhythm_and_their_runs() {
    for step in [-86_400, -7, 7, 86_400] {
        let rig = Rig::new();
        let jobs = [
            Job::new("rate", Schedule::every(secs(20.0))),
            Job::new("busy", Schedule::every(secs(20.0))).payload(15.0),
            Job::new("delay", Schedule::delay(secs(15.0))).payload(5.0),
            Job::new("once", Schedule::once_after(secs(50.0))),
        ];
        let _nodes = rig.nodes::<3>(&jobs).await;
        rig.until(30.2).await;
        rig.server.step_clock(SignedDuration::from_secs(step));
        rig.until(79.0).await;
        for job in ["rate", "busy", "delay"] {
            assert_eq!(beginnings(&rig, job), [0, 20, 40, 60], "{job} by {step}");
            assert_eq!(rig.states(job).await, [RunState::Succeeded; 4]);
        }
        assert_eq!(beginnings(&rig, "once"), [50]);
    }
}

#[tokio::test(start_paused = true)]
async fn cron_never_repeats_a_due_time_after_a_step_back() {
    let rig = Rig::new();
    let _nodes = rig.nodes::<2>(&[each_second("job")]).await;
    rig.until(20.2).await;
    rig.server.step_clock(SignedDuration::from_secs(-10));
    rig.until(40.5).await;
    assert_eq!(rig.dues("job"), (1..=30).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn cron_goes_on_at_once_when_the_clock_returns_from_the_future() {
    let rig = Rig::new();
    let _nodes = rig.nodes::<2>(&[each_second("job")]).await;
    rig.until(5.2).await;
    rig.server.step_clock(SignedDuration::from_secs(100));
    rig.until(10.2).await;
    rig.server.step_clock(SignedDuration::from_secs(-100));
    rig.until(120.5).await;
    let expected = (1..=5).chain(105..=110).chain(11..=104).chain(111..=120);
    assert_eq!(rig.dues("job"), expected.collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn a_step_back_that_no_node_saw_strands_nothing() {
    let rig = Rig::new();
    let jobs = [
        each_second("cron"),
        Job::new("rate", Schedule::every(secs(2.0))),
    ];
    rig.server.step_clock(SignedDuration::from_hours(24 * 365));
    let node = rig.node("0", &jobs).await;
    rig.until(2.5).await;
    node.scheduler.shutdown().await.unwrap();
    rig.server.step_clock(SignedDuration::from_hours(-24 * 365));
    rig.until(10.0).await;
    let _node = rig.node("0", &jobs).await;
    rig.until(14.5).await;
    assert_eq!(beginnings(&rig, "cron"), [1, 2, 11, 12, 13, 14]);
    assert_eq!(beginnings(&rig, "rate"), [0, 2, 12, 14]);
    let tokens = rig
        .seen()
        .into_iter()
        .filter(|run| run.job == "rate")
        .map(|run| run.token);
    assert!(tokens.is_sorted_by(|a, b| a < b));
}

#[tokio::test(start_paused = true)]
async fn a_step_ahead_that_hides_a_renewal_does_not_shorten_the_lease() {
    let rig = Rig::new();
    let job = each_second("job").payload(999.0).handler("work");
    let start = async |name| {
        let (store, link) = rig.server.connect();
        let builder = rig.builder(store, name).lease(secs(60.0));
        (builder.declare(job.clone()).start().await.unwrap(), link)
    };
    let holder = start("0").await;
    rig.until(1.25).await;
    let _watcher = start("1").await;
    // Between the renewal at 20 s and the poll that would have shown it.
    rig.until(20.1).await;
    holder.1.set(crate::store::faulty::Fault::Stall);
    rig.server.step_clock(jiff::SignedDuration::from_secs(100));
    rig.until(90.0).await;
    let seen = rig.seen();
    assert!(seen[0].ended.unwrap() < seen[1].began, "{seen:?}");
}

#[tokio::test(start_paused = true)]
async fn a_rate_uses_no_due_time_again_after_a_step_back_by_whole_periods() {
    let rig = Rig::new();
    let _node = rig
        .node("0", &[Job::new("job", Schedule::every(secs(1.0)))])
        .await;
    rig.until(20.2).await;
    rig.server.step_clock(SignedDuration::from_secs(-10));
    rig.until(40.5).await;
    let dues = std::collections::BTreeSet::from_iter(rig.seen().iter().map(|run| run.due));
    assert_eq!((dues.len(), rig.seen().len()), (41, 41));
}

#[tokio::test(start_paused = true)]
async fn a_delay_that_waits_for_its_start_again_after_a_step_back_has_a_new_due_time() {
    let rig = Rig::new();
    let job = Job::new("job", Schedule::delay(secs(2.0))).payload(1.0);
    let _node = rig.node("0", &[job.start(rig.start + secs(10.0))]).await;
    rig.until(10.2).await;
    rig.server.step_clock(SignedDuration::from_secs(-5));
    rig.until(20.0).await;
    assert_eq!(rig.dues("job"), [10, 10, 13]);
    assert!(rig.seen().is_sorted_by(|a, b| a.due < b.due));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_added_again_after_a_step_back_reuses_no_run_id() {
    let rig = Rig::new();
    let node = rig.node("0", &[]).await;
    let add_and_cancel = async || {
        let job = Job::new("job", Schedule::once_after(Duration::ZERO)).jitter(secs(999.0));
        let added = node.scheduler.add(job, |_| async { Ok(()) });
        let handle = added.await.unwrap();
        handle.cancel().await;
        handle.outcome().await.unwrap();
    };
    rig.until(10.0).await;
    add_and_cancel().await;
    rig.server.step_clock(SignedDuration::from_secs(-5));
    rig.until(12.0).await;
    add_and_cancel().await;
    add_and_cancel().await;
    assert_eq!(rig.states("job").await, [RunState::Cancelled; 3]);
}

#[tokio::test(start_paused = true)]
async fn no_idempotency_key_comes_again_however_steps_back_add_up() {
    for schedule in [Schedule::every(secs(1.0)), Schedule::delay(secs(1.0))] {
        let rig = Rig::new();
        let node = rig.node("0", &[]).await;
        let keys = Arc::new(Mutex::new(Vec::new()));
        let seen = keys.clone();
        let added = node.scheduler.add(Job::new("job", schedule), move |cx| {
            seen.lock().unwrap().push(cx.idempotency_key());
            async { Ok(()) }
        });
        let _handle = added.await.unwrap();
        for (at, millis) in [(20.2, -4500), (22.2, -5500), (24.2, -3000)] {
            rig.until(at).await;
            rig.server.step_clock(SignedDuration::from_millis(millis));
        }
        rig.until(40.5).await;
        let keys = keys.lock().unwrap();
        let distinct = std::collections::BTreeSet::from_iter(keys.iter());
        assert_eq!((distinct.len(), keys.len()), (41, 41));
    }
}

#[tokio::test(start_paused = true)]
async fn cron_repeats_no_due_time_if_the_job_was_a_rate_during_a_step_back() {
    let (rig, job) = (Rig::new(), each_second("job"));
    let _node = rig.node("0", &[job]).await;
    let client = rig.client();
    rig.until(20.2).await;
    let rate = |job: Job| Ok(job.reschedule(Schedule::every(secs(99.0))));
    client.edit("job", rate).await.unwrap();
    rig.until(22.0).await;
    rig.server.step_clock(SignedDuration::from_secs(-10));
    rig.until(24.0).await;
    client.reset("job").await.unwrap();
    rig.until(32.5).await;
    assert_eq!(rig.dues("job"), Vec::from_iter(1..=22));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_was_once_cron_keeps_its_next_firing_after_a_step_back() {
    let rig = Rig::new();
    let _node = rig.node("0", &[each_second("job")]).await;
    rig.until(3.2).await;
    let at = |job: Job| Ok(job.reschedule(Schedule::at(rig.start + secs(6.0))));
    rig.client().edit("job", at).await.unwrap();
    rig.until(4.2).await;
    rig.server.step_clock(SignedDuration::from_secs(-10));
    rig.until(17.0).await;
    assert_eq!(rig.dues("job"), [1, 2, 3, 6]);
}

#[tokio::test(start_paused = true)]
async fn a_new_node_reaps_a_run_that_began_before_a_step_back() {
    let rig = Rig::new();
    let node = rig.node("0", &[]).await;
    let job = Job::new("job", Schedule::once_after(secs(1.0))).payload(999.0);
    rig.client().put(job.handler("work")).await.unwrap();
    rig.until(1.2).await;
    rig.server.step_clock(SignedDuration::from_secs(-30));
    rig.until(3.0).await;
    node.link.set(crate::store::faulty::Fault::Stall);
    let _node = rig.node("1", &[]).await;
    rig.until(11.0).await;
    assert_eq!(rig.states("job").await, [RunState::Lost]);
}

#[tokio::test(start_paused = true)]
async fn jobs_that_a_client_put_come_back_from_the_future_even_if_their_owner_is_dead() {
    let rig = Rig::new();
    rig.server.step_clock(SignedDuration::from_hours(24 * 365));
    let nodes = rig.nodes::<2>(&[]).await;
    let names: Vec<String> = (0..1100).map(|n| n.to_string()).collect();
    for name in &names {
        let rate = Schedule::every(secs(60.0)).initial_delay(secs(60.0));
        let job = Job::new(name.as_str(), rate).handler("work");
        rig.client().put(job).await.unwrap();
    }
    rig.until(10.0).await;
    nodes[0].link.set(crate::store::faulty::Fault::Refuse);
    rig.server.step_clock(SignedDuration::from_hours(-24 * 365));
    rig.until(90.0).await;
    let mut ran: Vec<String> = rig.seen().into_iter().map(|run| run.job).collect();
    ran.sort_by_key(|name| name.parse::<u32>().unwrap());
    assert_eq!(ran, names);
}

#[tokio::test(start_paused = true)]
async fn a_backoff_that_a_step_back_left_in_the_future_ends() {
    let rig = Rig::new();
    rig.server.step_clock(SignedDuration::from_hours(24 * 365));
    let _node = rig.node("0", &[]).await;
    let job = Job::new("job", Schedule::once_after(secs(1.0)))
        .retry(crate::Retry::attempts(2).backoff(secs(20.0)))
        .timeout(secs(1.0));
    let job = job.payload(5.0).handler("work");
    rig.client().put(job).await.unwrap();
    rig.until(10.0).await;
    rig.server.step_clock(SignedDuration::from_hours(-24 * 365));
    rig.until(40.0).await;
    assert_eq!(beginnings(&rig, "job").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_rate_keeps_to_the_beat_of_a_start_that_has_passed() {
    let rig = Rig::new();
    let start = rig.start - secs(3607.0);
    let jobs = [
        Job::new("rate", Schedule::every(secs(10.0))).start(start),
        Job::new("delay", Schedule::delay(secs(10.0))).start(start),
    ];
    let _node = rig.node("0", &jobs).await;
    rig.until(15.0).await;
    assert_eq!(
        (rig.dues("rate"), rig.dues("delay")),
        (vec![3, 13], vec![0, 10])
    );
}

#[tokio::test(start_paused = true)]
async fn cron_takes_no_due_time_that_the_job_had_as_a_rate_before_a_step_back() {
    let rig = Rig::new();
    let _node = rig.node("0", &[]).await;
    let rate = Job::new("job", Schedule::every(secs(1.0)));
    rig.client().put(rate.handler("work")).await.unwrap();
    rig.until(10.2).await;
    rig.server.step_clock(SignedDuration::from_secs(-8));
    rig.until(12.2).await;
    rig.client()
        .put(each_second("job").handler("work"))
        .await
        .unwrap();
    rig.until(25.0).await;
    let firings = Vec::from_iter(rig.seen().into_iter().map(|run| run.due));
    let distinct = std::collections::BTreeSet::from_iter(&firings);
    assert!(
        firings.len() > 20 && distinct.len() == firings.len(),
        "{firings:?}"
    );
}
