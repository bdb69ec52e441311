//! A cluster, and Java and Python programs that use it. Each has a test driver, which prints a line for each event.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Signal;
use tickonce_testkit::{Postgres, Proxy, wait_until};

use crate::site::{Node, Site, send};

#[derive(Clone, Copy, Debug)]
pub(super) enum Language {
    Java,
    Python,
}

impl Language {
    /// From the built package, which is built again only if its source has changed.
    fn driver(self) -> Command {
        let (root, name) = (
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."),
            format!("{self:?}").to_lowercase(),
        );
        let built = PathBuf::from(env!("CARGO_TARGET_TMPDIR"))
            .join("clients")
            .join(&name);
        let build = Command::new("bash")
            .arg(root.join(format!("scripts/{name}-client")))
            .arg("build")
            .arg(&built)
            .output()
            .unwrap();
        assert!(
            build.status.success(),
            "{}",
            String::from_utf8_lossy(&build.stderr)
        );
        match self {
            Self::Java => {
                let (mut java, path) = (
                    Command::new("java"),
                    std::fs::read_to_string(built.join("classpath")).unwrap(),
                );
                // Debian's Spring defines its proxies' classes by reflection.
                java.args([
                    "-XX:TieredStopAtLevel=1",
                    "--add-opens",
                    "java.base/java.lang=ALL-UNNAMED",
                    "-cp",
                    path.trim(),
                    "Driver",
                ]);
                java
            }
            Self::Python => {
                let mut python = Command::new(built.join("venv/bin/python"));
                python
                    .arg("-B")
                    .arg(root.join("clients/python/tests/driver.py"))
                    .env_remove("PYTHONPATH");
                python
            }
        }
    }
}

pub(super) struct Cluster {
    pub(super) nodes: Vec<Node>,
    pub(super) site: Site,
    pub(super) token: String,
    programs: AtomicUsize,
    _server: Postgres,
}

impl Cluster {
    pub(super) fn of(nodes: usize) -> Self {
        let server = Postgres::start_plain(&[("fsync", "off")]);
        let site = Site::new("[jobs.other]\non_demand = true\ncommand = 'true'").on(server.url());
        let token = site
            .stdout(&["tokens", "add", "shop", "--role", "worker"])
            .trim()
            .into();
        let nodes = (0..nodes)
            .map(|at| site.node(&format!("node-{at}"), &["--listen", "127.0.0.1:0"]))
            .collect();
        Self {
            nodes,
            site,
            token,
            programs: AtomicUsize::new(0),
            _server: server,
        }
    }

    /// Of these nodes, in this order.
    pub(super) fn urls(&self, nodes: &[usize]) -> String {
        Vec::from_iter(nodes.iter().map(|at| self.nodes[*at].url())).join(",")
    }

    /// With its URL.
    pub(super) fn proxy_to(&self, node: usize) -> (Proxy, String) {
        let url = self.nodes[node].url();
        let proxy = Proxy::start(
            url.trim_end_matches('/')
                .rsplit(':')
                .next()
                .unwrap()
                .parse()
                .unwrap(),
        );
        let url = format!("http://127.0.0.1:{}", proxy.port());
        (proxy, url)
    }

    pub(super) fn start(&self, language: Language, urls: &str, line: &str) -> Program<'_> {
        self.start_with(language, (urls, &self.token), line)
    }

    pub(super) fn start_with(
        &self,
        language: Language,
        (urls, token): (&str, &str),
        line: &str,
    ) -> Program<'_> {
        let name = format!("program-{}", self.programs.fetch_add(1, Ordering::Relaxed));
        let file = |suffix| File::create(self.site.path(&format!("{name}.{suffix}"))).unwrap();
        let mut driver = language.driver();
        driver
            .args(line.split(' '))
            .env("TICKONCE_API_URL", urls)
            .env("TICKONCE_API_TOKEN", token);
        let child = driver
            .stdout(file("out"))
            .stderr(file("err"))
            .spawn()
            .unwrap();
        Program {
            child,
            name,
            site: &self.site,
        }
    }

    /// Returns once it has started. `line` is its name, its lease and its set of jobs.
    pub(super) fn worker(&self, language: Language, urls: &str, line: &str) -> Program<'_> {
        let worker = self.start(language, urls, &format!("worker {line}"));
        worker.wait_for("ready", 1);
        worker
    }
}

#[derive(Clone, Debug)]
pub(super) struct Event(BTreeMap<String, String>);

impl Event {
    pub(super) fn text(&self, field: &str) -> &str {
        &self.0[field]
    }

    pub(super) fn number(&self, field: &str) -> i64 {
        self.text(field).parse().unwrap()
    }
}

/// Those of one kind among these lines.
pub(super) fn events(lines: &[String], kind: &str) -> Vec<Event> {
    let field = |word: &str| {
        word.split_once('=')
            .map(|(name, value)| (name.into(), value.into()))
    };
    let of_kind = lines
        .iter()
        .filter(|line| line.split(' ').next() == Some(kind));
    of_kind
        .map(|line| Event(line.split(' ').filter_map(field).collect()))
        .collect()
}

/// Killed on drop.
pub(super) struct Program<'a> {
    child: Child,
    name: String,
    site: &'a Site,
}

impl Program<'_> {
    pub(super) fn lines(&self) -> Vec<String> {
        self.site.lines(&format!("{}.out", self.name))
    }

    pub(super) fn events(&self, kind: &str) -> Vec<Event> {
        events(&self.lines(), kind)
    }

    pub(super) fn wait_for(&self, kind: &str, count: usize) -> Vec<Event> {
        wait_until(&format!("{count} of {kind:?}"), || {
            Some(self.events(kind)).filter(|all| all.len() >= count)
        })
    }

    pub(super) fn errors(&self) -> String {
        std::fs::read_to_string(self.site.path(&format!("{}.err", self.name))).unwrap()
    }

    pub(super) fn signal(&self, signal: Signal) {
        send(self.child.id() as i32, signal);
    }

    /// Its exit status.
    pub(super) fn wait(&mut self) -> Option<i32> {
        wait_until("the program to exit", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            let lines = self
                .lines()
                .into_iter()
                .filter(|line| !line.starts_with("beat"));
            eprintln!(
                "--- {}\n{}\n{}",
                self.name,
                Vec::from_iter(lines).join("\n"),
                self.errors()
            );
        }
    }
}
