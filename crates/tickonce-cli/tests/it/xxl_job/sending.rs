//! A `/run` that an executor does not take at once.

use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::mock::{Mock, app, bad, call_back, good};
use super::*;

const TASK: &str = "app = 'shop', handler = 'h'";
/// In the Java executor's words.
const DISCARDED: &str = "block strategy effect：Discard Later";

#[test]
#[cfg(target_os = "linux")]
fn a_host_that_takes_no_connection_has_surely_not_got_the_run() {
    // With its backlog full, a listener is as silent as a dead host.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::listen(&listener, 0).unwrap();
    let address = listener.local_addr().unwrap();
    let connect = |_| TcpStream::connect_timeout(&address, Duration::from_secs(1)).ok();
    let backlog = Vec::from_iter((0..16).map_while(connect));
    assert!(backlog.len() < 16);

    let settings = format!(
        "lost_after = '1s'\n{}",
        app("shop", &[&format!("http://{address}/")])
    );
    let site = site(&settings, &job("far", TASK, ""));
    let _a = admin(&site, "a", &[]);
    fire(&site, "far");
    assert_ended(&ended(&site, "far", 1)[0], "failed", "cannot be reached");
}

#[test]
fn a_retry_that_is_turned_away_is_not_sent_again_once_the_lost_run_has_succeeded() {
    // The first refusal has the retry try again, the second leaves it to a third attempt.
    for (refusal, ends) in [
        (DISCARDED, &["lost", "succeeded"][..]),
        ("starting up", &["lost", "failed", "succeeded"]),
    ] {
        let (admin_url, first) = (Arc::new(OnceLock::<String>::new()), OnceLock::new());
        let url = admin_url.clone();
        let mock = Mock::start(move |request| {
            if request.path != "/run" || first.set(request.clone()).is_ok() {
                return good();
            }
            call_back(url.get()?, TOKEN, first.get()?, 200);
            bad(refusal)
        });
        let settings = format!("lost_after = '1s'\n{}", app("shop", &[&mock.url]));
        let retry = "retry = { attempts = 3, backoff = '0s', lost = true }";
        let site = site(&settings, &job("late", TASK, retry));
        let a = admin(&site, "a", &[]);
        admin_url.set(a.url.clone()).unwrap();
        fire(&site, "late");
        assert_eq!(states(&ended(&site, "late", ends.len())), ends);
        assert_eq!(mock.requests("/run").len(), 2);
    }
}

#[test]
fn runs_take_turns_for_an_executor_that_is_idle_again_whenever_it_is_asked() {
    const RUNS: usize = 4;
    let (admin_url, sent) = (Arc::new(OnceLock::<String>::new()), AtomicUsize::new(0));
    let url = admin_url.clone();
    let mock = Mock::start(move |request| {
        if request.path == "/run" {
            if sent.fetch_add(1, Relaxed) % 16 != 15 {
                return bad(DISCARDED);
            }
            call_back(url.get()?, TOKEN, request, 200);
        }
        good()
    });
    let site = site(
        &app("shop", &[&mock.url]),
        &job("short", TASK, "overlap = 'allow'"),
    );
    let a = admin(&site, "a", &[]);
    admin_url.set(a.url.clone()).unwrap();
    (0..RUNS).for_each(|_| fire(&site, "short"));
    assert_eq!(states(&ended(&site, "short", RUNS)), ["succeeded"; RUNS]);
}
