//! The commands that change jobs and runs, against real nodes.

use std::fs::File;

use serde_json::{Value, json};
use tickonce::{Client, Job, Schedule, Store, Subscription};
use tickonce_testkit::wait_until;

use crate::site::{Site, wait_dead};

const IDLE: &str = "[jobs.idle]\ncron = '0 0 1 1 *'\ntimezone = 'Asia/Tokyo'\n\
    command = 'echo $TICKONCE_DUE >> idle'\nenv = { KEY = 's3cret' }\n";

pub(crate) fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// With the job `idle` in its store, and no node.
fn stopped_site() -> Site {
    let site = Site::new(IDLE);
    site.node("a", &[]).stop();
    site
}

fn show(site: &Site, name: &str) -> Value {
    site.json(&["jobs", "show", name])
}

fn wait_state(site: &Site, id: &str, state: &str) -> Value {
    wait_until(&format!("run {id} to be {state}"), || {
        Some(site.json(&["runs", "show", id])).filter(|run| run["state"] == state)
    })
}

pub(crate) fn assert_refused(site: &Site, line: &str, expected: i32, cause: &str) {
    let (status, stdout, stderr) = site.run(&words(line));
    assert!(
        status == expected && stdout.is_empty() && stderr.contains(cause),
        "{line}: {status}, {stderr}"
    );
    assert!(
        !stderr.contains("flags:") && !stderr.contains("s3cret"),
        "{stderr}"
    );
}

fn with_client(site: &Site, work: impl AsyncFnOnce(Client)) {
    let url = format!("sqlite:{}", site.path("tickonce.db").display());
    let work = async { work(Client::new(Store::connect(url).await.unwrap())).await };
    tokio::runtime::Runtime::new().unwrap().block_on(work);
}

#[test]
fn adding_twice_is_harmless_and_a_different_job_needs_replace() {
    let site = stopped_site();
    let add = |rest: &str| {
        let line = format!("jobs add x --json --cron @yearly --timezone Europe/Berlin {rest}");
        let (status, stdout, stderr) = site.run(&words(&line));
        let result = serde_json::from_str::<Value>(&stdout).unwrap_or_default();
        (status, result["result"].clone(), stderr)
    };
    let (status, result, stderr) = add("--set timeout=1m -- true");
    assert_eq!((status, result), (0, json!("added")));
    assert!(stderr.contains("--allow-commands"), "{stderr}");
    assert_eq!(add("--set timeout=60s -- true").1, "unchanged");
    for different in ["--set timeout=2m -- true", "--set timeout=1m -- false"] {
        let (status, _, stderr) = add(different);
        assert!(status == 1 && stderr.contains("--replace"), "{stderr}");
    }
    assert_eq!(show(&site, "x")["keys"]["command"], json!(["true"]));
    assert_eq!(add("--replace -- false").1, "replaced");
    let job = show(&site, "x");
    assert_eq!(
        (&job["keys"]["command"], &job["declared"]),
        (&json!(["false"]), &json!(false))
    );
    site.stdout(&words("jobs remove x"));
    assert_refused(&site, "jobs show x", 1, "no job");
}

#[test]
fn a_file_is_added_from_standard_input_and_a_clash_stores_nothing() {
    let site = stopped_site();
    let new = "[jobs.new]\nevery = '1h'\ncommand = 'true'\n";
    site.write(
        "clash.toml",
        &format!("{new}{}", IDLE.replace("Tokyo", "Seoul")),
    );
    assert_refused(&site, "jobs add --file clash.toml", 1, "\"idle\"");
    assert_refused(&site, "jobs show new", 1, "no job");

    site.write("more.toml", &format!("{new}{IDLE}"));
    let mut add = site.command(&words("jobs add --file - --json"));
    let output = add
        .stdin(File::open(site.path("more.toml")).unwrap())
        .output()
        .unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&output.stdout).unwrap(),
        json!([
            { "name": "new", "result": "added", "scheduled": true },
            { "name": "idle", "result": "unchanged", "scheduled": true },
        ])
    );
    site.stdout(&words("jobs edit idle --file clash.toml"));
    assert!(
        show(&site, "idle")["schedule"]
            .to_string()
            .contains("Seoul")
    );
    assert_refused(&site, "jobs edit other --file clash.toml", 2, "has no job");
}

