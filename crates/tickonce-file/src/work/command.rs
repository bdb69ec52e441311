//! The payload of a job that runs a program.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub const HANDLER: &str = "command";

/// What every command is told about its run.
pub const VARIABLES: [&str; 12] = [
    "TICKONCE_JOB",
    "TICKONCE_RUN",
    "TICKONCE_DUE",
    "TICKONCE_IDEMPOTENCY_KEY",
    "TICKONCE_ATTEMPT",
    "TICKONCE_TOKEN",
    "TICKONCE_NODE",
    "TICKONCE_SHARD",
    "TICKONCE_SHARDS",
    "TICKONCE_PAYLOAD",
    "TICKONCE_CHECKPOINT",
    "TICKONCE_PARENTS",
];

/// Set for a run that holds a lock, and under `tickonce lock`.
pub const LOCK_TOKEN: &str = "TICKONCE_LOCK_TOKEN";

/// Whether a job's own value for this variable would be overwritten.
pub(crate) fn is_reserved(variable: &str) -> bool {
    VARIABLES.contains(&variable) || variable == LOCK_TOKEN
}

/// A command job's payload, with the jobs file's keys. Equal files must give equal
/// bytes on every node, so maps are sorted and nothing is resolved in advance.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub command: Program,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shell: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// See [`Self::has_clean_env`]. It is `false` only beside a `user`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clean_env: Option<bool>,
    /// The names of the node's variables that a clean environment gets all the same.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub pass_env: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    /// It gets descriptor 3, for its checkpoints, its result and a postponement.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub report: bool,
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub payload: serde_json::Value,
}

impl Spec {
    /// Whether `env` is added to cron's few variables, and not to the node's.
    pub fn has_clean_env(&self) -> bool {
        is_clean(self.clean_env, self.user.is_some())
    }
}

/// Any `user` counts, even the node's own, so that a job's variables are the same on every node.
pub(crate) fn is_clean(clean_env: Option<bool>, has_user: bool) -> bool {
    clean_env.unwrap_or(has_user)
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Program {
    Shell(String),
    Arguments(Vec<String>),
}
