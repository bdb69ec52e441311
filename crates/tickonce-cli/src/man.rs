//! `tickonce man`.

use std::fs;
use std::path::PathBuf;

use clap::CommandFactory;

use crate::failure::Failure;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to write a page for each command, such as /usr/local/share/man/man1
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub(crate) fn run(Args { directory }: &Args) -> Result<(), Failure> {
    fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(crate::args::Args::command(), directory))
        .map_err(|error| {
            Failure::Failed(format!(
                "cannot write into {}: {error}",
                directory.display()
            ))
        })
}
