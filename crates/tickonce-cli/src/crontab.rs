//! What `import crontab` and `serve --crontab` share: the options, and what they ask of this host.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use indicatif::ProgressBar;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tickonce_file::crontab::{Host, Options, Translated, translate};
use tickonce_file::{FILE_BYTES, Mistakes};

use crate::failure::Failure;
use crate::process::account::Account;

/// Where a crontab's own PATH is likely to look.
const DIRECTORIES: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// The crontab has a user column, as /etc/crontab and the files in /etc/cron.d do
    #[arg(long, requires = "crontab")]
    system: bool,
    /// Run each firing on every node, for lines that look after one host
    #[arg(long, requires = "crontab")]
    every_node: bool,
    /// The zone of the lines that have no CRON_TZ [default: this host's]
    #[arg(long, value_name = "ZONE", requires = "crontab")]
    timezone: Option<String>,
}

impl Flags {
    pub(crate) fn options(&self) -> Result<Options, Failure> {
        let timezone = self.timezone.clone().map_or_else(host_zone, Ok)?;
        let zone = tickonce::time_zone(&timezone)?;
        Ok(Options {
            system: self.system,
            every_node: self.every_node,
            timezone: zone.iana_name().unwrap_or(&timezone).into(),
            owner: Account::own().name.to_string_lossy().into(),
        })
    }
}

/// A guess would move every job by hours, so there is none.
fn host_zone() -> Result<String, Failure> {
    let is_set = std::env::var_os("TZ").is_some() || Path::new("/etc/localtime").exists();
    let name = match TimeZone::try_system() {
        Ok(zone) if zone.iana_name().is_some() => zone.iana_name().map(String::from),
        // As in a bare container, where cron too goes by UTC.
        _ if !is_set => Some("UTC".into()),
        Ok(zone) => is_utc(&zone).then(|| "UTC".into()),
        Err(_) => None,
    };
    name.ok_or_else(|| {
        Failure::bad_input(
            "this host's time zone has no name; give the one that cron used, as in --timezone Europe/Berlin",
        )
    })
}

fn is_utc(zone: &TimeZone) -> bool {
    let now = Timestamp::now();
    zone.to_offset(now).is_zero() && zone.following(now).next().is_none()
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Mistakes> {
    read_from(path, File::open(path))
}

/// `path` only names the source in a mistake.
pub(crate) fn read_from(path: &Path, source: io::Result<impl Read>) -> Result<Vec<u8>, Mistakes> {
    let mut bytes = Vec::new();
    let cause = match source.and_then(|source| source.take(FILE_BYTES + 1).read_to_end(&mut bytes))
    {
        Ok(length) if length as u64 <= FILE_BYTES => return Ok(bytes),
        Ok(_) => format!(
            "a crontab may hold at most {} MiB; split it",
            FILE_BYTES >> 20
        ),
        Err(error) => format!("cannot read the crontab: {error}"),
    };
    Err(Mistakes(vec![format!(
        "{}: error: {cause}",
        path.display()
    )]))
}

/// `progress` is moved to each line's number.
pub(crate) fn to_jobs_file(
    path: &Path,
    bytes: &[u8],
    options: &Options,
    progress: ProgressBar,
) -> Result<Translated, Mistakes> {
    translate(path, bytes, options, &ThisHost(progress), Timestamp::now())
}

struct ThisHost(ProgressBar);

impl Host for ThisHost {
    fn has_user(&self, name: &str) -> bool {
        uzers::get_user_by_name(name).is_some()
    }

    fn has_program(&self, name: &str) -> bool {
        let path = std::env::var("PATH").unwrap_or_default();
        let mut directories = DIRECTORIES.split(':').chain(path.split(':'));
        directories.any(|directory| Path::new(directory).join(name).is_file())
    }

    fn progress(&self, lines: usize) {
        self.0.set_position(lines as u64);
    }
}
