//! Under a host's path, behind its sign-in.

use axum::Router;
use serde_json::json;
use tickonce_web::{Dashboard, Identity, Role};

use crate::site::{ADMIN_TOKEN, Caller, Site};

fn mounted(site: &Site, pattern: &str, mount: &'static str) -> Caller {
    let dashboard = Dashboard::new(site.store.clone())
        .admin_token(ADMIN_TOKEN.parse().unwrap())
        .identify(|request| {
            let role = request.headers.get("staff")?.to_str().ok()?;
            Some(Identity::new("staff", role.parse().ok()?))
        });
    Caller::of(
        Router::new().nest_service(pattern, dashboard.build()),
        mount,
    )
}

#[tokio::test(start_paused = true)]
async fn the_host_alone_says_who_may_do_what() {
    let site = Site::new();
    let stranger = mounted(&site, "/{team}/jobs", "/ops/jobs");
    let (_, token) = site.access.add_token("t", Role::Admin, None).await.unwrap();
    for refused in [
        stranger.clone(),
        stranger.bearing(&token),
        stranger.bearing(ADMIN_TOKEN),
    ] {
        assert_eq!(refused.get("jobs").await.status, 401);
        assert_eq!(refused.get("/ops/jobs/metrics").await.status, 401);
    }
    let admin = stranger.with("staff", "admin");
    assert_eq!(admin.get("session").await.ok()["sign_in"], false);
    assert_eq!(admin.get("users").await.status, 404);

    let job = json!({ "name": "j", "every": "1h", "handler": "mail" });
    let page = admin.with("x-tickonce", "1");
    for refused in [
        admin.clone(),
        admin.bearing("added by a proxy"),
        page.with("sec-fetch-site", "cross-site"),
        page.with("staff", "viewer"),
    ] {
        assert_eq!(refused.post("jobs", job.clone()).await.status, 403);
    }
    page.post("jobs", job).await.ok();
    assert_eq!(page.get("jobs/j").await.ok()["name"], "j");
    assert_eq!(page.walk("audit?job=j", "user").await, ["staff"]);
}

#[tokio::test(start_paused = true)]
async fn the_page_is_at_the_mount_path_with_a_slash_and_may_load_nothing_foreign() {
    let stranger = mounted(&Site::new(), "/jobs", "/jobs");
    let bare = stranger.get("/jobs").await;
    assert_eq!((bare.status, bare.header("location")), (307, "./jobs/"));
    let page = stranger.get("/jobs/").await;
    assert!(page.header("content-type").starts_with("text/html"));
    for answer in [
        page,
        stranger.get("jobs").await,
        stranger.get("nothing").await,
    ] {
        let policy = answer.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"));
    }
}

#[tokio::test(start_paused = true)]
async fn with_its_own_sign_in_a_refusal_says_how_to_get_the_first_admin() {
    let site = Site::new();
    let dashboard = Dashboard::new(site.store.clone()).build();
    let bare = Caller::of(Router::new().nest_service("/jobs", dashboard), "/jobs");
    for (stranger, is_advised) in [(bare, true), (mounted(&site, "/jobs", "/jobs"), false)] {
        let answer = stranger.get("session").await;
        assert_eq!(answer.status, 401);
        assert_eq!(answer.text.contains("Access::setup_code"), is_advised);
    }
}
