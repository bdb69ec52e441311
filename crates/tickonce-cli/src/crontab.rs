//! What `import crontab` and `serve --crontab` share: the options, and what they ask of this host.

use std::fs::File;
use std::path::Path;

use indicatif::ProgressBar;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tickonce::alert::{Alert, Mail};
use tickonce_file::crontab::{Host, Options, Translated, is_address, translate};
use tickonce_file::work::variables::expand;
use tickonce_file::{Mistakes, read_as};
use tickonce_handlers::process::Account;

use crate::failure::Failure;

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
    /// Give commands the node's variables, as supercronic does, and not only cron's few
    #[arg(long, requires = "crontab")]
    inherit_env: bool,
    /// The zone of the lines that have no CRON_TZ [default: this host's]
    #[arg(long, value_name = "ZONE", requires = "crontab")]
    timezone: Option<String>,
    /// Mail this address when a job fails, is lost with its node or misses a firing; may be repeated
    #[arg(
        long,
        value_name = "ADDRESS",
        value_delimiter = ',',
        requires = "crontab"
    )]
    mail_failures: Vec<String>,
    /// Send mail through this server, and not the host's sendmail; '${NAME}' is a node's variable
    #[arg(long, value_name = "URL", requires = "crontab")]
    smtp: Option<String>,
}

impl Flags {
    /// As for an import.
    pub(crate) fn options(&self) -> Result<Options, Failure> {
        let timezone = self.timezone.clone().map_or_else(host_zone, Ok)?;
        let zone = tickonce::time_zone(&timezone)?;
        Ok(Options {
            system: self.system,
            every_node: self.every_node,
            inherit_env: self.inherit_env,
            served: false,
            timezone: zone.iana_name().unwrap_or(&timezone).into(),
            owner: Account::own().name.to_string_lossy().into(),
            mail_failures: self.recipients()?,
            smtp: self.smtp.as_deref().map(server).transpose()?,
        })
    }

    fn recipients(&self) -> Result<Vec<String>, Failure> {
        let checked = |address: &String| match address.trim() {
            address if is_address(address) && (self.smtp.is_none() || address.contains('@')) => {
                Ok(address.to_owned())
            }
            address => Err(Failure::bad_input(format_args!(
                "--mail-failures: {address:?} is not an address such as ops@example.org"
            ))),
        };
        self.mail_failures.iter().map(checked).collect()
    }
}

/// Judged here, since a mistake in the jobs file would name a line that the user never wrote.
fn server(url: &str) -> Result<String, Failure> {
    let wrong = |cause: String| Failure::bad_input(format_args!("--smtp: {cause}"));
    let url = url.trim();
    // The variables are those of the node that will serve.
    if expand(url, |_| Ok(String::new())).map_err(wrong)? == url {
        let anyone = "a@example.org";
        let valid = Alert::mail("smtp", Mail::smtp(url, anyone, [anyone])).validate();
        valid.map_err(|error| wrong(error.to_string().replace("alert \"smtp\": ", "")))?;
    }
    Ok(url.into())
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
    read_as("crontab", path, File::open(path))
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