#[test]
fn flags_reach_the_job_as_they_were_typed() {
    let site = stopped_site();
    let (name, odd) = ("a.b \"c\"", "it's \"odd\"\n[jobs.other] \\ $HOME");
    let note = format!("env.NOTE={odd}");
    let flags = words("--every 1h --set env.VERSION=1.10 --set payload.n=3 --set");
    site.stdout(
        &[
            &["jobs", "add", name],
            &flags[..],
            &[&note, "--", "echo", odd],
        ]
        .concat(),
    );
    let edit = "--set timeout=1m --set overlap=Queue --set misfire=catch_up --set retry.attempts=3 --set retry.backoff=1s --set lane=l --set priority=-1 --set on=['a','k=v'] -- printf";
    site.stdout(&[&["jobs", "edit", name], &words(edit)[..], &[odd]].concat());
    with_client(&site, async |client| {
        let job = client.job(name).await.unwrap().unwrap().job().clone();
        let expected = json!({
            "command": ["printf", odd], "env": { "NOTE": odd, "VERSION": "1.10" }, "payload": { "n": 3 },
        });
        assert_eq!(job.payload_json(), &expected);
        let second = std::time::Duration::from_secs(1);
        let again = (job
            .clone()
            .timeout(60 * second)
            .lane("l")
            .priority(-1)
            .on(["a", "k=v"]))
        .overlap(tickonce::Overlap::Queue)
        .misfire(tickonce::Misfire::CatchUp)
        .retry(tickonce::Retry::attempts(3).backoff(second));
        assert_eq!(job, again);
    });
}

#[test]
fn bad_input_exits_2_and_what_the_store_refuses_exits_1() {
    let site = Site::new(IDLE);
    let _node = site.node("a", &[]);
    for (line, status, cause) in [
        ("jobs add x -- true", 2, "no schedule"),
        ("jobs add x --every 1h", 2, "no command"),
        (
            "jobs add x --every 1h --delay 1h -- true",
            2,
            "already given",
        ),
        (
            "jobs add x --every 1h --set timeuot=1m -- true",
            2,
            "`timeout`",
        ),
        ("jobs add x --every 1h --set s3cret -- true", 2, "KEY=VALUE"),
        (
            "jobs add x --every 1h --set payload={\"a\":\"s3cret\"} -- true",
            2,
            "TOML",
        ),
        (
            "jobs add --file tickonce.toml --every 1h",
            2,
            "cannot be used",
        ),
        (
            "jobs edit idle --file tickonce.toml --set timeout=1h",
            2,
            "cannot be used",
        ),
        ("jobs edit idle --unset cron", 2, "no schedule"),
        ("jobs edit idle --unset env.KEY=s3cret", 2, "only a key"),
        ("jobs edit idle --every 1h --set every=2h", 2, "twice"),
        ("jobs edit idle", 2, "nothing to change"),
        ("jobs edit idle --set retry.attempts=0", 2, "at least 1"),
        ("jobs edit idle --set overlap=never", 2, "queue"),
        ("jobs edit idle --timezone Mars/Olympus", 2, "Mars/Olympus"),
        ("jobs run idle --payload {", 2, "not JSON"),
        (
            "jobs backfill idle --from soon --to 2020-01-01",
            2,
            "--from",
        ),
        (
            "jobs backfill idle --from 2021-01-01 --to 2020-01-01",
            2,
            "before it ends",
        ),
        ("jobs edit x --every 1h", 1, "no job"),
        ("jobs pause x", 1, "no job"),
        ("jobs run x", 1, "no job"),
        ("jobs remove idle", 1, "declares it"),
        ("runs cancel 1-1", 1, "no run"),
    ] {
        assert_refused(&site, line, status, cause);
    }
    assert_eq!(show(&site, "idle")["edited"], false);
    for line in ["jobs show idle", "jobs show idle --json"] {
        let shown = site.stdout(&words(line));
        assert!(
            shown.contains(">> idle") && !shown.contains("s3cret"),
            "{shown}"
        );
    }
}

