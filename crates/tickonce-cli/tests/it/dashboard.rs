//! `serve --listen`, `users` and `tokens`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tickonce_testkit::{Ensemble, Etcd, ZooKeeper, wait_until};

use crate::site::{BINARY, Node, Site, is_alive};

pub(crate) const ADMIN_TOKEN: &str = "an-admin-token-for-tests";
const ANY_PORT: [&str; 2] = ["--listen", "127.0.0.1:0"];
const TICKING: &str = "[jobs.tick]\nevery = '200ms'\ncommand = 'echo >> ticks'";

pub(crate) struct Server {
    pub(crate) node: Node,
    pub(crate) address: String,
}

impl Server {
    pub(crate) fn start(site: &Site, name: &str, options: &[&str]) -> Self {
        let mut command = site.serve(name, &[&ANY_PORT, options].concat());
        Self::of(site.spawn(command.env("TICKONCE_ADMIN_TOKEN", ADMIN_TOKEN)))
    }

    /// After some lines for the shell.
    fn start_after(site: &Site, lines: &str) -> Self {
        let script = format!("{lines}; exec \"$0\" serve --listen 127.0.0.1:0");
        Self::of(site.spawn(site.program("sh").args(["-c", &script, BINARY])))
    }

    fn of(node: Node) -> Self {
        let node = node.ready();
        let log = node.log();
        let (_, rest) = log.split_once("the dashboard is at http://").unwrap();
        let address = rest.split('/').next().unwrap().into();
        Self { node, address }
    }

    /// Leaves the answer unread.
    fn send(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        // The node may refuse it before it has all been sent.
        let _ = stream.write_all(text.as_bytes());
        stream
    }

    pub(crate) fn call(&self, token: &str, route: &str, body: Value) -> (u16, Value) {
        answer(&self.send(&request(token, route, &body)))
    }

    pub(crate) fn get(&self, token: &str, path: &str) -> (u16, Value) {
        self.call(token, &format!("GET {path}"), Value::Null)
    }

    pub(crate) fn sign_in(&self, name: &str, password: &str) -> u16 {
        let body = json!({ "name": name, "password": password });
        self.call("", "POST /api/v1/session", body).0
    }
}

