//! Schedules, durations and zones as they are written, read and stored.

use std::time::Duration;

use super::time;
use crate::{Schedule, parse_duration, time_zone};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn cron_is_put_into_plain_words() {
    let cases = [
        ("* * * * *", "every minute"),
        ("*/5 * * * *", "every 5 minutes"),
        (
            "*/7 * * * *",
            "at minutes 0 to 56 in steps of 7 of every hour",
        ),
        ("@hourly", "every hour"),
        ("30 */2 * * *", "at minute 30 of every 2nd hour"),
        ("0 9,17 * * *", "at 09:00 and 17:00 every day"),
        (
            "0 9-17 * * 1-5",
            "every hour from 09:00 to 17:00 on Monday to Friday",
        ),
        (
            "*/15 9-17 * * 6,0",
            "every 15 minutes from 09:00 to 17:59 on Saturday and Sunday",
        ),
        ("@yearly", "at 00:00 on the 1st of January"),
        (
            "0 0 1,15 * 5",
            "at 00:00 on the 1st and 15th of the month and also on Friday",
        ),
        ("0 0 1-31 * 5", "at 00:00 every day"),
        (
            "0 0 0 13 * FRI",
            "at 00:00 on the 13th of the month when that is Friday",
        ),
        (
            "0 0 * 6-8 SUN-TUE",
            "at 00:00 on Sunday to Tuesday in June to August",
        ),
        ("0/20 * * * * ?", "every 20 seconds"),
        (
            "7 0/13 * * * ?",
            "at second 7 of minutes 0, 13, 26, 39 and 52 of every hour",
        ),
        (
            "5 0 6 LW,2 * *",
            "at 06:00:05 on the 2nd and the last weekday of the month",
        ),
        (
            "0 15 10 ? * 6L 2026-2029",
            "at 10:15 on the last Friday of the month in 2026 to 2029",
        ),
    ];
    for (expression, words) in cases {
        assert_eq!(
            Schedule::cron(expression).unwrap().to_string(),
            format!("{words} (UTC)")
        );
    }
}

#[test]
fn each_kind_has_its_words_and_its_stored_form() {
    let cron = Schedule::cron(" 0  30\t9 ? * mon-fri\r\n").unwrap();
    let cases = [
        (
            cron.in_zone("asia/calcutta").unwrap(),
            "at 09:30 on Monday to Friday (Asia/Calcutta)",
            r#"{"cron":"0 30 9 ? * MON-FRI","dialect":"spring","zone":"Asia/Calcutta"}"#,
        ),
        (
            Schedule::cron("@DAILY").unwrap().in_zone("utc").unwrap(),
            "at 00:00 every day (UTC)",
            r#"{"cron":"@daily","dialect":"unix","zone":"UTC"}"#,
        ),
        (
            Schedule::every(SECOND),
            "every second",
            r#"{"every_ms":1000}"#,
        ),
        (
            Schedule::every(5400 * SECOND).initial_delay(SECOND / 2),
            "every 1 hour 30 minutes, starting after 500 milliseconds",
            r#"{"every_ms":5400000,"initial_delay_ms":500}"#,
        ),
        (
            Schedule::cron("@daily").unwrap().in_zone("-330").unwrap(),
            "at 00:00 every day (-03:30)",
            r#"{"cron":"@daily","dialect":"unix","zone":"-03:30"}"#,
        ),
        (
            Schedule::every(86_400 * SECOND)
                .in_zone("Europe/Berlin")
                .unwrap(),
            "every day (Europe/Berlin)",
            r#"{"zone":"Europe/Berlin","every_ms":86400000}"#,
        ),
        (
            Schedule::every(86_400 * SECOND).in_zone("UTC").unwrap(),
            "every day",
            r#"{"every_ms":86400000}"#,
        ),
        (
            Schedule::delay(SECOND / 3),
            "333 milliseconds after each run ends",
            r#"{"delay_ms":333}"#,
        ),
        (
            Schedule::at(time("2030-01-01T08:00+08")),
            "once, at 2030-01-01T00:00:00Z",
            r#"{"at":"2030-01-01T00:00:00Z"}"#,
        ),
        (
            Schedule::once_after(60 * SECOND),
            "once, after 1 minute",
            r#"{"once_after_ms":60000}"#,
        ),
    ];
    for (schedule, words, json) in cases {
        assert_eq!(schedule.to_string(), words);
        assert_eq!(serde_json::to_string(&schedule).unwrap(), json);
        assert_eq!(serde_json::from_str::<Schedule>(json).unwrap(), schedule);
    }
}

