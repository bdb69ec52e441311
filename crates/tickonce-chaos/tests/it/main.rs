//! The short round, and that no process outlives the conductor.
#![cfg(target_os = "linux")]

use std::fs;
use std::path::Path;
use std::process::Command;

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

#[test]
#[ignore = "needs Redis; run scripts/test"]
fn a_killed_conductor_leaves_no_process_behind_even_if_a_node_is_frozen() {
    let mut command = chaos("killed");
    let mut conductor = command
        .args(["--store=redis", "--seed=1", "--lease=5"])
        .spawn()
        .unwrap();
    // This seed's first fault is a long freeze.
    let round = wait_until("a round", || children(conductor.id()).pop());
    let mut family = wait_until("a frozen node", || {
        let is_frozen = |pid: &u32| stat(*pid).is_some_and(|stat| stat.0 == 'T');
        Some(children(round)).filter(|children| children.iter().any(is_frozen))
    });
    conductor.kill().unwrap();
    conductor.wait().unwrap();
    // Three nodes, the server and its watcher.
    assert_eq!(family.len(), 5);
    family.push(round);
    for pid in family {
        wait_until("a process to end", || {
            stat(pid).is_none_or(|stat| stat.0 == 'Z').then_some(())
        });
    }
}
