//! Money is moved exactly once, by real processes that are killed meanwhile.

use std::process::{Child, Command, Stdio};

use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use tickonce::TaskFilter;
use tickonce_testkit::{Postgres, eventually};

use super::*;

const TRANSFERS: i64 = 10_000;
const KILLS: i64 = 6;
/// Set for a copy of the test that is to be a node.
const NODE_OF: &str = "TRANSFERS_NODE_OF";
const TEST: &str = "transfers::each_one_that_was_committed_takes_effect_exactly_once";

#[derive(Serialize, Deserialize)]
struct Transfer {
    id: i64,
}

/// Nothing here is idempotent.
#[tickonce::task(retry(attempts = 50, backoff = "10ms", max_backoff = "100ms", lost))]
async fn transfer(transfer: Transfer, cx: RunContext, db: PgPool) -> Result<(), JobError> {
    let mut tx = db.begin().await?;
    sqlx::query("INSERT INTO ledger VALUES ($1)")
        .bind(transfer.id)
        .execute(&mut *tx)
        .await?;
    cx.commit(tx).await?;
    // So that a kill often comes between the commit and the record of the run's end.
    sleep(secs(0.02)).await;
    Ok(())
}

struct Node(Child);

impl Node {
    fn start(url: &str) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args([TEST, "--exact", "--ignored"])
            .env(NODE_OF, url);
        Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Node {
    /// With SIGKILL.
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Until it is killed, or the test has gone.
async fn be_a_node(url: &str) {
    let db = sqlx::postgres::PgPoolOptions::new()
        .max_connections(6)
        .connect(url)
        .await
        .unwrap();
    let builder = Scheduler::builder(Store::connect(url).await.unwrap())
        .lease(secs(4.0))
        .workers(64);
    let _node = builder.register::<transfer>(db).start().await.unwrap();
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count())
        .await
        .unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn each_one_that_was_committed_takes_effect_exactly_once() {
    if let Ok(url) = std::env::var(NODE_OF) {
        return be_a_node(&url).await;
    }
    let server = Postgres::start_with(&[("fsync", "off")]);
    server.sql("CREATE TABLE orders (id bigint); CREATE TABLE ledger (id bigint)");
    let (url, db) = (server.url(), PgPool::connect(&server.url()).await.unwrap());
    let client = Client::new(Store::connect(&url).await.unwrap());
    let number = async |query| {
        sqlx::query_scalar::<_, i64>(query)
            .fetch_one(&db)
            .await
            .unwrap()
    };

    let add = async {
        for batch in 0..TRANSFERS / 10 {
            let (mut tx, ids) = (
                db.begin().await.unwrap(),
                Vec::from_iter(batch * 10..batch * 10 + 10),
            );
            sqlx::query("INSERT INTO orders SELECT unnest($1)")
                .bind(&ids)
                .execute(&mut *tx)
                .await
                .unwrap();
            client
                .add_tasks_in(
                    &mut tx,
                    ids.iter().map(|&id| transfer::task(&Transfer { id })),
                )
                .await
                .unwrap();
            if batch % 10 == 9 {
                tx.rollback().await
            } else {
                tx.commit().await
            }
            .unwrap();
        }
    };
    let kill = async {
        let mut nodes = [Node::start(&url), Node::start(&url)];
        // In small steps, each of which has the time that a wait is given.
        for done in (1..=TRANSFERS * 9 / 10).filter(|done| done % 250 == 0) {
            eventually("more transfers", async || {
                (number("SELECT count(*) FROM ledger").await >= done).then_some(())
            })
            .await;
            if done % 1000 == 0 && done <= KILLS * 1000 {
                nodes[done as usize / 1000 % 2] = Node::start(&url);
            }
        }
        nodes
    };
    let ((), _nodes) = tokio::join!(add, kill);
    eventually("the last runs", async || {
        client
            .tasks(&TaskFilter::new())
            .await
            .unwrap()
            .is_empty()
            .then_some(())
    })
    .await;

    assert_eq!(
        number("SELECT count(*) FROM orders").await,
        TRANSFERS * 9 / 10
    );
    assert_eq!(
        number("SELECT count(*) FROM ledger").await,
        TRANSFERS * 9 / 10
    );
    assert_eq!(
        number("SELECT count(DISTINCT id) FROM ledger JOIN orders USING (id)").await,
        TRANSFERS * 9 / 10
    );
    let lost = client
        .runs(&RunFilter::new().tasks().state(tickonce::RunState::Lost))
        .await
        .unwrap();
    assert!(!lost.is_empty(), "no kill met a run");
}
