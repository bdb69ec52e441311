//! ShedLock's table, against the statements that its JDBC provider sends.

use std::time::Duration;

use jiff::Timestamp;

use super::super::locks::{LONG, acquire, claim, names, release, renew};
use super::{Db, Site};
use crate::job::Layout;
use crate::store::Ask;
use crate::{ErrorKind, Store};

/// Makes ShedLock's table as its manual has it, with `time` as the type of its times.
pub(super) fn table(name: &str, time: &str) -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS {name} (name VARCHAR(64) NOT NULL, lock_until {time} NOT NULL,
         locked_at {time} NOT NULL, locked_by VARCHAR(255) NOT NULL, PRIMARY KEY (name))"
    )
}

pub(super) fn site(url: String) -> Site {
    Site {
        layout: Layout::ShedLock,
        ..Site::new(url, ())
    }
}

/// The message with which an acquire is refused for its settings.
async fn refusal(store: &Store, name: &str) -> String {
    let claim = claim(name, "a", LONG);
    let error = store.locks().acquire(&claim, Ask::default()).await;
    let error = error.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    error.to_string()
}

/// A JVM whose time is this many hours ahead of UTC.
pub(super) struct Java<'a>(pub(super) &'a Db, pub(super) i32);

impl Java<'_> {
    fn now(&self) -> String {
        format!("({} + INTERVAL '{}' HOUR)", self.0.now, self.1)
    }

    pub(super) fn create(&self, time: &str) {
        self.0.sql(&table("shedlock", time));
    }

    pub(super) fn insert(&self, name: &str) {
        let now = self.now();
        self.0.sql(&format!(
            "INSERT INTO shedlock (name, lock_until, locked_at, locked_by)
             VALUES ('{name}', {now} + INTERVAL '10' MINUTE, {now}, 'jvm')"
        ));
    }

    /// Its acquire of a row that exists.
    pub(super) fn takes(&self, name: &str) -> bool {
        let now = self.now();
        let holder = self.0.sql(&format!(
            "UPDATE shedlock
             SET lock_until = {now} + INTERVAL '10' MINUTE, locked_at = {now}, locked_by = 'jvm'
             WHERE name = '{name}' AND lock_until <= {now};
             SELECT locked_by FROM shedlock WHERE name = '{name}'"
        ));
        assert_ne!(holder, "", "the row is gone");
        holder == "jvm"
    }

    /// As before 7.0, which does not ask whose lock it is.
    pub(super) fn release(&self, name: &str) {
        let now = self.now();
        (self.0).sql(&format!(
            "UPDATE shedlock SET lock_until = {now} WHERE name = '{name}'"
        ));
    }

    pub(super) async fn excludes_and_is_excluded(&self, store: &Store) {
        self.insert("x");
        assert_eq!(acquire(store, "x", "a", LONG).await, None);
        let (now, holders) = store.locks().list("x").await.unwrap();
        assert_eq!((&*holders[0].owner, holders[0].token), ("jvm", None));
        let left = holders[0].expires.unwrap().duration_since(now).as_secs();
        assert!((480..=600).contains(&left), "{left}");
        assert!(now.duration_until(Timestamp::now()).as_secs().abs() < 60);

        self.release("x");
        acquire(store, "x", "a", LONG).await.unwrap();
        assert!(!self.takes("x"));
        assert_eq!(renew(store, &[("x", "a")]).await, [true]);
        assert!(!self.takes("x"));
        release(store, "x", "a", 0).await;
        assert!(self.takes("x"));
        assert_eq!(store.locks().list("x").await.unwrap().1[0].token, None);

        assert!(store.locks().clear("x").await.unwrap());
        acquire(store, "x", "b", LONG).await.unwrap();
        release(store, "x", "b", LONG).await;
        assert!(!self.takes("x"), "at_least");
        assert_eq!(&*store.locks().list("x").await.unwrap().1[0].owner, "");
    }
}

pub(super) async fn each_side_is_refused_by_the_other(db: &Db) {
    let java = Java(db, 0);
    java.create("TIMESTAMP(3)");
    let store = db.shedlock("").connect().await;
    java.excludes_and_is_excluded(&store).await;
}

pub(super) async fn a_late_write_ends_our_lease(db: &Db) {
    let (java, store) = (Java(db, 0), db.shedlock("").connect().await);
    acquire(&store, "x", "a", LONG).await.unwrap();
    java.release("x");
    assert_eq!(renew(&store, &[("x", "a")]).await, [false]);
    assert!(java.takes("x"));
    assert_eq!(renew(&store, &[("x", "a")]).await, [false]);
    release(&store, "x", "a", 0).await;
    assert_eq!(names(&store, "").await, ["x"]);
}

