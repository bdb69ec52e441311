mod containers;
mod edits;
mod imports;
mod model;
mod samples;

use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Host, Options, Translated, translate};
use crate::Mistakes;

const NOW: Timestamp = Timestamp::constant(1_900_000_000, 0);
const HOST_ZONE: &str = "Europe/Oslo";

struct Debian;

impl Host for Debian {
    fn has_user(&self, name: &str) -> bool {
        [
            "root", "www-data", "backup", "nobody", "daemon", "sync", "ann",
        ]
        .contains(&name)
    }

    fn has_program(&self, name: &str) -> bool {
        ["sync", "ls"].contains(&name)
    }
}

fn options(system: bool) -> Options {
    Options {
        system,
        every_node: false,
        inherit_env: false,
        served: true,
        timezone: HOST_ZONE.into(),
        owner: "ann".into(),
        mail_failures: Vec::new(),
        smtp: None,
    }
}

fn attempt(bytes: impl AsRef<[u8]>, options: &Options) -> Result<Translated, Mistakes> {
    translate(Path::new("tab"), bytes.as_ref(), options, &Debian, NOW)
}

/// The file that was written, read back as plain TOML.
struct Imported {
    /// In file order.
    jobs: Vec<(String, Value)>,
    alerts: Vec<Value>,
    translated: Translated,
}

impl Imported {
    fn new(bytes: impl AsRef<[u8]>, options: &Options) -> Self {
        let translated = attempt(bytes, options).unwrap();
        let loaded = crate::parse(Path::new("file"), translated.file.as_bytes(), NOW).unwrap();
        let file = json!(toml::from_str::<toml::Table>(&translated.file).unwrap());
        let job = |job: &tickonce::Job| (job.name().into(), file["jobs"][job.name()].clone());
        let alerts = file["alerts"].as_object().into_iter();
        Self {
            jobs: loaded.jobs.iter().map(job).collect(),
            alerts: alerts.flat_map(|alerts| alerts.values().cloned()).collect(),
            translated,
        }
    }

    /// The only alert that covers the job.
    fn alert(&self, job: &str) -> Option<&Value> {
        let covers = |alert: &&Value| alert["jobs"].as_array().unwrap().contains(&json!(job));
        let mut alerts = self.alerts.iter().filter(covers);
        let alert = alerts.next();
        assert_eq!(alerts.next(), None);
        alert
    }

    fn values(&self, key: &str) -> Value {
        self.jobs.iter().map(|(_, job)| job[key].clone()).collect()
    }
}

fn import(text: &str) -> Imported {
    Imported::new(text, &options(false))
}

fn mistakes(text: impl AsRef<[u8]>, system: bool) -> String {
    let refused = attempt(text, &options(system)).err();
    refused.expect("a mistake").0.join("\n")
}

fn warnings(text: &str, system: bool) -> String {
    (Imported::new(text, &options(system)).translated.warnings).join("\n")
}

#[test]
fn a_job_keeps_the_ways_of_cron_and_gets_no_timeout() {
    let imported = import("SHELL=/bin/bash\nRANDOM_DELAY=12\n0 2 * * * ./x\n@reboot ./y");
    let env = json!({ "SHELL": "/bin/bash", "RANDOM_DELAY": "12" });
    let expected = json!({
        "cron": "0 2 * * *", "timezone": HOST_ZONE, "jitter": "12m", "command": "./x",
        "shell": "/bin/bash", "env": env, "clean_env": true, "cwd": "~",
        "overlap": "allow", "misfire": "skip", "misfire_after": "1m", "carry_on": true,
    });
    assert_eq!(imported.jobs[0].1, expected);
    assert_eq!(imported.values("jitter"), json!(["12m", null]));
    assert_eq!(imported.values("carry_on"), json!([true, true]));
    assert_eq!(imported.translated.warnings.len(), 1);

    let every_node = Options {
        every_node: true,
        ..options(false)
    };
    let imported = Imported::new("@daily ./x", &every_node);
    assert_eq!(imported.values("every_node"), json!([true]));
}

#[test]
fn settings_can_be_taken_back() {
    let imported = import(
        "CRON_TZ=:Asia/Tokyo\nRANDOM_DELAY=5\n'A B' = ' x '\nC=it's\n@daily a\n\
         CRON_TZ=\nRANDOM_DELAY=0\nMAILTO=\nC=\n@daily b",
    );
    assert_eq!(
        imported.values("timezone"),
        json!(["Asia/Tokyo", HOST_ZONE])
    );
    assert_eq!(imported.values("jitter"), json!(["5m", null]));
    let env = imported.values("env");
    assert_eq!(
        [&env[0]["A B"], &env[0]["C"], &env[1]["C"]],
        [" x ", "it's", ""]
    );
    assert!(imported.alert("a").is_some() && imported.alert("b").is_none());
}

