//! The system's limits on descriptors and processes, and how many runs they leave room for.

use std::fmt;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};

use crate::cgroup;

/// Tried in turn. macOS calls its hard limit infinite, and may refuse more than the second.
const WANTED_DESCRIPTORS: [u64; 2] = [1 << 20, 10_240];
/// For the stores, the guard and the runtimes. A quarter of all is for HTTP connections.
const OWN_DESCRIPTORS: u64 = 32;
const DESCRIPTORS_OF_RUN: u64 = 3;
/// The node's threads, which count as processes, and its guard.
const OWN_PROCESSES: u64 = 16;
/// A shell and a pipe's two ends. A shell that cannot fork fails, and cannot be started again.
const PROCESSES_OF_RUN: u64 = 3;

/// The limit on descriptors that this process was started with, once it has been raised.
static INHERITED: OnceLock<Rlimit> = OnceLock::new();

/// Raises the soft limit on descriptors as far as the hard one lets it.
pub fn raise_descriptors() {
    let inherited = getrlimit(Resource::Nofile);
    for wanted in WANTED_DESCRIPTORS {
        let wanted = wanted.min(inherited.maximum.unwrap_or(u64::MAX));
        if inherited.current.is_none_or(|current| current >= wanted) {
            return;
        }
        let raised = Rlimit {
            current: Some(wanted),
            ..inherited
        };
        if setrlimit(Resource::Nofile, raised).is_ok() {
            INHERITED.get_or_init(|| inherited);
            return;
        }
    }
}

/// The limit on descriptors that a command is to get back: programs that use `select` rely on a low one.
pub(super) fn inherited_descriptors() -> Option<Rlimit> {
    INHERITED.get().copied()
}

/// A limit of the system's, with its value.
#[derive(Clone, Copy)]
pub enum Limit {
    /// `ulimit -n`
    Descriptors(u64),
    /// `ulimit -u`
    ProcessesOfUser(u64),
    /// `pids.max`
    ProcessesOfCgroup(u64),
}

impl Limit {
    /// How many runs at once it leaves room for; at least one.
    pub fn runs(self) -> usize {
        let runs = match self {
            Self::Descriptors(most) => {
                (most - most / 4).saturating_sub(OWN_DESCRIPTORS) / DESCRIPTORS_OF_RUN
            }
            Self::ProcessesOfUser(most) | Self::ProcessesOfCgroup(most) => {
                most.saturating_sub(OWN_PROCESSES) / PROCESSES_OF_RUN
            }
        };
        usize::try_from(runs).unwrap_or(usize::MAX).max(1)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Descriptors(most) => write!(f, "{most} open files (ulimit -Hn)"),
            Self::ProcessesOfUser(most) => write!(f, "{most} processes (ulimit -u)"),
            Self::ProcessesOfCgroup(most) => write!(f, "{most} processes (the cgroup's pids.max)"),
        }
    }
}

/// The limit that leaves room for the fewest runs.
pub fn tightest(runs_commands: bool) -> Option<Limit> {
    let mut limits = vec![getrlimit(Resource::Nofile).current.map(Limit::Descriptors)];
    if runs_commands {
        limits.push(cgroup::PROCESSES.lowest().map(Limit::ProcessesOfCgroup));
        // Root is not held to it.
        if !geteuid().is_root() {
            limits.push(
                getrlimit(Resource::Nproc)
                    .current
                    .map(Limit::ProcessesOfUser),
            );
        }
    }
    limits
        .into_iter()
        .flatten()
        .min_by_key(|limit| limit.runs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_limits_leave_room_for_all_workers_and_any_for_one() {
        assert!(Limit::Descriptors(1024).runs() > 128);
        assert!(Limit::ProcessesOfCgroup(512).runs() > 128);
        assert_eq!(Limit::ProcessesOfUser(40).runs(), 8);
        assert_eq!(Limit::Descriptors(0).runs(), 1);
    }
}
