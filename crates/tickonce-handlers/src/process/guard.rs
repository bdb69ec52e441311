//! The guard process. Its standard input is a socket from the node, and its
//! standard output is the table.

use std::collections::HashMap;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::clock::Moment;
use super::group::{Group, PROBE};
use super::spawn::Invocation;
use super::table::{Entry, Table};
use super::{helper, output};

/// The program must answer to this argument by calling [`guard`].
pub const GUARD_SUBCOMMAND: &str = "guard";

/// A timeout does not count a suspend, so no wait is longer than this.
const RECHECK: Duration = Duration::from_millis(500);
/// The least time between two readings of the table, unless a deadline is sooner. Else each start would cost two.
const REST: Duration = Duration::from_millis(5);

/// Spare read ends of the commands' output, by slot. Without one, a command that
/// prints while it cleans up after the node's death would die of SIGPIPE.
type Outputs = HashMap<u32, OwnedFd>;

/// The body of the guard process. It returns once the node and the node's commands have ended.
pub fn guard() -> io::Result<()> {
    helper::name_this_process("tickonce-guard");
    let table = Table(io::stdout().as_fd().try_clone_to_owned()?.into());
    let node = io::stdin();
    let mut watched = Watched::default();
    let mut outputs = Outputs::new();

    // A command that is starting holds the node's socket open until it execs, so
    // by the time the socket closes, every command is in the table.
    while listen(node.as_fd(), &mut outputs)? {
        let next = watched.enforce(&table.read()?);
        std::thread::sleep(Moment::now().until(next).min(REST));
        let wait = Moment::now().until(next).min(RECHECK);
        let wait = Timespec::try_from(wait).map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(&node, PollFlags::IN)], Some(&wait)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }

    let died = Moment::now();
    let mut entries = table.read()?;
    outputs.retain(|slot, _| entries.iter().any(|(used, _)| used == slot));
    entries.retain(|(_, entry)| !entry.carry_on);
    for (_, entry) in &mut entries {
        entry.stop_at = entry.stop_at.min(died);
    }
    // On a thread, so that starting processes cannot make a KILL late.
    let discarding = std::thread::Builder::new().spawn(|| {
        for pipe in outputs.into_values() {
            let _ = output::discarder(pipe).and_then(Invocation::spawn);
        }
    });
    while watched.enforce(&entries) != Moment::NEVER {
        std::thread::sleep(PROBE);
    }
    let _ = discarding?.join();
    Ok(())
}

/// Takes what the node has sent; false once the node is gone. Each message is a
/// slot's number, with or without a pipe, and means "read the table again".
fn listen(node: BorrowedFd<'_>, outputs: &mut Outputs) -> io::Result<bool> {
    // Bounded, so that a busy node cannot keep the guard from its deadlines.
    for _ in 0..256 {
        let mut slot = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut extra = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut slot)];
        match recvmsg(node, buffers, &mut extra, RecvFlags::DONTWAIT) {
            Ok(message) if message.bytes == 0 => return Ok(false),
            Ok(_) | Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => break,
            Err(error) => return Err(error.into()),
        }
        for message in extra.drain() {
            if let RecvAncillaryMessage::ScmRights(mut pipes) = message
                && let Some(pipe) = pipes.next()
                && leaves_room(&pipe)
            {
                fcntl_setfd(&pipe, FdFlags::CLOEXEC)?;
                outputs.insert(u32::from_ne_bytes(slot), pipe);
            }
        }
    }
    Ok(true)
}

/// The spare pipes are a courtesy, and must not use up the guard's descriptors.
fn leaves_room(pipe: &OwnedFd) -> bool {
    use rustix::process::{Resource, getrlimit};
    let number = std::os::fd::AsRawFd::as_raw_fd(pipe) as u64;
    getrlimit(Resource::Nofile)
        .current
        .is_none_or(|limit| number + 16 < limit)
}

/// The groups in the table, by serial, and how far each has been ended.
#[derive(Default)]
struct Watched(HashMap<u64, (Group, Stage)>);

#[derive(PartialEq)]
enum Stage {
    Running,
    Told,
    Ended,
}

impl Watched {
    /// Sends the signals that are due, and returns when to look again.
    fn enforce(&mut self, entries: &[(u32, Entry)]) -> Moment {
        let mut before = std::mem::take(&mut self.0);
        let mut next = Moment::NEVER;
        for (_, entry) in entries {
            let Some(leader) = entry.group else { continue };
            let (mut group, mut stage) = before
                .remove(&entry.serial)
                .unwrap_or_else(|| (Group::led_by(leader), Stage::Running));
            let now = Moment::now();
            if now < entry.stop_at {
                next = next.min(entry.stop_at);
            } else if stage != Stage::Ended {
                if stage == Stage::Running && !entry.told {
                    group.terminate();
                }
                if now < entry.kill_at() && group.exists() {
                    stage = Stage::Told;
                    next = next.min(entry.kill_at()).min(now.plus(PROBE));
                } else {
                    group.kill();
                    stage = Stage::Ended;
                }
            }
            self.0.insert(entry.serial, (group, stage));
        }
        next
    }
}