pub(super) async fn wall_time_of_a_zone_is_read_and_written(db: &Db) {
    Java(db, 0).create("TIMESTAMP(3)");
    for (zone, hours) in [("Asia/Shanghai", 8), ("America/Bogota", -5)] {
        let site = db.shedlock(&format!("shedlock_time={zone}"));
        let store = site.connect().await;
        Java(db, hours).excludes_and_is_excluded(&store).await;
        db.sql("DELETE FROM shedlock");
    }
}

pub(super) async fn the_time_must_be_given_and_the_rows_suggest_it(db: &Db) {
    Java(db, 0).create("TIMESTAMP(3)");
    Java(db, 8).insert("x");
    let locks = site(db.url.clone()).locks().await;
    let error = locks.lock("y").try_acquire().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    assert!(error.to_string().contains("add shedlock_time"), "{error}");
    let error = locks.list("").await.unwrap_err().to_string();
    assert!(error.contains("UTC+08, such as Asia/Shanghai"), "{error}");
    locks.force_release("x").await.unwrap_err();
    assert_eq!(db.sql("SELECT name, locked_by FROM shedlock"), "x|jvm");
}

pub(super) async fn a_row_from_the_future_is_an_error_until_it_is_released(db: &Db) {
    let site = db.shedlock("");
    let (store, locks) = (site.connect().await, site.locks().await);
    Java(db, 0).insert("near");
    // No zone is that far ahead: somebody has parked this lock.
    Java(db, 1000).insert("parked");
    for name in ["near", "parked"] {
        assert_eq!(acquire(&store, name, "a", LONG).await, None);
    }

    Java(db, 8).insert("far");
    for name in ["far", "near", "free"] {
        let error = refusal(&store, name).await;
        for part in ["\"far\"", "in the future", "shedlock_time=UTC", "Shanghai"] {
            assert!(error.contains(part), "{error}");
        }
    }
    locks.list("").await.unwrap_err();
    assert_eq!(db.sql("SELECT count(*) FROM tickonce_locks"), "0");

    assert!(locks.force_release("far").await.unwrap());
    acquire(&store, "far", "a", LONG).await.unwrap();

    // A node of our own that has another setting.
    let east = db.shedlock("shedlock_time=Asia/Tokyo&shedlock_table=shedlock");
    db.sql("DELETE FROM shedlock");
    let _lease = east.locks().await.lock("ours").acquire().await.unwrap();
    let error = refusal(&site.connect().await, "free").await;
    assert!(error.contains("\"ours\""), "{error}");
}

pub(super) async fn a_writer_that_is_behind_is_an_error_in_every_process(db: &Db) {
    let site = db.shedlock(if db.url.starts_with("mysql") {
        "shedlock_session_zone=server"
    } else {
        ""
    });
    let (running, locks) = (site.connect().await, site.locks().await);
    // Our own rows are newer than Java's, and must not hide them.
    let _lease = locks.lock("ours").acquire().await.unwrap();
    assert_eq!(names(&running, "").await, ["ours"]);
    Java(db, -5).insert("x");
    for store in [running, site.connect().await] {
        let error = refusal(&store, "x").await;
        assert!(error.contains("\"x\" was already in the past"), "{error}");
        assert!(error.contains("UTC-05"), "{error}");
    }
    let holder = "SELECT locked_by FROM shedlock WHERE name = 'x'";
    assert_eq!(db.sql(holder), "jvm");

    assert!(locks.force_release("x").await.unwrap());
    locks.list("").await.unwrap();
    db.sql("DELETE FROM shedlock WHERE name <> 'x'");
    let right = db.shedlock("shedlock_time=America/Bogota").connect().await;
    assert_eq!(acquire(&right, "x", "a", LONG).await, None);
}

#[cfg(feature = "mysql")]
pub(super) async fn a_session_zone_that_no_row_confirms_must_be_given(db: &Db) {
    let connect = async |parameters| db.shedlock(parameters).connect().await;
    let unstated = connect("").await;
    // The server's zone is -05:00, in which this live lock looks five hours old.
    db.sql(
        "SET time_zone = '+00:00'; INSERT INTO shedlock
         VALUES ('x', UTC_TIMESTAMP(3) + INTERVAL 10 MINUTE, UTC_TIMESTAMP(3), 'jvm')",
    );
    let error = refusal(&unstated, "x").await;
    assert!(error.contains("set shedlock_session_zone"), "{error}");
    let javas = connect("shedlock_session_zone=+00:00").await;
    assert_eq!(acquire(&javas, "x", "a", LONG).await, None);
    let ahead = refusal(&connect("shedlock_session_zone=+08:00").await, "x").await;
    assert!(ahead.contains("in the future") && ahead.contains("shedlock_session_zone"));

    // The same row could be an old one from a session with the server's zone.
    let stated = connect("shedlock_session_zone=server").await;
    assert!(names(&stated, "").await.is_empty());
    // One fresh row settles it, for later processes too.
    Java(db, 0).insert("fresh");
    assert_eq!(names(&unstated, "").await, ["fresh"]);
    db.sql("DELETE FROM shedlock WHERE name = 'fresh'");
    acquire(&connect("").await, "x", "a", LONG).await.unwrap();
}

