//! Retries, lanes, deadlines, calendars and dependents, on virtual time.

use tickonce::civil::{Weekday, date, time};
use tickonce::{Calendar, ErrorKind, Lane, Misfire, Retry, RunState, WhenFull};
use tickonce_testkit::eventually;

use super::*;

async fn start_all(
    builder: tickonce::SchedulerBuilder,
    jobs: impl IntoIterator<Item = Job>,
) -> Scheduler {
    let builder = jobs
        .into_iter()
        .fold(builder, |node, job| node.job(job, work));
    builder.start().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_keep_their_key_and_survive_a_restart() {
    let store = store();
    let retry = Retry::attempts(4)
        .backoff(secs(100.0))
        .max_backoff(secs(300.0));
    let node = async || {
        let fail = async |cx: RunContext| Err(JobError::new(cx.idempotency_key()));
        let node = Scheduler::builder(store.clone()).job(now("job").retry(retry.clone()), fail);
        node.start().await.unwrap()
    };
    let first = node().await;
    sleep(secs(50.0)).await;
    first.shutdown().await.unwrap();
    let _second = node().await;
    sleep(secs(9999.0)).await;

    let runs = runs(&store, "job").await;
    assert_eq!(Vec::from_iter(runs.iter().map(Run::attempt)), [1, 2, 3, 4]);
    for (pair, backoff) in runs.windows(2).zip([100.0, 200.0, 300.0]) {
        let waited = pair[1]
            .started()
            .unwrap()
            .duration_since(pair[0].finished().unwrap());
        assert!(
            (backoff..=backoff * 1.25).contains(&waited.as_secs_f64()),
            "{waited:?}"
        );
        assert_eq!(
            (pair[0].reason(), pair[0].due()),
            (pair[1].reason(), pair[1].due())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn retrying_stops_at_a_success_a_permanent_error_or_the_deadline() {
    let store = store();
    let job = |name| now(name).retry(Retry::attempts(9).backoff(secs(10.0)));
    let node = Scheduler::builder(store.clone())
        .job(job("second time"), async |cx: RunContext| {
            (cx.attempt() == 2).then_some(()).ok_or("no".into())
        })
        .job(job("permanent"), async |_| Err(JobError::permanent("no")))
        .job(job("misfit").payload("text"), work)
        .job(
            job("deadline")
                .payload(99)
                .timeout(secs(5.0))
                .deadline(secs(30.0)),
            work,
        );
    let _node = node.start().await.unwrap();
    sleep(secs(999.0)).await;
    for (job, attempts) in [
        ("second time", 2),
        ("permanent", 1),
        ("misfit", 1),
        ("deadline", 2),
    ] {
        assert_eq!(runs(&store, job).await.len(), attempts, "{job}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_counts_waiting_and_lets_the_next_in_the_lane_go_ahead() {
    let store = store();
    let job = |name, priority| now(name).lane("l").priority(priority).payload(10);
    let jobs = [
        job("first", 3),
        job("cut short", 2).deadline(secs(15.0)),
        job("never begun", 1).deadline(secs(12.0)),
        job("last", 0),
    ];
    let _node = start_all(
        Scheduler::builder(store.clone()).lane(Lane::node("l", 1)),
        jobs,
    )
    .await;
    sleep(secs(99.0)).await;
    assert_eq!(story(&store, "cut short").await, ["0 timed_out 10-15"]);
    assert_eq!(story(&store, "never begun").await, ["0 timed_out"]);
    assert_eq!(story(&store, "last").await, ["0 succeeded 15-25"]);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_follows_its_rule_on_record() {
    for lane in [Lane::node("l", 1), Lane::cluster("l", 1)] {
        for (rule, expected) in [
            (WhenFull::Wait, "++++"),
            (WhenFull::RefuseNewest, "++--"),
            (WhenFull::DropOldest, "+--+"),
        ] {
            let store = store();
            let job = |n: u8| {
                Job::new(n.to_string(), Schedule::once_after(secs(n.into())))
                    .lane("l")
                    .payload(10)
            };
            let node =
                Scheduler::builder(store.clone()).lane(lane.clone().queue(1).when_full(rule));
            let _node = start_all(node, (0..4).map(job)).await;
            sleep(secs(99.0)).await;
            let mut found = String::new();
            for n in ["0", "1", "2", "3"] {
                found.push(match runs(&store, n).await[0].reason() {
                    None => '+',
                    Some("the queue of lane \"l\" was full") => '-',
                    Some(_) => '?',
                });
            }
            assert_eq!(found, expected);
        }
    }
}

#[tokio::test]
async fn a_stuck_run_frees_its_lane() {
    let (release, gate) = std::sync::mpsc::channel::<()>();
    let (gate, store) = (std::sync::Mutex::new(gate), Store::memory());
    let (begin, mut begun) = tokio::sync::mpsc::unbounded_channel();
    let stuck = now("stuck").lane("l").priority(1).grace(Duration::ZERO);
    let node = Scheduler::builder(store.clone()).lane(Lane::node("l", 1));
    let node = node.blocking_job(stuck, move |cx| {
        begin.send(cx.run_id())?;
        Ok(gate.lock().unwrap().recv()?)
    });
    let _node = start_all(node, [now("next").lane("l")]).await;
    let run = begun.recv().await.unwrap();
    assert!(Client::new(store.clone()).cancel(run).await.unwrap());
    let is = async |job, state| (runs(&store, job).await.first()?.state() == state).then_some(());
    eventually("the next", async || is("next", RunState::Succeeded).await).await;
    eventually("the report", async || is("stuck", RunState::Stuck).await).await;
    drop(release);
}

#[tokio::test(start_paused = true)]
async fn a_dependent_runs_when_all_its_parents_have_succeeded() {
    let store = store();
    let after = |name, parents: &[&str]| Job::new(name, Schedule::on_demand()).after(parents);
    let jobs = [
        every("fast", 10.0),
        every("slow", 25.0).payload(1),
        every("failing", 10.0).payload("text"),
        after("both", &["fast", "slow"]).payload(2),
        after("grandchild", &["both"]),
        after("never", &["fast", "failing"]),
    ];
    let _node = start_all(Scheduler::builder(store.clone()), jobs).await;
    sleep(secs(45.0)).await;
    assert_eq!(
        story(&store, "both").await,
        ["1 succeeded 1-3", "26 succeeded 26-28"]
    );
    assert_eq!(
        story(&store, "grandchild").await,
        ["3 succeeded 3-3", "28 succeeded 28-28"]
    );
    assert_eq!(story(&store, "never").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_parent_or_lane_and_a_cycle_are_refused_by_name() {
    let after = |name, parent| now(name).handler("work").after([parent]);
    for (jobs, cause) in [
        (vec![after("a", "ghost")], "parent \"ghost\""),
        (vec![after("a", "a")], "cycle"),
        (
            vec![after("a", "b"), after("b", "c"), after("c", "b")],
            "cycle: [\"b\", \"c\"]",
        ),
        (vec![now("a").lane("ghost")], "no lane \"ghost\""),
    ] {
        let node = jobs
            .into_iter()
            .fold(Scheduler::builder(store()), |node, job| node.job(job, work));
        let error = node.start().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(cause),
            "{error}"
        );
    }
    let client = Client::new(store());
    client.put(now("a").handler("work")).await.unwrap();
    client.put(after("b", "a")).await.unwrap();
    assert!(
        client
            .put(after("a", "b"))
            .await
            .unwrap_err()
            .to_string()
            .contains("cycle")
    );
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_schedule_keeps_within_its_start_end_and_count() {
    let store = store();
    let jobs = [
        every("rate", 10.0).start(at(15)).end(at(35)),
        Job::new("cron", Schedule::cron("*/10 * * * * *").unwrap())
            .start(at(20))
            .max_runs(3),
        Job::new("delay", Schedule::delay(secs(10.0))).max_runs(2),
        every("overlapping", 10.0).payload(15).max_runs(2),
    ];
    let _node = start_all(Scheduler::builder(store.clone()), jobs).await;
    sleep(secs(999.0)).await;
    for (job, dues) in [
        ("rate", &[15, 25, 35][..]),
        ("cron", &[20, 30, 40]),
        ("delay", &[0, 10]),
        ("overlapping", &[0, 10, 20]),
    ] {
        assert_eq!(
            Vec::from_iter(
                runs(&store, job)
                    .await
                    .iter()
                    .map(|run| run.due().as_second())
            ),
            dues,
            "{job}"
        );
    }
}

fn closed() -> Calendar {
    let closed = Calendar::new("closed")
        .in_zone("Europe/Berlin")
        .unwrap()
        .dates([date(2030, 3, 28)]);
    closed
        .weekdays([Weekday::Saturday])
        .window(time(22, 0, 0, 0), time(2, 30, 0, 0))
}

#[tokio::test(start_paused = true)]
async fn calendars_agree_with_a_plain_filter_across_a_clock_change_and_downtime() {
    let begin: Timestamp = "2030-03-27T12:00:01Z".parse().unwrap();
    let end = begin + secs(6.0 * 86_400.0);
    for schedule in [
        Schedule::cron("*/20 * * * *").unwrap(),
        Schedule::every(secs(1700.0)),
    ] {
        let open = |due: &Timestamp| {
            let local = tickonce::time_zone("Europe/Berlin")
                .unwrap()
                .to_datetime(*due);
            let by_day = local.date() != date(2030, 3, 28) && local.weekday() != Weekday::Saturday;
            by_day && (time(2, 30, 0, 0)..time(22, 0, 0, 0)).contains(&local.time())
        };
        let plain = Job::new("job", schedule)
            .misfire(Misfire::CatchUp)
            .catch_up_limit(100);
        let expected = Vec::from_iter(
            plain
                .upcoming(begin)
                .take_while(|due| *due <= end)
                .filter(open),
        );
        let job = plain.except(closed());
        assert_eq!(
            Vec::from_iter(job.upcoming(begin).take(expected.len())),
            expected
        );

        let store = Store::memory_at(begin);
        let client = Client::new(store.clone());
        client.put(job.handler("work").end(end)).await.unwrap();
        sleep(secs(7.0 * 86_400.0)).await;
        let _node = Scheduler::builder(store.clone())
            .handler("work", work)
            .start()
            .await
            .unwrap();
        sleep(secs(10.0)).await;
        let (runs, skipped) = (runs(&store, "job").await, expected.len() - 100);
        assert_eq!(
            (runs[0].firings() as usize, runs[0].last_due()),
            (skipped, expected[skipped - 1])
        );
        assert_eq!(
            Vec::from_iter(runs[1..].iter().map(Run::due)),
            expected[skipped..]
        );
    }
    let saturdays = Job::new("job", Schedule::cron("0 12 * * SAT").unwrap()).except(closed());
    assert_eq!(saturdays.upcoming(begin).next(), None);
}

#[tokio::test(start_paused = true)]
async fn jitter_delays_the_start_alike_on_every_node() {
    let stores = [store(), store()];
    let job = every("job", 100.0).jitter(secs(50.0));
    let _nodes = (
        start(&stores[0], job.clone()).await,
        start(&stores[1], job).await,
    );
    sleep(secs(999.0)).await;
    assert_eq!(
        story(&stores[0], "job").await,
        story(&stores[1], "job").await
    );
    let runs = runs(&stores[0], "job").await;
    let late = runs
        .iter()
        .map(|run| run.started().unwrap().duration_since(run.due()).as_secs());
    let late = std::collections::BTreeSet::from_iter(late);
    assert!(
        runs.len() == 10 && late.len() > 5 && late.last() < Some(&50),
        "{late:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_shard_that_failed_is_the_jobs_last_run_even_if_others_end_later() {
    let store = store();
    let job = now("job").shards(3).payload(5);
    let node =
        Scheduler::builder(store.clone()).job(job, async |cx: RunContext| match cx.shard() {
            1 => Err(JobError::new("no")),
            _ => work(cx).await,
        });
    let _node = node.start().await.unwrap();
    sleep(secs(10.0)).await;
    let status = Client::new(store).job("job").await.unwrap().unwrap();
    let last = status.last().unwrap();
    assert_eq!((last.shard(), last.state()), (1, RunState::Failed));
}

#[test]
fn a_job_is_described_by_all_that_fires_it() {
    let idle = Job::new("job", Schedule::on_demand());
    assert_eq!(idle.describe(), "on demand");
    assert_eq!(idle.after(["a", "b"]).describe(), "after a, b");
    let both = every("job", 60.0).event(tickonce::Subscription::to("t"));
    assert_eq!(both.describe(), "every minute; on event \"t\"");
}
