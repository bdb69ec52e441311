//! Saturated nodes whose runs are pruned as fast as they are made.

use std::time::Duration;

use tickonce_testkit::Postgres;

use crate::Result;
use crate::clock::{self, micros};
use crate::cluster::{Cluster, SATURATING_JOBS};
use crate::node::{Engine, Spec, Work};
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::servers::{self, numbers};

const STEPS: u32 = 8;

const TABLES: &str = "
    SELECT n_tup_ins - n_tup_del, autovacuum_count, pg_total_relation_size(relid) / 1048576.0,
           pg_total_relation_size('tickonce_records') / 1048576.0
    FROM pg_stat_user_tables WHERE relname = 'tickonce_runs'";

/// Ends by itself, should the benchmark be killed.
fn long_transaction(span: Duration) -> String {
    format!(
        "SET statement_timeout = 0; SELECT txid_current(), pg_sleep({})",
        span.as_secs_f64()
    )
}

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    watch(options, |_, _| ())
}

/// An application's transaction is open from the end of the first step to that of the fifth, and holds back vacuum.
pub fn held_back(options: &Options) -> Result<Vec<Ratio>> {
    watch(options, |server, step| {
        std::thread::sleep(step);
        server.sql(&long_transaction(4 * step));
    })
}

/// `meanwhile` is given the length of a step.
fn watch(options: &Options, meanwhile: fn(&Postgres, Duration)) -> Result<Vec<Ratio>> {
    // Autovacuum's minute is shortened with the retention, so that many cycles fit.
    let naptime = options.span.as_secs().to_string();
    let server = servers::postgres(&[("autovacuum_naptime", &naptime)]);
    let spec = Spec {
        retention: options.span,
        ..Spec::new(options, server.url(), Work::Saturated, SATURATING_JOBS)
    };
    let cluster = Cluster::start(Engine::Tickonce, &spec, 2)?;
    let (began, step) = (clock::now(), options.span * 5 / 4);
    let sample = |age: Duration| {
        clock::sleep_until(began + micros(age));
        Ok((age, numbers(&server, TABLES)?))
    };
    let samples = std::thread::scope(|scope| {
        scope.spawn(|| meanwhile(&server, step));
        (1..=STEPS)
            .map(|steps| sample(step * steps))
            .collect::<Result<Vec<_>>>()
    })?;
    let (firings, _) = cluster.stop()?;

    table::head(&[
        "Until",
        "Firings/s",
        "Runs stored",
        "Vacuums of runs",
        "Runs' table",
        "Jobs' table",
    ]);
    for (age, [runs, vacuums, runs_mib, jobs_mib]) in samples {
        let end = began + micros(age);
        table::row(&[
            format!("{} s", age.as_secs_f64()),
            table::whole(firings.rate(&(end - micros(step)..end))),
            table::whole(runs),
            table::whole(vacuums),
            table::mib(runs_mib),
            table::mib(jobs_mib),
        ]);
    }
    Ok(Vec::new())
}
