use std::sync::LazyLock;

use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, Executor, PgConnection, Row};
use tickonce_testkit::{
    PgBouncer, Postgres, Proxy, ca_file, eventually, wait_until, wrong_ca_file,
};

use super::super::locks::{LONG, acquire, names, renew};
use super::super::{jobs, schema};
use super::java::{self, Java};
use super::{Db, Site, connections, faults, fresh_name, with_database};
use crate::{ErrorKind, Store};

/// With settings that no query may depend on.
static SERVER: LazyLock<Postgres> = LazyLock::new(|| {
    Postgres::start_plain(&[
        ("timezone", "America/Los_Angeles"),
        ("standard_conforming_strings", "off"),
        ("bytea_output", "escape"),
        ("max_connections", "500"),
        ("fsync", "off"),
    ])
});
static BOUNCER: LazyLock<PgBouncer> =
    LazyLock::new(|| PgBouncer::start_with(&SERVER, &[("auth_type", "plain")]));

fn database(url: &str, port: u16) -> Db {
    let name = fresh_name();
    SERVER.sql(&format!("CREATE DATABASE {name}"));
    Db {
        url: with_database(url, &name),
        port,
        password: SERVER.password().into(),
        sql: Box::new(move |sql| SERVER.sql_in(&name, sql)),
        now: "timezone('utc', CURRENT_TIMESTAMP)",
    }
}

fn direct() -> Db {
    database(&SERVER.url(), SERVER.port())
}

fn pooled() -> Db {
    database(&BOUNCER.url(), BOUNCER.port())
}

/// Changes a setting of a running server, and waits until it applies.
fn set(server: &Postgres, name: &str, value: &str) {
    server.sql(&format!("ALTER SYSTEM SET {name} = '{value}'"));
    server.sql("SELECT pg_reload_conf()");
    wait_until(name, || {
        (server.sql(&format!("SHOW {name}")) == value).then_some(())
    });
}

all!(direct = direct(), "needs PostgreSQL; run scripts/test");
all!(pgbouncer = pooled(), "needs PgBouncer; run scripts/test");
on!(
    search_path = direct(),
    "needs PostgreSQL; run scripts/test",
    java::one_of_several_tables_is_not_chosen_blindly,
);
on!(
    own = direct(),
    "needs PostgreSQL; run scripts/test",
    connections::a_locked_table_costs_no_more_than_the_stated_connections,
    connections::sessions_that_the_network_cut_off_are_ended,
);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer; run scripts/test"]
async fn tables_are_made_mended_or_refused_through_pgbouncer() {
    let db = pooled();
    schema::tables_are_made_mended_or_refused(&db.site(), async |sql| drop(db.sql(sql))).await;
}

#[tokio::test]
#[ignore = "needs PgBouncer; run scripts/test"]
async fn only_a_direct_connection_prepares_statements() {
    // As Supabase's pooler does, this begins each session with a name of its own.
    let (ours, its) = ("application_name\0tickonce", "application_name\0a pooler");
    let renaming = Proxy::start_rewriting(SERVER.port(), ours, its);
    let saying = |parameters: &str| {
        let mut db = direct();
        db.url += parameters;
        db
    };
    for (db, prepares) in [
        (direct(), true),
        (
            saying("?application_name=shop&pgbouncer=false&statement-cache-capacity=100"),
            true,
        ),
        (pooled(), false),
        (database(&SERVER.url_via(&renaming), renaming.port()), false),
        (saying("?pgbouncer=true"), false),
        (saying("?statement-cache-capacity=0"), false),
    ] {
        let store = db.site().connect().await;
        db.sql(
            "CREATE TABLE seen (query text, timeout text);
             CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO seen VALUES (current_query(), current_setting(''statement_timeout''));
                  RETURN NULL; END';
             CREATE TRIGGER see AFTER INSERT ON tickonce_locks EXECUTE FUNCTION see()",
        );
        acquire(&store, "x", "a", LONG).await.unwrap();
        assert_eq!(db.sql("SELECT query FROM seen").contains("$1"), prepares);
        assert_eq!(db.sql("SELECT timeout FROM seen"), "10s");
    }
}

