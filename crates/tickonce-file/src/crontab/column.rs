//! Telling a system crontab, which names a user before each command, from a user's own.
//!
//! The file may come from another host, so what this host says can raise a doubt but never a mistake.

use super::Host;
use super::line::word;

/// Common accounts that no common program is named after.
#[rustfmt::skip]
const ACCOUNTS: [&str; 11] = [
    "root", "www-data", "nobody", "daemon", "apache", "ubuntu", "ec2-user", "www", "wwwrun", "bin",
    "debian",
];
/// Common programs, and words of the shell, that no account is named after.
#[rustfmt::skip]
const PROGRAMS: [&str; 39] = [
    "awk", "bash", "cat", "cd", "chronic", "command", "cp", "curl", "date", "echo", "env", "eval",
    "exec", "export", "find", "flock", "for", "if", "ionice", "mv", "nice", "nohup", "perl",
    "printf", "python", "python3", "rm", "run-parts", "sh", "sleep", "source", "sudo", "tar", "time",
    "timeout", "touch", "true", "wget", "while",
];

const WITHOUT_SYSTEM: &str = "if this is a user's crontab, leave out --system";
const WITH_SYSTEM: &str = "if this is a system crontab, add --system";

/// The user and the command of a system crontab's line.
pub(super) fn split(rest: &str) -> Result<(&str, &str), String> {
    match word(rest) {
        (user, _) if !could_be_user(user) => Err(format!(
            "the time fields are followed by a command, where a system crontab names a user; {WITHOUT_SYSTEM}"
        )),
        (_, "") => Err(format!(
            "a system crontab has a user and then a command, and one of them is missing; {WITHOUT_SYSTEM}"
        )),
        (user, command) => Ok((user, command)),
    }
}

pub(super) fn doubt_user(user: &str, host: &dyn Host) -> Option<String> {
    (!host.has_user(user)).then(|| {
        format!("this host has no user {user:?}, and a node without one refuses the job; {WITHOUT_SYSTEM}")
    })
}

/// The first word of a command in a user's crontab, if a system crontab could have the same line.
pub(super) fn possible_user(command: &str) -> Option<&str> {
    let (user, rest) = split(command).ok()?;
    (!rest.starts_with(['>', '<', '|', '&', ';', '#', '%']) && !is_option(rest)).then_some(user)
}

/// cronie's `-n` may follow a user.
fn is_option(text: &str) -> bool {
    text.starts_with('-') && word(text).0 != "-n"
}

pub(super) fn is_account(word: &str) -> bool {
    ACCOUNTS.contains(&word)
}

/// Whether the first word of a command is more likely a user.
pub(super) fn looks_like_user(command: &str, host: &dyn Host) -> bool {
    let (first, rest) = word(command);
    let runs_something = || rest.starts_with('/') || PROGRAMS.contains(&word(rest).0);
    is_account(first) || (!host.has_program(first) && (host.has_user(first) || runs_something()))
}

pub(super) fn taken_for_command(user: &str) -> String {
    format!("the command starts with {user:?}, which looks like a user; {WITH_SYSTEM}")
}

fn could_be_user(word: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || "_-.@$".contains(c);
    word.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && word.chars().all(is_plain)
        && !word.ends_with(".sh")
        && !PROGRAMS.contains(&word)
}
