use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tickonce_testkit::{Security, Smtp, ca_file, wait_until};

use crate::site::Site;

const SECRET: &str = "t0ken-s3cretvalue";
const FAST: [&str; 4] = ["--lease", "10s", "--listen", "127.0.0.1:0"];
const JOB: &str = r#"
[jobs."备份"]
every = "1s"
command = 'echo "磁盘已满 [$HOOK$PASSWORD]"; test -e mended'
"#;

/// A webhook that gives one answer to everything.
pub(crate) struct Hook {
    pub(crate) url: String,
    bodies: Arc<Mutex<Vec<Value>>>,
}

impl Hook {
    pub(crate) fn start(reply: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/{SECRET}", listener.local_addr().unwrap());
        let bodies = Arc::<Mutex<Vec<Value>>>::default();
        let kept = bodies.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let mut stream = BufReader::new(stream.unwrap());
                let head = (&mut stream).lines().map(Result::unwrap);
                let head: Vec<String> = head.take_while(|line| !line.is_empty()).collect();
                let length = head
                    .iter()
                    .find_map(|it| it.strip_prefix("content-length: "));
                let mut body = vec![0; length.unwrap().parse().unwrap()];
                stream.read_exact(&mut body).unwrap();
                (kept.lock().unwrap()).push(serde_json::from_slice(&body).unwrap());
                let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}", reply.len());
                write!(stream.get_mut(), "{head}\r\n\r\n{reply}").unwrap();
            }
        });
        Self { url, bodies }
    }

    pub(crate) fn wait(&self, count: usize) -> Vec<Value> {
        wait_until(&format!("{count} notices"), || {
            Some(self.bodies.lock().unwrap().clone()).filter(|all| all.len() >= count)
        })
    }
}

