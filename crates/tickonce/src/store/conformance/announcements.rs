//! Announcements, on the stores that have them.

use std::time::Duration;

use jiff::Timestamp;
use tickonce_testkit::Proxy;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Site, jobs};
use crate::Store;
use crate::store::{Announcement, Flags, Head};

const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Listener {
    heard: mpsc::UnboundedReceiver<Announcement>,
    _task: JoinSet<()>,
}

impl Listener {
    /// Returns once it listens.
    pub(super) async fn start(store: Store) -> Self {
        let ((tell, heard), mut task) = (mpsc::unbounded_channel(), JoinSet::new());
        task.spawn(async move { store.jobs().listen(&|one| drop(tell.send(one))).await });
        let mut listener = Self { heard, _task: task };
        assert_eq!(listener.next().await, Announcement::Poll);
        listener
    }

    pub(super) async fn next(&mut self) -> Announcement {
        let next = timeout(PATIENCE, self.heard.recv()).await;
        next.expect("nothing was heard").expect("it gave up")
    }

    pub(super) async fn assert_hears(&mut self, speaker: &Store) {
        announce(speaker, &[job("a")]).await;
        assert_eq!(self.next().await, job("a"));
    }
}

fn job(name: &str) -> Announcement {
    let head = Head {
        version: i64::MIN + 1,
        wake: (name != "a").then_some(Timestamp::from_microsecond(-7).unwrap()),
        route: i64::MAX,
        flags: Flags::Paused | Flags::Standby,
    };
    Announcement::Job(name.into(), head)
}

async fn announce(store: &Store, announcements: &[Announcement]) {
    store.jobs().announce(announcements).await.unwrap();
}

pub(super) async fn all_of_a_namespace_hear_and_no_others(site: &Site) {
    let (speaker, elsewhere) = (site.connect().await, site.elsewhere().await);
    let mut stranger = Listener::start(elsewhere.clone()).await;
    let mut own = Listener::start(speaker.clone()).await;
    let mut other = Listener::start(site.connect().await).await;
    let few = [job("日报 'x' \\ \"$1\""), job("a")];
    let many = Vec::from_iter((0..500).map(|number| job(&number.to_string())));
    let poll = [Announcement::Poll];
    for (sent, heard) in [(&few[..], &few[..]), (&many, &poll), (&poll, &poll)] {
        announce(&speaker, sent).await;
        for announcement in heard {
            assert_eq!(own.next().await, *announcement);
            assert_eq!(other.next().await, *announcement);
        }
    }
    stranger.assert_hears(&elsewhere).await;
}

/// `through` leads through `proxy` to the same store as `site`.
pub(super) async fn a_listener_polls_after_each_gap(site: &Site, through: &Site, proxy: &Proxy) {
    let speaker = site.connect().await;
    let mut listener = Listener::start(through.connect().await).await;
    // The second leaves the connection open, and silent for ever.
    for fault in [Proxy::cut, Proxy::forget] {
        fault(proxy);
        proxy.heal();
        assert_eq!(listener.next().await, Announcement::Poll);
        listener.assert_hears(&speaker).await;
    }
}

pub(super) async fn nothing_is_heard_and_nothing_fails(site: &Site) {
    let store = site.connect().await;
    let listen = store.jobs().listen(&|heard| panic!("{heard:?}"));
    timeout(PATIENCE, listen).await.unwrap();
    announce(&store, &[job("a")]).await;
    jobs::a_write_applies_only_to_the_version_it_expects(site).await;
}

#[cfg(feature = "postgres")]
mod postgres {
    use sqlx::postgres::PgConnectOptions;
    use sqlx::{ConnectOptions, Connection, Executor, PgConnection};
    use tickonce_testkit::{PgBouncer, Postgres, eventually};

    use super::*;
    use crate::Locks;

