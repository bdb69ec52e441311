//! Signalling a process group, and never another that has taken its id.
//!
//! An id is taken as long as the group has a member, a zombie included. The node
//! therefore reaps a leader only after striking it from the table. That leaves the
//! time when a group is being ended and its leader is gone: the group is then
//! probed every [`PROBE`] and given up the first time it is empty, and on Linux a
//! newcomer with the leader's id is also told apart by its start time.

use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process_group};

pub(super) const PROBE: Duration = Duration::from_millis(10);

pub(super) struct Group {
    id: Pid,
    born: Option<u64>,
    gone: bool,
    /// The member last seen alive, asked first to save a search.
    witness: Pid,
}

impl Group {
    /// The group of a leader that has not been reaped.
    pub(super) fn led_by(id: Pid) -> Self {
        Self {
            id,
            born: stat(id).filter(|_| has_proc()).map(|stat| stat.start_time),
            witness: id,
            gone: false,
        }
    }

    pub(super) fn exists(&mut self) -> bool {
        self.gone = self.gone
            || test_kill_process_group(self.id) == Err(Errno::SRCH)
            || self
                .born
                .is_some_and(|born| stat(self.id).is_some_and(|seen| seen.start_time != born));
        !self.gone
    }

    /// Like `exists`, but on Linux zombies do not count: orphans belong to a PID 1
    /// that may reap them late or never. May miss a member that is being forked.
    pub(super) fn is_alive(&mut self) -> bool {
        if !self.exists() || self.born.is_none() {
            return !self.gone;
        }
        let group = self.id;
        let lives = |id: &Pid| is_member(*id, group) && stat(*id).is_some_and(|stat| !stat.zombie);
        if lives(&self.witness) {
            return true;
        }
        let Ok(entries) = std::fs::read_dir("/proc") else {
            return true;
        };
        let mut ids = entries
            .filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?));
        ids.find(lives)
            .map(|member| self.witness = member)
            .is_some()
    }

    pub(super) fn terminate(&mut self) {
        self.signal(Signal::TERM);
        // A stopped process could not use its grace.
        self.signal(Signal::CONT);
    }

    pub(super) fn kill(&mut self) {
        self.signal(Signal::KILL);
    }

    pub(super) fn signal_leader(&mut self, signal: Signal) {
        if self.exists() {
            let _ = kill_process(self.id, signal);
        }
    }

    pub(super) fn signal(&mut self, signal: Signal) {
        if self.exists() {
            // Fails if the group has just emptied or has changed user; neither has a remedy.
            let _ = kill_process_group(self.id, signal);
        }
    }
}

/// Through libc, because a kernel thread's group is 0, which rustix rules out.
#[allow(unsafe_code)]
fn is_member(id: Pid, group: Pid) -> bool {
    // SAFETY: getpgid takes and returns plain numbers.
    unsafe { libc::getpgid(id.as_raw_pid()) == group.as_raw_pid() }
}

/// False on other systems, and for a /proc mounted for another PID namespace.
fn has_proc() -> bool {
    let me = std::fs::read_link("/proc/self");
    cfg!(target_os = "linux") && me.is_ok_and(|me| me == Path::new(&std::process::id().to_string()))
}

/// What /proc/PID/stat says.
struct Stat {
    start_time: u64,
    zombie: bool,
}

fn stat(id: Pid) -> Option<Stat> {
    let stat = std::fs::read(format!("/proc/{}/stat", id.as_raw_pid())).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // From the third field on. The second, the name, is in brackets and may hold anything.
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let (state, threads, start_time) = (fields.first()?, fields.get(17)?, fields.get(19)?);
    Some(Stat {
        start_time: start_time.parse().ok()?,
        // A process whose first thread has ended also shows as one.
        zombie: *state == "Z" && *threads == "1",
    })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::process::Command;

    use super::*;

    #[test]
    fn a_newer_process_with_the_same_id_is_left_alone() {
        let mut sleep = Command::new("sleep");
        let mut child = sleep.arg("60").process_group(0).spawn().unwrap();
        let mut current = Group::led_by(Pid::from_child(&child));
        let mut earlier = Group {
            born: Some(current.born.unwrap() - 1),
            ..current
        };
        earlier.kill();
        current.terminate();
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
        assert!(!current.exists());
    }

    #[test]
    fn a_group_of_zombies_keeps_its_id_but_is_not_alive() {
        let sleep = |group| {
            Command::new("sleep")
                .arg("60")
                .process_group(group)
                .spawn()
                .unwrap()
        };
        let mut leader = sleep(0);
        let mut member = sleep(leader.id() as i32);
        let mut group = Group::led_by(Pid::from_child(&leader));
        leader.kill().unwrap();
        leader.wait().unwrap();
        assert!(group.is_alive());
        member.kill().unwrap();
        tickonce_testkit::wait_until("the member to die", || (!group.is_alive()).then_some(()));
        assert!(group.exists());
        member.wait().unwrap();
    }
}
