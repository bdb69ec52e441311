use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tickonce::{Job, Schedule, Scheduler, Store};
use tickonce_web::Role;

use crate::site::{Site, each, node};

async fn payload(site: &Site, name: &str) -> Value {
    let status = site.client.job(name).await.unwrap().unwrap();
    status.job().payload_json().clone()
}

#[tokio::test(start_paused = true)]
async fn a_job_is_added_edited_and_removed_and_each_step_is_on_record() {
    let site = Site::new();
    let operator = site.caller(Role::Operator).await;
    let new = json!({ "name": "digest/<b>日报", "every": "1h", "handler": "mail" });
    let path = "jobs/digest%2F%3Cb%3E%E6%97%A5%E6%8A%A5";
    assert_eq!(operator.post("jobs", new.clone()).await.status, 201);
    assert_eq!(operator.post("jobs", new).await.refusal(), (409, "name"));

    let job = operator
        .patch(path, json!({ "cron": "0 2 * * *", "timeout": "15m" }))
        .await
        .ok();
    assert_eq!(
        job["keys"],
        json!({ "cron": "0 2 * * *", "timeout": "15m", "handler": "mail" })
    );
    assert_eq!(job["upcoming"].as_array().unwrap().len(), 5);
    assert!(job["next"].as_str().unwrap().ends_with("T02:00:00Z"));
    let keys = json!({ "cron": "0 2 * * *", "handler": "mail" });
    assert_eq!(operator.put(path, keys.clone()).await.ok()["keys"], keys);
    operator.put(path, keys).await.ok();
    assert_eq!(
        operator
            .post(&format!("{path}/pause"), json!({}))
            .await
            .ok()["paused"],
        true
    );
    assert_eq!(
        operator
            .post(&format!("{path}/resume"), json!({}))
            .await
            .ok()["paused"],
        false
    );
    operator.delete(path).await.ok();
    assert_eq!(operator.get(path).await.refusal(), (404, ""));

    let audit = format!("audit?job={}", &path[5..]);
    let actions = [
        "job.remove",
        "job.resume",
        "job.pause",
        "job.edit",
        "job.edit",
        "job.add",
    ];
    assert_eq!(operator.walk(&audit, "action").await, actions);
    let edit = &operator.get(&audit).await.ok()["items"][3];
    assert_eq!(edit["user"], "token:test");
    assert_eq!(
        edit["changes"],
        json!([{ "key": "timeout", "from": "15m", "to": null }])
    );
}

#[tokio::test]
async fn editors_never_overwrite_each_other() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}", folder.path().join("jobs.db").display());
    let store = Store::connect(url).await.unwrap();
    let sites = [Site::on(&store, false), Site::on(&store, false)];
    let new = json!({ "name": "j", "every": "1h", "handler": "mail" });
    let added = sites[0].admin.post("jobs", new).await;
    let edit = async |n: usize, tag: &str| {
        let editor = sites[n % 2].admin.with("if-match", tag);
        let editor = if tag.is_empty() {
            editor.without("if-match")
        } else {
            editor
        };
        editor
            .patch("jobs/j", json!({ "payload": { n.to_string(): n } }))
            .await
            .status
    };

    let mut statuses = join_all((0..6).map(|n| edit(n, added.header("etag")))).await;
    statuses.sort();
    assert_eq!(statuses, [200, 412, 412, 412, 412, 412]);
    assert_eq!(join_all((6..12).map(|n| edit(n, ""))).await, [200; 6]);
    assert_eq!(payload(&sites[0], "j").await.as_object().unwrap().len(), 7);

    let stale = sites[0].admin.with("if-match", added.header("etag"));
    assert_eq!(stale.delete("jobs/j").await.status, 412);
    let revision = sites[1].admin.post("jobs/j/pause", json!({})).await.ok()["revision"].take();
    assert_eq!(edit(12, &format!("\"other\", W/{revision}")).await, 200);
}

