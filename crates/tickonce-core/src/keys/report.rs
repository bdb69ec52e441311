//! The mistakes and warnings that reading finds, each with its position in the source.

use std::fmt::{self, Display};

use super::Fault;

/// Past this many, more mistakes help nobody, and looking for suggestions takes time.
pub const MISTAKES_KEPT: usize = 100;
/// Past this many, warnings are only counted.
pub const WARNINGS_KEPT: usize = 10_000;
/// A message may repeat a value, and a value may be megabytes long.
const MESSAGE_BYTES: usize = 1000;

/// A mistake or a warning.
pub struct Note {
    /// The position of the key, or of whatever else it is about.
    pub at: usize,
    /// The position of the value, if that is what is wrong. Or else `at`.
    pub exactly_at: usize,
    /// Such as `job "report": `.
    subject: String,
    pub key: Option<&'static str>,
    pub cause: String,
    pub code: Option<&'static str>,
}

impl Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.key.map(|key| format!("`{key}`: ")).unwrap_or_default();
        f.write_str(&shorten(format!("{}{key}{}", self.subject, self.cause)))
    }
}

#[derive(Default)]
pub struct Report {
    subject: String,
    pub mistakes: Vec<Note>,
    pub warnings: Vec<Note>,
    pub dropped_warnings: usize,
}

impl Report {
    /// Sets what goes in front of the messages that follow.
    pub fn about(&mut self, subject: String) {
        self.subject = shorten(subject);
    }

    pub fn mistake(&mut self, at: usize, cause: impl Into<Fault>) {
        self.mistake_in(None, (at, at), cause);
    }

    pub fn warning(&mut self, at: usize, cause: impl Into<Fault>) {
        self.warning_in(None, at, cause);
    }

    /// `places` are the two positions of a [`Note`].
    pub fn mistake_in(
        &mut self,
        key: Option<&'static str>,
        places: (usize, usize),
        cause: impl Into<Fault>,
    ) {
        if !self.is_full() {
            self.mistakes.push(self.note(key, places, cause));
        }
    }

    pub(super) fn warning_in(
        &mut self,
        key: Option<&'static str>,
        at: usize,
        cause: impl Into<Fault>,
    ) {
        match self.warnings.len() < WARNINGS_KEPT {
            true => self.warnings.push(self.note(key, (at, at), cause)),
            false => self.dropped_warnings += 1,
        }
    }

    pub fn is_full(&self) -> bool {
        self.mistakes.len() >= MISTAKES_KEPT
    }

    fn note(
        &self,
        key: Option<&'static str>,
        places: (usize, usize),
        cause: impl Into<Fault>,
    ) -> Note {
        let Fault { code, text } = cause.into();
        Note {
            code,
            at: places.0,
            exactly_at: places.1,
            subject: self.subject.clone(),
            key,
            cause: shorten(text),
        }
    }
}

pub fn shorten(mut message: String) -> String {
    if message.len() > MESSAGE_BYTES {
        let head = message.floor_char_boundary(MESSAGE_BYTES / 2);
        let tail = message.floor_char_boundary(message.len() - MESSAGE_BYTES / 2);
        message.replace_range(head..tail, "…");
        message.shrink_to_fit();
    }
    message
}

/// The library's message about the `what` of that name, without the name, which a report adds.
pub fn cause(what: &str, name: &str, error: &crate::Error) -> String {
    error
        .to_string()
        .replacen(&format!("{what} {name:?}: "), "", 1)
}
