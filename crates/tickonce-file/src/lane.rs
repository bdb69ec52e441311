//! One `[lanes.NAME]` table.

use tickonce::{Lane, WhenFull};

use super::fields::Fields;
use super::report::cause;
use super::value::Value;

pub(super) const KEYS: [&str; 4] = ["limit", "scope", "queue", "when_full"];
const CLUSTER_WIDE: [(&str, bool); 2] = [("node", false), ("cluster", true)];
const RULES: [(&str, WhenFull); 3] = [
    ("wait", WhenFull::Wait),
    ("refuse-newest", WhenFull::RefuseNewest),
    ("drop-oldest", WhenFull::DropOldest),
];

/// After a mistake the result is a stand-in, so that the lane's jobs are not blamed too.
pub(super) fn read(name: &str, heading: usize, fields: &mut Fields<'_, '_>) -> Lane {
    let cluster = fields.get("scope", |value| value.choice(&CLUSTER_WIDE));
    let new = |name, limit| match cluster {
        Some(true) => Lane::cluster(name, limit),
        _ => Lane::node(name, limit),
    };
    let name = match new(name, 1).validate() {
        Ok(()) => name,
        Err(error) => {
            fields.report.mistake(heading, error);
            "lane"
        }
    };
    if !fields.is_meant("limit") {
        let message = "it has no limit; add one, such as limit = 1";
        fields.report.mistake(heading, message);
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
