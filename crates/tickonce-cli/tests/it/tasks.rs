//! `tickonce tasks`.

use serde_json::json;
use tickonce_testkit::wait_until;

use crate::control::{assert_refused, words};
use crate::site::Site;

const JOBS: &str = r#"
[jobs.mail]
on_demand = true
command = 'echo $TICKONCE_PAYLOAD >> sent'
"#;

#[test]
fn a_task_for_a_job_is_kept_replaced_and_run() {
    let site = Site::new(JOBS);
    let _node = site.node("a", &[]);
    let add = |rest: &str| {
        site.json(&words(&format!("tasks add --job mail --key ada {rest}")))["outcome"].clone()
    };
    assert_eq!(add("--payload 1 --delay 1h"), "new");
    assert_eq!(add("--payload 2"), "kept");
    let table = site.stdout(&words("tasks list --state Scheduled"));
    assert!(table.contains("mail/ada"), "{table}");
    assert_eq!(site.json(&words("tasks count"))[0]["scheduled"], 1);
    assert_eq!(add("--payload 3 --replace"), "replaced");
    assert_eq!(site.wait_lines("sent", 1), ["3"]);
    assert_eq!(
        site.json(&words("runs list --tasks"))[0]["task"],
        "mail/ada"
    );

    assert_refused(&site, "tasks add --job mial", 1, "no job");
    assert_refused(
        &site,
        "tasks add --handler mail",
        1,
        "no live node has a handler",
    );
    assert_refused(&site, "tasks add --handler command", 2, "only for jobs");
    assert_refused(
        &site,
        "tasks add --job mail --at 2030-01-31T09:00",
        2,
        "--at",
    );
}

#[test]
fn failed_tasks_are_one_trouble_and_are_retried_or_discarded() {
    let site = Site::new(JOBS);
    site.node("a", &[]).stop();
    site.stdout(&words("jobs add gone --once-after 1d -- true"));
    for key in ["a", "b", "c"] {
        site.stdout(&["tasks", "add", "--job", "gone", "--key", key]);
    }
    site.stdout(&words("jobs remove gone"));
    let _node = site.node("a", &[]);
    let have_failed = |count: u64| {
        wait_until("the failures", || {
            let troubles = site.json(&words("tasks troubles"));
            (troubles[0]["kind"] == "failed" && troubles[0]["count"] == count).then_some(())
        })
    };
    have_failed(3);
    assert_eq!(
        site.json(&words("tasks retry tickonce.trigger"))["count"],
        3
    );
    have_failed(3);
    site.stdout(&words("tasks discard tickonce.trigger --key gone/a"));
    assert_eq!(
        site.json(&words("tasks discard tickonce.trigger --state failed"))["count"],
        2
    );
    assert_eq!(site.json(&words("tasks troubles")), json!([]));
    assert_refused(&site, "tasks retry tickonce.trigger", 1, "no such task");
}
