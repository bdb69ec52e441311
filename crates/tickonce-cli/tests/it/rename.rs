//! `renamed_from`.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::control::{assert_refused, words};
use crate::site::{Site, send};

const KEYS: &str = "every = '300ms'\ncommand = 'echo $TICKONCE_DUE >> dues; echo >> $TICKONCE_JOB'";

fn old_file() -> String {
    format!("[jobs.old]\n{KEYS}")
}

fn new_file() -> String {
    format!("[jobs.new]\nrenamed_from = 'old'\n{KEYS}")
}

/// One job is left, with the edit and the history of the old, and no due time has run twice.
fn assert_taken_over(site: &Site) {
    site.wait_lines("new", 3);
    let jobs = site.json(&words("jobs list"));
    assert_eq!(jobs.as_array().unwrap().len(), 1, "{jobs:#}");
    let job = site.json(&words("jobs show new"));
    assert_eq!(job["overridden_keys"], json!(["timeout"]));
    let dues = site.lines("dues");
    assert_eq!(BTreeSet::from_iter(&dues).len(), dues.len());
    let runs = site.runs("new");
    assert_eq!(runs[0].due.to_string(), dues[0]);
    for run in &runs {
        let offset = run.due.duration_since(runs[0].due).as_millis() % 300;
        assert_eq!(offset, 0, "the rhythm has changed: {runs:#?}");
    }
}

#[test]
fn a_reload_renames_a_job_with_its_rhythm_edits_and_history() {
    let site = Site::new(&old_file());
    let _node = site.node("a", &[]);
    site.stdout(&words("jobs edit old --set timeout=1m"));
    site.wait_lines("old", 2);
    site.write("tickonce.toml", &new_file());
    assert_taken_over(&site);
}

#[test]
fn in_a_rolling_deploy_the_new_name_stands_by_until_the_old_node_has_left() {
    let site = Site::new(&old_file());
    site.write("new.toml", &new_file());
    let mut old = site.node("a", &[]);
    site.stdout(&words("jobs edit old --set timeout=1m"));
    let _new = site.node("b", &["new.toml"]);
    site.wait_more("old", 4);
    assert!(site.lines("new").is_empty());
    assert!(
        site.stdout(&words("jobs list"))
            .contains("standby for \"old\"")
    );
    assert_refused(
        &site,
        "jobs edit new --set timeout=2m",
        1,
        "yet to take over",
    );
    assert!(site.run(&["export"]).2.contains("yet to take over"));

    old.stop();
    assert_taken_over(&site);
    // A rollback would need the old name.
    assert_eq!(site.json(&words("jobs prune")), serde_json::json!([]));
    site.wait_more("new", 2);
    assert_taken_over(&site);
}

/// A line that notes its due times, in a crontab named after its argument.
fn write_crontab(site: &Site, name: &str, argument: &str) {
    site.write("note.sh", "echo $TICKONCE_DUE >> dues; echo >> $1");
    let folder = site.path("").display().to_string();
    site.write(
        name,
        &format!("MAILTO=''\n* * * * * * * cd {folder} && sh note.sh {argument}\n"),
    );
}

fn assert_one_job_fired_once(site: &Site, name: &str) {
    let jobs = site.json(&words("jobs list"));
    assert_eq!(
        Vec::from_iter(jobs.as_array().unwrap().iter().map(|job| &job["name"])),
        [name]
    );
    let dues = site.lines("dues");
    assert_eq!(BTreeSet::from_iter(&dues).len(), dues.len());
    assert_eq!(site.runs(name)[0].due.to_string(), dues[0]);
}

#[test]
fn an_edited_line_of_a_served_crontab_fires_once_through_a_deploy_and_its_rollback() {
    let site = Site::new("");
    write_crontab(&site, "a.tab", "old");
    write_crontab(&site, "b.tab", "old");
    let _a = site.node("a", &["--crontab", "a.tab"]);
    let mut b = site.node("b", &["--crontab", "b.tab"]);
    site.wait_lines("old", 1);
    b.stop();
    write_crontab(&site, "b.tab", "new");
    site.node("b", &["--crontab", "b.tab"]).stop();
    let _b = site.node("b", &["--crontab", "b.tab"]);
    site.wait_more("old", 2);
    assert!(site.lines("new").is_empty());
    write_crontab(&site, "a.tab", "new");
    site.wait_lines("new", 2);
    assert_one_job_fired_once(&site, "note-new");

    write_crontab(&site, "a.tab", "old");
    site.wait_more("new", 3);
    write_crontab(&site, "b.tab", "old");
    site.wait_more("old", 2);
    assert_one_job_fired_once(&site, "note-old");
}

