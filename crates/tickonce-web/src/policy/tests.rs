use tickonce::Schedule;

use super::*;

fn job(handler: &str, payload: Value) -> Job {
    let job = Job::new("job", Schedule::on_demand());
    job.handler(handler).payload(payload)
}

fn command(spec: Value) -> Job {
    job("command", spec)
}

fn http(request: Value) -> Job {
    job("http", json!({ "http": request }))
}

/// The least that is let through.
#[derive(Debug, PartialEq)]
enum Needs {
    Operator,
    Admin,
    AdminAndOption,
    /// Nobody may, for the sake of this key.
    Never(String),
}

fn never(key: &str) -> Needs {
    Needs::Never(key.into())
}

fn needs(declared: Option<&Job>, stored: Option<&Job>, new: &Job, keeps_hidden: bool) -> Needs {
    let edit = Edit {
        stored,
        declared,
        new,
        keeps_hidden,
    };
    let grants = [Role::Operator, Role::Admin]
        .map(|role| [false, true].map(|option| edit.judge(role, option)));
    match grants {
        [[Ok(()), Ok(())], [Ok(()), Ok(())]] => Needs::Operator,
        [[Err(_), Err(_)], [Ok(()), Ok(())]] => Needs::Admin,
        [[Err(_), Err(_)], [Err(_), Ok(())]] => Needs::AdminAndOption,
        [[Err(_), Err(_)], [Err(_), Err(problem)]] => Needs::Never(problem.field.unwrap()),
        odd => panic!("{odd:?}"),
    }
}

#[test]
fn a_new_job_needs_what_its_work_needs() {
    let url = "https://a.example/";
    for (new, expected) in [
        (job("mail", json!({ "to": "${X}" })), Needs::Operator),
        (
            command(json!({ "command": "echo ${HOME}" })),
            Needs::AdminAndOption,
        ),
        (command(json!(["true"])), Needs::AdminAndOption),
        (
            http(json!({ "url": url, "body": "$${plain}" })),
            Needs::AdminAndOption,
        ),
        (
            job("http", json!({ "http": { "url": url }, "payload": "${X}" })),
            Needs::AdminAndOption,
        ),
        (
            http(json!({ "url": "https://a.example/${X}" })),
            never("http.url"),
        ),
        (
            http(json!({ "url": url, "body": "${X}" })),
            never("http.body"),
        ),
        (
            http(json!({ "url": url, "headers": { "a": "${X}" } })),
            never("http.headers.a"),
        ),
        (
            job(
                "http",
                json!([["https://a.example/${X}", null, {}, null, null]]),
            ),
            never("http"),
        ),
    ] {
        assert_eq!(needs(None, None, &new, false), expected, "{new:?}");
    }
}

#[test]
fn every_part_of_a_command_is_guarded_and_its_policies_are_not() {
    let stored = command(json!({ "command": "backup" }));
    for key in [
        "command",
        "env",
        "stdin",
        "cwd",
        "shell",
        "user",
        "payload",
        "a_later_key",
    ] {
        let mut spec = stored.payload_json().clone();
        spec[key] = "other".into();
        let new = command(spec);
        let needed = needs(Some(&stored), Some(&stored), &new, true);
        assert_eq!(needed, Needs::AdminAndOption, "{key}");
        let edit = Edit {
            stored: Some(&stored),
            declared: None,
            new: &new,
            keeps_hidden: false,
        };
        let refusal = edit.judge(Role::Operator, true).unwrap_err();
        assert_eq!(refusal.field.as_deref(), Some(key));
    }
    let tuned = stored.clone().shards(3).paused(true).lane("heavy");
    assert_eq!(needs(None, Some(&stored), &tuned, true), Needs::Operator);
    let other = job("mail", Value::Null);
    assert_eq!(
        needs(None, Some(&stored), &other, false),
        Needs::AdminAndOption
    );
    assert_eq!(
        needs(None, Some(&other), &stored, false),
        Needs::AdminAndOption
    );
}

#[test]
fn going_back_to_the_file_needs_an_admin_only_if_the_work_changes() {
    let declared = command(json!({ "command": "backup" }));
    let (other, tuned) = (
        command(json!({ "command": "true" })),
        declared.clone().shards(2),
    );
    assert_eq!(
        needs(Some(&declared), Some(&other), &declared, false),
        Needs::Admin
    );
    assert_eq!(
        needs(Some(&declared), Some(&tuned), &declared, false),
        Needs::Operator
    );
}

