//! `[defaults]`, and a folder of files.

use super::*;

const DEFAULTS: &str = r#"
[defaults]
timezone = "Europe/Berlin"
Timeout = "1h"
shell = "/bin/bash"
env = { MODE = "full", LANG = "C" }
retry = { attempts = 3, backoff = "1m" }
priority = 5
catch_up_limit = 3
http.headers = { Accept = "text/plain", X-Team = "ops" }
"#;
const LANE: &str = "[lanes.heavy]\nlimit = 1\n";

fn folder(files: &[(&str, &str)]) -> Result<Loaded, Vec<String>> {
    let files = Files(
        files
            .iter()
            .map(|(name, text)| (Path::new("d").join(name), text.as_bytes().into()))
            .collect(),
    );
    parse_within(usize::MAX, &files, Timestamp::UNIX_EPOCH).map_err(|mistakes| mistakes.0)
}

#[test]
fn a_job_takes_each_default_that_has_an_effect_on_it_unless_it_says_otherwise() {
    let usual = "timeout = '1h'\nretry = { attempts = 3, backoff = '1m' }";
    let env = "env = { MODE = 'full', LANG = 'C' }";
    for (short, whole) in [
        ("cron = '0 2 * * *'\ncommand = 'a'", format!("cron = '0 2 * * *'\ncommand = 'a'\ntimezone = 'Europe/Berlin'\nshell = '/bin/bash'\n{usual}\n{env}")),
        ("every = '1m'\ncommand = ['a']\nlane = 'heavy'\nmisfire = 'Catch_Up'", format!("every = '1m'\ncommand = ['a']\nlane = 'heavy'\npriority = 5\nmisfire = 'catch-up'\ncatch_up_limit = 3\n{usual}\n{env}")),
        ("every = '1m'\ncommand = ['a']\ntimeout = '2h'\nRetry.Attempts = 9\nenv.MODE = 'some'", "every = '1m'\ncommand = ['a']\ntimeout = '2h'\nretry = { attempts = 9, backoff = '1m' }\nenv = { MODE = 'some', LANG = 'C' }".into()),
        ("every = '1m'\nhttp = { url = 'http://a.test', headers.accept = '*/*' }", format!("every = '1m'\nhttp = {{ url = 'http://a.test', headers = {{ accept = '*/*', X-Team = 'ops' }} }}\n{usual}")),
        ("every = '1m'\ncommand = ['a']\nno_defaults = ['env', 'retry']\nenv.A = 1", "every = '1m'\ncommand = ['a']\ntimeout = '1h'\nenv.A = 1".into()),
        ("every = '1m'\ncommand = 'a'\nNo-Defaults = true", "every = '1m'\ncommand = 'a'".into()),
    ] {
        assert_eq!(jobs(&format!("{DEFAULTS}{LANE}[jobs.a]\n{short}")), jobs(&format!("{LANE}[jobs.a]\n{whole}")), "{short}");
    }
}

#[test]
fn a_lock_is_merged_however_it_is_spelt_and_a_zone_leaves_a_rate_alone() {
    for (default, own, whole) in [
        (
            "lock = 'stock'",
            "lock.wait = '5m'",
            "lock = { name = 'stock', wait = '5m' }",
        ),
        ("lock = 'stock'", "lock = true", "lock = 'stock'"),
        ("lock = 'stock'", "lock = false", ""),
        ("lock = false", "lock = 'own'", "lock = 'own'"),
        (
            "lock.layout = 'shedlock'",
            "lock = 'own'",
            "lock = { name = 'own', layout = 'shedlock' }",
        ),
        ("lock = true", "", "lock = true"),
        (
            "timezone = 'Asia/Tokyo'",
            "start = '2030-01-31T09:00Z'",
            "start = '2030-01-31T09:00Z'",
        ),
        (
            "timezone = 'Asia/Tokyo'",
            "start = '2030-01-31T09:00'",
            "start = '2030-01-31T09:00'\ntimezone = 'Asia/Tokyo'",
        ),
    ] {
        let job = |keys| with(&format!("every = '1d'\n{keys}"));
        assert_eq!(
            jobs(&format!("[defaults]\n{default}\n{}", job(own))),
            jobs(&job(whole)),
            "{default}, {own}"
        );
    }
}

