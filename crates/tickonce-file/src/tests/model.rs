//! Lanes, calendars, retries, placement, parents and events.

use jiff::civil::{Weekday, date, time};
use tickonce::{Calendar, Retry, Subscription, WhenFull};

use super::*;

const MODEL: &str = r#"
[jobs.load]
every = "1h"
timezone = "Europe/Berlin"
start = 2030-02-01T01:00:00
end = "2031-01-01T00:00:00Z"
max_runs = 500
except = "closed"
jitter = "1m"
deadline = "30m"
retry = { attempts = 3, backoff = "1s", max_backoff = "1m", lost = true }
lane = "heavy"
priority = -2
on = ["a", "zone=eu"]
shards = 4
paused = true
command = "true"

[jobs.report]
after = "load"
event = "order"
when = { "/country" = ["DE", "FR"], "/paid" = true }
every_node = true
command = "true"

[jobs.manual]
on_demand = true
command = "true"

[lanes.heavy]
limit = 2
scope = "cluster"
queue = 5
when_full = "drop-oldest"

[lanes.light]
limit = 9

[calendars.closed]
timezone = "Europe/Berlin"
dates = [2030-12-25, "2030-12-26"]
weekdays = ["sat", "Sunday"]
windows = "22:00-06:00"
"#;

#[test]
fn every_key_of_the_model_reaches_its_job_or_lane() {
    let seconds = Duration::from_secs;
    let job = |name, schedule| {
        Job::new(name, schedule)
            .handler("command")
            .payload(json!({ "command": "true" }))
    };
    let closed = (Calendar::new("closed").in_zone("Europe/Berlin").unwrap())
        .dates([date(2030, 12, 25), date(2030, 12, 26)])
        .weekdays([Weekday::Saturday, Weekday::Sunday])
        .window(time(22, 0, 0, 0), time(6, 0, 0, 0));
    let first = job("load", Schedule::every(seconds(3600)))
        .start("2030-02-01T00:00:00Z".parse().unwrap())
        .end("2031-01-01T00:00:00Z".parse().unwrap())
        .max_runs(500)
        .except(closed)
        .jitter(seconds(60))
        .deadline(seconds(1800))
        .retry(
            Retry::attempts(3)
                .backoff(seconds(1))
                .max_backoff(seconds(60))
                .lost(true),
        )
        .lane("heavy")
        .priority(-2)
        .on(["a", "zone=eu"])
        .shards(4)
        .paused(true);
    let orders = Subscription::to("order")
        .when("/country", ["DE", "FR"])
        .when("/paid", [true]);
    let report = job("report", Schedule::on_demand())
        .after(["load"])
        .event(orders)
        .every_node(true);
    let loaded = load(MODEL).unwrap();
    assert_eq!(
        loaded.jobs,
        [first, report, job("manual", Schedule::on_demand())]
    );
    let heavy = Lane::cluster("heavy", 2)
        .queue(5)
        .when_full(WhenFull::DropOldest);
    assert_eq!(loaded.lanes, [heavy, Lane::node("light", 9)]);
    assert_eq!(loaded.warnings, [""; 0]);

    for (plain, other) in [
        ("\"22:00-06:00\"", "['22:00:00 – 6:00']"),
        ("after = \"load\"", "After = ['load']"),
        ("\"sat\"", "'SATURDAY'"),
        ("\"/paid\" = true", "'/paid' = [true]"),
    ] {
        assert_eq!(jobs(&MODEL.replace(plain, other)), loaded.jobs, "{other}");
    }
}

#[test]
fn a_mistake_in_the_model_is_reported_once_at_its_line() {
    #[rustfmt::skip]
    let cases = [
        ("lane = \"heavy\"", "lane = 'hevy'", 12, "did you mean \"heavy\"?"),
        ("lane = \"heavy\"", "", 13, "without `lane`"),
        ("except = \"closed\"", "except = ['closed',\n'xmas']", 9, "[calendars.\"xmas\"]"),
        ("after = \"load\"", "after = 'LOAD'", 20, "did you mean \"load\"?"),
        ("after = \"load\"", "after = 'report'", 20, "its own parent"),
        ("after = \"load\"", "depends_on = 'load'", 20, "did you mean `after`?"),
        ("paused = true", "after = 'report'", 20, "\"report\" after \"load\" after \"report\""),
        ("paused = true", "every_node = true", 16, "choose one"),
        ("paused = true", "on_demand = true", 16, "already given by `every`"),
        ("on_demand = true", "on_demand = false", 26, "no schedule"),
        ("on_demand = true", "after = []", 26, "no schedule"),
        ("every_node = true", "jitter = '1s'", 23, "no effect"),
        ("event = \"order\"", "", 22, "without `event`"),
        ("\"/paid\"", "paid", 22, "starts with /"),
        ("attempts = 3", "attempts = 0", 11, "at least 1"),
        ("attempts = 3,", "", 11, "needs `attempts`"),
        ("backoff = \"1s\"", "backof = '1s'", 11, "did you mean `backoff`?"),
        ("[\"a\", \"zone=eu\"]", "[]", 14, "empty"),
        ("2031-01-01T", "2029-01-01T", 6, "before its start"),
        ("limit = 2", "limit = 300", 31, "lane \"heavy\": `limit`: limit is 300"),
        ("limit = 2", "", 30, "no limit"),
        ("drop-oldest", "drop-old", 34, "did you mean \"drop-oldest\"?"),
        ("\"2030-12-26\"", "\n'26/12/2030'", 42, "year first"),
        ("\"2030-12-26\"", "2030-12-26T10:00:00", 41, "no time"),
        ("\"sat\"", "6", 42, "the choices are monday"),
        ("22:00-06:00", "10pm-6am", 43, "24-hour"),
        ("22:00-06:00", "06:00-06:00", 43, "`windows`: a window ends when it begins"),
    ];
    for (right, wrong, line, fix) in cases {
        let found = mistakes(MODEL.replace(right, wrong));
        let place = format!("jobs.toml:{line}:");
        assert!(
            matches!(&found[..], [one] if one.starts_with(&place) && one.contains(fix)),
            "{wrong}: {found:?}"
        );
    }
}

