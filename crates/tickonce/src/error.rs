use std::fmt;

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The message names the job or store concerned, includes
/// the cause, and never holds a password.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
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

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string().into(),
        }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Names what the error is about, in front of its message.
    pub(crate) fn about(self, subject: impl fmt::Display) -> Self {
        Self::new(self.kind, format_args!("{subject}: {}", self.message))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
