//! A store that goes back in time under live nodes.

use super::*;
use crate::store::faulty::Fault;
use crate::store::{Body, Kind, SESSIONS, Select, Write};
use crate::{NodeTroubleKind, Retry};

type Dump = Vec<(Arc<str>, Body)>;

impl Rig {
    async fn dump(&self) -> Dump {
        let jobs = self.server.jobs();
        let heads = jobs.heads(Kind::Job, "", 1000).await.unwrap();
        let all = Select::Page {
            after: "",
            limit: 1000,
        };
        let bodies = jobs.load(Kind::Job, all).await.unwrap().1;
        let body = |((name, head), stored): (_, crate::store::Stored)| {
            let (spec, state) = (Some(stored.spec), stored.state.into());
            (
                name,
                Body {
                    position: None,
                    head,
                    spec,
                    state,
                },
            )
        };
        heads.into_iter().zip(bodies).map(body).collect()
    }

    async fn erase(&self, kind: Kind) {
        let jobs = self.server.jobs();
        for (name, head) in jobs.heads(kind, "", 1000).await.unwrap() {
            let write = Write::plain(name, Some(head.version), None);
            assert_eq!(jobs.commit(kind, &[write]).await.unwrap(), [true]);
        }
    }

    async fn restore(&self, dump: Dump) {
        self.erase(Kind::Job).await;
        for (name, body) in dump {
            let write = [Write::plain(name, None, Some(body))];
            let applied = self.server.jobs().commit(Kind::Job, &write).await;
            assert_eq!(applied.unwrap(), [true]);
        }
    }

    async fn lose_sessions(&self) {
        self.erase(Kind::Node).await;
        for holder in self.server.locks().list(SESSIONS).await.unwrap().1 {
            self.server.locks().clear(&holder.name).await.unwrap();
        }
    }

    /// So that a few writes after a loss do not make up for those that are lost. It leaves the job resumed.
    async fn write_often(&self, job: &str) {
        for _ in 0..5 {
            self.client().pause(job).await.unwrap();
            self.client().resume(job).await.unwrap();
        }
    }