#[test]
fn a_partial_file_may_name_lanes_and_parents_but_not_calendars_from_elsewhere() {
    let partial = |text: &str| {
        parse_partial(
            &Files::one(Path::new("f"), text.as_bytes()),
            Timestamp::UNIX_EPOCH,
        )
    };
    let text = with("after = 'load'\nlane = 'heavy'");
    let plain = jobs(&with("on_demand = true")).remove(0);
    assert_eq!(
        partial(&text).unwrap().jobs,
        [plain.after(["load"]).lane("heavy")]
    );
    assert_eq!(mistakes(text).len(), 2);
    assert!(partial(&with("every = '1s'\nexcept = 'closed'")).is_err());
}

#[test]
fn a_long_chain_is_read_and_a_long_cycle_is_one_mistake() {
    let job = |n: u32| format!("[jobs.j{n}]\nafter = 'j{}'\ncommand = 'true'\n", n + 1);
    let chain = (0..10_000).map(job).collect::<String>() + "[jobs.j10000]\ncommand = 'true'\n";
    assert_eq!(jobs(&format!("{chain}every = '1h'")).len(), 10_001);
    assert_eq!(mistakes(format!("{chain}after = 'j0'")).len(), 1);
}

#[test]
fn bounds_that_leave_no_firing_are_a_warning() {
    for lines in ["end = 2029-01-01T00:00:00Z", "except = 'night'"] {
        let text = with(&format!("cron = '0 2 * * *'\n{lines}"))
            + "[calendars.night]\nwindows = '0:00-6:00'";
        let warnings = load(text).unwrap().warnings;
        assert!(
            matches!(&warnings[..], [one] if one.contains(":3:1: warning") && one.contains("will not fire")),
            "{warnings:?}"
        );
    }
}

#[test]
fn a_mistake_in_a_request_is_reported_once_and_not_quoted() {
    for (lines, line, fix) in [
        ("http = 'http://127.0.0.1/s3cret'", 3, "expected a table"),
        ("http = {}", 3, "needs a `url`"),
        ("htp.url = 'http://127.0.0.1'", 3, "did you mean `http`?"),
        ("http.url = '127.0.0.1/s3cret'", 3, "not a URL"),
        ("http.url = 'ftp://s3cret@127.0.0.1/${A}'", 3, "not an HTTP"),
        ("http.url = 'http://127.0.0.1/${s3cret'", 3, "${NAME}"),
        (
            "http.url = '${U}'\nhttp.method = 'PSOT'",
            4,
            "did you mean \"post\"?",
        ),
        (
            "http.url = '${U}'\nhttp.success = [200, 20]",
            4,
            "not a status",
        ),
        ("http.url = '${U}'\nhttp.success = []", 4, "empty"),
        ("http.url = '${U}'\nhttp.timeout = '0s'", 4, "at least"),
        (
            "http.url = '${U}'\nhttp.headers.A = \"s3cret\\nb\"",
            4,
            "line break",
        ),
        (
            "http.url = '${U}'\nhttp.headers.Tickonce-Token = 1",
            4,
            "sets this header",
        ),
        ("http.url = '${U}'\nhttp.body = { a = 1 }", 4, "`payload`"),
        ("http.url = '${U}'\npayload = 1", 4, "only with POST"),
        ("http.url = '${U}'\ncommand = 'true'", 4, "keep one"),
        ("http.url = '${U}'\ncwd = 'x'", 4, "no effect"),
    ] {
        let found = mistakes(format!("[jobs.a]\nevery = '1s'\n{lines}"));
        let right = |one: &str| one.starts_with(&format!("jobs.toml:{line}:")) && one.contains(fix);
        assert!(
            matches!(&found[..], [one] if right(one) && !one.contains("s3cret")),
            "{lines}: {found:?}"
        );
    }
}
