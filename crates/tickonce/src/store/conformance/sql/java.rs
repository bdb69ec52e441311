//! ShedLock's table, against the statements that its JDBC provider sends.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use tracing::instrument::WithSubscriber;

use super::super::locks::{LONG, acquire, names, release, renew};
use super::Db;
use crate::{ErrorKind, Store, locked};

/// A JVM whose time is this many hours ahead of UTC.
pub(super) struct Java<'a>(pub(super) &'a Db, pub(super) i32);

impl Java<'_> {
    fn now(&self) -> String {
        format!("({} + INTERVAL '{}' HOUR)", self.0.now, self.1)
    }

    pub(super) fn create(&self, time: &str) {
        self.0.sql(&format!(
            "CREATE TABLE shedlock (name VARCHAR(64) NOT NULL, lock_until {time} NOT NULL,
             locked_at {time} NOT NULL, locked_by VARCHAR(255) NOT NULL, PRIMARY KEY (name))"
        ));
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

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        locked(&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) async fn a_holder_in_another_zone_is_warned_of(db: &Db) {
    let store = db.shedlock("").connect().await;
    Java(db, 0).create("TIMESTAMP(3)");
    Java(db, 0).insert("near");
    Java(db, 8).insert("far");
    let (log, writer) = (Log::default(), tracing_subscriber::fmt());
    let copy = log.clone();
    let refused = async {
        for name in ["near", "far", "far"] {
            assert_eq!(acquire(&store, name, "a", LONG).await, None);
        }
    };
    (refused.with_subscriber(writer.with_writer(move || copy.clone()).finish())).await;
    let log = String::from_utf8(locked(&log.0).clone()).unwrap();
    assert_eq!(log.matches("set shedlock_time").count(), 1, "{log}");
    assert!(log.contains("\"far\""), "{log}");
}

pub(super) async fn the_table_is_made_at_first_use_and_never_altered(db: &Db) {
    let schema = super::fresh_name();
    db.sql(&format!("CREATE SCHEMA {schema}"));
    let columns = || {
        db.sql(&format!(
            "SELECT column_name FROM information_schema.columns
             WHERE table_schema = '{schema}' AND table_name = 'theirs' ORDER BY ordinal_position"
        ))
    };
    let site = db.shedlock(&format!("shedlock_table={schema}.theirs"));
    let locks = site.locks().await;
    assert_eq!(columns(), "");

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

    let missing = db.shedlock("").locks().await.list("").await.unwrap_err();
    assert!(missing.to_string().contains("missing"), "{missing}");
    // This fails if the listing has made the table.
    db.sql("CREATE TABLE shedlock (id integer)");
    let error = db.shedlock("").locks().await.list("").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Incompatible, "{error}");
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
