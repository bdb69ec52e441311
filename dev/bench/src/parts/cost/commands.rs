//! The CPU that one command takes: in the node, its guard and the command itself.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use super::SAME;
use super::serve::{Serve, idle_job};
use crate::Result;
use crate::options::Options;
use crate::process::Process;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::stats::median;

/// Counts its own runs, in the length of a file.
const COMMAND: &str = "echo >> runs";
/// The jobs that run it again and again.
const BUSY_JOBS: usize = 4;

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    let beside = options.sizes.beside;
    let (mut of_shell, mut alone, mut among_many) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..options.rounds {
        of_shell.push(shell(options)?);
        alone.push(node(options, 0)?);
        among_many.push(node(options, beside)?);
    }
    table::head(&["Started by", "CPU of a command", "Rounds"]);
    let row = |name: &str, rounds: Vec<f64>| {
        let typical = median(rounds.clone());
        table::row(&[name.into(), table::millis(typical), table::each(rounds)]);
        typical
    };
    let of_shell = row("A shell", of_shell);
    let alone = row("A node", alone);
    let name = format!("A node with {} idle jobs", table::whole(beside as f64));
    let among_many = row(&name, among_many);
    super::judge(&[
        ("command_many_vs_none", among_many / alone, SAME),
        ("command_many_vs_shell", among_many / of_shell, 2.5),
    ]);
    Ok(Vec::new())
}

fn shell(options: &Options) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let script = format!("while /bin/sh -c '{COMMAND}'; do :; done");
    let mut command = Command::new("/bin/sh");
    let process = Process::start_tied(command.args(["-c", &script]).current_dir(&folder))?;
    millis_of_each(&process, &folder.path().join("runs"), options.span / 2)
}

/// On the memory store, so that no server has a part of the cost.
fn node(options: &Options, idle: usize) -> Result<f64> {
    let busy = |number| format!("[jobs.busy-{number}]\ndelay = '1ms'\ncommand = '{COMMAND}'\n");
    let idle = (0..idle).map(|number| idle_job(number, None));
    let jobs = String::from_iter((0..BUSY_JOBS).map(busy).chain(idle));
    let node = Serve::start(options, "memory:", &jobs)?;
    millis_of_each(&node.process, &node.path("runs"), options.span / 2)
}

/// Over `span`, after a warm-up of half that.
fn millis_of_each(process: &Process, runs: &Path, span: Duration) -> Result<f64> {
    let used = || -> Result<_> {
        let count = fs::metadata(runs).map_or(0, |file| file.len());
        Ok((count, process.cpu_time_with_children()?))
    };
    sleep(span / 2);
    let before = used()?;
    sleep(span);
    let after = used()?;
    match after.0 - before.0 {
        0 => Err("no command ran".into()),
        count => Ok(after.1.saturating_sub(before.1).as_secs_f64() * 1e3 / count as f64),
    }
}
