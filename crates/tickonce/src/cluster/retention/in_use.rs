//! The list of the retentions that are in use in a namespace. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::job::later;

/// The cap on the list. Past it, a retention is counted as a longer one.
pub(super) const MOST_RETENTIONS: usize = 100;
/// An entry is written ahead by its retention, within these bounds, and again
/// when half of that is left. Half of the shortest spans several of a node's refreshes.
const SHORTEST_ADVANCE: Duration = Duration::from_secs(3600);
const LONGEST_ADVANCE: Duration = Duration::from_secs(86_400);

/// Each retention in milliseconds, with the time until which it counts as in use.
///
/// An entry lapses one retention after that time, when every run that it covered is old.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct InUse(BTreeMap<u64, Timestamp>);

impl InUse {
    /// Lapsed entries count, since a job may still have one as its own.
    pub(crate) fn longest(&self) -> Duration {
        let longest = self.0.keys().next_back();
        longest.map_or(Duration::MAX, |millis| Duration::from_millis(*millis))
    }

    /// Whether some runs are to go before the longest has passed.
    pub(crate) fn differ(&self) -> bool {
        self.0.len() > 1
    }

    /// Notes that these are in use `now`. That seldom changes anything.
    pub(super) fn enter(&mut self, retentions: &BTreeSet<Duration>, now: Timestamp) {
        for retention in retentions {
            let advance = (*retention).clamp(SHORTEST_ADVANCE, LONGEST_ADVANCE);
            let until = self.entry(retention.as_nanos().div_ceil(1_000_000) as u64);
            if *until < later(now, advance / 2) {
                *until = later(now, advance);
            }
        }
    }

    /// The entry that covers a retention: its own or, if the list is full, a longer one.
    fn entry(&mut self, mut millis: u64) -> &mut Timestamp {
        let mut until = Timestamp::MIN;
        if self.0.len() >= MOST_RETENTIONS {
            match self.0.range(millis..).next() {
                Some((covering, _)) => millis = *covering,
                None => until = self.0.pop_last().map_or(until, |(_, replaced)| replaced),
            }
        }
        self.0.entry(millis).or_insert(until)
    }

    pub(super) fn drop_lapsed(&mut self, now: Timestamp) {
        (self.0).retain(|millis, until| later(*until, Duration::from_millis(*millis)) > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hours(hours: u64) -> Duration {
        Duration::from_secs(hours * 3600)
    }

    fn at(hour: u64) -> Timestamp {
        later(Timestamp::UNIX_EPOCH, hours(hour))
    }

    fn entered(mut list: InUse, retentions: impl IntoIterator<Item = u64>, hour: u64) -> InUse {
        list.enter(&retentions.into_iter().map(hours).collect(), at(hour));
        list
    }

    #[test]
    fn an_entry_changes_only_when_half_of_its_advance_is_used_up() {
        let list = entered(InUse::default(), [720], 100);
        assert!(!list.differ());
        assert_eq!(entered(list.clone(), [720], 112), list);
        assert_ne!(entered(list.clone(), [720], 113), list);
        assert_eq!(
            entered(list.clone(), [720], 0),
            list,
            "the clock has stepped back"
        );
    }

    #[test]
    fn an_entry_lapses_one_retention_after_it_was_last_in_use() {
        let mut list = entered(entered(InUse::default(), [720], 0), [1], 743);
        list.drop_lapsed(at(743));
        assert_eq!((list.longest(), list.differ()), (hours(720), true));
        list.drop_lapsed(at(744));
        assert_eq!((list.longest(), list.differ()), (hours(1), false));
    }

    #[test]
    fn a_full_list_counts_a_retention_as_a_longer_one() {
        let full = entered(InUse::default(), (1..=100).map(|n| n * 100), 0);
        let mut list = entered(full.clone(), [150], 50_000);
        assert_eq!(list.0.len(), MOST_RETENTIONS);
        list.drop_lapsed(at(50_150));
        assert_eq!(list.longest(), hours(200));

        let list = entered(full, [20_000], 0);
        assert_eq!(
            (list.longest(), list.0.len()),
            (hours(20_000), MOST_RETENTIONS)
        );
    }

    #[test]
    fn no_retention_is_rounded_down_and_an_empty_list_keeps_everything() {
        let mut list = InUse::default();
        assert_eq!(list.longest(), Duration::MAX);
        list.enter(&[Duration::from_micros(1_000_001)].into(), at(0));
        assert_eq!(list.longest(), Duration::from_millis(1001));
    }
}
