//! Capturing a command's standard output and error, in the order they were written.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use super::child::Child;
use super::spawn::Invocation;
use super::{helper, shortage};

/// The program must answer to this argument by calling [`discard`].
pub const DISCARD_SUBCOMMAND: &str = "discard";

/// How long output may trail the command, as that of a `tee` behind it does.
const LINGER: Duration = Duration::from_millis(100);
const CHUNK_BYTES: usize = 64 * 1024;

/// The read end of a pipe: the one that serves as both streams, or that of a report.
pub(crate) struct Capture {
    pipe: Receiver,
    buffer: Vec<u8>,
    closed: bool,
}

impl Capture {
    pub(crate) fn attach(invocation: &mut Invocation) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        invocation.write_to(writer.into())?;
        Self::of(reader)
    }

    /// For what the command writes to its descriptor 3.
    pub(crate) fn attach_report(invocation: &mut Invocation) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        invocation.report_to(writer.into())?;
        Self::of(reader)
    }

    fn of(reader: io::PipeReader) -> io::Result<Self> {
        Ok(Self {
            pipe: Receiver::from_owned_fd(reader.into())?,
            buffer: vec![0; CHUNK_BYTES],
            closed: false,
        })
    }

    pub(crate) fn pipe(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }

    /// Passes output to `sink` until every writer has closed the pipe. Cancel-safe.
    pub(crate) async fn copy(&mut self, sink: &mut impl FnMut(&[u8])) -> io::Result<()> {
        while !self.closed {
            match self.pipe.read(&mut self.buffer).await? {
                0 => self.closed = true,
                length => sink(&self.buffer[..length]),
            }
            // A command that never pauses must not keep this thread.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Collects the rest once the command has ended. If something in the background
    /// still has the pipe, hands it to a process that discards what comes: the writer
    /// gets no SIGPIPE, even after the node exits, and the node keeps no descriptor.
    pub(crate) async fn finish(mut self, sink: &mut impl FnMut(&[u8])) -> io::Result<()> {
        // What is in the pipe now is the command's, however long it takes to read.
        let mut left = rustix::io::ioctl_fionread(&self.pipe)? as usize;
        while left > 0
            && let Ok(length @ 1..) = rustix::io::read(&self.pipe, &mut self.buffer[..])
        {
            sink(&self.buffer[..length]);
            left = left.saturating_sub(length);
        }
        if let Ok(copied) = tokio::time::timeout(LINGER, self.copy(sink)).await {
            return copied;
        }
        let discarder = discarder(self.pipe.into_nonblocking_fd()?)?;
        shortage::on_thread(|| Child::start(|| discarder.spawn()).map(drop)).await?
    }
}

/// A helper that reads `pipe` to its end.
pub(super) fn discarder(pipe: OwnedFd) -> io::Result<Invocation> {
    let mut invocation = helper::subcommand(DISCARD_SUBCOMMAND)?;
    invocation.stdin = Some(pipe);
    Ok(invocation)
}

/// The body of the helper that reads and drops what a command's background processes print.
pub fn discard() -> io::Result<()> {
    helper::name_this_process("tickonce-output");
    let input = io::stdin();
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        match rustix::io::read(&input, &mut buffer[..]) {
            Ok(0) => return Ok(()),
            Ok(_) => {}
            // The pipe does not block, and its other holders rely on that.
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = poll(&mut [PollFd::new(&input, PollFlags::IN)], None);
            }
            Err(error) => return Err(error.into()),
        }
    }
}
