//! Webhooks, against a robot that keeps to DingTalk's rules.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::{Json, Router, routing::post};
use serde_json::{Value, json};
use tickonce_testkit::{Https, ca_file, eventually, self_signed, version_1};

use super::{at, secs};
use crate::alert::book::Book;
use crate::alert::quota::{ALL, FOR_OUTPUT, Quotas, ROBOTS};
use crate::alert::{Alert, Format, Kind, Webhook};
use crate::store::faulty::{Fault, Server};
use crate::{Client, Documents, Job, JobError, RunFilter, Schedule, Scheduler, Store, locked};

/// It refuses a text that mentions `spam.test`, and each request after the twentieth.
#[derive(Clone, Default)]
struct Robot {
    url: String,
    /// Each text, and the code that it got.
    requests: Arc<Mutex<Vec<(String, u32)>>>,
}

impl Robot {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let robot = Self {
            url: format!("http://{}/", listener.local_addr().unwrap()),
            ..Self::default()
        };
        let requests = robot.requests.clone();
        let answer = async move |Json(body): Json<Value>| {
            let (text, mut requests) =
                (body["text"]["content"].as_str().unwrap(), locked(&requests));
            let code = match requests.len() {
                20.. => 410100,
                _ if text.contains("spam.test") => 430101,
                _ => 0,
            };
            requests.push((text.into(), code));
            Json(json!({ "errcode": code, "errmsg": "so it is" }))
        };
        tokio::spawn(axum::serve(listener, Router::new().route("/", post(answer))).into_future());
        robot
    }

    fn alert(&self, name: &str) -> Alert {
        Alert::webhook(name, Webhook::new(&self.url).format(Format::DingTalk))
    }

    fn codes(&self) -> Vec<u32> {
        locked(&self.requests).iter().map(|it| it.1).collect()
    }

    /// The first text that it has taken with `part` in it.
    async fn taken(&self, part: &str) -> String {
        eventually(part, async || {
            let mut requests = locked(&self.requests).clone().into_iter();
            requests.find_map(|(text, code)| (code == 0 && text.contains(part)).then_some(text))
        })
        .await
    }
}

/// A node whose jobs write the first text of their payload, and fail with the second.
pub(super) async fn node(
    store: &Store,
    name: &str,
    alerts: impl IntoIterator<Item = Alert>,
) -> Scheduler {
    let builder = Scheduler::builder(store.clone()).node(name).lease(secs(15));
    let builder = builder.handler("say", async |cx| {
        let (output, cause): (String, Option<String>) = cx.payload()?;
        cx.write(output);
        cause.map_or(Ok(()), |cause| Err(JobError::new(cause)))
    });
    let builder = (alerts.into_iter()).fold(builder, |builder, alert| builder.alert(alert));
    builder.start().await.unwrap()
}

pub(super) async fn run(store: &Store, name: &str, output: &str, cause: Option<&str>) {
    let job = Job::new(name, Schedule::once_after(Duration::from_millis(1)));
    let job = job.handler("say").payload(json!([output, cause]));
    Client::new(store.clone()).put(job).await.unwrap();
}

#[tokio::test]
async fn a_refused_notice_goes_again_with_no_more_left_out_than_it_takes() {
    #[rustfmt::skip]
    let cases = [
        ("job", "spam.test", "why", "a.test", 1, "Cause: why", "without output, after"),
        ("job", "out", "spam.test", "a.test", 2, "job failed", "without output, causes and links,"),
        ("job", "", "why", "spam.test", 1, "See the run ", "without output, causes and links,"),
        ("spam.test", "out", "why", "a.test", 3, "[name left out] failed", "links and names,"),
    ];
    let check = async |(job, output, cause, host, refusals, kept, listed)| {
        let (robot, store) = (Robot::start().await, Store::memory());
        let _node = node(
            &store,
            "a",
            [robot.alert("ops").link(format!("http://{host}"))],
        )
        .await;
        run(&store, job, output, Some(cause)).await;
        let text = robot.taken(kept).await;
        assert!(
            text.contains("left out, since the channel refused"),
            "{text}"
        );
        assert_eq!(robot.codes(), [vec![430101; refusals], vec![0]].concat());

        let client = Client::new(store.clone());
        let status = eventually("the refusal to be listed", async || {
            (client.alerts().await.unwrap().pop()).filter(|it| it.failure().is_some())
        })
        .await;
        let error = status.failure().unwrap().error();
        assert!(
            error.contains::<&str>(listed) && error.contains("430101"),
            "{error}"
        );
        assert_eq!((status.open().len(), status.unsent().len()), (1, 0));
        run(&store, "other", "", Some("disk full")).await;
        robot.taken("other failed").await;
    };
    futures_util::future::join_all(cases.map(check)).await;
}

#[tokio::test]
async fn refused_output_does_not_hold_up_the_next_runs() {
    let (robot, store) = (Robot::start().await, Store::memory());
    let _node = node(&store, "a", [robot.alert("cron").on([Kind::Output])]).await;
    run(&store, "first", "spam.test", None).await;
    robot.taken("first wrote output").await;
    run(&store, "second", "hello", None).await;
    robot.taken("  hello").await;
    assert_eq!(robot.codes(), [430101, 0, 0]);
}

