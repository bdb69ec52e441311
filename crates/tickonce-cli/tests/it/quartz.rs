//! `tickonce import quartz`, on tables that Quartz itself has written.

use std::collections::BTreeMap;
use std::process::Command;

use jiff::Timestamp;
use reqwest::Url;
use serde_json::{Value, json};
use tickonce::Job;
use tickonce_testkit::{Flavor, MySql, Postgres};

use crate::site::Site;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/java/QuartzTables.java");
const JARS: &str = "/usr/share/java/quartz2.jar:/usr/share/java/postgresql.jar:/usr/share/java/mariadb-java-client.jar";

/// The URL as Java takes it.
fn jdbc(url: &str) -> String {
    let url = Url::parse(url).unwrap();
    let driver = if url.scheme() == "mysql" {
        "mariadb"
    } else {
        "postgresql"
    };
    let (port, user, password) = (url.port().unwrap(), url.username(), url.password().unwrap());
    format!(
        "jdbc:{driver}://127.0.0.1:{port}{}?user={user}&password={password}",
        url.path()
    )
}

/// Gives a line for each timed trigger: its name, and its first firings by Quartz's reckoning.
fn fill(url: &str, prefix: &str) -> String {
    let mut java = Command::new("java");
    java.args([
        "-XX:TieredStopAtLevel=1",
        "-Dfile.encoding=UTF-8",
        "-cp",
        JARS,
        SOURCE,
    ]);
    let output = java
        .args([
            &format!("{}&allowPublicKeyRetrieval=true", jdbc(url)),
            prefix,
        ])
        .output()
        .expect("java should be installed");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

struct Imported {
    file: String,
    report: String,
    jobs: BTreeMap<String, Job>,
}

fn import(url: &str, options: &[&str]) -> Imported {
    let site = Site::new("");
    let (status, file, report) = site.run(&[&["import", "quartz", url], options].concat());
    assert_eq!(status, 0, "{report}");
    site.write("tickonce.toml", &file);
    site.stdout(&["check"]);
    let loaded = tickonce_file::load(&site.path("tickonce.toml"), Timestamp::now()).unwrap();
    let jobs = loaded
        .jobs
        .into_iter()
        .map(|job| (job.name().to_owned(), job));
    Imported {
        file,
        report,
        jobs: jobs.collect(),
    }
}

impl Imported {
    fn key(&self, job: &str, key: &str) -> Value {
        tickonce_file::keys(&self.jobs[job])
            .remove(key)
            .unwrap_or_default()
    }
}

fn every_trigger_is_carried_over_or_reported(url: &str, prefix: &str) {
    let firings = fill(url, prefix);
    let shop = import(
        url,
        &[
            "--prefix",
            prefix,
            "--scheduler",
            "shop",
            "--timezone",
            "Asia/Shanghai",
        ],
    );
    assert_eq!(firings.lines().count(), 9);
    for (name, times) in firings.lines().filter_map(|line| line.split_once(' ')) {
        let ours = shop.jobs[name].upcoming(Timestamp::now()).take(200);
        let ours: Vec<_> = ours.map(|time| time.as_millisecond().to_string()).collect();
        assert_eq!(ours.join(" "), times, "{name}\n{}", shop.file);
    }
    assert_eq!(shop.jobs.len(), 14, "{}", shop.file);
    for (job, key, expected) in [
        ("mondays", "misfire", json!("skip")),
        ("mondays", "misfire_after", json!("1m")),
        ("offset", "misfire", json!("catch-up")),
        ("endless", "misfire", json!("skip")),
        ("five", "misfire", Value::Null),
        ("report", "overlap", json!("allow")),
        ("report", "payload", json!({ "to": "all", "mode": "quick" })),
        ("stock-sync-day", "overlap", json!("queue")),
        ("stock-sync-day", "priority", json!(2)),
        ("stock-sync-night", "lane", json!("stock-sync")),
        ("manual", "on_demand", json!(true)),
    ] {
        assert_eq!(shop.key(job, key), expected, "{job}, {key}");
    }
    assert!(shop.jobs.keys().all(|job| shop.key(job, "paused") == true));
    assert_eq!(shop.jobs["report"].upcoming(Timestamp::now()).count(), 10);
    let command = shop.key("report", "command");
    let placeholder = Command::new("sh")
        .args(["-c", command.as_str().unwrap()])
        .output();
    assert_eq!(placeholder.unwrap().status.code(), Some(1));
    for comment in [
        "# Class: QuartzTables$Serial",
        "# 日报\n# [jobs.x]",
        "DEFAULT.report was paused",
        "# [jobs.rare]",
    ] {
        assert!(shop.file.contains(comment), "{comment}\n{}", shop.file);
    }
    let expected = [
        "trigger DEFAULT.odd: warning: the job's data holds serialised",
        "trigger DEFAULT.odd: warning: its job requests recovery",
        "trigger DEFAULT.odd: warning: its calendar \"weekends\"",
        "trigger DEFAULT.rare: warning: left out, and written as a comment: no schedule fires every 5 month",
        "Imported 14 jobs and left out 1, with 4 warnings.",
    ];
    let lines: Vec<_> = shop.report.lines().collect();
    assert!(
        lines.len() == expected.len()
            && lines
                .iter()
                .zip(expected)
                .all(|(line, start)| line.starts_with(start)),
        "{}",
        shop.report
    );

    let both = import(&jdbc(url), &["--prefix", prefix]);
    assert_eq!(
        both.key("office-report", "payload"),
        json!({ "to = 收件人": "a=b\n\\ 😀" })
    );
    assert_eq!(both.key("shop-report", "cron"), "0 0 2 * * ?");
    assert!(
        both.report
            .contains("scheduler \"shop\", trigger DEFAULT.hours: warning: it stores no time zone")
    );

    let site = Site::new("");
    for (options, fix) in [
        (&["--prefix", "NONE_"][..], prefix.to_lowercase()),
        (
            &["--prefix", prefix, "--scheduler", "shp"],
            "[\"office\", \"shop\"]".into(),
        ),
    ] {
        let (status, file, report) = site.run(&[&["import", "quartz", url], options].concat());
        assert!(
            status == 2 && file.is_empty() && report.to_lowercase().contains(&fix),
            "{report}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL, Java and Quartz; run scripts/test"]
fn quartz_on_postgres_is_imported_by_a_user_who_can_only_read() {
    let server = Postgres::start();
    every_trigger_is_carried_over_or_reported(&server.url(), "QRTZ_");

    server.sql(
        "CREATE USER reader PASSWORD 'p'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
         UPDATE qrtz_triggers SET trigger_state = 'COMPLETE' WHERE trigger_name = 'once';
         UPDATE qrtz_triggers SET trigger_type = 'BLOB' WHERE trigger_name = 'weekly';
         UPDATE qrtz_triggers SET start_time = 1234 WHERE trigger_name = 'endless';
         UPDATE qrtz_simple_triggers SET times_triggered = 3 WHERE trigger_name = 'five';
         UPDATE qrtz_cron_triggers SET cron_expression = '0 0 25 * * ?' WHERE trigger_name = 'offset'",
    );
    let mut url = Url::parse(&server.url()).unwrap();
    url.set_username("reader")
        .and(url.set_password(Some("p")))
        .unwrap();
    let before = Timestamp::now();
    let used = import(url.as_str(), &["--scheduler", "shop"]);
    for name in ["once", "weekly", "offset"] {
        let line = format!("trigger DEFAULT.{name}: warning: left out");
        assert!(
            !used.jobs.contains_key(name) && used.report.contains(&line),
            "{}",
            used.report
        );
    }
    assert_eq!(used.key("five", "max_runs"), 2);
    let start: Timestamp = serde_json::from_value(used.key("endless", "start")).unwrap();
    assert!(
        start >= before && start.as_millisecond() % 90_000 == 1234,
        "{start}"
    );
}

#[test]
#[ignore = "needs MariaDB, Java and Quartz; run scripts/test"]
fn quartz_on_mariadb_is_imported_with_its_prefix() {
    let server = MySql::start_with(Flavor::MariaDb, &[("character-set-server", "utf8mb4")]);
    every_trigger_is_carried_over_or_reported(&server.url(), "JOBS_");
}

#[test]
#[ignore = "needs MySQL, Java and Quartz; run scripts/test"]
fn quartz_on_mysql_is_imported() {
    let server = MySql::start(Flavor::MySql);
    every_trigger_is_carried_over_or_reported(&server.url(), "QRTZ_");
}

#[test]
fn bad_options_are_refused_before_connecting_and_repeat_no_password() {
    let site = Site::new("");
    for (url, options, cause) in [
        (
            "postgres://u:s3cret@127.0.0.1:1/a",
            &["--prefix", "x; DROP"][..],
            "only letters",
        ),
        (
            "postgres://u:s3cret@127.0.0.1:1/a",
            &["--timezone", "Mars/Olympus"],
            "Mars/Olympus",
        ),
        ("postgres://u:s3cret/x@127.0.0.1:1/a", &[], "percent-encode"),
        (
            "mysql://u:s3cret@127.0.0.1:1/a?useSSL=true",
            &[],
            "parameter",
        ),
        ("mysql://u:s3cret@127.0.0.1:1", &[], "no database"),
        (
            "jdbc:mysql://u:s3cret@127.0.0.1:1?useSSL=false&useUnicode=true",
            &[],
            "names no database",
        ),
        ("oracle://u:s3cret@127.0.0.1:1/a", &[], "kind of database"),
    ] {
        let (status, _, stderr) = site.run(&[&["import", "quartz", url], options].concat());
        assert!(
            status == 2 && stderr.contains(cause) && !stderr.contains("s3cret"),
            "{url}: {stderr}"
        );
    }
}

#[test]
fn the_parameters_of_a_stores_url_are_no_bad_input() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    // Hangs up on whoever comes.
    std::thread::spawn(move || listener.incoming().for_each(drop));
    for (scheme, query, expected) in [
        ("postgres", "application_name=a&shedlock_table=b", 1),
        ("mysql", "shedlock_session_zone=UTC", 1),
        ("postgres", "requireSSL=true", 2),
    ] {
        let url = format!("{scheme}://ann@{address}/jobs?{query}");
        let (status, _, stderr) = Site::new("").run(&["import", "quartz", &url]);
        assert_eq!(status, expected, "{query}: {stderr}");
    }
}
