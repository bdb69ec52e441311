//! A month of a schedule, tested without waiting for it.
//!
//! A memory store keeps time by tokio's clock, and a paused clock jumps ahead
//! whenever every task is asleep.
//!
//! ```sh
//! cargo test -p tickonce --example virtual_time
//! cargo run -p tickonce --example virtual_time
//! ```

use std::time::Duration;

use tickonce::civil::date;
use tickonce::{Calendar, Client, Run, RunFilter, Scheduler, Store};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn holidays() -> Calendar {
    Calendar::new("holidays").dates([date(2030, 3, 8)])
}

#[tickonce::job(cron = "0 9 * * MON-FRI", timezone = "America/New_York", except = holidays())]
async fn invoices() {
    tokio::time::sleep(Duration::from_secs(600)).await;
}

/// The runs of March 2030, oldest first.
async fn march() -> Result<Vec<Run>> {
    let store = Store::memory_at("2030-03-01T00:00:00Z".parse()?);
    let builder = Scheduler::builder(store.clone()).register::<invoices>(());
    // The default retention would prune the first run before the month is over.
    let month = Duration::from_secs(31 * 86_400);
    let scheduler = builder.retention(month).start().await?;
    tokio::time::sleep(month).await;
    scheduler.shutdown().await?;

    let mut runs = Client::new(store).runs(&RunFilter::new()).await?;
    runs.reverse();
    Ok(runs)
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<()> {
    for run in march().await? {
        println!("{} {}", run.due(), run.state());
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn invoices_go_out_at_nine_in_new_york_on_each_working_day() -> Result<()> {
    let runs = march().await?;
    assert_eq!(runs.len(), 20, "21 weekdays, less the holiday");
    assert!(
        runs.iter()
            .all(|run| run.state() == tickonce::RunState::Succeeded)
    );
    // Friday the 8th is the holiday, and the clocks go forward on the 10th.
    assert_eq!(runs[4].due().to_string(), "2030-03-07T14:00:00Z");
    assert_eq!(runs[5].due().to_string(), "2030-03-11T13:00:00Z");
    Ok(())
}