#[tokio::test]
#[ignore = "needs PgBouncer; run scripts/test"]
async fn a_poolers_sessions_keep_their_own_timeout() {
    let db = pooled();
    acquire(&db.site().connect().await, "x", "a", LONG)
        .await
        .unwrap();
    let mut other = PgConnection::connect_with(
        &db.url
            .parse::<PgConnectOptions>()
            .unwrap()
            .extra_float_digits(None),
    )
    .await
    .unwrap();
    // The pooler hands its two sessions out in turn.
    for _ in 0..2 {
        let row = other.fetch_one("SHOW statement_timeout").await.unwrap();
        assert_eq!(row.get::<&str, _>(0), "0");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_lock_is_granted_only_with_room_to_renew_it() {
    let (db, role) = (direct(), fresh_name());
    Java(&db, 0).create("TIMESTAMP");
    db.sql(&format!(
        "CREATE ROLE {role} LOGIN PASSWORD 'few';
         GRANT ALL ON SCHEMA public TO {role}; GRANT ALL ON shedlock TO {role}"
    ));
    let url = format!(
        "postgres://{role}:few@{}",
        db.url.split_once('@').unwrap().1
    );
    let limit = |most| drop(db.sql(&format!("ALTER ROLE {role} CONNECTION LIMIT {most}")));
    connections::a_lock_is_granted_only_with_room_to_renew_it(&url, limit).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_role_that_may_not_look_for_its_sessions_still_reconnects() {
    let (db, role) = (direct(), fresh_name());
    db.sql(&format!(
        "CREATE ROLE {role} LOGIN PASSWORD 'blind'; GRANT ALL ON SCHEMA public TO {role};
         REVOKE ALL ON pg_stat_activity FROM public;
         REVOKE ALL ON FUNCTION pg_try_advisory_lock(bigint) FROM public"
    ));
    let url = format!(
        "postgres://{role}:blind@{}",
        db.url.split_once('@').unwrap().1
    );
    let store = Store::connect(url).await.unwrap();
    acquire(&store, "x", "a", LONG).await.unwrap();
    db.sql(&format!(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{role}'"
    ));
    assert_eq!(renew(&store, &[("x", "a")]).await, [true]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_database_in_latin1_is_refused_with_a_remedy_that_works() {
    let (latin, good) = (fresh_name(), fresh_name());
    SERVER.sql(&format!(
        "CREATE DATABASE {latin} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0"
    ));
    let error = schema::refusal(&with_database(&SERVER.url(), &latin)).await;
    assert_eq!(error.kind(), ErrorKind::Incompatible, "{error}");
    let text = error.to_string();
    assert!(text.contains("encoding is LATIN1"), "{text}");
    SERVER.sql(&text[text.find("CREATE DATABASE").unwrap()..].replace("tickonce", &good));
    Store::connect(with_database(&SERVER.url(), &good))
        .await
        .unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn writes_that_wait_for_a_standby_are_few_and_stay_unseen() {
    let server = Postgres::start_plain(&[("fsync", "off")]);
    let store = Store::connect(server.url()).await.unwrap();
    let demand = |on| {
        let names = if on { "absent" } else { "" };
        set(&server, "synchronous_standby_names", names);
        // It is the checkpointer that puts the setting into force.
        server.sql("CHECKPOINT");
    };
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    let waiting = || server.sql(waiting).parse().unwrap();
    connections::writes_that_wait_for_a_replica_are_few_and_stay_unseen(&store, demand, waiting)
        .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_primary_that_turns_read_only_is_left_by_writers_and_readers() {
    let first = Postgres::start_plain(&[("fsync", "off")]);
    let link = Proxy::start(first.port());
    let hosts = |second: &Postgres| first.url_at([first.port(), second.port()]);
    drop(Store::connect(first.url()).await.unwrap());
    let second = first.start_standby(&link);
    let url = format!("{}?target_session_attrs=read-write", hosts(&second));
    let writer = Store::connect(&url).await.unwrap();
    let reader = Store::connect(&url).await.unwrap();
    acquire(&writer, "before", "a", LONG).await.unwrap();

    set(&first, "default_transaction_read_only", "on");
    let error = schema::refusal(&first.url()).await.to_string();
    assert!(error.contains("default_transaction_read_only"), "{error}");
    second.promote();
    acquire(&writer, "after", "a", LONG).await.unwrap();
    assert_eq!(
        second.sql("SELECT owner FROM tickonce_locks WHERE name = 'after'"),
        "a"
    );
    for store in [writer, reader] {
        let sees = async || (names(&store, "after").await == ["after"]).then_some(());
        eventually("a read from the new primary", sees).await;
    }
}

#[tokio::test]
#[ignore = "needs PgBouncer; run scripts/test"]
async fn timestamptz_columns_hold_instants_and_take_no_zone() {
    for mut db in [direct(), pooled()] {
        db.now = "CURRENT_TIMESTAMP";
        Java(&db, 0).create("TIMESTAMPTZ");
        let store = db.shedlock("").connect().await;
        Java(&db, 0).excludes_and_is_excluded(&store).await;

        db.sql("INSERT INTO shedlock VALUES ('ever', 'infinity', '-infinity', 'psql')");
        assert_eq!(acquire(&store, "ever", "a", LONG).await, None);
        assert_eq!(store.locks().list("ever").await.unwrap().1[0].expires, None);

        let locks = db.shedlock("shedlock_time=Asia/Shanghai").locks().await;
        let error = locks.list("").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_lock_that_spans_a_change_of_offset_does_not_end_early() {
    let db = direct();
    let store = db.shedlock("shedlock_time=Europe/Berlin").connect().await;
    // One of these ends on the other side of the next change, whenever that is.
    for days in (1..=12).map(|months| months * 30) {
        let name = days.to_string();
        acquire(&store, &name, "a", days * 86_400_000)
            .await
            .unwrap();
    }
    let early =
        "SELECT count(*) FROM shedlock WHERE lock_until - locked_at < name::int * interval '1 day'
                 OR lock_until AT TIME ZONE 'Europe/Berlin' - locked_at AT TIME ZONE 'Europe/Berlin'
                    < name::int * interval '24 hours'";
    assert_eq!(db.sql(early), "0");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer; run scripts/test"]
async fn leases_outlive_a_crash() {
    let server =
        Postgres::start_with(&[("synchronous_commit", "off"), ("wal_writer_delay", "10s")]);
    server.sql(&java::table("shedlock", "TIMESTAMP"));
    server.sql("CHECKPOINT");
    faults::leases_outlive_a_crash(server.url(), || server.restart()).await;
    server.sql("DELETE FROM shedlock; DROP TABLE tickonce_locks; CHECKPOINT");
    let bouncer = PgBouncer::start(&server);
    faults::leases_outlive_a_crash(bouncer.url(), || server.restart()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_certificate_is_checked_whenever_an_authority_is_named() {
    let server = Postgres::start_tls();
    let url = |parameters: &str| format!("{}?{parameters}", server.url());
    let (ca, wrong) = (ca_file(), wrong_ca_file());
    for mode in [
        "",
        "&sslmode=require",
        "&sslmode=verify-ca",
        "&sslmode=verify-full",
    ] {
        let trusting = |ca: &std::path::Path| url(&format!("sslrootcert={}{mode}", ca.display()));
        Store::connect(trusting(&ca)).await.unwrap();
        let error = schema::refusal(&trusting(&wrong)).await;
        assert!(error.to_string().contains("certificate"), "{error}");
    }
    let untrusted = schema::refusal(&url("sslmode=verify-full")).await;
    let missing = schema::refusal(&url("sslrootcert=missing.crt")).await;
    for error in [untrusted, missing] {
        assert!(error.to_string().contains("sslrootcert"), "{error}");
    }
    schema::refusal(&url("sslmode=disable")).await;
    jobs::history_is_paged_and_keeps_output(&Site::new(url("sslmode=require"), ())).await;

    let plain = schema::refusal(&format!("{}?sslrootcert={}", SERVER.url(), ca.display())).await;
    assert!(plain.to_string().contains("TLS"), "{plain}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn certificates_from_the_manuals_recipes_are_taken_as_psql_takes_them() {
    let mut server = Postgres::start_plain(&[("fsync", "off")]);
    let (cert, root) = (server.file("server.crt"), server.file("root.crt"));
    let by_address = server.url();
    let by_name = by_address.replace("127.0.0.1", "localhost");
    let connect = async |url: &str, parameters: &str| {
        let store = Store::connect(format!("{url}?{parameters}")).await;
        let store = store.map_err(|error| error.to_string())?;
        acquire(&store, "x", "a", LONG).await.unwrap();
        assert_eq!(renew(&store, &[("x", "a")]).await, [true]);
        Ok::<_, String>(())
    };

    server.openssl("req -new -x509 -nodes -subj /CN=localhost -keyout server.key -out server.crt");
    server.restart_with_own_certificate();
    for mode in ["prefer", "require", "verify-ca", "verify-full"] {
        let trusting = format!("sslmode={mode}&sslrootcert={cert}");
        connect(&by_name, &trusting).await.unwrap();
        match connect(&by_address, &trusting).await {
            Ok(()) => assert_ne!(mode, "verify-full"),
            Err(error) => assert!(
                mode == "verify-full" && error.contains("and not for"),
                "{error}"
            ),
        }
        let wrong = format!("sslmode={mode}&sslrootcert={}", wrong_ca_file().display());
        let error = connect(&by_name, &wrong).await.unwrap_err();
        assert!(error.contains("certificate as sslrootcert"), "{error}");
    }
    connect(&by_name, "sslmode=verify-full").await.unwrap_err();

    let own = "req -new -x509 -subj /CN=localhost -key server.key -out server.crt";
    server.openssl(&format!("{own} -addext extendedKeyUsage=clientAuth"));
    server.restart();
    let error = connect(&by_name, &format!("sslrootcert={cert}")).await;
    assert!(error.unwrap_err().contains("not for servers"));

    server.openssl("req -new -x509 -nodes -subj /CN=root -keyout root.key -out root.crt");
    server.openssl("req -new -subj /CN=localhost -key server.key -out server.csr");
    let sign =
        "x509 -req -in server.csr -CA root.crt -CAkey root.key -CAcreateserial -out server.crt";
    server.openssl(sign);
    server.restart();
    connect(&by_name, "").await.unwrap();
    let url = format!("{by_name}?sslmode=require");
    faults::the_largest_batch_is_committed(&Db { url, ..direct() }).await;
    let error = connect(&by_name.replace(server.password(), "wrong"), "").await;
    assert!(error.unwrap_err().contains("password authentication"));

    let verify = format!("sslmode=verify-full&sslrootcert={root}");
    let error = connect(&by_name, &verify).await.unwrap_err();
    // From OpenSSL 3.2 on, the recipe gives version 3, though still without the name.
    assert!(
        error.contains("reissue") && error.contains("subjectAltName"),
        "{error}"
    );
    std::fs::write(server.file("names"), "subjectAltName=DNS:localhost").unwrap();
    server.openssl(&format!("{sign} -extfile names"));
    server.restart();
    connect(&by_name, &verify).await.unwrap();
    connect(&by_address, &verify).await.unwrap_err();
    connect(&by_address, &verify.replace("verify-full", "verify-ca"))
        .await
        .unwrap();
}
