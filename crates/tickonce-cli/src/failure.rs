//! Why a command did not finish, and its exit status.

use std::{fmt, io, process::ExitCode};

use crate::text;

pub(crate) enum Failure {
    Failed(String),
    BadInput(String),
    Mistakes(tickonce_file::Mistakes),
    /// A run that was waited for has not succeeded. With the status to exit with.
    Run(u8, String),
    /// Whoever read our output has seen enough, as `head` does.
    OutputClosed,
}

impl Failure {
    pub(crate) fn bad_input(cause: impl fmt::Display) -> Self {
        Self::BadInput(cause.to_string())
    }

    pub(crate) fn report(self) -> ExitCode {
        let (status, lines) = match self {
            Self::Failed(cause) => (1, vec![format!("error: {cause}")]),
            Self::BadInput(cause) => (2, vec![format!("error: {cause}")]),
            Self::Mistakes(mistakes) => (2, mistakes.0),
            Self::Run(status, cause) => (status, vec![format!("error: {cause}")]),
            Self::OutputClosed => (0, Vec::new()),
        };
        lines.iter().for_each(|line| text::note(line));
        ExitCode::from(status)
    }
}

impl From<tickonce::Error> for Failure {
    fn from(error: tickonce::Error) -> Self {
        match error.kind() {
            tickonce::ErrorKind::Invalid => Self::BadInput(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<tickonce_file::Mistakes> for Failure {
    fn from(mistakes: tickonce_file::Mistakes) -> Self {
        Self::Mistakes(mistakes)
    }
}
