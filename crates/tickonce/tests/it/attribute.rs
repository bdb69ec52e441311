//! What `#[tickonce::job]` expands to. Its compile errors are tested in its own crate.

use std::sync::{Arc, Mutex};

use tickonce::civil::Weekday;
use tickonce::lock::Layout;
use tickonce::{Calendar, Dialect, ErrorKind, JobLock, Misfire, Overlap, Retry, Subscription};

use super::*;

/// Private, though the fns that take it are not.
#[derive(Clone, Default)]
struct Seen(Arc<Mutex<Vec<String>>>);

impl Seen {
    fn push(&self, what: impl ToString) {
        self.0.lock().unwrap().push(what.to_string());
    }

    fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

fn sundays() -> Calendar {
    Calendar::new("sundays").weekdays([Weekday::Sunday])
}

#[test]
fn every_key_sets_what_the_builder_sets() {
    #[tickonce::job(
        name = "all keys", cron = "0 0 2 ? * 2", dialect = "quartz", timezone = "asia/shanghai",
        initial_delay = "1s", timeout = "15m", deadline = "PT1H", grace = "1.5s",
        overlap = "Queue", misfire = "catch_up", misfire_after = "2s", catch_up_limit = 3,
        retry(attempts = 4, backoff = "3s", max_backoff = "4s", lost), lane = "heavy", priority = -2,
        on = ["a", "zone=eu"], shards = 5, after = "load", event = "order",
        when("/country" = ["DE", 49], "/paid" = true),
        start = "2030-01-01 08:00", end = "2031-01-01T00:00:00Z", max_runs = 6,
        except = [sundays(), Calendar::new("none").in_zone("CET")?], jitter = "5s", paused = true,
        payload = [1, 2],
        lock(name = "l", ttl = "6s", at_least = "7s", at_most = "8s", limit = 1, layout = "shedlock"),
    )]
    async fn all() {}

    let schedule = Schedule::cron_in(Dialect::Quartz, "0 0 2 ? * 2").unwrap();
    let schedule = schedule.in_zone("Asia/Shanghai").unwrap();
    let retry = Retry::attempts(4).backoff(secs(3.0)).max_backoff(secs(4.0));
    let event = Subscription::to("order")
        .when("/country", ["DE"])
        .when("/country", [49]);
    let lock = JobLock::new("l")
        .ttl(secs(6.0))
        .at_least(secs(7.0))
        .at_most(secs(8.0));
    let expected = Job::new("all keys", schedule.initial_delay(secs(1.0)))
        .timeout(secs(900.0))
        .deadline(secs(3600.0))
        .grace(secs(1.5))
        .overlap(Overlap::Queue)
        .misfire(Misfire::CatchUp)
        .misfire_after(secs(2.0))
        .catch_up_limit(3)
        .retry(retry.lost(true))
        .lane("heavy")
        .priority(-2)
        .on(["a", "zone=eu"])
        .shards(5)
        .after(["load"])
        .event(event.when("/paid", [true]))
        .start("2030-01-01T00:00:00Z".parse().unwrap())
        .end("2031-01-01T00:00:00Z".parse().unwrap())
        .max_runs(6)
        .except(sundays())
        .except(Calendar::new("none").in_zone("CET").unwrap())
        .jitter(secs(5.0))
        .paused(true)
        .payload([1, 2])
        .lock(lock.limit(1).layout(Layout::ShedLock));
    assert_eq!(all::job().unwrap(), expected);
}

