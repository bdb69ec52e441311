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
