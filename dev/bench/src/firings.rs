//! Firings as the jobs themselves report them, and what they add up to. Pure.

use std::ops::Range;

use crate::clock::{Micros, SECOND};
use crate::stats::quantile;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Firing {
    pub job: i64,
    pub due: Micros,
    /// At the handler's first line.
    pub began: Micros,
}

impl Firing {
    /// Three big-endian numbers, as `Journal.java` writes them too.
    pub const BYTES: usize = 24;

    /// Stands for no firing: a node sends it once it has started.
    pub const READY: Self = Self {
        job: -1,
        due: 0,
        began: 0,
    };

    pub fn encode(self, bytes: &mut Vec<u8>) {
        let numbers = [self.job, self.due, self.began].map(i64::to_be_bytes);
        bytes.extend_from_slice(numbers.as_flattened());
    }

    pub fn decode(bytes: &[u8; Self::BYTES]) -> Self {
        let number = |place: usize| i64::from_be_bytes(bytes.as_chunks().0[place]);
        Self {
            job: number(0),
            due: number(1),
            began: number(2),
        }
    }
}

/// All that a cluster fired, with each job's due time counted once.
pub struct Firings {
    firsts: Vec<Firing>,
    pub duplicates: usize,
}

/// In milliseconds.
pub struct Lateness {
    pub p50: f64,
    pub p99: f64,
    pub firings: usize,
}

impl Firings {
    pub fn new(mut firings: Vec<Firing>) -> Self {
        let all = firings.len();
        firings.sort_unstable_by_key(|firing| (firing.job, firing.due, firing.began));
        firings.dedup_by_key(|firing| (firing.job, firing.due));
        Self {
            duplicates: all - firings.len(),
            firsts: firings,
        }
    }

    /// How many began in each second of the window.
    pub fn rate(&self, window: &Range<Micros>) -> f64 {
        let seconds = (window.end - window.start) as f64 / SECOND as f64;
        began_in(&self.firsts, window) as f64 / seconds
    }

    /// Of those that were due in the window, whenever they began. If they are
    /// fewer than `expected`, the rest count as infinitely late.
    pub fn lateness(&self, window: &Range<Micros>, expected: usize) -> Lateness {
        let due = (self.firsts.iter()).filter(|firing| window.contains(&firing.due));
        let mut late = Vec::from_iter(due.map(|firing| (firing.began - firing.due) as f64 / 1e3));
        let firings = late.len();
        late.resize(firings.max(expected), f64::INFINITY);
        Lateness {
            p50: quantile(&mut late, 0.5),
            p99: quantile(&mut late, 0.99),
            firings,
        }
    }
}

pub fn began_in(firings: &[Firing], window: &Range<Micros>) -> usize {
    let within = |firing: &&Firing| window.contains(&firing.began);
    firings.iter().filter(within).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn firings(all: &[(i64, Micros, Micros)]) -> Firings {
        let firing = |&(job, due, began)| Firing { job, due, began };
        Firings::new(all.iter().map(firing).collect())
    }

    #[test]
    fn a_due_time_that_ran_twice_is_a_duplicate_and_counts_once() {
        let fired = firings(&[(1, 0, 9000), (2, 0, 1000), (1, 5, 1005), (1, 0, 2000)]);
        assert_eq!(fired.duplicates, 1);
        assert_eq!(fired.rate(&(0..SECOND)), 3.0);
        assert_eq!(fired.lateness(&(0..SECOND), 0).p99, 2.0);
    }

    #[test]
    fn a_rate_goes_by_the_start_and_lateness_by_the_due_time() {
        let fired = firings(&[(1, 0, 3 * SECOND), (2, 2 * SECOND, 2 * SECOND)]);
        assert_eq!(fired.rate(&(2 * SECOND..6 * SECOND)), 0.5);
        let late = fired.lateness(&(0..2 * SECOND), 0);
        assert_eq!((late.firings, late.p99), (1, 3000.0));
    }

    #[test]
    fn an_undelivered_firing_is_infinitely_late() {
        let late = firings(&[(1, 0, 1000), (2, 0, 2000)]).lateness(&(0..SECOND), 3);
        assert_eq!((late.firings, late.p50, late.p99), (2, 2.0, f64::INFINITY));
    }
}
