//! The Java and Python clients, as real processes. Each test but the last is run with both.

mod program;

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::{Value, json};
use tickonce_testkit::wait_until;

use program::{Cluster, Language, Program, events};

macro_rules! in_both {
    ($($test:ident),* $(,)?) => {
        in_both!(@in java Java $($test)*);
        in_both!(@in python Python $($test)*);
    };
    (@in $module:ident $language:ident $($test:ident)*) => {
        mod $module {$(
            #[test]
            #[ignore = "needs PostgreSQL, Java and Python; run scripts/test"]
            fn $test() {
                super::$test(super::Language::$language);
            }
        )*}
    };
}

in_both! {
    three_replicas_run_each_second_once_while_a_worker_and_a_node_are_killed,
    a_run_and_its_lock_outlive_the_node_that_served_them,
    a_worker_that_is_cut_off_stops_before_its_successor_starts,
    lost_replies_start_nothing_twice,
    tasks_follow_their_policy_and_keep_their_output,
    a_cancel_stops_a_run_and_a_shutdown_drains,
    bad_input_fails_the_start_with_the_servers_message,
    a_doubtful_schedule_and_a_revoked_token_are_logged,
    a_holder_that_is_cut_off_stops_before_the_lock_passes_on,
}

fn run_long(cluster: &Cluster, millis: u64) -> String {
    let payload = json!({ "ms": millis }).to_string();
    cluster
        .site
        .json(&["jobs", "run", "long", "--payload", &payload])["id"]
        .as_str()
        .unwrap()
        .into()
}

fn three_replicas_run_each_second_once_while_a_worker_and_a_node_are_killed(language: Language) {
    let cluster = Cluster::of(2);
    let urls = cluster.urls(&[0, 1]);
    let workers =
        ["a", "b", "c"].map(|name| cluster.worker(language, &urls, &format!("{name} 10s tick")));
    let ticks = || Vec::from_iter(workers.iter().flat_map(|worker| worker.events("tick")));
    let wait_for_more = || {
        let had = ticks().len();
        wait_until("more seconds", || (ticks().len() >= had + 3).then_some(()));
    };
    let nodes = cluster.site.json(&["nodes", "list"]);
    assert_eq!(
        nodes
            .as_array()
            .unwrap()
            .iter()
            .filter(|node| node["worker"] == true)
            .count(),
        3
    );

    wait_for_more();
    let last_tick =
        |worker: &&Program<'_>| worker.events("tick").last().map(|tick| tick.number("due"));
    workers
        .iter()
        .max_by_key(last_tick)
        .unwrap()
        .signal(Signal::KILL);
    wait_for_more();
    cluster.nodes[0].signal(Signal::KILL);
    wait_for_more();
    wait_for_more();

    // The killed worker may take one run with it, and that is on record.
    let runs = wait_until("every run to end", || {
        let last = ticks().iter().map(|tick| tick.number("due")).max()?;
        let runs = Vec::from_iter(
            cluster
                .site
                .runs("tick")
                .into_iter()
                .filter(|run| run.due.as_second() <= last),
        );
        runs.iter()
            .all(|run| run.finished.is_some())
            .then_some(runs)
    });
    crate::site::assert_unbroken(&runs, 1000);
    let mut starts = BTreeMap::<i64, usize>::new();
    ticks()
        .iter()
        .for_each(|tick| *starts.entry(tick.number("due")).or_default() += 1);
    assert!(starts.values().all(|count| *count == 1), "{starts:?}");
    let undone = Vec::from_iter(
        runs.iter()
            .filter(|run| run.state != "succeeded" || !starts.contains_key(&run.due.as_second())),
    );
    assert!(
        undone.len() <= 1 && undone.iter().all(|run| run.state == "lost"),
        "{undone:#?}"
    );
}

fn a_run_and_its_lock_outlive_the_node_that_served_them(language: Language) {
    let cluster = Cluster::of(2);
    let worker = cluster.worker(language, &cluster.urls(&[0, 1]), "a 6s long");
    run_long(&cluster, 9000);
    worker.wait_for("beat", 10);
    cluster.nodes[0].signal(Signal::KILL);
    let mut contender = cluster.start(language, &cluster.urls(&[1]), "lock long 6s 1 0");

    let run = cluster.site.wait_ended("long");
    assert_eq!(
        (&*run.state, cluster.site.output(&run)),
        ("succeeded", "begun\nended\n".into())
    );
    assert_eq!(
        cluster.site.json(&["runs", "show", &run.id])["result"],
        json!({ "done": true })
    );
    assert_eq!(contender.wait(), Some(0));
    let ([start], held) = (&worker.events("start")[..], &contender.events("held")[0]) else {
        panic!("it started twice")
    };
    assert!(
        held.number("ms") >= worker.events("end")[0].number("ms")
            && held.number("token") > start.number("lock")
    );
    let troubles = cluster.site.json(&["nodes", "troubles"]);
    assert!(
        troubles
            .as_array()
            .unwrap()
            .iter()
            .all(|trouble| trouble["node"] != "a"),
        "{troubles}"
    );
}

