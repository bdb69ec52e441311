//! `tickonce schema`.

use std::io::{self, Write};

use crate::common::Common;
use crate::failure::Failure;

#[derive(clap::Args)]
#[command(after_help = "\
It does not connect. The store's URL chooses the SQL dialect, and its start is enough: --store postgres:")]
pub(crate) struct Args {
    /// What to describe
    #[arg(value_enum, default_value_t)]
    subject: Subject,
    /// Who is granted the rights; on MySQL also USER@HOST [default: the URL's user, or tickonce]
    #[arg(long, value_name = "NAME")]
    role: Option<String>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Subject {
    /// The SQL that makes the store's tables, and the grants that a node needs
    #[default]
    Store,
    /// A JSON Schema of the jobs file, for editors
    Jobs,
}

pub(crate) fn run(common: &Common, args: &Args) -> Result<(), Failure> {
    let script = match (args.subject, args.role.as_deref()) {
        (Subject::Store, role) => common.store_builder().schema(role)?,
        (Subject::Jobs, None) => format!("{:#}\n", tickonce_file::schema()),
        (Subject::Jobs, Some(_)) => {
            return Err(Failure::bad_input(
                "--role is for the store's SQL; remove it",
            ));
        }
    };
    let mut out = io::stdout().lock();
    out.write_all(script.as_bytes())?;
    Ok(out.flush()?)
}
