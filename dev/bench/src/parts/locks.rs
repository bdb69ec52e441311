//! Acquire and release, against the raw operations and against other crates.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

use crate::locks::clients::{Client, Contender, Library};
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

#[derive(Clone, Copy)]
enum Clients {
    /// That many, each with connections of its own.
    Apart(usize),
    /// That many tasks of one process.
    Sharing(usize),
}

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
    let on = |store, url: &str, contenders: &[Contender], clients| -> Result<Lead> {
        let contenders = &contenders[..if options.with_peers {
            contenders.len()
        } else {
            1
        }];
        let rates = block_on(rates(options, url, contenders, clients))?;
        Ok(report(store, clients, &rates))
    };
    let (postgres, redis) = (servers::postgres(&[]), servers::redis(servers::DURABLE));
    let mut apart = Vec::new();
    for (store, url, contenders) in [
        ("PostgreSQL", postgres.url(), &CONTENDERS[..2]),
        ("Redis", redis.url(), &CONTENDERS),
    ] {
        for count in [1, 16] {
            apart.push(on(store, &url, contenders, Clients::Apart(count))?);
        }
    }
    let sharing = on("Redis", &redis.url(), &CONTENDERS, Clients::Sharing(16))?;
    // Waiting for the disk hides a client's own cost, so this is shown too.
    let redis = servers::redis("everysec");
    for clients in [Clients::Apart(1), Clients::Apart(16), Clients::Sharing(16)] {
        on("Redis, everysec", &redis.url(), &CONTENDERS, clients)?;
    }
    let leads = [
        (
            "lock_vs_limit",
            apart
                .iter()
                .filter_map(|lead| lead.over_raw)
                .reduce(f64::min),
        ),
        ("lock_vs_best_crate", sharing.over_best_crate),
    ];
    let ratio = |(name, value): (_, Option<f64>)| Some(Ratio::new(name, value?));
    leads.into_iter().filter_map(ratio).collect()
}

fn report(store: &str, clients: Clients, rates: &[f64]) -> Lead {
    let best_crate = rates.iter().skip(2).copied().reduce(f64::max);
    let lead = Lead {
        over_raw: rates.get(1).map(|raw| rates[0] / raw),
        over_best_crate: best_crate.map(|best| rates[0] / best),
    };
    let clients = match clients {
        Clients::Apart(count) => count.to_string(),
        Clients::Sharing(count) => format!("{count}, sharing"),
    };
    let mut cells = vec![store.into(), clients];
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
    clients: Clients,
) -> Result<Vec<f64>> {
    let mut teams = Vec::new();
    for contender in contenders {
        let mut team = Vec::new();
        match clients {
            Clients::Apart(count) => {
                for number in 0..count {
                    team.push(Library::connect(*contender, url).await?.client(number));
                }
            }
            Clients::Sharing(count) => {
                let library = Library::connect(*contender, url).await?;
                team.extend((0..count).map(|number| library.client(number)));
            }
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
