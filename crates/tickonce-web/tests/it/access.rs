use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tickonce::Documents;
use tickonce_web::{Dashboard, Role};

use crate::site::{ADMIN_TOKEN, Caller, PASSWORD, Site, each};

fn two_nodes() -> (Site, Site) {
    let a = Site::new();
    (Site::on(&a.store, false), a)
}

#[tokio::test(start_paused = true)]
async fn of_two_browsers_with_two_nodes_codes_one_makes_the_admin() {
    let (a, b) = two_nodes();
    let set_up = async |site: &Site, code: &str, name: &str| {
        let body = json!({ "code": code, "name": name, "password": PASSWORD });
        site.stranger
            .with("x-tickonce", "1")
            .post("setup", body)
            .await
    };
    let code = async |site: &Site| site.access.setup_code().await.unwrap();
    let old = code(&a).await.unwrap();
    tokio::time::sleep(Duration::from_secs(3601)).await;
    let (one, other) = (code(&a).await.unwrap(), code(&b).await.unwrap());
    let (_, token) = a.access.add_token("t", Role::Viewer, None).await.unwrap();
    for wrong in [&old, &token, "", "guess"] {
        assert_eq!(set_up(&a, wrong, "first").await.refusal(), (403, "code"));
    }
    assert_eq!(a.stranger.bearing(&one).get("session").await.status, 401);
    assert_eq!(set_up(&a, &one, "").await.refusal(), (422, "name"));

    let mut answers: [_; 2] =
        tokio::join!(set_up(&b, &one, "first"), set_up(&a, &other, "second")).into();
    answers.sort_by_key(|answer| answer.status);
    assert_eq!([answers[0].status, answers[1].status], [200, 403]);
    assert_eq!(
        a.browser(&answers[0]).get("session").await.ok()["role"],
        "admin"
    );
    assert_eq!(a.access.users().await.unwrap().len(), 1);
    assert_eq!(set_up(&a, &one, "third").await.status, 403);
    assert_eq!(code(&a).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_session_follows_its_user_on_every_node() {
    let (a, b) = two_nodes();
    let user = json!({ "name": "Night Shift", "password": PASSWORD, "role": "operator" });
    a.admin.post("users", user.clone()).await.ok();
    assert_eq!(
        b.admin.post("users", user.clone()).await.refusal(),
        (409, "name")
    );
    let path = "users/night%20shift";
    let laptop = b.browser(&a.sign_in(" night shift ", PASSWORD).await);
    let phone = a.browser(&b.sign_in("Night Shift", PASSWORD).await);

    a.admin.patch(path, json!({ "role": "viewer" })).await.ok();
    assert_eq!(laptop.get("session").await.ok()["role"], "viewer");
    assert_eq!(
        laptop.patch(path, json!({ "role": "admin" })).await.status,
        403
    );

    let change = |current: Value| json!({ "password": "another one", "current_password": current });
    assert_eq!(
        laptop.patch(path, change(Value::Null)).await.refusal(),
        (422, "current_password")
    );
    assert_eq!(
        laptop.patch(path, change("no".into())).await.refusal(),
        (403, "current_password")
    );
    laptop.patch(path, change(PASSWORD.into())).await.ok();
    assert_eq!(laptop.get("session").await.status, 200);
    assert_eq!(phone.get("session").await.status, 401);
    assert_eq!(a.sign_in("Night Shift", PASSWORD).await.status, 401);

    a.admin.delete(path).await.ok();
    a.admin.post("users", user).await.ok();
    assert_eq!(laptop.get("session").await.status, 401);
}

#[tokio::test(start_paused = true)]
async fn a_session_ends_at_sign_out_after_a_week_or_with_too_many_newer() {
    let (a, b) = two_nodes();
    let page = a.stranger.with("x-tickonce", "1");
    let open = async || page.post("session", json!({ "token": ADMIN_TOKEN })).await;
    let (first, second) = (open().await, open().await);
    let other_token = Dashboard::new(a.store.clone()).admin_token("x".repeat(16).parse().unwrap());
    let elsewhere = Caller::of(
        axum::Router::new().fallback_service(other_token.build()),
        "",
    );
    let cookie = first.header("set-cookie").split(';').next().unwrap();
    assert_eq!(
        elsewhere.with("cookie", cookie).get("session").await.status,
        401
    );

    let closed = b.browser(&first).delete("session").await;
    assert!(closed.header("set-cookie").contains("Max-Age=0"));
    assert_eq!(a.browser(&first).get("session").await.status, 401);
    for _ in 0..19 {
        open().await.ok();
    }
    assert_eq!(a.browser(&second).get("session").await.status, 200);
    let last = open().await;
    assert_eq!(a.browser(&second).get("session").await.status, 401);
    tokio::time::sleep(Duration::from_secs(7 * 86_400 + 1)).await;
    assert_eq!(a.browser(&last).get("session").await.status, 401);
}

#[tokio::test(start_paused = true)]
async fn a_token_holds_everywhere_until_it_is_revoked_or_expires() {
    let (a, b) = two_nodes();
    let make = async |life: Value| {
        let body = json!({ "name": "ci", "role": "viewer", "expires_in": life });
        a.admin.post("tokens", body).await.ok()
    };
    let (lasting, brief) = (make(Value::Null).await, make("1h".into()).await);
    let holder = |token: &Value| b.stranger.bearing(token["token"].as_str().unwrap());
    let page = b.stranger.with("x-tickonce", "1");
    let browser = b.browser(
        &page
            .post("session", json!({ "token": lasting["token"] }))
            .await,
    );
    assert_eq!(browser.get("session").await.ok()["name"], "token:ci");
    holder(&brief).get("jobs").await.ok();
    holder(&lasting).get("/metrics").await.ok();

    tokio::time::sleep(Duration::from_secs(3601)).await;
    assert_eq!(holder(&brief).get("jobs").await.status, 401);
    assert_eq!(a.admin.walk("tokens?", "id").await, [lasting["id"].clone()]);
    holder(&lasting).get("/metrics").await.ok();
    a.admin
        .delete(&format!("tokens/{}", lasting["id"].as_str().unwrap()))
        .await
        .ok();
    for path in ["jobs", "/metrics"] {
        assert_eq!(holder(&lasting).get(path).await.status, 401);
        assert_eq!(browser.get(path).await.status, 401);
    }
}

#[tokio::test(start_paused = true)]
async fn no_secret_is_stored_or_shown_again() {
    let site = Site::new();
    let code = site.access.setup_code().await.unwrap().unwrap();
    site.access
        .add_user("ops", PASSWORD, Role::Admin)
        .await
        .unwrap();
    let (_, token) = site
        .access
        .add_token("ci", Role::Admin, None)
        .await
        .unwrap();
    let signed_in = site.sign_in("ops", PASSWORD).await;
    let session = signed_in
        .header("set-cookie")
        .split(['=', ';'])
        .nth(1)
        .unwrap();

    let mut stored = String::new();
    for collection in ["tickonce.access", "tickonce.audit"] {
        let documents = Documents::new(site.store.clone(), collection);
        stored += &format!(
            "{:?}",
            documents.list::<Value>("", None, 1000).await.unwrap()
        );
    }
    assert!(stored.contains("$argon2id$") && stored.contains("session.open"));
    let mut shown = String::new();
    for path in ["users", "tokens", "audit"] {
        shown += &site.admin.get(path).await.ok().to_string();
    }
    assert!(!shown.contains("argon2") && !shown.contains("hash"));
    for secret in [PASSWORD, &token[24..64], &code[24..64], &session[24..64]] {
        assert!(
            !stored.contains(secret) && !shown.contains(secret),
            "{secret}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn guesses_are_limited_across_nodes_and_alike_for_names_that_do_not_exist() {
    let (a, b) = two_nodes();
    a.access
        .add_user("ops", PASSWORD, Role::Admin)
        .await
        .unwrap();
    let guess = async |name: &str| {
        let guesses = (0..12).map(|n| [&a, &b][n % 2].sign_in(name, "a wrong guess"));
        let answers = join_all(guesses).await.into_iter();
        let mut answers = Vec::from_iter(answers.map(|answer| (answer.status, answer.text)));
        answers.sort();
        answers
    };
    let known = guess("ops").await;
    let statuses = Vec::from_iter(known.iter().map(|answer| answer.0));
    assert_eq!(statuses, [&[401; 10][..], &[429; 2]].concat());
    assert_eq!(a.sign_in("OPS", PASSWORD).await.status, 429);

    tokio::time::sleep(Duration::from_secs(301)).await;
    b.sign_in("ops", PASSWORD).await.ok();
    assert_eq!(guess("nobody").await, known);
}

#[tokio::test(start_paused = true)]
async fn two_admins_cannot_each_remove_the_other() {
    let (a, b) = two_nodes();
    for name in ["one", "two"] {
        a.access
            .add_user(name, PASSWORD, Role::Admin)
            .await
            .unwrap();
    }
    let demote = json!({ "role": "viewer" });
    let (removed, demoted) = tokio::join!(
        a.admin.delete("users/one"),
        b.admin.patch("users/two", demote)
    );
    assert!([(204, 409), (409, 200)].contains(&(removed.status, demoted.status)));
    let roles = each(&a.admin.get("users").await.ok()["items"], "role");
    assert!(roles.contains(&"admin".into()));
}

#[tokio::test(start_paused = true)]
async fn a_cookie_changes_nothing_for_another_sites_page() {
    let site = Site::new();
    let body = json!({ "token": ADMIN_TOKEN });
    assert_eq!(
        site.stranger.post("session", body.clone()).await.status,
        403
    );
    let signed_in = site
        .stranger
        .with("x-tickonce", "1")
        .post("session", body)
        .await;
    let browser = site.browser(&signed_in).with("host", "jobs.example:8421");
    let new = json!({ "name": "t", "role": "admin" });
    for forged in [
        browser.without("x-tickonce"),
        browser
            .without("x-tickonce")
            .with("authorization", "Basic YTpi"),
        browser.with("sec-fetch-site", "cross-site"),
        browser.with("sec-fetch-site", "same-site"),
        browser.with("origin", "http://jobs.example:9999"),
        browser.with("origin", "null"),
    ] {
        assert_eq!(
            forged.post("tokens", new.clone()).await.refusal(),
            (403, "")
        );
    }
    assert!(site.access.tokens().await.unwrap().is_empty());
    browser
        .with("origin", "http://jobs.example:8421")
        .post("tokens", new)
        .await
        .ok();
}

#[tokio::test(start_paused = true)]
async fn the_cookie_is_the_clusters_own_and_secure_behind_tls() {
    let cookie = async |caller: Caller| {
        let page = caller.with("x-tickonce", "1").with("host", "jobs.example");
        let answer = page.post("session", json!({ "token": ADMIN_TOKEN })).await;
        answer.header("set-cookie").to_owned()
    };
    let (one, other) = (Site::new().stranger, Site::new().stranger);
    let plain = cookie(one.clone()).await;
    assert!(plain.ends_with("; Max-Age=604800; HttpOnly; SameSite=Strict"));
    assert_ne!(
        plain.split('=').next(),
        cookie(other).await.split('=').next()
    );
    for (name, value) in [
        ("origin", "https://jobs.example"),
        ("x-forwarded-proto", "https"),
        ("forwarded", "for=192.0.2.1;proto=https"),
    ] {
        assert!(cookie(one.with(name, value)).await.ends_with("; Secure"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_user_whose_role_is_lowered_loses_the_tokens_above_it() {
    let site = Site::new();
    for name in ["ada", "bob"] {
        site.access
            .add_user(name, PASSWORD, Role::Admin)
            .await
            .unwrap();
    }
    let mut callers = Vec::new();
    for (owner, role) in [
        ("ada", Role::Admin),
        ("ada", Role::Viewer),
        ("bob", Role::Admin),
    ] {
        let (_, secret) = site
            .access
            .acting_as(owner)
            .add_token("ci", role, None)
            .await
            .unwrap();
        callers.push(site.stranger.bearing(&secret));
    }
    site.admin
        .patch("users/ada", json!({ "role": "operator" }))
        .await
        .ok();
    for (caller, status) in callers.iter().zip([401, 200, 200]) {
        assert_eq!(caller.get("session").await.status, status);
    }
}
