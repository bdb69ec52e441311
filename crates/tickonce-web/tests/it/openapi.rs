//! The document as a list of all routes: each is real, and guarded as it says.

use std::collections::BTreeSet;

use serde_json::Value;
use tickonce_web::Role;

use crate::site::Site;

const METHODS: [&str; 5] = ["get", "post", "put", "patch", "delete"];

fn operations(document: &Value) -> Vec<(String, String, &Value)> {
    let paths = document["paths"].as_object().unwrap().iter();
    let all = paths.flat_map(|(path, item)| {
        let path = path.replace(['{', '}'], "");
        METHODS.map(|method| (method.to_uppercase(), path.clone(), &item[method]))
    });
    all.collect()
}

#[test]
fn no_route_is_added_without_its_description() {
    for source in [
        include_str!("../../src/api/mod.rs"),
        include_str!("../../src/app.rs"),
    ] {
        assert!(!source.contains(".route(") && !source.contains(".route_service("));
    }
}

#[tokio::test(start_paused = true)]
async fn the_document_and_the_router_have_the_same_operations() {
    let site = Site::new();
    let answer = site.stranger.get("openapi.json").await;
    let mut ids = BTreeSet::new();
    for (method, path, operation) in operations(&answer.json) {
        let answer = site.admin.send(&method, &path, "").await;
        assert!(!answer.text.contains("no such route"), "{path}");
        assert_eq!(answer.status == 405, operation.is_null(), "{method} {path}");
        assert!(operation.is_null() || ids.insert(operation["operationId"].as_str().unwrap()));
    }
    assert_eq!(ids.len(), 75);
    for reference in answer.text.split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(answer.json.pointer(pointer).is_some(), "{pointer}");
    }
    assert!(answer.text.contains("\"If-Match\""));
}

#[tokio::test(start_paused = true)]
async fn every_operation_needs_the_role_that_it_states() {
    let site = Site::new();
    let document = site.admin.get("openapi.json").await.ok();
    let (viewer, operator) = (
        site.caller(Role::Viewer).await,
        site.caller(Role::Operator).await,
    );
    let worker = site.caller(Role::Worker).await;
    let (mut open, mut for_viewers) = (Vec::new(), Vec::new());
    for (method, path, operation) in operations(&document) {
        let Some(summary) = operation["summary"].as_str() else {
            continue;
        };
        let route = format!("{method} {path}");
        if operation["security"].is_array() {
            open.push(route);
            continue;
        }
        for stranger in [
            site.stranger.with("x-tickonce", "1"),
            site.stranger.bearing("tko_made_up"),
            site.stranger.with("cookie", "tickonce=1"),
        ] {
            assert_eq!(
                stranger.send(&method, &path, "").await.refusal(),
                (401, ""),
                "{route}"
            );
        }
        let refused = [
            viewer.send(&method, &path, "").await.status == 403,
            operator.send(&method, &path, "").await.status == 403,
        ];
        let admins = summary.ends_with("(admin)") || summary.contains("as an admin");
        let workers = summary.ends_with("(worker)") || summary.contains("or a worker");
        assert_eq!(
            refused,
            [admins || workers || summary.ends_with("(operator)"), admins],
            "{route}"
        );
        let answer = worker.send(&method, &path, "").await;
        assert_eq!(
            answer.text.contains("and yours is worker"),
            !workers,
            "{route}"
        );
        for_viewers.extend((method != "GET" && !refused[0]).then_some(route));
    }
    open.sort();
    for_viewers.sort();
    assert_eq!(
        open,
        [
            "GET /api/v1/openapi.json",
            "GET /healthz",
            "GET /readyz",
            "POST /api/v1/session",
            "POST /api/v1/setup"
        ]
    );
    assert_eq!(
        for_viewers,
        ["DELETE /api/v1/session", "POST /api/v1/preview"]
    );
}
