//! Files that are read in parts, and files that are past a limit.

use super::*;

fn repeated(times: usize, text: impl Fn(usize) -> String) -> String {
    (0..times).map(text).collect()
}

#[test]
fn a_hundred_thousand_jobs_come_out_in_file_order() {
    let jobs = jobs(&repeated(100_000, |n| {
        format!(
            "[jobs.customer-{n}]\ncron = '0 2 * * *'\ntimezone = 'Europe/Berlin'\n\
             command = './report.sh {n}'\nenv.MODE = 'full'\ntimeout = '15m'\nretry.attempts = 3\n"
        )
    }));
    let numbers = jobs
        .iter()
        .map(|job| job.name()[9..].parse::<u32>().unwrap());
    assert!(numbers.eq(0..100_000));
}

#[test]
fn a_job_is_the_same_wherever_toml_lets_its_keys_stand() {
    let plain = "[jobs.a]\nevery = '1s'\ncommand = ['x']\nenv.A = '''\n[jobs.c]'''\n[jobs.b]\nafter = 'a'\ncommand = 'y'";
    let (a, b) = (
        "every = '1s', command = [\n'x'], env.A = '[jobs.c]'",
        "after = 'a', command = 'y'",
    );
    for text in [
        format!("[jobs]\na = {{ {a} }}\n# b\nb = {{ {b} }}"),
        format!("jobs = {{ a = {{ {a} }}, b = {{ {b} }} }}"),
        format!("jobs.a = {{ {a} }}\n[ Jobs . 'b' ]\nafter = 'a'\ncommand = 'y'"),
        format!(
            "[jobs]\na.every = '1s'\nb = {{ {b} }}\na.command = ['x']\n[lanes.l]\nlimit = 1\n[jobs.\"\\u0061\".env]\nA = '[jobs.c]'"
        ),
    ] {
        assert_eq!(jobs(&text), jobs(plain), "{text}");
    }
    let twice = format!("jobs = {{ b = {{ {a} }} }}\n[jobs.b]\nevery = '1s'\ncommand = 'y'");
    assert!(mistakes(twice)[0].contains("duplicate table `b`"));
}

#[test]
fn a_mistake_has_its_place_in_the_whole_file() {
    // Too large to be parsed whole.
    let start = format!(
        "#{}\n[jobs.a]\nevery = '1s'\ncommand = 'x'\nafter = 'b'\n",
        "-".repeat(300_000)
    );
    let start = start + "[lanes.l]\nlimit = 1\n[jobs.b]\nevery = '1s'\ncommand = 'x'\n";
    for (end, place, cause) in [
        ("[jobs.a.retry]\n  attempts = 'x'", "12:3", "whole number"),
        ("[jobs.a.retry]\nattempts = x", "12:12", "in quotes"),
        ("[jobs.a]", "11:7", "duplicate table"),
        ("[lanes.m]\nlimit = 'x'", "12:1", "whole number"),
        (
            "[jobs]\nc = { every = '1s', command = 'x', grace = 1 }",
            "12:36",
            "no unit",
        ),
        ("after = 'a'", "11:1", "cycle"),
    ] {
        let found = mistakes(format!("{start}{end}"));
        let is_right =
            |one: &String| one.starts_with(&format!("jobs.toml:{place}:")) && one.contains(cause);
        assert!(matches!(&found[..], [one] if is_right(one)), "{found:?}");
    }
    assert_eq!(
        place_of(
            &Files::one(Path::new("f"), start.as_bytes()),
            "b",
            "command"
        )
        .map(|place| place.1),
        Some(10)
    );
}

#[test]
fn what_would_take_too_much_memory_is_refused_with_its_limit() {
    let job = |n, rest: &str| format!("[jobs.j{n}]\nevery = '1h'\ncommand = 'x'\n{rest}\n");
    let tables = format!("payload = [{}]", "{a.a.a.a.a.a.a.a=1},".repeat(1200));
    for (text, limit) in [
        (
            job(0, &format!("payload = [{}]", "1,".repeat(600_000))),
            "500000 words",
        ),
        (
            job(0, &format!("payload = [{}]", "{},".repeat(60_000))),
            "35000 of them",
        ),
        (
            repeated(150_001, |n| format!("[jobs.j{n}]\n")),
            "150000 jobs",
        ),
        (
            repeated(1001, |n| format!("[lanes.l{n}]\nlimit = 1\n")),
            "1000 lanes",
        ),
        (repeated(60, |n| job(n, &tables)), "320 MiB"),
        (
            job(0, &format!("payload_json = '[{}1]'", "{},".repeat(100_000))),
            "256 KiB",
        ),
        ("a,b,c\n".repeat(200_000), "jobs.toml:1:"),
    ] {
        let found = mistakes(text);
        assert!(
            matches!(&found[..], [one] if one.contains(limit)),
            "{found:?}"
        );
    }
}
