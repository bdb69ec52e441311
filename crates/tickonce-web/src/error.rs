//! Why a request or a call was refused.

use std::fmt;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use serde::Serialize;
use tickonce::ErrorKind;
use utoipa::ToSchema;

/// Why a call failed. The message never holds a password or a token.
#[derive(Clone, Debug)]
pub struct Error(pub(crate) Problem);

impl Error {
    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        match self.0.code {
            Code::NotFound => ErrorKind::NotFound,
            Code::Conflict | Code::Changed => ErrorKind::Conflict,
            Code::TooMany => ErrorKind::Full,
            Code::Unavailable => ErrorKind::Unavailable,
            Code::Invalid | Code::TooLarge | Code::Unauthenticated | Code::Forbidden => {
                ErrorKind::Invalid
            }
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<tickonce::Error> for Error {
    fn from(error: tickonce::Error) -> Self {
        Self(error.into())
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

pub(crate) type Result<T, E = Problem> = std::result::Result<T, E>;

/// What a program can do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Code {
    Invalid,
    Unauthenticated,
    Forbidden,
    NotFound,
    Conflict,
    Changed,
    TooLarge,
    TooMany,
    Unavailable,
}

/// One mistake or warning.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct Finding {
    /// Such as `retry.attempts`.
    pub(crate) field: Option<String>,
    pub(crate) message: String,
}

impl From<tickonce_file::Finding> for Finding {
    fn from(finding: tickonce_file::Finding) -> Self {
        Self {
            field: finding.field,
            message: finding.message,
        }
    }
}

/// Why a request was refused.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct Problem {
    #[serde(skip)]
    pub(crate) status: StatusCode,
    pub(crate) code: Code,
    pub(crate) message: String,
    /// The field or parameter at fault, if one is.
    pub(crate) field: Option<String>,
    /// Every mistake that was found in a field.
    findings: Vec<Finding>,
}

/// The body of every answer that is not a success.
#[derive(Serialize, ToSchema)]
pub(crate) struct Refusal {
    error: Problem,
}

impl Problem {
    pub(crate) fn new(code: Code, message: impl fmt::Display) -> Self {
        let status = match code {
            Code::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Conflict => StatusCode::CONFLICT,
            Code::Changed => StatusCode::PRECONDITION_FAILED,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::TooMany => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self {
            status,
            code,
            message: message.to_string(),
            field: None,
            findings: Vec::new(),
        }
    }

    pub(crate) fn invalid(field: &str, message: impl fmt::Display) -> Self {
        Self::new(Code::Invalid, message).at(field)
    }

    /// The request cannot even be read.
    pub(crate) fn malformed(message: impl fmt::Display) -> Self {
        Self::new(Code::Invalid, message).status(StatusCode::BAD_REQUEST)
    }

    pub(crate) fn missing(what: impl fmt::Display) -> Self {
        Self::new(Code::NotFound, format_args!("there is no {what}"))
    }

    pub(crate) fn findings(findings: Vec<tickonce_file::Finding>) -> Self {
        let findings: Vec<Finding> = findings.into_iter().map(Finding::from).collect();
        let first = findings.first();
        let message = first.map_or("the job is not valid", |first| &first.message);
        let problem = Self::new(Code::Invalid, message);
        Self {
            field: first.and_then(|first| first.field.clone()),
            findings,
            ..problem
        }
    }

    pub(crate) fn at(self, field: &str) -> Self {
        let finding = Finding {
            field: Some(field.into()),
            message: self.message.clone(),
        };
        Self {
            field: finding.field.clone(),
            findings: vec![finding],
            ..self
        }
    }

    pub(crate) fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// Blames `field` if the input was at fault.
    pub(crate) fn about(field: &str) -> impl Fn(tickonce::Error) -> Self {
        move |error| match error.kind() {
            ErrorKind::Invalid => Self::invalid(field, error),
            _ => error.into(),
        }
    }

    /// For someone who has not signed in, and so is not told where the store is.
    pub(crate) fn discreet(self) -> Self {
        match self.code {
            Code::Unavailable => Self::new(
                Code::Unavailable,
                "the store does not answer, or this node is busy; try again",
            ),
            _ => self,
        }
    }
}

impl From<tickonce::Error> for Problem {
    fn from(error: tickonce::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid => Code::Invalid,
            ErrorKind::Conflict => Code::Conflict,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::Full => Code::TooMany,
            _ => Code::Unavailable,
        };
        Self::new(code, error)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        error.0
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let advice = match self.code {
            Code::Unauthenticated => Some((header::WWW_AUTHENTICATE, "Bearer")),
            Code::Unavailable => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        let mut response = (self.status, Json(Refusal { error: self })).into_response();
        if let Some((name, value)) = advice {
            (response.headers_mut()).insert(name, HeaderValue::from_static(value));
        }
        response
    }
}
