//! Many jobs that are due at the same instant, again and again.

use std::time::Duration;

use crate::clock::{self, micros};
use crate::cluster::{Cluster, Watched};
use crate::node::{Engine, Spec, Work};
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::stats::median;
use crate::{Result, servers};

struct Load {
    jobs: usize,
    period: Duration,
    /// How long after the window a firing still counts as delivered.
    grace: Duration,
}

/// The period is long enough for Quartz to finish one burst before the next.
const BURST: Load = Load {
    jobs: 1000,
    period: Duration::from_secs(6),
    grace: Duration::from_secs(60),
};

const LOCAL: Load = Load {
    jobs: 100_000,
    period: Duration::from_secs(1),
    grace: Duration::from_secs(1),
};

struct Summary {
    /// The share of the firings that were due.
    delivered: f64,
    p99: f64,
    resident_mib: f64,
}

pub fn burst(options: &Options) -> Result<Vec<Ratio>> {
    let engines = [Engine::Tickonce, Engine::Quartz];
    let all = options.in_turn(&engines, |engine, _| {
        let server = servers::postgres(&[]);
        BURST.watch(options, engine, &server.url(), 2)
    })?;
    let [ours, quartz] = &BURST.report(options, &all)[..] else {
        return Ok(Vec::new());
    };
    if quartz.p99 > BURST.period.as_secs_f64() * 1e3 {
        println!("\nQuartz's bursts ran into each other, which adds to its lateness.");
    }
    Ok(vec![Ratio::new("burst_vs_quartz", ours.lead_over(quartz))?])
}

pub fn local(options: &Options) -> Result<Vec<Ratio>> {
    let engines = [Engine::Tickonce, Engine::Jdk];
    let all = options.in_turn(&engines, |engine, _| {
        LOCAL.watch(options, engine, "memory:", 1)
    })?;
    let [ours, jdk] = &LOCAL.report(options, &all)[..] else {
        return Ok(Vec::new());
    };
    Ok(vec![
        Ratio::new("local_vs_jdk", ours.lead_over(jdk))?,
        Ratio::new("local_memory_vs_jdk", jdk.resident_mib / ours.resident_mib)?,
    ])
}

impl Load {
    fn periods(&self, options: &Options) -> u64 {
        options.span.as_secs().div_ceil(self.period.as_secs())
    }

    fn watch(&self, options: &Options, engine: Engine, url: &str, nodes: usize) -> Result<Watched> {
        let spec = Spec {
            period: self.period,
            ..Spec::new(options, url, Work::Periodic, self.jobs)
        };
        let cluster = Cluster::start(engine, &spec, nodes)?;
        let period = micros(self.period);
        let warm = clock::now() + micros(options.span.max(self.period));
        let (from, periods) = ((warm / period + 1) * period, self.periods(options));
        let window = from..from + period * periods as i64;
        cluster.watch_for(self.jobs * periods as usize, window, self.grace)
    }

    fn report(&self, options: &Options, all: &[(Engine, Vec<Watched>)]) -> Vec<Summary> {
        table::head(&[
            "",
            "Delivered",
            "Late p50",
            "Late p99",
            "Rounds",
            "A node's memory",
            "Ran twice",
        ]);
        let due = self.jobs as f64 * self.periods(options) as f64;

        let summarise = |(engine, rounds): &(Engine, Vec<Watched>)| {
            let shares = (rounds.iter()).map(|round| round.lateness.firings as f64 / due);
            let p99s = || rounds.iter().map(|round| round.lateness.p99);
            let summary = Summary {
                // A round in which we fell short must not hide behind a median.
                delivered: match engine {
                    Engine::Tickonce => shares.fold(f64::INFINITY, f64::min),
                    _ => median(shares),
                },
                p99: median(p99s()),
                resident_mib: median(rounds.iter().map(|round| round.resident_mib)),
            };
            let duplicates: usize = rounds.iter().map(|round| round.duplicates).sum();
            let cells = [
                engine.name().into(),
                format!("{}%", (summary.delivered * 1000.0).floor() / 10.0),
                table::millis(median(rounds.iter().map(|round| round.lateness.p50))),
                table::millis(summary.p99),
                table::each(p99s()),
                table::mib(summary.resident_mib),
                duplicates.to_string(),
            ];
            table::row(&cells);
            summary
        };
        all.iter().map(summarise).collect()
    }
}

impl Summary {
    /// The peer's lateness over ours. One undelivered firing makes ours infinite.
    fn lead_over(&self, peer: &Self) -> f64 {
        match self.delivered < 1.0 {
            true => 0.0,
            false => peer.p99 / self.p99,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn being_quick_counts_only_if_all_was_delivered() {
        let summary = |delivered, p99| Summary {
            delivered,
            p99,
            resident_mib: 1.0,
        };
        let peer = summary(1.0, 200.0);
        assert_eq!(summary(1.0, 50.0).lead_over(&peer), 4.0);
        assert_eq!(summary(0.999_99, 50.0).lead_over(&peer), 0.0);
    }
}
