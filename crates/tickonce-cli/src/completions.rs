//! `tickonce completions`.

use std::io::{self, Write};

use clap::{Command, CommandFactory};
use clap_complete::Shell;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell that will read the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(crate) fn run(Args { shell }: &Args) -> io::Result<()> {
    // Into memory first, since the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(*shell, &mut without_hidden(), "tickonce", &mut script);
    io::stdout().write_all(&script)
}

/// The generator would offer the hidden commands too, which only a node may start.
fn without_hidden() -> Command {
    let all = crate::args::Args::command();
    let shown = all.get_subcommands().filter(|one| !one.is_hide_set());
    Command::new("tickonce")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(shown)
}