#[tokio::test(start_paused = true)]
async fn no_route_sets_a_command_without_an_admin_and_the_option() {
    let (closed, file) = (Site::new(), json!({ "every": "1h", "command": "backup" }));
    let open = Site::on(&closed.store, true);
    let _node = node(
        &open.store,
        json!({ "backup": file, "mail": { "every": "1h", "handler": "mail" } }),
    )
    .await;
    let operator = open.caller(Role::Operator).await;
    let raw = json!({ "command": "id" });
    let attempts = [
        (
            "POST",
            "jobs",
            json!({ "name": "a", "every": "1h", "command": "id" }),
        ),
        (
            "POST",
            "jobs",
            json!({ "name": "b", "every": "1h", "handler": "command", "payload": raw }),
        ),
        (
            "POST",
            "jobs",
            json!({ "name": "c", "every": "1h", "http": { "url": "http://a.example/" } }),
        ),
        ("PATCH", "jobs/mail", json!({ "command": ["id"] })),
        (
            "PATCH",
            "jobs/backup",
            json!({ "env": { "BASH_ENV": "x" } }),
        ),
        ("PATCH", "jobs/backup", json!({ "Stdin": "x" })),
        ("PATCH", "jobs/backup", json!({ "cwd": "/" })),
        ("PATCH", "jobs/backup", json!({ "shell": "/bin/bash" })),
        (
            "PUT",
            "jobs/backup",
            json!({ "every": "1h", "command": "id" }),
        ),
    ];
    for caller in [&operator, &closed.admin] {
        for (method, path, body) in &attempts {
            assert_eq!(
                caller.send(method, path, body.to_string()).await.status,
                403,
                "{body}"
            );
        }
        let tuned = caller
            .patch("jobs/backup", json!({ "timeout": "1m" }))
            .await
            .ok();
        assert_eq!(
            (&tuned["edited"], &tuned["declared_keys"]),
            (&json!(true), &file)
        );
        assert_eq!(
            caller.post("jobs/backup/reset", json!({})).await.ok()["keys"],
            file
        );
    }
    assert_eq!(operator.walk("jobs?", "work").await, ["command", "handler"]);
    for (method, path, body) in &attempts {
        open.admin.send(method, path, body.to_string()).await.ok();
    }
    assert_eq!(
        operator.post("jobs/backup/reset", json!({})).await.status,
        403
    );
    assert_eq!(
        closed.admin.post("jobs/backup/reset", json!({})).await.ok()["keys"],
        file
    );
    assert_eq!(closed.admin.delete("jobs/backup").await.status, 409);
}

#[tokio::test(start_paused = true)]
async fn no_payload_replaces_an_executors_parameter_without_an_admin_and_the_option() {
    let closed = Site::new();
    let open = Site::on(&closed.store, true);
    let task = json!({ "app": "shop", "handler": "commandJobHandler", "params": "backup" });
    let jobs = json!({ "task": { "every": "1h", "xxl_job": task } });
    let _node = node(&open.store, jobs).await;
    let operator = open.caller(Role::Operator).await;
    let (run, subscribe) = (json!({ "payload": "id" }), json!({ "event": "t" }));
    for caller in [&operator, &closed.admin] {
        caller.post("jobs/task/run", json!({})).await.ok();
        let ran = caller.post("jobs/task/run", run.clone()).await;
        assert_eq!(ran.refusal(), (403, "payload"));
        let subscribed = caller.patch("jobs/task", subscribe.clone()).await;
        assert_eq!(subscribed.refusal(), (403, "event"));
    }
    open.admin.post("jobs/task/run", run).await.ok();
    open.admin.patch("jobs/task", subscribe).await.ok();
    for edit in [json!({ "timeout": "1m" }), json!({ "event": null })] {
        operator.patch("jobs/task", edit).await.ok();
    }
}

#[tokio::test(start_paused = true)]
async fn a_viewer_sees_none_of_the_data_that_jobs_are_given() {
    let site = Site::on(&Store::memory(), true);
    let (viewer, operator) = (
        site.caller(Role::Viewer).await,
        site.caller(Role::Operator).await,
    );
    let long = "private ".repeat(100);
    for mut keys in [
        json!({ "command": "cat", "stdin": "private" }),
        json!({ "handler": "mail", "payload": { "to": "private" } }),
        json!({ "handler": "mail", "payload_json": "[null, \"private\"]" }),
        json!({ "http": { "url": "https://a.example/", "body": "private" } }),
        json!({ "http": { "url": "https://a.example/", "body": long } }),
    ] {
        keys["every"] = "1h".into();
        site.admin.put("jobs/j", keys).await.ok();
        for path in ["jobs/j", "audit?job=j"] {
            let (less, more) = (
                viewer.get(path).await.ok().to_string(),
                operator.get(path).await.ok().to_string(),
            );
            assert!(
                more.contains("private") && !less.contains("private"),
                "{less}"
            );
        }
    }
    assert_eq!(
        viewer.get("jobs/j").await.ok()["keys"]["http"]["url"],
        "https://a.example/"
    );
}

