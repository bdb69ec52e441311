//! What must hold for every key that the description has, or gains.

use jiff::Timestamp;
use serde_json::json;

use super::*;

fn job_of(keys: &Json) -> Job {
    let (table, mut report) = (Value::from_json(keys, &mut 0), Report::default());
    let mut fields = Fields::new((0, &table), &names(all()), &mut report, |_| String::new());
    let job = read(
        "job",
        &mut fields,
        &|_| Err(String::new()),
        Timestamp::UNIX_EPOCH,
    );
    let mistakes = Vec::from_iter(report.mistakes.iter().map(Note::to_string));
    assert!(mistakes.is_empty(), "{keys}: {mistakes:?}");
    job
}

/// Values that the key takes, none of them its default.
fn samples(key: &Key) -> Vec<Json> {
    let samples = match key.kind {
        Kind::Flag => vec![json!(true), json!(false)],
        Kind::Choice(words) => words.iter().map(|word| json!(word)).collect(),
        Kind::Duration(_) => vec![json!("1h1ms")],
        Kind::Number(least, most) => vec![json!(least), json!(most)],
        Kind::Name(_) => vec![json!("other")],
        Kind::Lock => vec![json!({ "name": "other" })],
        _ => vec![key.example.clone()],
    };
    Vec::from_iter(samples.into_iter().filter(|value| *value != key.default))
}

/// A job's keys with this option, and what it needs.
fn with(key: &Key, value: Json) -> Json {
    let mut keys = json!({ "every": "1d", key.name: value });
    if let Some(need) = key.needs.filter(|need| !need.any_of.contains(&"every")) {
        let needed = find(all(), need.any_of[0]).unwrap();
        keys[needed.name] = need.value.map_or(needed.example.clone(), Json::from);
    }
    keys
}

#[test]
fn every_option_is_read_stored_and_written_back() {
    let is_option = |key: &&Key| key.field.is_some() && key.group != Group::Work;
    for key in all().iter().filter(is_option) {
        let mut values = samples(key);
        for inner in key.keys.iter().filter(is_option) {
            for value in samples(inner) {
                let mut table = values[0].clone();
                table[inner.name] = value;
                values.push(table);
            }
        }
        assert!(!values.is_empty(), "{}", key.name);
        for keys in values.into_iter().map(|value| with(key, value)) {
            let job = job_of(&keys);
            assert_eq!(Json::from(write(&job)), keys);
            let stored = serde_json::to_string(&job).unwrap();
            assert!(!stored.contains("nanos"), "not in milliseconds: {stored}");
            assert_eq!(serde_json::from_str::<Job>(&stored).unwrap(), job);
        }
    }
}

#[test]
fn the_stored_text_of_a_job_never_changes() {
    let mut job = job_of(&json!({
        "cron": "0 2 * * *", "timezone": "Asia/Shanghai", "initial_delay": "1s", "timeout": "2s", "deadline": "3h",
        "grace": "0s", "overlap": "queue", "misfire": "catch-up", "misfire_after": "4s", "catch_up_limit": 5,
        "lock": { "ttl": "6s" }, "retry": { "attempts": 7 }, "lane": "l", "priority": -8, "on": "n", "shards": 9,
        "after": "p", "any_parent": true, "event": "e", "when": { "/a": 1 }, "start": "2030-01-01 08:00",
        "end": "2031-01-01T00:00:00Z", "max_runs": 10, "except": { "weekdays": "sun" }, "jitter": "11s",
        "paused": true, "retention": "12s", "renamed_from": "old",
    }))
    .handler("h")
    .payload(json!({ "b": [1.5, null], "a": "é\n" }))
    .carry_on(true)
    .every_node(true);
    let terms = &mut job.terms;
    (terms.anchored, terms.undeclared) = (true, true);
    terms.forget_after = Some(Duration::from_secs(13));
    terms.overrides = Some("{}".into());
    terms.renamed_parents.insert("p".into(), "o".into());
    let expected = concat!(
        r#"{"name":"job","schedule":{"cron":"0 2 * * *","dialect":"unix","zone":"Asia/Shanghai","initial_delay_ms":1000},"#,
        r#""handler":"h","payload":{"a":"é\n","b":[1.5,null]},"timeout":2000,"deadline":10800000,"grace":0,"#,
        r#""overlap":"queue","misfire":"catch-up","misfire_after":4000,"catch_up_limit":5,"carry_on":true,"#,
        r#""lock":{"name":"job","ttl":6000},"retry":{"attempts":7,"backoff":10000,"max_backoff":3600000,"lost":false},"#,
        r#""lane":"l","priority":-8,"on":["n"],"shards":9,"every_node":true,"after":["p"],"any_parent":true,"#,
        r#""event":{"topic":"e","when":{"/a":[1]}},"start":"2030-01-01T00:00:00Z","end":"2031-01-01T00:00:00Z","max_runs":10,"#,
        r#""except":[{"name":"calendar","zone":"UTC","dates":[],"weekdays":[7],"windows":[]}],"jitter":11000,"paused":true,"#,
        r#""retention":12000,"renamed_from":"old","anchored":true,"forget_after":13000,"undeclared":true,"#,
        r#""overrides":"{}","renamed_parents":{"p":"o"}}"#,
    );
    assert_eq!(serde_json::to_string(terms).unwrap(), expected);
    assert_eq!(serde_json::from_str::<Terms>(expected).unwrap(), *terms);
}
