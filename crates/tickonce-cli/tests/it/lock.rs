//! `lock` and `locks`, away from a terminal.

use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::json;
use tickonce_testkit::{Postgres, Proxy, wait_until};

use crate::site::{BINARY, Node, Site, is_alive, wait_dead};

/// Runs until the test writes `go`, or for a minute.
pub(crate) const UNTIL_GO: &str = "for _ in $(seq 1200); do [ -e go ] && break; sleep 0.05; done";
/// Two processes, of which one ignores TERM.
const FAMILY: &str = r#"
    sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 100' &
    echo $$ >> pids; wait"#;

fn named_store() -> Site {
    Site::new("").on("sqlite:tickonce.db".into())
}

fn lock(site: &Site, options: &[&str], script: &str) -> Command {
    site.command(&[&["lock", "a"], options, &["--", "sh", "-c", script]].concat())
}

fn start(site: &Site, options: &[&str], script: &str) -> Node {
    site.spawn(&mut lock(site, options, script))
}

/// Holds the lock until `go`.
fn holder(site: &Site, options: &[&str]) -> Node {
    let before = site.lines("held").len();
    let script = format!("echo $TICKONCE_TOKEN >> held; {UNTIL_GO}");
    let holder = start(site, options, &script);
    site.wait_lines("held", before + 1);
    holder
}

fn try_once(site: &Site, options: &[&str]) -> i32 {
    let output = lock(site, options, "true").output().unwrap();
    output.status.code().unwrap()
}

pub(crate) fn assert_free(site: &Site) {
    assert_eq!(site.json(&["locks", "list"]), json!([]));
}

#[test]
fn streams_arguments_environment_and_status_pass_through() {
    let site = Site::new("").on("sqlite:other.db".into());
    let script = r#"cat; echo "$1 $TICKONCE_STORE"; echo trouble >&2; exit 7"#;
    let mut child = (lock(&site, &[], script).args(["sh", "--json"]))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(b"\xff\n").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.stdout, b"\xff\n--json sqlite:other.db\n");
    assert_eq!(output.stderr, b"trouble\n");
    assert_eq!(output.status.code(), Some(7));
    assert_free(&site);
}

#[test]
fn each_way_to_end_has_its_status_and_frees_the_lock() {
    let site = named_store();
    for (command, status, message) in [
        (&["true"][..], 0, ""),
        (&["sh", "-c", "kill -KILL $$"], 137, ""),
        (&["sh", "-c", "kill -PIPE $$"], 141, ""),
        (
            &["no-such-program"],
            127,
            "cannot start \"no-such-program\"",
        ),
        (&["./tickonce.toml"], 126, "Permission denied"),
    ] {
        let (got, stdout, stderr) = site.run(&[&["lock", "a", "--"], command].concat());
        assert_eq!((got, stdout.as_str()), (status, ""), "{stderr}");
        assert!(stderr.contains(message), "{stderr}");
        assert_eq!(stderr.is_empty(), message.is_empty(), "{stderr}");
        assert_free(&site);
    }
}

#[test]
fn a_busy_lock_is_named_unless_quiet_and_a_waiter_follows_with_a_higher_token() {
    let site = named_store();
    let mut first = holder(&site, &[]);
    let mut waiter = start(
        &site,
        &["--wait", "forever"],
        "echo $TICKONCE_TOKEN >> held",
    );
    let busy = "tickonce: lock \"a\" is busy\n";
    for (options, said) in [
        (&[][..], busy),
        (&["--wait", "300ms"], busy),
        (&["--quiet"], ""),
    ] {
        let args = [&["lock", "a"], options, &["--", "echo", "ran"]].concat();
        assert_eq!(site.run(&args), (75, String::new(), said.into()));
    }
    assert_eq!(try_once(&site, &["--namespace", "other"]), 0);
    assert_eq!(site.lines("held").len(), 1);
    site.write("go", "");
    assert!(first.wait().success() && waiter.wait().success());
    let token = |line: usize| site.lines("held")[line].parse::<u64>().unwrap();
    assert!(token(0) < token(1));
}

#[test]
fn a_limit_lets_that_many_in() {
    let (site, limit) = (named_store(), ["--limit", "2"]);
    let _holders = [holder(&site, &limit), holder(&site, &limit)];
    assert_eq!(try_once(&site, &limit), 75);
}

