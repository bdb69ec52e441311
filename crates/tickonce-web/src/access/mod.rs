//! Users, tokens and sessions. They live in the store, and every request reads
//! them there, so a change holds on all nodes at once.

mod attempts;
mod first_admin;
mod handlers;
mod identity;
mod key;
mod password;
mod sessions;
mod tokens;
mod users;

pub(crate) use first_admin::FirstAdmin;
pub(crate) use handlers::Owners;
pub use identity::{Identity, Role};
pub(crate) use key::{Key, hash, random};
pub(crate) use sessions::{Caller, Claim, SESSION_LIFE};
pub use tokens::{AdminToken, Token};
pub use users::User;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tickonce::{Client, Documents, Store};

use crate::audit::{Audit, Change};
use crate::cache::Cache;
use crate::error::{Code, Problem, Result};

const NAME_BYTES: usize = 64;
/// The key never changes, unless the store is emptied under a running node.
const KEY_KEPT: Duration = Duration::from_secs(10);
/// How often a change is tried on a document that others keep changing.
const CONFLICTS: usize = 100;

/// The users and tokens of a store's dashboards. Whoever holds this needs no role.
///
/// ```
/// use tickonce_web::{Access, Role};
///
/// # tokio::runtime::Runtime::new()?.block_on(async {
/// let access = Access::new(tickonce::Store::memory());
/// access.add_user("ops", "a long passphrase", Role::Admin).await?;
/// let (_, secret) = access.add_token("prometheus", Role::Viewer, None).await?;
/// # Ok::<(), tickonce_web::Error>(())
/// # })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Access {
    client: Client,
    documents: Documents,
    pub(crate) audit: Audit,

    hasher: password::Hasher,
    key: Arc<Cache<Key>>,
    admin_token: Option<AdminToken>,
    actor: String,
}

impl Access {
    /// Those of `store`, in its namespace.
    pub fn new(store: Store) -> Self {
        Self {
            client: Client::new(store.clone()),
            documents: Documents::new(store.clone(), "tickonce.access"),

            audit: Audit::new(store),
            hasher: password::Hasher::new(),
            key: Arc::new(Cache::new(KEY_KEPT)),
            admin_token: None,
            actor: "(host)".into(),
        }
    }

    /// The same, with its changes under this name in the audit log. Default: `(host)`.
    #[must_use]
    pub fn acting_as(&self, name: impl Into<String>) -> Self {
        Self {
            actor: name.into(),
            ..self.clone()
        }
    }

    pub(crate) fn with_admin_token(self, admin_token: Option<AdminToken>) -> Self {
        Self {
            admin_token,
            ..self
        }
    }

    pub(crate) async fn key(&self) -> Result<Key> {
        let load = async {
            if let Some(key) = self.read("key").await? {
                return Ok(key);
            }
            let new = Key::new();
            let first = |key: Option<Key>| key.or_else(|| Some(new.clone()));
            let stored = self.documents.update("key", None, first).await?;
            Ok(stored.unwrap_or(new))
        };
        self.key.get(load).await
    }

    async fn read<T: Serialize + DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let document = self.documents.get(key).await?;
        Ok(document.map(|document| document.into_value()))
    }

    /// Stores what `change` makes of a document. If it refuses, nothing is written.
    async fn change<T: Clone + Default + Serialize + DeserializeOwned, R>(
        &self,
        key: &str,
        keep: Option<Duration>,
        change: impl Fn(&mut T) -> Result<R>,
    ) -> Result<R> {
        for _ in 0..CONFLICTS {
            let old = self.documents.get::<T>(key).await?;
            let mut new = (old.as_ref()).map_or_else(T::default, |old| old.value().clone());
            let result = change(&mut new)?;
            if (self.documents.swap(key, old.as_ref(), Some(&new), keep)).await? {
                return Ok(result);
            }
        }
        let message = "too many changes at once; try again";
        Err(Problem::new(Code::Unavailable, message))
    }

    /// Logs what the command line has done to a job straight on the store.
    #[doc(hidden)]
    pub async fn record_job(
        &self,
        action: &str,
        name: &str,
        old: Option<&tickonce::Job>,
        new: Option<&tickonce::Job>,
    ) {
        self.record(action, name, crate::audit::changes(old, new))
            .await;
    }

    async fn record(&self, action: &str, subject: &str, changes: Vec<Change>) {
        (self.audit.record(&self.actor, action, subject, changes)).await;
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Access").field(&self.client).finish()
    }
}

/// Brackets and colons are left to the audit log's names for tokens and the command line.
fn check_name(name: &str) -> Result<&str> {
    let name = name.trim();
    let allowed = |c: char| c.is_alphanumeric() || " ._-@+".contains(c);
    if name.len() <= NAME_BYTES && name.contains(char::is_alphanumeric) && name.chars().all(allowed)
    {
        return Ok(name);
    }
    let message = format_args!(
        "a name has up to {NAME_BYTES} bytes of letters, digits, spaces and . _ - @ +"
    );
    Err(Problem::invalid("name", message).because("account_name"))
}

/// Phones add capitals and spaces by themselves.
fn folded(name: &str) -> String {
    name.trim().to_lowercase()
}
