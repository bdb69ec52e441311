//! The variables that the lines so far have set, and what cron makes of them.

use std::collections::BTreeMap;

use serde_json::Value;
use tickonce::limits::PAYLOAD_BYTES;

use super::{Options, mail};
use crate::Keys;
use crate::suspect::is_secret;
use crate::work::command::is_reserved;
use crate::work::variables::{WITHHELD, expand};

/// cronie's limit.
const LONGEST_DELAY_MINUTES: u32 = 24 * 60;
const MOST_RECIPIENTS: usize = 100;
/// What a variable takes beside its name and value, as JSON.
const PUNCTUATION: usize = 6;

#[derive(Default)]
pub(super) struct Settings {
    pub(super) env: Keys,
    /// These are not in `env`.
    pub(super) secrets: BTreeMap<String, String>,
    /// Of both.
    bytes: usize,
    pub(super) zone: Option<String>,
    /// `None` sends mail to the job's user; an empty list sends none.
    pub(super) mail_to: Option<Vec<String>>,
    pub(super) mail_from: Option<String>,
    pub(super) delay_minutes: u32,
}

impl Settings {
    /// Gives a warning if there is one, or else a mistake.
    pub(super) fn set(
        &mut self,
        name: &str,
        value: &str,
        options: &Options,
    ) -> Result<Option<String>, String> {
        match name {
            "CRON_TZ" => return self.set_zone(value, &options.timezone),
            "MAILTO" => {
                let addresses = mail::addresses(value);
                if addresses
                    .as_ref()
                    .is_some_and(|all| all.len() > MOST_RECIPIENTS)
                {
                    return Err(format!(
                        "MAILTO may have at most {MOST_RECIPIENTS} addresses; use a mailing list"
                    ));
                }
                let warning = addresses.is_none().then_some(
                    "MAILTO is not a list of plain addresses, so the jobs below send no mail; write them out, with commas between, and move any remark to a line of its own",
                );
                self.mail_to = Some(addresses.unwrap_or_default());
                return Ok(warning.map(String::from));
            }
            _ if is_reserved(name) => {
                return Err(format!(
                    "tickonce sets {name} for each run; choose another name"
                ));
            }
            "SHELL" if value.trim().is_empty() => {
                return Err("SHELL is empty; name a shell, such as /bin/sh".into());
            }
            _ if is_secret(name, value) => return self.set_secret(name, value, options).map(Some),
            _ => self.keep(name, value, false)?,
        }
        Ok(self.interpret(name, value).map(String::from))
    }

    fn keep(&mut self, name: &str, value: &str, is_secret: bool) -> Result<(), String> {
        let size = |value: &str| name.len() + value.len() + PUNCTUATION;
        let plain = self.env.remove(name).and_then(|old| old.as_str().map(size));
        let secret = self.secrets.remove(name).map(|old| size(&old));
        self.bytes -= plain.or(secret).unwrap_or(0);
        if self.bytes + size(value) > PAYLOAD_BYTES {
            return Err(format!(
                "with this one the variables take more than {} KiB, the most that a job holds; move the bulk to a file",
                PAYLOAD_BYTES >> 10
            ));
        }
        self.bytes += size(value);
        match is_secret {
            true => drop(self.secrets.insert(name.into(), value.into())),
            false => drop(self.env.insert(name.into(), value.into())),
        }
        Ok(())
    }

    /// Gives the warning that says where the jobs get it from.
    fn set_secret(&mut self, name: &str, value: &str, options: &Options) -> Result<String, String> {
        self.keep(name, value, true)?;
        let fate = match (can_be_passed(name, options), options.served) {
            (false, true) => "so it is not stored; the jobs get this value",
            (false, false) => {
                "so it is not written out, and a node does not pass that name on; give each node the value under another name, add that to `pass_env`, and have the command set this one from it"
            }
            (true, true) => {
                "so it is not stored; the jobs get the node's own variable if there is one, and else this value"
            }
            (true, false) => {
                "so it is not written out; set it in the environment of each node, from which the jobs take it"
            }
        };
        Ok(format!("{name} looks like a secret, {fate}"))
    }

    /// Acts on a variable that cron itself reads, and gives a warning if there is one.
    fn interpret(&mut self, name: &str, value: &str) -> Option<&'static str> {
        match name {
            "MAILFROM" => {
                self.mail_from = mail::is_address(value).then(|| value.into());
                (self.mail_from.is_none() && !value.is_empty())
                    .then_some("MAILFROM is not one plain address, so mail has the usual sender")
            }
            "RANDOM_DELAY" => {
                let minutes = value.split_whitespace().next().unwrap_or("0").parse().ok();
                let minutes = minutes.filter(|minutes| *minutes <= LONGEST_DELAY_MINUTES);
                self.delay_minutes = minutes.unwrap_or(0);
                match minutes {
                    None => Some(
                        "RANDOM_DELAY is not a number of minutes up to 1440, so it delays nothing",
                    ),
                    Some(0) => None,
                    Some(_) => Some(
                        "the jobs below start late by up to RANDOM_DELAY, as under cronie; Debian's cron ignores it, so remove it if they ran there",
                    ),
                }
            }
            "LOGNAME" | "USER" => Some(
                "cron may put the account's own name in place of this value, but the commands now get it as written; remove it unless they should",
            ),
            "CONTENT_TYPE" | "CONTENT_TRANSFER_ENCODING" => {
                Some("this is not carried over to mail, which is always plain text")
            }
            "PATH" if value.contains("$PATH") || value.contains("${PATH") => {
                Some("neither cron nor tickonce expands $PATH here; write the directories out")
            }
            _ => None,
        }
    }

    pub(super) fn shell(&self) -> Option<&Value> {
        self.env.get("SHELL")
    }

    fn set_zone(&mut self, value: &str, usual: &str) -> Result<Option<String>, String> {
        // As in TZ, a colon may stand before the name.
        self.zone = match value.trim().trim_start_matches(':') {
            "" => None,
            name => {
                tickonce::time_zone(name).map_err(|error| format!("CRON_TZ: {error}"))?;
                Some(name.into())
            }
        };
        let moved = self
            .zone
            .as_ref()
            .filter(|zone| !zone.eq_ignore_ascii_case(usual));
        Ok(moved.map(|zone| {
            format!(
                "the jobs below go by the time of {zone}, as under cronie; Debian's cron ignores CRON_TZ, so there they ran on the host's time ({usual}); remove it to keep that"
            )
        }))
    }
}

/// Whether a node gives a command its own variable of this name.
pub(super) fn can_be_passed(name: &str, options: &Options) -> bool {
    let mut is_the_nodes = WITHHELD.contains(&name);
    // A mistake in the URL has been reported by whoever gave it.
    let _ = expand(options.smtp.as_deref().unwrap_or_default(), |used| {
        is_the_nodes |= used == name;
        Ok(String::new())
    });
    !is_the_nodes && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}
