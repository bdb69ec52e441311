//! Who changed what.
//!
//! Entries are numbered by a counter in the store and keyed by the number's complement,
//! so that byte order is newest first. A job's entries are kept a second time under the job.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tickonce::{Client, Documents, Job, Store};
use tickonce_file::{hide, keys};
use utoipa::ToSchema;

use crate::error::Result;
use crate::time::Time;

/// Of each [group](Entry::group).
const MOST_ENTRIES: u64 = 10_000;
const KEPT: Duration = Duration::from_secs(90 * 86_400);
/// Of a value's JSON. With all of a job's keys changed, an entry still fits in a document.
const VALUE_BYTES: usize = 500;
const ALL: &str = "all/";

/// One key's old and new value. Secrets are hidden, and a long value is cut.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct Change {
    key: String,
    from: Value,
    to: Value,
}

impl Change {
    pub(crate) fn new(key: &str, from: impl Serialize, to: impl Serialize) -> Self {
        Self {
            key: key.into(),
            from: brief(from),
            to: brief(to),
        }
    }
}

/// Found on the real values, so that a new secret shows as a change, and told in the hidden ones.
pub(crate) fn changes(old: Option<&Job>, new: Option<&Job>) -> Vec<Change> {
    let [old, new] = [old, new].map(|job| job.map(keys).unwrap_or_default());
    let (from, to) = (hide(&old), hide(&new));
    let all: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let changed = all.into_iter().filter(|key| old.get(*key) != new.get(*key));
    (changed.map(|key| Change::new(key, from.get(key), to.get(key)))).collect()
}

fn brief(value: impl Serialize) -> Value {
    let value = serde_json::to_value(value).unwrap_or_default();
    let json = value.to_string();
    let depth = json.matches(['[', '{']).count();
    // Text also spares the reader a value nested too deep to be read back.
    match json.len() > VALUE_BYTES || depth > 64 {
        true => format!("{}…", &json[..json.floor_char_boundary(VALUE_BYTES)]).into(),
        false => value,
    }
}

/// One change that someone made.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = AuditEntry)]
pub(crate) struct Entry {
    pub(crate) id: String,
    time: Time,
    user: String,
    /// Such as `job.edit`, `run.cancel` or `user.add`.
    action: String,
    /// The name of the job, handler, node, lock, user or token.
    subject: String,
    changes: Vec<Change>,
}

impl Entry {
    /// Whether its user, action or subject holds `text`, which is in lower case.
    pub(crate) fn mentions(&self, text: &str) -> bool {
        [&self.user, &self.action, &self.subject]
            .iter()
            .any(|part| part.to_lowercase().contains(text))
    }

    /// Takes out the data that jobs are given.
    pub(crate) fn hide_data(&mut self) {
        for Change { key, from, to } in &mut self.changes {
            tickonce_file::hide_data(key, from);
            tickonce_file::hide_data(key, to);
        }
    }

    fn job(&self) -> Option<&str> {
        let of_job = self.action.starts_with("job.") || self.action.starts_with("run.");
        of_job.then_some(&self.subject)
    }

    /// Each has a cap of its own, so that neither a viewer's sign-ins nor a
    /// script's runs can push edits and grants out of the log.
    fn group(&self) -> &'static str {
        match self.action.split_once('.').unwrap_or_default() {
            ("session", _) => "own",
            ("user", "edit") if self.user == self.subject => "own",
            ("user" | "token" | "backup", _) => "access",
            ("job", "add" | "edit" | "reset" | "remove" | "prune") => "edits",
            _ => "control",
        }
    }
}

fn key(prefix: &str, number: u64) -> String {
    format!("{prefix}{:016x}", !number)
}

/// A name alone may fill a key.
fn job_prefix(name: &str) -> String {
    format!("job/{}/", hex::encode(&Sha256::digest(name)[..16]))
}

#[derive(Clone)]
pub(crate) struct Audit {
    client: Client,
    documents: Documents,
    most: u64,
}

impl Audit {
    pub(crate) fn new(store: Store) -> Self {
        Self {
            client: Client::new(store.clone()),
            documents: Documents::new(store, "tickonce.audit"),
            most: MOST_ENTRIES,
        }
    }