#[tokio::test]
async fn output_from_two_nodes_keeps_to_a_robots_limit_and_leaves_room_for_troubles() {
    const RUNS: usize = 30;
    let (robot, server) = (Robot::start().await, Server::at(at(0)));
    let (store, mut nodes) = (server.connect().0, Vec::new());
    for name in ["a", "b"] {
        let alerts = [robot.alert("cron").on([Kind::Output]), robot.alert("ops")];
        nodes.push(node(&server.connect().0, name, alerts).await);
    }
    for number in 0..RUNS {
        run(&store, &number.to_string(), "hello", None).await;
        if number < FOR_OUTPUT {
            robot.taken(&format!("] {number} wrote output")).await;
        }
    }
    let client = Client::new(store.clone());
    eventually("all to have run", async || {
        let runs = client.runs(&RunFilter::new()).await.unwrap();
        let ended = runs.iter().filter(|run| run.state().is_final()).count();
        (ended == RUNS).then_some(())
    })
    .await;
    run(&store, "broken", "", Some("disk full")).await;
    robot.taken("broken failed").await;
    assert_eq!(robot.codes(), [0; FOR_OUTPUT + 1]);

    for node in nodes {
        node.shutdown().await.unwrap();
    }
    let requests = locked(&robot.requests);
    let told = requests.iter().map(|it| it.0.matches("  hello").count());
    assert_eq!(told.sum::<usize>(), RUNS);
    assert!(requests.len() <= FOR_OUTPUT + 3, "one digest from each");
}

#[tokio::test]
async fn a_watcher_that_is_replaced_while_it_waits_for_a_robot_drops_its_notice() {
    let (robot, store) = (Robot::start().await, Store::memory());
    let (alert, client) = (robot.alert("ops"), Client::new(store.clone()));
    let (robots, key) = (
        Documents::new(store.clone(), ROBOTS),
        alert.channel.robot().unwrap(),
    );
    // Whoever asks for a turn drops the first, which is long past.
    let sent = [
        vec![jiff::Timestamp::UNIX_EPOCH],
        vec![client.now().await.unwrap(); ALL],
    ];
    robots.put(&key, &sent.concat(), None).await.unwrap();
    let _node = node(&store, "a", [alert]).await;
    run(&store, "job", "", Some("disk full")).await;
    eventually("the watcher to wait", async || {
        let sent = robots.get::<Vec<Value>>(&key).await.unwrap()?;
        (sent.value().len() == ALL).then_some(())
    })
    .await;

    Book::open(&store, "ops", "b", 1, jiff::Timestamp::UNIX_EPOCH)
        .await
        .unwrap();
    eventually("the watcher to begin anew", async || {
        (client.alerts().await.unwrap()[0].node() == Some("a")).then_some(())
    })
    .await;
    assert!(robot.codes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_robots_quota_is_shared_comes_back_and_holds_without_the_store() {
    let server = Server::at(at(0));
    let ((store, link), other) = (server.connect(), Quotas::new(server.connect().0));
    let quotas = Quotas::new(store);
    let taken = async |quotas: &Quotas, robot, limit| {
        let mut count = 0;
        while count < 100 && quotas.take(robot, limit).await.is_none() {
            count += 1;
        }
        count
    };
    assert_eq!(taken(&quotas, "a", FOR_OUTPUT).await, 10);
    assert_eq!(taken(&other, "a", FOR_OUTPUT).await, 0);
    assert_eq!(taken(&other, "b", FOR_OUTPUT).await, 10);
    tokio::time::sleep(secs(30)).await;
    assert_eq!(taken(&other, "a", ALL).await, 10);
    let wait = quotas.take("a", FOR_OUTPUT).await.unwrap();
    assert!((secs(60)..=secs(65)).contains(&wait), "{wait:?}");
    tokio::time::sleep(wait + secs(1)).await;
    assert_eq!(taken(&quotas, "a", FOR_OUTPUT).await, 10);

    link.set(Fault::Stall);
    assert_eq!(taken(&quotas, "a", ALL).await, 10);
}

#[tokio::test]
#[ignore = "needs Python and openssl; run scripts/test"]
async fn a_webhook_trusts_its_ca_even_if_that_is_the_servers_own_certificate() {
    let (own, old) = (self_signed("-subj /CN=127.0.0.1"), version_1());
    let (signed, to_own) = (Https::start(), Https::start_showing(&own));
    for (server, ca, refusal) in [
        (&signed, &ca_file(), None),
        (&signed, &own, Some("no trusted authority")),
        (&to_own, &own, None),
        (&to_own, &ca_file(), Some("self-signed and not trusted")),
        (&Https::start_showing(&old), &old, Some("X.509 version 1")),
    ] {
        let alert = Alert::webhook("ops", Webhook::new(server.url()).ca(ca));
        match (alert.test().await, refusal) {
            (Ok(()), None) => {}
            (Err(error), Some(cause)) if error.to_string().contains(cause) => {}
            other => panic!("{other:?}"),
        }
    }
}
