//! Limits and rates across nodes, for tasks and for jobs.

use serde_json::{Value, json};

use super::*;
use crate::store::faulty::Fault;
use crate::{Limit, RateLimit, Task};

fn of(tenant: usize, number: usize, seconds: f64) -> Value {
    json!({ "tenant": tenant, "number": number, "seconds": seconds })
}

async fn add(rig: &Rig, payloads: impl IntoIterator<Item = Value>) {
    rig.client()
        .add_tasks(
            payloads
                .into_iter()
                .map(|payload| Task::new("work", payload)),
        )
        .await
        .unwrap();
}

fn runs_of(rig: &Rig, tenant: usize) -> Vec<Seen> {
    rig.seen()
        .into_iter()
        .filter(|run| run.payload["tenant"] == tenant)
        .collect()
}

fn most_at_once(runs: &[Seen]) -> usize {
    let beside = |run: &Seen| {
        runs.iter()
            .filter(|other| {
                other.began <= run.began && other.ended.is_none_or(|end| end > run.began)
            })
            .count()
    };
    runs.iter().map(beside).max().unwrap_or(0)
}

fn most_in_a_second(runs: &[Seen]) -> usize {
    let within = |run: &Seen| {
        runs.iter()
            .filter(|other| (run.began..run.began + 0.9999).contains(&other.began))
            .count()
    };
    runs.iter().map(within).max().unwrap_or(0)
}

fn is_in_order(runs: &[Seen]) -> bool {
    runs.iter()
        .map(|run| run.payload["number"].as_u64().unwrap())
        .eq(0..runs.len() as u64)
}

async fn two_nodes(rig: &Rig, workers: usize, with: impl Fn(Job) -> Job) -> [Node; 2] {
    let nodes = [
        rig.task_node("0", workers, &with).await,
        rig.task_node("1", workers, &with).await,
    ];
    rig.until(1.0).await;
    nodes
}

