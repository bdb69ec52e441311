//! What the importers of a database's tables write into.

use std::fmt::Display;
use std::path::Path;

use indicatif::{ProgressBar, ProgressFinish};
use jiff::Timestamp;
use tickonce_file::{Finding, Keys, Names, Needs, Writer};

use crate::failure::Failure;
use crate::text;

/// A jobs file in the making, and the report of what could not be carried over.
pub(crate) struct Import {
    writer: Writer,
    names: Names,
    warnings: Vec<String>,
    jobs: usize,
    left_out: usize,
    progress: ProgressBar,
    pub(super) now: Timestamp,
}

impl Import {
    /// `heading` is the comment at the top of the file.
    pub(crate) fn new(heading: &str) -> Self {
        let mut writer = Writer::new();
        writer.comment(heading);
        Self {
            writer,
            names: Names::default(),
            warnings: Vec::new(),
            jobs: 0,
            left_out: 0,
            progress: ProgressBar::hidden(),
            now: Timestamp::now(),
        }
    }

    /// Shows progress towards this many jobs, if standard error is a terminal.
    pub(crate) fn expect(&mut self, jobs: usize) {
        self.progress = ProgressBar::new(jobs as u64).with_finish(ProgressFinish::AndClear);
    }

    /// A name like `wanted` that is easy to type, and that no other job has.
    pub(crate) fn name(&mut self, wanted: &str) -> String {
        self.names.take(wanted)
    }

    /// Adds a job, and says whether it could. One that the parser refuses is
    /// reported, and written as a comment for the user to mend.
    pub(crate) fn job(
        &mut self,
        place: impl Display,
        name: &str,
        keys: &Keys,
        comments: &[String],
    ) -> bool {
        match tickonce_file::from_keys(name, keys, Needs::Work, self.now) {
            Ok((_, warnings)) => {
                for warning in warnings {
                    self.warn(&place, warning);
                }
                self.writer.table("jobs", name, keys, comments);
                self.progress.inc(1);
                self.jobs += 1;
                true
            }
            Err(mistakes) => {
                self.leave_out(place, &Finding::join(&mistakes), name, keys, comments);
                false
            }
        }
    }

    /// Reports a job that cannot be carried over, and writes what there is of it as a comment.
    pub(crate) fn leave_out(
        &mut self,
        place: impl Display,
        cause: &str,
        name: &str,
        keys: &Keys,
        comments: &[String],
    ) {
        self.warn(
            place,
            format_args!("left out, and written as a comment: {cause}"),
        );
        let mut table = Writer::new();
        table.table("jobs", name, keys, comments);
        (self.writer).comment(&format!("Left out: {cause}\n{}", table.finish()));
        self.progress.inc(1);
        self.left_out += 1;
    }

    /// Adds a table that is not a job.
    pub(crate) fn table(&mut self, section: &str, name: &str, keys: &Keys, comments: &[String]) {
        self.writer.table(section, name, keys, comments);
    }

    /// Reports something that is not carried over, or will behave differently.
    pub(crate) fn warn(&mut self, place: impl Display, message: impl Display) {
        self.warnings.push(format!("{place}: warning: {message}"));
    }

    /// Prints the report, and the file if the parser accepts it.
    pub(crate) fn finish(self) -> Result<(), Failure> {
        self.progress.finish_and_clear();
        self.warnings.iter().for_each(|line| text::note(line));
        let file = self.writer.finish();
        tickonce_file::parse(Path::new("the imported file"), file.as_bytes(), self.now)?;
        text::print_file(&file)?;
        let mut summary = format!("Imported {}", text::count(self.jobs, "job"));
        if self.left_out > 0 {
            summary += &format!(" and left out {}", self.left_out);
        }
        text::note(&format!(
            "{summary}, with {}.",
            text::count(self.warnings.len(), "warning")
        ));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_easy_to_type_and_never_repeat() {
        let mut import = Import::new("");
        let wanted = [
            "a b.sh", "a-b-sh-2", "a/b/sh", "a b.sh", " ", "\0", "日报 x",
        ];
        assert_eq!(
            wanted.map(|wanted| import.name(wanted)),
            [
                "a-b-sh", "a-b-sh-2", "a-b-sh-3", "a-b-sh-4", "job", "job-2", "日报-x"
            ]
        );
        assert_eq!(import.name(&"日".repeat(500)), "日".repeat(26));
    }
}
