//! Keys in JSON: findings, patches, secrets, and how they are written.

use serde_json::Value as Json;

use super::*;

fn table(value: Json) -> Keys {
    value.as_object().unwrap().clone()
}

fn read(value: Json, needs: Needs) -> Result<(Job, Vec<Finding>), Vec<Finding>> {
    from_keys("a", &table(value), needs, Timestamp::UNIX_EPOCH)
}

#[test]
fn keys_are_as_people_write_them_with_no_defaults() {
    let text = with(
        "cron = '0 0 2 * * ?'\ntimeout = '900s'\nretry = { attempts = 3, backoff = '10s' }\n\
         except = { name = 'rest', weekdays = 'Sunday', windows = '22:00:00-6:00' }",
    );
    let expected = json!({
        "cron": "0 0 2 * * ?",
        "command": "true",
        "timeout": "15m",
        "retry": { "attempts": 3 },
        "except": [{ "name": "rest", "weekdays": ["sun"], "windows": ["22:00-06:00"] }],
    });
    assert_eq!(keys(&jobs(&text)[0]), table(expected));
}

#[test]
fn a_finding_names_its_field() {
    #[rustfmt::skip]
    let cases = [
        (json!({ "retry": { "attempts": 0 } }), Some("retry.attempts"), "attempts counts"),
        (json!({ "timeout": 30 }), Some("timeout"), "duration `30` has no unit"),
        (json!({ "timeot": "1s" }), Some("timeot"), "unknown key"),
        (json!({ "on": ["a", null] }), Some("on"), "a list cannot hold null"),
        (json!({ "except": [{ "dates": ["x"] }] }), Some("except.dates"), "\"x\" is not"),
        (json!({ "event": "e", "when": { "x": null } }), Some("when"), "the condition"),
        (json!({ "handler": "mail" }), Some("command"), "the job already has `handler`"),
        (json!({ "every": null }), None, "it has no schedule"),
        (json!({ "command": null }), None, "it has no command"),
    ];
    for (changes, field, start) in cases {
        let mut keys = table(json!({ "every": "1h", "command": "true" }));
        keys.extend(table(changes));
        let found = read(keys.into(), Needs::Work).unwrap_err();
        assert!(
            matches!(&found[..], [one] if one.field.as_deref() == field && one.message.starts_with(start)),
            "{found:?}"
        );
    }
    let nameless = from_keys("", &Keys::new(), Needs::Work, Timestamp::UNIX_EPOCH);
    assert_eq!(nameless.unwrap_err()[0].field.as_deref(), Some("name"));
    let (_, warnings) = read(json!({ "cron": "0 0 30 2 *" }), Needs::Nothing).unwrap();
    assert_eq!(warnings[0].field.as_deref(), Some("cron"));
}

#[test]
fn a_handler_that_the_binary_lacks_is_a_mistake_only_in_its_own_file() {
    let text = "[jobs.a]\nevery = '1h'\nhandler = 'mail'\npayload_json = '{\"to\": null}'";
    let found = mistakes(text);
    assert!(
        matches!(&found[..], [one] if one.starts_with("jobs.toml:3:1") && one.contains("no handler \"mail\"")),
        "{found:?}"
    );
    let loaded = parse_partial(
        &Files::one(Path::new("f"), text.as_bytes()),
        Timestamp::UNIX_EPOCH,
    )
    .unwrap();
    let expected = Job::new("a", Schedule::every(Duration::from_secs(3600))).handler("mail");
    assert_eq!(loaded.jobs, [expected.payload(json!({ "to": null }))]);
}

#[test]
fn a_patch_displaces_what_no_longer_applies() {
    let old = table(json!({
        "cron": "0 0 2 ? * 2", "dialect": "quartz", "timezone": "Asia/Tokyo", "jitter": "1s",
        "command": "x", "shell": "bash", "env": { "A": "1", "B": "2" }, "payload": 1,
        "lane": "l", "priority": 2, "misfire": "catch-up", "catch_up_limit": 3,
    }));
    #[rustfmt::skip]
    let cases = [
        (json!({ "cron": "0 0 3 ? * 2" }), ""),
        (json!({ "cron": "0 3 * * *" }), "dialect"),
        (json!({ "Every": "1h" }), "cron dialect timezone"),
        (json!({ "at": "2030-01-01 09:00" }), "cron dialect"),
        (json!({ "on_demand": true }), "cron dialect jitter timezone"),
        (json!({ "on_demand": false }), ""),
        (json!({ "cron": null, "event": "e" }), "cron dialect jitter timezone"),
        (json!({ "command": ["x"] }), "shell"),
        (json!({ "http": { "url": "http://127.0.0.1/" } }), "command env payload shell"),
        (json!({ "lane": null, "misfire": "skip" }), "catch_up_limit lane priority"),
        (json!({ "payload_json": "[null]" }), "payload"),
    ];
    for (changes, gone) in cases {
        let new = patch(&old, &table(changes.clone()));
        let lost = old.keys().filter(|key| !new.contains_key(*key));
        assert_eq!(Vec::from_iter(lost.cloned()).join(" "), gone, "{changes}");
        assert_eq!(read(new.into(), Needs::Work).err(), None, "{changes}");
    }
    assert_eq!(patch(&old, &table(json!({ "lock": { "ttl": null } }))), old);
    let new = patch(&old, &table(json!({ "env": { "A": null, "C": "3" } })));
    assert_eq!(new["env"], json!({ "B": "2", "C": "3" }));
}

