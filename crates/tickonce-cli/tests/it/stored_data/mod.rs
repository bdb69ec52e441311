//! What each format's first version stored still opens whole, and what a newer one stored is left alone.

mod documents;
mod migration;
mod servers;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tickonce_testkit::{Flavor, wait_until};

use crate::alerts::Hook;
use crate::dashboard;
use crate::site::Site;
use servers::Server;

const FORMATS: [&str; 1] = ["format-1"];
/// So that nothing in a fixture is ever old enough to be pruned.
const KEEP_ALL: [&str; 2] = ["--retention", "36000d"];
const ONE_SHOT: &str = "[jobs.old]\nat = '2020-01-01T00:00:00Z'\ncommand = 'echo old >> ran'\n";

fn folder(format: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/data")
        .join(format)
}

fn site(format: &str, server: &Server, hook: &Hook) -> Site {
    let jobs = fs::read_to_string(folder(format).join("jobs.toml")).unwrap();
    Site::new(&jobs)
        .on(server.url.clone())
        .with("HOOK", &hook.url)
        .with("XXL_JOB_TOKEN", documents::EXECUTORS_TOKEN)
}

/// All that the binary shows of a store.
fn views(site: &Site) -> Value {
    let runs = site.json(&["runs", "list"]);
    let output = |run: &Value| {
        let mut logs = site.command(&["runs", "logs", run["id"].as_str().unwrap()]);
        logs.output().unwrap().stdout.escape_ascii().to_string()
    };
    let lock = |lock: &Value| json!([lock["name"], lock["token"]]);
    let locks = site.json(&["locks", "list"]);
    json!({
        "jobs": site.json(&["jobs", "list"]),
        "settings": site.json(&["export"]),
        "outputs": Vec::from_iter(runs.as_array().unwrap().iter().map(output)),
        "runs": runs,
        "locks": Vec::from_iter(locks.as_array().unwrap().iter().map(lock)),
        "alerts": site.json(&["alerts", "list"]),
        "users": site.json(&["users", "list"]),
        "tokens": site.json(&["tokens", "list"]),
    })
}

