//! What stops work without ending a run shows as a trouble, within about two leases.

use jiff::SignedDuration;

use super::{LEASE, Rig, every, one_shot, secs};
use crate::store::faulty::Fault;
use crate::store::{Ask, Claim, Kind, SESSIONS, Select, Write};
use crate::{Client, Job, NodeTroubleKind, Schedule, TroubleKind};

async fn hang(rig: &Rig, job: &str) {
    rig.client()
        .edit(job, |job| Ok(job.payload(1e6)))
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_run_that_takes_far_longer_than_usual_is_hung_and_one_that_is_always_slow_is_not() {
    let rig = Rig::new();
    let delay = Job::new("delay", Schedule::delay(secs(4.0)));
    let jobs = [
        every("rate", 5.0).payload(1.0),
        delay.payload(1.0),
        every("slow", 1.0).payload(40.0),
    ];
    let _node = rig.node("0", &jobs).await;
    rig.until(8.0).await;
    hang(&rig, "rate").await;
    hang(&rig, "delay").await;
    for second in 9..200 {
        rig.until(second as f64 + 0.5).await;
        for (job, is_hung) in [
            ("rate", second >= 23),
            ("delay", second >= 23),
            ("slow", false),
        ] {
            let troubles = rig.troubles(job).await;
            assert_eq!(
                troubles.contains(&TroubleKind::Hung),
                is_hung,
                "{job} at {second}"
            );
            assert!(!troubles.contains(&TroubleKind::Late), "{job} at {second}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_run_is_hung_after_an_hour_unless_the_job_has_a_timeout() {
    let (store, job) = (crate::Store::memory(), |name| {
        one_shot(name, 0.0).payload(1e6)
    });
    let builder = Rig::new().builder(store.clone(), "0").declare(job("first"));
    let _node = builder
        .declare(job("limited").timeout(secs(9000.0)))
        .start()
        .await
        .unwrap();
    let client = Client::new(store);
    let troubles = async |name| client.job(name).await.unwrap().unwrap().troubles().len();
    tokio::time::sleep(secs(3599.0)).await;
    assert_eq!(troubles("first").await, 0);
    tokio::time::sleep(secs(2.0)).await;
    assert_eq!((troubles("first").await, troubles("limited").await), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_waits_for_a_worker_is_late_and_says_why() {
    let rig = Rig::new();
    let builder = rig.builder(rig.server.connect().0, "0").workers(1);
    let builder = builder
        .declare(one_shot("hog", 0.0).payload(30.0))
        .declare(one_shot("job", 1.0));
    let _node = builder.start().await.unwrap();
    rig.until(12.0).await;
    assert_eq!(rig.troubles("job").await, []);
    rig.until(14.0).await;
    assert_eq!(rig.troubles("job").await, [TroubleKind::Late]);
    assert!(
        rig.status("job").await.troubles()[0]
            .cause()
            .contains("all workers of node \"0\"")
    );
    rig.until(31.0).await;
    assert_eq!(rig.troubles("job").await, []);
}

async fn open_node_troubles(client: &Client) -> Vec<(String, NodeTroubleKind)> {
    let troubles = client.node_troubles().await.unwrap();
    let open = troubles.iter().filter(|trouble| trouble.ended().is_none());
    open.map(|trouble| (trouble.node().into(), trouble.kind()))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn an_idle_node_that_dies_is_a_trouble_until_one_of_its_name_is_back() {
    let rig = Rig::new();
    let (nodes, client) = (rig.nodes::<4>(&[]).await, rig.client());
    let _namesake = rig.node("0", &[]).await;
    rig.until(5.0).await;
    nodes[..2]
        .iter()
        .for_each(|node| node.link.set(Fault::Stall));
    nodes[2].scheduler.shutdown().await.unwrap();
    rig.until(5.0 + 2.0 * LEASE.as_secs_f64()).await;
    let mut dead = open_node_troubles(&client).await;
    dead.sort();
    assert_eq!(
        dead,
        ["0", "1"].map(|name| (name.into(), NodeTroubleKind::Died))
    );

    assert!(client.dismiss_node("1").await.unwrap());
    let back = rig.node("0", &[]).await;
    rig.until(20.0).await;
    back.scheduler.shutdown().await.unwrap();
    assert_eq!(open_node_troubles(&client).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_dead_node_that_is_back_only_to_leave_is_no_trouble() {
    let rig = Rig::new();
    let (nodes, client) = (rig.nodes::<2>(&[]).await, rig.client());
    rig.until(5.0).await;
    nodes[0].link.set(Fault::Stall);
    rig.until(5.0 + 2.0 * LEASE.as_secs_f64()).await;
    assert_eq!(open_node_troubles(&client).await.len(), 1);
    let (store, link) = rig.server.connect();
    link.set(Fault::RefuseDocumentCommits);
    let back = rig.builder(store, "0").start().await.unwrap();
    tokio::time::sleep(secs(0.001)).await;
    link.set(Fault::None);
    back.shutdown().await.unwrap();
    assert_eq!(open_node_troubles(&client).await, []);
}

#[tokio::test(start_paused = true)]
async fn commits_that_fail_while_reads_work_are_a_trouble_here_and_elsewhere() {
    let rig = Rig::new();
    let node = rig.node("0", &[every("job", 1.0)]).await;
    let own = Client::new(node.scheduler.store().clone());
    rig.until(1.5).await;
    node.link.set(Fault::RefuseJobCommits);
    rig.until(15.0).await;
    assert!(
        own.local_troubles()[0]
            .cause()
            .contains("the table is full")
    );
    assert_eq!(
        open_node_troubles(&rig.client()).await,
        [("0".into(), NodeTroubleKind::CannotWrite)]
    );
    assert_eq!(rig.troubles("job").await, [TroubleKind::Late]);
    #[cfg(feature = "metrics")]
    assert!(own.metrics().await.contains("tickonce_store_up 0"));
    node.link.set(Fault::None);
    rig.until(18.0).await;
    assert_eq!(
        (
            own.local_troubles(),
            open_node_troubles(&rig.client()).await
        ),
        (vec![], vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn a_session_that_the_store_revives_is_neither_a_node_nor_a_death() {
    let rig = Rig::new();
    let (nodes, client) = (rig.nodes::<2>(&[]).await, rig.client());
    let (_, sessions) = rig.server.locks().list(SESSIONS).await.unwrap();
    let all = Select::Page {
        after: "",
        limit: 9,
    };
    let (_, manifests) = rig.server.jobs().load(Kind::Node, all).await.unwrap();
    nodes.iter().for_each(|node| node.link.set(Fault::Stall));
    rig.until(10.0).await;
    nodes.iter().for_each(|node| node.link.set(Fault::None));
    rig.until(15.0).await;

    // What the store had held up takes effect now.
    for session in sessions {
        let claim = Claim {
            name: session.name,
            owner: session.owner,
            ttl: LEASE,
        };
        rig.server
            .locks()
            .acquire(&claim, Ask::default())
            .await
            .unwrap();
    }
    for old in manifests {
        let body = crate::store::Body::plain(old.version, Some(rig.start), old.spec, old.state);
        let write = [Write::plain(old.name, None, Some(body))];
        assert_eq!(
            rig.server.jobs().commit(Kind::Node, &write).await.unwrap(),
            [true]
        );
    }
    for second in 15..40 {
        rig.until(second as f64).await;
        let listed = client.nodes().await.unwrap();
        assert!(
            listed.len() == 2 && !listed.iter().any(|node| node.is_overdue()),
            "{listed:?}"
        );
    }
    assert_eq!(client.node_troubles().await.unwrap(), []);
}

/// Steps the store's clock to each of these offsets in hours, five seconds apart.
async fn step_through(rig: &Rig, offsets: &[i64]) {
    for (before, offset) in [0].iter().chain(offsets).zip(offsets) {
        tokio::time::sleep(secs(5.0)).await;
        rig.server
            .step_clock(SignedDuration::from_hours(offset - before));
    }
}

#[tokio::test(start_paused = true)]
async fn after_two_jumps_ahead_cron_fires_at_its_next_true_time() {
    let rig = Rig::new();
    let cron = |name, text| Job::new(name, Schedule::cron(text).unwrap());
    let rate = every("rate", 60.0).start(rig.start);
    let _node = rig
        .node(
            "0",
            &[
                cron("minutely", "* * * * *"),
                cron("daily", "2 0 * * *"),
                rate,
            ],
        )
        .await;
    step_through(&rig, &[48, 120, 0]).await;
    rig.until(30.0).await;
    assert!(!rig.troubles("daily").await.contains(&TroubleKind::Clock));
    rig.until(125.0).await;
    assert!(rig.dues("minutely").ends_with(&[60, 120]) && rig.dues("daily").ends_with(&[120]));
    assert!(rig.dues("rate").ends_with(&[60, 120]));
    // Tomorrow's firing came during the first jump.
    assert_eq!(rig.troubles("daily").await, [TroubleKind::Clock]);
}

#[tokio::test(start_paused = true)]
async fn a_put_job_goes_on_after_a_step_back_that_no_node_saw() {
    let rig = Rig::new();
    let node = rig.node("0", &[]).await;
    rig.client().put(every("job", 10.0)).await.unwrap();
    rig.until(1.0).await;
    node.scheduler.shutdown().await.unwrap();
    rig.server.step_clock(SignedDuration::from_hours(-5));
    let _node = rig.node("1", &[]).await;
    rig.until(15.0).await;
    assert_eq!(rig.seen().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_node_with_no_free_worker_still_brings_cron_back_with_the_clock() {
    let rig = Rig::new();
    let cron = Job::new("cron", Schedule::cron("* * * * *").unwrap());
    let builder = rig.builder(rig.server.connect().0, "0").workers(1);
    let builder = builder
        .declare(cron.handler("work"))
        .declare(super::on_request("hog"));
    let _node = builder.start().await.unwrap();
    step_through(&rig, &[48]).await;
    rig.until(7.0).await;
    rig.client().trigger_with("hog", 30.0).await.unwrap();
    step_through(&rig, &[-48]).await;
    rig.until(65.0).await;
    assert_eq!(rig.dues("cron").last(), Some(&60));
}