#[tokio::test(start_paused = true)]
async fn each_tenant_runs_one_task_at_a_time_in_order_and_a_backlog_delays_no_other() {
    let rig = Rig::new();
    let _nodes = two_nodes(&rig, 8, |job| job.limit(Limit::runs(1).by("/tenant"))).await;
    add(&rig, (0..2000).map(|number| of(0, number, 1.0))).await;
    rig.until(5.0).await;
    add(
        &rig,
        (0..3).flat_map(|number| (1..5).map(move |tenant| of(tenant, number, 1.0))),
    )
    .await;
    rig.until(10.0).await;
    for tenant in 0..5 {
        let runs = runs_of(&rig, tenant);
        assert!(most_at_once(&runs) == 1 && is_in_order(&runs), "{runs:?}");
        assert!(
            if tenant == 0 {
                runs.len() >= 8
            } else {
                runs.len() == 3 && runs[0].began <= 6.1
            },
            "{runs:?}"
        );
    }
    rig.until(60.0).await;
    assert_eq!(rig.client().task_troubles().await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn more_tenants_than_workers_all_get_their_turn() {
    let rig = Rig::new();
    let _nodes = two_nodes(&rig, 8, |job| job.limit(Limit::runs(1).by("/tenant"))).await;
    add(
        &rig,
        (0..60).flat_map(|tenant| (0..40).map(move |number| of(tenant, number, 1.0))),
    )
    .await;
    rig.until(20.0).await;
    assert!((0..60).all(|tenant| (1..=8).contains(&runs_of(&rig, tenant).len())));
}

#[tokio::test(start_paused = true)]
async fn a_limit_is_used_in_full_and_a_dead_nodes_places_are_free_after_its_lease() {
    let rig = Rig::new();
    let nodes = two_nodes(&rig, 512, |job| job.limit(Limit::runs(20))).await;
    add(&rig, (0..100).map(|number| of(0, number, 2.0))).await;
    rig.until(4.0).await;
    assert_eq!(rig.seen().len(), 40);
    nodes[rig.last_runner()].link.set(Fault::Stall);
    rig.until(20.0).await;
    assert_eq!((rig.seen().len(), most_at_once(&rig.seen())), (100, 20));
}

#[tokio::test(start_paused = true)]
async fn a_rate_holds_in_every_second_and_is_nearly_reached() {
    for (starts, limit) in [(5, None), (200, None), (20, Some(1))] {
        let rig = Rig::new();
        let with = |job: Job| {
            limit
                .map(Limit::runs)
                .into_iter()
                .fold(job, Job::limit)
                .rate_limit(RateLimit::starts(starts))
        };
        let _nodes = two_nodes(&rig, 512, with).await;
        add(
            &rig,
            (0..starts as usize * 10).map(|number| of(0, number, 0.0)),
        )
        .await;
        rig.until(13.0).await;
        assert_eq!(rig.seen().len(), starts as usize * 10, "{starts}");
        assert!(most_in_a_second(&rig.seen()) <= starts as usize, "{starts}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_tenant_has_a_rate_of_its_own_which_outlasts_a_deploy() {
    let rig = Rig::new();
    let hourly = |job: Job| job.rate_limit(RateLimit::starts(1).per(secs(100.0)).by("/tenant"));
    let old = rig.task_node("old", 4, hourly).await;
    add(
        &rig,
        (0..2).flat_map(|number| (0..50).map(move |tenant| of(tenant, number, 0.0))),
    )
    .await;
    rig.until(5.0).await;
    assert_eq!(rig.seen().len(), 50);
    old.scheduler.shutdown().await.unwrap();
    let _new = rig.task_node("new", 4, hourly).await;
    rig.until(99.0).await;
    assert_eq!(rig.seen().len(), 50);
    rig.until(110.0).await;
    assert_eq!(rig.seen().len(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_jobs_triggers_go_by_tenant_past_another_tenants_backlog() {
    let rig = Rig::new();
    let _nodes = rig
        .nodes::<2>(&[on_request("job").limit(Limit::runs(1).by("/tenant"))])
        .await;
    let client = rig.client();
    for (tenant, count) in [(0, 1200), (1, 3), (2, 3)] {
        for number in 0..count {
            client
                .trigger_with(
                    "job",
                    of(tenant, number, if number < 10 { 1.0 } else { 0.0 }),
                )
                .await
                .unwrap();
        }
    }
    rig.until(5.0).await;
    assert_eq!([runs_of(&rig, 1).len(), runs_of(&rig, 2).len()], [3, 3]);
    rig.until(60.0).await;
    for tenant in 0..3 {
        assert!(most_at_once(&runs_of(&rig, tenant)) == 1 && is_in_order(&runs_of(&rig, tenant)));
    }
    assert_eq!(
        (
            rig.seen().len(),
            rig.status("job").await.pending(),
            rig.troubles("job").await
        ),
        (1206, 0, vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_and_a_handler_share_a_named_rate_and_neither_starves() {
    let rig = Rig::new();
    let shared = |job: Job| job.rate_limit(RateLimit::starts(5).name("crm"));
    let _nodes = (rig.task_node("0", 512, shared).await, rig.client());
    let (store, _) = rig.server.connect();
    let builder = rig
        .builder(store, "1")
        .task_policy(shared(Job::new("work", Schedule::on_demand())));
    let _other = builder
        .declare(shared(on_request("job")))
        .start()
        .await
        .unwrap();
    add(&rig, (0..200).map(|number| of(0, number, 0.0))).await;
    for number in 0..10 {
        rig.client()
            .trigger_with("job", of(1, number, 0.0))
            .await
            .unwrap();
    }
    rig.until(20.0).await;
    assert!(most_in_a_second(&rig.seen()) <= 5 && rig.seen().len() > 70);
    assert!(runs_of(&rig, 1).len() == 10 && is_in_order(&runs_of(&rig, 1)));
}

#[tokio::test(start_paused = true)]
async fn a_node_with_no_worker_leaves_its_queues_to_another_and_is_a_trouble_until_then() {
    let rig = Rig::new();
    let limited = |job: Job| job.limit(Limit::runs(1).by("/tenant"));
    let _full = rig.task_node("full", 1, limited).await;
    add(&rig, [of(0, 0, 1000.0)]).await;
    rig.until(2.0).await;
    add(&rig, (1..20).map(|tenant| of(tenant, 0, 0.0))).await;
    rig.until(30.0).await;
    let told = rig.client().task_troubles().await.unwrap();
    assert_eq!(
        (told[0].trouble().kind(), told[0].trouble().count()),
        (TroubleKind::Late, 19)
    );
    let _free = rig.task_node("free", 8, limited).await;
    rig.until(40.0).await;
    assert_eq!(
        (
            rig.seen().len(),
            rig.client().task_troubles().await.unwrap()
        ),
        (20, vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn a_limited_jobs_backlog_is_late_on_a_node_with_no_worker_and_moves_to_another() {
    let jobs = [
        on_request("long"),
        on_request("job").limit(Limit::runs(1).by("/tenant")),
    ];
    // So that each of the two is the job's owner at some time.
    for others in 0..6 {
        let rig = Rig::new();
        (0..others).for_each(|_| drop(rig.server.connect()));
        let builder = rig.builder(rig.server.connect().0, "full").workers(1);
        let _full = jobs
            .iter()
            .map(|job| job.clone().handler("work"))
            .fold(builder, SchedulerBuilder::declare)
            .start()
            .await
            .unwrap();
        rig.client().trigger_with("long", 1000.0).await.unwrap();
        rig.until(2.0).await;
        let first = rig
            .client()
            .trigger_with("job", of(0, 0, 0.0))
            .await
            .unwrap();
        for tenant in 1..4 {
            rig.client()
                .trigger_with("job", of(tenant, 0, 0.0))
                .await
                .unwrap();
        }
        assert!(rig.client().cancel(first).await.unwrap());
        rig.until(30.0).await;
        assert_eq!(
            rig.status("job").await.troubles()[0].kind(),
            TroubleKind::Late
        );
        let _free = rig.node("free", &jobs).await;
        rig.until(45.0).await;
        assert_eq!(rig.dues("job").len(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_whose_runs_wait_to_be_retried_keeps_no_other_out() {
    let rig = Rig::new();
    let retry = crate::Retry::attempts(2).backoff(secs(100.0));
    let _node = rig
        .node(
            "a",
            &[on_request("job")
                .limit(Limit::runs(1).by("/tenant"))
                .retry(retry)],
        )
        .await;
    for number in 0..150 {
        rig.client()
            .trigger_with("job", of(0, number, -0.01))
            .await
            .unwrap();
    }
    rig.until(20.0).await;
    rig.client()
        .trigger_with("job", of(1, 0, 0.0))
        .await
        .unwrap();
    rig.until(22.0).await;
    assert_eq!((runs_of(&rig, 0).len(), runs_of(&rig, 1).len()), (1, 1));
    rig.until(150.0).await;
    assert_eq!(runs_of(&rig, 0).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn tenants_that_wait_for_their_rates_hold_no_place_of_a_shared_limit() {
    let rig = Rig::new();
    let with = |job: Job| {
        job.limit(Limit::runs(2))
            .rate_limit(RateLimit::starts(1).per(secs(1000.0)).by("/tenant"))
    };
    let old = rig.task_node("old", 8, with).await;
    add(
        &rig,
        (0..2).flat_map(|number| (0..20).map(move |tenant| of(tenant, number, 0.0))),
    )
    .await;
    rig.until(5.0).await;
    old.scheduler.shutdown().await.unwrap();
    let _new = rig.task_node("new", 8, with).await;
    rig.until(15.0).await;
    add(&rig, [of(99, 0, 0.0)]).await;
    rig.until(17.0).await;
    assert_eq!((rig.seen().len(), runs_of(&rig, 99).len()), (21, 1));
}

#[tokio::test(start_paused = true)]
async fn nodes_that_group_tasks_differently_leave_none_waiting() {
    for by in [None, Some("/number")] {
        for others in 0..6 {
            let rig = Rig::new();
            (0..others).for_each(|_| drop(rig.server.connect()));
            let _old = rig
                .task_node("old", 8, |job| {
                    job.limit(by.into_iter().fold(Limit::runs(1), Limit::by))
                })
                .await;
            let _new = rig
                .task_node("new", 8, |job| job.limit(Limit::runs(1).by("/tenant")))
                .await;
            rig.until(2.0).await;
            add(&rig, (0..20).map(|tenant| of(tenant, 100 + tenant, 0.0))).await;
            rig.until(10.0).await;
            assert_eq!(rig.seen().len(), 20);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_place_that_could_not_be_given_back_in_a_short_outage_is_free_soon_after() {
    let rig = Rig::new();
    let (store, link) = rig.server.connect();
    let policy = Job::new("work", Schedule::on_demand()).limit(Limit::runs(1));
    let _node = rig
        .builder(store, "a")
        .lease(secs(60.0))
        .task_policy(policy)
        .start()
        .await
        .unwrap();
    add(&rig, [of(0, 0, 2.0), of(0, 1, 0.0)]).await;
    rig.until(1.5).await;
    link.set(Fault::Refuse);
    rig.until(4.0).await;
    link.set(Fault::None);
    rig.until(10.0).await;
    assert_eq!(rig.seen().len(), 2);
}
