//! Jobs that take a lock.

use rustix::process::Signal;
use serde_json::json;
use tickonce_testkit::wait_until;

use crate::site::{Site, is_alive, wait_dead};

const SLEEPER: &str = r#"
[jobs.a]
once_after = "0s"
lock = { ttl = "6s" }
command = "echo $$ >> pids; exec sleep 100"
"#;

#[test]
fn a_job_is_skipped_while_its_lock_is_taken_on_the_locks_store() {
    let site = Site::new(
        r#"
        [jobs.a]
        every = "200ms"
        lock = "warehouse"
        command = 'echo "${TICKONCE_LOCKS-withheld}" >> ran'
        "#,
    );
    let apart = |args: &[&str]| site.stdout(&[&["--locks", "sqlite:locks.db"], args].concat());
    apart(&["lock", "warehouse", "--at-least", "10m", "--", "true"]);
    let mut serve = site.serve("a", &[]);
    serve.env("TICKONCE_LOCKS", "sqlite:locks.db");
    let _node = site.spawn(&mut serve).ready();
    let busy = Some("lock \"warehouse\" is busy".to_owned());
    let run = wait_until("a run to find the lock busy", || {
        site.runs("a").into_iter().find(|run| run.reason == busy)
    });
    assert_eq!(run.state, "skipped");
    assert!(site.lines("ran").is_empty());
    apart(&["locks", "release", "warehouse"]);
    assert_eq!(site.wait_lines("ran", 1)[0], "withheld");
}

#[test]
fn a_command_is_given_its_locks_token() {
    let site = Site::new(
        r#"
        [jobs.a]
        every = "1h"
        lock = { at_least = "10m" }
        command = 'echo "$TICKONCE_LOCK_TOKEN" >> token'
        "#,
    );
    let _node = site.node("a", &[]);
    let token = site.wait_lines("token", 1).remove(0);
    assert_eq!(site.json(&["locks", "list"])[0]["token"], json!(token));
}

#[test]
fn a_run_that_loses_its_lock_is_ended() {
    let site = Site::new(SLEEPER);
    let _node = site.node("a", &["--lease", "10m"]);
    let pids = site.wait_pids("pids", 1);
    assert_eq!(
        site.run(&["lock", "--store", "sqlite:tickonce.db", "a", "--", "true"])
            .0,
        75
    );
    site.stdout(&["locks", "release", "a"]);
    wait_dead(&pids);
    assert_eq!(site.wait_ended("a").state, "interrupted");
    assert_eq!(site.json(&["locks", "list"]), json!([]));
}

#[test]
fn a_frozen_nodes_command_is_gone_before_its_lock_passes_on() {
    let (site, apart) = (Site::new(SLEEPER), ["--locks", "sqlite:locks.db"]);
    let node = site.node("a", &[&apart[..], &["--lease", "10m"]].concat());
    let command = site.wait_pids("pids", 1)[0];
    node.signal(Signal::STOP);
    site.stdout(&[&apart[..], &["lock", "a", "--wait", "1m", "--", "true"]].concat());
    assert!(!is_alive(command));
    node.signal(Signal::CONT);
    assert_eq!(site.wait_ended("a").state, "interrupted");
}

#[test]
fn serve_refuses_a_lock_that_its_store_cannot_hold() {
    let site = Site::new(&SLEEPER.replace("ttl = \"6s\"", "layout = 'shedlock'"));
    for (locks, reason) in [("memory:", "no ShedLock layout"), ("x:", "store's URL")] {
        let (status, _, stderr) = site.run(&["serve", "--locks", locks]);
        assert!(status == 2 && stderr.contains(reason), "{stderr}");
    }
}
