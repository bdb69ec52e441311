//! The races between nodes and a store that fails.

use super::*;
use crate::cluster::session;
use crate::store::faulty::Fault;
use crate::store::{Body, Claim, Head, Kind, Select, Write};
use crate::{ErrorKind, Overlap};
use RunState::{Lost, Running, Succeeded};

fn every_ten() -> Job {
    Job::new("job", Schedule::every(secs(10.0)))
}

#[tokio::test(start_paused = true)]
async fn lost_replies_neither_repeat_nor_lose_a_firing() {
    let rig = Rig::new();
    let nodes = rig.nodes::<2>(&[each_second("job")]).await;
    for second in 0..10 {
        rig.until(f64::from(second) + 0.9).await;
        // The claim's reply, or the outcome's as well.
        let fault = Fault::LoseCommitReplies(1 + second % 2);
        nodes.iter().for_each(|node| node.link.set(fault));
    }
    rig.until(10.9).await;
    assert_eq!(rig.states("job").await, [Succeeded; 10]);
    rig.assert_promises("job", 10).await;
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_lands_after_it_has_failed_is_run_once() {
    for delay in [0.001, 0.03, 0.3, 3.0] {
        let rig = Rig::new();
        let node = rig.node("0", &[each_second("job")]).await;
        rig.until(0.9).await;
        node.link.set(Fault::DelayCommit(secs(delay)));
        rig.until(6.5).await;
        assert_eq!(rig.dues("job"), [1, 2, 3, 4, 5, 6]);
        rig.assert_promises("job", 6).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_is_confirmed_after_the_lease_is_handed_back() {
    let rig = Rig::new();
    let node = rig
        .node("0", &[Job::new("job", Schedule::once_after(secs(1.0)))])
        .await;
    rig.until(0.9).await;
    node.link.set(Fault::SlowReplies(secs(60.0)));
    rig.until(20.0).await;
    assert_eq!(
        (rig.states("job").await, rig.seen().len()),
        (vec![Running], 0)
    );
    node.link.set(Fault::None);
    rig.until(25.0).await;
    assert_eq!(
        (rig.states("job").await, rig.seen().len()),
        (vec![Succeeded], 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_firing_runs_once_when_its_node_dies_just_before_it() {
    for victim in 0..3 {
        let rig = Rig::new();
        let nodes = rig.nodes::<3>(&[each_second("job")]).await;
        rig.until(2.8).await;
        nodes[victim].link.set(Fault::Stall);
        rig.until(15.9).await;
        assert_eq!(rig.dues("job"), (1..=15).collect::<Vec<_>>());
        let late = rig
            .seen()
            .into_iter()
            .filter(|run| run.began.fract() > 0.01);
        assert!(late.count() <= 2, "the stand-in keeps the job");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_off_run_stops_before_its_successor_starts_within_a_lease() {
    for fault in [Fault::Stall, Fault::Refuse, Fault::SlowReplies(secs(30.0))] {
        let rig = Rig::new();
        let job = each_second("job").payload(999.0).overlap(Overlap::Queue);
        let nodes = rig.nodes::<2>(&[job]).await;
        rig.until(3.1).await;
        nodes[rig.last_runner()].link.set(fault);
        rig.until(30.0).await;
        let [first, second] = &rig.seen()[..] else {
            panic!("{fault:?}: {:?}", rig.seen());
        };
        assert!(first.ended.unwrap() < second.began && first.token < second.token);
        // Renewals whose replies are lost still arrive, until the holder gives up.
        let last_renewal = if fault == Fault::Stall || fault == Fault::Refuse {
            3.0
        } else {
            7.8
        };
        assert!(
            second.began <= last_renewal + 6.0 + 1.0,
            "{fault:?}: {second:?}"
        );
        assert_eq!(rig.states("job").await[..2], [Lost, Running]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_carries_on_is_not_stopped_and_its_late_outcome_is_recorded() {
    let rig = Rig::new();
    let job = Job::new("job", Schedule::once_after(secs(1.0))).payload(30.0);
    let nodes = rig.nodes::<2>(&[job.carry_on(true)]).await;
    rig.until(2.0).await;
    let link = &nodes[rig.last_runner()].link;
    link.set(Fault::Refuse);
    rig.until(20.0).await;
    assert_eq!(rig.states("job").await, [Lost]);
    link.set(Fault::None);
    rig.until(40.0).await;
    assert!(rig.seen()[0].ended.unwrap() >= 31.0);
    assert_eq!(
        (rig.states("job").await, rig.seen().len()),
        (vec![Succeeded], 1)
    );
}

#[tokio::test(start_paused = true)]
async fn an_outcome_from_before_a_long_outage_is_still_accepted() {
    let rig = Rig::new();
    let nodes = rig.nodes::<2>(&[every_ten().payload(2.0)]).await;
    rig.until(1.0).await;
    let runner = rig.last_runner();
    nodes.iter().for_each(|node| node.link.set(Fault::Refuse));
    rig.until(61.0).await;
    nodes[1 - runner].link.set(Fault::None);
    rig.until(65.0).await;
    nodes[runner].link.set(Fault::None);
    rig.until(75.0).await;
    assert_eq!(
        rig.states("job").await,
        [Succeeded, RunState::Skipped, Succeeded, Succeeded]
    );
    assert_eq!(rig.dues("job"), [0, 60, 70]);
    assert!(nodes[0].link.calls("commit") < 20 && nodes[0].link.calls("acquire") < 200);
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_costs_no_run() {
    let rig = Rig::new();
    let node = rig.node("0", &[every_ten().payload(8.0)]).await;
    rig.until(1.5).await;
    node.link.set(Fault::Refuse);
    rig.until(5.0).await;
    node.link.set(Fault::None);
    rig.until(9.0).await;
    assert_eq!(rig.states("job").await, [Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_nodes_run_does_not_cost_a_firing_missed_since() {
    let rig = Rig::new();
    let daily = [Job::new("job", Schedule::every(secs(100.0))).payload(5.0)];
    let dead = rig.node("0", &daily).await;
    rig.until(1.0).await;
    dead.link.set(Fault::Stall);
    rig.until(150.0).await;
    let _new = rig.node("1", &daily).await;
    rig.until(165.0).await;
    assert_eq!(rig.states("job").await, [Lost, Succeeded]);
    let manifests = session::manifests(&rig.server.connect().0).await.unwrap().1;
    assert_eq!(manifests.len(), 1, "the dead node's manifest is deleted");
}

#[tokio::test(start_paused = true)]
async fn a_lost_run_moves_a_fixed_delay_on() {
    let rig = Rig::new();
    let nodes = rig
        .nodes::<2>(&[Job::new("job", Schedule::delay(secs(5.0))).payload(3.0)])
        .await;
    rig.until(0.5).await;
    nodes[rig.last_runner()].link.set(Fault::Stall);
    rig.until(13.0).await;
    let history = rig.history("job").await;
    assert_eq!(history[0].state(), Lost);
    assert_eq!(history[1].due(), history[0].finished().unwrap() + secs(5.0));
}

#[tokio::test(start_paused = true)]
async fn a_session_that_is_deleted_stops_its_runs_and_nothing_overlaps() {
    let rig = Rig::new();
    let _nodes = rig.nodes::<2>(&[each_second("job").payload(9.5)]).await;
    rig.until(2.2).await;
    let (store, _) = rig.server.connect();
    for holder in store.locks().list("").await.unwrap().1 {
        let claim = Claim {
            name: holder.name,
            owner: holder.owner,
            ttl: Duration::ZERO,
        };
        store.locks().release(&[claim]).await.unwrap();
    }
    rig.until(30.0).await;
    assert_eq!(rig.states("job").await[0], RunState::Interrupted);
    assert!(rig.states("job").await.contains(&Succeeded));
    rig.assert_promises("job", 20).await;
}

#[tokio::test(start_paused = true)]
async fn a_store_that_forgets_an_outcome_does_not_get_the_run_again() {
    let rig = Rig::new();
    let _node = rig.node("0", &[every_ten().payload(2.0)]).await;
    let (store, _) = rig.server.connect();
    let names = ["job".into()];
    let load = async || {
        store
            .jobs()
            .load(Kind::Job, Select::Names(&names))
            .await
            .unwrap()
            .1
            .remove(0)
    };
    rig.until(1.0).await;
    let running = load().await;
    rig.until(3.0).await;
    let head = Head {
        version: running.version,
        wake: Some(rig.start),
        route: 0,
        flags: crate::store::Flags::Busy,
    };
    let body = Some(Body {
        position: None,
        head,
        spec: None,
        state: running.state.into(),
    });
    let expected = Some(load().await.version);
    let rollback = Write {
        name: running.name,
        expected,
        body,
        history: vec![],
    };
    store.jobs().commit(Kind::Job, &[rollback]).await.unwrap();
    rig.until(15.0).await;
    assert_eq!(rig.dues("job"), [0, 10]);
    assert_eq!(rig.states("job").await, [Succeeded, Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_without_the_store_ends_and_says_what_it_could_not_store() {
    let rig = Rig::new();
    let node = rig.node("0", &[every_ten().payload(2.0)]).await;
    rig.until(1.0).await;
    node.link.set(Fault::Stall);
    let error = node.scheduler.shutdown().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(rig.origin.elapsed() <= secs(31.1));
}

#[tokio::test(start_paused = true)]
async fn the_promises_hold_under_random_faults() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rig = Rig::seeded(seed);
        let jobs = [
            each_second("quick"),
            each_second("slow").payload(2.3),
            each_second("queued").payload(1.4).overlap(Overlap::Queue),
            each_second("replaced")
                .payload(1.4)
                .overlap(Overlap::Replace),
            each_second("caught up")
                .payload(0.2)
                .misfire(crate::Misfire::CatchUp),
        ];
        let mut nodes = rig.nodes::<3>(&jobs).await;
        while rig.origin.elapsed() < secs(90.0) {
            let (victim, while_) = (random.usize(..3), secs(random.f64() * 4.0));
            let faults = [
                Fault::None,
                Fault::None,
                Fault::Refuse,
                Fault::Stall,
                Fault::SlowReplies(while_),
                Fault::LoseCommitReplies(5),
                Fault::DelayCommit(while_),
            ];
            match faults.get(random.usize(..=faults.len())) {
                Some(fault) => nodes[victim].link.set(*fault),
                None => nodes[victim] = rig.node("new", &jobs).await,
            }
            tokio::time::sleep(secs(random.f64() * 3.0)).await;
        }
        nodes.iter().for_each(|node| node.link.set(Fault::None));
        rig.until(130.5).await;
        println!("seed {seed}");
        for job in &jobs {
            rig.assert_promises(job.name(), 120).await;
        }
        assert!(rig.dues("quick").ends_with(&[126, 127, 128, 129, 130]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_one_shot_does_not_fire_again_when_its_declaration_comes_back() {
    let rig = Rig::new();
    let at = |seconds| Job::new("job", Schedule::at(rig.start + secs(seconds)));
    let old = rig.node("0", &[at(1.0)]).await;
    let new = rig.node("1", &[at(2.0)]).await;
    for (from, cut_off, back) in [(3.0, &old, &new), (20.0, &new, &old), (40.0, &old, &new)] {
        rig.until(from).await;
        cut_off.link.set(Fault::Refuse);
        back.link.set(Fault::None);
    }
    rig.until(60.0).await;
    assert_eq!(rig.dues("job"), [1, 2]);
    let states = rig.states("job").await;
    assert_eq!(states, [Succeeded, Succeeded, RunState::Skipped]);
}

#[tokio::test(start_paused = true)]
async fn a_put_job_goes_on_when_its_only_node_has_a_new_session() {
    let rig = Rig::new();
    let node = rig.node("0", &[]).await;
    let job = each_second("job").handler("work");
    rig.client().put(job).await.unwrap();
    rig.until(2.5).await;
    node.link.set(Fault::Refuse);
    rig.until(12.0).await;
    // Polls show the job for a while before there is a session to run it under.
    node.link.set(Fault::SlowAcquires(secs(2.0)));
    rig.until(20.5).await;
    assert_eq!(rig.dues("job").last(), Some(&20));
}

#[tokio::test(start_paused = true)]
async fn a_node_is_overdue_while_two_renewals_are_missing() {
    let rig = Rig::new();
    let nodes = rig.nodes::<2>(&[every_ten()]).await;
    let client = Client::new(rig.server.connect().0);
    let overdue_at = async |second| {
        rig.until(second).await;
        let nodes = client.nodes().await.unwrap();
        Vec::from_iter(nodes.iter().map(|node| node.is_overdue()))
    };
    assert_eq!(overdue_at(3.5).await, [false, false]);
    nodes[1].link.set(Fault::Stall);
    assert_eq!(overdue_at(4.9).await, [false, false]);
    assert_eq!(overdue_at(5.1).await, [false, true]);
    assert_eq!(overdue_at(9.1).await, [false]);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_stays_locked_is_tried_about_once_a_poll_until_it_is_free() {
    let rig = Rig::new();
    let node = rig.node("0", &[each_second("job").payload(0.2)]).await;
    // With an outcome to store, and then with a firing to claim.
    for (from, until) in [(1.1, 11.1), (14.5, 24.5)] {
        rig.until(from).await;
        let before = node.link.calls("commit");
        node.link.set(Fault::HeldUp("job"));
        rig.until(until).await;
        let tries = node.link.calls("commit") - before;
        assert!((15..60).contains(&tries), "{tries}");
        node.link.set(Fault::None);
    }
    rig.until(28.5).await;
    rig.assert_promises("job", 28).await;
}

#[tokio::test(start_paused = true)]
async fn a_locked_record_leaves_its_lane_to_the_others() {
    let rig = Rig::new();
    let (store, link) = rig.server.connect();
    let job = |name| Job::new(name, Schedule::on_demand()).handler("work");
    let builder = rig.builder(store, "0").lane(crate::Lane::node("lane", 1));
    let builder = builder.declare(job("locked").lane("lane"));
    let _node = builder
        .declare(job("free").lane("lane"))
        .start()
        .await
        .unwrap();
    link.set(Fault::HeldUp("locked"));
    rig.client().trigger("locked").await.unwrap();
    rig.until(1.0).await;
    rig.client().trigger("free").await.unwrap();
    rig.until(4.0).await;
    assert_eq!(rig.states("free").await, [RunState::Succeeded]);
    link.set(Fault::None);
    rig.until(5.0).await;
    assert_eq!(rig.states("locked").await, [RunState::Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn a_busy_node_with_free_workers_steps_in_within_a_poll_and_a_half() {
    steps_in_despite(Fault::SlowReplies(secs(0.005))).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_with_a_locked_record_steps_in_within_a_poll_and_a_half() {
    steps_in_despite(Fault::HeldUp("own 0")).await;
}

async fn steps_in_despite(fault: Fault) {
    let rig = Rig::new();
    let shared = Vec::from_iter((0..10).map(|n| each_second(&format!("shared {n}"))));
    let own = (0..40).map(|n| {
        let schedule = Schedule::every(secs(0.04)).initial_delay(secs(0.001) * n);
        Job::new(format!("own {n}"), schedule)
    });
    let silent = rig.node("0", &shared).await;
    let busy = rig.node("1", &[shared, own.collect()].concat()).await;
    busy.link.set(fault);
    rig.until(2.5).await;
    assert!(rig.seen().iter().any(|run| run.node == "0"));
    silent.link.set(Fault::Stall);
    rig.until(3.85).await;
    for n in 0..10 {
        assert_eq!(rig.dues(&format!("shared {n}")), [1, 2, 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn anothers_locked_record_does_not_use_up_the_last_free_worker() {
    let rig = Rig::new();
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let jobs = names.map(|name| each_second(name).handler("work"));
    let silent = rig.node("0", &jobs).await;
    let (store, link) = rig.server.connect();
    let builder = rig.builder(store, "1").workers(1);
    let builder = jobs.into_iter().fold(builder, SchedulerBuilder::declare);
    let _small = builder.start().await.unwrap();
    rig.until(2.5).await;
    let last_node = |job: &str| {
        let last = rig.seen().into_iter().rfind(|run| run.job == job);
        last.unwrap().node
    };
    let theirs = Vec::from_iter(names.into_iter().filter(|job| last_node(job) == "0"));
    link.set(Fault::HeldUp(theirs[0]));
    silent.link.set(Fault::Stall);
    // Before the silent node's lease has ended.
    rig.until(6.9).await;
    assert_eq!(last_node(theirs[0]), "0");
    assert_eq!(last_node(theirs[1]), "1");
}

#[tokio::test(start_paused = true)]
async fn a_silent_store_holds_a_shutdown_up_for_four_seconds() {
    let rig = Rig::new();
    let (store, link) = rig.server.connect();
    let scheduler = Scheduler::builder(store).start().await.unwrap();
    rig.until(1.0).await;
    link.set(Fault::Stall);
    let began = Instant::now();
    scheduler.shutdown().await.unwrap();
    assert_eq!(began.elapsed().as_secs_f64().round(), 4.0);
}
