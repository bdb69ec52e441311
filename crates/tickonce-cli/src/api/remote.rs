//! A node's API, over the network.

use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderValue, Response, header};
use futures_util::future::select_ok;
use reqwest::{Client, Url, redirect};
use tickonce::tls::{Trust, root_cause};
use tokio::sync::Mutex;

use super::{Call, Refusal};
use crate::failure::Failure;

/// It has no option, since other users can read a command line.
pub(super) const TOKEN: &str = "TICKONCE_API_TOKEN";
const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Long enough for a change to a thousand jobs.
const SILENCE: Duration = Duration::from_secs(120);
/// The waits before a call is sent again. They cover a node's restart behind a balancer.
const WAITS: [Duration; 3] = [
    Duration::from_millis(250),
    Duration::from_secs(1),
    Duration::from_secs(3),
];

pub(super) struct Remote {
    client: Client,
    /// The dashboards' addresses, each with a slash at its end.
    bases: Vec<String>,
    /// The one that has answered last, until a call to it fails.
    chosen: Mutex<Option<String>>,
    authorization: HeaderValue,
}

/// No message repeats the text, which may be a store's URL with its password.
fn base(text: &str) -> Result<String, Failure> {
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.ok_or_else(|| {
        Failure::bad_input("--api takes a dashboard's address, as in https://jobs.example.com/")
    })?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Failure::bad_input(format_args!(
            "--api takes no user or password; put a token in {TOKEN}"
        )));
    }
    let path = url.path().trim_end_matches('/').trim_end_matches("/api/v1");
    Ok(format!("{}{path}/", url.origin().ascii_serialization()))
}

fn authorization() -> Result<HeaderValue, Failure> {
    let token = std::env::var(TOKEN)
        .ok()
        .filter(|token| !token.trim().is_empty());
    let header =
        token.and_then(|token| HeaderValue::try_from(format!("Bearer {}", token.trim())).ok());
    let mut header = header.ok_or_else(|| {
        Failure::bad_input(format_args!(
            "an API needs a token in {TOKEN}; `tickonce tokens add` and the dashboard make one"
        ))
    })?;
    header.set_sensitive(true);
    Ok(header)
}

impl Remote {
    pub(super) fn new(urls: &str) -> Result<Self, Failure> {
        let bases: Vec<String> = urls
            .trim()
            .trim_end_matches(',')
            .split(',')
            .map(base)
            .collect::<Result<_, _>>()?;
        let trust = if bases.iter().any(|base| base.starts_with("https")) {
            Trust::system()
        } else {
            Trust::nobody()
        };
        let client = Client::builder()
            .tls_backend_preconfigured(trust.for_http(None))
            // It would turn a change into a reading, and could take the token elsewhere.
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIME)
            .read_timeout(SILENCE)
            .user_agent(concat!("tickonce/", env!("CARGO_PKG_VERSION")));
        Ok(Self {
            client: client
                .build()
                .map_err(|error| Failure::Failed(root_cause(&error)))?,
            bases,
            chosen: Mutex::default(),
            authorization: authorization()?,
        })
    }

    /// Asks all at once, since one that hangs would hold a call for all of [`SILENCE`].
    async fn choose(&self) -> String {
        let mut chosen = self.chosen.lock().await;
        if chosen.is_none() && self.bases.len() > 1 {
            let probes = self.bases.iter().map(|base| {
                Box::pin(async move {
                    let probe = self
                        .client
                        .get(format!("{base}readyz"))
                        .timeout(CONNECT_TIME);
                    probe.send().await?.error_for_status().map(|_| base.clone())
                })
            });
            *chosen = select_ok(probes).await.ok().map(|(base, _)| base);
        }
        chosen.as_ref().unwrap_or(&self.bases[0]).clone()
    }

    pub(super) async fn send(&self, call: &Call) -> Result<Response<Body>, Refusal> {
        let mut waits = WAITS.into_iter().filter(|_| call.can_be_repeated());
        loop {
            let base = self.choose().await;
            let mut request = call.request(&base)?;
            let headers = request.headers_mut();
            headers.insert(header::AUTHORIZATION, self.authorization.clone());
            let answer = async { self.client.execute(request.try_into()?).await }.await;
            let has_failed = answer
                .as_ref()
                .map_or(true, |answer| answer.status().is_server_error());
            if has_failed {
                self.chosen.lock().await.take();
            }
            match (waits.next().filter(|_| has_failed), answer) {
                (Some(wait), _) => tokio::time::sleep(wait).await,
                (None, Ok(answer)) => return Ok(Response::from(answer).map(Body::new)),
                (None, Err(error)) => {
                    return Err(Refusal::unavailable(format_args!(
                        "no answer from {base}: {}",
                        root_cause(&error)
                    )));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_taken_as_people_copy_it() {
        for text in [
            "https://a.test/jobs",
            " https://a.test/jobs/ ",
            "HTTPS://A.test/jobs/#/runs",
            "https://a.test/jobs/api/v1/",
        ] {
            assert_eq!(base(text).ok().unwrap(), "https://a.test/jobs/");
        }
        for text in [
            "a.test:8421",
            "postgres://app:secret@db/app",
            "https://me:secret@a.test/",
        ] {
            assert!(
                matches!(base(text), Err(Failure::BadInput(message)) if !message.contains("secret"))
            );
        }
    }
}
