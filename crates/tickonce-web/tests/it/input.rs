use std::convert::Infallible;

use axum::body::Body;
use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::site::Site;

async fn site() -> Site {
    let site = Site::new();
    let job = json!({ "name": "j", "every": "1h", "handler": "mail" });
    site.admin.post("jobs", job).await.ok();
    site
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_is_refused_with_its_field_and_changes_nothing() {
    let site = site().await;
    let before = site.admin.get("jobs/j").await.ok();
    let nested =
        |depth: usize| format!("{{\"payload\":{}{}}}", "[".repeat(depth), "]".repeat(depth));
    let large = |bytes: usize| json!({ "payload": "x".repeat(bytes) }).to_string();
    let long_name = json!({ "name": "n".repeat(201), "every": "1h", "handler": "h" }).to_string();
    #[rustfmt::skip]
    let cases = [
        ("PATCH", "jobs/j", "{\"every\":", 400, ""),
        ("PATCH", "jobs/j", "[]", 400, ""),
        ("PATCH", "jobs/j", &nested(100_000), 400, ""),
        ("PATCH", "jobs/j", &large(300_000), 413, ""),
        ("PATCH", "jobs/j", r#"{"timeout":"soon"}"#, 422, "timeout"),
        ("PATCH", "jobs/j", r#"{"colour":"red"}"#, 422, "colour"),
        ("PATCH", "jobs/j", r#"{"name":"k"}"#, 422, "name"),
        ("PATCH", "jobs/k", "{}", 404, ""),
        ("POST", "jobs", r#"{"every":"1h"}"#, 422, "name"),
        ("POST", "jobs", r#"{"name":7}"#, 422, "name"),
        ("POST", "jobs", r#"{"name":".."}"#, 422, "name"),
        ("POST", "jobs", r#"{"name":"a\u0000"}"#, 422, "name"),
        ("POST", "jobs", &long_name, 422, "name"),
        ("POST", "jobs/j/run", &large(70_000), 422, "payload"),
        ("POST", "jobs/j/run", &nested(124), 422, "payload"),
        ("POST", "jobs/j/run", r#"{"command":"id"}"#, 422, "command"),
        ("POST", "jobs/j/backfill", r#"{"from":"2020-01-01T00:00:00Z","to":"now"}"#, 422, "to"),
        ("POST", "users", r#"{"name":"u","password":"short","role":"admin"}"#, 422, "password"),
        ("POST", "users", r#"{"name":"token:u","password":"long enough","role":"admin"}"#, 422, "name"),
        ("POST", "tokens", r#"{"name":"t","role":"root"}"#, 422, "role"),
        ("POST", "tokens", r#"{"name":"t","role":"admin","expires_in":"0s"}"#, 422, "expires_in"),
        ("POST", "session", &large(10_000), 413, ""),
        ("GET", "jobs?limit=0", "", 400, "limit"),
        ("GET", "jobs?only=odd", "", 400, "only"),
        ("GET", "runs?job=j&state=odd", "", 400, "state"),
        ("GET", "runs?job=j&status=failed", "", 400, "status"),
        ("GET", "runs?after=1", "", 400, "after"),
        ("GET", "timeline?from=yesterday", "", 400, "from"),
        ("GET", "locks?layout=odd", "", 400, "layout"),
        ("GET", "jobs/%ff", "", 400, ""),
        ("GET", "jobs/%00", "", 404, ""),
        ("GET", "runs/1/output", "", 404, ""),
        ("GET", "nothing", "", 404, ""),
        ("PUT", "jobs", "", 405, ""),
    ];
    for (method, path, body, status, field) in cases {
        let answer = site.admin.send(method, path, body.to_owned()).await;
        assert_eq!(
            answer.refusal(),
            (status, field),
            "{method} {path} {body:.80}"
        );
    }
    for body in [large(70_000), nested(124)] {
        assert_eq!(
            site.admin.send("PATCH", "jobs/j", body).await.refusal().0,
            422
        );
    }
    assert_eq!(site.admin.get("jobs/j").await.ok(), before);
    assert_eq!(site.admin.walk("audit?", "action").await, ["job.add"]);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_never_ends_or_never_comes_is_given_up() {
    let site = site().await;
    let endless = stream::repeat(" ".repeat(1000)).map(Ok::<_, Infallible>);
    let answer = site
        .admin
        .send("POST", "jobs/j/run", Body::from_stream(endless));
    assert_eq!(answer.await.refusal(), (413, ""));
    let silent = stream::pending::<Result<String, Infallible>>();
    let answer = site
        .admin
        .send("POST", "jobs/j/run", Body::from_stream(silent));
    assert_eq!(answer.await.refusal(), (408, ""));
    assert!(site.admin.walk("runs?", "id").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_body_may_come_as_an_editor_saved_it() {
    let site = site().await;
    let saved = "\u{feff}{\r\n  \"Timeout\": \"90 seconds\"\r\n}\r\n";
    let typed = site.admin.send("PATCH", "jobs/j", saved).await.ok();
    let clean = site
        .admin
        .patch("jobs/j", json!({ "timeout": "90s" }))
        .await
        .ok();
    assert!(clean["keys"]["timeout"].is_string());
    assert_eq!(typed["revision"], clean["revision"]);
}
