//! Each stated limit, reached and then passed by one.

use jiff::civil::{date, time};
use tickonce::{
    Calendar, Documents, ErrorKind, JobFilter, JobLock, Lane, Locks, Result, SchedulerBuilder,
};

use super::*;

async fn assert_limit<T>(what: &str, limit: usize, attempt: impl AsyncFn(usize) -> Result<T>) {
    if let Err(error) = attempt(limit).await {
        panic!("{what} of {limit}: {error}");
    }
    let refusal = attempt(limit + 1).await.err().map(|error| error.kind());
    assert_eq!(refusal, Some(ErrorKind::Invalid), "{what} past {limit}");
}

fn text(bytes: usize) -> String {
    "x".repeat(bytes)
}

fn names(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|n| n.to_string())
}

fn node() -> SchedulerBuilder {
    Scheduler::builder(store())
}

#[tokio::test(start_paused = true)]
async fn each_part_of_a_job_has_its_limit() {
    type Make = fn(Job, usize) -> Job;
    let parts: [(&str, usize, Make); 12] = [
        ("a name", 200, |_, n| now(&text(n))),
        ("a handler's name", 200, |job, n| job.handler(text(n))),
        ("a payload", 64 << 10, |job, n| job.payload(text(n - 2))),
        ("a depth", 120, |job, n| {
            job.payload((0..n).fold(serde_json::json!(1), |inner, _| serde_json::json!([inner])))
        }),
        ("shards", 100, |job, n| job.shards(n as u32)),
        ("catch_up_limit", 100, |job, n| job.catch_up_limit(n as u32)),
        ("after", 100, |job, n| job.after(names(n))),
        ("on", 100, |job, n| job.on(names(n))),
        ("except", 100, |job, n| {
            names(n).map(Calendar::new).fold(job, Job::except)
        }),
        ("dates", 1000, |job, n| {
            job.except(Calendar::new("c").dates((0..n).map(|n| date(2000 + n as i16, 1, 1))))
        }),
        ("windows", 24, |job, n| {
            let window = |all: Calendar, n| all.window(time(1, n, 0, 0), time(1, n, 30, 0));
            job.except((0..n as i8).fold(Calendar::new("c"), window))
        }),
        ("a lock's holders", 256, |job, n| {
            job.lock(JobLock::new("x").limit(n as u32))
        }),
    ];
    for (what, limit, make) in parts {
        assert_limit(what, limit, async |n| make(every("j", 60.0), n).validate()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_setting_has_its_limit() {
    let cron = async |n| Schedule::cron(&format!("0{}* * * *", " ".repeat(n - 8)));
    assert_limit("an expression", 1000, cron).await;
    let year = async |n| Schedule::cron(&format!("0 0 0 1 1 ? {n}"));
    assert_limit("a year", 9999, year).await;
    let last = async |n| Schedule::cron_in(tickonce::Dialect::Quartz, &format!("0 0 0 L-{n} * ?"));
    assert_limit("days before the last", 30, last).await;

    assert_limit("a node's name", 200, async |n| {
        node().node(text(n)).start().await
    })
    .await;
    let namespace = async |n| Store::builder("memory:").namespace(text(n)).connect().await;
    assert_limit("a namespace", 200, namespace).await;
    let lease = async |n| {
        node()
            .lease(Duration::from_millis(1000 - n as u64))
            .start()
            .await
    };
    assert_limit("a lease below a second by milliseconds", 500, lease).await;
    let lane = async |n| node().lane(Lane::cluster("l", n as u32)).start().await;
    assert_limit("a lane", 256, lane).await;

    let lock = |name| Locks::new(store()).lock(name);
    assert_limit("a lock's name", 200, async |n| {
        lock(text(n)).acquire().await
    })
    .await;
    let holders = async |n| lock(text(1)).limit(n as u32).acquire().await;
    assert_limit("a lock's holders", 256, holders).await;
    let document = async |n| {
        Documents::new(store(), "c")
            .put("k", &text(n - 2), None)
            .await
    };
    assert_limit("a document", 128 << 10, document).await;
}

#[cfg(feature = "alerts")]
#[tokio::test]
async fn an_alerts_timeout_is_at_most_two_minutes() {
    let alert = || tickonce::alert::Alert::call("a", async |_| Ok(()));
    let timeout = async |n| alert().timeout(Duration::from_millis(n as u64)).validate();
    assert_limit("milliseconds", 120_000, timeout).await;
}

#[cfg(feature = "alerts")]
#[tokio::test(start_paused = true)]
async fn a_notice_has_the_last_4_kib_of_the_output() {
    let (sender, mut outputs) = tokio::sync::mpsc::unbounded_channel();
    let alert = tickonce::alert::Alert::call("a", move |notice| {
        sender
            .send(notice.events()[0].output().map(String::from))
            .ok();
        async { Ok(()) }
    });
    let node = node().alert(alert).job(now("j"), async |cx| {
        cx.write("y".to_owned() + &text(4 << 10));
        Err(JobError::new("no"))
    });
    let _node = node.start().await.unwrap();
    let output = outputs.recv().await.unwrap().unwrap();
    assert!(output.ends_with(&text(4 << 10)) && !output.contains('y'));
}

#[tokio::test(start_paused = true)]
async fn output_and_reasons_are_whole_up_to_their_limits_and_cut_past_them() {
    for extra in [0, 1] {
        let (store, written) = (
            store(),
            "a".repeat(960 << 10) + &"z".repeat((64 << 10) + extra),
        );
        let output = written.clone();
        let job = Scheduler::builder(store.clone()).job(now("j"), move |cx| {
            cx.write(&output);
            async move { Err(JobError::new(text(2048 + extra))) }
        });
        let _node = job.start().await.unwrap();
        sleep(secs(1.0)).await;
        let run = runs(&store, "j").await.remove(0);
        assert_eq!(run.reason().unwrap().matches('x').count(), 2048);
        let kept = Client::new(store).output(run.id()).await.unwrap().unwrap();
        let kept = String::from_utf8(kept).unwrap();
        assert_eq!(kept == written, extra == 0);
        assert!(kept.starts_with(&written[..960 << 10]) && kept.ends_with(&"z".repeat(64 << 10)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_jobs_backlog_has_room_for_100_000_runs() {
    let client = Client::new(Store::memory_at("2030-06-01T00:00:00Z".parse().unwrap()));
    let job = Job::new("j", Schedule::cron("@yearly").unwrap()).handler("work");
    client.put(job).await.unwrap();
    let [from, to] =
        ["1900-01-01T00:00:00Z", "1999-01-01T00:00:00Z"].map(|time| time.parse().unwrap());
    for _ in 0..1000 {
        client.backfill("j", from, to).await.unwrap();
    }
    // The job's own record holds the first few.
    for _ in 0..32 {
        client.trigger("j").await.unwrap();
    }
    assert_eq!(
        client.trigger("j").await.unwrap_err().kind(),
        ErrorKind::Full
    );
}

#[tokio::test(start_paused = true)]
async fn a_node_has_512_workers_a_page_1000_items_and_the_metrics_500_names() {
    let store = store();
    let jobs = names(1001).map(|name| every(&name, 999.0).payload(10));
    let node = jobs.fold(Scheduler::builder(store.clone()), |node, job| {
        node.job(job, work)
    });
    let (_node, client) = (node.start().await.unwrap(), Client::new(store));
    sleep(secs(1.0)).await;
    assert_eq!(client.census().await.unwrap().running(), 512);
    sleep(secs(30.0)).await;
    let jobs = client.jobs(&JobFilter::new().limit(1001)).await.unwrap();
    let runs = client.runs(&RunFilter::new().limit(1001)).await.unwrap();
    assert_eq!((jobs.len(), runs.len()), (1000, 1000));
    #[cfg(feature = "metrics")]
    {
        let metrics = client.metrics().await;
        assert_eq!(
            metrics.matches("last_success_timestamp_seconds{").count(),
            500
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_memory_store_keeps_the_newest_64_mib_of_history() {
    let store = store();
    let node = Scheduler::builder(store.clone()).job(every("j", 0.1), async |cx| {
        cx.write(text(4 << 10));
        Ok(())
    });
    let _node = node.start().await.unwrap();
    sleep(secs(0.5)).await;
    let (first, client) = (runs(&store, "j").await[0].id(), Client::new(store));
    // A run takes up to 1 KiB besides its output.
    sleep(secs(1300.0)).await;
    assert!(client.run(first).await.unwrap().is_some());
    sleep(secs(340.0)).await;
    assert!(client.run(first).await.unwrap().is_none());
}
