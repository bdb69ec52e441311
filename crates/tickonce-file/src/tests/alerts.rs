use super::*;

const HOOK: &str = "webhook = { url = \"https://example.org/hook\" }";

fn file(alert: &str) -> String {
    format!("[alerts.ops]\n{alert}\n{}", with("every = \"1m\""))
}

fn assert_refused(cases: &[(&str, &str)]) {
    for (alert, expected) in cases {
        let found = mistakes(file(&alert.replace("HOOK", HOOK)));
        assert_eq!(found.len(), 1, "{alert}: {found:?}");
        assert!(found[0].contains(expected), "{alert}: {found:?}");
        assert!(!found[0].contains("s3cret"), "{found:?}");
    }
}

#[test]
fn other_spellings_of_an_alert_mean_the_same() {
    let alerts = |text: &str| load(file(text)).unwrap().alerts;
    let clean = "mail = { sendmail = true, to = [\"root\"] }\non = [\"timed_out\"]";
    let typed = "On = \"Timed-out\"\n[alerts.ops.Mail]\nSendmail = \"yes\"\nto = \" root \"";
    assert!(alerts(clean) == alerts(typed));
    assert!(alerts(clean) != alerts(&clean.replace("timed_out", "lost")));
}

#[test]
fn a_malformed_alert_is_refused_with_the_fix() {
    assert_refused(&[
        (
            "remind = \"1h\"",
            ":1:9: error: alert \"ops\": it has nowhere",
        ),
        (
            "HOOK\nmail = { sendmail = true, to = \"root\" }",
            "keep one",
        ),
        ("HOOK\non = [\"faild\"]", "did you mean \"failed\"?"),
        ("HOOK\non = []", "it is empty"),
        ("HOOK\non = [\"no_success\"]", "needs a time"),
        ("webhook = \"https://example.org/s3cret\"", "{ url = "),
        ("webhook = { url = \"${A\" }", "is written ${NAME}"),
        ("mail = { sendmail = true }", "it needs `to`"),
        (
            "mail = { smtp = \"smtp://a\", to = \"a@b\" }",
            "needs `from`",
        ),
        (
            "mail = { smtp = \"smtps://a\", from = \"a@b\", to = \"a@b\", password = \"s3cret\" }",
            "it needs a `user`",
        ),
    ]);
}

#[test]
fn a_near_miss_of_a_jobs_name_is_a_warning() {
    let alert = format!("{HOOK}\njobs = [\"A\", \"a\", \"elsewhere\", \"b*\"]");
    let warnings = load(file(&alert)).unwrap().warnings;
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    assert!(warnings[0].ends_with("no job \"A\"; did you mean \"a\"?"));
}

#[cfg(feature = "alerts")]
#[test]
fn what_the_library_would_refuse_is_a_mistake() {
    let mail = |keys: &str| format!("mail = {{ from = \"a@b\", to = \"a@b\", {keys} }}");
    assert_refused(&[
        (
            &mail("smtp = \"mail.example.org:25\""),
            "write smtps://HOST",
        ),
        (
            &mail("smtp = \"smtp://u:s3cret@a?tls=required\""),
            "smtp+starttls://",
        ),
        (
            &mail("smtp = \"smtp://u:s3cret@a\""),
            "a password needs TLS",
        ),
        (
            &mail("smtp = \"smtp://a\", ca = \"ca.pem\""),
            "a CA needs TLS",
        ),
        (
            "mail = { smtp = \"smtp://a\", from = \"a@b\", to = \"root\" }",
            "\"root\" is not an address",
        ),
        (
            "mail = { sendmail = true, to = \"-oQ\" }",
            "is not an address",
        ),
        (
            "mail = { sendmail = true, to = \"a@b\\r\\nBcc: c@d\" }",
            "is not an address",
        ),
        (
            "webhook = { url = \"example.org/s3cret\" }",
            "must start with https://",
        ),
        (
            "webhook = { url = \"https://hooks.slack.com/a\", secret = \"s3cret\" }",
            "Slack takes no secret",
        ),
        ("HOOK\nlink = \"jobs.example.org\"", "the dashboard's URL"),
        ("HOOK\nremind = \"10ms\"", "remind is 10ms"),
        ("HOOK\ntimeout = \"1h\"", "between 1s and 2m"),
    ]);
}

#[cfg(feature = "alerts")]
#[test]
fn every_key_reaches_the_alert() {
    use tickonce::alert::{Alert, Format, Kind::*, Mail, Webhook};

    let built = |text: &str| {
        let alerts = load(file(text)).unwrap().alerts;
        let variable = |name: &str| Ok(name.to_lowercase());
        alerts[0].build(Some("http://own/"), variable).unwrap()
    };
    let mail = r#"
        mail = { smtp = "smtps://${HOST}", from = "a@b", to = ["c@d", "e@f"], user = "u", password = "${P}", ca = "ca.pem" }
        jobs = ["a", "b*"]
        on = ["failed", "timeout", "lost", "stuck", "missed", "overlapped", "unattended", "no-success", "store", "output",
            "interrupted", "hung", "late", "lock-busy", "no_parent", "invalid_edit", "clock", "node"]
        remind = "never"
        no_success = "1h"
        link = "https://jobs/"
        timeout = "5s""#;
    let channel = Mail::smtp("smtps://host", "a@b", ["c@d", "e@f"]);
    let expected = Alert::mail("ops", channel.sign_in("u", "p").ca("ca.pem"))
        .jobs(["a", "b*"])
        .on([
            Failed,
            TimedOut,
            Lost,
            Stuck,
            Missed,
            Overlapped,
            Unattended,
            NoSuccess,
            Store,
            Output,
            Interrupted,
            Hung,
            Late,
            LockBusy,
            NoParent,
            InvalidEdit,
            Clock,
            Node,
        ])
        .remind(None)
        .no_success(Duration::from_secs(3600))
        .link("https://jobs/")
        .timeout(Duration::from_secs(5));
    assert_eq!(built(mail), expected);

    let webhook = r#"webhook = { url = "https://a/${T}", format = "DingTalk", secret = "${S}", headers = { X = "${X}" }, ca = "c" }"#;
    let channel = Webhook::new("https://a/t").format(Format::DingTalk);
    let expected = Alert::webhook("ops", channel.secret("s").header("X", "x").ca("c"));
    assert_eq!(built(webhook), expected.link("http://own/"));

    let expected = Alert::mail(
        "ops",
        Mail::sendmail("sendmail", ["root, a@b"]).sender("root"),
    );
    let sendmail = r#"mail = { sendmail = true, from = "root", to = "root, a@b" }"#;
    assert_eq!(built(sendmail), expected.link("http://own/"));
}

#[test]
fn a_pattern_that_nearly_matches_a_job_is_warned_of() {
    let warnings = |pattern: &str| {
        let file = format!(
            "[jobs.'billing/run']\nevery = '1h'\ncommand = 'true'\n\
             [alerts.ops]\nwebhook.url = 'https://example.org'\njobs = ['{pattern}']"
        );
        load(file).unwrap().warnings
    };
    assert!(warnings("biling/*")[0].ends_with("did you mean \"billing/*\"?"));
    for pattern in ["*", "bill*", "*/run", "tenant/*"] {
        assert!(warnings(pattern).is_empty(), "{pattern}");
    }
}
