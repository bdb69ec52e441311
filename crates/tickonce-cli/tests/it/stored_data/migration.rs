//! The migration from format 1: killed, raced, refused and left to an administrator.

use std::pin::pin;
use std::task::Poll;

use tickonce::{Documents, Store};

use super::servers::Commands;
use super::*;

const OLD: &str = "format-1";
const KEYS: &str = "tickonce:{default}:";
/// More than two of the migration's batches.
const COPIES: usize = 600;

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| word.replace('~', KEYS)).collect()
}

/// Runs the one that fits the server.
fn run(server: &Server, sql: &str, redis: &[&str]) -> String {
    match server.is_sql() {
        true => server.run(&[sql]),
        false => server.run(&words(redis)),
    }
}

/// Puts the fixture in the place of what is there.
fn reset(server: &Server) -> Site {
    let drop = |table| format!("DROP TABLE IF EXISTS tickonce_{table};");
    let tables = ["schema", "records", "runs", "locks"].map(drop).concat();
    run(server, &tables, &["FLUSHALL"]);
    load(OLD, server);
    site(OLD, server, &Hook::start(String::new()))
}

/// The commands that store the job `added` under each of these names.
fn copies(server: &Server, names: &[String]) -> Commands {
    let copy = |word: &String, name| word.replace("added", name);
    let mut commands = fixture(OLD, server);
    commands.retain(|command| command.concat().contains("added"));
    if server.is_sql() {
        return Vec::from_iter(names.iter().map(|name| vec![copy(&commands[0][0], name)]));
    }
    for command in &mut commands {
        let pair = command.split_off(2);
        command.extend(
            names
                .iter()
                .flat_map(|name| pair.iter().map(|word| copy(word, name))),
        );
    }
    commands
}

/// The jobs whose states are in format 1.
fn old_jobs(server: &Server) -> usize {
    let sql = "SELECT state FROM tickonce_records WHERE kind = 1";
    let states = run(server, sql, &["HVALS", "~jobs:states"]);
    states.matches(r#"{"format":1,"#).count()
}

fn version(server: &Server) -> String {
    let sql = "SELECT concat(max(version), '') FROM tickonce_schema";
    run(server, sql, &["GET", "~schema"]).trim().into()
}

fn assert_is_migrated(site: &Site, server: &Server) {
    let settings = &shown(OLD, server)["views"]["settings"];
    assert_holds(&site.json(&["export"]), settings, "settings");
    assert_eq!((old_jobs(server), &*version(server)), (0, "2"));
    let sql = "SELECT name FROM tickonce_records WHERE kind IN (0, 3)";
    let others = run(server, sql, &["HKEYS", "~subscribers:heads"]);
    let mut others = Vec::from_iter(others.lines().map(|name| name.get(16..).unwrap_or(name)));
    others.sort();
    others.dedup();
    assert_eq!(others, ["dependent", "subscriber"]);
    assert!(server.is_sql() || run(server, "", &["EXISTS", "~migration"]) == "0");
}

/// Migrates until it is woken for the `last` time, and then drops its connections. Says whether it got to the end.
fn migrate_until(url: &str, last: usize) -> bool {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build().unwrap().block_on(async {
        let documents = Documents::new(Store::connect(url).await.unwrap(), "any");
        let (mut call, mut wakes) = (pin!(documents.get::<u8>("key")), 0..last);
        let step = |cx: &mut std::task::Context<'_>| match wakes.next() {
            Some(_) => call.as_mut().poll(cx).map(|found| found.unwrap().is_none()),
            None => Poll::Ready(false),
        };
        std::future::poll_fn(step).await
    })
}

fn is_finished_by_the_next_wherever_it_is_killed(server: &Server) {
    let mut stages = std::collections::BTreeSet::new();
    for last in 1.. {
        let site = reset(server);
        let has_ended = migrate_until(&server.url, last);
        stages.insert((version(server) == "2", old_jobs(server) > 0));
        assert_is_migrated(&site, server);
        if has_ended {
            break;
        }
    }
    assert!(stages.contains(&(true, true)), "{stages:?}");
}

