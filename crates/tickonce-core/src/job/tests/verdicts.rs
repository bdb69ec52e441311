//! How a run is judged when its handler ends.

use super::*;
use crate::limits::REASON_BYTES;

const OK: Exit<'_> = Exit::Returned(&Ok(()));

fn told(stop: Stop, is_listening: bool) -> Circumstances {
    Circumstances {
        stop: Some(stop),
        is_listening,
        ..Circumstances::default()
    }
}

fn outcome(circumstances: Circumstances, exit: Exit<'_>) -> Outcome {
    circumstances.verdict(exit)
}

#[test]
fn a_handler_that_was_left_alone_decides() {
    let left_alone = |exit| outcome(Circumstances::default(), exit);
    assert_eq!(left_alone(OK), Outcome::SUCCEEDED);
    assert_eq!(
        left_alone(Exit::Panicked("oh")),
        Reason::Panicked { text: "oh".into() }.into()
    );
    let (lost, permanent) = (Err(JobError::lost("no")), Err(JobError::permanent("no")));
    assert_eq!(
        left_alone(Exit::Returned(&lost)),
        Outcome {
            state: Lost,
            ..failure()
        }
    );
    assert!(left_alone(Exit::Returned(&permanent)).permanent);
}

#[test]
fn a_stop_counts_if_it_can_have_cut_the_work_short_or_time_was_up() {
    assert_eq!(outcome(told(Stop::Cancelled, false), OK).state, Succeeded);
    assert_eq!(outcome(told(Stop::Cancelled, true), OK).state, Cancelled);
    assert_eq!(
        outcome(told(Stop::Cancelled, false), Exit::Dropped).state,
        Cancelled
    );
    assert_eq!(outcome(told(Stop::Timeout, false), OK).state, TimedOut);
    let outlasting = Circumstances {
        is_outlasting: true,
        ..told(Stop::Timeout, true)
    };
    assert_eq!(outcome(outlasting, OK).state, Succeeded);
}

#[test]
fn a_resumable_run_is_handed_over_when_its_node_stops_it_for_its_own_sake() {
    let resumable = |stop| Circumstances {
        hand_over: HandOver::Always,
        ..told(stop, true)
    };
    assert_eq!(
        outcome(resumable(Stop::Shutdown), Exit::Dropped).reason,
        Some(Reason::HandedOver)
    );
    assert_eq!(outcome(resumable(Stop::Shutdown), OK).state, Succeeded);
    assert_eq!(
        outcome(resumable(Stop::Timeout), Exit::Dropped).state,
        TimedOut
    );
}

#[test]
fn a_lost_lease_gives_its_cause_within_the_limit_of_a_reason() {
    let cause_of_loss = Some("停".repeat(REASON_BYTES).into());
    let lost = Circumstances {
        cause_of_loss,
        ..told(Stop::LeaseLost, false)
    };
    let reason = outcome(lost, Exit::Dropped).reason.unwrap();
    let words = reason.to_string();
    assert!(words.starts_with("its node lost the lease: 停"));
    assert!((REASON_BYTES - 2..=REASON_BYTES).contains(&words.len()));
    assert_eq!(reason.code(), "lease_lost");
}

#[test]
fn a_troubles_code_is_its_own_or_that_of_its_runs_reason() {
    let busy = TroubleCause::Run(Reason::LockBusy { lock: "a".into() });
    assert_eq!(
        serde_json::json!(busy),
        serde_json::json!({ "code": "lock_busy", "lock": "a" })
    );
    assert_eq!(TroubleCause::NoNode.code(), "no_node");
}