#[test]
fn each_kind_of_schedule_and_short_form_is_read() {
    macro_rules! job {
        ($($keys:tt)*) => {{
            #[tickonce::job($($keys)*)]
            async fn r#loop() {}
            r#loop::job().unwrap()
        }};
    }
    let on = |schedule| Job::new("loop", schedule);
    let (idle, minute) = (on(Schedule::on_demand()), secs(60.0));
    let noon = "2030-01-31T11:00:00Z".parse().unwrap();
    assert_eq!(job!(every = "1m"), on(Schedule::every(minute)));
    assert_eq!(
        job!(every = "2w", start = "2030-01-31 12:00", timezone = "CET").describe(),
        "every 14 days (CET)"
    );
    assert_eq!(job!(delay = "1m"), on(Schedule::delay(minute)));
    assert_eq!(job!(once_after = "1m"), on(Schedule::once_after(minute)));
    assert_eq!(
        job!(at = "2030-01-31 12:00", timezone = "CET"),
        on(Schedule::at(noon))
    );
    assert_eq!(job!(on_demand, lock = false), idle);
    assert_eq!(job!(on_demand, carry_on), idle.clone().carry_on(true));
    assert_eq!(
        job!(on_demand, lock),
        idle.clone().lock(JobLock::new("loop"))
    );
    assert_eq!(
        job!(on_demand, lock = "l"),
        idle.clone().lock(JobLock::new("l"))
    );
    assert_eq!(
        job!(
            every = "1m",
            retention = "7d",
            renamed_from = "old",
            lock(wait = "1m")
        ),
        on(Schedule::every(minute))
            .retention(secs(604_800.0))
            .renamed_from("old")
            .lock(JobLock::new("loop").wait(minute))
    );
    const COUNTRY: &str = "DE";
    assert_eq!(
        job!(event = "order", when("/country" = COUNTRY)),
        (idle.clone()).event(Subscription::to("order").when("/country", ["DE"]))
    );
    assert_eq!(
        job!(cron = "0~59 4 * * *"),
        on(Schedule::cron("0~59 4 * * *").unwrap())
    );
    assert_eq!(
        job!(after = ["a"], every_node),
        idle.after(["a"]).every_node(true)
    );
}

#[tickonce::job(cron = "*/10 * * * *", timeout = "1m")]
async fn slow(seen: Seen, cx: RunContext) {
    seen.push(cx.due().as_second());
    sleep(secs(3600.0)).await;
}

#[tokio::test(start_paused = true)]
async fn a_registered_fn_runs_on_its_schedule_with_its_state_and_policies() {
    let (store, seen) = (store(), Seen::default());
    let builder = Scheduler::builder(store.clone()).register::<slow>(seen.clone());
    let _scheduler = builder.start().await.unwrap();
    sleep(secs(1500.0)).await;
    assert_eq!(seen.all(), ["600", "1200"]);
    assert_eq!(
        story(&store, "slow").await,
        ["600 timed_out 600-660", "1200 timed_out 1200-1260"]
    );
}

#[tokio::test(start_paused = true)]
async fn any_error_fails_the_run_and_a_permanent_one_stays_so() {
    #[tickonce::job(once_after = "0s", retry(attempts = 2))]
    async fn passing() -> std::io::Result<()> {
        Err(std::io::Error::other("disk full"))
    }
    #[tickonce::job(once_after = "0s", retry(attempts = 2))]
    async fn cx(cx: tickonce::RunContext) -> Result<(), JobError> {
        Err(JobError::permanent(cx.job()))
    }

    let store = store();
    let builder = Scheduler::builder(store.clone()).register::<passing>(());
    let _scheduler = builder.register::<cx>(()).start().await.unwrap();
    sleep(secs(60.0)).await;
    for (job, expected) in [("passing", &["disk full"; 2][..]), ("cx", &["cx"])] {
        let runs = runs(&store, job).await;
        let reasons: Vec<_> = runs.iter().filter_map(Run::reason).collect();
        assert_eq!(reasons, expected);
    }
}

#[tokio::test]
async fn the_fn_can_still_be_called() {
    #[tickonce::job(every = "1h")]
    pub(crate) async fn greet(seen: Seen) {
        seen.push("hello");
    }
    let seen = Seen::default();
    greet(seen.clone()).await;
    assert_eq!(seen.all(), ["hello"]);
}

#[tokio::test(start_paused = true)]
async fn an_expression_that_fails_is_refused_at_start_and_nothing_is_stored() {
    #[tickonce::job(every = "1h", except = Calendar::new("c").in_zone("Nowhere")?)]
    async fn broken() {}

    let store = store();
    let builder = Scheduler::builder(store.clone()).register::<slow>(Seen::default());
    let error = builder.register::<broken>(()).start().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(
        error.to_string().contains("broken: unknown time zone"),
        "{error}"
    );
    assert!(
        Client::new(store)
            .jobs(&Default::default())
            .await
            .unwrap()
            .is_empty()
    );
}