fn request(token: &str, route: &str, body: &Value) -> String {
    let body = if body.is_null() {
        String::new()
    } else {
        body.to_string()
    };
    format!(
        "{route} HTTP/1.1\r\nHost: node\r\nX-Tickonce: 1\r\nAuthorization: Bearer {token}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

fn answer(stream: &TcpStream) -> (u16, Value) {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map(Result::unwrap);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();
    (
        head[0][9..12].parse().unwrap(),
        serde_json::from_slice(&body).unwrap_or_default(),
    )
}

/// The exit status.
pub(crate) fn with_input(site: &Site, args: &[&str], input: &str) -> i32 {
    site.write("input", input);
    let input = std::fs::File::open(site.path("input")).unwrap();
    let mut command = site.command(args);
    let command = command
        .stdin(input)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command.status().unwrap().code().unwrap()
}

#[test]
fn changes_straight_on_the_store_are_in_the_audit_log() {
    let site = Site::new("[jobs.dropped]\nevery = '1h'\ncommand = 'true'");
    site.node("a", &[]).stop();
    for line in [
        "jobs add x --every 1h --set env.KEY=s3cret -- true",
        "jobs add x --every 1h --set env.KEY=s3cret -- true",
        "jobs edit x --every 2h",
        "jobs remove x",
        "jobs prune --yes",
    ] {
        site.stdout(&crate::control::words(line));
    }
    site.write("tickonce.toml", TICKING);
    let (_, audit) = Server::start(&site, "a", &[]).get(ADMIN_TOKEN, "/api/v1/audit");
    let actions = audit["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| &entry["action"]);
    assert_eq!(
        Vec::from_iter(actions),
        ["job.prune", "job.remove", "job.edit", "job.add"]
    );
    assert_eq!(
        audit["items"][2]["changes"],
        json!([{ "key": "every", "from": "1h", "to": "2h" }])
    );
    assert!(!audit.to_string().contains("s3cret"));
}

#[test]
fn the_first_start_prints_a_way_in_that_stays_out_of_the_log() {
    let site = Site::new(TICKING);
    let mut server = Server::start_after(&site, "exec >> printed");
    let printed = site.wait_lines("printed", 1).remove(0);
    let (link, code) = printed.split_once("#/setup/").unwrap();
    assert!(link.ends_with(&format!("http://{}/", server.address)));
    assert_eq!(server.get("", "/api/v1/jobs").0, 401);
    server.node.wait_log("the dashboard has no admin yet", 1);
    assert_eq!(server.get("", "/readyz").0, 200);
    let setup = json!({ "code": code, "name": "ops", "password": "correct horse" });
    assert_eq!(
        server.call("", "POST /api/v1/setup", setup).1["role"],
        "admin"
    );
    server.node.stop();
    assert!(!server.node.log().contains(code) && !server.node.log().contains("horse"));

    let server = Server::start_after(&site, "exec >> printed");
    assert_eq!(server.sign_in("ops", "correct horse"), 200);
    assert_eq!(site.lines("printed").len(), 1);
}

#[test]
fn a_busy_port_or_a_weak_token_is_named_before_anything_is_stored() {
    let (site, taken) = (
        Site::new(TICKING),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let address = taken.local_addr().unwrap().to_string();
    let (status, _, stderr) = site.run(&["serve", "--listen", &address]);
    assert!(
        status == 1 && stderr.contains("--listen") && stderr.contains(&address),
        "{stderr}"
    );

    let mut serve = site.serve("a", &ANY_PORT);
    let weak = serve
        .env("TICKONCE_ADMIN_TOKEN", "s3cret")
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&weak.stderr);
    assert_eq!(weak.status.code(), Some(2));
    assert!(stderr.contains("TICKONCE_ADMIN_TOKEN") && !stderr.contains("s3cret"));
    assert!(!site.path("tickonce.db").exists());
}

#[test]
fn a_command_from_the_api_runs_where_it_is_allowed_and_never_sees_the_token() {
    let site = Site::new("");
    let closed = Server::start(&site, "closed", &[]);
    let open = Server::start(&site, "open", &["--allow-commands"]);
    let command = "echo $TICKONCE_NODE ${TICKONCE_ADMIN_TOKEN-withheld} 100% >> seen";
    let job = json!({ "name": "new", "every": "200ms", "command": command });
    assert_eq!(
        closed.call(ADMIN_TOKEN, "POST /api/v1/jobs", job.clone()).0,
        403
    );
    assert_eq!(open.call(ADMIN_TOKEN, "POST /api/v1/jobs", job).0, 201);
    assert_eq!(site.wait_lines("seen", 3)[..3], ["open withheld 100%"; 3]);
    assert_eq!(
        closed.get(ADMIN_TOKEN, "/api/v1/overview").1["counts"]["nodes"],
        2
    );
}

#[test]
fn a_stop_through_another_node_ends_the_whole_group_and_keeps_the_output() {
    let site = Site::new(
        r#"
        [jobs.stubborn]
        once_after = "0s"
        on = "runner"
        grace = "1s"
        command = '''
        echo begun
        sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 100' &
        sleep 100 &
        printf '%s\n' $$ $! >> pids
        wait
        '''
        "#,
    );
    let (_runner, other) = (site.node("runner", &[]), Server::start(&site, "other", &[]));
    let pids = site.wait_pids("pids", 3);
    let cancel = format!("POST /api/v1/runs/{}/cancel", site.runs("stubborn")[0].id);
    assert_eq!(other.call(ADMIN_TOKEN, &cancel, Value::Null).0, 200);
    let run = site.wait_ended("stubborn");
    assert!(!pids.into_iter().any(is_alive));
    assert_eq!((&*run.state, &*site.output(&run)), ("cancelled", "begun\n"));
}

#[test]
fn users_and_tokens_are_managed_straight_on_the_store() {
    let site = Site::new("");
    let add = ["users", "add", "ops", "--role", "admin"];
    assert_eq!(with_input(&site, &add, ""), 2);
    assert_eq!(with_input(&site, &add, "short\n"), 2);
    assert_eq!(with_input(&site, &add, "\u{feff}first one \r\n"), 0);
    assert_eq!(with_input(&site, &add, "first one"), 1);
    let server = Server::start(&site, "a", &[]);
    assert_eq!(server.sign_in("ops", "first one "), 200);

    wait_until("a lock-out", || {
        (server.sign_in("ops", "guess") == 429).then_some(())
    });
    assert_eq!(
        with_input(&site, &["users", "password", "ops"], "second one"),
        0
    );
    assert_eq!(server.sign_in("ops", "second one"), 200);
    for args in [
        &["users", "remove", "ops"][..],
        &["users", "role", "ops", "viewer"],
    ] {
        assert!(site.run(args).2.contains("last admin"));
    }
    assert_eq!(site.json(&["users", "list"])[0]["role"], "admin");

    let token = site.stdout(&["tokens", "add", "prometheus", "--role", "viewer"]);
    assert_eq!(server.get(token.trim(), "/metrics").0, 200);
    let listed = site.json(&["tokens", "list"]);
    site.stdout(&["tokens", "remove", listed[0]["id"].as_str().unwrap()]);
    assert_eq!(server.get(token.trim(), "/metrics").0, 401);
    let (_, audit) = server.get(ADMIN_TOKEN, "/api/v1/audit");
    assert!(
        audit["items"][0]["user"]
            .as_str()
            .unwrap()
            .ends_with("(command line)")
    );
}

#[test]
fn a_request_that_is_malformed_too_large_or_never_finished_is_given_up() {
    let site = Site::new(TICKING);
    let server = Server::start(&site, "a", &[]);
    let mut unfinished = server.send("GET /healthz HTTP/1.1\r\nHost:");
    let long_header = format!("GET / HTTP/1.1\r\nPadding: {}", "x".repeat(33_000));
    let promise = request(ADMIN_TOKEN, "POST /api/v1/jobs", &Value::Null);
    let promise = promise.replace("Length: 0", "Length: 1000000000");
    let longest = format!(
        "GET /healthz HTTP/1.1\r\nPadding: {}\r\n\r\n",
        "x".repeat(32_000)
    );
    for (text, status) in [
        ("hello\r\n\r\n", 400),
        (&longest, 200),
        (&long_header, 431),
        (&promise, 413),
    ] {
        assert_eq!(answer(&server.send(text)).0, status);
    }
    unfinished
        .read_to_end(&mut Vec::new())
        .expect("the node closes the connection");
}

#[test]
fn idle_connections_take_neither_the_nodes_files_nor_a_users_place() {
    let site = Site::new(TICKING);
    let lines = format!("ulimit -n 128; export TICKONCE_ADMIN_TOKEN={ADMIN_TOKEN}");
    let server = Server::start_after(&site, &lines);
    let asking = request(ADMIN_TOKEN, "GET /api/v1/session", &Value::Null);
    let (mut user, mut idle) = (server.send(""), Vec::new());
    for _ in 0..10 {
        user.write_all(asking.as_bytes()).unwrap();
        assert_eq!(answer(&user).0, 200);
        idle.extend((0..40).map(|_| server.send("")));
        assert_eq!(server.get("", "/healthz").0, 200);
    }
    site.wait_more("ticks", 3);
    assert!(site.runs("tick").iter().all(|run| run.state != "failed"));
}

#[test]
fn a_connection_past_a_quarter_of_the_open_files_closes_the_longest_unused() {
    let site = Site::new("");
    let server = Server::start_after(&site, "ulimit -n 128");
    let asking = request("", "GET /healthz", &Value::Null);
    let connect = || Some(server.send(&asking)).filter(|stream| answer(stream).0 == 200);
    let mut open = Vec::from_iter((0..32).map(|_| connect().unwrap()));
    open[0].write_all(asking.as_bytes()).unwrap();
    assert_eq!(answer(&open[0]).0, 200);
    let _one_more = connect().unwrap();
    assert_eq!(open[1].read(&mut [0]).unwrap(), 0);
    // So it was not closed for being idle: this one would have been too.
    open[2].write_all(asking.as_bytes()).unwrap();
    assert_eq!(answer(&open[2]).0, 200);
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn jobs_fire_while_a_flood_holds_up_every_call_of_the_dashboard() {
    let database = tickonce_testkit::Postgres::start_with(&[("max_prepared_transactions", "1")]);
    let asked = "[jobs.asked]\non_demand = true\ncommand = 'echo >> asked'";
    let site = Site::new(&format!("{TICKING}\n{asked}")).on(database.url() + "?shedlock_time=utc");
    // Only the dashboard reads ShedLock's table here, so a lock on it holds up nothing else.
    database.sql(
        "CREATE TABLE shedlock (name varchar(64) PRIMARY KEY, lock_until timestamp NOT NULL,
           locked_at timestamp NOT NULL, locked_by varchar(255) NOT NULL)",
    );
    let server = Server::start(&site, "a", &[]);
    let path = "/api/v1/locks?layout=shedlock";
    assert_eq!(server.get(ADMIN_TOKEN, path).0, 200);
    database.sql("BEGIN; LOCK TABLE shedlock; PREPARE TRANSACTION 'held'");

    let asking = request(ADMIN_TOKEN, &format!("GET {path}"), &Value::Null);
    let flood = Vec::from_iter((0..200).map(|_| server.send(&asking)));
    let waiting = "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted";
    wait_until("the dashboard to hang", || {
        (database.sql(waiting).trim() == "t").then_some(())
    });
    site.wait_more("ticks", 5);
    // For this the node has to read from the store, as well as write.
    site.stdout(&["jobs", "run", "asked"]);
    site.wait_lines("asked", 1);
    assert_eq!(server.get("", "/healthz").0, 200);
    assert!(!server.node.log().contains("no answer"));

    database.sql("ROLLBACK PREPARED 'held'");
    let statuses = flood.iter().map(|stream| answer(stream).0);
    assert_eq!(
        std::collections::BTreeSet::from_iter(statuses),
        [200, 503].into()
    );
}

#[test]
fn a_jobs_fields_on_the_command_line_are_those_of_the_api() {
    let site = Site::new(
        "[jobs.asked]\non_demand = true\ncommand = 'true'\n\
         [jobs.done]\nonce_after = '1ms'\ncommand = 'true'\n",
    );
    let server = Server::start(&site, "a", &[]);
    site.wait_ended("done");
    site.stdout(&["jobs", "add", "stray", "--once-after", "1d", "--", "true"]);
    for (name, state, declared) in [
        ("asked", "on_demand", true),
        ("done", "finished", true),
        ("stray", "unattended", false),
    ] {
        let shown = site.json(&["jobs", "show", name]);
        assert!(
            shown["state"] == state && shown["declared"] == declared,
            "{shown}"
        );
        let (_, served) = server.get(ADMIN_TOKEN, &format!("/api/v1/jobs/{name}"));
        // An unattended job that is not yet due has been so since it was read.
        for field in ["kind", "cause"] {
            assert_eq!(shown["troubles"][0][field], served["troubles"][0][field]);
        }
        for (field, value) in shown.as_object().unwrap() {
            assert!(
                ["edited_keys", "overridden_keys", "troubles"].contains(&field.as_str())
                    || served.get(field) == Some(value),
                "{field}: {served}"
            );
        }
    }
    let (_, nodes) = server.get(ADMIN_TOKEN, "/api/v1/nodes");
    for command in [&["nodes"][..], &["nodes", "list"]] {
        assert_eq!(
            site.json(command)[0]["session"],
            nodes["items"][0]["session"]
        );
    }
    for state in ["timed_out", "timed-out"] {
        assert_eq!(
            server
                .get(ADMIN_TOKEN, &format!("/api/v1/runs?state={state}"))
                .0,
            200
        );
    }
}

#[test]
fn no_spelling_of_a_memory_store_takes_a_token() {
    for store in ["memory:", "MEMORY:", "memory://"] {
        let add = ["tokens", "add", "a", "--role", "admin", "--store", store];
        let (status, _, stderr) = Site::new("").run(&add);
        assert!(
            status == 2 && stderr.contains("TICKONCE_ADMIN_TOKEN"),
            "{store}: {stderr}"
        );
    }
}

#[test]
#[ignore = "needs etcd and ZooKeeper; run scripts/test"]
fn a_node_is_not_ready_while_a_store_that_holds_only_locks_is_away() {
    let check = |store: &Ensemble| {
        let site = Site::new("").on(store.url());
        let server = Server::start(&site, "a", &[]);
        let becomes = |status| {
            wait_until("readiness to change", || {
                (server.get("", "/readyz").0 == status).then_some(())
            });
        };
        becomes(200);
        store.stop();
        becomes(503);
        store.restart();
        becomes(200);
    };
    check(&Etcd::start());
    check(&ZooKeeper::start());
}
