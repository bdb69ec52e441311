//! A child that ends with the benchmark, and what Linux knows of it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use crate::Result;

/// Killed when dropped. Each also ends when its input does, should the benchmark be killed.
pub struct Process {
    child: Child,
}

/// This program again, in one of its roles.
pub fn own(role: &str) -> Command {
    // Unlike its path, this still names the same program after a rebuild.
    let mut command = Command::new("/proc/self/exe");
    command.arg(role);
    command
}

impl Process {
    pub fn start(command: &mut Command) -> Result<(Self, ChildStdin, ChildStdout)> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.map_err(|error| format!("{:?}: {error}", command.get_program()))?;
        let (input, output) = (child.stdin.take().zip(child.stdout.take())).ok_or("no pipes")?;
        Ok((Self { child }, input, output))
    }

    /// For a program that does not read its input: the system kills it when this thread ends.
    pub fn start_tied(command: &mut Command) -> Result<Self> {
        let tie = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
        // SAFETY: the closure makes one system call.
        Ok(Self::start(unsafe { command.pre_exec(tie) })?.0)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn has_ended(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    pub fn resident_mib(&self) -> Result<f64> {
        resident_mib(self.child.id())
    }

    /// Its own and its children's, whether they have ended or not, to the nearest 10 ms.
    pub fn cpu_time_with_children(&self) -> Result<Duration> {
        let (id, mut ticks) = (self.child.id().to_string(), 0);
        for entry in fs::read_dir("/proc")? {
            let Ok(stat) = fs::read_to_string(entry?.path().join("stat")) else {
                continue;
            };
            // The second field, the name, is in brackets and may hold anything.
            let Some((start, rest)) = stat.rsplit_once(')') else {
                continue;
            };
            let fields = Vec::from_iter(rest.split_whitespace());
            let (parent, times) = (fields[1], &fields[11..15]);
            if parent == id || start.split(' ').next() == Some(&id) {
                ticks += times
                    .iter()
                    .flat_map(|time| time.parse::<u64>())
                    .sum::<u64>();
            }
        }
        Ok(Duration::from_millis(10 * ticks))
    }

    /// Of its living threads.
    pub fn cpu_time(&self) -> Result<Duration> {
        let mut nanos = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.child.id()))? {
            nanos += first_number(&fs::read_to_string(thread?.path().join("schedstat"))?)?;
        }
        Ok(Duration::from_nanos(nanos))
    }
}

pub fn resident_mib(process: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    Ok(first_number(line.ok_or("a node has ended")?)? as f64 / 1024.0)
}

fn first_number(text: &str) -> Result<u64> {
    Ok(text.split_whitespace().next().unwrap_or_default().parse()?)
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