#[test]
fn two_nodes_send_one_alert_and_one_all_clear_past_a_hung_mail_server_and_keep_the_secret() {
    let (hook, hung) = (
        Hook::start(String::new()),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let site = Site::new(&format!(
        r#"{JOB}
        [alerts.chat]
        webhook = {{ url = "${{HOOK}}" }}
        on = "failed"
        [alerts.mail]
        mail = {{ smtp = "smtp://{}", from = "a@example.org", to = "b@example.org" }}
        timeout = "1s""#,
        hung.local_addr().unwrap()
    ));
    let start = |name| {
        site.spawn(site.serve(name, &FAST).env("HOOK", &hook.url))
            .ready()
    };
    let mut nodes = [start("a"), start("b")];
    let first = hook.wait(1).remove(0);
    assert_eq!(first["subject"], "[tickonce] 备份 failed");
    assert_eq!(first["events"][0]["output"], "磁盘已满 []");
    assert_eq!(first["events"][0]["run"]["state"], "failed");
    wait_until("the list to show both", || {
        let list = site.json(&["alerts", "list"]);
        let error = &list[1]["failure"]["error"];
        (list[0]["open"][0]["job"] == "备份" && error == "timed out: no answer within 1s")
            .then_some(())
    });
    let table = site.stdout(&["alerts", "list"]);
    assert!(
        table.contains("timed out") && table.contains("not yet"),
        "{table}"
    );

    site.write("mended", "");
    hook.wait(2);
    nodes.iter_mut().for_each(|node| node.stop());
    let sent = hook.wait(2);
    assert_eq!(sent.len(), 2);
    assert_eq!(
        sent[1]["subject"],
        "[tickonce] All clear: 备份 has recovered"
    );
    let stored = ["tickonce.db", "tickonce.db-wal"].map(|name| std::fs::read(site.path(name)));
    let stored = stored.into_iter().flatten().flatten().collect::<Vec<u8>>();
    let all = String::from_utf8_lossy(&stored).into_owned() + &nodes[0].log() + &nodes[1].log();
    assert!(all.contains("tickonce.alerts") && !all.contains(SECRET));
}

#[test]
fn a_reloaded_file_adds_an_alert_unless_its_variable_is_missing() {
    let (hook, site) = (Hook::start(String::new()), Site::new(JOB));
    let node = site
        .spawn(site.serve("a", &FAST).env("CHAT", &hook.url))
        .ready();
    let file = |variable| format!("{JOB}[alerts.ops]\nwebhook = {{ url = \"${{{variable}}}\" }}");
    site.write("tickonce.toml", &file("NO_SUCH"));
    node.wait_log("the variable NO_SUCH is not set", 1);
    let (status, _, stderr) = site.run(&["serve", "--listen", "off"]);
    assert_eq!(status, 2, "{stderr}");
    site.stdout(&["check"]);

    site.write("tickonce.toml", &file("CHAT"));
    let event = hook.wait(1)[0]["events"][0].clone();
    let (dashboard, run) = event["link"]
        .as_str()
        .unwrap()
        .split_once("#/runs/")
        .unwrap();
    assert_eq!(event["run"]["id"], run);
    assert!(
        node.log()
            .contains(&format!("the dashboard is at {dashboard}"))
    );
}

#[test]
fn a_test_fails_on_a_robots_refusal_without_repeating_its_key() {
    let hook =
        Hook::start(json!({ "errcode": 93000, "errmsg": format!("no {SECRET}") }).to_string());
    let site = Site::new(&format!(
        "[alerts.plain]\nwebhook = {{ url = {0:?} }}\n[alerts.robot]\nwebhook = {{ url = {0:?}, format = \"wecom\" }}",
        hook.url
    ));
    let (status, stdout, stderr) = site.run(&["alerts", "test"]);
    assert_eq!((status, &*stdout), (1, "alert \"plain\": sent a test\n"));
    let refusal =
        "error: alert \"robot\": webhook: WeCom refused it with code 93000: no [hidden]\n";
    assert_eq!(stderr, refusal);
    let one = site.json(&["alerts", "test", "tickonce.toml", "--alert", "plain"]);
    assert_eq!(
        one,
        json!([{ "name": "plain", "sent": true, "error": null }])
    );
    assert_eq!(site.run(&["alerts", "test", "--alert", "other"]).0, 2);
    assert_eq!(hook.wait(3).len(), 3);
    assert!(!site.path("tickonce.db").exists());
}

#[test]
fn output_goes_to_sendmail_as_from_cron() {
    let site = Site::new(
        r#"
        [jobs.report]
        every = "1s"
        max_runs = 1
        command = "echo hello"
        [alerts.cron]
        mail = { sendmail = "./sendmail", from = "jobs@example.org", to = "root, b@example.org" }
        on = ["output"]"#,
    );
    let install = |script: &str| {
        // Written by another process, so that no child of ours inherits it open for writing.
        let write = ["-c", "printf '#!/bin/sh\n%s\n' \"$0\" > sendmail", script];
        assert!(site.program("sh").args(write).status().unwrap().success());
        std::fs::set_permissions(site.path("sendmail"), PermissionsExt::from_mode(0o755)).unwrap();
    };
    let missing = "alert \"cron\" cannot send, since this host has no ./sendmail";
    let apart = [&FAST[..], &["--store", "memory:"]].concat();
    assert!(site.node("a", &apart).log().contains(missing));
    install("echo no such queue >&2; sleep 0.1; exit 75");
    let (status, _, stderr) = site.run(&["alerts", "test"]);
    assert!(
        status == 1 && stderr.contains("75) no such queue"),
        "{stderr}"
    );

    install("{ echo \"$@\"; cat; } > new; mv new mail");
    let node = site.node("a", &FAST);
    assert!(!node.log().contains(missing));
    let mail = site.wait_lines("mail", 1);
    assert_eq!(mail[0], "-i -f jobs@example.org root b@example.org");
    for line in [
        "To: root, b@example.org",
        "Subject: [tickonce] report wrote output",
        "  hello",
    ] {
        assert!(mail.iter().any(|found| found == line), "{mail:#?}");
    }
}

#[test]
fn a_200_that_is_not_the_robots_own_is_no_delivery() {
    let hook = Hook::start("<html>Sign in to this network</html>".into());
    let site = Site::new(&format!(
        "[alerts.robot]\nwebhook = {{ url = {:?}, format = 'feishu' }}",
        hook.url
    ));
    let (status, _, stderr) = site.run(&["alerts", "test"]);
    assert!(
        status == 1 && stderr.contains("not as Feishu confirms"),
        "{stderr}"
    );
}

#[test]
fn what_sendmail_refuses_goes_again_without_the_output() {
    let site = Site::new(
        &format!("{JOB}[alerts.ops]\nmail = {{ sendmail = './sendmail', to = 'root' }}")
            .replace("磁盘已满", "spam.test")
            .replace("备份", "backup"),
    );
    let script = "cat > new; grep -q spam.test new && exit 65; mv new mail";
    let write = "printf '#!/bin/sh\n%s\n' \"$0\" > sendmail; chmod +x sendmail";
    assert!(
        site.program("sh")
            .args(["-c", write, script])
            .status()
            .unwrap()
            .success()
    );
    let _node = site.node("a", &FAST);
    let mail = site.wait_lines("mail", 1).join("\n");
    assert!(
        mail.contains("backup failed") && mail.contains("[left out"),
        "{mail}"
    );
}

#[test]
#[ignore = "needs aiosmtpd; run scripts/test"]
fn a_failure_is_mailed_over_starttls_with_a_password_from_the_environment() {
    let server = Smtp::start(Security::Starttls);
    let (user, password) = server.account();
    let site = Site::new(&format!(
        r#"{JOB}
        [alerts.ops.mail]
        smtp = {:?}
        from = "jobs@example.org"
        to = ["ops@example.org"]
        user = {user:?}
        password = "${{PASSWORD}}"
        ca = {:?}"#,
        server.url(),
        ca_file()
    ));
    let _node = site
        .spawn(site.serve("a", &FAST).env("PASSWORD", password))
        .ready();
    let mail = wait_until("a mail", || server.mails().into_iter().next());
    let mail: Value = serde_json::from_str(&mail).unwrap();
    assert!(mail["tls"] == true && mail["signed_in"] == true);
    assert_eq!(mail["headers"]["subject"], "[tickonce] 备份 failed");
    let body = mail["body"].as_str().unwrap();
    assert!(
        body.contains("Node: a\n") && body.contains("  磁盘已满 []\n"),
        "{body}"
    );
}

#[test]
fn a_nodes_death_is_told_and_so_is_the_job_that_only_it_could_run() {
    let hook = Hook::start(String::new());
    let site = Site::new(&format!(
        "[jobs.on-b]\non_demand = true\non = 'b'\ncommand = 'true'\n\
         [alerts.ops]\nwebhook.url = {:?}",
        hook.url
    ));
    let lease = ["--lease", "8s"];
    let (b, _a) = (site.node("b", &lease), site.node("a", &lease));
    drop(b);
    wait_until("the node to be silent", || {
        let nodes = site.stdout(&["nodes"]);
        let is_b = |line: &str| line.starts_with("b ") && line.contains(" silent ");
        nodes.lines().any(is_b).then_some(())
    });
    for (subject, name, kind) in [("node", "b", "node"), ("job", "on-b", "unattended")] {
        wait_until(&format!("an event of the kind {kind}"), || {
            let notices = hook.wait(1);
            let mut events = notices
                .iter()
                .flat_map(|notice| notice["events"].as_array().unwrap());
            events
                .any(|event| event[subject] == name && event["kind"] == kind)
                .then_some(())
        });
    }
}

#[test]
fn a_node_warns_of_an_alerts_name_that_is_no_job_here_or_in_the_store() {
    let hook = Hook::start(String::new());
    let job = |name| format!("[jobs.{name}]\non_demand = true\ncommand = 'true'\n");
    let site = Site::new(&job("elsewhere"));
    site.node("a", &[]).stop();
    let alert = format!(
        "[alerts.ops]\njobs = ['elsewhere', 'here', 'misspelt']\nwebhook.url = {:?}",
        hook.url
    );
    site.write("tickonce.toml", &(job("here") + &alert));
    let node = site.node("b", &[]);
    node.wait_log("names \"misspelt\", which is no job", 1);
    assert_eq!(node.log().matches("which is no job").count(), 1);
}
