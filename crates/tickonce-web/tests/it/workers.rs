//! The protocol of workers, call by call, and what their role allows.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tickonce::{Job, Locks, RunState, Schedule};
use tickonce_web::Role;
use tokio::time::{sleep, timeout};

use crate::site::{Answer, Caller, Site, node};

struct Worker {
    caller: Caller,
    /// What it opens a session with.
    about: Value,
    after: u64,
}

impl Worker {
    fn new(caller: &Caller, name: &str, mut about: Value) -> Self {
        let own = json!({ "id": format!("{name:0>16}"), "name": name, "session": 1, "first": true, "capacity": 4 });
        about
            .as_object_mut()
            .unwrap()
            .extend(own.as_object().unwrap().clone());
        Self {
            caller: caller.clone(),
            about,
            after: 0,
        }
    }

    async fn open(&self) -> Answer {
        self.caller.post("workers", self.about.clone()).await
    }

    async fn start(caller: &Caller, name: &str, about: Value) -> Self {
        let worker = Self::new(caller, name, about);
        worker.open().await.ok();
        worker
    }

    async fn move_to(&mut self, caller: &Caller, runs: &[&Value]) {
        (self.caller, self.after) = (caller.clone(), 0);
        self.about["session"] = (self.about["session"].as_u64().unwrap() + 1).into();
        self.about["first"] = false.into();
        self.about["runs"] = runs
            .iter()
            .map(|run| json!({ "ticket": run["ticket"] }))
            .collect();
        self.open().await.ok();
    }

    async fn call(&self, route: &str, mut body: Value) -> Answer {
        body["session"] = self.about["session"].clone();
        self.caller
            .post(
                &format!("workers/{}/{route}", self.about["id"].as_str().unwrap()),
                body,
            )
            .await
    }

    /// The runs that come within that many seconds. It sends heartbeats meanwhile, and stops at the first runs.
    async fn wait(&mut self, seconds: u64) -> Vec<Value> {
        for _ in 0..seconds {
            self.call("heartbeat", json!({})).await.ok();
            while let Ok(answer) = timeout(
                Duration::from_secs(1),
                self.call("wait", json!({ "after": self.after })),
            )
            .await
            {
                let answer = answer.ok();
                self.after = answer["after"].as_u64().unwrap();
                if answer["runs"] != json!([]) {
                    return answer["runs"].as_array().unwrap().clone();
                }
            }
        }
        Vec::new()
    }

    async fn report(&self, run: &Value, mut report: Value) -> Value {
        report["id"] = run["id"].clone();
        self.call("heartbeat", json!({ "runs": [report] }))
            .await
            .ok()["runs"][0]
            .clone()
    }

    async fn end(&self, run: &Value, outcome: Value) {
        while self.report(run, json!({ "outcome": outcome })).await["done"] == false {
            sleep(Duration::from_millis(10)).await;
        }
    }
}

async fn state(site: &Site, run: &Value) -> RunState {
    site.client
        .run(run["run"].as_str().unwrap().parse().unwrap())
        .await
        .unwrap()
        .unwrap()
        .state()
}

fn output(at: usize, text: &str) -> Value {
    json!({ "output_at": at, "output": BASE64_STANDARD.encode(text) })
}

