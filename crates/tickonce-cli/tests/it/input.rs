//! Bad input, and the commands that need no store.

use std::fs;
use std::net::TcpListener;
use std::process::Stdio;

use serde_json::json;

use crate::site::Site;

const GOOD: &str = "[jobs.a]\nevery = '1s'\ncommand = 'true'\n";

fn assert_nothing_was_created(site: &Site) {
    assert_eq!(fs::read_dir(site.path(".")).unwrap().count(), 1);
}

#[test]
fn a_bad_file_exits_2_with_every_mistake_before_anything_is_stored() {
    let site = Site::new(&format!(
        "{GOOD}[jobs.b]\ncron = '0 25 * * *'\ntimezone = 'Asia/Shangai'\ntimeout = 30\ncomand = 'true'"
    ));
    for command in ["serve", "check"] {
        let (status, stdout, stderr) = site.run(&[command]);
        assert_eq!(
            (status, stdout.as_str(), stderr.lines().count()),
            (2, "", 4),
            "{stderr}"
        );
        let expected = [
            (5, "hour"),
            (6, "Asia/Shanghai"),
            (7, "30s"),
            (8, "`command`"),
        ];
        for (found, (line, fix)) in stderr.lines().zip(expected) {
            assert!(
                found.starts_with(&format!("tickonce.toml:{line}:1: ")) && found.contains(fix),
                "{found}"
            );
        }
    }
    assert_nothing_was_created(&site);
}

#[test]
fn bad_arguments_exit_2_with_the_cause_before_anything_is_stored() {
    let site = Site::new(GOOD);
    for (args, cause) in [
        (&["serve", "missing.toml"][..], "no such jobs file"),
        (&["serve", "/dev/pts"], "end in .toml"),
        (&["serve", "/dev/zero"], "at most 16 MiB"),
        (&["serve", "postgres://me:s3cret@127.0.0.1/jobs"], "--store"),
        (&["serve", "--lease", "30"], "30s"),
        (&["serve", "--lease", "10ms"], "500ms"),
        (&["serve", "--workers", "0"], "--workers"),
        (&["serve", "--node", ""], "empty"),
        (&["serve", "--listen", "on"], "off"),
        (&["serve", "--namespace", ""], "namespace"),
        (
            &["serve", "--store", "mongo://me:s3cret@127.0.0.1"],
            "sqlite:PATH",
        ),
        (&["next", "0 0 2 ? * 2"], "dialect"),
        (
            &["next", "0", "2", "*", "*", "*"],
            "quote the whole expression",
        ),
        (
            &["next", "@daily", "--timezone", "Mars/Olympus"],
            "Mars/Olympus",
        ),
        (&["next", "@daily", "--after", "tomorrow"], "--after"),
        (&["runs", "show", "7"], "not a run id"),
    ] {
        let (status, _, stderr) = site.run(args);
        assert!(
            status == 2 && stderr.contains(cause) && !stderr.contains("s3cret"),
            "{args:?}: {stderr}"
        );
    }
    assert_nothing_was_created(&site);
}

#[test]
fn an_unreachable_store_is_named_without_its_password() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    // Hangs up on every caller. A closed port might be taken by another test.
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let site = Site::new(GOOD).on(format!("postgres://me:s3cret@{address}/jobs"));
    let (status, _, stderr) = site.run(&["serve"]);
    assert!(
        status == 1 && stderr.contains(&address) && !stderr.contains("s3cret"),
        "{stderr}"
    );
    for args in [
        &["--help"][..],
        &["serve", "--help"],
        &["runs", "list", "-h"],
    ] {
        let help = site.stdout(args);
        assert!(
            help.contains("TICKONCE_STORE") && !help.contains("s3cret"),
            "{help}"
        );
    }
}

#[test]
fn looking_for_a_store_does_not_create_one() {
    let site = Site::new(GOOD);
    let (status, _, stderr) = site.run(&["jobs", "list"]);
    assert!(status == 1 && stderr.contains("tickonce.db"), "{stderr}");
    assert_nothing_was_created(&site);
}

#[test]
fn check_warns_of_a_schedule_that_can_never_fire() {
    let site = Site::new(&format!(
        "{GOOD}[jobs.leap]\ncron = '0 0 30 2 *'\ncommand = 'true'"
    ));
    let (status, stdout, stderr) = site.run(&["check"]);
    assert!(
        status == 0 && stdout.ends_with("tickonce.toml: 2 jobs, no mistakes\n"),
        "{stdout}"
    );
    assert!(
        stderr.starts_with("tickonce.toml:5:1: warning") && stderr.contains("never"),
        "{stderr}"
    );
    assert_eq!(site.json(&["check"])[1]["next"], json!(null));
    assert_eq!(site.json(&["check"])[0]["schedule"], "every second");
    assert_nothing_was_created(&site);
}

#[test]
fn next_gives_the_schedule_in_words_and_its_firings() {
    let site = Site::new("");
    let dublin = [
        "next",
        "0 18 * * *",
        "--timezone",
        "Europe/Dublin",
        "--after",
        "2025-03-29",
        "--count",
        "2",
    ];
    assert_eq!(
        site.json(&dublin),
        json!(["2025-03-29T18:00:00Z", "2025-03-30T17:00:00Z"])
    );
    let text = site.stdout(&dublin);
    let lines: Vec<_> = text.lines().collect();
    assert!(
        lines[0].contains("at 18:00") && lines[0].contains("Europe/Dublin"),
        "{text}"
    );
    assert_eq!(
        lines[2],
        "2025-03-30T17:00:00Z  Sun 2025-03-30 18:00:00 IST"
    );

    let monday = |dialect| {
        site.json(&[
            "next",
            "0 0 0 ? * 2",
            "--dialect",
            dialect,
            "--after",
            "2030-01-06T00:00:00Z",
        ])
    };
    assert_eq!(monday("quartz")[0], "2030-01-07T00:00:00Z");
    assert_eq!(monday("Spring")[0], "2030-01-08T00:00:00Z");
    assert_eq!(site.json(&["next", "0 0 30 2 *"]), json!([]));
    assert!(site.stdout(&["next", "0 0 30 2 *"]).contains("never"));
}

#[test]
fn a_closed_output_is_no_failure() {
    let site = Site::new(GOOD);
    for args in [
        &["next", "@daily"][..],
        &["next", "@daily", "--json", "--count", "5000"],
        &["check"],
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        let output = site
            .command(args)
            .stdout(closed)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert_eq!(
            (output.status.code(), &output.stderr[..]),
            (Some(0), &b""[..])
        );
    }
}
