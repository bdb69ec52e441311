//! The HTTP clients of the `http` and `xxl-job` handlers.

use std::time::Duration;

use reqwest::{Client, redirect};
use tickonce::tls::Trust;
use tokio::sync::OnceCell;

/// Made at first use, and apart, so that only HTTPS reads the system's root certificates.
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
        let (cell, trust): (_, fn() -> Trust) = match secure {
            true => (&self.secure, Trust::system),
            false => (&self.plain, Trust::nobody),
        };
        cell.get_or_try_init(async || self.trusting(trust())).await
    }

    /// A new client, which is not kept.
    pub(crate) fn trusting(&self, trust: Trust) -> reqwest::Result<Client> {
        let mut builder = Client::builder()
            .tls_backend_preconfigured(trust.for_http(None))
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
        builder.build()
    }
}