fn three_servers_run_a_crontab_line_once(site: &Site) {
    let server = || start(site, &["--at-least", "10m"], "echo >> ran");
    let mut statuses = [server(), server(), server()].map(|mut server| server.wait().code());
    statuses.sort();
    assert_eq!(statuses, [Some(0), Some(75), Some(75)]);
    // One whose clock is late comes when the command is long over.
    let mut late = server();
    assert_eq!((late.wait().code(), late.log()), (Some(75), String::new()));
    assert_eq!(site.lines("ran").len(), 1);
}

#[test]
fn at_least_runs_a_crontab_line_once_on_sqlite() {
    three_servers_run_a_crontab_line_once(&named_store());
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn at_least_runs_a_crontab_line_once_on_postgres() {
    let server = Postgres::start();
    three_servers_run_a_crontab_line_once(&Site::new("").on(server.url()));
}

#[test]
fn signals_reach_the_command_which_keeps_the_lock_until_it_ends() {
    let site = named_store();
    let script = "for s in HUP TERM USR1 USR2; do trap \"echo $s >> heard\" $s; done
        echo ready >> heard; until [ -e go ]; do sleep 0.05; done; exit 3";
    let mut holder = start(&site, &[], script);
    let signals = [Signal::HUP, Signal::TERM, Signal::USR1, Signal::USR2];
    for (heard, signal) in (1..).zip(signals) {
        site.wait_lines("heard", heard);
        holder.signal(signal);
    }
    let heard = site.wait_lines("heard", 5);
    assert_eq!(heard, ["ready", "HUP", "TERM", "USR1", "USR2"]);
    assert_eq!(try_once(&site, &[]), 75);
    site.write("go", "");
    assert_eq!(holder.wait().code(), Some(3));
    assert_free(&site);
}

#[test]
fn what_a_signalled_shell_leaves_running_is_gone_before_the_next_holder_starts() {
    let site = named_store();
    let mut holder = start(&site, &[], FAMILY);
    site.wait_pids("pids", 2);
    let script =
        "for p in $(cat pids); do ! grep -qs '^State:.[^ZX]' /proc/$p/status || exit 1; done";
    let mut next = start(&site, &["--wait", "1m"], script);
    holder.signal(Signal::TERM);
    assert_eq!(holder.wait().code(), Some(143));
    assert_eq!(next.wait().code(), Some(0));
}

#[test]
fn what_a_command_puts_in_the_background_is_left_alone() {
    let site = named_store();
    let script = format!("({UNTIL_GO}; echo >> survived) &");
    assert!(start(&site, &[], &script).wait().success());
    assert_free(&site);
    site.write("go", "");
    site.wait_lines("survived", 1);
}

#[test]
fn under_nohup_the_command_ignores_a_hangup_too() {
    let site = named_store();
    let mut nohup = site.program("nohup");
    nohup.args([BINARY, "lock", "a", "--", "sh", "-c", "kill -HUP $$ $PPID"]);
    assert_eq!(nohup.output().unwrap().status.code(), Some(0));
}

#[test]
fn a_signal_while_waiting_leaves_nothing_behind() {
    let site = named_store();
    let _holder = holder(&site, &["--ttl", "10m"]);
    let mut waiter = start(&site, &["--wait", "10m"], "echo >> ran");
    // It starts its guard just before it asks, which takes less time than another's whole try.
    waiter.guard();
    assert_eq!(try_once(&site, &[]), 75);
    waiter.signal(Signal::TERM);
    assert_eq!((waiter.wait().code(), waiter.log()), (Some(143), "".into()));
    site.write("go", "");
    wait_until("the release", || {
        (site.json(&["locks", "list"]) == json!([])).then_some(())
    });
    assert_eq!(try_once(&site, &[]), 0);
    assert!(site.lines("ran").is_empty());
}

/// Does `fault` to a holder; its command must be gone by the time another gets the lock.
fn outlived(site: &Site, options: &[&str], next: &[&str], fault: impl FnOnce(&Node)) -> Node {
    let holder = start(site, options, FAMILY);
    let pids = site.wait_pids("pids", 2);
    fault(&holder);
    let mut next = lock(site, &[&["--wait", "1m"], next].concat(), "true");
    assert!(next.status().unwrap().success());
    assert!(!pids.iter().any(|pid| is_alive(*pid)));
    holder
}

fn assert_lost(mut holder: Node) {
    assert_eq!(holder.wait().code(), Some(76));
    assert!(holder.log().contains("lock \"a\" was lost"));
}

#[test]
fn the_command_dies_with_a_holder_that_is_killed() {
    outlived(&named_store(), &["--ttl", "4s"], &[], |holder| {
        holder.signal(Signal::KILL);
    });
}

#[test]
fn the_command_dies_while_its_holder_is_frozen() {
    let site = named_store();
    // Frozen between two renewals, it holds no lock on the SQLite file.
    let holder = outlived(&site, &["--ttl", "6s"], &[], |holder| {
        holder.signal(Signal::STOP);
    });
    holder.signal(Signal::CONT);
    assert_lost(holder);
}

#[test]
fn at_most_ends_the_command() {
    let mut holder = outlived(&named_store(), &["--at-most", "4s"], &[], |_| ());
    assert_eq!(holder.wait().code(), Some(76));
    assert!(holder.log().contains("lock \"a\" reached --at-most"));
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn the_command_dies_when_the_store_is_out_of_reach_and_that_is_never_busy() {
    let server = Postgres::start();
    let proxy = Proxy::start(server.port());
    let site = Site::new("").on(server.url_via(&proxy));
    let direct = ["--store", &server.url()];
    assert_lost(outlived(&site, &["--ttl", "8s"], &direct, |_| proxy.cut()));
    let (status, stdout, stderr) = site.run(&["lock", "a", "--", "echo", "ran"]);
    assert_eq!((status, stdout.as_str()), (1, ""));
    assert!(stderr.starts_with("error:") && !stderr.contains(server.password()));
}

#[test]
fn a_lock_is_renewed_past_its_ttl() {
    let site = named_store();
    assert!(start(&site, &["--ttl", "4s"], "sleep 6").wait().success());
}

#[test]
fn locks_are_listed_and_releasing_one_ends_its_command() {
    let site = named_store();
    let holder = start(
        &site,
        &["--ttl", "6s", "--at-most", "1h"],
        &format!("echo $TICKONCE_TOKEN > token; {FAMILY}"),
    );
    let (pids, token) = (site.wait_pids("pids", 2), site.lines("token").remove(0));
    site.stdout(&["lock", "日报 / b", "--at-least", "2h", "--", "true"]);

    let listed = site.json(&["locks", "list"]);
    let by = listed[0]["holder"].as_str().unwrap();
    assert!(by.ends_with(&format!(":{}", holder.pid())), "{listed}");
    assert_eq!(listed[0]["token"], token);
    assert_eq!(listed[1]["name"], "日报 / b");
    let table = site.stdout(&["locks", "list"]);
    let first: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(first[..3], ["a", by, &token]);
    let table = site.stdout(&["locks", "list", "日报"]);
    assert_eq!(table.lines().count(), 2);
    assert!(
        table.contains("  1h 59m") || table.contains("  2h"),
        "{table}"
    );

    for name in ["a", "日报 / b"] {
        site.stdout(&["locks", "release", name]);
    }
    assert_lost(holder);
    wait_dead(&pids);
    assert_free(&site);
    let (status, _, stderr) = site.run(&["locks", "release", "a"]);
    assert!(status == 1 && stderr.contains("is not taken"), "{stderr}");
}

#[test]
fn locks_can_have_a_store_of_their_own_which_help_does_not_show() {
    let site = Site::new("");
    let mut take = lock(&site, &["--at-least", "10m"], "true");
    take.env("TICKONCE_LOCKS", "sqlite:s3cret.db");
    assert!(take.status().unwrap().success());
    let listed = site.json(&["locks", "list", "--locks", "sqlite:s3cret.db"]);
    assert_eq!(listed[0]["name"], "a");
    assert_eq!(site.run(&["locks", "list"]).0, 1);
    assert!(!site.path("tickonce.db").exists());

    let mut help = site.command(&["lock", "--help"]);
    help.env("TICKONCE_LOCKS", "sqlite:s3cret.db");
    let help = String::from_utf8(help.output().unwrap().stdout).unwrap();
    assert!(help.contains("TICKONCE_LOCKS") && !help.contains("s3cret"));
}

#[test]
fn bad_input_is_refused_with_the_reason_before_a_store_is_made() {
    let (site, long) = (Site::new(""), "x".repeat(1000));
    for (args, reason) in [
        (&[""][..], "name"),
        (&[&long], "200"),
        (&["a\nb"], "control"),
        (&["a", "--ttl", "1ms"], "ttl"),
        (&["a", "--wait", "soon"], "--wait"),
        (&["a", "--at-least", "2m", "--at-most", "1m"], "is above"),
        (&["a", "--limit", "0"], "limit is 0"),
        (&["a", "--limit", "2", "--shedlock"], "one holder"),
        (&["a", "--locks", "nowhere:"], "not a store's URL"),
        (&["a", "echo"], "put -- before the command"),
    ] {
        let (status, stdout, stderr) = site.run(&[&["lock"], args, &["--", "echo"]].concat());
        assert_eq!((status, stdout.as_str()), (2, ""), "{args:?}: {stderr}");
        assert!(stderr.contains(reason), "{args:?}: {stderr}");
    }
    assert_eq!(site.run(&["lock", "a", "--"]).0, 2);
    assert!(!site.path("tickonce.db").exists());
    assert_eq!(try_once(&site, &["--store", "memory:", "--shedlock"]), 2);
}

#[test]
fn the_default_store_gets_a_warning_and_is_refused_inside_a_job() {
    let site = Site::new(&format!(
        "[jobs.inner]\ncron = '@reboot'\ncommand = ['{BINARY}', 'lock', 'a', '--', 'true']\n"
    ));
    let _node = site.node("a", &["--store", "sqlite:node.db"]);
    let store = ["--store", "sqlite:node.db"];
    wait_until("the refusal", || {
        let runs = site.json(&[&["runs", "list"][..], &store].concat());
        (runs[0]["reason"] == "exit status 2").then_some(())
    });
    let output = site.stdout(&[&["runs", "logs", "--job", "inner"][..], &store].concat());
    assert!(output.contains("the job's `lock` key"), "{output}");
    assert!(!site.path("tickonce.db").exists());

    let (status, stdout, stderr) = site.run(&["lock", "a", "--", "echo", "ran"]);
    assert_eq!((status, &*stdout), (2, ""));
    assert!(
        stderr.contains("give --store or TICKONCE_STORE"),
        "{stderr}"
    );
    assert!(!site.path("tickonce.db").exists());
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn without_a_terminal_a_doubtful_shedlock_setting_is_an_error_and_nothing_runs() {
    let server = Postgres::start_plain(&[]);
    let job = "[jobs.a]\nevery = '1h'\ncommand = 'true'\nlock = { layout = 'shedlock' }";
    let site = Site::new(job).on(server.url());
    let refused = |parameters: &str, status, part: &str| {
        let store = format!("{}?{parameters}", server.url());
        let lock = ["lock", "a", "-q", "--shedlock", "--store", &store];
        let (found, _, error) = site.run(&[&lock[..], &["--", "touch", "ran"]].concat());
        assert!(found == status && error.contains(part), "{found}: {error}");
        assert!(!site.path("ran").exists());
    };
    server.sql(
        "CREATE SCHEMA app;
         CREATE TABLE app.shedlock (name varchar(64) PRIMARY KEY, lock_until timestamp NOT NULL,
           locked_at timestamp NOT NULL, locked_by varchar(255) NOT NULL)",
    );
    let java_takes = |name: &str, zone: &str| {
        let now = format!("timezone('{zone}', now())");
        server.sql(&format!(
            "DELETE FROM app.shedlock;
             INSERT INTO app.shedlock VALUES ('{name}', {now} + interval '1 hour', {now}, 'jvm')"
        ));
    };
    java_takes("a", "America/Bogota");
    refused("shedlock_time=utc", 1, "found app.shedlock");
    refused("", 1, "add shedlock_time");
    let table = "shedlock_table=app.shedlock";
    refused(table, 2, "suggests a zone at UTC-05");
    refused(&format!("{table}&shedlock_time=America/Bogota"), 75, "");

    java_takes("another", "Asia/Shanghai");
    refused(&format!("{table}&shedlock_time=utc"), 2, "Asia/Shanghai");

    let (status, _, error) = site.run(&["serve"]);
    assert!(
        status == 2 && error.contains("add shedlock_time"),
        "{error}"
    );
}
