//! `tickonce import crontab`.

use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressFinish};

use super::print_file;
use crate::failure::Failure;
use crate::{crontab, text};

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
        true => (stdin, crontab::read_from(stdin, Ok(std::io::stdin()))?),
        false => (&*args.crontab, crontab::read(&args.crontab)?),
    };
    let lines = bytes.split(|byte| *byte == b'\n').count();
    let progress = ProgressBar::new(lines as u64).with_finish(ProgressFinish::AndClear);
    let imported = crontab::to_jobs_file(path, &bytes, &options, progress)?;
    imported.warnings.iter().for_each(|line| text::note(line));
    print_file(&imported.file)?;
    text::note(&format!(
        "Imported {}, with {}.",
        text::count(imported.lines.len(), "job"),
        text::count(imported.warnings.len(), "warning")
    ));
    Ok(())
}
