//! Backups that are damaged, and restores that are refused or cut off.

use std::io::Cursor;

use super::*;
use crate::store::faulty::Fault;
use crate::{Documents, ErrorKind, Task};

async fn backup(client: &Client) -> Vec<u8> {
    let (mut backup, mut file) = (client.backup().await.unwrap(), Vec::new());
    while let Some(bytes) = backup.next().await.unwrap() {
        file.extend(bytes);
    }
    file
}

fn jobs() -> [Job; 3] {
    [
        every("weekly", 7.0 * 86_400.0),
        every("busy", 0.1),
        one_shot("running", 0.0).payload(999),
    ]
}

/// Of a cluster that is at work.
async fn filled() -> Vec<u8> {
    let rig = Rig::new();
    let (_node, client) = (rig.node("a", &jobs()).await, rig.client());
    rig.until(60.05).await;
    client
        .edit("busy", |job| Ok(job.timeout(secs(5.0))))
        .await
        .unwrap();
    client.pause("busy").await.unwrap();
    client
        .add_task(Task::new("work", ()).delay(secs(100.0)))
        .await
        .unwrap();
    Documents::new(client.store.clone(), "app")
        .put("key", &7, None)
        .await
        .unwrap();
    backup(&client).await
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_is_cut_off_admits_no_node_and_is_finished_by_running_it_again() {
    let (file, rig) = (filled().await, Rig::new());
    rig.server.step_clock(jiff::SignedDuration::from_secs(70));
    let (store, link) = rig.server.connect();
    let cut_off = Client::new(store)
        .restore(Cursor::new(&file), |_, _| link.set(Fault::Refuse))
        .await;
    assert!(cut_off.unwrap_err().to_string().contains("run it again"));
    assert!(
        rig.builder(rig.server.connect().0, "early")
            .start()
            .await
            .is_err()
    );

    let client = rig.client();
    let counts = client.restore(Cursor::new(&file), |_, _| {}).await.unwrap();
    assert_eq!((counts.jobs, counts.tasks), (3, 1));
    assert_eq!(rig.states("running").await, [RunState::Lost]);
    let _node = rig.node("b", &jobs()).await;
    tokio::time::sleep(secs(200.0)).await;
    assert_eq!(
        Vec::from_iter(rig.seen().into_iter().map(|run| run.job)),
        ["work"]
    );
    assert_eq!(
        (rig.states("weekly").await, rig.states("running").await),
        (vec![RunState::Succeeded], vec![RunState::Lost])
    );
    let busy = rig.status("busy").await;
    assert!(
        busy.is_paused()
            && busy.overrides() == ["timeout"]
            && rig.history("busy").await.len() > 600
    );
    let document = Documents::new(client.store.clone(), "app")
        .get::<u8>("key")
        .await
        .unwrap();
    assert_eq!(document.unwrap().into_value(), 7);
    assert_eq!(
        client
            .restore(Cursor::new(&file), |_, _| {})
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::Conflict
    );
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_cut_off_or_changed_anywhere_stores_nothing() {
    let file = filled().await;
    let (store, link) = Rig::new().server.connect();
    let client = Client::new(store);
    for at in (10..file.len())
        .step_by(file.len() / 20)
        .chain([0, file.len() - 1])
    {
        let mut changed = file.clone();
        changed[at] ^= 0x55;
        for bad in [&file[..at], &changed] {
            let refused = client
                .restore(Cursor::new(bad), |_, _| {})
                .await
                .unwrap_err();
            assert_eq!(refused.kind(), ErrorKind::Invalid, "{at}: {refused}");
        }
    }
    assert_eq!(link.calls("commit"), 0);
    assert_eq!(client.census().await.unwrap().jobs(), 0);
}

#[tokio::test(start_paused = true)]
async fn runs_that_nodes_took_from_a_backlog_during_the_backup_wait_in_it_again() {
    for limit in [None, Some(crate::Limit::runs(1).by("/tenant"))] {
        let (old, job) = (
            Rig::new(),
            limit.into_iter().fold(on_request("job"), Job::limit),
        );
        let (_node, client) = (
            old.node("a", std::slice::from_ref(&job)).await,
            old.client(),
        );
        for number in 0..200 {
            let payload =
                serde_json::json!({ "number": number, "tenant": number % 3, "seconds": 1 });
            client.trigger_with("job", payload).await.unwrap();
        }
        old.until(10.5).await;
        let numbers = |rig: &Rig| {
            Vec::from_iter(
                rig.seen()
                    .iter()
                    .map(|run| run.payload["number"].as_u64().unwrap()),
            )
        };
        let (mut backup, mut file) = (client.backup().await.unwrap(), Vec::new());
        while backup.counts().jobs == 0 {
            file.extend(backup.next().await.unwrap().unwrap());
        }
        let mut all = numbers(&old);
        old.until(40.5).await;
        while let Some(bytes) = backup.next().await.unwrap() {
            file.extend(bytes);
        }

        let new = Rig::new();
        new.server.step_clock(jiff::SignedDuration::from_secs(60));
        new.client()
            .restore(Cursor::new(file), |_, _| {})
            .await
            .unwrap();
        let _node = new.node("b", &[job]).await;
        new.until(300.0).await;
        all.extend(numbers(&new));
        all.sort();
        let count = all.len();
        all.dedup();
        // By group, those that ended in the last second before the reading cannot be told from later ones.
        assert!(
            all == Vec::from_iter(0..200) && count <= 203,
            "{count} {all:?}"
        );
        assert!(!new.troubles("job").await.contains(&TroubleKind::Missed));
    }
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn a_task_that_keeps_handing_on_is_in_every_backup() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}", folder.path().join("db").display());
    let client = Client::new(Store::connect(url).await.unwrap());
    let waiting = |key: String| Task::new("work", ()).key(key).delay(secs(9999.0));
    client
        .add_tasks((0..2000).map(|n| waiting(format!("m{n}"))))
        .await
        .unwrap();
    // From the far end of the names to the near one, and back, so that a reader of pages can miss both.
    let link = |n: u32| format!("{}{n}", ["a", "z"][n as usize % 2]);
    client.add_task(waiting(link(0))).await.unwrap();
    let hand_on = async {
        for n in 0.. {
            client.add_task(waiting(link(n + 1))).await.unwrap();
            client.discard_task("work", &link(n)).await.unwrap();
        }
    };
    let check = async {
        for _ in 0..20 {
            let tasks = Client::check_backup(&*backup(&client).await).unwrap().tasks;
            assert!((2001..=2002).contains(&tasks), "{tasks}");
        }
    };
    tokio::select! {
        () = hand_on => unreachable!(),
        () = check => {}
    }
}

#[test]
fn rows_that_wait_in_the_inbox_at_a_backups_moment_are_in_its_records() {
    use crate::client::tasks::Wishes;
    use crate::store::InboxRow;

    let client = Client::new(Store::memory());
    let row = |id, action: &str, key: &str| InboxRow {
        id,
        action: action.into(),
        handler: "work".into(),
        key: key.into(),
        ..InboxRow::default()
    };
    let apply = |rows: &[InboxRow], found| {
        Wishes::of(rows).apply_to(&client, (Timestamp::now(), found), None)
    };
    let added = apply(&[row(1, "add", "a"), row(2, "add", "b")], Vec::new());
    let left = apply(&[row(3, "discard", "a"), row(4, "add", "b")], added);
    let live = left.iter().filter(|task| !task.is_tombstone());
    let names = Vec::from_iter(live.map(|task| {
        crate::store::codec::record(task, None)
            .unwrap()
            .terms()
            .name
            .clone()
    }));
    assert_eq!(names, [crate::job::task::name("work", "b").unwrap()]);
}
