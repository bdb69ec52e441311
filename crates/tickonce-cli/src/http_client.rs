//! The HTTP clients of the `http` and `xxl-job` handlers.

use std::error::Error;
use std::time::Duration;

use reqwest::{Client, redirect};
use tokio::sync::OnceCell;

/// Made at first use, and apart, so that only HTTPS needs the system to have root certificates.
#[derive(Default)]
pub(crate) struct Clients {
    plain: OnceCell<Client>,
    secure: OnceCell<Client>,
    connect_timeout: Option<Duration>,
}

impl Clients {
    /// With these, a host that does not take the connection in time fails as one that refuses it.
    pub(crate) fn connecting_within(limit: Duration) -> Self {
        Self {
            connect_timeout: Some(limit),
            ..Self::default()
        }
    }

    pub(crate) async fn get(&self, secure: bool) -> reqwest::Result<&Client> {
        let build = || async {
            let mut builder = Client::builder()
                .tls_backend_rustls()
                .no_proxy()
                // It would take the headers, secrets and all, to wherever the server says.
                .redirect(redirect::Policy::none())
                .http1_only()
                // A kept connection that the server has just closed would fail a run.
                .pool_max_idle_per_host(0)
                .user_agent(concat!("tickonce/", env!("CARGO_PKG_VERSION")));
            if let Some(limit) = self.connect_timeout {
                builder = builder.connect_timeout(limit);
            }
            match secure {
                true => builder.build(),
                false => builder.tls_certs_only([]).build(),
            }
        };
        let cell = if secure { &self.secure } else { &self.plain };
        cell.get_or_try_init(build).await
    }
}

/// An error's own text says only that the request failed.
pub(crate) fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.last().unwrap_or(error).to_string()
}
