//! Mistakes and their places. What a good attribute does is tested in the library.

/// Asserts that the error says `cause` and covers exactly the text `place`.
#[track_caller]
fn refused_on(keys: &str, item: &str, place: &str, cause: &str) {
    let error = crate::parse(item.parse().unwrap())
        .and_then(|item| crate::expand(keys.parse().unwrap(), &item))
        .unwrap_err();
    assert!(error.to_string().contains(cause), "{keys}: {error}");
    assert_eq!(
        error.span().source_text().unwrap_or_default(),
        place,
        "{keys}: {error}"
    );
}

#[track_caller]
fn refused(keys: &str, place: &str, cause: &str) {
    refused_on(keys, "async fn report() {}", place, cause);
}

#[test]
fn a_bad_schedule_is_refused_at_its_literal() {
    for (keys, place, cause) in [
        (r#"cron = "0 24 * * *""#, r#""0 24 * * *""#, "midnight is 0"),
        (
            r#"cron = "0 2 * * *", dialect = "quartz""#,
            r#""0 2 * * *""#,
            "field",
        ),
        (
            r#"cron = "@daily", dialect = "quarz""#,
            r#""quarz""#,
            r#"mean "quartz""#,
        ),
        (
            r#"cron = "@daily", timezone = "Berlin""#,
            r#""Berlin""#,
            "`Europe/Berlin`",
        ),
        (r#"every = "0s""#, r#""0s""#, "at least 1 ms"),
        ("delay = 5", "5", "has no unit"),
        ("delay = WAIT", "WAIT", "text in quotes"),
        (
            r#"at = "2030-02-30T09:00Z""#,
            r#""2030-02-30T09:00Z""#,
            "not a valid date",
        ),
        (
            r#"at = "2030-01-31 09:00""#,
            r#""2030-01-31 09:00""#,
            "no offset",
        ),
        (
            r#"at = "2030-03-31 02:30", timezone = "CET""#,
            r#""2030-03-31 02:30""#,
            "does not exist",
        ),
    ] {
        refused(keys, place, cause);
    }
}

#[test]
fn every_duration_is_checked() {
    let plain = [
        "timeout",
        "deadline",
        "grace",
        "jitter",
        "misfire_after",
        "initial_delay",
        "retention",
    ];
    let nested = [
        r#"retry(attempts = 2, backoff = "15")"#,
        r#"retry(attempts = 2, max_backoff = "15")"#,
        r#"lock(ttl = "15")"#,
        r#"lock(at_least = "15")"#,
        r#"lock(at_most = "15")"#,
        r#"lock(wait = "15")"#,
    ];
    let plain = plain.map(|key| format!(r#"{key} = "15""#));
    for key in plain.iter().map(String::as_str).chain(nested) {
        refused(&format!(r#"every = "1h", {key}"#), r#""15""#, "has no unit");
    }
}

#[test]
fn a_bad_value_is_refused_at_that_value() {
    for (key, place, cause) in [
        (
            r#"overlap = "wait""#,
            r#""wait""#,
            "choices are skip, queue",
        ),
        ("shards = 101", "101", "between 1 and 100"),
        ("max_runs = -1", "-1", "whole number"),
        ("max_runs = 0", "0", "at least 1"),
        (r#"retention = "10ms""#, r#""10ms""#, "between 1s and"),
        (r#"renamed_from = "report""#, r#""report""#, "own name"),
        ("paused = 2", "2", "true or false"),
        (r#"name = " ""#, r#"" ""#, "is empty"),
        (r#"on = ["a", ["b"]]"#, r#"["b"]"#, "text in quotes"),
        ("on = []", "[]", "is empty"),
        (r#"end = "2030-01-31""#, r#""2030-01-31""#, "time of day"),
        (
            r#"event = "e", when("country" = "DE")"#,
            r#""country""#,
            "starts with /",
        ),
    ] {
        refused(&format!(r#"every = "1h", {key}"#), place, cause);
    }
}

#[test]
fn a_bad_key_is_refused_at_that_key() {
    for (key, place, cause) in [
        (r#"timout = "1m""#, "timout", "mean `timeout`"),
        (r#"lock(at_lest = "1m")"#, "at_lest", "mean `at_least`"),
        (r#"command = "true""#, "command", "unknown key"),
        ("priority = 1", "priority", "without `lane`"),
        ("any_parent", "any_parent", "without `after`"),
        ("shards = 2, every_node", "every_node", "choose one"),
        ("carry_on, lock", "lock", "choose one"),
        ("retry = 3", "retry", "`retry(attempts = …)`"),
        ("paused, paused", "paused", "twice"),
        ("timeout", "timeout", "`timeout = …`"),
        (r#"cron = "@daily""#, "cron", "already given by `every`"),
        (r#"timezone = "UTC""#, "timezone", "no effect"),
        ("catch_up_limit = 3", "catch_up_limit", "no effect"),
        (r#"when("/a" = 1)"#, "when", "without `event`"),
        ("retry(lost)", "retry", "needs `attempts`"),
    ] {
        refused(&format!(r#"every = "1h", {key}"#), place, cause);
    }
}

#[test]
fn a_job_needs_something_that_fires_it() {
    refused(r#"timeout = "1m""#, "", "no schedule");
    refused("on_demand = false", "", "no schedule");
    refused(r#"after = "a", max_runs = 1"#, "max_runs", "no effect");
    refused(r#"on_demand, lock(wait = "1m")"#, "wait", "no effect");
}

#[test]
fn a_fn_that_cannot_be_a_job_is_refused_at_the_cause() {
    for (item, place, cause) in [
        ("struct Report;", "struct", "on an async fn"),
        ("fn report() {}", "fn", "blocking_job"),
        ("async fn report<T>(state: T) {}", "<T>", "generic"),
        ("async fn report(&self) {}", "&self", "free fn"),
        ("async fn report(app: &App) {}", "&App", "leave out the `&`"),
        (
            "async fn report(a: App, cx: RunContext, b: Db) {}",
            "Db",
            "one state at most",
        ),
    ] {
        refused_on("on_demand", item, place, cause);
    }
}

#[test]
fn a_handler_of_tasks_takes_a_payload_and_only_the_keys_of_tasks() {
    for (keys, item, place, cause) in [
        (
            r#"every = "1h""#,
            "async fn remind(user: u64) {}",
            "every",
            "use one of output_mib, timeout",
        ),
        (
            r#"timeout = "15""#,
            "async fn remind(user: u64) {}",
            r#""15""#,
            "has no unit",
        ),
        (
            r#"limit(runs = 1, by = "user")"#,
            "async fn remind(user: u64) {}",
            r#""user""#,
            "starts with /",
        ),
        (
            "",
            "async fn remind(cx: RunContext) {}",
            "remind",
            "takes its payload first",
        ),
        (
            "",
            "async fn command(line: String) {}",
            "command",
            "only for jobs",
        ),
    ] {
        let error =
            crate::task::expand(keys.parse().unwrap(), &syn::parse_str(item).unwrap()).unwrap_err();
        assert!(error.to_string().contains(cause), "{keys}: {error}");
        assert_eq!(
            error.span().source_text().unwrap_or_default(),
            place,
            "{error}"
        );
    }
}
