//! Jobs on servers that are seen to lose them.

use super::*;
use crate::store::Select;
use crate::{Client, ErrorKind, Job, Schedule};

async fn outcome(url: &str) -> Result<bool> {
    create_job(&site(url.into()).connect().await, "job").await
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn each_setting_that_loses_jobs_is_named_and_can_be_accepted() {
    let server = Redis::start();
    let url = server.url();
    for (setting, bad, good) in [
        ("appendfsync", "everysec", "always"),
        ("no-appendfsync-on-rewrite", "yes", "no"),
        ("maxmemory-policy", "allkeys-lru", "volatile-lru"),
        ("appendonly", "no", "yes"),
    ] {
        server.cli(&["config", "set", setting, bad]);
        let store = site(url.clone()).connect().await;
        let error = create_job(&store, "job").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert_fails(Err::<(), _>(error), &format!("{setting} {bad}"));
        assert!(acquire(&store, "x", "a").await.unwrap().is_some());
        assert!(
            outcome(&format!("{url}?accept_data_loss=true"))
                .await
                .unwrap()
        );

        server.cli(&["config", "set", setting, good]);
        assert!(create_job(&store, "job").await.unwrap());
    }
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn either_of_info_and_config_is_enough_to_see_it() {
    let server = Redis::start_stock();
    server.cli(&["config", "set", "maxmemory-policy", "allkeys-lfu"]);
    for rights in [["+info", "-config"], ["-info", "+config"]] {
        server.cli(&["acl", "setuser", "default", rights[0], rights[1]]);
        let refusal = outcome(&server.url()).await;
        assert_fails(refusal.clone(), "appendonly no");
        assert_fails(refusal, "maxmemory-policy allkeys-lfu");
    }
    server.cli(&["acl", "setuser", "default", "-config"]);
    assert_fails(
        outcome(&server.url()).await,
        "does not show whether it has appendonly yes",
    );
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn the_url_can_vouch_only_for_settings_that_are_not_shown() {
    let server = Redis::start();
    server.cli(&["acl", "setuser", "default", "-config"]);
    assert_fails(
        outcome(&server.url()).await,
        "has appendfsync always, without",
    );
    let vouching = server.url() + "?durable=true";
    assert!(outcome(&vouching).await.unwrap());
    server.cli(&["acl", "setuser", "default", "+config"]);
    server.cli(&["config", "set", "appendfsync", "everysec"]);
    assert_fails(outcome(&vouching).await, "appendfsync everysec");
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_server_that_comes_back_with_other_settings_is_refused_from_then_on() {
    let server = Redis::start_stock();
    server.cli(&[
        "config",
        "set",
        "appendonly",
        "yes",
        "appendfsync",
        "always",
    ]);
    let store = site(server.url()).connect().await;
    assert!(create_job(&store, "job").await.unwrap());
    server.restart();
    assert_fails(create_job(&store, "job").await, "appendonly no");
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_failover_that_is_in_sight_needs_replicas_to_be_waited_for() {
    let sentinel = format!(
        "{}?sentinel_password={}",
        SENTINEL.url(),
        SENTINEL.password()
    );
    assert_fails(outcome(&sentinel).await, "replicas=1");
    let pair = format!(
        "{},127.0.0.1:{}",
        SENTINEL.primary().url(),
        SENTINEL.replica().port()
    );
    assert_fails(outcome(&pair).await, "replicas=1");
    let waiting = sentinel + "&replicas=1";
    tickonce_testkit::eventually("a commit", async || outcome(&waiting).await.ok()).await;
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn on_a_cluster_the_namespaces_own_primary_decides() {
    let cluster = RedisCluster::start();
    // The slots of these are on the first node and on the third.
    let on = async |namespace| {
        let store = Store::builder(cluster.url()).namespace(namespace);
        create_job(&store.connect().await.unwrap(), "job").await
    };
    cluster.nodes()[0].cli(&["config", "set", "appendonly", "no"]);
    assert_fails(on("b").await, "appendonly no");
    assert!(on("a").await.unwrap());
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn garbage_in_one_record_harms_no_other_and_can_be_removed() {
    let site = site(SINGLE.url());
    let store = site.connect().await;
    let client = Client::new(store.clone());
    for name in ["bad", "good"] {
        let job = Job::new(name, Schedule::on_demand()).handler("work");
        client.put(job).await.unwrap();
    }
    for part in ["heads:2", "states"] {
        let key = format!("tickonce:{{{}}}:jobs:{part}", site.namespace);
        let garbage = r"return redis.call('HSET', KEYS[1], 'bad', '\255?')";
        SINGLE.cli(&["eval", garbage, "1", &key]);
    }
    let all = Select::Page {
        after: "",
        limit: 9,
    };
    assert_eq!(store.jobs().load(Kind::Job, all).await.unwrap().1.len(), 2);
    assert_fails(
        client.jobs(&Default::default()).await,
        "\"bad\": the stored record is damaged",
    );
    client.remove("bad").await.unwrap();
    assert_eq!(client.jobs(&Default::default()).await.unwrap().len(), 1);
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn a_server_that_is_still_reading_its_file_is_not_refused() {
    let server = std::sync::Arc::new(Redis::start_with(&[("key-load-delay", "100")]));
    let store = site(server.url()).connect().await;
    let fill = "for n = 1, 8000 do redis.call('SET', 'filler', n) end";
    server.cli(&["eval", fill, "0"]);
    server.stop();
    let restarting = server.clone();
    let restart = std::thread::spawn(move || restarting.restart());
    let stored = async || {
        let outcome = create_job(&store, "job").await;
        let check =
            |error: &crate::Error| assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
        outcome.inspect_err(check).ok()
    };
    tickonce_testkit::eventually("a commit", stored).await;
    restart.join().unwrap();
}
