//! Reading a request, with errors that name the field.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use http::StatusCode;
use http::request::Parts;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tickonce::Client;
use tickonce::limits::PAGE;
use utoipa::{IntoParams, ToSchema};

use crate::access::Caller;
use crate::app::App;
use crate::audit::Change;
use crate::error::{Problem, Result};

const DEFAULT_LIMIT: usize = 50;

/// A JSON body, whatever type it claims: `curl -d` claims a form's.
pub(super) struct Body<T>(pub(super) T);

/// The body as any JSON; `None` if it is empty.
pub(super) struct Document(pub(super) Option<Value>);

impl<S: Send + Sync> FromRequest<S> for Document {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let bytes = Bytes::from_request(request, state).await;
        let bytes = bytes.map_err(|error| Problem::malformed(error.body_text()))?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        if json.trim_ascii().is_empty() {
            return Ok(Self(None));
        }
        let not_json = |error| Problem::malformed(format_args!("the body is not JSON: {error}"));
        Ok(Self(Some(serde_json::from_slice(json).map_err(not_json)?)))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let Document(json) = Document::from_request(request, state).await?;
        let json = json.unwrap_or_else(|| json!({}));
        if !json.is_object() {
            return Err(Problem::malformed("the body must be a JSON object"));
        }
        serde_path_to_error::deserialize(json)
            .map(Self)
            .map_err(|error| {
                let message = error.inner().to_string();
                let missing = (message.strip_prefix("missing field `"))
                    .and_then(|rest| rest.strip_suffix('`'));
                Problem::invalid(missing.unwrap_or(&error.path().to_string()), &message)
            })
    }
}

/// The route's one variable part.
pub(super) struct Path(pub(super) String);

impl<S: Send + Sync> FromRequestParts<S> for Path {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let found = extract::Path::<Vec<String>>::from_request_parts(parts, state).await;
        let mut found = found.map_err(|error| Problem::malformed(error.body_text()))?;
        // A host may have mounted the dashboard under variable parts of its own.
        Ok(Self(found.0.pop().unwrap_or_default()))
    }
}

/// Every field of `T` is optional text, which its handler parses. A handler's
/// `LAST` refuses what none has read, since an ignored filter gives a wrong answer.
pub(super) struct Query<T, const LAST: bool = true>(pub(super) T);

/// The names of the parameters that have been read so far.
#[derive(Clone, Default)]
struct Known(Vec<String>);

impl<S: Sync, T: DeserializeOwned + IntoParams, const LAST: bool> FromRequestParts<S>
    for Query<T, LAST>
{
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let Known(known) = parts.extensions.get_or_insert_default();
        known.extend(T::into_params(|| None).into_iter().map(|one| one.name));
        let all: Vec<(String, String)> = query(&parts.uri)?;
        match all.iter().find(|(name, _)| LAST && !known.contains(name)) {
            Some((name, _)) => {
                let fix = format_args!(
                    "there is no such parameter; this route takes {}",
                    known.join(", ")
                );
                Err(bad_parameter(name, fix))
            }
            None => query(&parts.uri).map(Self),
        }
    }
}

fn query<T: DeserializeOwned>(uri: &http::Uri) -> Result<T> {
    let query = extract::Query::try_from_uri(uri);
    Ok(query
        .map_err(|error| Problem::malformed(error.body_text()))?
        .0)
}

/// A form sends a field that was left blank as empty text.
pub(super) fn given(parameter: &Option<String>) -> Option<&str> {
    parameter.as_deref().filter(|text| !text.is_empty())
}

pub(super) fn bad_parameter(name: &str, message: impl std::fmt::Display) -> Problem {
    Problem::invalid(name, message).status(StatusCode::BAD_REQUEST)
}

pub(super) fn flag(name: &str, parameter: &Option<String>) -> Result<Option<bool>> {
    let wrong = |_| bad_parameter(name, format_args!("`{name}` is true or false"));
    given(parameter).map(str::parse).transpose().map_err(wrong)
}

pub(super) fn duration(name: &str, text: Option<&str>) -> Result<Option<Duration>> {
    text.map(tickonce::parse_duration)
        .transpose()
        .map_err(|error| Problem::invalid(name, format_args!("{name}: {error}")))
}

pub(super) fn time(name: &str, text: &str) -> Result<Timestamp> {
    let fix = format!("`{name}` is a time with its offset, as in 2030-01-31T09:00:00Z");
    text.trim()
        .parse()
        .map_err(|_| Problem::invalid(name, fix).because("time"))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct OfJob {
    /// Only this job's.
    pub(super) job: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The `next` of the page before.
    after: Option<String>,
    /// How many items: 50 by default, and never more than 1,000.
    #[param(value_type = Option<u32>, minimum = 1)]
    limit: Option<String>,
}

impl Paging {
    pub(super) fn after<T: std::str::FromStr>(&self) -> Result<Option<T>> {
        let wrong = |_| bad_parameter("after", "`after` is the `next` of the page before");
        given(&self.after)
            .map(str::parse)
            .transpose()
            .map_err(wrong)
    }

    pub(super) fn limit(&self) -> Result<usize> {
        match given(&self.limit).map(str::parse::<usize>) {
            None => Ok(DEFAULT_LIMIT),
            Some(Ok(limit @ 1..)) => Ok(limit.min(PAGE)),
            Some(_) => Err(bad_parameter("limit", "`limit` is a number from 1 to 1000")),
        }
    }
}

pub(super) fn time_parameter(name: &str, parameter: &Option<String>) -> Result<Option<Timestamp>> {
    let read = |text| time(name, text).map_err(|wrong| bad_parameter(name, wrong.message));
    given(parameter).map(read).transpose()
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Why {
    /// Up to 500 bytes. It is shown where the effect is, and in the audit log.
    pub(super) reason: Option<String>,
}

impl Why {
    /// A client that leaves the caller's name and this reason.
    pub(super) fn client(&self, app: &App, caller: &Caller) -> Client {
        app.client_of(caller)
            .because(self.reason.as_deref().unwrap_or_default())
    }

    /// For the audit log.
    pub(super) fn beside(&self, changes: impl IntoIterator<Item = Change>) -> Vec<Change> {
        let reason = given(&self.reason).map(|reason| Change::new("reason", (), reason));
        changes.into_iter().chain(reason).collect()
    }
}