#[test]
fn a_patch_drops_a_locks_wait_with_the_recurring_schedule() {
    let old =
        table(json!({ "every": "1h", "command": "x", "lock": { "name": "l", "wait": "1m" } }));
    let wait = |changes| patch(&old, &table(changes))["lock"]["wait"].clone();
    assert_eq!(wait(json!({ "cron": "@daily" })), "1m");
    assert_eq!(wait(json!({ "on_demand": true })), Json::Null);
    // One that is given stays, to be refused as a mistake.
    let both = json!({ "on_demand": true, "lock": { "wait": "2m" } });
    assert_eq!(wait(both), "2m");
}

#[test]
fn secrets_are_hidden_and_come_back() {
    let stored = table(json!({
        "command": ["sync", "postgres://u:s3cret@db/a,redis://:s3cret2@cache", "-v"],
        "env": { "KEY": "s3cret" },
        "http": { "url": "https://u:s3@cret@h/x?page=1&api_key=s3cret", "headers": { "A": "s3cret" } },
    }));
    let shown = hide(&stored);
    assert!(!json!(shown).to_string().contains("cret"), "{shown:?}");
    assert_eq!(
        shown["http"]["url"],
        "https://[hidden]@h/x?page=1&api_key=[hidden]"
    );
    assert_eq!(unhide(&shown, &stored).unwrap(), stored);

    let edit = |keys: &Keys, from, to| -> Keys {
        serde_json::from_str(&json!(keys).to_string().replace(from, to)).unwrap()
    };
    for (from, to) in [
        ("/x?page=1", "/y?page=2"),
        ("\"sync\",", "\"nice\",\"sync\","),
    ] {
        let restored = unhide(&edit(&shown, from, to), &stored);
        assert_eq!(restored.unwrap(), edit(&stored, from, to));
    }
    for (from, to, field) in [("@h/", "@other/", "http.url"), ("KEY", "NEW", "env.NEW")] {
        let found = unhide(&edit(&shown, from, to), &stored).unwrap_err();
        assert_eq!(found[0].field.as_deref(), Some(field));
    }
}

#[test]
fn a_secret_is_hidden_whatever_it_holds_or_follows() {
    for (text, shown) in [
        ("https://u:it's&a@h/", "https://[hidden]@h/"),
        ("https://h/?key=a'b\"c&n=1", "https://h/?key=[hidden]&n=1"),
        (
            "get 'https://h/?key=a'|wc",
            "get 'https://h/?key=[hidden]'|wc",
        ),
        (
            "https://h/?to=ftp://g/x&key=a",
            "https://h/?to=ftp://g/x&key=[hidden]",
        ),
    ] {
        let keys = |text: &str| table(json!({ "command": text }));
        assert_eq!(hide(&keys(text)), keys(shown));
        let edited = unhide(&keys(&format!("nice {shown}")), &keys(text));
        assert_eq!(edited.unwrap(), keys(&format!("nice {text}")));
    }
}

#[test]
fn a_password_in_a_command_is_hidden_and_kept_only_while_the_command_stays() {
    for (command, shown, changed) in [
        (
            json!("mysqldump -pabc shop"),
            json!("mysqldump -p[hidden] shop"),
            json!("mysqldump -p[hidden] blog"),
        ),
        (
            json!(["sync", "--token", "abc"]),
            json!(["sync", "--token", "[hidden]"]),
            json!(["sync", "-v", "--token", "[hidden]"]),
        ),
    ] {
        let keys = |command| table(json!({ "command": command }));
        let (stored, shown) = (keys(command), keys(shown));
        assert_eq!(hide(&stored), shown);
        assert_eq!(unhide(&shown, &stored).unwrap(), stored);
        assert!(unhide(&keys(changed), &stored).is_err());
        assert!(unhide(&shown, &Keys::new()).is_err());
        assert_eq!(
            unhide(&keys(json!("true")), &stored).unwrap(),
            keys(json!("true"))
        );
    }
}

#[test]
fn a_file_is_written_in_a_natural_order_and_comments_stay_comments() {
    let mut writer = Writer::new();
    writer.comment("one\r\n[jobs.x]\r\0");
    let keys = json!({
        "retry": { "backoff": "1s", "attempts": 2 }, "command": "echo \"a\"", "every": "1h",
        "env": { "A": "x".repeat(50), "B.c": "y".repeat(50) },
    });
    writer.table("jobs", "a b", &table(keys), &["why".into()]);
    let expected = format!(
        "# one\n# [jobs.x]\\r\\u{{0}}\n\n# why\n[jobs.\"a b\"]\nevery = \"1h\"\ncommand = 'echo \"a\"'\n\
         env.A = \"{}\"\nenv.\"B.c\" = \"{}\"\nretry = {{ attempts = 2, backoff = \"1s\" }}\n",
        "x".repeat(50),
        "y".repeat(50)
    );
    assert_eq!(writer.finish(), expected);
}
