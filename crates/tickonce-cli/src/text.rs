//! Writing for people and for programs. Nothing here panics on a closed stream.

use std::io::{self, Write};

use comfy_table::{Table, presets};
use serde_json::Value;
use tickonce_file::FILE_BYTES;
pub(crate) use tickonce_file::printable;

use crate::failure::Failure;
use crate::{api, stderr};

/// "1 job", "2 jobs".
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// One line on standard error.
pub(crate) fn note(line: &str) {
    stderr::write(format!("{}\n", printable(line)).as_bytes());
}

pub(crate) fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut out, value)?;
    writeln!(out)?;
    out.flush()
}

/// A jobs file, on standard output.
pub(crate) fn print_file(file: &str) -> io::Result<()> {
    if file.len() as u64 > FILE_BYTES {
        note(&format!(
            "warning: a jobs file may hold at most {} MiB, and this one is larger; split it",
            FILE_BYTES >> 20
        ));
    }
    let mut out = io::stdout().lock();
    out.write_all(file.as_bytes())?;
    out.flush()
}

/// The items of a list of the API: as they are for programs, and else under `header`.
pub(crate) fn print_list<T: serde::de::DeserializeOwned, const N: usize>(
    json: bool,
    header: [&str; N],
    items: &[Value],
    row: impl Fn(T) -> [String; N],
) -> Result<(), Failure> {
    if json {
        return Ok(print_json(&items)?);
    }
    let rows = items
        .iter()
        .map(|item| api::read(item).map(&row))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(print_table(
        [header.map(String::from)].into_iter().chain(rows),
    )?)
}

/// What a command has done.
pub(crate) fn print_result(
    json: bool,
    result: &impl serde::Serialize,
    line: String,
) -> Result<(), Failure> {
    match json {
        true => Ok(print_json(result)?),
        false => Ok(print_table([[line]])?),
    }
}

/// Aligned columns, one line a row.
pub(crate) fn print_table<const N: usize>(
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    let mut out = io::BufWriter::new(io::stdout().lock());
    for line in table.lines() {
        writeln!(out, "{}", line.trim_end())?;
    }
    out.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out_and_other_text_is_kept() {
        assert_eq!(
            printable("日报 \"a\"\x1b[2J\n\u{202e}"),
            "日报 \"a\"\\u{1b}[2J\\n\\u{202e}"
        );
    }
}
