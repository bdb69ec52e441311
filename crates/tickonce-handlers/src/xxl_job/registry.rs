//! The executors that have registered lately, with any node.

use std::time::Duration;

use tickonce::limits::PAGE;
use tickonce::{Document, Documents, Result, Store};
use tickonce_file::work::xxl_job::EXECUTORS_OF_APP;

/// Of all apps together.
const EXECUTORS: usize = 5000;

/// One empty value for each, under "APP ADDRESS", which the store's clock expires.
pub(super) struct Registry {
    executors: Documents,
    expiry: Duration,
}

pub(super) enum Registered {
    Anew,
    Again,
    Refused(String),
}

impl Registry {
    pub(super) fn new(store: &Store, expiry: Duration) -> Self {
        let executors = Documents::new(store.clone(), "tickonce.xxl-job.executors");
        Self { executors, expiry }
    }

    pub(super) async fn check(&self) -> Result<()> {
        self.executors.list::<()>("", None, 1).await.map(drop)
    }

    /// Sorted, as xxl-job has them.
    pub(super) async fn addresses(&self, app: &str) -> Result<Vec<String>> {
        let prefix = key(app, "");
        let found = self.executors.list(&prefix, None, EXECUTORS_OF_APP).await?;
        let address = |found: &Document<()>| found.key()[prefix.len()..].to_owned();
        Ok(found.iter().map(address).collect())
    }

    pub(super) async fn add(&self, app: &str, address: &str) -> Result<Registered> {
        let key = key(app, address);
        let known = self.executors.get::<()>(&key).await?.is_some();
        if !known && self.addresses(app).await?.len() >= EXECUTORS_OF_APP {
            return Ok(Registered::Refused(format!(
                "an app may have at most {EXECUTORS_OF_APP} executors"
            )));
        }
        if !known && self.is_full().await? {
            return Ok(Registered::Refused(format!(
                "at most {EXECUTORS} executors may register"
            )));
        }
        self.executors.put(&key, &(), Some(self.expiry)).await?;
        Ok(if known {
            Registered::Again
        } else {
            Registered::Anew
        })
    }

    pub(super) async fn remove(&self, app: &str, address: &str) -> Result<bool> {
        self.executors.remove(&key(app, address)).await
    }

    async fn is_full(&self) -> Result<bool> {
        let mut last: Option<Document<()>> = None;
        for _ in 0..EXECUTORS / PAGE {
            let after = last.as_ref().map(Document::key);
            let mut page = self.executors.list("", after, PAGE).await?;
            if page.len() < PAGE {
                return Ok(false);
            }
            last = page.pop();
        }
        Ok(true)
    }
}

fn key(app: &str, address: &str) -> String {
    format!("{app} {address}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_app_has_room_for_500_executors_and_all_for_5000() {
        let registry = Registry::new(&Store::memory(), Duration::from_secs(3600));
        for (app, count) in [("full", 499), ("others", 4499)] {
            for n in 0..count {
                let key = key(app, &n.to_string());
                registry.executors.put(&key, &(), None).await.unwrap();
            }
        }
        for app in ["full", "new"] {
            let add = async |address| registry.add(app, address).await.unwrap();
            assert!(matches!(add("last").await, Registered::Anew));
            assert!(matches!(add("one more").await, Registered::Refused(_)));
            assert!(matches!(add("last").await, Registered::Again));
        }
    }
}