#[test]
fn mail_keeps_its_sender_its_users_and_cronies_only_on_failure() {
    let text = "@daily root a\n@daily backup b\nMAILFROM=t@example.org\n@daily root -n c\n\
                MAILTO=x@example.org, y\n@daily root d";
    let imported = Imported::new(text, &options(true));
    let route = |job| {
        imported
            .alert(job)
            .map(|alert| json!([alert["mail"], alert["on"]]))
    };
    let from = "t@example.org";
    let expected = [
        json!([{ "sendmail": true, "to": ["root"] }, ["output"]]),
        json!([{ "sendmail": true, "to": ["backup"] }, ["output"]]),
        json!([{ "sendmail": true, "from": from, "to": ["root"] }, ["failed", "timed_out", "lost", "interrupted"]]),
        json!([{ "sendmail": true, "from": from, "to": ["x@example.org", "y"] }, ["output"]]),
    ];
    assert_eq!(["a", "b", "c", "d"].map(route), expected.map(Some));
    assert_eq!(imported.values("command"), json!(["a", "b", "c", "d"]));
}

#[test]
fn a_name_says_what_the_command_does_and_holds_no_password() {
    let cases = [
        ("/usr/local/bin/backup.sh --full >/dev/null 2>&1", "backup"),
        (
            "cd /srv/shop && php artisan schedule:run >> log",
            "artisan-schedule-run",
        ),
        (
            "test -x /usr/sbin/anacron || ( cd / && run-parts --report /etc/cron.daily )",
            "run-parts-cron-daily",
        ),
        (
            "flock -n /tmp/a.lock nice -n 19 python3.12 /opt/report.py weekly",
            "report-weekly",
        ),
        ("PGPASSWORD=secret pg_dump shop | gzip > x", "pg_dump-shop"),
        ("A='se&cret word' B=se\\;cret restic prune", "restic-prune"),
        ("TOKEN=secret", "TOKEN"),
        ("mysqldump -p secret shop", "mysqldump"),
        ("curl https://ann:secret@example.org/ping", "curl"),
        ("[ -d /x ]", "job"),
        ("./清理.sh", "清理"),
    ];
    let text: String = cases
        .map(|(command, _)| format!("@daily {command}\n"))
        .concat();
    let names = Vec::from_iter(import(&text).jobs.into_iter().map(|job| job.0));
    assert_eq!(names, cases.map(|(_, name)| name));
}

#[test]
fn namesakes_keep_their_names_wherever_they_stand() {
    let mut lines = vec![
        ("0 1 * * * backup --full", "backup-3430ae"),
        ("0 2 * * * backup --quick", "backup-2bb8a3"),
        ("0 3 * * * ping", "ping-2148e9"),
        ("0 4 * * * ping", "ping-673e8e"),
        ("0 5 * * * report", "report"),
    ];
    let check = |lines: &[(&str, &str)]| {
        let text = String::from_iter(lines.iter().map(|(line, _)| format!("{line}\n")));
        let names = Vec::from_iter(import(&text).jobs.into_iter().map(|job| job.0));
        assert_eq!(names, Vec::from_iter(lines.iter().map(|line| line.1)));
    };
    check(&lines);
    lines[0].0 = "30 1 * * * backup --full";
    lines.insert(0, ("0 6 * * * backup --logs", "backup-27b0de"));
    lines.reverse();
    check(&lines);
    check(&[("@daily x", "x-f0274c"), ("@daily x", "x-f0274c-2")]);
}

#[test]
fn comments_stay_with_their_jobs_in_any_encoding() {
    let imported = Imported::new(b"# caf\xe9\n\n# Nightly\n@daily x\n# end", &options(false));
    let file = imported.translated.file;
    assert!(file.contains("# caf\u{fffd}\n\n# Nightly\n[jobs.x]") && file.contains("# end\n"));
}

