//! Each test spoils one thing in a sound history.

use super::*;

/// Job `j` is due at 100, 200 and so on to 500. It ran the first two, and skipped the rest.
fn sound() -> History {
    let mut history = History {
        jobs: vec![Job {
            name: "j".into(),
            dues: (1..=5).map(|n| n * 100).collect(),
            exclusive: Some(Scope::Cluster),
            prompt: true,
        }],
        holds: vec![hold(1, 10, 20), hold(2, 20, 30)],
        calm: vec![0..1000, 2000..9000],
        bound: 300,
        ..History::default()
    };
    ran(&mut history, "j", 100, "a");
    ran(&mut history, "j", 200, "b");
    history.recorded.push(Recorded {
        run: "span".into(),
        attempt: attempt("j", 300),
        span: Some((3, 500)),
        state: State::Skipped,
        reason: Some("misfire".into()),
        finished: Some(500),
        ..Recorded::default()
    });
    history
}

fn attempt(job: &str, due: Time) -> Attempt {
    Attempt {
        job: job.into(),
        due,
        number: 1,
        ..Attempt::default()
    }
}

fn ran(history: &mut History, job: &str, due: Time, node: &str) {
    let (run, token) = (format!("{job}-{due}"), due as u64);
    history.observed.push(Observed {
        run: run.clone(),
        attempt: attempt(job, due),
        node: node.into(),
        token,
        start: due,
        end: due + 50,
        succeeded: Some(true),
        ..Observed::default()
    });
    history.recorded.push(Recorded {
        run,
        attempt: attempt(job, due),
        state: State::Succeeded,
        node: Some(node.into()),
        token: Some(token),
        started: Some(due),
        finished: Some(due + 50),
        ..Recorded::default()
    });
}

fn hold(token: u64, start: Time, end: Time) -> Hold {
    Hold {
        lock: "l".into(),
        token,
        start,
        end,
        ..Hold::default()
    }
}

fn broken(spoil: impl FnOnce(&mut History)) -> Vec<Rule> {
    let mut history = sound();
    spoil(&mut history);
    let mut rules: Vec<Rule> = history.check().iter().map(|found| found.rule).collect();
    rules.sort();
    rules.dedup();
    rules
}

/// Makes the second run a retry of the first, which ended in `state`.
fn retry(history: &mut History, state: State) {
    history.jobs.clear();
    let again = Attempt {
        number: 2,
        ..attempt("j", 100)
    };
    (history.observed[1].attempt, history.recorded[1].attempt) = (again.clone(), again);
    (history.recorded[0].state, history.recorded[0].reason) = (state, Some("why".into()));
}

#[test]
fn a_sound_history_passes() {
    assert_eq!(sound().check(), []);
    assert_eq!(broken(|h| retry(h, State::Lost)), []);
}

#[test]
fn an_attempt_that_starts_twice_is_named() {
    let mut history = sound();
    let mut again = history.observed[0].clone();
    (again.node, again.start, again.end) = ("c".into(), 160, 170);
    history.observed.push(again);
    assert_eq!(
        history.check()[0].to_string(),
        "Once: an attempt started twice: \
         [run j-100 of j due 0.000100 shard 0 attempt 1, token 100, on a from 0.000100 to 0.000150] and \
         [run j-100 of j due 0.000100 shard 0 attempt 1, token 100, on c from 0.000160 to 0.000170]"
    );
}

#[test]
fn two_runs_may_not_share_an_id() {
    assert!(broken(|h| h.observed[1].run = "j-100".into()).contains(&Rule::Once));
}

#[test]
fn a_due_time_may_not_be_on_record_twice() {
    assert_eq!(broken(|h| ran(h, "j", 400, "a")), [Rule::Once]);
    assert_eq!(broken(|h| ran(h, "j", 300, "a")), [Rule::Once]);
}

#[test]
fn a_request_may_repeat_a_due_time() {
    let backfill = |h: &mut History| {
        ran(h, "j", 400, "a");
        (h.observed[2].attempt.request, h.recorded[3].attempt.request) = (Some(7), Some(7));
    };
    assert_eq!(broken(backfill), []);
}

#[test]
fn a_success_may_not_be_retried() {
    assert_eq!(broken(|h| retry(h, State::Succeeded)), [Rule::Once]);
}

#[test]
fn nothing_may_be_missing_from_the_record() {
    assert_eq!(broken(|h| h.recorded.truncate(2)), [Rule::Silent]);
    assert_eq!(broken(|h| h.recorded[2].reason = None), [Rule::Silent]);
    assert_eq!(broken(|h| h.recorded[0].shards = 2), [Rule::Silent]);
    assert_eq!(broken(|h| h.recorded[2].attempt.number = 2), [Rule::Silent]);
}

