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
