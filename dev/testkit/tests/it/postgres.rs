use std::{
    env,
    io::{BufRead, BufReader, ErrorKind, Read},
    net::TcpStream,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process_group};
use tickonce_testkit::{PgBouncer, Postgres, Proxy, wait_until};

/// The id of the server's first process, and its data folder.
const IDENTITY: &str = "select split_part(pg_read_file('postmaster.pid'), E'\\n', 1), current_setting('data_directory')";

fn is_running(pid: &str) -> bool {
    // An orphan stays a zombie for as long as nothing reaps it.
    match std::fs::read_to_string(format!("/proc/{pid}/stat")) {
        Ok(stat) => !stat.contains(") Z "),
        Err(_) => {
            rustix::process::test_kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap()).is_ok()
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_server_is_durable_private_and_takes_settings() {
    let postgres = Postgres::start_with(&[("max_connections", "17")]);
    assert_eq!(postgres.sql("show max_connections"), "17");
    assert_eq!(postgres.sql("show fsync"), "on");
    assert_eq!(postgres.sql("show listen_addresses"), "127.0.0.1");
    assert_eq!(
        postgres.sql("select distinct auth_method from pg_hba_file_rules"),
        "scram-sha-256"
    );
    assert_eq!(
        postgres.sql("values (1, length('报表')), (3, 4)"),
        "1|2\n3|4"
    );

    let proxy = Proxy::start(postgres.port());
    let direct = postgres.url();
    assert!(direct.contains(postgres.password()));
    let [from, to] = [postgres.port(), proxy.port()].map(|port| format!(":{port}/"));
    assert_eq!(postgres.url_via(&proxy), direct.replace(&from, &to));
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_stop_is_a_crash_and_a_restart_keeps_what_was_committed() {
    let postgres = Postgres::start();
    postgres.sql("create table kept as select 1; create unlogged table lost as select 1");
    postgres.stop();
    let refused = TcpStream::connect(("127.0.0.1", postgres.port())).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::ConnectionRefused);
    postgres.restart();
    // Only crash recovery empties an unlogged table.
    assert_eq!(
        postgres.sql("select (select count(*) from kept), (select count(*) from lost)"),
        "1|0"
    );
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_server_outlives_its_thread_and_a_drop_ends_only_its_own() {
    let kept = std::thread::spawn(Postgres::start).join().unwrap();
    let dropped = Postgres::start();
    let identity = dropped.sql(IDENTITY);
    let (pid, data) = identity.split_once('|').unwrap();
    assert!(is_running(pid));
    drop(dropped);
    assert!(!is_running(pid) && !Path::new(data).exists());
    assert_eq!(kept.sql("select 1"), "1");
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
#[should_panic(expected = "no_such_setting")]
fn a_failed_start_shows_the_log() {
    Postgres::start_with(&[("no_such_setting", "1")]);
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_server_dies_with_a_killed_test_process() {
    const VICTIM: &str = "TICKONCE_TESTKIT_VICTIM";
    if env::var_os(VICTIM).is_some() {
        let postgres = Postgres::start();
        println!("\nserver {}", postgres.sql(IDENTITY));
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    let mut victim = Command::new(env::current_exe().unwrap())
        .args([
            "a_server_dies_with_a_killed_test_process",
            "--ignored",
            "--nocapture",
        ])
        .env(VICTIM, "1")
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines();
    let identity = lines.find_map(|line| line.unwrap().strip_prefix("server ").map(str::to_owned));
    let (pid, data) = identity.as_ref().unwrap().split_once('|').unwrap();
    assert!(is_running(pid) && Path::new(data).exists());

    kill_process_group(Pid::from_child(&victim), Signal::KILL).unwrap();
    victim.wait().unwrap();
    wait_until("the server and its files to go", || {
        (!is_running(pid) && !Path::new(data).exists()).then_some(())
    });
}

#[test]
#[ignore = "needs PostgreSQL with ICU; run scripts/test"]
fn the_database_does_not_sort_by_bytes() {
    let order = Postgres::start().sql(r#"select 'a' < 'B', 'a' < 'B' collate "C""#);
    assert_eq!(order, "t|f");
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer; run scripts/test"]
fn pgbouncer_changes_connection_at_each_transaction() {
    let postgres = Postgres::start();
    let bouncer = PgBouncer::start(&postgres);
    bouncer.restart();
    let [first, second, third] = [(); 3].map(|()| bouncer.sql("select pg_backend_pid()"));
    assert!(first != second && first == third);
}
