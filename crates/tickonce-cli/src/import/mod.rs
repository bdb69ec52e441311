//! `tickonce import`: another scheduler's jobs, as a jobs file.

mod crontab;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod draft;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod quartz;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod sql;
#[cfg(feature = "mysql")]
mod xxl_job;

use std::io::{self, Write};

use tickonce_file::FILE_BYTES;

use crate::failure::Failure;
use crate::text;
#[cfg(any(feature = "postgres", feature = "mysql"))]
use draft::Import;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Read a crontab of Debian's cron or cronie
    Crontab(crontab::Args),
    /// Read the triggers in Quartz's tables
    #[cfg(any(feature = "postgres", feature = "mysql"))]
    Quartz(quartz::Args),
    /// Read the jobs in the tables of xxl-job's admin
    #[cfg(feature = "mysql")]
    XxlJob(xxl_job::Args),
}

pub(crate) async fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Crontab(args) => crontab::run(&args),
        #[cfg(any(feature = "postgres", feature = "mysql"))]
        Command::Quartz(args) => quartz::run(args).await,
        #[cfg(feature = "mysql")]
        Command::XxlJob(args) => xxl_job::run(args).await,
    }
}

pub(crate) fn print_file(file: &str) -> io::Result<()> {
    if file.len() as u64 > FILE_BYTES {
        text::note(&format!(
            "warning: a jobs file may hold at most {} MiB, and this one is larger; split it",
            FILE_BYTES >> 20
        ));
    }
    let mut out = io::stdout().lock();
    out.write_all(file.as_bytes())?;
    out.flush()
}
