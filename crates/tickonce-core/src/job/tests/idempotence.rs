//! Random lives of a job, in which each event is applied again as if its reply had been lost.

use std::sync::Arc;

use fastrand::Rng;

use super::*;

fn any_job(rng: &mut Rng) -> Job {
    let schedule = match rng.u8(..6) {
        0 => Schedule::at(at(rng.u64(..100))),
        1 => Schedule::delay(secs(7)),
        2 => Schedule::cron("*/10 * * * * *").unwrap(),
        3 => Schedule::cron("@reboot").unwrap(),
        _ => Schedule::every(secs(rng.u64(1..20))),
    };
    let overlaps = [
        Overlap::Skip,
        Overlap::Queue,
        Overlap::Replace,
        Overlap::Allow,
    ];
    let job = Job::new("job", schedule)
        .handler(["work", "other"][rng.usize(..2)])
        .overlap(rng.choice(overlaps).unwrap())
        .misfire(
            rng.choice([Misfire::RunOnce, Misfire::Skip, Misfire::CatchUp])
                .unwrap(),
        )
        .retry(Retry::attempts(rng.u32(1..4)).lost(rng.bool()));
    let job = match rng.u8(..8) {
        0 => job.shards(3),
        1 => job.every_node(true),
        2 => job.deadline(secs(15)),
        3 => job.lock(JobLock::new("stock")),
        4 => job.after(["parent"]),
        5 => job.renamed_from("former"),
        _ => job,
    };
    if job.validate().is_ok() {
        job
    } else {
        any_job(rng)
    }
}

/// `claimed` has every run that a node was ever given, and `earlier` is an older copy of the record.
fn any_event(
    rng: &mut Rng,
    job: &Record,
    claimed: &[Entry],
    earlier: &Arc<Record>,
    second: u64,
) -> Event {
    let run = rng.choice(&claimed[claimed.len().saturating_sub(4)..]);
    let token = run.and_then(Entry::token).unwrap_or(0);
    let sequence = rng.choice(job.live()).map_or(0, |run| run.sequence);
    let seen = vec![("parent".into(), Successes::one_more(None, 1, at(second)))];
    let (node, id) = (rng.u64(1..3), rng.u32(..));
    match (rng.u8(..48), run) {
        (0, _) => Event::Unattended,
        (1, _) => Event::Parents(seen),
        (2, _) => Event::CountParents(seen),
        (3, _) => Event::MissingParent(rng.bool().then(|| "parent".into())),
        (4, _) if !job.is_paused() => Event::NodeStart(session(node)),
        (5, _) => Event::Show {
            until: at(second + rng.u64(..2)),
        },
        (6, _) => Event::Declare(Spec::new(any_job(rng)), Others::DoNot),
        (7, _) => Event::DeclaredBy(Some((session(node), 1).into())),
        (8, _) => Event::Put(any_job(rng).into()),
        (9, _) => Event::Edit {
            job: any_job(rng).into(),
            id,
        },
        (10, _) => Event::Reset { keys: None, id },
        (11, _) => Event::Pause(rng.u8(..3) == 0),
        (12, _) => Event::Dismiss(None),
        (13, _) => Event::Retire(Others::DoNot),
        (14, _) => Event::HandOver {
            heir: "heir".into(),
            created: at(0),
            handovers: 0,
        },
        (15 | 16, _) => job.going_alone(),
        (17, _) if rng.u8(..4) == 0 => Event::Remove,
        (18, _) => Event::Cancel { sequence },
        (19, _) => Event::Crowded {
            sequence,
            lane: "heavy".into(),
        },
        (20, _) => Event::LockFree { sequence },
        (21, _) => Event::Unclaim { token },
        (22, _) => Event::BeganLate {
            token,
            at: at(second),
        },
        (23, _) => Event::Adopt {
            token,
            session: session(node),
        },
        (24, _) => Event::Split { token, shards: 2 },
        (25, _) => Event::Stuck {
            token,
            stop: Stop::Timeout,
        },
        (26, _) => Event::Reap(session(node)),
        (27, _) => Event::Restore(earlier.clone()),
        (28, _) => request(Asked::Trigger),
        (29..32, Some(run)) => finish(run, Outcome::SUCCEEDED, second),
        (32..35, Some(run)) => finish(run, failure(), second),
        (35, Some(run)) => finish(
            run,
            Reason::LockBusy {
                lock: "stock".into(),
            }
            .into(),
            second,
        ),
        _ => Event::Due(Claimant {
            resumes: rng.bool(),
            ..claimant(node)
        }),
    }
}

#[test]
fn an_event_that_is_applied_again_changes_nothing_more() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let mut record = Arc::new(Record::new(Spec::new(any_job(rng)), at(0)));
        let (mut claimed, mut earlier, mut second) = (Vec::new(), record.clone(), 0);
        while second < 300 && !record.is_deleted() {
            second += rng.u64(..6);
            let event = any_event(rng, &record, &claimed, &earlier, second);
            let apply = |record: &Record| {
                let mut change = Change::to(record.clone());
                step(&mut change, &event, at(second));
                change
            };
            let change = apply(&record).seal();
            let runs = change.history.iter().map(|(run, _)| Entry::clone(run));
            claimed.extend(runs.filter(|run| run.state() == Running));
            record = change.record;

            let again = apply(&record).record;
            let may_add = matches!(event, Event::Request(_) | Event::Due(_));
            assert!(
                may_add || again.is_same(&record),
                "seed {seed}: {event:?}\n{:?}\n{:?}",
                record.state,
                again.state
            );
            let json = serde_json::to_string(&record.state).unwrap();
            assert_eq!(
                serde_json::from_str::<State>(&json).unwrap(),
                record.state,
                "seed {seed}"
            );
            // Now and then the store loses writes.
            match rng.u8(..40) {
                0 => std::mem::swap(&mut earlier, &mut record),
                1..5 => earlier = record.clone(),
                _ => {}
            }
        }
    }
}
