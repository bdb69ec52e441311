//! The keys that say how a job runs.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Result;

use crate::keys::{Key, Keys, Value};
use crate::schedule::RECURRING;
use tickonce_core::limits::{LIVE_RUNS, LOCK_HOLDERS};

#[rustfmt::skip]
pub(crate) const KEYS: [&str; 25] = [
    "name", "timeout", "deadline", "grace", "overlap", "misfire", "misfire_after", "catch_up_limit",
    "carry_on", "retry", "lane", "priority", "on", "shards", "every_node", "after", "event", "when",
    "any_parent", "jitter", "paused", "payload", "lock", "retention", "renamed_from",
];
const RETRY_KEYS: [&str; 4] = ["attempts", "backoff", "max_backoff", "lost"];
const LOCK_KEYS: [&str; 7] = [
    "name", "ttl", "at_least", "at_most", "limit", "layout", "wait",
];
const OVERLAPS: [(&str, &str); 4] = [
    ("skip", "Skip"),
    ("queue", "Queue"),
    ("replace", "Replace"),
    ("allow", "Allow"),
];
const MISFIRES: [(&str, &str); 3] = [
    ("run-once", "RunOnce"),
    ("skip", "Skip"),
    ("catch-up", "CatchUp"),
];
const LAYOUTS: [(&str, &str); 2] = [("native", "Native"), ("shedlock", "ShedLock")];

/// The calls on the `Job` named `job`.
pub(crate) fn policies(keys: &Keys, job: &str) -> Result<TokenStream> {
    let runs = |key: &Key| key.number(1..=LIVE_RUNS as u32);
    let names = |key: &Key| key.each(Key::name).map(|names| quote!([#(#names),*]));
    let recurs = RECURRING.iter().any(|word| keys.find(word).is_some());
    let lock = keys
        .get("lock", |key| lock(key, job, recurs))?
        .flatten()
        .into_iter();
    let calls = [
        keys.call("timeout", |key| key.duration(1))?,
        keys.call("deadline", |key| key.duration(1))?,
        keys.call("grace", |key| key.duration(0))?,
        keys.call("jitter", |key| key.duration(0))?,
        keys.call("overlap", |key| {
            key.variant(quote!(::tickonce::Overlap), &OVERLAPS)
        })?,
        keys.call("misfire", |key| {
            key.variant(quote!(::tickonce::Misfire), &MISFIRES)
        })?,
        keys.call("misfire_after", |key| key.duration(1))?,
        keys.call("catch_up_limit", runs)?,
        keys.call("carry_on", Key::flag)?,
        keys.call("retry", retry)?,
        keys.call("lane", Key::name)?,
        keys.call("priority", |key| key.number(i32::MIN..=i32::MAX))?,
        keys.call("on", names)?,
        keys.call("shards", runs)?,
        keys.call("every_node", Key::flag)?,
        keys.call("after", names)?,
        keys.call("any_parent", Key::flag)?,
        keys.call("event", |key| subscription(key, keys.find("when")))?,
        keys.call("paused", Key::flag)?,
        keys.call("payload", Key::expression)?,
        keys.call("retention", |key| key.duration(1000))?,
        keys.call("renamed_from", |key| former_name(key, job))?,
    ];

    let catches_up = keys.get("misfire", |key| key.choice(&MISFIRES))? == Some("CatchUp");
    if let Some(key) = keys.find("catch_up_limit").filter(|_| !catches_up) {
        return Err(
            key.refuse("it has no effect without misfire = \"catch-up\"; add that, or remove it")
        );
    }
    if let (Some(key), None) = (keys.find("when"), keys.find("event")) {
        return Err(key.refuse("it has no effect without `event`; add that, or remove it"));
    }
    Ok(quote!(#(#calls)* #(.lock(#lock))*))
}

fn former_name(key: &Key, job: &str) -> Result<String> {
    match key.name()? {
        name if name == job => {
            Err(key.error("it is the job's own name; give the one that it had before"))
        }
        name => Ok(name),
    }
}

fn retry(key: &Key) -> Result<TokenStream> {
    let keys = match &key.value {
        Value::Table(tokens) => Keys::parse(tokens.clone(), &RETRY_KEYS)?,
        _ => return Err(key.refuse("write it as in `retry(attempts = 3)`")),
    };
    let attempts = keys.get("attempts", |key| key.number(1..=u32::MAX))?;
    let attempts = attempts.ok_or_else(|| key.refuse("add `attempts`, which counts the first"))?;
    let calls = [
        keys.call("backoff", |key| key.duration(0))?,
        keys.call("max_backoff", |key| key.duration(0))?,
        keys.call("lost", Key::flag)?,
    ];
    Ok(quote!(::tickonce::Retry::attempts(#attempts) #(#calls)*))
}

fn subscription(event: &Key, when: Option<&Key>) -> Result<TokenStream> {
    let topic = event.name()?;
    let mut subscription = quote!(::tickonce::Subscription::to(#topic));
    let conditions = when.map(|key| key.entries("when(\"/country\" = [\"DE\", \"FR\"])"));
    for condition in conditions.transpose()?.unwrap_or_default() {
        let pointer = &condition.word;
        if !pointer.is_empty() && !pointer.starts_with('/') {
            return Err(condition.refuse("a JSON pointer starts with /, as in \"/order/country\""));
        }
        // One call for each, since they need not be of one type.
        let allowed = condition.each(Key::expression)?;
        subscription.extend(quote!(#(.when(#pointer, [#allowed]))*));
    }
    Ok(subscription)
}

/// The lock is named after `job` unless it says otherwise.
fn lock(key: &Key, job: &str, recurs: bool) -> Result<Option<TokenStream>> {
    let named = |name: &str| quote!(::tickonce::JobLock::new(#name));
    let Value::Table(tokens) = &key.value else {
        return Ok(match key.flag() {
            Ok(wanted) => wanted.then(|| named(job)),
            Err(_) => Some(named(&key.name()?)),
        });
    };
    let keys = Keys::parse(tokens.clone(), &LOCK_KEYS)?;
    let lock = named(keys.get("name", Key::name)?.as_deref().unwrap_or(job));
    let calls = [
        keys.call("ttl", |key| key.duration(100))?,
        keys.call("at_least", |key| key.duration(0))?,
        keys.call("at_most", |key| key.duration(100))?,
        keys.call("limit", |key| key.number(1..=LOCK_HOLDERS))?,
        keys.call("layout", |key| {
            key.variant(quote!(::tickonce::lock::Layout), &LAYOUTS)
        })?,
        keys.call("wait", |key| key.duration(0))?,
    ];
    if let Some(key) = keys.find("wait").filter(|_| !recurs) {
        return Err(key.refuse(
            "it has no effect without `cron`, `every` or `delay`, since only their firings give up on a busy lock; remove it",
        ));
    }
    Ok(Some(quote!(#lock #(#calls)*)))
}
