//! Each stated limit, reached and then passed by one.

use std::time::Duration;

use axum::body::Body;
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use serde_json::json;
use tickonce::{Job, Locks, Schedule, Scheduler};
use tickonce_web::{AdminToken, Role};
use tokio::time::{Instant, sleep};

use crate::site::{PASSWORD, Site, each};

#[tokio::test(start_paused = true)]
async fn a_body_is_limited_in_size_depth_and_time() {
    let site = Site::new();
    for (path, limit, status) in [("events/t", 256 << 10, 200), ("session", 8 << 10, 422)] {
        for (size, status) in [(limit, status), (limit + 1, 413)] {
            let body = " ".repeat(size - 2) + "{}";
            let unannounced = stream::iter([Ok::<_, std::io::Error>(body.clone())]);
            for body in [Body::from(body), Body::from_stream(unannounced)] {
                let answer = site.admin.send("POST", path, body).await;
                assert_eq!(answer.status, status, "{path}, {size} bytes");
            }
        }
    }
    // A payload has a lower limit of its own.
    for (depth, status) in [(120, 200), (121, 422), (127, 422), (128, 400)] {
        let body = "[".repeat(depth) + "1" + &"]".repeat(depth);
        let answer = site.admin.send("POST", "events/t", body).await;
        assert_eq!(answer.status, status, "{depth} levels");
    }
    for (millis, status) in [(9999, 200), (10_001, 408)] {
        let late = sleep(Duration::from_millis(millis)).map(|()| Ok::<_, std::io::Error>("{}"));
        let (body, began) = (Body::from_stream(late.into_stream()), Instant::now());
        assert_eq!(
            site.admin.send("POST", "events/t", body).await.status,
            status
        );
        assert!(began.elapsed() <= Duration::from_secs(10));
    }
}

#[tokio::test(start_paused = true)]
async fn every_list_has_pages_of_50_or_at_most_1000_and_goes_on_after_them() {
    let site = Site::new();
    let (locks, mut leases) = (Locks::new(site.store.clone()), Vec::new());
    for n in 0..1001 {
        let job = Job::new(n.to_string(), Schedule::on_demand()).handler("work");
        site.client.put(job).await.unwrap();
        site.admin
            .post(&format!("jobs/{n}/run"), json!({}))
            .await
            .ok();
        leases.push(locks.lock(n.to_string()).acquire().await.unwrap());
    }
    for list in ["jobs", "runs", "locks", "audit"] {
        let page = async |query: &str| {
            let page = site.admin.get(&format!("{list}?{query}")).await.ok();
            let next = page["next"].as_str().map(|next| next.replace('\t', "%09"));
            (page["items"].as_array().unwrap().len(), next)
        };
        assert_eq!(page("").await.0, 50, "{list}");
        for limit in ["limit=1000", "limit=1001"] {
            let (count, next) = page(limit).await;
            assert_eq!((count, next.is_some()), (1000, true), "{list}");
            let rest = page(&format!("{limit}&after={}", next.unwrap())).await;
            assert_eq!(rest, (1, None), "{list}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_overview_and_the_timeline_are_cut_where_they_say() {
    let site = Site::new();
    let jobs = (0..11).map(|n| Job::new(n.to_string(), Schedule::every(Duration::from_secs(1))));
    let node = Scheduler::builder(site.store.clone());
    let node = jobs.fold(node, |node, job| node.job(job, async |_| Ok(())));
    let _node = node.start().await.unwrap();
    for n in 0..51 {
        let orphan = Job::new(
            format!("orphan {n}"),
            Schedule::every(Duration::from_secs(1)),
        );
        site.client.put(orphan.handler("nobody's")).await.unwrap();
    }
    sleep(Duration::from_millis(100_500)).await;
    for more in [true, false] {
        let overview = site.admin.get("overview").await.ok();
        assert_eq!(each(&overview["attention"], "name").len(), 50);
        assert_eq!(overview["attention_more"], more);
        assert_eq!(each(&overview["next"], "job").len(), 10);
        site.admin.delete("jobs/orphan%200").await;
    }
    let timeline = site.admin.get("timeline").await.ok();
    let counts = ["runs", "upcoming"].map(|part| each(&timeline[part], "job").len());
    assert_eq!(counts, [1000, 2000]);
    assert_ne!(timeline["runs_from"], timeline["from"]);
    assert_ne!(timeline["upcoming_until"], timeline["to"]);
}

#[tokio::test]
async fn the_35th_sign_in_at_once_is_turned_away() {
    let site = Site::new();
    let mut flood = FuturesUnordered::from_iter((0..35).map(|_| site.sign_in("ops", PASSWORD)));
    assert_eq!(flood.next().await.unwrap().status, 503);
    assert_eq!(flood.next().await.unwrap().status, 401);
}

#[tokio::test]
async fn names_passwords_and_tokens_have_their_lengths() {
    let site = Site::new();
    for (name, password, field) in [
        ("a".repeat(64), "密".repeat(8), None),
        ("b".into(), "密".repeat(256), None),
        ("c".repeat(65), PASSWORD.into(), Some("name")),
        ("d".into(), "密".repeat(7), Some("password")),
        ("e".into(), "密".repeat(257), Some("password")),
    ] {
        let user = json!({ "name": name, "password": password, "role": "viewer" });
        let added = site.admin.post("users", user).await;
        match field {
            Some(field) => assert_eq!(added.refusal(), (422, field)),
            None => drop(site.sign_in(&name, &password).await.ok()),
        }
    }
    let is_token = |length| "x".repeat(length).parse::<AdminToken>().is_ok();
    assert_eq!([15, 16].map(is_token), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn the_501st_token_is_refused_until_one_is_removed() {
    let site = Site::new();
    for _ in 0..500 {
        site.caller(Role::Viewer).await;
    }
    let add = || {
        site.admin
            .post("tokens", json!({ "name": "t", "role": "viewer" }))
    };
    assert_eq!(add().await.status, 409);
    let first = site.access.tokens().await.unwrap().remove(0);
    site.access.remove_token(first.id()).await.unwrap();
    add().await.ok();
}

#[tokio::test(start_paused = true)]
async fn a_setup_code_holds_for_an_hour() {
    for (seconds, is_valid) in [(3599, true), (3600, false)] {
        let site = Site::new();
        let code = site.access.setup_code().await.unwrap();
        sleep(Duration::from_secs(seconds)).await;
        let setup = json!({ "code": code, "name": "ops", "password": PASSWORD });
        let answer = site
            .stranger
            .with("x-tickonce", "1")
            .post("setup", setup)
            .await;
        assert_eq!(answer.json["role"] == "admin", is_valid, "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_audit_log_cuts_a_value_past_500_bytes() {
    let site = Site::new();
    let job = json!({ "name": "j", "every": "1h", "handler": "mail" });
    site.admin.post("jobs", job).await.ok();
    for (letters, is_cut) in [(498, false), (499, true)] {
        let payload = json!({ "payload": "x".repeat(letters) });
        site.admin.patch("jobs/j", payload).await.ok();
        let audit = site.admin.get("audit").await.ok();
        let value = audit["items"][0]["changes"][0]["to"].as_str().unwrap();
        assert_eq!(value.ends_with('…'), is_cut);
    }
}