#[test]
fn a_percent_sign_is_doubted_only_where_it_looks_like_part_of_the_command() {
    let doubted = |command| warnings(&format!("@daily {command}"), false).contains("bare %");
    for command in [
        "date \"+%H:%M\"",
        "date +%F",
        "date +\\%Y-%m",
        "tar czf a-$(date -I -d x%d).tgz .",
        "echo 'half%way'",
        "curl https://example.org/a%20b",
        "curl -w %{http_code} x",
        "stat -c %s file",
        "expr 17 % 5",
        "echo ${file%.gz}",
        "check --warn 90%",
        "cpulimit --limit=50% work",
        "echo done # 100% sure",
        "report a%bc >/dev/null",
    ] {
        assert!(doubted(command), "{command}");
    }
    for command in [
        "date +\\%F",
        "mail -s \"It's late\" ann%Ann,%%go home.%",
        "cat %first row%second row",
        "true%heading%%body%",
        "cat >> log%a line",
    ] {
        assert!(!doubted(command), "{command}");
    }
}

#[test]
fn backslashes_pair_up_in_the_command_but_not_in_its_input() {
    let imported = import("@daily a\\\\%b\\\\%c\n@daily a\\\n@daily a%");
    assert_eq!(imported.values("command"), json!(["a\\\\", "a\\", "a"]));
    assert_eq!(imported.values("stdin"), json!(["b\\%c\n", null, null]));
}

#[test]
fn failures_are_mailed_for_every_job_and_only_local_users_still_need_sendmail() {
    let options = Options {
        mail_failures: vec!["ops@example.org".into()],
        smtp: Some("${SMTP_URL}".into()),
        ..options(false)
    };
    let by_smtp = |to: &str| json!({ "smtp": "${SMTP_URL}", "from": to, "to": [to] });
    let failures = json!({ "mail": by_smtp("ops@example.org") });
    let imported = Imported::new(
        "MAILFROM=root\nMAILTO=a@example.org\n@daily x\n@daily y",
        &options,
    );
    let output = json!({ "mail": by_smtp("a@example.org"), "on": ["output"], "jobs": ["x", "y"] });
    assert_eq!(imported.alerts, [failures.clone(), output]);
    assert!(!imported.translated.uses_sendmail);

    let imported = Imported::new("@daily x\nMAILTO=''\n@daily y", &options);
    let mail = json!({ "sendmail": true, "to": ["ann"] });
    let output = json!({ "mail": mail, "on": ["output"], "jobs": ["x"] });
    assert_eq!(imported.alerts, [failures, output]);
    assert!(imported.translated.uses_sendmail);
}

#[test]
fn what_will_differ_is_reported_with_its_line() {
    for (line, warning) in [
        ("0 0 * * sat-sun x", "ends on Sunday"),
        ("0 0 * * 5#3 x", "one week of the month"),
        ("0 0 31 2 * x", "can never fire"),
        ("*/90 * * * * x", "step 90"),
        ("-0 0 * * * x", "leading `-`"),
        ("@daily -n x", "with -n"),
        ("@daily /usr/bin/flock -n /tmp/x x", "one host only"),
        ("@daily echo a\\\\b", "two backslashes"),
        ("MAILTO=$USER", "send no mail"),
        ("MAILTO=ann # me", "send no mail"),
        ("MAILTO=-oQ/tmp", "send no mail"),
        ("MAILFROM=a b", "usual sender"),
        ("RANDOM_DELAY=1441", "delays nothing"),
        ("RANDOM_DELAY=5", "Debian's cron ignores it"),
        ("CRON_TZ=Australia/Sydney", "host's time (Europe/Oslo)"),
        ("PGPASSWORD=x", "looks like a secret"),
        ("@daily PGPASSWORD=x pg_dump", "hold a secret"),
        ("LOGNAME=x", "as written"),
        ("CONTENT_TYPE=text/html", "plain text"),
        ("PATH=$PATH:/opt", "expands"),
    ] {
        let said = warnings(&format!("\n{line}\n@daily true"), false);
        assert!(
            said.starts_with("tab:2: warning: ") && said.contains(warning),
            "{line}: {said}"
        );
    }
    assert_eq!(
        import("0 0 * * 1,Sat-Sun x").values("cron"),
        json!(["0 0 * * 1,Sat-7"])
    );
    assert_eq!(
        warnings("CRON_TZ=Europe/Oslo\nRANDOM_DELAY=0\n@daily x", false),
        ""
    );
    assert!(warnings("# nothing", false).contains("no jobs"));
}

