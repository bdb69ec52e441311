//! Signing in and out.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::input::Body;
use super::view::Role;
use crate::access::Caller;
use crate::app::App;
use crate::error::{Code, Problem, Result};
use crate::guard::{Viewer, cookie, unauthenticated};

/// Who is calling, and what this node lets them do.
#[derive(Serialize, ToSchema)]
pub(super) struct Session {
    name: String,
    role: Role,
    /// False behind a host's own sign-in, where there are no users or tokens.
    sign_in: bool,
    /// They are a user, and so have a password to change.
    is_user: bool,
    allow_commands: bool,
    version: &'static str,
    /// Its URL, without credentials.
    store: String,
}

fn session(app: &App, caller: &Caller) -> Json<Session> {
    Json(Session {
        name: caller.name.clone(),
        role: Role(caller.role),
        sign_in: app.identify.is_none(),
        is_user: caller.is_user(&caller.name),
        allow_commands: app.allow_commands,
        version: env!("CARGO_PKG_VERSION"),
        store: app.store.to_string(),
    })
}

/// Who is calling
#[utoipa::path(get, path = "/api/v1/session", tag = "session",
    responses((status = 200, description = "The caller", body = Session)))]
pub(super) async fn get_session(caller: Viewer, State(app): State<App>) -> Json<Session> {
    session(&app, &caller)
}

/// A name and a password, or else a token.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SignIn {
    name: Option<String>,
    password: Option<String>,
    token: Option<String>,
}

/// Sign a browser in
///
/// Needs the header `X-Tickonce: 1`, as does each change that is made with the cookie.
#[utoipa::path(post, path = "/api/v1/session", tag = "session", security(()), request_body = SignIn,
    responses((status = 200, description = "The cookie is set", body = Session)))]
pub(super) async fn sign_in(
    State(app): State<App>,
    headers: HeaderMap,
    Body(given): Body<SignIn>,
) -> Result<Response> {
    let caller = check(&app, given).await.map_err(Problem::discreet)?;
    open(&app, &caller, &headers).await
}

async fn check(app: &App, given: SignIn) -> Result<Caller> {
    let (caller, refusal) = match (given.name, given.password, given.token) {
        (Some(name), Some(password), None) => (
            app.access.check_password(&name, &password).await?,
            "the name or the password is wrong",
        ),
        (None, None, Some(token)) => (
            match app.access.claim_token(token.trim()).await? {
                Some(claim) => app.access.confirm(claim).await?,
                None => None,
            },
            "the token is wrong, revoked or expired",
        ),
        (name, ..) => {
            let field = name.map_or("name", |_| "password");
            let message = "give `name` and `password`, or else `token`";
            return Err(Problem::invalid(field, message));
        }
    };
    caller.ok_or_else(|| Problem::new(Code::Unauthenticated, refusal).because("sign_in"))
}

async fn open(app: &App, caller: &Caller, headers: &HeaderMap) -> Result<Response> {
    caller.require(crate::Role::Viewer)?;
    let opened = app.access.open_session(caller).await?;
    let opened = opened.ok_or_else(unauthenticated)?;
    let cookie = cookie::write(&app.access.key().await?, headers, Some(&opened));
    Ok((cookie, session(app, caller)).into_response())
}

/// Sign a browser out
#[utoipa::path(delete, path = "/api/v1/session", tag = "session",
    responses((status = 204, description = "The session has ended, on every node")))]
pub(super) async fn sign_out(
    caller: Viewer,
    State(app): State<App>,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    app.access.close_session(&caller).await?;
    let cookie = cookie::write(&app.access.key().await?, &headers, None);
    Ok((StatusCode::NO_CONTENT, cookie))
}

/// The first admin.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Setup {
    /// From the link that `tickonce serve` printed.
    code: String,
    name: String,
    password: String,
}

/// Add the first admin, and sign in
#[utoipa::path(post, path = "/api/v1/setup", tag = "session", security(()), request_body = Setup,
    responses((status = 200, description = "The cookie is set", body = Session)))]
pub(super) async fn set_up(
    State(app): State<App>,
    headers: HeaderMap,
    Body(setup): Body<Setup>,
) -> Result<Response> {
    let caller = app.access.set_up(&setup.code, &setup.name, &setup.password);
    let caller = caller.await.map_err(Problem::discreet)?;
    open(&app, &caller, &headers).await
}
