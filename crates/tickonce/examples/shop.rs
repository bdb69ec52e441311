//! A shop's background work, on the shop's own database: a sign-up with its welcome
//! and its reminder, one sync at a time for each tenant, and an export that outlives a deploy.
//!
//! It uses a scratch SQLite file, and exits when all is done. With PostgreSQL or
//! MySQL, only the pool's type and the SQL differ.
//!
//! ```sh
//! cargo run -p tickonce --features transactions --example shop
//! ```

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::SqlitePool;
use tickonce::{Client, JobError, RunContext, Scheduler, Store, TaskFilter};
use tokio::time::sleep;

type Failure = Box<dyn std::error::Error>;

/// A real shop would wait a day.
const REMIND_AFTER: Duration = Duration::from_secs(2);
const PAGES: u32 = 10;

#[derive(Serialize, Deserialize)]
struct SyncOrder {
    tenant: String,
    order: u32,
}

/// The credit is given exactly once, since it is committed together with the run's success.
#[tickonce::task(retry(attempts = 5, lost))]
async fn welcome(user: String, cx: RunContext, db: SqlitePool) -> Result<(), JobError> {
    let mut tx = db.begin().await?;
    sqlx::query("UPDATE users SET credit = credit + 10 WHERE name = ?")
        .bind(&user)
        .execute(&mut *tx)
        .await?;
    cx.commit(tx).await?;
    println!("{}: {user} has a welcome credit", cx.node());
    Ok(())
}

#[tickonce::task(retry(attempts = 5), rate_limit(starts = 5))]
async fn remind(user: String, cx: RunContext) {
    println!("{}: {user} is reminded to confirm the address", cx.node());
}

#[tickonce::task(limit(runs = 1, by = "/tenant"), hand_over)]
async fn sync(order: SyncOrder, cx: RunContext) {
    println!(
        "{}: syncing order {} of {}",
        cx.node(),
        order.order,
        order.tenant
    );
    sleep(Duration::from_millis(200)).await;
}

/// At a shutdown another node takes it up, from the last page that was saved.
#[tickonce::task(hand_over)]
async fn export(file: String, cx: RunContext) -> Result<u32, JobError> {
    for page in cx.checkpoint()?.unwrap_or(0)..PAGES {
        println!("{}: page {page} of {file}", cx.node());
        sleep(Duration::from_millis(250)).await;
        cx.save_checkpoint(page + 1).await?;
    }
    Ok(PAGES)
}

/// The user and the two tasks exist together, or none of them does.
async fn sign_up(db: &SqlitePool, tasks: &Client, user: &str) -> Result<(), Failure> {
    let (mut tx, user) = (db.begin().await?, user.to_owned());
    let reminder = remind::task(&user).key(&user).delay(REMIND_AFTER);
    tasks
        .add_tasks_in(&mut tx, [welcome::task(&user), reminder])
        .await?;
    sqlx::query("INSERT INTO users (name) VALUES (?)")
        .bind(&user)
        .execute(&mut *tx)
        .await?;
    Ok(tx.commit().await?)
}

async fn confirm(db: &SqlitePool, tasks: &Client, user: &str) -> Result<(), Failure> {
    let mut tx = db.begin().await?;
    sqlx::query("UPDATE users SET confirmed = 1 WHERE name = ?")
        .bind(user)
        .execute(&mut *tx)
        .await?;
    tasks.discard_task_in(&mut tx, remind::NAME, user).await?;
    Ok(tx.commit().await?)
}

async fn replica(name: &str, url: &str, db: &SqlitePool) -> tickonce::Result<Scheduler> {
    Scheduler::builder(Store::connect(url).await?)
        .node(name)
        .register::<welcome>(db.clone())
        .register::<remind>(())
        .register::<sync>(())
        .register::<export>(())
        .start()
        .await
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let scratch = tempfile::tempdir()?;
    let url = format!("sqlite:{}", scratch.path().join("shop.db").display());
    let tasks = Client::new(Store::connect(&url).await?);
    let db = SqlitePool::connect(&url).await?;
    sqlx::query("CREATE TABLE users (name TEXT PRIMARY KEY, credit INT DEFAULT 0, confirmed INT)")
        .execute(&db)
        .await?;
    let old = replica("old", &url, &db).await?;

    sign_up(&db, &tasks, "ada").await?;
    sign_up(&db, &tasks, "bob").await?;
    if let Err(error) = sign_up(&db, &tasks, "bob").await {
        println!("a second sign-up adds no task: {error}");
    }
    confirm(&db, &tasks, "ada").await?;

    let orders = [("acme", 1), ("acme", 2), ("acme", 3), ("globex", 1)];
    tasks
        .add_tasks(orders.map(|(tenant, order)| {
            sync::task(&SyncOrder {
                tenant: tenant.into(),
                order,
            })
        }))
        .await?;
    tasks
        .add_task(export::task(&"orders.csv".to_owned()))
        .await?;

    sleep(Duration::from_millis(1700)).await;
    println!("a deploy");
    let new = replica("new", &url, &db).await?;
    old.shutdown_now().await?;

    while !tasks.tasks(&TaskFilter::new()).await?.is_empty() {
        if let Some(trouble) = tasks.task_troubles().await?.first() {
            return Err(format!("{}: {}", trouble.handler(), trouble.trouble().cause()).into());
        }
        sleep(Duration::from_millis(200)).await;
    }
    let credits: Vec<(String, i64)> = sqlx::query_as("SELECT name, credit FROM users")
        .fetch_all(&db)
        .await?;
    println!("credits: {credits:?}");
    Ok(new.shutdown().await?)
}
