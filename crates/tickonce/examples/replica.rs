//! One replica of a service. Start several, and each firing runs on one of them.
//!
//! ```sh
//! cargo run -p tickonce --example replica
//! cargo run -p tickonce --example replica --features postgres -- postgres://app@localhost/app
//! ```

use tickonce::{Job, Schedule, Scheduler, Store};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1);
    let store = Store::connect(url.unwrap_or("sqlite:tickonce.db".into())).await?;
    let job = Job::new("tick", Schedule::cron("*/2 * * * * *")?);
    let scheduler = Scheduler::builder(store)
        .job(job, |cx| async move {
            println!(
                "process {} ran the firing of {}",
                std::process::id(),
                cx.due()
            );
            Ok(())
        })
        .start()
        .await?;
    tickonce::stop_signal().await;
    Ok(scheduler.shutdown().await?)
}