#[test]
fn show_tells_what_an_edit_has_set_and_unset_without_its_secrets() {
    let site = stopped_site();
    site.stdout(&words(
        "jobs edit idle --every 2h --set env.KEY=s3cret2 --set lock.ttl=1m",
    ));
    let job = show(&site, "idle");
    assert_eq!(
        job["edited_keys"],
        json!(["env", "every", "lock", "cron", "timezone"])
    );
    assert_eq!(job["keys"]["env"], json!({ "KEY": "[hidden]" }));
    let text = site.stdout(&words("jobs show idle"));
    for shown in [
        "2h  (declared: -)",
        "-  (declared: Asia/Tokyo)",
        "(edited in a hidden value)",
        "ttl = \"1m\"",
    ] {
        assert!(text.contains(shown) && !text.contains("s3cret"), "{text}");
    }

    let (_, _, stderr) = site.run(&words(
        "jobs edit idle --unset lock --unset env.KEY --unset timeot",
    ));
    assert!(
        stderr.contains("no `timeot` to unset") && !stderr.contains("`lock`"),
        "{stderr}"
    );
    assert_eq!(
        show(&site, "idle")["keys"],
        json!({ "every": "2h", "command": "echo $TICKONCE_DUE >> idle" })
    );
}

#[test]
fn an_edit_and_a_pause_survive_a_restart_until_they_are_undone() {
    let site = Site::new(IDLE);
    let mut node = site.node("a", &[]);
    let declared = show(&site, "idle")["schedule"].clone();
    site.stdout(&["jobs", "edit", "idle", "--cron", "* * * * * *"]);
    site.wait_lines("idle", 1);
    site.stdout(&words("jobs pause idle"));
    node.stop();

    let _node = site.node("a", &[]);
    let job = show(&site, "idle");
    assert_eq!(
        (&job["state"], &job["edited"]),
        (&json!("paused"), &json!(true))
    );
    assert!(job["schedule"].to_string().contains("Tokyo"), "{job}");
    assert!(
        site.stdout(&words("jobs list"))
            .contains("declared, edited")
    );
    site.stdout(&words("jobs resume idle"));
    site.wait_more("idle", 2);
    site.stdout(&words("jobs reset idle"));
    let job = show(&site, "idle");
    assert_eq!(
        (&job["schedule"], &job["edited"]),
        (&declared, &json!(false))
    );
}

#[test]
fn a_run_is_cancelled_on_the_node_that_has_it() {
    let site =
        Site::new("[jobs.long]\ncron = '0 0 1 1 *'\ncommand = 'echo $$ >> pids; exec sleep 120'");
    let _nodes = [site.node("a", &[]), site.node("b", &[])];
    let nodes = site.json(&["nodes"]);
    assert_eq!(
        (&nodes[0]["name"], &nodes[1]["name"]),
        (&json!("a"), &json!("b"))
    );
    assert_eq!(site.stdout(&["nodes"]).matches("serving").count(), 2);

    for (turn, node) in ["a", "b"].into_iter().enumerate() {
        site.stdout(&["jobs", "edit", "long", "--set", &format!("on={node}")]);
        let id = site.stdout(&words("jobs run long"));
        let pids = site.wait_pids("pids", turn + 1);
        site.stdout(&["runs", "cancel", id.trim()]);
        wait_dead(&pids);
        assert_eq!(wait_state(&site, id.trim(), "cancelled")["node"], node);
        assert_refused(
            &site,
            &format!("runs cancel {}", id.trim()),
            1,
            "already ended",
        );
    }
}

#[test]
fn a_backfill_runs_each_due_time_in_order() {
    let site = Site::new(IDLE);
    let _node = site.node("a", &[]);
    let line = "jobs backfill idle --from 2020-01-01 --to 2021-01-01 --timezone Asia/Tokyo";
    assert_eq!(site.json(&words(line)).as_array().unwrap().len(), 2);
    assert_eq!(
        site.wait_lines("idle", 2),
        ["2019-12-31T15:00:00Z", "2020-12-31T15:00:00Z"]
    );

    site.stdout(&["jobs", "edit", "idle", "--cron", "0 0 * * *"]);
    assert_refused(
        &site,
        "jobs backfill idle --from 1980-01-01 --to 2020-01-01",
        1,
        "may have 10000 firings",
    );
}

#[test]
fn runs_are_shown_with_their_attempt_and_shard() {
    let site = Site::new(IDLE);
    let _node = site.node("a", &[]);
    site.stdout(&words("jobs edit idle --set shards=2"));
    site.stdout(&words("jobs run idle"));
    site.wait_lines("idle", 2);
    let table = site.stdout(&words("runs list"));
    for shown in ["ATTEMPT", "0 of 2", "1 of 2"] {
        assert!(table.contains(shown), "{table}");
    }
}

