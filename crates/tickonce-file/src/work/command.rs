//! The payload of a job that runs a program.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const HANDLER: &str = "command";

/// What every command is told about its run.
pub const VARIABLES: [&str; 9] = [
    "TICKONCE_JOB",
    "TICKONCE_RUN",
    "TICKONCE_DUE",
    "TICKONCE_ATTEMPT",
    "TICKONCE_TOKEN",
    "TICKONCE_NODE",
    "TICKONCE_SHARD",
    "TICKONCE_SHARDS",
    "TICKONCE_PAYLOAD",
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
    /// `env` is added to cron's few variables, and not to the node's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub clean_env: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub payload: serde_json::Value,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Program {
    Shell(String),
    Arguments(Vec<String>),
}
