//! The secrets of the crontab that this node serves. Its jobs are stored without them, and they never leave the node.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tickonce_file::crontab::{KEPT, Secrets};

/// Those of the served crontab and, during a reload, of the next.
static SECRETS: Mutex<Vec<Secrets>> = Mutex::new(Vec::new());

fn secrets() -> MutexGuard<'static, Vec<Secrets>> {
    SECRETS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Called before the crontab's jobs are declared, since a new one may start at once.
pub fn offer_secrets(next: Secrets) {
    secrets().push(next);
}

/// Ends a reload, after which the node has either the offered crontab's jobs or the old ones.
pub fn settle_secrets(is_reloaded: bool) {
    let mut secrets = secrets();
    if is_reloaded {
        secrets.reverse();
    }
    secrets.truncate(1);
}

/// The variables that the job's command gets from the served crontab, since the job does not hold them.
pub(crate) fn secrets_of(job: &str) -> Vec<(String, String)> {
    let secrets = secrets();
    let own = secrets.iter().find(|secrets| secrets.covers(job));
    own.map(|own| own.of(job, |name| std::env::var_os(name).is_some()))
        .unwrap_or_default()
}

/// Puts back the secrets that the served crontab has kept out of the job's command.
pub(crate) fn reveal(job: &str, command: &mut String) -> Result<(), &'static str> {
    if command.contains(KEPT) {
        let secrets = secrets();
        let written = secrets.iter().find_map(|it| it.command(job, command));
        *command = written.map(String::from).ok_or(
            "the command lacks a secret that only its crontab has, and this node's crontab has no such line; change the command there",
        )?;
    }
    Ok(())
}
