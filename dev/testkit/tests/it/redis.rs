use tickonce_testkit::{Redis, RedisCluster, RedisSentinel, wait_until};

#[test]
#[ignore = "needs Redis; run scripts/test"]
fn redis_takes_settings_and_a_crash_empties_it() {
    let redis = Redis::start_with(&[("maxmemory-policy", "allkeys-lru"), ("appendonly", "no")]);
    assert!(
        redis
            .cli(&["config", "get", "maxmemory-policy"])
            .ends_with("allkeys-lru")
    );
    assert!(
        redis
            .cli(&["config", "get", "requirepass"])
            .ends_with(redis.password())
    );
    redis.cli(&["set", "key", "报表"]);
    assert_eq!(redis.cli(&["get", "key"]), "报表");
    redis.restart();
    assert_eq!(redis.cli(&["exists", "key"]), "0");
}

#[test]
#[ignore = "needs Redis; run scripts/test"]
#[should_panic(expected = "READONLY")]
fn a_replica_follows_and_refuses_writes() {
    let primary = Redis::start();
    let replica = primary.start_replica();
    primary.cli(&["set", "key", "1"]);
    wait_until("the key", || {
        (replica.cli(&["get", "key"]) == "1").then_some(())
    });
    replica.cli(&["set", "key", "2"]);
}

#[test]
#[ignore = "needs Redis; run scripts/test"]
fn sentinels_fail_over_when_told() {
    let redis = RedisSentinel::start();
    let replica = redis.replica().port();
    assert_eq!(redis.fail_over().port(), replica);
    assert_eq!(redis.primary().cli(&["set", "key", "1"]), "OK");
}

#[test]
#[ignore = "needs Redis; run scripts/test"]
fn sentinels_fail_over_when_the_primary_crashes() {
    let redis = RedisSentinel::start_with_open_sentinels();
    let replica = redis.replica().port();
    redis.primary().stop();
    assert_eq!(redis.primary().port(), replica);
}

#[test]
#[ignore = "needs Redis; run scripts/test"]
fn a_cluster_spreads_keys_over_three_primaries() {
    let cluster = RedisCluster::start();
    cluster.restart();
    for key in ["a", "b", "c"] {
        assert_eq!(cluster.cli(&["set", key, "1"]), "OK");
    }
    let sizes: Vec<_> = cluster
        .nodes()
        .iter()
        .map(|node| node.cli(&["dbsize"]))
        .collect();
    assert_eq!(sizes, ["1", "1", "1"]);
}