#[tokio::test(start_paused = true)]
async fn a_run_moves_to_another_node_with_its_locks_and_its_output() {
    let site = Site::new();
    let (a, b) = (
        site.caller(Role::Worker).await,
        Site::on(&site.store, false).caller(Role::Worker).await,
    );
    let job =
        json!({ "once_after": "1s", "lock": { "name": "shared", "ttl": "10s" }, "lane": "one" });
    let about =
        json!({ "jobs": { "job": job }, "lanes": { "one": { "limit": 1, "scope": "cluster" } } });
    let mut worker = Worker::start(&a, "w", about).await;
    let run = worker.wait(5).await.remove(0);
    assert_eq!(
        (&run["handler"], &run["stop_reason"]),
        (&json!("job"), &json!("lock_lost"))
    );
    worker.report(&run, output(0, "one\n")).await;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(
        worker.report(&run, output(4, "two\n")).await["output_stored"],
        4
    );

    assert_eq!(
        Worker::new(&b, "w", json!({}))
            .call("heartbeat", json!({}))
            .await
            .status,
        421
    );
    worker.move_to(&b, &[&run]).await;
    assert_eq!(worker.wait(100).await, [Value::Null; 0]);
    assert_eq!(
        Worker::new(&a, "w", json!({}))
            .call("heartbeat", json!({}))
            .await
            .status,
        410
    );
    let lock = Locks::new(site.store.clone()).lock("shared");
    assert!(lock.try_acquire().await.unwrap().is_none());
    assert!(
        worker.report(&run, output(4, "two\nthree\n")).await["stop_in_ms"].as_u64() > Some(4000)
    );
    worker.end(&run, json!({ "state": "succeeded" })).await;

    assert_eq!(state(&site, &run).await, RunState::Succeeded);
    assert_eq!(
        site.admin
            .get(&format!("runs/{}/output", run["run"].as_str().unwrap()))
            .await
            .text,
        "one\ntwo\nthree\n"
    );
    assert!(lock.try_acquire().await.unwrap().is_some());
    assert_eq!(
        (
            site.client.nodes().await.unwrap().len(),
            site.client.node_troubles().await.unwrap()
        ),
        (1, Vec::new())
    );
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_answer_was_lost_comes_again_and_is_the_same_attempt() {
    let site = Site::new();
    let caller = site.caller(Role::Worker).await;
    let mut worker = Worker::start(
        &caller,
        "w",
        json!({ "jobs": { "job": { "once_after": "1s" } } }),
    )
    .await;
    let lost = worker.wait(5).await.remove(0);
    worker.after = 0;
    assert_eq!(worker.wait(1).await[0]["id"], lost["id"]);

    worker.move_to(&caller, &[]).await;
    let again = worker.wait(2).await.remove(0);
    assert!(again["run"] == lost["run"] && again["id"] != lost["id"] && again["attempt"] == 1);
    assert_eq!(
        worker
            .report(&lost, json!({ "outcome": { "state": "failed" } }))
            .await["done"],
        true
    );
    worker.end(&again, json!({ "state": "succeeded" })).await;
    assert_eq!(state(&site, &again).await, RunState::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn a_silent_workers_run_is_lost_after_its_lease_and_its_late_outcome_still_counts() {
    let site = Site::new();
    let (caller, about) = (
        site.caller(Role::Worker).await,
        json!({ "jobs": { "job": { "once_after": "1s", "carry_on": true } } }),
    );
    let mut silent = Worker::start(&caller, "silent", about.clone()).await;
    let run = silent.wait(5).await.remove(0);
    let mut other = Worker::start(&caller, "other", about).await;
    other.wait(55).await;
    assert_eq!(state(&site, &run).await, RunState::Running);
    other.wait(15).await;
    assert_eq!(state(&site, &run).await, RunState::Lost);
    assert_eq!(
        site.client.node_troubles().await.unwrap()[0].node(),
        "silent"
    );

    silent.move_to(&caller, &[&run]).await;
    silent.end(&run, json!({ "state": "succeeded" })).await;
    assert_eq!(state(&site, &run).await, RunState::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn a_lost_task_whose_failure_comes_late_is_retried_with_its_payload() {
    let site = Site::new();
    let policy =
        json!({ "carry_on": true, "retry": { "attempts": 2, "backoff": "1s", "lost": false } });
    let (caller, about) = (
        site.caller(Role::Worker).await,
        json!({ "handlers": { "remind": policy } }),
    );
    let mut silent = Worker::start(&caller, "silent", about.clone()).await;
    let task = json!({ "handler": "remind", "payload": { "user": 7 } });
    caller.post("tasks", task).await.ok();
    let run = silent.wait(5).await.remove(0);
    Worker::start(&caller, "other", json!({}))
        .await
        .wait(70)
        .await;
    assert_eq!(state(&site, &run).await, RunState::Lost);

    silent.move_to(&caller, &[&run]).await;
    silent
        .end(&run, json!({ "state": "failed", "error": "no" }))
        .await;
    let retry = silent.wait(5).await.remove(0);
    assert_eq!(retry["payload"], json!({ "user": 7 }));
}

#[tokio::test(start_paused = true)]
async fn a_lost_trigger_still_succeeds_after_its_history_has_gone() {
    let site = Site::new();
    let caller = site.caller(Role::Worker).await;
    let job = json!({ "on_demand": true, "carry_on": true, "retention": "1s" });
    let about = json!({ "jobs": { "job": job } });
    let mut silent = Worker::start(&caller, "silent", about.clone()).await;
    silent.wait(1).await;
    site.client.trigger("job").await.unwrap();
    let run = silent.wait(5).await.remove(0);
    Worker::start(&caller, "other", about).await.wait(600).await;
    let id = run["run"].as_str().unwrap().parse().unwrap();
    assert!(site.client.run(id).await.unwrap().is_none());

    silent.move_to(&caller, &[&run]).await;
    silent.end(&run, json!({ "state": "succeeded" })).await;
    assert_eq!(state(&site, &run).await, RunState::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_moves_is_not_handed_over_for_an_edit_that_came_after_its_start() {
    let site = Site::new();
    let caller = site.caller(Role::Worker).await;
    let about = json!({ "jobs": { "job": { "once_after": "1s" } } });
    let mut worker = Worker::start(&caller, "w", about).await;
    let run = worker.wait(5).await.remove(0);
    let edit = site.client.edit("job", |job| Ok(job.hand_over(true)));
    edit.await.unwrap();

    worker.move_to(&caller, &[&run]).await;
    let outcome = json!({ "state": "succeeded", "stopped": "shutdown", "listening": true });
    worker.end(&run, outcome).await;
    assert_eq!(state(&site, &run).await, RunState::Interrupted);
}

#[tokio::test(start_paused = true)]
async fn a_run_is_judged_by_what_its_code_was_told() {
    let site = Site::new();
    let about = json!({ "jobs": { "job": { "on_demand": true, "timeout": "3s" } } });
    let mut worker = Worker::start(&site.caller(Role::Worker).await, "w", about).await;
    for (outcome, expected) in [
        (
            json!({ "state": "succeeded", "ended_ms_ago": 3000 }),
            RunState::Succeeded,
        ),
        (
            json!({ "state": "succeeded", "stopped": "timeout" }),
            RunState::TimedOut,
        ),
        (
            json!({ "state": "succeeded", "stopped": "shutdown", "listening": false }),
            RunState::Succeeded,
        ),
        (
            json!({ "state": "succeeded", "stopped": "shutdown", "listening": true }),
            RunState::Interrupted,
        ),
        (
            json!({ "state": "succeeded", "result": "x".repeat(9000) }),
            RunState::Failed,
        ),
    ] {
        worker.caller.ask("jobs/job/run").await.ok();
        let run = worker.wait(2).await.remove(0);
        assert_eq!(run["stop_reason"], "timeout");
        worker.wait(4).await;
        assert_eq!(worker.report(&run, json!({})).await["stop_in_ms"], 0);
        worker.end(&run, outcome).await;
        assert_eq!(state(&site, &run).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_workers_token_reaches_only_its_own_handlers_and_jobs() {
    let site = Site::on(&tickonce::Store::memory(), true);
    let _node = node(&site.store, json!({ "dump": { "every": "1d", "command": "true" }, "letter": { "every": "1d", "handler": "mail" } })).await;
    let token = async |name| {
        site.access
            .add_token(name, Role::Worker, None)
            .await
            .unwrap()
    };
    let ((ours, secret), theirs) = (
        token("ours").await,
        site.stranger.bearing(&token("theirs").await.1),
    );
    let (caller, daily) = (site.stranger.bearing(&secret), json!({ "every": "1d" }));
    let about = json!({ "jobs": { "report": daily }, "handlers": { "remind": {} } });
    Worker::start(&caller, "w", about.clone()).await;

    for about in [
        json!({ "jobs": { "dump": daily } }),
        json!({ "jobs": { "letter": daily } }),
        json!({ "jobs": { "report": { "every": "1d", "handler": "own" } } }),
        json!({ "jobs": { "new": { "every": "1d", "renamed_from": "report" } } }),
        json!({ "jobs": { "new": { "every": "1d", "command": "id" } } }),
        json!({ "jobs": { "new": { "every": "1d", "handler": "remind" } } }),
        json!({ "handlers": { "mail": {} } }),
        json!({ "handlers": { "remind": {} } }),
    ] {
        assert_eq!(
            Worker::new(&theirs, "x", about.clone()).open().await.status,
            403,
            "{about}"
        );
    }
    assert_eq!(
        Worker::new(&theirs, "w", json!({}))
            .call("heartbeat", json!({}))
            .await
            .status,
        421
    );
    for (method, path, body, for_owner) in [
        ("POST", "tasks", json!({ "handler": "remind" }), 200),
        ("POST", "tasks", json!({ "job": "report" }), 200),
        (
            "POST",
            "handlers/remind/discard",
            json!({ "key": "a" }),
            200,
        ),
        ("POST", "jobs/report/run", json!({}), 200),
        (
            "POST",
            "jobs",
            json!({ "name": "added", "every": "1d", "handler": "remind" }),
            201,
        ),
        (
            "PUT",
            "jobs/added",
            json!({ "every": "2d", "handler": "remind" }),
            200,
        ),
        (
            "PUT",
            "jobs/added",
            json!({ "every": "2d", "command": "id" }),
            403,
        ),
        ("DELETE", "jobs/added", json!({}), 204),
        ("POST", "tasks", json!({ "handler": "mail" }), 403),
        ("POST", "tasks", json!({ "job": "dump" }), 403),
        ("POST", "jobs/dump/run", json!({}), 403),
        (
            "PUT",
            "jobs/letter",
            json!({ "every": "1d", "handler": "remind" }),
            403,
        ),
        (
            "POST",
            "jobs",
            json!({ "name": "heir", "every": "1d", "handler": "remind", "renamed_from": "letter" }),
            403,
        ),
        ("DELETE", "jobs/letter", json!({}), 403),
    ] {
        let status =
            async |caller: &Caller| caller.send(method, path, body.to_string()).await.status;
        assert_eq!(
            (status(&theirs).await, status(&caller).await),
            (403, for_owner),
            "{method} {path} {body}"
        );
    }
    let page = site.stranger.with("x-tickonce", "1");
    assert_eq!(
        page.post("session", json!({ "token": secret }))
            .await
            .status,
        403
    );
    assert!(
        site.access
            .add_user("ada", "a long passphrase", Role::Worker)
            .await
            .is_err()
    );

    site.access.remove_token(ours.id()).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(caller.ask("locks/a").await.status, 401);
    Worker::start(&theirs, "heir", about).await;
}

#[tokio::test(start_paused = true)]
async fn a_worker_neither_runs_nor_replaces_a_job_that_has_become_anothers() {
    let site = Site::new();
    let caller = site.caller(Role::Worker).await;
    let mut worker = Worker::new(
        &caller,
        "w",
        json!({ "jobs": { "job": { "every": "1s" } } }),
    );
    node(
        &site.store,
        json!({ "job": { "every": "1s", "command": "true" } }),
    )
    .await
    .shutdown()
    .await
    .unwrap();
    worker.move_to(&caller, &[]).await;
    assert!(worker.wait(10).await.is_empty());
    assert_eq!(
        site.client
            .job("job")
            .await
            .unwrap()
            .unwrap()
            .job()
            .handler_name(),
        Some("command")
    );
}

#[tokio::test(start_paused = true)]
async fn waiting_workers_leave_the_dashboard_its_queue() {
    let site = Site::new();
    let (caller, mut workers) = (site.caller(Role::Worker).await, Vec::new());
    for number in 0..10 {
        workers.push(Worker::start(&caller, &format!("w{number}"), json!({})).await);
    }
    caller.ask("locks/busy").await.ok();
    let waits = join_all(
        workers
            .iter()
            .cycle()
            .take(200)
            .map(|worker| worker.call("wait", json!({}))),
    );
    let locks = join_all((0..200).map(|_| caller.post("locks/busy", json!({ "wait": "20s" }))));
    let look = async {
        sleep(Duration::from_secs(1)).await;
        site.admin.get("nodes").await.ok()
    };
    tokio::select! {
        _ = futures_util::future::join(waits, locks) => panic!("nothing has waited"),
        nodes = timeout(Duration::from_millis(1100), look) => assert_eq!(nodes.unwrap()["items"][9]["worker"], true),
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_does_not_bring_a_worker_the_jobs_that_a_node_has_declared_with_it() {
    let site = Site::new();
    let declared = json!({ "letter": { "every": "1d", "handler": "mail" } });
    node(&site.store, declared).await.shutdown().await.unwrap();
    let caller = site.caller(Role::Worker).await;
    Worker::start(&caller, "w", json!({ "handlers": { "mail": {} } })).await;

    let about = json!({ "jobs": { "letter": { "every": "1s", "handler": "mail" } } });
    assert_eq!(Worker::new(&caller, "x", about).open().await.status, 403);
    assert_eq!(caller.post("jobs/letter/run", json!({})).await.status, 403);
}

#[tokio::test(start_paused = true)]
async fn a_handler_of_an_operators_token_is_not_free() {
    let site = Site::new();
    let caller = async |name, role| {
        site.stranger
            .bearing(&site.access.add_token(name, role, None).await.unwrap().1)
    };
    let about = json!({ "handlers": { "remind": {} } });
    Worker::start(&caller("one", Role::Operator).await, "w", about.clone()).await;
    let other = Worker::new(&caller("other", Role::Worker).await, "x", about);
    assert_eq!(other.open().await.status, 403);
}

#[tokio::test(start_paused = true)]
async fn a_worker_moves_though_a_parent_has_gone() {
    let site = Site::new();
    let caller = site.caller(Role::Worker).await;
    let parent = Job::new("parent", Schedule::on_demand()).handler("other");
    site.client.put(parent).await.unwrap();
    let about = json!({ "jobs": { "child": { "after": "parent" }, "tick": { "every": "1s" } } });
    let mut worker = Worker::start(&caller, "w", about).await;
    site.client.force_remove("parent").await.unwrap();
    worker.move_to(&caller, &[]).await;
    assert_eq!(worker.wait(5).await[0]["job"], "tick");
}

#[tokio::test(start_paused = true)]
async fn a_workers_share_of_a_firing_follows_it_to_its_next_session() {
    let site = Site::new();
    let caller = site.caller(Role::Worker).await;
    let about = json!({ "jobs": { "each": { "on_demand": true, "every_node": true } } });
    let mut worker = Worker::start(&caller, "w", about).await;
    site.client.trigger("each").await.unwrap();
    let lost = worker.wait(5).await.remove(0);
    worker.move_to(&caller, &[]).await;
    assert_eq!(worker.wait(10).await[0]["run"], lost["run"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_brought_along_twice_still_ends() {
    let site = Site::new();
    let caller = site.caller(Role::Worker).await;
    let mut worker = Worker::start(
        &caller,
        "w",
        json!({ "jobs": { "job": { "on_demand": true } } }),
    )
    .await;
    site.client.trigger("job").await.unwrap();
    let run = worker.wait(5).await.remove(0);
    worker.move_to(&caller, &[&run, &run]).await;
    worker.end(&run, json!({ "state": "succeeded" })).await;
    assert_eq!(state(&site, &run).await, RunState::Succeeded);
}
