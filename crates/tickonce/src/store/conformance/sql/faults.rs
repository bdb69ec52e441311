//! Connections that fail, and calls that are large or meet each other.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use sqlx::{Connection, Executor};
use tickonce_testkit::{Proxy, eventually};
use tokio::time::timeout;

use super::super::locks::{LONG, acquire, claim, names};
use super::super::schema::refusal;
use super::{Db, Site};
use crate::store::{Ask, Body, Head, Holder, Kind, Row, Write};
use crate::{ErrorKind, RunId, Store};

pub(super) async fn a_wrong_password_or_parameter_is_refused_unquoted(db: &Db) {
    let dead = Proxy::start(db.port);
    dead.cut();
    for (url, kind) in [
        (
            db.url.replace(&db.password, "s3cret"),
            ErrorKind::Unavailable,
        ),
        (db.url_at(&[dead.port()]), ErrorKind::Unavailable),
        (db.url.replace(&db.password, "1?s3cret"), ErrorKind::Invalid),
        (format!("{}?s3cret=1", db.url), ErrorKind::Invalid),
        (format!("{}?shedlock_table=a;b", db.url), ErrorKind::Invalid),
    ] {
        let error = refusal(&url).await;
        let text = format!("{error} {error:?}");
        assert_eq!(error.kind(), kind, "{text}");
        for absent in [&*db.password, "s3cret", "no answer", "tables"] {
            assert!(!text.contains(absent), "{text}");
        }
    }
}

pub(super) async fn any_host_that_works_is_enough(db: &Db) {
    let [dead, silent, live] = [(); 3].map(|()| Proxy::start(db.port));
    dead.cut();
    silent.stall();
    let url = db.url_at(&[dead.port(), silent.port(), live.port()]);
    let store = Store::connect(url).await.unwrap();
    let token = acquire(&store, "x", "a", LONG).await.unwrap();
    live.cut();
    dead.heal();
    assert_eq!(acquire(&store, "x", "a", LONG).await, Some(token));
}

pub(super) async fn a_stalled_connection_does_not_poison_later_calls(db: &Db) {
    let [first, second] = [(); 2].map(|()| Proxy::start(db.port));
    let url = db.url_at(&[first.port(), second.port()]);
    let store = Store::connect(url).await.unwrap();
    acquire(&store, "x", "a", LONG).await.unwrap();
    let claims = [claim("x", "a", LONG)];
    let renew = async || {
        let call = store.lock_side().renewals.renew(&claims);
        timeout(Duration::from_millis(250), call).await.ok()
    };
    eventually("a renewal", renew).await.unwrap();
    first.stall();
    assert!(renew().await.is_none());
    assert_eq!(eventually("the other host", renew).await.unwrap(), [true]);
}

pub(super) async fn a_call_whose_reply_is_lost_leaves_no_row_locked(db: &Db) {
    let proxy = Proxy::start(db.port);
    for (site, name) in [(db.site(), "x"), (db.shedlock(""), "y")] {
        let direct = site.connect().await;
        let url = site.url.replace(&db.url, &db.url_at(&[proxy.port()]));
        let store = Site { url, ..site }.connect().await;
        acquire(&store, "warm", "a", 1).await;
        proxy.drop_replies();
        let claim = claim(name, "a", LONG);
        let taken = eventually("the grant", async || {
            (names(&direct, name).await == [name]).then_some(())
        });
        let mut call = store.locks().acquire(&claim, Ask::default());
        tokio::select! {
            answer = &mut call => panic!("{answer:?}"),
            () = taken => {}
        }
        // The node still waits for its reply, as a frozen one would.
        assert_eq!(acquire(&direct, name, "b", LONG).await, None);
        let token = direct.locks().list(name).await.unwrap().1[0].token;
        drop(call);
        proxy.heal();
        assert_eq!(acquire(&store, name, "a", LONG).await, token);
    }
}

pub(super) async fn opposite_batches_of_renewals_do_not_deadlock(db: &Db) {
    for site in [db.site(), db.shedlock("")] {
        let store = site.connect().await;
        let claims = Vec::from_iter((0..40).map(|n| claim(&n.to_string(), "a", LONG)));
        for claim in &claims {
            acquire(&store, &claim.name, "a", LONG).await.unwrap();
        }
        let reversed = Vec::from_iter(claims.iter().rev().cloned());
        let batches = [&claims, &reversed].repeat(20).into_iter();
        for renewed in join_all(batches.map(|batch| store.locks().renew(batch))).await {
            assert_eq!(renewed.unwrap(), [true; 40]);
        }
    }
}

/// Runs `sql` in a transaction that stays open until the result is dropped.
pub(super) async fn in_open_transaction(db: &Db, sql: &'static str) -> Box<dyn Send> {
    async fn run<C: Connection + 'static>(options: C::Options, sql: &'static str) -> Box<dyn Send>
    where
        for<'c> &'c mut C: Executor<'c>,
    {
        let mut other = C::connect_with(&options).await.unwrap();
        other.execute("BEGIN").await.unwrap();
        other.execute(sql).await.unwrap();
        Box::new(other)
    }
    match db.url.split(':').next() {
        #[cfg(feature = "postgres")]
        Some("postgres") => {
            let options: sqlx::postgres::PgConnectOptions = db.url.parse().unwrap();
            // PgBouncer refuses that setting.
            run::<sqlx::PgConnection>(options.extra_float_digits(None), sql).await
        }
        #[cfg(feature = "mysql")]
        Some("mysql") => run::<sqlx::MySqlConnection>(db.url.parse().unwrap(), sql).await,
        other => unreachable!("{other:?}"),
    }
}