    /// The change has been made, so a failure here is logged and not returned.
    pub(crate) async fn record(
        &self,
        user: &str,
        action: &str,
        subject: &str,
        changes: Vec<Change>,
    ) {
        tracing::info!(target: "tickonce::audit", user, subject, "{action}");
        let write = async {
            let number = self.count("last").await?;
            let entry = Entry {
                id: number.to_string(),
                time: Time(self.client.now().await?),
                user: user[..user.floor_char_boundary(VALUE_BYTES)].into(),
                action: action.into(),
                subject: subject.into(),
                changes,
            };
            let prefixes = entry.job().map(job_prefix).into_iter().chain([ALL.into()]);
            let keys = Vec::from_iter(prefixes.map(|prefix| key(&prefix, number)));
            for key in &keys {
                self.documents.put(key, &entry, Some(KEPT)).await?;
            }
            self.take_place(entry.group(), keys).await
        };
        if let Err(error) = write.await {
            tracing::error!(
                user,
                subject,
                "the audit log may lack this {action}: {error}"
            );
        }
    }

    async fn count(&self, key: &str) -> tickonce::Result<u64> {
        let next = |last: Option<u64>| Some(last.unwrap_or_default() + 1);
        let number = self.documents.update(key, None, next).await?;
        Ok(number.unwrap_or_default())
    }

    /// Gives the entry under `keys` the next place in its group's ring, and removes the one that had it.
    async fn take_place(&self, group: &str, keys: Vec<String>) -> tickonce::Result<()> {
        let place = self.count(&format!("count/{group}")).await? % self.most;
        let mut displaced = Vec::new();
        let take = |old: Option<Vec<String>>| {
            // After a lost reply it may be our own.
            if let Some(old) = old.filter(|old| *old != keys) {
                displaced = old;
            }
            Some(keys.clone())
        };
        let place = format!("place/{group}/{place}");
        self.documents.update(&place, Some(KEPT), take).await?;
        for key in displaced {
            self.documents.remove(&key).await?;
        }
        Ok(())
    }

    /// Newest first.
    pub(crate) async fn list(
        &self,
        job: Option<&str>,
        after: Option<u64>,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        let prefix = job.map_or(ALL.into(), job_prefix);
        let after = after.map(|number| key(&prefix, number));
        let found = self
            .documents
            .list(&prefix, after.as_deref(), limit)
            .await?;
        Ok(found.into_iter().map(|one| one.into_value()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn ids(audit: &Audit, job: Option<&str>, after: Option<u64>) -> Vec<String> {
        let entries = audit.list(job, after, 100).await.unwrap();
        entries.into_iter().map(|entry| entry.id).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn the_log_keeps_only_the_newest_and_those_not_for_ever() {
        let audit = Audit {
            most: 3,
            ..Audit::new(Store::memory())
        };
        for job in ["a", "b", "a", "b", "a"] {
            audit.record("ops", "job.pause", job, Vec::new()).await;
        }
        assert_eq!(ids(&audit, None, None).await, ["5", "4", "3"]);
        assert_eq!(ids(&audit, None, Some(5)).await, ["4", "3"]);
        assert_eq!(ids(&audit, Some("a"), None).await, ["5", "3"]);
        tokio::time::sleep(KEPT + Duration::from_secs(1)).await;
        assert!(ids(&audit, None, None).await.is_empty());
        assert!(ids(&audit, Some("a"), None).await.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn sign_ins_and_runs_push_out_no_edit_and_no_grant() {
        let audit = Audit {
            most: 2,
            ..Audit::new(Store::memory())
        };
        for action in ["job.edit", "user.edit"] {
            audit.record("admin", action, "a", Vec::new()).await;
        }
        for action in ["session.open", "user.edit", "job.run"].repeat(3) {
            audit.record("a", action, "a", Vec::new()).await;
        }
        let kept = ["11", "10", "9", "8", "2", "1"];
        assert_eq!(ids(&audit, None, None).await, kept);
        assert_eq!(ids(&audit, Some("a"), None).await, ["11", "8", "1"]);
    }
}
