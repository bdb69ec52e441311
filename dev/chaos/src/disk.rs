//! A disk for SQLite that can be full, while the machine's never is.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::Pid;

/// Only what is written takes memory.
const MEGABYTES: u64 = 1024;
const FOLDER: &str = "disk";

pub(crate) struct Disk {
    folder: PathBuf,
    /// Whether the folder is a file system of this round's own.
    /// If not, the nodes get a limit on the size of files instead.
    pub(crate) is_mounted: bool,
}

/// Makes the disk in a round's folder. If the system allows it, gives a command that
/// mounts it and then runs its arguments, the only processes to see the mount.
pub(crate) fn mounting(round: &Path) -> Option<Command> {
    let folder = round.join(FOLDER);
    fs::create_dir(&folder).expect("cannot make a folder");
    let script = format!(r#"mount -t tmpfs -o size={MEGABYTES}m tmpfs "$0" && exec "$@""#);
    let command = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script]);
        command.arg(&folder);
        command
    };
    let trial = command().arg("true").stderr(Stdio::null()).status();
    trial.is_ok_and(|status| status.success()).then(command)
}

impl Disk {
    pub(crate) fn open(round: &Path) -> Self {
        let folder = round.join(FOLDER);
        let about = rustix::fs::statvfs(&folder).expect("the disk is missing");
        let device = |path| rustix::fs::stat(path).expect("the disk is missing").st_dev;
        let is_ours = about.f_blocks * about.f_frsize == MEGABYTES << 20;
        let is_mounted = is_ours && device(&*folder) != device(round);
        Self { folder, is_mounted }
    }

    pub(crate) fn url(&self) -> String {
        format!("sqlite:{}/store.db", self.folder.display())
    }

    pub(crate) fn fill(&self, nodes: &[Pid]) {
        if !self.is_mounted {
            return limit_files(nodes, Some(0));
        }
        // Shrunk first, since filling memory is slow.
        let about = rustix::fs::statvfs(&self.folder).expect("the disk is missing");
        self.resize((((about.f_blocks - about.f_bfree) * about.f_frsize) >> 20) + 8);
        let mut ballast = File::create(self.folder.join("ballast")).expect("cannot make a file");
        let filled = io::copy(&mut io::repeat(0).take(MEGABYTES << 20), &mut ballast);
        assert_eq!(filled.map_err(|e| e.kind()), Err(ErrorKind::StorageFull));
    }

    pub(crate) fn free(&self, nodes: &[Pid]) {
        if !self.is_mounted {
            return limit_files(nodes, None);
        }
        fs::remove_file(self.folder.join("ballast")).expect("cannot free the disk");
        self.resize(MEGABYTES);
    }

    fn resize(&self, megabytes: u64) {
        let mut mount = Command::new("mount");
        mount.args([
            "--options-mode=ignore",
            "-o",
            &format!("remount,size={megabytes}m"),
        ]);
        let status = mount.arg(&self.folder).status();
        assert!(
            status.is_ok_and(|status| status.success()),
            "cannot resize the disk"
        );
    }
}

#[cfg(target_os = "linux")]
fn limit_files(nodes: &[Pid], current: Option<u64>) {
    use rustix::process::{Resource::Fsize, Rlimit, getrlimit, prlimit};
    for node in nodes {
        let ours = getrlimit(Fsize);
        let current = current.or(ours.current);
        prlimit(Some(*node), Fsize, Rlimit { current, ..ours }).expect("cannot limit a node");
    }
}

#[cfg(not(target_os = "linux"))]
fn limit_files(_: &[Pid], _: Option<u64>) {
    panic!("a full disk needs Linux");
}
