//! How much more memory this process may take, so that a reload which would end it is refused.
//!
//! Only Linux tells. Elsewhere, and with no cap, the jobs file's own limits are all there is.

use std::fs;

use rustix::process::{Resource, getrlimit};
use tickonce_handlers::cgroup;

/// With more than this, any jobs file fits beside any other.
const AMPLE: u64 = 2 << 30;

#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub(crate) cap: usize,
    pub(crate) free: usize,
}

/// Under the cap that leaves the least.
pub(crate) fn room() -> Option<Room> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let rooms = caps().filter_map(|(cap, counted)| {
        let (cap, used) = (
            cap as usize,
            used(&status, counted)?.saturating_sub(reusable()),
        );
        Some(Room {
            cap,
            free: cap.saturating_sub(used),
        })
    });
    rooms.min_by_key(|room| room.free)
}

/// In bytes. The pages of files, such as this program, do not count: a group gives them up before it kills.
fn used(status: &str, counted: &str) -> Option<usize> {
    let kilobytes = |name| -> Option<usize> {
        let line = status.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().next()?.parse().ok()
    };
    let of_files = kilobytes("RssFile:").filter(|_| counted == "VmRSS:");
    Some(kilobytes(counted)?.saturating_sub(of_files.unwrap_or(0)) << 10)
}

/// Each cap that is not ample, and the line of /proc/self/status that counts against it.
fn caps() -> impl Iterator<Item = (u64, &'static str)> {
    let caps = [
        (getrlimit(Resource::As).current, "VmSize:"),
        (getrlimit(Resource::Data).current, "VmData:"),
        (cgroup::MEMORY.lowest(), "VmRSS:"),
    ];
    (caps.into_iter())
        .filter_map(|(cap, counted)| Some((cap.filter(|cap| *cap <= AMPLE)?, counted)))
}

/// Under a cap, has all threads share one heap. glibc would reserve 64 MiB for each, and one could
/// not use what another has freed. It must be called before there is a second thread.
#[allow(unsafe_code)]
pub(crate) fn economize() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if caps().next().is_some() {
        // SAFETY: this takes no pointer, and only tunes the allocator.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}

/// Gives back to the system what has been freed. By itself glibc keeps all that lies below a block in use.
#[allow(unsafe_code)]
pub(crate) fn give_back() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: this takes no pointer, and touches only pages that are free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// What has been freed, but not given back to the system.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn reusable() -> usize {
    // SAFETY: this takes no pointer, and only reads the allocator's counts.
    let counts = unsafe { libc::mallinfo() };
    counts.fordblks.try_into().unwrap_or(0)
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn reusable() -> usize {
    0
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_programs_own_pages_do_not_count_against_a_groups_cap() {
        let status = "VmSize:\t 90 kB\nVmRSS:\t 30 kB\nRssFile:\t 22 kB\n";
        assert_eq!(super::used(status, "VmRSS:"), Some(8 << 10));
        assert_eq!(super::used(status, "VmSize:"), Some(90 << 10));
        assert_eq!(super::used("VmRSS: 30 kB", "VmRSS:"), Some(30 << 10));
    }
}
