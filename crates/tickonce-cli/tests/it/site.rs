//! A directory with a jobs file, and the nodes that serve it.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};

use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;
use tickonce_testkit::wait_until;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_tickonce");

/// In a job's command, `$NOW` is the seconds since boot, which no fake clock reaches.
const NOW: &str = "$(read -r now _ < /proc/uptime; echo $now)";

pub(crate) struct Site {
    dir: TempDir,
    variables: Vec<(&'static str, String)>,
}

impl Site {
    /// On the default store.
    pub(crate) fn new(jobs: &str) -> Self {
        let site = Self {
            dir: tempfile::tempdir().unwrap(),
            variables: Vec::new(),
        };
        site.write("tickonce.toml", jobs);
        site
    }

    pub(crate) fn on(self, store: String) -> Self {
        self.with("TICKONCE_STORE", store)
    }

    /// A variable for all that it starts.
    pub(crate) fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text.replace("$NOW", NOW)).unwrap();
    }

    /// The whole lines that commands have written to a file so far.
    pub(crate) fn lines(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.path(name)).unwrap_or_default();
        let whole = text
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'));
        whole.map(String::from).collect()
    }

    pub(crate) fn wait_lines(&self, name: &str, count: usize) -> Vec<String> {
        wait_until(&format!("{count} lines in {name}"), || {
            Some(self.lines(name)).filter(|lines| lines.len() >= count)
        })
    }

    /// Waits until a file has grown by `count` lines.
    pub(crate) fn wait_more(&self, name: &str, count: usize) -> Vec<String> {
        self.wait_lines(name, self.lines(name).len() + count)
    }

    pub(crate) fn wait_pids(&self, name: &str, count: usize) -> Vec<i32> {
        self.wait_lines(name, count)
            .iter()
            .map(|line| line.parse().unwrap())
            .collect()
    }

    pub(crate) fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir.path()).stdin(Stdio::null());
        for variable in [
            "TICKONCE_STORE",
            "TICKONCE_LOCKS",
            "TICKONCE_NAMESPACE",
            "TICKONCE_ADMIN_TOKEN",
            "TICKONCE_API_URL",
            "TICKONCE_API_TOKEN",
            "RUST_LOG",
        ] {
            command.env_remove(variable);
        }
        // A test that wants the dashboard says `--listen`, which counts for more.
        command.env("TICKONCE_LISTEN", "off");
        command.envs(self.variables.iter().cloned());
        command
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(BINARY);
        command.args(args);
        command
    }

    /// The exit status, standard output and standard error.
    pub(crate) fn run(&self, args: &[&str]) -> (i32, String, String) {
        let Output {
            status,
            stdout,
            stderr,
        } = self.command(args).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        (status.code().unwrap(), text(&stdout), text(&stderr))
    }

    pub(crate) fn stdout(&self, args: &[&str]) -> String {
        let (status, stdout, stderr) = self.run(args);
        assert_eq!(status, 0, "{args:?}: {stderr}");
        stdout
    }

    pub(crate) fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.stdout(&[args, &["--json"]].concat())).unwrap()
    }

    /// A job's history, oldest first.
    pub(crate) fn runs(&self, job: &str) -> Vec<Run> {
        let runs = self.json(&["runs", "list", "--job", job, "--limit", "100000"]);
        let mut runs: Vec<Run> = serde_json::from_value(runs).unwrap();
        runs.sort_by_key(|run| run.due);
        runs
    }

    /// The first run of a job to have started and ended.
    pub(crate) fn wait_ended(&self, job: &str) -> Run {
        wait_until(&format!("a run of {job} to end"), || {
            self.runs(job)
                .into_iter()
                .find(|run| run.started.is_some() && run.finished.is_some())
        })
    }

    /// The first run of a job that is in this state.
    pub(crate) fn wait_run(&self, job: &str, state: &str) -> Run {
        wait_until(&format!("a run of {job} to be {state}"), || {
            self.runs(job).into_iter().find(|run| run.state == state)
        })
    }

    /// What `jobs show --json` gives, once `holds` is true of it.
    pub(crate) fn wait_job(&self, job: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_until(&format!("job {job} to change"), || {
            Some(self.json(&["jobs", "show", job])).filter(&holds)
        })
    }

    pub(crate) fn output(&self, run: &Run) -> String {
        self.stdout(&["runs", "logs", &run.id])
    }

    pub(crate) fn serve(&self, name: &str, options: &[&str]) -> Command {
        self.command(&[&["serve", "--node", name], options].concat())
    }

    /// Starts a node and waits until it serves.
    pub(crate) fn node(&self, name: &str, options: &[&str]) -> Node {
        self.spawn(&mut self.serve(name, options)).ready()
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> Node {
        let log = tempfile::Builder::new().suffix(".log").tempfile().unwrap();
        let stderr = File::options().append(true).open(log.path()).unwrap();
        let command = command
            .process_group(0)
            .stdout(Stdio::null())
            .stderr(stderr);
        Node {
            child: command.spawn().unwrap(),
            log,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct Run {
    pub(crate) id: String,
    pub(crate) due: Timestamp,
    pub(crate) last_due: Timestamp,
    pub(crate) firings: i64,
    pub(crate) state: String,
    pub(crate) reason: Option<String>,
    pub(crate) node: Option<String>,
    pub(crate) token: Option<String>,
    pub(crate) started: Option<Timestamp>,
    pub(crate) finished: Option<Timestamp>,
}

/// Killed on drop, whereupon its guard ends its commands.
pub(crate) struct Node {
    child: Child,
    log: tempfile::NamedTempFile,
}

impl Node {
    pub(crate) fn ready(mut self) -> Self {
        wait_until("the node to serve", || {
            assert_eq!(self.child.try_wait().unwrap(), None);
            self.log().contains("serving").then_some(())
        });
        self
    }

    /// That of its dashboard.
    pub(crate) fn url(&self) -> String {
        wait_until("the dashboard", || {
            Some(
                self.log()
                    .split_once("dashboard is at ")?
                    .1
                    .split_once('\n')?
                    .0
                    .split(' ')
                    .next()?
                    .into(),
            )
        })
    }

    pub(crate) fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub(crate) fn signal(&self, signal: Signal) {
        send(self.pid(), signal);
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    pub(crate) fn wait_log(&self, text: &str, times: usize) {
        wait_until(&format!("{text:?} in the log"), || {
            (self.log().matches(text).count() >= times).then_some(())
        });
    }

    pub(crate) fn wait(&mut self) -> ExitStatus {
        wait_until("the node to exit", || self.child.try_wait().unwrap())
    }

    /// Shuts it down, which must succeed.
    pub(crate) fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait().code(), Some(0));
    }

    pub(crate) fn guard(&self) -> i32 {
        wait_until("a guard", || {
            let mut children = children(self.pid()).into_iter();
            children.find(|pid| is_alive(*pid) && proc(*pid, "cmdline") == "tickonce\0guard\0")
        })
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- log of node {}\n{}", self.pid(), self.log());
        }
    }
}

pub(crate) fn send(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// Empty if the process is gone.
pub(crate) fn proc(pid: i32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
}

/// A line of /proc/PID/status.
pub(crate) fn status(pid: i32, name: &str) -> Option<String> {
    let status = proc(pid, "status");
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(String::from)
}

pub(crate) fn is_alive(pid: i32) -> bool {
    status(pid, "State").is_some_and(|state| state != "Z" && state != "X")
}

pub(crate) fn wait_dead(pids: &[i32]) {
    wait_until("the processes to end", || {
        (!pids.iter().any(|pid| is_alive(*pid))).then_some(())
    });
}

/// Zombies included.
pub(crate) fn children(parent: i32) -> Vec<i32> {
    let entries = fs::read_dir("/proc").unwrap();
    let pids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|pid| status(*pid, "PPid") == Some(parent.to_string()))
        .collect()
}

/// What `$NOW` gives a command.
pub(crate) fn uptime() -> f64 {
    let text = fs::read_to_string("/proc/uptime").unwrap();
    text.split(' ').next().unwrap().parse().unwrap()
}

/// Preloads faketime's library. Its wrapper would stand between a test and the node's signals.
pub(crate) fn fake_clock(command: &mut Command) -> &mut Command {
    let ask = Command::new("faketime")
        .args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"])
        .output();
    let library = String::from_utf8(ask.expect("faketime should be installed").stdout).unwrap();
    command
        .env("LD_PRELOAD", library.trim())
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
}

/// The history accounts for each due time, a `period` of milliseconds apart, exactly once.
pub(crate) fn assert_unbroken(runs: &[Run], period: i64) {
    for run in runs {
        let span = run.last_due.duration_since(run.due).as_millis() as i64;
        assert_eq!(span, (run.firings - 1) * period, "{run:?}");
    }
    for pair in runs.windows(2) {
        let step = pair[1].due.duration_since(pair[0].last_due).as_millis() as i64;
        assert_eq!(step, period, "{pair:#?}");
    }
}
