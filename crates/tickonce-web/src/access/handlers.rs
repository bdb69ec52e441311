//! Whose each handler is that workers have had.
//!
//! A handler belongs to the name of the first token that opens a session with it. So a token can
//! be replaced by another of its name. Once no token has that name, the handler is free for the next.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tickonce::{Client, Documents, Store};

use super::{Access, Caller, Role};
use crate::error::{Code, Problem, Result};

/// Stands before a token's name in that of its caller.
const TOKEN: &str = "token:";

#[derive(Clone, Serialize, Deserialize)]
struct Owned {
    /// As the audit log calls them. `None` while only users have had it.
    by: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    /// No worker has had it.
    Unknown,
    Free,
    Own,
    Anothers,
}

pub(crate) struct Owners {
    documents: Documents,
    client: Client,
    access: Access,
}

fn forbidden(message: String) -> Problem {
    Problem::new(Code::Forbidden, message)
}

impl Owners {
    pub(crate) fn new(store: &Store) -> Self {
        Self {
            documents: Documents::new(store.clone(), "tickonce.handlers"),
            client: Client::new(store.clone()),
            access: Access::new(store.clone()),
        }
    }

    async fn standing(&self, caller: &Caller, owned: Option<&Owned>) -> Result<Standing> {
        Ok(match owned.map(|owned| owned.by.as_ref()) {
            None => Standing::Unknown,
            Some(None) => Standing::Free,
            Some(Some(name)) if *name == caller.name => Standing::Own,
            Some(Some(name)) if name.starts_with(TOKEN) => {
                let mut callers = self.access.tokens().await?.into_iter().map(Caller::from);
                if callers.any(|token| token.name == *name) {
                    Standing::Anothers
                } else {
                    Standing::Free
                }
            }
            Some(Some(_)) => Standing::Anothers,
        })
    }

    async fn standing_of(&self, caller: &Caller, handler: &str) -> Result<Standing> {
        let owned = self.documents.get::<Owned>(handler).await?;
        self.standing(caller, owned.as_ref().map(|owned| owned.value()))
            .await
    }

    /// Whether a worker has ever had it.
    pub(crate) async fn is_known(&self, handler: &str) -> Result<bool> {
        Ok(self.documents.get::<Owned>(handler).await?.is_some())
    }

    /// Refuses a worker's token a handler that is not its own. `None` is nobody's.
    pub(crate) async fn check(&self, caller: &Caller, handler: Option<&str>) -> Result<()> {
        let Some(handler) = handler else {
            return caller.require(Role::Operator);
        };
        if caller.role.includes(Role::Operator)
            || self.standing_of(caller, handler).await? == Standing::Own
        {
            return Ok(());
        }
        Err(forbidden(format!(
            "handler {handler:?} is not this token's; start a worker that has it with a token of this name first, or use an operator's token"
        )))
    }

    /// Whether a worker of the caller's may declare a job that is stored with this handler.
    pub(crate) async fn may_replace(&self, caller: &Caller, handler: &str) -> Result<bool> {
        if tickonce::worker::Workers::check_handler(handler).is_err() {
            return Ok(false);
        }
        Ok(caller.role.includes(Role::Operator)
            || matches!(
                self.standing_of(caller, handler).await?,
                Standing::Own | Standing::Free
            ))
    }

    /// Makes these the caller's, or refuses.
    pub(crate) async fn claim(&self, caller: &Caller, handlers: &BTreeSet<String>) -> Result<()> {
        let is_worker = caller.role == Role::Worker;
        let found = try_join_all(
            handlers
                .iter()
                .map(|handler| self.documents.get::<Owned>(handler)),
        )
        .await?;
        let mut standings = Vec::new();
        for owned in &found {
            standings.push(
                self.standing(caller, owned.as_ref().map(|owned| owned.value()))
                    .await?,
            );
        }
        let nodes = match standings.iter().all(|standing| *standing == Standing::Own) {
            true => Vec::new(),
            false => self.client.nodes().await?,
        };
        let mut wanted = Vec::new();
        for ((handler, owned), standing) in handlers.iter().zip(found).zip(standings) {
            let is_a_nodes = nodes
                .iter()
                .any(|node| !node.is_worker() && node.handlers().contains(handler));
            match (standing, is_worker) {
                (Standing::Unknown | Standing::Free, true) if is_a_nodes => {
                    return Err(anothers(handler, "a Rust node's"));
                }
                (Standing::Anothers, true) => {
                    return Err(anothers(handler, "that of a token of another name"));
                }
                (Standing::Unknown | Standing::Free, _) if !is_a_nodes => {
                    wanted.push((handler, owned))
                }
                _ => {}
            }
        }
        let new = Owned {
            by: Some(caller.name.clone()).filter(|name| name.starts_with(TOKEN)),
        };
        for (handler, old) in wanted {
            let is_taken = self
                .documents
                .swap(handler, old.as_ref(), Some(&new), None)
                .await?;
            if !is_taken && is_worker && self.standing_of(caller, handler).await? != Standing::Own {
                return Err(Problem::new(
                    Code::Unavailable,
                    format_args!("another is taking handler {handler:?}; try again"),
                ));
            }
        }
        Ok(())
    }
}

fn anothers(handler: &str, whose: &str) -> Problem {
    forbidden(format!(
        "handler {handler:?} is {whose}; give yours another name"
    ))
}
