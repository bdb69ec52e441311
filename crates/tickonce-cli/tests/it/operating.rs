//! Waiting for runs, holding them back, and working through a node's API.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;
use tickonce_testkit::wait_until;

use crate::control::{assert_refused, words};
use crate::site::{Node, Site};

const JOBS: &str = r#"
[defaults]
on = "a"

[jobs.db-flaky]
on_demand = true
retry = { attempts = 2, backoff = "10ms" }
command = 'echo "attempt $TICKONCE_ATTEMPT $TICKONCE_PAYLOAD"; test -e mended || exit 7'

[jobs.db-long]
on_demand = true
command = 'seq 200000; echo ERROR in the middle; seq 200000'

[jobs."gated / 门"]
on_demand = true
command = 'echo begun; until test -e open; do sleep 0.05; done; seq 50000; exit 3'
"#;
const GATED: &str = "gated / 门";

/// With a folder that has no store, and a token for the node's API.
fn through_api(site: &Site, role: &str) -> (Node, Site) {
    let node = site.node("a", &["--listen", "127.0.0.1:0"]);
    let token = site.stdout(&["tokens", "add", "ci", "--role", role]);
    let remote = Site::new("")
        .with("TICKONCE_API_URL", node.url())
        .with("TICKONCE_API_TOKEN", token);
    (node, remote)
}

#[test]
fn a_run_that_is_waited_for_prints_each_attempt_and_exits_with_its_outcome() {
    let site = Site::new(JOBS);
    let (_node, remote) = through_api(&site, "operator");
    for caller in [&site, &remote] {
        let (status, stdout, stderr) = caller.run(&words("jobs run db-flaky --wait --payload 5"));
        assert_eq!(
            (status, &*stdout),
            (7, "attempt 1 5\nattempt 2 5\n"),
            "{stderr}"
        );
    }
    let failed = remote.json(&words("runs show --job db-flaky"));
    assert_eq!(
        [
            &failed["exit_status"],
            &failed["payload"],
            &failed["fired_by"]["code"]
        ],
        [&json!(7), &json!(5), &json!("trigger")]
    );
    site.write("mended", "");
    assert_eq!(
        remote.stdout(&["runs", "retry", failed["id"].as_str().unwrap(), "--wait"]),
        "attempt 1 5\n"
    );

    let output = remote.stdout(&words("jobs run db-long --wait"));
    assert_eq!(output.lines().count(), 400_001);
    for how in ["", " --follow"] {
        assert!(remote.stdout(&words(&format!("runs logs --job db-long{how}"))) == output);
    }
    assert_eq!(
        remote.stdout(&words("runs logs --job db-long --search error")),
        "200001:ERROR in the middle\n"
    );
    assert_eq!(
        remote
            .json(&words(
                "runs list --search FLAKY --state failed --node a --since 1h"
            ))
            .as_array()
            .unwrap()
            .len(),
        4
    );
    assert!(!remote.path("tickonce.db").exists());
}

