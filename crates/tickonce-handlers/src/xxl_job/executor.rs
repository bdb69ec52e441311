//! Requests to one executor.

use std::error::Error;
use std::io;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::HeaderValue;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;
use tickonce::tls::root_cause;
use tracing::instrument::WithSubscriber;

use super::Admin;
use super::dispatches::Dispatch;
use super::protocol::{APP_HEADER, GOOD, LogPage, Reply, TOKEN_HEADER, Trigger};

/// For a question, as in xxl-job.
const PATIENCE: Duration = Duration::from_secs(3);
/// Giving up on a `/run` leaves its fate unknown.
const RUN_PATIENCE: Duration = Duration::from_secs(10);
/// Well below that, or a `/run` that never left for a dead host would pass for an unanswered one.
pub(super) const CONNECT_PATIENCE: Duration = Duration::from_secs(4);
/// The Java executor reads a log from its first line, whichever is asked for.
pub(super) const LOG_PATIENCE: Duration = Duration::from_secs(60);
/// The Java executor sends all the rest of a log at once.
const REPLY_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub(super) struct Executor<'a> {
    pub(super) admin: &'a Admin,
    pub(super) app: &'a str,
    pub(super) address: &'a str,
}

/// Why a request came to nothing.
pub(super) enum Fault {
    /// It never left.
    Unreachable(String),
    /// It never left, since nothing listens at the address.
    Closed(String),
    Refused(String),
    /// By its HTTP status, so perhaps not by the executor itself.
    Rejected(String),
    /// It may have been acted on.
    Unanswered(String),
    TooLong,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unreachable(cause) | Self::Closed(cause) => {
                write!(f, "cannot be reached: {cause}")
            }
            Self::Refused(cause) | Self::Rejected(cause) => write!(f, "refused: {cause}"),
            Self::Unanswered(cause) => write!(f, "did not answer: {cause}"),
            Self::TooLong => write!(f, "answered with more than {} MiB", REPLY_BYTES >> 20),
        }
    }
}

impl Fault {
    pub(super) fn never_left(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Closed(_))
    }

    /// Whether the executor has surely not acted on the request.
    pub(super) fn had_no_effect(&self) -> bool {
        self.never_left() || matches!(self, Self::Refused(_) | Self::Rejected(_))
    }
}

impl<'a> Executor<'a> {
    pub(super) fn of(admin: &'a Admin, dispatch: &'a Dispatch) -> Self {
        Self {
            admin,
            app: &dispatch.app,
            address: &dispatch.address,
        }
    }

    pub(super) async fn beat(self) -> Result<(), Fault> {
        self.tell("beat", &json!({}), PATIENCE).await
    }

    /// It is refused while the job runs there.
    pub(super) async fn idle_beat(self, job_id: i32) -> Result<(), Fault> {
        self.tell("idleBeat", &json!({ "jobId": job_id }), PATIENCE)
            .await
    }

    pub(super) async fn is_busy(self, job_id: i32) -> bool {
        // A wrong token is refused with the same code, but then so is a beat.
        let refused = match self
            .call::<IgnoredAny>("idleBeat", &json!({ "jobId": job_id }), PATIENCE)
            .await
        {
            Ok(reply) => reply.code != GOOD,
            Err(_) => false,
        };
        refused && self.beat().await.is_ok()
    }

    pub(super) async fn run(self, trigger: &Trigger<'_>) -> Result<(), Fault> {
        let settings = &self.admin.settings;
        let own = settings
            .apps
            .get(self.app)
            .and_then(|app| app.run_path.as_ref());
        self.tell(own.unwrap_or(&settings.run_path), trigger, RUN_PATIENCE)
            .await
    }

    pub(super) async fn kill(self, job_id: i32) -> Result<(), Fault> {
        self.tell("kill", &json!({ "jobId": job_id }), PATIENCE)
            .await
    }

    pub(super) async fn log(
        self,
        log_id: i64,
        sent: i64,
        from: i64,
    ) -> Result<Option<LogPage>, Fault> {
        let body = json!({ "logId": log_id, "logDateTim": sent, "logDateTime": sent, "fromLineNum": from });
        Ok(self.call("log", &body, LOG_PATIENCE).await?.payload())
    }

    pub(super) fn hide(self, text: &str) -> String {
        self.admin.tokens.hide(text)
    }

    async fn tell(
        self,
        path: &str,
        body: &impl Serialize,
        patience: Duration,
    ) -> Result<(), Fault> {
        match self.call::<IgnoredAny>(path, body, patience).await? {
            Reply { code: GOOD, .. } => Ok(()),
            Reply {
                msg: Some(words), ..
            } => Err(Fault::Refused(self.hide(words.trim()))),
            Reply { code, .. } => Err(Fault::Refused(format!("code {code}"))),
        }
    }

    async fn call<T: DeserializeOwned>(
        self,
        path: &str,
        body: &impl Serialize,
        patience: Duration,
    ) -> Result<Reply<T>, Fault> {
        // The HTTP crates have no business in the log.
        let answer = self
            .post(path, body, patience)
            .with_subscriber(tracing::Dispatch::none())
            .await?;
        let bytes = answer.map_err(|status| self.fault_of(status, path))?;
        let reply: Reply<T> = serde_json::from_str(&String::from_utf8_lossy(&bytes))
            .map_err(|_| Fault::Unanswered("the reply is not an executor's".into()))?;
        if reply.refuses_token() {
            self.admin.refusals.by_executor(self.app, self.address);
        }
        Ok(reply)
    }

    fn fault_of(self, status: StatusCode, path: &str) -> Fault {
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            self.admin.refusals.by_executor(self.app, self.address);
        }
        match status.is_server_error() {
            // A gateway says this, too, when the executor behind it is slow.
            true => Fault::Unanswered(format!("HTTP {status}")),
            false => Fault::Rejected(format!("HTTP {status} for /{path}")),
        }
    }

    /// Gives the reply's body, or its status if that is no success.
    async fn post(
        self,
        path: &str,
        body: &impl Serialize,
        patience: Duration,
    ) -> Result<Result<Vec<u8>, StatusCode>, Fault> {
        let url = format!("{}/{path}", self.address.trim_end_matches('/'));
        let secure = url
            .get(..6)
            .is_some_and(|start| start.eq_ignore_ascii_case("https:"));
        let client = self.admin.clients.get(secure).await.map_err(fault)?;
        let mut request = client.post(url).timeout(patience).json(body);
        for (name, value) in [
            (TOKEN_HEADER, self.admin.tokens.of(self.app).reveal()),
            (APP_HEADER, self.app),
        ] {
            let value = HeaderValue::from_bytes(value.as_bytes());
            request = request.header(
                name,
                value.map_err(|_| Fault::Unreachable(format!("{name} is not valid")))?,
            );
        }
        let mut response = request.send().await.map_err(fault)?;
        if !response.status().is_success() {
            return Ok(Err(response.status()));
        }
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(fault)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > REPLY_BYTES {
                return Err(Fault::TooLong);
            }
        }
        Ok(Ok(bytes))
    }
}

/// No connection is ever used twice, so one that was not made has carried nothing.
fn fault(error: reqwest::Error) -> Fault {
    let cause = root_cause(&error);
    let is_closed = std::iter::successors(error.source(), |&cause| cause.source())
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::ConnectionRefused);
    match error.is_connect() || error.is_builder() {
        true if is_closed => Fault::Closed(cause),
        true => Fault::Unreachable(cause),
        false => Fault::Unanswered(cause),
    }
}
