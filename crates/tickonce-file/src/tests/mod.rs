use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tickonce::lock::Layout;
use tickonce::{Dialect, JobLock, Misfire, Overlap, Schedule};

use super::*;

mod alerts;
mod defaults;
mod environment;
mod json;
mod large;
mod model;
mod round_trip;
mod xxl_job;

const FULL: &str = r#"
[jobs."日报 / report"]
cron = "0 0 2 ? * 2"
dialect = "quartz"
timezone = "Asia/Shanghai"
initial_delay = "1m"
command = """
one
two"""
shell = "/bin/bash"
env = { PORT = 8080, MODE = "full", VERSION = 1.10 }
cwd = "reports"
stdin = "input"
payload = { to = ["a", 0x10], at = 2030-01-31, deep = { yes = true, half = 0.5 } }
timeout = "15m"
grace = "10s"
overlap = "queue"
misfire = "catch-up"
catch_up_limit = 3
misfire_after = "1h30m"
carry_on = true
retention = "7d"
renamed_from = "日报"
"#;

fn load(text: impl AsRef<[u8]>) -> Result<Loaded, Mistakes> {
    parse(
        Path::new("jobs.toml"),
        text.as_ref(),
        "2030-01-01T00:00:00Z".parse().unwrap(),
    )
}

fn jobs(text: &str) -> Vec<Job> {
    load(text).unwrap().jobs
}

fn mistakes(text: impl AsRef<[u8]>) -> Vec<String> {
    load(text).err().expect("the file should be refused").0
}

fn with(lines: &str) -> String {
    format!("[jobs.a]\n{lines}\ncommand = \"true\"\n")
}

