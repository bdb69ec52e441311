//! What a node costs the server in connections, when its calls are held up or given up.

use std::time::Duration;

use tickonce_testkit::{Proxy, eventually};
use tokio::task::JoinSet;

use super::super::jobs::put;
use super::super::locks::{LONG, acquire, claim, names, release, renew};
use super::faults::in_open_transaction;
use super::{Db, Site};
use crate::job::Layout;
use crate::store::Kind;
use crate::{Locks, Store};

/// The manual's numbers: the connections that make calls, and those with the ones that end others.
const WORKING: usize = 8;
const MOST: usize = 12;

/// The ids of a node's sessions at the server: all, and those that are held up.
fn sessions(db: &Db) -> (Vec<String>, Vec<String>) {
    let rows = db.sql(match db.url.starts_with("postgres") {
        true => {
            "SELECT pid, (wait_event_type = 'Lock')::int FROM pg_stat_activity
             WHERE datname = current_database() AND application_name = 'tickonce'"
        }
        false => {
            "SELECT id, command = 'Query' AND info LIKE '%tickonce_locks%'
             FROM information_schema.processlist WHERE db = DATABASE() AND user = 'tickonce'
             AND id <> COALESCE(IS_USED_LOCK(DATABASE()), 0)"
        }
    });
    let rows = || rows.lines().map(|row| row.split_once('|').unwrap());
    let held_up = rows().filter(|(_, is_held_up)| *is_held_up == "1");
    let id = |(id, _): (&str, &str)| id.to_owned();
    (rows().map(id).collect(), held_up.map(id).collect())
}

/// Makes `call` again and again, until the set is dropped.
fn keep_calling(calls: &mut JoinSet<()>, store: &Store, call: Call) {
    let store = store.clone();
    calls.spawn(async move {
        let claims = [claim("x", "a", LONG)];
        loop {
            match call {
                Call::Read => drop(store.locks().list("").await),
                Call::Write => drop(store.locks().renew(&claims).await),
                Call::Renew => drop(store.lock_side().renewals.renew(&claims).await),
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    });
}

#[derive(Clone, Copy)]
enum Call {
    Read,
    Write,
    Renew,
}

/// Three times, gives the calls up once `expected` new sessions are held up by them.
async fn give_up_thrice(db: &Db, store: &Store, kinds: &[Call], expected: usize) {
    let mut given_up = Vec::new();
    for _ in 0..3 {
        let mut calls = JoinSet::new();
        for call in kinds.repeat(5) {
            keep_calling(&mut calls, store, call);
        }
        given_up = eventually("the calls to be held up", async || {
            let (all, held_up) = sessions(db);
            assert!(
                held_up.len() <= expected && all.len() <= MOST,
                "{held_up:?} of {all:?}"
            );
            let are_new = held_up.iter().all(|id| !given_up.contains(id));
            (held_up.len() == expected && are_new).then_some(held_up)
        })
        .await;
        calls.shutdown().await;
    }
}

pub(super) async fn a_renewal_that_is_given_up_is_ended_before_the_next(db: &Db) {
    let store = db.site().connect().await;
    acquire(&store, "x", "a", LONG).await.unwrap();
    let hold_up =
        "SELECT 1 FROM tickonce_locks WHERE namespace = 'default' AND name = 'x' FOR UPDATE";
    let other = in_open_transaction(db, hold_up).await;
    give_up_thrice(db, &store, &[Call::Renew], 1).await;
    drop(other);
    let claims = [claim("x", "a", LONG)];
    let renewed = async || store.lock_side().renewals.renew(&claims).await.ok();
    assert_eq!(eventually("a renewal", renewed).await, [true]);
}

pub(super) async fn a_locked_table_costs_no_more_than_the_stated_connections(db: &Db) {
    let store = db.site().connect().await;
    acquire(&store, "x", "a", LONG).await.unwrap();
    let lock = match db.url.starts_with("postgres") {
        true => "LOCK TABLE tickonce_locks",
        // The named lock tells this session from the node's.
        false => "DO GET_LOCK(DATABASE(), 0); LOCK TABLES tickonce_locks WRITE",
    };
    let _other = in_open_transaction(db, lock).await;
    give_up_thrice(db, &store, &[Call::Read, Call::Write, Call::Renew], WORKING).await;
    // The last calls have no successors to end them.
    let ended = async || sessions(db).1.is_empty().then_some(());
    eventually("the server's own timeout", ended).await;
}

pub(super) async fn sessions_that_the_network_cut_off_are_ended(db: &Db) {
    let proxy = Proxy::start(db.port);
    let store = Store::connect(db.url_at(&[proxy.port()])).await.unwrap();
    acquire(&store, "x", "a", LONG).await.unwrap();
    let before = sessions(db).0;
    proxy.forget();
    let claims = [claim("x", "a", LONG)];
    let renewed = async || {
        let call = store.lock_side().renewals.renew(&claims);
        tokio::time::timeout(Duration::from_millis(250), call)
            .await
            .ok()?
            .ok()
    };
    assert_eq!(eventually("a renewal", renewed).await, [true]);
    let after = sessions(db).0;
    let gone = before.iter().filter(|id| !after.contains(id));
    assert_eq!(gone.count(), 1, "{before:?} became {after:?}");
}

/// `limit` sets how many connections the URL's account may have. ShedLock's table is there.
pub(super) async fn a_lock_is_granted_only_with_room_to_renew_it(url: &str, limit: impl Fn(usize)) {
    // MySQL counts only the sessions that began under a limit.
    limit(2);
    let site = Site::new(format!("{url}?shedlock_time=utc"), ());
    // Making the tables has opened a reader and a writer.
    let store = site.connect().await;
    for (layout, room) in [(Layout::Native, 3), (Layout::ShedLock, 4)] {
        let locks = Locks::new(store.clone()).layout(layout);
        let store = store.in_layout(layout).unwrap();
        let error = locks.lock("x").try_acquire().await.unwrap_err().to_string();
        assert!(
            error.contains("the connection that renews locks"),
            "{error}"
        );
        assert!(locks.list("").await.unwrap().is_empty());

        limit(room);
        let granted = async || {
            let claim = claim("y", "a", LONG);
            store.locks().acquire(&claim, Default::default()).await.ok()
        };
        eventually("a grant", granted).await;
        // The server is full again.
        assert_eq!(renew(&store, &[("y", "a")]).await, [true]);
        release(&store, "y", "a", 0).await;
        assert!(names(&store, "y").await.is_empty());
    }
}

/// `demand` makes commits wait for a replica that is not there, and `waiting` counts those that do.
pub(super) async fn writes_that_wait_for_a_replica_are_few_and_stay_unseen(
    store: &Store,
    demand: impl Fn(bool),
    waiting: impl Fn() -> usize,
) {
    let commit = async |name: &str| store.jobs().commit(Kind::Job, &[put(name, None, 1)]).await;
    let stored = async || store.jobs().heads(Kind::Job, "", 99).await.unwrap().len();
    demand(true);
    for count in 1..=4 {
        let name = count.to_string();
        let waits = eventually("a wait", async || (waiting() == count).then_some(()));
        tokio::select! {
            answer = commit(&name) => panic!("{answer:?}"),
            () = waits => {}
        }
    }
    let error = commit("5").await.unwrap_err().to_string();
    assert!(
        error.contains("waiting for a synchronous replica"),
        "{error}"
    );
    assert_eq!((waiting(), stored().await), (4, 0));

    demand(false);
    eventually("a commit", async || commit("5").await.ok()).await;
    eventually("all five", async || (stored().await == 5).then_some(())).await;
}
