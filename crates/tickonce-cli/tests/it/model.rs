//! Lanes, placement, parents and events from a jobs file, and what a client may make a node run.

use serde_json::json;
use tickonce::{Client, Job, Schedule, Store};

use crate::site::Site;

pub(crate) fn with_client<T>(
    site: &Site,
    work: impl AsyncFnOnce(Client) -> tickonce::Result<T>,
) -> T {
    let url = format!("sqlite:{}", site.path("tickonce.db").display());
    let work = async { work(Client::new(Store::connect(&url).await?)).await };
    tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(work)
        .unwrap()
}

#[test]
fn a_triggers_or_events_payload_is_data_and_never_the_command() {
    let site = Site::new(
        "[jobs.a]\nevent = 'order'\nwhen = { '/land' = 'DE' }\noverlap = 'queue'\npayload = 'own'\n\
         command = 'echo \"$TICKONCE_PAYLOAD\" >> seen'",
    );
    let _node = site.node("a", &["--allow-commands"]);
    let payload = |land| json!({ "command": "touch wrong", "land": land });
    let bare = json!({ "command": "touch wrong" });
    with_client(&site, async |client| client.trigger("a").await);
    site.wait_lines("seen", 1);
    with_client(&site, async |client| client.trigger_with("a", &bare).await);
    site.wait_lines("seen", 2);
    for (land, runs) in [("FR", 0), ("DE", 1)] {
        let emitted = with_client(&site, async |client| {
            client.emit("order", payload(land)).await
        });
        assert_eq!(emitted.runs().len(), runs);
    }
    let expected = [json!("own"), bare, payload("DE")].map(|seen| seen.to_string());
    assert_eq!(site.wait_lines("seen", 3), expected);
    assert!(!site.path("wrong").exists());
}

#[test]
fn a_clients_command_runs_only_where_commands_are_allowed() {
    let site = Site::new("[jobs.own]\non_demand = true\ncommand = 'true'");
    let _strict = site.node("strict", &[]);
    let spec = json!({ "command": "echo $TICKONCE_NODE >> ran" });
    with_client(&site, async |client| {
        let put = Job::new("put", Schedule::on_demand()).handler("command");
        client.put(put.payload(&spec)).await?;
        client.trigger("put").await?;
        client.edit("own", |job| Ok(job.payload(&spec))).await?;
        client.trigger("own").await
    });
    let edited = site.wait_ended("own");
    assert!(
        edited
            .reason
            .unwrap()
            .contains("only what this node declares")
    );
    let _open = site.node("open", &["--allow-commands"]);
    site.wait_ended("put");
    assert_eq!(site.lines("ran"), ["open"]);
}

#[test]
fn a_label_places_a_job_and_its_dependent_follows_its_retry() {
    let site = Site::new(
        "[jobs.load]\nevery = '1h'\non = 'zone=eu'\nretry = { attempts = 2, backoff = '50ms' }\n\
         command = 'echo $TICKONCE_NODE $TICKONCE_ATTEMPT >> log; test $TICKONCE_ATTEMPT = 2'\n\
         [jobs.report]\nafter = 'load'\ncommand = 'echo report >> log'",
    );
    let _us = site.node("us", &["--label", "zone=us"]);
    let _eu = site.node("eu", &["--label", "disk=ssd", "--label", "zone=eu"]);
    assert_eq!(site.wait_lines("log", 3), ["eu 1", "eu 2", "report"]);
    let (status, _, stderr) = site.run(&["serve", "--label", "eu"]);
    assert!(status == 2 && stderr.contains("zone=eu"), "{stderr}");
}

#[test]
fn a_lane_keeps_its_runs_apart_and_changes_only_with_a_restart() {
    let job = |name| {
        format!(
            "[jobs.{name}]\nevery = '1h'\nlane = 'one'\ncommand = 'echo in >> log; sleep 0.2; echo out >> log'\n"
        )
    };
    let file = |limit| format!("{}{}[lanes.one]\nlimit = {limit}", job("a"), job("b"));
    let site = Site::new(&file(1));
    let node = site.node("a", &[]);
    assert_eq!(site.wait_lines("log", 4), ["in", "out", "in", "out"]);
    site.write("tickonce.toml", &file(2));
    node.wait_log("needs a restart", 1);
    site.write("tickonce.toml", &file(1).replace("one", "new"));
    node.wait_log(
        "the old jobs go on: the lanes have changed, which needs a restart",
        1,
    );
}

#[test]
fn an_unknown_name_or_a_cycle_is_refused_before_there_is_a_store() {
    for line in ["lane = 'x'", "except = 'x'", "after = 'x'", "after = 'c'"] {
        let site = Site::new(&format!(
            "[jobs.b]\nevery = '1h'\n{line}\ncommand = 'true'\n[jobs.c]\nafter = 'b'\ncommand = 'true'"
        ));
        let (status, _, stderr) = site.run(&["serve"]);
        assert!(status == 2 && stderr.contains(": error: job "), "{stderr}");
        assert!(!site.path("tickonce.db").exists());
    }
}

#[test]
fn check_gives_the_first_firing_that_the_start_and_calendars_leave() {
    let site = Site::new(
        "[jobs.a]\ncron = '0 2 * * *'\nstart = 2200-01-01T00:00:00Z\nexcept = 'c'\ncommand = 'true'\n\
         [calendars.c]\ndates = 2200-01-01",
    );
    assert_eq!(site.json(&["check"])[0]["next"], "2200-01-02T02:00:00Z");
    assert!(
        site.stdout(&["check"])
            .contains("next 2200-01-02T02:00:00Z")
    );
}
