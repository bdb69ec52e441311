//! What stands between a request and its handler, cheapest check first.

mod caller;
pub(crate) mod cookie;
mod gate;
mod programs;

pub(crate) use caller::{Admin, Operator, Viewer, Worker, bearer_hash, claim, unauthenticated};
pub(crate) use gate::Gate;
pub(crate) use programs::{Programs, for_programs};

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode, header};
use tower_http::csrf::ProtectionError;

use crate::app::App;
use crate::error::{Code, Problem, Result};

/// Room for the largest payload, escaped, and the rest of a job.
const BODY_BYTES: usize = 256 * 1024;
const SIGN_IN_BYTES: usize = 8 * 1024;
const BODY_TIME: Duration = Duration::from_secs(10);

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

/// For every route that needs a role.
pub(crate) async fn signed_in(
    State(app): State<App>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let claim = caller::claim(&app, &parts).await;
    let claim = claim.map_err(Problem::discreet)?;
    refuse_forgery(&app, &parts)?;
    // Before its turn, so that a slow sender holds nobody up.
    let body = read(body, BODY_BYTES).await?;
    let turn = app.work.enter().await?;
    let caller = app.access.confirm(claim).await?;
    let caller = caller.ok_or_else(|| caller::refusal(&parts.headers))?;
    let identity = caller.identity();
    parts.extensions.insert(caller);

    let reads = reads(&parts);
    let handled = next.run(Request::from_parts(parts, body));
    let mut response = match reads {
        true => handled.await,
        false => to_the_end(turn, handled).await?,
    };
    response.extensions_mut().insert(identity);
    Ok(response)
}

/// For the routes that sign in. They queue apart, so that strangers cannot crowd out users.
pub(crate) async fn signing_in(
    State(app): State<App>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (parts, body) = request.into_parts();
    refuse_forgery(&app, &parts)?;
    let body = read(body, SIGN_IN_BYTES).await?;
    let turn = app.sign_ins.enter().await?;
    to_the_end(turn, next.run(Request::from_parts(parts, body))).await
}

/// A caller who hangs up must not part a change from its entry in the audit log.
async fn to_the_end(
    turn: impl Send + 'static,
    handled: impl Future<Output = Response> + Send + 'static,
) -> Result<Response> {
    let task = tokio::spawn(async move {
        let _turn = turn;
        handled.await
    });
    let unfinished = |_| Problem::new(Code::Unavailable, "the request was not completed");
    task.await.map_err(unfinished)
}

fn reads(request: &Parts) -> bool {
    [Method::GET, Method::HEAD].contains(&request.method)
}

/// Another site's page cannot add a header of its own, and a form cannot add any.
fn refuse_forgery(app: &App, request: &Parts) -> Result<()> {
    // A proxy in front of a host may turn its cookie into a bearer token.
    let has_token = app.identify.is_none() && caller::bearer(&request.headers).is_some();
    if reads(request) || has_token || request.headers.contains_key("x-tickonce") {
        return Ok(());
    }
    let message = "this request needs the header `X-Tickonce: 1`, which shows that no other site's page sent it";
    Err(Problem::new(Code::Forbidden, message))
}

async fn read(body: Body, limit: usize) -> Result<Body> {
    let too_large = || {
        let message = format!("the body is larger than {} KiB", limit / 1024);
        Problem::new(Code::TooLarge, message)
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let whole = async {
        let (mut chunks, mut whole) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| Problem::malformed("the body is cut short"))?;
            if whole.len() + chunk.len() > limit {
                return Err(too_large());
            }
            whole.extend_from_slice(&chunk);
        }
        Ok(Body::from(whole))
    };
    tokio::time::timeout(BODY_TIME, whole).await.map_err(|_| {
        Problem::malformed(format_args!("the body did not arrive within {BODY_TIME:?}"))
            .status(StatusCode::REQUEST_TIMEOUT)
    })?
}

/// For every answer.
pub(crate) async fn finish(mut response: Response) -> Response {
    if response.extensions().get::<ProtectionError>().is_some() {
        let message = "the request came from another site's page; if it did not, have your proxy pass on the Host header";
        response = Problem::new(Code::Forbidden, message).into_response();
    }
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        (response.headers_mut().entry(name)).or_insert(HeaderValue::from_static(value));
    }
    response
}
