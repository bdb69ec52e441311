//! A write that a former holder of the lock cannot make.
//!
//! No lock can stop a process that is paused between checking its lease and
//! writing. The database can: it keeps the highest token it has seen.
//!
//! ```sh
//! cargo run -p tickonce --example fenced_write
//! ```

use std::time::Duration;

use sqlx::{Connection, SqliteConnection};
use tickonce::{Locks, Store};

/// Says whether the write was accepted.
async fn set_status(db: &mut SqliteConnection, status: &str, token: u64) -> sqlx::Result<bool> {
    let update = "UPDATE orders SET status = $1, token = $2 WHERE id = 42 AND token <= $2";
    let update = sqlx::query(update).bind(status).bind(token as i64);
    Ok(update.execute(db).await?.rows_affected() == 1)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut db = SqliteConnection::connect("sqlite::memory:").await?;
    let orders = "CREATE TABLE orders (id INTEGER, status TEXT, token BIGINT NOT NULL DEFAULT 0);
                  INSERT INTO orders VALUES (42, 'new', 0)";
    sqlx::query(orders).execute(&mut db).await?;
    let lock = Locks::new(Store::memory()).lock("orders/42");

    // This holder stands for one that was paused until its lock had expired.
    let brief = lock.clone().ttl(Duration::from_millis(500)).renew(false);
    let paused = brief.acquire().await?;
    let successor = lock.acquire().await?;

    for (lease, status) in [(&successor, "shipped"), (&paused, "cancelled")] {
        let accepted = set_status(&mut db, status, lease.token()).await?;
        let verdict = if accepted { "accepted" } else { "refused" };
        println!("{status:?} with token {}: {verdict}", lease.token());
    }
    Ok(successor.release().await?)
}
