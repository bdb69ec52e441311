//! Mistakes and warnings as lines that name their place in the file.
//!
//! Lines of the file are never quoted: they may hold secrets, and a failed reload is logged.

use std::borrow::Cow;
use std::path::Path;

use tickonce_core::keys::{MISTAKES_KEPT, Note, Report};

use super::Mistakes;
use super::toml_value::Source;

/// Takes the first error of each line; the others follow from it.
pub(super) fn syntax(
    report: &mut Report,
    Source(text, origins): Source<'_>,
    errors: &[toml::de::Error],
) {
    if let Some(error) = errors.iter().find(|error| error.span().is_none()) {
        return report.mistake(
            origins.in_file(0),
            format_args!("cannot be read as TOML: {}", error.message()),
        );
    }
    let placed = errors
        .iter()
        .filter_map(|error| Some((error.span()?, error.message())));
    let mut errors: Vec<_> = placed.collect();
    errors.sort_by_key(|(span, _)| span.start);
    let (mut next_line, mut next_table) = (0, 0);
    for (span, message) in errors {
        let repeated = message.starts_with("duplicate key");
        if span.start < next_line || (repeated && span.start < next_table) || report.is_full() {
            continue;
        }
        let at = text.floor_char_boundary(span.start);
        let start = text[..at].rfind('\n').map_or(0, |end| end + 1);
        let line = text[start..].split('\n').next().unwrap_or_default();
        next_line = start + line.len() + 1;
        match text.get(span) {
            // The parser merges the two tables, and finds each key that they share.
            Some(key) if repeated && line.trim_start().starts_with('[') => {
                next_table = start + table_length(&text[start..]);
                report.mistake(
                    origins.in_file(at),
                    format_args!("duplicate table `{key}`; rename or remove one of the two"),
                );
            }
            Some(key) if repeated => {
                report.mistake(
                    origins.in_file(at),
                    format_args!("duplicate key `{key}`; rename or remove one of the two"),
                );
            }
            _ => report.mistake(
                origins.in_file(at),
                format_args!("{message}{}", syntax_fix(line, message)),
            ),
        }
    }
}

/// A file's text. Positions count on from one file to the next.
pub(super) struct Text<'a> {
    pub(super) path: &'a Path,
    pub(super) text: Cow<'a, str>,
    pub(super) base: usize,
}

/// The warnings, if there is no mistake.
pub(super) fn finish(report: Report, files: &[Text<'_>]) -> Result<Vec<String>, Mistakes> {
    let path = match files {
        [only] => only.path,
        _ => files[0].path.parent().unwrap_or(files[0].path),
    };
    if report.mistakes.is_empty() {
        let mut lines = place(files, "warning", report.warnings);
        lines.extend(more_warnings(path, report.dropped_warnings));
        return Ok(lines);
    }
    let stopped = (report.is_full())
        .then(|| format!("{}: stopped after {MISTAKES_KEPT} mistakes", path.display()));
    let mut lines = place(files, "error", report.mistakes);
    lines.extend(stopped);
    Err(Mistakes(lines))
}

pub(super) fn more_warnings(path: &Path, count: usize) -> Option<String> {
    (count > 0).then(|| {
        format!(
            "{}: warning: {count} more warnings are not shown",
            path.display()
        )
    })
}

/// The bytes from the heading that `text` starts with to the next that is not of a table within it.
fn table_length(text: &str) -> usize {
    let within = format!("{}.", text.split(']').next().unwrap_or_default().trim());
    let lines = text
        .split_inclusive('\n')
        .enumerate()
        .take_while(|(n, line)| {
            let line = line.trim_start();
            *n == 0 || !line.starts_with('[') || line.starts_with(&within)
        });
    lines.map(|(_, line)| line.len()).sum()
}

fn syntax_fix(line: &str, message: &str) -> &'static str {
    if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        return "; the line has a no-break or wide space, as text copied from a page does; retype its spaces";
    }
    let line = line.trim_start();
    let value = line.split_once('=').map(|(_, value)| value.trim_start());
    if line.contains(['“', '”', '‘', '’']) && !line.contains(['"', '\'']) {
        "; replace the curly quotes with straight ones"
    } else if line.starts_with("```") {
        "; remove this Markdown fence"
    } else if message.starts_with("carriage return") {
        "; save the file with LF or CRLF line ends"
    } else if line.starts_with('[') && (message.contains("key") || line.contains(']')) {
        "; a name with spaces or other signs goes in quotes, as in [jobs.\"daily report\"]"
    } else if message.contains("escape") {
        "; a backslash stays as it is between single quotes, as in 'grep \\d'"
    } else if value.is_none() && line.starts_with(|c: char| c.is_ascii_digit() || "*@".contains(c))
    {
        "; this looks like a crontab line, but a job is a table, [jobs.NAME], with `cron` and `command`; `tickonce import crontab` converts a crontab"
    } else if value.is_some_and(|value| !value.starts_with(['"', '\'', '[', '{'])) {
        "; text goes in quotes, as in every = \"5m\""
    } else if message.starts_with("unexpected key or value") {
        "; text with quotes inside it goes between three single quotes, as in '''echo \"it's\"'''"
    } else {
        ""
    }
}

/// Puts messages in file order behind `file:line:column`, in one pass over the text.
fn place(files: &[Text<'_>], level: &str, mut notes: Vec<Note>) -> Vec<String> {
    notes.sort_by_key(|note| note.at);
    let (mut notes, mut placed) = (notes.into_iter().peekable(), Vec::new());
    for (index, Text { path, text, base }) in files.iter().enumerate() {
        let mut characters = text.char_indices().peekable();
        let (mut line, mut column) = (1, 1);
        while let Some(note) =
            notes.next_if(|note| files.get(index + 1).is_none_or(|next| note.at < next.base))
        {
            while let Some((_, c)) = characters.next_if(|(offset, _)| base + offset < note.at) {
                (line, column) = if c == '\n' {
                    (line + 1, 1)
                } else {
                    (line, column + 1)
                };
            }
            placed.push(format!(
                "{}:{line}:{column}: {level}: {note}",
                path.display()
            ));
        }
    }
    placed
}