pub(super) async fn a_missing_table_is_not_made_and_the_others_are_listed(db: &Db) {
    // First in the list, which on MySQL has the tables of other tests too.
    let schema = super::fresh_name().replace('_', "0");
    db.sql(&format!("CREATE SCHEMA {schema}"));
    db.sql(&table(&format!("{schema}.shedlock"), "TIMESTAMP(3)"));
    let locks = site(format!("{}?shedlock_time=utc", db.url)).locks().await;
    // The first of these fails if the acquire has made the table.
    for next in ["CREATE TABLE shedlock (id integer)", "DROP TABLE shedlock"] {
        let error = locks.lock("x").try_acquire().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Incompatible, "{error}");
        let text = error.to_string();
        assert!(text.contains("set shedlock_table"), "{text}");
        assert!(text.contains(&format!("{schema}.shedlock")), "{text}");
        db.sql(next);
    }
}

#[cfg(feature = "postgres")]
pub(super) async fn one_of_several_tables_is_not_chosen_blindly(db: &Db) {
    db.sql("CREATE SCHEMA app");
    db.sql(&table("app.shedlock", "TIMESTAMP"));
    let named = db.shedlock("shedlock_table=shedlock").locks().await;
    let _lease = named.lock("ours").acquire().await.unwrap();
    let store = db.shedlock("").connect().await;
    let error = refusal(&store, "x").await;
    assert!(error.contains("app.shedlock, public.shedlock"), "{error}");
    Java(db, 0).insert("y");
    acquire(&store, "x", "a", LONG).await.unwrap();
    // It stays Java's table when we have taken Java's last row, for later processes too.
    for name in ["z", "zz"] {
        db.sql("UPDATE shedlock SET locked_by = 'released:'");
        let later = db.shedlock("").connect().await;
        acquire(&later, name, "a", LONG).await.unwrap();
    }
}

pub(super) async fn the_table_is_never_altered(db: &Db) {
    let schema = super::fresh_name();
    db.sql(&format!("CREATE SCHEMA {schema}"));
    db.sql(&table(&format!("{schema}.theirs"), "TIMESTAMP(3)"));
    if db.url.starts_with("mysql") {
        db.sql(&format!(
            "ALTER TABLE {schema}.theirs CONVERT TO CHARACTER SET utf8mb4"
        ));
    }
    let columns = || {
        db.sql(&format!(
            "SELECT column_name FROM information_schema.columns
             WHERE table_schema = '{schema}' AND table_name = 'theirs' ORDER BY ordinal_position"
        ))
    };
    let site = db.shedlock(&format!("shedlock_table={schema}.theirs"));
    let locks = site.locks().await;

    let longest = "长".repeat(64);
    let error = locks.lock("x".repeat(65)).try_acquire().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    for name in [&*longest, "'; --", "\\\"$1"] {
        let lease = locks.lock(name).try_acquire().await.unwrap().unwrap();
        assert_eq!(locks.list("").await.unwrap()[0].name(), name);
        lease.release().await.unwrap();
    }
    let store = site.connect().await;
    store.locks().forget(Timestamp::MAX, 9).await.unwrap();
    assert_eq!(columns(), "name\nlock_until\nlocked_at\nlocked_by");
    assert_eq!(
        db.sql(&format!("SELECT count(*) FROM {schema}.theirs")),
        "3"
    );
}

pub(super) async fn a_table_of_whole_seconds_holds_a_lock_no_shorter_than_asked(db: &Db) {
    Java(db, 0).create("TIMESTAMP(0)");
    let store = db.shedlock("").connect().await;
    // Ends in each tenth of a second, whichever way the server would round it.
    for ttl in (LONG..).step_by(100).take(10) {
        let (owner, before) = (ttl.to_string(), store.locks().list("").await.unwrap().0);
        acquire(&store, "x", &owner, ttl).await.unwrap();
        let expires = store.locks().list("").await.unwrap().1[0].expires;
        assert!(expires >= Some(before + Duration::from_millis(ttl)));
        release(&store, "x", &owner, 0).await;
    }
}

pub(super) async fn tokens_grow_across_namespaces_when_the_clock_is_behind(db: &Db) {
    let site = db.shedlock("");
    let (here, there) = (site.connect().await, site.elsewhere().await);
    acquire(&here, "x", "a", LONG).await.unwrap();
    assert_eq!(acquire(&there, "x", "b", LONG).await, None);
    release(&here, "x", "a", 0).await;
    db.sql("UPDATE tickonce_locks SET token = 9000000000000000");
    let token = acquire(&there, "x", "b", LONG).await;
    assert_eq!(token, Some(9_000_000_000_000_001));
}
