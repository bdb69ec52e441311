//! The variables that the lines so far have set, and what cron makes of them.

use serde_json::Value;

use super::mail;
use crate::Keys;
use crate::work::command::is_reserved;

/// cronie's limit.
const LONGEST_DELAY_MINUTES: u32 = 24 * 60;

#[derive(Default)]
pub(super) struct Settings {
    pub(super) env: Keys,
    pub(super) zone: Option<String>,
    /// `None` sends mail to the job's user; an empty list sends none.
    pub(super) mail_to: Option<Vec<String>>,
    pub(super) mail_from: Option<String>,
    pub(super) delay_minutes: u32,
}

impl Settings {
    /// Gives a warning if there is one, or else a mistake.
    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<Option<&'static str>, String> {
        match name {
            "CRON_TZ" => return self.set_zone(value).map(|()| None),
            "MAILTO" => {
                let addresses = mail::addresses(value);
                let warning = addresses.is_none().then_some(
                    "MAILTO is not a list of plain addresses, so the jobs below send no mail; write them out, with commas between, and move any remark to a line of its own",
                );
                self.mail_to = Some(addresses.unwrap_or_default());
                return Ok(warning);
            }
            _ if is_reserved(name) => {
                return Err(format!(
                    "tickonce sets {name} for each run; choose another name"
                ));
            }
            "SHELL" if value.trim().is_empty() => {
                return Err("SHELL is empty; name a shell, such as /bin/sh".into());
            }
            _ => self.env.insert(name.into(), value.into()),
        };
        Ok(match name {
            "MAILFROM" => {
                self.mail_from = mail::is_address(value).then(|| value.into());
                (self.mail_from.is_none() && !value.is_empty())
                    .then_some("MAILFROM is not one plain address, so mail has the usual sender")
            }
            "RANDOM_DELAY" => {
                let minutes = value.split_whitespace().next().unwrap_or("0").parse().ok();
                let minutes = minutes.filter(|minutes| *minutes <= LONGEST_DELAY_MINUTES);
                self.delay_minutes = minutes.unwrap_or(0);
                minutes.is_none().then_some(
                    "RANDOM_DELAY is not a number of minutes up to 1440, so it delays nothing",
                )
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
        })
    }

    pub(super) fn shell(&self) -> Option<&Value> {
        self.env.get("SHELL")
    }

    fn set_zone(&mut self, value: &str) -> Result<(), String> {
        // As in TZ, a colon may stand before the name.
        self.zone = match value.trim().trim_start_matches(':') {
            "" => None,
            name => {
                tickonce::time_zone(name).map_err(|error| format!("CRON_TZ: {error}"))?;
                Some(name.into())
            }
        };
        Ok(())
    }
}
