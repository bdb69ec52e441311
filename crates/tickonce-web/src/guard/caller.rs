//! Who is calling. A handler states the role it needs by the type that it takes.

use std::fmt::Display;
use std::ops::Deref;

use axum::extract::FromRequestParts;
use http::HeaderMap;
use http::header::{AUTHORIZATION, COOKIE};
use http::request::Parts;

use super::cookie;
use crate::access::{Caller, Claim, Role, hash};
use crate::app::App;
use crate::error::{Code, Problem, Result};

pub(crate) fn unauthenticated() -> Problem {
    let message = "sign in, or send a valid token as `Authorization: Bearer TOKEN`";
    Problem::new(Code::Unauthenticated, message)
}

/// For a request whose credential is missing or no good.
pub(super) fn refusal(headers: &HeaderMap) -> Problem {
    let message = "this is not a valid token: it is wrong, has expired or has been revoked; `tickonce tokens add` and the dashboard make one";
    match bearer(headers) {
        Some(_) => Problem::new(Code::Unauthenticated, message),
        None => unauthenticated(),
    }
}

/// Not one of the browser's own schemes, which it would add to another site's request too.
pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub(crate) fn bearer_hash(headers: &HeaderMap) -> Option<String> {
    bearer(headers).map(hash)
}

/// Turns away whoever has no credential that this cluster once gave out, at no cost to the store.
pub(crate) async fn claim(app: &App, request: &Parts) -> Result<Claim> {
    let headers = &request.headers;
    let claim = if let Some(identify) = &app.identify {
        identify(request).map(|identity| Claim::Known(Caller::vouched(identity)))
    } else if let Some(token) = bearer(headers) {
        app.access.claim_token(token).await?
    } else if headers.contains_key(COOKIE) {
        let key = app.access.key().await?;
        let session = cookie::read(&key, headers);
        session.and_then(|text| key.open(&text)).map(Claim::Session)
    } else {
        None
    };
    claim.ok_or_else(|| match &app.first_admin {
        Some(first_admin) if bearer(headers).is_none() => {
            first_admin.advise(&app.access, &unauthenticated())
        }
        _ => refusal(headers),
    })
}

impl Caller {
    pub(crate) fn require(&self, role: Role) -> Result<()> {
        if self.role.includes(role) {
            return Ok(());
        }
        let needed: &dyn Display = match role {
            Role::Worker => &"operator or worker",
            _ => &role,
        };
        let message = format_args!("this needs the role {needed}, and yours is {}", self.role);
        Err(Problem::new(Code::Forbidden, message))
    }
}

macro_rules! at_least {
    ($($role:ident),*) => {$(
        pub(crate) struct $role(Caller);

        impl Deref for $role {
            type Target = Caller;

            fn deref(&self) -> &Caller {
                &self.0
            }
        }

        impl<S: Sync> FromRequestParts<S> for $role {
            type Rejection = Problem;

            async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
                let caller: &Caller = parts.extensions.get().ok_or_else(unauthenticated)?;
                caller.require(Role::$role)?;
                Ok(Self(caller.clone()))
            }
        }
    )*};
}

at_least!(Worker, Viewer, Operator, Admin);