#[tokio::test(start_paused = true)]
async fn secrets_are_kept_unseen_and_go_nowhere_new() {
    let site = Site::on(&Store::memory(), true);
    let (url, elsewhere) = (
        "https://a.example/",
        json!({ "http": { "url": "https://b.example/" } }),
    );
    let request =
        |key: &str| json!({ "every": "1h", "http": { "url": url, "headers": { "key": key } } });
    let jobs = json!({
        "literal": request("s3cret"),
        "variable": request("${KEY}"),
        "command": { "every": "1h", "command": "backup", "env": { "KEY": "s3cret" } },
    });
    let _node = node(&site.store, jobs).await;
    let operator = site.caller(Role::Operator).await;
    let mut shown = String::new();
    for name in ["literal", "variable", "command"] {
        let (path, before) = (format!("jobs/{name}"), payload(&site, name).await);
        let mut keys = operator.get(&path).await.ok()["keys"].take();
        keys["timeout"] = "1m".into();
        shown += &operator.put(&path, keys).await.ok().to_string();
        assert_eq!(payload(&site, name).await, before);
    }
    for path in ["jobs/literal", "jobs/variable"] {
        assert_eq!(
            site.admin.patch(path, elsewhere.clone()).await.refusal(),
            (403, "http.url")
        );
    }
    let reading = json!({ "http": { "body": "${HOME}" } });
    assert_eq!(
        site.admin.patch("jobs/literal", reading).await.refusal(),
        (403, "http.body")
    );
    let unknown = json!({ "env": { "OTHER": "[hidden]" } });
    assert_eq!(
        site.admin.patch("jobs/command", unknown).await.refusal(),
        (422, "env.OTHER")
    );

    let moved =
        json!({ "http": { "url": "https://b.example/", "headers": { "key": "s3cret too" } } });
    shown += &site
        .admin
        .patch("jobs/literal", moved)
        .await
        .ok()
        .to_string();
    site.admin
        .patch("jobs/command", json!({ "env": { "KEY": "s3cret anew" } }))
        .await
        .ok();
    let audit = site.admin.get("audit").await.ok();
    assert_eq!(each(&audit["items"][0]["changes"], "key"), ["env"]);
    assert!(!format!("{shown}{audit}").contains("s3cret"));
}

#[tokio::test(start_paused = true)]
async fn a_job_declared_in_code_is_edited_without_naming_any_work() {
    let site = Site::new();
    let job = Job::new("code", Schedule::every(Duration::from_secs(3600)));
    let node = Scheduler::builder(site.store.clone()).job(job, async |_| Ok(()));
    let _node = node.start().await.unwrap();
    let job = site
        .admin
        .patch("jobs/code", json!({ "every": "1s" }))
        .await
        .ok();
    assert_eq!(
        (&job["work"], &job["unattended"]),
        (&json!("code"), &json!(false))
    );
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert!(site.admin.walk("runs?job=code", "state").await.len() >= 4);
}

#[tokio::test(start_paused = true)]
async fn a_preview_explains_a_schedule_or_names_its_mistakes() {
    let site = Site::on(
        &Store::memory_at("2030-01-01T00:00:00Z".parse().unwrap()),
        false,
    );
    let keys = json!({ "cron": "0 9 * * *", "timezone": "Asia/Shanghai" });
    let preview = site.admin.post("preview", keys).await.ok();
    assert_eq!(preview["upcoming"][4], "2030-01-05T01:00:00Z");
    assert!(preview["schedule"].as_str().unwrap().contains("09:00"));
    let wrong = json!({ "cron": "0 25 * * *", "retry": { "attempts": "many" } });
    let wrong = site.admin.post("preview", wrong).await;
    let mut fields = each(&wrong.json["error"]["findings"], "field");
    fields.sort_by_key(Value::to_string);
    assert_eq!(
        (wrong.status, fields),
        (422, vec![json!("cron"), json!("retry.attempts")])
    );
}

