//! `tickonce serve`, in a folder of its own.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::Result;
use crate::options::Options;
use crate::process::Process;

const PATIENCE: Duration = Duration::from_secs(180);

pub struct Serve {
    pub process: Process,
    folder: TempDir,
}

/// A job that is not due for a year, or that runs after `parent`, which is not due either.
pub fn idle_job(number: usize, parent: Option<usize>) -> String {
    let when = match parent {
        Some(parent) => format!("after = 'idle-{parent}'"),
        None => "every = '365d'\ninitial_delay = '365d'".into(),
    };
    format!("[jobs.idle-{number}]\n{when}\ncommand = 'true'\n")
}

impl Serve {
    /// Returns once it serves `jobs`, the text of a jobs file.
    pub fn start(options: &Options, url: &str, jobs: &str) -> Result<Self> {
        Self::listening(options, url, jobs, "off")
    }

    pub fn listening(options: &Options, url: &str, jobs: &str, address: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("jobs.toml"), jobs)?;
        let mut command = Command::new(&options.binary);
        command
            .args(["serve", "jobs.toml", "--listen", address, "--store", url])
            .env_remove("RUST_LOG")
            .env_remove("TICKONCE_LOCKS")
            .current_dir(&folder)
            .stderr(File::create(folder.path().join("log"))?);
        let process = Process::start_tied(&mut command)?;
        let mut serve = Self { process, folder };
        serve.wait_for_log("serving ")?;
        Ok(serve)
    }

    /// That of its API.
    pub fn url(&self) -> Result<String> {
        let log = fs::read_to_string(self.path("log"))?;
        let url = log
            .split_whitespace()
            .find(|word| word.starts_with("http://"));
        Ok(url.ok_or("the node serves no API")?.into())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Returns once it has taken the new file. It can be called once.
    pub fn reload(&mut self, jobs: &str) -> Result<()> {
        fs::write(self.path("next.toml"), jobs)?;
        fs::rename(self.path("next.toml"), self.path("jobs.toml"))?;
        self.wait_for_log("reloaded jobs.toml")
    }

    fn wait_for_log(&mut self, text: &str) -> Result<()> {
        let began = Instant::now();
        loop {
            let has_ended = self.process.has_ended()?;
            let log = fs::read_to_string(self.path("log"))?;
            if log.contains(text) {
                return Ok(());
            }
            if has_ended || log.contains("not reloaded") || began.elapsed() > PATIENCE {
                return Err(format!("the node did not log {text:?}, but: {log:.2000}").into());
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
