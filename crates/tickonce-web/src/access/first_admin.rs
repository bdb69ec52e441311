//! Saying how to get into a dashboard that may have no admin yet.

use std::sync::Once;

use super::{Access, Role};
use crate::error::{Code, Problem};

const WAYS: &str = "run `tickonce users add NAME --role admin` on its store, or have the app that mounts it call `Access::setup_code`";

pub(crate) struct FirstAdmin {
    looked: Once,
}

impl FirstAdmin {
    pub(crate) fn new() -> Self {
        Self {
            looked: Once::new(),
        }
    }

    /// For a caller with no good credential. Such a caller neither waits for the store nor
    /// learns whether there is an admin; the log does, after the first of them.
    pub(crate) fn advise(&self, access: &Access, refusal: &Problem) -> Problem {
        self.looked.call_once(|| {
            let access = access.clone();
            tokio::spawn(async move {
                if let Ok(users) = access.users().await
                    && !users.iter().any(|user| user.role() == Role::Admin)
                {
                    tracing::warn!("the dashboard has no admin yet: {WAYS}");
                }
            });
        });
        let message = format_args!(
            "{}; if the dashboard has no admin yet, {WAYS}",
            refusal.message
        );
        Problem::new(Code::Unauthenticated, message)
    }
}