#[test]
fn a_command_may_be_kept_to_fewer_nodes_but_not_sent_to_others() {
    let on = |places: &[&str]| command(json!({ "command": "wipe" })).on(places.iter().copied());
    type Places = &'static [&'static str];
    let cases: [(Places, Places, Places, Needs); 6] = [
        (&[], &[], &["a"], Needs::Operator),
        (&["a", "b"], &["a", "b"], &["b"], Needs::Operator),
        (&["a", "b"], &["a"], &["b"], Needs::Operator),
        (&["a"], &["a"], &["b"], Needs::AdminAndOption),
        (&["a"], &["a"], &["a", "zone=eu"], Needs::AdminAndOption),
        (&["a"], &["a"], &[], Needs::AdminAndOption),
    ];
    for (declared, stored, new, expected) in cases {
        let needed = needs(Some(&on(declared)), Some(&on(stored)), &on(new), false);
        assert_eq!(needed, expected, "{declared:?} {stored:?} {new:?}");
    }
    // The file's places are for the file's command, and not for the one an admin set.
    let (declared, stored) = (command(json!({ "command": "true" })), on(&["a"]));
    assert_eq!(
        needs(Some(&declared), Some(&stored), &on(&[]), false),
        Needs::AdminAndOption
    );
}

#[test]
fn a_variable_stays_in_its_text_on_its_way_to_the_same_place() {
    let request = json!({ "url": "https://a.example/x", "headers": { "key": "${KEY}" } });
    let with = |key: &str, value: Value| {
        let mut request = request.clone();
        request[key] = value;
        http(request).on(["a"])
    };
    let stored = http(request.clone()).on(["a"]);
    for (new, expected) in [
        (stored.clone().shards(2), Needs::Operator),
        (with("timeout", json!("5s")), Needs::AdminAndOption),
        (
            with("headers", json!({ "key": "plain" })),
            Needs::AdminAndOption,
        ),
        (with("url", json!("https://b.example/x")), never("http.url")),
        (
            with("url", json!("https://a.example/echo")),
            never("http.url"),
        ),
        (with("url", json!("http://a.example/x")), never("http.url")),
        (with("body", json!("${KEY}")), never("http.body")),
        (
            with("headers", json!({ "key": "${OTHER}" })),
            never("http.headers.key"),
        ),
        (
            with("headers", json!({ "echo": "${KEY}" })),
            never("http.headers.echo"),
        ),
        (
            with("headers", json!({ "key": "${KEY}", "Host": "b" })),
            never("http.url"),
        ),
        (stored.clone().on(["b"]), never("on")),
    ] {
        assert_eq!(
            needs(Some(&stored), Some(&stored), &new, false),
            expected,
            "{new:?}"
        );
    }
    // Nor in two steps, by way of a job that has no variable.
    let bare = http(json!({ "url": "https://b.example/x" })).on(["a"]);
    let new = with("url", json!("https://b.example/x"));
    assert!(matches!(
        needs(Some(&stored), Some(&bare), &new, false),
        Needs::Never(_)
    ));
    assert_eq!(
        needs(Some(&stored), Some(&bare), &stored, false),
        Needs::Admin
    );
}

#[test]
fn a_hidden_value_goes_nowhere_new_unless_it_is_given_again() {
    let request = |url: &str| json!({ "url": url, "headers": { "key": "s3cret" } });
    let (here, there) = (request("https://a.example/"), request("https://b.example/"));
    let hook = job("hook", here.clone());
    for (stored, new, kept, given) in [
        (
            http(here.clone()),
            http(there.clone()),
            never("http.url"),
            Needs::AdminAndOption,
        ),
        (
            hook.clone(),
            job("hook", there),
            never("payload"),
            Needs::Operator,
        ),
        (
            hook.clone(),
            job("echo", here),
            never("payload"),
            Needs::Operator,
        ),
        (
            hook.clone(),
            hook.shards(2),
            Needs::Operator,
            Needs::Operator,
        ),
    ] {
        assert_eq!(needs(None, Some(&stored), &new, true), kept, "{new:?}");
        assert_eq!(needs(None, Some(&stored), &new, false), given, "{new:?}");
    }
}
