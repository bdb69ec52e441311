//! Starting this program again, as the guard or another helper.

use std::ffi::{OsString, c_int};
use std::fs::File;
use std::io;
use std::path::PathBuf;

use super::spawn::Invocation;

/// This very build, even after an upgrade has replaced its file, with some signals ignored from its first instruction.
pub(super) fn this_program(
    arguments: impl IntoIterator<Item = OsString>,
    ignored: &'static [c_int],
) -> io::Result<Invocation> {
    let mut file = PathBuf::from("/proc/self/exe");
    if !file.exists() {
        file = std::env::current_exe()?;
    }
    let mut invocation = Invocation::new(["tickonce".into()].into_iter().chain(arguments));
    invocation.program = file.into();
    invocation.has_own_session = true;
    invocation.ignored = ignored;
    Ok(invocation)
}

/// A hidden subcommand, deaf to the signals that a terminal or a service manager
/// sends to everything. It ends when its input does.
pub(super) fn subcommand(name: &str) -> io::Result<Invocation> {
    let ignored = &[libc::SIGHUP, libc::SIGINT, libc::SIGTERM];
    let mut invocation = this_program([name.into()], ignored)?;
    crate::variables::withhold(&mut invocation.env);
    // Writing to a log that nobody reads would block it.
    invocation.write_to(File::options().write(true).open("/dev/null")?.into())?;
    Ok(invocation)
}

/// Sets the name that `top` shows, which would otherwise be "exe".
pub fn name_this_process(name: &str) {
    let _ = std::fs::write("/proc/self/comm", name);
}