#[test]
fn a_stored_form_that_is_not_fully_understood_is_refused() {
    let cases = [
        ("{}", "exactly one of"),
        (r#"{"every_ms":1,"delay_ms":1}"#, "exactly one of"),
        (r#"{"every_ms":0}"#, "at least 1 ms"),
        (
            r#"{"every_ms":1,"zone":"UTC"}"#,
            "only cron and a rate of whole days have a time zone",
        ),
        (
            r#"{"every_ms":1,"dialect":"unix"}"#,
            "only a cron schedule has a dialect",
        ),
        (
            r#"{"every_ms":1,"holidays":"CN"}"#,
            "unknown field `holidays`",
        ),
    ];
    for (json, expected) in cases {
        let message = serde_json::from_str::<Schedule>(json)
            .unwrap_err()
            .to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_duration_has_many_spellings() {
    for text in [
        "90m",
        "1h30m",
        " 1H 30M\r\n",
        "1.5h",
        "90 Minutes",
        "5400000ms",
        "PT1H30M",
        "pt90m",
    ] {
        assert_eq!(parse_duration(text).unwrap(), 5400 * SECOND, "{text}");
    }
    for text in ["1w", "7d", "P7D", "6 days, 24 hours"] {
        assert_eq!(parse_duration(text).unwrap(), 7 * 86_400 * SECOND, "{text}");
    }
}

#[test]
fn the_longest_duration_reads_the_same_once_it_is_printed() {
    let longest = parse_duration("7304484d23h59m59s999ms").unwrap();
    let printed = crate::time::duration(longest.as_millis());
    assert_eq!(parse_duration(&printed).unwrap(), longest);
}

#[test]
fn an_unclear_duration_is_refused_with_the_fix() {
    let cases = [
        ("90", "write `90s`"),
        ("1mo", "write days"),
        ("P1M", "write days"),
        ("1 year", "write days"),
        ("1.5d", "`1d12h`"),
        ("-5s", "negative"),
        ("", "numbers with units"),
        ("5分钟", "numbers with units"),
        ("99999999999999999999d", "too long"),
        ("7304484d24h", "too long"),
    ];
    for (text, expected) in cases {
        let message = parse_duration(text).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn an_unknown_zone_is_refused_with_the_likely_one() {
    let cases = [
        ("Asia/Shangai", "did you mean `Asia/Shanghai`?"),
        ("berlin", "did you mean `Europe/Berlin`?"),
        ("America/New York", "did you mean `America/New_York`?"),
        ("GMT+8", "write `+08:00`"),
        ("GMT+5:30", "write `+05:30`"),
        ("utc-0330", "write `-03:30`"),
        ("IST", "write `Asia/Kolkata`"),
        ("pst", "write `America/Los_Angeles`"),
        ("CST", "China's time is `Asia/Shanghai`"),
        ("+5:3", "use an IANA name"),
        ("+25:00", "use an IANA name"),
        ("Etc/Unknown", "use an IANA name"),
        (&"时".repeat(100_000), "use an IANA name"),
    ];
    for (name, expected) in cases {
        let message = time_zone(name).unwrap_err().to_string();
        assert!(
            message.contains(expected) && message.len() < 400,
            "{message}"
        );
    }
}
