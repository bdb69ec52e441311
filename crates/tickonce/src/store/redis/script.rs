//! Lua scripts, and calls of them.

use redis::{Arg, Cmd, ToRedisArgs, cmd};

pub(super) struct Script {
    source: String,
    hash: String,
}

impl Script {
    pub(super) fn new(parts: &[&str]) -> Self {
        let source = parts.concat();
        let hash = redis::Script::new(&source).get_hash().to_owned();
        Self { source, hash }
    }

    /// All of `keys` must be in `slot`.
    pub(super) fn call(&'static self, slot: u16, keys: &[impl AsRef<str>]) -> Call {
        let mut command = Cmd::with_capacity(keys.len() + 8, keys.len() * 64 + 192);
        command.arg("EVALSHA").arg(&self.hash).arg(keys.len());
        for key in keys {
            command.arg(key.as_ref());
        }
        Call {
            script: self,
            slot,
            command,
        }
    }
}

pub(super) struct Call {
    script: &'static Script,
    pub(super) slot: u16,
    pub(super) command: Cmd,
}

impl Call {
    pub(super) fn arg(&mut self, arg: impl ToRedisArgs) -> &mut Self {
        self.command.arg(arg);
        self
    }

    /// For a server that may not know the script.
    pub(super) fn in_full(&self) -> Cmd {
        let mut command = cmd("EVAL");
        command.arg(&self.script.source);
        for arg in self.command.args_iter().skip(2) {
            if let Arg::Simple(bytes) = arg {
                command.arg(bytes);
            }
        }
        command
    }
}
