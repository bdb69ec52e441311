//! `tickonce init`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde_json::json;

use crate::common::{Common, FileArg};
use crate::failure::Failure;
use crate::text;

const STARTER: &str = include_str!("starter.toml");

pub(crate) fn run(common: &Common, FileArg { file }: &FileArg) -> Result<(), Failure> {
    if file == Path::new("-") {
        return Ok(io::stdout().write_all(STARTER.as_bytes())?);
    }
    let name = file.display().to_string();
    create(file).map_err(|error| {
        Failure::Failed(match error.kind() {
            io::ErrorKind::AlreadyExists => {
                format!("{name} exists, and is left as it is; give another name, or - to print the starter")
            }
            _ => format!("cannot write {name}: {error}"),
        })
    })?;
    if common.json {
        return Ok(text::print_json(&json!({ "file": name }))?);
    }
    let advice = format!("wrote {name}; run it with: tickonce serve {name}");
    Ok(text::print_table([[advice]])?)
}

fn create(path: &Path) -> io::Result<()> {
    let written = File::create_new(path)?.write_all(STARTER.as_bytes());
    // Half a file would make the next try fail.
    written.inspect_err(|_| drop(fs::remove_file(path)))
}
