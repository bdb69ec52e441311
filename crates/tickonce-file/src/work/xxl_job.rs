//! The payload of a job that runs on an xxl-job executor, and the file's `[xxl_job]`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const HANDLER: &str = "xxl-job";

/// An app's name and an address are one key of the store, which has 200 bytes.
pub const APP_BYTES: usize = 64;
pub const ADDRESS_BYTES: usize = 135;
/// What is remembered about this many still fits one stored value.
pub const EXECUTORS_OF_APP: usize = 500;
/// Ids that follow from a name start here, far above any that a database has counted to.
const DERIVED_IDS: u32 = 1 << 30;

/// With the jobs file's keys.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub xxl_job: Task,
}

/// It names no address and no token: those are the node's [`Settings`].
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub app: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handler: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<String>,
    #[serde(default, skip_serializing_if = "Route::is_default")]
    pub route: Route,
    /// xxl-job's name for the language, in lower case and without `GLUE_`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub glue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Route {
    #[default]
    First,
    Last,
    Round,
    Random,
    ConsistentHash,
    LeastFrequentlyUsed,
    LeastRecentlyUsed,
    Failover,
    Busyover,
    ShardingBroadcast,
}

impl Route {
    /// xxl-job's names, as the file spells them.
    pub const ALL: [(&str, Self); 10] = [
        ("first", Self::First),
        ("last", Self::Last),
        ("round", Self::Round),
        ("random", Self::Random),
        ("consistent-hash", Self::ConsistentHash),
        ("least-frequently-used", Self::LeastFrequentlyUsed),
        ("least-recently-used", Self::LeastRecentlyUsed),
        ("failover", Self::Failover),
        ("busyover", Self::Busyover),
        ("sharding-broadcast", Self::ShardingBroadcast),
    ];

    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl Task {
    /// The number by which executors know the job of this name.
    pub fn job_id(&self, name: &str) -> i32 {
        let derived = || (DERIVED_IDS | (fingerprint(name) % u64::from(DERIVED_IDS)) as u32) as i32;
        self.id.unwrap_or_else(derived)
    }
}

/// FNV-1a. Executors remember what follows from it, so it never changes.
pub fn fingerprint(text: &str) -> u64 {
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, mix)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The name of the variable that holds the access token.
    pub token: String,
    pub run_path: String,
    /// How long a registration lasts.
    pub expiry: Duration,
    /// How long a run stays open with neither a sign of it nor a callback.
    pub lost_after: Duration,
    /// The longest that a killed run which has not called back holds its job back.
    pub kill_wait: Duration,
    pub last_log_id: i64,
    pub apps: BTreeMap<String, App>,
}

/// What differs for one app.
#[derive(Clone, Debug, PartialEq)]
pub struct App {
    pub token: Option<String>,
    pub run_path: Option<String>,
    /// If there are any, registrations count for nothing.
    pub addresses: Vec<String>,
}

pub fn check_app(name: &str) -> Result<(), String> {
    match name.len() {
        0 => Err("an app's name cannot be empty".into()),
        length if length > APP_BYTES => {
            Err(format!("an app's name may have at most {APP_BYTES} bytes"))
        }
        _ if name.contains(is_blank) => Err("an app's name cannot hold spaces".into()),
        _ => Ok(()),
    }
}

/// No error repeats the address, which may hold a password.
pub fn check_address(address: &str) -> Result<(), String> {
    const FIX: &str = "write it as in \"http://10.0.0.5:9999/\"";
    if address.len() > ADDRESS_BYTES {
        return Err(format!("an address may have at most {ADDRESS_BYTES} bytes"));
    }
    match super::http::url(address) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err(format!("an address cannot hold a user or password; {FIX}"))
        }
        Ok(_) if address.contains(['?', '#']) || address.contains(is_blank) => {
            Err(format!("an address cannot hold a space, `?` or `#`; {FIX}"))
        }
        Ok(_) => Ok(()),
        Err(_) => Err(format!("an address is an HTTP or HTTPS URL; {FIX}")),
    }
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || c.is_control()
}
