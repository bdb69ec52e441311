//! What executors ask of their admin.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Bytes, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tickonce_file::printable;
use tickonce_file::work::xxl_job::{check_address, check_app};

use super::Admin;
use super::protocol::{self, BAD, GOOD, Registration, TOKEN_HEADER, Verdict};
use super::registry::Registered;

const REGISTRATION_BYTES: usize = 16 << 10;
/// A batch, each of whose messages may have 50,000 characters.
const CALLBACK_BYTES: usize = 5 << 20;
const BODY_TIME: Duration = Duration::from_secs(10);
/// As much as xxl-job keeps.
const MESSAGE_BYTES: usize = 15_000;
const DELIVERED_AT_ONCE: usize = 8;

/// The admin's address ended in /xxl-job-admin up to 3.4.0.
pub(crate) fn router(admin: Arc<Admin>) -> Router {
    let mut router = Router::new();
    for base in ["/api", "/xxl-job-admin/api"] {
        router = router
            .route(&format!("{base}/registry"), post(register))
            .route(&format!("{base}/registryRemove"), post(remove))
            .route(&format!("{base}/callback"), post(callback));
    }
    router.with_state(admin)
}

/// Executors read the code in the body, and show its message only if the status is 200.
struct Refusal(StatusCode, String);

type Answer = Result<Response, Refusal>;

fn refusal(message: impl Into<String>) -> Refusal {
    Refusal(StatusCode::OK, message.into())
}

fn wrong_token() -> Refusal {
    refusal("the access token is wrong")
}

fn done() -> Answer {
    // A kept connection would be closed as idle just when the executor next uses it.
    let close = [(CONNECTION, "close")];
    Ok((close, Json(json!({ "code": GOOD, "msg": null }))).into_response())
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "code": BAD, "msg": self.1 }))).into_response()
    }
}

impl From<tickonce::Error> for Refusal {
    fn from(error: tickonce::Error) -> Self {
        tracing::warn!("an executor's request was turned away: {error}");
        refusal("the store did not take it; try again")
    }
}

/// Not a byte of the body is read for a stranger.
async fn admit(
    admin: &Admin,
    request: Request,
    limit: usize,
) -> Result<(HeaderValue, Bytes), Refusal> {
    let token = request.headers().get(TOKEN_HEADER).cloned();
    let token = match token.filter(|token| !token.is_empty()) {
        Some(token) if admin.tokens.know(token.as_bytes()) => token,
        given => {
            let peer = request.extensions().get().map(SocketAddr::ip);
            (admin.refusals).of_stranger(request.uri().path(), peer, given.is_some());
            return Err(wrong_token());
        }
    };
    let too_large = || {
        let message = format!("the body may have at most {limit} bytes");
        Refusal(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    if request.body().size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_TIME, to_bytes(request.into_body(), limit)).await {
        Ok(body) => Ok((token, body.map_err(|_| too_large())?)),
        Err(_) => Err(Refusal(
            StatusCode::REQUEST_TIMEOUT,
            "the body came too slowly".into(),
        )),
    }
}

/// An app and an address.
async fn registration(admin: &Admin, request: Request) -> Result<(String, String), Refusal> {
    let (token, body) = admit(admin, request, REGISTRATION_BYTES).await?;
    let given: Registration = serde_json::from_slice(&body)
        .map_err(|_| refusal("expected JSON with registryGroup, registryKey and registryValue"))?;
    let (app, address) = (given.registry_key.trim(), given.registry_value.trim());
    check_app(app).map_err(refusal)?;
    if !admin.tokens.of(app).is(token.as_bytes()) {
        admin.refusals.of_other_app("registration", app);
        return Err(wrong_token());
    }
    if given.registry_group != "EXECUTOR" {
        return Err(refusal("registryGroup must be EXECUTOR"));
    }
    check_address(address).map_err(refusal)?;
    Ok((app.to_owned(), address.to_owned()))
}

async fn register(State(admin): State<Arc<Admin>>, request: Request) -> Answer {
    let (app, address) = registration(&admin, request).await?;
    match admin.registry.add(&app, &address).await? {
        Registered::Anew => tracing::info!(
            "{}",
            printable(&format!("executor {address} has joined app {app}"))
        ),
        Registered::Again => {}
        Registered::Refused(cause) => return Err(refusal(cause)),
    }
    done()
}

async fn remove(State(admin): State<Arc<Admin>>, request: Request) -> Answer {
    let (app, address) = registration(&admin, request).await?;
    if admin.registry.remove(&app, &address).await? {
        tracing::info!(
            "{}",
            printable(&format!("executor {address} has left app {app}"))
        );
    }
    done()
}

/// One that is late, repeated or for the old admin is taken too, or it would come again for ever.
async fn callback(State(admin): State<Arc<Admin>>, request: Request) -> Answer {
    let (token, body) = admit(&admin, request, CALLBACK_BYTES).await?;
    let callbacks =
        protocol::callbacks(&body).ok_or_else(|| refusal("expected a JSON list of callbacks"))?;
    let (admin, token) = (&admin, token.as_bytes());
    let deliver = |(log_id, Verdict { code, message })| {
        let mut message = admin.tokens.hide(&message);
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        let may_speak_for = move |app: &str| {
            let may = admin.tokens.of(app).is(token);
            if !may {
                admin.refusals.of_other_app("callback", app);
            }
            may
        };
        admin
            .dispatches
            .deliver(log_id, Verdict { code, message }, may_speak_for)
    };
    let deliveries = stream::iter(callbacks).map(deliver);
    deliveries
        .buffered(DELIVERED_AT_ONCE)
        .try_collect::<()>()
        .await?;
    done()
}
