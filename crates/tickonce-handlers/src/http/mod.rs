//! The `http` handler: sends a job's request and keeps the response as its output.

mod clients;
mod secrets;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Request, StatusCode};
use tickonce::tls::{Trust, root_cause};
use tickonce::{Job, JobError, RunContext, limits, parse_duration};
use tickonce_core::secrets::Secrets;
use tickonce_file::work::http::{self as keys, HEADERS, Spec as Work};
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

pub(crate) use clients::Clients;
use secrets::{add_header, add_url, expand};

/// For a job with no limit of its own, whose later firings a silent server would hold up for ever.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// A response is held whole while its secrets are hidden, so only its beginning is kept.
const RESPONSE_BYTES: usize = limits::OUTPUT_BYTES - 4096;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

pub(crate) async fn run(clients: Arc<Clients>, cx: RunContext) -> Result<(), JobError> {
    // Never `payload()`: whoever may trigger the job or emit an event would choose the request.
    let work: Work = cx.job_payload()?;
    let mut secrets = Secrets::default();
    let request = prepare(&work, &cx, &mut secrets).map_err(JobError::permanent)?;
    let ca = ca(&work, &request, &mut secrets).map_err(JobError::permanent)?;
    let timeout = work.http.timeout.as_deref().map(parse_duration).transpose();
    let timeout = request_limit(timeout.map_err(JobError::permanent)?, cx.definition());
    let timeout = timeout.unwrap_or(Duration::MAX);

    let exchange = async {
        let client = client(&clients, &request, ca).await?;
        exchange(&client, request, &cx, &mut secrets)
            .await
            .map_err(cause)
    };
    // The HTTP crates log where they connect to, which may be a secret.
    let exchange = exchange.with_subscriber(Dispatch::none());
    let answered = tokio::select! {
        biased;
        () = cx.cancelled() => return Err(JobError::new("stopped before the response was complete")),
        answered = tokio::time::timeout(timeout, exchange) => answered,
    };
    match answered {
        Ok(Ok(status)) if work.http.accepts(status) => Ok(()),
        Ok(Ok(status)) if status.is_redirection() => Err(JobError::new(format_args!(
            "HTTP {status}; redirects are not followed"
        ))),
        Ok(Ok(status)) => Err(JobError::new(format_args!("HTTP {status}"))),
        Ok(Err(cause)) => {
            let cause = secrets.hide(&cause);
            Err(JobError::new(format_args!("the request failed: {cause}")))
        }
        Err(_) => Err(JobError::new(format_args!(
            "no complete response within {timeout:?}"
        ))),
    }
}

/// None where the job's own limit ends the request. The engine then cancels the run and
/// records it as timed out, which a second timer here could only turn into a failure.
fn request_limit(given: Option<Duration>, job: &Job) -> Option<Duration> {
    match (given, job.timeout_duration()) {
        (Some(given), Some(timeout)) => (given < timeout).then_some(given),
        (Some(given), None) => Some(given),
        (None, Some(_)) => None,
        (None, None) if job.deadline_duration().is_some() => None,
        (None, None) => Some(DEFAULT_TIMEOUT),
    }
}

/// No error repeats anything that a variable has gone into.
fn prepare(work: &Work, cx: &RunContext, secrets: &mut Secrets) -> Result<Request, String> {
    let http = &work.http;
    let url = keys::url(&expand(secrets, &http.url)?).map_err(|cause| format!("`url`: {cause}"))?;
    add_url(secrets, url.as_str());
    let method = http.method()?;
    let mut headers = HeaderMap::new();
    for (name, value) in &http.headers {
        let value = expand(secrets, value)?;
        add_header(secrets, name, &value);
        let value = keys::header_value(&value);
        let value = value.map_err(|cause| format!("header {name:?}: {cause}"))?;
        headers.append(keys::header_name(name)?, value);
    }
    let values = [
        cx.idempotency_key(),
        cx.token().to_string(),
        utf8_percent_encode(cx.job(), ESCAPED).to_string(),
        cx.due().to_string(),
        cx.attempt().to_string(),
        cx.shard().to_string(),
        cx.shards().to_string(),
    ];
    for (name, value) in HEADERS.into_iter().zip(values) {
        headers.insert(name, keys::header_value(&value)?);
    }

    // A payload is never expanded, since a client may have written it.
    let payload = cx.run_payload().unwrap_or(&work.payload);
    let body = match &http.body {
        Some(body) => Some(expand(secrets, body)?),
        None if !keys::takes_body(&method) => None,
        // Some servers refuse a POST that does not state its length.
        None if payload.is_null() => {
            headers.insert(reqwest::header::CONTENT_LENGTH, 0.into());
            None
        }
        None => {
            let json = HeaderValue::from_static("application/json");
            headers.entry(CONTENT_TYPE).or_insert(json);
            Some(payload.to_string())
        }
    };
    let mut request = Request::new(method, url);
    *request.headers_mut() = headers;
    *request.body_mut() = body.map(Into::into);
    Ok(request)
}

fn ca(work: &Work, request: &Request, secrets: &mut Secrets) -> Result<Option<PathBuf>, String> {
    match &work.http.ca {
        None => Ok(None),
        Some(path) if request.url().scheme() == "https" => Ok(Some(expand(secrets, path)?.into())),
        Some(_) => Err(format!("`ca`: {}", keys::CA_NEEDS_TLS)),
    }
}

/// `ca` is read for each run, so a renewed one needs no restart.
async fn client(
    clients: &Clients,
    request: &Request,
    ca: Option<PathBuf>,
) -> Result<Client, String> {
    let Some(path) = ca else {
        let shared = clients.get(request.url().scheme() == "https").await;
        return shared.cloned().map_err(cause);
    };
    let trust = tokio::task::spawn_blocking(move || Trust::read(&path)).await;
    let trust = trust.map_err(|error| error.to_string())??;
    clients.trusting(trust).map_err(cause)
}

fn cause(error: reqwest::Error) -> String {
    root_cause(&error.without_url())
}

async fn exchange(
    client: &Client,
    mut request: Request,
    cx: &RunContext,
    secrets: &mut Secrets,
) -> reqwest::Result<StatusCode> {
    // Only the builder turns a URL's user and password into a header.
    let mut builder = client.request(request.method().clone(), request.url().clone());
    if let Some(body) = request.body_mut().take() {
        builder = builder.body(body);
    }
    let request = builder.headers(request.headers().clone()).build()?;
    if let Some(value) = request.headers().get(AUTHORIZATION)
        && let Some(encoded) = value
            .to_str()
            .ok()
            .and_then(|value| value.strip_prefix("Basic "))
    {
        secrets.add(encoded);
    }

    let mut response = client.execute(request).await?;
    cx.write(format!("HTTP {}\n", response.status()));
    // Reading on past the cut shows whether a secret lies across it.
    let wanted = RESPONSE_BYTES + secrets.reach();
    let mut body = Vec::new();
    while body.len() <= wanted
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    cx.write(secrets.hide_up_to(&body, RESPONSE_BYTES));
    if body.len() > RESPONSE_BYTES {
        cx.write("\n[the rest of the response is left out]\n");
    }
    Ok(response.status())
}
