//! The node's side of the guard: keeps one running, and hands out slots in its table.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use super::child::Child;
use super::table::{Entry, Table};
use super::{guard, helper};

/// Keeps a guard that fails at once from being restarted in a tight loop.
const RESTART_PAUSE: Duration = Duration::from_millis(250);

/// Starts commands under this process's guard.
#[derive(Clone)]
pub struct Supervisor(Arc<Shared>);

struct Shared {
    table: Table,
    /// Open for as long as this process lives.
    node_end: UnixStream,
    /// Kept for the next guard, and so that sending never raises SIGPIPE.
    guard_end: UnixStream,
    guarded: AtomicBool,
    slots: Mutex<Slots>,
}

#[derive(Default)]
struct Slots {
    free: Vec<u32>,
    made: u32,
    serial: u64,
}

impl Supervisor {
    /// Starts the guard, which ends when this process does.
    pub fn start() -> io::Result<Self> {
        let supervisor = Self::without_guard()?;
        let guard = supervisor.0.start_guard().map_err(|error| {
            io::Error::other(format!("cannot start the guard process: {error}"))
        })?;
        tokio::spawn(supervisor.0.clone().keep_guarded(guard));
        Ok(supervisor)
    }

    pub(super) fn without_guard() -> io::Result<Self> {
        let (node_end, guard_end) = UnixStream::pair()?;
        node_end.set_nonblocking(true)?;
        let shared = Arc::new(Shared {
            table: Table::create()?,
            node_end,
            guard_end,
            guarded: AtomicBool::new(true),
            slots: Mutex::default(),
        });
        Ok(Self(shared))
    }

    pub(super) fn slot(&self) -> io::Result<Slot> {
        if !self.0.guarded.load(Ordering::Relaxed) {
            return Err(io::Error::other("the node has no guard process"));
        }
        let mut slots = self.0.slots.lock().unwrap_or_else(PoisonError::into_inner);
        slots.serial += 1;
        let index = slots.free.pop().unwrap_or_else(|| {
            slots.made += 1;
            slots.made - 1
        });
        Ok(Slot {
            shared: self.0.clone(),
            index,
            serial: slots.serial,
        })
    }
}

impl Shared {
    fn start_guard(&self) -> io::Result<Child> {
        let mut guard = helper::subcommand(guard::GUARD_SUBCOMMAND)?;
        guard.stdin = Some(self.guard_end.try_clone()?.into());
        guard.stdout = Some(self.table.0.try_clone()?.into());
        Child::start(|| guard.spawn())
    }

    async fn keep_guarded(self: Arc<Self>, mut guard: Child) {
        loop {
            let pause = tokio::time::sleep(RESTART_PAUSE);
            let _ = guard.wait().await;
            tracing::warn!("the guard process ended; starting another");
            pause.await;
            guard = loop {
                let started = self.start_guard();
                self.guarded.store(started.is_ok(), Ordering::Relaxed);
                match started {
                    Ok(guard) => break guard,
                    Err(error) => tracing::error!("cannot start the guard process: {error}"),
                }
                tokio::time::sleep(4 * RESTART_PAUSE).await;
            };
        }
    }
}

/// A row of the guard's table, emptied on drop.
pub(super) struct Slot {
    shared: Arc<Shared>,
    index: u32,
    pub(super) serial: u64,
}

impl Slot {
    /// Writes the entry and wakes the guard. Never blocks or allocates.
    pub(super) fn publish(&self, entry: &Entry) -> io::Result<()> {
        self.write(entry)?;
        // If the socket is full, the guard has been woken already.
        let _ = rustix::io::write(&self.shared.node_end, &self.index.to_ne_bytes());
        Ok(())
    }

    /// Writes an entry that the guard need not see before its next deadline.
    pub(super) fn write(&self, entry: &Entry) -> io::Result<()> {
        self.shared.table.write(self.index, Some(entry))
    }

    /// Gives the guard a spare read end of the command's output, if there is room.
    pub(super) fn share_output(&self, pipe: BorrowedFd<'_>) {
        let pipes = [pipe];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut extra = SendAncillaryBuffer::new(&mut space);
        extra.push(SendAncillaryMessage::ScmRights(&pipes));
        let index = self.index.to_ne_bytes();
        let message = [IoSlice::new(&index)];
        let _ = sendmsg(
            &self.shared.node_end,
            &message,
            &mut extra,
            SendFlags::empty(),
        );
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Err(error) = self.shared.table.write(self.index, None) {
            tracing::error!("cannot tell the guard that a command has ended: {error}");
        }
        let mut slots = self
            .shared
            .slots
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        slots.free.push(self.index);
    }
}
