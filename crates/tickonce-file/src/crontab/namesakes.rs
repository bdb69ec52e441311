//! Telling apart the lines whose commands give one name.
//!
//! A served crontab's jobs are stored under these names, so the rule must never change.
//! It goes by what a line says and not by where it stands, or a new line would take over
//! another's pause and history.

use std::collections::HashMap;

use super::line::{self, Entry, Line, word};
use super::name;
use super::percent::Cut;
use crate::{FILE_BYTES, Names};

/// No imported job takes as few as 64 bytes, so the reader refuses a crontab with more.
const MOST_JOBS: usize = FILE_BYTES as usize / 64;

pub(super) struct Namesakes {
    system: bool,
    /// How many lines each name would fit.
    fitting: HashMap<String, usize>,
    names: Names,
}

impl Namesakes {
    /// The lines that cannot be read are left for the reader to report.
    pub(super) fn among<'a>(lines: impl Iterator<Item = &'a [u8]>, system: bool) -> Self {
        let mut fitting = HashMap::new();
        let entries = lines.filter_map(|bytes| {
            match line::read(str::from_utf8(bytes).ok()?.trim_end_matches('\r')) {
                Ok(Line::Entry(entry)) => Some(entry),
                _ => None,
            }
        });
        for entry in entries.take(MOST_JOBS) {
            for name in choices(&entry, system) {
                *fitting.entry(name).or_default() += 1;
            }
        }
        Self {
            system,
            fitting,
            names: Names::default(),
        }
    }

    /// The first name that fits this line alone. Only lines that say the same are numbered.
    pub(super) fn take(&mut self, entry: &Entry<'_>) -> String {
        let choices = choices(entry, self.system);
        let is_own = |name: &&String| self.fitting.get(*name) == Some(&1);
        let name = choices.iter().find(is_own).unwrap_or(&choices[2]);
        self.names.number(name)
    }
}

/// The plain name, one that depends on the whole command, and one that depends on the time too.
fn choices(entry: &Entry<'_>, system: bool) -> [String; 3] {
    let (user, rest) = match system {
        true => word(entry.rest),
        false => ("", entry.rest),
    };
    let (_, command) = line::only_failures(rest);
    let plain = Names::plain(&name::subject(&Cut::new(command).command));
    let work = format!("{user} {}", command.trim_end());
    let timed = format!("{} {work}", entry.fields.join(" "));
    let [by_work, by_time] = [work, timed].map(|text| format!("{plain}-{:06x}", tag(&text)));
    [plain, by_work, by_time]
}

/// The text's 32-bit FNV-1a hash, folded to 24 bits.
fn tag(text: &str) -> u32 {
    let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = text.bytes().fold(0x811c_9dc5, step);
    (hash >> 24) ^ (hash & 0xff_ffff)
}
