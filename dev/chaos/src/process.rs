//! A round's hold on one node or worker: its process, its proxies and its files.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tickonce_testkit::history::Time;
use tickonce_testkit::{Proxy, wait_until};

use crate::journal::{Reader, Seen};
use crate::node::Orders;
use crate::worker;
use crate::workload::{WORKERS, Workload};

/// faketime's wrapper would stand between a node and its signals.
static FAKETIME: LazyLock<String> = LazyLock::new(|| {
    let ask = ["-m", "-f", "+0", "printenv", "LD_PRELOAD"];
    let output = Command::new("faketime").args(ask).output();
    let output = output.expect("faketime is not installed: run scripts/test --install-only");
    String::from_utf8_lossy(&output.stdout).trim().into()
});

pub(crate) struct Node {
    pub(crate) name: &'static str,
    /// All its ways to the store.
    pub(crate) proxies: Vec<Proxy>,
    orders: Orders,
    /// Whether its output reaches the files through the round, since a limit on file sizes may hit it.
    is_piped: bool,
    lives: u32,
    life: Option<Life>,
}

struct Life {
    child: Child,
    journal: Reader,
    copiers: Vec<JoinHandle<()>>,
}

impl Node {
    pub(crate) fn new(
        name: &'static str,
        proxies: Vec<Proxy>,
        orders: Orders,
        is_piped: bool,
    ) -> Self {
        Self {
            name,
            proxies,
            orders,
            is_piped,
            lives: 0,
            life: None,
        }
    }

    fn file(&self, extension: &str) -> PathBuf {
        let name = format!("{}-{}.{extension}", self.name, self.lives);
        self.orders.folder.join(name)
    }

    fn command(&self) -> Command {
        if WORKERS.contains(&self.name) {
            return worker::command(&self.orders);
        }
        let mut command = Command::new(std::env::current_exe().expect("where is this program?"));
        command.args([
            "node",
            &serde_json::to_string(&self.orders).expect("orders are plain data"),
        ]);
        command
    }

    /// Its next process has this workload.
    pub(crate) fn deploy(&mut self, workload: Workload) {
        self.orders.workload = workload;
    }

    /// Starts a process whose wall clock is `skew` seconds ahead.
    pub(crate) fn start(&mut self, skew: i64) {
        assert!(self.life.is_none(), "node {} is running", self.name);
        self.lives += 1;
        let mut command = self.command();
        command.stdin(Stdio::piped());
        // The kernel hangs up a whole group that loses its shell while a member is frozen.
        command.process_group(0);
        if skew != 0 {
            command
                .env("LD_PRELOAD", &*FAKETIME)
                .env("FAKETIME", format!("{skew:+}"))
                .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        }
        let mut copiers = Vec::new();
        let mut output = |extension| -> Stdio {
            let mut file = File::create(self.file(extension)).expect("cannot make a node's file");
            if !self.is_piped {
                return file.into();
            }
            let (mut from, to) = std::io::pipe().expect("cannot make a pipe");
            copiers.push(std::thread::spawn(move || {
                std::io::copy(&mut from, &mut file).expect("cannot write a node's file");
            }));
            to.into()
        };
        command.stdout(output("journal")).stderr(output("log"));
        self.life = Some(Life {
            child: command.spawn().expect("cannot start a node"),
            journal: Reader::open(self.name, &self.file("journal")),
            copiers,
        });
    }

    fn life(&mut self) -> &mut Life {
        self.life.as_mut().expect("the node is running")
    }

    pub(crate) fn pid(&self) -> Option<Pid> {
        self.life.as_ref().map(|life| Pid::from_child(&life.child))
    }

    /// How far its wall clock is ahead, once it is up.
    pub(crate) fn skew(&self) -> Option<Time> {
        self.life.as_ref()?.journal.skew
    }

    pub(crate) fn has_lived(&self) -> bool {
        self.lives > 0
    }

    pub(crate) fn has_added_all(&self) -> bool {
        self.life
            .as_ref()
            .is_some_and(|life| life.journal.has_added_all)
    }

    /// Reads what is new in its journal. It must not have ended by itself.
    pub(crate) fn catch_up(&mut self, seen: &mut Seen) {
        let Some(life) = &mut self.life else { return };
        life.journal.catch_up(seen);
        if let Some(status) = life.child.try_wait().expect("cannot wait for a node") {
            panic!("node {} has ended by itself: {status}", self.name);
        }
    }

    pub(crate) fn kill(&mut self, seen: &mut Seen) {
        self.catch_up(seen);
        self.life().child.kill().expect("cannot kill a node");
        self.bury(seen);
    }

    pub(crate) fn shut_down(&mut self, seen: &mut Seen) {
        self.life().child.stdin = None;
        let status = self.bury(seen);
        assert!(status.success(), "node {}: {status}", self.name);
    }

    /// Ends it, whatever state it is in, and reads what it has said.
    pub(crate) fn abandon(&mut self, seen: &mut Seen) {
        if let Some(life) = &mut self.life {
            let _ = life.child.kill();
            let _ = life.child.wait();
            self.read_to_end(seen);
        }
    }

    fn read_to_end(&mut self, seen: &mut Seen) {
        let mut life = self.life.take().expect("the node is running");
        for copier in life.copiers {
            copier.join().expect("a node's output is lost");
        }
        life.journal.catch_up(seen);
    }

    fn bury(&mut self, seen: &mut Seen) -> ExitStatus {
        let status = wait_until(&format!("the end of node {}", self.name), || {
            self.life()
                .child
                .try_wait()
                .expect("cannot wait for a node")
        });
        self.read_to_end(seen);
        assert_eq!(self.logged("panicked"), 0, "node {} panicked", self.name);
        status
    }

    /// How often its latest process has logged this.
    pub(crate) fn logged(&self, text: &str) -> usize {
        let log = fs::read(self.file("log")).expect("cannot read a node's log");
        String::from_utf8_lossy(&log).matches(text).count()
    }

    /// Returns when all its threads stand still.
    pub(crate) fn freeze(&mut self) {
        let pid = self.signal(Signal::STOP);
        let status = waitpid(Some(pid), WaitOptions::UNTRACED).expect("cannot wait for a node");
        let stopped = status.is_some_and(|(_, status)| status.stopped());
        assert!(stopped, "node {} did not freeze", self.name);
    }

    pub(crate) fn thaw(&mut self) {
        self.signal(Signal::CONT);
    }

    fn signal(&mut self, signal: Signal) -> Pid {
        let pid = Pid::from_child(&self.life().child);
        kill_process(pid, signal).expect("cannot signal a node");
        pid
    }

    pub(crate) fn disturbed(&self) -> u64 {
        self.proxies.iter().map(Proxy::disturbed).sum()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(life) = &mut self.life {
            let _ = life.child.kill();
            let _ = life.child.wait();
        }
    }
}
