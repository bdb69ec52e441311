use std::sync::Arc;

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use jiff::Timestamp;

use super::Site;
use crate::store::{Among, Body, Flags, Head, Kind, PRUNED_JOBS, Page, Row, Select, Stored, Write};
use crate::{RunId, Store};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

pub(super) fn put(name: &str, expected: Option<i64>, version: i64) -> Write {
    let head = Head {
        version,
        wake: None,
        route: i64::MIN + 1,
        flags: Default::default(),
    };
    Write {
        name: name.into(),
        expected,
        body: Some(Body {
            position: None,
            head,
            spec: expected
                .is_none()
                .then(|| format!("{{\"of\":{name:?}}}").into()),
            state: version.to_string().into(),
        }),
        history: Vec::new(),
    }
}

fn delete(name: &str, expected: i64) -> Write {
    Write {
        body: None,
        ..put(name, Some(expected), 0)
    }
}

pub(super) fn with_run(
    mut write: Write,
    sequence: i64,
    finished: Option<i64>,
    output: Option<&[u8]>,
) -> Write {
    write.history.push(Row {
        former_job: None,
        marks: Default::default(),
        id: RunId::new(&write.name, sequence),
        finished: finished.map(at),
        body: format!("{}@{sequence}:{finished:?}", write.name).into(),
        output: output.map(Arc::from),
    });
    write
}

pub(super) async fn commit(store: &Store, writes: &[Write]) -> Vec<bool> {
    store.jobs().commit(Kind::Job, writes).await.unwrap()
}

async fn get(store: &Store, name: &str) -> Option<Stored> {
    let names = [name.into()];
    let load = store.jobs().load(Kind::Job, Select::Names(&names));
    load.await.unwrap().1.pop()
}

async fn history(store: &Store, job: Option<&str>, before: RunId, limit: usize) -> Vec<String> {
    let among = job.map_or(Among::All, |job| Among::Job(RunId::job_key(job)));
    let page = store.jobs().history(Page {
        among,
        before,
        limit,
    });
    (page.await.unwrap().iter().map(|run| run.1.to_string())).collect()
}

async fn all_history(store: &Store) -> Vec<String> {
    history(store, None, RunId::new("", i64::MAX), 10_000).await
}

