//! Checkpoints, postponements and hand-overs.

use serde_json::json;

use super::*;
use crate::limits::RESULT_BYTES;

fn postponed(seconds: u64) -> Outcome {
    Circumstances::default().verdict(Exit::Returned(&Err(JobError::postpone(secs(seconds)))))
}

fn stopped(stop: Stop, exit: Exit<'_>) -> Outcome {
    let circumstances = Circumstances {
        stop: Some(stop),
        is_listening: true,
        hand_over: HandOver::AtShutdown,
        ..Circumstances::default()
    };
    circumstances.verdict(exit)
}

fn checkpoint(run: &Entry, number: u64) -> Event {
    Event::Checkpoint {
        token: run.token().unwrap(),
        checkpoint: Checkpoint(number, json!(number).into()),
    }
}

fn saved(run: &Entry) -> Option<u64> {
    run.checkpoint()?.1.as_u64()
}

#[test]
fn a_postponed_run_starts_again_on_time_as_the_same_attempt_and_is_no_trouble() {
    let mut job = Stored::new(once_at_ten());
    let first = job.due([10]).current();
    job.on(11, checkpoint(&first, 1)).ends(12, postponed(600));
    assert_eq!(job.due([13, 611]).history(), [(10, Pending)]);
    let until = Some(at(612));
    assert_eq!(job.reason(0), Reason::Postponed { until });
    assert_eq!(job.open_troubles(611), []);
    let again = job.due([612]).current();
    assert_eq!((again.sequence, again.retries), (first.sequence, 0));
    assert!(again.token() > first.token() && saved(&again) == Some(1));
}

#[test]
fn only_a_shutdown_hands_a_run_over_and_only_that_lets_a_stopped_run_postpone() {
    let postpones = Err(JobError::postpone(secs(5)));
    let reason = |stop, exit| stopped(stop, exit).reason.unwrap();
    assert_eq!(reason(Stop::Shutdown, Exit::Dropped), Reason::HandedOver);
    assert_eq!(
        reason(Stop::Shutdown, Exit::Returned(&Ok(()))),
        Reason::HandedOver
    );
    assert!(stopped(Stop::Shutdown, Exit::Returned(&postpones)).is_postponed());
    assert_eq!(
        reason(Stop::LeaseLost, Exit::Dropped),
        Reason::LeaseLost { text: None }
    );
    assert_eq!(
        reason(Stop::Cancelled, Exit::Returned(&postpones)),
        Reason::Cancelled
    );
}

#[test]
fn a_run_that_was_handed_over_waits_for_a_busy_lock_where_a_new_firing_is_skipped() {
    let mut job = Stored::new(every_ten().hand_over(true).lock(JobLock::new("l")));
    job.due([10])
        .ends(11, stopped(Stop::Shutdown, Exit::Dropped));
    job.due([11])
        .ends(12, Reason::LockBusy { lock: "l".into() });
    assert_eq!(job.history(), [(10, Pending)]);
}

#[test]
fn a_cancel_or_a_deadline_ends_a_run_that_is_put_back() {
    let mut job = Stored::new(once_at_ten());
    let sequence = job.due([10]).current().sequence;
    job.on(11, Event::Cancel { sequence })
        .ends(12, postponed(1));
    assert_eq!(job.history(), [(10, Cancelled)]);

    let mut job = Stored::new(once_at_ten().deadline(secs(30)));
    job.due([10]).ends(11, postponed(600)).due([40]);
    assert_eq!(job.open_troubles(41), [TroubleKind::TimedOut]);
}

#[test]
fn a_run_that_is_put_back_after_it_was_given_up_stays_a_trouble() {
    let mut job = Stored::new(once_at_ten());
    let run = job.due([10]).current();
    job.on(30, Event::Reap(session(1)))
        .on(31, finish(&run, postponed(5), 31));
    assert_eq!(job.open_troubles(32), [TroubleKind::Interrupted]);
}

#[test]
fn a_postponed_run_whose_only_node_has_left_is_missed() {
    let mut job = Stored::new(once_at_ten().every_node(true));
    job.due([10])
        .ends(11, postponed(5))
        .on(11, Event::Due(claimant(2)));
    job.ends(12, Outcome::SUCCEEDED);
    let alone = Claimant {
        nodes: vec![session(2)],
        ..claimant(2)
    };
    assert_eq!(
        job.on(20, Event::Due(alone)).open_troubles(21),
        [TroubleKind::Missed]
    );
}

#[test]
fn a_retry_gets_the_last_checkpoint_and_a_run_that_was_given_up_cannot_change_it() {
    let retry = Retry::attempts(2).lost(true).backoff(Duration::ZERO);
    let mut job = Stored::new(once_at_ten().retry(retry));
    let first = job.due([10]).current();
    job.on(11, checkpoint(&first, 2))
        .on(11, checkpoint(&first, 1));
    job.on(30, Event::Reap(session(1)))
        .on(31, checkpoint(&first, 3));
    job.on(31, Event::Due(claimant(2)))
        .on(32, checkpoint(&first, 4));
    assert_eq!((job.current().retries, saved(&job.current())), (1, Some(2)));
}

#[test]
fn the_next_firing_and_further_shards_start_with_no_checkpoint() {
    let mut job = Stored::new(every_ten());
    let first = job.due([10]).current();
    let (token, shards) = (first.token().unwrap(), 2);
    job.on(11, checkpoint(&first, 1))
        .on(11, Event::Split { token, shards });
    assert_eq!(
        Vec::from_iter(job.live().iter().map(saved)),
        [Some(1), None]
    );
    job.due([11])
        .ends(12, Outcome::SUCCEEDED)
        .ends(12, Outcome::SUCCEEDED);
    assert_eq!(saved(&job.due([20]).current()), None);
}

#[test]
fn a_result_or_checkpoint_that_is_too_large_or_deep_is_refused() {
    let text = |bytes: usize| to_small_value("result", "x".repeat(bytes - 2));
    assert!(text(RESULT_BYTES).is_ok());
    assert!(
        text(RESULT_BYTES + 1)
            .unwrap_err()
            .to_string()
            .contains("the limit is 8192")
    );
    let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
    assert!(to_small_value("checkpoint", nested(101)).is_err());

    let mut job = Stored::new(once_at_ten());
    let token = job.due([10]).current().token().unwrap();
    let checkpoint = Checkpoint(1, to_small_value("checkpoint", nested(100)).unwrap().into());
    job.on(11, Event::Checkpoint { token, checkpoint });
    let stored = serde_json::to_string(job.stored_state()).unwrap();
    assert!(serde_json::from_str::<State>(&stored).is_ok());
}

#[test]
fn a_postponed_run_follows_its_worker_to_the_next_session() {
    let mut job = Stored::new(once_at_ten().every_node(true));
    job.due([10]).ends(11, postponed(5));
    let next = SessionId::new(session(1).random() + 1, session(1).lease());
    let moved = Claimant {
        session: next,
        nodes: vec![next, session(2)],
        ..claimant(1)
    };
    assert_eq!(job.on(20, Event::Due(moved)).running().count(), 1);
}

#[test]
fn a_late_outcome_that_brings_no_checkpoint_is_retried_from_the_stored_one() {
    let retry = Retry::attempts(2).lost(false).backoff(Duration::ZERO);
    let mut job = Stored::new(once_at_ten().retry(retry));
    let first = job.due([10]).current();
    job.on(11, checkpoint(&first, 2))
        .on(30, Event::Reap(session(1)));
    job.on(31, finish(&first, failure(), 31)).due([32]);
    assert_eq!((job.current().retries, saved(&job.current())), (1, Some(2)));
}
