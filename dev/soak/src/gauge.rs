//! What is measured, and when it counts as having grown.

use std::fs;
use std::path::Path;

use tickonce_testkit::{Postgres, Redis};

use crate::Result;

/// A steady leak would make the last quarter twice the second.
const ALLOWED: f64 = 1.2;
/// Pools open their last connections only when they are first busy.
const SPARE_DESCRIPTORS: u64 = 6;

pub(crate) struct Gauge<'a> {
    name: String,
    probe: Box<dyn Fn() -> Result<u64> + 'a>,
    spare: u64,
    readings: Vec<u64>,
}

/// The number that follows `key` at the start of a line.
fn field(text: &str, key: &str) -> Result<u64> {
    let line = text.lines().find_map(|line| line.strip_prefix(key));
    let number = line.and_then(|line| line.split_whitespace().next());
    Ok(number
        .ok_or_else(|| format!("there is no {key}"))?
        .parse()?)
}

impl<'a> Gauge<'a> {
    fn new(name: String, spare: u64, probe: impl Fn() -> Result<u64> + 'a) -> Self {
        Self {
            name,
            probe: Box::new(probe),
            spare,
            readings: Vec::new(),
        }
    }

    pub(crate) fn of_process(name: &str, pid: u32) -> [Self; 2] {
        let memory = move || {
            field(
                &fs::read_to_string(format!("/proc/{pid}/status"))?,
                "RssAnon:",
            )
        };
        let open = move || Ok(fs::read_dir(format!("/proc/{pid}/fd"))?.count() as u64);
        [
            Self::new(format!("{name}, memory, KiB"), 0, memory),
            Self::new(format!("{name}, descriptors"), SPARE_DESCRIPTORS, open),
        ]
    }

    pub(crate) fn sqlite(file: &'a Path) -> Self {
        let size = move || {
            let log = fs::metadata(file.with_extension("db-wal"))?;
            Ok((fs::metadata(file)?.len() + log.len()) / 1024)
        };
        Self::new("SQLite's files, KiB".into(), 0, size)
    }

    pub(crate) fn postgres(server: &'a Postgres) -> Self {
        const SIZE: &str = "SELECT sum(pg_total_relation_size(relid))::bigint / 1024
                            FROM pg_stat_user_tables";
        let size = || field(&server.sql(SIZE), "");
        Self::new("PostgreSQL's tables, KiB".into(), 0, size)
    }

    pub(crate) fn redis(server: &'a Redis) -> Self {
        let size = || Ok(field(&server.cli(&["INFO", "memory"]), "used_memory:")? / 1024);
        Self::new("Redis's memory, KiB".into(), 0, size)
    }

    pub(crate) fn read(&mut self) -> Result<()> {
        let reading = (self.probe)().map_err(|error| format!("{}: {error}", self.name))?;
        self.readings.push(reading);
        Ok(())
    }

    /// Prints its line, and says whether it has grown. That goes by the median: a leak moves it,
    /// and a reading that meets a flood of output does not.
    pub(crate) fn report(&self) -> bool {
        let median = |quarter| {
            let mut quarters = self.readings.chunks(self.readings.len() / 4);
            let mut readings = quarters.nth(quarter).unwrap_or_default().to_vec();
            readings.sort_unstable();
            readings.get(readings.len() / 2).copied().unwrap_or(0)
        };
        let (early, late) = (median(1), median(3));
        let grown = late as f64 > early as f64 * ALLOWED + self.spare as f64;
        let verdict = if grown { "GROWN" } else { "flat" };
        let quarters = String::from_iter((0..4).map(|quarter| format!("{:>10}", median(quarter))));
        let most = self.readings.iter().max().unwrap_or(&0);
        println!("{:<40}{quarters}{most:>10}  {verdict}", self.name);
        grown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has_grown(reading: impl Fn(u64) -> u64) -> bool {
        let mut gauge = Gauge::new("memory".into(), 0, || Ok(0));
        gauge.readings = (0..120).map(reading).collect();
        gauge.report()
    }

    #[test]
    fn a_slow_leak_is_growth_and_a_spike_is_not() {
        assert!(has_grown(|sample| 12_000 + 60 * sample));
        assert!(!has_grown(
            |sample| 12_000 + 10_000 * u64::from(sample == 110)
        ));
    }
}
