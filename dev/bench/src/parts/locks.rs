//! Acquire and release, against the raw operations and against other crates.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

use crate::locks::clients::{Client, Contender};
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::stats::median;
use crate::{Result, block_on, servers};

/// Contenders take turns this short, so that noise falls on all alike.
const SLICE: Duration = Duration::from_millis(40);

/// In the order of the table's columns.
const CONTENDERS: [Contender; 4] = [
    Contender::Tickonce,
    Contender::Raw,
    Contender::Rslock,
    Contender::DistributedLock,
];

/// Our rate over that of others.
struct Lead {
    over_raw: Option<f64>,
    over_best_crate: Option<f64>,
}

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    table::head(&[
        "Store",
        "Clients",
        "tickonce",
        "Raw",
        "rslock",
        "distributed-lock",
        "÷ raw",
        "÷ best crate",
    ]);
    let on = |store, url: String, contenders: &[Contender]| -> Result<[Lead; 2]> {
        let contenders = &contenders[..if options.with_peers {
            contenders.len()
        } else {
            1
        }];
        let with = |clients| -> Result<Lead> {
            let rates = block_on(rates(options, &url, contenders, clients))?;
            Ok(report(store, clients, &rates))
        };
        Ok([with(1)?, with(16)?])
    };
    let postgres = on("PostgreSQL", servers::postgres(&[]).url(), &CONTENDERS[..2])?;
    let redis = on("Redis", servers::redis(servers::DURABLE).url(), &CONTENDERS)?;
    // Waiting for the disk hides a client's own cost, so this is shown too.
    on(
        "Redis, everysec",
        servers::redis("everysec").url(),
        &CONTENDERS,
    )?;

    let worst = |lead: fn(&Lead) -> Option<f64>| {
        let leads = postgres.iter().chain(&redis).filter_map(lead);
        leads.reduce(f64::min)
    };
    let worst = [
        ("lock_vs_limit", worst(|lead| lead.over_raw)),
        ("lock_vs_best_crate", worst(|lead| lead.over_best_crate)),
    ];
    let ratio = |(name, value): (_, Option<f64>)| Some(Ratio::new(name, value?));
    worst.into_iter().filter_map(ratio).collect()
}

fn report(store: &str, clients: usize, rates: &[f64]) -> Lead {
    let best_crate = rates.iter().skip(2).copied().reduce(f64::max);
    let lead = Lead {
        over_raw: rates.get(1).map(|raw| rates[0] / raw),
        over_best_crate: best_crate.map(|best| rates[0] / best),
    };
    let mut cells = vec![store.into(), clients.to_string()];
    cells.extend(rates.iter().map(|rate| table::whole(*rate) + "/s"));
    cells.resize(2 + CONTENDERS.len(), String::new());
    let leads = [lead.over_raw, lead.over_best_crate];
    cells.extend(leads.map(|lead| lead.map(table::figure).unwrap_or_default()));
    table::row(&cells);
    lead
}

/// Each contender's median of cycles per second.
async fn rates(
    options: &Options,
    url: &str,
    contenders: &[Contender],
    clients: usize,
) -> Result<Vec<f64>> {
    let mut teams = Vec::new();
    for contender in contenders {
        let mut team = Vec::new();
        for number in 0..clients {
            team.push(Client::connect(*contender, url, number).await?);
        }
        // To warm up.
        slice(&mut team).await?;
        teams.push((team, vec![0.0; options.rounds]));
    }
    let slices = (options.span / 6).div_duration_f64(SLICE).ceil();
    for round in 0..options.rounds {
        for _ in 0..slices as usize {
            for (team, rounds) in &mut teams {
                rounds[round] += slice(team).await? / slices;
            }
        }
    }
    Ok(Vec::from_iter(
        teams.into_iter().map(|(_, all)| median(all)),
    ))
}

/// Cycles per second, with each client on a task of its own.
async fn slice(team: &mut Vec<Client>) -> Result<f64> {
    let began = Instant::now();
    let tasks = team.drain(..).map(|mut client| {
        tokio::spawn(async move {
            let mut cycles = 0.0;
            while began.elapsed() < SLICE {
                client.cycle().await?;
                cycles += 1.0;
            }
            Result::Ok((client, cycles))
        })
    });
    let mut all = 0.0;
    for done in try_join_all(tasks).await? {
        let (client, cycles) = done?;
        team.push(client);
        all += cycles;
    }
    Ok(all / began.elapsed().as_secs_f64())
}
