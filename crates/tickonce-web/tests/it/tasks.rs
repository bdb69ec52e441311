//! Adding tasks, and dealing with those that have failed.

use serde_json::json;
use tickonce::{JobError, Scheduler};
use tickonce_testkit::eventually;
use tickonce_web::Role;

use crate::site::{Site, each, node};

#[tokio::test(start_paused = true)]
async fn an_operator_adds_a_task_for_a_handler_or_a_job_but_never_a_command() {
    let site = Site::new();
    let jobs = json!({
        "backup": { "on_demand": true, "command": "true" },
        "remote": { "on_demand": true, "xxl_job": { "app": "shop", "handler": "run" } },
    });
    let (_node, operator) = (
        node(&site.store, jobs).await,
        site.caller(Role::Operator).await,
    );
    for (body, refusal) in [
        (
            json!({ "handler": "command", "payload": { "command": "id" } }),
            (422, ""),
        ),
        (json!({ "job": "remote", "payload": "id" }), (422, "")),
        (
            json!({ "handler": "tickonce.trigger", "payload": { "job": "remote", "payload": "id" } }),
            (422, ""),
        ),
        (json!({ "handler": "mial" }), (404, "handler")),
        (json!({ "job": "bakup" }), (404, "job")),
        (
            json!({ "handler": "mail", "job": "backup" }),
            (422, "handler"),
        ),
        (json!({ "handler": "mail", "delay": "5" }), (422, "delay")),
        (
            json!({ "handler": "mail", "at": "2030-01-01" }),
            (422, "at"),
        ),
    ] {
        assert_eq!(
            operator.post("tasks", body.clone()).await.refusal(),
            refusal,
            "{body}"
        );
    }

    let mail = json!({ "handler": "mail", "payload": "s3cret", "delay": "24h" });
    let once = operator.with("idempotency-key", "7");
    assert_eq!(
        once.post("tasks", mail.clone()).await.ok(),
        once.post("tasks", mail).await.ok()
    );
    let backup = json!({ "job": "backup", "key": "tonight", "delay": "10s" });
    for outcome in ["new", "kept"] {
        assert_eq!(
            operator.post("tasks", backup.clone()).await.ok()["outcome"],
            outcome
        );
    }
    assert_eq!(operator.walk("tasks?state=scheduled", "key").await.len(), 2);
    assert!(
        operator
            .get("tasks?handler=mail")
            .await
            .text
            .contains("s3cret")
    );
    let viewer = site.caller(Role::Viewer).await;
    assert!(
        !viewer
            .get("tasks?handler=mail")
            .await
            .text
            .contains("s3cret")
    );
    assert!(!site.admin.get("audit").await.text.contains("s3cret"));

    let runs = eventually("the job", async || {
        Some(viewer.walk("runs?state=succeeded", "job").await).filter(|runs| !runs.is_empty())
    })
    .await;
    assert_eq!(runs, ["backup"]);
    assert_eq!(
        viewer
            .walk("runs?tasks=true&job=tickonce.trigger", "task")
            .await,
        ["backup/tonight"]
    );
}

#[tokio::test(start_paused = true)]
async fn failed_tasks_are_one_trouble_and_are_retried_or_discarded() {
    let site = Site::new();
    let builder = Scheduler::builder(site.store.clone())
        .handler("mail", async |_| Err(JobError::new("bounced")));
    let _node = builder.start().await.unwrap();
    site.client
        .add_tasks((0..5).map(|n| tickonce::Task::new("mail", ()).key(format!("a/{n}"))))
        .await
        .unwrap();
    let fails = async |count: usize| {
        let trouble = async || {
            Some(site.admin.get("overview").await.ok()["task_troubles"].clone())
                .filter(|all| all[0]["count"] == count)
        };
        eventually("the failures", trouble).await
    };
    let troubles = fails(5).await;
    assert_eq!(each(&troubles, "cause"), ["bounced"]);
    assert_eq!(
        site.admin.get("handlers").await.ok()["items"],
        json!([{ "name": "mail", "nodes": 1, "scheduled": 0, "pending": 0, "running": 0, "failed": 5 }])
    );

    let run = troubles[0]["run"]["id"].as_str().unwrap();
    let again = site.admin.ask(&format!("runs/{run}/retry")).await.ok();
    let shown = site
        .admin
        .get(&format!("runs/{}", again["id"].as_str().unwrap()))
        .await
        .ok();
    assert_eq!(each(&shown["attempts"], "attempt"), [1, 2]);
    fails(5).await;
    assert_eq!(site.admin.ask("handlers/mail/retry").await.ok()["count"], 5);
    fails(5).await;
    assert_eq!(
        site.admin.ask("handlers/mail/discard").await.refusal(),
        (422, "state")
    );
    assert_eq!(
        site.admin
            .post("handlers/mail/discard", json!({ "key": "a/0" }))
            .await
            .ok()["count"],
        1
    );
    assert_eq!(
        site.admin
            .post("handlers/mail/discard", json!({ "state": "failed" }))
            .await
            .ok()["count"],
        4
    );
    assert_eq!(
        site.admin.get("overview").await.ok()["task_troubles"],
        json!([])
    );
}
