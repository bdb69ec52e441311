//! What a node is to run. It travels in the environment, which Java reads too.

use std::process::Command;
use std::str::FromStr;
use std::time::Duration;

use crate::options::Options;
use crate::{OUTPUT, Result, process};

const JARS: [&str; 5] = [
    "quartz2",
    "HikariCP",
    "postgresql",
    "slf4j-api",
    "slf4j-simple",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Tickonce,
    Quartz,
    Jdk,
    River,
    Graphile,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// More is due than can be run.
    Saturated,
    /// All jobs are due on each multiple of the period.
    Periodic,
    /// A job that never ends, and is run again if its node dies.
    Endless,
    /// A job that is due often, to show lateness.
    Probe,
    /// No job is due.
    Idle,
    /// It has no job, and runs the tasks that an adder adds.
    Tasks,
}

/// Zero stands for a setting's default.
#[derive(Clone)]
pub struct Spec {
    pub url: String,
    pub work: Work,
    pub jobs: usize,
    pub period: Duration,
    pub lease: Duration,
    pub retention: Duration,
    pub workers: usize,
}

impl Work {
    pub fn job_name(self, number: usize) -> String {
        format!("{self:?}-{number}")
    }
}

impl Engine {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tickonce => "tickonce",
            Self::Quartz => "Quartz",
            Self::Jdk => "ScheduledThreadPoolExecutor",
            Self::River => "riverqueue",
            Self::Graphile => "Graphile Worker",
        }
    }

    pub fn command(self) -> Command {
        match self {
            Self::Tickonce => process::own(super::tickonce::ROLE),
            Self::River => process::own(super::RIVER_ROLE),
            Self::Graphile => graphile("work"),
            Self::Quartz => java("QuartzNode"),
            Self::Jdk => java("JdkNode"),
        }
    }

    /// The process that adds its tasks.
    pub fn adder(self) -> Command {
        match self {
            Self::Tickonce => process::own(super::tickonce::ADDER_ROLE),
            Self::River => process::own(super::RIVER_ADDER_ROLE),
            Self::Graphile => graphile("add"),
            Self::Quartz | Self::Jdk => unreachable!("no part adds tasks to {}", self.name()),
        }
    }
}

fn graphile(role: &str) -> Command {
    let mut command = Command::new("node");
    command.args(["dev/bench/graphile/main.js", role]);
    command
}

fn java(class: &str) -> Command {
    let jars = JARS.map(|jar| format!(":/usr/share/java/{jar}.jar"));
    let mut command = Command::new("java");
    command
        // The JVM's own warnings would otherwise land among the firings.
        .args(["-Xlog:disable", "-Xlog:all=warning:stderr"])
        .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
        .args(["-cp", &format!("{OUTPUT}/classes{}", jars.concat()), class]);
    command
}

impl Spec {
    pub fn new(options: &Options, url: impl Into<String>, work: Work, jobs: usize) -> Self {
        Self {
            url: url.into(),
            work,
            jobs,
            period: Duration::ZERO,
            lease: Duration::ZERO,
            retention: Duration::ZERO,
            workers: options.workers,
        }
    }

    pub fn environment(&self) -> [(&'static str, String); 7] {
        [
            ("BENCH_URL", self.url.clone()),
            ("BENCH_WORK", format!("{:?}", self.work)),
            ("BENCH_JOBS", self.jobs.to_string()),
            ("BENCH_PERIOD_MS", self.period.as_millis().to_string()),
            ("BENCH_LEASE_MS", self.lease.as_millis().to_string()),
            ("BENCH_RETENTION_MS", self.retention.as_millis().to_string()),
            ("BENCH_WORKERS", self.workers.to_string()),
        ]
    }

    pub fn from_environment() -> Result<Self> {
        use Work::*;
        let name: String = variable("BENCH_WORK")?;
        let mut works = [Saturated, Periodic, Endless, Probe, Idle, Tasks].into_iter();
        Ok(Self {
            url: variable("BENCH_URL")?,
            work: (works.find(|work| format!("{work:?}") == name)).ok_or("unknown work")?,
            jobs: variable("BENCH_JOBS")?,
            period: Duration::from_millis(variable("BENCH_PERIOD_MS")?),
            lease: Duration::from_millis(variable("BENCH_LEASE_MS")?),
            retention: Duration::from_millis(variable("BENCH_RETENTION_MS")?),
            workers: variable("BENCH_WORKERS")?,
        })
    }
}

fn variable<T: FromStr>(name: &str) -> Result<T> {
    let value = std::env::var(name).ok().and_then(|text| text.parse().ok());
    value.ok_or_else(|| format!("{name} is missing or wrong").into())
}
