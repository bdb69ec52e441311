//! Connecting: passwords, users, TLS, and servers of the wrong kind.

use std::sync::{Arc, Mutex};

use tickonce_testkit::{Proxy, ca_file, wrong_ca_file};
use tracing::instrument::WithSubscriber;

use super::super::{jobs, locks};
use super::*;

async fn works(url: String) {
    let store = site(url).connect().await;
    acquire(&store, "x", "a").await.unwrap().unwrap();
    assert!(renew(&store, "x", "a").await.unwrap());
    assert!(create_job(&store, "job").await.unwrap());
    assert_eq!(store.locks().list("").await.unwrap().1.len(), 1);
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_wrong_or_missing_password_fails_at_connect() {
    for (url, password) in [
        (SINGLE.url(), SINGLE.password()),
        (CLUSTER.url(), CLUSTER.password()),
        (sentinel_url(&SENTINEL), SENTINEL.password()),
    ] {
        let wrong = url.replacen(password, "s3cret", 1);
        assert_fails(Store::connect(wrong).await, "WRONGPASS");
        let missing = url.replacen(password, "", 1);
        assert_fails(Store::connect(missing).await, "NOAUTH");
    }
    assert_fails(Store::connect(SENTINEL.url()).await, "sentinel_password");
    let wrong = format!("{}?sentinel_password=s3cret", SENTINEL.url());
    assert_fails(Store::connect(wrong).await, "sentinel_password");
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn sentinels_are_not_sent_the_primarys_password() {
    let servers = RedisSentinel::start_with_open_sentinels();
    works(servers.url() + "?accept_data_loss=true").await;
    let unknown = Store::connect(format!("{}x", servers.url())).await;
    assert_fails(unknown, "no master named");
}

/// The rule in docs/stores/redis.md.
const RULE: &str = "~tickonce:* ~job-lock:* +@read +@write +@scripting +@connection \
                    -@dangerous +time +wait +info +select +asking +cluster|slots";

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_user_needs_only_the_documented_rights() {
    for (url, password, servers) in [
        (
            SINGLE.url() + "/1",
            SINGLE.password(),
            std::slice::from_ref(&*SINGLE),
        ),
        (CLUSTER.url(), CLUSTER.password(), CLUSTER.nodes()),
    ] {
        let mut command = vec!["acl", "setuser", "app", "on", ">p@ss/1"];
        command.extend(RULE.split(' '));
        for server in servers {
            server.cli(&command);
        }
        let url = url.replace(&format!(":{password}"), "app:p%40ss%2F1") + "?durable=true";
        works(url.clone()).await;
        jobs::history_is_paged_and_keeps_output(&site(url.clone())).await;
        jobs::pruning_takes_only_old_finished_runs(&site(url.clone())).await;
        locks::a_sessions_expiry_changes_only_when_it_is_renewed(&site(url.clone())).await;
        locks::a_full_batch_is_answered_lock_by_lock(&shedlock_site(url)).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn tls_checks_the_servers_certificate() {
    let (single, sentinel) = (Redis::start_tls(), RedisSentinel::start_tls());
    let cluster = RedisCluster::start_tls();
    for url in [
        single.url().replace("redis:", "rediss:") + "?",
        sentinel_url(&sentinel) + "&",
        cluster.url() + "?",
    ] {
        works(format!("{url}ca={}", ca_file().display())).await;
        let wrong = format!("{url}ca={}", wrong_ca_file().display());
        assert_fails(Store::connect(wrong).await, "certificate");
        assert_fails(Store::connect(url + "tls=true").await, "certificate");
    }

    single.cli(&["config", "set", "tls-auth-clients", "yes"]);
    let url = format!("{}?ca={}", single.url(), ca_file().display());
    assert!(Store::connect(&url).await.is_err());
    let [cert, key] = ["server.crt", "server.key"].map(|name| ca_file().with_file_name(name));
    works(format!(
        "{url}&cert={}&key={}",
        cert.display(),
        key.display()
    ))
    .await;
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_server_of_another_kind_is_refused_with_the_scheme_to_use() {
    let node = CLUSTER.nodes()[0].url();
    assert_fails(Store::connect(node).await, "use redis+cluster://");
    let sentinel = SENTINEL.sentinels()[0].url();
    assert_fails(Store::connect(sentinel).await, "use redis+sentinel://");
    let single = SINGLE.url().replace("redis:", "redis+cluster:");
    assert_fails(Store::connect(single).await, "use redis://");
    assert_fails(Store::connect(SENTINEL.replica().url()).await, "replica");
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn one_working_host_is_enough() {
    for (url, port) in [
        (SINGLE.url(), SINGLE.port()),
        (sentinel_url(&SENTINEL), SENTINEL.sentinels()[0].port()),
        (CLUSTER.url(), CLUSTER.nodes()[0].port()),
    ] {
        let (silent, dead) = (Proxy::start(port), Redis::start());
        silent.stall();
        dead.stop();
        assert_fails(Store::connect(dead.url()).await, "refused");
        let hosts = format!("@127.0.0.1:{},127.0.0.1:{},", silent.port(), dead.port());
        let url = match url.contains('?') {
            true => url,
            false => url + "?accept_data_loss=true",
        };
        works(url.replace('@', &hosts)).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_proxy_without_hello_is_named_as_the_cause() {
    let answers = Redis::start_with(&[("rename-command", "HELLO \"\"")]);
    assert_fails(Store::connect(answers.url()).await, "HELLO");
    assert_fails(
        Store::connect(answers.url()).await,
        "a proxy or older than Redis 6",
    );

    // Some hang up on a command that they do not know.
    let hangs_up = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", hangs_up.local_addr().unwrap());
    let serve = async { hangs_up.accept().await.unwrap().0.readable().await };
    let (connected, _) = tokio::join!(Store::connect(url), serve);
    assert_fails(connected, "HELLO, as it does with a proxy");
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn an_evicting_policy_is_warned_of_if_the_server_will_tell() {
    let server = Redis::start();
    let logged = async || {
        let log = Log::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone());
        let connect = Store::connect(server.url()).with_subscriber(subscriber.finish());
        connect.await.unwrap();
        String::from_utf8(log.0.lock().unwrap().clone()).unwrap()
    };
    assert_eq!(logged().await, "");
    server.cli(&["config", "set", "maxmemory-policy", "volatile-lru"]);
    assert!(logged().await.contains("maxmemory-policy volatile-lru"));
    server.cli(&["acl", "setuser", "default", "-info", "-config"]);
    assert_eq!(logged().await, "");
}
