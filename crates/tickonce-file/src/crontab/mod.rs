//! A crontab as a jobs file. Pure: what depends on the host is passed in.
//!
//! Where Debian's cron and cronie differ, this reads a line as cronie does.

mod column;
mod distinct;
mod draft;
mod line;
mod mail;
mod name;
mod namesakes;
mod one_host;
mod percent;
mod reader;
mod secret;
mod settings;
mod succession;
mod supercronic;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::Path;

use jiff::Timestamp;

use crate::{FILE_BYTES, Mistakes, table};
pub use mail::is_address;
use namesakes::Namesakes;
use reader::Reader;
pub use secret::{KEPT, Secrets};
pub use succession::follow_edits;

#[derive(Clone, Debug)]
pub struct Options {
    /// The file has a user column.
    pub system: bool,
    pub every_node: bool,
    /// Commands get the node's variables, as under supercronic, and not only cron's few.
    pub inherit_env: bool,
    /// The jobs are for a node, and not for a file that a person keeps.
    pub served: bool,
    /// The zone of lines with no `CRON_TZ`.
    pub timezone: String,
    /// Who gets the mail of a user's crontab with no `MAILTO`.
    pub owner: String,
    /// Who is told of every job's troubles, which cron did not do.
    pub mail_failures: Vec<String>,
    /// The server for mail that is not for a local user, in place of `sendmail`.
    pub smtp: Option<String>,
}

/// What is asked of the host, only in order to warn.
pub trait Host {
    fn has_user(&self, name: &str) -> bool;
    fn has_program(&self, name: &str) -> bool;
    /// This many lines have been read.
    fn progress(&self, _lines: usize) {}
}

pub struct Translated {
    /// The jobs file.
    pub file: String,
    /// Each job's line in the crontab, by its name.
    pub lines: HashMap<String, usize>,
    /// The values that were kept out of the file.
    pub secrets: Secrets,
    pub warnings: Vec<String>,
    /// Whether an alert needs the node to have that program.
    pub uses_sendmail: bool,
}

/// `now` serves only to warn of a schedule that never fires.
pub fn translate(
    path: &Path,
    bytes: &[u8],
    options: &Options,
    host: &dyn Host,
    now: Timestamp,
) -> Result<Translated, Mistakes> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let lines = bytes.split(|byte| *byte == b'\n');
    let names = Namesakes::among(lines.clone(), options);
    let mut reader = Reader::new(path, options, host, names, now);
    for line in lines {
        if reader.read(line).is_break() {
            break;
        }
    }
    reader.finish()
}

fn too_large() -> String {
    format!(
        "the jobs would take more than {} MiB, the most that a jobs file holds, since each repeats the variables above it; split the crontab",
        FILE_BYTES >> 20
    )
}
