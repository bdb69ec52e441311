//! The example, the log, and the commands that look into a store.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::{Value, json};
use tickonce::{Job, Schedule, Scheduler, Store};

use crate::site::Site;

/// Objects may have more fields, since answers only grow.
#[track_caller]
fn assert_holds(actual: &Value, expected: &Value) {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (field, value) in expected {
                assert_holds(actual.get(field).expect(field), value);
            }
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            for (actual, expected) in actual.iter().zip(expected) {
                assert_holds(actual, expected);
            }
        }
        _ => assert_eq!(actual, expected),
    }
}

#[test]
fn the_example_shows_its_jobs_at_work() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/jobs.toml");
    let site = Site::new("");
    let mut node = site.node("a", &[example, "--listen", "off"]);
    for shown in ["hello from a", "GiB free", "in Tokyo", "succeeded"] {
        node.wait_log(shown, 1);
    }
    node.stop();
    assert!(
        !node.log().contains("failed") && !node.log().contains("ERROR"),
        "{}",
        node.log()
    );
}

#[test]
fn jobs_and_runs_are_shown_as_text_and_as_json() {
    let name = "日报\u{202e}";
    let site = Site::new(&format!(
        r#"
        [jobs."{name}"]
        every = "1h"
        command = 'printf "\033[2Jcleared\n"; exit 3'
        "#
    ));
    let node = site.node("a", &[]);
    let run = site.wait_ended(name);

    let shown = site.json(&["runs", "show", &run.id]);
    let expected = json!({
        "id": run.id, "job": name, "due": run.due, "attempt": 1, "state": "failed", "reason": "exit status 3",
        "node": "a", "token": run.token, "started": run.started, "finished": run.finished,
        "firings": 1, "last_due": run.due, "shard": 0, "shards": 1,
        "why": { "code": "error", "text": "exit status 3" }, "session": null, "queued": shown["queued"].as_str().unwrap(), "result": null, "task": null,
        "fired_by": { "code": "schedule" }, "exit_status": 3, "cancel_note": null,
    });
    assert_holds(&shown, &expected);
    assert_holds(&site.json(&["runs", "list"]), &json!([expected]));
    for (state, runs) in [("failed", json!([expected])), ("timed-out", json!([]))] {
        assert_holds(&site.json(&["runs", "list", "--state", state]), &runs);
    }
    assert_eq!(site.run(&["runs", "list", "--state", "broken"]).0, 2);
    assert_eq!(site.json(&["runs", "show", "--job", name]), shown);
    let mut job = json!({
        "name": name, "state": "scheduled", "schedule": "every hour", "next": run.due + Duration::from_secs(3600),
        "running": 0, "pending": 0, "unattended": false, "last": expected,
        "paused": false, "edited": false, "declared": true, "finished": false,
        "retired": false, "stands_by_for": null,
        "troubles": [{
            "kind": "failed", "since": run.finished, "count": 1, "ended": null,
            "cause": "exit status 3", "run": expected, "undone": [],
        }],
    });
    assert_holds(&site.json(&["jobs", "list"]), &json!([job]));
    let command = r#"printf "\033[2Jcleared\n"; exit 3"#;
    job["keys"] = json!({ "every": "1h", "command": command });
    job["declared_keys"] = job["keys"].clone();
    job["edited_keys"] = json!([]);
    job["overridden_keys"] = json!([]);
    assert_holds(&site.json(&["jobs", "show", name]), &job);
    assert_eq!(
        site.stdout(&["runs", "logs", "--job", name]),
        "\x1b[2Jcleared\n"
    );
    assert_eq!(
        site.json(&["runs", "logs", &run.id])["output"],
        "\x1b[2Jcleared\n"
    );

    for args in [
        &["jobs", "list"][..],
        &["jobs", "show", name],
        &["runs", "list"],
        &["runs", "show", &run.id],
    ] {
        let text = site.stdout(args);
        assert!(
            text.contains("日报\\u{202e}") && text.contains("failed"),
            "{text}"
        );
    }
    node.wait_log("exit status 3", 1);
    assert!(node.log().contains("\\u{1b}[2Jcleared") && !node.log().contains(['\x1b', '\u{202e}']));
    for args in [
        &["jobs", "show", "other"][..],
        &["runs", "logs", "--job", "other"],
        &["runs", "show", "1-1"],
    ] {
        assert_eq!(site.run(args).0, 1);
    }
}

