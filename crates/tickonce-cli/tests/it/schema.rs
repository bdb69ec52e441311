//! `schema`, and roles that may not create tables.

use tickonce_testkit::{Flavor, MySql, Postgres};

use crate::site::Site;

const JOB: &str = "[jobs.a]\nevery = '100ms'\ncommand = 'echo done'\nlock = { name = 'l' }";

pub(crate) const SHEDLOCK: &str = "
    CREATE TABLE shedlock (name varchar(64) PRIMARY KEY, lock_until timestamp(3) NOT NULL,
                           locked_at timestamp(3) NOT NULL, locked_by varchar(255) NOT NULL)";

#[track_caller]
fn assert_fails(site: &Site, args: &[&str], parts: &[&str]) {
    let (status, _, error) = site.run(args);
    assert_eq!(status, 1, "{error}");
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");
}

/// `url` is that of a role `app` with no rights, and `admin` runs SQL with all of them.
fn serves_once_the_script_has_run(url: &str, admin: impl Fn(&str) -> String) -> Site {
    let site = Site::new(JOB).on(format!("{url}?shedlock_time=utc"));
    assert_fails(&site, &["jobs", "list"], &["`tickonce schema`"]);

    let script = site.stdout(&["schema"]);
    assert!(!script.contains("s3cret"));
    admin(&script);
    admin(&script);
    let mut node = site.node("a", &[]);
    assert_eq!(site.output(&site.wait_run("a", "succeeded")), "done\n");
    node.stop();
    assert!(!node.log().contains("denied"), "{}", node.log());
    site.stdout(&["jobs", "remove", "a"]);

    admin(SHEDLOCK);
    let lock = ["lock", "x", "--shedlock", "--", "true"];
    assert_fails(&site, &lock, &["shedlock", "grants"]);
    let grant = script.lines().find(|line| line.starts_with("-- GRANT"));
    admin(&grant.unwrap()[3..]);
    site.stdout(&lock);

    // The role cannot mend it, but that is not the cause.
    admin("ALTER TABLE tickonce_locks DROP COLUMN waiter");
    assert_fails(&site, &["jobs", "list"], &["it has no column waiter"]);
    admin("DROP TABLE tickonce_locks");
    let missing = ["missing table tickonce_locks", "`tickonce schema`"];
    assert_fails(&site, &["jobs", "list"], &missing);
    admin(&script);
    site.stdout(&["jobs", "list"]);
    site
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_restricted_role_serves_on_postgres() {
    let server = Postgres::start_plain(&[]);
    server.sql(
        "CREATE ROLE app LOGIN PASSWORD 's3cret'; CREATE SCHEMA jobs;
         ALTER DATABASE postgres SET search_path = jobs",
    );
    let url = format!("postgres://app:s3cret@127.0.0.1:{}/postgres", server.port());
    let site = serves_once_the_script_has_run(&url, |sql| server.sql(sql));
    server.sql("REVOKE INSERT ON tickonce_locks FROM app");
    let denied = ["tickonce_locks", "`tickonce schema`"];
    assert_fails(&site, &["lock", "x", "--", "true"], &denied);
}

#[test]
#[cfg(feature = "mysql")]
#[ignore = "needs MariaDB and MySQL; run scripts/test"]
fn a_restricted_account_serves_on_mariadb_and_mysql() {
    for flavor in [Flavor::MariaDb, Flavor::MySql] {
        let server = MySql::start(flavor);
        server.sql("CREATE USER app IDENTIFIED BY 's3cret'");
        let url = format!("mysql://app:s3cret@127.0.0.1:{}/tickonce", server.port());
        let site = serves_once_the_script_has_run(&url, |sql| server.sql(sql));
        server.sql("ALTER TABLE tickonce_runs DROP INDEX tickonce_runs_job");
        assert_fails(&site, &["jobs", "list"], &["no index tickonce_runs_job"]);
        server.sql("ALTER TABLE tickonce_schema ENGINE = MyISAM");
        assert_fails(&site, &["jobs", "list"], &["myisam, not InnoDB"]);
    }
}

#[test]
fn the_script_needs_no_store_and_creates_none() {
    let site = Site::new("");
    assert!(site.stdout(&["schema"]).contains("SQLite has no grants"));
    assert!(!site.path("tickonce.db").exists());
    let script = site.stdout(&["schema", "--store", "mysql:", "--role", "app@10.%"]);
    assert!(script.contains("TO 'app'@'10.%';"), "{script}");
    let (status, _, error) = site.run(&["schema", "--store", "memory:"]);
    assert!(status == 2 && error.contains("no tables"), "{error}");
}

#[test]
fn the_jobs_file_has_a_json_schema() {
    let site = Site::new("");
    let schema: serde_json::Value =
        serde_json::from_str(&site.stdout(&["schema", "jobs"])).unwrap();
    let keys = &schema["properties"]["jobs"]["additionalProperties"]["properties"];
    assert_eq!(keys["grace"]["default"], "3s");
    assert!(!site.path("tickonce.db").exists());
}