#[test]
fn every_key_reaches_the_job() {
    let seconds = Duration::from_secs;
    let cron = Schedule::cron_in(Dialect::Quartz, "0 0 2 ? * 2").unwrap();
    let schedule = cron
        .in_zone("Asia/Shanghai")
        .unwrap()
        .initial_delay(seconds(60));
    let expected = Job::new("日报 / report", schedule)
        .handler("command")
        .payload(json!({
            "command": "one\ntwo",
            "shell": "/bin/bash",
            "env": { "MODE": "full", "PORT": "8080", "VERSION": "1.10" },
            "cwd": "reports",
            "stdin": "input",
            "payload": { "at": "2030-01-31", "deep": { "half": 0.5, "yes": true }, "to": ["a", 16] },
        }))
        .timeout(seconds(900))
        .grace(seconds(10))
        .overlap(Overlap::Queue)
        .misfire(Misfire::CatchUp)
        .catch_up_limit(3)
        .misfire_after(seconds(5400))
        .carry_on(true)
        .retention(seconds(7 * 86_400))
        .renamed_from("日报");
    assert_eq!(jobs(FULL), [expected]);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved_or_typed() {
    for variant in [
        format!("\u{feff}{FULL}"),
        FULL.replace('\n', "\r\n"),
        FULL.trim().to_owned(),
        FULL.replace("catch-up", "CATCH_UP")
            .replace("queue", " Queue"),
        FULL.replace("catch-up", "CatchUp")
            .replace("quartz", "Quartz"),
        FULL.replace("Asia/Shanghai", "asia/shanghai"),
        FULL.replace("catch_up_limit = 3", "Catch-Up-Limit = \"3\""),
        FULL.replace("15m", "15 Minutes").replace("1h30m", "PT90M"),
        FULL.replace("carry_on = true", "carry_on = \"Yes\""),
        FULL.replace(
            "PORT = 8080, MODE = \"full\"",
            "MODE = 'full', PORT = '8080'",
        ),
    ] {
        assert_eq!(jobs(&variant), jobs(FULL), "{variant}");
    }
    let once = |spelling| jobs(&with(&format!("every = '1s'\nmisfire = '{spelling}'")));
    assert_eq!(once("run_once"), once("Run-Once"));
    let joined = |sign: &str| {
        let text = "[lanes.a]\nlimit = 1\nqueue = 1\nwhen_full = 'drop+oldest'\n\
                    [alerts.a]\nwebhook.url = 'https://example.org'\non = ['timed+out', 'no+success']\n\
                    no_success = '1h'";
        let loaded = load(text.replace('+', sign)).unwrap();
        (loaded.lanes, loaded.alerts)
    };
    assert!(joined("-") == joined("_"));
}

#[test]
fn each_kind_of_schedule_is_read() {
    let minute = Duration::from_secs(60);
    let at = Schedule::at("2030-01-31T01:00:00Z".parse().unwrap());
    for (lines, expected) in [
        ("every = '1m'", &Schedule::every(minute)),
        ("delay = '1m'", &Schedule::delay(minute)),
        ("once_after = '1m'", &Schedule::once_after(minute)),
        ("at = '2030-01-31T01:00:00Z'", &at),
        ("at = '2030-01-31t01:00z'", &at),
        ("at = '2030-01-31 01:00 UTC'", &at),
        ("at = '2030/1/31 01:00 UTC'", &at),
        ("at = '2030-01-31 09:00:00 +0800'", &at),
        ("at = 2030-01-31T09:00:00+08:00", &at),
        ("at = 2030-01-31 09:00:00\ntimezone = 'Asia/Shanghai'", &at),
        (
            "at = '2030-01-31T01:00:00Z'\ntimezone = 'Asia/Shanghai'",
            &at,
        ),
    ] {
        assert_eq!(jobs(&with(lines))[0].schedule(), expected, "{lines}");
    }
}

#[test]
fn each_way_to_write_a_lock_is_read() {
    let job = |lock: &str| jobs(&(with("every = '1s'") + lock)).remove(0);
    let (own, minutes) = (JobLock::new("a"), |n: u64| Duration::from_secs(60 * n));
    for (lines, expected) in [
        ("lock = 'x / 日报'", JobLock::new("x / 日报")),
        ("lock = true", own.clone()),
        ("lock = {}", own.clone()),
        ("lock.limit = 3", own.clone().limit(3)),
        ("lock.wait = '5m'", own.clone().wait(minutes(5))),
        (
            "[jobs.a.lock]\nLayout = 'ShedLock'",
            own.layout(Layout::ShedLock),
        ),
        (
            "lock = { name = 'x', ttl = '1m', at-least = '2m', at_most = 'PT3M' }",
            JobLock::new("x")
                .ttl(minutes(1))
                .at_least(minutes(2))
                .at_most(minutes(3)),
        ),
    ] {
        assert_eq!(job(lines), job("").lock(expected), "{lines}");
    }
    assert_eq!(job("lock = false"), job(""));
}

#[test]
fn a_mistake_is_reported_once_with_its_line_and_fix() {
    let every = |lines| with(&format!("every = '1s'\n{lines}"));
    let big = format!("stdin = '{}'", "x".repeat(70_000));
    #[rustfmt::skip]
    let cases = [
        (with("evry = '1s'"), 2, "did you mean `every`?"),
        (with("schedule = '* * * * *'"), 2, "did you mean `cron`?"),
        (every("attempts = 3"), 3, "did you mean `retry.attempts`?"),
        ("[jobs.load2]\nafter = 'load1'\ncommand = 'x'".into(), 2, "define it as [jobs.\"load1\"]"),
        (with("every = 30"), 2, "30s"),
        (with("every = 5m"), 2, "in quotes"),
        (with("every = “5m”"), 2, "curly"),
        (every("stdin = 'it's'"), 3, "three single quotes"),
        (with("every\u{a0}= '1s'"), 2, "no-break"),
        (every("```"), 3, "Markdown"),
        (with("every = '0s'"), 2, "at least 1 ms"),
        (with("cron = '61 * * * *'"), 2, "61"),
        (every("[jobs.a.env]").repeat(2), 5, "duplicate table `a`"),
        (with("cron = '0 2 * * * /bin/backup'"), 2, "keep only \"0 2 * * *\" here; the command goes in `command`"),
        (with("cron = '0 2 * * 1 cd x && make all'"), 2, "goes in `command`"),
        (with("cron = '@daily backup'"), 2, "goes in `command`"),
        (with("cron = '0 0 2 ? * 2'"), 2, "dialect"),
        (with("cron = '0 0 2 ? * 2'\ndialect = 'quarz'"), 3, "did you mean \"quartz\"?"),
        (with("cron = '@daily'\ntimezone = 'Europe/Berln'"), 3, "Europe/Berlin"),
        (with("at = 2030-01-31T09:00:00"), 2, "add `timezone`"),
        (with("at = 2030-01-31"), 2, "time of day"),
        (with("at = '01/02/2030 09:00'"), 2, "year first"),
        (with("at = '2030-03-31 02:30'\ntimezone = 'Europe/Paris'"), 2, "does not exist"),
        (with("at = '2030-10-27 02:30'\ntimezone = 'Europe/Paris'"), 2, "happens twice"),
        (with("once_after = '1s'\ninitial_delay = '1s'"), 3, "no effect"),
        (with(""), 1, "no schedule"),
        (every("cron = '@daily'"), 3, "already given by `every`"),
        (every("Every = '2s'"), 3, "twice"),
        (every("every = '2s'"), 3, "duplicate key `every`"),
        (every("timezone = 'UTC'"), 3, "no effect"),
        (every("colour = 'red'"), 3, "a job's keys are"),
        (every("overlap = 'que'"), 3, "did you mean \"queue\"?"),
        (every("timeout = '0s'"), 3, "between"),
        (every("catch_up_limit = 5"), 3, "misfire = \"catch-up\""),
        (every("misfire = 'catch-up'\ncatch_up_limit = 101"), 4, "between 1 and 100"),
        (every("carry_on = 'maybe'"), 3, "true or false"),
        (every("lock = ''"), 3, "name"),
        (every("lock = ['a', 'b']"), 3, "this is an array"),
        (every("lock.ttl = '1m'\nlock.name = \"a\\tb\""), 4, "control character"),
        (every("lock.name = 'x'\nlock.ttl = '1ms'"), 4, "between"),
        (every("lock.name = 'x'\nlock.lockAtMostFor = '1m'"), 4, "did you mean `at_most`?"),
        (every("lock.at_most = '1m'\nlock.at_least = '2m'"), 4, "is above at_most"),
        (every("lock.layout = 'shedlock'\nlock.limit = 2"), 4, "one holder"),
        (every("lock = { layout = 'shedlok' }"), 3, "did you mean \"shedlock\"?"),
        (every("lock = { limit = 0 }"), 3, "limit is 0"),
        (every("lock = { colour = 'red' }"), 3, "the keys of `lock` are"),
        (every("lock.wait = '1m'\nlock.at_least = '2m'"), 3, "leave out the wait"),
        (every("lock.wait = '1m'\nlock.layout = 'shedlock'"), 3, "leave out the wait"),
        (with("once_after = '1s'\nlock.wait = '1m'"), 3, "no effect"),
        (with("on_demand = true\nlock.wait = '1m'"), 3, "no effect"),
        (every("retention = '10ms'"), 3, "between 1s"),
        (every("renamed_from = 'a'"), 3, "its own name"),
        (every("renamed_from = ''"), 3, "is empty"),
        (every("renamed_from = 'b'") + &every("").replace("jobs.a", "jobs.b"), 3, "\"b\" is still in this file"),
        (every("renamed_from = 'c'") + &every("renamed_from = 'c'").replace("jobs.a", "jobs.b"), 7, "\"a\" is renamed from \"c\" too"),
        (every("env = ['A=1']"), 3, "expected a table"),
        (every("env.TICKONCE_LOCK_TOKEN = 1"), 3, "another name"),
        (every("env = { TICKONCE_JOB = 'x' }"), 3, "another name"),
        (every("cwd = \"a\\u0000\""), 3, "NUL"),
        (every("payload = nan"), 3, "NaN"),
        (every(&big), 1, "the limit is 65536"),
        ("[jobs.a]\nevery = '1s'".into(), 1, "no command"),
        ("[jobs.a]\nevery = '1s'\ncommand = []".into(), 3, "empty"),
        ("[jobs.a]\nevery = '1s'\ncommand = ['ls']\nshell = 'bash'".into(), 4, "without a shell"),
        (every("").replace("jobs.a", "job.a"), 1, "did you mean `jobs`?"),
        (every("").replace("jobs.a", "jobs.db.backup"), 1, "has a dot"),
        (every("").replace("jobs.a", "jobs.日报"), 1, "in quotes"),
        (every("").replace("jobs.a", "jobs.daily report"), 1, "in quotes"),
        (every("").replace("jobs.a", "[jobs]"), 1, "[jobs.backup]"),
        (every("").replace("jobs.a", "jobs.\"a\\tb\""), 1, "control character"),
        (every("").replace("jobs.a", &format!("jobs.{}", "a".repeat(201))), 1, "the limit is 200"),
        ("# cron\n*/5 * * * * ./backup.sh".into(), 2, "crontab"),
    ];
    let wrong = cases.iter().filter_map(|(text, line, fix)| {
        let found = mistakes(text);
        let right = matches!(&found[..], [one] if one.starts_with(&format!("jobs.toml:{line}:")) && one.contains(fix));
        (!right).then(|| format!("{text:.200}\n=> {found:?}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn all_mistakes_are_reported_in_file_order() {
    let found = mistakes(
        "[jobs.z]\nevery = 5\ncomand = 'x'\n\n[jobs.a]\n  overlap = 'no'\ncron = 'x'\ncommand = 'x'",
    );
    let places: Vec<_> = found
        .iter()
        .map(|line| line.split(": ").next().unwrap())
        .collect();
    assert_eq!(
        places,
        [
            "jobs.toml:2:1",
            "jobs.toml:3:1",
            "jobs.toml:6:3",
            "jobs.toml:7:1"
        ]
    );
}

#[test]
fn a_duplicate_table_hides_no_later_mistake() {
    let found = mistakes(with("every = '1s'").repeat(3) + "[jobs.b]\nx = 1\nx = 2");
    assert!(
        found.len() == 3 && found[2].contains("duplicate key `x`"),
        "{found:?}"
    );
}

#[test]
fn a_flood_of_mistakes_is_cut_short() {
    let text: String = (0..5000).map(|n| format!("[jobs.j{n}]\n")).collect();
    let found = mistakes(text);
    assert_eq!(found.len(), 101);
    assert_eq!(found[100], "jobs.toml: stopped after 100 mistakes");
}

#[test]
fn a_mistake_does_not_repeat_a_secret() {
    for line in [
        "env = { KEY = 's3cret'",
        "env = { KEY = s3cret }",
        "env = 'KEY=s3cret'",
        "evn = { KEY = 's3cret' }",
    ] {
        let found = mistakes(with(&format!("every = '1s'\n{line}"))).concat();
        assert!(!found.contains("s3cret"), "{found}");
    }
}

#[test]
fn another_encoding_is_named_as_the_cause() {
    let expected = "jobs.toml:2:6: error: this is not UTF-8 text; save the file as UTF-8";
    assert_eq!(mistakes(b"[jobs.a]\n# caf\xe9"), [expected]);
}

#[test]
fn what_will_not_fire_is_a_warning() {
    for (text, warning) in [
        (
            with("cron = '0 0 30 2 *'"),
            "jobs.toml:2:1: warning: job \"a\": this schedule can never fire",
        ),
        (
            with("at = 2020-01-01T00:00:00Z"),
            "jobs.toml:2:1: warning: job \"a\": this time is in the past; unless it has already fired, by default the job runs at once",
        ),
        (
            "# nothing".into(),
            "jobs.toml:1:1: warning: there are no jobs",
        ),
    ] {
        let warnings = load(text).unwrap().warnings;
        assert!(
            matches!(&warnings[..], [one] if one.starts_with(warning)),
            "{warnings:?}"
        );
    }
    assert!(load(FULL).unwrap().warnings.is_empty());
}

#[test]
fn what_is_valid_but_hardly_meant_is_a_warning() {
    let warnings = |cron, rest| {
        load(format!("[jobs.a]\ncron = '{cron}'\n{rest}"))
            .unwrap()
            .warnings
    };
    for (cron, rest, line, fix) in [
        ("*/90 * * * *", "command = 'x'", 2, "every = \"90m\""),
        ("0 0 */36 * * *", "command = 'x'", 2, "every = \"36h\""),
        ("@daily", "command = ['echo hi']", 3, "an item of its own"),
        ("@daily", "command = 'x'\ncwd = '~ann/x'", 4, "not expanded"),
    ] {
        let (found, place) = (warnings(cron, rest), format!("jobs.toml:{line}:"));
        assert!(
            matches!(&found[..], [one] if one.starts_with(&place) && one.contains(fix)),
            "{found:?}"
        );
    }
    assert_eq!(
        warnings("*/60 */24 * * *", "command = ['/my apps/x', 'a b']"),
        [""; 0]
    );
}

#[test]
fn whole_days_with_a_zone_and_a_start_keep_their_local_time() {
    let job = |every| {
        let lines = "start = 2027-03-15T09:00:00\ntimezone = 'Europe/Berlin'";
        jobs(&with(&format!("every = '{every}'\n{lines}"))).remove(0)
    };
    let now = "2027-03-28T12:00:00Z".parse().unwrap();
    let next = |every| job(every).upcoming(now).next().unwrap().to_string();
    assert_eq!(next("2w"), "2027-03-29T07:00:00Z");
    assert_eq!(next("12h"), "2027-03-28T20:00:00Z");
    let read_back = from_keys("a", &keys(&job("2w")), Needs::Work, now);
    assert_eq!(read_back.unwrap().0, job("2w"));
    assert!(mistakes(with("every = '1d'\ntimezone = 'CET'"))[0].contains("add `start`"));
}

#[test]
fn a_lock_that_is_kept_until_the_next_firing_is_a_warning() {
    for (schedule, lock, period) in [
        ("cron = '*/2 * * * * *'", "at_least = '2s'", Some("2s")),
        ("cron = '*/2 * * * * *'", "at_least = '1s'", None),
        ("cron = '0 9,10 * * *'", "at_least = '2h'", Some("1h")),
        (
            "every = '1m'\njitter = '20s'",
            "at_least = '50s'",
            Some("1m"),
        ),
        ("delay = '1m'", "at_least = '5m'", Some("1m")),
        ("every = '1m'", "at_least = '90s', limit = 2", None),
        ("once_after = '1s'", "at_least = '5m'", None),
    ] {
        let text = with(&format!("{schedule}\nlock = {{ {lock} }}"));
        let said = load(text).unwrap().warnings.concat();
        match period {
            Some(period) => assert!(said.contains(&format!("period of {period},")), "{said}"),
            None => assert_eq!(said, ""),
        }
    }
}

#[test]
fn a_date_with_the_year_first_may_have_slashes_or_dots() {
    let except = |date| jobs(&with(&format!("every = '1h'\nexcept.dates = '{date}'")));
    assert_eq!(except("2030/12/6"), except("2030-12-06"));
    assert_eq!(except("2030.12.06"), except("2030-12-06"));
}