fn is_shared_by_many_and_leaves_what_it_cannot_read(server: &Server) {
    let site = reset(server);
    let names = Vec::from_iter((0..COPIES).map(|number| format!("copy-{number}")));
    server.run_all(copies(server, &names));
    let broken = r#"{"format":1,"data":"broken"}"#;
    let sql = format!("UPDATE tickonce_records SET state = '{broken}' WHERE name = 'copy-7'");
    run(server, &sql, &["HSET", "~jobs:states", "copy-7", broken]);
    let url = &server.url;
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| assert!(migrate_until(url, usize::MAX)));
        }
    });
    assert_eq!(old_jobs(server), 1);
    let sql = "SELECT state FROM tickonce_records WHERE name = 'copy-7'";
    assert_eq!(
        run(server, sql, &["HGET", "~jobs:states", "copy-7"]).trim(),
        broken
    );
    site.stdout(&["jobs", "remove", "copy-7"]);
    let jobs = shown(OLD, server)["views"]["jobs"]
        .as_array()
        .unwrap()
        .len();
    let listed = site.json(&["jobs", "list"]);
    assert_eq!(listed.as_array().unwrap().len(), jobs + COPIES - 1);
}

/// Stores a session and a manifest as the first release does.
fn set_old_node(server: &Server, namespace: &str, expires: &str) {
    let manifest = r#"{"format":1,"data":{"edition":1,"node":"elder","labels":[],"routes":[],"lanes":[],"draining":false}}"#;
    let sql = format!(
        "DELETE FROM tickonce_locks WHERE name = 'node/1'; DELETE FROM tickonce_records WHERE kind = 2;
         INSERT INTO tickonce_locks (namespace, name, owner, token, expires)
         VALUES ('{namespace}', 'node/1', 'elder', 1, {expires});
         INSERT INTO tickonce_records (namespace, kind, name, version, wake, route, flags, state, spec)
         VALUES ('{namespace}', 2, '1', 1, 0, 0, 0, '', '{manifest}')"
    );
    let session = format!("{expires} elder#0000000000000001");
    run(
        server,
        &sql,
        &["HSET", "~sessions", "~held:node/1", &session],
    );
    if !server.is_sql() {
        run(server, "", &["HSET", "~nodes:heads", "1", "1 0 0 0"]);
        run(server, "", &["HSET", "~nodes:specs", "1", manifest]);
    }
}