#[test]
fn nodes_that_come_to_a_line_by_different_edits_declare_it_alike() {
    let site = Site::new("");
    let [a, b] = ["a", "b"].map(|name| {
        write_crontab(&site, name, "old");
        site.node(name, &["--crontab", name])
    });
    site.stdout(&words("jobs pause note-old"));
    for (nth, argument) in ["typo", "new"].into_iter().enumerate() {
        write_crontab(&site, "a", argument);
        a.wait_log("reloaded a", nth + 1);
    }
    write_crontab(&site, "b", "new");
    b.wait_log("reloaded b", 1);
    site.wait_job("note-new", |job| job["state"] == "paused");
    site.stdout(&words("jobs resume note-new"));
    site.wait_lines("new", 2);
    assert!(!(a.log() + &b.log()).contains("declares it differently"));
}

#[test]
fn hosts_with_two_versions_of_a_line_that_are_up_in_turn_share_its_pause() {
    let site = Site::new("");
    write_crontab(&site, "a", "old");
    write_crontab(&site, "b", "old");
    for name in ["a", "b"] {
        site.node(name, &["--crontab", name]).stop();
    }
    site.stdout(&words("jobs pause note-old"));
    write_crontab(&site, "a", "new");
    for (name, job) in [("a", "note-new"), ("b", "note-old"), ("a", "note-new")] {
        let mut node = site.node(name, &["--crontab", name]);
        site.wait_job(job, |job| job["state"] == "paused");
        node.stop();
    }
}

#[test]
fn a_line_keeps_its_pause_though_its_node_was_stopped_as_it_started() {
    let site = Site::new("");
    write_crontab(&site, "tab", "old");
    let mut first = site.serve("a", &["--crontab", "tab"]);
    let mut first = first.stderr(Stdio::piped()).spawn().unwrap();
    // Through a pipe, since to poll a log is too slow.
    let mut log = BufReader::new(first.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("serving")));
    send(first.id() as i32, Signal::TERM);
    assert!(first.wait().unwrap().success());

    site.stdout(&words("jobs pause note-old"));
    write_crontab(&site, "tab", "new");
    let _node = site.node("a", &["--crontab", "tab"]);
    site.wait_job("note-new", |job| job["state"] == "paused");
}

#[test]
fn a_paused_line_stays_paused_when_two_edits_are_undone() {
    let site = Site::new("");
    write_crontab(&site, "tab", "old");
    let _node = site.node("a", &["--crontab", "tab"]);
    site.stdout(&words("jobs pause note-old"));
    for argument in ["new", "newer", "old"] {
        write_crontab(&site, "tab", argument);
        tickonce_testkit::wait_until("the edited line to take over", || {
            let jobs = site.json(&words("jobs list"));
            let is_only = jobs[1].is_null() && jobs[0]["name"] == format!("note-{argument}");
            (is_only && jobs[0]["state"] == "paused").then_some(())
        });
    }
}

#[test]
fn a_line_takes_nothing_over_from_another_crontab() {
    let site = Site::new("");
    write_crontab(&site, "a.tab", "files");
    let _a = site.node("a", &["--crontab", "a.tab"]);
    site.wait_lines("files", 1);
    for argument in ["db", "mail"] {
        write_crontab(&site, "b.tab", argument);
        let mut b = site.node("b", &["--crontab", "b.tab"]);
        site.wait_lines(argument, 1);
        b.stop();
    }
    site.wait_more("files", 1);
}

#[test]
fn on_a_new_host_a_line_takes_over_from_a_crontab_that_is_mostly_the_same() {
    let site = Site::new("");
    for (name, argument) in [("a", "old"), ("b", "new")] {
        let lines = format!("MAILTO=''\n@yearly true\n@yearly date\n@yearly echo {argument}\n");
        site.write(name, &lines);
        let mut node = site.node(name, &["--crontab", name]);
        if name == "a" {
            site.stdout(&words("jobs pause echo-old"));
        }
        tickonce_testkit::wait_until("the line to be paused", || {
            let job = site.json(&words(&format!("jobs show echo-{argument}")));
            (job["state"] == "paused").then_some(())
        });
        node.stop();
    }
}

#[test]
fn a_line_does_not_wait_for_one_that_is_at_work_in_a_crontab_much_like_its_own() {
    let site = Site::new("");
    let _nodes = ["shop", "wiki"].map(|name| {
        write_crontab(&site, "line", name);
        let line = std::fs::read_to_string(site.path("line")).unwrap();
        let tab = format!("{name}.tab");
        site.write(&tab, &format!("{line}@yearly true\n@yearly date\n"));
        let node = site.node(name, &["--crontab", &tab]);
        site.wait_lines(name, 2);
        node
    });
}
