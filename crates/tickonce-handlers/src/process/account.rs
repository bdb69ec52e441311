//! The user that a command runs as.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::io::Errno;
use rustix::process::{Gid, Uid};
use uzers::os::unix::UserExt;

use super::spawn::{self, Invocation};

/// A user of this host.
pub struct Account {
    /// The login name, or the id if it has none.
    pub name: OsString,
    pub(crate) home: PathBuf,
    /// None if the node is this user already.
    ids: Option<Ids>,
}

#[derive(Clone)]
pub(super) struct Ids {
    user: Uid,
    group: Gid,
    groups: Vec<Gid>,
}

impl Account {
    /// The node's own. A container may have given it an id with no entry behind it.
    ///
    /// This and `named` block, since the host may ask a directory server.
    pub fn own() -> Self {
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
                    user: Uid::from_raw_unchecked(user.uid()),
                    group: Gid::from_raw_unchecked(user.primary_group_id()),
                    groups: (groups
                        .iter()
                        .map(|group| Gid::from_raw_unchecked(group.gid())))
                    .collect(),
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
    pub fn check(name: &str) -> io::Result<()> {
        let Some(ids) = Self::named(name)?.ids else {
            return Ok(());
        };
        let probe = || ids.take_on().err().unwrap_or(Errno::CANCELED.into());
        match spawn::in_child(true, &probe) {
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

    /// Has the program run as this user, with the variables that say so. Its output must be a pipe of ours.
    pub(crate) fn assume(&self, invocation: &mut Invocation) {
        invocation.set_env([("HOME", &self.home)]);
        invocation.set_env([("LOGNAME", &self.name), ("USER", &self.name)]);
        invocation.user = self.ids.clone();
    }
}

impl Ids {
    /// Without this the user could not write to `/dev/stderr`, which opens the pipe anew.
    pub(super) fn own(&self, pipe: &OwnedFd) {
        let _ = rustix::fs::fchown(pipe, Some(self.user), Some(self.group));
    }

    /// For good, and the user last: only root can do the rest. Called before an exec.
    ///
    /// Past the C library, which would change the ids of all the threads that it knows of: the node's.
    #[cfg(target_os = "linux")]
    pub(super) fn take_on(&self) -> io::Result<()> {
        use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(self.group, self.group, self.group)?;
        Ok(set_thread_res_uid(self.user, self.user, self.user)?)
    }

    #[cfg(not(target_os = "linux"))]
    #[allow(unsafe_code)]
    pub(super) fn take_on(&self) -> io::Result<()> {
        // SAFETY: the pointer and the length are those of one live vector, and a `Gid` is a `gid_t`.
        let failed = unsafe {
            libc::setgroups(self.groups.len() as _, self.groups.as_ptr().cast()) != 0
                || libc::setgid(self.group.as_raw()) != 0
                || libc::setuid(self.user.as_raw()) != 0
        };
        match failed {
            true => Err(io::Error::last_os_error()),
            false => Ok(()),
        }
    }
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
