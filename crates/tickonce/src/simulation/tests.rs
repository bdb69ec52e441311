use std::io;

use tickonce_testkit::history::Rule;

use super::cast::Trouble::{self, *};
use super::world::{self, Tally};
use super::{Report, Safeguard, Trial};

const SEEDS: u64 = 300;
/// After this many, more would tell nothing new.
const MOST_FAILURES: usize = 40;

/// All that must have happened for a pass to mean anything.
const EXPECTED: &str = include_str!("expected.txt");

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().expect(name))
}

/// Sends the library's log to the trace.
struct Log;

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        world::if_any(|world| world.note(format_args!("LOG {}", text.trim())));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn replay(seed: u64) -> Report {
    let logger = tracing_subscriber::fmt().without_time().with_target(false);
    let trial = Trial {
        seed,
        traced: true,
        ..Trial::default()
    };
    let report =
        tracing::subscriber::with_default(logger.with_writer(|| Log).finish(), || trial.run());
    println!("{}", report.trace);
    report
}

#[test]
fn the_promises_hold_for_every_seed() {
    let first = setting("SIMULATE_FIRST").unwrap_or(0);
    let count = setting("SIMULATE_COUNT").unwrap_or(SEEDS);
    let (mut tally, mut failed) = (Tally::new(), Vec::new());
    for seed in (first..).take(count as usize) {
        let report = match count {
            1 => replay(seed),
            _ => std::panic::catch_unwind(|| {
                Trial {
                    seed,
                    ..Trial::default()
                }
                .run()
            })
            .unwrap_or_else(|_| panic!("seed {seed} panicked")),
        };
        for (what, times) in report.tally {
            *tally.entry(what).or_default() += times;
        }
        for violation in report
            .violations
            .iter()
            .take(if count == 1 { 100 } else { 1 })
        {
            println!("seed {seed}: {violation}");
        }
        failed.extend((!report.violations.is_empty()).then_some(seed));
        if failed.len() == MOST_FAILURES {
            break;
        } else if (seed - first + 1).is_multiple_of(1000) {
            println!("{} seeds done", seed - first + 1);
        }
    }
    if let Some(seed) = failed.first() {
        panic!("seeds {failed:?} broke a promise; to see a trace: scripts/simulate {seed} 1");
    }
    (tally.iter()).for_each(|(what, times)| println!("{times:>12} {what}"));
    let missing = EXPECTED.lines().flat_map(|line| {
        let (family, kinds) = line.trim().split_once(": ").unwrap_or_default();
        kinds
            .split_terminator(", ")
            .map(move |kind| format!("{family}: {kind}"))
    });
    let missing: Vec<String> = missing
        .filter(|what| !tally.contains_key(&**what))
        .collect();
    assert!(
        count < SEEDS || missing.is_empty(),
        "these never happened: {missing:?}"
    );
}

#[test]
fn a_seed_always_gives_the_same_trace() {
    let trace = |seed| {
        Trial {
            seed,
            traced: true,
            ..Trial::default()
        }
        .run()
        .trace
    };
    let traces: Vec<String> = (0..12).map(trace).collect();
    // On another thread and in another order, so that nothing that a trial leaves behind can help.
    let again = std::thread::spawn(move || (0..12).rev().map(trace).collect::<Vec<_>>());
    for (first, second) in traces.iter().zip(again.join().unwrap().iter().rev()) {
        let mut lines = first.lines().zip(second.lines());
        assert_eq!(lines.find(|(a, b)| a != b), None);
        assert!(first.len() == second.len() && first.lines().count() > 50);
    }
    assert_ne!(traces[0], traces[1]);
}

/// Some seed must break each rule, and break none once the safeguard is back.
fn is_missed(safeguard: Safeguard, rules: &[Rule]) {
    is_missed_under(None, safeguard, rules);
}

/// With `only` the troubles that bring the safeguard into play, few seeds are needed.
fn is_missed_under(only: Option<&'static [Trouble]>, safeguard: Safeguard, rules: &[Rule]) {
    let mut left = rules.to_vec();
    for seed in 0..SEEDS {
        let trial = |without| {
            Trial {
                seed,
                traced: false,
                without,
                only,
            }
            .run()
            .violations
        };
        let (broken, before) = (trial(Some(safeguard)), left.len());
        left.retain(|rule| broken.iter().all(|violation| violation.rule != *rule));
        if left.len() < before {
            println!("seed {seed}: {}", broken[0]);
            assert_eq!(trial(None), []);
        }
        if left.is_empty() {
            return;
        }
    }
    panic!("without the {safeguard:?}, no seed broke {left:?}");
}

#[test]
fn without_the_version_check_an_attempt_starts_twice() {
    is_missed(Safeguard::VersionCheck, &[Rule::Once]);
}

#[test]
fn without_the_owner_check_a_lock_has_two_holders() {
    is_missed(Safeguard::OwnerCheck, &[Rule::Lock]);
}

#[test]
fn without_the_local_deadline_runs_and_holders_overlap() {
    is_missed(Safeguard::LocalDeadline, &[Rule::Overlap, Rule::Lock]);
}

macro_rules! missed {
    ($($test:ident: $safeguard:ident under $troubles:expr => $rule:ident,)*) => {$(
        #[test]
        fn $test() {
            is_missed_under(Some(&$troubles), Safeguard::$safeguard, &[Rule::$rule]);
        }
    )*};
}

missed! {
    an_interrupted_run_must_be_retried: InterruptedRetry under [Shutdown] => Dropped,
    an_interrupted_run_must_be_told: InterruptedTrouble under [Shutdown] => Untold,
    a_late_outcome_must_be_recorded: LateOutcome under [Freeze, Link] => Dropped,
    a_dead_run_must_not_cost_a_firing: LiveOverlap under [Crash] => Dropped,
    a_renamed_job_must_fire_once: Handover under [Deploy, Rename] => Once,
    a_job_that_is_reloaded_away_must_be_quiet: Retirement under [Deploy] => Bound,
    an_edit_must_override_only_its_keys: KeyOverrides under [Deploy, Calls] => Surprise,
    an_invalid_edit_must_be_told: InvalidEditTrouble under [Deploy, Calls, Clash] => Surprise,
    a_changed_rate_must_not_fire_at_once: KeptRhythm under [Deploy, Calls] => Surprise,
    a_pause_must_hold_pending_runs: PauseHolds under [Calls] => Surprise,
    a_reset_must_not_resume: ResetKeepsPause under [Calls] => Surprise,
    a_replaced_one_shot_must_run: ReplacedOneShot under [Calls] => Surprise,
    a_dependent_with_no_parent_must_be_told: NoParentTrouble under [Calls] => Bound,
    a_trigger_must_wait_for_its_lock: LockWait under [Calls, LockUsers] => Dropped,
    a_firing_that_loses_its_lock_must_be_told: LockTrouble under [LockUsers] => Untold,
    a_failed_event_must_stay_a_trouble: UndoneWork under [Calls] => Untold,
    a_hung_run_must_be_told: HungTrouble under [Hang] => Untold,
    a_job_with_no_worker_must_be_told: LateTrouble under [Hang] => Untold,
    a_limit_must_hold_its_locks: LimitLocks under [Tasks] => Overlap,
    a_rate_must_rest: RateRest under [Tasks] => Lane,
    a_task_whose_reply_is_lost_must_be_added_once: KnownAdditions under [Tasks, Link] => Once,
    a_dead_node_must_be_told: DeathTrouble under [Crash] => Untold,
    cron_must_go_on_after_two_jumps_of_the_clock: ClockGaps under [ClockJumps] => Bound,
}
