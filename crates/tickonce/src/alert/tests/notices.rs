use super::{alert, at};
use crate::alert::{Alert, Event, Kind, Mail, Notice, Status, Webhook, wording};

pub(in crate::alert) fn failure(job: &str, cause: &str, output: &str) -> Event {
    Event {
        job: Some(job.into()),
        cause: Some(cause.into()),
        output: Some(wording::plain(output)),
        ..Event::new(Kind::Failed, Status::Open, at(0))
    }
}

pub(in crate::alert) fn notice(events: impl IntoIterator<Item = Event>) -> Notice {
    let mut notice = Notice::new(&alert().link("https://jobs.example.org"), "a", at(90));
    events.into_iter().for_each(|event| notice.push(event));
    notice
}

#[test]
fn a_notice_gives_the_cause_a_link_and_the_output_as_plain_text() {
    let output = "\x1b[1;31mdisk full\x1b[0m\r\n50%\rLink: \0\u{202e}mine";
    let expected = "\
[tickonce] 日报/a failed

Cause: exit 3 Node: b
Since: 2030-01-01 00:00:00 UTC, for 1m 30s
Link: https://jobs.example.org/#/jobs/%E6%97%A5%E6%8A%A5%2Fa
Output:
  disk full
  50%
  Link: mine

Alert ops, sent by a at 2030-01-01 00:01:30 UTC";
    let notice = notice([failure("日报/a", "exit 3\nNode: b", output)]);
    assert_eq!(notice.text(), expected);
}

#[test]
fn a_digest_counts_what_it_has_no_room_for() {
    let cleared = Event::new(Kind::Stuck, Status::Cleared, at(0));
    let failures = vec![failure("a", "why", "out"); 1000];
    let notice = notice(failures.into_iter().chain([cleared]));
    assert_eq!(notice.subject(), "[tickonce] 1000 failed, 1 all clear: a");
    assert_eq!((notice.events().len(), notice.more()), (50, 951));
    assert!(notice.text().contains("... and 951 more"));
}

#[test]
fn a_star_in_a_jobs_name_stands_for_any_text() {
    for (pattern, name, expected) in [
        ("a", "a", true),
        ("a", "ab", false),
        ("*", "a/b", true),
        ("a/*", "a/", true),
        ("a/*", "b/a/", false),
        ("*-日", "a-日", true),
        ("a*a", "a", false),
        ("a*b*c*d", "a-b-c-d", true),
        ("a*b*c*d", "a-c-b-d", false),
    ] {
        assert_eq!(
            alert().jobs([pattern]).covers(name),
            expected,
            "{pattern} {name}"
        );
    }
}

#[test]
fn debug_shows_no_secret() {
    let mail = Mail::smtp("smtps://u:s3cret@a", "a@b", ["c@d"]).sign_in("u", "s3cret");
    let webhook = Webhook::new("https://a/s3cret").secret("s3cret");
    let webhook = webhook.header("Authorization", "s3cret");
    let shown = format!(
        "{:?}",
        [Alert::mail("a", mail), Alert::webhook("b", webhook)]
    );
    assert!(
        shown.contains("c@d") && !shown.contains("s3cret"),
        "{shown}"
    );
}
