//! Schedules that were written for another scheduler.

use super::time;
use crate::{Calendar, Dialect, Schedule};

fn refusal(expression: &str) -> String {
    let error = Schedule::cron(expression).expect_err(expression);
    error.to_string()
}

#[test]
fn the_advice_is_the_same_schedule_in_our_form() {
    #[rustfmt::skip]
    let cases = [
        ("20 5 * * ? *", "0 20 5 * * ? *", "at 05:20 every day"),
        ("cron(15 10 ? * MON *)", "0 15 10 ? * MON *", "at 10:15 on Monday"),
        ("0 18 ? * 2-6 2031", "0 0 18 ? * 2-6 2031", "Monday to Friday in 2031"),
        ("CRON_TZ=Europe/Lisbon 25 7 * * *", "25 7 * * *", "at 07:25 every day"),
        ("TZ=Asia/Tokyo\nH 4 * * THU", "~ 4 * * THU", "on Thursday"),
        ("H(0-29)/10 H(1-3) H/3 * *", "0~29/10 1~3 1~28/3 * *", ""),
        ("25 7 * * * /usr/bin/backup.sh", "25 7 * * *", "at 07:25 every day"),
        ("H/15 * * * *", "~/15 * * * *", ""),
        ("10 23 $ * *", "10 23 L * *", "at 23:10 on the last day"),
        ("0 12 * * 1-5 2031", "0 0 12 ? * MON-FRI 2031", "Monday to Friday in 2031"),
        ("0 0 6 * * 1 *", "0 0 6 ? * MON *", "at 06:00 on Monday"),
    ];
    for (pasted, ours, words) in cases {
        let message = refusal(pasted);
        assert!(message.contains(&format!("write `{ours}`")), "{message}");
        let schedule = Schedule::cron(ours).unwrap().to_string();
        assert!(schedule.contains(words), "{schedule}");
    }
}

#[test]
fn what_belongs_in_another_key_is_given_with_that_key() {
    for (pasted, advice) in [
        ("rate(20 minutes)", r#"every = "20m""#),
        ("Rate(1 day)", r#"every = "1d""#),
        ("@every 1h30m", r#"every = "1h30m""#),
        ("30 seconds", r#"every = "30s""#),
        ("at(2030-01-31T09:00:00)", r#"at = "2030-01-31T09:00:00""#),
        (
            "CRON_TZ=Europe/Lisbon @daily",
            r#"timezone = "Europe/Lisbon""#,
        ),
        ("TZ=Asia/Tokyo H 4 * * *", r#"timezone = "Asia/Tokyo""#),
        ("cron(0 25 * * ? *)", "hour field `25`"),
        ("H 4 13 * FRI", "both day fields"),
    ] {
        let message = refusal(pasted);
        assert!(message.contains(advice), "{message}");
    }
    let error = Schedule::cron_in(Dialect::Spring, "20 5 * * ? *").unwrap_err();
    assert!(error.to_string().ends_with("leave the dialect out"));
}

#[test]
fn wide_signs_and_dashes_are_read_as_the_plain_ones() {
    for (typed, plain) in [
        ("0 45 3 * * ？", "0 45 3 * * ?"),
        ("＊／５\u{3000}1，2、3 * * MON–FRI", "*/5 1,2,3 * * MON-FRI"),
    ] {
        assert_eq!(
            Schedule::cron(typed).unwrap(),
            Schedule::cron(plain).unwrap()
        );
    }
}

#[test]
fn a_fixed_offset_is_a_zone() {
    let schedule = Schedule::cron("0 9 * * *")
        .unwrap()
        .in_zone("+05:30")
        .unwrap();
    let next = schedule.upcoming(time("2030-01-01T00:00Z")).next();
    assert_eq!(next, Some(time("2030-01-01T03:30Z")));
    let calendar = Calendar::new("c").in_zone("+5:30").unwrap();
    assert_eq!(serde_json::json!(calendar)["zone"], "+05:30");
}
