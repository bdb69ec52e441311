//! A handler that goes on after it has been killed.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::mock::{Mock, app, bad, call_back, good};
use super::*;

const TASK: &str = "app = 'shop', handler = 'h'";

/// Like the Java executor, it is idle from a kill on, whatever the handler does.
/// It turns away the first `refused` kills.
fn executor(refused: usize) -> Mock {
    let (busy, kills) = (AtomicBool::new(false), AtomicUsize::new(0));
    Mock::start(move |request| {
        match &*request.path {
            "/run" => busy.store(true, Relaxed),
            "/kill" if kills.fetch_add(1, Relaxed) < refused => return bad("not now"),
            "/kill" => busy.store(false, Relaxed),
            "/idleBeat" if busy.load(Relaxed) => return bad("job thread is running"),
            _ => {}
        }
        good()
    })
}

/// Waits until the node has heard several times more that the executor is idle.
fn let_time_pass(mock: &Mock) {
    mock.wait("/idleBeat", mock.requests("/idleBeat").len() + 2);
}

fn cancel(site: &Site, job: &str) {
    site.stdout(&["runs", "cancel", &site.wait_run(job, "running").id]);
}

#[test]
fn a_run_that_timed_out_keeps_its_lock_and_its_retry_waits_until_it_calls_back() {
    let mock = executor(0);
    let keys = "timeout = '3s'\ngrace = '0s'\nlock = 'stock'\nlane = 'one'\n\
        retry = { attempts = 2, backoff = '0s' }\n[lanes.one]\nlimit = 1\nscope = 'cluster'";
    let site = site(&app("shop", &[&mock.url]), &job("j", TASK, keys));
    let a = admin(&site, "a", &[]);
    let is_locked = || {
        site.run(&[
            "lock",
            "--store",
            "sqlite:tickonce.db",
            "stock",
            "--",
            "echo",
            "in",
        ])
        .1
        .is_empty()
    };
    fire(&site, "j");
    site.wait_run("j", "stuck");
    let_time_pass(&mock);
    assert!(is_locked());
    assert_eq!(states(&site.runs("j")), ["stuck"]);
    assert_eq!(mock.requests("/kill").len(), 1);

    call_back(&a.url, TOKEN, &mock.requests("/run")[0], 500);
    call_back(&a.url, TOKEN, &mock.wait("/run", 2)[1], 200);
    assert_eq!(states(&ended(&site, "j", 2)), ["timed_out", "succeeded"]);
    assert!(!is_locked());
}

#[test]
fn a_cancelled_run_is_killed_until_that_is_taken_and_holds_the_next_back_on_another_node_too() {
    let mock = executor(2);
    let site = site(&app("shop", &[&mock.url]), &job("j", TASK, "grace = '0s'"));
    let mut a = admin(&site, "a", &["--drain", "0s", "--lease", "5s"]);
    fire(&site, "j");
    let first = mock.wait("/run", 1).remove(0);
    cancel(&site, "j");
    fire(&site, "j");
    mock.wait("/kill", 3);
    site.wait_run("j", "stuck");
    a.node.stop();

    let b = admin(&site, "b", &[]);
    wait_until("the other node to wait for it", || {
        let mut runs = site.runs("j").into_iter();
        runs.find(|run| run.state == "stuck" && run.node.as_deref() == Some("b"))
    });
    assert_eq!(mock.requests("/run").len(), 1);
    call_back(&b.url, TOKEN, &first, 500);
    call_back(&b.url, TOKEN, &mock.wait("/run", 2)[1], 200);
    assert_eq!(states(&ended(&site, "j", 2)), ["cancelled", "succeeded"]);
}

#[test]
fn the_next_run_waits_for_one_that_was_killed_at_a_shutdown() {
    let mock = executor(0);
    let site = site(&app("shop", &[&mock.url]), &job("j", TASK, "lock = true"));
    let mut a = admin(&site, "a", &["--drain", "0s"]);
    fire(&site, "j");
    wait_output(&site, "j", "log id");
    a.node.stop();

    let b = admin(&site, "b", &[]);
    fire(&site, "j");
    wait_output(&site, "j", "was killed on");
    let_time_pass(&mock);
    let sent = mock.requests("/run");
    assert_eq!(sent.len(), 1);
    call_back(&b.url, TOKEN, &sent[0], 500);
    call_back(&b.url, TOKEN, &mock.wait("/run", 2)[1], 200);
    assert_eq!(states(&ended(&site, "j", 2)), ["interrupted", "succeeded"]);
}

#[test]
fn a_killed_run_that_never_calls_back_holds_its_job_for_kill_wait() {
    let mock = executor(0);
    let settings = format!("kill_wait = '1s'\n{}", app("shop", &[&mock.url]));
    let site = site(&settings, &job("j", TASK, ""));
    let a = admin(&site, "a", &[]);
    fire(&site, "j");
    mock.wait("/run", 1);
    cancel(&site, "j");
    let run = &ended(&site, "j", 1)[0];
    assert_ended(run, "cancelled", "");
    assert!(site.output(run).contains("the killed run may go on"));
    a.node.wait_log("has not called back within 1s", 1);
    fire(&site, "j");
    mock.wait("/run", 2);
}
