//! `tickonce import`: another scheduler's jobs, as a jobs file.

#[cfg(any(feature = "postgres", feature = "mysql"))]
mod connect;
mod crontab;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod draft;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod quartz;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod sql;
#[cfg(feature = "mysql")]
mod xxl_job;

use crate::failure::Failure;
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