    fn site(url: String) -> Site {
        Site::new(url, ())
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs PostgreSQL; run scripts/test"]
    async fn a_namespace_hears_its_own_through_gaps() {
        let server = Postgres::start_plain(&[("fsync", "off")]);
        let (direct, proxy) = (site(server.url()), Proxy::start(server.port()));
        all_of_a_namespace_hear_and_no_others(&direct).await;
        a_listener_polls_after_each_gap(&direct, &site(server.url_via(&proxy)), &proxy).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs PostgreSQL; run scripts/test"]
    async fn a_listener_takes_a_self_signed_certificate_ignores_nonsense_and_leaves_no_session() {
        let mut server = Postgres::start_plain(&[("fsync", "off")]);
        server.openssl("req -new -x509 -nodes -subj /CN=db -keyout server.key -out server.crt");
        server.restart_with_own_certificate();
        let store = site(server.url()).connect().await;
        let mut listener = Listener::start(store.clone()).await;
        let listening = "FROM pg_stat_activity WHERE query LIKE 'LISTEN%'";
        let process = server.sql(&format!("SELECT pid {listening}"));
        server.sql(&format!(
            "SELECT pg_notify(split_part(query, '\"', 2), '[[') {listening}"
        ));
        listener.assert_hears(&store).await;
        drop(listener);
        let left = format!("SELECT count(*) FROM pg_stat_activity WHERE pid = {process}");
        eventually("its end", async || (server.sql(&left) == "0").then_some(())).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs PgBouncer; run scripts/test"]
    async fn behind_a_pooler_changes_are_announced_and_nothing_listens() {
        let server = Postgres::start_plain(&[("fsync", "off")]);
        let pooler = PgBouncer::start_with(&server, &[("auth_type", "plain")]);
        let mut listener = Listener::start(site(server.url()).connect().await).await;
        nothing_is_heard_and_nothing_fails(&site(pooler.url())).await;
        assert_eq!(listener.next().await, job("a"));
        let left = "SELECT 1 FROM pg_listening_channels()
                    UNION ALL SELECT 1 FROM pg_settings
                    WHERE source = 'session' AND name ~ 'timeout|seqscan|jit|commit'";
        // Each open transaction keeps one of the pooler's two sessions.
        let mut clients = Vec::new();
        for _ in 0..2 {
            let options: PgConnectOptions = pooler.url().parse().unwrap();
            let mut db = options.extra_float_digits(None).connect().await.unwrap();
            db.execute("BEGIN").await.unwrap();
            assert!(db.fetch_all(left).await.unwrap().is_empty());
            clients.push(db);
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs PostgreSQL; run scripts/test"]
    async fn a_listener_gives_its_place_to_a_call_that_finds_none() {
        let server = Postgres::start_plain(&[("fsync", "off")]);
        site(server.url()).connect().await;
        // One each to read, to write and to renew.
        server.sql(
            "CREATE ROLE app LOGIN PASSWORD 'p' CONNECTION LIMIT 3;
             GRANT ALL ON ALL TABLES IN SCHEMA public TO app",
        );
        let url = format!("postgres://app:p@127.0.0.1:{}/postgres", server.port());
        let store = site(url).connect().await;
        Listener::start(store.clone())
            .await
            .assert_hears(&store)
            .await;
        let _listener = Listener::start(store.clone()).await;
        let lease = Locks::new(store).lock("a").try_acquire().await;
        assert!(lease.unwrap().is_some());
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs PostgreSQL; run scripts/test"]
    async fn nothing_is_added_to_a_queue_that_a_stalled_listener_holds_up() {
        let server = Postgres::start_plain(&[("fsync", "off")]);
        let store = site(server.url()).connect().await;
        let mut listener = Listener::start(store.clone()).await;
        let mut stalled = PgConnection::connect(&server.url()).await.unwrap();
        stalled.execute("LISTEN other").await.unwrap();
        stalled.execute("BEGIN").await.unwrap();
        server.sql("SELECT count(pg_notify('none', repeat('x', 7000) || n)) FROM generate_series(1, 1500) n");
        announce(&store, &[job("dropped")]).await;
        stalled.execute("COMMIT").await.unwrap();
        let is_empty = || server.sql("SELECT pg_notification_queue_usage() < 0.001") == "t";
        eventually("the queue to empty", async || is_empty().then_some(())).await;
        listener.assert_hears(&store).await;
    }
}

#[cfg(feature = "redis")]
mod redis {
    use tickonce_testkit::{Redis, RedisCluster, RedisSentinel};

    use super::*;

    fn site(url: String) -> Site {
        Site::new(url, ())
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs Redis; run scripts/test"]
    async fn a_namespace_hears_its_own_through_gaps() {
        let server = Redis::start();
        let (direct, proxy) = (site(server.url()), Proxy::start(server.port()));
        let other_database = site(server.url() + "/1").connect().await;
        let mut stranger = Listener::start(other_database.clone()).await;
        all_of_a_namespace_hear_and_no_others(&direct).await;
        server.cli(&["publish", "tickonce:{default}:changes:1", "[["]);
        stranger.assert_hears(&other_database).await;
        a_listener_polls_after_each_gap(&direct, &site(server.url_via(&proxy)), &proxy).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs Redis; run scripts/test"]
    async fn a_cluster_passes_them_on() {
        let cluster = RedisCluster::start();
        all_of_a_namespace_hear_and_no_others(&site(cluster.url())).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs Redis; run scripts/test"]
    async fn a_listener_follows_a_failover() {
        let servers = RedisSentinel::start();
        let site = site(format!(
            "{}?sentinel_password={}",
            servers.url(),
            servers.password()
        ));
        let mut listener = Listener::start(site.connect().await).await;
        listener.assert_hears(&site.connect().await).await;
        let old = servers.primary();
        servers.fail_over();
        old.stop();
        assert_eq!(listener.next().await, Announcement::Poll);
        listener.assert_hears(&site.connect().await).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs Redis; run scripts/test"]
    async fn an_account_that_may_not_use_channels_only_polls() {
        let server = Redis::start();
        let allow = |rights: &str| {
            let rule =
                format!("acl setuser app reset on >p ~* +@all -@pubsub resetchannels {rights}");
            server.cli(&Vec::from_iter(rule.split_whitespace()));
            site(format!("redis://app:p@127.0.0.1:{}", server.port()))
        };
        for rights in ["", "+publish +subscribe"] {
            nothing_is_heard_and_nothing_fails(&allow(rights)).await;
        }
        // As in docs/stores/redis.md.
        all_of_a_namespace_hear_and_no_others(&allow("&tickonce:* +publish +subscribe")).await;
    }
}
