//! Starting this program again, as the guard or another helper.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// This very build, even after an upgrade has replaced its file.
pub(super) fn this_program() -> io::Result<Command> {
    let running = PathBuf::from("/proc/self/exe");
    let mut command = Command::new(if running.exists() {
        running
    } else {
        std::env::current_exe()?
    });
    command.arg0("tickonce");
    Ok(command)
}

/// A hidden subcommand, in a session of its own and deaf to the signals that a
/// terminal or a service manager sends to everything. It ends when its input does.
pub(super) fn command(subcommand: &str) -> io::Result<Command> {
    let mut command = this_program()?;
    crate::variables::withhold(&mut command)
        .arg(subcommand)
        .stdout(Stdio::null())
        // Writing to a log that nobody reads would block it.
        .stderr(Stdio::null());
    detach(&mut command, &[libc::SIGHUP, libc::SIGINT, libc::SIGTERM]);
    Ok(command)
}

/// Starts `command` in a new session, with some signals ignored from its first instruction.
#[allow(unsafe_code)]
pub(super) fn detach(command: &mut Command, ignored: &'static [libc::c_int]) {
    // SAFETY: setsid and signal are async-signal-safe, and SIG_IGN runs no code.
    unsafe {
        command.pre_exec(move || {
            rustix::process::setsid()?;
            for signal in ignored {
                libc::signal(*signal, libc::SIG_IGN);
            }
            Ok(())
        });
    }
}

/// Sets the name that `top` shows, which would otherwise be "exe".
pub(crate) fn name_this_process(name: &str) {
    let _ = std::fs::write("/proc/self/comm", name);
}
