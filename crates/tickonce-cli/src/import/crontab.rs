//! `tickonce import crontab`.

use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressFinish};
use tickonce_file::alert::SENDMAIL;

use crate::failure::Failure;
use crate::{alerts, crontab, text};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The crontab, or - for standard input, as in: crontab -l | tickonce import crontab -
    #[arg(value_name = "FILE")]
    crontab: PathBuf,
    #[command(flatten)]
    flags: crontab::Flags,
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let options = args.flags.options()?;
    let stdin = Path::new("stdin");
    let (path, bytes) = match args.crontab == Path::new("-") {
        true => (
            stdin,
            tickonce_file::read_as("crontab", stdin, Ok(std::io::stdin()))?,
        ),
        false => (&*args.crontab, crontab::read(&args.crontab)?),
    };
    let lines = bytes.split(|byte| *byte == b'\n').count();
    let progress = ProgressBar::new(lines as u64).with_finish(ProgressFinish::AndClear);
    let mut imported = crontab::to_jobs_file(path, &bytes, &options, progress)?;
    if imported.uses_sendmail && !alerts::has_sendmail(SENDMAIL) {
        imported.warnings.push(format!(
            "{}: warning: this host has no sendmail, so a node here cannot send cron's mail; install a mail system, or give --smtp URL and whole addresses in MAILTO",
            path.display()
        ));
    }
    imported.warnings.iter().for_each(|line| text::note(line));
    text::print_file(&imported.file)?;
    text::note(&format!(
        "Imported {}, with {}.",
        text::count(imported.lines.len(), "job"),
        text::count(imported.warnings.len(), "warning")
    ));
    if options.mail_failures.is_empty() {
        text::note("To be told when a job fails, import it with --mail-failures ADDRESS.");
    }
    Ok(())
}