fn a_worker_that_is_cut_off_stops_before_its_successor_starts(language: Language) {
    let cluster = Cluster::of(1);
    let (proxy, url) = cluster.proxy_to(0);
    let first = cluster.worker(language, &url, "first 5s long");
    run_long(&cluster, 600_000);
    first.wait_for("beat", 1);
    let second = cluster.worker(language, &cluster.urls(&[0]), "second 5s long");
    proxy.stall();

    let (before, after) = (&first.events("start")[0], &second.wait_for("start", 1)[0]);
    second.wait_for("beat", 10);
    assert!(first.events("beat").last().unwrap().number("ms") < after.number("ms"));
    assert!(
        ["token", "lock"]
            .iter()
            .all(|token| before.number(token) < after.number(token))
    );
    assert_eq!(
        (after.text("attempt"), after.text("checkpoint")),
        ("2", r#"{"attempt":1}"#)
    );
    proxy.heal();
    assert!(
        cluster
            .site
            .wait_run("long", "interrupted")
            .reason
            .unwrap()
            .contains("lost")
    );
}

fn add_task(cluster: &Cluster, key: &str, payload: Value) {
    cluster.site.stdout(&[
        "tasks",
        "add",
        "--handler",
        "echo",
        "--key",
        key,
        "--payload",
        &payload.to_string(),
    ]);
}

/// The runs of tasks, once this many have ended.
fn ended_tasks(cluster: &Cluster, count: usize) -> Vec<Value> {
    wait_until("the tasks to end", || {
        let mut runs = cluster
            .site
            .json(&["runs", "list", "--tasks", "--limit", "1000"])
            .as_array()?
            .clone();
        runs.retain(|run| !run["finished"].is_null());
        (runs.len() >= count).then_some(runs)
    })
}

fn lost_replies_start_nothing_twice(language: Language) {
    let cluster = Cluster::of(1);
    let (proxy, url) = cluster.proxy_to(0);
    let worker = cluster.worker(language, &url, "a 30s tasks");
    for round in 0..3 {
        let disturbed = proxy.disturbed();
        add_task(&cluster, &format!("before-{round}"), json!({ "ms": 300 }));
        proxy.drop_replies();
        add_task(&cluster, &format!("during-{round}"), json!({}));
        wait_until("replies to be lost", || {
            (proxy.disturbed() >= disturbed + 2).then_some(())
        });
        proxy.heal();
        ended_tasks(&cluster, 2 * round + 2);
    }
    let runs = ended_tasks(&cluster, 6);
    assert!(
        runs.iter().all(|run| run["state"] == "succeeded"),
        "{runs:#?}"
    );
    assert_eq!(worker.events("task").len(), 6);
}

fn tasks_follow_their_policy_and_keep_their_output(language: Language) {
    let cluster = Cluster::of(1);
    let (down, url) = cluster.proxy_to(0);
    down.cut();
    let urls = format!("{url},{}", cluster.urls(&[0]));
    let worker = cluster.worker(language, &urls, "a 60s tasks");
    let mut adder = cluster.start(language, &urls, r#"add echo chatty {"write":100000}"#);
    assert_eq!(
        (adder.wait(), adder.events("added")[0].text("outcome")),
        (Some(0), "new")
    );
    add_task(&cluster, "flaky", json!({ "fail": "once" }));
    add_task(&cluster, "broken", json!({ "fail": "permanent" }));
    add_task(&cluster, "later", json!({ "postpone": true }));

    let runs = ended_tasks(&cluster, 5);
    let of = |key: &str| Vec::from_iter(runs.iter().rev().filter(|run| run["task"] == key));
    let states = |key| Vec::from_iter(of(key).iter().map(|run| run["state"].as_str().unwrap()));
    assert_eq!(
        ["chatty", "flaky", "broken", "later"].map(states),
        [
            vec!["succeeded"],
            vec!["failed", "succeeded"],
            vec!["failed"],
            vec!["succeeded"]
        ]
    );
    assert_eq!(cluster.site.json(&["tasks", "list"])[0]["key"], "broken");
    assert_eq!(
        cluster.start(language, &urls, "discard echo broken").wait(),
        Some(0)
    );
    assert_eq!(cluster.site.json(&["tasks", "list"]), json!([]));
    let starts = worker.events("task");
    assert_eq!(
        Vec::from_iter(
            starts
                .iter()
                .filter(|start| start.text("key") == "later")
                .map(|start| start.number("attempt"))
        ),
        [1, 1]
    );
    let output = cluster
        .site
        .stdout(&["runs", "logs", of("chatty")[0]["id"].as_str().unwrap()]);
    assert!(output == String::from_iter((0..100_000).map(|line| format!("line {line}\n"))));
}

fn a_cancel_stops_a_run_and_a_shutdown_drains(language: Language) {
    let cluster = Cluster::of(1);
    let mut worker = cluster.worker(language, &cluster.urls(&[0]), "a 60s long");
    let run = run_long(&cluster, 600_000);
    worker.wait_for("beat", 1);
    cluster.site.stdout(&["runs", "cancel", &run]);
    assert_eq!(cluster.site.wait_ended("long").state, "cancelled");

    run_long(&cluster, 300);
    worker.wait_for("start", 2);
    worker.signal(Signal::TERM);
    worker.wait();
    assert_eq!(
        Vec::from_iter(cluster.site.runs("long").into_iter().map(|run| run.state)),
        ["cancelled", "succeeded"]
    );
    assert_eq!(
        cluster
            .site
            .json(&["nodes", "list"])
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(cluster.site.json(&["locks", "list"]), json!([]));
}

fn bad_input_fails_the_start_with_the_servers_message(language: Language) {
    let cluster = Cluster::of(1);
    let (urls, viewer) = (
        cluster.urls(&[0]),
        cluster
            .site
            .stdout(&["tokens", "add", "eye", "--role", "viewer"]),
    );
    for (token, line, cause) in [
        (&*cluster.token, "worker a 60s bad-key", "overlap"),
        (&cluster.token, "worker a 60s bad-schedule", "61"),
        (&cluster.token, "add command a {}", "not this token's"),
        ("tko_made_up", "worker a 60s tick", "valid token"),
        ("tko_made_up", "lock a 30s 1 0", "valid token"),
        (viewer.trim(), "lock a 30s 1 0", "role operator or worker"),
    ] {
        let mut program = cluster.start_with(language, (&urls, token), line);
        let (status, errors) = (program.wait(), program.errors());
        assert!(
            status == Some(1) && errors.contains(cause) && !errors.contains(token),
            "{line}: {status:?} {errors}"
        );
    }
}

fn a_doubtful_schedule_and_a_revoked_token_are_logged(language: Language) {
    let cluster = Cluster::of(1);
    let mut worker = cluster.worker(language, &cluster.urls(&[0]), "a 5s never");
    assert!(worker.errors().contains("can never fire"));
    let tokens = cluster.site.json(&["tokens", "list"]);
    cluster
        .site
        .stdout(&["tokens", "remove", tokens[0]["id"].as_str().unwrap()]);
    assert_eq!(worker.wait(), Some(1));
    assert!(worker.errors().contains("has been revoked"));
}

fn a_holder_that_is_cut_off_stops_before_the_lock_passes_on(language: Language) {
    let cluster = Cluster::of(1);
    let (proxy, url) = cluster.proxy_to(0);
    let mut first = cluster.start(language, &url, "lock orders/42 4s 1 600000");
    first.wait_for("held", 1);
    let mut second = cluster.start(language, &cluster.urls(&[0]), "lock orders/42 4s 1 0");
    // For longer than the ttl, so it has been renewed.
    first.wait_for("beat", 100);
    assert!(second.events("held").is_empty());
    proxy.stall();
    assert_eq!((second.wait(), first.wait()), (Some(0), Some(3)));
    assert!(
        first.events("beat").last().unwrap().number("ms") < second.events("held")[0].number("ms")
    );
}

#[test]
#[ignore = "needs PostgreSQL, Java and Python; run scripts/test"]
fn java_python_and_rust_take_turns_with_one_lock_and_its_tokens_grow() {
    const TURNS: usize = 12;
    let cluster = Cluster::of(2);
    let (site, line) = (&cluster.site, format!("lock turn 10s {TURNS} 60"));
    let mut programs = [(Language::Java, 0), (Language::Python, 1)]
        .map(|(language, node)| cluster.start(language, &cluster.urls(&[node]), &line));

    let turn = "for event in held free; do echo $event token=$TICKONCE_LOCK_TOKEN ms=$(date +%s%3N) >> rust; sleep 0.03; done";
    // Until the others are through, however long they take to start.
    while programs
        .iter()
        .any(|program| program.events("free").len() < TURNS)
    {
        site.stdout(&["lock", "turn", "--wait", "60s", "--", "sh", "-c", turn]);
        assert!(site.lines("rust").len() < 2000, "the others get no turn");
    }
    assert_eq!(programs.each_mut().map(Program::wait), [Some(0); 2]);

    let mut turns = Vec::new();
    for lines in programs
        .iter()
        .map(Program::lines)
        .chain([site.lines("rust")])
    {
        let pairs = events(&lines, "held")
            .into_iter()
            .zip(events(&lines, "free"));
        turns.extend(
            pairs.map(|(held, free)| (held.number("token"), held.number("ms"), free.number("ms"))),
        );
    }
    turns.sort();
    assert!(turns.len() > 2 * TURNS);
    for pair in turns.windows(2) {
        assert!(pair[0].0 < pair[1].0 && pair[0].2 <= pair[1].1, "{pair:?}");
    }
}
