//! The files in deploy/ ask only for what the binary has.

use crate::dashboard::Server;
use crate::site::Site;

const UNIT: &str = include_str!("../../../../deploy/tickonce.service");
const DOCKERFILE: &str = include_str!("../../../../deploy/Dockerfile");
const MANIFEST: &str = include_str!("../../../../deploy/kubernetes.yaml");

/// What stands between `start` and `end`, at each of the one or more places where `start` is.
fn between<'a>(text: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    let rests = text.split(start).skip(1);
    let found = Vec::from_iter(rests.map(|rest| rest.split_once(end).unwrap().0));
    assert!(!found.is_empty(), "no {start:?}");
    found
}

fn arguments(line: &str) -> Vec<&str> {
    let words = line.split([' ', ',', '"']).filter(|word| !word.is_empty());
    Vec::from_iter(words.map(|word| word.trim_start_matches("/etc/tickonce/")))
}

fn site() -> Site {
    let site = Site::new("");
    site.write("jobs.toml", between(MANIFEST, "jobs.toml: |\n", "---")[0]);
    site
}

#[test]
fn each_command_line_runs_the_manifests_job_and_stops_cleanly() {
    for line in [
        between(UNIT, "ExecStart=/usr/local/bin/tickonce", "\n")[0],
        between(DOCKERFILE, "\nCMD [", "]")[0],
        between(MANIFEST, "args: [", "]")[0],
    ] {
        let site = site();
        let mut node = site.spawn(&mut site.command(&arguments(line))).ready();
        assert_eq!(site.wait_ended("hello").state, "succeeded", "{line}");
        node.stop();
    }
    let reload = between(UNIT, "ExecReload=/usr/local/bin/tickonce", "\n")[0];
    site().stdout(&arguments(reload));
}

#[test]
fn each_probe_is_answered_without_signing_in() {
    let site = site();
    let server = Server::start(&site, "a", &["jobs.toml"]);
    let paths = [
        between(MANIFEST, "httpGet: { path: ", ","),
        between(DOCKERFILE, "http://127.0.0.1:8421", "\""),
    ];
    for path in paths.concat() {
        assert_eq!(server.get("", path).0, 200, "{path}");
    }
}

#[test]
fn a_stop_may_take_longer_than_the_drain() {
    let seconds = |text, start, end| between(text, start, end)[0].parse::<u32>().unwrap();
    let help = site().stdout(&["serve", "-h"]);
    let (_, option) = help.split_once("--drain <").unwrap();
    let (_, default) = option.split_once("[default: ").unwrap();
    let drain: u32 = default.split_once("s]").unwrap().0.parse().unwrap();
    assert!(seconds(UNIT, "TimeoutStopSec=", "\n") > drain);
    assert!(seconds(MANIFEST, "terminationGracePeriodSeconds: ", "\n") > drain);
}
