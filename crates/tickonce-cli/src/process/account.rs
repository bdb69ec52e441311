//! The user that a command runs as, and the directory that it starts in.

use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::io::Errno;
use uzers::os::unix::UserExt;

pub(crate) struct Account {
    pub(crate) name: OsString,
    pub(crate) home: PathBuf,
    /// None if the node is this user already.
    ids: Option<Ids>,
}

#[derive(Clone)]
struct Ids {
    user: libc::uid_t,
    group: libc::gid_t,
    groups: Vec<libc::gid_t>,
}

impl Account {
    /// The node's own. A container may have given it an id with no entry behind it.
    ///
    /// This and `named` block, since the host may ask a directory server.
    pub(crate) fn own() -> Self {
        let id = uzers::get_effective_uid();
        let (name, home) = match uzers::get_user_by_uid(id) {
            Some(user) => (user.name().into(), user.home_dir().into()),
            None => (
                id.to_string().into(),
                std::env::home_dir().unwrap_or("/".into()),
            ),
        };
        let ids = None;
        Self { name, home, ids }
    }

    pub(crate) fn named(name: &str) -> io::Result<Self> {
        let refuse = |cause: &str| refusal(name, cause);
        let user = uzers::get_user_by_name(name);
        let user = user.ok_or_else(|| refuse("this host has no such user; create it"))?;
        let ids = match uzers::get_effective_uid() {
            own if own == user.uid() => None,
            0 => {
                let groups = user
                    .groups()
                    .ok_or_else(|| refuse("its groups cannot be read"))?;
                Some(Ids {
                    user: user.uid(),
                    group: user.primary_group_id(),
                    groups: groups.iter().map(uzers::Group::gid).collect(),
                })
            }
            _ => {
                return Err(refuse(
                    "the node is neither root nor that user; start it as one of them",
                ));
            }
        };
        Ok(Self {
            name: user.name().into(),
            home: user.home_dir().into(),
            ids,
        })
    }

    /// Whether this node could start a command as `name`, and stop it again. In a
    /// container even root may not.
    pub(crate) fn check(name: &str) -> io::Result<()> {
        let Some(ids) = Self::named(name)?.ids else {
            return Ok(());
        };
        let mut probe = Command::new("/");
        before_exec(&mut probe, move || {
            ids.take_on()?;
            Err(Errno::CANCELED.into())
        });
        match probe.status() {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::CANCELED) => {
                let cause = format!("{error}; the node needs the capabilities SETUID and SETGID");
                Err(refusal(name, &cause))
            }
            _ if lacks_kill() => Err(refusal(
                name,
                "the node needs the capability KILL to stop it",
            )),
            _ => Ok(()),
        }
    }

    /// Has `command`, whose output is a pipe of ours, run as this user.
    #[allow(unsafe_code)]
    pub(crate) fn assume(&self, command: &mut Command) {
        let Some(ids) = self.ids.clone() else {
            return;
        };
        before_exec(command, move || {
            // Or `> /dev/stderr`, which opens the pipe anew, would be denied.
            // SAFETY: this takes no pointer, and fails harmlessly.
            unsafe { libc::fchown(libc::STDOUT_FILENO, ids.user, ids.group) };
            ids.take_on()
        });
    }
}

impl Ids {
    /// For good, and the user last: only root can do the rest.
    #[allow(unsafe_code)]
    fn take_on(&self) -> io::Result<()> {
        // SAFETY: the pointer and the length are those of one live vector.
        let failed = unsafe {
            libc::setgroups(self.groups.len() as _, self.groups.as_ptr()) != 0
                || libc::setgid(self.group) != 0
                || libc::setuid(self.user) != 0
        };
        match failed {
            true => Err(io::Error::last_os_error()),
            false => Ok(()),
        }
    }
}

/// Has `command` start in the first of these that it can enter. Unlike
/// `current_dir`, that is with the rights of a user that it has assumed by then.
pub(crate) fn enter(command: &mut Command, directories: &[&Path]) -> io::Result<()> {
    let path = |path: &&Path| CString::new(path.as_os_str().as_bytes());
    let directories = directories
        .iter()
        .map(path)
        .collect::<Result<Vec<_>, _>>()?;
    before_exec(command, move || {
        let mut entered = Ok(());
        for directory in &directories {
            entered = rustix::process::chdir(directory.as_c_str());
            if entered.is_ok() {
                break;
            }
        }
        Ok(entered?)
    });
    Ok(())
}

#[allow(unsafe_code)]
fn before_exec(
    command: &mut Command,
    step: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) {
    // SAFETY: each step in this file only makes system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(step) };
}

fn refusal(name: &str, cause: &str) -> io::Error {
    io::Error::other(format!("cannot run a command as {name:?}: {cause}"))
}

/// Only Linux can take that from root.
fn lacks_kill() -> bool {
    #[cfg(target_os = "linux")]
    if let Ok(held) = rustix::thread::capabilities(None) {
        return !held.effective.contains(rustix::thread::CapabilitySet::KILL);
    }
    false
}