#[test]
fn output_comes_while_the_run_goes_on_and_a_closed_pipe_does_not_hide_its_failure() {
    let site = Site::new(JOBS);
    let _node = site.node("a", &[]);
    let mut waiter = site
        .command(&["jobs", "run", GATED, "--wait"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    assert_eq!(
        BufReader::new(waiter.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap(),
        "begun"
    );
    site.write("open", "");
    assert_eq!(waiter.wait().unwrap().code(), Some(3));
}

#[test]
fn a_drain_and_a_maintenance_can_be_waited_for_and_say_who_and_why() {
    let site = Site::new(JOBS);
    let (_node, remote) = through_api(&site, "operator");
    remote.stdout(&["jobs", "run", GATED]);
    site.wait_run(GATED, "running");
    let mut waiters = [
        "nodes drain a --wait --reason kernel",
        "maintenance start --wait --for 1h --reason disks",
    ]
    .map(|line| remote.spawn(&mut remote.command(&words(line))));
    waiters
        .iter()
        .for_each(|waiter| waiter.wait_log("Waiting for run", 1));
    site.write("open", "");
    waiters
        .iter_mut()
        .for_each(|waiter| assert!(waiter.wait().success()));
    assert!(site.stdout(&["maintenance"]).contains(": disks"));
    assert_eq!(site.json(&["nodes"])[0]["drain"]["reason"], "kernel");

    site.stdout(&words("nodes resume a"));
    let (_, id, warning) = site.run(&words("jobs run db-long"));
    assert!(warning.contains("until the maintenance ends"), "{warning}");
    site.stdout(&["runs", "cancel", id.trim(), "--reason", "not now"]);
    let shown = remote.stdout(&["runs", "show", id.trim()]);
    assert!(
        shown.contains("(command line) at") && shown.contains(": not now"),
        "{shown}"
    );
    remote.stdout(&words("maintenance end"));
    remote.stdout(&words("jobs run db-long --wait"));
}

#[test]
fn many_jobs_are_changed_by_name_or_pattern_and_one_refusal_spares_the_rest() {
    let site = Site::new(JOBS);
    let (_node, remote) = through_api(&site, "operator");
    assert_eq!(
        remote.stdout(&words("jobs pause --match db-* --reason audit")),
        "paused job \"db-flaky\"\npaused job \"db-long\"\n"
    );
    assert_eq!(
        site.json(&words("jobs show db-long"))["pause_note"]["reason"],
        "audit"
    );
    let (status, stdout, stderr) = remote.run(&words("jobs resume absent db-long"));
    assert!(
        status == 1 && stdout.contains("db-long") && stderr.contains("absent"),
        "{stderr}"
    );
    remote.stdout(&words("jobs silence db-flaky --for 1h"));
    let listed = remote.json(&words("jobs list --match db-*"));
    assert!(
        listed[0]["paused"] == true
            && listed[0]["silence"].is_object()
            && listed[1]["paused"] == false
    );
    assert_refused(&remote, "jobs pause --match db", 1, "no job that matches");
    assert_refused(&remote, "jobs run db-long db-flaky --wait", 2, "one job");

    remote.stdout(&words("jobs edit db-long --set timeout=1h"));
    assert_eq!(
        site.json(&words("jobs show db-long"))["overridden_keys"],
        json!(["timeout"])
    );
    remote.stdout(&words("jobs reset db-long"));
    assert_refused(
        &remote,
        "jobs add new --every 1h -- true",
        1,
        "needs the role admin",
    );
    for result in ["added", "unchanged"] {
        assert_eq!(
            remote.json(&words("jobs add new --every 1h --set handler=mail"))["result"],
            result
        );
    }
    remote.stdout(&words("jobs remove new"));
}

#[test]
fn of_several_addresses_one_that_answers_is_used() {
    let site = Site::new(JOBS);
    let (node, remote) = through_api(&site, "operator");
    let mut gone = site.node("b", &["--listen", "127.0.0.1:0"]);
    // It takes connections, and never answers.
    let hung = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let urls = format!(
        "{}, http://{},{}",
        gone.url(),
        hung.local_addr().unwrap(),
        node.url()
    );
    gone.stop();
    remote.stdout(&["jobs", "pause", "db-long", "--api", &urls]);
    assert_eq!(site.json(&["jobs", "show", "db-long"])["paused"], true);
}

#[test]
fn an_api_is_never_mistaken_for_a_store_and_its_token_is_never_shown() {
    let site = Site::new(JOBS);
    let (node, remote) = through_api(&site, "viewer");
    assert_refused(&remote, "jobs run db-long", 1, "needs the role operator");
    assert_refused(&remote, "backup b.gz", 1, "needs the role admin");
    assert_refused(
        &remote,
        "users add ada --role admin",
        2,
        "needs the store itself",
    );
    assert_refused(&remote, "lock a -- true", 2, "needs the store itself");
    assert!(!remote.run(&words("lock a -- true")).2.contains("warning"));
    assert_eq!(site.run(&["jobs", "list", "--api", ""]).0, 2);
    assert_refused(
        &remote,
        "jobs list --namespace other",
        2,
        "its own namespace",
    );
    assert_refused(
        &remote,
        &format!("jobs list --api {}elsewhere", node.url()),
        1,
        "no such route",
    );
    assert_refused(
        &site,
        &format!("jobs list --api {}", node.url()),
        2,
        "TICKONCE_API_TOKEN",
    );
    let remote = remote.with("TICKONCE_API_TOKEN", "wrong-secret");
    let (status, _, stderr) = remote.run(&words("jobs list"));
    assert!(
        status == 1 && stderr.contains("refuses the token") && !stderr.contains("wrong-secret"),
        "{stderr}"
    );
    assert_refused(
        &remote.on("memory:".into()),
        "jobs list",
        2,
        "both an API and a store",
    );
}

#[test]
fn a_folder_is_served_and_followed_file_by_file() {
    let site = Site::new("");
    std::fs::create_dir(site.path("jobs")).unwrap();
    assert_refused(&site, "check jobs", 2, "end in .toml");
    let job = |name: &str| format!("[jobs.{name}]\non_demand = true\ncommand = 'true'");
    site.write("jobs/a.toml", &job("a"));
    for ignored in ["jobs/.#a.toml", "jobs/a.toml~"] {
        site.write(ignored, &job("a"));
    }
    let node = site.node("a", &["jobs"]);
    site.write("jobs/B.TOML", &job("b"));
    site.write("jobs/defaults.toml", "[defaults]\ntimeout = '1h'");
    site.wait_job("a", |job| job["keys"]["timeout"] == "1h");
    site.write("jobs/B.TOML", "");
    node.wait_log("B.TOML: error: it is empty", 1);
    std::fs::remove_file(site.path("jobs/B.TOML")).unwrap();
    wait_until("b to be retired", || {
        (site.json(&words("jobs show b"))["retired"] == true).then_some(())
    });
}

#[test]
fn a_pause_and_a_resume_by_pattern_keep_an_earlier_pause() {
    let site = Site::new(
        "[jobs]\na = { every = '1d', command = 'true' }\nb = { every = '1d', command = 'true' }",
    );
    site.node("a", &[]).stop();
    site.stdout(&words("jobs pause a --reason broken"));
    let (status, _, said) = site.run(&words("jobs pause --match * --reason upgrade"));
    assert!(
        status == 0 && said.contains("job \"a\" had been paused") && said.contains(": broken"),
        "{said}"
    );
    let paused = || ["a", "b"].map(|job| site.json(&["jobs", "show", job])["paused"] == true);
    assert_refused(
        &site,
        "jobs resume --match *",
        1,
        "job \"a\" for \"broken\"",
    );
    assert_eq!(paused(), [true, true]);
    let resume = "jobs resume --match * --paused-for upgrade";
    site.stdout(&words(resume));
    assert_refused(
        &site,
        resume,
        1,
        "no job that matches was paused for \"upgrade\"",
    );
    assert_eq!(paused(), [true, false]);
    assert_refused(&site, "jobs pause a*", 1, "--match");
}

#[test]
fn a_wait_says_what_holds_its_run_and_a_search_what_it_could_not_read() {
    let site = Site::new(
        "[jobs.a]\non_demand = true\npaused = true\noutput_mib = 1\nretry = { attempts = 2, backoff = '1ms' }\ncommand = 'seq 400000; exit 1'",
    );
    let _node = site.node("a", &[]);
    let log = std::fs::File::create(site.path("said")).unwrap();
    let mut waiting = site
        .command(&words("jobs run a --wait"))
        .stdout(std::process::Stdio::null())
        .stderr(log)
        .spawn()
        .unwrap();
    let said = site.wait_lines("said", 2);
    assert!(said[1].contains("until it is resumed"), "{said:?}");
    site.stdout(&words("jobs resume a"));
    assert_eq!(waiting.wait().unwrap().code(), Some(1));
    let (_, found, said) = site.run(&words("runs logs --job a --search 300000"));
    assert!(found.is_empty() && said.contains("was not kept"), "{said}");
}
