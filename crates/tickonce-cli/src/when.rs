//! Times and lengths of time in options.

use std::time::Duration;

use jiff::Timestamp;
use tickonce_file::time::{self, Written};

use crate::failure::Failure;

#[derive(clap::Args)]
pub(crate) struct Zone {
    /// The zone of a time that has no offset
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    timezone: String,
}

impl Zone {
    pub(crate) fn time(&self, flag: &str, text: &str) -> Result<Timestamp, Failure> {
        let zone = tickonce::time_zone(self.timezone.trim())?;
        let time = Written::parse(text).and_then(|time| time.resolve(Some(&zone)));
        time.map_err(|cause| Failure::bad_input(format_args!("{flag}: {cause}")))
    }

    /// A time, or a length such as `2h` for that long ago.
    pub(crate) fn past(&self, flag: &str, text: &str) -> Result<Timestamp, Failure> {
        match tickonce::parse_duration(text) {
            Ok(ago) => Ok(Timestamp::now()
                .checked_sub(ago)
                .unwrap_or_default()
                .max(Timestamp::UNIX_EPOCH)),
            Err(_) => self.time(flag, text),
        }
    }
}

/// As the API takes it.
pub(crate) fn length(length: Duration) -> String {
    time::duration(length.as_millis())
}