#[test]
fn emit_names_the_jobs_that_got_the_event_and_fails_for_a_full_one() {
    let site = stopped_site();
    with_client(&site, async |client| {
        for name in ["full", "free"] {
            let job = Job::new(name, Schedule::on_demand()).handler("h");
            client
                .put(job.event(Subscription::to("orders")))
                .await
                .unwrap();
        }
        // Each shard has a copy of the payload, and there is no room for those.
        client
            .edit("full", |job| Ok(job.shards(100)))
            .await
            .unwrap();
    });
    assert_eq!(site.json(&words("emit other")), json!([]));
    let payload = format!("{:?}", "x".repeat(3000));
    let (status, stdout, stderr) = site.run(&["emit", "orders", &payload, "--json"]);
    assert!(status == 1 && stderr.contains("\"full\""), "{stderr}");
    let run = site.runs("free").remove(0);
    assert_eq!(
        serde_json::from_str::<Value>(&stdout).unwrap(),
        json!([{ "id": run.id, "job": "free" }])
    );

    let (_, advice) = stderr.split_once("--idempotency-key ").unwrap();
    site.stdout(&words("jobs edit full --unset shards"));
    site.stdout(&[
        "emit",
        "orders",
        &payload,
        "--idempotency-key",
        advice.split(',').next().unwrap(),
    ]);
    assert_eq!([site.runs("free").len(), site.runs("full").len()], [1, 1]);
}

#[test]
fn an_added_command_runs_only_on_a_node_that_allows_commands() {
    let site = Site::new(IDLE);
    let _closed = site.node("closed", &[]);
    let add = words("jobs add x --once-after 0s -- sh -c");
    let add = [&add[..], &["echo $TICKONCE_NODE >> ran"]].concat();
    let (status, _, stderr) = site.run(&add);
    assert!(
        status == 0 && stderr.contains("--allow-commands"),
        "{stderr}"
    );
    // The node has had its chance once it has run something that fell due later.
    site.stdout(&words("jobs run idle"));
    site.wait_ended("idle");
    assert_eq!(show(&site, "x")["state"], "unattended");
    assert!(site.lines("ran").is_empty());

    let _open = site.node("open", &["--allow-commands", "--label", "zone=eu"]);
    assert_eq!(site.wait_ended("x").state, "succeeded");
    let (status, stdout, stderr) = site.run(&add);
    assert_eq!((status, stderr.as_str()), (0, ""));
    assert!(
        stdout.starts_with("unchanged job \"x\"; nothing is scheduled"),
        "{stdout}"
    );
    assert_eq!(show(&site, "x")["state"], "finished");
    assert_eq!(site.lines("ran"), ["open"]);
    assert_eq!(site.json(&["nodes"])[1]["labels"], json!(["zone=eu"]));
}

#[test]
fn a_changed_command_fails_on_a_node_that_does_not_allow_commands() {
    let site = Site::new(IDLE);
    let _node = site.node("a", &[]);
    let (status, _, stderr) = site.run(&words("jobs edit idle -- touch changed"));
    assert!(
        status == 0 && stderr.contains("--allow-commands"),
        "{stderr}"
    );
    wait_state(&site, site.stdout(&words("jobs run idle")).trim(), "failed");
    assert!(!site.path("changed").exists());
}

#[test]
fn added_jobs_get_events_and_payloads_and_follow_their_parents() {
    let site = Site::new(IDLE);
    let _node = site.node("a", &["--allow-commands"]);
    let add = words("jobs add order --event orders -- sh -c");
    site.stdout(&[&add[..], &["echo $TICKONCE_PAYLOAD >> got"]].concat());
    assert_eq!(show(&site, "order")["state"], "on_demand");
    site.write(
        "more.toml",
        "[jobs.last]\nafter = ['next']\ncommand = 'echo >> last'\n\
         [jobs.next]\nafter = ['order']\nretry = { attempts = 2 }\ncommand = 'true'",
    );
    site.stdout(&words("jobs add --file more.toml"));
    assert_eq!(
        site.stdout(&words("jobs add --file more.toml"))
            .matches("unchanged")
            .count(),
        2
    );
    assert_refused(
        &site,
        "jobs add x --set after=[\"nobody\"] -- true",
        2,
        "nobody",
    );

    assert!(
        site.stdout(&words("emit orders {\"id\":1}"))
            .starts_with("order ")
    );
    site.wait_lines("last", 1);
    site.stdout(&words("jobs run order --payload [2]"));
    assert_eq!(site.wait_lines("got", 2), ["{\"id\":1}", "[2]"]);
}
