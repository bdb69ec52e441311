//! Tasks in an application's own transactions, on real databases.

use sqlx::{AssertSqlSafe, Executor};
use tickonce::{Added, ErrorKind, RunState, Task, TaskFilter, TaskState, TroubleKind};
use tickonce_testkit::eventually;

use super::*;

/// Text that would break out of a literal.
const ODD: &str = r"it's \' $1 日本 '); --";

async fn waiting(client: &Client) -> Vec<String> {
    let tasks = client.tasks(&TaskFilter::new().limit(1000)).await.unwrap();
    tasks
        .iter()
        .map(|task| format!("{}={}", task.key(), task.payload()))
        .collect()
}

async fn ended(client: &Client, key: &str) -> Run {
    let filter = RunFilter::new().task("work", key);
    eventually(key, async || {
        client
            .runs(&filter)
            .await
            .unwrap()
            .pop()
            .filter(|run| run.state().is_final())
    })
    .await
}

/// The same tests for each kind of pool.
macro_rules! tests {
    ($pool:ty) => {
        use super::*;

        pub(super) async fn all(store: Store, pool: &$pool) {
            a_change_exists_if_and_only_if_its_transaction_commits(&store, pool).await;
            bad_rows_are_kept_with_their_cause_and_block_no_other(&store, pool).await;
            a_handlers_writes_and_its_success_are_one_commit(&store, pool).await;
            a_handler_adds_its_own_successor_as_it_commits(&store, pool).await;
        }

        async fn a_change_exists_if_and_only_if_its_transaction_commits(store: &Store, pool: &$pool) {
            let client = Client::new(store.clone());
            let later = |key: &str, payload: &str| Task::new("later", payload).key(key).delay(secs(3600.5));
            let digest = Job::new("digest/ada", Schedule::cron("@weekly").unwrap()).handler("work").payload(ODD);
            client.add_tasks([later("old", "0"), later("gone", "0")]).await.unwrap();
            for commits in [false, true] {
                let mut tx = pool.begin().await.unwrap();
                let tasks = [later(ODD, ODD), later("old", "1"), later("old", "2").replace(true)];
                let added = client.add_tasks_in(&mut tx, tasks).await.unwrap();
                let outcomes = Vec::from_iter(added.iter().map(|one| one.outcome()));
                assert_eq!(outcomes, [Added::New, Added::Kept, Added::Replaced]);
                assert_eq!(client.add_task_in(&mut *tx, later(ODD, "3")).await.unwrap().outcome(), Added::Kept);
                client.discard_task_in(&mut tx, "later", "gone").await.unwrap();
                client.put_in(&mut tx, digest.clone()).await.unwrap();
                assert_eq!(waiting(&client).await, [r#"old="0""#, r#"gone="0""#]);
                assert!(client.job(digest.name()).await.unwrap().is_none());
                if commits { tx.commit().await } else { tx.rollback().await }.unwrap();
            }
            assert_eq!(client.job(digest.name()).await.unwrap().unwrap().job(), &digest);
            assert_eq!(client.task("later", ODD).await.unwrap().unwrap().payload(), ODD);
            assert!(client.discard_task("later", ODD).await.unwrap());
            assert_eq!(waiting(&client).await, [r#"old="2""#]);

            let mut tx = pool.begin().await.unwrap();
            client.remove_in(&mut tx, digest.name()).await.unwrap();
            client.remove_in(&mut tx, "never there").await.unwrap();
            client.add_tasks_in(&mut tx, (0..1100).map(|n| Task::new("later", n).delay(secs(60.0)))).await.unwrap();
            tx.commit().await.unwrap();
            assert!(client.job(digest.name()).await.unwrap().is_none());
            let listed = client.tasks(&TaskFilter::new().limit(1000)).await.unwrap();
            assert!(listed.iter().map(|task| task.payload().as_u64().unwrap()).eq(0..1000));
            assert_eq!(client.discard_tasks("later", TaskState::Scheduled).await.unwrap(), 1101);

            let mut tx = pool.begin().await.unwrap();
            let elsewhere = Client::new(Store::memory()).add_task_in(&mut tx, later("a", "")).await;
            assert_eq!(elsewhere.unwrap_err().kind(), ErrorKind::Invalid);
        }

        async fn bad_rows_are_kept_with_their_cause_and_block_no_other(store: &Store, pool: &$pool) {
            let declared = Job::new("declared", Schedule::on_demand()).handler("work");
            let node = Scheduler::builder(store.clone()).handler("work", work).declare(declared);
            let (node, client) = (node.start().await.unwrap(), Client::new(store.clone()));
            let huge = "1".repeat(1_000_000);
            let rows = format!(
                "INSERT INTO tickonce_inbox (action, handler, task_key, payload, delay) VALUES
                 (NULL, 'work', 'a', '{{nope', NULL), (NULL, 'work', 'b', '{huge}', NULL), (NULL, NULL, NULL, NULL, NULL),
                 ('remove_job', NULL, 'declared', NULL, NULL), (NULL, 'work', 'gone', '0', 'soon'),
                 ('discard', 'work', 'gone', NULL, NULL), (NULL, 'work', 'good', '0.01', '10ms')"
            );
            pool.execute(AssertSqlSafe(rows)).await.unwrap();
            assert_eq!(ended(&client, "good").await.state(), RunState::Succeeded);
            let nowhere = "INSERT INTO tickonce_inbox (namespace, handler) VALUES ('', 'work')";
            pool.execute(nowhere).await.unwrap_err();
            let refused = TaskFilter::new().handler("tickonce_inbox");
            let rows = eventually("refusals", async || Some(client.tasks(&refused).await.unwrap()).filter(|rows| rows.len() == 4)).await;
            for (row, cause) in rows.iter().zip(["not JSON", "is over 65536 bytes", "handler name is empty", "declared by nodes"]) {
                assert!(row.reason().unwrap().contains(cause), "{:?}", row.reason());
            }
            let told = client.task_troubles().await.unwrap();
            assert!(matches!(&told[..], [one] if one.trouble().kind() == TroubleKind::Failed && one.trouble().count() == 4));

            pool.execute("UPDATE tickonce_inbox SET payload = '0' WHERE task_key = 'a'").await.unwrap();
            assert_eq!(client.retry_tasks("tickonce_inbox").await.unwrap(), 4);
            assert_eq!(ended(&client, "a").await.state(), RunState::Succeeded);
            assert_eq!(client.tasks(&refused).await.unwrap().len(), 3);
            assert_eq!(client.discard_tasks("tickonce_inbox", TaskState::Failed).await.unwrap(), 3);
            assert_eq!(client.task_troubles().await.unwrap(), []);
            node.shutdown().await.unwrap();
        }

        async fn a_handler_adds_its_own_successor_as_it_commits(store: &Store, pool: &$pool) {
            let (db, client) = (pool.clone(), Client::new(store.clone()));
            let step = move |cx: RunContext| {
                let db = db.clone();
                async move {
                    let mut tx = db.begin().await?;
                    let next = Task::new("work", cx.payload::<u32>()? + 1).key("chain");
                    if cx.payload::<u32>()? < 2 {
                        cx.client().add_task_in(&mut tx, next).await?;
                    }
                    cx.commit(tx).await
                }
            };
            let node = Scheduler::builder(store.clone()).handler("work", step);
            let node = node.start().await.unwrap();
            let first = Task::new("work", 0).key("chain");
            client.add_task(first).await.unwrap();
            let runs = RunFilter::new().task("work", "chain");
            let runs = runs.state(RunState::Succeeded);
            let all = async || (client.runs(&runs).await.unwrap().len() == 3).then_some(());
            eventually("the last step", all).await;
            node.shutdown().await.unwrap();
        }

        async fn a_handlers_writes_and_its_success_are_one_commit(store: &Store, pool: &$pool) {
            pool.execute("CREATE TABLE effects (n BIGINT)").await.unwrap();
            let (db, client) = (pool.clone(), Client::new(store.clone()));
            let write = move |cx: RunContext| {
                let db = db.clone();
                async move {
                    cx.set_result(ODD)?;
                    for _ in 0..2 {
                        let mut tx = db.begin().await?;
                        tx.execute("INSERT INTO effects VALUES (1)").await?;
                        cx.commit(tx).await?;
                    }
                    Ok(())
                }
            };
            let node = Scheduler::builder(store.clone()).handler("work", write).start().await.unwrap();
            client.add_task(Task::new("work", ()).key("write")).await.unwrap();
            let run = ended(&client, "write").await;
            assert_eq!((run.state(), run.result()), (RunState::Succeeded, Some(&ODD.into())));
            assert!(run.reason().unwrap().contains("a run commits once"), "{run:?}");
            assert_eq!(pool.fetch_all("SELECT n FROM effects").await.unwrap().len(), 1);
            node.shutdown().await.unwrap();
        }
    };
}

/// The same for the servers, which a store can reach through the pool.
#[cfg(any(feature = "postgres", feature = "mysql"))]
macro_rules! server_tests {
    ($pool:ty) => {
        tests!($pool);

        pub(super) async fn a_locked_row_holds_up_no_other(url: &str, pool: &$pool) {
            let store = Store::connect(url).await.unwrap();
            let rows = "INSERT INTO tickonce_inbox (id, handler, task_key) OVERRIDING SYSTEM VALUE
                VALUES (900001, 'work', 'locked'), (900002, 'work', 'free')";
            let rows = match url.starts_with("mysql") {
                true => rows.replace("OVERRIDING SYSTEM VALUE", ""),
                false => rows.to_owned(),
            };
            pool.execute(AssertSqlSafe(rows)).await.unwrap();
            let mut tx = pool.begin().await.unwrap();
            let lock = "UPDATE tickonce_inbox SET payload = '0' WHERE id = 900001";
            tx.execute(lock).await.unwrap();
            let node = Scheduler::builder(store.clone()).handler("work", work);
            let (node, client) = (node.start().await.unwrap(), Client::new(store));
            ended(&client, "free").await;
            tx.commit().await.unwrap();
            ended(&client, "locked").await;
            node.shutdown().await.unwrap();
        }

        pub(super) async fn an_open_transaction_delays_nobody(url: &str, pool: &$pool) {
            let store = Store::builder(url)
                .namespace("open")
                .pool(pool.clone())
                .connect()
                .await
                .unwrap();
            let node = Scheduler::builder(store.clone())
                .handler("work", work)
                .start()
                .await
                .unwrap();
            let (client, mut tx) = (Client::new(store), pool.begin().await.unwrap());
            client
                .add_task_in(&mut tx, Task::new("work", 0.001).key("same"))
                .await
                .unwrap();
            let mut other = pool.begin().await.unwrap();
            client
                .add_task_in(&mut other, Task::new("work", 0).key("same"))
                .await
                .unwrap();
            other.commit().await.unwrap();
            // The pool has no connection left, so the store uses its own.
            let _last = pool.acquire().await.unwrap();
            assert_eq!(ended(&client, "same").await.payload(), Some(&0.into()));
            tx.commit().await.unwrap();
            let runs = RunFilter::new().task("work", "same");
            eventually("the second", async || {
                (client.runs(&runs).await.unwrap().len() == 2).then_some(())
            })
            .await;
            node.shutdown().await.unwrap();
        }
    };
}

#[cfg(feature = "sqlite")]
mod sqlite {
    tests!(sqlx::SqlitePool);

    #[tokio::test]
    async fn on_a_file() {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("sqlite:{}/app.db", folder.path().display());
        let store = Store::connect(&url).await.unwrap();
        all(store, &sqlx::SqlitePool::connect(&url).await.unwrap()).await;
    }
}

#[cfg(feature = "postgres")]
mod postgres {
    server_tests!(sqlx::PgPool);

    #[tokio::test]
    #[ignore = "needs PostgreSQL; run scripts/test"]
    async fn with_and_without_the_applications_pool() {
        let server = tickonce_testkit::Postgres::start_with(&[("fsync", "off")]);
        server.sql("CREATE DATABASE second");
        let other = format!("{}/second", server.url().rsplit_once('/').unwrap().0);
        let connect = async |url: &str| {
            sqlx::postgres::PgPoolOptions::new()
                .max_connections(2)
                .connect(url)
                .await
                .unwrap()
        };
        let (pool, second) = (connect(&server.url()).await, connect(&other).await);
        all(Store::connect(server.url()).await.unwrap(), &pool).await;
        let mixed_up = Store::builder(&other).pool(pool.clone()).connect().await;
        assert_eq!(mixed_up.unwrap_err().kind(), ErrorKind::Invalid);

        let named = format!("{other}?application_name=shop");
        let shop = sqlx::PgPool::connect(&named).await.unwrap();
        let client = Client::new(Store::builder(&other).pool(shop).connect().await.unwrap());
        let lent = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'shop' AND query LIKE '%tickonce_records%'";
        // A call that the pool is slow to serve takes a connection of the store's own, so no single one is sure to show.
        eventually("a call through the pool", async || {
            client.job("any").await.unwrap();
            (!server.sql(lent).trim().is_empty()).then_some(())
        })
        .await;
        let store = Store::builder(&other).pool(second.clone());
        all(store.connect().await.unwrap(), &second).await;
        an_open_transaction_delays_nobody(&other, &second).await;
        a_locked_row_holds_up_no_other(&other, &second).await;
        let setting: String = sqlx::query_scalar("SHOW enable_seqscan")
            .fetch_one(&second)
            .await
            .unwrap();
        assert_eq!(setting, "on");
    }
}

#[cfg(feature = "mysql")]
mod mysql {
    use tickonce_testkit::{Flavor, MySql};

    server_tests!(sqlx::MySqlPool);

    #[tokio::test]
    #[ignore = "needs MariaDB and MySQL; run scripts/test"]
    async fn through_the_applications_pool() {
        for (flavor, level) in [
            (Flavor::MariaDb, "tx_isolation"),
            (Flavor::MySql, "transaction_isolation"),
        ] {
            let server = MySql::start(flavor);
            let url = server.url().replace("mariadb:", "mysql:");
            let pool = sqlx::mysql::MySqlPoolOptions::new()
                .max_connections(2)
                .connect(&url)
                .await
                .unwrap();
            let settings = async || {
                let query = format!(
                    "SELECT CAST(CONCAT(@@sql_mode, @@wait_timeout, @@innodb_lock_wait_timeout, @@{level}) AS CHAR)"
                );
                let mut both = [pool.acquire().await.unwrap(), pool.acquire().await.unwrap()];
                let mut found = Vec::<String>::new();
                for db in &mut both {
                    found.push(
                        sqlx::query_scalar(AssertSqlSafe(query.clone()))
                            .fetch_one(&mut **db)
                            .await
                            .unwrap(),
                    );
                }
                found
            };
            let before = settings().await;
            all(
                Store::builder(&url)
                    .pool(pool.clone())
                    .connect()
                    .await
                    .unwrap(),
                &pool,
            )
            .await;
            an_open_transaction_delays_nobody(&url, &pool).await;
            a_locked_row_holds_up_no_other(&url, &pool).await;
            assert_eq!(settings().await, before);
        }
    }
}
