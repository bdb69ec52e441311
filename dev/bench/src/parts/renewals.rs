//! The watchdog's renewal of many leases, against the raw batched call.

use std::time::Instant;

use tickonce_testkit::{Postgres, wait_until};
use tokio::runtime;

use crate::locks::clients::Contender;
use crate::locks::holder::{self, Holder, LEASES};
use crate::locks::raw::Raw;
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::stats::median;
use crate::{Result, servers};

/// As large as the watchdog's.
const BATCH: usize = 1000;

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    table::head(&["Store", "tickonce", "Raw", "÷ raw"]);
    let postgres = {
        // Syncing each of the grants, which are not measured, would take minutes.
        let server = servers::postgres(&[]);
        set_fsync(&server, "off");
        compare(options, "PostgreSQL", &server.url(), || {
            set_fsync(&server, "on")
        })?
    };
    let redis = compare(
        options,
        "Redis",
        &servers::redis(servers::DURABLE).url(),
        || (),
    )?;
    let worse = postgres.zip(redis).map(|(one, other)| one.min(other));
    let ratio = worse.map(|worse| Ratio::new("renew_vs_limit", worse));
    ratio.into_iter().collect()
}

fn set_fsync(server: &Postgres, value: &str) {
    server.sql(&format!("ALTER SYSTEM SET fsync = {value}"));
    server.sql("SELECT pg_reload_conf()");
    wait_until("the setting to apply", || {
        (server.sql("SHOW fsync") == value).then_some(())
    });
}

/// Our rate over the raw one.
fn compare(
    options: &Options,
    store: &str,
    url: &str,
    once_held: impl FnOnce(),
) -> Result<Option<f64>> {
    // The kind that the watchdog has.
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let names = Vec::from_iter((0..LEASES).map(holder::name));
    let mut raw = runtime.block_on(Raw::connect(url))?;
    runtime.block_on(raw.hold(&names))?;
    let mut holder = Holder::start(url, once_held)?;
    let mut rate = |contender, _| {
        if contender == Contender::Tickonce {
            return Ok(LEASES as f64 / holder.sweep()?.as_secs_f64());
        }
        let began = Instant::now();
        for batch in names.chunks(BATCH) {
            runtime.block_on(raw.renew(batch))?;
        }
        Ok(LEASES as f64 / began.elapsed().as_secs_f64())
    };
    // To warm up. The first freeze may also break a call off.
    rate(Contender::Tickonce, 0)?;
    rate(Contender::Raw, 0)?;
    let all = options.in_turn(&[Contender::Tickonce, Contender::Raw], rate)?;

    let rates = Vec::from_iter(all.into_iter().map(|(_, rounds)| median(rounds)));
    let lead = rates.get(1).map(|raw| rates[0] / raw);
    let mut cells = vec![store.to_owned()];
    cells.extend(rates.iter().map(|rate| table::whole(*rate) + "/s"));
    cells.extend(lead.map(table::figure));
    table::row(&cells);
    Ok(lead)
}
