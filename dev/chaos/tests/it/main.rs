//! The short round, one that breaks off, and that no process outlives the conductor.
#![cfg(target_os = "linux")]

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tickonce_testkit::wait_until;

fn chaos(test: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tickonce-chaos"));
    let logs = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test);
    command.arg("--logs").arg(logs);
    command
}

#[test]
#[ignore = "needs every store, and faketime; run scripts/test"]
fn every_store_keeps_the_promises_under_every_fault() {
    assert!(chaos("short").status().unwrap().success());
}

/// The state and the parent of a process.
fn stat(pid: u32) -> Option<(char, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
}

fn children(parent: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|pid| stat(*pid).is_some_and(|stat| stat.1 == parent))
        .collect()
}

fn is_node(pid: &u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains("\0node\0"))
}

#[test]
fn a_round_that_breaks_off_fails_and_is_judged_as_far_as_it_got() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("broken/sqlite-1");
    let _ = fs::remove_dir_all(&folder);
    let mut command = chaos("broken");
    // No fault stops this store, so its history can be read wherever the round ends.
    command.args(["--store=sqlite", "--seed=1"]);
    let conductor = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let conductor = conductor.spawn().unwrap();
    wait_until("work to go on", || {
        let diary = fs::read_to_string(folder.join("faults.log")).ok()?;
        diary.contains("all work goes on").then_some(())
    });
    let round = children(conductor.id())[0];
    for node in children(round).into_iter().filter(is_node) {
        // The round may have been quicker.
        let _ = kill_process(Pid::from_raw(node as i32).unwrap(), Signal::KILL);
    }
    let output = conductor.wait_with_output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(said.contains("it broke off, with 0 violations"), "{said}");
    let checked = said.lines().find(|line| line.contains("are checked"));
    assert!(!checked.unwrap().starts_with("0 "), "{said}");
}

#[test]
#[ignore = "needs Redis; run scripts/test"]
fn a_killed_conductor_leaves_no_process_behind_even_if_a_node_is_frozen() {
    let mut conductor = chaos("killed").arg("--store=redis").spawn().unwrap();
    let round = wait_until("a round", || children(conductor.id()).pop());
    // When the second starts, the first is up.
    let (mut family, node) = wait_until("two nodes", || {
        let family = children(round);
        let nodes = Vec::from_iter(family.iter().copied().filter(is_node));
        (nodes.len() >= 2).then(|| (family, nodes[0]))
    });
    kill_process(Pid::from_raw(node as i32).unwrap(), Signal::STOP).unwrap();
    conductor.kill().unwrap();
    conductor.wait().unwrap();
    // The nodes, the server and its watcher.
    assert!(family.len() >= 4);
    family.push(round);
    for pid in family {
        wait_until("a process to end", || {
            stat(pid).is_none_or(|stat| stat.0 == 'Z').then_some(())
        });
    }
}
