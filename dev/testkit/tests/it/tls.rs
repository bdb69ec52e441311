use std::{
    path::PathBuf,
    process::{Command, Stdio},
};

use tickonce_testkit::{
    Etcd, Flavor, MySql, Postgres, Redis, RedisCluster, RedisSentinel, Setup, ZooKeeper, ca_file,
    wrong_ca_file,
};

const TLS: Setup = Setup {
    members: 1,
    password: true,
    tls: true,
    settings: &[],
};

#[track_caller]
fn assert_only_the_right_ca_verifies(port: u16, extra: &[&str]) {
    let handshake = |ca: PathBuf| {
        let output = Command::new("openssl")
            .args([
                "s_client",
                "-brief",
                "-verify_return_error",
                "-connect",
                &format!("127.0.0.1:{port}"),
            ])
            .args([
                "-verify_ip",
                "127.0.0.1",
                "-verify_hostname",
                "localhost",
                "-CAfile",
            ])
            .arg(ca)
            .args(extra)
            .stdin(Stdio::null())
            .output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    };
    let (right, wrong) = (handshake(ca_file()), handshake(wrong_ca_file()));
    assert!(right.contains("Verification: OK"), "{right}");
    assert!(wrong.contains("certificate verify failed"), "{wrong}");
}

#[test]
#[ignore = "needs PostgreSQL and openssl; run scripts/test"]
fn postgres_speaks_tls() {
    let postgres = Postgres::start_tls();
    assert_only_the_right_ca_verifies(postgres.port(), &["-starttls", "postgres"]);
    assert_eq!(
        postgres.sql("select type from pg_hba_file_rules"),
        "hostssl"
    );
}

#[test]
#[ignore = "needs MariaDB, MySQL and openssl; run scripts/test"]
fn mariadb_and_mysql_speak_tls() {
    for mysql in [Flavor::MariaDb, Flavor::MySql].map(MySql::start_tls) {
        assert_only_the_right_ca_verifies(mysql.port(), &["-starttls", "mysql"]);
        assert_eq!(mysql.sql("select @@require_secure_transport"), "1");
    }
}

#[test]
#[ignore = "needs Redis and openssl; run scripts/test"]
fn redis_speaks_tls_alone_and_together() {
    assert_only_the_right_ca_verifies(Redis::start_tls().port(), &[]);
    assert_only_the_right_ca_verifies(RedisCluster::start_tls().nodes()[2].port(), &[]);
    assert_only_the_right_ca_verifies(RedisSentinel::start_tls().fail_over().port(), &[]);
}

#[test]
#[ignore = "needs ZooKeeper and openssl; run scripts/test"]
fn zookeeper_speaks_tls() {
    let zookeeper = ZooKeeper::start_with(TLS);
    assert_only_the_right_ca_verifies(zookeeper.ports()[0], &[]);
    assert_eq!(zookeeper.cli(&["ls", "/"]), "[zookeeper]");
}

#[test]
#[ignore = "needs etcd and openssl; run scripts/test"]
fn etcd_speaks_tls() {
    let etcd = Etcd::start_with(TLS);
    assert_only_the_right_ca_verifies(etcd.ports()[0], &[]);
    assert_eq!(etcd.cli(&["put", "key", "1"]), "OK");
}
