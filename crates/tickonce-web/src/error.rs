//! Why a request or a call was refused.

use std::fmt;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use serde::Serialize;
use serde_json::{Value, json};
use tickonce::ErrorKind;
use tickonce_file::{Kind, described_keys};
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
    /// The same for translating, where there is one: a `code`, and its parameters. Codes can change in any release.
    #[schema(value_type = Option<Object>)]
    why: Option<Box<Value>>,
}

/// With what the key takes or needs, where the code is about that.
fn why(code: &str, field: Option<&str>) -> Box<Value> {
    let (mut keys, mut key) = (described_keys(), None);
    for name in field.unwrap_or_default().split('.') {
        let Some(inner) = keys.iter().find(|key| key.name == name) else {
            break;
        };
        (keys, key) = (&inner.keys, Some(inner));
    }
    Box::new(
        match key.filter(|_| ["value", "needs", "incomplete"].contains(&code)) {
            None => json!({ "code": code }),
            Some(key) => {
                let (least, most) = match key.kind {
                    Kind::Number(least, most) => (json!(least), json!(u32::try_from(most).ok())),
                    Kind::Duration(least) => (json!(least.as_millis() as u64), Value::Null),
                    _ => Default::default(),
                };
                let required = Vec::from_iter(
                    key.keys
                        .iter()
                        .filter(|key| key.is_required)
                        .map(|key| key.name),
                );
                json!({
                    "code": code, "kind": crate::api::kind_of(key), "least": least, "most": most, "choices": key.choices(), "example": key.example,
                    "needs": key.needs.map(|need| need.any_of), "needed_value": key.needs.and_then(|need| need.value), "required": required,
                })
            }
        },
    )
}

impl From<tickonce_file::Finding> for Finding {
    fn from(finding: tickonce_file::Finding) -> Self {
        Self {
            why: finding.code.map(|code| why(code, finding.field.as_deref())),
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
    /// As in a finding.
    #[schema(value_type = Option<Object>)]
    why: Option<Box<Value>>,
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
            why: None,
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
            why: first.and_then(|first| first.why.clone()),
            findings,
            ..problem
        }
    }

    pub(crate) fn at(self, field: &str) -> Self {
        let finding = Finding {
            field: Some(field.into()),
            message: self.message.clone(),
            why: self.why.clone(),
        };
        Self {
            field: finding.field.clone(),
            findings: vec![finding],
            ..self
        }
    }

    /// Gives it a code by which the dashboard says it in other languages.
    pub(crate) fn because(mut self, code: &str) -> Self {
        self.why = Some(why(code, None));
        self.findings
            .iter_mut()
            .for_each(|finding| finding.why.clone_from(&self.why));
        self
    }

    pub(crate) fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// Blames `field` if the input was at fault.
    pub(crate) fn about(field: &str) -> impl Fn(tickonce::Error) -> Self {
        move |error| match error.kind() {
            ErrorKind::Invalid => Self::invalid(field, error).because(&format!("bad_{field}")),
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
            // A balancer that goes by connections then tries another node.
            _ if self.status == StatusCode::MISDIRECTED_REQUEST => {
                Some((header::CONNECTION, "close"))
            }
            _ => None,
        };
        let mut response = (self.status, Json(Refusal { error: self })).into_response();
        if let Some((name, value)) = advice {
            (response.headers_mut()).insert(name, HeaderValue::from_static(value));
        }
        response
    }
}
