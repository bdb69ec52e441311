use tickonce_testkit::{Flavor, MySql, MySqlPair};

fn keeps_commits_through_a_crash(flavor: Flavor) -> String {
    let mysql = MySql::start_with(flavor, &[("max_connections", "17")]);
    mysql.sql("create table kept (name text); insert into kept values ('报表')");
    mysql.restart();
    assert_eq!(
        mysql.sql("select name, char_length(name), @@max_connections from kept"),
        "报表|2|17"
    );
    let reachable = "select user, super_priv from mysql.user where host <> 'localhost'";
    assert_eq!(mysql.sql(reachable), "tickonce|N");
    mysql.sql("select version()")
}

#[test]
#[ignore = "needs MariaDB; run scripts/test"]
fn mariadb_keeps_commits_through_a_crash() {
    assert!(keeps_commits_through_a_crash(Flavor::MariaDb).contains("MariaDB"));
}

#[test]
#[ignore = "needs MySQL; run scripts/test"]
fn mysql_keeps_commits_through_a_crash() {
    assert!(keeps_commits_through_a_crash(Flavor::MySql).starts_with("8.4."));
}

#[test]
#[ignore = "needs MySQL; run scripts/test"]
fn a_pair_keeps_commits_through_a_failover_and_back() {
    let mut pair = MySqlPair::start();
    pair.primary().sql("create table kept (id int primary key)");
    for id in 1..=2 {
        pair.primary()
            .sql(&format!("insert into kept values ({id})"));
        pair.promote();
    }
    assert_eq!(pair.primary().sql("select count(*) from kept"), "2");
}