#[test]
fn a_wrong_default_is_reported_once_at_its_own_line() {
    let two = "[jobs.a]\nevery = '1m'\ncommand = 'a'\n[jobs.b]\nevery = '1m'\ncommand = 'b'\n";
    for (text, expected) in [
        (
            format!("[defaults]\ntimeout = 'soon'\n{two}"),
            "jobs.toml:2:1: error: job \"a\": `timeout`",
        ),
        (
            format!("[defaults]\ntimeuot = '1h'\n{two}"),
            "jobs.toml:2:1: error: unknown key `timeuot`; did you mean `timeout`?",
        ),
        (
            format!("[defaults]\nevery = '1h'\n{two}"),
            "jobs.toml:2:1: error: `every`: each job has its own",
        ),
        (
            format!("{two}[defaults]\ntimeout = '1h'"),
            "jobs.toml:7:2: error: `defaults`: they must come before",
        ),
        (
            format!("{two}no_defaults = ['timeuot']"),
            "jobs.toml:7:16: error: job \"b\": `no_defaults`: unknown value",
        ),
    ] {
        let found = mistakes(&text);
        assert!(
            found.len() == 1 && found[0].starts_with(expected),
            "{found:?}"
        );
    }
    assert_eq!(
        load(format!("[defaults]\ncwd = '~ada'\n{two}"))
            .unwrap()
            .warnings
            .len(),
        1
    );
}

#[test]
fn the_files_of_a_folder_share_all_but_their_own_defaults() {
    let loaded = folder(&[
        (
            "a.toml",
            "[defaults]\nenv.A = 1\n[jobs.a]\nafter = 'z'\ncommand = 'a'\nlane = 'heavy'",
        ),
        ("defaults.toml", "[defaults]\ntimeout = '1h'\nenv.ALL = 1"),
        (
            "z.toml",
            "\u{feff}[lanes.heavy]\r\nlimit = 1\r\n[jobs.z]\r\nevery = '1m'\r\ncommand = 'z'",
        ),
    ]);
    let whole = "[jobs.a]\nafter = 'z'\ncommand = 'a'\nlane = 'heavy'\ntimeout = '1h'\nenv = { A = 1, ALL = 1 }\n[jobs.z]\nevery = '1m'\ncommand = 'z'\ntimeout = '1h'\nenv.ALL = 1";
    assert_eq!(loaded.unwrap().jobs, jobs(&format!("{LANE}{whole}")));
}

#[test]
fn a_mistake_in_a_folder_names_its_file() {
    let first = format!("{LANE}{}", with("every = '1m'"));
    for (second, expected) in [
        (
            format!("\n{}", with("every = '2m'")),
            "d/b.toml:2:1: error: duplicate table `a`; rename or remove one of the two; the other is in d/a.toml",
        ),
        (
            LANE.into(),
            "d/b.toml:1:8: error: lane \"heavy\": duplicate table",
        ),
        ("[jobs.b]\nevery = 5m".into(), "d/b.toml:2:9: error: "),
        (
            "[jobs.b]\ncommand = 'b'\nevery = 'x'".into(),
            "d/b.toml:3:1: error: job \"b\": `every`",
        ),
    ] {
        let found = folder(&[("a.toml", &first), ("b.toml", &second), ("c.toml", "")])
            .err()
            .unwrap();
        assert!(
            found.len() == 1 && found[0].starts_with(expected),
            "{found:?}"
        );
    }
}

#[test]
fn hoisting_defaults_changes_no_job() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let job = |_| {
            table(json!({
                "cron": "0 2 * * *", "command": "true",
                "cwd": random.choice([None, Some("a"), Some("a"), Some("a"), Some("b")]),
                "env": random.choice([json!(null), json!({ "A": "1" }), json!({ "A": "1" }), json!({ "A": "2", "B": "1" }), json!({ "B": "1" })]),
            }))
        };
        let mut all = Vec::from_iter((0..6).map(job));
        let file = |defaults: &Keys, all: &[Keys]| {
            let mut writer = Writer::new();
            writer.table("defaults", "", defaults, &[]);
            all.iter()
                .enumerate()
                .for_each(|(name, keys)| writer.table("jobs", &name.to_string(), keys, &[]));
            writer.finish()
        };
        let whole = file(&Keys::new(), &all);
        let short = file(&crate::defaults::hoist(&mut Vec::from_iter(&mut all)), &all);
        assert!(
            jobs(&short) == jobs(&whole) && short.lines().count() <= whole.lines().count(),
            "{short}"
        );
    }
}
