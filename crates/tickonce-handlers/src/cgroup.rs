//! The limits that Linux's control groups put on this process.

use std::fs;
use std::path::Path;

/// A controller, and the file that holds its limit in each version of control groups.
pub struct Controller {
    name: &'static str,
    file_v1: &'static str,
    file_v2: &'static str,
}

/// Limits bytes.
pub const MEMORY: Controller = Controller {
    name: "memory",
    file_v1: "memory.limit_in_bytes",
    file_v2: "memory.max",
};

/// Limits processes and threads together.
pub(crate) const PROCESSES: Controller = Controller {
    name: "pids",
    file_v1: "pids.max",
    file_v2: "pids.max",
};

impl Controller {
    /// The lowest limit of this process's group and those above it. A container sees its own as the root.
    pub fn lowest(&self) -> Option<u64> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        self.lowest_of(&memberships, Path::new("/sys/fs/cgroup"))
    }

    fn lowest_of(&self, memberships: &str, mount: &Path) -> Option<u64> {
        let lowest = |line: &str| {
            let (controller, path) = line.split_once(':')?.1.split_once(':')?;
            let file = match controller {
                "" => self.file_v2,
                _ if controller == self.name => self.file_v1,
                _ => return None,
            };
            let read = |group: &Path| {
                let file = mount.join(controller).join(group).join(file);
                fs::read_to_string(file).ok()?.trim().parse().ok()
            };
            let groups = Path::new(path.trim_start_matches('/')).ancestors();
            groups.filter_map(read).min()
        };
        memberships.lines().filter_map(lowest).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_a_cgroup_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (cgroup, most) in [("a", "40"), ("a/b", "max"), ("a/b/c", "99"), ("pids", "7")] {
            let folder = mount.path().join(cgroup);
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(folder.join("pids.max"), format!("{most}\n")).unwrap();
        }
        for (memberships, expected) in [
            ("0::/a/b/c\n", Some(40)),
            ("0::/other\n", None),
            // A container sees its own cgroup at the top, whatever its path.
            ("3:memory:/a\n2:pids:/docker/1f\n", Some(7)),
            ("", None),
        ] {
            assert_eq!(PROCESSES.lowest_of(memberships, mount.path()), expected);
        }
    }
}
