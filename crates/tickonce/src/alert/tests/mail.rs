//! Mail, through a real server.

use serde_json::{Value, json};
use tickonce_testkit::{Security, Smtp, ca_file, wrong_ca_file};

use super::notices::{failure, notice};
use super::secs;
use crate::alert::{Alert, Mail};

fn mail(url: String) -> Mail {
    Mail::smtp(url, "任务 <jobs@example.org>", ["ops@example.org"])
}

fn mails(server: &Smtp) -> Vec<Value> {
    let parse = |mail: &String| serde_json::from_str(mail).unwrap();
    server.mails().iter().map(parse).collect()
}

async fn refusal(mail: Mail) -> String {
    let sent = Alert::mail("ops", mail).test().await;
    sent.unwrap_err().to_string()
}

#[tokio::test]
#[ignore = "needs aiosmtpd; run scripts/test"]
async fn mail_goes_over_either_kind_of_tls_to_a_trusted_server_only() {
    for security in [Security::Tls, Security::Starttls] {
        let server = Smtp::start(security);
        let (user, password) = server.account();
        let signed_in = mail(server.url()).sign_in(user, password);
        for untrusting in [signed_in.clone(), signed_in.clone().ca(wrong_ca_file())] {
            let error = refusal(untrusting).await;
            assert!(error.contains("certificate"), "{error}");
        }
        let error = refusal(mail(server.url()).sign_in(user, "s3cret").ca(ca_file())).await;
        assert!(
            error.contains("cannot sign in") && error.ends_with("not [hidden]"),
            "{error}"
        );

        Alert::mail("ops", signed_in.ca(ca_file()))
            .test()
            .await
            .unwrap();
        let [mail] = &mails(&server)[..] else {
            panic!()
        };
        assert!(mail["tls"] == true && mail["signed_in"] == true);
        assert_eq!(mail["headers"]["subject"], "[tickonce] Test of alert ops");
    }
}

#[tokio::test]
#[ignore = "needs aiosmtpd; run scripts/test"]
async fn tls_that_was_asked_for_is_required() {
    let server = Smtp::start(Security::Plain);
    let url = |scheme| format!("{scheme}://127.0.0.1:{}", server.port());
    let error = refusal(mail(url("smtp+starttls"))).await;
    assert!(error.contains("does not offer STARTTLS"), "{error}");
    let error = refusal(mail(url("smtps"))).await;
    assert!(error.contains("cannot connect"), "{error}");
    assert!(server.mails().is_empty());
}

#[tokio::test]
#[ignore = "needs aiosmtpd; run scripts/test"]
async fn names_and_output_arrive_as_text_and_add_no_header_or_recipient() {
    let server = Smtp::start(Security::Plain);
    let alert = Alert::mail("ops", mail(server.url()));
    let smuggled = "\r\n.\r\nMAIL FROM:<a@b>\r\nRCPT TO:<c@d>\n.\n\rBcc: c@d\r\n\r\n";
    let (long, wide) = ("x".repeat(5000), "日报 é ".repeat(20));
    for (job, subject, output) in [
        ("a\r\nBcc: c@d", "a Bcc: c@d", smuggled),
        (
            "=?utf-8?q?=0D=0ABcc:_c?=",
            "= ?utf-8?q?=0D=0ABcc:_c?=",
            &long,
        ),
        (wide.trim(), wide.trim(), "磁盘已满 \u{1f4a5}"),
    ] {
        let notice = notice([failure(job, smuggled, output)]);
        assert_eq!(alert.send(&notice).await, Ok(None));
        let mail = mails(&server).pop().unwrap();
        let headers: Vec<&String> = mail["headers"].as_object().unwrap().keys().collect();
        assert_eq!(headers.len(), 9, "{headers:?}");
        assert_eq!(mail["to"], json!(["ops@example.org"]));
        assert_eq!(mail["headers"]["from"], "任务 <jobs@example.org>");
        assert_eq!(
            mail["headers"]["subject"],
            format!("[tickonce] {subject} failed")
        );
        assert_eq!(mail["body"], notice.text() + "\n");
    }
    assert_eq!(server.mails().len(), 3);
}

#[tokio::test]
#[ignore = "needs aiosmtpd; run scripts/test"]
async fn one_refused_recipient_does_not_silence_the_others() {
    let server = Smtp::start(Security::Plain);
    let to = |to: &str| Alert::mail("ops", Mail::smtp(server.url(), "a@example.org", [to]));
    let some = to("gone@example.org, Ops <ops@example.org>");
    let refused = some.send(&notice([])).await.unwrap().unwrap();
    assert!(
        refused.contains("gone@example.org was refused"),
        "{refused}"
    );
    assert_eq!(mails(&server)[0]["to"], json!(["ops@example.org"]));
    assert!(to("gone@example.org").send(&notice([])).await.is_err());
}

#[tokio::test]
async fn a_server_that_never_answers_times_out() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mail = mail(format!("smtp://{}", silent.local_addr().unwrap()));
    let sent = Alert::mail("ops", mail).timeout(secs(1)).test().await;
    let expected = "alert \"ops\": timed out: no answer within 1s";
    assert_eq!(sent.unwrap_err().to_string(), expected);
}
