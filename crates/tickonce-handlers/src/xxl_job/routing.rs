//! Which of an app's executors gets a run. Pure. No list of addresses here is empty.

use std::collections::BTreeMap;

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};
use tickonce_file::work::xxl_job::Route;

const POINTS: u32 = 100;

/// The same executor as xxl-job's own ring gives, so that a job stays where it was.
pub(super) fn consistent_hash(addresses: &[String], job_id: i32) -> usize {
    let job = hash(&job_id.to_string());
    let points = addresses.iter().enumerate().flat_map(|(index, address)| {
        (0..POINTS).map(move |point| (hash(&format!("SHARD-{address}-NODE-{point}")), index))
    });
    let next = points.min_by_key(|(point, _)| point.wrapping_sub(job));
    next.map_or(0, |(_, index)| index)
}

fn hash(text: &str) -> u32 {
    let digest = Md5::digest(text);
    u32::from_le_bytes([digest[0], digest[1], digest[2], digest[3]])
}

/// How often, and at which turn last, one job has used each address.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Usage(BTreeMap<String, (u64, u64)>);

impl Usage {
    /// Chooses for a route that goes by the past, and notes the choice.
    pub(super) fn choose(&mut self, route: Route, addresses: &[String], job_id: i32) -> usize {
        let known = Vec::from_iter(addresses.iter().map(|address| self.0.get(address).copied()));
        // From nought, a newcomer would get every run until it had caught up.
        let fewest = known.iter().flatten().map(|used| used.0).min().unwrap_or(0);
        let mut used = Vec::from_iter(known.iter().map(|used| used.unwrap_or((fewest, 0))));
        let turn = used.iter().map(|used| used.1).max().unwrap_or(0);
        // Jobs that fire together do not all begin with the same executor.
        let first = match used.iter().position(|used| turn > 0 && used.1 == turn) {
            Some(last) => last + 1,
            None => job_id.unsigned_abs() as usize,
        };
        let indices = (first..first + used.len()).map(|index| index % used.len());
        let chosen = indices.min_by_key(|index| match route {
            Route::LeastFrequentlyUsed => used[*index].0,
            Route::LeastRecentlyUsed => used[*index].1,
            _ => 0,
        });
        let chosen = chosen.unwrap_or(0);
        used[chosen] = (used[chosen].0 + 1, turn + 1);
        self.0 = addresses.iter().cloned().zip(used).collect();
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word lists the executors that are alive for one run.
    fn choices(route: Route, alive: &str) -> String {
        let mut usage = Usage::default();
        let choose = |word: &str| {
            let addresses = Vec::from_iter(word.chars().map(String::from));
            addresses[usage.choose(route, &addresses, 0)].clone()
        };
        alive.split(' ').map(choose).collect()
    }

    #[test]
    fn routes_that_remember_follow_executors_that_come_and_go() {
        let alive = "ac ac ac ac abc abc abc abc bc bc";
        assert_eq!(choices(Route::Round, alive), "acacabcabc");
        assert_eq!(choices(Route::LeastRecentlyUsed, alive), "acacbacbcb");
        assert_eq!(
            choices(Route::LeastFrequentlyUsed, "ac ac ac abc abc abc abc abc"),
            "acabcabc"
        );
        assert_eq!(
            choices(Route::LeastFrequentlyUsed, "a a a a ab ab ab ab"),
            "aaaababa"
        );
    }

    #[test]
    fn the_ring_is_that_of_xxl_job() {
        let addresses = [1, 2, 3].map(|host| format!("http://10.0.0.{host}:9999/"));
        let chosen = Vec::from_iter((1..=12).map(|job| consistent_hash(&addresses, job)));
        assert_eq!(chosen, [2, 2, 0, 2, 0, 2, 1, 1, 0, 0, 0, 0]);
    }
}
