//! The HTTP API, as the commands use it: a node's, or one in this process on the store.
//!
//! So a command does the same either way, and its changes are in the audit log.

pub(crate) mod answers;
mod call;
mod remote;

pub(crate) use call::{Call, new_key, segment};

use axum::body::{Body, Bytes};
use axum::http::Response;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tickonce::limits::PAGE;
use tickonce::tls::root_cause;
use tickonce_web::{Dashboard, DashboardService, Identity, Role};

use crate::failure::Failure;
use remote::Remote;

/// More than a page of the largest items.
const ANSWER_BYTES: usize = 256 << 20;

pub(crate) struct Api(Transport);

enum Transport {
    Local(TowerToHyperService<DashboardService>),
    Remote(Remote),
}

/// Why a call failed, as the API says it.
#[derive(Deserialize)]
pub(crate) struct Refusal {
    code: String,
    pub(crate) message: String,
}

impl Refusal {
    /// For when no answer has come, or none of the API's.
    fn unavailable(message: impl ToString) -> Self {
        Self {
            code: "unavailable".into(),
            message: message.to_string(),
        }
    }

    pub(crate) fn is(&self, code: &str) -> bool {
        self.code == code
    }

    /// Adds `fix` to one of this code.
    pub(crate) fn advise(code: &str, fix: &str) -> impl Fn(Self) -> Self {
        move |refusal| match refusal.is(code) {
            true => Self {
                message: format!("{}; {fix}", refusal.message),
                ..refusal
            },
            false => refusal,
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match &*refusal.code {
            "invalid" | "too_large" => Self::BadInput(refusal.message),
            "unauthenticated" => Self::Failed(format!(
                "the API refuses the token in {}; it is wrong, expired or revoked",
                remote::TOKEN
            )),
            _ => Self::Failed(refusal.message),
        }
    }
}

/// Who is at this terminal. No user of the dashboard has brackets in their name.
pub(crate) fn actor() -> String {
    let user = std::env::var_os("SUDO_USER").or_else(uzers::get_current_username);
    format!(
        "{} (command line)",
        user.unwrap_or_default().to_string_lossy()
    )
    .trim()
    .into()
}

pub(crate) fn read<T: DeserializeOwned>(answer: &Value) -> Result<T, Refusal> {
    T::deserialize(answer).map_err(|error| Refusal {
        code: "incompatible".into(),
        message: format!("the API's answer cannot be read ({error}); use the version of tickonce that its node has"),
    })
}

pub(crate) async fn bytes(body: Body) -> Result<Bytes, Refusal> {
    axum::body::to_bytes(body, ANSWER_BYTES)
        .await
        .map_err(|error| cut_off(&error))
}

pub(crate) fn cut_off(error: &axum::Error) -> Refusal {
    Refusal::unavailable(format_args!(
        "the answer was cut off: {}",
        root_cause(error)
    ))
}

impl Api {
    pub(crate) fn remote(url: &str) -> Result<Self, Failure> {
        Ok(Self(Transport::Remote(Remote::new(url)?)))
    }

    /// Whoever can open the store needs no role.
    pub(crate) fn local(dashboard: Dashboard) -> Self {
        let identity = Identity::new(actor(), Role::Admin);
        let dashboard = dashboard
            .allow_commands(true)
            .identify(move |_| Some(identity.clone()));
        Self(Transport::Local(TowerToHyperService::new(
            dashboard.build(),
        )))
    }

    async fn send(&self, call: &Call) -> Result<Response<Body>, Refusal> {
        match &self.0 {
            Transport::Remote(remote) => remote.send(call).await,
            Transport::Local(service) => {
                let Ok(answer) = service.call(call.request("/")?).await;
                Ok(answer.map(Body::new))
            }
        }
    }

    /// The answer, which may be a refusal's, and the refusal in it.
    pub(crate) async fn answer(&self, call: &Call) -> Result<(Value, Option<Refusal>), Refusal> {
        Self::parse(self.send(call).await?).await
    }

    async fn parse(answer: Response<Body>) -> Result<(Value, Option<Refusal>), Refusal> {
        let (head, body) = answer.into_parts();
        let body = bytes(body).await?;
        let json = serde_json::from_slice::<Value>(if body.is_empty() { b"null" } else { &body });
        let refusal = json
            .as_ref()
            .ok()
            .and_then(|json| read(&json["error"]).ok());
        match (json, head.status.is_success()) {
            (Ok(json), true) => Ok((json, None)),
            (Ok(json), false) if refusal.is_some() => Ok((json, refusal)),
            _ => Err(Refusal {
                code: "foreign".into(),
                message: format!(
                    "the answer, with the status {}, is not one of tickonce's API; see whether the node is up, and --api is its dashboard's address",
                    head.status
                ),
            }),
        }
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T, Refusal> {
        match self.answer(&call).await? {
            (_, Some(refusal)) => Err(refusal),
            (answer, None) => read(&answer),
        }
    }

    /// For an answer that is not JSON, and may be long.
    pub(crate) async fn stream(&self, call: Call) -> Result<Response<Body>, Refusal> {
        let answer = self.send(&call).await?;
        // A proxy's sign-in page is a success too.
        let is_page = answer
            .headers()
            .get("content-type")
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
        match answer.status().is_success() && !is_page {
            true => Ok(answer),
            false => Err(Self::parse(answer)
                .await?
                .1
                .unwrap_or_else(|| Refusal::unavailable("the answer is empty"))),
        }
    }

    /// The first `limit` items of a list, over as many pages as it takes, and whether there may be more.
    pub(crate) async fn list(
        &self,
        call: Call,
        limit: usize,
    ) -> Result<(Vec<Value>, bool), Refusal> {
        #[derive(Deserialize)]
        struct Page {
            items: Vec<Value>,
            next: Option<String>,
        }
        let (mut items, mut call) = (Vec::new(), Some(call));
        while let Some(next) = call.take_if(|_| items.len() < limit) {
            let page: Page = self
                .call(
                    next.clone()
                        .with("limit", Some((limit - items.len()).min(PAGE))),
                )
                .await?;
            items.extend(page.items);
            call = page.next.map(|after| next.with("after", Some(after)));
        }
        Ok((items, call.is_some()))
    }

    /// The items of a list that comes whole.
    pub(crate) async fn items(&self, call: Call) -> Result<Vec<Value>, Refusal> {
        read(&self.call::<Value>(call).await?["items"])
    }

    pub(crate) async fn job<T: DeserializeOwned>(&self, name: &str) -> Result<T, Refusal> {
        let job = self
            .call(Call::get(format!("jobs/{}", segment(name))))
            .await;
        job.map_err(Refusal::advise(
            "not_found",
            "`tickonce jobs list` shows the names",
        ))
    }

    pub(crate) async fn run<T: DeserializeOwned>(
        &self,
        id: impl std::fmt::Display,
    ) -> Result<T, Refusal> {
        self.call(Call::get(format!("runs/{id}"))).await
    }
}
