//! The controlling terminal, and which process group is in its foreground.

use std::fs::File;
use std::sync::Arc;

use rustix::process::Pid;
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use super::signals::AllBlocked;

#[derive(Clone)]
pub(super) struct Terminal(Arc<File>);

impl Terminal {
    /// There is none under cron or a service manager.
    pub(super) fn open() -> Option<Self> {
        File::open("/dev/tty").ok().map(Arc::new).map(Self)
    }

    pub(super) fn is_with(&self, group: Pid) -> bool {
        tcgetpgrp(&self.0) == Ok(group)
    }

    pub(super) fn is_ours(&self) -> bool {
        own_group().is_some_and(|group| self.is_with(group))
    }

    /// Fails if the terminal has hung up or the group is gone, and then nobody needs it.
    /// May be called before an exec.
    pub(super) fn give(&self, group: Pid) {
        // From the background the call would otherwise raise TTOU, and stop our whole group.
        let _blocked = AllBlocked::new();
        let _ = tcsetpgrp(&self.0, group);
    }

    pub(super) fn take(&self) {
        if let Some(group) = own_group() {
            self.give(group);
        }
    }
}

/// None if its leader is outside this PID namespace. Through libc, as rustix rules that out.
#[allow(unsafe_code)]
pub(super) fn own_group() -> Option<Pid> {
    // SAFETY: getpgrp takes nothing and returns a plain number.
    Pid::from_raw(unsafe { libc::getpgrp() })
}
