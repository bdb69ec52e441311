//! The binary on the stores that are chosen for their locks.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::json;
use tickonce_testkit::{Etcd, Redis, ZooKeeper};

use crate::site::{Node, Site};

const EACH_SECOND: &str = r#"
[jobs.tick]
cron = "* * * * * *"
command = 'echo "$TICKONCE_DUE $TICKONCE_TOKEN" >> ticks'
"#;

fn three_nodes_run_each_firing_once(store: String) {
    let site = Site::new(EACH_SECOND).on(store);
    let nodes = ["a", "b", "c"].map(|name| site.spawn(&mut site.serve(name, &[])));
    let mut nodes = nodes.map(Node::ready);
    // Each leaves in turn, so the last has to run some.
    for node in &mut nodes {
        site.wait_more("ticks", 4);
        node.signal(Signal::TERM);
        assert_eq!(node.wait().code(), Some(0));
    }

    let lines = site.lines("ticks");
    let ticks = lines.iter().map(|line| {
        let (due, token) = line.split_once(' ').unwrap();
        let due = due.parse::<Timestamp>().unwrap();
        (due.as_second(), token.parse::<u64>().unwrap())
    });
    let ticks: Vec<_> = ticks.collect();
    for pair in ticks.windows(2) {
        assert!(pair[0].0 < pair[1].0 && pair[0].1 < pair[1].1, "{lines:#?}");
    }
    // On a busy machine a run can outlast its second. That skip is in a node's log.
    let ran: BTreeSet<_> = ticks.iter().map(|tick| tick.0).collect();
    let missed = (ticks[0].0..ticks[ticks.len() - 1].0).filter(|due| !ran.contains(due));
    let logs = nodes.each_ref().map(Node::log).concat();
    assert!(
        missed.count() <= logs.matches("skipped").count(),
        "{lines:#?}"
    );

    site.write("delay.toml", "[jobs.a]\ndelay = '1s'\ncommand = 'true'");
    for args in [&["serve", "delay.toml"], &["runs", "list"]] {
        let (status, _, stderr) = site.run(args);
        assert!(status == 2 && stderr.contains("locks only"), "{stderr}");
    }
}

#[test]
#[ignore = "needs ZooKeeper; run scripts/test"]
fn three_nodes_on_zookeeper_run_each_firing_once() {
    let server = ZooKeeper::start();
    three_nodes_run_each_firing_once(server.url());
}

#[test]
#[ignore = "needs etcd; run scripts/test"]
fn three_nodes_on_etcd_run_each_firing_once() {
    let server = Etcd::start();
    three_nodes_run_each_firing_once(server.url());
}

#[test]
#[ignore = "needs Redis; run scripts/test"]
fn a_shedlock_key_with_no_expiry_excludes_is_flagged_and_can_be_cleared() {
    const KEY: &str = "job-lock:default:report";
    let server = Redis::start();
    let site = Site::new("").on(server.url());
    server.cli(&["SET", KEY, "ADDED:2025-01-31T02:00:00.000Z@java-host"]);
    let lock = [
        "lock",
        "report",
        "--shedlock",
        "--at-least",
        "10m",
        "--",
        "true",
    ];
    assert_eq!(site.run(&lock).0, 75);

    let foreign = json!([{
        "name": "report", "holder": "java-host",
        "token": null, "expires": null, "time_left_ms": null,
    }]);
    assert_eq!(site.json(&["locks", "list", "--shedlock"]), foreign);
    assert_eq!(site.json(&["locks", "list"]), json!([]));
    let (status, table, warning) = site.run(&["locks", "list", "--shedlock"]);
    assert!(status == 0 && table.contains("no expiry"), "{table}");
    assert!(warning.contains("locks release --shedlock"), "{warning}");

    site.stdout(&["locks", "release", "report", "--shedlock"]);
    site.stdout(&lock);
    assert!(server.cli(&["GET", KEY]).starts_with("ADDED:"));
    let left: i64 = server.cli(&["TTL", KEY]).trim().parse().unwrap();
    assert!((1..=600).contains(&left), "{left}");
}

#[test]
#[ignore = "needs Redis; run scripts/test"]
fn an_acquire_that_fails_after_taking_the_lock_gives_it_back_before_the_exit() {
    let server = Redis::start();
    let site = Site::new("").on(format!("{}?replicas=1", server.url()));
    assert_eq!(
        site.run(&["lock", "x", "--at-least", "1h", "--", "true"]).0,
        1
    );
    assert_eq!(site.json(&["locks", "list"]), json!([]));
}

