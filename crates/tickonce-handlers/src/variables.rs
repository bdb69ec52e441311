//! The node's variables: reading one, and keeping its secrets from commands.

use std::collections::{BTreeMap, BTreeSet};
use std::env::{self, VarError};
use std::ffi::OsString;
use std::sync::{Mutex, PoisonError};

use tickonce_file::work::variables::{ORDINARY, WITHHELD};

/// It never shrinks: a variable that a reloaded file drops is still a secret.
static SECRETS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// For a job, whose variables other jobs may share. No error quotes the value.
pub(crate) fn read(name: &str) -> Result<String, String> {
    let fault = match env::var(name) {
        Ok(value) if value.trim().is_empty() => "is empty",
        // A secret that came from a file often keeps that file's last line end.
        Ok(value) => return Ok(value.trim_end_matches(['\r', '\n']).into()),
        Err(VarError::NotPresent) => "is not set",
        Err(VarError::NotUnicode(_)) => "is not UTF-8 text",
    };
    Err(format!("the variable {name} {fault} on this node"))
}

/// For the node's own use. From now on no command gets the variable.
pub fn read_secret(name: &str) -> Result<String, String> {
    if !ORDINARY.contains(&name) {
        (SECRETS.lock().unwrap_or_else(PoisonError::into_inner)).insert(name.into());
    }
    read(name)
}

pub(crate) fn is_withheld(name: &str) -> bool {
    let secrets = SECRETS.lock().unwrap_or_else(PoisonError::into_inner);
    WITHHELD.contains(&name) || secrets.contains(name)
}

/// Takes the node's own secrets out of a command's variables.
pub(crate) fn withhold(env: &mut BTreeMap<OsString, OsString>) {
    env.retain(|name, _| !name.to_str().is_some_and(is_withheld));
}
