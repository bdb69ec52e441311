//! What format 1 stored, and its fixtures have no case of.

use serde_json::{Value, json};

use super::*;
use crate::job::format_1::{OldRun, record, spec};

fn run(mut fields: Value) -> Entry {
    (fields["sequence"], fields["due"]) = (json!(5), json!(1));
    serde_json::from_value::<OldRun>(fields).unwrap().0
}

#[test]
fn stored_reasons_keep_their_words_and_their_troubles() {
    use TroubleKind::{Missed, Overlapped};
    #[rustfmt::skip]
    let cases = [
        ("skipped", "overlap: an earlier run had not ended", "overlap", Some(Overlapped)),
        ("skipped", "overlap: a later firing replaced it", "replaced_before_start", Some(Overlapped)),
        ("skipped", "overlap: the job had as many live runs as it may", "too_many_runs", Some(Missed)),
        ("skipped", "misfire: no node took it in time", "misfire", Some(Missed)),
        ("skipped", "the queue of lane \"heavy\" was full", "lane_full", Some(Missed)),
        ("skipped", "lock \"库存\" is busy", "lock_busy", None),
        ("cancelled", "its node shut down", "shutdown", None),
        ("lost", "its lock was lost: frozen", "lock_lost", Some(TroubleKind::Lost)),
        ("failed", "panicked: oh: no", "panicked", Some(TroubleKind::Failed)),
        ("failed", "it was cancelled", "error", Some(TroubleKind::Failed)),
    ];
    for (state, words, code, trouble) in cases {
        let run = run(json!({ "state": state, "reason": words, "finished": 9 }));
        let reason = run.reason().unwrap();
        assert_eq!((&*reason.to_string(), &*reason.code()), (words, code));
        assert_eq!(
            (&*run.state().to_string(), trouble_of(&run)),
            (state, trouble)
        );
    }
}

#[test]
fn a_nodes_start_is_told_from_a_trigger_and_keeps_its_idempotency_key() {
    let asked = |id| {
        run(json!({ "state": "pending", "request": id, "shard": [0, 1], "pin": [[2, 10000], 7] }))
    };
    let start = asked(2);
    assert!(start.is_for_start_of(SessionId::new(2, Some(secs(10)))));
    assert_eq!((start.shard, start.cause_id()), (None, Some(2)));
    assert_eq!(
        (asked(3).cause, asked(5).cause),
        (Cause::Request(3), Cause::Parents)
    );
}

#[test]
fn a_run_that_was_under_way_still_is() {
    let words = "its lock reached at_most, and it has not stopped";
    let stuck = run(json!({
        "state": "stuck", "reason": words, "node": "a", "session": [1, 10000], "token": 6, "started": 7, "stop": "cancelled",
    }));
    assert_eq!(
        (stuck.state(), stuck.session(), stuck.token()),
        (Stuck, Some(SessionId::new(1, Some(secs(10)))), Some(6))
    );
    assert_eq!(
        (&*stuck.reason().unwrap().to_string(), stuck.stop()),
        (words, Some(Stop::Cancelled))
    );
    assert!(run(json!({ "state": "pending", "resumable": true, "started": 7 })).has_begun());
}

#[test]
fn an_edit_is_the_keys_in_which_it_differs() {
    let job = |command: &str, rest: &str| {
        let start = r#"{"name":"job","schedule":{"every_ms":1000},"handler":"command""#;
        format!(r#"{start},"payload":{{"command":"{command}"}}{rest}}}"#)
    };
    let overrides = serde_json::to_string(&job("old", "")).unwrap();
    let stored = job(
        "old",
        &format!(r#","timeout":5000,"overrides":{overrides}"#),
    );
    let edits = spec(Spec::parse(stored.into()).unwrap()).edits();
    assert_eq!(Vec::from_iter(edits.iter().map(Override::key)), ["timeout"]);

    let deployed = Spec::parse(job("new", "").into()).unwrap();
    let expected = Spec::parse(job("new", r#","timeout":5000"#).into()).unwrap();
    assert_eq!(Spec::with_edits(&deployed, edits).job, expected.job);
}

fn stored_with(job: Job, live: Value) -> Stored {
    let state = json!({ "ledger": { "settled": 1 }, "live": live, "sequence": 9, "token": 0, "created": 1 });
    Stored(Change::to(record(
        Spec::new(job),
        serde_json::from_value(state).unwrap(),
    )))
}

#[test]
fn a_waiting_trigger_of_a_paused_job_still_starts() {
    let live = json!([{ "sequence": 5, "due": 1, "state": "pending", "request": 77 }]);
    assert!(
        stored_with(on_demand().paused(true), live)
            .due([1])
            .is_busy()
    );
}

#[test]
fn a_firing_that_one_node_had_done_is_no_trouble_when_the_other_has_left() {
    let live = json!([{ "sequence": 6, "firing": 5, "due": 1, "state": "pending", "shard": [1, 2], "pin": [[8, 10000], 7] }]);
    let mut job = stored_with(on_demand().every_node(true), live);
    assert_eq!(job.due([1]).reason(0), Reason::NodeLeft);
    assert_eq!(job.open_troubles(2), []);
}
