//! How late a cron job is while many tasks wait, and while none do.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tickonce::{Client, Job, Schedule, Scheduler, Store, Task, Timestamp};

use super::SAME;
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::stats::quantile;
use crate::{Result, servers};

const FIRINGS: usize = 30;

/// The handlers, and their tasks' delay: for each reason to wait, a third of the tasks.
const WAITING: [(&str, Duration); 3] = [
    ("later", Duration::from_secs(86_400)),
    ("paced", Duration::ZERO),
    ("slow", Duration::ZERO),
];

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    let (server, count) = (servers::postgres(&[]), options.sizes.tasks);
    let [none, many] = tokio::runtime::Runtime::new()?.block_on(async {
        let client = Client::new(Store::connect(server.url()).await?);
        let none = lateness(&server.url()).await?;
        let began = Instant::now();
        for (handler, delay) in WAITING {
            client
                .add_tasks(
                    (0..count.div_ceil(WAITING.len()))
                        .map(|number| Task::new(handler, number).delay(delay)),
                )
                .await?;
        }
        println!(
            "{count} tasks were added at {} a second.",
            table::figure(count as f64 / began.elapsed().as_secs_f64())
        );
        // Or the server's own work after the additions would be measured.
        server.sql("VACUUM ANALYZE");
        server.sql("CHECKPOINT");
        Result::Ok([none, lateness(&server.url()).await?])
    })?;
    table::head(&["Tasks waiting", "Median", "Latest"]);
    for (tasks, [median, latest]) in [(0, none), (count, many)] {
        table::row(&[
            tasks.to_string(),
            table::millis(median),
            table::millis(latest),
        ]);
    }
    super::judge(&[("cron_beside_tasks_vs_none", many[0] / none[0], SAME)]);
    Ok(Vec::new())
}

/// The median and the greatest, from the due time to the handler, in milliseconds.
async fn lateness(url: &str) -> Result<[f64; 2]> {
    let millis = Arc::new(Mutex::new(Vec::new()));
    let (noted, store) = (millis.clone(), Store::connect(url).await?);
    let note = move |cx: tickonce::RunContext| {
        noted
            .lock()
            .unwrap()
            .push(Timestamp::now().duration_since(cx.due()).as_secs_f64() * 1e3);
        async { Ok(()) }
    };
    let paced = Job::new("paced", Schedule::on_demand()).rate_limit(tickonce::RateLimit::starts(5));
    let node = Scheduler::builder(store)
        .job(Job::new("cron", Schedule::cron("* * * * * *")?), note)
        .handler("later", async |_| Ok(()))
        .handler("paced", async |_| Ok(()))
        .task_policy(paced)
        .handler("slow", |_| std::future::pending())
        .start()
        .await?;
    tokio::time::sleep(Duration::from_secs(FIRINGS as u64 + 3)).await;
    node.shutdown_now().await?;
    let mut millis = millis.lock().unwrap();
    // The first make up for the time without a node.
    let first = millis.len().saturating_sub(FIRINGS);
    Ok([0.5, 1.0].map(|share| quantile(&mut millis[first..], share)))
}
