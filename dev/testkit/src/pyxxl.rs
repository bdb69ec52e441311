//! A throw-away xxl-job executor: pyxxl, with the handlers in `pyxxl_executor.py`.

use std::fs;
use std::os::unix::process::CommandExt;

use rustix::process::{Signal, getegid, geteuid};

use crate::server::{self, Server};

/// An executor of one app, which registers with one admin.
pub struct Pyxxl {
    server: Server,
    arguments: [String; 3],
}

impl Pyxxl {
    /// `admin` is the admin's base URL, with no `/` at its end.
    pub fn start(admin: &str, app: &str, token: &str) -> Self {
        let executor = Self {
            server: Server::new("pyxxl", Signal::KILL),
            arguments: [admin, app, token].map(String::from),
        };
        (executor.server).write("executor.py", include_str!("pyxxl_executor.py"));
        executor.restart();
        executor
    }

    /// The address that it registers.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port())
    }

    /// The loopback port, which a restart keeps.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// A line for each start, end and kill of a run so far: `start JOB_ID SHARD/SHARDS PARAMS`.
    pub fn events(&self) -> Vec<String> {
        let events = fs::read_to_string(self.server.dir().join("events")).unwrap_or_default();
        events.lines().map(String::from).collect()
    }

    /// Lets the runs of the handler `wait` end, now and from now on.
    pub fn release(&self) {
        self.server.write("released", "");
    }

    /// Crashes it: it neither calls back nor leaves the registry.
    pub fn stop(&self) {
        self.server.stop();
    }

    /// Starts it again at the same address, crashing it first if it is running.
    pub fn restart(&self) {
        let python = server::installed("pyxxl-0.4.8/bin/python", "pyxxl");
        let mut command = self.server.command(&python);
        // Python itself may be in a home that `nobody` cannot enter.
        command.uid(geteuid().as_raw()).gid(getegid().as_raw());
        command.arg("executor.py").args(&self.arguments);
        self.server.spawn(command.arg(self.port().to_string()));
        self.server.wait(|_| self.server.is_listening());
    }
}