fn waits_for_old_nodes_but_locks_do_not(server: &Server) {
    let site = reset(server);
    let before = (old_jobs(server), version(server));
    let shares_tables = server.is_sql().then_some("shop");
    for namespace in shares_tables.into_iter().chain(["default"]) {
        set_old_node(server, namespace, "4000000000000000");
        for command in [&["serve"][..], &["jobs", "list"]] {
            let (status, _, error) = site.run(command);
            let is_clear = error.contains(r#"node "elder""#) && error.contains("stop all");
            assert!(status == 1 && is_clear, "{status} {error}");
            assert_eq!(error.contains("shop"), namespace == "shop", "{error}");
        }
    }
    for expires in ["4000000000000000", "1"] {
        set_old_node(server, "default", expires);
        assert_eq!(site.run(&["lock", "kept", "--", "true"]).0, 75);
        site.stdout(&["lock", "free", "--", "true"]);
        assert_eq!((old_jobs(server), version(server)), before);
    }
    assert_is_migrated(&site, server);
}

fn each_namespace_rewrites_its_own(server: &Server) {
    let site = reset(server);
    let moved = "UPDATE tickonce_records SET namespace = 'shop' WHERE name = 'added'";
    server.run(&[moved]);
    site.stdout(&["jobs", "list"]);
    assert_eq!(old_jobs(server), 1);
    let listed = site.json(&["jobs", "list", "--namespace", "shop"]);
    assert_eq!((&listed[0]["name"], old_jobs(server)), (&json!("added"), 0));
}

fn is_left_to_an_administrator(server: &Server) {
    let site = reset(server);
    let (make_role, tables) = match server.name {
        "postgres" => ("ROLE app LOGIN PASSWORD", "ALL TABLES IN SCHEMA public"),
        _ => ("USER app IDENTIFIED BY", "tickonce.*"),
    };
    server.run(&[format!(
        "CREATE {make_role} 'p'; GRANT SELECT, INSERT, UPDATE, DELETE ON {tables} TO app"
    )]);
    let (scheme, rest) = server.url.split_once("://").unwrap();
    let site = site.on(format!(
        "{scheme}://app:p@{}",
        rest.split_once('@').unwrap().1
    ));
    let (status, _, error) = site.run(&["jobs", "list"]);
    assert!(
        status == 1 && error.contains("`tickonce schema`"),
        "{error}"
    );
    assert_eq!(version(server), "1");
    site.stdout(&["lock", "free", "--", "true"]);
    let script = site.stdout(&["schema"]);
    // One that began with a comment would be taken for an option.
    let script = &script[script.find("\nBEGIN").or(script.find("\nSET")).unwrap()..];
    for _ in 0..2 {
        server.run(&[script]);
        assert_is_migrated(&site, server);
    }
}

fn shedlock_remembers_in_the_old_tables(server: &Server) {
    let site = reset(server).on(format!("{}?shedlock_time=utc", server.url));
    server.run(&[crate::schema::SHEDLOCK]);
    let sql = "SELECT version FROM tickonce_records WHERE namespace <> 'default'";
    site.stdout(&["lock", "a", "--shedlock", "--", "true"]);
    let first = server.run(&[sql]);
    server.run(&["UPDATE tickonce_records SET state = '{}' WHERE namespace <> 'default'"]);
    site.stdout(&["lock", "b", "--shedlock", "--", "true"]);
    assert!(!first.is_empty() && server.run(&[sql]) != first);
    assert_eq!(version(server), "1");
}

/// On MySQL each statement commits, and the server may stop after any.
fn is_finished_after_any_statement(server: &Server) {
    let script = reset(server).stdout(&["schema"]);
    for (at, step) in script.match_indices("EXECUTE step;") {
        let site = reset(server);
        server.run(&[&script[script.find("SET @").unwrap()..at + step.len()]]);
        assert_is_migrated(&site, server);
    }
}

fn shuts_the_first_release_out_of_a_redis_that_can_lose_jobs_too(server: &Server) {
    let site = reset(server);
    server.run(&["CONFIG", "SET", "appendonly", "no"]);
    let (status, _, said) = site.run(&["serve"]);
    assert!(status == 2 && said.contains("appendonly no"), "{said}");
    assert_eq!(
        run(server, "", &["TYPE", "~jobs:heads"]),
        "hash",
        "a node that cannot start migrates nothing"
    );
    let (status, _, said) = site.run(&["jobs", "list"]);
    assert!(
        status == 0 && said.contains("migrating") && said.contains("appendonly no"),
        "{said}"
    );
    assert_is_migrated(&site, server);
    // Every script of the first release for jobs or nodes uses one of these as a hash.
    for key in ["~jobs:heads", "~nodes:heads"] {
        assert_eq!(run(server, "", &["TYPE", key]), "string");
    }
}

/// `on!(name = server, [attribute], tests)`: those that hold on every store, and these.
macro_rules! on {
    ($name:ident = $server:expr, $attribute:tt, $($test:ident),*) => {
        mod $name {
            use super::*;
            on!(@test $server, $attribute is_finished_by_the_next_wherever_it_is_killed);
            on!(@test $server, $attribute is_shared_by_many_and_leaves_what_it_cannot_read);
            on!(@test $server, $attribute waits_for_old_nodes_but_locks_do_not);
            $(on!(@test $server, $attribute $test);)*
        }
    };
    (@test $server:expr, [$($attribute:meta)?] $test:ident) => {
        #[test]
        $(#[$attribute])?
        fn $test() {
            super::$test(&$server);
        }
    };
}

on!(
    sqlite = Server::sqlite(),
    [],
    each_namespace_rewrites_its_own
);
on!(
    postgres = Server::postgres(),
    [ignore = "needs PostgreSQL; run scripts/test"],
    each_namespace_rewrites_its_own,
    shedlock_remembers_in_the_old_tables,
    is_left_to_an_administrator
);
on!(
    mariadb = Server::mysql(Flavor::MariaDb),
    [ignore = "needs MariaDB; run scripts/test"],
    each_namespace_rewrites_its_own,
    shedlock_remembers_in_the_old_tables,
    is_left_to_an_administrator,
    is_finished_after_any_statement
);
on!(
    mysql = Server::mysql(Flavor::MySql),
    [ignore = "needs MySQL; run scripts/test"],
    is_left_to_an_administrator,
    is_finished_after_any_statement
);
on!(
    redis = Server::redis(),
    [ignore = "needs Redis; run scripts/test"],
    shuts_the_first_release_out_of_a_redis_that_can_lose_jobs_too
);
