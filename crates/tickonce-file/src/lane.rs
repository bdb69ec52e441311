//! One `[lanes.NAME]` table.

use serde_json::json;
use tickonce::{Lane, WhenFull};
use tickonce_core::keys::{Fields, Group, Key, Keys, Kind, Value, cause, key};

const CLUSTER_WIDE: [(&str, bool); 2] = [("node", false), ("cluster", true)];
const RULES: [(&str, WhenFull); 3] = [
    ("wait", WhenFull::Wait),
    ("refuse-newest", WhenFull::RefuseNewest),
    ("drop-oldest", WhenFull::DropOldest),
];

#[rustfmt::skip]
pub fn keys() -> Vec<Key> {
    let key = |name, kind, help| key(name, Group::Placement, kind, help);
    vec![
        key("limit", Kind::Number(1, 1_000_000), "The most runs at once; up to 256 for a cluster.").required(),
        key("scope", Kind::Choice(&["node", "cluster"]), "Whether the limit is for each `node` or the whole `cluster`.").default("node"),
        key("queue", Kind::Number(0, u32::MAX.into()), "How many jobs may wait.").default(1000),
        key("when_full", Kind::Choice(&["wait", "refuse-newest", "drop-oldest"]), "Past that they `wait` too, or `refuse-newest` or `drop-oldest` records a run as skipped.")
            .default("wait"),
    ]
}

/// A lane's name, and its keys.
pub fn lane_keys(lane: &Lane) -> (String, Keys) {
    let (mut keys, defaults) = (super::table(json!(lane)), json!(Lane::node("", 0)));
    let name = keys.remove("name").unwrap_or_default();
    keys.retain(|key, value| *value != defaults[key]);
    if keys.remove("cluster").is_some() {
        keys.insert("scope".into(), "cluster".into());
    }
    (name.as_str().unwrap_or_default().into(), keys)
}

/// After a mistake the result is a stand-in, so that the lane's jobs are not blamed too.
pub(super) fn read(name: &str, fields: &mut Fields<'_, '_>) -> Lane {
    let cluster = fields.get("scope", |value| value.choice(&CLUSTER_WIDE));
    let new = |name, limit| match cluster {
        Some(true) => Lane::cluster(name, limit),
        _ => Lane::node(name, limit),
    };
    let name = match new(name, 1).validate() {
        Ok(()) => name,
        Err(error) => {
            fields.refuse_table(error);
            "lane"
        }
    };
    if !fields.is_meant("limit") {
        let message = "it has no limit; add one, such as limit = 1";
        fields.refuse_table(message);
    }
    let lane = fields.get("limit", |value| {
        let lane = new(name, value.number()?);
        let valid = lane.validate().map(|()| lane);
        valid.map_err(|error| cause("lane", name, &error))
    });
    let mut lane = lane.unwrap_or_else(|| new(name, 1));
    if let Some(jobs) = fields.get("queue", Value::number::<u32>) {
        lane = lane.queue(jobs as usize);
    }
    let rule = fields.get("when_full", |value| value.choice(&RULES));
    lane.when_full(rule.unwrap_or_default())
}
