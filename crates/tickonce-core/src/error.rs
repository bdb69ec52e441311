use std::fmt;

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The message names the job or store concerned, includes
/// the cause, and never holds a password.
///
/// `Debug` gives the message too, so that it reads well when `main` returns it. `{:#?}` adds the kind.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
    /// A SQL server has said that a table or a column is not there.
    #[allow(dead_code, reason = "only the SQL stores ask")]
    #[doc(hidden)]
    pub is_missing_table: bool,
}

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input is wrong or past a limit. Nothing was stored.
    Invalid,
    /// The store could not be reached or refused the request. A write may
    /// still have happened; trying again is safe.
    Unavailable,
    /// The store holds tables or records that this version cannot read.
    Incompatible,
    /// The name is already in use, a live node declares the job, or another has changed it.
    Conflict,
    /// The scheduler has been shut down.
    Shutdown,
    /// A lock was lost while work ran under it, and the work was stopped.
    Lost,
    /// There is no such job or run.
    NotFound,
    /// The job has as many runs waiting as it may. Nothing was stored.
    Full,
}

impl Error {
    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string().into(),
            is_missing_table: false,
        }
    }

    #[doc(hidden)]
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    #[doc(hidden)]
    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// Names what the error is about, in front of its message.
    #[doc(hidden)]
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.message = format!("{subject}: {}", self.message).into();
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !f.alternate() {
            return f.write_str(&self.message);
        }
        f.debug_struct("Error")
            .field("kind", &self.kind)
            .field("message", &self.message)
            .finish()
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_that_main_returns_reads_as_its_message() {
        let error = Error::new(ErrorKind::Lost, "it was lost").about("lock \"x\"");
        assert!(format!("{error:#?}").contains("kind: Lost"));
        let boxed: Box<dyn std::error::Error> = error.into();
        assert_eq!(format!("{boxed:?}"), "lock \"x\": it was lost");
    }
}
