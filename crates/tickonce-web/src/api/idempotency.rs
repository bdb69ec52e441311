//! The `Idempotency-Key` of a request that fires jobs.

use axum::extract::FromRequestParts;
use http::request::Parts;
use tickonce::Client;
use utoipa::IntoParams;

use crate::access::Caller;
use crate::app::App;
use crate::error::{Problem, Result};

const HEADER: &str = "Idempotency-Key";
const BYTES: usize = 255;

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub(super) struct IdempotencyKey {
    /// For a day, a request with the same key fires no job twice, and gets the first answer.
    /// Another request to the same job with that key gets 409.
    #[param(rename = "Idempotency-Key")]
    key: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let Some(header) = parts.headers.get(HEADER) else {
            return Ok(Self { key: None });
        };
        // The standard puts it in quotes, and most clients do not.
        let key = header.to_str().map(|key| key.trim().trim_matches('"'));
        match key.ok().filter(|key| (1..=BYTES).contains(&key.len())) {
            Some(key) => Ok(Self {
                key: Some(key.into()),
            }),
            None => {
                let fix =
                    format_args!("{HEADER} must have 1 to {BYTES} printable ASCII characters");
                Err(Problem::malformed(fix).at(HEADER))
            }
        }
    }
}

impl IdempotencyKey {
    /// Each caller has keys of their own, so that two programs which count from 1 do not cancel each other's requests.
    pub(super) fn client(&self, app: &App, caller: &Caller) -> Client {
        let client = app.client_of(caller);
        match &self.key {
            Some(key) => client.with_idempotency_key(format!("{}\n{key}", caller.name)),
            None => client,
        }
    }
}