    async fn nodes_that_tell(&self) -> Vec<String> {
        let troubles = self.client().node_troubles().await.unwrap().into_iter();
        let losses = troubles.filter(|trouble| trouble.kind() == NodeTroubleKind::LostWrites);
        losses.map(|trouble| trouble.node().into()).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn what_ran_in_the_lost_stretch_does_not_run_again_and_the_loss_is_told() {
    let rig = Rig::new();
    let jobs = [
        every("daily", 86_400.0).start(rig.start + secs(4.0)),
        on_request("mail"),
        on_request("child").after(["daily"]),
    ];
    let (_node, client) = (rig.node("0", &jobs).await, rig.client());
    client.put(one_shot("task", 5.0)).await.unwrap();
    client.pause("mail").await.unwrap();
    client.trigger("mail").await.unwrap();
    let dump = rig.dump().await;
    rig.until(20.0).await;
    assert_eq!((rig.seen().len(), rig.nodes_that_tell().await), (4, vec![]));

    rig.restore(dump).await;
    rig.until(60.0).await;
    assert_eq!(rig.seen().len(), 4, "{:?}", rig.seen());
    for job in ["daily", "mail", "child", "task"] {
        assert_eq!(rig.states(job).await, [RunState::Succeeded], "{job}");
        assert_eq!(rig.status(job).await.pending(), 0, "{job}");
    }
    assert_eq!(rig.nodes_that_tell().await, ["0"]);
    assert!(client.dismiss_node("0").await.unwrap());
    assert!(rig.nodes_that_tell().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_run_goes_on_and_a_waiting_retry_and_a_pause_come_back() {
    let rig = Rig::new();
    let retry = Retry::attempts(2).backoff(secs(20.0));
    let jobs = [
        one_shot("long", 2.0).payload(15),
        one_shot("failing", 2.0).payload(-0.1).retry(retry),
        every("paused", 1.0),
    ];
    let _node = rig.node("0", &jobs).await;
    rig.until(1.5).await;
    let dump = rig.dump().await;
    rig.until(3.5).await;
    rig.client().pause("paused").await.unwrap();
    rig.until(5.0).await;
    rig.restore(dump).await;
    rig.until(40.0).await;

    assert_eq!(rig.dues("long"), [2]);
    assert_eq!(rig.states("long").await, [RunState::Succeeded]);
    assert_eq!(rig.states("failing").await, [RunState::Failed; 2]);
    assert_eq!(rig.dues("paused"), [0, 1, 2, 3]);
    assert!(rig.status("paused").await.is_paused());
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_comes_after_the_loss_is_kept() {
    let rig = Rig::new();
    let _node = rig.node("0", &[every("job", 2.0)]).await;
    rig.until(1.0).await;
    let dump = rig.dump().await;
    rig.until(7.2).await;
    rig.restore(dump).await;
    rig.client().pause("job").await.unwrap();
    rig.until(20.0).await;
    assert_eq!(rig.dues("job"), [0, 2, 4, 6]);
    assert_eq!(rig.nodes_that_tell().await, ["0"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_restarted_since_the_dump_is_not_said_to_have_died() {
    let rig = Rig::new();
    let before = rig.node("0", &[]).await;
    let (jobs, all) = (
        rig.server.jobs(),
        Select::Page {
            after: "",
            limit: 1,
        },
    );
    let manifest = jobs.load(Kind::Node, all).await.unwrap().1.remove(0);
    rig.until(5.0).await;
    before.scheduler.shutdown().await.unwrap();
    let _after = rig.node("0", &[]).await;
    rig.until(10.2).await;
    rig.lose_sessions().await;
    let body = Body::plain(1, Some(crate::job::ALWAYS), manifest.spec, manifest.state);
    let write = [Write::plain(manifest.name, None, Some(body))];
    assert_eq!(jobs.commit(Kind::Node, &write).await.unwrap(), [true]);
    rig.until(40.0).await;
    let troubles = rig.client().node_troubles().await.unwrap();
    let kinds = Vec::from_iter(troubles.iter().map(|trouble| trouble.kind()));
    assert_eq!(kinds, [NodeTroubleKind::LostWrites]);
    assert_eq!(jobs.heads(Kind::Node, "", 9).await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_trigger_that_comes_after_the_loss_is_kept() {
    let rig = Rig::new();
    let _node = rig.node("0", &[one_shot("job", 2.0)]).await;
    let dump = rig.dump().await;
    rig.until(5.2).await;
    rig.restore(dump).await;
    rig.client().trigger("job").await.unwrap();
    rig.until(20.0).await;
    assert_eq!(rig.dues("job"), [2, 5]);
}

#[tokio::test(start_paused = true)]
async fn nodes_whose_sessions_are_lost_too_do_not_repeat_each_others_runs() {
    for seed in 0..10 {
        let rig = Rig::seeded(seed);
        let jobs = Vec::from_iter((0..12).map(|n| one_shot(&format!("job {n}"), 3.0)));
        let _nodes = rig.nodes::<3>(&jobs).await;
        let dump = rig.dump().await;
        rig.until(10.0).await;
        rig.restore(dump).await;
        rig.lose_sessions().await;
        rig.until(40.0).await;
        assert_eq!(rig.seen().len(), 12, "seed {seed}");
        assert!(!rig.nodes_that_tell().await.is_empty(), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn on_a_store_that_comes_back_empty_declared_jobs_keep_their_rhythm() {
    let rig = Rig::new();
    let _node = rig
        .node("0", &[every("slow", 30.0), one_shot("once", 1.0)])
        .await;
    rig.until(10.0).await;
    rig.erase(Kind::Job).await;
    rig.lose_sessions().await;
    rig.until(35.0).await;
    assert_eq!((rig.dues("slow"), rig.dues("once")), (vec![0, 30], vec![1]));
    assert_eq!(rig.nodes_that_tell().await, ["0"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_declares_nothing_tells_of_an_emptied_store() {
    let rig = Rig::new();
    let _node = rig.node("0", &[]).await;
    rig.until(10.2).await;
    rig.lose_sessions().await;
    rig.until(20.0).await;
    assert_eq!(rig.nodes_that_tell().await, ["0"]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_outcome_comes_back_though_another_write_has_taken_its_place() {
    let rig = Rig::new();
    let job = one_shot("job", 2.0).payload(2);
    let _node = rig.node("0", &[job]).await;
    rig.until(3.0).await;
    let dump = rig.dump().await;
    rig.until(4.2).await;
    rig.restore(dump).await;
    rig.client().trigger("job").await.unwrap();
    rig.until(60.0).await;
    assert_eq!(rig.dues("job"), [2, 4]);
    assert_eq!(rig.states("job").await, [RunState::Succeeded; 2]);
    assert_eq!(rig.nodes_that_tell().await, ["0"]);
}

#[tokio::test(start_paused = true)]
async fn a_firing_that_a_client_queues_after_the_loss_runs_once() {
    let rig = Rig::new();
    let node = rig.node("0", &[one_shot("job", 5.0)]).await;
    let dump = rig.dump().await;
    rig.write_often("job").await;
    rig.until(4.8).await;
    node.link.set(Fault::Refuse);
    rig.until(6.2).await;
    rig.restore(dump).await;
    rig.client().trigger("job").await.unwrap();
    node.link.set(Fault::None);
    rig.until(20.0).await;
    assert_eq!(rig.dues("job"), [5, 6]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_another_node_starts_after_the_loss_does_not_take_the_schedule_back() {
    let (rig, jobs) = (Rig::new(), [one_shot("job", 2.0)]);
    let (node, client) = (rig.node("0", &jobs).await, rig.client());
    client.pause("job").await.unwrap();
    let dump = rig.dump().await;
    rig.write_often("job").await;
    rig.until(4.2).await;
    node.link.set(Fault::Refuse);
    rig.restore(dump).await;
    let _other = rig.node("1", &jobs).await;
    client.trigger("job").await.unwrap();
    rig.until(7.0).await;
    node.link.set(Fault::None);
    rig.until(20.0).await;
    assert_eq!(rig.dues("job"), [2, 4]);
    assert_eq!(rig.nodes_that_tell().await, ["0"]);
}

#[tokio::test(start_paused = true)]
async fn a_triggered_run_that_is_known_to_have_succeeded_is_not_retried() {
    let rig = Rig::new();
    let retry = Retry::attempts(2).backoff(secs(30.0)).lost(true);
    let jobs = [on_request("job").payload(2).retry(retry)];
    let node = rig.node("0", &jobs).await;
    rig.client().trigger("job").await.unwrap();
    rig.until(1.5).await;
    let dump = rig.dump().await;
    rig.write_often("job").await;
    rig.until(4.0).await;
    node.link.set(Fault::Refuse);
    rig.restore(dump).await;
    let _other = rig.node("1", &jobs).await;
    rig.until(14.0).await;
    assert_eq!(rig.status("job").await.pending(), 1);
    node.link.set(Fault::None);
    rig.until(90.0).await;
    assert_eq!(rig.dues("job"), [0]);
}

#[tokio::test(start_paused = true)]
async fn shards_of_a_waiting_firing_that_another_node_has_begun_all_run() {
    let (rig, jobs) = (Rig::new(), [one_shot("job", 1.0).shards(3).payload(3)]);
    let one_worker = |name: &str, jobs: &[Job]| {
        let (store, link) = rig.server.connect();
        let builder = rig.builder(store, name).workers(1);
        let builder = jobs
            .iter()
            .cloned()
            .fold(builder, SchedulerBuilder::declare);
        async { (builder.start().await.unwrap(), link) }
    };
    let ((_node, link), client) = (one_worker("0", &jobs).await, rig.client());
    // The pause meets the firing before the node does, and so holds it unsplit.
    link.set(Fault::Refuse);
    rig.until(1.2).await;
    client.pause("job").await.unwrap();
    let dump = rig.dump().await;
    rig.write_often("job").await;
    client.pause("job").await.unwrap();
    link.set(Fault::None);
    rig.until(7.2).await;
    link.set(Fault::Refuse);
    rig.restore(dump).await;
    client.resume("job").await.unwrap();
    let _other = one_worker("1", &jobs).await;
    rig.until(9.8).await;
    link.set(Fault::None);
    rig.until(12.0).await;
    client.resume("job").await.unwrap();
    rig.until(40.0).await;
    assert_eq!(rig.dues("job"), [1; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_removed_job_does_not_come_back() {
    let rig = Rig::new();
    let (_node, client) = (rig.node("0", &[]).await, rig.client());
    client.put(every("task", 1.0)).await.unwrap();
    rig.until(1.7).await;
    let dump = rig.dump().await;
    rig.until(3.7).await;
    client.remove("task").await.unwrap();
    rig.until(6.0).await;
    rig.restore(dump).await;
    rig.until(12.0).await;
    assert_eq!(rig.dues("task"), [0, 1, 2, 3]);
    assert!(client.job("task").await.unwrap().is_none());
    assert_eq!(rig.nodes_that_tell().await, ["0"]);
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_empties_the_store_first_repeats_nothing() {
    let rig = Rig::new();
    let _node = rig.node("0", &[]).await;
    let task = one_shot("task", 2.0).payload(3);
    rig.client().put(task).await.unwrap();
    let dump = rig.dump().await;
    rig.until(3.0).await;
    rig.erase(Kind::Job).await;
    rig.until(6.0).await;
    assert_eq!(rig.nodes_that_tell().await, ["0"]);
    rig.restore(dump).await;
    rig.until(20.0).await;
    assert_eq!(rig.dues("task"), [2]);
    assert_eq!(rig.states("task").await, [RunState::Interrupted]);
}

#[tokio::test(start_paused = true)]
async fn a_run_does_not_start_again_when_its_record_goes_and_comes_back() {
    let rig = Rig::new();
    let node = rig.node("0", &[one_shot("job", 2.0).payload(2)]).await;
    rig.until(3.0).await;
    let dump = rig.dump().await;
    node.link.set(Fault::RefuseJobCommits);
    rig.erase(Kind::Job).await;
    rig.until(7.0).await;
    rig.restore(dump).await;
    node.link.set(Fault::None);
    rig.until(20.0).await;
    assert_eq!(rig.dues("job"), [2]);
}

#[tokio::test(start_paused = true)]
async fn an_added_one_shot_whose_record_is_lost_does_not_start_again() {
    let rig = Rig::new();
    let node = rig.node("0", &[]).await;
    let starts = Arc::new(Mutex::new(0));
    let (job, count) = (
        Job::new("job", Schedule::once_after(secs(1.0))),
        starts.clone(),
    );
    let added = node.scheduler.add(job, move |_| {
        *count.lock().unwrap() += 1;
        async {
            tokio::time::sleep(secs(0.3)).await;
            Ok(())
        }
    });
    let handle = added.await.unwrap();
    rig.until(1.2).await;
    rig.erase(Kind::Job).await;
    handle.outcome().await.unwrap();
    rig.until(20.0).await;
    assert_eq!(*starts.lock().unwrap(), 1);
    assert_eq!(rig.nodes_that_tell().await, ["0"]);
}

#[tokio::test(start_paused = true)]
async fn a_job_does_not_run_again_when_its_rename_is_lost() {
    let rig = Rig::new();
    let old = rig.node("0", &[one_shot("old", 10.0)]).await;
    let dump = rig.dump().await;
    old.scheduler.shutdown().await.unwrap();
    let renamed = one_shot("new", 10.0).renamed_from("old");
    let _new = rig.node("1", &[renamed]).await;
    rig.until(12.0).await;
    rig.restore(dump).await;
    rig.lose_sessions().await;
    rig.until(40.0).await;
    assert_eq!(rig.dues("new"), [10]);
    assert_eq!(rig.status("new").await.stands_by_for(), None);
}