pub(super) async fn a_row_that_another_transaction_holds_costs_no_other_lease(db: &Db) {
    let native = "SELECT 1 FROM tickonce_locks
                  WHERE namespace = 'default' AND name = 'lock/b' FOR UPDATE";
    let shedlock = "SELECT 1 FROM shedlock WHERE name = 'b' FOR UPDATE";
    // In turn, since two open transactions would take all of the pooler's connections.
    for (site, hold_up) in [(db.site(), native), (db.shedlock(""), shedlock)] {
        let locks = site.locks().await;
        let take = async |name: &str| {
            let lock = locks.lock(name).ttl(Duration::from_secs(10));
            lock.acquire().await.unwrap()
        };
        // In one batch, and with the held row's lease the last to run out.
        let (a, c, b) = (take("a").await, take("c").await, take("b").await);
        let _other = in_open_transaction(db, hold_up).await;
        b.lost().await;
        assert!(!a.is_lost() && !c.is_lost());
    }
}

pub(super) async fn a_large_batch_renews_only_its_own_rows_that_are_not_held_up(db: &Db) {
    let store = db.site().connect().await;
    let all = Vec::from_iter((0..300).map(|n| format!("{n:03}")));
    // The first is missing, the second another's, and the third held up.
    for (n, name) in all.iter().enumerate().skip(1) {
        let owner = if n == 1 { "b" } else { "a" };
        acquire(&store, name, owner, LONG).await.unwrap();
    }
    // A row that was locked earlier, by its holder or by a rival, is not held up.
    acquire(&store, "003", "a", LONG).await.unwrap();
    assert_eq!(acquire(&store, "004", "b", LONG).await, None);
    let hold_up =
        "SELECT 1 FROM tickonce_locks WHERE namespace = 'default' AND name = '002' FOR UPDATE";
    let _other = in_open_transaction(db, hold_up).await;
    let mut claims = Vec::from_iter(all.iter().map(|name| claim(name, "a", 3 * LONG)));
    // The second's owner is in the batch too, but not with that name.
    claims[0] = claim("000", "b", 3 * LONG);
    for last_ttl in [3, 5] {
        claims[299] = claim("299", "a", last_ttl * LONG);
        let renewed = store.lock_side().renewals.renew_at_once(&claims);
        let renewed = tokio::time::timeout(Duration::from_secs(30), renewed).await;
        let renewed = renewed.expect("no wait for the held row");
        let expected = Vec::from_iter((0..300).map(|n| n > 2));
        assert_eq!(renewed.unwrap(), Some(expected));

        let (now, holders) = store.locks().list("").await.unwrap();
        let left = |holder: &Holder| holder.expires.unwrap().duration_since(now).as_millis();
        let ttls = holders.iter().map(|at| (left(at) as u64).div_ceil(LONG));
        let expected = [&[1, 1], &[3; 296][..], &[last_ttl]].concat();
        assert_eq!(Vec::from_iter(ttls), expected);
    }
}

/// A thousand writes and 4 MiB, where a node ends a batch.
pub(super) async fn the_largest_batch_is_committed(db: &Db) {
    let store = db.site().connect().await;
    let output: Arc<[u8]> = (0..=255).cycle().take(4200).collect();
    let write = |n: i64| Write {
        name: n.to_string().into(),
        expected: (n % 9 == 0).then_some(1),
        body: Some(Body {
            position: None,
            head: Head {
                version: i64::MIN,
                wake: None,
                route: 0,
                flags: Default::default(),
            },
            spec: Some("{}".into()),
            state: "{}".into(),
        }),
        history: vec![Row {
            former_job: None,
            marks: Default::default(),
            id: RunId::new(&n.to_string(), 1),
            finished: None,
            body: "{}".into(),
            output: Some(output.clone()),
        }],
    };
    let writes = Vec::from_iter((0..1000).map(write));
    let applied = store.jobs().commit(Kind::Job, &writes).await.unwrap();
    assert_eq!(applied, Vec::from_iter((0..1000).map(|n| n % 9 != 0)));
    for (job, expected) in [("998", Some(output.to_vec())), ("999", None)] {
        let stored = store.jobs().output(RunId::new(job, 1)).await;
        assert_eq!(stored.unwrap(), expected);
    }
}

/// The database must have ShedLock's table. `restart` crashes the server and starts it again.
pub(super) async fn leases_outlive_a_crash(url: String, restart: impl FnOnce()) {
    let native = Site::new(url.clone(), ());
    let shedlock = super::java::site(format!("{url}?shedlock_time=utc"));
    let mut held = Vec::new();
    for site in [native, shedlock] {
        let store = site.connect().await;
        let token = acquire(&store, "x", "a", LONG).await.unwrap();
        let claims = [claim("x", "a", LONG)];
        store.lock_side().renewals.renew(&claims).await.unwrap();
        held.push((store, claims, token));
    }
    restart();
    for (store, claims, token) in held {
        let renew = async || store.lock_side().renewals.renew(&claims).await.ok();
        assert_eq!(eventually("a renewal", renew).await, [true]);
        assert_eq!(acquire(&store, "x", "b", LONG).await, None);
        assert_eq!(acquire(&store, "x", "a", LONG).await, Some(token));
    }
}