#[test]
#[ignore = "needs Redis; run scripts/test"]
fn a_stock_redis_gives_locks_and_refuses_jobs_unless_the_url_accepts_the_loss() {
    let server = Redis::start_stock();
    let site = Site::new(EACH_SECOND).on(server.url());
    site.stdout(&["lock", "x", "--", "true"]);
    let add = ["jobs", "add", "a", "--once-after", "1h", "--", "true"];
    for args in [&["serve"][..], &add] {
        let (status, _, stderr) = site.run(args);
        let is_clear = stderr.contains("appendonly no") && stderr.contains("accept_data_loss=true");
        assert!(status == 2 && is_clear, "{args:?}: {status} {stderr}");
    }
    assert_eq!(site.json(&["jobs", "list"]), json!([]));

    let accepting = Site::new(EACH_SECOND).on(server.url() + "?accept_data_loss=true");
    accepting.stdout(&add);
    site.stdout(&["jobs", "remove", "a"]);
    let _node = accepting.node("a", &[]);
    accepting.wait_lines("ticks", 1);
}

#[test]
#[ignore = "needs Redis; run scripts/test"]
fn jobs_that_lost_keys_to_eviction_can_be_removed_and_declared_again() {
    let server = Redis::start();
    let site = Site::new(EACH_SECOND).on(server.url());
    for key in ["states", "specs", "heads", "names"] {
        site.stdout(&["jobs", "add", "a", "--once-after", "1h", "--", "true"]);
        let mut node = site.node("a", &[]);
        site.wait_more("ticks", 1);
        node.signal(Signal::TERM);
        node.wait();
        for kind in ["jobs", "documents"] {
            server.cli(&["DEL", &format!("tickonce:{{default}}:{kind}:{key}")]);
        }
        let (status, _, stderr) = site.run(&["jobs", "list"]);
        assert!(!stderr.contains("upgrade"), "{stderr}");
        assert!(status == 0 || stderr.contains("jobs remove"), "{stderr}");
        // With its head, the job has gone.
        if key != "heads" {
            site.stdout(&["jobs", "remove", "a"]);
        }
    }
    let jobs = site.json(&["jobs", "list"]);
    assert_eq!(jobs.as_array().unwrap().len(), 1, "{jobs}");
}

#[test]
#[ignore = "needs Redis; run scripts/test"]
fn a_redis_that_history_has_filled_is_recovered_by_the_command_in_the_error() {
    let server = Redis::start();
    let jobs = "[jobs.loud]\nevery = '50ms'\ncommand = 'head -c 60000 /dev/urandom | base64 -w 0; echo >> ticks'";
    let site = Site::new(jobs).on(server.url());
    let mut node = site.node("a", &[]);
    site.wait_lines("ticks", 40);
    node.signal(Signal::TERM);
    node.wait();
    let memory = server.cli(&["INFO", "memory"]);
    let used = memory
        .lines()
        .find_map(|line| line.strip_prefix("used_memory:"));
    let limit = used.unwrap().trim().parse::<u64>().unwrap() - 1_000_000;
    server.cli(&["CONFIG", "SET", "maxmemory", &limit.to_string()]);

    let (status, _, stderr) = site.run(&["serve"]);
    assert!(
        status == 1 && stderr.contains("tickonce runs prune"),
        "{stderr}"
    );
    assert_eq!(site.json(&["runs", "prune"]), json!({ "deleted": 0 }));
    let pruned = site.json(&["runs", "prune", "--older-than", "0s"]);
    assert!(pruned["deleted"].as_u64().unwrap() >= 40, "{pruned}");
    let _node = site.node("a", &[]);
    site.wait_more("ticks", 1);
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn verify_ca_trusts_none_of_the_systems_authorities() {
    use tickonce_testkit::{ca_file, wrong_ca_file};
    let server = tickonce_testkit::Postgres::start_tls();
    let site = Site::new("").with("SSL_CERT_FILE", ca_file().display().to_string());
    let status = |root: std::path::PathBuf| {
        let url = format!(
            "{}?sslmode=verify-ca&sslrootcert={}",
            server.url(),
            root.display()
        );
        site.run(&["lock", "a", "--store", &url, "--", "true"]).0
    };
    assert_eq!([status(ca_file()), status(wrong_ca_file())], [0, 1]);
}