#[test]
fn a_record_must_fit_the_schedule() {
    assert_eq!(
        broken(|h| h.recorded[2].span = Some((4, 500))),
        [Rule::Silent]
    );
    assert_eq!(broken(|h| ran(h, "j", 250, "a")), [Rule::Silent]);
}

#[test]
fn the_record_must_agree_with_the_handler() {
    let spoilers: [fn(&mut History); 6] = [
        |h| h.observed[0].run = "unknown".into(),
        |h| h.observed[0].token = 99,
        |h| h.observed[0].node = "c".into(),
        |h| h.observed[0].succeeded = Some(false),
        |h| (h.recorded[0].state, h.recorded[0].reason) = (State::Skipped, Some("why".into())),
        |h| (h.recorded[0].state, h.recorded[0].reason) = (State::Failed, Some("why".into())),
    ];
    for spoil in spoilers {
        assert_eq!(broken(spoil), [Rule::Agreement]);
    }
}

#[test]
fn firings_overlap_only_where_they_may() {
    let overlapping = |change: fn(&mut History)| {
        broken(|h| {
            h.observed[0].end = 201;
            change(h);
        })
    };
    assert_eq!(overlapping(|_| ()), [Rule::Overlap]);
    assert_eq!(overlapping(|h| retry(h, State::Lost)), [Rule::Overlap]);
    assert_eq!(overlapping(|h| h.observed[0].end = 200), []);
    assert_eq!(overlapping(|h| h.observed[0].excused = true), []);
    assert_eq!(overlapping(|h| h.jobs[0].exclusive = None), []);
    assert_eq!(overlapping(|h| h.jobs[0].exclusive = Some(Scope::Node)), []);
}

#[test]
fn a_lane_holds_no_more_than_its_limit() {
    let in_lane = |limit, scope, node| {
        broken(|h| {
            ran(h, "k", 110, node);
            let name = String::from("lane");
            (h.observed.iter_mut()).for_each(|run| run.lane = Some(name.clone()));
            h.lanes.push(Lane { name, limit, scope });
        })
    };
    assert_eq!(in_lane(1, Scope::Cluster, "b"), [Rule::Lane]);
    assert_eq!(in_lane(1, Scope::Node, "a"), [Rule::Lane]);
    assert_eq!(in_lane(1, Scope::Node, "b"), []);
    assert_eq!(in_lane(2, Scope::Cluster, "b"), []);
}

#[test]
fn a_lock_has_no_more_holders_than_its_limit() {
    let shared = |limit| {
        broken(|h| {
            h.holds[0].end = 21;
            let name = "l".into();
            h.locks.push(Lock { name, limit });
        })
    };
    assert_eq!(shared(1), [Rule::Lock]);
    assert_eq!(shared(2), []);
}

#[test]
fn the_tokens_of_runs_must_grow() {
    let set =
        |h: &mut History, token| (h.observed[1].token, h.recorded[1].token) = (token, Some(token));
    assert_eq!(broken(|h| set(h, 99)), [Rule::Token]);
    assert_eq!(broken(|h| set(h, 100)), [Rule::Token]);
    let retried = |h: &mut History| {
        retry(h, State::Lost);
        set(h, 99);
    };
    assert_eq!(broken(retried), [Rule::Token]);
}

#[test]
fn the_tokens_of_a_lock_must_grow() {
    assert_eq!(broken(|h| h.holds[1].token = 0), [Rule::Token]);
    assert_eq!(broken(|h| h.holds[1].token = 1), [Rule::Token]);
    let frozen = |asked| {
        broken(|h| (h.holds[1].token, h.holds[1].excused, h.holds[1].asked) = (0, true, asked))
    };
    assert_eq!(frozen(5), []);
    assert_eq!(frozen(15), [Rule::Token]);
}

#[test]
fn a_run_must_be_final_within_the_bound() {
    assert_eq!(
        broken(|h| h.recorded[0].state = State::Running),
        [Rule::Bound]
    );
    assert_eq!(
        broken(|h| h.recorded[0].finished = Some(451)),
        [Rule::Bound]
    );
    assert_eq!(broken(|h| h.recorded[0].finished = Some(450)), []);
}

#[test]
fn the_bound_begins_again_after_a_fault() {
    let ended = |at| broken(|h| (h.observed[1].end, h.recorded[1].finished) = (800, Some(at)));
    assert_eq!(ended(2300), []);
    assert_eq!(ended(2301), [Rule::Bound]);
}

#[test]
fn a_prompt_job_may_not_be_left_overdue() {
    assert_eq!(
        broken(|h| h.recorded[2].finished = Some(601)),
        [Rule::Bound]
    );
}

#[test]
fn nobody_may_wait_long_for_a_free_lock() {
    let waited = |end| {
        broken(|h| {
            h.waits.push(Wait {
                lock: "l".into(),
                end,
                ..Wait::default()
            });
        })
    };
    assert_eq!(waited(330), []);
    assert_eq!(waited(331), [Rule::Bound]);
}
