//! Schedules and runs across restarts.

use jiff::{SignedDuration, Timestamp};
use tickonce_testkit::wait_until;

use crate::site::{Site, assert_unbroken};

#[test]
fn other_nodes_restarting_do_not_disturb_a_running_job() {
    let site = Site::new(
        r#"
        [jobs.long]
        every = "1h"
        command = 'echo $TICKONCE_NODE >> starts; until [ -e go ]; do sleep 0.1; done'
        "#,
    );
    let _holder = site.node("c", &[]);
    site.wait_lines("starts", 1);
    let snapshot = || (site.json(&["jobs", "show", "long"]), site.runs("long"));
    let before = snapshot();
    assert_eq!(before.0["running"], 1);
    for _ in 0..2 {
        let mut others = ["a", "b"].map(|name| site.node(name, &[]));
        assert_eq!(snapshot(), before);
        others.iter_mut().for_each(|node| node.stop());
    }
    assert_eq!(snapshot(), before);
    site.write("go", "");
    assert_eq!(site.wait_ended("long").state, "succeeded");
    assert_eq!(site.lines("starts"), ["c"]);
}

#[test]
fn a_rate_keeps_its_rhythm_and_a_one_shot_fires_once_however_often_the_nodes_restart() {
    let site = Site::new(
        r#"
        [jobs.rate]
        every = "3s"
        command = 'echo $TICKONCE_DUE >> ticks'
        [jobs.once]
        once_after = "2s"
        command = 'echo >> once'
        "#,
    );
    wait_until("four firings", || {
        let mut nodes = ["a", "b"].map(|name| site.node(name, &[]));
        std::thread::sleep(std::time::Duration::from_secs(1));
        nodes.iter_mut().for_each(|node| node.stop());
        (site.lines("ticks").len() >= 4).then_some(())
    });
    let runs = site.runs("rate");
    assert_unbroken(&runs, 3000);
    let ran = runs.iter().filter(|run| run.state == "succeeded");
    assert_eq!(
        site.lines("ticks"),
        ran.map(|run| run.due.to_string()).collect::<Vec<_>>()
    );
    assert_eq!(site.lines("once").len(), 1);
}

#[test]
fn missed_firings_catch_up_oldest_first_and_one_at_a_time() {
    let site = Site::new(
        r#"
        [jobs.hourly]
        every = "2s"
        misfire = "catch-up"
        misfire_after = "500ms"
        command = 'echo "start $TICKONCE_DUE" >> events; sleep 0.1; echo "end $TICKONCE_DUE" >> events'
        "#,
    );
    let mut node = site.node("a", &[]);
    site.wait_lines("events", 2);
    node.stop();
    let before = site.lines("events").len();
    let last = site.runs("hourly").pop().unwrap().due;
    let missed = [2, 4, 6].map(|seconds| last + SignedDuration::from_secs(seconds));
    let back = missed[2] + SignedDuration::from_millis(600);
    wait_until("three firings to be missed", || {
        (Timestamp::now() > back).then_some(())
    });

    let _node = site.node("a", &[]);
    let expected = missed
        .map(|due| [format!("start {due}"), format!("end {due}")])
        .concat();
    assert_eq!(
        site.wait_lines("events", before + 6)[before..before + 6],
        expected
    );
}
