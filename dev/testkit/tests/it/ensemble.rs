use tickonce_testkit::{Ensemble, Etcd, Setup, ZooKeeper};

const THREE: Setup = Setup {
    members: 3,
    password: true,
    tls: false,
    settings: &[],
};

fn replace_the_leader(ensemble: &Ensemble) {
    let old = ensemble.leader();
    ensemble.stop_member(old);
    assert_ne!(ensemble.leader(), old);
    ensemble.restart_member(old);
}

#[test]
#[ignore = "needs ZooKeeper; run scripts/test"]
fn zookeeper_keeps_nodes_through_a_crash() {
    let zookeeper = ZooKeeper::start();
    assert_eq!(
        zookeeper.url(),
        format!("zookeeper://127.0.0.1:{}", zookeeper.ports()[0])
    );
    zookeeper.cli(&["create", "/报表", "kept"]);
    zookeeper.restart();
    assert_eq!(zookeeper.cli(&["ls", "/"]), "[zookeeper, 报表]");
}

#[test]
#[ignore = "needs ZooKeeper; run scripts/test"]
fn three_zookeepers_with_a_password_survive_their_leader() {
    let zookeeper = ZooKeeper::start_with(THREE);
    zookeeper.cli(&["create", "/node", "kept", "sasl:tickonce:r"]);
    replace_the_leader(&zookeeper);
    assert_eq!(zookeeper.cli(&["get", "/node"]), "kept");
}

#[test]
#[ignore = "needs etcd; run scripts/test"]
fn etcd_keeps_keys_through_a_crash() {
    let etcd = Etcd::start();
    etcd.cli(&["put", "报表", "kept"]);
    etcd.restart();
    assert_eq!(etcd.cli(&["get", "报表"]), "报表\nkept");
}

#[test]
#[ignore = "needs etcd; run scripts/test"]
fn three_etcds_with_a_password_survive_their_leader() {
    let etcd = Etcd::start_with(THREE);
    let account = format!("tickonce:{}", etcd.password().unwrap());
    assert!(
        etcd.url()
            .starts_with(&format!("etcd://{account}@127.0.0.1:"))
    );
    etcd.cli(&["--user", &account, "put", "key", "kept"]);
    replace_the_leader(&etcd);
    assert_eq!(etcd.cli(&["get", "key"]), "key\nkept");
}