#[test]
fn each_bad_line_is_named_with_its_number_and_its_fix() {
    let cases: [(&[u8], _); 18] = [
        (b"61 * * * * x", "61 is out of range"),
        (b"0 22-2 * * * x", "runs backwards"),
        (b"* * * * /bin/x y", "day-of-week field"),
        (b"* * * * *", "ends too soon"),
        (b"0 0 2 * * ? x", "write `0 0 2 * * ? *`"),
        (b"@fortnightly x", "unknown macro"),
        (b"@daily %x", "command is missing"),
        (b"@daily -q x", "an option"),
        (b"export A=secret", "no `export`"),
        (b"A=\"secret", "closing quote"),
        (b"A=\"secret\" # note", "line of its own"),
        (b"  && secret", "on one line"),
        (b"CRON_TZ=Europe/Lisbn", "Europe/Lisbon"),
        (b"TICKONCE_LOCK_TOKEN=1", "another name"),
        (b"TICKONCE_JOB=x", "another name"),
        (b"@daily caf\xe9", "UTF-8"),
        ("0\u{a0}2 * * * x y".as_bytes(), "no-break"),
        (b"# old Mac\r@daily x\r", "carriage return"),
    ];
    let said = mistakes(cases.map(|(line, _)| line).join(&b'\n'), false);
    assert_eq!(said.lines().count(), cases.len(), "{said}");
    for (number, (line, (_, fix))) in (1..).zip(said.lines().zip(cases)) {
        assert!(
            line.starts_with(&format!("tab:{number}: error: ")) && line.contains(fix),
            "{line}"
        );
    }
    assert!(!said.contains("secret"));
}

#[test]
fn the_wrong_kind_of_crontab_is_pointed_out() {
    let said = mistakes("@daily backup ./x\n@daily root cd / && y", false);
    assert!(
        said.starts_with("tab:2: error") && said.contains("add --system"),
        "{said}"
    );
    for text in [
        "@daily ann work",
        "@daily deploy /usr/bin/x",
        "@daily root x\n@daily ./y",
    ] {
        let said = warnings(text, false);
        assert!(
            said.starts_with("tab:1: warning") && said.contains("add --system"),
            "{text}"
        );
    }
    for text in [
        "@daily sync /mnt",
        "@daily ls /tmp",
        "@daily root -b x.C",
        "@daily backup > log",
    ] {
        assert_eq!(warnings(text, false), "", "{text}");
    }

    for command in [
        "/bin/x y",
        "echo hello",
        "A=1 x",
        "backup",
        "x.sh now",
        "[ -d x ] && y",
    ] {
        let said = mistakes(format!("@daily {command}"), true);
        assert!(
            said.starts_with("tab:1: error") && said.contains("leave out --system"),
            "{said}"
        );
    }
    let said = warnings("@daily rsync a b\n@daily rsync c d", true);
    assert!(
        said.lines().count() == 1 && said.contains("leave out --system"),
        "{said}"
    );
}

#[test]
fn input_past_a_limit_is_refused_early() {
    let said = mistakes("x\n".repeat(100_000), false);
    assert_eq!(said.lines().last(), Some("tab: stopped after 100 mistakes"));
    assert_eq!(mistakes(b"#\0\n\0@\0d\0\n\0", false).lines().count(), 1);

    let long = "x".repeat(100_000);
    let said = mistakes(format!("@daily {long}\n@{long} x\nCRON_TZ={long}"), false);
    assert!(
        said.len() < 1000 && said.matches("the limit is").count() == 2,
        "{said}"
    );

    // A long remark takes most of the room, which keeps this quick.
    let repeated = format!("#{}\n", long.repeat(160))
        + &format!("A={}\n{}", &long[..60_000], "@daily x\n".repeat(100_000));
    let said = mistakes(repeated, false);
    assert!(
        said.starts_with("tab:15:") && said.contains("16 MiB"),
        "{said}"
    );
}

#[test]
fn what_would_be_copied_for_each_job_or_line_is_bounded() {
    let variables = String::from_iter((0..8000).map(|n| format!("A{n}=\n")));
    let routes = String::from_iter((0..1000).map(|n| format!("MAILTO=a{n}\n@daily x\n")));
    for (text, limit) in [
        (variables, "64 KiB"),
        (routes, "fewer than 1000"),
        (format!("MAILTO={}", "a,".repeat(101)), "100 addresses"),
        (format!("@daily {}", "x ".repeat(200_000)), "256 KiB"),
    ] {
        assert!(mistakes(text, false).contains(limit), "{limit}");
    }
    let said = warnings(&format!("{}@daily x", "USER=x\n".repeat(10_007)), false);
    assert!(said.ends_with("7 more warnings are not shown"));
}
