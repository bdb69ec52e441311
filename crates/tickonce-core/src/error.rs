use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The message names the job or store concerned, includes
/// the cause, and never holds a password. Where a driver's error is the cause and
/// can hold none either, [`source`](std::error::Error::source) gives it.
///
/// `Debug` gives the message too, so that it reads well when `main` returns it. `{:#?}` adds the kind.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
    code: Option<&'static str>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

// Its source is only ever read.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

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
    /// That of the [`Fault`] that it was made from.
    #[doc(hidden)]
    pub fn code(&self) -> Option<&'static str> {
        self.code
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string().into(),
            source: None,
            code: None,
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

    /// Keeps the cause for `source`. It must hold no password, in `Debug` either.
    #[doc(hidden)]
    pub fn caused_by(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.source = Some(Arc::new(cause));
        self
    }

    /// Names what the error is about, in front of its message.
    #[doc(hidden)]
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.message = format!("{subject}: {}", self.message).into();
        self
    }
}

/// What is wrong with some input, with a code by which the dashboard says it in other languages.
#[doc(hidden)]
#[derive(Debug, PartialEq)]
pub struct Fault {
    pub code: Option<&'static str>,
    pub text: String,
}

impl Fault {
    pub fn new(code: &'static str, text: impl fmt::Display) -> Self {
        Self {
            code: Some(code),
            text: text.to_string(),
        }
    }
}

impl<T: fmt::Display> From<T> for Fault {
    fn from(text: T) -> Self {
        Self {
            code: None,
            text: text.to_string(),
        }
    }
}

impl From<Fault> for Error {
    fn from(Fault { code, text }: Fault) -> Self {
        Self {
            code,
            ..Self::invalid(text)
        }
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

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_cause_outlasts_a_subject_and_a_clone() {
        use std::error::Error as _;
        let cause = std::io::Error::from(std::io::ErrorKind::TimedOut);
        let error = Error::unavailable(&cause).caused_by(cause).about("store");
        let copy = error.clone();
        let cause: &std::io::Error = copy.source().unwrap().downcast_ref().unwrap();
        assert_eq!(cause.kind(), std::io::ErrorKind::TimedOut);
        assert!(Error::invalid("no").source().is_none());
    }

    #[test]
    fn an_error_that_main_returns_reads_as_its_message() {
        let error = Error::new(ErrorKind::Lost, "it was lost").about("lock \"x\"");
        assert!(format!("{error:#?}").contains("kind: Lost"));
        let boxed: Box<dyn std::error::Error> = error.into();
        assert_eq!(format!("{boxed:?}"), "lock \"x\": it was lost");
    }
}