#[test]
fn common_options_go_before_or_after_the_command() {
    let site = Site::new("[jobs.a]\nevery = '1h'\ncommand = 'true'");
    let common = ["--store", "sqlite:shop.db", "--namespace", "shop", "--json"];
    let _node = site.node("a", &common);
    for at in 0..3 {
        let words = ["jobs", "list"];
        let listed = site.stdout(&[&words[..at], &common, &words[at..]].concat());
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&listed).unwrap()[0]["name"],
            "a"
        );
    }
    assert_eq!(
        site.json(&["jobs", "list", "--store", "sqlite:shop.db"]),
        json!([])
    );
}

#[tokio::test]
async fn lists_go_past_one_page() {
    const JOBS: usize = 1100;
    let site = Site::new("");
    let store = Store::connect(format!("sqlite:{}", site.path("tickonce.db").display()))
        .await
        .unwrap();
    let (ran, mut count) = tokio::sync::mpsc::unbounded_channel();
    let mut builder = Scheduler::builder(store).handler("count", move |_| {
        ran.send(()).unwrap();
        async { Ok(()) }
    });
    for n in 0..JOBS {
        builder = builder.declare(
            Job::new(format!("j{n}"), Schedule::once_after(Duration::ZERO)).handler("count"),
        );
    }
    let scheduler = builder.start().await.unwrap();
    for _ in 0..JOBS {
        count.recv().await.unwrap();
    }
    scheduler.shutdown().await.unwrap();

    let distinct = |args: &[&str], key: &str| {
        let list = site.json(args);
        let list = list.as_array().unwrap();
        assert_eq!(
            list.iter()
                .map(|item| &item[key])
                .collect::<HashSet<_>>()
                .len(),
            list.len()
        );
        list.len()
    };
    assert_eq!(distinct(&["jobs", "list", "--limit", "5000"], "name"), JOBS);
    let first = site.json(&["jobs", "list"]);
    assert_eq!(first.as_array().unwrap().len(), 1000);
    let last = first[999]["name"].as_str().unwrap();
    assert!(
        site.run(&["jobs", "list"])
            .2
            .contains(&format!("--after {last:?}"))
    );
    assert_eq!(distinct(&["jobs", "list", "--after", last], "name"), 100);
    assert_eq!(
        site.run(&["jobs", "list", "--after", last, "--limit", "100"])
            .2,
        ""
    );
    assert_eq!(distinct(&["runs", "list"], "id"), 100);
    assert_eq!(distinct(&["runs", "list", "--limit", "1050"], "id"), 1050);
    assert_eq!(distinct(&["runs", "list", "--limit", "5000"], "id"), JOBS);
}

#[test]
fn a_missing_sqlite_file_or_directory_is_named_in_full_with_the_fix() {
    let site = Site::new("");
    let here = site.path("").canonicalize().unwrap();
    let elsewhere = "run this where serve runs, or give --store";
    for (args, what, name, fix) in [
        (&["jobs", "list"][..], "file", "tickonce.db", elsewhere),
        (
            &["runs", "list", "--store", "sqlite:data/a.db"],
            "directory",
            "data",
            elsewhere,
        ),
        (
            &["serve", "--store", "sqlite:data/a.db"],
            "directory",
            "data",
            "create it, or give --store",
        ),
    ] {
        let (status, _, stderr) = site.run(args);
        let message = format!("there is no {what} {}; {fix}", here.join(name).display());
        assert!(status == 1 && stderr.contains(&message), "{stderr}");
    }
}

#[test]
fn listing_the_runs_of_an_unknown_job_fails() {
    let site = Site::new("[jobs.hello]\nonce_after = '1h'\ncommand = 'true'");
    site.node("a", &[]).stop();
    assert_eq!(site.json(&["runs", "list", "--job", "hello"]), json!([]));
    let (status, stdout, stderr) = site.run(&["runs", "list", "--job", "helo"]);
    assert_eq!((status, stdout.as_str()), (1, ""));
    assert!(stderr.contains("there is no job \"helo\""), "{stderr}");
}

#[test]
fn a_name_in_the_place_of_a_run_id_gets_a_suggestion() {
    let site = Site::new("[jobs.add-feed]\nonce_after = '1h'\ncommand = 'true'");
    site.node("a", &[]).stop();
    for (name, expected) in [("hello", 2), ("add-feed", 1)] {
        let (status, _, stderr) = site.run(&["runs", "logs", name]);
        assert!(
            status == expected && stderr.contains(&format!("--job {name}")),
            "{stderr}"
        );
    }
}