/// A later version may show more than the first did, and never less.
#[track_caller]
fn assert_holds(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(then)) => {
            for (key, then) in then {
                assert_holds(&now[key], then, &format!("{place}/{key}"));
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            for (n, then) in then.iter().enumerate() {
                assert_holds(&now[n], then, &format!("{place}/{n}"));
            }
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

fn fill(format: &str, server: &Server) -> Value {
    let site = &site(format, server, &Hook::start(String::new()));
    let mut node = dashboard::Server::start(site, "a", &KEEP_ALL);
    site.stdout(&["emit", "order", r#"{"country": "DE"}"#]);
    for job in [
        "日报 'done'",
        "failed",
        "retrying",
        "dependent",
        "subscriber",
    ] {
        site.wait_ended(job);
    }
    let filled = documents::fill(site, &node);
    site.stdout(&["jobs", "pause", "edited"]);
    site.stdout(&[
        "jobs",
        "add",
        "added",
        "--once-after",
        "18000d",
        "--",
        "true",
    ]);
    node.node.stop();
    site.stdout(&["lock", "kept", "--at-least", "18000d", "--", "true"]);
    documents::preserve(&server.url);
    json!({ "views": views(site), "documents": filled })
}

fn write_if_asked(format: &str, start: impl Fn() -> Server, fill: impl Fn(&Server) -> Value) {
    if std::env::var("TICKONCE_WRITE_FORMAT").is_ok_and(|asked| asked == format) {
        let server = start();
        let (shown, file) = (fill(&server), folder(format).join(server.name));
        let lines = server
            .dump()
            .into_iter()
            .map(|command| format!("{}\n", json!(command)));
        fs::write(file.with_extension("jsonl"), String::from_iter(lines)).unwrap();
        if !shown.is_null() {
            fs::write(file.with_extension("json"), format!("{shown}\n")).unwrap();
        }
    }
}

/// The commands that make a fixture. On SQL, the first makes the tables as they were then.
fn fixture(format: &str, server: &Server) -> servers::Commands {
    let file = folder(format).join(server.name).with_extension("jsonl");
    let lines = fs::read_to_string(file).unwrap();
    lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn load(format: &str, server: &Server) {
    server.run_all(fixture(format, server));
}

/// What the version that wrote the fixture showed of it.
fn shown(format: &str, server: &Server) -> Value {
    let file = folder(format).join(server.name).with_extension("json");
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

fn assert_newer_is_refused_and_left_alone(site: &Site, server: &Server) {
    server.run(server.make_newer);
    let before = server.dump();
    for command in [
        &["serve"][..],
        &["lock", "a", "--", "true"],
        &["locks", "list"],
    ] {
        let (status, _, stderr) = site.run(command);
        let is_clear = stderr.contains("version 99") && stderr.contains("upgrade");
        assert!(status == 1 && is_clear, "{command:?}: {status} {stderr}");
    }
    assert_eq!(server.dump(), before);
}

fn jobs_open_whole(start: impl Fn() -> Server) {
    for format in FORMATS {
        write_if_asked(format, &start, |server| fill(format, server));
        let server = start();
        load(format, &server);
        let hook = Hook::start(String::new());
        let site = site(format, &server, &hook);
        let shown = shown(format, &server);
        assert_holds(&views(&site), &shown["views"], "");

        // A node takes up where the old one left off: nothing fires again, and all still can.
        let mut node = dashboard::Server::start(&site, "a", &KEEP_ALL);
        documents::assert_in_use(&site, &node, &hook, &shown["documents"]);
        site.stdout(&["emit", "order", r#"{"country": 7}"#]);
        assert_eq!(site.wait_lines("events", 1), [r#"{"country":7}"#]);
        site.stdout(&["jobs", "run", "sharded"]);
        site.wait_lines("ran", 1);
        assert_eq!(site.run(&["lock", "kept", "--", "true"]).0, 75);
        node.node.stop();
        assert_eq!(site.lines("ran"), ["dependent"]);
        assert_holds(
            &site.json(&["export"]),
            &shown["views"]["settings"],
            "settings",
        );

        assert_newer_is_refused_and_left_alone(&site, &server);
    }
}

/// All that lasts on a store that holds locks only is each job's last due time.
fn marks_are_honoured(start: impl Fn() -> Server) {
    let serve = |server: &Server, jobs: &str| {
        let site = Site::new(jobs).on(server.url.clone());
        let mut node = site.node("a", &[]);
        wait_until("a run", || node.log().contains("succeeded").then_some(()));
        node.stop();
        site
    };
    for format in FORMATS {
        write_if_asked(format, &start, |server| {
            serve(server, ONE_SHOT);
            Value::Null
        });
        let server = start();
        load(format, &server);
        let site = serve(
            &server,
            &(ONE_SHOT.to_owned() + &ONE_SHOT.replace("old", "new")),
        );
        assert_eq!(site.lines("ran"), ["new"]);
        assert_newer_is_refused_and_left_alone(&site, &server);
    }
}

#[test]
fn on_sqlite() {
    jobs_open_whole(Server::sqlite);
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn on_postgres() {
    jobs_open_whole(Server::postgres);
}

#[test]
#[ignore = "needs MariaDB and MySQL; run scripts/test"]
fn on_mysql() {
    for flavor in [Flavor::MariaDb, Flavor::MySql] {
        jobs_open_whole(|| Server::mysql(flavor));
    }
}

#[test]
#[ignore = "needs Redis; run scripts/test"]
fn on_redis() {
    jobs_open_whole(Server::redis);
}

#[test]
#[ignore = "needs ZooKeeper; run scripts/test"]
fn on_zookeeper() {
    marks_are_honoured(Server::zookeeper);
}

#[test]
#[ignore = "needs etcd; run scripts/test"]
fn on_etcd() {
    marks_are_honoured(Server::etcd);
}