pub(super) async fn a_write_applies_only_to_the_version_it_expects(site: &Site) {
    let store = site.connect().await;
    assert_eq!(commit(&store, &[put("a", Some(1), 2)]).await, [false]);
    assert_eq!(commit(&store, &[put("a", None, i64::MAX)]).await, [true]);
    assert_eq!(commit(&store, &[put("a", None, 3)]).await, [false]);
    assert_eq!(
        commit(&store, &[put("a", Some(i64::MAX - 1), 3)]).await,
        [false]
    );
    assert_eq!(
        commit(&store, &[put("a", Some(i64::MAX), -4)]).await,
        [true]
    );
    let stored = get(&store, "a").await.unwrap();
    assert_eq!((stored.version, &*stored.state), (-4, "-4"));
    assert_eq!(&*stored.spec, r#"{"of":"a"}"#, "an omitted spec is kept");

    let mut edit = put("a", Some(-4), 5);
    edit.body.as_mut().unwrap().spec = Some("new".into());
    assert_eq!(commit(&store, &[edit]).await, [true]);
    assert_eq!(&*get(&store, "a").await.unwrap().spec, "new");
    assert_eq!(commit(&store, &[delete("a", -4)]).await, [false]);
    assert_eq!(commit(&store, &[delete("a", 5)]).await, [true]);
    assert_eq!(get(&store, "a").await, None);
}

pub(super) async fn each_write_of_a_batch_stands_alone(site: &Site) {
    let store = site.connect().await;
    commit(
        &store,
        &["b", "c", "d", "e", "f"].map(|name| put(name, None, 1)),
    )
    .await;
    let batch = [
        put("z", None, 1),
        put("b", None, 2),
        put("c", Some(1), 2),
        put("d", Some(9), 2),
        delete("e", 1),
        delete("f", 9),
    ];
    let batch: Vec<_> = (1..)
        .zip(batch)
        .map(|(n, write)| with_run(write, n, None, None))
        .collect();
    assert_eq!(
        commit(&store, &batch).await,
        [true, false, true, false, true, false]
    );
    assert_eq!(
        all_history(&store).await,
        ["e@5:None", "c@3:None", "z@1:None"]
    );
    assert_eq!(commit(&store, &batch).await, [false; 6], "sent twice");
}

pub(super) async fn a_poll_shows_what_wakes_in_time_earliest_first(site: &Site) {
    let store = site.connect().await;
    let waking = |name, wake: Option<i64>| {
        let mut write = put(name, None, 7);
        let head = &mut write.body.as_mut().unwrap().head;
        head.wake = wake.map(at);
        head.flags = Flags::from_bits_retain(if name == "c" { 63 } else { 0 });
        write
    };
    let writes = [
        ("a", Some(30)),
        ("b", None),
        ("c", Some(10)),
        ("d", Some(20)),
    ];
    let writes = writes.map(|(name, wake)| waking(name, wake));
    commit(&store, &writes).await;
    let node = [waking("node", Some(1))];
    for kind in [Kind::Node, Kind::Subscriber] {
        assert_eq!(store.jobs().commit(kind, &node).await.unwrap(), [true]);
    }

    let head = |at: usize| {
        (
            writes[at].name.clone(),
            writes[at].body.as_ref().unwrap().head,
        )
    };
    let heads = async |after, limit| store.jobs().heads(Kind::Job, after, limit).await.unwrap();
    assert_eq!(heads("", 9).await, [0, 1, 2, 3].map(head));
    assert_eq!(heads("a", 2).await, [1, 2].map(head));
    let poll = async |until, limit| store.jobs().poll(Kind::Job, until, limit).await.unwrap();
    assert_eq!(poll(at(20), 10).await.1, [head(2), head(3)]);
    assert_eq!(poll(Timestamp::MAX, 1).await.1, [head(2)]);
    let (now, none) = poll(at(9), 10).await;
    assert_eq!(none, []);
    assert!(now.duration_until(Timestamp::now()).as_secs().abs() < 60);
}

pub(super) async fn names_are_exact_and_listed_in_byte_order(site: &Site) {
    let store = site.connect().await;
    let long = "长".repeat(66);
    let mut names = [
        "a",
        "A",
        "a ",
        "é",
        "e",
        "报表/日",
        "'; --",
        "\\\"",
        "%_",
        "$1 ?",
        "NULL",
        "1",
        "{a,b}",
        &long,
    ];
    assert_eq!(
        commit(&store, &names.map(|name| put(name, None, 1))).await,
        [true; 14]
    );
    names.sort();
    let mut listed: Vec<Arc<str>> = Vec::new();
    for _ in 0..5 {
        let after = listed.last().cloned().unwrap_or_default();
        let page = store.jobs().load(
            Kind::Job,
            Select::Page {
                after: &after,
                limit: 4,
            },
        );
        listed.extend(page.await.unwrap().1.into_iter().map(|stored| stored.name));
    }
    assert_eq!(listed, names.map(Arc::from));
    for name in names {
        let spec = get(&store, name).await.unwrap().spec;
        assert_eq!(*spec, format!("{{\"of\":{name:?}}}"));
    }
}

pub(super) async fn history_is_paged_and_keeps_output(site: &Site) {
    let store = site.connect().await;
    let bytes: Vec<u8> = (0..=255).cycle().take(70_000).collect();
    let a = with_run(
        with_run(put("a", None, 1), 1, None, Some(&bytes)),
        3,
        None,
        None,
    );
    commit(&store, &[a, with_run(put("b", None, 1), 2, None, None)]).await;
    commit(&store, &[with_run(put("a", Some(1), 2), 1, Some(5), None)]).await;

    assert_eq!(
        all_history(&store).await,
        ["a@3:None", "b@2:None", "a@1:Some(5)"]
    );
    assert_eq!(
        history(&store, None, RunId::new("a", 3), 1).await,
        ["b@2:None"]
    );
    assert_eq!(
        history(&store, Some("a"), RunId::new("a", 3), 9).await,
        ["a@1:Some(5)"]
    );
    assert_eq!(
        history(&store, Some("a"), RunId::new("a", 4), 1).await,
        ["a@3:None"]
    );

    let output = async |job, sequence| {
        store
            .jobs()
            .output(RunId::new(job, sequence))
            .await
            .unwrap()
    };
    assert_eq!(output("a", 1).await, Some(bytes));
    assert_eq!(output("a", 3).await, Some(Vec::new()));
    assert_eq!(output("b", 1).await, None);
}

pub(super) async fn pruning_takes_only_old_finished_runs(site: &Site) {
    let store = site.connect().await;
    let runs = [
        (1, None),
        (2, Some(5)),
        (3, Some(50)),
        (4, Some(6)),
        (5, Some(7)),
    ];
    let write = (runs.iter()).fold(put("a", None, 1), |w, run| with_run(w, run.0, run.1, None));
    commit(&store, &[write]).await;
    for expected in [2, 1, 0] {
        assert_eq!(store.jobs().prune(at(10), 2).await.unwrap(), expected);
    }
    assert_eq!(all_history(&store).await, ["a@3:Some(50)", "a@1:None"]);
}

pub(super) async fn pruning_by_job_takes_only_those_jobs_old_finished_runs(site: &Site) {
    let store = site.connect().await;
    let job = |name, runs: &[(i64, Option<i64>)]| {
        let add = |write, run: &(_, _)| with_run(write, run.0, run.1, Some(b"output"));
        runs.iter().fold(put(name, None, 1), add)
    };
    // The runs that stay come first, and are more than a batch.
    let a = [
        (1, None),
        (2, Some(50)),
        (3, Some(10)),
        (4, Some(6)),
        (5, Some(7)),
    ];
    let late = at(10).as_microsecond();
    let b = [(6, Some(5)), (late, Some(5))];
    commit(
        &store,
        &[job("a", &a), job("b", &b), job("other", &[(7, Some(5))])],
    )
    .await;

    let keys = ["a", "absent", "b"].map(RunId::job_key);
    let prune = async || store.jobs().prune_jobs(&keys, at(10), 2).await.unwrap();
    assert_eq!([prune().await, prune().await, prune().await], [2, 1, 0]);
    commit(&store, &[with_run(put("b", Some(1), 2), 8, Some(9), None)]).await;
    assert_eq!(prune().await, 1);

    let left = [
        "b@10000000:Some(5)",
        "other@7:Some(5)",
        "a@3:Some(10)",
        "a@2:Some(50)",
        "a@1:None",
    ];
    assert_eq!(all_history(&store).await, left);
    assert_eq!(store.jobs().output(RunId::new("a", 4)).await.unwrap(), None);
    // Each way of pruning leaves nothing behind for the other to find.
    assert_eq!(store.jobs().prune(at(99), 9).await.unwrap(), 4);
    assert_eq!(store.jobs().prune_jobs(&keys, at(99), 9).await.unwrap(), 0);
}

pub(super) async fn pruning_by_job_takes_full_batches(site: &Site) {
    let store = site.connect().await;
    let names = Vec::from_iter((0..PRUNED_JOBS).map(|n| format!("job{n}")));
    let job = |name: &String| {
        let sequences = (1..=3).map(|second| at(1_900_000_000 + second).as_microsecond());
        sequences.fold(put(name, None, 1), |write, n| {
            with_run(write, n, Some(5), None)
        })
    };
    commit(&store, &Vec::from_iter(names.iter().map(job))).await;
    let keys = Vec::from_iter(names.iter().map(|name| RunId::job_key(name)));
    for expected in [1000, 500, 0] {
        let pruned = store.jobs().prune_jobs(&keys, at(2_000_000_000), 1000);
        assert_eq!(pruned.await.unwrap(), expected);
    }
}

pub(super) async fn contending_nodes_lose_no_update(site: &Site) {
    let stores = join_all((0..4).map(|_| site.connect())).await;
    let contend = |(node, store): (usize, &Store)| {
        let store = store.clone();
        tokio::spawn(async move {
            let mut names: Vec<Arc<str>> = (0..8).map(|n| format!("job{n}").into()).collect();
            let mut wins = 0;
            for _ in 0..25 {
                // Batches in different orders are what makes a database deadlock.
                names.rotate_left(node);
                names.reverse();
                let load = store.jobs().load(Kind::Job, Select::Names(&names));
                let stored = load.await.unwrap().1;
                let bump = |name: &Arc<str>| {
                    let old = stored.iter().find(|s| s.name == *name).map(|s| s.version);
                    let new = old.unwrap_or(0) + 1;
                    with_run(put(name, old, new), new * 10 + node as i64, None, None)
                };
                let batch: Vec<_> = names.iter().map(bump).collect();
                wins += commit(&store, &batch)
                    .await
                    .iter()
                    .filter(|won| **won)
                    .count();
            }
            wins
        })
    };
    let wins = join_all(stores.iter().enumerate().map(contend)).await;
    let wins: usize = wins.into_iter().map(Result::unwrap).sum();
    let all = stores[0].jobs().load(
        Kind::Job,
        Select::Page {
            after: "",
            limit: 99,
        },
    );
    let versions: i64 = all
        .await
        .unwrap()
        .1
        .iter()
        .map(|stored| stored.version)
        .sum();
    assert!(wins >= 8);
    assert_eq!(
        (versions as usize, all_history(&stores[0]).await.len()),
        (wins, wins)
    );
}

pub(super) async fn namespaces_keep_records_apart(site: &Site) {
    let (here, there) = (site.connect().await, site.elsewhere().await);
    let mut write = with_run(put("a", None, 1), 1, Some(1), None);
    write.body.as_mut().unwrap().head.wake = Some(at(1));
    commit(&here, &[write]).await;
    assert_eq!(get(&there, "a").await, None);
    assert_eq!(there.jobs().poll(Kind::Job, at(9), 9).await.unwrap().1, []);
    assert_eq!(there.jobs().output(RunId::new("a", 1)).await.unwrap(), None);
    assert_eq!(there.jobs().prune(at(9), 9).await.unwrap(), 0);
    let keys = [RunId::job_key("a")];
    assert_eq!(there.jobs().prune_jobs(&keys, at(9), 9).await.unwrap(), 0);
    assert_eq!(all_history(&there).await, [""; 0]);
    assert_eq!(commit(&there, &[delete("a", 1)]).await, [false]);
    assert_eq!(commit(&there, &[put("a", None, 2)]).await, [true]);
    assert_eq!(get(&here, "a").await.unwrap().version, 1);
}

pub(super) async fn one_jobs_runs_are_read_forwards_and_can_be_closed_by_its_heir(site: &Site) {
    let store = site.connect().await;
    let runs = |name| {
        (1..=4).fold(put(name, None, 1), |write, n| {
            with_run(write, n, None, None)
        })
    };
    commit(&store, &["a", "b", "c"].map(runs)).await;
    let after = async |sequence, limit| {
        let runs = store.jobs().runs_after(RunId::new("b", sequence), limit);
        Vec::from_iter(
            runs.await
                .unwrap()
                .into_iter()
                .map(|(at, body)| format!("{at} {body}")),
        )
    };
    assert_eq!(after(1, 2).await, ["2 b@2:None", "3 b@3:None"]);
    assert_eq!(after(3, 9).await, ["4 b@4:None"]);
    assert!(after(4, 9).await.is_empty());

    let mut heir = with_run(put("heir", None, 1), 4, Some(9), None);
    (heir.history[0].id, heir.history[0].former_job) = (RunId::new("b", 4), Some("b".into()));
    assert_eq!(commit(&store, &[heir]).await, [true]);
    let page = Page {
        among: Among::Job(RunId::job_key("b")),
        before: RunId::new("b", 5),
        limit: 1,
    };
    let closed = store.jobs().history(page).await.unwrap();
    assert_eq!(closed, [("b".into(), "heir@4:Some(9)".into())]);
}

pub(super) async fn a_snapshot_shows_one_moment_whatever_is_written_while_it_is_read(site: &Site) {
    let store = site.connect().await;
    let names = ["\u{1}task", "a", "a\u{1}", "a b", "b", "c", "d", "é"];
    commit(&store, &names.map(|name| put(name, None, 1))).await;
    let all = Select::Page {
        after: "",
        limit: 99,
    };
    for (version, next) in [(1, 2), (3, 4)] {
        let (_, before) = store.jobs().load(Kind::Job, all).await.unwrap();
        let mut snapshot = store.jobs().snapshot(2).await.unwrap();
        let mut found = snapshot.pages.try_next().await.unwrap().unwrap();
        let new = ["b1", "b2", "b3", "z"].map(|name| put(&format!("{name}-{version}"), None, 1));
        commit(&store, &new).await;
        for name in names {
            commit(&store, &[put(name, Some(version), next)]).await;
            commit(&store, &[delete(name, next)]).await;
        }
        while let Some(page) = snapshot.pages.try_next().await.unwrap() {
            assert!(page.len() <= 2);
            found.extend(page);
        }
        found.sort_by(|a, b| a.name.cmp(&b.name));
        assert_eq!(found, before);
        drop(snapshot);
        commit(&store, &names.map(|name| put(name, None, next + 1))).await;
    }
}