#[tokio::test(start_paused = true)]
async fn a_right_guess_at_a_hidden_value_is_answered_as_a_wrong_one() {
    let closed = Site::new();
    let open = Site::on(&closed.store, true);
    let spellings = |secret: &str| {
        let url = format!("https://me:{secret}@a.example/");
        let command = json!({ "command": "backup", "env": { "KEY": secret } });
        [
            ("env", command.clone()),
            ("env", json!({ "handler": "command", "payload": command })),
            ("word", json!({ "command": ["curl", url] })),
            ("url", json!({ "http": { "url": url } })),
            (
                "header",
                json!({ "http": { "url": "https://a.example/", "headers": { "key": secret } } }),
            ),
        ]
        .map(|(name, mut keys)| {
            keys["every"] = "1h".into();
            (name, keys)
        })
    };
    let jobs = spellings("s3cret").into_iter().rev().collect();
    let _node = node(&open.store, jobs).await;
    let operator = open.caller(Role::Operator).await;
    // First at the stored value, and then at the declared one behind an edit.
    for stored in ["s3cret", "edited"] {
        for (name, keys) in spellings(stored) {
            open.admin.put(&format!("jobs/{name}"), keys).await.ok();
        }
        for ((name, right), (_, wrong)) in spellings("s3cret").into_iter().zip(spellings("wrong")) {
            let path = format!("jobs/{name}");
            for caller in [&operator, &closed.admin] {
                for method in ["PUT", "PATCH"] {
                    let hit = caller.send(method, &path, right.to_string()).await;
                    let miss = caller.send(method, &path, wrong.to_string()).await;
                    assert_eq!((hit.status, hit.text), (403, miss.text), "{method} {right}");
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_guess_at_one_hidden_value_of_a_payload_is_refused_beside_another_that_is_kept() {
    let site = Site::new();
    let payload = |a, b| json!({ "env": { "A": a, "B": b } });
    let keys = json!({ "every": "1h", "handler": "mail", "payload": payload("s3cret", "other") });
    let _node = node(&site.store, json!({ "j": keys })).await;
    let operator = site.caller(Role::Operator).await;
    let send = |a, b| operator.patch("jobs/j", json!({ "payload": payload(a, b) }));
    let (hit, miss) = (
        send("s3cret", "[hidden]").await,
        send("wrong", "[hidden]").await,
    );
    assert_eq!((hit.status, hit.text), (403, miss.text));
    send("[hidden]", "[hidden]").await.ok();
    send("new", "newer").await.ok();
}

#[tokio::test]
async fn of_a_reset_and_an_edit_of_one_revision_only_one_is_made() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}", folder.path().join("jobs.db").display());
    let site = Site::on(&Store::connect(url).await.unwrap(), false);
    let _node = node(
        &site.store,
        json!({ "j": { "every": "1h", "handler": "mail" } }),
    )
    .await;
    for head_start in 0..20 {
        let edited = site.admin.patch("jobs/j", json!({ "timeout": "1m" })).await;
        let editor = site.admin.with("if-match", edited.header("etag"));
        let reset = async {
            for _ in 0..head_start % 5 {
                site.client.now().await.unwrap();
            }
            editor.post("jobs/j/reset", json!({})).await
        };
        let (edit, reset) = tokio::join!(editor.patch("jobs/j", json!({ "timeout": "2m" })), reset);
        let timeout = site.admin.get("jobs/j").await.ok()["keys"]["timeout"].take();
        let outcome = (edit.status, reset.status, timeout.as_str());
        assert!(
            matches!(outcome, (200, 412, Some("2m")) | (412, 200, None)),
            "{outcome:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_command_that_only_some_nodes_will_run_gets_a_warning() {
    let site = Site::on(&Store::memory(), true);
    let _node = node(
        &site.store,
        json!({ "a": { "every": "1h", "command": "old" } }),
    )
    .await;
    let warned = |job: Value| job["warnings"].to_string().contains("--allow-commands");
    for (keys, expected) in [
        (json!({ "timeout": "1m" }), false),
        (json!({ "command": "new" }), true),
        (json!({ "timeout": "2m" }), false),
        (json!({ "command": "old" }), false),
    ] {
        assert_eq!(
            warned(site.admin.patch("jobs/a", keys.clone()).await.ok()),
            expected,
            "{keys}"
        );
    }
    for (work, expected) in [("command", true), ("handler", false)] {
        let job = json!({ "name": work, "every": "1h", work: "mail" });
        assert_eq!(warned(site.admin.post("jobs", job).await.ok()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_put_runs_a_one_shot_again_only_with_other_work_and_says_so() {
    let site = Site::new();
    let _node = node(&site.store, json!({})).await;
    let keys = |to: &str| json!({ "once_after": "1s", "handler": "mail", "payload": to });
    let check = async |answer: crate::site::Answer, [new, changed, scheduled]: [bool; 3], runs| {
        assert_eq!(answer.status, if new { 201 } else { 200 }, "{answer:?}");
        let expected = json!({ "new": new, "changed": changed, "scheduled": scheduled });
        assert_eq!(answer.json["outcome"], expected);
        tokio::time::sleep(Duration::from_secs(5)).await;
        assert_eq!(
            site.admin.walk("runs?", "state").await,
            vec!["succeeded"; runs]
        );
        site.admin.with("if-match", answer.header("etag"))
    };
    let absent = site.admin.with("if-match", "*");
    assert_eq!(absent.put("jobs/j", keys("a")).await.status, 404);
    let first = check(site.admin.put("jobs/j", keys("a")).await, [true; 3], 1).await;
    check(first.put("jobs/j", keys("a")).await, [false; 3], 1).await;
    let second = check(first.put("jobs/j", keys("b")).await, [false, true, true], 2).await;
    assert_eq!(first.put("jobs/j", keys("c")).await.status, 412);

    let only_edited = [false, true, false];
    check(
        second.put("jobs/j?rerun=false", keys("c")).await,
        only_edited,
        2,
    )
    .await;
    check(
        site.admin.patch("jobs/j", json!({ "payload": "d" })).await,
        only_edited,
        2,
    )
    .await;
    let later = site
        .admin
        .patch("jobs/j", json!({ "once_after": "2s" }))
        .await;
    check(later, [false, true, true], 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_former_name_is_no_way_to_an_executors_parameter() {
    let site = Site::on(&Store::memory(), true);
    let task = json!({ "on_demand": true, "xxl_job": { "app": "shop", "handler": "run" } });
    let _node = node(&site.store, json!({ "task": task })).await;
    let operator = site.caller(Role::Operator).await;
    let heir = json!({ "on_demand": true, "handler": "mail", "renamed_from": "task" });
    let added = operator.put("jobs/heir", heir.clone()).await;
    assert_eq!(added.refusal(), (403, "renamed_from"));
    let edited = operator
        .patch("jobs/task", json!({ "renamed_from": "mine" }))
        .await;
    assert_eq!(edited.refusal(), (403, "renamed_from"));

    assert_eq!(
        site.admin.put("jobs/heir", heir).await.ok()["stands_by_for"],
        "task"
    );
    let ran = operator
        .post("jobs/heir/run", json!({ "payload": "id" }))
        .await;
    assert_eq!(ran.refusal(), (403, "payload"));
    let edited = operator
        .patch("jobs/heir", json!({ "timeout": "1m" }))
        .await;
    assert!(
        edited.status == 409 && edited.text.contains("at work as"),
        "{edited:?}"
    );

    let run = site
        .admin
        .post("jobs/task/run", json!({ "payload": "id" }))
        .await
        .ok();
    tokio::time::sleep(Duration::from_secs(5)).await;
    let retry = format!("runs/{}/retry", run["id"].as_str().unwrap());
    assert_eq!(operator.ask(&retry).await.status, 403);
    site.admin.ask(&retry).await.ok();
}

#[tokio::test(start_paused = true)]
async fn a_name_that_a_job_has_left_is_no_way_to_that_job() {
    let site = Site::on(&Store::memory(), true);
    let mut task = json!({ "on_demand": true, "xxl_job": { "app": "shop", "handler": "run" } });
    site.admin.put("jobs/old", task.clone()).await.ok();
    task["renamed_from"] = "old".into();
    site.admin.put("jobs/new", task).await.ok();
    assert_eq!(site.admin.get("jobs/old").await.status, 404);
    let heir = json!({ "on_demand": true, "handler": "mail", "renamed_from": "old" });
    let added = site
        .caller(Role::Operator)
        .await
        .put("jobs/heir", heir)
        .await;
    assert_eq!(added.refusal(), (403, "renamed_from"));
}
