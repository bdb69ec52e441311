//! One request to the API.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};

use axum::http::{Method, Request};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tickonce::limits::NAME_BYTES;

use super::Refusal;

/// A name, as a part of a path or a query.
pub(crate) fn segment(name: &str) -> impl Display {
    utf8_percent_encode(name, NON_ALPHANUMERIC)
}

/// An idempotency key that no other request has.
pub(crate) fn new_key() -> String {
    format!("{:016x}", RandomState::new().hash_one(()))
}

#[derive(Clone)]
pub(crate) struct Call {
    method: Method,
    /// Below `api/v1/`.
    route: String,
    query: BTreeMap<&'static str, String>,
    body: Option<Value>,
    /// Of a call that fires jobs, so that it can be sent again.
    idempotency_key: Option<String>,
}

impl Call {
    pub(crate) fn new(method: Method, route: impl Into<String>, body: Option<Value>) -> Self {
        Self {
            method,
            route: route.into(),
            query: BTreeMap::new(),
            body,
            idempotency_key: None,
        }
    }

    pub(crate) fn get(route: impl Into<String>) -> Self {
        Self::new(Method::GET, route, None)
    }

    pub(crate) fn post(route: impl Into<String>, body: impl Into<Option<Value>>) -> Self {
        Self::new(Method::POST, route, body.into())
    }

    pub(crate) fn delete(route: impl Into<String>) -> Self {
        Self::new(Method::DELETE, route, None)
    }

    /// A `post` whose route takes an `Idempotency-Key`, so that it can be sent again.
    pub(crate) fn fire(route: impl Into<String>, body: impl Into<Option<Value>>) -> Self {
        Self::post(route, body).with_key(new_key())
    }

    pub(crate) fn with_key(self, key: String) -> Self {
        Self {
            idempotency_key: Some(key),
            ..self
        }
    }

    /// Sets a parameter, if there is a value.
    pub(crate) fn with(mut self, name: &'static str, value: Option<impl Display>) -> Self {
        self.query
            .extend(value.map(|value| (name, value.to_string())));
        self
    }

    pub(super) fn can_be_repeated(&self) -> bool {
        self.idempotency_key.is_some() || self.method == Method::GET
    }

    /// `base` ends in a slash.
    pub(super) fn request(&self, base: &str) -> Result<Request<String>, Refusal> {
        let query = Vec::from_iter(
            self.query
                .iter()
                .map(|(name, value)| format!("{name}={}", segment(value))),
        );
        let url = format!("{base}api/v1/{}?{}", self.route, query.join("&"));
        let mut request = Request::builder()
            .method(&self.method)
            .uri(url.trim_end_matches('?'))
            .header("x-tickonce", "1");
        if let Some(key) = &self.idempotency_key {
            request = request.header("idempotency-key", key);
        }
        let request = request
            .header("content-type", "application/json")
            .body(self.body.as_ref().map(Value::to_string).unwrap_or_default());
        request.map_err(|_| Refusal {
            code: "invalid".into(),
            message: format!(
                "a name or a filter is too long; a name has at most {NAME_BYTES} bytes"
            ),
        })
    }
}
