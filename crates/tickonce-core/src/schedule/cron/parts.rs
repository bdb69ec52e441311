//! An expression's meaning as data, from which the dashboard words it in other languages.

use serde_json::{Value, json};

use super::days::{DateRule, EVERY_DATE, EVERY_MONTH, EVERY_WEEKDAY, WeekdayRule};
use super::{Cron, Set};

/// Null for `every`.
fn values(set: Set, every: Set) -> Option<Vec<u32>> {
    (set != every).then(|| set.iter().collect())
}

impl Cron {
    pub(in crate::schedule) fn parts(&self, zone: &str) -> Value {
        let days = &self.days;
        let date_rules = days.date_rules.iter().map(|rule| match *rule {
            DateRule::BeforeLast(days) | DateRule::BeforeLastSpilling(days) => {
                json!({ "before_last": days })
            }
            DateRule::NearestBeforeLast(days) => {
                json!({ "before_last": days, "nearest_weekday": true })
            }
            DateRule::Nearest(date) | DateRule::NearestOrSkip(date) => {
                json!({ "date": date, "nearest_weekday": true })
            }
        });
        let weekday_rules = days.weekday_rules.iter().map(|rule| match *rule {
            WeekdayRule::Nth { weekday, nth } => json!({ "weekday": weekday, "nth": nth }),
            WeekdayRule::Last { weekday } => json!({ "weekday": weekday, "nth": -1 }),
        });
        json!({
            "code": "cron",
            "zone": zone,
            "seconds": values(self.seconds, Set::span(0, 59)),
            "minutes": values(self.minutes, Set::span(0, 59)),
            "hours": values(self.hours, Set::span(0, 23)),
            "dates": values(days.dates, EVERY_DATE),
            "date_rules": Value::from_iter(date_rules),
            "months": values(days.months, EVERY_MONTH),
            "weekdays": values(days.weekdays, EVERY_WEEKDAY),
            "weekday_rules": Value::from_iter(weekday_rules),
            "either_day": days.either,
            "years": self.years.as_ref().map(super::Years::parts),
        })
    }
}
