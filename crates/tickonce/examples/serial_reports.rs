//! Heavy reports that fall due together and run one after another.
//!
//! A lane of 1 takes them by priority. One hangs, and its deadline makes way
//! for the next.
//!
//! ```sh
//! cargo run -p tickonce --example serial_reports
//! ```

use std::time::Duration;

use tickonce::{Lane, Scheduler, Store};
use tokio::time::{Instant, sleep};

// Real reports would have a `cron` schedule, and deadlines of hours.
#[tickonce::job(once_after = "1s", lane = "reports", priority = 2, deadline = "5s")]
async fn sales() {
    sleep(Duration::from_millis(500)).await;
}

#[tickonce::job(once_after = "1s", lane = "reports", priority = 1, deadline = "2s")]
async fn stock() {
    std::future::pending::<()>().await;
}

#[tickonce::job(once_after = "1s", lane = "reports", deadline = "5s")]
async fn audit() {
    sleep(Duration::from_millis(500)).await;
}

#[tokio::main]
async fn main() -> tickonce::Result<()> {
    let builder = Scheduler::builder(Store::memory())
        .lane(Lane::node("reports", 1))
        .register::<audit>(())
        .register::<sales>(())
        .register::<stock>(());
    let mut feed = builder.feed();
    let scheduler = builder.start().await?;

    let (began, mut left) = (Instant::now(), 3);
    while left > 0
        && let Some(run) = feed.next().await
    {
        let (seconds, reason) = (
            began.elapsed().as_secs_f64(),
            run.reason().unwrap_or_default(),
        );
        println!("{seconds:.1} s  {} {} {reason}", run.job(), run.state());
        left -= u32::from(run.state().is_final());
    }
    scheduler.shutdown().await
}
